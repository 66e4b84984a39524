//! An editor's session with a live kernel.

use crate::support::*;

/// Block 1, thread 37.
const ME: i64 = 64 + 37;

pub fn a_client_steps_a_kernel() {
    let line_of = |code| line_of("net.cu", code);
    let break_at = |editor: &mut Client, breakpoints| {
        editor.set_breakpoints("net.cu", breakpoints).get("id").cloned()
    };
    let folders = [source("net.cu").with_file_name("")];
    let mut editor =
        Client::launch(json!({"program": build("net.cu", DEBUG), "sourceDirs": folders}));
    editor.event("initialized");
    // The condition makes sure that the warp which gets the focus has come this far.
    let first = json!([{"line": line_of("int early"), "condition": "block 1 thread 32"}]);
    let id = break_at(&mut editor, first);
    let stop = editor.stop_after("configurationDone", json!({}));
    assert_eq!(stop["hitBreakpointIds"], json!([id]), "{stop}");
    assert_eq!(editor.frame()["name"], "propagate");
    assert_eq!(editor.local("me"), "96");
    break_at(&mut editor, json!([]));

    editor.stop_after("warpdbg/focus", json!({"to": "block 1 thread 37"}));
    let threads = editor.request("threads", json!({}))["threads"].take();
    assert_eq!(threads[0]["name"], "block (1,0,0) thread (37,0,0)");
    assert!(threads[1]["name"].as_str().unwrap().starts_with("Host"), "{threads}");
    assert_eq!(editor.local("me"), ME.to_string());
    assert!(editor.local("early").starts_with("<dead: not assigned"));

    assert_eq!(editor.stop_after("next", json!({}))["reason"], "step");
    assert_eq!(editor.frame()["line"], line_of("int mid"));
    assert_eq!(editor.local("early"), (3 * ME + 1000).to_string());
    let across = editor.variable("Warp", "early");
    let lanes = editor.children(&across);
    for (lane, me) in (96..128).enumerate() {
        assert_eq!(lanes[lane]["value"], (3 * me + 1000).to_string());
    }

    editor.stop_after("stepBack", json!({}));
    assert_eq!(editor.frame()["line"], line_of("int early"));
    assert!(editor.local("early").starts_with("<dead: not assigned"));
    editor.stop_after("next", json!({}));

    let locals = editor.scope("Locals")["variablesReference"].take();
    let set = json!({"variablesReference": locals, "name": "early", "value": "2000"});
    assert_eq!(editor.request("setVariable", set)["value"], "2000");
    editor.stop_after("next", json!({}));
    assert_eq!(editor.local("mid"), "2007");

    let call =
        json!([{"line": line_of("sum += scale"), "condition": "block 1 thread 37 if i == 1"}]);
    break_at(&mut editor, call);
    editor.stop_after("continue", json!({}));
    break_at(&mut editor, json!([]));
    editor.stop_after("stepIn", json!({}));
    assert_eq!(editor.frame()["name"], "scale");
    editor.stop_after("stepOut", json!({}));
    assert_eq!(editor.frame()["name"], "propagate");
    assert_eq!(editor.local("me"), ME.to_string());

    editor.request("continue", json!({"threadId": editor.thread}));
    assert_eq!(editor.event("exited")["exitCode"], 0);
    assert!(editor.output.contains("status no error"), "{}", editor.output);
    editor.request("disconnect", json!({}));
}

pub fn stops_at_launches_and_failed_calls() {
    let mut editor =
        Client::launch(json!({"program": build("net.cu", DEBUG), "breakOnLaunch": true}));
    editor.event("initialized");
    let set = editor.set_breakpoints("net.cu", json!([{"line": line_of("net.cu", "float g =")}]));
    assert_eq!(set["reason"], "pending");
    editor.request("configurationDone", json!({}));
    let changed = editor.event("breakpoint")["breakpoint"].take();
    assert_eq!(json!([changed["id"], changed["verified"]]), json!([set["id"], true]));
    editor.stopped();
    assert_eq!(editor.frame()["name"], "propagate");
    assert_eq!(editor.stop_after("continue", json!({}))["hitBreakpointIds"], json!([set["id"]]));
    drop(editor);

    let program = build("bugs.cu", OPTIMISED);
    let mut editor =
        Client::launch(json!({"program": program, "args": ["launch"], "onAPIError": "stop"}));
    editor.event("initialized");
    let stop = editor.stop_after("configurationDone", json!({}));
    let call = format!("cudaLaunchKernel at {}", location("bugs.cu", "// bug-launch"));
    assert!(stop["reason"] == "exception" && stop["text"].to_string().contains(&call), "{stop}");
}
