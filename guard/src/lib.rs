//! Guards: a few instructions that lead a warp round a breakpoint when none of its lanes can meet
//! the condition. A [`Test`] and a function go in, and instructions come out.
//!
//! Invariants:
//! - A guard may let too many warps come to the breakpoint, but never too few.
//! - The breakpoint's own instruction stays, so a warp that stops there is in the original code.
//! - All active lanes of a warp go the same way, and only scratch registers change.
//! - Nothing here starts a process or knows a debugger.

mod detour;
mod emit;
mod encode;
mod test;

pub use detour::{Detour, Obstacle, Patch};
pub use test::{Kind, Memory, Operation, Relation, Special, Test, Value};
