//! Whole warps run a trace's guard, and the host finds each hit once: in the buffer or at the breakpoint.

use super::arithmetic::marked;
use super::simulator::{Thread, disassemble_all, target};
use super::{SPARE, SWITCH};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use warpdbg_cuda::{Pc, Register, Space};
use warpdbg_guard::{
    BUFFER_BYTES, BufferReader, Detour, Filter, Memory, Record, Relation, Special, TraceOutput,
    Value,
};

const BUFFER: u64 = 0x7f00_8000_0000;
const TAG: u16 = 300;
/// Half of a warp that has diverged.
const ACTIVE: u32 = 0xaaaa_aaaa;
/// `blockDim` and `gridDim`.
const SIZES: [u32; 6] = [32, 2, 1, 9, 8, 7];

fn memory(space: Space, address: u64) -> u32 {
    if space == Space::Parameter { SIZES[address as usize / 4] } else { address as u32 }
}

struct Bench {
    listing: Vec<String>,
    site: Pc,
    buffer: Vec<AtomicU32>,
    reader: BufferReader,
}

struct Warp {
    lanes: Vec<(u32, Thread<'static>)>,
    next: usize,
}

impl Bench {
    /// Builds a guard that records the stack pointer and a spill slot, in threads with an x above
    /// 20.
    fn new() -> Self {
        let (image, site) = marked("operands.cu", "-G", "// here");
        let (function, stack) = (image.module.function_at(site).unwrap(), Value::register(1));
        let x = Value::special(Special::ThreadIdx(0));
        let test = Filter::compare(Relation::GREATER, x, Value::word(20));
        let words = &[stack.clone(), Value::load(Memory::Local, stack, 8)];
        let recording = TraceOutput { buffer: BUFFER, tag: TAG, words };
        let detour = Detour::build(&function, site, &test, SPARE, SWITCH, Some(recording)).unwrap();
        let mut listing = disassemble_all([&detour].into_iter()).remove(0);
        listing.truncate(listing.len() - 2 - 2 * detour.patches.len());
        let buffer = Vec::from_iter((0..BUFFER_BYTES / 4).map(|_| AtomicU32::new(0)));
        Self { listing, site, buffer, reader: BufferReader::default() }
    }

    fn word(&self, lane: &Thread<'_>, operand: &str) -> &AtomicU32 {
        &self.buffer[(lane.global_address(operand) - BUFFER) as usize / 4]
    }

    /// Runs a warp, and returns whether it comes to the breakpoint, or `None` if it stops before an
    /// instruction that holds `until`.
    fn run(&self, warp: &mut Warp, until: &str) -> Option<bool> {
        while let Some(text) = self.listing.get(warp.next) {
            if text.contains(until) {
                return None;
            }
            warp.next += 1;
            let mut words = Vec::from_iter(text.split([' ', ',']).filter(|word| !word.is_empty()));
            let guard = if text.starts_with('@') { &words.remove(0)[1..] } else { "PT" };
            let mask = |of: &str| {
                warp.lanes.iter().map(|(at, lane)| u32::from(lane.holds(of)) << at).sum::<u32>()
            };
            let (acting, voted) = (mask(guard), words.starts_with(&["VOTE.ANY"]));
            let ballot = if voted { mask(words[words.len() - 1]) } else { 0 };
            let before = Vec::from_iter(warp.lanes.iter().map(|(at, lane)| (*at, lane.clone())));
            for (_, lane) in warp.lanes.iter_mut().filter(|(at, _)| acting >> at & 1 == 1) {
                match words[..] {
                    ["BRA", to] => {
                        assert_eq!(acting, ACTIVE, "{text} divides the warp");
                        let end = target(Pc(SPARE.0 + 16 * self.listing.len() as u64));
                        assert!([&end, &target(self.site)].contains(&&to.to_owned()));
                        return Some(to != end);
                    }
                    ["VOTE.ANY", lanes, "PT", _] => lane.set(lanes, ballot),
                    ["VOTE.ANY", ref lanes @ .., any, _] => {
                        lanes.iter().for_each(|register| lane.set(register, ballot));
                        lane.set(any, (ballot != 0).into());
                    }
                    ["FLO.U32", to, from] => lane.set(to, lane.word(from).ilog2()),
                    ["SHFL.IDX", "PT", to, from, which, "0x1f"] => {
                        let other = before.iter().find(|(at, _)| *at == lane.word(which)).unwrap();
                        lane.set(to, other.1.word(from));
                    }
                    ["ATOMG.E.ADD.STRONG.GPU", "PT", to, at, amount] => {
                        lane.set(to, self.word(lane, at).fetch_add(lane.word(amount), Relaxed));
                    }
                    ["STG.E.STRONG.SYS", at, from] => {
                        self.word(lane, at).store(lane.word(from), Relaxed);
                    }
                    ["MEMBAR.ALL.SYS"] => {}
                    _ => lane.run(text),
                }
            }
        }
        Some(false)
    }

