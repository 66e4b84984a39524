//! The agent's waits for the GPU spoil no capture, hang no program, and come before host stops.

use super::{CLIENT, client_line};
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("cc"), Need::Tool("cuda-gdb")];
        a_check_spoils_no_capture_and_hangs_no_kernel,
        breakpoints_spoil_no_capture,
        breakpoints_hang_no_kernel_that_waits,
        the_agent_does_not_stop_the_parent_of_a_followed_child,
        a_launch_ends_before_the_host_can_stop,
        a_host_stop_beside_a_running_kernel_is_no_all_clear,
    ]
}

/// A breakpoint that waits for a symbol, one that waits for a launch, and one that wants a guard.
fn waiting_breakpoints() -> [String; 3] {
    let condition = format!("break strict_client.c:{} if code == 77", client_line("// captured"));
    ["break later_kernel".to_owned(), "break side launch 2".to_owned(), condition]
}

fn debug(way: &str, commands: &[&str]) -> Run {
    batch(&["--timeout=50", &CLIENT, way], commands).expect_status(0)
}

/// This driver has no PTX, so the kernels run unchecked, and only their number is known.
fn a_check_spoils_no_capture_and_hangs_no_kernel() {
    for way in ["capture", "capture_by_dlsym", "pairs", "wait_value"] {
        let report = check(&["--timeout=50", &CLIENT, way], 4);
        assert!(items(&report["unchecked"]).iter().all(|it| it["reason"] == "no-ptx"), "{report}");
        // A failure of the client's would be another note.
        let expected = json!([[], column(&report["unchecked"], "summary")]);
        assert_eq!(fields(&report, "findings notes"), expected, "{way}");
    }
}

fn breakpoints_spoil_no_capture() {
    for way in ["capture", "capture_by_dlsym"] {
        for breakpoint in waiting_breakpoints() {
            assert_eq!(debug(way, &[&breakpoint, "run"]).one("exited")["status"], 0);
        }
    }
}

fn breakpoints_hang_no_kernel_that_waits() {
    for way in ["pairs", "wait_value"] {
        for breakpoint in waiting_breakpoints() {
            assert_eq!(debug(way, &[&breakpoint, "run"]).one("exited")["status"], 0);
        }
    }
}

fn the_agent_does_not_stop_the_parent_of_a_followed_child() {
    let run = debug("family", &["break later_kernel", "run"]);
    assert_says(&run.stdout, "Following process");
    assert_eq!(run.one("exited")["status"], 0);
}

fn a_launch_ends_before_the_host_can_stop() {
    let [before, after] = ["// starts slowly", "// after the slow one"]
        .map(|mark| format!("tbreak strict_client.c:{}", client_line(mark)));
    for approach in [&[&after, "run"][..], &[&before, "run", "next 2"]] {
        let run =
            debug("slow", &[approach, &["print was_running", "continue", "explain"]].concat());
        assert_eq!(run.value(), 0);
        assert!(run.one("explain")["incomplete"].is_null(), "{}", run.stdout);
        assert!(!run.stdout.contains("lose a fault"), "{}", run.stdout);
    }
}

fn a_host_stop_beside_a_running_kernel_is_no_all_clear() {
    let stop = format!("tbreak strict_client.c:{}", client_line("// releases"));
    let run = debug("pairs", &[&stop, "run", "continue", "explain"]);
    assert_eq!(run.one("explain")["incomplete"], true);
}
