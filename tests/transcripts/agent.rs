//! Transcripts with the agent on.

use crate::Script;
use crate::support::*;

/// A shell that starts its arguments as a child, and outlives that.
const PARENT: [&str; 4] = ["sh", "-c", "\"$@\"; true", "sh"];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("cc"), Need::Tool("cuda-gdb")]; the_agents_log_is_played_as_it_stood_at_each_stop]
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
