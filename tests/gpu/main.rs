//! Tests that need a GPU, nvcc and cuda-gdb. `docs/testing.md` says how to run them from prebuilt
//! executables.

mod agent;
mod dap;
mod failures;
mod manual;
mod programs;
mod stepping;
mod stopping;
#[path = "../support/mod.rs"]
mod support;

use support::needs::{DEBUG, Need, build, run_trials};

const NEEDS: &[Need] = &[Need::Gpu, Need::Tool("nvcc"), Need::Tool("cuda-gdb")];

fn a_dap_client_steps_a_kernel() {
    dap::steps_a_kernel(
        &support::binary(),
        build("net.cu", DEBUG).as_ref(),
        &support::source("net.cu"),
    );
}

fn main() -> std::process::ExitCode {
    let mut arguments = libtest_mimic::Arguments::from_args();
    // Debuggers that share a GPU slow each other down.
    arguments.test_threads = Some(1);
    let trials = [
        stepping::trials(),
        stopping::trials(),
        failures::trials(),
        programs::trials(),
        agent::trials(),
        trials![NEEDS; a_dap_client_steps_a_kernel, manual::its_examples_run],
    ];
    run_trials(&arguments, trials.into_iter().flatten().collect())
}
