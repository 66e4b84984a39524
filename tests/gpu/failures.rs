//! Each kind of failure, explained on a live GPU.

use crate::support::failures::{HARD_CASES, ON_THE_GPU, assert_explained, assert_hard_case};
use crate::support::hangs::{HANGS, STALLS, assert_stall, assert_waits};
use crate::support::*;
use std::process::Command;
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NEEDS;
        an_assert_keeps_its_variables,
        memcheck_finds_a_small_overrun,
        unattended_runs_leave_dumps,
        a_trap_fails_an_unattended_run,
        attaching_explains_a_hang_and_lets_go,
        a_slow_kernel_is_not_called_stuck,
        blocks_that_cannot_start_are_counted,
        only_a_full_gpu_keeps_blocks_out,
        a_stuck_block_is_seen_among_moving_ones,
        diverged_warps_wait_at_the_right_barrier,
        endless_launches_are_not_called_a_slow_kernel,
        a_cooperative_grid_has_its_true_size,
        a_build_without_line_information_still_names_the_thread,
        an_api_error_without_host_lines_names_the_caller,
    ];
    let calls = ["launch", "symbol", "memory"].map(|failure| ("bugs", failure));
    for (program, failure) in ON_THE_GPU.into_iter().chain(calls) {
        // API errors do not depend on the build.
        let builds = &[("O3", OPTIMISED), ("G", DEBUG)]
            [..if calls.contains(&(program, failure)) { 1 } else { 2 }];
        for &(name, flags) in builds {
            let timeout = if failure == "hang" { "--timeout=3" } else { "--timeout=60" };
            all.push(trial(format!("explains_{failure}_{name}"), crate::NEEDS, move || {
                let program = build(&format!("{program}.cu"), flags);
                assert_explained(failure, &explain(&[timeout, &program, failure], 1));
            }));
        }
    }
    for case in STALLS.into_iter().chain(["inside"]) {
        all.push(trial(format!("explains_stall_{case}"), crate::NEEDS, move || {
            let found = explain_hang("stalls.cu", case);
            assert_stall(case, &found);
            let blames_a_block = found["summary"].to_string().contains("the others wait for it");
            assert_eq!(blames_a_block, case == "leaver", "{found}");
            assert!(found["launch"].is_object(), "{found}");
        }));
    }
    for (program, case) in HANGS {
        all.push(trial(format!("explains_waits_{case}"), crate::NEEDS, move || {
            let found = explain_hang(&format!("{program}.cu"), case);
            assert_waits(case, &found);
            assert_says(&found["notes"], "Nothing has changed");
        }));
    }
    for (program, case) in HARD_CASES {
        all.push(trial(format!("explains_hard_{case}"), crate::NEEDS, move || {
            let program = build(&format!("{program}.cu"), OPTIMISED);
            let found = batch(&["--timeout=60", &program, case], &["run"]).expect_status(1);
            assert_hard_case(case, &found.one("explain"));
        }));
    }
    all
}

fn a_trap_fails_an_unattended_run() {
    let (folder, program) = (scratch().join("trap"), build("failures.cu", OPTIMISED));
    let report = explain(&["--unattended", "--dump-dir", text(&folder), &program, "trap"], 1);
    assert_hard_case("trap", &report);
}

fn an_assert_keeps_its_variables() {
    let run = batch(&[&build("crash.cu", DEBUG), "assert"], &["run", "locals"]).expect_status(1);
    for variables in [&run.one("explain")["variables"], &run.one("locals")["variables"]] {
        assert_eq!(["me", "slot"].map(|name| &named(variables, name)["value"]), [200, 999]);
    }
}

fn memcheck_finds_a_small_overrun() {
    let report = explain(&["--memcheck", "--", &build("bugs.cu", OPTIMISED), "overrun"], 1);
    assert_explained("overrun", &report);
    assert_eq!(report["culprits"][0]["nearest"]["offset"], 32 * 4);
    assert_says(&report["notes"], "Launched from main at bugs.cu:");
}

fn unattended_runs_leave_dumps() {
    for failure in ["store", "hang"] {
        let (folder, program) = (scratch().join(failure), build("crash.cu", OPTIMISED));
        let flags = ["--unattended", "--timeout=3", "--dump-dir", text(&folder), &program, failure];
        assert_explained(failure, &explain(&flags, 1));
        assert_eq!(folder.read_dir().unwrap().count(), 2, "a dump and its log");
    }
}

