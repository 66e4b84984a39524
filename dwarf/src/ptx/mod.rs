//! The PTX behind a function: where a cubin keeps it, and how it lines up with the code.

mod index;
mod positions;

#[cfg(test)]
pub(crate) use index::body_of;
pub(crate) use index::{PtxIndex, SECTION_PREFIX};
pub(crate) use positions::{Phase, Position, Positions};
pub(crate) use warpdbg_ptx::syntax::{Body, Opcode, Operand, RegisterId, Statement};
