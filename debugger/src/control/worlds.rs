//! Moves the session between the stopped GPU and a rerun on the CPU.

use super::state::StopEvent;
use super::{History, RunState};
use crate::coordinates::ThreadId;
use crate::report::{Explanation, Report, StopReason};
use crate::target::cpu::{Cpu, GpuMemory};
use crate::target::{Backend, BreakpointIds};
use crate::{Focus, Result, Session};

/// The GPU's side of the session, while the user is in a rerun. Its back end is inside the rerun's.
pub(crate) struct Suspended {
    run: RunState,
    history: History,
    focus: Option<Focus>,
    frame: usize,
    breakpoints: BreakpointIds,
    /// Of the GPU's fault.
    pub explanation: Option<Explanation>,
}

impl Session {
    /// For a kernel that stands at its entry.
    pub(crate) fn start_on_cpu(&mut self, backend: Backend) -> Result<()> {
        self.leave_stop();
        (self.backend, self.run) = (backend, RunState::default());
        self.breakpoints.reset();
        self.sync_breakpoints()?;
        self.settle(StopReason::Step)
    }

    pub(crate) fn enter_rerun(
        &mut self,
        mut cpu: Cpu,
        memory: GpuMemory,
        thread: ThreadId,
        explanation: Option<Explanation>,
    ) -> Result<()> {
        self.remember();
        let (run, history) = (std::mem::take(&mut self.run), std::mem::take(&mut self.history));
        let (focus, frame, breakpoints) = (self.focus, self.frame, self.breakpoints.take_ids());
        self.suspended =
            Some(Box::new(Suspended { run, history, focus, frame, breakpoints, explanation }));
        self.run.fault = cpu.fault();
        let is_whole = cpu.shown().launch().rerun().is_none();
        cpu.stand_for(std::mem::replace(&mut self.backend, Backend::Unloaded), memory);
        self.backend = Backend::Cpu(Box::new(cpu));
        self.sync_breakpoints()?;
        let reason = if self.run.fault.is_some() { StopReason::Fault } else { StopReason::Step };
        self.enter_stop(StopEvent::anywhere(reason, Focus::Gpu(thread)))?;
        let what =
            if is_whole { "the launch".into() } else { format!("block {}", thread.block.brief()) };
        self.report(Report::message(format!(
            "This is a rerun of {what} on the CPU; `rerun off` returns to the GPU."
        )));
        self.run.stop.clone().into_iter().for_each(|stop| self.report(Report::Stopped(stop)));
        Ok(())
    }

    /// Returns to the GPU, as it was left. Outside a rerun it does nothing.
    pub fn leave_rerun(&mut self) -> Result<()> {
        let Some(suspended) = self.suspended.take() else { return Ok(()) };
        self.watchpoints.clear();
        let Suspended { run, history, focus, frame, mut breakpoints, .. } = *suspended;
        if let Backend::Cpu(cpu) = std::mem::replace(&mut self.backend, Backend::Unloaded) {
            self.backend = cpu.into_gpu();
        }
        (self.run, self.history, self.focus, self.frame) = (run, history, focus, frame);
        self.breakpoints.restore_ids(&breakpoints);
        breakpoints.retain(|number, _| self.breakpoints.get(*number).is_err());
        match self.backend.process().filter(|_| !self.backend.is_dump()) {
            Some(process) => process
                .delete_breakpoints(&Vec::from_iter(breakpoints.into_values()))
                .and_then(|()| self.sync_breakpoints()),
            None => Ok(()),
        }
    }

    /// The same, and says so.
    pub(crate) fn return_to_gpu(&mut self, why: &str) -> Result<()> {
        self.leave_rerun()?;
        self.report(Report::message(format!("{why}Back on the GPU.")));
        self.run.stop.clone().into_iter().for_each(|stop| self.report(Report::Stopped(stop)));
        Ok(())
    }
}
