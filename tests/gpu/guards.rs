//! Guards change nothing but the time that a run takes.

use crate::control::stepping::stops;
use crate::support::*;
use fastrand::Rng;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NEEDS;
        guards_find_one_thread_of_a_million,
        guards_are_not_seen_in_steps,
        guards_give_way_to_a_new_condition,
        guards_in_a_callee_do_not_end_a_step,
        guards_serve_a_child,
        guards_trace_more_than_their_buffer_holds,
        guards_show_hits_while_the_kernel_runs,
        guards_spoil_no_graph_capture,
        guards_leave_a_fault_where_it_was,
        guards_lose_no_hit_to_a_fault,
        guards_let_a_detached_program_finish,
        guards_hide_no_thread_that_is_inside_one,
    ];
    let kernels = root().join("tests/truth/kernels").read_dir().unwrap();
    let names =
        BTreeSet::from_iter(kernels.map(|file| file.unwrap().file_name().into_string().unwrap()));
    all.extend((17..).zip(names).map(|(seed, name)| {
        let title = format!("guards_keep_the_hits_of_{}", name.trim_end_matches(".cu"));
        trial(title, crate::NEEDS, move || guards_keep_the_hits_and_the_results(&name, seed))
    }));
    all
}

fn debug(with_guards: bool, program: &[&str], commands: &[impl AsRef<str>]) -> Run {
    let mut command = warpdbg();
    command.args(["batch", "--json", "--timeout=60"]).args((!with_guards).then_some("--no-guards"));
    succeed(command.args(commands.iter().flat_map(|line| ["-e", line.as_ref()])).args(program))
}

fn guarded(run: &Run) -> usize {
    run.all("message")
        .iter()
        .filter(|message| message.to_string().contains("runs on the GPU"))
        .count()
}

fn guards_find_one_thread_of_a_million() {
    let cases = [
        (DEBUG, &[][..], "// stored", "if isnan(w)"),
        (DEBUG, &["often"], "// called", "if isnan(r)"),
        (OPTIMISED, &[], "// plain", "block 16382 thread 28"),
    ];
    for (flags, arguments, mark, clause) in cases {
        let (program, line) = (build("haystack.cu", flags), line_of("haystack.cu", mark));
        let commands =
            [&format!("break haystack.cu:{line} {clause}"), "run", "breakpoints", "continue"];
        let run = debug(true, &[&[&*program], arguments].concat(), &commands);
        let stop = run.one("stopped");
        assert_has(&stop, json!({"block.0": 16382, "thread.0": 28, "line": line}));
        assert_eq!(guarded(&run), 1);
    }
}

/// Returns each report but those that speak of guards, without the addresses that differ between
/// runs.
fn shown(run: &Run) -> Vec<Value> {
    let reports = run.reports().into_iter().filter(|report| report["kind"] != "message");
    reports.map(|report| fields(&report, "kind reason block thread line variable.value")).collect()
}

fn guards_are_not_seen_in_steps() {
    let stop = format!("break {} block 3 thread 5 if i == 7", location("loop.cu", "sum += 2"));
    // Twice round the loop, through the guard.
    let steps =
        [["next", "print sum"]; 10].into_iter().chain([["stepi", "print sum"]; 30]).flatten();
    let commands = Vec::from_iter([&stop, "run", "breakpoints"].into_iter().chain(steps));
    let [with, without] =
        [true, false].map(|guards| debug(guards, &[&build("loop.cu", DEBUG), "4"], &commands));
    let turn =
        ["sum += 2", "sum -= 1", "for (int i", "// added"].map(|code| line_of("loop.cu", code));
    let route = [turn[0], turn[1], turn[1] + 1, turn[2], turn[3]].repeat(2);
    let lines = Vec::from_iter(stops(&without).into_iter().map(|(_, line)| line));
    assert_eq!(lines[..route.len()], route);
    assert_eq!((guarded(&with), shown(&with)), (1, shown(&without)));
    assert_eq!(with.all("print")[0]["variable"]["value"], 3 + (0..=7).sum::<u32>() + 2);
}

fn guards_in_a_callee_do_not_end_a_step() {
    let at = |mark| line_of("net.cu", mark);
    let commands = [
        &format!("trace net.cu:{} thread 37 print g", at("return r")),
        &format!("tbreak net.cu:{} block 1 thread 37", at("sum += scale")),
        "run",
        "next",
        "breakpoints",
    ];
    let [with, without] =
        [true, false].map(|guards| debug(guards, &[&build("net.cu", DEBUG), "x", "8"], &commands));
    let place = |run: &Run| fields(&run.one("stopped"), "function line thread");
    assert_eq!((place(&with), guarded(&with) > 0), (place(&without), true));
    assert_eq!(place(&with)[0], "propagate");
}

