//! Moves the program and the focus: forwards on a GPU, and both ways through history.

mod breakpoints;
mod capture;
mod children;
mod fences;
mod focus;
mod gates;
mod history;
mod hits;
mod launches;
mod record;
mod replay;
mod running;
mod stepping;
mod unreached;

pub(crate) use breakpoints::Breakpoints;
pub use breakpoints::{Action, BreakRequest, Location};
pub(crate) use children::Parent;
pub use focus::FocusRequest;
pub(crate) use history::History;
pub(crate) use launches::LOST_FAULT_WARNING;

/// A way to move.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Movement {
    Continue,
    /// To the next line, over calls.
    Next,
    /// To the next line, into calls.
    Step,
    Instruction,
    /// Out of the selected frame.
    Finish,
}
