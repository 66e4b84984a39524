//! Standard containers, bindings, captures and symbolic values. What is expected is read off
//! `containers.cu`, whose `data` holds each element's index.

use super::printed::{expect_printed, plain};
use crate::kernel;
use crate::support::*;
use std::process::Command;

const FLAGS: &str = "-G -cubin -std=c++20 --expt-relaxed-constexpr";
const OLD_TOOLKIT: &str = "WARPDBG_OLD_TOOLKIT";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NVCC;
        containers_read_as_their_contents,
        accessors_work_without_their_code,
        what_a_container_lacks_has_no_value,
        an_mdspan_follows_its_layout,
        a_window_keeps_its_indices,
        an_unknown_layout_is_shown_raw,
        each_part_has_its_own_state,
        the_contents_of_a_container_can_be_set,
        bindings_and_captures_are_locals,
        a_binding_is_not_guessed_without_its_source,
        flags_text_and_functions_have_names,
        a_breakpoint_takes_operators_and_destructors,
    ];
    all.extend(crate::trials![&[Need::Named(OLD_TOOLKIT)]; an_older_library_reads_alike]);
    all
}

/// Runs commands at the line with this comment, in a kernel of a cubin.
fn in_cubin(cubin: &str, name: &str, marker: &str, commands: &[&str]) -> Run {
    let stop = format!("break {}", line_of("containers.cu", marker));
    let words = [cubin, name, "--block=1", "--arg=count:64"];
    kernel(&words, &[&[&stop, "continue"], commands].concat())
}

fn at(name: &str, commands: &[&str]) -> Run {
    let marker = format!("// {}", name.replace('_', " "));
    in_cubin(&build("containers.cu", FLAGS), name, &marker, commands)
}

fn common_contents() -> Value {
    json!({
        "taps": [5, 6, 7],
        "square": [[1, 2], [3, 4]],
        "window": [3, 4, 5, 6],
        "none": [],
        "two": [10, 11],
        "hit": {"value": 21},
        "miss": "empty",
        "place": {"value": {"x": 8, "y": 9}},
        "inner_miss": {"value": "empty"},
        "record": {"get<0>": 3, "get<2>": 1.5, "get<3>": 20},
        "z": {"real": 3, "imag": -2},
    })
}

fn matrix_contents() -> Value {
    json!({
        "rows[3]": [24, 25, 26, 27, 28, 29, 30, 31],
        "columns[1]": [1, 5, 9, 13, 17, 21, 25, 29],
        "cube[1][2]": [20, 21, 22, 23],
        "spaced": [[1, 3, 5], [17, 19, 21]],
        "sparse": [[0, 1, 2], [3, 4, 5]],
        "rows(1, 2)": 10,
        "columns(1, 2)": 9,
        "cube(1, 2, 3)": 23,
        "spaced(0, 3)": "unknown",
        "columns.extent(1)": 8,
        "cube.size()": 24,
        "cube.extent(0) - 3": -1,
        "&columns(1, 1) - data": 5,
    })
}

fn containers_read_as_their_contents() {
    for name in ["from_cuda", "from_std"] {
        expect_printed(|commands| at(name, commands), common_contents());
        expect_printed(|commands| at(name, commands), json!({"choice": {"get<1>": 2.5}}));
    }
    let expected = json!({"ticket": 8, "wrapped": -128, "/r taps": {"__elems_": [5, 6, 7]}});
    expect_printed(|commands| at("from_cuda", commands), expected);
}

fn an_older_library_reads_alike() {
    let (mut nvcc, cubin) =
        (Command::new(named_path(OLD_TOOLKIT).join("bin/nvcc")), scratch().join("old_containers"));
    succeed(
        nvcc.args(FLAGS.split(' '))
            .args(["-arch=sm_90", "-o"])
            .args([&cubin, &source("containers.cu")]),
    );
    let cubin = text(&cubin);
    let at = |name, marker| move |commands: &[&str]| in_cubin(cubin, name, marker, commands);
    expect_printed(at("from_cuda", "// from cuda"), common_contents());
    expect_printed(at("from_cuda", "// from cuda"), json!({"ticket": 8, "wrapped": -128}));
    expect_printed(at("matrices", "// matrices"), matrix_contents());
}

