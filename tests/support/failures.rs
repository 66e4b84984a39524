//! The right answers for the buggy samples, whether they come from a dump or a live run.

use super::{line_of, named};
use serde_json::{Value, json};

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
fn assert_blame(found: &Value, cause: &str, line: u64, (block, thread): (u32, u32)) {
    assert_eq!((&found["cause"], &found["line"]), (&json!(cause), &json!(line)), "{found}");
    let culprits: Vec<_> = found["culprits"]
        .as_array()
        .unwrap()
        .iter()
        .map(|c| json!([c["block"], c["thread"]]))
        .collect();
    assert_eq!(culprits, [json!([[block, 0, 0], [thread, 0, 0]])], "{found}");
}

#[track_caller]
pub fn assert_explained(failure: &str, found: &Value) {
    let (crash, bugs) =
        (|text| line_of("crash.cu", text), || line_of("bugs.cu", &format!("// bug-{failure}")));
    match failure {
        "store" => {
            assert_blame(found, "illegal-address", crash("void bump"), (1, 6));
            let frames: Vec<_> = found["frames"]
                .as_array()
                .unwrap()
                .iter()
                .map(|f| json!([f["function"], f["line"]]))
                .collect();
            assert_eq!(
                frames,
                [json!(["bump", crash("void bump")]), json!(["scatter", crash("bump(cells, at)")])]
            );
            let (cells, culprit) =
                (address(&named(&found["arguments"], "cells")["value"]), &found["culprits"][0]);
            assert_eq!(address(&culprit["address"]), cells - 70 * (1 << 25) * 4);
            assert_eq!(culprit["nearest"]["element"], -70_i64 << 25);
            assert_eq!(named(&found["arguments"], "stride")["value"], 1 << 25);
        }
        "assert" => {
            assert_blame(found, "assert", crash("assert(slot"), (3, 8));
            assert_eq!(
                (&found["kernel"], &named(&found["arguments"], "limit")["value"]),
                (&json!("bounded"), &json!(16))
            );
        }
        "hang" => {
            let groups: Vec<_> = found["groups"]
                .as_array()
                .unwrap()
                .iter()
                .map(|g| json!([g["count"], g["line"], g["waiting"]]))
                .collect();
            assert_eq!(
                groups,
                [
                    json!([128, crash("__syncthreads"), "barrier"]),
                    json!([64, crash("while (!*ready)"), null])
                ]
            );
            assert_eq!(found["cause"], "hang");
        }
        "misaligned" => {
            assert_blame(found, "misaligned-address", bugs(), (0, 5));
            let bytes = address(&named(&found["arguments"], "bytes")["value"]);
            assert_eq!(address(&found["culprits"][0]["address"]), bytes + 4 * 5 + 1, "{found}");
        }
        "shared" => assert_blame(found, "illegal-address", bugs(), (0, 9)),
        // With -G, the warp runs on past a wild local store, and overwrites its address.
        "local" if found["culprits"] == json!([]) => {
            assert_eq!(
                (&found["cause"], &found["line"]),
                (&json!("illegal-address"), &json!(bugs()))
            );
            assert!(found["notes"].to_string().contains("cannot be told"), "{found}");
        }
        "local" => assert_blame(found, "illegal-address", bugs(), (0, 11)),
        "null" => {
            assert_blame(found, "illegal-address", bugs(), (0, 7));
            let culprit = &found["culprits"][0];
            let expected = if culprit["partial_address"] == true { 0 } else { 4 * 7 };
            assert_eq!(address(&culprit["address"]), expected, "{found}");
        }
        "overrun" => assert_blame(found, "illegal-address", bugs(), (0, 31)),
        "overflow" => {
            assert_eq!(
                (&found["cause"], &found["culprits"][0]["thread"]),
                (&json!("stack-overflow"), &json!([2, 0, 0])),
                "{found}"
            );
            let frames = found["frames"].as_array().unwrap();
            let (kernel, called) = frames.split_last().unwrap();
            assert!(
                called.len() > 5 && called.iter().all(|f| f["function"] == "descend"),
                "{found}"
            );
            assert_eq!(kernel["function"], "overflow");
        }
        _ => {
            assert_eq!(
                (&found["cause"], &found["line"]),
                (&json!("api-error"), &json!(bugs())),
                "{found}"
            );
            let (call, detail) = match failure {
                "launch" => ("cudaLaunchKernel", "2048"),
                "symbol" => ("cudaMemcpyToSymbol", "16 bytes to offset 8 of table"),
                _ => (
                    "cudaMalloc",
                    &*format!(
                        "\"line\":{},\"count\":3,\"bytes\":{}",
                        line_of("bugs.cu", "// leak"),
                        3 << 28
                    ),
                ),
            };
            assert!(found["api"]["call"] == call && found.to_string().contains(detail), "{found}");
        }
    }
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

/// Block and thread, in order.
pub fn guilty_threads(found: &Value) -> Vec<(u64, u64)> {
    let thread = |c: &Value| c["block"][0].as_u64().zip(c["thread"][0].as_u64()).unwrap();
    let mut all: Vec<_> = found["culprits"].as_array().unwrap().iter().map(thread).collect();
    all.sort_unstable();
    all
}

/// No innocent thread is named, and where a guilty one is left out, the answer says so.
#[track_caller]
pub fn assert_hard_case(case: &str, found: &Value) {
    let (failures, copies) =
        (|mark| line_of("failures.cu", mark), |mark| line_of("copies.cu", mark));
    let (cause, line, block, threads, words) = match case {
        "assert" => ("assert", failures("@assert"), 0, 128..256, ""),
        "cluster" => {
            ("illegal-address", failures("@cluster"), 1, 0..32, "block (0,0,0) has exited")
        }
        "deep" => ("illegal-address", failures("@deep0"), 1, 13..14, ""),
        "hostptr" | "stale" => {
            // Only the agent knows which of the two it is.
            let words = match (found["pointers"].is_array(), case) {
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
    assert_eq!(json!([found["cause"], found["line"]]), json!([cause, line]), "{found}");
    let (named, notes) = (guilty_threads(found), found["notes"].to_string());
    let guilty: Vec<_> = threads.map(|thread| (block, thread)).collect();
    let is_hedged =
        guilty.len() > 1 && (notes.contains("More threads") || notes.contains("cannot be told"));
    assert!(named.iter().all(|thread| guilty.contains(thread)), "{found}");
    assert!((named == guilty || is_hedged) && notes.contains(words), "{found}");

    let offset = &found["culprits"][0]["nearest"]["offset"];
    match case {
        "trap" => assert_eq!(
            found["frames"].as_array().unwrap().last().unwrap()["line"],
            failures("@trap2")
        ),
        "shared" => assert_eq!(offset, 16 * 38 + (1 << 16)),
        "misaligned" => assert_eq!(offset, 16 * 39 + 4),
        "askew" => assert_eq!(offset, 16 * 40 + 4),
        "distant" => assert_eq!(offset, 4 << 22),
        _ => {}
    }
}
