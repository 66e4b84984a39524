//! The library that warpdbg preloads. `../src/lib.rs` has its invariants.

mod calls;
mod captures;
mod contexts;
mod driver;
mod fork;
mod graphs;
mod guards;
mod hash;
mod hooks;
mod interpose;
mod kernels;
mod launches;
mod loader;
// Some of these two is only for the reader.
#[allow(dead_code, unused_imports)]
#[path = "../src/log/mod.rs"]
mod log;
mod memory;
mod nans;
mod pending;
mod pointers;
mod process;
#[allow(dead_code)]
#[path = "../src/protocol.rs"]
mod protocol;
mod python;
mod recorder;
mod stack;
mod stops;
mod system;
