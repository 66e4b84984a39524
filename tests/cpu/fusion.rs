//! The interpreter fuses products and sums where the assembler does.

use crate::support::*;
use crate::{NVCC, kernel};
use std::process::Command;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC; a_fused_square_makes_nans, the_rule_is_that_of_ptxas]
}

fn a_fused_square_makes_nans() {
    let means = Vec::from_iter((1..=32_u8).map(|i| f32::from(i) * 0.1));
    let negative = means.iter().filter(|&&mean| (-mean).mul_add(mean, mean * mean) < 0.0).count();
    assert!(negative > 4);
    let file = |name: &str, value: fn(f32) -> f32| {
        format!(
            "--arg={}",
            text(&written(name, npy("<f4", &floats(means.iter().copied().map(value)))))
        )
    };
    let inputs = [file("mean.npy", |mean| mean), file("square.npy", |mean| mean * mean)];
    let cases = [
        ("-ptx", negative),
        ("-cubin -lineinfo", negative),
        ("-fatbin -lineinfo", negative),
        ("-cubin -G", 0),
        ("-ptx --fmad=false", 0),
        // Only the cubin shows this.
        ("-cubin -lineinfo -Xptxas --fmad=false", 0),
        ("-fatbin -lineinfo -Xptxas --fmad=false", 0),
    ];
    for (flags, nans) in cases {
        // A file of text is taken for C++ unless its name says otherwise.
        let code = scratch().join(if flags.contains("-ptx") { "fused.ptx" } else { "fused.bin" });
        std::fs::copy(build("fused.cu", flags), &code).unwrap();
        let outputs = "--arg=zeros:32";
        let run = kernel(&[text(&code), "deviation", &inputs[0], &inputs[1], outputs], &["check"]);
        let count = run.one("check")["findings"][0]["count"].as_u64().unwrap_or(0);
        assert_eq!(count, nans as u64, "{flags}: {}", run.stdout);
    }
}

/// From bare PTX the interpreter has only its rule, and from a cubin it has ptxas's own choices.
fn the_rule_is_that_of_ptxas() {
    for (seed, (ty, bytes, dtype)) in (2..20).zip(products::TYPES.into_iter().cycle()) {
        let source = scratch().join(format!("products_{ty}.ptx"));
        std::fs::write(&source, products::kernel(ty, bytes, seed)).unwrap();
        let [fused, separate] = ["true", "false"].map(|fuses| {
            let cubin = source.with_extension(format!("{fuses}.cubin"));
            let flags =
                ["-arch=sm_90", "-lineinfo", "--fmad", fuses, text(&source), "-o", text(&cubin)];
            succeed(Command::new(tool("ptxas")).args(flags));
            products::output(&cubin, (bytes, dtype), &["--cpu"])
        });
        assert!(fused != separate, "{ty}");
        assert!(products::output(&source, (bytes, dtype), &["--cpu"]) == fused, "{ty}");
    }
}
