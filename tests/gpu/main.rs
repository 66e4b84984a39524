//! Tests that need a GPU, nvcc and cuda-gdb. `docs/testing.md` says how to run them from prebuilt
//! executables.

mod failures;
mod programs;
mod stepping;
mod stopping;
#[path = "../support/mod.rs"]
mod support;

use support::needs::{Need, run_trials};

const NEEDS: &[Need] = &[Need::Gpu, Need::Tool("nvcc"), Need::Tool("cuda-gdb")];

fn main() -> std::process::ExitCode {
    let mut arguments = libtest_mimic::Arguments::from_args();
    // Debuggers that share a GPU slow each other down.
    arguments.test_threads = Some(1);
    let trials = [stepping::trials(), stopping::trials(), failures::trials(), programs::trials()];
    run_trials(&arguments, trials.into_iter().flatten().collect())
}
