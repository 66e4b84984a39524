//! Stepping one thread, going back, and recording.

use crate::control::at;
use crate::control::stepping::route;
use crate::support::needs::{DEBUG, SPILL, build, scratch};
use crate::support::pty::Terminal;
use crate::support::{batch, line_of, net, run, text};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        net_steps_in_the_screen,
        a_replay_gives_the_same_locals_as_the_live_run,
        the_demo_runs_live,
        a_thousand_steps_stay_right_and_small,
    ]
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
