//! What `features.cu` must give, by its own arithmetic.

use super::*;

const THREADS: i32 = 3 * 64;

/// Runs `features.cu` and checks its results. `words` name the file, and say where to run it.
pub fn check(words: &[&str]) {
    let input = written("in.npy", npy("<i4", &[0; THREADS as usize * 32]));
    let output = input.with_file_name("out.npy");
    let save = format!("--save=0={}", text(&output));
    let launch = ["features", "--grid=3", "--block=64", "--arg", text(&input), &save];
    let outcome = run(&[&["kernel"], words, &launch].concat()).expect_status(0);
    assert_says(&outcome.stderr, "text|   -5|5   |0xff|   3.142|1e-07|1099511627776|z|%\n");
    let saved = read_npy(&output).1;
    let facts = Vec::from_iter(saved.as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)));
    for (me, facts) in (0..).zip(facts.chunks(8)) {
        let fibonacci = (0..me % 10).fold((0, 1), |(a, b), _| (b, a + b)).0;
        let (called, shuffled) = if me % 2 == 1 { (me * me, 1 - me) } else { (2 * me, me + 1) };
        let corners = if me % 3 == 0 { 4 } else { 3 };
        assert_eq!(facts[..7], [called, fibonacci, corners, me + 5, me, shuffled, 16], "{words:?}");
    }
    let mut turns = Vec::from_iter(facts.iter().copied().skip(7).step_by(8));
    turns.sort_unstable();
    assert_eq!(turns, Vec::from_iter(0..THREADS));
}

/// Runs a `-G` build of `groups.cu` and checks its results. `words` are as for [`check`].
pub fn check_groups(words: &[&str]) {
    let output = written("out.npy", "");
    let launch =
        ["groups", "--block=128", "--arg=zeros:512", &format!("--save=0={}", text(&output))];
    run(&[&["kernel"], words, &launch].concat()).expect_status(0);
    let facts = |me: i32| {
        let rank = if me % 4 == 1 { me % 32 / 4 } else { 0 };
        [(me / 64 * 64..).take(64).sum(), me % 8 + 1, 16, rank]
    };
    let expected = Vec::from_iter((0..128).flat_map(facts).flat_map(i32::to_le_bytes));
    assert_eq!(read_npy(&output).1, expected);
    let launch = ["lopsided", "--arg=zeros:1", "--json", "-e", "continue"];
    let outcome = run(&[&["kernel"], words, &launch].concat()).expect_status(1);
    assert_eq!(outcome.one("explain")["cause"], "misaligned-address");
}
