//! The agent, against a driver that only counts what it is given.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;
use warpdbg_agent::log::Journal;
use warpdbg_agent::protocol::{
    FOLDER_VARIABLE, GUARD_STOP, LOG_EXTENSION, MAX_STOPS, STOP_FUNCTION, STOPS_FILE, guards,
};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![&[Need::Tool("cc")];
        the_agent_sees_each_way_to_the_driver,
        the_agent_counts_across_threads_and_forks,
        a_million_calls_leave_a_small_log,
        a_log_is_whole_when_its_program_is_killed,
        an_unattended_run_has_the_agent,
    ];
    all.extend(crate::trials![&[Need::Tool("cc"), Need::Tool("cuda-gdb")];
        a_freed_pointer_is_reported_without_a_fault,
        a_refused_launch_names_its_limit,
        a_survived_error_is_a_note,
        an_unseen_kernel_is_not_ruled_out,
        a_shortage_lists_every_allocation,
        a_signal_that_is_provided_for_is_no_failure,
        a_childs_fault_is_no_all_clear,
        a_breakpoint_stops_in_a_child,
        a_breakpoint_waits_for_its_launch,
        the_agent_stores_guards_before_a_kernels_first_launch,
        a_condition_stays_with_the_host_where_no_guard_can_be_had,
        a_host_step_over_a_launch_is_not_lost_to_guards,
        an_editor_waits_for_a_launch,
        a_child_that_outlives_its_parent_is_no_all_clear,
        a_folder_that_cannot_hold_the_agent_is_no_obstacle,
        the_users_preload_is_kept,
        without_the_agent_it_says_what_it_cannot_know,
    ]);
    all
}

fn line(mark: &str) -> u64 {
    line_of("fake_client.c", mark)
}

fn with_agent(arguments: &[&str]) -> (TempDir, Command) {
    let (folder, mut command) = (TempDir::new().unwrap(), Command::new(&*FAKE_CLIENT));
    let library = folder.path().join("agent.so");
    std::fs::write(&library, warpdbg_agent::LIBRARY).unwrap();
    command.args(arguments).env("LD_PRELOAD", library).env(FOLDER_VARIABLE, folder.path());
    (folder, command)
}

fn logs(folder: &TempDir) -> Vec<PathBuf> {
    let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == LOG_EXTENSION)).collect()
}

fn journals(folder: &TempDir) -> Vec<Journal> {
    logs(folder).iter().map(|path| Journal::read(&std::fs::read(path).unwrap()).unwrap()).collect()
}

/// The number and the `int` argument of each launch that is kept.
fn launches(journal: &Journal) -> Vec<(u64, u64)> {
    let value = |bytes: &[u8]| u32::from_le_bytes(bytes[8..].try_into().unwrap()).into();
    journal.launches.iter().map(|launch| (launch.number, value(&launch.arguments))).collect()
}

fn the_agent_sees_each_way_to_the_driver() {
    let (folder, mut command) = with_agent(&["hooks"]);
    assert_eq!(succeed(&mut command).stdout, "3 launches, sum 321\n");
    assert_eq!(launches(&journals(&folder)[0]), [(1, 1), (2, 20), (3, 300)]);
}

fn the_agent_counts_across_threads_and_forks() {
    let (folder, mut command) = with_agent(&["threads"]);
    assert_eq!(Run::of(&mut command).stdout, format!("20000 launches, sum {}\n", 2 * 5000 * 5001));
    let mut counts: Vec<_> = journals(&folder).iter().map(|j| j.kernels[&0].launches).collect();
    counts.sort();
    assert_eq!(counts, [3, 3, 3, 3, 3, 3, 3, 3, 20_000]);
}

fn a_million_calls_leave_a_small_log() {
    let (folder, mut command) = with_agent(&["repeat", "340000"]);
    succeed(&mut command);
    let journal = &journals(&folder)[0];
    assert_eq!((launches(journal).pop(), journal.live.len()), (Some((340_000, 340_000)), 1));
    assert!(logs(&folder)[0].metadata().unwrap().len() < 8 << 20);
}

fn a_log_is_whole_when_its_program_is_killed() {
    for wanted in [1, 3000, 20_000, 40_000, 60_000] {
        let (folder, mut command) = with_agent(&["repeat", "2000000000"]);
        let mut program = command.spawn().unwrap();
        // Reading it meanwhile must never fail either.
        let latest = || launches(journals(&folder).first()?).pop();
        let reached = eventually(|| latest().filter(|(number, _)| *number >= wanted));
        program.kill().and_then(|()| program.wait()).unwrap();
        assert!(reached.is_some());
        let kept = launches(&journals(&folder)[0]);
        assert!(kept.iter().zip(kept[0].0..).all(|(&launch, number)| launch == (number, number)));
    }
}

