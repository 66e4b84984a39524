//! Stepping one thread, and going back.

use super::{at, builds};
use crate::support::*;
use crate::{ON_CPU, debug};

/// Returns the lines of `net.cu` that block 1, thread 37 stops on, up to the last statement.
pub fn route() -> Vec<u64> {
    let line = |text| line_of("net.cu", text);
    let turn = [line("float w ="), line("sum += scale"), line("i < l.count")];
    let end = ["bool odd", "int late", "if (odd)", "sum += 1.f", "out[me] = sum"].map(line);
    (line("int me =")..=line("i < l.count")).chain(turn.repeat(3)).chain(end).collect()
}

pub fn stops(run: &Run) -> Vec<(String, u64)> {
    serde_json::from_value(rows(&run.list("stopped"), "function line")).unwrap()
}

fn is_in(stop: &Value, block: u32, thread: u32) -> bool {
    stop["block"][0] == block && stop["thread"][0] == thread
}

pub fn net_steps_with_right_values() {
    for flags in builds() {
        let start = format!("tbreak {} block 1 thread 37", at("int me ="));
        let mut commands = vec![start.as_str(), "run", "locals"];
        commands.extend(["next", "locals"].repeat(route().len() - 1));
        let all = debug("net.cu", flags, 4, &commands).expect_status(0).all("locals");
        assert_eq!(column(&json!(all), "line"), json!(route()));
        let (mut turn, mut sum) = (0, 0.0);
        for locals in &all {
            assert_has(locals, json!({"block": [1, 0, 0], "thread": [37, 0, 0]}));
            let line = locals["line"].as_u64().unwrap();
            let (mut expected, weight) = (net::propagate(101, line), 5.0 + f64::from(turn) / 4.0);
            if line < line_of("net.cu", "bool odd") && turn > 0 {
                expected["sum"] = net::real(sum);
            }
            if expected.get("i").is_some() {
                expected["i"] = json!(turn);
            }
            if line == line_of("net.cu", "sum += scale") {
                expected["w"] = net::real(weight);
                (turn, sum) = (turn + 1, sum + weight * f64::from(turn + 1));
            }
            assert_locals(locals, &expected);
        }
        let spills = |locals: &Value| named(&locals["variables"], "early")["state"] == "spilled";
        assert_eq!(all.iter().any(spills), flags == SPILL);
    }
}

pub fn calls_are_entered_and_left() {
    let start = format!("tbreak {} block 2 thread 9", at("sum += scale"));
    let until = format!("until {}", at("int late"));
    let commands = [
        &start, "run", "step", "next", "up", "print me", "down", "finish", &until, "step",
        "finish", "stepi", "next 9",
    ];
    let run = debug("net.cu", DEBUG, 4, &commands).expect_status(0);
    let expected = [
        ("propagate", "sum += scale"),
        ("scale", "float g ="),
        ("scale", "float r ="),
        ("propagate", "sum += scale"),
        ("propagate", "int late"),
        ("twice", "int d ="),
        ("propagate", "int late"),
        ("propagate", "int late"),
    ];
    assert_eq!(
        stops(&run)[..8],
        expected.map(|(function, text)| (function.to_owned(), line_of("net.cu", text)))
    );
    assert_eq!(run.value(), 137);
    assert!(run.all("stopped")[..8].iter().all(|stop| is_in(stop, 2, 9)));
    assert_says(&run.stdout, "block (2,0,0) thread (9,0,0) has exited");
}

pub fn a_step_stays_on_its_thread_in_a_diverged_warp() {
    let line = |mark| line_of("diverge.cu", mark);
    for (thread, branch, result) in [(3, "// odd", 21 + 1000), (4, "// even", 34 + 2000)] {
        let start = format!("tbreak diverge.cu:{} block 1 thread {thread}", line("// leave"));
        let down = [&start, "run", "next 3", "step 3", "backtrace"];
        let back =
            ["frame 1", "finish", "next 2", "print result", "lanes square", "focus thread 7"];
        let run = debug("diverge.cu", DEBUG, 2, &[&down[..], &back].concat());
        let (entry, call) = (line("// fibonacci-entry"), line(branch));
        let before = ["// leave", "// after-leave", "// split"].map(line);
        let after = [call, entry, entry + 1, entry, call, call + 1, line("// joined")];
        assert_eq!(column(&run.list("stopped"), "line"), json!([&before[..], &after].concat()));
        assert!(run.all("stopped").iter().all(|stop| is_in(stop, 1, thread)));
        assert_eq!(items(&run.one("backtrace")["frames"]).len(), 3);
        assert_eq!(run.value(), result);
        for (index, lane) in (0..).zip(run.one("lanes")["lanes"].as_array().unwrap()) {
            // In PTX, a lane that returns early waits at the kernel's end.
            let is_there = ON_CPU || index % 8 != 7;
            assert_eq!(lane["value"], json!(is_there.then_some(index * index)), "{lane}");
        }
        match ON_CPU {
            true => assert_eq!(run.one("focus")["thread"][0], 7),
            false => run.expect_error(2, "thread (7,0,0) has exited"),
        }
    }
}

