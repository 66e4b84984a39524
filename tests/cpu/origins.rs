//! `origin`, and what an unset value does to those that follow from it.

use crate::kernel;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        a_nan_is_followed_through_a_reduction_and_a_loop,
        a_pointer_that_a_loop_advances_is_folded,
        origins_reach_past_a_long_loop,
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
    let words = ["norm", "--block=64", "--arg=count:64000", "--arg=zeros:1", "--arg=1000"];
    let origin = launch(&words, &commands).expect_status(0).one("origin");
    let steps = items(&origin["steps"]);
    // Element 6,437 is the one that thread 37 takes in turn 100, and 0 / 0 is no number.
    let quotient = steps.iter().find(|step| step["line"] == line("share")).unwrap();
    assert_eq!((&quotient["thread"][0], &quotient["value"]), (&json!(37), &json!("NaN")));
    let load = steps.last().unwrap();
    assert_has(load, json!({"load": {"name": "in", "element": 6437}, "value": 6437.0}));
    let has_a_long_fold = steps.iter().any(|step| step["folded"].as_u64() > Some(890));
    assert!(steps.len() < 20 && has_a_long_fold, "{steps:#?}");
}

fn a_pointer_that_a_loop_advances_is_folded() {
    let program = build("reruns.cu", DEBUG);
    let words = [&program, "strided", "--block=2", "--arg=zeros:1000", "--arg=count:2", "--arg=50"];
    let report = kernel(&words, &["continue"]).expect_status(1).one("explain");
    // Thread 1 goes 64 further in each turn.
    let nearest = json!({"name": "out", "offset": 4 * 1025, "element": 1025});
    assert_eq!(report["culprits"][0]["nearest"], nearest);
    assert_eq!(report["origin"][0]["line"], line_of("reruns.cu", "// advanced"));
    assert!(report["origin"][0]["text"].as_str().unwrap().ends_with("added 16 times"), "{report}");
}

fn a_constant_that_the_compiler_folds_into_the_access_is_told() {
    let words = [&*build("origins.cu", OPTIMISED), "shifted", "--arg=zeros:32"];
    let report = kernel(&words, &["continue"]).expect_status(1).one("explain");
    assert_eq!(report["culprits"][0]["nearest"]["element"], 7 * 256);
    assert!(report["origin"][0]["text"].as_str().unwrap().ends_with("constant 1792"), "{report}");
}

fn what_follows_from_an_unset_value_is_not_certain() {
    let words = ["unset", "--arg=zeros:32", "--arg=0"];
    let facts = |thread| -> Value {
        let stop = format!("break {} thread {thread}", at("end"));
        let run = launch(&words, &[&stop, "continue", "locals"]);
        let variables = &run.one("locals")["variables"];
        let reading = |name| fields(named(variables, name), "value maybe_unassigned");
        assert_eq!(run.stdout.contains("a GPU may go another way"), thread >= 16);
        ["copy", "again", "quotient", "chosen"].map(reading).into_iter().collect()
    };
    assert_eq!(facts(3), json!([[3, null], [4, null], [null, null], [0, null]]));
    assert_eq!(facts(20), json!([[null, null], [null, null], [null, null], [4, true]]));
}

fn a_breakpoint_that_is_set_under_waiting_threads_applies_to_them() {
    let trace = format!("trace {} thread 0 print blockIdx.x", at("first"));
    let stop = format!("break {} block 2", at("first"));
    let words = ["unset", "--grid=3", "--arg=zeros:32", "--arg=1"];
    let run = launch(&words, &[&trace, &stop, "continue", "continue"]).expect_status(0);
    assert_eq!(column(&run.list("trace"), "variables.0.value"), json!([0, 1, 2]));
    assert_eq!(column(&run.list("stopped"), "block.0"), json!([0, 2]));
}

fn origins_reach_past_a_long_loop() {
    const TURNS: u64 = 40_000;
    let source = "__global__ void sum_up(const float *in, float *out, int turns) {
        float scale = in[2];
        int kept[2];
        kept[threadIdx.x] = turns + 5;
        float sum = in[3] * 1000;
        for (int turn = 0; turn < turns; turn++)
            sum += scale;
        int at = kept[0] - turns;
        out[at] = sum;
    }";
    let (file, turns) = (written("sum_up.cu", source), format!("--arg={TURNS}"));
    let words = [text(&file), "sum_up", "--block=1", "--arg=count:8", "--arg=zeros:8", &turns];
    let commands = ["break sum_up.cu:9", "continue", "origin scale", "origin at", "origin sum"];
    let origins = kernel(&words, &commands).all("origin");
    let lines = |origin: &Value| column(&origin["steps"], "line");
    assert_eq!(
        Vec::from_iter(origins.iter().map(lines)),
        [json!([2]), json!([8, 4]), json!([7, 7, 5, 5])]
    );
    assert_eq!(origins[2]["steps"][0]["folded"], TURNS - 2);
}
