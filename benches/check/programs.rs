//! Times outside programs. Their own timers include all that a tool does at each launch, and compare
//! the tools. CUPTI gives the time that the GPU runs kernels, but cannot be used beside the sanitizer.
//! `WARPDBG_PEER` can name the only one of the sanitizer's tools to run.

use crate::support::*;
use crate::{TIMED_OUT, checked, sanitized, timed};

/// How long the sanitizer may take, or four times as long as `check` if that is more. A ratio to
/// a run that was ended is a lower bound.
const MEMCHECK_SECONDS: f64 = 14.0;
const RACECHECK_SECONDS: f64 = 28.0;
const GPU_TIME_MARKER: &str = "Seconds on the GPU: ";

struct Program<'a> {
    words: Vec<&'a str>,
    /// The texts that come before its timers.
    markers: Vec<&'a str>,
    scale: f64,
}

/// The seconds that one run has taken.
#[derive(Clone, Copy)]
struct Times {
    kernels: f64,
    whole: f64,
    is_bound: bool,
}

impl Program<'_> {
    fn timer(&self, line: &str) -> Option<f64> {
        let after = self.markers.iter().find_map(|marker| Some(line.split_once(marker)?.1))?;
        after.split_whitespace().next()?.parse().ok()
    }

    fn times(&self, printed: &str, whole: f64) -> Times {
        let kernels = self.scale * printed.lines().filter_map(|line| self.timer(line)).sum::<f64>();
        Times { kernels, whole, is_bound: false }
    }

    /// Returns the lines of an output that do not depend on speed.
    fn results<'t>(&self, printed: &'t str) -> Vec<&'t str> {
        let is_timed = |line: &str| line.to_lowercase().contains("time");
        printed.lines().filter(|line| !is_timed(line) && self.timer(line).is_none()).collect()
    }

    /// Runs a tool of the sanitizer. `outside` is the time that the program spends outside kernels.
    fn peer(&self, name: &str, outside: f64, limit: f64) -> Times {
        match sanitized(limit, name, &self.words) {
            (run, whole) if run.status != TIMED_OUT && whole < limit => {
                self.times(&run.stdout, whole)
            }
            _ => Times { kernels: limit - outside, whole: limit, is_bound: true },
        }
    }
}

/// Builds `kernel_time.c`, and returns the variable that makes the driver load it.
fn gpu_timer() -> String {
    let (cupti, source) = (named_path("WARPDBG_CUPTI"), root().join("benches/check/kernel_time.c"));
    let (cupti, library) = (text(&cupti), scratch().join("kernel_time.so"));
    let mut nvcc = std::process::Command::new(tool("nvcc"));
    nvcc.args(["-shared", "-cudart=none", "-Xcompiler=-fPIC", "-l:libcupti.so.13", "-o"]);
    nvcc.args([&library, &source]).arg(format!("-I{cupti}/include"));
    succeed(nvcc.args([format!("-L{cupti}/lib"), format!("-Xlinker=-rpath={cupti}/lib")]));
    format!("CUDA_INJECTION64_PATH={}", library.display())
}

/// Returns how long the GPU has run kernels, as `kernel_time.c` prints it.
fn gpu_time(run: &Run) -> f64 {
    let after = run.stderr.split_once(GPU_TIME_MARKER).expect(&run.stderr).1;
    after.lines().next().unwrap().parse().unwrap()
}

/// Prints the geometric mean of some ratios, and their range.
fn summarise(what: &str, ratios: &[f64]) {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let least = ratios.iter().copied().fold(f64::INFINITY, f64::min);
    let most = ratios.iter().copied().fold(0.0, f64::max);
    println!("| {what} | {} | {mean:.1} | {least:.1} to {most:.1} |", ratios.len());
}

