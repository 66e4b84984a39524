//! Runs one kernel without a host program.
//!
//! [`Run`] gives a target for the GPU or for the CPU. For the GPU,
//! the work is split between two processes. [`Run::prepare`] compiles the kernel and checks its
//! arguments, so that mistakes show before a debugger starts. [`launch`] is all that the debugged
//! process does. CUDA's libraries are loaded on first use, so this builds and starts without them.

mod arguments;
mod arrays;
mod byte_order_marks;
mod compile;
mod error;
mod initializer;
mod launch;
mod nvrtc;
mod parameters;
mod run;
mod symbols;
mod usage;

pub use arguments::Argument;
pub use error::{Error, Result};
pub use launch::{Geometry, gpu, launch};
pub use run::{Prepared, Run, RunError, Save};
use std::path::PathBuf;
pub use symbols::Symbol;

/// The kernel of `warpdbg demo`, its PTX, and a recording of it that was made on an H100.
pub const DEMO_SOURCE: &str = include_str!("../samples/demo.cu");
pub const DEMO_PTX: &str = include_str!("../samples/demo.ptx");
pub const DEMO_RECORDING: &[u8] = include_bytes!("../samples/demo.wdr");

/// A kernel to compile.
#[derive(Debug, Clone)]
pub struct Request {
    pub source: PathBuf,
    /// The kernel's name as C++ spells it, such as `scale<float>`.
    pub kernel: String,
    pub arguments: Vec<Argument>,
    /// More options for the compiler.
    pub options: Vec<String>,
}
