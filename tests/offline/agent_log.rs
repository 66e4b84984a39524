//! Stored logs. That of version 1 lies beside a dump of `failures stale`. That of version 2 is from a
//! scan of `strict_client conditional`, and that of version 3 from `frameworks.py pooled`.

use crate::support::*;
use warpdbg_agent::log::{Journal, LogError, ScanObstacle};

fn stored() -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures/format1.wdl")).unwrap()
}

#[test]
fn version_1_names_the_launch_and_the_freed_buffer() {
    let run = on_dump("format1", &["explain", "launches"]).expect_status(0);
    let (report, line) = (run.one("explain"), |mark| line_of("failures.cu", mark));
    let (launch, buffer) = (&report["launch"], &report["pointers"][1]["allocation"]);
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
    let newer = [&whole[..20], &[99], &whole[21..]].concat();
    for (log, problem) in [(&whole[..whole.len() / 2], "cut short"), (&newer, "a newer warpdbg")] {
        std::fs::write(folder.path().join("run.wdl"), log).unwrap();
        let report = batch(&["--core", text(&copy)], &["explain"]).one("explain");
        assert!(report["cause"] == "illegal-address" && report["launch"].is_null(), "{report}");
        assert!(report["notes"].to_string().contains(problem), "{report}");
    }
}

#[test]
fn any_changed_byte_of_version_1_is_refused_or_read_back_alike() {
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

fn version_2() -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures/format2.wdl")).unwrap()
}

#[test]
fn version_2_has_graph_launches_and_what_it_left_out() {
    let journal = Journal::read(&version_2()).unwrap();
    let kernels = journal.kernels.values().map(|kernel| (&*kernel.symbol, kernel.launches));
    assert_eq!(Vec::from_iter(kernels), [("first", 2), ("second", 3), ("third", 1)]);
    let unscanned = journal.unscanned.values().map(|gap| (gap.count, gap.obstacle));
    assert_eq!(Vec::from_iter(unscanned), [2, 3, 1].map(|count| (count, ScanObstacle::Graph)));
    assert!(journal.hidden_launches.is_some());
}

#[test]
fn version_3_describes_the_tensors_of_a_launch() {
    let file = std::fs::read(root().join("tests/fixtures/format3.wdl")).unwrap();
    let journal = Journal::read(&file).unwrap();
    assert_eq!(Vec::from_iter(journal.kernels.values().map(|it| &*it.symbol)), ["gather"]);
    let description: Value = serde_json::from_str(&journal.descriptions[0].json).unwrap();
    let tensors = rows(&description["tensors"], "name elements.shape");
    assert_eq!(items(&tensors)[..2], [json!(["cells", [60]]), json!(["places", [64]])]);
}

#[test]
fn version_2_has_the_checksum_of_gzip() {
    let (whole, mut checksum) = (version_2(), flate2::Crc::new());
    checksum.update(&whole[32..]);
    assert_eq!(
        whole[24..32],
        *[checksum.amount(), checksum.sum()].map(u32::to_le_bytes).as_flattened()
    );
}

#[test]
fn any_flipped_bit_of_version_2_is_refused() {
    let whole = version_2();
    // One flip makes it version 3, which reads the same records alike.
    for bit in (0..8 * whole.len()).filter(|bit| *bit != 8 * 20) {
        let mut changed = whole.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(Journal::read(&changed).is_err(), "bit {bit}");
    }
}
