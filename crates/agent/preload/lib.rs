//! The library that warpdbg preloads. `../src/lib.rs` has its invariants.

mod calls;
mod captures;
mod contexts;
mod driver;
mod fork;
mod frameworks;
mod graphs;
mod guards;
mod hash;
mod hooks;
mod interpose;
mod kernels;
mod launches;
mod loader;
// This module, `orders` and `protocol` are shared with warpdbg, which alone uses some of them.
#[allow(dead_code, unused_imports)]
#[path = "../src/log/mod.rs"]
mod log;
mod memory;
#[allow(dead_code)]
#[path = "../src/orders.rs"]
mod orders;
mod output;
mod pending;
mod pointers;
mod process;
#[allow(dead_code)]
#[path = "../src/protocol.rs"]
mod protocol;
mod python;
mod recorder;
mod remote;
mod scans;
mod stack;
mod stops;
mod system;
mod unseen_halts;
