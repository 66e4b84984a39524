//! Kernels on the CPU, through the command line and a session. Most need nvcc to build them.

#[path = "../truth/answers.rs"]
#[allow(dead_code)]
mod answers;
mod buffers;
mod checks;
#[path = "../truth/compare.rs"]
#[allow(dead_code)]
mod compare;
mod conditions;
#[path = "../control/mod.rs"]
mod control;
mod editors;
mod faults;
mod files;
mod front_ends;
mod fusion;
mod going_back;
mod golden;
mod habits;
mod heap;
mod lone_kernels;
mod memory_model;
mod namesakes;
mod origins;
mod safety;
mod subtle;
#[path = "../support/mod.rs"]
mod support;
mod truth;
mod twins;
mod values;
mod verdicts;
mod visits;
mod watchpoints;

use std::sync::LazyLock;
use support::*;

const NVCC: &[Need] = &[Need::Tool("nvcc")];
const ON_CPU: bool = true;

/// Runs `kernel --cpu --json`, which stops on the first line before it runs these commands.
fn kernel(words: &[&str], commands: &[&str]) -> Run {
    Run::of(&mut scripted(&[&["kernel", "--cpu", "--json"], words].concat(), commands))
}

/// The `Net` of `net.cu`, with its links and weights after it in the same buffer.
static NET: LazyLock<String> = LazyLock::new(|| {
    let words = [&build("net.cu", DEBUG), "propagate", "--arg=zeros:1", "--arg=zeros:1", "--arg=0"];
    let start = kernel(&words, &["print (unsigned long) np"]).value().as_u64().unwrap();
    let head = [8 | u64::from(0.11_f32.to_bits()) << 32, start + 24, start + 24 + 64];
    let links = (0..8_u64).map(|i| (i % 3 + 1) | (i * 4) << 32);
    let mut bytes: Vec<_> = head.into_iter().chain(links).flat_map(u64::to_le_bytes).collect();
    bytes.extend((0..68_u8).flat_map(|i| (f32::from(i) * 0.25).to_le_bytes()));
    text(&written("net.npy", npy("|u1", &bytes))).to_owned()
});

/// Runs commands on a sample's first launch, and leaves out the stop that `kernel` begins with.
fn debug(sample: &str, flags: &str, blocks: u32, commands: &[&str]) -> Run {
    let threads = if sample == "loop.cu" { 32 } else { 64 };
    let out = format!("zeros:{}", blocks * 64);
    let (name, arguments) = match sample {
        "net.cu" => ("propagate", vec![NET.clone(), out, (blocks * 64).to_string()]),
        "loop.cu" => ("count", vec![out]),
        _ => (sample.trim_end_matches(".cu"), vec![out]),
    };
    let mut words = vec![build(sample, flags), name.to_owned()];
    words.extend([format!("--grid={blocks}"), format!("--block={threads}")]);
    words.extend(arguments.iter().map(|argument| format!("--arg={argument}")));
    let mut run = kernel(&as_strs(&words), commands);
    let lines = run.stdout.split_inclusive('\n');
    run.stdout =
        lines.skip_while(|line| !line.starts_with(r#"{"kind":"stopped""#)).skip(1).collect();
    run
}

fn main() -> std::process::ExitCode {
    let trials = [
        control::small_trials(NVCC),
        control::large_trials(NVCC),
        buffers::trials(),
        checks::trials(),
        conditions::trials(),
        editors::trials(),
        watchpoints::trials(),
        faults::trials(),
        files::trials(),
        front_ends::trials(),
        fusion::trials(),
        going_back::trials(),
        golden::trials(),
        habits::trials(),
        heap::trials(),
        lone_kernels::trials(),
        namesakes::trials(),
        origins::trials(),
        subtle::trials(),
        memory_model::trials(),
        twins::trials(),
        truth::trials(),
        safety::trials(),
        values::trials(),
        verdicts::trials(),
        visits::trials(),
    ];
    run_trials(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect())
}
