//! The screen and an editor, on the demo's kernel. Neither needs the toolkit.

use crate::support::dap_client::Client;
use crate::support::pty::Terminal;
use crate::support::{binary, line_of, named, source};
use serde_json::{Value, json};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[]; the_demo_goes_anywhere_without_a_gpu, an_editor_steps_both_ways]
}

fn the_demo_goes_anywhere_without_a_gpu() {
    let mut screen = Terminal::start_with((100, 30), &[("CUDA_VISIBLE_DEVICES", "-1")], &["demo"]);
    screen
        .shows("running on the CPU")
        .shows("◆ recomputed me 37")
        .shows("○ dead peak not assigned");
    screen.press("n").shows("◆ recomputed peak *37").press("N").shows("○ dead peak *not assigned");
    screen.press(":focus block 3 thread 30\r").shows("◆ recomputed me 126").press("q");
    assert_eq!(screen.exit_status(), 0);
    screen.assert_restored();
}

pub fn local(client: &mut Client, thread: &Value, name: &str) -> Value {
    let frame =
        client.request("stackTrace", json!({"threadId": thread}))["stackFrames"][0]["id"].take();
    let scope =
        named(&client.request("scopes", json!({"frameId": frame}))["scopes"], "Locals").clone();
    let variables =
        client.request("variables", json!({"variablesReference": scope["variablesReference"]}));
    named(&variables["variables"], name)["value"].clone()
}

fn an_editor_steps_both_ways() {
    let (mut client, demo) = (Client::start(&binary()), source("demo.cu"));
    client.request("initialize", json!({"adapterID": "warpdbg"}));
    let launch = json!({
        "program": "demo.ptx", "cwd": demo.parent(), "sourceDirs": ["."], "kernel": "score", "cpu": true,
        "grid": [4], "block": 32, "args": "count:256 zeros:128", "stopAtEntry": true,
    });
    client.request("launch", launch);
    let wanted =
        json!([{"line": line_of("demo.cu", "float sample ="), "condition": "me == 70 && i == 1"}]);
    let set =
        client.request("setBreakpoints", json!({"source": {"path": demo}, "breakpoints": wanted}));
    assert_eq!(set["breakpoints"][0]["verified"], true);
    client.request("configurationDone", json!({}));
    let thread = client.event("stopped")["threadId"].take();
    for (command, total) in [("continue", 70 + 40), ("next", 110), ("next", 150), ("stepBack", 110)]
    {
        client.request(command, json!({"threadId": thread}));
        client.event("stopped");
        assert!(
            local(&mut client, &thread, "total").as_str().unwrap().starts_with(&total.to_string()),
            "{command}"
        );
    }
    client.request("continue", json!({"threadId": thread}));
    assert_eq!(client.event("exited")["exitCode"], 0);
    client.request("disconnect", json!({}));
}
