//! `check` raises no false alarm and gives no false all-clear. What is expected is read off `verdicts.cu`.

use crate::checks::Samples;
use crate::support::*;
use crate::{NVCC, kernel};

const KERNELS: Samples = Samples("verdicts.cu");

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC;
        correct_kernels_pass_without_a_remark,
        each_bug_is_a_finding,
        a_shuffle_says_why_its_lane_is_missing,
        an_early_exit_is_let_pass_with_its_reason,
        a_kernel_that_stores_nothing_is_noted,
        a_clean_answer_says_what_it_looked_for,
    ]
}

fn check(name: &str, flags: &str, status: i32) -> Value {
    KERNELS.run(name, flags, &["check"]).expect_status(status).one("check")
}

fn correct_kernels_pass_without_a_remark() {
    let names = [
        "opens_once",
        "opens_in_block",
        "unused_branches",
        "bit_fields",
        "caps",
        "chooses",
        "roles",
        "group_roles",
        "unused_lanes",
    ];
    for flags in [OPTIMISED, DEBUG] {
        for name in names {
            let report = check(name, flags, 0);
            assert_eq!(report["notes"], json!([]), "{name} {flags}");
        }
    }
}

#[track_caller]
fn assert_one_finding(name: &str, flags: &str, what: &str, mark: &str) {
    let report = check(name, flags, 1);
    let found = rows(&report["findings"], "what line");
    assert_eq!(found, json!([[what, KERNELS.line(mark)]]), "{name} {flags}: {report}");
}

fn each_bug_is_a_finding() {
    let cases = [
        ("chooses_badly", "race", "seed chosen"),
        ("uses_after_barrier", "race", "read early"),
        ("copies", "async", "before the copy has landed"),
        ("odd_count", "fault", "odd count"),
        ("exited_lanes", "undefined-lane", "from the exited"),
        ("unmasked_lanes", "undefined-lane", "from the unmasked"),
        ("used_branches", "undefined-lane", "decides the maximum"),
        ("stack_overrun", "out-of-bounds", "into the next array"),
    ];
    for flags in [OPTIMISED, DEBUG] {
        for (name, what, mark) in cases {
            assert_one_finding(name, flags, what, mark);
        }
    }
    // The optimiser drops the store.
    assert_one_finding("unset_struct", DEBUG, "uninitialised", "nothing set");
}

fn a_shuffle_says_why_its_lane_is_missing() {
    let program = build("verdicts.cu", OPTIMISED);
    let cases = [
        ("exited_lanes", 32, "which has exited"),
        ("exited_lanes", 20, "which the block does not have"),
        ("unmasked_lanes", 32, "from lane 16 at"),
        ("unmasked_lanes", 32, "which its mask leaves out"),
    ];
    for (name, threads, words) in cases {
        let block = format!("--block={threads}");
        let run = kernel(&[&program, name, &block, "--arg=count:32", "--arg=zeros:32"], &["check"]);
        let summary = run.one("check")["findings"][0]["summary"].to_string();
        assert!(summary.contains(words), "{summary}");
    }
}

fn an_early_exit_is_let_pass_with_its_reason() {
    for flags in [OPTIMISED, DEBUG] {
        let notes = check("leaves_early", flags, 0)["notes"].clone();
        assert_says(
            &notes,
            &format!("Let pass, at verdicts.cu:{}: ", KERNELS.line("some have left")),
        );
        assert_says(&notes, "exit without coming to this barrier");
    }
}

fn a_kernel_that_stores_nothing_is_noted() {
    let notes = check("stores_nothing", OPTIMISED, 0)["notes"].clone();
    assert_eq!(notes, json!(["stores_nothing stores nothing to global memory in this launch."]));
}

fn a_clean_answer_says_what_it_looked_for() {
    let kinds = check("caps", DEBUG, 0)["looked_for"].clone();
    let has = |kind: &str| kinds.as_array().unwrap().contains(&kind.into());
    assert!(has("race") && has("undefined-lane") && !has("api-error"), "{kinds}");
    let program = build("verdicts.cu", OPTIMISED);
    let words =
        ["kernel", "--cpu", &program, "caps", "--arg=count:32", "--arg=zeros:32", "-e", "check"];
    let text = run(&words).expect_status(0).stdout;
    assert!(text.contains("\nLooked for races within a launch, "), "{text}");
}
