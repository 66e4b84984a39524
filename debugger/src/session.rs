//! One debugging session.

use crate::command::CommandState;
use std::rc::Rc;
use warpdbg_control::Controller;
use warpdbg_diagnose::{Diagnoser, Diagnostics};
use warpdbg_inspect::Inspector;
use warpdbg_report::{Diagnosis, Result};
use warpdbg_target::{Context, Debuggee, Interrupt, Listener, Options};

/// Ties the layers together for one debuggee. It has no logic of its own: questions go to
/// [`Self::inspect`], moves to [`Self::control`], and whole commands to [`Self::execute`].
pub struct Session {
    pub control: Controller,
    diagnostics: Rc<Diagnostics>,
    pub(crate) commands: CommandState,
    /// While one command looks at the variables of a Triton kernel, the twin that has them.
    twin: Option<TwinView>,
}

struct TwinView {
    cpu: Rc<dyn warpdbg_target::Interpreter>,
    thread: warpdbg_cuda::ThreadId,
    history: warpdbg_target::History,
}

impl Session {
    /// Opens a debuggee. `listener` gets all reports, and `interrupt` stops a running program.
    pub fn open(
        debuggee: Debuggee,
        options: Options,
        listener: Listener,
        interrupt: Interrupt,
    ) -> Result<Self> {
        debuggee.note_inputs();
        options.note_inputs();
        let (control, diagnostics) =
            Diagnostics::open(debuggee, Context::new(options, listener, interrupt))?;
        let mut session =
            Self { control, diagnostics, commands: CommandState::default(), twin: None };
        session.diagnose().enter_twin_at_fault().map(|()| session)
    }

    /// Returns a view of the selected inferior, for questions about its threads and values.
    pub fn inspect(&self) -> Inspector<'_> {
        let inspector = self.control.inspect();
        let Some(TwinView { cpu, thread, history }) = &self.twin else { return inspector };
        let focus = Some(warpdbg_target::Focus::Gpu(*thread));
        Inspector { target: &**cpu, history, fault: None, focus, frame: 0, ..inspector }
    }

    /// Runs a command that only looks in the twin of the Triton kernel in focus, and stays on the GPU.
    /// Returns `None` if there is no twin.
    pub(crate) fn in_twin(&mut self, look: impl Fn(&mut Self) -> Result<()>) -> Result<Option<()>> {
        let Some((cpu, thread)) = self.diagnose().triton_twin()? else { return Ok(None) };
        self.twin = Some(TwinView { cpu, thread, history: Default::default() });
        let result = look(self);
        self.twin = None;
        result.map(Some)
    }

    /// Returns a view for reading values, which also serves after a lone kernel has ended on the CPU.
    pub(crate) fn values(&self) -> Inspector<'_> {
        self.inspect().with_results()
    }

    /// Returns the commands of diagnosis that move the program, such as `check` and `rerun`.
    pub fn diagnose(&mut self) -> Diagnoser<'_> {
        Diagnoser { controller: &mut self.control, state: &self.diagnostics }
    }

    /// Says why the program has stopped or ended.
    pub fn explain(&self) -> Result<Diagnosis> {
        self.diagnostics.explain(&self.control)
    }

    /// Returns the twin that the user has named.
    pub fn twin(&self) -> Option<std::path::PathBuf> {
        self.diagnostics.twin_path()
    }

    pub fn context(&self) -> &Context {
        self.control.context()
    }

    /// Returns whether any `check` of this session has left something out.
    pub fn has_incomplete_check(&self) -> bool {
        self.diagnostics.has_incomplete_check()
    }

    /// Returns whether the user has given `quit`.
    pub fn is_quitting(&self) -> bool {
        self.commands.quitting
    }
}
