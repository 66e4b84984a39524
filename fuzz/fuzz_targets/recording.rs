//! The input picks a variable to look at, and says how to damage a real recording's entries.
#![no_main]

use std::sync::LazyLock;
use warpdbg_debugger::Debuggee;
use warpdbg_fuzz::exercise::{Probe, REPLAYING};
use warpdbg_fuzz::{edits::Entries, fixture};

static ENTRIES: LazyLock<Entries> = LazyLock::new(|| Entries::of(&fixture("format1.wdr"), 8));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [variable, script @ ..] = input else { return };
    if let Ok(mut probe) = Probe::open(Debuggee::Recording, &ENTRIES.damaged(script)) {
        probe.look((*variable).into());
        probe.run_all(REPLAYING);
    }
});
