//! What `features.cu` must give, by its own arithmetic.

use super::needs::scratch;
use super::{npy, read_npy, run, text};

const THREADS: i32 = 3 * 64;

/// `words` name the file, and say where to run it.
pub fn check(words: &[&str]) {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let (input, output) = (folder.path().join("in.npy"), folder.path().join("out.npy"));
    std::fs::write(&input, npy("<i4", &[0; THREADS as usize * 32])).unwrap();
    let own = [
        "features",
        "--grid=3",
        "--block=64",
        "--arg",
        text(&input),
        "--save",
        &format!("0={}", output.display()),
    ];
    let found = run(&[&["kernel"], words, &own].concat()).expect_status(0);
    assert!(
        found.stderr.contains("text|   -5|5   |0xff|   3.142|1e-07|1099511627776|z|%\n"),
        "{}",
        found.stderr
    );
    let facts = Vec::from_iter(
        read_npy(&output).1.as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)),
    );
    for (me, facts) in (0..).zip(facts.chunks(8)) {
        let fibonacci = (0..me % 10).fold((0, 1), |(a, b), _| (b, a + b)).0;
        let (called, shuffled) = if me % 2 == 1 { (me * me, 1 - me) } else { (2 * me, me + 1) };
        assert_eq!(
            facts[..7],
            [called, fibonacci, if me % 3 == 0 { 4 } else { 3 }, me + 5, me, shuffled, 16],
            "{words:?}"
        );
    }
    let mut turns = Vec::from_iter(facts.iter().copied().skip(7).step_by(8));
    turns.sort_unstable();
    assert_eq!(turns, Vec::from_iter(0..THREADS));
}

/// The same for `groups.cu`, built with `-G`.
pub fn check_groups(words: &[&str]) {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let output = folder.path().join("out.npy");
    let own = ["groups", "--block=128", "--arg=zeros:512", &format!("--save=0={}", text(&output))];
    run(&[&["kernel"], words, &own].concat()).expect_status(0);
    let facts = |me: i32| {
        let rank = if me % 4 == 1 { me % 32 / 4 } else { 0 };
        [(me / 64 * 64..).take(64).sum(), me % 8 + 1, 16, rank]
    };
    let expected = Vec::from_iter((0..128).flat_map(facts).flat_map(i32::to_le_bytes));
    assert_eq!(read_npy(&output).1, expected);
    let own = ["lopsided", "--arg=zeros:1", "--json", "-e", "continue"];
    let found = run(&[&["kernel"], words, &own].concat()).expect_status(1);
    assert_eq!(found.one("explain")["cause"], "misaligned-address");
}
