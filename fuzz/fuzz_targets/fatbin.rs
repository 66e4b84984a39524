//! The input picks a real fatbin and says how to damage it. It is also tried as a file itself.
#![no_main]

use std::sync::LazyLock;
use warpdbg_dwarf::fatbin;
use warpdbg_fuzz::{edits::Sample, fixture};

static FATBINS: LazyLock<[Sample; 3]> = LazyLock::new(|| {
    ["plain", "lz4", "zstd"].map(|name| Sample::plain(fixture(&format!("demo.{name}.fatbin"))))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = fatbin::cubins(input);
    let [pick, script @ ..] = input else { return };
    let _ = fatbin::cubins(&FATBINS[usize::from(*pick) % FATBINS.len()].damaged(script));
});
