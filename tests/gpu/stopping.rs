//! Breakpoints, traces and many threads on a live GPU.

use crate::control::at;
use crate::support::needs::{DEBUG, build, scratch};
use crate::support::{Run, batch, line_of, warpdbg};
use serde_json::json;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        kernels_that_start_during_a_stop_are_traced,
        traces_share_one_list_of_the_warps,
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

fn traces_share_one_list_of_the_warps() {
    let log = scratch().join("shared_list.log");
    let mut command = warpdbg();
    command.env("WARPDBG_MI_LOG", &log).args(["batch", "--json", "--no-guards"]);
    for place in ["sum += scale", "float g ="] {
        command.arg(format!("--eval=trace {} thread 2 print threadIdx.x", at(place)));
    }
    let found = Run::of(command.args(["-e", "run", &build("net.cu", DEBUG), "x", "1"]));
    // Thread 2 takes three turns of the loop, with a call in each.
    assert_eq!(found.expect_status(0).all("trace").len(), 2 * 3);
    let log = std::fs::read_to_string(log).unwrap();
    let lists = log.split("< *stopped").map(|stop| stop.matches("-cuda-info-warps").count());
    assert_eq!(lists.max(), Some(1));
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
