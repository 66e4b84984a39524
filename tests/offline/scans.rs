//! The kernel that looks for NaNs in the results of PyTorch's operators, on the interpreter.

use std::sync::Arc;
use warpdbg_agent::protocol::scan::{ENTRIES_IN_LAUNCH, KERNEL, PTX};
use warpdbg_interp::{
    Argument, Geometry, Launch, LaunchOptions, Program, RunRequest, Stop, Timeline,
};
use warpdbg_ptx::syntax::Module;
use warpdbg_ptx::{Layout, Placement};

const MEMORY: u64 = 0x10_0000_0000;
const SLOTS: u64 = 0x20_0000_0000;
const HALVES: usize = 1024;

/// Returns the indices of the first half that is not finite, and of the first NaN, in each part of an array.
fn scan(halves: &[u16], parts: &[std::ops::Range<usize>]) -> Vec<[Option<usize>; 2]> {
    let patterns =
        [0x8000, 0x8000 - 0x7c00, 0x8000 - 0x7c01].map(|it| it * 0x0001_0001_0001_0001_u64);
    let entry = |part: &std::ops::Range<usize>| {
        [MEMORY + 2 * part.start as u64, 2 * part.len() as u64].into_iter().chain(patterns)
    };
    let mut entries = Vec::from_iter(parts.iter().flat_map(entry).flat_map(u64::to_le_bytes));
    entries.resize(40 * ENTRIES_IN_LAUNCH, 0);
    let module = Module::parse(PTX.as_bytes()).unwrap();
    let layout = Arc::new(Layout::new(module.into(), KERNEL, &Placement::default()).unwrap());
    let bytes = halves.iter().flat_map(|half| half.to_le_bytes()).collect();
    let buffers =
        vec![("halves".into(), MEMORY, bytes), ("slots".into(), SLOTS, vec![0; 16 * parts.len()])];
    let geometry = Geometry {
        grid: [2, parts.len() as u32, 1],
        block: [32, 1, 1],
        cluster: None,
        dynamic_shared_bytes: 0,
    };
    let arguments = [entries, SLOTS.to_le_bytes().into()].map(Argument::Value);
    let options = LaunchOptions { buffers, ..LaunchOptions::default() };
    let start =
        Launch::begin(Program::new(layout, None).into(), geometry, &arguments, Some(&options));
    let mut timeline = Timeline::new(start.unwrap());
    assert_eq!(
        timeline.run(RunRequest::default(), &[], None, &|| false, &mut drop),
        Stop::Finished,
        "{:?}",
        timeline.state().fault()
    );
    let slots = timeline.state().memory().read(SLOTS, 16 * parts.len()).unwrap();
    let index = |word: &[u8; 8]| {
        Some(u64::from_le_bytes(*word)).filter(|it| *it != 0).map(|it| !it as usize / 2)
    };
    Vec::from_iter(slots.as_chunks().0.iter().map(index)).as_chunks().0.to_vec()
}

#[test]
fn the_first_of_each_is_found_in_any_part_of_an_array() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut halves =
            Vec::from_iter((0..HALVES).map(|_| rng.u16(..0x7c00) | rng.u16(..) & 0x8000));
        for _ in 0..rng.usize(..1 << (seed % 8)) {
            halves[rng.usize(..HALVES)] =
                rng.choice([0x7c00, 0xfc00, 0xfc00, 0x7c01, 0xffff]).unwrap();
        }
        let parts = Vec::from_iter((0..8).map(|_| {
            let start = rng.usize(..HALVES);
            let longest = if rng.bool() { 9 } else { HALVES };
            start..HALVES.min(start + rng.usize(1..longest))
        }));
        let first = |part: &std::ops::Range<usize>| {
            [0x7c00, 0x7c01]
                .map(|least| halves[part.clone()].iter().position(|it| it & 0x7fff >= least))
        };
        assert_eq!(scan(&halves, &parts), Vec::from_iter(parts.iter().map(first)), "seed {seed}");
    }
}
