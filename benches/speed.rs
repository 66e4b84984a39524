//! Prints the speed table for warpdbg beside stock cuda-gdb. It needs a GPU and nvcc.
//!
//! Stock cuda-gdb is driven over MI with its default settings, and warpdbg through the same calls
//! that its screen makes. Name parts (`start`, `next`, `step`, `late`, `all`, `lazy`, `launch`,
//! `pytorch`, `rerun`, `check`, `guards`) to run only those.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Instant;
use support::line_of;
use support::needs::{DEBUG, build, scratch, tool};
use warpdbg_debugger::inspect::Expression;
use warpdbg_debugger::target::Interrupt;
use warpdbg_debugger::target::mi::{Record, parse_line};
use warpdbg_debugger::{Debuggee, Focus, Launch, Options, Session, command};

/// How many threads stock cuda-gdb reads, to get its time for each.
const SAMPLED_THREADS: u32 = 2000;

/// Kernels with loops, branches, calls and 64-bit arithmetic, each with a thread and a number of
/// steps that keeps it from exiting.
const STEPPED: [(&str, &str, usize); 4] = [
    ("net.cu", "block (1,0,0) thread (37,0,0)", 24),
    ("branches.cu", "block (0,0,0) thread (3,0,0)", 14),
    ("loops.cu", "block (0,0,0) thread (3,0,0)", 24),
    ("wide.cu", "block (0,0,0) thread (3,0,0)", 20),
];

struct Stock(Child, BufReader<ChildStdout>);

