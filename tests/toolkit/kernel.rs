//! `warpdbg kernel` checks everything before it needs a GPU.

use crate::support::needs::{Need, scratch};
use crate::support::{Run, run, source, text};
use std::path::Path;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc")]; arguments_are_checked, compile_errors_name_the_users_line]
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
