//! `warpdbg kernel` takes the same files on the GPU as on the CPU, and saves the same results.

use crate::support::needs::{DEBUG, OPTIMISED, build, scratch};
use crate::support::{features, text};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS; every_kind_of_file_runs_and_saves]
}

fn every_kind_of_file_runs_and_saves() {
    let ptx = scratch().join("features.ptx");
    std::fs::copy(build("features.cu", "-ptx"), &ptx).unwrap();
    for file in [
        &build("features.cu", DEBUG),
        &build("features.cu", &format!("{OPTIMISED} -cubin")),
        text(&ptx),
    ] {
        features::check(&[file]);
    }
    features::check_groups(&[&build("groups.cu", DEBUG)]);
}
