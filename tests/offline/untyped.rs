//! Kernels whose code does not give the types or the bounds of their data, as Triton's does not.

use crate::support::*;

/// Runs `scale_tile`, which loads 64 halves in pairs, on a buffer of `length` ones.
fn scale_tile(length: usize, count: i32, commands: &[&str]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let (cells, code) = (folder.path().join("cells.npy"), source("tile.ptx"));
    std::fs::write(&cells, npy("<f2", &0x3c00_u16.to_le_bytes().repeat(length))).unwrap();
    let count = format!("--arg={count}");
    let mut words = vec!["kernel", "--cpu", "--json", text(&code), "scale_tile", "--block=32"];
    words.extend(["--arg", text(&cells), &count, "--arg=0.125", "--arg=0", "--arg=0"]);
    words.extend(commands.iter().flat_map(|command| ["-e", command]));
    run(&words)
}

#[test]
fn an_argument_is_a_number_only_where_its_type_is_known() {
    let arguments = |count| scale_tile(64, count, &["locals"]).one("locals")["variables"].clone();
    let plain = arguments(64);
    assert_eq!(named(&plain, "count")["value"], 64);
    assert_eq!(named(&plain, "factor")["value"], 0.125);
    // It could as well be 4294967295.
    assert_eq!(named(&arguments(-1), "count")["type"], "(raw bytes)");
}

#[test]
fn an_overrun_is_given_in_bytes() {
    let finding =
        scale_tile(60, 60, &["check"]).expect_status(1).one("check")["findings"][0].clone();
    assert_eq!(finding["nearest"], json!({"name": "cells", "offset": 60 * 2}));
    let fault = scale_tile(60, 60, &["continue"]).one("explain");
    assert_eq!(fault["culprits"][0]["nearest"], json!({"name": "cells", "offset": 60 * 2}));
}

#[test]
fn one_register_of_a_tile_is_not_shown_as_the_tile() {
    let stop = format!("break {}", location("tile.py", "# stored"));
    let locals = scale_tile(64, 64, &[&stop, "continue", "locals"]).one("locals");
    assert_eq!(locals["line"], line_of("tile.py", "# stored"));
    assert_eq!(
        column(&locals["variables"], "name"),
        json!(["cells", "count", "factor", "arg3", "arg4"])
    );
}

#[test]
fn dynamic_shared_memory_needs_a_slice() {
    on_dump("types_G", &["stats dynamic"]).expect_error(2, "the length of dynamic is not known");
    assert_eq!(on_dump("types_G", &["stats dynamic[0..32]"]).one("stats")["count"], 32);
}
