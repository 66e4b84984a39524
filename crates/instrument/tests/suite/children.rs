//! Kernels that launch others.

use crate::kernels::with_body;
use crate::machine::{BLOCKS, OUTPUT, layout, run_checked};
use warpdbg_instrument::{ArgumentWord, Plan, Refusal};

const DECLARATIONS: &str = "
.extern .func (.param .b64 buffer) __cudaCDP2GetParameterBufferV2(.param .b64 kernel,
    .param .align 4 .b8 grid[12], .param .align 4 .b8 block[12], .param .b32 shared_bytes);
.extern .func (.param .b32 error) __cudaCDP2LaunchDeviceV2(.param .b64 buffer, .param .b64 stream);
.visible .entry leaf(.param .u64 cells, .param .u32 number) { ret; }
.visible .entry last(.param .u64 cells, .param .u32 number) { ret; }
.visible .entry random";

/// Returns code that launches a kernel on the output, with the thread's index.
fn launch(kernel: &str, stream: u32) -> String {
    format!(
        "{{ .reg .b64 %kernel, %buffer; mov.u64 %kernel, {kernel};
        {{ .param .b64 which; .param .align 4 .b8 grid[12]; .param .align 4 .b8 block[12];
          .param .b32 bytes; .param .b64 given;
          st.param.b64 [which], %kernel; st.param.b32 [bytes], 40;
          st.param.b32 [grid], 2; st.param.b32 [grid+4], 3; st.param.b32 [grid+8], 4;
          st.param.b32 [block], 5; st.param.b32 [block+4], 6; st.param.b32 [block+8], 7;
          call.uni (given), __cudaCDP2GetParameterBufferV2, (which, grid, block, bytes);
          ld.param.b64 %buffer, [given]; }}
        st.u64 [%buffer], %out; st.u32 [%buffer+8], %index;
        {{ .param .b64 filled; .param .b64 stream; .param .b32 error;
          st.param.b64 [filled], %buffer; st.param.b64 [stream], {stream};
          call.uni (error), __cudaCDP2LaunchDeviceV2, (filled, stream); }} }}"
    )
}

fn module(body: &str) -> String {
    with_body(body).replace(".visible .entry random", DECLARATIONS)
}

#[test]
fn launches_are_recorded_with_the_tail_launches_last() {
    let (tail, plain) = (launch("last", 3), launch("leaf", 0));
    let body = format!("setp.ne.u32 %is_odd, %rank, 9; @%is_odd bra END; {tail} {plain} END:");
    let outcome = run_checked(&module(&body), ArgumentWord::Pointer);
    assert!(outcome.suspects.is_empty(), "{:?}", outcome.suspects);
    let (children, records) = &outcome.children;
    let launches = children.decode(records);
    let names = Vec::from_iter(launches.iter().map(|it| &*children.symbols[it.kernel]));
    assert_eq!(names, [["leaf"; BLOCKS as usize], ["last"; BLOCKS as usize]].concat());
    let first = &launches[0];
    assert_eq!((first.grid, first.block, first.shared_bytes), ([2, 3, 4], [5, 6, 7], 40));
    assert_eq!(first.arguments[..12], [&OUTPUT.to_le_bytes()[..], &9_u32.to_le_bytes()].concat());
}

#[test]
fn a_kernel_that_launches_in_a_loop_or_waits_is_refused() {
    let looping = format!("AGAIN: {} @%is_odd bra AGAIN;", launch("leaf", 0));
    let waiting = launch("leaf", 0)
        + "WAIT: ld.volatile.global.u32 %place, [%out]; setp.eq.u32 %is_odd, %place, 0; @%is_odd bra WAIT;";
    for body in [looping, waiting] {
        let plan = Plan::new(layout(&module(&body)), &|_| ArgumentWord::Pointer);
        assert_eq!(plan.err(), Some(Refusal::ChildLaunch));
    }
}
