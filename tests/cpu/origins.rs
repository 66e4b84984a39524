//! `origin`, and what an unset value does to those that follow from it.

use crate::kernel;
use crate::support::needs::{DEBUG, OPTIMISED, build};
use crate::support::{Run, line_of, named};
use serde_json::{Value, json};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        a_nan_is_followed_through_a_reduction_and_a_loop,
        a_pointer_that_a_loop_advances_is_folded,
        a_constant_that_the_compiler_folds_into_the_access_is_told,
        what_follows_from_an_unset_value_is_not_certain,
        a_breakpoint_that_is_set_under_waiting_threads_applies_to_them,
    ]
}

fn line(mark: &str) -> u64 {
    line_of("origins.cu", &format!("// {mark}"))
}

fn at(mark: &str) -> String {
    format!("origins.cu:{}", line(mark))
}

fn launch(words: &[&str], commands: &[&str]) -> Run {
    kernel(&[&[&*build("origins.cu", DEBUG)], words].concat(), commands)
}

fn a_nan_is_followed_through_a_reduction_and_a_loop() {
    let commands = [&format!("until {}", at("total")), "origin total", "moment 1"];
    let found = launch(
        &["norm", "--block=64", "--arg=count:64000", "--arg=zeros:1", "--arg=1000"],
        &commands,
    )
    .expect_status(0);
    let steps = found.one("origin")["steps"].as_array().unwrap().clone();
    // Element 6,437 is the one that thread 37 takes in turn 100, and 0 / 0 is no number.
    let quotient = steps.iter().find(|step| step["line"] == line("share")).unwrap();
    assert_eq!((&quotient["thread"][0], &quotient["value"]), (&json!(37), &json!("NaN")));
    let load = steps.last().unwrap();
    assert_eq!(
        (&load["load"], &load["value"]),
        (&json!({"name": "in", "element": 6437}), &json!(6437.0))
    );
    assert!(
        steps.len() < 20 && steps.iter().any(|step| step["folded"].as_u64() > Some(890)),
        "{steps:#?}"
    );
}

fn a_pointer_that_a_loop_advances_is_folded() {
    let words = [
        &*build("reruns.cu", DEBUG),
        "strided",
        "--block=2",
        "--arg=zeros:1000",
        "--arg=count:2",
        "--arg=50",
    ];
    let found = kernel(&words, &["continue"]).expect_status(1).one("explain");
    // Thread 1 goes 64 further in each turn.
    assert_eq!(
        found["culprits"][0]["nearest"],
        json!({"name": "out", "offset": 4 * 1025, "element": 1025})
    );
    assert_eq!(found["origin"][0]["line"], line_of("reruns.cu", "// advanced"));
    assert!(found["origin"][0]["text"].as_str().unwrap().ends_with("added 16 times"), "{found}");
}

fn a_constant_that_the_compiler_folds_into_the_access_is_told() {
    let words = [&*build("origins.cu", OPTIMISED), "shifted", "--arg=zeros:32"];
    let found = kernel(&words, &["continue"]).expect_status(1).one("explain");
    assert_eq!(found["culprits"][0]["nearest"]["element"], 7 * 256);
    assert!(found["origin"][0]["text"].as_str().unwrap().ends_with("constant 1792"), "{found}");
}

fn what_follows_from_an_unset_value_is_not_certain() {
    let words = ["unset", "--arg=zeros:32", "--arg=0"];
    let facts = |thread| -> Value {
        let found = launch(
            &words,
            &[&format!("break {} thread {thread}", at("end")), "continue", "locals"],
        );
        let variables = &found.one("locals")["variables"];
        let own = |name| {
            json!([named(variables, name)["value"], named(variables, name)["maybe_unassigned"]])
        };
        assert_eq!(found.stdout.contains("a GPU may go another way"), thread >= 16);
        ["copy", "again", "quotient", "chosen"].map(own).into_iter().collect()
    };
    assert_eq!(facts(3), json!([[3, null], [4, null], [null, null], [0, null]]));
    assert_eq!(facts(20), json!([[null, null], [null, null], [null, null], [4, true]]));
}

fn a_breakpoint_that_is_set_under_waiting_threads_applies_to_them() {
    let (trace, stop) = (
        format!("trace {} thread 0 print blockIdx.x", at("first")),
        format!("break {} block 2", at("first")),
    );
    let found = launch(
        &["unset", "--grid=3", "--arg=zeros:32", "--arg=1"],
        &[&trace, &stop, "continue", "continue"],
    )
    .expect_status(0);
    assert_eq!(
        Vec::from_iter(found.all("trace").iter().map(|hit| hit["variables"][0]["value"].clone())),
        [0, 1, 2]
    );
    assert_eq!(
        Vec::from_iter(found.all("stopped").iter().map(|stop| stop["block"][0].clone())),
        [0, 2]
    );
}
