//! A CUDA runtime that runs a program's kernels in the interpreter, so that it needs no GPU.
//!
//! A small stub is preloaded into the program. It makes each public function of NVIDIA's runtime
//! jump to itself, and passes the calls over a socket to the [`Server`] inside warpdbg. All else
//! happens there: `api` checks a call and turns it into steps, and a `Device` takes those steps on
//! the interpreter's memory. At each launch the server [pauses](Pause), and its owner runs the kernel.
//!
//! Invariants:
//! - Work runs at once and in the order of the calls, which is an order that a GPU may choose too.
//!   Only a launch or a callback that may be waiting gives way, and work behind it is then queued.
//!   A fault and a kernel's output still reach the program only when it waits.
//! - A function that is not implemented pauses the server. No call succeeds without doing its work.
//! - Device memory is not mapped in the program, and an address is never given out twice.

mod allocations;
mod api;
mod call;
mod device;
mod error;
mod graph;
mod host_memory;
mod inline_calls;
mod launch;
mod modules;
mod objects;
mod pacing;
mod properties;
mod protection;
mod protocol;
mod queue;
mod requests;
mod server;
mod steps;
mod streams;
mod transfer;
mod turns;
mod watch;

pub use allocations::is_device_address;
pub use device::{Device, NameCaller};
pub use error::Unsupported;
pub use launch::{KernelLaunch, Reach};
pub use modules::Kernel;
pub use objects::require_runnable;
pub use server::{Pause, STUB_ENTRY, Server};
pub use turns::LaunchId;
pub use watch::{BlindSpot, Origin, ProgramHazard};
