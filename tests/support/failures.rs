//! The right answers for the buggy samples, whether they come from a dump or a live run.

use super::*;

/// Each sample, with a failure that it can cause in a kernel.
pub const ON_THE_GPU: [(&str, &str); 8] = [
    ("crash", "store"),
    ("crash", "assert"),
    ("crash", "hang"),
    ("bugs", "misaligned"),
    ("bugs", "shared"),
    ("bugs", "local"),
    ("bugs", "overflow"),
    ("bugs", "null"),
];

fn address(text: &Value) -> i64 {
    i64::from_str_radix(text.as_str().unwrap().trim_start_matches("0x"), 16).unwrap()
}

#[track_caller]
fn assert_blame(report: &Value, cause: &str, line: u64, (block, thread): (u32, u32)) {
    assert_eq!((&report["cause"], &report["line"]), (&json!(cause), &json!(line)), "{report}");
    let expected = json!([[[block, 0, 0], [thread, 0, 0]]]);
    assert_eq!(rows(&report["culprits"], "block thread"), expected, "{report}");
}

#[track_caller]
pub fn assert_explained(failure: &str, report: &Value) {
    let crash = |text| line_of("crash.cu", text);
    let bugs = || line_of("bugs.cu", &format!("// bug-{failure}"));
    match failure {
        "store" => {
            assert_blame(report, "illegal-address", crash("void bump"), (1, 6));
            let frames =
                json!([["bump", crash("void bump")], ["scatter", crash("bump(cells, at)")]]);
            assert_eq!(rows(&report["frames"], "function line"), frames);
            let cells = address(&named(&report["arguments"], "cells")["value"]);
            let culprit = &report["culprits"][0];
            assert_eq!(address(&culprit["address"]), cells - 70 * (1 << 25) * 4);
            assert_eq!(culprit["nearest"]["element"], -70_i64 << 25);
            assert_eq!(named(&report["arguments"], "stride")["value"], 1 << 25);
        }
        "assert" => {
            assert_blame(report, "assert", crash("assert(slot"), (3, 8));
            assert_eq!(report["kernel"], "bounded");
            assert_eq!(named(&report["arguments"], "limit")["value"], 16);
        }
        "hang" => {
            let [barrier, poll] = ["__syncthreads", "while (!*ready)"].map(crash);
            let groups = json!([[128, barrier, "barrier"], [64, poll, null]]);
            assert_eq!(rows(&report["groups"], "count line waiting"), groups);
            assert_eq!(report["cause"], "hang");
        }
        "misaligned" => {
            assert_blame(report, "misaligned-address", bugs(), (0, 5));
            let bytes = address(&named(&report["arguments"], "bytes")["value"]);
            assert_eq!(address(&report["culprits"][0]["address"]), bytes + 4 * 5 + 1, "{report}");
        }
        "shared" => assert_blame(report, "illegal-address", bugs(), (0, 9)),
        // With -G, the warp runs on past a wild local store, and overwrites its address.
        "local" if report["culprits"] == json!([]) => {
            assert_has(report, json!({"cause": "illegal-address", "line": bugs()}));
            assert_says(&report["notes"], "cannot be told");
        }
        "local" => assert_blame(report, "illegal-address", bugs(), (0, 11)),
        "null" => {
            assert_blame(report, "illegal-address", bugs(), (0, 7));
            let culprit = &report["culprits"][0];
            let expected = if culprit["partial_address"] == true { 0 } else { 4 * 7 };
            assert_eq!(address(&culprit["address"]), expected, "{report}");
        }
        "overrun" => assert_blame(report, "illegal-address", bugs(), (0, 31)),
        "overflow" => {
            assert_has(report, json!({"cause": "stack-overflow", "culprits.0.thread": [2, 0, 0]}));
            let frames = items(&report["frames"]);
            let (kernel, called) = frames.split_last().unwrap();
            let is_recursion = called.iter().all(|frame| frame["function"] == "descend");
            assert!(called.len() > 5 && is_recursion, "{report}");
            assert_eq!(kernel["function"], "overflow");
        }
        _ => {
            assert_has(report, json!({"cause": "api-error", "line": bugs()}));
            let leak = line_of("bugs.cu", "// leak");
            let leaked = format!("\"line\":{leak},\"count\":3,\"bytes\":{}", 3 << 28);
            let (call, detail) = match failure {
                "launch" => ("cudaLaunchKernel", "2048"),
                "symbol" => ("cudaMemcpyToSymbol", "16 bytes to offset 8 of table"),
                _ => ("cudaMalloc", &*leaked),
            };
            assert!(
                report["api"]["call"] == call && report.to_string().contains(detail),
                "{report}"
            );
        }
    }
}

