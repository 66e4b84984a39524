//! On a real GPU, no answer is a false all-clear or a false alarm. What is expected is read off `hosts.cu`.

use crate::support::*;
use std::process::Command;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let groups = [
        crate::trials![crate::NEEDS;
            check_reports_a_failed_call,
            check_names_what_it_cannot_judge,
            a_capture_follows_virtual_calls,
            an_address_far_from_every_allocation_is_bad,
            the_interpreter_fuses_as_the_gpu_does,
        ],
        crate::trials![&[Need::Gpu, Need::Tool("nvcc"), Need::Tool("compute-sanitizer")]; memcheck_sees_an_overrun_into_the_next_allocation],
    ];
    groups.into_iter().flatten().collect()
}

fn reasons(report: &Value) -> Value {
    column(&report["unchecked"], "reason")
}

fn check_reports_a_failed_call() {
    let report = check(&[&build("hosts.cu", OPTIMISED), "swapped"], 1);
    let finding = &report["findings"][0];
    assert_has(finding, json!({"what": "api-error", "api.call": "cudaMemcpy", "thread": null}));
    assert_eq!(finding["line"], line_of("hosts.cu", "// swapped"));
}

fn check_names_what_it_cannot_judge() {
    let program = build("hosts.cu", OPTIMISED);
    check(&[&program, "streams"], 0);
    check(&[&program, "asks"], 0);
    let report = check(&["--timeout=1", &program, "late"], 4);
    assert_eq!(reasons(&report), json!(["time-limit"]));
    assert!(!report.to_string().contains("made no launch"), "{report}");
}

fn a_capture_follows_virtual_calls() {
    let path = scratch().join("virtual.wdc");
    for (flags, part) in [(DEBUG, "--limit=8"), (OPTIMISED, "--limit=8"), (OPTIMISED, "--block=0")]
    {
        let program = build("hosts.cu", flags);
        let words = ["capture", "-o", text(&path), "--kernel=measure", part, &program, "virtual"];
        run(&words).expect_status(0);
        let outcome = batch(&["--capture", text(&path)], &["origin areas[3]"]);
        assert_eq!(outcome.one("origin")["steps"][0]["value"], 6 * 3 * 3, "{flags} {part}");
    }
}

/// Without PTX there is no rerun, so only the registers can tell the thread.
fn an_address_far_from_every_allocation_is_bad() {
    let program = build("hosts.cu", "-g -O3 -arch=compute_90 -code=sm_90");
    let report = explain(&[&program, "far"], 1);
    assert_eq!(column(&report["culprits"], "thread.0"), json!([5]), "{report}");
}

fn the_interpreter_fuses_as_the_gpu_does() {
    for (seed, (ty, bytes, dtype)) in (11..).zip(products::TYPES) {
        let (ptx, cubin) = (scratch().join("products.ptx"), scratch().join("products.cubin"));
        std::fs::write(&ptx, products::kernel(ty, bytes, seed)).unwrap();
        let flags = ["-arch=sm_90", "-lineinfo", text(&ptx), "-o", text(&cubin)];
        succeed(Command::new(tool("ptxas")).args(flags));
        let on_gpu = products::output(&cubin, (bytes, dtype), &[]);
        for code in [&ptx, &cubin] {
            assert!(products::output(code, (bytes, dtype), &["--cpu"]) == on_gpu, "{ty} {code:?}");
        }
    }
}

fn memcheck_sees_an_overrun_into_the_next_allocation() {
    let report = explain(&["--memcheck", &build("hosts.cu", OPTIMISED), "neighbour"], 1);
    assert_eq!(report["line"], line_of("hosts.cu", "// filling"));
    assert_has(&report["culprits"][0], json!({"block.0": 1, "thread.0": 0}));
}
