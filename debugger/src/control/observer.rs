//! What run control tells the layer above it, and asks of it.

use crate::Result;
use crate::coordinates::ThreadId;
use crate::report::StopReason;
use crate::target::Halt;

/// Diagnosis implements it, so that run control need not know how a failure is explained.
pub(crate) trait Observer {
    fn on_run(&mut self);

    /// A new cuda-gdb has been given the user's breakpoints.
    fn on_new_debugger(&mut self) -> Result<()>;

    /// The agent has halted the program before a launch.
    fn before_launch(&mut self) -> Result<()>;

    /// If the halt is a failed CUDA call that the user is to see, says how in a few words.
    fn failed_call(&mut self, halt: &Halt) -> Result<Option<String>>;

    /// The thread that focus should go to after a fault.
    fn culprit(&self) -> Result<Option<ThreadId>>;

    /// The stop has just been reported.
    fn on_stop(&self, reason: StopReason) -> Result<()>;

    /// So has the program's end.
    fn on_exit(&mut self) -> Result<()>;
}
