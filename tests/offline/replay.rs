//! `format1.wdr` is thread 37 of `demo.cu`, where `samples[i]` is `i`. It must open for good.

use crate::support::*;

fn replay(commands: &[&str]) -> Run {
    batch(&["--replay", &recording()], commands)
}

fn at(words: &str) -> String {
    location("demo.cu", words)
}

#[test]
fn the_first_format_gives_the_kernels_values() {
    let until = format!("until {}", at("scores[me] ="));
    let run = replay(&[&until, "locals", "lanes bucket"]).expect_status(0);
    let expected = json!({"me": 37, "total": 37 + 37 + 38 + 39, "spread": 37 * 37 + 38 * 38 + 39 * 39, "peak": null});
    assert_locals(&run.one("locals"), &expected);
    let buckets = Value::from_iter((32..64).map(|me| (me * 1_000_003 + 7) % 16));
    assert_eq!(column(&run.one("lanes")["lanes"], "value"), buckets);
}

#[test]
fn each_move_has_its_reverse() {
    let stop = format!("break {}", at("total += clamp"));
    let moves =
        ["continue", "continue", "step", "reverse-finish", "reverse-next", "reverse-continue"];
    let run = replay(&[&[stop.as_str()], &moves[..], &["print sample"]].concat()).expect_status(0);
    let stops = run.all("stopped");
    let lines: Vec<_> =
        stops[stops.len() - moves.len()..].iter().map(|stop| &stop["line"]).collect();
    let [call, inside, before] =
        ["total += clamp", "float raised", "float sample ="].map(|words| line_of("demo.cu", words));
    assert_eq!(json!(lines), json!([call, call, inside, call, before, call]));
    assert_eq!(run.value(), 37.0);
}

#[test]
fn what_was_not_captured_is_unknown() {
    let variable = &replay(&["print samples[1 << 24]"]).one("print")["variable"];
    assert_eq!((&variable["state"], variable.get("value")), (&json!("unknown"), None));
}

#[test]
fn a_cut_file_opens_and_a_newer_one_is_refused() {
    let (folder, mut bytes) = (tempfile::tempdir().unwrap(), std::fs::read(recording()).unwrap());
    let path = folder.path().join("run.wdr");
    std::fs::write(&path, &bytes[..bytes.len() - 100]).unwrap();
    let run = batch(&["--replay", text(&path)], &["next", "locals"]).expect_status(0);
    assert_eq!(named(&run.one("locals")["variables"], "peak")["value"], 37.0);

    bytes[b"warpdbg recording\n".len()] = 2;
    std::fs::write(&path, bytes).unwrap();
    let refused = batch(&["--replay", text(&path)], &["locals"]).expect_status(2);
    assert_says(&refused.one("error")["message"], "newer");
}

#[test]
fn a_breakpoint_that_the_recording_lacks_is_said_so() {
    let run = replay(&["trace demo.cu:999 print 1"]);
    let warnings = json!(run.all("warning")).to_string();
    assert!(warnings.contains("holds one warp") && warnings.contains("never hit"), "{warnings}");
}

#[test]
fn a_false_condition_is_not_taken_for_a_missing_stop() {
    let trace = format!("trace {} if me < 0 print 1", location("demo.cu", "int bucket"));
    let run = replay(&[&trace]);
    assert_says(&run.stdout, "me < 0 was never true there");
}
