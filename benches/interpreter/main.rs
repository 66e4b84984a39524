//! Prints the interpreter's speed beside scalar C and Oclgrind. It needs nvcc, and no GPU.
//!
//! Each time is that of a whole process. Name parts (`kernels`, `oclgrind`, `checks`, `pipeline`,
//! `steps`, `conditions`, `programs`) to run only those.

mod debugging;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;
use support::needs::{scratch, tool};
use support::{Run, npy, read_npy, root, text, warpdbg};

struct Work {
    name: &'static str,
    n: usize,
    grid: [usize; 2],
    block: [usize; 2],
    /// The length of each input, and last that of the output.
    lengths: &'static [usize],
    /// One element of the output, from `n` and its index.
    expected: fn(usize, usize) -> f32,
}

fn input(index: usize) -> f32 {
    (index % 7) as f32
}

const PRODUCT: Work = Work {
    name: "product",
    n: 512,
    grid: [32, 32],
    block: [16, 16],
    lengths: &[512 * 512; 3],
    expected: |n, at| (0..n).map(|k| input(at / n * n + k) * input(k * n + at % n)).sum(),
};
const TILED: Work = Work { name: "tiled", ..PRODUCT };
const REDUCTION: Work = Work {
    name: "reduction",
    n: 1 << 22,
    grid: [1 << 14, 1],
    block: [256, 1],
    lengths: &[1 << 22, 1 << 14],
    expected: |_, block| (block * 256..(block + 1) * 256).map(input).sum(),
};
const STENCIL: Work = Work {
    name: "stencil",
    n: 2048,
    grid: [128, 128],
    block: [16, 16],
    lengths: &[2048 * 2048; 2],
    expected: |n, at| match [at % n, at / n].iter().all(|side| (1..n - 1).contains(side)) {
        true => [at - 1, at + 1, at - n, at + n].map(input).iter().sum::<f32>() - 4.0 * input(at),
        false => 0.0,
    },
};

fn source(name: &str) -> PathBuf {
    root().join("benches/interpreter").join(name)
}

fn compile(compiler: PathBuf, flags: &[&str], name: &str, output: &str) -> PathBuf {
    let output = scratch().join(output);
    Run::of(Command::new(compiler).args(flags).arg(source(name)).arg("-o").arg(&output))
        .expect_status(0);
    output
}

/// Runs a command several times, and returns the median of its times in seconds.
fn time(command: &mut Command, runs: usize) -> f64 {
    let mut once = || {
        let start = Instant::now();
        let done = command.stdout(Stdio::null()).output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        start.elapsed().as_secs_f64()
    };
    let mut all: Vec<_> = (0..runs).map(|_| once()).collect();
    all.sort_by(f64::total_cmp);
    all[runs / 2]
}

impl Work {
    /// Returns the command line that runs one of the debugger's commands on this work.
    fn command(&self, ptx: &str, action: &str, cores: usize) -> Command {
        let ([x, y], [across, down]) = (self.block, self.grid);
        let (mut command, last) = (warpdbg(), self.lengths.len() - 1);
        command.args(["kernel", "--cpu", ptx, self.name, "-e", action]);
        command.args([format!("--grid={across},{down}"), format!("--block={x},{y}")]);
        for (index, &length) in self.lengths.iter().enumerate() {
            let element = |at| if index == last { 0.0 } else { input(at) }.to_le_bytes();
            let path = scratch().join(format!("{index}.npy"));
            std::fs::write(&path, npy("<f4", &Vec::from_iter((0..length).flat_map(element))))
                .unwrap();
            command.arg("--arg").arg(path);
        }
        command.arg(format!("--arg={}", self.n)).env("RAYON_NUM_THREADS", cores.to_string());
        command
    }

    fn interpreted(&self, ptx: &str, cores: usize) -> f64 {
        let (mut command, last) = (self.command(ptx, "continue", cores), self.lengths.len() - 1);
        let (seconds, saved) = (time(&mut command, 5), scratch().join("out.npy"));
        // Saving also follows which values are assigned, so the result is checked in a run of its own.
        Run::of(command.arg(format!("--save={last}={}", text(&saved)))).expect_status(0);
        let expected = (0..self.lengths[last]).map(|at| (self.expected)(self.n, at));
        assert!(read_npy(&saved).1.into_iter().eq(expected.flat_map(f32::to_le_bytes)));
        seconds
    }

    /// Returns Oclgrind's time, less that of a single block, which is nearly all compiling and
    /// reading the inputs.
    fn under_oclgrind(&self) -> f64 {
        let (path, [x, y]) = (scratch().join("launch.sim"), self.block);
        let buffers: String =
            self.lengths.iter().map(|length| format!("<size={} fill=1>\n", 4 * length)).collect();
        let (file, name, n) = (source("kernels.cu"), self.name, self.n);
        let launch = |[across, down]: [usize; 2]| {
            let shape = format!("{} {} 1\n{x} {y} 1", across * x, down * y);
            let lines = format!("{}\n{name}\n{shape}\n{buffers}<size=4> {n}\n", text(&file));
            std::fs::write(&path, lines).unwrap();
            time(Command::new("oclgrind-kernel").arg("--num-threads").arg("1").arg(&path), 1)
        };
        launch(self.grid) - launch([1, 1])
    }
}

