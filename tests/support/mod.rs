//! What the end-to-end tests share. Each test program uses only part of it.
#![allow(dead_code)]

pub mod dap_client;
pub mod failures;
pub mod features;
pub mod golden;
pub mod hangs;
pub mod layout;
pub mod manual;
pub mod needs;
pub mod net;
pub mod products;
pub mod pty;
pub mod shell;
pub mod tiled;

use serde_json::Value;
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

pub fn dump(name: &str) -> String {
    root().join(format!("tests/fixtures/{name}.nvcudmp.gz")).display().to_string()
}

pub fn recording() -> String {
    root().join("tests/fixtures/format1.wdr").display().to_string()
}

const SOURCE_FOLDERS: [&str; 3] = ["kernels/samples", "tests/kernels", "tests/truth/kernels"];

pub fn source(name: &str) -> PathBuf {
    let mut paths = SOURCE_FOLDERS.iter().map(|folder| root().join(folder).join(name));
    paths.find(|path| path.exists()).unwrap_or_else(|| panic!("no source {name}"))
}

/// The number of the first line of a source file that holds this text.
pub fn line_of(name: &str, text: &str) -> u64 {
    let source = std::fs::read_to_string(source(name)).unwrap();
    source
        .lines()
        .position(|line| line.contains(text))
        .unwrap_or_else(|| panic!("no '{text}' in {name}")) as u64
        + 1
}

pub fn source_flags() -> Vec<String> {
    SOURCE_FOLDERS
        .iter()
        .map(|folder| format!("--source-dir={}", root().join(folder).display()))
        .collect()
}

pub fn warpdbg() -> Command {
    let mut command = Command::new(binary());
    command.stdin(Stdio::null());
    command
}

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Every line of standard output must be JSON.
    pub fn reports(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.stdout.lines().map(parse).collect()
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.reports().into_iter().filter(|report| report["kind"] == kind).collect()
    }

    /// The last report of this kind.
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
    pub fn expect_error(self, status: i32, words: &str) {
        assert!(self.stderr.contains(words), "no '{words}' in: {}{}", self.stderr, self.stdout);
        self.expect_status(status);
    }
}

pub fn run(arguments: &[impl AsRef<OsStr>]) -> Run {
    Run::of(warpdbg().args(source_flags()).args(arguments))
}

/// `batch --json` with these commands.
pub fn batch(target: &[&str], commands: &[&str]) -> Run {
    let commands = commands.iter().flat_map(|command| ["-e", command]);
    run(&["batch", "--json"]
        .into_iter()
        .chain(commands)
        .chain(target.iter().copied())
        .collect::<Vec<_>>())
}

pub fn on_dump(name: &str, commands: &[&str]) -> Run {
    batch(&["--core", &dump(name)], commands)
}

#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let Some(found) = list.as_array().unwrap().iter().find(|item| item["name"] == name) else {
        panic!("no {name} in {list}")
    };
    found
}

/// Returns one field of each item of a JSON list.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A variable's value as plain JSON: a number, a list or an object. `null` if it has none.
pub fn plain(variable: &Value) -> Value {
    match variable["children"].as_array() {
        Some(children) if variable.get("length").is_some() => children.iter().map(plain).collect(),
        Some(children) => {
            children.iter().map(|child| (child["name"].as_str().unwrap(), plain(child))).collect()
        }
        // So that 2.0 equals 2.
        None => match variable["value"].as_f64() {
            Some(real) if variable["value"].is_f64() && real.fract() == 0.0 => (real as i64).into(),
            _ => variable["value"].clone(),
        },
    }
}

/// Checks the values in a `locals` report. `null` demands that the variable is dead.
#[track_caller]
pub fn assert_locals(locals: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        let variable = named(&locals["variables"], name);
        assert_eq!(&plain(variable), value, "{name} on line {}: {variable}", locals["line"]);
        assert_eq!(variable["state"] == "dead", value.is_null(), "{variable}");
        assert!(variable.get("maybe_unassigned").is_none(), "{variable}");
    }
}

/// For a program that a debugger has let go of.
#[track_caller]
pub fn assert_runs_on_and_kill(mut program: Child) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", program.id())).unwrap();
    program.kill().and_then(|()| program.wait()).unwrap();
    assert!(
        status.contains("TracerPid:\t0") && !status.contains("stop") && !status.contains("zombie"),
        "{status}"
    );
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// A one-dimensional `.npy` file, as NumPy's format description has it.
pub fn npy(dtype: &str, data: &[u8]) -> Vec<u8> {
    let length = data.len() / dtype[2..].parse::<usize>().unwrap();
    let header = format!(
        "{:<117}\n",
        format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({length},), }}")
    );
    [b"\x93NUMPY\x01\x00", &118_u16.to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// The header and the elements of a `.npy` file of version 1.
pub fn read_npy(path: &Path) -> (String, Vec<u8>) {
    let file = std::fs::read(path).unwrap();
    let end = 10 + usize::from(u16::from_le_bytes([file[8], file[9]]));
    assert_eq!((&file[..8], end % 64), (&b"\x93NUMPY\x01\x00"[..], 0));
    (String::from_utf8_lossy(&file[10..end]).trim_end().to_owned(), file[end..].to_vec())
}
