//! The library that warpdbg preloads. `../src/lib.rs` has its invariants.

mod calls;
mod driver;
mod fork;
mod guards;
mod hash;
mod interpose;
mod launches;
// Some of these two is only for the reader.
#[allow(dead_code, unused_imports)]
#[path = "../src/log/mod.rs"]
mod log;
mod memory;
mod nans;
mod process;
#[allow(dead_code)]
#[path = "../src/protocol.rs"]
mod protocol;
mod python;
mod recorder;
mod stack;
mod system;
