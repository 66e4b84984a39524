//! The vocabulary of CUDA hardware that all other crates share: architectures, code addresses,
//! registers, address spaces, grids and threads.

mod arch;
mod byte_set;
mod coordinates;
mod machine;

pub use arch::Arch;
pub use byte_set::{ByteSet, PageMask, Usage};
pub use coordinates::{
    CoordinateError, Coordinates, Dim3, Grid, Selection, Span, ThreadId, WARP_SIZE,
};
pub use machine::{INSTRUCTION_BYTES, Pc, Place, Register, Space};
