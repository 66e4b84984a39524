//! Guards: a few instructions that lead a warp round a breakpoint when none of its lanes can meet
//! the condition. A trace's guard also writes its hits to a buffer. A [`Filter`] and a function go in,
//! and instructions come out.
//!
//! Invariants:
//! - A guard may let too many warps come to the breakpoint, but never too few. A hit is
//!   either recorded or comes there, and never both.
//! - The breakpoint's own instruction stays, so a warp that stops there is in the original code.
//! - All active lanes of a warp go the same way, and only scratch registers change.
//! - Nothing here starts a process or knows a debugger.

mod buffer;
mod detour;
mod emit;
mod filter;
mod record;

pub use buffer::{BUFFER_BYTES, BufferReader, MAX_WORDS, Record};
pub use detour::{Detour, GuardError, Patch};
pub use filter::{Filter, Operation, Special, Value};
pub use record::TraceOutput;
pub use warpdbg_sass::encode::{Memory, NumberType, Relation};
