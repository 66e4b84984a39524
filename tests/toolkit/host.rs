//! A host program under real cuda-gdb: arguments, failures and cleaning up.

use crate::support::*;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use warpdbg_debugger::target::Interrupt;
use warpdbg_debugger::{Debuggee, Launch, Options, Session, command};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![&[Need::Tool("cuda-gdb"), Need::Tool("cc")];
        odd_names_and_arguments_arrive_intact,
        host_variables_are_read,
        every_run_sees_the_end_of_its_input,
        a_panic_leaves_no_process,
        temporary_files_are_private,
        program_output_cannot_drive_the_terminal,
        a_closed_pipe_leaves_no_process,
        attaching_lets_the_program_run_on,
        a_signal_leaves_no_process,
        a_crash_of_cuda_gdb_keeps_the_breakpoints,
    ];
    all.extend(crate::trials![&[Need::Tool("cuda-gdb"), Need::Tool("nvcc")];
        a_device_line_does_not_stop_the_host,
        an_inlined_launch_stub_does_not_stop_the_host,
        a_host_line_without_code_stops_at_the_next,
    ]);
    all
}

fn every_run_sees_the_end_of_its_input() {
    let input = scratch().join("input.txt");
    std::fs::write(&input, "typed\n").unwrap();
    let cat = |words: &[&str]| {
        let mut command = warpdbg();
        command.args(words).args(["--json", "--timeout=20", "--", "cat"]);
        Run::of(command.stdin(std::fs::File::open(&input).unwrap()))
    };
    let twice = cat(&["batch", "-e", "run", "-e", "run"]).expect_status(0);
    assert_eq!((twice.all("exited").len(), twice.stderr.matches("typed").count()), (2, 1));
    let checked = cat(&["check"]).expect_status(4);
    assert_eq!(checked.one("check")["unchecked"][0]["reason"], "no-launch");
    assert_eq!(checked.stderr, "typed\n");
}

fn a_device_line_does_not_stop_the_host() {
    let stop = format!("break {}", location("functor.cu", "return product"));
    let run = batch(&[&build("functor.cu", DEBUG)], &[&stop, "run"]);
    assert_eq!(run.all("breakpoint")[0]["pending"], true);
    assert!(run.all("stopped").iter().all(|stop| stop["function"] != "main"), "{}", run.stdout);
}

fn an_inlined_launch_stub_does_not_stop_the_host() {
    let run = batch(&[&build("tiled.cu", OPTIMISED), "64"], &["break tiled", "run"]);
    assert!(run.all("stopped").iter().all(|stop| stop["block"].is_array()), "{}", run.stdout);
    run.expect_status(0);
}

fn a_host_line_without_code_stops_at_the_next() {
    let comment = line_of("functor.cu", "// no code");
    let run =
        batch(&[&build("functor.cu", DEBUG)], &[&format!("break functor.cu:{comment}"), "run"]);
    assert_eq!(run.one("stopped")["line"], line_of("functor.cu", "cudaDeviceSynchronize"));
}

fn program(name: &str) -> PathBuf {
    compile_c("host.c", name, &[]).into()
}

fn stop() -> String {
    format!("tbreak {}", location("host.c", "// filled"))
}

/// Returns every live process below this one, parents first.
fn descendants(pid: u32) -> Vec<u32> {
    let all = std::fs::read_dir("/proc").unwrap().flatten();
    let children = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let children = children.filter(|&child| parent(child) == Some(pid));
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// Returns the parent of a process, or `None` once the process has ended.
fn parent(pid: u32) -> Option<u32> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z").and(fields.next()?.parse().ok())
}

fn odd_names_and_arguments_arrive_intact() {
    let program = program("é \"a' $(b)");
    let arguments = ["a b", "", "\"'\\", "$(echo no)", "x\ny", "*", "ü;>z"];
    let run = batch(&[&["--", text(&program)], &arguments[..]].concat(), &["run"]);
    assert_eq!(run.stderr, arguments.map(|word| format!("[{word}]\n")).concat());
    assert_eq!(run.expect_status(1).one("exited")["status"], 8 * 8);
}

fn host_variables_are_read() {
    let run = batch(&[text(&program("variables")), "a"], &[&stop(), "run", "locals"]);
    let variables = &run.one("locals")["variables"];
    assert_eq!(named(variables, "argc")["value"], 2);
    let squares = named(variables, "squares");
    assert_eq!(squares["length"], 300);
    for (index, element) in items(&squares["children"]).iter().enumerate() {
        assert_eq!(element["value"], index * index);
    }
}

