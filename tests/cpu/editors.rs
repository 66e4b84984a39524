//! What an editor is told, beyond single values. The expected values are the samples' arithmetic.

use crate::front_ends::editor_on_demo;
use crate::support::dap_client::Client;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![&[];
        continue_shows_each_thread_that_has_met_a_condition,
        a_restart_keeps_data_breakpoints,
        only_what_can_be_watched_has_a_data_id,
        a_buffer_is_read_in_parts_with_its_changes,
        a_clean_check_ends_its_session,
    ];
    all.extend(crate::trials![crate::NVCC; a_chosen_twin_is_shown_and_outlasts_a_restart]);
    all
}

fn stopped_in_demo(text: &str, condition: &str) -> Client {
    let mut client = editor_on_demo();
    client.set_breakpoints(
        "demo.cu",
        json!([{"line": line_of("demo.cu", text), "condition": condition}]),
    );
    client.stop_after("configurationDone", json!({}));
    client.stop_after("continue", json!({}));
    client
}

fn continue_shows_each_thread_that_has_met_a_condition() {
    let mut client = stopped_in_demo("scores[me] =", "me % 50 == 7");
    assert_eq!(
        client.variable("Locals", "me")["presentationHint"]["attributes"],
        json!(["recomputed"])
    );
    assert_eq!(client.local("me"), "7");
    for thread in ["57", "107"] {
        assert_eq!(client.stop_after("continue", json!({}))["reason"], "breakpoint");
        assert_eq!(client.local("me"), thread);
    }
    client.request("continue", json!({"threadId": client.thread}));
    assert_eq!(client.event("exited")["exitCode"], 0);
}

fn a_restart_keeps_data_breakpoints() {
    let mut client = stopped_in_demo("peak -= low", "me == 70");
    let place = client.request("dataBreakpointInfo", json!({"name": "total"}));
    client.request("setDataBreakpoints", json!({"breakpoints": [{"dataId": place["dataId"]}]}));
    client.set_breakpoints("demo.cu", json!([]));
    assert_eq!(client.stop_after("restart", json!({}))["reason"], "entry");
    assert_eq!(client.stop_after("continue", json!({}))["reason"], "data breakpoint");
    assert_eq!([client.local("me"), client.local("total")], ["70", "110"]);
}

fn only_what_can_be_watched_has_a_data_id() {
    let mut client = stopped_in_demo("scores[me] =", "me == 0");
    let mut has_id = |name| {
        client
            .request("dataBreakpointInfo", json!({"name": name}))
            .get("dataId")
            .map(Value::is_string)
    };
    assert_eq!(["total", "scores[3]"].map(&mut has_id), [Some(true); 2]);
    assert_eq!(["total + 1", "threadIdx.x", "absent"].map(has_id), [Some(false); 3]);
}

fn a_buffer_is_read_in_parts_with_its_changes() {
    let mut client = stopped_in_demo("scores[me] =", "me == 32");
    let read = json!({"view": 1, "expression": "scores", "columns": 32});
    assert_has(&client.request("warpdbg/buffer", read.clone()), json!({"rows": 4, "changes": 0}));
    client.stop_after("next", json!({}));
    assert_eq!(client.request("warpdbg/buffer", read)["changes"], 32);
    assert_eq!(client.request("warpdbg/bufferMark", json!({"view": 1, "after": 100}))["index"], 32);
    let whole = json!({"view": 1, "rows": [0, 999], "columns": [0, 999], "cells": [4, 2]});
    assert_eq!(
        client.request("warpdbg/bufferPart", whole)["marks"],
        json!(["  ", "CC", "  ", "  "])
    );
    client.request("warpdbg/buffer", json!({"view": 2, "expression": "samples", "columns": 16}));
    let part =
        client.request("warpdbg/bufferPart", json!({"view": 2, "rows": [2, 3], "columns": [5, 6]}));
    assert_eq!(part["elements"], json!([[{"name": "samples[37]", "text": "37"}]]));
    let outside = json!({"view": 2, "rows": [u64::MAX, 0], "columns": [9, 2]});
    assert_eq!(client.request("warpdbg/bufferPart", outside)["elements"], json!([]));
}

fn a_clean_check_ends_its_session() {
    let mut client = Client::launch(json!({
        "program": source("demo.ptx"), "kernel": "score", "cpu": true, "args": "count:256 zeros:128", "job": "check",
    }));
    assert_eq!(client.event("warpdbg/problems"), json!({"problems": []}));
    client.request("configurationDone", json!({}));
    assert_eq!(
        client.event("warpdbg/problems"),
        json!({"problems": [], "findings": 0, "unchecked": []})
    );
    client.event("terminated");
}

fn a_chosen_twin_is_shown_and_outlasts_a_restart() {
    let folder = source("reruns.cu").parent().unwrap().to_owned();
    let mut client =
        Client::launch(json!({"coreFile": dump("reruns_O3.relay"), "sourceDirs": [folder]}));
    client.stop_after("configurationDone", json!({}));
    assert_says(client.local("No variables"), "Twin");
    assert_eq!(client.variable("Shared memory", "tile")["evaluateName"], "shared::tile");
    let line = format!("twin {}", build("reruns.cu", DEBUG));
    client.stop_after("warpdbg/command", json!({"line": line}));
    assert_eq!(client.local("me"), "187");
    client.stop_after("restart", json!({}));
    assert_eq!(client.local("me"), "187");
}
