//! `explain` and `compare` on real dumps.

use crate::support::failures::{ON_THE_GPU, assert_explained};
use crate::support::*;

#[test]
fn each_failure_is_explained_in_both_builds() {
    for (program, failure) in ON_THE_GPU {
        for build in ["G", "O3"] {
            let core = dump(&format!("{program}_{build}.{failure}"));
            let outcome = run(&["explain", "--json", "--core", &core]).expect_status(0);
            assert_explained(failure, &outcome.one("explain"));
        }
    }
}

#[test]
fn a_hang_tells_what_each_thread_waits_for() {
    for build in ["G", "O3"] {
        let core = dump(&format!("crash_{build}.hang"));
        let waits = run(&["explain", "--json", "--core", &core]).one("explain")["waits"].take();
        let [poll, barrier] =
            ["while (!*ready)", "__syncthreads"].map(|code| line_of("crash.cu", code));
        let expected = json!([["poll", 2 * 32, poll, 0], ["barrier", 2 * 64, barrier, null]]);
        assert_eq!(rows(&waits, "what count line value"), expected);
    }
}

#[test]
fn an_optimised_wild_local_store_names_its_lane_and_is_no_overflow() {
    let report = run(&["explain", "--json", "--core", &dump("bugs_O3.local")]).one("explain");
    assert_eq!(report["culprits"][0]["thread"], json!([11, 0, 0]));
    assert_eq!(report["cause"], "illegal-address");
}

#[test]
fn focus_goes_to_the_guilty_thread_and_arguments_can_be_printed() {
    let run = on_dump("crash_O3.store", &["focus", "print stride + arg1", "print me"]);
    assert_eq!(run.one("focus")["thread"], json!([6, 0, 0]));
    assert_eq!(run.value(), 2 << 25);
    run.expect_error(2, "build it with nvcc -g -G");
}

#[test]
fn without_the_source_arguments_keep_their_types() {
    let report = Run::of(warpdbg().args(["explain", "--json", "--core", &dump("crash_O3.store")]))
        .one("explain");
    assert_eq!(
        rows(&report["arguments"], "name type"),
        json!([["arg0", "float*"], ["arg1", "int"]])
    );
}

#[test]
fn the_answer_fits_one_screen_and_a_healthy_dump_has_no_cause() {
    let answer = run(&["explain", "--core", &dump("crash_G.store")]).stdout;
    assert!(answer.lines().count() <= 24, "{answer}");
    assert_says(answer, "block (1,0,0) thread (6,0,0)");
    assert_eq!(explain(&["--core", &dump("net_G.line31")], 0)["cause"], "none");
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
    let story = |report: &Value| json!([report["cause"], items(&report["dumps"]).len()]);
    let stories = Value::from_iter(found.iter().map(story));
    assert_eq!(stories, json!([["illegal-address", 1], ["hang", 3]]));
    assert!(found[0]["dumps"][0].as_str().unwrap().ends_with("rank2"));
}

fn compare(first: &str, second: &str, more: &[&str]) -> Run {
    let words = ["compare", "--json", "-e", "focus block 1 thread 37"];
    run(&[&words, more, &[&dump(first), &dump(second)]].concat())
}

#[test]
fn compare_skips_dead_values_and_finds_the_first_difference() {
    let same = compare("net_G.line31", "net_spill.line31", &["-e", "locals"])
        .expect_status(0)
        .one("compare");
    assert!(same["compared"].as_u64() > Some(64) && same["skipped"].as_u64() >= Some(2), "{same}");
    let report =
        compare("net_G.line31", "net_G.line44", &["-e", "locals"]).expect_status(1).one("compare");
    assert_has(&report, json!({"differences": 1, "first_difference.expression": "sum"}));
    assert_eq!(report["first_difference"]["values"], json!([0.0, 33.0]));
}

#[test]
fn compare_has_a_tolerance_and_reads_arguments_where_there_are_no_variables() {
    compare("net_G.line31", "net_G.line44", &["-e", "print sum + 1e9"]).expect_status(0);
    compare("net_G.line31", "net_G.line44", &["-e", "print sum + 1e9", "--tolerance=0"])
        .expect_status(1);
    let commands = ["-e", "focus thread 6", "-e", "print cells[200..204]"];
    let run = compare("crash_G.store", "crash_O3.store", &commands);
    assert_eq!(run.expect_status(0).one("compare")["compared"], 4);
}

#[test]
fn compare_reads_arrays() {
    let run = compare("net_G.line31", "net_spill.line31", &["-e", "array tile"]);
    assert_eq!(run.expect_status(0).one("compare")["compared"], 64);
}

#[test]
fn a_dump_without_its_source_warns() {
    let run =
        Run::of(warpdbg().current_dir("/").args(["explain", "--core", &dump("crash_G.store")]));
    assert_says(&run.stderr, "crash.cu was not found");
}

#[test]
fn each_kind_of_wait_is_told_apart() {
    for (program, case) in hangs::HANGS {
        let run = on_dump(&format!("{program}_O3.{case}"), &["explain"]);
        hangs::assert_waits(case, &run.one("explain"));
    }
}

#[test]
fn library_barriers_locks_and_missing_blocks_are_named() {
    for (build, case) in
        hangs::STALLS.map(|case| ("O3", case)).into_iter().chain([("G", "arrival")])
    {
        let run = on_dump(&format!("stalls_{build}.{case}"), &["explain"]);
        hangs::assert_stall(case, &run.one("explain"));
        assert!(!run.stdout.contains("the others wait for"), "one look cannot show it");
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
    let run = on_dump("stalls_O3.leaver", &["focus block 1", "print gridDim.x"]).expect_status(0);
    assert_eq!(run.value(), 3);
    // This dump has a grid of one block, and lacks the memory that would bear that out.
    let run = on_dump("format1", &["print gridDim.x"]);
    assert_eq!(run.one("print")["variable"]["state"], "unknown");
}
