//! Breakpoints, conditions and traces.

use super::at;
use crate::support::needs::DEBUG;
use crate::support::{line_of, plain};
use crate::{ON_CPU, debug};
use serde_json::json;
use std::collections::HashSet;

pub fn a_breakpoint_waits_for_a_late_block() {
    let (first, late) = (
        format!("tbreak {}", at("int early")),
        format!("break {} block 5999 thread 37", at("int early")),
    );
    let found = debug(
        "net.cu",
        DEBUG,
        6000,
        &[
            &first,
            "run",
            if ON_CPU { "focus block 5998" } else { "focus block 5999" },
            &late,
            "continue",
            "print me",
        ],
    );
    assert_eq!(found.one("print")["variable"]["value"], 5999 * 64 + 37);
    match ON_CPU {
        true => assert_eq!(found.one("focus")["line"], line_of("net.cu", "int early")),
        false => found.expect_error(2, "has not started yet"),
    }
}

pub fn conditions_are_ours() {
    let (by_value, dead) = (
        format!("break {} if early == 1600", at("float sum")),
        format!("break {} if late > 0", at("bool odd")),
    );
    let found = debug(
        "net.cu",
        DEBUG,
        4,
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

pub fn no_traced_hit_is_lost_or_doubled() {
    let trace = format!("trace {} print me, i, w", at("sum += scale"));
    let found = debug("net.cu", DEBUG, 96, &[&trace, "run"]).expect_status(0);
    let mut hits = HashSet::new();
    for hit in found.all("trace") {
        let [me, turn] = [0, 1].map(|index| hit["variables"][index]["value"].as_u64().unwrap());
        assert_eq!(hit["variables"][2]["value"].as_f64(), Some((me % 8 * 4 + turn) as f64 / 4.0));
        assert_eq!(me, hit["block"][0].as_u64().unwrap() * 64 + hit["thread"][0].as_u64().unwrap());
        assert!(hits.insert((me, turn)), "{hit} came twice");
    }
    assert_eq!(hits.len() as u64, (0..96 * 64).map(|me| me % 8 % 3 + 1).sum::<u64>());
    assert!(ON_CPU || found.stderr == "status no error\n", "{}", found.stderr);
}

/// With many warps on each multiprocessor, some are caught just before they trap.
pub fn a_crowded_gpu_doubles_no_hit() {
    let trace = format!("trace {} thread 2 print i", at("sum += scale"));
    let found = debug("net.cu", DEBUG, 1000, &[&trace, "run"]).expect_status(0);
    let hits = found.all("trace");
    let distinct: HashSet<_> =
        hits.iter().map(|hit| json!([hit["block"], hit["variables"][0]["value"]])).collect();
    assert_eq!([hits.len(), distinct.len()], [3 * 1000; 2]);
}

/// Stopping for each turn of each earlier block would run into the timeout.
pub fn a_late_block_is_reached_past_long_loops() {
    let late = if ON_CPU { 90 } else { 9000 };
    let stop = format!("break loop.cu:{} block {late} thread 3", line_of("loop.cu", "// added"));
    let found = debug(
        "loop.cu",
        DEBUG,
        10000,
        &[&stop, "run", "print sum", "continue", "print sum", "continue", "print sum"],
    )
    .expect_status(0);
    let sums: Vec<_> = found.all("print").iter().map(|print| plain(&print["variable"])).collect();
    assert_eq!(sums, [late, late, late + 1]);
}

/// Of `repeat.cu`. The CPU makes only one.
const LAUNCHES: usize = if ON_CPU { 1 } else { 3 };

fn in_repeat(mark: &str) -> String {
    format!("repeat.cu:{}", line_of("repeat.cu", mark))
}

pub fn visits_that_look_alike_all_count() {
    for (mark, visits) in [("// turn", LAUNCHES * 5), ("// end", LAUNCHES)] {
        let trace = format!("trace {} thread 0 print 1", in_repeat(mark));
        let found = debug("repeat.cu", DEBUG, 1, &[&trace, "run"]).expect_status(0);
        assert_eq!(found.all("trace").len(), visits, "{mark}");
    }
}

pub fn a_trace_does_not_hide_a_breakpoint() {
    let (trace, stop) = (
        format!("trace {} print 1", in_repeat("// turn")),
        format!("break {}", in_repeat("// alone")),
    );
    let found = debug(
        "repeat.cu",
        DEBUG,
        1,
        &[&trace, &stop, "run", "continue", "continue"][..2 + LAUNCHES],
    )
    .expect_status(0);
    let threads: Vec<_> =
        found.all("stopped").iter().map(|stop| stop["thread"][0].as_u64().unwrap() / 32).collect();
    assert_eq!(threads, [1; LAUNCHES]);
}
