//! Host variables under real cuda-gdb.

use crate::support::cases::report_on;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("cuda-gdb"), Need::Tool("nvcc")];
        a_counter_lives_on_its_loops_head,
        a_long_array_says_that_it_is_cut_short,
        device_addresses_do_not_read_as_zero,
        a_slow_condition_is_no_hang,
        gdb_habits_hold_in_host_code,
        device_memory_is_read_past_its_first_element,
        vectors_read_as_their_elements,
        a_far_overrun_names_its_own_buffer,
    ]
}

fn at(mark: &str, commands: &[&str]) -> Run {
    let stop = format!("tbreak {}", location("scopes.c", mark));
    batch(&[&build("scopes.c", "-g")], &[&[&stop, "run"], commands].concat())
}

fn a_counter_lives_on_its_loops_head() {
    let report = at("// body", &["next 3", "locals"]).one("locals");
    assert_eq!(report["line"], line_of("scopes.c", "// head"));
    let counter = named(&report["variables"], "i");
    assert_eq!(json!([counter["value"], counter["maybe_unassigned"]]), json!([1, null]));
    // Another loop has had a counter of this name.
    let report = at("// second", &["print i + 1"]).one("print");
    assert_eq!(report["variable"]["state"], "dead");
}

fn a_long_array_says_that_it_is_cut_short() {
    let commands =
        ["print squares", "print squares[298..300]", "array squares", "stats squares[1..300]"];
    let run = at("// end", &commands).expect_status(0);
    let [whole, end] = &run.all("print")[..] else { panic!("{}", run.stdout) };
    assert_eq!(whole["variable"]["length"], 300);
    assert_eq!(plain(&end["variable"]), json!([298 * 298, 299 * 299]));
    assert_eq!(run.one("array")["rows"][37][3]["value"], 299 * 299);
    assert_eq!(run.one("stats")["max"], json!({"value": 299 * 299, "index": 299}));
}

fn device_addresses_do_not_read_as_zero() {
    let run = at("// end", &["print *reserved", "print reserved[2..4]", "expect reserved[1] == 0"]);
    assert_eq!(column(&run.list("print"), "variable.state"), json!(["unknown", "unknown"]));
    assert_eq!(run.expect_status(1).one("expect")["holds"], false);
}

fn a_slow_condition_is_no_hang() {
    let stop = format!("break {} if i < 0", location("scopes.c", "// adding"));
    let run = batch(&["--timeout=3", &build("scopes.c", "-g")], &[&stop, "run"]).expect_status(1);
    assert_eq!(run.one("stopped")["reason"], "timeout");
    assert_eq!(run.one("explain")["cause"], "none");
}

fn gdb_habits_hold_in_host_code() {
    let stop = format!("until {}", location("strings.c", "// measures"));
    let moves = ["list measure", "start", "nexti 4", "start", &stop];
    let printf = r#"printf "%s|%s|%hd", text, padded, limit"#;
    let arrays = ["info args", "p padded", "p/x flags", "x/s text", "x/2dw flags", printf];
    let others = ["whatis flags", "p raw", "p item", "x/f &item.weight", "p float(limit) / 4"];
    let commands = [&moves[..], &arrays, &others].concat();
    let run = batch(&[&build("strings.c", "-g")], &commands).expect_status(0);
    assert_says(run.one("source"), "// measures");
    assert!(run.all("stopped")[..6].iter().all(|stop| stop["function"] == "main"));
    assert_eq!(column(&run.one("locals")["variables"], "name"), json!(["text", "limit"]));
    let (prints, memory) = (run.all("print"), run.all("memory"));
    assert_eq!(prints[0]["variable"]["value"], "\"ab\"");
    assert_eq!(prints[1]["variable"]["children"][1]["display"], "0x10");
    assert_eq!(memory[0]["rows"][0]["values"][0]["value"], "tab\t");
    assert_eq!(memory[1]["rows"][0]["values"][1]["value"], 16);
    assert_eq!(prints[2]["variable"]["value"], r#""\001\000\002""#);
    assert_eq!(plain(&prints[3]["variable"]), json!({"name": "\"box\"", "weight": 2.5}));
    assert_eq!(memory[2]["rows"][0]["values"][0]["value"], 2.5);
    assert_eq!(prints[4]["variable"]["value"], -0.5);
    let messages = column(&run.list("message"), "message");
    assert_eq!(items(&messages)[..2], ["tab\t|ab|-2", "type = unsigned int [2]"]);
}

fn with_views(commands: &[&str]) -> Run {
    let stop = format!("tbreak {}", location("host_views.cu", "// filled"));
    batch(&["--cpu", &build("host_views.cu", DEBUG)], &[&[&stop, "run"], commands].concat())
}

fn assert_host_values(expected: &[(&str, Value)]) -> Run {
    let commands = prints(expected.iter().map(|(expression, _)| *expression));
    let run = with_views(&as_strs(&commands)).expect_status(0);
    assert_eq!(run.printed(), Value::from_iter(expected.iter().map(|(_, value)| value.clone())));
    run
}

fn device_memory_is_read_past_its_first_element() {
    assert_host_values(&[
        ("numbers[2..6]", json!([4, 9, 16, 25])),
        ("*numbers@3", json!([0, 1, 4])),
        ("numbers[2..6][3]", json!(25)),
        ("(&numbers[2])[20]", json!(22 * 22)),
        ("*(int (*)[3])&numbers[3]", json!([9, 16, 25])),
        ("rows[1]", json!({"length": 5, "cells": [6, 7, 8]})),
        ("rows[0].cells[1..6]", json!([3, 4, 5, 6, 7])),
        ("*(rows->cells + 4)", json!(6)),
        ("(&rows[0].length)[7]", json!(8)),
        ("table[1][1..3]", json!([11 * 11, 12 * 12])),
        ("&table[1][2] - numbers", json!(12)),
    ]);
    let past_end = with_views(&["print numbers[298..302]"]).one("print");
    assert_eq!(past_end["variable"]["state"], "unknown");
}

fn vectors_read_as_their_elements() {
    assert_host_values(&[
        ("near", json!([0, 1, 4, 9, 16])),
        ("far", json!([0, 1, 4, 9, 16])),
        ("far[3] + near[2]", json!(13)),
        ("far[1..3]", json!([1, 4])),
        ("far.size()", json!(5)),
        ("squares[299]", json!(299 * 299)),
        ("model.layers[0]", json!([1, 2])),
        ("model.layers[1][0]", json!(3)),
    ]);
    let run =
        with_views(&["print squares", "print none", "stats squares", "stats far[1..4]", "locals"]);
    assert_eq!(column(&run.list("print"), "variable.length"), json!([300, 0]));
    assert_eq!(column(&run.list("stats"), "max.value"), json!([299 * 299, 9]));
    assert_eq!(plain(named(&run.one("locals")["variables"], "far")), json!([0, 1, 4, 9, 16]));
    let run = with_views(&["print/r near", "print flags"]);
    assert_eq!(column(&run.list("print"), "variable.length"), json!([null, null]));
    for outside in ["print far[5]", "print near[-1]", "stats far[2..6]"] {
        assert_says(with_views(&[outside]).expect_status(2).one("error"), "whose size is 5");
    }
}

fn a_far_overrun_names_its_own_buffer() {
    let report = report_on(&["explain", "--cpu"], "host_views.cu", "wrap", 1);
    assert_says(&report["notes"], "past the end of");
    assert_says(&report["notes"], "which has 1200 bytes");
}
