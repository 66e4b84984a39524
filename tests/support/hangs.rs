//! What the threads of each hang wait for, as read off its source.

use super::*;

/// The hangs that [`assert_waits`] knows, each with its program.
pub const HANGS: [(&str, &str); 4] =
    [("failures", "mbar"), ("waits", "lanes"), ("waits", "cluster"), ("waits", "grid")];

#[track_caller]
pub fn assert_waits(case: &str, report: &Value) {
    let (failures, waits) = (|mark| line_of("failures.cu", mark), |mark| line_of("waits.cu", mark));
    let all = report["waits"].as_array().unwrap_or_else(|| panic!("{report}"));
    let mut told =
        Vec::from_iter(all.iter().map(|wait| json!([wait["what"], wait["line"], wait["count"]])));
    let polls = |count: u32| json!(["poll", waits("// polls"), count]);
    let mut expected = match case {
        "mbar" => [
            json!(["mbarrier", failures("@mbar1"), 128]),
            json!(["barrier", failures("@mbar2"), 32]),
        ],
        "lanes" => [polls(12), json!(["warp", waits("// shuffles"), 20])],
        "cluster" => [polls(32), json!(["cluster-barrier", waits("// cluster meets"), 32])],
        "grid" => {
            // One thread of a block waits for the grid, and the others for that one.
            let (_, rest): (Vec<_>, _) = told.into_iter().partition(|wait| wait[0] == "barrier");
            told = rest;
            [polls(32), json!(["grid-barrier", waits("// grid meets"), 2])]
        }
        _ => panic!("no case {case}"),
    };
    told.sort_by_key(Value::to_string);
    expected.sort_by_key(Value::to_string);
    assert_eq!(told, expected, "{report}");
    match all
        .iter()
        .find(|wait| wait["name"].is_string() && wait["what"] != "grid-barrier")
        .unwrap()
    {
        wait if case == "mbar" => assert_eq!(
            json!([wait["name"], wait["phase"], wait["pending_arrivals"], wait["pending_bytes"]]),
            json!(["full", 0, 0, 2048 - 1024])
        ),
        wait => assert_eq!(json!([wait["name"], wait["value"]]), json!(["flag[3]", 7]), "{report}"),
    }
}

/// The cases of `stalls.cu`.
pub const STALLS: [&str; 6] = ["stages", "arrival", "lock", "leaver", "counted", "tiled"];

#[track_caller]
pub fn assert_stall(case: &str, report: &Value) {
    let line = |mark| line_of("stalls.cu", mark);
    let facts = |index: usize, more: &str| {
        fields(&report["waits"][index], &format!("what line count {more}"))
    };
    let (barrier, poll) = ("name expected_arrivals pending_arrivals", "name value");
    let (told, expected) = match case {
        "stages" => {
            (facts(0, barrier), json!(["mbarrier", line("// stage waits"), 64, "odd", 3, 1]))
        }
        "arrival" => {
            (facts(0, barrier), json!(["mbarrier", line("// all arrive"), 64, "gate", 69, 5]))
        }
        "lock" => (
            json!([facts(0, poll), facts(1, "")]),
            json!([
                ["poll", line("// takes the lock"), 1, "locks[1]", 9],
                ["barrier", line("// waits for the holder"), 95]
            ]),
        ),
        "leaver" => (facts(0, ""), json!(["grid-barrier", line("// grid meets"), 2])),
        "counted" => (facts(0, "value"), json!(["poll", line("// counts"), 64, 2])),
        "inside" => (facts(0, poll), json!(["poll", line("// counts"), 64, "data[200]", 2])),
        "tiled" => {
            (facts(0, poll), json!(["poll", line("// reads the tile"), 64, "tile[1][2]", 10.5]))
        }
        _ => panic!("no case {case}"),
    };
    assert_eq!(told, expected, "{report}");
    // In each, the GPU has room for all blocks.
    let summary = report["summary"].as_str().unwrap();
    assert!(!summary.contains("cannot start"), "{summary}");
    assert_eq!(summary.contains("block 2 has ended"), case == "leaver", "{summary}");
    assert_eq!(summary.contains("reading global["), case == "counted", "{summary}");
}