fn guards_serve_a_child() {
    let stop = format!("break {} if isnan(w)", location("haystack.cu", "// stored"));
    let script = format!("{}; true", build("haystack.cu", DEBUG));
    let run = debug(true, &["--", "sh", "-c", &script], &[&stop, "run", "breakpoints", "continue"]);
    assert_eq!(json!([run.one("stopped")["block"][0], guarded(&run)]), json!([16382, 1]));
}

fn guards_give_way_to_a_new_condition() {
    let place = location("loop.cu", "// added");
    let [stop, next] =
        [format!("break {place} thread 0 if i == 1500"), format!("tbreak {place} thread 0")];
    let change = "condition 1 i == 1503";
    let commands =
        [&stop, "run", "breakpoints", change, "continue", "print i", &next, "continue", "print i"];
    let run = debug(true, &[&build("loop.cu", DEBUG), "1"], &commands);
    assert_eq!((guarded(&run), run.printed()), (1, json!([1503, 1504])));
}

/// Each of 40 blocks, in 2 launches, takes 2,000 turns. That fills the buffer three times.
fn guards_trace_more_than_their_buffer_holds() {
    let trace = format!("trace {} thread 9 print i, sum", location("loop.cu", "// added"));
    let run = debug(true, &[&build("loop.cu", DEBUG), "40"], &[&trace, "run", "breakpoints"]);
    let mut counts = [0; 40];
    for hit in run.all("trace") {
        let block = hit["block"][0].as_u64().unwrap();
        let turn = counts[block as usize] % 2000;
        let values = [0, 1].map(|index| &hit["variables"][index]["value"]);
        assert_eq!(values, [turn, block + (0..turn).sum::<u64>()], "{hit}");
        counts[block as usize] += 1;
    }
    assert_eq!((guarded(&run), counts), (1, [4000; 40]));
}

fn guards_show_hits_while_the_kernel_runs() {
    let trace = format!("trace {} print threadIdx.x", location("waits.cu", "// cluster starts"));
    let mut command = warpdbg();
    command.args(["batch", "--timeout=20", "-e", &trace, &build("waits.cu", DEBUG), "cluster"]);
    let mut running = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(running.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| line.contains("threadIdx.x = ")).take(64).count(), 64);
    // Hits that only the timeout had brought out would leave nothing to interrupt.
    Run::of(Command::new("sh").args(["-c", &format!("kill -INT {}", running.id())]));
    let rest = String::from_utf8(running.wait_with_output().unwrap().stdout).unwrap();
    assert!(rest.contains("Interrupted"), "{rest}");
}

fn guards_spoil_no_graph_capture() {
    let trace = format!("trace {} print tag", location("capturing.cu", "// stamped"));
    let run = debug(true, &[&build("capturing.cu", DEBUG)], &[&trace, "run", "breakpoints"]);
    assert_eq!(column(&run.list("trace"), "variables.0.value"), json!([1, 2]));
    assert_eq!(guarded(&run), 1);
}

fn guards_leave_a_fault_where_it_was() {
    for flags in [DEBUG, OPTIMISED] {
        let program = build("crash.cu", flags);
        let facts =
            |run: &Run| fields(&run.one("explain"), "line culprits.0.thread frames instruction");
        let bare = batch(&[&program, "store"], &["run"]);
        let lines = ["cells[at] += 1.f", "long long at = me", "  bump(cells, at)"]
            .map(|code| line_of("crash.cu", code));
        let stops = lines.map(|line| format!("break crash.cu:{line} block 99"));
        let outcome =
            batch(&[&program, "store"], &[&stops[0], &stops[1], &stops[2], "run", "breakpoints"]);
        assert_eq!(facts(&outcome), facts(&bare));
        assert!(guarded(&outcome) > 0 && facts(&outcome)[1][0] == 6, "{}", outcome.stdout);
    }
}

fn guards_lose_no_hit_to_a_fault() {
    let line = line_of("crash.cu", "  bump(cells, at)");
    let trace = format!("trace crash.cu:{line} if me == 70 print at");
    let run = batch(&[&build("crash.cu", DEBUG), "store"], &[&trace, "run", "breakpoints"])
        .expect_status(1);
    let at = plain(&run.one("trace")["variables"][0]);
    assert_eq!(json!([guarded(&run), at]), json!([1, -70_i64 << 25]));
}

