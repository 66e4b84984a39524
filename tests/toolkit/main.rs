//! Tests that need the CUDA toolkit, but no GPU.

mod agent;
mod callers;
mod cases;
mod compilers;
mod golden;
mod guards;
mod handshakes;
mod host;
mod host_values;
mod kernel;
mod pipelines;
mod places;
mod programs;
mod python;
mod rewritten;
mod sass;
mod source_programs;
mod states;
#[path = "../support/mod.rs"]
mod support;
mod transparency;

use support::net::{CASES, assert_case};
use support::*;

const OLD_GDB: &str = "WARPDBG_OLD_CUDA_GDB";

fn main() -> std::process::ExitCode {
    let mut trials = compilers::trials();
    trials.extend(agent::trials());
    trials.extend(golden::trials());
    trials.extend(guards::trials());
    trials.extend(host::trials());
    trials.extend(host_values::trials());
    trials.extend(kernel::trials());
    trials.extend(sass::trials());
    trials.extend(callers::trials());
    trials.extend(cases::trials());
    trials.extend(rewritten::trials());
    trials.extend(pipelines::trials());
    trials.extend(places::trials());
    trials.extend(programs::trials());
    trials.extend(python::trials());
    trials.extend(handshakes::trials());
    trials.extend(source_programs::trials());
    trials.extend(states::trials());
    trials.extend(transparency::trials());
    for case in CASES {
        let check = move |gdb: std::path::PathBuf| {
            assert_case(case, &["--via-cuda-gdb", "--cuda-gdb", text(&gdb)])
        };
        trials.push(trial(
            format!("{case} through cuda-gdb"),
            &[Need::Tool("cuda-gdb")],
            move || check(tool("cuda-gdb")),
        ));
        trials.push(trial(
            format!("{case} through an older cuda-gdb"),
            &[Need::Named(OLD_GDB)],
            move || check(named_path(OLD_GDB)),
        ));
    }
    run_trials(&libtest_mimic::Arguments::from_args(), trials)
}