/// Returns the block, the thread, the pointer and the element of each culprit in a report.
pub fn culprits(report: &Value) -> Value {
    rows(&report["culprits"], "block.0 thread.0 nearest.name nearest.element")
}

/// Faults whose guilty threads are hard to tell, each with its program.
pub const HARD_CASES: [(&str, &str); 12] = [
    ("failures", "assert"),
    ("failures", "cluster"),
    ("failures", "deep"),
    ("failures", "hostptr"),
    ("failures", "smem"),
    ("failures", "stale"),
    ("failures", "trap"),
    ("copies", "global"),
    ("copies", "shared"),
    ("copies", "misaligned"),
    ("copies", "askew"),
    ("copies", "distant"),
];

/// Returns the block and the thread of each culprit in a report, in order.
pub fn guilty_threads(report: &Value) -> Vec<(u64, u64)> {
    let thread = |c: &Value| c["block"][0].as_u64().zip(c["thread"][0].as_u64()).unwrap();
    let mut all: Vec<_> = items(&report["culprits"]).iter().map(thread).collect();
    all.sort_unstable();
    all
}

/// Checks that no innocent thread is named, and that the answer says so where a guilty one is left
/// out.
#[track_caller]
pub fn assert_hard_case(case: &str, report: &Value) {
    let failures = |mark| line_of("failures.cu", mark);
    let copies = |mark| line_of("copies.cu", mark);
    let (cause, line, block, threads, words) = match case {
        "assert" => ("assert", failures("@assert"), 0, 128..256, ""),
        "cluster" => {
            ("illegal-address", failures("@cluster"), 1, 0..32, "block (0,0,0) has exited")
        }
        "deep" => ("illegal-address", failures("@deep0"), 1, 13..14, ""),
        "hostptr" | "stale" => {
            // Only the agent knows which of the two it is.
            let words = match (report["pointers"].is_array(), case) {
                (false, _) => "at src",
                (true, "hostptr") => "src points to host memory",
                (true, _) => "src points to 4194304 bytes freed",
            };
            ("illegal-address", failures("@twice"), 0, 0..64, words)
        }
        "smem" => ("illegal-address", failures("@smem"), 0, 32..128, "2048 bytes"),
        "trap" => ("trap", failures("@trap0"), 1, 43..44, ""),
        "global" => ("illegal-address", copies("// copy"), 0, 37..38, ""),
        "shared" => ("illegal-address", copies("// copy"), 0, 38..39, "1024 bytes"),
        "misaligned" => ("misaligned-address", copies("// copy"), 0, 39..40, ""),
        "askew" => ("misaligned-address", copies("// copy"), 0, 40..41, ""),
        "distant" => ("illegal-address", copies("// store"), 0, 41..42, "256 bytes"),
        _ => panic!("no case {case}"),
    };
    assert_eq!(json!([report["cause"], report["line"]]), json!([cause, line]), "{report}");
    let (named, notes) = (guilty_threads(report), report["notes"].to_string());
    let guilty: Vec<_> = threads.map(|thread| (block, thread)).collect();
    let is_hedged =
        guilty.len() > 1 && (notes.contains("More threads") || notes.contains("cannot be told"));
    assert!(named.iter().all(|thread| guilty.contains(thread)), "{report}");
    assert!((named == guilty || is_hedged) && notes.contains(words), "{report}");

    let offset = &report["culprits"][0]["nearest"]["offset"];
    match case {
        "trap" => assert_eq!(items(&report["frames"]).last().unwrap()["line"], failures("@trap2")),
        "shared" => assert_eq!(offset, 16 * 38 + (1 << 16)),
        "misaligned" => assert_eq!(offset, 16 * 39 + 4),
        "askew" => assert_eq!(offset, 16 * 40 + 4),
        "distant" => assert_eq!(offset, 4 << 22),
        _ => {}
    }
}