impl Stock {
    fn start(program: &[&str]) -> Self {
        let mut gdb = Command::new(tool("cuda-gdb"));
        gdb.args(["--nx", "-q", "-i=mi3", "--tty=/dev/null", "--args"])
            .args(program)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = gdb.stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    /// Sends commands in batches, and waits for each answer and for any stop.
    fn run(&mut self, commands: &[impl AsRef<str>]) {
        for batch in commands.chunks(200) {
            batch.iter().for_each(|line| {
                writeln!(self.0.stdin.as_ref().unwrap(), "{}", line.as_ref()).unwrap()
            });
            let is_answer = |line: &Vec<u8>| match parse_line(line) {
                Record::Result { class, fields, .. } if class == "error" => panic!("{fields:?}"),
                Record::Result { class, .. } => class != "running",
                Record::Notice { class, .. } => class == "stopped",
                _ => false,
            };
            (&mut self.1)
                .split(b'\n')
                .map(Result::unwrap)
                .filter(is_answer)
                .take(batch.len())
                .for_each(drop);
        }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

fn ours(program: &[&str], commands: &[&str]) -> Session {
    let launch = Launch {
        program: program[0].into(),
        arguments: program[1..].iter().map(Into::into).collect(),
        ..Launch::default()
    };
    let mut session = Session::open(
        Debuggee::Program(launch),
        Options::default(),
        Arc::new(drop),
        Interrupt::default(),
    )
    .unwrap();
    commands.iter().for_each(|line| execute(&mut session, line));
    session
}

/// Runs a command, and then reads what the screen reads before it shows a stop.
fn execute(session: &mut Session, line: &str) {
    session.execute(&command::Command::parse(line).unwrap()).unwrap();
    if let Ok(at) = session.inspect().viewpoint() {
        session.inspect().backtrace(at.focus).and(session.inspect().locals(at)).unwrap();
        if matches!(at.focus, Focus::Gpu(_)) {
            session.inspect().lane_sites().unwrap();
        }
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn row(work: &str, stock: f64, ours: f64) {
    println!("| {work} | {stock:.3} s | {ours:.3} s | {:.2} |", stock / ours);
}

fn stock_at(program: &[&str], place: &str) -> Stock {
    let mut stock = Stock::start(program);
    stock.run(&[&format!("-break-insert -t -f {place}"), "-exec-run"]);
    stock
}

/// Returns the time of each of `count` moves of one thread, for stock cuda-gdb and for warpdbg.
fn moves(program: &str, place: &str, thread: &str, movement: &str, count: usize) -> [Vec<f64>; 2] {
    let mut stock = stock_at(&[program], place);
    stock.run(&[format!("-cuda-focus-switch {thread}")]);
    let stock_times =
        (0..count).map(|_| timed(|| stock.run(&[format!("-exec-{movement}")])).0).collect();
    drop(stock);
    let mut session = ours(&[program], &[&format!("tbreak {place} {thread}"), "run"]);
    [stock_times, (0..count).map(|_| timed(|| execute(&mut session, movement)).0).collect()]
}

fn next() -> String {
    let (mut stock, mut ours) = (Vec::new(), Vec::new());
    for (source, thread, count) in STEPPED {
        let place = format!("{source}:{}", line_of(source, "int me ="));
        let [stock_times, our_times] = moves(&build(source, DEBUG), &place, thread, "next", count);
        stock.extend(stock_times);
        ours.extend(our_times);
    }
    let work = format!("Median of {} `next` steps, screen refreshed", ours.len());
    row(&work, median(stock.clone()), median(ours.clone()));
    let [stock, ours] = [stock, ours].map(|mut times| {
        times.sort_by(f64::total_cmp);
        format!("{:.3} s and {:.2} s", times[times.len() / 4], times.iter().sum::<f64>())
    });
    format!(
        "The lower quartile and the sum of those steps are {stock} in cuda-gdb, and {ours} in warpdbg."
    )
}

fn finishes(command: &mut Command) -> f64 {
    timed(|| support::succeed(command)).0
}

/// Writes a dump with local and shared memory into the scratch folder.
fn write_dump(session: &mut Session, name: &str) -> PathBuf {
    let (path, options) = (scratch().join(name), "--no-cpu --cuda-flags skip_global_memory");
    session
        .control
        .raw_gdb(&format!("generate-core-file {options} --cuda-core-file {}", path.display()))
        .unwrap();
    path
}

fn on_dump(dump: &Path, command: &str) -> f64 {
    // The limit is on the heap: a mapped file does not count as data.
    let limited = format!("ulimit -d {}; exec \"$0\" batch -e \"$1\" --core \"$2\"", 100 << 10);
    let once = |_| {
        finishes(
            Command::new("sh").args(["-c", &limited]).arg(support::binary()).arg(command).arg(dump),
        )
    };
    median((0..3).map(once).collect())
}

fn mebibytes(path: &Path) -> u64 {
    path.metadata().unwrap().len() >> 20
}

/// Prints the rows for reading all threads and opening a dump, and returns notes for under the
/// table.
fn all_threads(program: &str, place: &str) -> Vec<String> {
    // With 24 registers, the kernel fills the GPU.
    let (big, stop) = ([program, "x", "16384"], format!("tbreak {place}"));
    let mut session = ours(&big, &[&stop, "run"]);
    let (seconds, stats) =
        timed(|| session.inspect().stats(&Expression::parse("me").unwrap()).unwrap());
    let (writing, dump) = timed(|| write_dump(&mut session, "all.nvcudmp"));
    drop(session);
    let read = |rank| {
        [
            format!("-cuda-focus-switch block ({},0,0) thread ({},0,0)", rank / 64, rank % 64),
            "-data-evaluate-expression me".into(),
        ]
    };
    let mut stock = stock_at(&big, place);
    let (sampled, ()) =
        timed(|| stock.run(&(0..SAMPLED_THREADS).flat_map(read).collect::<Vec<_>>()));
    drop(stock);
    let resident = stats.count + stats.unevaluated;
    let work = format!("One variable over {resident} resident threads");
    row(&work, sampled / f64::from(SAMPLED_THREADS) * resident as f64, seconds);

    let open = format!("target cudacore {}", dump.display());
    let stock = finishes(
        Command::new(tool("cuda-gdb")).args(["--nx", "-batch", "-ex", &open, "-ex", "print me"]),
    );
    let work = format!("Open a {} MiB dump and print a variable", mebibytes(&dump));
    row(&work, stock, on_dump(&dump, "print me"));

    let tenth = (resident / 640).to_string();
    let small = write_dump(&mut ours(&[program, "x", &tenth], &[&stop, "run"]), "tenth.nvcudmp");
    let scaling = |command| {
        let [small, large] = [&small, &dump]
            .map(|dump| format!("{:.3} s on {} MiB", on_dump(dump, command), mebibytes(dump)));
        format!("`{command}` takes {small}, and {large} with ten times the threads.")
    };
    vec![
        format!(
            "cuda-gdb alone takes {writing:.2} s to write a dump with local and shared memory, which a spilled variable needs."
        ),
        scaling("print me"),
        scaling("stats me"),
    ]
}

fn late_block(program: &str, place: &str) -> String {
    let big = [program, "x", "16384"];
    let condition = "-break-condition --force 1 blockIdx.x == 16383 && threadIdx.x == 37";
    let (stock, gdb) = timed(|| {
        let mut stock = Stock::start(&big);
        stock.run(&[&format!("-break-insert -f {place}"), condition, "-exec-run"]);
        stock
    });
    drop(gdb);
    let stop = format!("break {place} block 16383 thread 37");
    let (seconds, session) = timed(|| ours(&big, &[&stop, "run"]));
    assert!(session.control.stop().is_some());
    row("Stop at one thread in the last of 16,384 blocks of 64", stock, seconds);
    drop(session);
    // The least that a stop costs on a full GPU: no breakpoint to pass, and nothing read.
    let (first, mut stock) = timed(|| stock_at(&big, place));
    let next_line = format!("-break-insert -t net.cu:{}", line_of("net.cu", "int mid"));
    let (later, ()) = timed(|| stock.run(&[&next_line, "-exec-continue"]));
    drop(stock);
    let resident =
        ours(&big, &[&format!("tbreak {place}"), "run"]).inspect().warps().unwrap().len() / 2;
    let stops = 16384_usize.div_ceil(resident);
    format!(
        "With {resident} blocks resident at once, the GPU must stop {stops} times to reach the last. cuda-gdb alone takes {first:.2} s for the first stop and {later:.2} s for another, so {:.2} s in all.",
        first + later * (stops - 1) as f64
    )
}

/// Times guards. A stop is timed until it shows, as a start is, and the trace to the end of
/// `warpdbg batch`.
fn guards(net: &str, place: &str) -> String {
    let thrice = |work: &dyn Fn() -> f64| median((0..3).map(|_| work()).collect());
    let seconds = |program: &[&str], stop: String| {
        thrice(&|| {
            let (seconds, session) = timed(|| ours(program, &[&stop, "run"]));
            assert!(session.control.stop().is_some());
            seconds
        })
    };
    let haystack = build("haystack.cu", DEBUG);
    let at = |mark| format!("haystack.cu:{}", line_of("haystack.cu", mark));
    let (trace, table) =
        (format!("trace {} print me, w", at("// stored")), scratch().join("trace.csv"));
    let words = ["batch", "--csv", "-e", &trace, "-o", support::text(&table), &haystack];
    let traced = thrice(&|| finishes(support::warpdbg().args(words)));
    assert_eq!(std::fs::read_to_string(table).unwrap().lines().count(), 1 + (2 << 20));
    let start = seconds(&[net], format!("tbreak {place}"));
    let [last, nan, called, traced] = [
        seconds(&[net, "x", "16384"], format!("break {place} block 16383 thread 37")),
        seconds(&[&haystack], format!("break {} if isnan(w)", at("// stored"))),
        seconds(&[&haystack, "often"], format!("break {} if isnan(r)", at("// called"))),
        traced,
    ]
    .map(|time| format!("{time:.2} s, or {:.2} starts", time / start));
    format!(
        "A start takes {start:.2} s. The last block takes {last}; the one NaN {nan}; that in a called function {called}; and a trace of every thread {traced}."
    )
}

fn many_kernels() -> String {
    let (source, cubin) = (scratch().join("many.cu"), scratch().join("many.cubin"));
    let template = "template <int N> __global__ void kernel(float *out, int n) {
        float sum = N;
        for (int i = 0; i < n; ++i) sum += out[i];
        out[threadIdx.x] = sum;
    }";
    let instance = |n| format!("template __global__ void kernel<{n}>(float *, int);\n");
    std::fs::write(&source, format!("{template}\n{}", (0..2000).map(instance).collect::<String>()))
        .unwrap();
    let mut nvcc = Command::new(tool("nvcc"));
    finishes(nvcc.args(["-G", "-cubin", "-arch=sm_90", "-o"]).args([&cubin, &source]));
    let [one, all] = [&["kernel<1500>"][..], &[]].map(|function| {
        let once = |_| finishes(support::warpdbg().arg("ranges").arg(&cubin).args(function));
        median((0..3).map(once).collect())
    });
    format!(
        "In a {} MiB cubin with 2,000 kernels, `ranges` takes {one:.3} s for one of them, and {all:.3} s for all.",
        mebibytes(&cubin)
    )
}

fn late_launch() -> String {
    let program = [&*build("relaunch.cu", DEBUG), "5000"];
    let reach = |number| {
        let stop = format!("tbreak tick launch {number}");
        median((0..3).map(|_| timed(|| ours(&program, &[&stop, "run"])).0).collect())
    };
    let (first, late) = (reach(1), reach(4000));
    format!("Launch 1 of 5,000 is reached in {first:.2} s, and launch 4,000 in {late:.2} s.")
}

/// Compares the time of a launch, as a PyTorch program measures it, with and without each tool.
fn pytorch_loop() -> String {
    let (script, gdb, warpdbg) =
        (support::source("launch_loop.py"), tool("cuda-gdb"), support::binary());
    let (gdb, warpdbg) = (support::text(&gdb), support::text(&warpdbg));
    let ways: [&[&str]; 4] = [
        &["env"],
        &[warpdbg, "explain", "--unattended", "--"],
        &[gdb, "--nx", "-batch", "-ex", "run", "--args"],
        &[warpdbg, "explain", "--"],
    ];
    let microseconds = |way: &[&str]| {
        let run =
            support::Run::of(Command::new(way[0]).args(&way[1..]).arg("python3").arg(&script));
        let printed = run.stdout + &run.stderr;
        let time = printed.lines().find_map(|line| line.strip_prefix("microseconds "));
        time.unwrap().trim().parse::<f64>().unwrap()
    };
    // These two differ by less than one process can from the next, so they take turns.
    let turns = Vec::from_iter((0..3).map(|_| [ways[0], ways[1]].map(microseconds)));
    let [bare, agent] = [0, 1].map(|way| median(turns.iter().map(|turn| turn[way]).collect()));
    let [stock, both] = [ways[2], ways[3]].map(microseconds);
    format!(
        "A PyTorch launch takes {bare:.2} µs bare and {agent:.2} µs with the agent ({:.2} times); {stock:.2} µs under cuda-gdb and {both:.2} µs under warpdbg ({:.2} times).",
        agent / bare,
        both / stock
    )
}

fn reruns() -> String {
    let failures = build("failures.cu", support::needs::OPTIMISED);
    let cases = ["deep", "smem", "hostptr", "stale"].map(|case| {
        let mut session = ours(&[&failures, case], &["run"]);
        // Any command of cuda-gdb's own makes the session forget what it has read.
        session.control.raw_gdb("echo").unwrap();
        let (seconds, found) = timed(|| session.explain().unwrap());
        assert!(found.rerun.unwrap().agrees);
        format!("{case} {seconds:.3} s")
    });
    let stop = format!("tbreak tiled.cu:{}", line_of("tiled.cu", "// summed"));
    let mut session =
        ours(&[&build("tiled.cu", support::needs::OPTIMISED), "4096"], &[&stop, "run"]);
    let (seconds, ()) = timed(|| execute(&mut session, "rerun"));
    assert!(session.control.is_in_rerun());
    format!(
        "All of `explain`, its rerun included: {}. A block of a 4096³ product: {seconds:.2} s",
        cases.join(", ")
    )
}

fn checks() -> String {
    let program = build("norm.cu", support::needs::OPTIMISED);
    let (tracing, found) =
        timed(|| ours(&[&program, "3"], &[]).diagnose().check(&Default::default()).unwrap());
    assert_eq!(found.findings[0].party.coordinates.unwrap().block.0, [6001, 0, 0]);
    let stop = format!("break norm.cu:{}", line_of("norm.cu", "// done"));
    let mut session = ours(&[&program, "1"], &[&stop, "run"]);
    let dump = format!("dump {} large", scratch().join("large.npy").display());
    let [reading, summing] =
        [&dump, "stats large"].map(|line| timed(|| execute(&mut session, line)).0);
    format!(
        "`check` from the start to one NaN row of a layer norm: {tracing:.2} s. 256 MiB: `dump` {reading:.2} s, `stats` {summing:.2} s"
    )
}

fn main() {
    if !warpdbg_debugger::tools::has_gpu() {
        return eprintln!("skipped: this benchmark needs a GPU");
    }
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |name: &str| named.is_empty() || named.iter().any(|word| word == name);
    let (net, place) =
        (build("net.cu", DEBUG), format!("net.cu:{}", line_of("net.cu", "int early")));
    let mut notes = Vec::new();
    println!("| Work | cuda-gdb | warpdbg | Times faster |\n|---|---|---|---|");
    if wanted("start") {
        let stop = format!("tbreak {place}");
        let stock = median((0..3).map(|_| timed(|| stock_at(&[&net], &place)).0).collect());
        let seconds = median((0..3).map(|_| timed(|| ours(&[&net], &[&stop, "run"])).0).collect());
        row("Start to first kernel breakpoint", stock, seconds);
    }
    if wanted("next") {
        notes.push(next());
    }
    if wanted("step") {
        let split = format!("diverge.cu:{}", line_of("diverge.cu", "// split"));
        let [stock, ours] =
            moves(&build("diverge.cu", DEBUG), &split, "block (0,0,0) thread (3,0,0)", "step", 18);
        let worst = |times: Vec<f64>| times.into_iter().fold(0.0, f64::max);
        row("Worst `step` in a diverged warp with recursion", worst(stock), worst(ours));
    }
    notes.extend(wanted("late").then(|| late_block(&net, &place)));
    if wanted("all") {
        notes.extend(all_threads(&build("net.cu", support::needs::SPILL), &place));
    }
    notes.extend(wanted("lazy").then(many_kernels));
    notes.extend(wanted("launch").then(late_launch));
    notes.extend(wanted("rerun").then(reruns));
    notes.extend(wanted("check").then(checks));
    notes.extend(wanted("guards").then(|| guards(&net, &place)));
    notes.extend(wanted("pytorch").then(pytorch_loop));
    println!();
    notes.iter().for_each(|note| println!("- {note}"));
    std::fs::remove_dir_all(scratch()).ok();
}
