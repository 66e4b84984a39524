//! `explain` and `compare` on real dumps.

use crate::support;
use crate::support::failures::{ON_THE_GPU, assert_explained};
use crate::support::{Run, dump, on_dump, run, text, warpdbg};
use serde_json::json;

#[test]
fn each_failure_is_explained_in_both_builds() {
    for (program, failure) in ON_THE_GPU {
        for build in ["G", "O3"] {
            let core = dump(&format!("{program}_{build}.{failure}"));
            let found = run(&["explain", "--json", "--core", &core]).expect_status(0);
            assert_explained(failure, &found.one("explain"));
        }
    }
}

#[test]
fn a_hang_tells_what_each_thread_waits_for() {
    for build in ["G", "O3"] {
        let core = dump(&format!("crash_{build}.hang"));
        let waits = run(&["explain", "--json", "--core", &core]).one("explain")["waits"].take();
        let facts =
            |own: &serde_json::Value| json!([own["what"], own["count"], own["line"], own["value"]]);
        let [poll, barrier] =
            ["while (!*ready)", "__syncthreads"].map(|code| support::line_of("crash.cu", code));
        assert_eq!(
            Vec::from_iter(waits.as_array().unwrap().iter().map(facts)),
            [json!(["poll", 2 * 32, poll, 0]), json!(["barrier", 2 * 64, barrier, null])]
        );
    }
}

#[test]
fn an_optimised_wild_local_store_names_its_lane_and_is_no_overflow() {
    let found = run(&["explain", "--json", "--core", &dump("bugs_O3.local")]).one("explain");
    assert_eq!(found["culprits"][0]["thread"], json!([11, 0, 0]));
    assert_eq!(found["cause"], "illegal-address");
}

#[test]
fn focus_goes_to_the_guilty_thread_and_arguments_can_be_printed() {
    let found = on_dump("crash_O3.store", &["focus", "print stride + arg1", "print me"]);
    assert_eq!(found.one("focus")["thread"], json!([6, 0, 0]));
    assert_eq!(found.one("print")["variable"]["value"], 2 << 25);
    found.expect_error(2, "build it with nvcc -g -G");
}

#[test]
fn without_the_source_arguments_keep_their_types() {
    let found = Run::of(warpdbg().args(["explain", "--json", "--core", &dump("crash_O3.store")]))
        .one("explain");
    let arguments: Vec<_> = found["arguments"]
        .as_array()
        .unwrap()
        .iter()
        .map(|a| json!([a["name"], a["type"]]))
        .collect();
    assert_eq!(arguments, [json!(["arg0", "float*"]), json!(["arg1", "int"])]);
}

#[test]
fn the_answer_fits_one_screen_and_a_healthy_dump_has_no_cause() {
    let answer = run(&["explain", "--core", &dump("crash_G.store")]).stdout;
    assert!(
        answer.lines().count() <= 24 && answer.contains("block (1,0,0) thread (6,0,0)"),
        "{answer}"
    );
    assert_eq!(
        run(&["explain", "--json", "--core", &dump("net_G.line31")]).one("explain")["cause"],
        "none"
    );
}

#[test]
fn many_ranks_fold_with_the_odd_one_first() {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..4 {
        let story = if rank == 2 { "crash_O3.store" } else { "crash_O3.hang" };
        std::fs::copy(dump(story), folder.path().join(format!("rank{rank}"))).unwrap();
    }
    std::fs::write(folder.path().join("notes.txt"), "no dump").unwrap();
    let found =
        run(&["explain", "--json", "--core", text(folder.path())]).expect_status(0).all("explain");
    let stories: Vec<_> = found
        .iter()
        .map(|story| json!([story["cause"], story["dumps"].as_array().unwrap().len()]))
        .collect();
    assert_eq!(stories, [json!(["illegal-address", 1]), json!(["hang", 3])]);
    assert!(found[0]["dumps"][0].as_str().unwrap().ends_with("rank2"));
}

fn compare(first: &str, second: &str, more: &[&str]) -> Run {
    run(&[
        &["compare", "--json", "-e", "focus block 1 thread 37"],
        more,
        &[&dump(first), &dump(second)],
    ]
    .concat())
}

#[test]
fn compare_skips_dead_values_and_finds_the_first_difference() {
    let same = compare("net_G.line31", "net_spill.line31", &["-e", "locals"])
        .expect_status(0)
        .one("compare");
    assert!(same["compared"].as_u64() > Some(64) && same["skipped"].as_u64() >= Some(2), "{same}");
    let found =
        compare("net_G.line31", "net_G.line44", &["-e", "locals"]).expect_status(1).one("compare");
    assert_eq!(
        (&found["differences"], &found["first_difference"]["expression"]),
        (&json!(1), &json!("sum"))
    );
    assert_eq!(found["first_difference"]["values"], json!([0.0, 33.0]));
}

#[test]
fn compare_has_a_tolerance_and_reads_arguments_where_there_are_no_variables() {
    compare("net_G.line31", "net_G.line44", &["-e", "print sum + 1e9"]).expect_status(0);
    compare("net_G.line31", "net_G.line44", &["-e", "print sum + 1e9", "--tolerance=0"])
        .expect_status(1);
    let found = compare(
        "crash_G.store",
        "crash_O3.store",
        &["-e", "focus thread 6", "-e", "print cells[200..204]"],
    );
    assert_eq!(found.expect_status(0).one("compare")["compared"], 4);
}

#[test]
fn compare_reads_arrays() {
    let found = compare("net_G.line31", "net_spill.line31", &["-e", "array tile"]);
    assert_eq!(found.expect_status(0).one("compare")["compared"], 64);
}

#[test]
fn a_dump_without_its_source_warns() {
    let found =
        Run::of(warpdbg().current_dir("/").args(["explain", "--core", &dump("crash_G.store")]));
    assert!(found.stderr.contains("crash.cu was not found"), "{}", found.stderr);
}

#[test]
fn each_kind_of_wait_is_told_apart() {
    for (program, case) in support::hangs::HANGS {
        let found = support::on_dump(&format!("{program}_O3.{case}"), &["explain"]);
        support::hangs::assert_waits(case, &found.one("explain"));
    }
}

#[test]
fn library_barriers_locks_and_missing_blocks_are_named() {
    for (build, case) in
        support::hangs::STALLS.map(|own| ("O3", own)).into_iter().chain([("G", "arrival")])
    {
        let found = on_dump(&format!("stalls_{build}.{case}"), &["explain"]);
        support::hangs::assert_stall(case, &found.one("explain"));
        assert!(!found.stdout.contains("the others wait for"), "one look cannot show it");
    }
}

#[test]
fn an_awaited_barrier_is_decoded_in_print() {
    for build in ["G", "O3"] {
        let found = on_dump(&format!("stalls_{build}.arrival"), &["print gate"]).stdout;
        assert!(found.contains("5 of its 69 arrivals"), "{build}: {found}");
    }
}

#[test]
fn a_cooperative_grid_has_its_true_size() {
    let found = on_dump("stalls_O3.leaver", &["focus block 1", "print gridDim.x"]).expect_status(0);
    assert_eq!(found.one("print")["variable"]["value"], 3);
    // This dump has a grid of one block, and lacks the memory that would bear that out.
    let found = on_dump("format1", &["print gridDim.x"]);
    assert_eq!(found.one("print")["variable"]["state"], "unknown");
}