fn waiting(program: &Path, temporary: &Path) -> (Terminal, Vec<u32>) {
    let arguments = ["-e", "break puts", "-e", "run", text(program), "wait"];
    let mut screen = Terminal::start_with((120, 40), &[("TMPDIR", text(temporary))], &arguments);
    let processes = descendants(screen.shows("│ [wait]").child.process_id().unwrap());
    assert!(processes.len() >= 2, "cuda-gdb and the program: {processes:?}");
    (screen, processes)
}

fn a_signal_leaves_no_process() {
    for signal in ["TERM", "HUP"] {
        let temporary = tempfile::tempdir().unwrap();
        let (mut screen, processes) = waiting(&program("signalled"), temporary.path());
        kill(signal, screen.child.process_id().unwrap());
        screen.exit_status();
        eventually(|| processes.iter().all(|&pid| parent(pid).is_none()).then_some(())).unwrap();
        // cuda-gdb makes `cuda-dbg`, and shares it between runs.
        let files = temporary.path().read_dir().unwrap().flatten();
        let left = Vec::from_iter(files.filter(|entry| entry.file_name() != "cuda-dbg"));
        assert!(left.is_empty(), "{left:?}");
    }
}

fn a_panic_leaves_no_process() {
    let (program, pids) = (program("panicked"), scratch().join("pids"));
    let note_gdb = format!("gdb shell echo $PPID >{}", pids.display());
    let mut processes = Vec::new();
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let target = Debuggee::Program(Launch { program, ..Launch::default() });
        let mut session =
            Session::open(target, Options::default(), Arc::new(drop), Interrupt::default())
                .unwrap();
        for line in [&stop(), "run", &note_gdb] {
            session.execute(&command::Command::parse(line).unwrap()).unwrap();
        }
        let gdb = std::fs::read_to_string(&pids).unwrap().trim().parse().unwrap();
        processes = [vec![gdb], descendants(gdb)].concat();
        resume_unwind(Box::new(()));
    }));
    assert!(panicked.is_err() && processes.len() >= 2, "{processes:?}");
    assert!(processes.iter().all(|&pid| parent(pid).is_none()));
}

fn temporary_files_are_private() {
    let (temporary, list) = (tempfile::tempdir().unwrap(), scratch().join("modes"));
    let find = format!("gdb shell find $TMPDIR -type f -printf '%m ' >{}", list.display());
    let arguments = ["batch", "--via-cuda-gdb", "--core", &dump("net_G.line24"), "-e", &find];
    succeed(warpdbg().env("TMPDIR", temporary.path()).args(arguments));
    let modes = std::fs::read_to_string(list).unwrap();
    assert!(!modes.is_empty() && modes.split_whitespace().all(|mode| mode == "600"), "{modes}");
    let ours = warpdbg_debugger::files::private_folder().unwrap();
    assert_eq!(ours.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

fn program_output_cannot_drive_the_terminal() {
    let program = program("escaping");
    for mode in [&["-e", "run"][..], &["--plain", "-e", "run"], &["batch", "-e", "run"]] {
        let arguments = [mode, &[text(&program), "a\x1b[2Jb"]].concat();
        Terminal::start_with((120, 40), &[], &arguments).shows("[a␛[2Jb]");
    }
}

fn a_closed_pipe_leaves_no_process() {
    let mut command = warpdbg();
    command.args(["batch", "-e", "trace printf print 6 * 7"]);
    command.arg(program("piped")).args(["wait"; 3000]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("= 42")));
    let processes = descendants(child.id());
    drop(lines);
    assert!(eventually(|| child.try_wait().unwrap()).is_some() && processes.len() >= 2);
    assert!(processes.iter().all(|&pid| parent(pid).is_none()));
}

fn attaching_lets_the_program_run_on() {
    let child =
        Command::new(program("attached")).arg("wait").stdout(Stdio::null()).spawn().unwrap();
    let run = batch(&["--pid", &child.id().to_string()], &["backtrace"]);
    assert_runs_on_and_kill(child);
    assert_says(run.expect_status(0).one("backtrace"), "main");
}

fn a_crash_of_cuda_gdb_keeps_the_breakpoints() {
    let (mut screen, processes) = waiting(&program("orphan"), scratch());
    kill("KILL", parent(*processes.last().unwrap()).unwrap());
    screen.shows("`run`").press(&format!(":{}\r", stop())).shows("Breakpoint 2");
    screen.press("r").shows("argc 2");
    screen.press(":breakpoints\r").shows("break puts");
    assert!(processes.iter().all(|&pid| parent(pid).is_none()));
}
