//! The input says how to damage a real host library, with its DWARF and its fatbin.
#![no_main]

use std::sync::LazyLock;
use warpdbg_dwarf::{fatbin, host};
use warpdbg_fuzz::edits::{Sample, gunzip};
use warpdbg_fuzz::fixture;

static LIBRARY: LazyLock<Sample> = LazyLock::new(|| Sample::elf(gunzip(&fixture("crash.so.gz"))));

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let library = LIBRARY.damaged(script);
    let _ = fatbin::cubins(&library);
    host::declarations(&library, |name| name == "main");
});
