//! The input picks a real dump and a variable to look at, and says how to damage the dump.
#![no_main]

use std::sync::LazyLock;
use warpdbg_debugger::Debuggee;
use warpdbg_fuzz::{dump, edits::Sample, exercise::Probe};

static DUMPS: LazyLock<[Sample; 6]> = LazyLock::new(|| {
    [
        "types_G",
        "net_spill.line31",
        "bugs_G.overflow",
        "bugs_G.local",
        "bugs_O3.shared",
        "crash_G.hang",
    ]
    .map(|name| Sample::elf(dump(name)))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [pick, variable, script @ ..] = input else { return };
    let dump = DUMPS[usize::from(*pick) % DUMPS.len()].damaged(script);
    if let Ok(mut probe) = Probe::open(Debuggee::Dump, &dump) {
        probe.look((*variable).into());
    }
});
