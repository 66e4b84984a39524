//! Reruns and captures of a live GPU.

use crate::support::failures::culprits;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let groups = [
        crate::trials![crate::NEEDS;
            rerun_explains_live_faults,
            rerun_shows_a_fault_in_the_twin,
            rerun_leaves_the_gpu_as_it_was,
            rerun_has_the_memory_that_an_unattended_run_kept,
            capture_runs_one_launch,
        ],
        crate::trials![&[Need::Gpu, Need::Tool("cuda-gdb"), Need::Python("cupy")]; rerun_explains_cupy],
        crate::trials![&[Need::Gpu, Need::Tool("cuda-gdb"), Need::Python("triton")]; rerun_explains_triton],
    ];
    groups.into_iter().flatten().collect()
}

#[track_caller]
fn assert_guilty(report: &Value, expected: Value) {
    assert_eq!(culprits(report), json!([expected]), "{report}");
}

fn rerun_explains_live_faults() {
    let program = build("reruns.cu", OPTIMISED);
    assert_guilty(&explain(&[&program, "relay"], 1), json!([2, 59, "table", 100_000 * 4096]));
    assert_guilty(&explain(&[&program, "symbols"], 1), json!([0, 37, "table", 99_999 * 8192]));
    assert_eq!(explain(&[&program, "overwritten"], 1)["rerun"]["agrees"], false);
    let report = explain(&[&build("failures.cu", OPTIMISED), "deep"], 1);
    assert_guilty(&report, json!([1, 13, "p.keys", (1_i64 << 32) + 3]));
    assert_eq!(report["origin"][0]["text"], "p.pages[77] is 1048576, times p.page_size 4096");
}

fn rerun_shows_a_fault_in_the_twin() {
    let (program, twin) = (build("reruns.cu", OPTIMISED), source("reruns.cu"));
    let commands = ["run", "print gain", "reverse-next", "print slot"];
    let run = batch(&["--twin", text(&twin), &program, "relay"], &commands);
    assert_eq!(run.printed(), json!([93.5, 100_000]));
}

fn rerun_leaves_the_gpu_as_it_was() {
    let at = |text| location("net.cu", text);
    let first = format!("tbreak {} block 1 thread 37", at("bool odd"));
    let later = format!("break {} block 1 thread 37", at("out[me] = sum"));
    let in_rerun = [&first, "run", "rerun", "set var early = 5", &later, "continue", "print early"];
    let commands = [&in_rerun[..], &["rerun off", "continue", "print early", "continue"]].concat();
    let run = batch(&[&build("net.cu", DEBUG)], &commands).expect_status(0);
    let values = rows(&run.list("print"), "variable.state variable.value");
    assert_eq!(items(&values)[1..], [json!(["recomputed", 5]), json!(["live", 3 * 101 + 1000])]);
    assert_says(&run.stderr, "no error");
}

fn rerun_has_the_memory_that_an_unattended_run_kept() {
    let (program, folder) = (build("reruns.cu", OPTIMISED), scratch().join("kept"));
    let flags = ["--unattended", "--keep-memory", "--dump-dir", text(&folder), &program, "symbols"];
    let report = explain(&flags, 1);
    assert_guilty(&report, json!([0, 37, "table", 99_999 * 8192]));
}

fn capture_runs_one_launch() {
    let (program, path) = (build("tiled.cu", OPTIMISED), scratch().join("tiled.wdc"));
    let capture = |more: &[&str]| {
        run(&[&["capture", "-o", text(&path), "--kernel=tiled", "--launch=2"], more].concat())
    };
    capture(&["--limit=1", &program, "1024"]).expect_error(2, "the limit is 1 MiB");
    assert!(!path.exists());
    for more in [&[&*program, "64"][..], &["--block=1,1", &program, "64"]] {
        capture(more).expect_status(0);
        tiled::check_capture(text(&path));
    }
}

fn rerun_explains_cupy() {
    let report = explain(&["python3", text(&source("frameworks.py")), "cupy"], 1);
    assert_guilty(&report, json!([0, 41, "from", 500_000_000]));
    assert_eq!(report["origin"][0]["load"], json!({"name": "places", "element": 41}));
    assert!(report["arguments"][0]["value"].as_str().unwrap().starts_with("0x"), "{report}");
}

fn rerun_explains_triton() {
    let report = explain(&["python3", text(&source("frameworks.py")), "triton"], 1);
    assert_guilty(&report, json!([0, 41, "cells", 70_000_i32.wrapping_mul(40_000)]));
    assert_has(&report, json!({"origin.0.wrapped": true}));
    assert_says(&report["notes"], "tl.int64");
}
