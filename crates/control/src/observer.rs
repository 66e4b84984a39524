//! What run control tells the layer above it, and asks of it.

use crate::Controller;
use warpdbg_cuda::ThreadId;
use warpdbg_report::{Result, StopReason};
use warpdbg_target::Halt;

/// Follows a run. Diagnosis implements it, so that run control need not know how a failure is
/// explained.
pub trait Observer {
    /// Called when the program is about to start from its beginning.
    fn on_run(&self) {}

    /// Called when the GPU has moved or been written to, so that what was known of it is void.
    fn on_gpu_change(&self) {}

    /// Called when a new process has been given the user's breakpoints.
    fn on_new_process(&self, _controller: &Controller) -> Result<()> {
        Ok(())
    }

    /// Called when the agent has halted the program before a launch.
    fn before_launch(&self, _controller: &mut Controller) -> Result<()> {
        Ok(())
    }

    /// If the halt is a failed CUDA call that the user is to see, returns a few words on it.
    fn failed_call(&self, _controller: &mut Controller, _halt: &Halt) -> Result<Option<String>> {
        Ok(None)
    }

    /// Returns the thread that the focus should go to after a fault.
    fn culprit(&self, _controller: &Controller) -> Result<Option<ThreadId>> {
        Ok(None)
    }

    /// Called just after a stop has been reported.
    fn on_stop(&self, _controller: &Controller, _reason: StopReason) -> Result<()> {
        Ok(())
    }

    /// Called just after the program's end has been reported.
    fn on_exit(&self, _controller: &mut Controller) -> Result<()> {
        Ok(())
    }
}
