//! The [golden files](crate::support::golden) that need nvcc. They name PTX registers, so they hold
//! for one release of it.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Release("nvcc", "13.0")]; golden_findings, golden_twins]
}

fn golden_findings() {
    let mut shell = Shell::without_toolkit();
    shell.set("LAUNCH", "--cpu --grid=4 --block=128 --arg=count:512 --arg=zeros:512");
    shell.link("silent", build("silent.cu", DEBUG));
    shell.link("heap", build("heap.cu", DEBUG));
    shell.link("verdicts", build("verdicts.cu", OPTIMISED));
    shell.link("memory_model", build("memory_model.cu", OPTIMISED));
    golden::check("findings", &shell);
}

fn golden_twins() {
    let shell = Shell::without_toolkit();
    shell.link("twin", build("reruns.cu", DEBUG));
    golden::check("twins", &shell);
}