    fn visit(&self, block: u32) -> bool {
        self.run(&mut warp(block), "never").unwrap()
    }

    fn blocks(&mut self, is_running: bool) -> Vec<u32> {
        self.reader.take(&self.buffer, is_running).iter().map(checked_block).collect()
    }
}

fn warp(block: u32) -> Warp {
    let lane = |at| {
        let mut thread = Thread::new([block, 5, 6], [at, 1, 0], at, &memory);
        thread.registers.insert(Register::STACK_POINTER, 1000 * block + 16 * at);
        (at, thread)
    };
    Warp { lanes: (0..32).filter(|at| ACTIVE >> at & 1 == 1).map(lane).collect(), next: 0 }
}

fn checked_block(record: &Record) -> u32 {
    let ([block, 5, 6], [_, 1, 0]) = (record.block, record.thread) else { panic!("{record:?}") };
    assert_eq!((record.tag, record.lanes), (TAG, ACTIVE >> 21 << 21));
    assert_eq!([record.block_size, record.grid_size].concat(), SIZES);
    for lane in (21..32).step_by(2) {
        let stack = 1000 * block + 16 * lane as u32;
        assert_eq!(Vec::from_iter(record.words.iter().map(|row| row[lane])), [stack, stack + 8]);
    }
    block
}

pub fn a_record_is_read_once_when_it_is_whole() {
    let (mut bench, mut caught, mut off, mut unwanted) = (Bench::new(), warp(2), warp(8), warp(9));
    off.lanes.iter_mut().for_each(|(_, lane)| lane.is_switched_on = false);
    unwanted.lanes.iter_mut().for_each(|(_, lane)| _ = lane.specials.insert("SR_TID.X".into(), 0));
    assert_eq!(
        [off, unwanted].map(|mut warp| bench.run(&mut warp, "never")),
        [true, false].map(Some)
    );
    assert!(!bench.reader.has_news(&bench.buffer));
    assert!(!bench.visit(1) && bench.run(&mut caught, "MEMBAR").is_none() && !bench.visit(3));
    assert!(bench.reader.has_news(&bench.buffer));
    assert_eq!(
        [true, false, false].map(|running| bench.blocks(running)),
        [vec![1], vec![3], vec![]]
    );
    assert_eq!(bench.run(&mut caught, "never"), Some(false));
    assert_eq!([true, false].map(|running| bench.blocks(running)), [vec![2], vec![]]);
}

pub fn a_full_buffer_loses_no_hit() {
    let mut bench = Bench::new();
    // Other warps are stood in for by copies of the first record, since the simulator is slow.
    bench.visit(0);
    let size = bench.buffer[0].load(Relaxed) as usize / 4;
    let first = Vec::from_iter(bench.buffer[32..][..size].iter().map(|word| word.load(Relaxed)));
    let fill = |bench: &Bench, share: f64| {
        while f64::from(bench.buffer[0].load(Relaxed)) < share * BUFFER_BYTES as f64 {
            let place = bench.buffer[0].fetch_add(4 * size as u32, Relaxed) as usize / 4;
            // Every other cell of 40 words is the other half's.
            let cells = bench.buffer[32 + place..].chunks(40).zip(first.chunks(40)).step_by(2);
            let words = cells.flat_map(|(to, from)| to.iter().zip(from));
            words.for_each(|(to, from)| to.store(*from, Relaxed));
        }
    };
    let (mut blocks, mut seen, mut caught) = (1.., Vec::new(), Vec::new());
    // The second round leaves a half with an unfinished record, so the third fills the other up.
    for (round, shares) in [&[0.749][..], &[0.749], &[0.749, 0.9985], &[0.749]].iter().enumerate() {
        if round == 1 {
            caught.push(warp(blocks.next().unwrap()));
            assert_eq!(bench.run(&mut caught[0], "MEMBAR"), None);
        }
        for (index, &share) in shares.iter().enumerate() {
            fill(&bench, share);
            let come =
                Vec::from_iter(blocks.by_ref().take(150).filter(|&block| bench.visit(block)));
            assert!(if index == 0 { come.len() == 1 } else { come.len() > 20 }, "{round} {come:?}");
            seen.extend(come.into_iter().chain(bench.blocks(false)));
            bench.reader.make_room(&bench.buffer);
        }
        if round == 2 {
            assert_eq!(bench.run(&mut caught[0], "never"), Some(false));
            seen.extend(bench.blocks(false));
            bench.reader.make_room(&bench.buffer);
        }
    }
    seen.retain(|&block| block != 0);
    seen.sort();
    assert_eq!(seen, Vec::from_iter(1..blocks.start));
}
