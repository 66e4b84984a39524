//! `warpdbg kernel` takes the same files on the GPU as on the CPU, and saves the same results.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NEEDS; every_kind_of_file_runs_and_saves, symbols_reach_the_gpu]
}

fn every_kind_of_file_runs_and_saves() {
    let ptx = scratch().join("features.ptx");
    std::fs::copy(build("features.cu", "-ptx"), &ptx).unwrap();
    let cubin = build("features.cu", &format!("{OPTIMISED} -cubin"));
    for file in [&build("features.cu", DEBUG), &cubin, text(&ptx)] {
        features::check(&[file]);
    }
    features::check_groups(&[&build("groups.cu", DEBUG)]);
}

fn symbols_reach_the_gpu() {
    let saved = scratch().join("filtered.npy");
    let save = format!("--save=0={}", text(&saved));
    for file in [text(&source("settings.cu")), &build("settings.cu", "-G -cubin")] {
        let words = ["kernel", file, "filter", "--arg=count:32", &save];
        run(&[&words[..], &["-e", "print taps"]].concat()).expect_error(1, "was not written");
        run(&words).expect_error(0, "taps is all zeros");
        run(&[&words[..], &["--symbol=taps=count:2", "--symbol=repeats=4"]].concat())
            .expect_status(0);
        let expected = (0..32_u8).flat_map(|index| (f32::from(index) * 4.0 + 0.5).to_le_bytes());
        assert_eq!(read_npy(&saved).1, Vec::from_iter(expected));
    }
}
