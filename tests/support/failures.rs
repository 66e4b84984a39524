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
