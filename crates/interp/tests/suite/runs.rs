//! A run gives the same on any number of cores, and its past can be had again.

use crate::{compile, finish, linear};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use warpdbg_interp::{Argument, Goal, Launch, RunRequest, State, Stop, ThreadIndex, Timeline};
use warpdbg_interp::{FaultKind, Unsupported};

const WORDS: usize = 4096;

/// `%me` is the thread's number in the grid, and `%word` the address of its block's word.
fn begin(body: &str, blocks: u32, threads: u32) -> Timeline {
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64
        .entry k(.param .u64 data) {{
        .reg .b32 %r<4>, %me, %block; .reg .b64 %data, %word, %far; .reg .pred %p;
        ld.param.u64 %data, [data];
        mov.u32 %block, %ctaid.x;
        mad.lo.u32 %me, %block, {threads}, %tid.x;
        mad.wide.u32 %word, %block, 4, %data;
        {body}
        }}"
    );

    let data = Argument::Buffer { name: "data".into(), bytes: vec![0; 4 * WORDS] };
    Timeline::new(Launch::begin(compile(&text), linear(blocks, threads), &[data], None).unwrap())
}

fn words(state: &State) -> Vec<u32> {
    let bytes = state.memory().read(state.launch().buffer_address(0).unwrap(), 4 * WORDS).unwrap();
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

fn run(timeline: &mut Timeline, goal: Goal) -> Stop {
    timeline.run(RunRequest { goal, ..RunRequest::default() }, &[], None, &|| false, &mut drop)
}

/// A loop that is long enough for blocks to be handed to other cores.
const WORK: &str = "mov.u32 %r3, 0; L: add.u32 %r3, %r3, 1; setp.lt.u32 %p, %r3, 300; @%p bra L;";

fn on_any_cores(body: &str, threads: u32) -> (Stop, Vec<u32>) {
    let [one, many] = [1, 4].map(|cores| {
        rayon::ThreadPoolBuilder::new().num_threads(cores).build().unwrap().install(|| {
            let mut timeline = begin(&format!("{WORK} {body}"), 2000, threads);
            let stop = run(&mut timeline, Goal::Free);
            (stop, words(timeline.state()), timeline.state().time())
        })
    });
    assert!(one == many);
    (one.0, one.1)
}

#[test]
fn blocks_that_share_a_page_keep_their_own_words() {
    let (_, found) = on_any_cores("st.global.u32 [%word], %block;", 1);
    assert_eq!(found[..2000], Vec::from_iter(0..2000));
}

#[test]
fn blocks_that_share_a_word_keep_their_own_bytes() {
    let (_, found) = on_any_cores("mad.wide.u32 %far, %block, 1, %data; st.u8 [%far+1], 7;", 1);
    assert_eq!(found[1..500], [0x0707_0707; 499]);
}

#[test]
fn a_block_sees_what_the_one_before_it_wrote() {
    let body =
        "ld.global.u32 %r0, [%word]; add.u32 %r0, %r0, %block; st.global.u32 [%word+4], %r0;";
    let expected = (0..2000).map(|block| block * (block + 1) / 2);
    assert_eq!(on_any_cores(body, 1).1[1..=2000], Vec::from_iter(expected));
}

#[test]
fn a_buffer_that_is_first_written_late_is_seen_changed() {
    let body = "setp.eq.u32 %p, %block, 900; @%p st.global.u32 [%data], 5;
        ld.global.u32 %r0, [%data]; setp.eq.u32 %p, %block, 1000; @%p st.global.u32 [%word], %r0;";
    assert_eq!(on_any_cores(body, 1).1[1000], 5);
}

#[test]
fn no_atomic_is_lost() {
    assert_eq!(on_any_cores("red.global.add.u32 [%data], 1;", 40).1[0], 2000 * 40);
}

#[test]
fn nothing_runs_past_a_fault() {
    let body = "setp.eq.u32 %p, %block, 1500; @%p trap; st.global.u32 [%word], 1;";
    let (stop, found) = on_any_cores(body, 1);
    assert_eq!((stop, found.iter().sum()), (Stop::Faulted, 1500_u32));
}

#[test]
fn a_block_can_wait_for_a_later_one() {
    let body = "setp.eq.u32 %p, %block, 7; @%p bra DONE;
        WAIT: ld.volatile.global.u32 %r0, [%word+4]; setp.eq.u32 %p, %r0, 0; @%p bra WAIT;
        DONE: ld.global.u32 %r0, [%word+4]; add.u32 %r0, %r0, 1; st.global.u32 [%word], %r0;";
    let mut timeline = begin(body, 8, 1);
    assert_eq!(run(&mut timeline, Goal::Free), Stop::Finished);
    assert_eq!(words(timeline.state())[..8], [8, 7, 6, 5, 4, 3, 2, 1]);
}

#[test]
fn an_unknown_opcode_is_refused_by_name() {
    let (stop, timeline) = finish(begin("novel.sync.b32 %r0, %r1;", 1, 1).initial_state());
    let refusal = FaultKind::Unsupported(Unsupported::Instruction("novel.sync.b32".into()));
    assert_eq!((stop, &timeline.state().fault().unwrap().kind), (Stop::Faulted, &refusal));
}

/// Each thread takes a lock in turn, so the words record the order in which they ran.
const QUEUE: &str = "bar.sync 0;
    TRY: atom.global.cas.b32 %r0, [%data], 0, 1; setp.ne.u32 %p, %r0, 0; @%p bra TRY;
    atom.global.add.u32 %r1, [%data+4], 1;
    mad.wide.u32 %far, %r1, 4, %data; st.global.u32 [%far+8], %me;
    atom.global.exch.b32 %r0, [%data], 0;";

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_stop_comes_back_as_it_was(steps in prop::collection::vec((0..3_u64, 0..40_u32, 1..400), 1..8)) {
        let seen = |state: &State| {
            let warps = Vec::from_iter(state.warps().map(|warp| (warp.alive, warp.next)));
            (state.time(), words(state), warps)
        };
        let (mut timeline, mut stops) = (begin(QUEUE, 3, 40), Vec::new());
        for (block, rank, count) in steps {
            for _ in 0..count {
                run(&mut timeline, Goal::Instruction(ThreadIndex { block, rank }));
            }
            stops.push(seen(timeline.state()));
        }
        prop_assert_eq!(run(&mut timeline, Goal::Free), Stop::Finished);
        let mut order = words(timeline.state())[2..122].to_vec();
        order.sort_unstable();
        prop_assert_eq!(order, Vec::from_iter(0..120));
        for stop in stops.into_iter().rev() {
            timeline.rewind(stop.0);
            prop_assert!(seen(timeline.state()) == stop);
        }
    }
}
