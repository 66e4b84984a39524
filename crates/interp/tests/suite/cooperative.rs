//! Cooperative launches, with the grid-wide barrier that cooperative groups compile to.

use crate::{compile, finish, linear};
use warpdbg_interp::check::{Check, CheckResult, Problem};
use warpdbg_interp::{Argument, FaultKind, Launch, LaunchOptions, State, Stop, Unsupported};

const SYNC: &str = "{ .reg .b32 %high, %low, %old, %new, %step; .reg .b64 %workspace;
    mov.u32 %high, %envreg1; mov.u32 %low, %envreg2; mov.b64 %workspace, {%low, %high};
    setp.eq.u64 %p, %workspace, 0; @%p trap;
    barrier.sync 0;
    setp.ne.u32 %p, %tid.x, 0; @%p bra DONE;
    sub.u32 %step, 0x80000001, %nctaid.x; setp.eq.u32 %p, %ctaid.x, 0; selp.u32 %step, %step, 1, %p;
    atom.add.release.gpu.u32 %old, [%workspace+4], %step;
    WAIT: ld.acquire.gpu.u32 %new, [%workspace+4];
    xor.b32 %new, %new, %old; setp.gt.s32 %p, %new, -1; @%p bra WAIT;
    DONE: barrier.sync 0; }";
const WRITE: &str = "st.global.u32 [%mine], %value;";
const READ: &str = "ld.global.u32 %value, [%next];";

/// Starts a kernel in which `%next` points to the word of the same thread in the next block.
fn begin(steps: &[&str], blocks: u32, threads: u32, options: Option<&LaunchOptions>) -> State {
    let (body, all) = (steps.join("\n"), blocks * threads);
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64
        .entry k(.param .u64 data) {{
        .reg .b32 %value, %other; .reg .b64 %data, %mine, %next; .reg .pred %p;
        ld.param.u64 %data, [data];
        mad.lo.u32 %value, %ctaid.x, {threads}, %tid.x; mad.wide.u32 %mine, %value, 4, %data;
        add.u32 %other, %value, {threads}; rem.u32 %other, %other, {all};
        mad.wide.u32 %next, %other, 4, %data;
        {body} }}"
    );
    let data = Argument::Buffer { name: "data".into(), bytes: vec![0; 4 * all as usize] };
    Launch::begin(compile(&text), linear(blocks, threads), &[data], options).unwrap()
}

fn cooperative(steps: &[&str], blocks: u32, threads: u32) -> State {
    let options = LaunchOptions { is_cooperative: true, ..LaunchOptions::default() };
    begin(steps, blocks, threads, Some(&options))
}

fn check(steps: &[&str]) -> CheckResult {
    let start = cooperative(steps, 5, 64);
    let mut check = Check::new(&start, Vec::new(), Box::new(|_| None));
    assert!(check.run((start, None), None, &mut |_, _| false).is_finished());
    check.result(<[u64]>::to_vec)
}

#[test]
fn every_block_of_a_full_device_meets_the_others() {
    let steps = [WRITE, SYNC, READ, SYNC, WRITE, SYNC, READ, SYNC, WRITE];
    for (blocks, threads) in [(256, 64), (16, 1024)] {
        let (stop, timeline) = finish(cooperative(&steps, blocks, threads));
        let (state, all) = (timeline.state(), blocks * threads);
        let found =
            state.memory().read(state.launch().buffer_address(0).unwrap(), 4 * all as usize);
        let expected = (0..all).flat_map(|thread| ((thread + 2 * threads) % all).to_le_bytes());
        assert_eq!(stop, Stop::Finished);
        assert!(found == Some(expected.collect()));
    }
}

#[test]
fn a_grid_barrier_orders_accesses() {
    let result = check(&[WRITE, SYNC, READ, SYNC, WRITE, SYNC, READ, SYNC, WRITE]);
    assert_eq!((result.findings.len(), result.gaps, result.remarks), (0, vec![], vec![]));
}

#[test]
fn a_missing_barrier_is_a_race_even_between_two_others() {
    for steps in [&[WRITE, READ, WRITE][..], &[WRITE, SYNC, READ, WRITE, SYNC]] {
        let findings = check(steps).findings;
        assert!(!findings.is_empty());
        assert!(findings.iter().all(|finding| matches!(finding.problem, Problem::Race(..))));
    }
    // Only the last block to arrive writes, and the others see its next arrival as they wake.
    let last_writes = "setp.eq.u32 %p, %ctaid.x, 4; @%p st.global.u32 [%mine], %value;";
    let findings = check(&[SYNC, last_writes, READ, SYNC, WRITE]).findings;
    assert!(matches!(&findings[..], [only] if matches!(only.problem, Problem::Race(..))));
}

#[test]
fn another_launch_traps_and_one_from_a_gpu_is_refused() {
    let fault =
        |options| finish(begin(&[SYNC], 2, 32, options)).1.state().fault().unwrap().kind.clone();
    let resident = LaunchOptions { resident: Some(Default::default()), ..LaunchOptions::default() };
    let from_gpu = LaunchOptions::default();
    assert_eq!([fault(None), fault(Some(&resident))], [FaultKind::Trap, FaultKind::Trap]);
    let refusal = fault(Some(&from_gpu));
    assert!(matches!(refusal, FaultKind::Unsupported(Unsupported::GridBarrier { .. })));
}
