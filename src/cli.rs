//! The command line.

use crate::failure::Failure;
use crate::output::Format;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use warpdbg_debugger::cuda::Dim3;
use warpdbg_debugger::{Debuggee, Launch, Options};
use warpdbg_kernels::{Argument, Save, Symbol};

const EXAMPLES: &str = "\
Examples:
  warpdbg demo                                try it; no GPU is needed
  warpdbg ./app 1024                          step a program built with nvcc -g -G
  warpdbg --core crash.nvcudmp                look into a GPU core dump
  warpdbg explain -- ./app                    say why a release build crashes or hangs
  warpdbg check -- ./app                      find the NaN, race or overrun behind a wrong result
  warpdbg batch -e 'trace net.cu:38 block 1 print me, sum' -e run -- ./app

Exit status: 0 success, 1 the program or an `expect` failed, 2 bad usage or input, 3 the debugger failed.";

/// A CUDA kernel debugger that marks every variable live, spilled or dead
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
    #[command(flatten)]
    pub interface: Interface,
    #[command(flatten)]
    pub target: TargetArguments,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Run commands unattended
    #[command(
        after_help = "Example:\n  warpdbg batch --json -x checks.wdb -o 'rank{rank}.jsonl' -- ./app"
    )]
    Batch(Batch),
    /// Run a program or open a dump, and say why it failed
    #[command(
        after_help = "Examples:\n  warpdbg explain --timeout 30 -- ./app\n  warpdbg explain --core dumps/"
    )]
    Explain(Explain),
    /// Check every launch for overruns, races, NaNs and unset memory
    #[command(
        after_help = "Examples:\n  warpdbg check -- ./app\n  warpdbg check --kernel norm --launch 40 -- python3 train.py\n\nThe exit status is 0 only if everything was checked, and nothing found."
    )]
    Check(Check),
    /// Chart where each variable lives, line by line; needs no GPU
    #[command(after_help = "Example:\n  warpdbg ranges ./app propagate")]
    Ranges(Ranges),
    /// Step one warp through a kernel, and write a file for --replay
    #[command(
        after_help = "Example:\n  warpdbg record -o run.wdr --at net.cu:23 --block 1 --thread 37 -- ./app"
    )]
    Record(Record),
    /// Take one launch out of a program, into a file that runs without a GPU
    #[command(
        after_help = "Example:\n  warpdbg capture -o step.wdc --kernel attend --launch 4000 -- ./app"
    )]
    Capture(Capture),
    /// Run one script on two programs, dumps or recordings, and show the first value that differs
    #[command(
        after_help = "Example:\n  warpdbg compare -e 'trace net.cu:44 print sum' './old 64' './new 64'"
    )]
    Compare(Compare),
    /// Debug one kernel without a host program, on the GPU or on the CPU
    #[command(
        after_help = "Example:\n  warpdbg kernel scale.cu scale --grid 4 --block 64 --arg in.npy --arg zeros:256 --arg 2.5"
    )]
    Kernel(Kernel),
    /// Step a bundled kernel: on the GPU if there is one, or else on the CPU
    Demo(Demo),
    /// Check cuda-gdb, the driver and the GPU
    Doctor,
    /// Speak the Debug Adapter Protocol on standard input and output
    Dap,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// The process that `kernel` debugs
    #[command(name = "__launch", hide = true)]
    Launch(KernelLaunch),
    /// List the kernels of the source on standard input, for the editor's extension
    #[command(name = "__outline", hide = true)]
    Outline,
}

impl Cli {
    pub fn format(&self) -> Format {
        match &self.subcommand {
            Some(Subcommand::Batch(Batch { script, .. })) => script.format(),
            Some(Subcommand::Kernel(Kernel { script, .. })) => script.format(),
            Some(
                Subcommand::Explain(Explain { json: true, .. })
                | Subcommand::Check(Check { json: true, .. })
                | Subcommand::Ranges(Ranges { json: true, .. })
                | Subcommand::Compare(Compare { json: true, .. }),
            ) => Format::Json,
            _ => Format::Text,
        }
    }
}

