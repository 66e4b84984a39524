//! A process on a real GPU, with a host, launches and children.

use crate::{BreakpointId, Host, Process, Target};
use std::rc::Rc;
use warpdbg_cuda::Pc;
use warpdbg_report::Result;

/// What a process on a real GPU can do beyond moving and halting.
pub trait Program: Process + Host {
    /// Halts at the entry of `__assert_fail`, where a thread's variables are still intact. Such a
    /// halt is reported as a fault.
    fn stop_at_asserts(&self) -> Result<()>;

    fn stop_at_api_errors(&self, on: bool) -> Result<()>;

    /// Has the agent halt the program before any kernel's launch with one of these numbers.
    /// `requests` are further words of the agent's protocol, which need no halt.
    fn stop_before_launches(&self, numbers: &[u64], requests: &[u64]) -> Result<()>;

    /// Makes the first child that uses CUDA wait for a debugger. See [`HaltReason::Child`].
    fn follow_children(&self) -> Result<()>;

    /// Makes every child that faults leave a dump in the agent's folder.
    fn dump_children(&self) -> Result<()>;

    /// Attaches to a child that waits for a debugger. If that fails, the child goes on unseen.
    fn attach_child(&self, pid: u32) -> Result<Rc<dyn Target>>;

    /// Returns whether the program has given NVRTC new text since this was last asked.
    fn has_new_sources(&self) -> bool;

    /// Returns what the driver and the debugger have printed since the last call.
    fn take_messages(&self) -> Vec<String>;

    /// Inserts a breakpoint at each of these addresses that can take one.
    fn insert_at(&self, addresses: &[Pc]) -> Result<Vec<BreakpointId>>;

    /// Turns some of a breakpoint's addresses on or off.
    fn enable_addresses(
        &self,
        breakpoint: BreakpointId,
        on: bool,
        which: &dyn Fn(Pc) -> bool,
    ) -> Result<()>;

    /// Makes a breakpoint apply to the function with this mangled name too. Without debug
    /// information, that is the only name by which a template is found.
    fn also_break_at(&self, breakpoint: BreakpointId, symbol: &str) -> Result<()>;

    /// Moves a breakpoint on an optimised kernel to its entry, if it has come to lie behind that.
    fn move_to_entry(&self, breakpoint: BreakpointId) -> Result<()>;
}
