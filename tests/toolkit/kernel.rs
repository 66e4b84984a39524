//! `warpdbg kernel` checks everything before it runs anything.

use crate::support::needs::{Need, scratch};
use crate::support::{Run, npy, run, source, text};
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
    let file = scratch().join("wrong.cu");
    std::fs::write(&file, "__global__ void fill(int *a) {\n  a[0] = b;\n}\n").unwrap();
    kernel(&file, &["fill", "--arg=zeros:4"]).expect_error(2, "wrong.cu(2): error");
}

fn an_array_must_have_the_kernels_type() {
    let file = scratch().join("typed.cu");
    let kernels = "#include <cuda_bf16.h>\n__global__ void brain(const __nv_bfloat16 *a) {}\n\
                   __global__ void pairs(const float2 *a) {}\n";
    std::fs::write(&file, kernels).unwrap();
    for (name, dtype, bytes, complaint) in [
        ("brain", "<f4", 16, Some("dtype is <f4")),
        ("brain", "<f2", 16, Some("dtype is <f2")),
        ("brain", "<u2", 16, None),
        ("pairs", "<c8", 16, None),
        ("pairs", "<f4", 16, None),
        ("pairs", "<f4", 12, Some("no whole number")),
        ("pairs", "<c16", 16, Some("dtype is <c16")),
    ] {
        let array = scratch().join("typed.npy");
        std::fs::write(&array, npy(dtype, &vec![0; bytes])).unwrap();
        let found = kernel(&file, &[name, "--arg", text(&array)]);
        match complaint {
            Some(words) => found.expect_error(2, words),
            None => drop(found.expect_status(0)),
        }
    }
}
