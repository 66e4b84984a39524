//! Any moment of the past, and any thread, can be reached.

use crate::control::at;
use crate::control::stepping::{route, stops};
use crate::debug;
use crate::support::needs::DEBUG;
use crate::support::{Run, line_of, plain};
use serde_json::{Value, json};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        reverse_steps_retrace_a_route_that_was_never_stepped,
        calls_are_entered_and_left_backwards,
        a_condition_is_found_far_back_and_after_the_end,
        a_change_in_the_past_makes_another_future,
        any_thread_can_be_focused,
    ]
}

fn printed(found: &Run) -> Value {
    found.all("print").iter().map(|print| plain(&print["variable"])).collect()
}

fn reverse_steps_retrace_a_route_that_was_never_stepped() {
    let end = format!("tbreak {} block 1 thread 37", at("out[me] = sum"));
    let found = debug("net.cu", DEBUG, 4, &[&end, "run", "reverse-next 100"]);
    assert_eq!(Vec::from_iter(stops(&found).into_iter().rev().map(|(_, line)| line)), route());
    found.expect_error(2, "no earlier stop");
}

fn calls_are_entered_and_left_backwards() {
    let end = format!("tbreak {} block 0 thread 2", at("bool odd"));
    let commands = [&end, "run", "reverse-step 4", "print k", "reverse-finish", "print i", "next"];
    let found = debug("net.cu", DEBUG, 1, &commands).expect_status(0);
    let expected = [
        "bool odd",
        "i < l.count",
        "sum += scale",
        "return r",
        "float r =",
        "sum += scale",
        "i < l.count",
    ];
    let lines = Vec::from_iter(stops(&found).into_iter().map(|(_, line)| line));
    assert_eq!(lines, expected.map(|text| line_of("net.cu", text)));
    // Thread 2 takes three turns.
    assert_eq!(printed(&found), json!([2, 2]));
}

fn a_condition_is_found_far_back_and_after_the_end() {
    let stop =
        format!("break loop.cu:{} block 3 thread 9 if i == 1500", line_of("loop.cu", "// added"));
    let found = debug(
        "loop.cu",
        DEBUG,
        40,
        &[
            "continue",
            &stop,
            "reverse-continue",
            "print sum",
            "print blockIdx.x",
            "reverse-continue",
            "print blockIdx.x",
        ],
    );
    assert_eq!(printed(&found), json!([3 + (0..1500).sum::<i64>(), 3, 3]));
    assert_eq!(found.expect_status(0).one("stopped")["line"], line_of("loop.cu", "int sum"));
}

fn a_change_in_the_past_makes_another_future() {
    let (stop, end) = (
        format!("tbreak {} block 1 thread 37", at("double wide")),
        format!("until {}", at("double wide")),
    );
    let commands = [
        &stop,
        "run",
        "print tile[37]",
        "reverse-next 3",
        "print tile[37]",
        "set var early = 5",
        &end,
        "print tile[37]",
    ];
    assert_eq!(
        printed(&debug("net.cu", DEBUG, 2, &commands).expect_status(0)),
        json!([1310, null, 5, 12])
    );
}

fn any_thread_can_be_focused() {
    let stop = format!("break {} block 300", at("bool odd"));
    let commands = [
        &stop,
        "run",
        "focus block 900 thread 63",
        "print early",
        "focus block 2 thread 1",
        "print early",
        "print sum",
    ];
    let found = debug("net.cu", DEBUG, 1000, &commands).expect_status(0);
    assert!(found.all("focus").iter().all(|place| place["line"] == line_of("net.cu", "bool odd")));
    assert_eq!(
        printed(&found),
        json!([(900 * 64 + 63) * 3 + 1000, 129 * 3 + 1000, 1.0 + 1.25 * 2.0])
    );
}
