//! Prints the tables for `check` on a GPU, beside the bare program and compute-sanitizer.
//!
//! Name parts (`sgemm`, `planted`, `programs`, `training`) to run only those. `programs` needs the executables
//! of `programs.tsv`, in the folder that `WARPDBG_PROGRAMS` names. `build_programs.sh` builds them
//! from HeCBench and NVIDIA's samples. It also needs the folder with
//! CUPTI's `include` and `lib`, in `WARPDBG_CUPTI`. `--no-peers` leaves out compute-sanitizer.

mod programs;
#[path = "../../tests/support/mod.rs"]
mod support;
mod training;

use std::process::Command;
use std::time::Instant;
use support::*;

/// The status of a command that `timeout` has ended.
const TIMED_OUT: i32 = 124;

/// Runs a command for at most so many seconds, and returns it with the time that it took.
fn timed(limit: f64, words: &[&str]) -> (Run, f64) {
    let started = Instant::now();
    let mut command = Command::new("timeout");
    command.args(["-k1", &limit.to_string()]).args(words);
    let run = Run::of(command.env("CUDA_CACHE_PATH", scratch().join("driver_cache")));
    (run, started.elapsed().as_secs_f64())
}

fn checked(program: &[&str]) -> (Run, f64) {
    timed(120.0, &[&[text(&binary()), "check", "--json", "--"], program].concat())
}

fn sanitized(limit: f64, name: &str, program: &[&str]) -> (Run, f64) {
    let sanitizer = tool("compute-sanitizer");
    timed(limit, &[&[text(&sanitizer), "--print-limit=1", "--tool", name], program].concat())
}

fn sgemm(has_peers: bool) {
    let program = build("sgemm.cu", OPTIMISED);
    println!("| sgemm.cu | Bare | `check`, first run | memcheck |\n|---|---|---|---|");
    for arguments in [["big", "4096", "1"], ["many", "512", "1"]] {
        let program = [&[&*program][..], &arguments].concat();
        let (bare, (found, seconds)) = (timed(60.0, &program).1, checked(&program));
        assert_eq!(found.one("check")["findings"][0]["what"], "out-of-bounds");
        let peer = has_peers.then(|| format!("{:.2} s", sanitized(60.0, "memcheck", &program).1));
        let (arguments, peer) = (arguments.join(" "), peer.unwrap_or_default());
        println!("| `{arguments}` | {bare:.2} s | {seconds:.2} s | {peer} |");
    }
}

/// Prints who finds each planted bug. Nothing is timed, so the sanitizer's tools run side by side.
fn planted_bugs(has_peers: bool) {
    const TOOLS: [&str; 4] = ["memcheck", "initcheck", "racecheck", "synccheck"];
    let program = build(planted::SOURCE, OPTIMISED);
    println!("| Bug | `check` | compute-sanitizer |\n|---|---|---|");
    for bug in planted::bugs() {
        let program = [&*program, &bug.name];
        let answer = |name: &str| {
            let run = sanitized(20.0, name, &program).0;
            // Every tool counts a fault that the program meets by itself, but not all name its place.
            let names_kernel = run.stdout.contains(&format!("{}(", bug.name));
            let is_late = run.status == TIMED_OUT;
            names_kernel.then(|| name.to_owned()).or(is_late.then(|| format!("({name} timed out)")))
        };
        let (found, peers) = std::thread::scope(|scope| {
            let tools = TOOLS.iter().filter(|_| has_peers);
            let runs = Vec::from_iter(tools.map(|name| scope.spawn(|| answer(name))));
            let found = checked(&program).0.one("check");
            (found, Vec::from_iter(runs.into_iter().filter_map(|run| run.join().unwrap())))
        });
        let is_found = rows(&found["findings"], "what line") == json!([[bug.what, bug.line]]);
        let ours = if is_found { &bug.what } else { "missed" };
        println!("| {} | {ours} | {} |", bug.name, peers.join(", "));
    }
}

fn main() {
    if !warpdbg_debugger::tools::has_gpu() {
        return eprintln!("skipped: this benchmark needs a GPU");
    }
    let has_peers = std::env::args().all(|word| word != "--no-peers");
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let parts: [(_, fn(bool)); 4] = [
        ("sgemm", sgemm),
        ("planted", planted_bugs),
        ("programs", programs::measure),
        ("training", training::measure),
    ];
    for (name, part) in parts {
        if named.is_empty() || named.iter().any(|word| word == name) {
            part(has_peers);
            println!();
        }
    }
    std::fs::remove_dir_all(scratch()).ok();
}
