//! Writes recordings.

use crate::{Controller, StepKind};
use std::path::Path;
use warpdbg_report::{Error, Result, StopReason, WrongState};
use warpdbg_target::Depth;
use warpdbg_target::recording::Writer;

impl Controller {
    fn check_recordable(&self) -> Result<()> {
        let why = "of a kernel on the CPU; the same command gives the same run again";
        let refusal = || Error::no_such("recording", why);
        self.target().interpreter().map_or(Ok(()), |_| Err(refusal()))
    }

    fn writer(&self, path: &Path) -> Result<Writer> {
        self.check_recordable()?;
        Writer::create(path, self.context.sources.clone())
    }

    /// Writes every earlier stop and the present one as a recording, and returns their number.
    pub fn save(&mut self, path: &Path) -> Result<usize> {
        self.check_recordable()?;
        self.capture_present(Depth::Warp)?;
        let steps: Vec<_> =
            self.inferior.history.steps().iter().chain(self.inferior.history.present()).collect();
        if steps.is_empty() {
            return Err(if self.target().is_frozen() {
                WrongState::Dump
            } else {
                WrongState::NoGpuThread
            }
            .into());
        }
        let mut writer = self.writer(path)?;
        steps.into_iter().try_for_each(|step| writer.add(step))?;
        Ok(writer.steps)
    }

    /// Steps and records the warp in focus until it ends, faults, or has taken `limit` steps.
    /// Returns their number.
    pub fn record(&mut self, path: &Path, limit: usize) -> Result<usize> {
        let warp = self.inspect().gpu_focus()?.with_lane(0);
        self.inspect().process()?;
        let mut writer = self.writer(path)?;
        while self.inspect().gpu_focus().is_ok_and(|id| id.with_lane(0) == warp) {
            self.capture_present(Depth::Warp)?;
            self.inferior.history.present().map_or(Ok(()), |snapshot| writer.add(snapshot))?;
            let Some(stop) = self.stop() else { break };
            let place = stop.place.site.location();
            self.context.progress(format!("step {} at {place}", writer.steps));
            use StopReason::{Attached, Breakpoint, Step, ThreadExited};
            let can_go_on = matches!(stop.reason, Step | Breakpoint | ThreadExited | Attached);
            if !can_go_on || writer.steps >= limit || self.context.interrupt.take() {
                break;
            }
            self.resume(StepKind::Step)?;
        }
        Ok(writer.steps)
    }
}
