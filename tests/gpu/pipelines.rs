//! Pipelines, clusters and linked code on a GPU that has sm_90a.

use crate::support::*;
use std::process::Command;

const SOURCE: &str = "pipelines.cu";
const RELEASE: &str = "-O3 -lineinfo -arch=compute_90a -code=sm_90a,compute_90a";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS;
        pipelines_give_what_the_cpu_is_held_to,
        pipelines_are_checked_from_a_live_launch,
        pipelines_are_captured_with_maps_and_clusters,
        pipelines_that_fault_name_their_stage,
        linked_code_is_checked_from_a_live_launch,
    ]
}

fn printed(program: &str, words: &[&str]) -> String {
    Run::of(Command::new(program).args(words)).expect_status(0).stdout
}

fn pipelines_give_what_the_cpu_is_held_to() {
    let reversals = ["reverse", "reverse_signalled", "reverse_in_bulk", "reverse_in_cluster"];
    for kernel in ["product", "stored_product"].into_iter().chain(reversals) {
        assert_eq!(printed(&build(SOURCE, RELEASE), &[kernel, "none"]), "0 wrong\n", "{kernel}");
    }
    let expected = std::fs::read_to_string(source("clusters.expected")).unwrap();
    assert_eq!(printed(&build("clusters.cu", ""), &["all"]), expected);
}

fn pipelines_are_checked_from_a_live_launch() {
    let program = build(SOURCE, RELEASE);
    for (kernel, mistake, mark) in [
        ("product", "early_refill", "// loads a"),
        ("reverse_in_cluster", "no_barrier", "// reads the next"),
    ] {
        let launch = ["--kernel", kernel, "--launch=1", &program, kernel];
        assert_eq!(check(&[&launch[..], &["none"]].concat(), 0)["findings"], json!([]));
        let findings = &check(&[&launch[..], &[mistake]].concat(), 1)["findings"];
        assert_has(&findings[0], json!({"what": "async", "line": line_of(SOURCE, mark)}));
    }
}

fn pipelines_are_captured_with_maps_and_clusters() {
    let program = build(SOURCE, RELEASE);
    let product =
        (0..256).map(|k| ((2 * 256 + k) * 7 % 5 - 2) * ((3 * 256 + k) * 5 % 3 - 1)).sum::<i32>();
    for (kernel, element, value) in
        [("product", "c[35]", product), ("reverse_in_cluster", "out[130]", 130 ^ 127)]
    {
        let path = scratch().join(format!("{kernel}.wdc"));
        run(&["capture", "--kernel", kernel, "-o", text(&path), &program, kernel, "none"])
            .expect_status(0);
        let run = batch(&["--capture", text(&path)], &[&format!("origin {element}")]);
        assert_says(run.expect_status(0).one("origin"), &format!("leaves {value} in {element}"));
    }
}

fn pipelines_that_fault_name_their_stage() {
    let report = explain(&[&build(SOURCE, RELEASE), "product", "unwrapped_stage"], 1);
    assert_says(&report, "The tensor map makes a tile 8192 bytes");
}

fn linked_code_is_checked_from_a_live_launch() {
    let flags = format!("{OPTIMISED} -rdc=true {}", text(&source("linked_part.cu")));
    let report = check(&["--kernel=apply", "--launch=1", &build("linked.cu", &flags)], 0);
    assert_has(&report, json!({"findings": [], "launches.0.checked_blocks": 1}));
}
