//! The input picks a real cubin and the instructions to look at, and says how to damage it.
#![no_main]

use std::sync::LazyLock;
use warpdbg_fuzz::edits::{Sample, cubin_in};
use warpdbg_fuzz::{dump, exercise};

static CUBINS: LazyLock<[Sample; 4]> = LazyLock::new(|| {
    ["types_G", "net_spill.line31", "diverge_G", "bugs_O3.shared"]
        .map(|name| Sample::elf(cubin_in(&dump(name))))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [pick, phase, script @ ..] = input else { return };
    let cubin = CUBINS[usize::from(*pick) % CUBINS.len()].damaged(script);
    let _ = exercise::cubin(&cubin, (*phase).into());
});
