//! Code on the GPU that keeps unwanted warps from a breakpoint. See `docs/guards.md`.

use crate::Halt;
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_guard::{Detour, Record};
use warpdbg_report::Result;

/// One guard of a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GuardId(pub(crate) usize);

/// Where the next guard is to go, and the address of the word that switches it on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GuardRoom {
    pub start: Pc,
    pub switch: u64,
}

/// Installs guards through the agent, at its stop before a launch.
pub trait Guards {
    /// Returns whether the agent will install guards after this stop.
    fn accept_offer(&self) -> Result<bool>;

    /// Returns where the next guard goes, once an offer has been accepted.
    fn room(&self) -> Option<GuardRoom>;

    /// Takes a guard that was built for [`Self::room`]. Returns `None` if it does not fit.
    fn add(&self, detour: Detour) -> Option<GuardId>;

    /// Hands the new guards to the agent. With `records`, some of them write to the trace buffer.
    fn send(&self, records: bool) -> Result<()>;

    /// Names the guards that are to be on while the program runs freely.
    fn want(&self, wanted: Vec<GuardId>);

    /// Returns how many of the process's breakpoints lie at an address.
    fn breakpoints_at(&self, pc: Pc) -> usize;

    /// Returns whether a thread was caught on its way through a guard, where its callers are unknown.
    fn is_in_guard(&self, thread: ThreadId) -> bool;

    /// Returns the address of the trace buffer, if there is one.
    fn trace_buffer(&self) -> Option<u64>;

    /// Empties the trace buffer. `halt` is how the last resumption ended, unless it failed.
    fn take_records(&self, halt: Option<&Halt>) -> Vec<Record>;
}
