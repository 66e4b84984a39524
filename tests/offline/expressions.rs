//! Names, constants and C's rules in expressions, and summaries of arrays.

use crate::support::*;

fn values(dump: &str, first: &str, expressions: &[&str]) -> Value {
    printed_in_dump(dump, &[first], expressions.iter().copied()).iter().map(plain).collect()
}

#[test]
fn constants_and_template_parameters_have_their_values() {
    let names = ["HALF", "RATE", "LOW", "TILE", "SHIFT", "FAST", "LIMIT", "TILE / 2 == HALF"];
    assert_eq!(values("names_G", "up", &names), json!([32, 1.5, -2.25, 64, 7, true, 48, true]));
}

#[test]
fn a_name_means_what_it_does_in_cpp() {
    let names = ["depth", "left::side", "right::side", "left::Back", "right::Back", "count"];
    assert_eq!(values("names_G", "up", &names), json!([5, 1, 2, 10, 20, 4]));
    assert_eq!(values("names_G", "frame 0", &["count", "depth"]), json!([6, 3]));
    for name in ["side", "Back"] {
        let run = on_dump("names_G", &[&format!("print {name}")]);
        ["left::", "right::"].iter().for_each(|choice| assert_says(&run.stderr, choice));
        run.expect_error(2, "could be");
    }
}

#[test]
fn arithmetic_follows_c() {
    let expressions = ["flags.ready - 2", "flags.ready > -1", "&tile[2] - &tile[0]"];
    assert_eq!(values("types_G", "up", &expressions), json!([-1, true, 2]));
    assert_eq!(values("types_G", "up", &["(int)-2.5", "(unsigned)-0.5"]), json!([-2, 0]));
    let casts = ["(int)1e10", "(unsigned)-1.0", "(char)128.0", "(int)(0.0 / 0)"];
    let undefined = casts.into_iter().chain(["tile[2]", "tile[0][-1] + 1"]);
    let found = printed_in_dump("types_G", &["up"], undefined);
    assert_eq!(rows(&json!(found), "state reason"), json!(vec![["unknown", "undefined"]; 6]));
    assert_eq!(found[4]["note"], "index 2 is outside an array of 2");
    on_dump("types_G", &["up", "print big[290..301]"]).expect_error(2, "index 300 is outside");
    for step in ["++me", "me--"] {
        on_dump("types_G", &[&format!("print {step}")]).expect_error(2, "would change a variable");
    }
}

#[test]
fn stats_of_an_array_are_over_its_elements() {
    // Element i is i / 2 + 1, but for a NaN at 7.
    let report = on_dump("buffers_G", &["stats cells[4..32]"]).expect_status(0).one("stats");
    assert_eq!(
        json!([report["count"], report["nan"], report["first_nan"], report["min"], report["max"]]),
        json!([28, 1, 7, {"value": 3.0, "index": 4}, {"value": 16.5, "index": 31}])
    );
    let whole = on_dump("types_G", &["stats big"]).expect_status(0).one("stats");
    assert_eq!(json!([whole["count"], whole["max"]["value"]]), json!([300, 299 * 299]));
    on_dump("buffers_G", &["stats particles[0..4]"]).expect_error(2, "no numbers");
}

#[test]
fn a_value_that_may_be_stale_is_marked_and_proves_nothing() {
    // Nothing reads `mid` after line 44, and the source is not at hand.
    let arguments = ["batch", "--json", "-e", "print mid + 1", "-e", "expect mid", "--core"];
    let run = Run::of(warpdbg().current_dir("/").args(arguments).arg(dump("net_G.line44")));
    let variable = &run.one("print")["variable"];
    assert_has(variable, json!({"value": 1008, "maybe_stale": true, "reason": null}));
    assert_eq!(run.expect_status(1).one("expect")["holds"], false);
    assert!(printed_in_dump("net_G.line44", &[], ["mid"])[0].get("maybe_stale").is_none());
}

#[test]
fn threads_that_share_a_binding_keep_their_own_lengths_and_values() {
    let condition = "threads where sizeof(big[0..me + 1]) == 4 * me + 4 && big[me] >= 100";
    assert_eq!(on_dump("types_G", &["up", condition]).one("threads")["count"], 22);
    assert_eq!(
        values("types_G", "up", &["sizeof(big[3..5])", "*(&tile[1][0] + 1)"]),
        json!([8, 40])
    );
}

#[test]
fn a_mistake_in_types_needs_no_value() {
    // `late` is not assigned yet.
    for (expression, words) in [("late.x", "no member 'x'"), ("(&late)[0.5]", "must be an integer")]
    {
        on_dump("net_spill.line31", &[&format!("stats {expression}")]).expect_error(2, words);
    }
}
