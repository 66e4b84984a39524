//! Watchpoints, and the way from an element to its author.

use crate::checks::{line, silent};
use crate::support::*;
use crate::{NVCC, kernel};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC;
        a_watchpoint_names_the_thread_both_ways,
        a_watchpoint_follows_a_variable,
        plain_watch_only_shows,
        origin_finds_the_author_of_an_element,
    ]
}

fn accesses(run: &Run) -> Value {
    let facts = |access: &Value| {
        let who = fields(access, "expression is_write block.0 thread.0 line");
        json!([items(&who), &[plain(&access["old"]), plain(&access["new"])]].concat())
    };
    run.all("access").iter().map(facts).collect()
}

fn a_watchpoint_names_the_thread_both_ways() {
    let both = ["awatch cell[70]", "continue", "continue", "delete"];
    let writes = ["watch -l out[300..310]", "continue", "delete"];
    let reads = ["rwatch in[200]", "reverse-continue", "breakpoints"];
    let commands = [&both[..], &writes, &reads].concat();
    let run = silent("handed_on", DEBUG, &commands).expect_status(0);
    let expected = json!([
        ["cell[70]", true, 0, 70, line("filled"), null, 70],
        ["cell[70]", false, 0, 127 - 70, line("handed on"), 70, 70],
        ["out[300]", true, 2, 44, line("handed on"), 0, 256 + 127 - 44 + 30],
        ["in[200]", false, 1, 72, line("filled"), 200, 200],
    ]);
    assert_eq!(accesses(&run), expected);
    let (stop, listed) = (run.one("stopped"), &run.one("breakpoints")["breakpoints"][0]);
    assert_eq!(
        json!([stop["thread"][0], stop["breakpoint"], listed["hits"]]),
        json!([72, listed["number"], 1])
    );
}

fn a_watchpoint_follows_a_variable() {
    let start = format!("tbreak silent.cu:{} block 1 thread 9", line("filled"));
    let writes = [&start, "continue", "watch -l turns", "continue 3", "reverse-continue"];
    let commands = [&writes[..], &["print turns", "delete", "rwatch turns", "continue"]].concat();
    let run = silent("handed_on", DEBUG, &commands).expect_status(0);
    let turn = |is_write, old, new| json!(["turns", is_write, 1, 9, line("turned"), old, new]);
    let found = accesses(&run);
    let changes = [turn(true, 0, 10), turn(true, 10, 20), turn(true, 20, 30), turn(true, 20, 30)];
    assert_eq!(items(&found)[..4], changes);
    assert_eq!(json!([found[4][1], found[4][5], run.value()]), json!([false, 20, 20]));
}

fn plain_watch_only_shows() {
    let run = silent("handed_on", DEBUG, &["watch out[3]", "continue"]).expect_status(0);
    assert!(run.stdout.contains("`watch -l out[3]`") && run.all("access").is_empty());
    assert_eq!(run.one("exited")["status"], 0);
}

/// Running all blocks before the author's would take far longer than a test may.
fn origin_finds_the_author_of_an_element() {
    let (rows, columns, row, column) = (8 * 500, 16 * 300, 3333, 4001);
    let (size, element) = (rows * columns, format!("origin arg1[{}]", column * rows + row));
    let program = build("silent.cu", OPTIMISED);
    let input = format!("--arg=count:{size}");
    let output = format!("--arg=zeros:{size}");
    let words = [&program, "transposed", "--grid=300,500", "--block=128", &input, &output];
    let run = kernel(&words, &[&element, "focus block 200,400", "origin arg0[5]"]);
    let step = &run.one("origin")["steps"][0];
    assert!((run.stdout.clone() + &run.stderr).contains("not all blocks have run"));
    assert_has(step, json!({"block": [column / 16, row / 8, 0]}));
    assert_has(step, json!({"thread.0": row % 8 * 16 + column % 16, "line": line("turned over")}));
    assert_eq!(step["value"].as_f64().unwrap() as f32, (row * columns + column) as f32 * 3.0);
    assert!(!run.stdout.contains("has exited"), "{}", run.stdout);
    assert_says(&run.stderr, "does not write arg0[5]");
}