#[derive(Args)]
pub struct Common {
    /// The cuda-gdb to use [default: $WARPDBG_CUDA_GDB, then PATH, then the usual CUDA folders]
    #[arg(long, global = true, value_name = "PATH")]
    cuda_gdb: Option<PathBuf>,
    /// Also look for source files here
    #[arg(long, global = true, value_name = "DIR", value_parser = existing())]
    source_dir: Vec<PathBuf>,
    /// Open a dump through cuda-gdb, and not directly
    #[arg(long, global = true)]
    via_cuda_gdb: bool,
    /// The program that a dump came from, for the names of kernel arguments
    #[arg(long, global = true, value_name = "FILE", value_parser = existing())]
    exe: Option<PathBuf>,
    /// A -G build of the same source, or the .cu file, for the variables of a release kernel [also: $WARPDBG_TWIN]
    #[arg(long, global = true, value_name = "FILE", value_parser = existing())]
    twin: Option<PathBuf>,
    /// Run kernels on the CPU, where every thread and every earlier moment can be reached [default: without a GPU]
    #[arg(long, global = true)]
    cpu: bool,
    /// Do not preload the library that follows launches, allocations and children [also: $WARPDBG_NO_AGENT]
    #[arg(long, global = true)]
    no_agent: bool,
    /// Judge conditions and traces on the host, and leave the GPU's code as it is [also: $WARPDBG_NO_GUARDS]
    #[arg(long, global = true)]
    no_guards: bool,
}

fn existing() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| path.metadata().map(|_| path))
}

/// Returns the last place to look for sources that are not where they were compiled.
pub fn sources_beside(file: &Path) -> PathBuf {
    file.with_file_name("**")
}

impl Common {
    pub fn options(&self) -> Options {
        let beside_twin = self.twin.as_deref().map(sources_beside);
        Options {
            cuda_gdb: self.cuda_gdb.clone(),
            source_folders: self.source_dir.iter().cloned().chain(beside_twin).collect(),
            via_cuda_gdb: self.via_cuda_gdb,
            executable: self.exe.clone(),
            twin: self.twin.clone().or_else(|| std::env::var_os("WARPDBG_TWIN").map(PathBuf::from)),
            on_cpu: self.cpu,
            no_agent: self.no_agent,
            no_guards: self.no_guards,
            ..Options::default()
        }
    }
}

