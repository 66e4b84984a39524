//! The vocabulary of CUDA hardware that all other crates share: architectures, code addresses,
//! registers, address spaces, grids, threads, the descriptors of tiles, and the tensors of frameworks.

mod arch;
mod byte_set;
mod coordinates;
mod description;
mod machine;
mod matrix_descriptor;
mod swizzle;
mod tensor_map;

pub use arch::Arch;
pub use byte_set::{ByteSet, PageMask, Usage};
pub use coordinates::{
    CoordinateError, Coordinates, Dim3, Grid, Selection, Span, ThreadId, WARP_SIZE,
};
pub use description::{
    LaunchDescription, NamedParameter, POOL_ALIGNMENT, Tensor, TensorElements, TritonTwin,
};
pub use machine::{INSTRUCTION_BYTES, Pc, Place, Register, Space};
pub use matrix_descriptor::MatrixDescriptor;
pub use swizzle::Swizzle;
pub use tensor_map::{MAX_TENSOR_RANK, TensorMap, TileRow};
