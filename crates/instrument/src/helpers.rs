//! Kernels of our own, which save reading large results from the GPU.
//!
//! Each takes the address of some 32-bit words, their count, and the address of zeroed 64-bit words
//! for its answer. Any grid will do.

/// The module that has all of them.
pub const PTX: &str = include_str!("helpers.ptx");

/// Makes each tag of shadow memory [`SET`](crate::shadow::SET), or leaves it 0. It answers with the
/// number of zeros, and the complement of the first one's index.
pub const SWEEP: &str = "warpdbg_sweep";

/// Answers with a hash of the kinds of a launch's blocks, which does not depend on their order.
pub const DIGEST: &str = "warpdbg_digest";