#[derive(Args, Default)]
pub struct Interface {
    /// Use a prompt, and not the screen
    #[arg(long)]
    pub plain: bool,
    /// Run this command first
    #[arg(short = 'e', long = "eval", value_name = "COMMAND")]
    pub commands: Vec<String>,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct TargetArguments {
    /// Open a GPU core dump
    #[arg(long, value_name = "FILE")]
    pub core: Option<PathBuf>,
    /// Attach to a running process
    #[arg(long, short = 'p')]
    pid: Option<u32>,
    /// Open a recording
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Open a capture
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

impl TargetArguments {
    pub fn resolve(&self) -> Result<Debuggee, Failure> {
        let target = self.core.clone().map(Debuggee::Dump).or(self.pid.map(Debuggee::Process));
        let target =
            target.or(self.replay.clone().map(Debuggee::Recording)).or(program(&self.program));
        target
            .or(self.capture.clone().map(Debuggee::Capture))
            .inspect(Debuggee::note_inputs)
            .ok_or_else(|| {
                Failure::Usage(
                "name a program, or give --core FILE, --pid PID, --replay FILE or --capture FILE"
                    .into(),
            )
            })
    }
}

pub fn program(words: &[OsString]) -> Option<Debuggee> {
    let (program, arguments) = words.split_first()?;
    Some(Debuggee::Program(Launch {
        program: program.into(),
        arguments: arguments.to_vec(),
        ..Launch::default()
    }))
}

#[derive(Args, Default)]
pub struct Commands {
    /// Run the commands in this file; - is standard input
    #[arg(short = 'x', long = "script", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Run this command, after any script
    #[arg(short = 'e', long = "eval", value_name = "COMMAND")]
    pub commands: Vec<String>,
}

#[derive(Args, Default)]
pub struct Scripted {
    #[command(flatten)]
    pub commands: Commands,
    /// Write one JSON object a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Write values as CSV, and all else to standard error
    #[arg(long)]
    csv: bool,
    /// Write here, and not to standard output; {rank} and {pid} are filled in
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<String>,
    /// Write the program's own output here, and not to standard error
    #[arg(long, value_name = "FILE")]
    pub program_output: Option<String>,
    #[command(flatten)]
    pub timeout: Timeout,
}

impl Scripted {
    pub fn format(&self) -> Format {
        if self.json {
            Format::Json
        } else if self.csv {
            Format::Csv
        } else {
            Format::Text
        }
    }
}

#[derive(Args, Default)]
pub struct Timeout {
    /// Stop a program that is still running after this long (90, 30s, 5m or 2h), and say where it stood
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
}

impl Timeout {
    pub fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.timeout?)
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let unit = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)].into_iter();
    let mut seconds = unit.filter_map(|(suffix, scale)| {
        Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * scale)
    });
    seconds
        .find_map(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("write it as 90, 30s, 5m or 2h".into())
}

#[derive(Args)]
pub struct Batch {
    #[command(flatten)]
    pub script: Scripted,
    #[command(flatten)]
    pub target: TargetArguments,
}

#[derive(Args)]
pub struct Explain {
    /// Write one JSON object a line
    #[arg(long)]
    json: bool,
    /// Run under compute-sanitizer, to find overruns too small to fault
    #[arg(long, requires = "program", conflicts_with = "unattended")]
    pub memcheck: bool,
    /// Run at full speed with no debugger, and explain the dump that a fault leaves
    #[arg(long, requires = "program")]
    pub unattended: bool,
    /// Keep global memory in those dumps, so that the faulting block can be rerun
    #[arg(long, requires = "unattended")]
    pub keep_memory: bool,
    /// Where --unattended keeps its dumps
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub dump_dir: PathBuf,
    /// Write here, and not to standard output; {rank} and {pid} are filled in
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<String>,
    #[command(flatten)]
    pub timeout: Timeout,
    #[command(flatten)]
    pub target: TargetArguments,
}

#[derive(Args)]
pub struct Check {
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Only this kernel
    #[arg(long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// Only this launch of it, counted from 1
    #[arg(long, value_name = "N")]
    pub launch: Option<std::num::NonZeroU64>,
    /// Also write the findings in SARIF, for CI services and editors; {rank} and {pid} are filled in
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<String>,
    /// Write here, and not to standard output; {rank} and {pid} are filled in
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<String>,
    #[command(flatten)]
    pub timeout: Timeout,
    #[command(flatten)]
    pub target: TargetArguments,
}

#[derive(Args)]
pub struct Ranges {
    /// Write one JSON object a function
    #[arg(long)]
    json: bool,
    /// An executable, library, object file, fatbin, cubin or dump
    pub file: PathBuf,
    /// Only this function
    pub function: Option<String>,
}

