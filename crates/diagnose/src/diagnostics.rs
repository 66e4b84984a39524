//! Gathers evidence while the program runs, and explains the stops that call for it.

use crate::api::ApiCalls;
use crate::check::ProgramCheck;
use crate::hang::HangSnapshot;
use crate::investigator::Investigator;
use crate::rerun::Reruns;
use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tracing::debug;
use warpdbg_control::{Controller, Observer, StepKind};
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::Inspector;
use warpdbg_report::{Cause, Diagnosis, Report, Result, StopReason};
use warpdbg_target::{Context, Debuggee, Halt, HaltReason, Interpreter, collect_dumps};

/// How long a hung kernel runs on before it is looked at again.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// How often a hang is looked at again. On a shared GPU, one look can miss a kernel.
const MAX_FURTHER_LOOKS: usize = 6;

/// What diagnosis keeps for a session. Run control tells it of each event, as an [`Observer`].
#[derive(Default)]
pub struct Diagnostics {
    pub(crate) evidence: RefCell<Evidence>,
    pub(crate) reruns: RefCell<Reruns>,
    /// A `-G` build for reruns, or the source of one.
    pub(crate) twin: RefCell<Option<PathBuf>>,
    /// While a capture runs in the twin of its Triton kernel, the launch of the kernel's own code.
    pub(crate) untwinned: RefCell<Option<(crate::rerun::LaunchSetup, warpdbg_interp::State)>>,
    pub(crate) has_incomplete_check: Cell<bool>,
    /// Set while a program on the CPU runs to be checked.
    pub(crate) program_check: RefCell<Option<ProgramCheck>>,
}

/// What a run has shown so far.
#[derive(Default)]
pub(crate) struct Evidence {
    pub calls: ApiCalls,
    pub setup_failures: Vec<Diagnosis>,
    /// In a program on the CPU, the explanation of the first fault or unsupported call after which the
    /// host went on.
    pub earlier_failure: Option<Diagnosis>,
    /// At a hang, the snapshot from just before the present stop.
    pub earlier_snapshot: Option<HangSnapshot>,
}

impl Diagnostics {
    /// Opens a debuggee under a controller that reports to new diagnostics.
    pub fn open(debuggee: Debuggee, context: Rc<Context>) -> Result<(Controller, Rc<Self>)> {
        let state = Rc::new(Self { twin: context.options.twin.clone().into(), ..Self::default() });
        let mut controller = Controller::open(debuggee, context, state.clone())?;
        Diagnoser { controller: &mut controller, state: &state }.open_capture()?;
        Ok((controller, state))
    }

    /// Says why the program has stopped or ended. In a rerun of a fault, that is the GPU's fault.
    pub fn explain(&self, controller: &Controller) -> Result<Diagnosis> {
        let on_gpu =
            self.reruns.borrow().gpu_diagnosis.clone().filter(|_| controller.is_in_rerun());
        on_gpu.map_or_else(|| Investigator::new(controller, self).explanation(), Ok)
    }

    pub fn twin_path(&self) -> Option<PathBuf> {
        self.twin.borrow().clone()
    }

    /// Returns whether any `check` has left something out.
    pub fn has_incomplete_check(&self) -> bool {
        self.has_incomplete_check.get()
    }
}

/// The commands of diagnosis that move the program, or select another inferior.
pub struct Diagnoser<'a> {
    pub controller: &'a mut Controller,
    pub state: &'a Diagnostics,
}

impl Diagnoser<'_> {
    pub(crate) fn inspect(&self) -> Inspector<'_> {
        self.controller.inspect()
    }

    pub(crate) fn investigate(&self) -> Investigator<'_> {
        Investigator::new(self.controller, self.state)
    }

    pub(crate) fn stop_reason(&self) -> Option<StopReason> {
        self.controller.stop().map(|stop| stop.reason)
    }

    pub(crate) fn cpu(&self) -> Option<&dyn Interpreter> {
        self.controller.target().interpreter()
    }

    /// Runs the program until it fails or ends. At a timeout it is looked at twice, to tell a hang
    /// from a slow kernel.
    pub fn run_to_failure(&mut self) -> Result<()> {
        self.controller.run_to_failure()?;
        for _ in 0..MAX_FURTHER_LOOKS {
            let is_late = self.stop_reason() == Some(StopReason::Timeout);
            let is_program = self.controller.target().host().is_some();
            if !(is_late && is_program && self.wants_another_snapshot()) {
                break;
            }
            self.controller.deadline = Some(Instant::now() + BETWEEN_LOOKS);
            self.controller.resume(StepKind::Continue)?;
        }
        Ok(())
    }

    fn wants_another_snapshot(&self) -> bool {
        let (inspector, earlier) =
            (self.inspect(), &mut self.state.evidence.borrow_mut().earlier_snapshot);
        if inspector.warps().is_ok_and(|warps| warps.is_empty()) {
            return inspector.log().is_some_and(|log| log.may_be_busy());
        }
        if earlier.is_some() {
            return false;
        }
        let snapshot = HangSnapshot::take(inspector).inspect_err(|error| debug!(%error));
        *earlier = snapshot.ok().flatten();
        earlier.is_some()
    }
}