pub fn measure(has_peers: bool) {
    const ROWS: [&str; 5] = [
        "The GPU's time in kernels, `check` over bare",
        "The programs' own timers, `check` over bare",
        "The programs' own timers, memcheck over `check`",
        "The programs' own timers, racecheck over `check`",
        "The whole command with a second or more of kernels, memcheck over `check`'s first run",
    ];
    let (folder, mut ratios) = (named_path("WARPDBG_PROGRAMS"), ROWS.map(|_| Vec::new()));
    let list = std::fs::read_to_string(root().join("benches/check/programs.tsv")).unwrap();
    let timer = gpu_timer();
    let only_peer = std::env::var("WARPDBG_PEER").ok();
    let is_wanted = |name| has_peers && only_peer.as_deref().is_none_or(|only| only == name);
    println!("Seconds by the program's timers, and for the whole command:\n");
    println!(
        "| Program | On the GPU, bare and checked | Bare | `check`, first run | `check` | memcheck | racecheck | Answer |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for line in list.lines().filter(|line| !line.starts_with('#')) {
        let [name, arguments, markers, scale] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("{line}");
        };
        let path = folder.join(name);
        let program = Program {
            words: [text(&path)].into_iter().chain(arguments.split(' ')).collect(),
            markers: markers.split('|').collect(),
            scale: scale.parse().unwrap(),
        };
        let with_timer = [&["env", &timer], &program.words[..]].concat();
        let (bare_run, seconds) = timed(120.0, &with_timer);
        let bare = program.times(&bare_run.stdout, seconds);
        // The first run compiles the checked kernels, and the second finds them in the driver's cache.
        std::fs::remove_dir_all(scratch().join("driver_cache")).ok();
        let runs = [checked(&program.words), checked(&with_timer)];
        let [first, ours] = runs.each_ref().map(|(run, whole)| program.times(&run.stderr, *whole));
        let (report, is_long) = (runs[0].0.one("check"), bare.kernels >= 1.0);
        let is_same = program.results(&runs[0].0.stderr) == program.results(&bare_run.stdout);
        let answer = format!(
            "{} output, findings {}, unchecked {}",
            if is_same { "same" } else { "CHANGED" },
            column(&report["findings"], "what"),
            column(&report["unchecked"], "reason"),
        );
        // The sanitizer takes about a second to start.
        let outside = bare.whole - bare.kernels + 1.0;
        let peer = |name, limit: f64| program.peer(name, outside, limit.max(4.0 * first.whole));
        let memcheck = is_wanted("memcheck").then(|| peer("memcheck", MEMCHECK_SECONDS));
        // With so much work, racecheck's limit would be too low for its bound to say anything.
        let racecheck =
            (is_wanted("racecheck") && !is_long).then(|| peer("racecheck", RACECHECK_SECONDS));
        let cells = [Some(bare), Some(first), Some(ours), memcheck, racecheck].map(|times| {
            times.map_or(String::new(), |Times { kernels, whole, is_bound }| {
                format!("{}{kernels:.3}, {whole:.2}", if is_bound { "over " } else { "" })
            })
        });
        let ([bare_on_gpu, on_gpu], cells) =
            ([&bare_run, &runs[1].0].map(gpu_time), cells.join(" | "));
        println!("| {name} {arguments} | {bare_on_gpu:.3}, {on_gpu:.3} | {cells} | {answer} |");
        // The long runs repeat programs of the short ones, so each program counts once in each ratio.
        let row = match is_long {
            true => [None, None, None, None, memcheck.map(|peer| peer.whole / first.whole)],
            false => [
                Some(on_gpu / bare_on_gpu),
                Some(ours.kernels / bare.kernels),
                memcheck.map(|peer| peer.kernels / ours.kernels),
                racecheck.map(|peer| peer.kernels / ours.kernels),
                None,
            ],
        };
        ratios.iter_mut().zip(row).for_each(|(all, ratio)| all.extend(ratio));
    }
    println!("\n| Ratio | Programs | Geometric mean | Range |\n|---|---|---|---|");
    let measured = ROWS.iter().zip(&ratios).filter(|(_, ratios)| !ratios.is_empty());
    measured.for_each(|(what, ratios)| summarise(what, ratios));
}
