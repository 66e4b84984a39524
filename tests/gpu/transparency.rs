//! The agent and the debugger must not change what a program does on a GPU.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        a_host_breakpoint_swallows_no_fault,
        a_breakpoint_spoils_no_capture,
        a_breakpoint_hangs_no_kernel_that_waits,
        a_reset_leaves_the_agent_working,
        disabled_and_conditional_nodes_are_not_counted,
        imported_memory_is_not_called_freed,
        a_refused_launch_fails_the_run,
        a_child_kernels_fault_is_no_all_clear,
    ]
}

fn debug(arguments: &[&str], commands: &[&str]) -> Run {
    batch(&[&["--timeout=30", &build("transparency.cu", DEBUG)], arguments].concat(), commands)
}

fn place(mark: &str) -> String {
    location("transparency.cu", mark)
}

fn a_host_breakpoint_swallows_no_fault() {
    for naps in ["0", "20"] {
        let run = debug(&["late", naps], &["break cudaMalloc ignore 100", "run"]).expect_status(1);
        assert_has(&run.one("explain"), json!({"cause": "assert", "culprits.0.thread.0": 5}));
    }
}

fn a_breakpoint_spoils_no_capture() {
    let trace = format!("trace {} launch 2 thread 0 print tag", place("// fills"));
    let run = debug(&["capture"], &["break later_kernel", &trace, "run"]).expect_status(0);
    assert_eq!(run.traced(), [2]);
}

fn a_breakpoint_hangs_no_kernel_that_waits() {
    let trace = format!("trace {} print value", place("// raises"));
    let run = debug(&["pair"], &["break later_kernel", &trace, "run"]).expect_status(0);
    assert_eq!(run.one("trace")["variables"][0]["value"], 1);
}

fn a_reset_leaves_the_agent_working() {
    let commands = ["tbreak fill launch 2", "run", "print tag", "continue", "explain"];
    let run = debug(&["reset"], &commands).expect_status(0);
    assert_eq!(json!([run.value(), run.one("explain")["cause"]]), json!([2, "none"]));
}

fn disabled_and_conditional_nodes_are_not_counted() {
    let run = debug(&["graph"], &["run", "launches"]).expect_status(0);
    let listed = run.one("launches");
    assert_eq!(json!([listed["total"], listed["launches"][0]["block_dim"][0]]), json!([1, 9]));
    assert_says(&run.stdout, "those launches are not counted");
}

fn imported_memory_is_not_called_freed() {
    let report =
        run(&["explain", "--json", &build("transparency.cu", DEBUG), "ipc"]).one("explain");
    assert_eq!(report["cause"], "none", "{report}");
}

fn a_refused_launch_fails_the_run() {
    let report = explain(&[&build("transparency.cu", DEBUG), "refused"], 1);
    assert_has(
        &report,
        json!({"cause": "api-error", "line": line_of("transparency.cu", "// packs")}),
    );
}

fn a_child_kernels_fault_is_no_all_clear() {
    let program = build("child_kernel.cu", &format!("{OPTIMISED} -rdc=true"));
    let found = run(&["explain", &program, "fault"]).expect_status(1);
    assert_says(&found.stderr, "the program saw: an illegal memory access");
    run(&["explain", &program, "sound"]).expect_status(0);
    let found = batch(&[&program, "fault"], &["run", "explain"]).one("explain");
    assert!(found["cause"] != "none" || found["incomplete"] == true, "{found}");
}
