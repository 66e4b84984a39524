//! What the end-to-end tests share. Each test program uses only part of it.
#![allow(dead_code, unused_imports)]

pub mod attention;
pub mod cases;
pub mod dap_client;
pub mod failures;
pub mod features;
pub mod golden;
pub mod hangs;
mod json;
pub mod layout;
pub mod manual;
pub mod needs;
pub mod net;
pub mod planted;
pub mod products;
pub mod pty;
pub mod shell;
pub mod tiled;
pub mod training;

pub use dap_client::Client;
pub use json::*;
pub use needs::*;
pub use pty::{Terminal, eventually, kill};
pub use serde_json::{Value, json};
pub use shell::Shell;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// The checkout. Prebuilt tests on another machine take it from `WARPDBG_ROOT`.
pub fn root() -> PathBuf {
    std::env::var_os("WARPDBG_ROOT")
        .map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from)
}

/// The program under test, or the one that `WARPDBG` names.
pub fn binary() -> PathBuf {
    std::env::var_os("WARPDBG").map_or_else(|| env!("CARGO_BIN_EXE_warpdbg").into(), PathBuf::from)
}

pub fn fixture_path(name: &str) -> String {
    root().join("tests/fixtures").join(name).display().to_string()
}

pub fn dump(name: &str) -> String {
    fixture_path(&format!("{name}.nvcudmp.gz"))
}

pub fn recording() -> String {
    fixture_path("format1.wdr")
}

const SOURCE_FOLDERS: [&str; 4] =
    ["kernels/samples", "tests/kernels", "tests/programs", "tests/truth/kernels"];

pub fn source(name: &str) -> PathBuf {
    let mut paths = SOURCE_FOLDERS.iter().map(|folder| root().join(folder).join(name));
    paths.find(|path| path.exists()).unwrap_or_else(|| panic!("no source {name}"))
}

/// The number of the first line of a source file that holds this text.
pub fn line_of(name: &str, text: &str) -> u64 {
    let source = std::fs::read_to_string(source(name)).unwrap();
    let index = source.lines().position(|line| line.contains(text));
    index.unwrap_or_else(|| panic!("no '{text}' in {name}")) as u64 + 1
}

/// Returns `FILE:LINE` for the first line of a source file that holds this text.
pub fn location(name: &str, text: &str) -> String {
    format!("{name}:{}", line_of(name, text))
}

pub fn source_flags() -> [String; 4] {
    SOURCE_FOLDERS.map(|folder| format!("--source-dir={}", root().join(folder).display()))
}

pub fn warpdbg() -> Command {
    let mut command = Command::new(binary());
    command.stdin(Stdio::null()).env("XDG_CACHE_HOME", scratch().join("cache"));
    command
}

/// What a process has printed, and its exit status, which is -1 after a signal.
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or(-1);
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Parses standard output, in which every line must be JSON.
    pub fn reports(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.stdout.lines().map(parse).collect()
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.reports().into_iter().filter(|report| report["kind"] == kind).collect()
    }

    /// Returns the reports of this kind as one JSON list.
    pub fn list(&self, kind: &str) -> Value {
        self.all(kind).into()
    }

    /// Returns the value that the last `print` has shown.
    #[track_caller]
    pub fn value(&self) -> Value {
        self.one("print")["variable"]["value"].take()
    }

    /// Returns the [`plain`] value of each `print`.
    pub fn printed(&self) -> Value {
        self.all("print").iter().map(|print| plain(&print["variable"])).collect()
    }

    /// Returns the first value of each hit of a trace, sorted.
    pub fn traced(&self) -> Vec<u64> {
        let values = column(&self.list("trace"), "variables.0.value");
        let mut values: Vec<u64> = serde_json::from_value(values).unwrap();
        values.sort_unstable();
        values
    }

    /// Returns the last report of this kind.
    #[track_caller]
    pub fn one(&self, kind: &str) -> Value {
        let Some(report) = self.all(kind).pop() else {
            panic!("no {kind} in:\n{}{}", self.stdout, self.stderr)
        };
        report
    }

    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn expect_output(self, words: &str) -> Self {
        assert_says(&self.stdout, words);
        self
    }

    #[track_caller]
    pub fn expect_error(self, status: i32, words: &str) {
        assert!(self.stderr.contains(words), "no '{words}' in: {}{}", self.stderr, self.stdout);
        self.expect_status(status);
    }
}

