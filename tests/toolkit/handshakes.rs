//! Programs on the CPU whose kernels or callbacks wait for the host, or for later work. The answers
//! follow from `handshakes.cu`.

use crate::programs::output_of;
use crate::support::*;

const SOURCE: &str = "handshakes.cu";

/// Each correct case with what it prints, and the status of its check. That is 4 where the case
/// shares data that only a flag or a lock guards, or has work from several threads.
const CASES: [(&str, u32, i32); 13] = [
    ("host", 42, 0),
    ("query", 42, 0),
    ("blocks", 3 * 64 * 2, 0),
    ("server", 20 * 21 * 41 / 6, 4),
    ("kernel", 42, 0),
    ("set", 42, 0),
    ("copy", 42, 0),
    ("bounce", 40, 0),
    ("behind", 42 + 7, 0),
    ("callback", 42, 4),
    ("early", 42, 4),
    ("atomics", 20_000, 0),
    ("crowd", 4 * 200, 4),
];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("cuda-gdb")];
        waiting_work_gives_way,
        waiting_work_gives_way_in_a_child,
        a_handshake_is_no_race,
        work_that_ran_late_is_still_checked,
        a_wait_that_nothing_ends_is_a_hang,
        a_step_lets_the_host_answer,
        the_host_steps_past_a_waiting_launch,
        a_launch_that_goes_back_gets_the_same_answers,
    ]
}

fn program() -> String {
    build(SOURCE, DEBUG)
}

fn waiting_work_gives_way() {
    for program in [program(), build(SOURCE, OPTIMISED)] {
        for (mode, answer, _) in CASES.into_iter().chain([("exit", 0, 4)]) {
            assert_eq!(output_of(&[&program, mode], 0), format!("{answer}\n"), "{mode}");
        }
    }
}

fn waiting_work_gives_way_in_a_child() {
    let script = format!("{0} server | cat; {0} atomics | cat", program());
    assert_eq!(output_of(&["sh", "-c", &script], 0), "2870\n20000\n");
}

fn a_handshake_is_no_race() {
    for program in [program(), build(SOURCE, OPTIMISED)] {
        for (mode, answer, status) in CASES.into_iter().chain([("exit", 0, 4)]) {
            let run = run(&["check", "--json", "--cpu", &program, mode]).expect_status(status);
            assert_eq!(run.one("check")["findings"], json!([]), "{mode}");
            assert_says(&run.stderr, &format!("{answer}\n"));
        }
    }
}

fn work_that_ran_late_is_still_checked() {
    let report = check(&["--cpu", &program(), "late_race"], 1);
    let (copy, set) = (line_of(SOURCE, "// the copy"), line_of(SOURCE, "the late set"));
    assert_has(
        &report["findings"][0],
        json!({"what": "stream-race", "line": copy, "other.line": set}),
    );
    // The way to this finding leads through the host's signal.
    let run = batch(&["--cpu", &program(), "overrun"], &["check", "finding 1", "print index"]);
    assert_eq!(run.expect_status(1).value(), 41);
}

fn a_wait_that_nothing_ends_is_a_hang() {
    let report = explain(&["--cpu", "--timeout", "3", &program(), "never"], 1);
    let line = line_of(SOURCE, "// the wait");
    assert_has(&report, json!({"cause": "hang", "kernel": "await", "line": line}));
    assert_says(&report["summary"], "Hang in kernel await");
    let report = explain(&["--cpu", "--timeout", "2", &program(), "never_callback"], 1);
    assert_has(&report, json!({"cause": "hang", "line": line_of(SOURCE, "the stuck callback")}));
    assert_eq!(check(&["--cpu", "--timeout", "2", &program(), "never"], 4)["findings"], json!([]));
}

fn a_step_lets_the_host_answer() {
    let commands = ["break await", "run", "next", "print *flag", "finish", "continue"];
    let run = batch(&["--cpu", &program(), "host"], &commands).expect_status(0);
    let stops = run.list("stopped");
    assert_eq!(stops[1]["line"], line_of(SOURCE, "after the wait"));
    assert_eq!(stops[2]["function"], "main");
    assert_eq!((run.value(), &*run.stderr), (json!(41), "42\n"));
}

fn the_host_steps_past_a_waiting_launch() {
    let (launch, wait) = (line_of(SOURCE, "// the launch"), line_of(SOURCE, "the last wait"));
    let stop = format!("tbreak {SOURCE}:{launch}");
    let commands = [&stop, "run", "next", "print *result", "next", "next", "print *result"];
    let run = batch(&["--cpu", &program(), "host"], &commands).expect_status(0);
    assert_eq!(column(&run.list("stopped"), "line"), json!([launch, launch + 1, wait, wait + 1]));
    assert_eq!(run.printed(), json!([0, 42]));
}

fn a_launch_that_goes_back_gets_the_same_answers() {
    let (test, square) = (location(SOURCE, "*data < 0"), location(SOURCE, "*data *= *data"));
    let commands = [
        &format!("tbreak {test} if round == 5"),
        "run",
        &format!("tbreak {square} if round == 2"),
        "reverse-continue",
        "print *data",
        "delete",
        "continue",
    ];
    let run = batch(&["--cpu", &program(), "server"], &commands).expect_status(0);
    assert_eq!((run.value(), &*run.stderr), (json!(2), "2870\n"));
}
