//! Breakpoints, traces and many threads on a live GPU.

use crate::control::at;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        kernels_that_start_during_a_stop_are_traced,
        traces_share_one_list_of_the_warps,
        functions_and_launches,
        an_unreached_breakpoint_says_why,
    ]
}

fn kernels_that_start_during_a_stop_are_traced() {
    let place = location("streams.cu", "// stamped");
    let trace = format!("trace {place} thread 1 print mark");
    let stop = format!("tbreak {place} thread 1");
    for commands in [&[&trace, "run"][..], &[&trace, &stop, "run", "next", "continue"]] {
        let run = batch(&[&build("streams.cu", DEBUG)], commands).expect_status(0);
        assert_eq!(run.traced(), Vec::from_iter(0..6 * 4 * 2));
    }
}

fn traces_share_one_list_of_the_warps() {
    let log = scratch().join("shared_list.log");
    let mut command = warpdbg();
    command.env("WARPDBG_MI_LOG", &log).args(["batch", "--json", "--no-guards"]);
    for place in ["sum += scale", "float g ="] {
        command.arg(format!("--eval=trace {} thread 2 print threadIdx.x", at(place)));
    }
    let run = Run::of(command.args(["-e", "run", &build("net.cu", DEBUG), "x", "1"]));
    // Thread 2 takes three turns of the loop, with a call in each.
    assert_eq!(run.expect_status(0).all("trace").len(), 2 * 3);
    let log = std::fs::read_to_string(log).unwrap();
    let lists = log.split("< *stopped").map(|stop| stop.matches("-cuda-info-warps").count());
    assert_eq!(lists.max(), Some(1));
}

fn functions_and_launches() {
    let breakpoints = ["tbreak scale", "tbreak pressure", "break launch limit 1"];
    let commands = [&breakpoints[..], &["run", "focus host", "focus gpu", "continue 2"]].concat();
    let run = batch(&[&build("net.cu", DEBUG)], &commands).expect_status(0);
    let expected = json!([["propagate", 64], ["scale", 64], ["pressure", 64]]);
    assert_eq!(rows(&run.list("stopped"), "function block_dim.0"), expected);
    assert_eq!(run.all("focus")[0]["host_thread"], 1);
}

fn an_unreached_breakpoint_says_why() {
    let unlaunched = format!("break {}", at("out[at] = v"));
    let outside = format!("break {} block 9", at("int mid"));
    let run = batch(&[&build("net.cu", DEBUG)], &[&unlaunched, &outside, "run"]).expect_status(0);
    let warnings = run.all("warning");
    assert_says(&warnings[0], "never launched");
    assert_says(&warnings[1], "none in block (9,0,0)");
}
