//! `check`, buffers and authors on a live GPU.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let groups = [
        crate::trials![crate::NEEDS; check_goes_through_a_program, check_finds_one_nan_row, origin_finds_a_block_on_the_gpu, buffers_are_read_from_the_host],
        crate::trials![&[Need::Gpu, Need::Tool("cuda-gdb"), Need::Python("triton")]; check_finds_a_missing_mask],
    ];
    groups.into_iter().flatten().collect()
}

#[track_caller]
fn assert_finds(report: &Value, expected: Value) {
    assert_eq!(
        rows(&report["findings"], "what block.0 thread.0 line"),
        json!([expected]),
        "{report}"
    );
}

fn check_goes_through_a_program() {
    let (program, line) = (build("silent.cu", OPTIMISED), |mark| line_of("silent.cu", mark));
    assert_eq!(check(&[&program, "fenced"], 0)["launches"].as_array().unwrap().len(), 3);
    assert_finds(
        &check(&[&program, "late_barrier"], 1),
        json!(["race", 0, 0, line("// racy sum")]),
    );
    let commands = ["check one_past launch 1", "finding"];
    let run = batch(&[&program, "one_past"], &commands);
    assert_finds(&run.one("check"), json!(["out-of-bounds", 3, 127, line("// one past")]));
    assert_eq!(run.all("stopped")[0]["thread"][0], 127);
}

fn check_finds_one_nan_row() {
    let report = check(&[&build("norm.cu", OPTIMISED), "3"], 1);
    assert_finds(&report, json!(["nan", 6001, 0, line_of("norm.cu", "// negative")]));
    assert_has(&report, json!({"findings.0.launch.number": 3, "findings.0.operation": "rsqrt"}));
}

fn origin_finds_a_block_on_the_gpu() {
    let commands = ["tbreak norm", "run", "origin out[6001 * 768 + 300]"];
    let run = batch(&[&build("norm.cu", OPTIMISED), "1"], &commands);
    let step = &run.one("origin")["steps"][0];
    assert_has(step, json!({"block.0": 6001, "thread.0": 300 - 256, "value": "NaN"}));
}

fn buffers_are_read_from_the_host() {
    let path = scratch().join("in.npy");
    let stop = format!("break {}", location("norm.cu", "// done"));
    let dump = format!("dump {} in[13..17]", text(&path));
    let diff = format!("diff in[0..4] {}", text(&path));
    let commands = [&stop, "run", "stats out", &dump, &diff];
    let run = batch(&[&build("norm.cu", "-g -lineinfo"), "1"], &commands).expect_status(0);
    let stats = run.one("stats");
    assert_has(&stats, json!({"count": 8192 * 768, "nan": 768, "first_nan": 6001 * 768}));
    assert_eq!(read_npy(&path).1, [0_f32, 1.0, 2.0, 3.0].map(f32::to_le_bytes).concat());
}

fn check_finds_a_missing_mask() {
    let report = check(&["python3", text(&source("frameworks.py")), "unmasked"], 1);
    let first = &report["findings"][0];
    assert_has(first, json!({"what": "out-of-bounds", "nearest.name": "cells"}));
}
