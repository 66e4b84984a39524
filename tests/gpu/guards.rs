//! Guards change nothing but the time that a run takes.

use crate::control::stepping::stops;
use crate::support::needs::{DEBUG, OPTIMISED, SPILL, build, scratch, trial};
use crate::support::pty::eventually;
use crate::support::{Run, batch, line_of, plain, root, source, text, warpdbg};
use fastrand::Rng;
use serde_json::{Value, json};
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
        BTreeSet::from_iter(kernels.map(|own| own.unwrap().file_name().into_string().unwrap()));
    all.extend((17..).zip(names).map(|(seed, name)| {
        let title = format!("guards_keep_the_hits_of_{}", name.trim_end_matches(".cu"));
        trial(title, crate::NEEDS, move || guards_keep_the_hits_and_the_results(&name, seed))
    }));
    all
}

fn debug(with_guards: bool, program: &[&str], commands: &[impl AsRef<str>]) -> Run {
    let mut command = warpdbg();
    command.args(["batch", "--json", "--timeout=60"]).args((!with_guards).then_some("--no-guards"));
    Run::of(command.args(commands.iter().flat_map(|own| ["-e", own.as_ref()])).args(program))
        .expect_status(0)
}

fn guarded(run: &Run) -> usize {
    run.all("message").iter().filter(|own| own.to_string().contains("runs on the GPU")).count()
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
        let found = debug(true, &[&[&*program], arguments].concat(), &commands);
        let stop = found.one("stopped");
        assert_eq!(
            json!([stop["block"][0], stop["thread"][0], stop["line"], guarded(&found)]),
            json!([16382, 28, line, 1])
        );
    }
}

/// Each report but those that speak of guards, without the addresses that differ between runs.
fn shown(run: &Run) -> Vec<Value> {
    let essence = |own: Value| {
        json!([
            own["kind"],
            own["reason"],
            own["block"],
            own["thread"],
            own["line"],
            own["variable"]["value"]
        ])
    };
    run.reports().into_iter().filter(|own| own["kind"] != "message").map(essence).collect()
}

fn guards_are_not_seen_in_steps() {
    let stop =
        format!("break loop.cu:{} block 3 thread 5 if i == 7", line_of("loop.cu", "sum += 2"));
    // Twice round the loop, through the guard.
    let steps =
        [["next", "print sum"]; 10].into_iter().chain([["stepi", "print sum"]; 30]).flatten();
    let commands = Vec::from_iter([&stop, "run", "breakpoints"].into_iter().chain(steps));
    let [with, without] =
        [true, false].map(|own| debug(own, &[&build("loop.cu", DEBUG), "4"], &commands));
    let turn =
        ["sum += 2", "sum -= 1", "for (int i", "// added"].map(|own| line_of("loop.cu", own));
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
        [true, false].map(|own| debug(own, &[&build("net.cu", DEBUG), "x", "8"], &commands));
    let place =
        |run: &Run| json!(["function", "line", "thread"].map(|own| run.one("stopped")[own].take()));
    assert_eq!((place(&with), guarded(&with) > 0), (place(&without), true));
    assert_eq!(place(&with)[0], "propagate");
}

fn guards_serve_a_child() {
    let stop = format!("break haystack.cu:{} if isnan(w)", line_of("haystack.cu", "// stored"));
    let script = format!("{}; true", build("haystack.cu", DEBUG));
    let found =
        debug(true, &["--", "sh", "-c", &script], &[&stop, "run", "breakpoints", "continue"]);
    assert_eq!(json!([found.one("stopped")["block"][0], guarded(&found)]), json!([16382, 1]));
}

fn guards_give_way_to_a_new_condition() {
    let place = format!("loop.cu:{}", line_of("loop.cu", "// added"));
    let commands = [
        &format!("break {place} thread 0 if i == 1500"),
        "run",
        "breakpoints",
        "condition 1 i == 1503",
        "continue",
        "print i",
        &format!("tbreak {place} thread 0"),
        "continue",
        "print i",
    ];
    let found = debug(true, &[&build("loop.cu", DEBUG), "1"], &commands);
    let turns =
        Vec::from_iter(found.all("print").into_iter().map(|own| own["variable"]["value"].clone()));
    assert_eq!(json!([guarded(&found), turns]), json!([1, [1503, 1504]]));
}

/// Each of 40 blocks, in 2 launches, takes 2,000 turns. That fills the buffer three times.
fn guards_trace_more_than_their_buffer_holds() {
    let trace = format!("trace loop.cu:{} thread 9 print i, sum", line_of("loop.cu", "// added"));
    let found = debug(true, &[&build("loop.cu", DEBUG), "40"], &[&trace, "run", "breakpoints"]);
    let mut counts = [0; 40];
    for hit in found.all("trace") {
        let block = hit["block"][0].as_u64().unwrap();
        let turn = counts[block as usize] % 2000;
        let values = [0, 1].map(|index| &hit["variables"][index]["value"]);
        assert_eq!(values, [turn, block + (0..turn).sum::<u64>()], "{hit}");
        counts[block as usize] += 1;
    }
    assert_eq!((guarded(&found), counts), (1, [4000; 40]));
}