fn kernels(with_oclgrind: bool) {
    let ptx = compile(tool("nvcc"), &["-O3", "-arch=sm_90", "-ptx"], "kernels.cu", "fast.ptx");
    let scalar = compile("cc".into(), &["-O2", "-fno-tree-vectorize"], "scalar.c", "scalar");
    let in_c = time(Command::new(scalar).arg(PRODUCT.n.to_string()), 5);
    let cores = std::thread::available_parallelism().unwrap().get();
    println!("product in scalar C: {in_c:.3} s");
    for work in [PRODUCT, REDUCTION, STENCIL] {
        let [one, all] = [1, cores].map(|cores| work.interpreted(text(&ptx), cores));
        print!("{}: {one:.3} s on one core, {all:.3} s on {cores}", work.name);
        if work.name == PRODUCT.name {
            print!("; {:.1} times C", one / in_c);
        }
        if with_oclgrind {
            let oclgrind = work.under_oclgrind();
            print!("; Oclgrind takes {oclgrind:.1} s, {:.0} times as long", oclgrind / one);
        }
        println!();
    }
}

/// Runs a command, and returns the most memory that it has had, in MiB.
fn peak_memory(command: &mut Command) -> f64 {
    let (mut child, mut kibibytes) =
        (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        kibibytes = peak.map_or(kibibytes, |peak| peak.trim().parse().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    kibibytes / 1024.0
}

/// Compares a check with a plain run, on one core, in time and in memory.
fn checks() {
    let ptx = compile(tool("nvcc"), &["-O3", "-arch=sm_90", "-ptx"], "kernels.cu", "fast.ptx");
    for work in [PRODUCT, TILED, REDUCTION, STENCIL] {
        let plain = work.interpreted(text(&ptx), 1);
        let checked = time(&mut work.command(text(&ptx), "check", 1), 3);
        let [plain_memory, memory] = ["continue", "check"]
            .map(|action| peak_memory(&mut work.command(text(&ptx), action, 1)));
        let buffers = work.lengths.iter().sum::<usize>() as f64 * 4.0 / f64::from(1 << 20);
        println!(
            "{}: a check takes {checked:.2} s, {:.1} times a run's {plain:.2} s, and {memory:.0} MiB beside a run's {plain_memory:.0}, with buffers of {buffers:.0}",
            work.name,
            checked / plain
        );
    }
}

/// Times whole programs on the CPU, with the product beside its run as a lone kernel.
fn programs() {
    let flags = ["-O3", "-arch=sm_90"];
    let ptx = compile(tool("nvcc"), &["-O3", "-arch=sm_90", "-ptx"], "kernels.cu", "fast.ptx");
    let program = compile(tool("nvcc"), &flags, "program.cu", "program");
    let command = |part: &str| {
        let mut command = warpdbg();
        command.args(["batch", "--cpu", "-e", "run", text(&program), part]);
        command
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    let (alone, inside) =
        (PRODUCT.interpreted(text(&ptx), cores), time(&mut command("product"), 5));
    println!(
        "product on {cores} cores: {alone:.3} s alone, {inside:.3} s in a program; {:.2} times",
        inside / alone
    );
    println!("10,000 launches: {:.3} s", time(&mut command("launches"), 5));
    print!("{}", Run::of(&mut command("copies")).expect_status(0).stderr);
}

/// Times one block of a Hopper pipeline, in a program and as the rerun of its capture.
fn pipeline() {
    let flags = ["-O3", "-lineinfo", "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]"];
    let program = compile(tool("nvcc"), &flags, "pipeline.cu", "pipeline");
    let (program, capture) = (text(&program), scratch().join("pipeline.wdc"));
    let timed =
        |words: &[&str], runs| time(warpdbg().args(words).env("RAYON_NUM_THREADS", "1"), runs);
    let whole = timed(&["batch", "--cpu", "-e", "run", program], 5);
    timed(&["capture", "--cpu", "--kernel=product", "-o", text(&capture), program], 1);
    let rerun = timed(&["batch", "--capture", text(&capture), "-e", "continue"], 5);
    let checked = timed(&["check", "--capture", text(&capture)], 5);
    println!(
        "a 128 x 128 tile with K = 4096: {whole:.2} s in a program, {rerun:.2} s from a capture, and {checked:.2} s to check that; {:.1} times",
        checked / rerun
    );
}

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    if wants("kernels") || wants("oclgrind") {
        let has_oclgrind = warpdbg_debugger::tools::program("oclgrind-kernel".as_ref()).is_ok();
        if wants("oclgrind") && !has_oclgrind {
            eprintln!("skipped: the comparison with Oclgrind, which is not on PATH");
        }
        kernels(wants("oclgrind") && has_oclgrind);
    }
    if wants("checks") {
        checks();
    }
    if wants("pipeline") {
        pipeline();
    }
    if wants("programs") {
        programs();
    }
    if wants("steps") {
        debugging::steps();
    }
    if wants("conditions") {
        debugging::conditions();
    }
    std::fs::remove_dir_all(scratch()).ok();
}
