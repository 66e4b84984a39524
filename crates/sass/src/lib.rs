//! SASS, the machine code of NVIDIA GPUs from sm_70 on.
//!
//! Decoding covers only what a debugger needs: control flow, the registers that an instruction reads
//! and writes, and the addresses of memory accesses. [`encode`] builds a few sm_90 instructions.
//! NVIDIA does not document the encoding, so the tests compare both with `nvdisasm`.

mod access;
mod code;
pub mod encode;
mod instruction;
mod memory_forms;
mod opcode;
mod operands;
mod waits;

pub use access::{Access, AccessKind};
pub use code::{Code, Swap, index, reachable};
pub use instruction::{Control, Guard, Instruction};
pub use opcode::Opcode;
pub use waits::{Poll, Wait};