fn guards_let_a_detached_program_finish() {
    let [early, mid] = ["int early", "int mid"].map(|code| line_of("net.cu", code));
    let commands = [
        &format!("break net.cu:{early} if me % 500000 == 5"),
        &format!("trace net.cu:{mid} block 16383 print early"),
        "run",
        "breakpoints",
        "detach",
    ];
    for (name, start, end) in [("own", "exec", ""), ("child", "", "; true")] {
        let (program, output) = (build("net.cu", DEBUG), scratch().join(format!("{name}.txt")));
        let script = format!("{start} {program} x 16384 >{}{end}", text(&output));
        assert_eq!(guarded(&debug(true, &["--", "sh", "-c", &script], &commands)), 2);
        let printed =
            eventually(|| std::fs::read_to_string(&output).ok().filter(|text| !text.is_empty()));
        assert_eq!(printed.as_deref(), Some("status no error\n"), "{name}");
    }
}

fn guards_hide_no_thread_that_is_inside_one() {
    let stop =
        format!("break {} block 9000 thread 3 if x == 54", location("haystack.cu", "// called"));
    let program = build("haystack.cu", DEBUG);
    let run = debug(true, &[&program, "often"], &[&stop, "run", "threads", "stats x"]);
    assert!(!run.stdout.contains("warpdbg_guards"), "{}", run.stdout);
    // Each thread passes 4 + 99 - turn.
    let stats = run.one("stats");
    let [least, most] = ["min", "max"].map(|extreme| plain(&stats[extreme]).as_i64().unwrap());
    assert!(4 <= least && most <= 103 && stats["count"].as_u64() > Some(64), "{stats}");
}

/// Traces on some lines of a kernel, each with a condition on a variable that is live there.
fn random_traces(program: &str, name: &str, random: &mut Rng) -> Vec<String> {
    let mut choices = Vec::new();
    let numbers = ["int", "unsigned int", "long long", "float", "double"];
    let is_number = |variable: &&Value| numbers.iter().any(|ty| variable["type"] == *ty);
    let charts = run(&["ranges", "--json", program]).all("ranges");
    for chart in charts.iter().filter(|chart| chart["file"] == name) {
        for variable in items(&chart["variables"]).iter().filter(is_number) {
            let held =
                items(&variable["lines"]).iter().filter(|state| state.get("where").is_some());
            let variable = variable["name"].as_str().unwrap();
            choices.extend(held.map(|state| (state["line"].as_u64().unwrap(), variable)));
        }
    }
    random.shuffle(&mut choices);
    choices.truncate(6);
    let trace = |(line, variable): (u64, &str)| {
        let (relation, bound) = (["<", ">", "==", "!="][random.usize(..4)], random.i32(-2..40));
        let rest = ["", " && threadIdx.x % 2 == 1", " || threadIdx.x == 4"][random.usize(..3)];
        // A value in global memory is not recorded, so the guard is then only a filter.
        let more = ["", ", threadIdx", ", *(@global int *)0"][random.usize(..3)];
        format!("trace {name}:{line} if {variable} {relation} {bound}{rest} print {variable}{more}")
    };
    choices.into_iter().map(trace).collect()
}

fn guards_keep_the_hits_and_the_results(name: &str, seed: u64) {
    let (mut random, mut guards) = (Rng::with_seed(seed), 0);
    for flags in [DEBUG, SPILL] {
        let program = build(name, &format!("{flags} -include {}", text(&source("print_arena.h"))));
        let commands =
            [random_traces(&program, name, &mut random), vec!["run".into(), "breakpoints".into()]]
                .concat();
        let [with, without] = [true, false].map(|guards| debug(guards, &[&program], &commands));
        let hits = |run: &Run| {
            let hit = |trace| fields(&trace, "breakpoint thread variables").to_string();
            let mut all = Vec::from_iter(run.all("trace").into_iter().map(hit));
            all.sort();
            all
        };
        assert_eq!(hits(&with), hits(&without), "{name} {flags}: {commands:#?}");
        let alone = Run::of(&mut Command::new(&program)).stdout;
        let memory = alone.lines().find(|line| line.starts_with("memory ")).unwrap();
        let printed = with.stdout.clone() + &with.stderr;
        assert!(printed.contains(memory), "{name} {flags}: {commands:#?}");
        guards += guarded(&with);
    }
    assert!(guards >= 3, "only {guards} traces had a guard");
}
