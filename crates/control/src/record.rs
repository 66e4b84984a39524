//! Writes recordings.

use crate::{Controller, StepKind};
use std::path::Path;
use warpdbg_report::{Error, Result, StopReason, WrongState};
use warpdbg_target::Depth;
use warpdbg_target::recording::Writer;

impl Controller {
    fn check_recordable(&self) -> Result<()> {
        let refusal = || {
            Error::no_such(
                "recording",
                "of a kernel on the CPU; the same command gives the same run again",
            )
        };
        self.target().interpreter().map_or(Ok(()), |_| Err(refusal()))
    }

    fn writer(&self, path: &Path) -> Result<Writer> {
        self.check_recordable()?;
        Writer::create(path, self.context.sources.clone())
    }

    /// Writes every earlier stop and the present one, and gives their number.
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

    /// Steps the warp in focus until it ends, faults, or has taken `limit` steps.
    pub fn record(&mut self, path: &Path, limit: usize) -> Result<usize> {
        let warp = self.inspect().gpu_focus()?.with_lane(0);
        self.inspect().process()?;
        let mut writer = self.writer(path)?;
        while self.inspect().gpu_focus().is_ok_and(|id| id.with_lane(0) == warp) {
            self.capture_present(Depth::Warp)?;
            self.inferior
                .history
                .present()
                .into_iter()
                .try_for_each(|snapshot| writer.add(snapshot))?;
            let Some(stop) = self.stop() else { break };
            self.context.progress(format!(
                "step {} at {}",
                writer.steps,
                stop.place.site.location()
            ));
            let can_go_on = matches!(
                stop.reason,
                StopReason::Step
                    | StopReason::Breakpoint
                    | StopReason::ThreadExited
                    | StopReason::Attached
            );
            if !can_go_on || writer.steps >= limit || self.context.interrupt.take() {
                break;
            }
            self.resume(StepKind::Step)?;
        }
        Ok(writer.steps)
    }
}
