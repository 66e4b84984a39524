//! An editor's session with a live kernel.

use crate::support::dap_client::Client;
use crate::support::needs::{DEBUG, OPTIMISED, build};
use crate::support::{binary, line_of, source};
use serde_json::{Value, json};
use std::path::Path;

/// Block 1, thread 37.
const ME: i64 = 64 + 37;

struct Editor {
    client: Client,
    thread: Value,
}

impl Editor {
    fn stop_after(&mut self, command: &str, mut arguments: Value) -> Value {
        arguments["threadId"] = self.thread.clone();
        self.client.request(command, arguments);
        let stop = self.client.event("stopped");
        self.thread = stop["threadId"].clone();
        stop
    }

    fn frame(&mut self) -> Value {
        self.client.request("stackTrace", json!({"threadId": self.thread}))["stackFrames"][0].take()
    }

    fn scope(&mut self, name: &str) -> Value {
        let frame = self.frame();
        named(&self.client.request("scopes", json!({"frameId": frame["id"]}))["scopes"], name)
    }

    fn children(&mut self, of: &Value) -> Value {
        let arguments = json!({"variablesReference": of["variablesReference"]});
        self.client.request("variables", arguments)["variables"].take()
    }

    fn variable(&mut self, scope: &str, name: &str) -> Value {
        let scope = self.scope(scope);
        named(&self.children(&scope), name)
    }

    fn local(&mut self, name: &str) -> String {
        self.variable("Locals", name)["value"].as_str().unwrap().to_owned()
    }
}

fn named(rows: &Value, name: &str) -> Value {
    let row = rows.as_array().unwrap().iter().find(|row| row["name"] == name);
    row.unwrap_or_else(|| panic!("no {name} in {rows}")).clone()
}

/// `net_program` is `net_source`, which is kernels/samples/net.cu, built with `-g -G`.
pub fn steps_a_kernel(warpdbg: &Path, net_program: &Path, net_source: &Path) {
    let source = std::path::absolute(net_source).unwrap();
    let text = std::fs::read_to_string(&source).unwrap();
    let line_of = |code: &str| text.lines().position(|line| line.contains(code)).unwrap() + 1;
    let break_at = |editor: &mut Editor, breakpoints: Value| {
        let arguments = json!({"source": {"path": source}, "breakpoints": breakpoints});
        editor.client.request("setBreakpoints", arguments)["breakpoints"][0]["id"].clone()
    };

    let mut editor = Editor { client: Client::start(warpdbg), thread: Value::Null };
    editor.client.request("initialize", json!({"adapterID": "warpdbg"}));
    editor
        .client
        .request("launch", json!({"program": net_program, "sourceDirs": [source.parent()]}));
    editor.client.event("initialized");
    // The condition makes sure that the warp which gets the focus has come this far.
    let first = json!([{"line": line_of("int early"), "condition": "block 1 thread 32"}]);
    let id = break_at(&mut editor, first);
    let stop = editor.stop_after("configurationDone", json!({}));
    assert_eq!(stop["hitBreakpointIds"], json!([id]), "{stop}");
    assert_eq!(editor.frame()["name"], "propagate");
    assert_eq!(editor.local("me"), "96");
    break_at(&mut editor, json!([]));

    editor.stop_after("warpdbg/focus", json!({"to": "block 1 thread 37"}));
    let threads = editor.client.request("threads", json!({}))["threads"].take();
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
    assert_eq!(editor.client.request("setVariable", set)["value"], "2000");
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

    editor.client.request("continue", json!({"threadId": editor.thread}));
    assert_eq!(editor.client.event("exited")["exitCode"], 0);
    assert!(editor.client.output.contains("status no error"), "{}", editor.client.output);
    editor.client.request("disconnect", json!({}));
}

pub fn stops_at_launches_and_failed_calls() {
    let open = |attributes: Value| {
        let mut editor = Editor { client: Client::start(&binary()), thread: Value::Null };
        editor.client.request("initialize", json!({"adapterID": "warpdbg"}));
        editor.client.request("launch", attributes);
        editor.client.event("initialized");
        editor
    };
    let mut editor = open(json!({"program": build("net.cu", DEBUG), "breakOnLaunch": true}));
    let wish = json!({"source": {"path": source("net.cu")}, "breakpoints": [{"line": line_of("net.cu", "float g =")}]});
    let set = editor.client.request("setBreakpoints", wish)["breakpoints"][0].take();
    assert_eq!(set["reason"], "pending");
    editor.client.request("configurationDone", json!({}));
    let changed = editor.client.event("breakpoint")["breakpoint"].take();
    assert_eq!(json!([changed["id"], changed["verified"]]), json!([set["id"], true]));
    editor.thread = editor.client.event("stopped")["threadId"].take();
    assert_eq!(editor.frame()["name"], "propagate");
    assert_eq!(editor.stop_after("continue", json!({}))["hitBreakpointIds"], json!([set["id"]]));
    drop(editor);

    let mut editor = open(
        json!({"program": build("bugs.cu", OPTIMISED), "args": ["launch"], "onAPIError": "stop"}),
    );
    let stop = editor.stop_after("configurationDone", json!({}));
    let call = format!("cudaLaunchKernel at bugs.cu:{}", line_of("bugs.cu", "// bug-launch"));
    assert!(stop["reason"] == "exception" && stop["text"].to_string().contains(&call), "{stop}");
}