fn an_unattended_run_has_the_agent() {
    let report =
        explain(&["--unattended", "--dump-dir", text(scratch()), &FAKE_CLIENT, "freed"], 1);
    assert_eq!(report["launch"]["frames"][0]["line"], line("// too late"));
}

fn a_freed_pointer_is_reported_without_a_fault() {
    let report = explain(&[&FAKE_CLIENT, "freed"], 1);
    let buffer = &report["pointers"][0]["allocation"];
    assert_eq!([&report["cause"], &report["pointers"][0]["memory"]], ["illegal-address", "freed"]);
    assert_eq!(
        [&report["line"], &buffer["freed"]["line"], &buffer["allocated"]["line"], &buffer["bytes"]],
        [line("// too late"), line("// gone"), line("// cells"), 4096]
    );
}

fn a_refused_launch_names_its_limit() {
    let report = explain(&[&FAKE_CLIENT, "registers"], 1);
    assert!(report["kernel"] == "fill" && report["line"] == line("// too wide"), "{report}");
    assert_says(&report, "128 registers × 1024 threads = 131072, and the GPU allows 65536");
}

fn an_unseen_kernel_is_not_ruled_out() {
    let notes = |way| explain(&["--timeout=3", &FAKE_CLIENT, way], 1)["notes"].take();
    assert_says(notes("starting"), "launched none yet");
    let queued = location("fake_client.c", "// queued");
    assert_says(notes("queued"), &format!("{queued}. If the host waits"));
}

fn a_survived_error_is_a_note() {
    let report = explain(&[&FAKE_CLIENT, "tuned"], 0);
    let refused = location("fake_client.c", "// too wide");
    assert_says(&report["notes"], &format!("cuLaunchKernel at {refused}"));
}

fn a_shortage_lists_every_allocation() {
    let most = &explain(&[&FAKE_CLIENT, "memory"], 1)["allocations"][0];
    assert_has(most, json!({"line": line("// leak"), "count": 1000, "bytes": 1000 << 20}));
}

fn a_signal_that_is_provided_for_is_no_failure() {
    let outcome = run(&["explain", "--json", &FAKE_CLIENT, "signals"]).expect_status(0);
    assert!(
        outcome.stderr.contains(&format!("sum {}", 10)),
        "SIGUSR1 was lost: {}",
        outcome.stderr
    );
}

/// Writes a script that runs the client twice, and ignores its status.
fn wrapper(name: &str) -> String {
    let script = scratch().join(name);
    let run = format!("'{}' \"$@\"\n", *FAKE_CLIENT);
    std::fs::write(&script, format!("#!/bin/sh\n{run}{run}echo tidied\n")).unwrap();
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    text(&script).to_owned()
}

fn a_childs_fault_is_no_all_clear() {
    let script = wrapper("faulty.sh");
    let report = explain(&[&script, "fault"], 1);
    assert_says(&report["summary"], "fake_client fault");
    assert_says(&report["notes"], &format!("fake_client.c:{}", line("// faulty")));
    batch(&[&script, "fault"], &["run"]).expect_status(1);
}

fn a_breakpoint_stops_in_a_child() {
    let stop = format!("break fake_client.c:{}", line("// done"));
    let commands = [&stop, "run", "print fake_sum", "continue", "launches", "continue"];
    let run = batch(&[&wrapper("stopped.sh"), "hooks"], &commands).expect_status(0);
    assert_eq!(run.value(), 321);
    assert_eq!(run.one("launches")["total"], 3);
    assert_eq!((run.all("stopped").len(), run.all("exited").len()), (2, 1));
    assert_says(&run.stderr, "tidied");
}

fn a_breakpoint_waits_for_its_launch() {
    let late = format!("break fake_client.c:{} launch 4000", line("cuMemFree_v2(scratch)"));
    let never = "break main launch 9000";
    let commands = [&late, never, "run", "print fake_launches", "launches 2", "continue"];
    let run = batch(&[&FAKE_CLIENT, "repeat", "5000"], &commands).expect_status(0);
    let latest = &run.one("launches")["launches"][1];
    assert_eq!([&run.value(), &latest["number"]], [4000, 4000]);
    assert_eq!(latest["frames"][0]["line"], line("// repeated"));
    assert_eq!(run.all("stopped").len(), 1);
    assert_says(run.list("warning"), "launch 9000, and the last was number 5000");
    assert!(!run.stdout.contains("lose a fault"), "{}", run.stdout);
}

