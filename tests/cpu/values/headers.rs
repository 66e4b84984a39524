//! Which headers are the user's own.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC; a_header_under_cuda_include_is_the_users]
}

fn a_header_under_cuda_include_is_the_users() {
    let folder = source("own_header.cu").with_file_name("cuda/include");
    let cubin = build("own_header.cu", &format!("-G -cubin -I{}", text(&folder)));
    let launch = [&cubin, "k", "--block=2", "--arg=zeros:4", "--arg=zeros:4"];
    let explained = crate::kernel(&launch, &["continue", "explain"]).one("explain");
    assert_eq!(explained["file"], "look.cuh", "{explained}");
    assert_eq!(named(&explained["variables"], "j")["value"], 100_000);
}
