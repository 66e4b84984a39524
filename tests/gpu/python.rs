//! PyTorch, CuPy and Triton on a GPU. What is expected is read off the scripts, or comes from NumPy.

use crate::support::attention::SOURCE;
use crate::support::*;
use std::path::PathBuf;

const NEEDS: &[Need] =
    &[Need::Gpu, Need::Python("torch"), Need::Python("triton"), Need::Python("cupy")];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = training::trials(NEEDS);
    all.extend(crate::trials![NEEDS;
        a_graph_is_watched_at_each_replay,
        triton_is_checked_within_its_tensors,
        a_nan_goes_on_to_tritons_line,
        a_copy_that_has_not_ended_raises_no_alarm,
        a_pointer_from_a_table_into_a_pool_gets_no_all_clear,
        cupy_is_checked_within_its_arrays,
        debugger_shows_tiles_at_a_breakpoint,
        debugger_shows_tiles_in_a_loop_only_if_it_knows_the_turn,
        debugger_captures_the_twin,
        debugger_shows_tiles_at_a_fault,
        debugger_knows_an_array_in_a_pool,
    ]);
    all
}

fn a_graph_is_watched_at_each_replay() {
    training::assert_first_nan("masked_row graph", "softmax", json!([5, 0]));
    training::assert_healthy("masked_row graph");
}

/// Returns the command that runs `attention.py` in a mode, and the folder that gets NumPy's tiles.
fn attention(mode: &str) -> (Vec<String>, PathBuf) {
    let folder = written("tiles.npz", "").parent().unwrap().to_owned();
    let words = ["--", "python3", text(&source(SOURCE)), text(&folder), mode].map(String::from);
    (words.into(), folder)
}

fn triton_is_checked_within_its_tensors() {
    let report = check(&as_strs(&attention("sound").0), 0);
    assert_eq!(column(&report["launches"], "kernel"), json!(["attend"]));
    let report = check(&as_strs(&attention("short").0), 1);
    let line = line_of(SOURCE, "# loads values");
    assert_has(&report["findings"][0], json!({"what": "out-of-bounds", "line": line}));
    assert_says(&report["findings"][0], "V[100, 0]");
    assert_says(&report["findings"][0], "V is Python's values, a float16[100, 32]");
}

fn a_nan_goes_on_to_tritons_line() {
    let report = check(&as_strs(&attention("empty").0), 1);
    attention::assert_nan_of_empty_rows(&report["findings"]);
    let capture = report["findings"][0]["capture"].as_str().unwrap();
    let run = batch(&["--capture", capture], &["check", "finding 1", "print peak[0]"]);
    assert_eq!(run.value(), "-inf");
}

fn a_copy_that_has_not_ended_raises_no_alarm() {
    training::assert_healthy("staged");
}

fn a_pointer_from_a_table_into_a_pool_gets_no_all_clear() {
    let report = check(&["python3", text(&source("frameworks.py")), "table"], 4);
    assert_says(&report, "whose bounds are not known");
}

fn cupy_is_checked_within_its_arrays() {
    let report = check(&["python3", text(&source("frameworks.py")), "pooled"], 1);
    assert_has(&report["findings"][0], json!({"what": "out-of-bounds", "nearest.element": 60}));
    assert_says(&report["findings"][0], "from is Python's cells, a float32[60]");
}

fn debugger_shows_tiles_at_a_breakpoint() {
    let (program, folder) = attention("sound");
    let tiles = folder.join("tiles.npz");
    let commands = [
        "break attend launch 1",
        "run",
        "print scale",
        &format!("diff Q {}", text(&tiles)),
        &format!("break {} block 1 thread 0", location(SOURCE, "# stores")),
        "delete 1",
        "continue",
        &format!("diff qk {} tolerance 0.01 absolute 0.01", text(&tiles)),
        "locals",
    ];
    let run = batch(&as_strs(&program), &commands).expect_status(0);
    assert_eq!(run.value(), 0.125);
    assert_eq!(column(&run.list("diff"), "count"), json!([128 * 32, 64 * 64]));
    assert_eq!(named(&run.one("locals")["variables"], "acc")["type"], "float[64][32]");
}

fn debugger_shows_tiles_in_a_loop_only_if_it_knows_the_turn() {
    let stop = format!("break {} block 1 thread 0", location(SOURCE, "# sums"));
    let commands = [&stop, "run", "print start", "continue", "print start"];
    let run = batch(&as_strs(&attention("sound").0), &commands);
    assert_eq!(run.all("print").len(), 1);
    assert_eq!(run.value(), 0);
    assert_says(&run.stdout, "which one the GPU is at cannot be told");
}

fn debugger_captures_the_twin() {
    let (program, folder) = attention("sound");
    let capture = folder.join("attend.wdc");
    let words = ["capture", "-o", text(&capture), "--kernel", "attend"];
    run(&[&words[..], &as_strs(&program)].concat()).expect_status(0);
    attention::assert_tiles(&capture, &folder);
}

fn debugger_shows_tiles_at_a_fault() {
    let run = batch(&as_strs(&attention("stride").0), &["run", "explain", "print keys[5]"]);
    let report = run.one("explain");
    assert_eq!(report["line"], line_of(SOURCE, "# loads keys"));
    assert_says(&report["notes"], "Check the strides");
    assert_says(&report["notes"], "K is Python's keys, a float16[128, 32]");
    assert_eq!(run.value(), 5);
}

fn debugger_knows_an_array_in_a_pool() {
    let program = ["python3", text(&source("frameworks.py")), "pooled"].map(str::to_owned);
    let commands = ["break gather launch 1", "run", "stats from", "check"];
    let run = batch(&as_strs(&program), &commands);
    assert_has(&run.one("stats"), json!({"count": 60, "max.value": 59.0}));
    assert_has(
        &run.one("check")["findings"][0],
        json!({"what": "out-of-bounds", "nearest.element": 60}),
    );
}
