//! The shared memory of `layout.cu` after its barrier, as read off its source.

use super::*;

pub const PRINTS: [&str; 8] = [
    "p outer",
    "p inner",
    "p letters",
    "p wide[6]",
    "p one",
    "p tile[3][1]",
    "p pair.bytes",
    "p dynamic[31]",
];

#[track_caller]
pub fn assert_printed(run: &Run) {
    // Without debug information, a struct shows as its bytes.
    let expected = json!([
        [500, 501, 502, 503, 504],
        [300, 301, 302],
        b"abc",
        1.5,
        77,
        25.5,
        [1, 0, 2, 0, 1, 0, 2, 0],
        -31
    ]);
    assert_eq!(run.printed(), expected, "{}", run.stderr);
}
