//! Transcripts with the agent on.

use crate::Script;
use crate::support::*;

/// A shell that starts its arguments as a child, and outlives that.
const PARENT: [&str; 4] = ["sh", "-c", "\"$@\"; true", "sh"];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![&[Need::Tool("cc"), Need::Tool("cuda-gdb")]; the_agents_log_is_played_as_it_stood_at_each_stop];
    all.extend(crate::trials![&[]; the_agent_stops_in_one_launch, the_agent_stops_in_one_launch_of_a_child]);
    all
}

/// Records the fake driver's client under the real cuda-gdb, alone and as a child, and plays that.
fn the_agents_log_is_played_as_it_stood_at_each_stop() {
    let after_launch = line_of("fake_client.c", "cuMemFree_v2(scratch)");
    let [second, fourth] =
        [2, 4].map(|number| format!("break fake_client.c:{after_launch} launch {number}"));
    let commands =
        [&second, &fourth, "run", "launches", "continue", "launches", "continue", "launches"];
    let script = Script { has_agent: true, commands: &commands };
    let transcript = scratch().join("fake.tar.xz");
    for wrapper in [&[][..], &PARENT] {
        let recorded =
            script.record(&[wrapper, &[&FAKE_CLIENT, "repeat", "5"]].concat(), &transcript);
        let played = script.play(&transcript).expect_status(0);
        assert_eq!(
            column(&played.list("launches"), "total"),
            json!([2, 4, 5]),
            "{}",
            played.stdout
        );
        for kind in ["stopped", "launches", "exited"] {
            assert_eq!(played.all(kind), recorded.all(kind));
        }
    }
}

/// `relaunch.cu 5` gives `tick` the number of its launch, and launches `tock` after each odd one.
fn assert_stops_in_third_launch(wrapper: &[&str]) {
    let commands = ["tbreak tick launch 3", "run", "print turn", "launches", "continue"];
    let script = Script { has_agent: true, commands: &commands };
    let run = script.on_sample(wrapper, "relaunch.cu", DEBUG, &["5"]).expect_status(0);
    assert_eq!(run.value(), 3);
    // The host may have made more launches before the GPU stopped.
    let launches = rows(&run.one("launches")["launches"], "kernel number grid_dim.0");
    let earliest = json!([["tick", 1, 4], ["tock", 1, 1], ["tick", 2, 4], ["tick", 3, 4]]);
    assert!(items(&launches).starts_with(items(&earliest)), "{launches}");
    assert_eq!(run.one("exited")["status"], 0);
}

fn the_agent_stops_in_one_launch() {
    assert_stops_in_third_launch(&[]);
}

fn the_agent_stops_in_one_launch_of_a_child() {
    assert_stops_in_third_launch(&PARENT);
}
