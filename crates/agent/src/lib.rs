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
