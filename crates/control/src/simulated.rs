//! Enters and leaves the launches of a program on the CPU. Each is an inferior while it runs.

use crate::{Controller, Inferior, InferiorKind};
use std::mem;
use warpdbg_report::{Result, WrongState};
use warpdbg_target::ResumeMode;

impl Controller {
    /// Selects the launch that the program has halted for, and returns the move that starts it.
    /// Returns `None` if the observer has run the launch itself.
    pub(crate) fn enter_launch(&mut self) -> Result<Option<ResumeMode>> {
        self.observer.clone().before_launch(self)?;
        let program = self.inferior.target.clone();
        let simulator = program.simulator().ok_or(WrongState::NotRunning)?;
        if !simulator.has_launch() {
            return Ok(None);
        }
        if self.breakpoints.enabled().any(|breakpoint| breakpoint.launch.is_some()) {
            self.count_launches()?;
        }
        let (cpu, has_run) = simulator.open_launch(program.clone())?;
        let mut launch = Inferior::new(cpu, InferiorKind::Launch);
        launch.run = mem::take(&mut self.inferior.run);
        self.push(launch);
        self.sync_breakpoints()?;
        Ok(Some(if has_run { ResumeMode::Wait } else { ResumeMode::Run }))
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
