//! The agent: a library that is preloaded into the program, and logs its launches, allocations and
//! errors without stopping it.
//!
//! Invariants:
//! - It never changes what a call does or returns, unless a check [orders] that. If it cannot log, it stays out of the way.
//! - Each of its own waits for the GPU is bounded, and none spoils a stream's capture.
//! - The log is whole at every moment, so it can be read while the program is stopped or after it
//!   was killed.
//! - Neither the log nor the agent's memory grows with the number of calls.

pub mod log;
pub mod orders;
pub mod protocol;

/// The compiled shared library that is preloaded.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));

macro_rules! python_files {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../python/", $path)))),*] };
}

/// The path and the text of each file in the folder that goes first on Python's search path.
pub const PYTHON_FILES: &[(&str, &str)] = python_files![
    "sitecustomize.py",
    "_warpdbg/__init__.py",
    "_warpdbg/agent.py",
    "_warpdbg/calls.py",
    "_warpdbg/compiled.py",
    "_warpdbg/graphs.py",
    "_warpdbg/ledger.py",
    "_warpdbg/operators.py",
    "_warpdbg/origins.py",
    "_warpdbg/scans.py",
    "_warpdbg/sites.py",
    "_warpdbg/tensors.py",
    "_warpdbg/twins.py"
];

/// The Python program that makes PTX of a Triton kernel's twin.
pub const TWIN_COMPILER: &str = include_str!("../python/compile_twin.py");
