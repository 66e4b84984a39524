//! Stepping one thread, going back, and recording.

use crate::control::at;
use crate::control::stepping::route;
use crate::support::*;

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
        screen.shows("not running").shows("np->links").press("b").shows("Breakpoint 1");
        screen.press("r").shows("block (0,0,0) thread (0,0,0)");
        screen.press(":focus block 1 thread 37\r").shows("thread (37,0,0) warp 1 lane 5");
        screen.press("b");
        for line in &route()[1..] {
            screen.press("n").shows(&format!("{line} ▶")).shows("block (1,0,0) thread (37,0,0)");
            for (name, value) in net::propagate(101, *line).as_object().unwrap() {
                let shown = match value {
                    _ if ["sum", "i", "w"].contains(&name.as_str()) => continue,
                    Value::Array(_) | Value::Object(_) => continue,
                    Value::Null => format!("dead {name} not assigned"),
                    _ => format!(" {name} {value} "),
                };
                let unmarked = || screen.text().replace(['*', '▸'], "").replace("  ", " ");
                let is_there = eventually(|| unmarked().contains(&shown).then_some(())).is_some();
                assert!(is_there, "no '{shown}' in:\n{}", screen.text());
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
    let thread = ["--at", &at("int me ="), "--block=1", "--thread=37"];
    run(&[&["record", "-o", text(&recorded)], &thread[..], &[&program]].concat()).expect_status(0);
    let looks = [vec!["locals"], ["step", "locals"].repeat(36)].concat();
    let start = format!("tbreak {} block 1 thread 37", at("int me ="));
    let save = format!("save {}", saved.display());
    let live = batch(&[&program], &[&[start.as_str(), "run"], &looks[..], &[&save]].concat())
        .expect_status(0)
        .all("locals");
    // What other warps have put into shared memory before the barrier depends on their timing.
    let steady = |mut locals: serde_json::Value| {
        if locals["line"].as_u64() <= Some(line_of("net.cu", "__syncthreads")) {
            locals["variables"].as_array_mut().unwrap().retain(|local| local["name"] != "tile");
        }
        locals
    };
    let replay = |file| batch(&["--replay", text(file)], &looks).expect_status(0).all("locals");
    assert_eq!(replay(&saved), live);
    for (replayed, live) in replay(&recorded).into_iter().zip(live) {
        assert_eq!(steady(replayed), steady(live));
    }
    assert!(recorded.metadata().unwrap().len() < 200_000);
}

fn the_demo_runs_live() {
    let mut screen = Terminal::start(&["demo"]);
    screen.shows("breakpoint 1").shows("◐ spilled me 37").shows("○ dead peak").shows("● live");
    screen.press("n").shows("peak *37").press("q");
    assert_eq!(screen.exit_status(), 0);
    run(&["doctor"]).expect_status(0);
}

fn a_thousand_steps_stay_right_and_small() {
    let start = format!("tbreak {} thread 3", location("loop.cu", "// added"));
    // The shell that cuda-gdb starts is a child of a child of warpdbg.
    let memory = "gdb shell grep VmRSS /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status >>";
    let log = scratch().join("memory");
    let measure = format!("{memory} {}", log.display());
    let commands =
        [&start, "run", "next 100", &measure, "next 900", &measure, "print i", "print sum"];
    let run = batch(&[&build("loop.cu", DEBUG), "1"], &commands).expect_status(0);
    // A turn of the loop takes five steps.
    assert_eq!(run.printed(), json!([200, (0..200).sum::<u32>()]));
    let log = std::fs::read_to_string(log).unwrap();
    let kibibytes: Vec<u64> = log.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    // History keeps a few kilobytes of each stop.
    assert!(kibibytes[1] < kibibytes[0] + 900 * 10, "{log}");
}
