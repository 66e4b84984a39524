//! Host variables under real cuda-gdb.

use crate::support::needs::{Need, build};
use crate::support::{Run, batch, line_of, named, plain};
use serde_json::json;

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
    let stop = format!("tbreak scopes.c:{}", line_of("scopes.c", mark));
    batch(&[&build("scopes.c", "-g")], &[&[&stop, "run"], commands].concat())
}

fn a_counter_lives_on_its_loops_head() {
    let found = at("// body", &["next 3", "locals"]).one("locals");
    assert_eq!(found["line"], line_of("scopes.c", "// head"));
    let counter = named(&found["variables"], "i");
    assert_eq!(json!([counter["value"], counter["maybe_unassigned"]]), json!([1, null]));
    // Another loop has had a counter of this name.
    let found = at("// second", &["print i + 1"]).one("print");
    assert_eq!(found["variable"]["state"], "dead");
}

fn a_long_array_says_that_it_is_cut_short() {
    let commands =
        ["print squares", "print squares[298..300]", "array squares", "stats squares[1..300]"];
    let found = at("// end", &commands).expect_status(0);
    let [whole, end] = &found.all("print")[..] else { panic!("{}", found.stdout) };
    assert_eq!(whole["variable"]["length"], 300);
    assert_eq!(plain(&end["variable"]), json!([298 * 298, 299 * 299]));
    assert_eq!(found.one("array")["rows"][37][3]["value"], 299 * 299);
    assert_eq!(found.one("stats")["max"], json!({"value": 299 * 299, "index": 299}));
}

fn device_addresses_do_not_read_as_zero() {
    let found =
        at("// end", &["print *reserved", "print reserved[2..4]", "expect reserved[1] == 0"]);
    let printed = found.all("print");
    assert!(
        printed.len() == 2 && printed.iter().all(|p| p["variable"]["state"] == "unknown"),
        "{}",
        found.stdout
    );
    assert_eq!(found.expect_status(1).one("expect")["holds"], false);
}

fn a_slow_condition_is_no_hang() {
    let stop = format!("break scopes.c:{} if i < 0", line_of("scopes.c", "// adding"));
    let found = batch(&["--timeout=3", &build("scopes.c", "-g")], &[&stop, "run"]).expect_status(1);
    assert_eq!(found.one("stopped")["reason"], "timeout");
    assert_eq!(found.one("explain")["cause"], "none");
}

fn gdb_habits_hold_in_host_code() {
    let stop = format!("until strings.c:{}", line_of("strings.c", "// measures"));
    let commands = [
        "list measure",
        "start",
        "nexti 4",
        "start",
        &stop,
        "info args",
        "p padded",
        "p/x flags",
        "x/s text",
        "x/2dw flags",
        r#"printf "%s|%s|%hd", text, padded, limit"#,
        "whatis flags",
        "p raw",
        "p item",
        "x/f &item.weight",
        "p float(limit) / 4",
    ];
    let found = batch(&[&build("strings.c", "-g")], &commands).expect_status(0);
    assert!(found.one("source").to_string().contains("// measures"));
    assert!(found.all("stopped")[..6].iter().all(|stop| stop["function"] == "main"));
    let arguments = found.one("locals")["variables"].take();
    assert_eq!(
        json!([arguments[0]["name"], arguments[1]["name"], arguments[2]]),
        json!(["text", "limit", null])
    );
    let (prints, memory) = (found.all("print"), found.all("memory"));
    assert_eq!(prints[0]["variable"]["value"], "\"ab\"");
    assert_eq!(prints[1]["variable"]["children"][1]["display"], "0x10");
    assert_eq!(memory[0]["rows"][0]["values"][0]["value"], "tab\t");
    assert_eq!(memory[1]["rows"][0]["values"][1]["value"], 16);
    assert_eq!(prints[2]["variable"]["value"], r#""\001\000\002""#);
    assert_eq!(plain(&prints[3]["variable"]), json!({"name": "\"box\"", "weight": 2.5}));
    assert_eq!(
        json!([memory[2]["rows"][0]["values"][0]["value"], prints[4]["variable"]["value"]]),
        json!([2.5, -0.5])
    );
    let said = found.all("message");
    assert_eq!(
        json!([said[0]["message"], said[1]["message"]]),
        json!(["tab\t|ab|-2", "type = unsigned int [2]"])
    );
}
