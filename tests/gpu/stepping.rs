//! Stepping one thread, going back, and recording.

use crate::support::needs::{DEBUG, SPILL, build, scratch};
use crate::support::pty::Terminal;
use crate::support::{Run, assert_locals, batch, line_of, named, net, run, text};
use serde_json::json;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        net_steps_with_right_values,
        net_steps_in_the_screen,
        calls_are_entered_and_left,
        a_step_stays_on_its_thread_in_a_diverged_warp,
        variables_can_be_set_and_history_shows_the_past,
        a_replay_gives_the_same_locals_as_the_live_run,
        the_demo_runs_live,
        a_thousand_steps_stay_right_and_small,
    ]
}

fn at(text: &str) -> String {
    format!("net.cu:{}", line_of("net.cu", text))
}

/// The lines that block 1, thread 37 stops on, up to the last statement.
fn route() -> Vec<u64> {
    let line = |text| line_of("net.cu", text);
    let turn = [line("float w ="), line("sum += scale"), line("i < l.count")];
    let end = ["bool odd", "int late", "if (odd)", "sum += 1.f", "out[me] = sum"].map(line);
    (line("int me =")..=line("i < l.count")).chain(turn.repeat(3)).chain(end).collect()
}

fn net_steps_with_right_values() {
    for flags in [DEBUG, SPILL] {
        let start = format!("tbreak {} block 1 thread 37", at("int me ="));
        let mut commands = vec![start.as_str(), "run", "locals"];
        commands.extend(["next", "locals"].repeat(route().len() - 1));
        let all = batch(&[&build("net.cu", flags)], &commands).expect_status(0).all("locals");
        assert_eq!(
            all.iter().map(|locals| locals["line"].as_u64().unwrap()).collect::<Vec<_>>(),
            route()
        );
        let (mut turn, mut sum) = (0, 0.0);
        for locals in &all {
            assert_eq!(
                (&locals["block"], &locals["thread"]),
                (&json!([1, 0, 0]), &json!([37, 0, 0]))
            );
            let line = locals["line"].as_u64().unwrap();
            let (mut expected, weight) = (net::propagate(101, line), 5.0 + f64::from(turn) / 4.0);
            if line < line_of("net.cu", "bool odd") && turn > 0 {
                expected["sum"] = net::real(sum);
            }
            if expected.get("i").is_some() {
                expected["i"] = json!(turn);
            }
            if line == line_of("net.cu", "sum += scale") {
                expected["w"] = net::real(weight);
                (turn, sum) = (turn + 1, sum + weight * f64::from(turn + 1));
            }
            assert_locals(locals, &expected);
        }
        assert_eq!(
            all.iter().any(|locals| named(&locals["variables"], "early")["state"] == "spilled"),
            flags == SPILL
        );
    }
}

fn net_steps_in_the_screen() {
    for flags in [DEBUG, SPILL] {
        let mut screen = Terminal::start_with((140, 40), &[], &[&build("net.cu", flags)]);
        screen
            .shows("not running")
            .press("b")
            .shows("Breakpoint 1")
            .press("r")
            .shows("block (0,0,0) thread (0,0,0)");
        screen
            .press(":focus block 1 thread 37\r")
            .shows("thread (37,0,0) warp 1 lane 5")
            .press("b");
        for line in &route()[1..] {
            screen.press("n").shows(&format!("{line} ▶")).shows("block (1,0,0) thread (37,0,0)");
            let mut expected = net::propagate(101, *line);
            for (name, value) in expected
                .as_object_mut()
                .unwrap()
                .iter()
                .filter(|(name, _)| !["sum", "i", "w"].contains(&name.as_str()))
            {
                let shown = if value.is_null() {
                    format!("dead {name} not assigned")
                } else {
                    format!(" {name} {value} ")
                };
                let is_there = || {
                    screen
                        .text()
                        .replace(['*', '▸'], "")
                        .replace("  ", " ")
                        .contains(&shown)
                        .then_some(())
                };
                assert!(
                    value.is_array()
                        || value.is_object()
                        || crate::support::pty::eventually(is_there).is_some(),
                    "no '{shown}' in:\n{}",
                    screen.text()
                );
            }
        }
        screen.shows("sum *33").press("c").shows("│ status no error").press("q");
        assert_eq!(screen.exit_status(), 0);
        screen.assert_restored();
    }
}

