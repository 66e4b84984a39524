//! Host variables under real cuda-gdb.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("cuda-gdb"), Need::Tool("nvcc")];
        a_counter_lives_on_its_loops_head,
        a_long_array_says_that_it_is_cut_short,
        device_addresses_do_not_read_as_zero,
        a_slow_condition_is_no_hang,
        gdb_habits_hold_in_host_code,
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
