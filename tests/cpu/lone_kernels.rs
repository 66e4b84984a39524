//! `warpdbg kernel` on an ordinary source file: its compilation, struct arguments, and results.

use crate::kernel;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        a_template_is_instantiated_and_shows_its_shared_array,
        nvrtc_compiles_what_nvcc_cannot,
        a_struct_holds_a_buffer,
        structs_nest,
        a_wrong_struct_names_its_member,
        a_lack_of_shared_memory_names_the_option,
        results_outlast_the_kernel,
        only_results_outlast_the_kernel,
        an_editor_passes_a_struct,
    ]
}

fn lone(name: &str, options: &[&str], commands: &[&str]) -> Run {
    kernel(&[&[text(&source("lone.cu")), name], options].concat(), commands)
}

fn a_template_is_instantiated_and_shows_its_shared_array() {
    let stop = format!("break {}", location("lone.cu", "the tile is full"));
    let commands = [&stop, "continue", "print tile[5]"];
    let run = lone("reverse<unsigned, 4 * 2>", &["--block=8", "--arg=count:8"], &commands);
    assert_eq!(run.expect_status(0).value(), 5);
    lone("revers<int, 8>", &[], &["locals"]).expect_error(2, "no __global__ function revers<");
}

/// Only NVRTC has `-default-device`. It takes no byte order mark, so warpdbg must remove those.
fn nvrtc_compiles_what_nvcc_cannot() {
    let code = "\u{feff}#include \"twice.h\"\n__global__ void apply(int *a) { *a = twice(21); }\n";
    let file = written("only_nvrtc.cu", code);
    write_file(&file.with_file_name("twice.h"), "\u{feff}int twice(int x) { return 2 * x; }\n");
    let words = [text(&file), "apply", "--nvrtc=-default-device", "--arg=zeros:1"];
    let run = kernel(&words, &["continue", "print *a"]).expect_output("NVRTC has compiled");
    assert_eq!(run.value(), 42);
}

fn a_struct_holds_a_buffer() {
    let saved = scratch().join("cells.npy");
    let save = format!("--save=row.cells={}", text(&saved));
    lone("fill", &["--arg={3, zeros:4}", &save], &["continue"]).expect_status(0);
    assert_eq!(read_npy(&saved).1, floats([0.5, 1.5, 2.5, 0.0]));
    for command in ["continue", "check"] {
        lone("fill", &["--arg={5, zeros:4}"], &[command])
            .expect_status(1)
            .expect_output("row.cells[4]");
    }
}

fn structs_nest() {
    let options = [
        "--block=1",
        "--arg={{-3}, {{}, {6, count:8}}, 0.25, 5, -11, {77}, count:3}",
        "--arg={{1, 0}, {0, {2.5, 4.5}}}",
        "--arg=zeros:8",
        "--symbol=preset={9, count:10}",
    ];
    let run = lone("unpack", &options, &["continue", "print out[0..8]"]).expect_status(0);
    assert_eq!(run.printed(), json!([[-3, 1.5, 5, -11, 77, 2, 4.5, 9]]));
}

fn a_wrong_struct_names_its_member() {
    for (value, complaint) in [
        ("0", "must be 2 values in braces: {int n, float *cells}"),
        ("{1}", "must be 2 values in braces"),
        ("{1.5, zeros:4}", "row.n that is 1.5, which does not fit"),
        ("{1, 2}", "row.cells that must be a buffer"),
    ] {
        lone("fill", &["--arg", value], &["locals"]).expect_error(2, complaint);
    }
    assert_says(
        lone("fill", &["--arg={{1, 0}"], &["locals"]).expect_status(2).stderr,
        "no argument",
    );
}

fn a_lack_of_shared_memory_names_the_option() {
    for size in ["--shared=0", "--shared=124"] {
        lone("staged", &["--arg=count:32", size], &["continue"])
            .expect_output("with --shared BYTES");
    }
    lone("staged", &["--arg=count:32", "--shared=128"], &["continue"]).expect_status(0);
    let global = lone("staged", &["--arg=count:3", "--shared=128"], &["continue"]).expect_status(1);
    assert!(!global.stdout.contains("--shared"));
}

fn results_outlast_the_kernel() {
    let reversed = floats([3.0, 2.0, 1.0, 0.0]);
    let (reference, dumped) =
        (written("reversed.npy", npy("<f4", &reversed)), scratch().join("dumped.npy"));
    let (diff, dump) =
        (format!("diff values {}", text(&reference)), format!("dump {} values", text(&dumped)));
    let commands = [
        "continue",
        "print values[1]",
        "print calls",
        "expect values[0] == N - 1",
        "stats values",
        "map values",
        &diff,
        &dump,
        "run",
        "print values[1]",
    ];
    let run =
        lone("reverse<float, 4>", &["--block=4", "--arg=count:4"], &commands).expect_status(0);
    assert_eq!(run.printed(), json!([2, 4, 2]));
    assert!(run.all("print")[0].get("thread").is_none());
    assert_eq!(read_npy(&dumped).1, reversed);
}

fn only_results_outlast_the_kernel() {
    let reverse = |commands| lone("reverse<int, 4>", &["--block=4", "--arg=count:4"], commands);
    for command in ["print me", "print threadIdx.x", "print tile[0]", "print $pc"] {
        lone("reverse<int, 4>", &["--block=4", "--arg=count:4"], &["continue", command])
            .expect_status(2)
            .expect_output("the kernel has ended");
    }
    reverse(&["kill", "print values[0]"]).expect_status(2).expect_output("not running");
    let expect =
        |condition| lone("doubtful", &["--block=2", "--arg=zeros:2"], &["continue", condition]);
    expect("expect out[0] == 7").expect_status(0);
    expect("expect out[1] == out[1]").expect_status(1);
}

fn an_editor_passes_a_struct() {
    let launch = json!({
        "program": source("lone.cu"), "kernel": "fill", "cpu": true, "args": ["{3, count:4}"],
        "stopAtEntry": true,
    });
    let mut client = Client::launch(launch);
    client.stop_after("configurationDone", json!({}));
    let question = json!({"expression": "row.cells[row.n]", "frameId": client.frame()["id"]});
    assert!(client.request("evaluate", question)["result"].as_str().unwrap().starts_with('3'));
    client.request("disconnect", json!({}));
}
