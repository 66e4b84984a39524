//! The machine that warpdbg runs on: the user's files, and the CUDA toolkit's programs.

pub mod arrays;
pub mod files;
pub mod npy;
pub mod nvcc;
pub mod tools;