#[derive(Args)]
pub struct Record {
    /// The recording to write
    #[arg(short, long, value_name = "FILE")]
    pub output: String,
    /// Where to start: FILE:LINE or a function
    #[arg(long, value_name = "LOCATION")]
    pub at: String,
    /// The block to follow [default: the first to get there]
    #[arg(long)]
    pub block: Option<String>,
    /// The thread to follow
    #[arg(long)]
    pub thread: Option<String>,
    /// Stop after so many steps
    #[arg(long, default_value_t = 1000, value_name = "COUNT")]
    pub steps: usize,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct Capture {
    /// The capture to write
    #[arg(short, long, value_name = "FILE")]
    pub output: String,
    /// The kernel
    #[arg(long, value_name = "NAME")]
    pub kernel: String,
    /// Which of its launches, counted from 1 [default: the first]
    #[arg(long, value_name = "N")]
    pub launch: Option<std::num::NonZeroU64>,
    /// Keep only the memory that this block touches
    #[arg(long)]
    pub block: Option<String>,
    /// Refuse a launch that reaches more memory
    #[arg(long, default_value_t = 1024, value_name = "MIB")]
    pub limit: u64,
    #[command(flatten)]
    pub timeout: Timeout,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    pub commands: Commands,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Floats may differ by this fraction of their size
    #[arg(long, default_value_t = 1e-5)]
    pub tolerance: f64,
    /// Floats may also differ by this much
    #[arg(long, default_value_t = 0.0)]
    pub absolute_tolerance: f64,
    #[command(flatten)]
    pub timeout: Timeout,
    /// A dump, a recording, or a program with its arguments in one quoted word
    pub first: String,
    /// The same, to compare it with
    pub second: String,
    /// More arguments for both programs
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Args, Clone, Copy)]
pub struct Shape {
    /// Blocks in the grid: X, X,Y or X,Y,Z
    #[arg(long, default_value = "1", value_parser = size)]
    pub grid: Dim3,
    /// Threads in a block
    #[arg(long, default_value = "32", value_parser = size)]
    pub block: Dim3,
    /// Bytes of dynamic shared memory
    #[arg(long, default_value_t = 0, value_name = "BYTES")]
    pub shared: u32,
}

fn size(text: &str) -> Result<Dim3, String> {
    let size = Dim3::parse(text, 1).map_err(|error| error.to_string())?;
    if size.volume() == 0 { Err("no side may be 0".into()) } else { Ok(size) }
}

#[derive(Args)]
pub struct Kernel {
    /// A .cu file or, with no need of the toolkit, PTX, a cubin, an executable or a library
    pub file: PathBuf,
    /// The kernel, such as scale or 'scale<float>'
    pub name: String,
    #[command(flatten)]
    pub shape: Shape,
    /// Each argument in turn: a number, zeros:N, count:N, random:N[:SEED], FILE.npy, or a struct as in '{4, zeros:32}'
    #[arg(long = "arg", value_name = "VALUE", allow_hyphen_values = true)]
    pub arguments: Vec<Argument>,
    /// Set a __constant__ or __device__ variable, as a host would; VALUE is as for --arg
    #[arg(long = "symbol", value_name = "NAME=VALUE")]
    pub symbols: Vec<Symbol>,
    /// An option for nvcc or NVRTC, such as -DN=4
    #[arg(
        long = "nvcc",
        visible_alias = "nvrtc",
        value_name = "OPTION",
        allow_hyphen_values = true
    )]
    pub options: Vec<String>,
    /// Write argument N, counted from 0, or the buffer of that name, when the kernel ends
    #[arg(long = "save", value_name = "N=FILE.npy")]
    pub saves: Vec<Save>,
    /// Use a prompt, and not the screen. With -e, -x or --save there is neither, as in `batch`
    #[arg(long)]
    pub plain: bool,
    #[command(flatten)]
    pub script: Scripted,
}

#[derive(Args)]
pub struct KernelLaunch {
    pub folder: PathBuf,
    pub symbol: String,
    #[command(flatten)]
    pub shape: Shape,
}

#[derive(Args)]
pub struct Demo {
    #[command(flatten)]
    pub interface: Interface,
    /// Replay a recording from an H100
    #[arg(long)]
    pub recorded: bool,
    /// Make the recording that is bundled
    #[arg(long, hide = true, value_name = "FILE")]
    pub record: Option<PathBuf>,
}
