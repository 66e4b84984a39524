//! Files that must not be lost, and input that must not be misread.

mod twin_builds;

use crate::kernel;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut trials = crate::trials![crate::NVCC;
        a_buffer_with_an_unassigned_value_is_not_saved,
        padding_needs_no_value_to_be_saved,
        a_variable_that_nothing_sets_is_named_and_can_be_set,
        a_symbol_is_checked_like_an_argument,
        a_void_pointer_refuses_what_its_code_would_misread,
        a_source_file_may_have_a_byte_order_mark,
    ];
    trials.extend(twin_builds::trials());
    trials
}

/// Returns `settings.cu` as source, as a debug build, and as release PTX without types.
fn builds() -> [String; 3] {
    let ptx = written("settings.ptx", std::fs::read(build("settings.cu", "-ptx")).unwrap());
    [text(&source("settings.cu")), &build("settings.cu", "-G -cubin"), text(&ptx)].map(Into::into)
}

fn a_buffer_with_an_unassigned_value_is_not_saved() {
    let (zeros, saved) = (written("zeros.npy", npy("<f4", &[0; 128])), written("out.npy", "old"));
    for (file, place) in builds().iter().zip(["out[6]", "out[6]", "byte 24 of arg0"]) {
        let words =
            [file, "unwritten", "--arg", text(&zeros), &format!("--save=0={}", text(&saved))];
        kernel(&words, &[]).expect_error(2, &format!("{place} has no value"));
        assert_eq!(std::fs::read(&saved).unwrap(), b"old");
    }
}

fn padding_needs_no_value_to_be_saved() {
    let saved = written("out.npy", "");
    let save = format!("--save=0={}", text(&saved));
    kernel(&[text(&source("settings.cu")), "padded", "--arg=zeros:32", &save], &[])
        .expect_status(0);
    let bytes = read_npy(&saved).1;
    let members = bytes.chunks(8).map(|cell| (cell[0], cell[4]));
    assert!(members.eq((0..32).map(|index| (b'a', index))));
}

fn a_variable_that_nothing_sets_is_named_and_can_be_set() {
    let values = written("values.npy", npy("<f4", &floats((0..32_u8).map(f32::from))));
    let taps = written("taps.npy", npy("<f4", &floats([0.25, 1.0])));
    let saved = written("out.npy", "");
    let save = format!("--save=0={}", text(&saved));
    let taps = format!("--symbol=taps={}", text(&taps));
    for file in builds() {
        let words = [&file, "filter", "--arg", text(&values), &save];
        let warnings = kernel(&words, &[]).expect_status(0).all("warning");
        let names = warnings
            .iter()
            .filter_map(|warning| warning["message"].as_str()?.split_once(" is all zeros"));
        assert!(
            names.map(|(name, _)| name).eq(["taps", "tuning::repeats"]),
            "{file}: {warnings:?}"
        );

        // The kernel adds to `calls`, and only writes `last`.
        assert_eq!(warnings.len(), 3, "{file}: {warnings:?}");
        assert_says(json!(warnings), "calls starts as all zeros");

        let words = [&words[..], &[&taps, "--symbol=repeats=4", "--symbol=calls=0"]].concat();
        // A second run starts from the same values.
        let run = kernel(&words, &["run"]).expect_status(0);
        assert!(run.all("warning").is_empty(), "{}", run.stdout);
        assert_eq!(read_npy(&saved).1, floats((0..32_u8).map(|it| f32::from(it) * 5.0 + 0.5)));
    }
}

fn a_symbol_is_checked_like_an_argument() {
    let doubles = format!("taps={}", text(&written("taps.npy", npy("<f8", &[0; 8]))));
    for (symbol, complaint) in [
        ("tap=1", "no __constant__ or __device__ variable tap; the file has taps"),
        ("taps=count:3", "has 12 bytes, and the variable only 8"),
        ("taps=1", "must be a buffer"),
        ("repeats=0.5", "does not fit"),
        (&doubles, "its dtype is <f8 and not <f4"),
    ] {
        let words =
            [&build("settings.cu", "-G -cubin"), "filter", "--arg=zeros:32", "--symbol", symbol];
        kernel(&words, &["continue"]).expect_error(2, complaint);
    }
}

fn a_void_pointer_refuses_what_its_code_would_misread() {
    for file in builds() {
        let run = |dtype| {
            let array = written("cells.npy", npy(dtype, &[0; 256]));
            kernel(&[&file, "doubled", "--arg", text(&array)], &["continue"])
        };
        run("<f4").expect_status(0);
        run("<f8").expect_error(2, "the kernel uses it as float32");
        run("<i8").expect_error(2, "the kernel uses it as float32");
        run(">f4").expect_error(2, "big-endian");
    }
}

fn a_source_file_may_have_a_byte_order_mark() {
    let code = "\u{feff}#include \"parts/step.h\"\r\n__global__ void fill(int *out) {\r\n  out[0] = stepped(threadIdx.x);\r\n}\r\n";
    let file = written("marked.cu", code);
    let parts = file.with_file_name("parts");
    let step = "\u{feff}#pragma once\r\n#include \"size.h\"\r\n__device__ int stepped(int i) {\r\n  int product = i * SIZE;\r\n  return product;\r\n}\r\n";
    std::fs::create_dir(&parts).unwrap();
    std::fs::write(parts.join("step.h"), step).unwrap();
    std::fs::write(parts.join("size.h"), "#pragma once\n#include \"step.h\"\n#define SIZE 3\n")
        .unwrap();
    // A namesake beside the kernel is not the one that the header means.
    std::fs::write(file.with_file_name("size.h"), "#define SIZE 100\n").unwrap();
    let commands = ["break step.h:5 thread 5", "continue", "print product"];
    let run = kernel(&[text(&file), "fill", "--arg=zeros:1"], &commands).expect_status(0);
    assert_eq!(run.value(), 15);
    assert!(run.all("warning").is_empty(), "{}", run.stdout);
}
