//! Calls of device functions in expressions. What is expected is read off `calls.cu`, for thread 37.

use super::printed::expect_printed;
use crate::kernel;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NVCC;
        functions_methods_and_operators_can_be_called,
        the_overload_is_the_one_that_cpp_chooses,
        a_call_changes_nothing,
        a_call_that_cannot_end_says_why,
        a_function_that_was_not_kept_has_no_stand_in,
        a_method_is_called_on_this,
    ];
    all.extend(crate::trials![&[Need::Tool("nvcc"), Need::Tool("gdb")]; a_condition_calls_in_a_program_on_the_cpu]);
    all
}

fn in_thread(commands: &[&str]) -> Run {
    let stop = format!("break {} thread 37", line_of("calls.cu", "// all set"));
    let words = [&*build("calls.cu", "-G -cubin"), "calls", "--block=64", "--arg=count:64"];
    kernel(&words, &[&[&stop, "continue"], commands].concat())
}

fn functions_methods_and_operators_can_be_called() {
    let expected = json!({
        "box.volume()": 24,
        "box.corner(-3)": {"x": -1, "y": 3},
        "sum(box.corner(1))": 6,
        "crate.volume()": 10,
        "grid(me / 8, 2)": 34,
        "grid[5]": 5,
        "&grid(1, 2) - data": 10,
        "staged(1, 1)": 109,
        "((Square *)shape)->sides()": 4,
        "larger(me, 2) + larger(1, 2)": 39,
        "half_of(3)": 1.5,
        "twice(2.f)": 4,
        "own_rank()": 37,
        "first(tile)": 100,
        "countdown(1000)": 1000,
        "scaled(2)": 45,
    });
    expect_printed(in_thread, expected);
}

fn the_overload_is_the_one_that_cpp_chooses() {
    let expected = json!({
        "both.which()": 1,
        "aliased.which()": 2,
        "((const Both *)&both)->which()": 2,
        "holder.plain.which()": 2,
        "holder.changing.which()": 1,
        "half.which()": 1,
        "reads(&me)": 1,
        "wide(count)": 1,
        "times<3>(2)": 6,
        "handle->x": 37,
        "(point + point).x": 74,
        "ranks[0] < ranks[1]": false,
        "steps[0] + steps[1]": 2048,
    });
    expect_printed(in_thread, expected);
    let stop = format!("break {}", line_of("calls.cu", "// in a namespace"));
    let inside = |commands: &[&str]| {
        in_thread(&[&["delete", &stop, "set var data[0] = -1", "continue"], commands].concat())
    };
    let printed = inside(&["print fmaxf(1, 2)", "print ::fmaxf(1, 2)"]).printed();
    assert_eq!(items(&printed)[1..], [43, 2]);
}

fn a_call_changes_nothing() {
    let expected =
        json!({"box.grow()": 4, "box.width": 2, "grid.bump(3)": 4, "data[3]": 3, "chatty(5)": 5});
    expect_printed(in_thread, expected);
    let run = in_thread(&[
        "print chatty(5)",
        "print grid.bump(3)",
        "delete",
        "continue",
        "print data[3]",
    ]);
    assert!(!(run.stdout.clone() + &run.stderr).contains("chatty 5"));
    assert_eq!(run.expect_status(0).printed(), json!([5, 4, 3]));
}

fn a_call_that_cannot_end_says_why() {
    let notes = [
        ("first(data + 64)", "the call faults"),
        ("countdown(4000000000)", "too many steps"),
        ("together(1)", "waits for other threads"),
        ("neighbour(1)", "waits for other threads"),
        ("sign(unset)", "unassigned"),
        ("address(1)", "undefined"),
    ];
    let printed = in_thread(&as_strs(&prints(notes.map(|(call, _)| call)))).all("print");
    assert_eq!(printed.len(), notes.len());
    for (report, (call, note)) in printed.iter().zip(notes) {
        assert_eq!(report["variable"]["state"], "unknown", "{call}");
        assert!(report["variable"]["note"].as_str().unwrap().contains(note), "{report}");
    }
}

fn a_function_that_was_not_kept_has_no_stand_in() {
    for (call, reason) in [
        ("inlined(1)", "no such function"),
        ("lid.volume()", "cannot call Lid::volume"),
        ("bytes(1.0)", "has bytes(int)"),
        ("twice(2)", "has twice<float>(float)"),
        ("const_half.which()", "cannot tell"),
        ("reads(fixed)", "cannot tell"),
        ("wide(1LL)", "cannot tell"),
        ("times(2)", "cannot tell"),
        ("shape->sides()", "its own class"),
        ("reset(box)", "returns nothing"),
    ] {
        let run = in_thread(&[&format!("print {call}")]);
        assert!(run.stdout.contains(reason), "{call}: {}", run.stdout);
        assert!(run.all("print").iter().all(|it| it["variable"].get("value").is_none()), "{call}");
    }
}

fn a_method_is_called_on_this() {
    let stop = format!("break {}", line_of("calls.cu", "// in a method"));
    let run = in_thread(&["set var data[0] = -1", "delete", &stop, "continue", "print area()"]);
    assert_eq!(run.all("print").pop().unwrap()["variable"]["value"], 6.0);
}

fn a_condition_calls_in_a_program_on_the_cpu() {
    let stop = format!("break {} if scaled(1) == 40", location("calls.cu", "// all set"));
    let run = batch(&["--cpu", &build("calls.cu", DEBUG)], &[&stop, "run", "print me"]);
    assert_eq!(run.value(), 36);
}
