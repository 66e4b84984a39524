//! Any moment of the past, and any thread, can be reached.

use crate::control::at;
use crate::control::stepping::{route, stops};
use crate::debug;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        reverse_steps_retrace_a_route_that_was_never_stepped,
        calls_are_entered_and_left_backwards,
        a_condition_is_found_far_back_and_after_the_end,
        a_change_in_the_past_makes_another_future,
        any_thread_can_be_focused,
    ]
}

fn reverse_steps_retrace_a_route_that_was_never_stepped() {
    let end = format!("tbreak {} block 1 thread 37", at("out[me] = sum"));
    let run = debug("net.cu", DEBUG, 4, &[&end, "run", "reverse-next 100"]);
    assert_eq!(Vec::from_iter(stops(&run).into_iter().rev().map(|(_, line)| line)), route());
    run.expect_error(2, "no earlier stop");
}

fn calls_are_entered_and_left_backwards() {
    let end = format!("tbreak {} block 0 thread 2", at("bool odd"));
    let commands = [&end, "run", "reverse-step 4", "print k", "reverse-finish", "print i", "next"];
    let run = debug("net.cu", DEBUG, 1, &commands).expect_status(0);
    let (call, head) = ("sum += scale", "i < l.count");
    let expected = ["bool odd", head, call, "return r", "float r =", call, head];
    let lines = expected.map(|text| line_of("net.cu", text));
    assert_eq!(column(&run.list("stopped"), "line"), json!(lines));
    // Thread 2 takes three turns.
    assert_eq!(run.printed(), json!([2, 2]));
}

fn a_condition_is_found_far_back_and_after_the_end() {
    let stop = format!("break {} block 3 thread 9 if i == 1500", location("loop.cu", "// added"));
    let (back, block) = ("reverse-continue", "print blockIdx.x");
    let run =
        debug("loop.cu", DEBUG, 40, &["continue", &stop, back, "print sum", block, back, block]);
    assert_eq!(run.printed(), json!([3 + (0..1500).sum::<i64>(), 3, 3]));
    assert_eq!(run.expect_status(0).one("stopped")["line"], line_of("loop.cu", "int sum"));
}

fn a_change_in_the_past_makes_another_future() {
    let stop = format!("tbreak {} block 1 thread 37", at("double wide"));
    let end = format!("until {}", at("double wide"));
    let cell = "print tile[37]";
    let commands = [&stop, "run", cell, "reverse-next 3", cell, "set var early = 5", &end, cell];
    let run = debug("net.cu", DEBUG, 2, &commands).expect_status(0);
    assert_eq!(run.printed(), json!([1310, null, 5, 12]));
}

fn any_thread_can_be_focused() {
    let stop = format!("break {} block 300", at("bool odd"));
    let [later, earlier] = ["focus block 900 thread 63", "focus block 2 thread 1"];
    let commands = [&stop, "run", later, "print early", earlier, "print early", "print sum"];
    let run = debug("net.cu", DEBUG, 1000, &commands).expect_status(0);
    assert!(run.all("focus").iter().all(|place| place["line"] == line_of("net.cu", "bool odd")));
    assert_eq!(
        run.printed(),
        json!([(900 * 64 + 63) * 3 + 1000, 129 * 3 + 1000, 1.0 + 1.25 * 2.0])
    );
}
