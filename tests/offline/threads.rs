//! Many threads at once, in real dumps.

use crate::support;
use crate::support::{line_of, on_dump, plain};
use serde_json::{Value, json};

#[test]
fn every_lane_has_its_own_value() {
    let lanes =
        on_dump("net_spill.line31", &["focus block 2 thread 40", "lanes early"]).one("lanes");
    let lanes = lanes["lanes"].as_array().unwrap();
    assert_eq!(lanes.len(), 32);
    for (index, lane) in (0..).zip(lanes) {
        assert_eq!((&lane["lane"], &lane["thread"]), (&json!(index), &json!([32 + index, 0, 0])));
        assert_eq!(
            (&lane["state"], &lane["value"]),
            (&json!("spilled"), &json!(3 * (160 + index) + 1000))
        );
    }
}

#[test]
fn a_diverged_warp_with_exited_lanes() {
    let stop = line_of("diverge.cu", "// odd-done");
    let found = on_dump("diverge_G", &["lanes square", "lanes result", "locals"]);
    assert_eq!(found.one("locals")["line"], stop);
    let (reports, fibonacci) = (found.all("lanes"), [21, 34, 55]);
    let mut on_the_line = 0;
    for (index, (square, result)) in (0..).zip(
        reports[0]["lanes"].as_array().unwrap().iter().zip(reports[1]["lanes"].as_array().unwrap()),
    ) {
        assert_eq!(square["exited"] == true, index % 8 == 7);
        assert_eq!(
            square["value"],
            if index % 8 == 7 { Value::Null } else { json!(index * index) },
            "{square}"
        );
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
    assert_eq!(
        (&threads["groups"][0]["line"], &threads["groups"][0]["ranges"]),
        (&json!(line_of("net.cu", "if (me < n)")), &range)
    );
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
    assert_eq!(
        (plain(&stats["max"]), &stats["max"]["thread"]),
        (json!(1_000_000_000), &json!([9, 0, 0]))
    );
    assert_eq!(
        (plain(&stats["min"]), &stats["first_nan"]["thread"]),
        (json!(0), &json!([3, 0, 0]))
    );
    let bins: Vec<_> = stats["histogram"]
        .as_array()
        .unwrap()
        .iter()
        .map(|bin| bin["count"].as_u64().unwrap())
        .collect();
    assert_eq!(bins, [29, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
    let lanes = run.one("lanes");
    let outliers: Vec<_> = lanes["lanes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|lane| lane["outlier"] == true)
        .map(|lane| &lane["lane"])
        .collect();
    assert_eq!(outliers, [3, 4, 9]);
}

#[test]
fn an_array_keeps_its_rows() {
    let table = on_dump("types_G", &["up", "array tile"]).one("array");
    let rows = table["rows"].as_array().unwrap().iter();
    let rows: Value =
        rows.map(|row| row.as_array().unwrap().iter().map(plain).collect::<Value>()).collect();
    assert_eq!(rows, json!([[0, 10, 20], [30, 40, 50]]));
}

#[test]
fn whole_numbers_get_whole_bins_and_an_exact_mean() {
    let found = on_dump("net_G.line31", &["stats me % 2 + 2"]).one("stats");
    let bins =
        json!([{"from": 2.0, "to": 3.0, "count": 128}, {"from": 3.0, "to": 4.0, "count": 128}]);
    assert_eq!((&found["histogram"], &found["mean"]), (&bins, &json!(2.5)));
    let text = support::run(&[
        "batch",
        "--core",
        &support::dump("net_G.line31"),
        "-e",
        "stats me + 1000000001",
    ])
    .stdout;
    assert!(text.contains("mean  1000000128.5\n"), "{text}");
}

#[test]
fn a_thread_at_a_barrier_names_its_line() {
    for name in ["crash_G.hang", "crash_O3.hang"] {
        let found = on_dump(name, &["focus block 0 thread 0", "backtrace", "focus thread 64"]);
        let barrier = support::line_of("crash.cu", "__syncthreads");
        assert_eq!(found.one("backtrace")["frames"][0]["barrier_line"], barrier);
        assert!(found.one("focus")["barrier_line"].is_null());
    }
}

#[test]
fn the_frame_stays_from_lane_to_lane() {
    let found = on_dump("net_G.line12", &["print me", "up", "focus lane 3", "print me"]);
    assert_eq!(found.one("print")["variable"]["value"], 3);
    found.expect_error(2, "`frame 1` has one");
}
