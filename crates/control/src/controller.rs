//! The state of run control, and how it first opens what the user has named.

use crate::breakpoints::Breakpoints;
use crate::{Inferior, InferiorKind, Move, Observer, RunState};
use std::cell::OnceCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;
use warpdbg_inspect::{Caches, Expression, Inspector, Viewpoint};
use warpdbg_report::{Result, Stop, StopReason, Variable};
use warpdbg_system::files;
use warpdbg_target::{Context, Debuggee, History, LoggedSources, Modules, NoTarget, Target};
use warpdbg_target::{attach, load_kernel, load_program, open_dump, recording};

/// Moves the programs of one session, and keeps the user's breakpoints for them.
pub struct Controller {
    pub(crate) context: Rc<Context>,
    pub(crate) debuggee: Debuggee,
    pub(crate) observer: Rc<dyn Observer>,
    /// The inferior that commands apply to.
    pub(crate) inferior: Inferior,
    /// The inferiors that wait behind it, outermost first.
    pub(crate) parents: Vec<Inferior>,
    pub(crate) breakpoints: Breakpoints,
    /// The expressions that are shown at every stop.
    pub displays: Vec<Expression>,
    /// When to stop a program that is still running.
    pub deadline: Option<Instant>,
    /// The program has failed, or a check of the user's has not held.
    pub has_failed: bool,
    pub(crate) caches: Caches,
    pub(crate) logged_sources: LoggedSources,
    /// The modules in the program's file, which say what a breakpoint can bind to.
    pub(crate) modules_on_disk: OnceCell<Modules>,
}

impl Controller {
    /// Opens a debuggee. A capture is left for [`Self::start_at_entry`], since it may need a twin.
    pub fn open(
        debuggee: Debuggee,
        context: Rc<Context>,
        observer: Rc<dyn Observer>,
    ) -> Result<Self> {
        let mut controller = Self {
            debuggee: debuggee.clone(),
            observer,
            inferior: Inferior::new(Rc::new(NoTarget), InferiorKind::Main),
            parents: Vec::new(),
            breakpoints: Breakpoints::default(),
            displays: Vec::new(),
            deadline: context.options.deadline,
            has_failed: false,
            caches: Caches::new(&context),
            logged_sources: LoggedSources::default(),
            modules_on_disk: OnceCell::new(),
            context,
        };
        controller.load(debuggee).map(|()| controller)
    }

    fn load(&mut self, debuggee: Debuggee) -> Result<()> {
        match debuggee {
            Debuggee::Program(launch) => {
                let launch = launch.resolved(&self.context)?;
                self.inferior.target = load_program(&launch, &self.context)?;
                self.debuggee = Debuggee::Program(launch);
            }
            Debuggee::Process(pid) => {
                self.inferior.target = attach(pid, &self.context)?;
                self.settle(StopReason::Attached)?;
            }
            Debuggee::Kernel(launch) => self.inferior.target = load_kernel(*launch, &self.context)?,
            Debuggee::Capture(_) => {}
            Debuggee::Dump(path) => {
                self.inferior.target = open_dump(&path, &self.context)?;
                self.read_logged_sources();
                self.settle(StopReason::Dump)?;
                self.warn_about_source();
            }
            Debuggee::Recording(path) => {
                self.open_recording(&path, (*files::map(&path)?).as_ref())?
            }
            Debuggee::Bundled(bytes) => {
                self.open_recording("the bundled recording".as_ref(), bytes)?
            }
        }
        Ok(())
    }

    fn open_recording(&mut self, name: &Path, bytes: &[u8]) -> Result<()> {
        let recording = recording::read(name, bytes, &self.context.sources)?;
        if recording.cut_short {
            let (name, steps) = (name.display(), recording.steps.len());
            self.context.warn(format!("{name} is cut short; its first {steps} steps are whole"));
        }
        self.inferior.history = History::of_recording(recording.steps);
        self.show_first_recorded_stop()
    }

    /// Returns a view of the selected inferior, for questions about its threads and values.
    pub fn inspect(&self) -> Inspector<'_> {
        let Inferior { target, history, run, focus, frame, .. } = &self.inferior;
        Inspector {
            context: &self.context,
            caches: &self.caches,
            target: &**target,
            history,
            fault: run.fault.as_ref(),
            focus: *focus,
            frame: *frame,
        }
    }

    pub fn context(&self) -> &Rc<Context> {
        &self.context
    }

    pub fn debuggee(&self) -> &Debuggee {
        &self.debuggee
    }

    /// Returns the target of the selected inferior.
    pub fn target(&self) -> &dyn Target {
        &*self.inferior.target
    }

    /// Returns how the selected inferior has run so far.
    pub fn run_state(&self) -> &RunState {
        &self.inferior.run
    }

    /// Returns why the program last stopped; `None` before it runs and after it ends.
    pub fn stop(&self) -> Option<&Stop> {
        self.inferior.run.stop.as_ref()
    }

    /// Returns how the program has moved since this was last asked, if it has.
    pub fn take_last_move(&mut self) -> Option<Move> {
        self.inferior.run.last_move.take()
    }

    /// Sets a variable, an element or a member, and returns it as it reads afterwards.
    pub fn assign(
        &mut self,
        at: Viewpoint,
        place: &Expression,
        new: &Expression,
    ) -> Result<Variable> {
        self.inspect().write(at, place, new)?;
        self.state_changed();
        self.inspect().evaluate(at, place)
    }
}
