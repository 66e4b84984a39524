//! The library that is preloaded into a program that runs on the CPU. It knows nothing of CUDA: it
//! passes each call of the runtime to warpdbg, and does what it is told.
//!
//! Its own name is `libcuda.so.1`. So whatever is left of NVIDIA's runtime finds a driver that it
//! cannot open, and nothing in the program can reach a real GPU unseen.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod connection;
mod driver;
mod entry;
mod faults;
mod objects;
// warpdbg alone uses some of this module.
#[allow(dead_code)]
#[path = "../src/protocol.rs"]
mod protocol;
mod rare_calls;
mod system;
mod system_calls;