fn attaching_explains_a_hang_and_lets_go() {
    let program = Command::new(build("crash.cu", OPTIMISED)).arg("hang").spawn().unwrap();
    std::thread::sleep(Duration::from_secs(2));
    let outcome = run(&["explain", "--json", "--pid", &program.id().to_string()]);
    assert_runs_on_and_kill(program);
    assert_explained("hang", &outcome.one("explain"));
}

fn a_build_without_line_information_still_names_the_thread() {
    let report = explain(&["--", &build("crash.cu", "-O3"), "store"], 1);
    assert_eq!(
        [&report["culprits"][0]["thread"][0], &report["arguments"][1]["value"]],
        [6, 1 << 25]
    );
    assert!(report["kernel"] == "scatter" && report["line"].is_null());
}

fn an_api_error_without_host_lines_names_the_caller() {
    let report = explain(&["--", &build("bugs.cu", "-O3"), "memory"], 1);
    assert_has(&report, json!({"api.call": "cudaMalloc", "frames.0.function": "main"}));
}

fn explain_hang(source: &str, case: &str) -> serde_json::Value {
    let program = build(source, OPTIMISED);
    explain(&["--timeout=3", "--", &program, case], 1)
}

fn a_slow_kernel_is_not_called_stuck() {
    let report = explain_hang("waits.cu", "slow");
    assert_says(&report["notes"], "slow, and not stuck");
}

fn blocks_that_cannot_start_are_counted() {
    let report = explain_hang("failures.cu", "gridbar");
    // Each resident block has added 1 to what it polls.
    let (poll, summary) = (&report["waits"][0], report["summary"].as_str().unwrap());
    assert_eq!(poll["value"], poll["count"], "{report}");
    let missing = 200 - poll["count"].as_u64().unwrap();
    assert!(summary.contains(&format!("{missing} of the 200 blocks cannot start")), "{report}");
    assert!(summary.contains("fill the GPU's shared memory"), "{report}");
}

/// Each grid has seven blocks more than the driver says will fit.
fn only_a_full_gpu_keeps_blocks_out() {
    for resource in ["warps", "blocks", "registers"] {
        let report = explain_hang("crowds.cu", resource);
        let summary = report["summary"].as_str().unwrap();
        assert!(summary.contains(": 7 of the "), "{summary}");
        assert!(summary.contains(&format!("{resource} wait for them")), "{summary}");
    }
    // One block stays for each SM, and the others return.
    let report = explain_hang("crowds.cu", "early");
    assert!(!report["summary"].to_string().contains("cannot start"), "{report}");
    assert_says(&report["notes"], "They have ended, or");
}

fn diverged_warps_wait_at_the_right_barrier() {
    let report = explain_hang("crowds.cu", "rounds");
    let waits = report["waits"].as_array().unwrap();
    let line = line_of("crowds.cu", "// left waiting");
    let there = waits.iter().filter(|wait| wait["line"] == line);
    assert_eq!(there.map(|wait| wait["count"].as_u64().unwrap()).sum::<u64>(), 2 * 64, "{report}");
    assert_says(&report["summary"], "block 1 has ended");
}

fn a_stuck_block_is_seen_among_moving_ones() {
    let report = explain_hang("crowds.cu", "straggler");
    assert_says(&report["notes"], "block 5 is still there");
}

fn endless_launches_are_not_called_a_slow_kernel() {
    let report = explain_hang("crowds.cu", "relaunch");
    assert_says(&report["notes"], "another launch");
}

fn a_cooperative_grid_has_its_true_size() {
    let program = build("stalls.cu", DEBUG);
    let commands = ["break leaver block 1 thread 0", "run", "print gridDim.x", "stats gridDim.x"];
    let run = batch(&[&program, "leaver"], &commands).expect_status(0);
    assert_eq!([&run.value(), &run.one("stats")["min"]["value"]], [3, 3]);
    // At a stop of the host, the size is read with the focus moved and put back.
    let stop = format!("break {}", location("crowds.cu", "// has started"));
    let commands = [&stop, "run", "info cuda kernels", "print argv[1][0] + 0"];
    let run = batch(&[&build("crowds.cu", DEBUG), "cooperative"], &commands).expect_status(0);
    assert_says(&run.stdout, "(3,1,1)");
    assert_eq!(run.value(), b'c');
}
