//! Breakpoints, traces and many threads on a live GPU.

use crate::control::at;
use crate::support::needs::{DEBUG, build};
use crate::support::{batch, line_of};
use serde_json::json;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        kernels_that_start_during_a_stop_are_traced,
        functions_and_launches,
        an_unreached_breakpoint_says_why,
    ]
}

fn kernels_that_start_during_a_stop_are_traced() {
    let place = format!("streams.cu:{}", line_of("streams.cu", "// stamped"));
    let (trace, stop) =
        (format!("trace {place} thread 1 print mark"), format!("tbreak {place} thread 1"));
    for commands in [&[&trace, "run"][..], &[&trace, &stop, "run", "next", "continue"]] {
        let found = batch(&[&build("streams.cu", DEBUG)], commands).expect_status(0);
        let mut marks: Vec<_> = found
            .all("trace")
            .iter()
            .map(|hit| hit["variables"][0]["value"].as_u64().unwrap())
            .collect();
        marks.sort_unstable();
        assert_eq!(marks, (0..6 * 4 * 2).collect::<Vec<_>>());
    }
}

fn functions_and_launches() {
    let commands = [
        "tbreak scale",
        "tbreak pressure",
        "break launch limit 1",
        "run",
        "focus host",
        "focus gpu",
        "continue 2",
    ];
    let found = batch(&[&build("net.cu", DEBUG)], &commands).expect_status(0);
    let functions: Vec<_> = found
        .all("stopped")
        .iter()
        .map(|stop| json!([stop["function"], stop["block_dim"][0]]))
        .collect();
    assert_eq!(functions, ["propagate", "scale", "pressure"].map(|name| json!([name, 64])));
    assert_eq!(found.all("focus")[0]["host_thread"], 1);
}

fn an_unreached_breakpoint_says_why() {
    let (unlaunched, outside) =
        (format!("break {}", at("out[at] = v")), format!("break {} block 9", at("int mid")));
    let found = batch(&[&build("net.cu", DEBUG)], &[&unlaunched, &outside, "run"]).expect_status(0);
    let warnings = found.all("warning");
    assert!(
        warnings[0].to_string().contains("never launched")
            && warnings[1].to_string().contains("none in block (9,0,0)"),
        "{warnings:?}"
    );
}