fn accessors_work_without_their_code() {
    let expected = json!({
        "taps[1] + taps.size()": 9,
        "square[1][0]": 3,
        "window[1..3]": [4, 5],
        "window.back() - window.front()": 3,
        "window.data() - data": 3,
        "none.empty() && !two.empty()": true,
        "*hit": 21,
        "place->y": 9,
        "hit.has_value() && !miss.has_value()": true,
        "std::get<3>(record)": 20,
        "get<1>(choice) + choice.index()": 3.5,
        "z.real() * z.imag()": -6,
    });
    for name in ["from_cuda", "from_std"] {
        expect_printed(|commands| at(name, commands), expected.clone());
    }
    let stats = at("from_std", &["stats window", "stats square"]).list("stats");
    assert_eq!(rows(&stats, "count mean"), json!([[4, 4.5], [4, 2.5]]));
}

fn what_a_container_lacks_has_no_value() {
    let lacking =
        ["taps[3]", "window[4]", "none.front()", "*miss", "**inner_miss", "get<0>(choice)"];
    expect_printed(
        |commands| at("from_cuda", commands),
        lacking.map(|it| (it, "unknown")).into_iter().collect(),
    );
    at("from_cuda", &["print hit == 21"]).expect_error(2, "has_value");
    at("from_cuda", &["print get<1>(record)"]).expect_error(2, "no data for get<1>");
}

fn an_mdspan_follows_its_layout() {
    expect_printed(|commands| at("matrices", commands), matrix_contents());
    let files = ["columns", "sparse"].map(|name| (name, scratch().join(format!("{name}.npy"))));
    let dumps = files.each_ref().map(|(name, file)| format!("dump {} {name}", file.display()));
    at("matrices", &as_strs(&dumps)).expect_status(0);
    let transposed = (0..32_u8).map(|at| f32::from(at / 8 + at % 8 * 4));
    assert_eq!(read_npy(&files[0].1).1, floats(transposed));
    assert_eq!(read_npy(&files[1].1).1, floats((0..6_u8).map(f32::from)));
}

fn a_window_keeps_its_indices() {
    let expected = json!({
        "columns[1..3][2..5]": [[9, 13, 17], [10, 14, 18]],
        "((float (*)[8])data)[1..3][6..8]": [[14, 15], [22, 23]],
        "cube[..2][2..3]": [[[8, 9, 10, 11]], [[20, 21, 22, 23]]],
    });
    expect_printed(|commands| at("matrices", commands), expected);
    let run = at("matrices", &["print rows[2..4][5..7]", "stats rows[2..4]"]);
    let row = named(&run.one("print")["variable"]["children"], "[3]").clone();
    assert_eq!(named(&row["children"], "[6]")["value"], 30.0);
    assert_eq!(rows(&json!([run.one("stats")["min"]]), "value index"), json!([[16.0, 16]]));
    at("matrices", &["print rows[0..2][7..9]"]).expect_error(2, "outside an array of 8");
    at("matrices", &["print data[0..2][0..2]"]).expect_error(2, "no rows to slice");
}

fn an_unknown_layout_is_shown_raw() {
    expect_printed(
        |commands| at("lookalikes", commands),
        json!({"own": {"first": 1, "second": 2}, "copied.size()": 1}),
    );
    let doubled = at("matrices", &["print doubled"]).one("print");
    assert_eq!(doubled["variable"].get("length"), None);
}

fn each_part_has_its_own_state() {
    let expected = json!({
        "half_set": [1, "dead", "dead"],
        "later": "dead",
        "later.size()": "dead",
        "loop[0].children[1].children.size()": 2,
    });
    expect_printed(|commands| at("lookalikes", commands), expected);
    at("lookalikes", &["locals", "stats later"]).expect_error(2, "later is <dead");
}