fn stops(run: &Run) -> Vec<(String, u64)> {
    run.all("stopped")
        .iter()
        .map(|stop| (stop["function"].as_str().unwrap().to_owned(), stop["line"].as_u64().unwrap()))
        .collect()
}

fn calls_are_entered_and_left() {
    let (start, until) = (
        format!("tbreak {} block 2 thread 9", at("sum += scale")),
        format!("until {}", at("int late")),
    );
    let commands = [
        &start, "run", "step", "next", "up", "print me", "down", "finish", &until, "step",
        "finish", "stepi", "next 9",
    ];
    let found = batch(&[&build("net.cu", DEBUG)], &commands).expect_status(0);
    let expected = [
        ("propagate", "sum += scale"),
        ("scale", "float g ="),
        ("scale", "float r ="),
        ("propagate", "sum += scale"),
        ("propagate", "int late"),
        ("twice", "int d ="),
        ("propagate", "int late"),
        ("propagate", "int late"),
    ];
    assert_eq!(
        stops(&found)[..8],
        expected.map(|(function, text)| (function.to_owned(), line_of("net.cu", text)))
    );
    assert_eq!(found.one("print")["variable"]["value"], 137);
    assert!(
        found.all("stopped")[..8]
            .iter()
            .all(|stop| stop["thread"][0] == 9 && stop["block"][0] == 2)
    );
    assert!(found.stdout.contains("block (2,0,0) thread (9,0,0) has exited"), "{}", found.stdout);
}

fn a_step_stays_on_its_thread_in_a_diverged_warp() {
    let line = |mark| line_of("diverge.cu", mark);
    for (thread, branch, result) in [(3, "// odd", 21 + 1000), (4, "// even", 34 + 2000)] {
        let start = format!("tbreak diverge.cu:{} block 1 thread {thread}", line("// leave"));
        let commands = [
            &start,
            "run",
            "next 3",
            "step 3",
            "backtrace",
            "frame 1",
            "finish",
            "next 2",
            "print result",
            "lanes square",
            "focus thread 7",
        ];
        let found = batch(&[&build("diverge.cu", DEBUG)], &commands);
        let (entry, lines) = (
            line("// fibonacci-entry"),
            stops(&found).into_iter().map(|(_, line)| line).collect::<Vec<_>>(),
        );
        let expected = [
            line("// leave"),
            line("// after-leave"),
            line("// split"),
            line(branch),
            entry,
            entry + 1,
            entry,
            line(branch),
            line(branch) + 1,
            line("// joined"),
        ];
        assert_eq!(lines, expected);
        assert!(
            found
                .all("stopped")
                .iter()
                .all(|stop| stop["thread"][0] == thread && stop["block"][0] == 1)
        );
        assert_eq!(found.one("backtrace")["frames"].as_array().unwrap().len(), 3);
        assert_eq!(found.one("print")["variable"]["value"], result);
        for (index, lane) in (0..).zip(found.one("lanes")["lanes"].as_array().unwrap()) {
            assert_eq!(lane["value"], json!((index % 8 != 7).then_some(index * index)), "{lane}");
        }
        found.expect_error(2, "thread (7,0,0) has exited");
    }
}

