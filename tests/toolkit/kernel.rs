//! `warpdbg kernel` checks everything before it runs anything.

use crate::support::*;
use std::path::Path;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc")]; arguments_are_checked, an_array_must_have_the_kernels_type, compile_errors_name_the_users_line]
}

fn kernel(file: &Path, words: &[&str]) -> Run {
    run(&[&["kernel", "-e", "locals", text(file)], words].concat())
}

fn arguments_are_checked() {
    let demo = source("demo.cu");
    kernel(&demo, &["score", "--arg=count:256"]).expect_error(2, "takes 2 arguments");
    kernel(&demo, &["score", "--arg=1.5", "--arg=zeros:4"])
        .expect_error(2, "samples` must be a buffer");
    kernel(&demo, &["scor"]).expect_error(2, "no __global__ function scor");
}

fn compile_errors_name_the_users_line() {
    let file = written("wrong.cu", "__global__ void fill(int *a) {\n  a[0] = b;\n}\n");
    kernel(&file, &["fill", "--arg=zeros:4"]).expect_error(2, "wrong.cu(2): error");
}

fn an_array_must_have_the_kernels_type() {
    let kernels = "#include <cuda_bf16.h>\n__global__ void brain(const __nv_bfloat16 *a) {}\n\
                   __global__ void pairs(const float2 *a) {}\n";
    let file = written("typed.cu", kernels);
    for (name, dtype, bytes, complaint) in [
        ("brain", "<f4", 16, Some("dtype is <f4")),
        ("brain", "<f2", 16, Some("dtype is <f2")),
        ("brain", "<u2", 16, None),
        ("pairs", "<c8", 16, None),
        ("pairs", "<f4", 16, None),
        ("pairs", "<f4", 12, Some("no whole number")),
        ("pairs", "<c16", 16, Some("dtype is <c16")),
    ] {
        let array = written("typed.npy", npy(dtype, &vec![0; bytes]));
        let run = kernel(&file, &[name, "--arg", text(&array)]);
        match complaint {
            Some(words) => run.expect_error(2, words),
            None => drop(run.expect_status(0)),
        }
    }
}
