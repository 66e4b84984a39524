//! Tests that need a GPU, nvcc and cuda-gdb. `docs/testing.md` says how to run them from prebuilt
//! executables.

mod agent;
mod checks;
#[path = "../control/mod.rs"]
mod control;
mod dap;
mod failures;
mod guards;
mod kernel;
mod manual;
mod pipelines;
mod programs;
mod python;
mod reruns;
mod stepping;
mod stopping;
#[path = "../support/mod.rs"]
mod support;
mod transparency;
mod verdicts;
mod whole_programs;

use support::*;

const NEEDS: &[Need] = &[Need::Gpu, Need::Tool("nvcc"), Need::Tool("cuda-gdb")];

const ON_CPU: bool = false;

fn debug(sample: &str, flags: &str, blocks: u32, commands: &[&str]) -> Run {
    let (program, blocks) = (build(sample, flags), blocks.to_string());
    let arguments = if sample == "net.cu" { vec!["x", &blocks] } else { vec![&*blocks] };
    batch(&[&["--timeout=120", &program], &arguments[..]].concat(), commands)
}

fn a_hoisted_breakpoint_says_so() {
    let [passed, hoisted, first] =
        ["// passed", "// hoisted", "// first"].map(|mark| line_of("hoisted.cu", mark));
    let stop = |line: u64| {
        let program = build("hoisted.cu", OPTIMISED);
        batch(&[&program], &[&format!("break hoisted.cu:{line}"), "run"]).one("stopped")
    };
    let words =
        format!("the compiler moved this instruction of line {hoisted} ahead of line {passed}");
    assert_eq!(stop(hoisted)["detail"], words);
    assert_eq!(stop(first).get("detail"), None);
}

fn a_release_kernel_has_its_shared_arrays() {
    let stop = format!("break {}", location("layout.cu", "// last"));
    let commands = [&[&stop, "run"][..], &layout::PRINTS].concat();
    layout::assert_printed(&batch(&[&build("layout.cu", OPTIMISED)], &commands));
}

fn main() -> std::process::ExitCode {
    let mut arguments = libtest_mimic::Arguments::from_args();
    // Debuggers that share a GPU slow each other down.
    arguments.test_threads = Some(1);
    let trials = [
        control::small_trials(NEEDS),
        control::large_trials(NEEDS),
        kernel::trials(),
        stepping::trials(),
        stopping::trials(),
        failures::trials(),
        pipelines::trials(),
        programs::trials(),
        agent::trials(),
        python::trials(),
        reruns::trials(),
        checks::trials(),
        guards::trials(),
        transparency::trials(),
        verdicts::trials(),
        whole_programs::trials(),
        trials![NEEDS; dap::a_client_steps_a_kernel, dap::stops_at_launches_and_failed_calls, a_hoisted_breakpoint_says_so, a_release_kernel_has_its_shared_arrays, manual::its_examples_run, manual::its_rerun_examples_run],
    ];
    run_trials(&arguments, trials.into_iter().flatten().collect())
}