pub fn variables_can_be_set_and_history_shows_the_past() {
    for flags in builds() {
        let start = format!("tbreak {} block 1 thread 37", at("int mid"));
        let register = [&start, "run", "set var early = 50", "next 5", "print mid"];
        let others =
            ["set var wide = wide * 2", "set var hist[1] = me + 7", "next", "print wide + hist[1]"];
        let past = ["history mid", "back 6", "print mid", "lanes me", "set var me = 1"];
        let run = debug("net.cu", flags, 4, &[&register[..], &others, &past].concat());
        assert_eq!(json!(items(&run.printed())[..6]), json!([50, 57, 101, 108, 209, null]));
        let changes = &run.one("history")["changes"];
        assert_eq!((&changes[0]["state"], &changes[1]["value"]), (&json!("dead"), &json!(57)));
        assert_eq!(run.one("lanes")["lanes"][31]["value"], 127);
        // The past of a kernel on the CPU is as good as its present.
        match ON_CPU {
            true => drop(run.expect_status(0)),
            false => run.expect_error(2, "needs a live program"),
        }
    }
}

pub fn nexti_passes_a_call() {
    let start = format!("break {} block 2 thread 9", at("sum += scale"));
    let clear = format!("clear {}", at("sum += scale"));
    let run =
        debug("net.cu", DEBUG, 4, &[&start, "run", &clear, "breakpoints", "nexti 14", "print me"])
            .expect_status(0);
    assert_eq!(run.one("breakpoints")["breakpoints"], json!([]));
    let stops = stops(&run);
    assert_eq!(column(&run.list("stopped"), "function"), json!(vec!["propagate"; 15]));
    assert!(stops.iter().any(|(_, line)| *line == line_of("net.cu", "i < l.count")), "{stops:?}");
    assert_eq!(run.value(), 2 * 64 + 9);
}

pub fn a_step_meets_a_breakpoint_right_after_a_barrier() {
    let [start, stop] = [("tbreak", "tile[threadIdx.x] = mid"), ("break", "double wide")]
        .map(|(command, text)| format!("{command} {} block 1 thread 37", at(text)));
    // In machine code, a warp's own barrier comes before the block's.
    let by_instructions = &["stepi", "stepi"][usize::from(ON_CPU)..];
    for moves in [&["next"], by_instructions] {
        let commands = [&[&*start, "run", "next", &stop], moves].concat();
        let run = debug("net.cu", DEBUG, 4, &commands).expect_status(0);
        let last = run.all("stopped").pop().unwrap();
        assert_eq!(
            json!([last["reason"], last["line"], last["block"][0], last["thread"][0]]),
            json!(["breakpoint", line_of("net.cu", "double wide"), 1, 37]),
            "{moves:?}"
        );
    }
}

pub fn next_meets_a_breakpoint_after_a_callees_barrier() {
    let line = |mark| line_of("exchange.cu", mark);
    let [start, stop] = [("tbreak", "// own"), ("break", "// read")]
        .map(|(command, mark)| format!("{command} exchange.cu:{} block 1 thread 37", line(mark)));
    let commands = [&start, "run", "next", &stop, "next", "print own"];
    let run = debug("exchange.cu", DEBUG, 2, &commands).expect_status(0);
    let last = run.all("stopped").pop().unwrap();
    assert_has(&last, json!({"reason": "breakpoint", "line": line("// read")}));
    assert_has(&last, json!({"block.0": 1, "thread.0": 37}));
    assert_eq!(run.value(), 3 * 37);
}