fn the_contents_of_a_container_can_be_set() {
    let places = ["*hit", "window[1]", "get<2>(record)", "z.imag()", "ticket"];
    let changes = places.map(|place| format!("set var {place} = 4"));
    let expected =
        json!({"hit": {"value": 4}, "data[4]": 4, "z": {"real": 3, "imag": 4}, "ticket": 4});
    let run = at(
        "from_cuda",
        &[&as_strs(&changes), &as_strs(&prints(["hit", "data[4]", "z", "ticket"]))[..]].concat(),
    );
    let printed = run.expect_status(0).all("print").into_iter().rev().take(4);
    let pair = |report: Value| {
        (report["variable"]["name"].as_str().unwrap().to_owned(), plain(&report["variable"]))
    };
    assert_eq!(printed.map(pair).collect::<Value>(), expected);
}

/// Returns the name and the plain value of each local.
fn locals(run: Run) -> Vec<Value> {
    let all = run.one("locals")["variables"].clone();
    all.as_array().unwrap().iter().map(|local| json!([local["name"], plain(local)])).collect()
}

fn bindings_and_captures_are_locals() {
    let mut bound = locals(at("bindings", &["locals"]));
    bound.retain(|pair| pair[1].is_number() && pair[0] != "data");
    let expected = json!([
        ["x", 1],
        ["y", 2],
        ["x", -1],
        ["low", 4],
        ["high", 9],
        ["left", 11],
        ["right", 12],
        ["across", 13],
        ["down", 14],
        ["unused_b", 2],
        ["unused_a", 1],
    ]);
    assert_eq!(json!(bound), expected);
    let expected = json!({"x": 1, "high - low": 5, "((mine::Range *)&range)->high": 9});
    expect_printed(|commands| at("bindings", commands), expected);
    let captured =
        locals(in_cubin(&build("containers.cu", FLAGS), "names", "// captures", &["locals"]));
    assert_eq!(
        json!([&captured[0], &captured[1], &captured[2][0]]),
        json!([["calls", 1], ["gain", 2.5], "this"])
    );
}

fn a_binding_is_not_guessed_without_its_source() {
    let code = "struct P { int a, b; };\n__global__ void k(int *out) {\n  auto [x, y] = P{1, 2};\n  *out = x + y;\n}\n";
    let (file, cubin) = (written("gone.cu", code), scratch().join("gone.cubin"));
    succeed(
        Command::new(tool("nvcc"))
            .args(["-G", "-cubin", "-arch=sm_90", "-o"])
            .args([&cubin, &file]),
    );
    std::fs::remove_file(file).unwrap();
    let run = kernel(&[text(&cubin), "k", "--block=1", "--arg=zeros:1"], &["next", "locals"]);
    assert_eq!(locals(run)[0], json!(["[bound on line 3]", {"a": 1, "b": 2}]));
}

fn flags_text_and_functions_have_names() {
    let expected = json!({"walls": "North | West", "stray": 17, "__half2float(halves.y)": 2});
    expect_printed(|commands| at("names", commands), expected);
    let printed = at("names", &as_strs(&prints(["word", "function", "nowhere"]))).all("print");
    let after_address = |report: &Value| {
        Some(report["variable"]["display"].as_str()?.split_once(' ')?.1.to_owned())
    };
    assert_eq!(
        json!(Vec::from_iter(printed.iter().map(after_address))),
        json!([r#""a\"b\n""#, "<twice>", null])
    );
}

fn a_breakpoint_takes_operators_and_destructors() {
    let run =
        at("names", &["break Solver::~Solver", "break Solver::operator() if value > 1", "c", "c"]);
    let lines = column(&run.list("stopped"), "line");
    let expected =
        ["int calls = 1;", "~Solver()"].map(|text| json!(line_of("containers.cu", text)));
    assert!(lines.as_array().unwrap().ends_with(&expected), "{lines}");
}
