//! Bases, casts and name lookup. What is expected is read off `inheritance.cu`.

use crate::kernel;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        a_virtual_base_is_found_through_any_pointer,
        a_cast_moves_a_pointer_between_classes,
        an_inherited_name_is_unique_or_refused,
        a_member_hides_a_global,
        what_has_no_debug_information_still_hides_a_global,
        a_base_under_construction_is_not_guessed,
        an_empty_object_is_live,
        a_class_passed_by_address_is_no_pointer,
    ]
}

fn at(name: &str, marker: &str, commands: &[&str]) -> Run {
    let stop = format!("break {}", line_of("inheritance.cu", marker));
    let words = [&*build("inheritance.cu", "-G -cubin"), name, "--block=1", "--arg=zeros:2"];
    kernel(&words, &[&[&stop, "continue"], commands].concat())
}

fn expect_values(name: &str, marker: &str, expected: &[(&str, Value)]) {
    let run = at(name, marker, &as_strs(&prints(expected.iter().map(|(text, _)| *text))));
    let printed = run.expect_status(0).all("print");
    assert_eq!(printed.len(), expected.len());
    for (printed, (text, value)) in printed.iter().zip(expected) {
        assert_eq!(printed["variable"]["value"], *value, "{text}: {printed}");
    }
}

fn expect_refusal(name: &str, marker: &str, text: &str, reason: &str) {
    at(name, marker, &[&format!("print {text}")]).expect_error(2, reason);
}

fn a_virtual_base_is_found_through_any_pointer() {
    let expected = [
        ("ion.id", json!(103)),
        ("charged.id", json!(103)),
        ("entity->id", json!(103)),
        ("both.top", json!(10)),
        ("right->top", json!(10)),
        ("right[0].top", json!(10)),
        ("right->Top::depth", json!(60)),
    ];
    expect_values("objects", "// all set", &expected);
    let whole = at("objects", "// all set", &["print charged"]).one("print");
    assert_eq!(named(&whole["variable"]["children"], "id")["value"], 103);
    let through_null = at("objects", "// all set", &["print none->top"]).one("print");
    assert_eq!(through_null["variable"]["state"], "unknown");
}

fn a_cast_moves_a_pointer_between_classes() {
    let expected = [
        ("((Right *)&both)->right", json!(30)),
        ("((flat::Span *)&flat_span)->high", json!(2)),
        ("((::Span *)&span)->length", json!(3)),
        ("static_cast<Right *>(&both)->right", json!(30)),
        ("static_cast<Right &>(both).top", json!(10)),
        ("(Right *)&both == right", json!(true)),
        ("((Both *)right)->both", json!(40)),
        ("(Top *)right == top", json!(true)),
        ("top == &both && &both == top && right == top", json!(true)),
        ("(true ? &both : right)->right", json!(30)),
        ("((Isotope *)entity)->neutrons", json!(8)),
        ("(Top *)none == 0 && (Both *)none == 0", json!(true)),
        ("reinterpret_cast<Right *>(&both)->right", json!(20)),
    ];
    expect_values("objects", "// all set", &expected);
    let assigned = at("objects", "// all set", &["set var right = &both", "print right->right"]);
    assert_eq!(assigned.expect_status(0).all("print").last().unwrap()["variable"]["value"], 30);
    for (text, reason) in [
        ("(Both *)top", "nothing says where the virtual base lies"),
        ("(Count *)&table", "the base is ambiguous"),
        ("(Tag *)&marked", "does not place every base"),
        ("*(Span *)&span", "2 different types are named Span"),
        ("*(other::Span *)&span", "no type other::Span"),
        ("*(flat::Both *)&both", "no type flat::Both"),
    ] {
        expect_refusal("objects", "// all set", text, reason);
    }
}

fn an_inherited_name_is_unique_or_refused() {
    let expected = [
        ("ion.Massive::tag", json!(11)),
        ("ion.Charged::tag", json!(22)),
        ("charged.tag", json!(22)),
        ("both.depth", json!(50)),
        ("both.Left::depth", json!(60)),
        ("table.Columns::n", json!(7)),
        ("table.Rows::Count::n", json!(6)),
        ("fixed.Count::n", json!(78)),
    ];
    expect_values("objects", "// all set", &expected);
    for (text, reason) in [
        ("ion.tag", "could be Massive::tag or Charged::tag"),
        ("table.n", "could be Rows::Count::n or Columns::Count::n"),
        ("table.Count::n", "could be Rows::Count or Columns::Count"),
        ("fixed.n", "may be Fixed::n"),
    ] {
        expect_refusal("objects", "// all set", text, reason);
    }
    let whole = at("objects", "// all set", &["print ion"]).one("print");
    assert_eq!(named(&whole["variable"]["children"], "Charged::tag")["value"], 22);
}

fn a_member_hides_a_global() {
    let expected =
        [("id", json!(103)), ("mass", json!(4)), ("Charged::tag", json!(22)), ("::id", json!(900))];
    expect_values("objects", "// in a member function", &expected);
    let expected = [
        ("gain", json!(33)),
        ("this->gain", json!(33)),
        ("width", json!(32)),
        ("::width", json!(904)),
        ("spare", json!(906)),
    ];
    expect_values("scopes", "// in a lambda", &expected);
    expect_values("scopes", "// in a copying lambda", &expected[..2]);
}

fn what_has_no_debug_information_still_hides_a_global() {
    expect_refusal("objects", "// in a member function", "kinds", "write ::kinds");
    expect_refusal("scopes", "// in a lambda", "limit", "write ::limit");
    expect_refusal("scopes", "// past an enumeration", "gain", "write ::gain");
    expect_values("objects", "// all set", &[("kinds", json!(902)), ("gain", json!(905))]);
}

fn a_base_under_construction_is_not_guessed() {
    let printed = at("objects", "// constructing", &["print id"]).one("print");
    assert_eq!(printed["variable"]["state"], "unknown", "{printed}");
}

fn a_class_passed_by_address_is_no_pointer() {
    let expected =
        [("copy.value", json!(42)), ("sizeof copy", json!(4)), ("sizeof original", json!(8))];
    for marker in ["// given a copy", "// inlined with a copy"] {
        expect_values("copies", marker, &expected);
    }
}

fn an_empty_object_is_live() {
    let locals = at("objects", "// all set", &["locals"]).one("locals");
    for name in ["tag", "increment"] {
        assert_eq!(named(&locals["variables"], name)["state"], "recomputed");
    }
    assert_eq!(named(&locals["variables"], "marked")["state"], "dead");
}
