//! Each kind of failure, explained on a live GPU.

use crate::support::failures::{HARD_CASES, ON_THE_GPU, assert_explained, assert_hard_case};
use crate::support::hangs::{HANGS, STALLS, assert_stall, assert_waits};
use crate::support::needs::{DEBUG, OPTIMISED, build, scratch, trial};
use crate::support::{assert_runs_on_and_kill, batch, line_of, named, run, text};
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
                let found = run(&[
                    "explain",
                    "--json",
                    timeout,
                    "--",
                    &build(&format!("{program}.cu"), flags),
                    failure,
                ])
                .expect_status(1);
                assert_explained(failure, &found.one("explain"));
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
            assert!(found["notes"].to_string().contains("Nothing has changed"), "{found}");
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
    let found = run(&[
        "explain",
        "--json",
        "--unattended",
        "--dump-dir",
        text(&folder),
        "--",
        &program,
        "trap",
    ]);
    assert_hard_case("trap", &found.expect_status(1).one("explain"));
}

fn an_assert_keeps_its_variables() {
    let found = batch(&[&build("crash.cu", DEBUG), "assert"], &["run", "locals"]).expect_status(1);
    for variables in [&found.one("explain")["variables"], &found.one("locals")["variables"]] {
        assert_eq!(
            [&named(variables, "me")["value"], &named(variables, "slot")["value"]],
            [200, 999]
        );
    }
}

fn memcheck_finds_a_small_overrun() {
    let found =
        run(&["explain", "--json", "--memcheck", "--", &build("bugs.cu", OPTIMISED), "overrun"])
            .expect_status(1)
            .one("explain");
    assert_explained("overrun", &found);
    assert_eq!(found["culprits"][0]["nearest"]["offset"], 32 * 4);
    assert!(found["notes"].to_string().contains("Launched from main at bugs.cu:"), "{found}");
}

fn unattended_runs_leave_dumps() {
    for failure in ["store", "hang"] {
        let (folder, program) = (scratch().join(failure), build("crash.cu", OPTIMISED));
        let found = run(&[
            "explain",
            "--json",
            "--unattended",
            "--timeout=3",
            "--dump-dir",
            text(&folder),
            "--",
            &program,
            failure,
        ]);
        assert_explained(failure, &found.expect_status(1).one("explain"));
        assert_eq!(folder.read_dir().unwrap().count(), 2, "a dump and its log");
    }
}

fn attaching_explains_a_hang_and_lets_go() {
    let program = Command::new(build("crash.cu", OPTIMISED)).arg("hang").spawn().unwrap();
    std::thread::sleep(Duration::from_secs(2));
    let found = run(&["explain", "--json", "--pid", &program.id().to_string()]);
    assert_runs_on_and_kill(program);
    assert_explained("hang", &found.one("explain"));
}

fn a_build_without_line_information_still_names_the_thread() {
    let found = run(&["explain", "--json", "--", &build("crash.cu", "-O3"), "store"])
        .expect_status(1)
        .one("explain");
    assert_eq!([&found["culprits"][0]["thread"][0], &found["arguments"][1]["value"]], [6, 1 << 25]);
    assert!(found["kernel"] == "scatter" && found["line"].is_null());
}

fn an_api_error_without_host_lines_names_the_caller() {
    let found = run(&["explain", "--json", "--", &build("bugs.cu", "-O3"), "memory"])
        .expect_status(1)
        .one("explain");
    assert!(
        found["api"]["call"] == "cudaMalloc" && found["frames"][0]["function"] == "main",
        "{found}"
    );
}

fn explain_hang(source: &str, case: &str) -> serde_json::Value {
    let program = build(source, OPTIMISED);
    run(&["explain", "--json", "--timeout=3", "--", &program, case]).expect_status(1).one("explain")
}

fn a_slow_kernel_is_not_called_stuck() {
    let found = explain_hang("waits.cu", "slow");
    assert!(found["notes"].to_string().contains("slow, and not stuck"), "{found}");
}

fn blocks_that_cannot_start_are_counted() {
    let found = explain_hang("failures.cu", "gridbar");
    // Each resident block has added 1 to what it polls.
    let (poll, summary) = (&found["waits"][0], found["summary"].as_str().unwrap());
    assert_eq!(poll["value"], poll["count"], "{found}");
    let missing = 200 - poll["count"].as_u64().unwrap();
    assert!(summary.contains(&format!("{missing} of the 200 blocks cannot start")), "{found}");
    assert!(summary.contains("fill the GPU's shared memory"), "{found}");
}

/// Each grid has seven blocks more than the driver says will fit.
fn only_a_full_gpu_keeps_blocks_out() {
    for resource in ["warps", "blocks", "registers"] {
        let found = explain_hang("crowds.cu", resource);
        let summary = found["summary"].as_str().unwrap();
        assert!(summary.contains(": 7 of the "), "{summary}");
        assert!(summary.contains(&format!("{resource} wait for them")), "{summary}");
    }
    // One block stays for each SM, and the others return.
    let found = explain_hang("crowds.cu", "early");
    assert!(!found["summary"].to_string().contains("cannot start"), "{found}");
    assert!(found["notes"].to_string().contains("They have ended, or"), "{found}");
}

fn diverged_warps_wait_at_the_right_barrier() {
    let found = explain_hang("crowds.cu", "rounds");
    let (waits, line) =
        (found["waits"].as_array().unwrap(), line_of("crowds.cu", "// left waiting"));
    let there = waits.iter().filter(|own| own["line"] == line);
    assert_eq!(there.map(|own| own["count"].as_u64().unwrap()).sum::<u64>(), 2 * 64, "{found}");
    assert!(found["summary"].to_string().contains("block 1 has ended"), "{found}");
}

fn a_stuck_block_is_seen_among_moving_ones() {
    let found = explain_hang("crowds.cu", "straggler");
    assert!(found["notes"].to_string().contains("block 5 is still there"), "{found}");
}

fn endless_launches_are_not_called_a_slow_kernel() {
    let found = explain_hang("crowds.cu", "relaunch");
    assert!(found["notes"].to_string().contains("another launch"), "{found}");
}

fn a_cooperative_grid_has_its_true_size() {
    let program = build("stalls.cu", DEBUG);
    let commands = ["break leaver block 1 thread 0", "run", "print gridDim.x", "stats gridDim.x"];
    let found = batch(&[&program, "leaver"], &commands).expect_status(0);
    assert_eq!(
        [&found.one("print")["variable"]["value"], &found.one("stats")["min"]["value"]],
        [3, 3]
    );
    // At a stop of the host, the size is read with the focus moved and put back.
    let stop = format!("break crowds.cu:{}", line_of("crowds.cu", "// has started"));
    let commands = [&stop, "run", "info cuda kernels", "print argv[1][0] + 0"];
    let found = batch(&[&build("crowds.cu", DEBUG), "cooperative"], &commands).expect_status(0);
    assert!(found.stdout.contains("(3,1,1)"), "{}", found.stdout);
    assert_eq!(found.one("print")["variable"]["value"], b'c');
}
