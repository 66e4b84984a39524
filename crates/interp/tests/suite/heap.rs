//! A launch that is taken from a program lacks what earlier launches had from `malloc`.

use crate::{compile, linear};
use warpdbg_interp::check::{Check, CheckResult, CoverageGap};
use warpdbg_interp::{Argument, Launch, LaunchOptions};

const ELSEWHERE: u64 = 0x7f12_3400_0000;
const LOAD: &str = "ld.global.u32 %r, [%a];";
const FREE: &str = "{ .param .b64 p; st.param.b64 [p], %a; call.uni free, (p); }";
const MALLOC: &str =
    "{ .param .b64 p; .param .b64 q; st.param.b64 [p], %a; call.uni (q), malloc, (p); }";

/// Returns the findings and the gaps of a launch from a program, and then of a lone one.
fn check(body: &str, argument: u64) -> [(usize, Vec<CoverageGap>); 2] {
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64
        .extern .func free(.param .b64 block);
        .extern .func (.param .b64 block) malloc(.param .b64 size);
        .entry k(.param .u64 a) {{ .reg .b32 %r; .reg .b64 %a; ld.param.u64 %a, [a]; {body} }}"
    );
    let arguments = [Argument::Value(argument.to_le_bytes().into())];
    [Some(&LaunchOptions::default()), None].map(|options| {
        let start = Launch::begin(compile(&text), linear(1, 1), &arguments, options).unwrap();
        let mut check = Check::new(&start, Vec::new(), Box::new(|_| None));
        check.run((start, None), None, &mut |_, _| false);
        let CheckResult { findings, gaps, .. } = check.result(<[u64]>::to_vec);
        (findings.len(), gaps.into_iter().map(|(gap, _)| gap).collect())
    })
}

#[test]
fn an_address_that_may_be_from_an_earlier_launch_is_no_finding() {
    assert_eq!(check(LOAD, ELSEWHERE), [(0, vec![CoverageGap::EarlierHeap]), (1, vec![])]);
    let [taken, lone] = check(FREE, ELSEWHERE);
    assert!(matches!((taken.0, &taken.1[..]), (0, [CoverageGap::Unsupported(_)])), "{taken:?}");
    assert_eq!(lone, (1, vec![]));
}

#[test]
fn an_address_near_null_is_always_one() {
    for body in [LOAD, FREE] {
        assert_eq!(check(body, 16), [(1, vec![]), (1, vec![])]);
    }
}

#[test]
fn a_program_may_have_a_larger_heap() {
    let [taken, lone] = check(MALLOC, 1 << 30);
    assert!(matches!((taken.0, &taken.1[..]), (0, [CoverageGap::Unsupported(_)])), "{taken:?}");
    assert_eq!(lone, (0, vec![]));
}
