//! Captures that a release has written, and files that are none.

use crate::support::*;

/// The capture is of the second launch of `tiled 64`.
#[test]
fn version_1_opens_whole() {
    let stop = format!("break {} block 1,1", location("tiled.cu", "// summed"));
    let commands =
        [&stop, "continue", "print round", "list", "delete", "origin out[35 * 64 + 34]", "check"];
    let run = batch(&["--capture", &fixture_path("format1.wdc")], &commands).expect_status(0);
    let product: i32 = (0..64).map(|k| (35 * 64 + k) % 5 * ((k * 64 + 34) % 5)).sum();
    assert_eq!(plain(&run.one("print")["variable"]), 2);
    assert_eq!(
        run.one("origin")["steps"][0]["value"],
        f64::from((35 * 64 + 34) % 5 + 1 + 2 + 2 * product)
    );
    assert_says(run.one("source"), "// summed");
    assert_eq!(run.one("check")["launches"][0]["checked_blocks"], 4);
}

#[test]
fn a_damaged_capture_is_refused() {
    let (whole, folder) =
        (std::fs::read(fixture_path("format1.wdc")).unwrap(), tempfile::tempdir().unwrap());
    let mut newer = whole.clone();
    newer["warpdbg capture\n".len()] = 99;
    let cases = [
        (&whole[..whole.len() - 3], "cut short"),
        (&whole[..whole.len() / 2], "cut short"),
        (&newer, "newer warpdbg"),
        (b"text", "not a capture"),
    ];
    for (bytes, words) in cases {
        let path = folder.path().join("bad.wdc");
        std::fs::write(&path, bytes).unwrap();
        batch(&["--capture", text(&path)], &["continue"]).expect_error(2, words);
    }
}

/// The capture is of `frameworks.py pooled`: CuPy's pool holds 60 floats from 0 up, which are gathered in order.
#[test]
fn version_2_opens_whole() {
    let path = root().join("tests/fixtures/format2.wdc");
    let run = batch(&["--capture", text(&path)], &["print from[59]", "check"]).expect_status(4);
    assert_eq!(plain(&run.one("print")["variable"]), 59);
    assert_eq!(run.one("check")["unchecked"][0]["reason"], "pool-bounds");
    batch(&["--capture", text(&path)], &["stats from"]).expect_error(2, "a framework's pool");
}

/// The capture is of `clusters.cu`'s second launch: 6 by 2 blocks of 40 threads, in clusters of 3.
/// The first block of each cluster writes 100 times the sum of its threads' block indices.
#[test]
fn version_3_opens_whole() {
    let path = root().join("tests/fixtures/format3.wdc");
    let run =
        batch(&["--capture", text(&path)], &["check", "origin ((int *)arg0)[3]"]).expect_status(0);
    assert_says(run.one("origin"), &format!("leaves {} in", 100 * 40 * (3 + 4 + 5)));
}

/// The capture is of `frameworks.py pooled`: 64 threads gather from CuPy's array of 0 to 59.
#[test]
fn version_4_opens_whole() {
    let path = root().join("tests/fixtures/format4.wdc");
    let run = batch(&["--capture", text(&path)], &["stats from", "check"]).expect_status(1);
    assert_has(&run.one("stats"), json!({"count": 60, "max.value": 59.0}));
    let finding = &run.one("check")["findings"][0];
    assert_has(finding, json!({"what": "out-of-bounds", "nearest.element": 60}));
    assert_says(finding, "from is Python's cells, a float32[60]");
}