impl Observer for Diagnostics {
    fn on_run(&self) {
        self.evidence.take();
    }

    fn on_gpu_change(&self) {
        self.reruns.take();
    }

    fn on_new_process(&self, controller: &Controller) -> Result<()> {
        let target = controller.target();
        let program = target.program().filter(|_| controller.run_state().seeks_failure);
        let Some(program) = program else { return Ok(()) };
        self.evidence.borrow_mut().calls.set_breakpoints(program, target.agent().is_some())
    }

    fn before_launch(&self, controller: &mut Controller) -> Result<()> {
        if let Some((check, simulator)) =
            self.program_check.borrow_mut().as_mut().zip(controller.target().simulator())
        {
            return check.check_launch(controller, simulator);
        }
        if controller.is_watching_setup() { self.stop_watching_setup(controller) } else { Ok(()) }
    }

    fn failed_call(&self, controller: &mut Controller, halt: &Halt) -> Result<Option<String>> {
        let target = controller.target();
        if target.simulator().is_some() && matches!(halt.reason, HaltReason::ApiError(_)) {
            let last = target.log()?.and_then(|log| log.journal.failures.back().cloned());
            return Ok(last.map(|failure| format!("{}: {}", failure.call, failure.error)));
        }
        let Some(program) = target.program() else { return Ok(None) };
        self.evidence.borrow_mut().calls.has_agent = target.agent().is_some();
        let failure = self.evidence.borrow_mut().calls.on_halt(program, halt)?;
        let is_kept = failure.is_some() && self.keep_failure(controller, halt)?;
        Ok(failure.filter(|_| !is_kept))
    }

    fn culprit(&self, controller: &Controller) -> Result<Option<ThreadId>> {
        Investigator::new(controller, self).guilty_thread()
    }

    fn on_stop(&self, controller: &Controller, reason: StopReason) -> Result<()> {
        if let Some(agent) = controller.target().agent().filter(|_| reason == StopReason::Timeout) {
            collect_dumps(&agent.pipes());
        }
        let investigator = Investigator::new(controller, self);
        let keep = |diagnosis: &Diagnosis| {
            if controller.target().simulator().is_some() && !controller.is_in_rerun() {
                self.evidence.borrow_mut().earlier_failure.get_or_insert_with(|| diagnosis.clone());
            }
        };
        if reason == StopReason::Unsupported {
            keep(&investigator.diagnose()?);
        }
        if matches!(reason, StopReason::Fault | StopReason::Timeout)
            || reason == StopReason::Signal && investigator.device_pointer_note().is_some()
        {
            let diagnosis = investigator.explanation()?;
            if reason == StopReason::Fault {
                keep(&diagnosis);
            }
            controller.context().report(Report::Explain(Box::new(diagnosis)));
        }
        Ok(())
    }

    /// Reports what only the agent has seen.
    fn on_exit(&self, controller: &mut Controller) -> Result<()> {
        let run = controller.run_state();
        let has_faulted = run.fault.is_some() || self.evidence.borrow().earlier_failure.is_some();
        if !controller.target().logs_launches() || run.seeks_failure || has_faulted {
            return Ok(());
        }
        let Diagnosis { cause, summary, incomplete, .. } = self.explain(controller)?;
        controller.has_failed |= cause == Cause::Exception;
        if !matches!(cause, Cause::None | Cause::ExitStatus | Cause::HostSignal) {
            controller.context().warn(format!("{summary} `explain` says more"));
        } else if incomplete && controller.target().log()?.is_some() {
            controller.context().warn(summary);
        }
        Ok(())
    }
}
