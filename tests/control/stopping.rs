//! Breakpoints, conditions and traces.

use super::at;
use crate::support::*;
use crate::{ON_CPU, debug};
use std::collections::HashSet;

pub fn a_breakpoint_waits_for_a_late_block() {
    let first = format!("tbreak {}", at("int early"));
    let late = format!("break {} block 5999 thread 37", at("int early"));
    let ahead = if ON_CPU { "focus block 5998" } else { "focus block 5999" };
    let run = debug("net.cu", DEBUG, 6000, &[&first, "run", ahead, &late, "continue", "print me"]);
    assert_eq!(run.value(), 5999 * 64 + 37);
    match ON_CPU {
        true => assert_eq!(run.one("focus")["line"], line_of("net.cu", "int early")),
        false => run.expect_error(2, "has not started yet"),
    }
}

pub fn conditions_are_ours() {
    let by_value = format!("break {} if early == 1600", at("float sum"));
    let dead = format!("break {} if late > 0", at("bool odd"));
    let surveys = ["stats me", "threads where me >= 250"];
    let commands = [&by_value, "run", surveys[0], surveys[1], "delete", &dead, "continue"];
    let run = debug("net.cu", DEBUG, 4, &commands).expect_status(0);
    let stops = run.all("stopped");
    assert_eq!((&stops[0]["block"], &stops[0]["thread"]), (&json!([3, 0, 0]), &json!([8, 0, 0])));
    assert_says(&stops[1]["detail"], "cannot be decided: <dead");
    assert_eq!(plain(&run.one("stats")["max"]), 255);
    assert_eq!(run.one("threads")["count"], 6);
}

pub fn no_traced_hit_is_lost_or_doubled() {
    let trace = format!("trace {} print me, i, w", at("sum += scale"));
    let run = debug("net.cu", DEBUG, 96, &[&trace, "run"]).expect_status(0);
    let mut hits = HashSet::new();
    for hit in run.all("trace") {
        let [me, turn] = [0, 1].map(|index| hit["variables"][index]["value"].as_u64().unwrap());
        assert_eq!(hit["variables"][2]["value"].as_f64(), Some((me % 8 * 4 + turn) as f64 / 4.0));
        assert_eq!(me, hit["block"][0].as_u64().unwrap() * 64 + hit["thread"][0].as_u64().unwrap());
        assert!(hits.insert((me, turn)), "{hit} came twice");
    }
    assert_eq!(hits.len() as u64, (0..96 * 64).map(|me| me % 8 % 3 + 1).sum::<u64>());
    assert!(ON_CPU || run.stderr == "status no error\n", "{}", run.stderr);
}

/// With many warps on each multiprocessor, some are caught just before they trap.
pub fn a_crowded_gpu_doubles_no_hit() {
    let trace = format!("trace {} thread 2 print i", at("sum += scale"));
    let run = debug("net.cu", DEBUG, 1000, &[&trace, "run"]).expect_status(0);
    let hits = run.all("trace");
    let distinct: HashSet<_> =
        hits.iter().map(|hit| json!([hit["block"], hit["variables"][0]["value"]])).collect();
    assert_eq!([hits.len(), distinct.len()], [3 * 1000; 2]);
}

/// Stopping for each turn of each earlier block would run into the timeout.
pub fn a_late_block_is_reached_past_long_loops() {
    let late = if ON_CPU { 90 } else { 9000 };
    let stop = format!("break {} block {late} thread 3", location("loop.cu", "// added"));
    let commands = [&stop, "run", "print sum", "continue", "print sum", "continue", "print sum"];
    let run = debug("loop.cu", DEBUG, 10000, &commands).expect_status(0);
    assert_eq!(run.printed(), json!([late, late, late + 1]));
}

/// How often the kernel of `repeat.cu` is launched. The interpreter launches it only once.
const LAUNCHES: usize = if ON_CPU { 1 } else { 3 };

fn in_repeat(mark: &str) -> String {
    location("repeat.cu", mark)
}

pub fn visits_that_look_alike_all_count() {
    for (mark, visits) in [("// turn", LAUNCHES * 5), ("// end", LAUNCHES)] {
        let trace = format!("trace {} thread 0 print 1", in_repeat(mark));
        let run = debug("repeat.cu", DEBUG, 1, &[&trace, "run"]).expect_status(0);
        assert_eq!(run.all("trace").len(), visits, "{mark}");
    }
}

pub fn a_trace_does_not_hide_a_breakpoint() {
    let trace = format!("trace {} print 1", in_repeat("// turn"));
    let stop = format!("break {}", in_repeat("// alone"));
    let commands = [&trace, &stop, "run", "continue", "continue"];
    let run = debug("repeat.cu", DEBUG, 1, &commands[..2 + LAUNCHES]).expect_status(0);
    let threads: Vec<_> =
        run.all("stopped").iter().map(|stop| stop["thread"][0].as_u64().unwrap() / 32).collect();
    assert_eq!(threads, [1; LAUNCHES]);
}
