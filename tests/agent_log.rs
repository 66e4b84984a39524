//! The log that `--unattended` has stored beside a dump of `failures stale`.

mod support;

use support::{batch, dump, line_of, on_dump, root, text};
use warpdbg_agent::log::{Journal, LogError};

fn stored() -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures/format1.wdl")).unwrap()
}

#[test]
fn version_1_names_the_launch_and_the_freed_buffer() {
    let run = on_dump("format1", &["explain", "launches"]).expect_status(0);
    let (found, line) = (run.one("explain"), |mark| line_of("failures.cu", mark));
    let (launch, buffer) = (&found["launch"], &found["pointers"][1]["allocation"]);
    assert_eq!(
        [&launch["number"], &launch["frames"][0]["line"], &run.one("launches")["total"]],
        [2, line("@stale_free") + 1, 2]
    );
    assert_eq!(
        [&buffer["bytes"], &buffer["allocated"]["line"], &buffer["freed"]["line"]],
        [4 << 20, line("@stale_alloc"), line("@stale_free")]
    );
}

#[test]
fn a_damaged_log_spoils_no_answer() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), stored());
    let copy = folder.path().join("run.nvcudmp.gz");
    std::fs::copy(dump("format1"), &copy).unwrap();
    let newer = [&whole[..20], &[2], &whole[21..]].concat();
    for (log, problem) in [(&whole[..whole.len() / 2], "cut short"), (&newer, "a newer warpdbg")] {
        std::fs::write(folder.path().join("run.wdl"), log).unwrap();
        let found = batch(&["--core", text(&copy)], &["explain"]).one("explain");
        assert!(found["cause"] == "illegal-address" && found["launch"].is_null(), "{found}");
        assert!(found["notes"].to_string().contains(problem), "{found}");
    }
}

#[test]
fn any_changed_byte_is_refused_or_read_back_alike() {
    let whole = stored();
    let mut refused = 0;
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 0x85;
        match Journal::read(&changed) {
            Ok(read) => assert_eq!(Journal::read(&read.write()).unwrap().launches, read.launches),
            Err(error) => refused += usize::from(error == LogError::Damaged),
        }
    }
    assert!(refused > 0);
}