fn guards_show_hits_while_the_kernel_runs() {
    let trace =
        format!("trace waits.cu:{} print threadIdx.x", line_of("waits.cu", "// cluster starts"));
    let mut command = warpdbg();
    command.args(["batch", "--timeout=20", "-e", &trace, &build("waits.cu", DEBUG), "cluster"]);
    let mut running = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(running.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|own| own.contains("threadIdx.x = ")).take(64).count(), 64);
    // Hits that only the timeout had brought out would leave nothing to interrupt.
    Run::of(Command::new("sh").args(["-c", &format!("kill -INT {}", running.id())]));
    let rest = String::from_utf8(running.wait_with_output().unwrap().stdout).unwrap();
    assert!(rest.contains("Interrupted"), "{rest}");
}

fn guards_spoil_no_graph_capture() {
    let trace = format!("trace capturing.cu:{} print tag", line_of("capturing.cu", "// stamped"));
    let found = debug(true, &[&build("capturing.cu", DEBUG)], &[&trace, "run", "breakpoints"]);
    let tags = found.all("trace").into_iter().map(|own| own["variables"][0]["value"].clone());
    assert_eq!(json!([guarded(&found), Vec::from_iter(tags)]), json!([1, [1, 2]]));
}

fn guards_leave_a_fault_where_it_was() {
    for flags in [DEBUG, OPTIMISED] {
        let program = build("crash.cu", flags);
        let facts = |run: &Run| {
            let found = run.one("explain");
            json!([
                found["line"],
                found["culprits"][0]["thread"],
                found["frames"],
                found["instruction"]
            ])
        };
        let bare = batch(&[&program, "store"], &["run"]);
        let lines = ["cells[at] += 1.f", "long long at = me", "  bump(cells, at)"]
            .map(|own| line_of("crash.cu", own));
        let stops = lines.map(|line| format!("break crash.cu:{line} block 99"));
        let found =
            batch(&[&program, "store"], &[&stops[0], &stops[1], &stops[2], "run", "breakpoints"]);
        assert_eq!(facts(&found), facts(&bare));
        assert!(guarded(&found) > 0 && facts(&found)[1][0] == 6, "{}", found.stdout);
    }
}

fn guards_lose_no_hit_to_a_fault() {
    let line = line_of("crash.cu", "  bump(cells, at)");
    let trace = format!("trace crash.cu:{line} if me == 70 print at");
    let found = batch(&[&build("crash.cu", DEBUG), "store"], &[&trace, "run", "breakpoints"])
        .expect_status(1);
    let at = plain(&found.one("trace")["variables"][0]);
    assert_eq!(json!([guarded(&found), at]), json!([1, -70_i64 << 25]));
}

fn guards_let_a_detached_program_finish() {
    let [early, mid] = ["int early", "int mid"].map(|own| line_of("net.cu", own));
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
            eventually(|| std::fs::read_to_string(&output).ok().filter(|own| !own.is_empty()));
        assert_eq!(printed.as_deref(), Some("status no error\n"), "{name}");
    }
}

fn guards_hide_no_thread_that_is_inside_one() {
    let stop = format!(
        "break haystack.cu:{} block 9000 thread 3 if x == 54",
        line_of("haystack.cu", "// called")
    );
    let found = debug(
        true,
        &[&build("haystack.cu", DEBUG), "often"],
        &[&stop, "run", "threads", "stats x"],
    );
    assert!(!found.stdout.contains("warpdbg_guards"), "{}", found.stdout);
    // Each thread passes 4 + 99 - turn.
    let stats = found.one("stats");
    let [least, most] = ["min", "max"].map(|own| plain(&stats[own]).as_i64().unwrap());
    assert!(4 <= least && most <= 103 && stats["count"].as_u64() > Some(64), "{stats}");
}

/// Traces on some lines of a kernel, each with a condition on a variable that is live there.
fn random_traces(program: &str, name: &str, random: &mut Rng) -> Vec<String> {
    let mut choices = Vec::new();
    for chart in crate::support::run(&["ranges", "--json", program])
        .all("ranges")
        .iter()
        .filter(|own| own["file"] == name)
    {
        let is_number = |own: &&Value| {
            ["int", "unsigned int", "long long", "float", "double"]
                .iter()
                .any(|ty| own["type"] == *ty)
        };
        for variable in chart["variables"].as_array().unwrap().iter().filter(is_number) {
            let lines = variable["lines"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|own| own.get("where").is_some());
            choices.extend(lines.map(|own| {
                (own["line"].as_u64().unwrap(), variable["name"].as_str().unwrap().to_owned())
            }));
        }
    }
    random.shuffle(&mut choices);
    choices.truncate(6);
    let trace = |(line, variable): (u64, String)| {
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
        let [with, without] = [true, false].map(|own| debug(own, &[&program], &commands));
        let hits = |run: &Run| {
            let hit = |own: Value| {
                json!([own["breakpoint"], own["thread"], own["variables"]]).to_string()
            };
            let mut all = Vec::from_iter(run.all("trace").into_iter().map(hit));
            all.sort();
            all
        };
        assert_eq!(hits(&with), hits(&without), "{name} {flags}: {commands:#?}");
        let alone = Run::of(&mut Command::new(&program)).stdout;
        let memory = alone.lines().find(|own| own.starts_with("memory ")).unwrap();
        assert!(
            (with.stdout.clone() + &with.stderr).contains(memory),
            "{name} {flags}: {commands:#?}"
        );
        guards += guarded(&with);
    }
    assert!(guards >= 3, "only {guards} traces had a guard");
}
