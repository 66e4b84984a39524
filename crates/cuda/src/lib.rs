//! The vocabulary of CUDA hardware that all other crates share: architectures, code addresses,
//! registers and address spaces.

mod arch;
mod machine;

pub use arch::Arch;
pub use machine::{INSTRUCTION_BYTES, Pc, Place, Register, Space};