fn variables_can_be_set_and_history_shows_the_past() {
    for flags in [DEBUG, SPILL] {
        let start = format!("tbreak {} block 1 thread 37", at("int mid"));
        let commands = [
            &start,
            "run",
            "set var early = 50",
            "next 5",
            "print mid",
            "set var wide = wide * 2",
            "set var hist[1] = me + 7",
            "next",
            "print wide + hist[1]",
            "history mid",
            "back 6",
            "print mid",
            "lanes me",
            "set var me = 1",
        ];
        let found = batch(&[&build("net.cu", flags)], &commands);
        let values: Vec<_> = found
            .all("print")
            .iter()
            .map(|print| crate::support::plain(&print["variable"]))
            .collect();
        assert_eq!(json!(values), json!([50, 57, 101, 108, 209, null]));
        let changes = &found.one("history")["changes"];
        assert_eq!((&changes[0]["state"], &changes[1]["value"]), (&json!("dead"), &json!(57)));
        assert_eq!(found.one("lanes")["lanes"][31]["value"], 127);
        found.expect_error(2, "needs a live program");
    }
}

fn a_replay_gives_the_same_locals_as_the_live_run() {
    let (program, recorded, saved) =
        (build("net.cu", SPILL), scratch().join("run.wdr"), scratch().join("saved.wdr"));
    run(&[
        "record",
        "-o",
        text(&recorded),
        "--at",
        &at("int me ="),
        "--block",
        "1",
        "--thread",
        "37",
        "--",
        &program,
    ])
    .expect_status(0);
    let looks = [vec!["locals"], ["step", "locals"].repeat(36)].concat();
    let (start, save) = (
        format!("tbreak {} block 1 thread 37", at("int me =")),
        format!("save {}", saved.display()),
    );
    let live = batch(&[&program], &[&[start.as_str(), "run"], &looks[..], &[&save]].concat())
        .expect_status(0)
        .all("locals");
    // What other warps have put into shared memory before the barrier depends on their timing.
    let steady = |mut locals: serde_json::Value| {
        if locals["line"].as_u64() <= Some(line_of("net.cu", "__syncthreads")) {
            locals["variables"]
                .as_array_mut()
                .unwrap()
                .retain(|variable| variable["name"] != "tile");
        }
        locals
    };
    let replay = |file| batch(&["--replay", text(file)], &looks).expect_status(0).all("locals");
    assert_eq!(replay(&saved), live);
    replay(&recorded)
        .into_iter()
        .zip(live)
        .for_each(|(replayed, live)| assert_eq!(steady(replayed), steady(live)));
    assert!(recorded.metadata().unwrap().len() < 200_000);
}

fn the_demo_runs_live() {
    let mut screen = Terminal::start(&["demo"]);
    screen
        .shows("breakpoint 1")
        .shows("◐ spilled me 37")
        .shows("○ dead peak")
        .shows("● live")
        .press("n")
        .shows("peak *37")
        .press("q");
    assert_eq!(screen.exit_status(), 0);
    run(&["doctor"]).expect_status(0);
}

fn a_thousand_steps_stay_right_and_small() {
    let start = format!("tbreak loop.cu:{} thread 3", line_of("loop.cu", "// added"));
    // The shell that cuda-gdb starts is a child of a child of warpdbg.
    let memory = "gdb shell grep VmRSS /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status >>";
    let log = scratch().join("memory");
    let measure = format!("{memory} {}", log.display());
    let commands =
        [&start, "run", "next 100", &measure, "next 900", &measure, "print i", "print sum"];
    let found = batch(&[&build("loop.cu", DEBUG), "1"], &commands).expect_status(0);
    // A turn of the loop takes five steps.
    let values: Vec<_> =
        found.all("print").iter().map(|print| print["variable"]["value"].clone()).collect();
    assert_eq!(values, [200, (0..200).sum()]);
    let log = std::fs::read_to_string(log).unwrap();
    let kibibytes: Vec<u64> = log.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    // History keeps a few kilobytes of each stop.
    assert!(kibibytes[1] < kibibytes[0] + 900 * 10, "{log}");
}