fn the_agent_stores_guards_before_a_kernels_first_launch() {
    let (folder, _) = with_agent(&[]);
    let mut stops = [0; MAX_STOPS * 8];
    stops[..8].copy_from_slice(&(GUARD_STOP | 1 << 32).to_le_bytes());
    std::fs::write(folder.path().join(STOPS_FILE), stops).unwrap();
    let word = |offset| format!("*(long *)((char *)&{} + {offset})", guards::AREA_SYMBOL);
    let commands = [
        format!("set environment LD_PRELOAD={}/agent.so", text(folder.path())),
        format!("set environment {FOLDER_VARIABLE}={}", text(folder.path())),
        "set breakpoint pending on".to_owned(),
        format!("break {STOP_FUNCTION}"),
        "run repeat 5".to_owned(),
        "set language c".to_owned(),
        format!("set var {} = 1 + {}", word(guards::COUNT_OFFSET), word(guards::OFFER_OFFSET)),
        format!("set var {} = 77", word(guards::STORES_OFFSET)),
        "continue".to_owned(),
    ];
    let mut gdb = Command::new(tool("cuda-gdb"));
    gdb.args(["--nx", "-batch", &FAKE_CLIENT]).args(commands.iter().flat_map(|line| ["-ex", line]));
    Run::of(&mut gdb)
        .expect_output("2 stores after 0 launches, the first to 77\n5 launches, sum 15\n");
}

fn a_condition_stays_with_the_host_where_no_guard_can_be_had() {
    let stop = format!("break fake_client.c:{} if i == 3", line("cuMemFree_v2(scratch)"));
    let commands = [&stop, "run", "print fake_launches", "breakpoints", "continue"];
    let run = batch(&[&FAKE_CLIENT, "repeat", "5"], &commands).expect_status(0);
    assert_eq!((run.all("stopped").len(), run.value()), (1, json!(3)));
    assert_says(run.list("message"), "Breakpoint 1 has no guard");
}

fn a_host_step_over_a_launch_is_not_lost_to_guards() {
    let stop = format!("break fake_client.c:{} if i == 1", line("// repeated"));
    let run = batch(&[&FAKE_CLIENT, "repeat", "5"], &[&stop, "run", "next"]).expect_status(0);
    assert_eq!(run.all("stopped")[1]["line"], line("cuMemFree_v2(scratch)"));
}

fn an_editor_waits_for_a_launch() {
    let mut client = Client::launch(json!({"program": *FAKE_CLIENT, "args": ["repeat", "500"]}));
    client.event("initialized");
    let wanted = json!([{"line": line("cuMemFree_v2(scratch)"), "condition": "launch 400"}]);
    client.set_breakpoints("fake_client.c", wanted);
    client.stop_after("configurationDone", json!({}));
    let mut console = |command: &str| {
        let answer = client.request("evaluate", json!({"expression": command, "context": "repl"}));
        format!("{}{}", std::mem::take(&mut client.output), answer["result"])
    };
    assert!(console("print fake_launches").contains("400"));
    let list = console("launches 1");
    assert!(list.contains("400") && list.contains(&line("// repeated").to_string()), "{list}");
}

fn a_child_that_outlives_its_parent_is_no_all_clear() {
    let pid_file = scratch().join("orphan.pid");
    let script = format!(
        "'{}' repeat 2000000000 >/dev/null 2>&1 & echo $! >'{}'
         until ls \"${FOLDER_VARIABLE}\"/*.{LOG_EXTENSION}; do sleep 0.05; done",
        *FAKE_CLIENT,
        text(&pid_file)
    );
    let folder = text(scratch());
    let outcome =
        run(&["explain", "--unattended", "--dump-dir", folder, "--", "sh", "-c", &script]);
    Run::of(Command::new("sh").args(["-c", "kill $(cat \"$0\")", text(&pid_file)]));
    assert_says(&outcome.stdout, "was not watched to its end");
    outcome.expect_status(4);
}

fn a_folder_that_cannot_hold_the_agent_is_no_obstacle() {
    let folder = scratch().join("two words");
    std::fs::create_dir(&folder).unwrap();
    let run = Run::of(warpdbg().env("TMPDIR", folder).args(["explain", &FAKE_CLIENT, "hooks"]));
    let printed = format!("{}{}", run.stdout, run.stderr);
    run.expect_status(4);
    assert!(printed.contains("agent is left out") && printed.contains("sum 321"), "{printed}");
}

fn the_users_preload_is_kept() {
    let mut command = warpdbg();
    command.env("LD_PRELOAD", "libm.so.6").args(["explain", "--", "sh", "-c", "echo $LD_PRELOAD"]);
    let run = Run::of(&mut command).expect_status(4);
    assert_says(&run.stderr, "libm.so.6:/");
    run.expect_output("saw no process use CUDA");
}

fn without_the_agent_it_says_what_it_cannot_know() {
    assert_says(&explain(&["--no-agent", &FAKE_CLIENT, "freed"], 4)["notes"], "Without the agent");
    batch(&["--no-agent", &FAKE_CLIENT], &["break fill launch 2"])
        .expect_error(2, "without the agent");
}