pub fn run(arguments: &[impl AsRef<OsStr>]) -> Run {
    Run::of(warpdbg().args(source_flags()).args(arguments))
}

/// Runs a command that must exit with 0.
#[track_caller]
pub fn succeed(command: &mut Command) -> Run {
    Run::of(command).expect_status(0)
}

/// Prepares warpdbg to run these commands. `words` begins with the subcommand.
pub fn scripted(words: &[&str], commands: &[&str]) -> Command {
    let mut command = warpdbg();
    command.args(source_flags()).arg(words[0]);
    command.args(commands.iter().flat_map(|line| ["-e", line])).args(&words[1..]);
    command
}

/// Runs `batch --json` with these commands.
pub fn batch(target: &[&str], commands: &[&str]) -> Run {
    Run::of(&mut scripted(&[&["batch", "--json"], target].concat(), commands))
}

/// Runs a subcommand that must exit with `status`, and returns its report of the same name.
#[track_caller]
pub fn report(subcommand: &str, arguments: &[&str], status: i32) -> Value {
    run(&[&[subcommand, "--json"], arguments].concat()).expect_status(status).one(subcommand)
}

#[track_caller]
pub fn explain(arguments: &[&str], status: i32) -> Value {
    report("explain", arguments, status)
}

#[track_caller]
pub fn check(arguments: &[&str], status: i32) -> Value {
    report("check", arguments, status)
}

pub fn as_strs(strings: &[String]) -> Vec<&str> {
    strings.iter().map(String::as_str).collect()
}

/// Returns a `print` command for each expression.
pub fn prints<'a>(expressions: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    expressions.into_iter().map(|expression| format!("print {expression}")).collect()
}

pub fn on_dump(name: &str, commands: &[&str]) -> Run {
    batch(&["--core", &dump(name)], commands)
}

/// Returns the variable that `print` shows for each expression, after the commands of `setup`.
pub fn printed_in_dump<'a>(
    name: &str,
    setup: &[&str],
    expressions: impl IntoIterator<Item = &'a str>,
) -> Vec<Value> {
    let run = on_dump(name, &[setup, &as_strs(&prints(expressions))].concat()).expect_status(0);
    run.all("print").iter().map(|print| print["variable"].clone()).collect()
}

/// Checks that a debugger has let go of a program, and then ends it.
#[track_caller]
pub fn assert_runs_on_and_kill(mut program: Child) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", program.id())).unwrap();
    program.kill().and_then(|()| program.wait()).unwrap();
    assert_says(&status, "TracerPid:\t0");
    assert!(!status.contains("stop") && !status.contains("zombie"), "{status}");
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// A one-dimensional `.npy` file, as NumPy's format description has it.
pub fn npy(dtype: &str, data: &[u8]) -> Vec<u8> {
    let length = data.len() / dtype[2..].parse::<usize>().unwrap();
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({length},), }}");
    let header = format!("{header:<117}\n");
    [b"\x93NUMPY\x01\x00", &118_u16.to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// The header and the elements of a `.npy` file of version 1.
pub fn read_npy(path: &Path) -> (String, Vec<u8>) {
    let file = std::fs::read(path).unwrap();
    let end = 10 + usize::from(u16::from_le_bytes([file[8], file[9]]));
    assert_eq!((&file[..8], end % 64), (&b"\x93NUMPY\x01\x00"[..], 0));
    (String::from_utf8_lossy(&file[10..end]).trim_end().to_owned(), file[end..].to_vec())
}

pub fn floats(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

/// Returns what the demo's kernel writes for `count:256`, by the arithmetic of `demo.cu`.
pub fn demo_scores(threads: i64) -> Vec<u8> {
    let score = |me: i64| {
        let total = me + (me..me + 2 + me % 2).map(|sample| sample.min(40)).sum::<i64>();
        let spread = me * me + (me + 1) * (me + 1) + (me + 2) * (me + 2) - (me + 1) * (me + 2);
        (if me % 4 == 0 { -total } else { total } + (me * 1_000_003 + 7) % 16 + spread) as f32
    };
    floats((0..threads).map(score))
}
