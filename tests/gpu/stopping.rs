//! Breakpoints, traces and many threads on a live GPU.

use crate::support::needs::{DEBUG, build};
use crate::support::{batch, line_of, plain};
use serde_json::json;
use std::collections::HashSet;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        a_breakpoint_waits_for_a_late_block,
        conditions_are_ours,
        no_traced_hit_is_lost_or_doubled,
        a_crowded_gpu_doubles_no_hit,
        kernels_that_start_during_a_stop_are_traced,
        a_late_block_is_reached_past_long_loops,
        visits_that_look_alike_all_count,
        a_trace_does_not_hide_a_breakpoint,
        functions_and_launches,
        an_unreached_breakpoint_says_why,
    ]
}

fn at(text: &str) -> String {
    format!("net.cu:{}", line_of("net.cu", text))
}

fn a_breakpoint_waits_for_a_late_block() {
    let (first, late) = (
        format!("tbreak {}", at("int early")),
        format!("break {} block 5999 thread 37", at("int early")),
    );
    let found = batch(
        &[&build("net.cu", DEBUG), "x", "6000"],
        &[&first, "run", "focus block 5999", &late, "continue", "print me"],
    );
    assert_eq!(found.one("print")["variable"]["value"], 5999 * 64 + 37);
    found.expect_error(2, "has not started yet");
}

fn conditions_are_ours() {
    let (by_value, dead) = (
        format!("break {} if early == 1600", at("float sum")),
        format!("break {} if late > 0", at("bool odd")),
    );
    let found = batch(
        &[&build("net.cu", DEBUG)],
        &[&by_value, "run", "stats me", "threads where me >= 250", "delete", &dead, "continue"],
    )
    .expect_status(0);
    let stops = found.all("stopped");
    assert_eq!((&stops[0]["block"], &stops[0]["thread"]), (&json!([3, 0, 0]), &json!([8, 0, 0])));
    assert!(
        stops[1]["detail"].as_str().unwrap().contains("cannot be decided: <dead"),
        "{}",
        stops[1]
    );
    assert_eq!(
        (plain(&found.one("stats")["max"]), &found.one("threads")["count"]),
        (json!(255), &json!(6))
    );
}

fn no_traced_hit_is_lost_or_doubled() {
    let trace = format!("trace {} print me, i, w", at("sum += scale"));
    let found = batch(&[&build("net.cu", DEBUG), "x", "96"], &[&trace, "run"]).expect_status(0);
    let mut hits = HashSet::new();
    for hit in found.all("trace") {
        let [me, turn] = [0, 1].map(|index| hit["variables"][index]["value"].as_u64().unwrap());
        assert_eq!(hit["variables"][2]["value"].as_f64(), Some((me % 8 * 4 + turn) as f64 / 4.0));
        assert_eq!(me, hit["block"][0].as_u64().unwrap() * 64 + hit["thread"][0].as_u64().unwrap());
        assert!(hits.insert((me, turn)), "{hit} came twice");
    }
    assert_eq!(hits.len() as u64, (0..96 * 64).map(|me| me % 8 % 3 + 1).sum::<u64>());
    assert_eq!(found.stderr, "status no error\n");
}

/// With many warps on each multiprocessor, some are caught just before they trap.
fn a_crowded_gpu_doubles_no_hit() {
    let trace = format!("trace {} thread 2 print i", at("sum += scale"));
    let found = batch(&[&build("net.cu", DEBUG), "x", "1000"], &[&trace, "run"]).expect_status(0);
    let hits = found.all("trace");
    let distinct: HashSet<_> =
        hits.iter().map(|hit| json!([hit["block"], hit["variables"][0]["value"]])).collect();
    assert_eq!([hits.len(), distinct.len()], [3 * 1000; 2]);
}

fn kernels_that_start_during_a_stop_are_traced() {
    let place = format!("streams.cu:{}", line_of("streams.cu", "// stamped"));
    let (trace, stop) =
        (format!("trace {place} thread 1 print mark"), format!("tbreak {place} thread 1"));
    for commands in [&[&trace, "run"][..], &[&trace, &stop, "run", "next", "continue"]] {
        let found = batch(&[&build("streams.cu", DEBUG)], commands).expect_status(0);
        let mut marks: Vec<_> = found
            .all("trace")
            .iter()
            .map(|hit| hit["variables"][0]["value"].as_u64().unwrap())
            .collect();
        marks.sort_unstable();
        assert_eq!(marks, (0..6 * 4 * 2).collect::<Vec<_>>());
    }
}

/// Stopping for each turn of each earlier block would run into the timeout.
fn a_late_block_is_reached_past_long_loops() {
    let stop = format!("break loop.cu:{} block 9000 thread 3", line_of("loop.cu", "// added"));
    let found = batch(
        &["--timeout=60", &build("loop.cu", DEBUG), "10000"],
        &[&stop, "run", "print sum", "continue", "print sum", "continue", "print sum"],
    )
    .expect_status(0);
    let sums: Vec<_> = found.all("print").iter().map(|print| plain(&print["variable"])).collect();
    assert_eq!(sums, [9000, 9000, 9000 + 1]);
}

fn in_repeat(mark: &str) -> String {
    format!("repeat.cu:{}", line_of("repeat.cu", mark))
}

fn visits_that_look_alike_all_count() {
    for (mark, visits) in [("// turn", 3 * 5), ("// end", 3)] {
        let trace = format!("trace {} thread 0 print 1", in_repeat(mark));
        let found = batch(&[&build("repeat.cu", DEBUG)], &[&trace, "run"]).expect_status(0);
        assert_eq!(found.all("trace").len(), visits, "{mark}");
    }
}

fn a_trace_does_not_hide_a_breakpoint() {
    let (trace, stop) = (
        format!("trace {} print 1", in_repeat("// turn")),
        format!("break {}", in_repeat("// alone")),
    );
    let found =
        batch(&[&build("repeat.cu", DEBUG)], &[&trace, &stop, "run", "continue", "continue"])
            .expect_status(0);
    let threads: Vec<_> =
        found.all("stopped").iter().map(|stop| stop["thread"][0].as_u64().unwrap() / 32).collect();
    assert_eq!(threads, [1, 1, 1]);
}

fn functions_and_launches() {
    let commands = [
        "tbreak scale",
        "tbreak pressure",
        "break launch limit 1",
        "run",
        "focus host",
        "focus gpu",
        "continue 2",
    ];
    let found = batch(&[&build("net.cu", DEBUG)], &commands).expect_status(0);
    let functions: Vec<_> = found
        .all("stopped")
        .iter()
        .map(|stop| json!([stop["function"], stop["block_dim"][0]]))
        .collect();
    assert_eq!(functions, ["propagate", "scale", "pressure"].map(|name| json!([name, 64])));
    assert_eq!(found.all("focus")[0]["host_thread"], 1);
}

fn an_unreached_breakpoint_says_why() {
    let (unlaunched, outside) =
        (format!("break {}", at("out[at] = v")), format!("break {} block 9", at("int mid")));
    let found = batch(&[&build("net.cu", DEBUG)], &[&unlaunched, &outside, "run"]).expect_status(0);
    let warnings = found.all("warning");
    assert!(
        warnings[0].to_string().contains("never launched")
            && warnings[1].to_string().contains("none in block (9,0,0)"),
        "{warnings:?}"
    );
}
