//! Enters and leaves the launches of a program on the CPU. Each is an inferior while it runs.

use crate::{Controller, Inferior, InferiorKind};
use std::mem;
use warpdbg_report::{Result, WrongState};
use warpdbg_target::{Halt, HaltReason, LaunchId, ResumeMode};

impl Controller {
    /// Selects the launch that the program has halted for, and returns the move that starts its
    /// turn. Returns `None` if the observer has run the turn itself.
    pub(crate) fn enter_launch(&mut self) -> Result<Option<ResumeMode>> {
        self.observer.clone().before_launch(self)?;
        let program = self.inferior.target.clone();
        let simulator = program.simulator().ok_or(WrongState::NotRunning)?;
        let Some((id, _)) = simulator.launch_id() else { return Ok(None) };
        if self.breakpoints.enabled().any(|breakpoint| breakpoint.launch.is_some()) {
            self.count_launches()?;
        }
        let (mut launch, has_run) = match self.inferior.parked_launches.remove(&id) {
            Some(launch) => (launch, true),
            None => {
                let (cpu, has_run) = simulator.open_launch(program.clone())?;
                (Inferior::new(cpu, InferiorKind::Launch), has_run)
            }
        };
        (launch.launch_id, launch.run) = (Some(id), mem::take(&mut self.inferior.run));
        self.push(launch);
        self.sync_breakpoints()?;
        Ok(Some(if has_run { ResumeMode::Wait } else { ResumeMode::Run }))
    }

    /// Returns to the program, if a halt means that the selected launch has given way. The launch is
    /// kept for its next turn, and its id is returned.
    pub(crate) fn park_launch(&mut self, halt: &Halt) -> Result<Option<LaunchId>> {
        let id = self.inferior.launch_id.filter(|_| halt.reason == HaltReason::Launch);
        let Some((id, launch)) = id.and_then(|id| Some((id, self.abandon_launch()?))) else {
            return Ok(None);
        };
        self.inferior.parked_launches.insert(id, launch);
        self.sync_breakpoints().map(|()| Some(id))
    }

    /// Selects a launch that has given way, if the program has halted for that one's turn. Returns
    /// whether it has. The host is stopped, as it was when the user last saw the launch.
    pub(crate) fn return_to_launch(&mut self, id: LaunchId, halt: &Halt) -> Result<bool> {
        let simulator = self.target().simulator().filter(|_| halt.reason == HaltReason::Launch);
        match simulator.filter(|simulator| simulator.launch_id() == Some((id, true))) {
            Some(simulator) => simulator.halt_host()?,
            None => return Ok(false),
        }
        self.enter_launch().map(|mode| mode.is_some())
    }

    /// Gives a launch that has ended back to its program, and returns whether one was selected.
    pub(crate) fn leave_launch(&mut self) -> Result<bool> {
        let Some(launch) = self.abandon_launch() else { return Ok(false) };
        if let Some((cpu, simulator)) = launch.target.interpreter().zip(self.target().simulator()) {
            simulator.finish_launch((*cpu.shown()).clone(), cpu.output(), None);
        }
        self.sync_breakpoints().map(|()| true)
    }

    /// Returns to the program, if one of its launches is selected, and returns that launch.
    pub(crate) fn abandon_launch(&mut self) -> Option<Inferior> {
        let mut launch = self.pop(InferiorKind::Launch)?;
        self.inferior.run = mem::take(&mut launch.run);
        // The program goes on after a fault, and learns of it from its next wait.
        self.inferior.run.fault = None;
        Some(launch)
    }
}
