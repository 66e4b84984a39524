//! Many threads at once, in real dumps.

use crate::support::*;

#[test]
fn every_lane_has_its_own_value() {
    let lanes =
        on_dump("net_spill.line31", &["focus block 2 thread 40", "lanes early"]).one("lanes");
    let lanes = items(&lanes["lanes"]);
    assert_eq!(lanes.len(), 32);
    for (index, lane) in (0..).zip(lanes) {
        assert_eq!((&lane["lane"], &lane["thread"]), (&json!(index), &json!([32 + index, 0, 0])));
        assert_has(lane, json!({"state": "spilled", "value": 3 * (160 + index) + 1000}));
    }
}

#[test]
fn a_diverged_warp_with_exited_lanes() {
    let stop = line_of("diverge.cu", "// odd-done");
    let run = on_dump("diverge_G", &["lanes square", "lanes result", "locals"]);
    assert_eq!(run.one("locals")["line"], stop);
    let (reports, fibonacci) = (run.all("lanes"), [21, 34, 55]);
    let mut on_the_line = 0;
    let lanes = items(&reports[0]["lanes"]).iter().zip(items(&reports[1]["lanes"]));
    for (index, (square, result)) in (0..).zip(lanes) {
        assert_eq!(square["exited"] == true, index % 8 == 7);
        assert_eq!(square["value"], json!((index % 8 != 7).then_some(index * index)), "{square}");
        if result["line"] == stop {
            on_the_line += 1;
            assert_eq!((index % 2, &result["value"]), (1, &json!(fibonacci[index % 3])));
        } else {
            assert!(result["diverged"] == true || result["exited"] == true, "{result}");
        }
    }
    assert!(on_the_line > 0);
}

#[test]
fn threads_fold_into_ranges() {
    let threads = on_dump("net_G.line31", &["threads"]).one("threads");
    assert_eq!((&threads["count"], &threads["blocks_not_resident"]), (&json!(256), &json!(0)));
    let range = json!([{"blocks": [[0, 0, 0], [3, 0, 0]], "threads": [[0, 0, 0], [63, 0, 0]]}]);
    let line = line_of("net.cu", "if (me < n)");
    assert_has(&threads["groups"][0], json!({"line": line, "ranges": range}));
    assert_eq!(on_dump("crash_G.assert", &["threads"]).one("threads")["blocks_not_resident"], 3);
}

#[test]
fn threads_are_found_by_value_and_dead_values_are_counted_apart() {
    let counts = |condition| {
        let threads = on_dump("net_G.line31", &[condition]).one("threads");
        (threads["count"].as_u64().unwrap(), threads["unevaluated"].as_u64().unwrap())
    };
    assert_eq!(counts("threads where early >= 1000 + 3 * 200"), (56, 0));
    assert_eq!(counts("threads where late == 0"), (0, 256));
    assert_eq!(counts("threads where me < 10 || late"), (10, 246));
    on_dump("net_G.line31", &["threads where erly"]).expect_error(2, "did you mean 'early'");
}

#[test]
fn stats_name_the_extremes_and_count_what_is_not_finite() {
    let run = on_dump("types_G", &["up", "stats ratio", "lanes ratio"]);
    let stats = run.one("stats");
    assert_eq!([&stats["count"], &stats["nan"], &stats["infinite"]], [32, 1, 1]);
    assert_has(&stats, json!({"max.value": 1e9, "max.thread": [9, 0, 0]}));
    assert_has(&stats, json!({"min.value": 0.0, "first_nan.thread": [3, 0, 0]}));
    assert_eq!(column(&stats["histogram"], "count"), json!([29, 0, 0, 0, 0, 0, 0, 0, 0, 1]));
    let lanes = run.one("lanes");
    let outliers = items(&lanes["lanes"]).iter().filter(|lane| lane["outlier"] == true);
    assert_eq!(Vec::from_iter(outliers.map(|lane| &lane["lane"])), [3, 4, 9]);
}

#[test]
fn an_array_keeps_its_rows() {
    let table = on_dump("types_G", &["up", "array tile"]).one("array");
    let rows = items(&table["rows"]).iter();
    let rows: Value = rows.map(|row| items(row).iter().map(plain).collect::<Value>()).collect();
    assert_eq!(rows, json!([[0, 10, 20], [30, 40, 50]]));
}

#[test]
fn whole_numbers_get_whole_bins_and_an_exact_mean() {
    let report = on_dump("net_G.line31", &["stats me % 2 + 2"]).one("stats");
    let bins =
        json!([{"from": 2.0, "to": 3.0, "count": 128}, {"from": 3.0, "to": 4.0, "count": 128}]);
    assert_eq!((&report["histogram"], &report["mean"]), (&bins, &json!(2.5)));
    let core = dump("net_G.line31");
    let shown = run(&["batch", "--core", &core, "-e", "stats me + 1000000001"]).stdout;
    assert_says(shown, "mean  1000000128.5\n");
}

#[test]
fn a_thread_at_a_barrier_names_its_line() {
    for name in ["crash_G.hang", "crash_O3.hang"] {
        let run = on_dump(name, &["focus block 0 thread 0", "backtrace", "focus thread 64"]);
        let barrier = line_of("crash.cu", "__syncthreads");
        assert_eq!(run.one("backtrace")["frames"][0]["barrier_line"], barrier);
        assert!(run.one("focus")["barrier_line"].is_null());
    }
}

#[test]
fn the_frame_stays_from_lane_to_lane() {
    let run = on_dump("net_G.line12", &["print me", "up", "focus lane 3", "print me"]);
    assert_eq!(run.value(), 3);
    run.expect_error(2, "`frame 1` has one");
}
