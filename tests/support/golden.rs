//! Golden files: warpdbg's own output, kept so that any change in what users see shows in a diff.
//!
//! They pin behaviour across a refactoring, and are no independent truth: the other tests show that
//! the answers are right. `UPDATE_GOLDEN=1` rewrites them.
//!
//! `tests/golden/NAME.cases` lists shell lines, each after `$ `, with the debugger's commands for it
//! after `> `. The text goes to `NAME.txt`. A line whose subcommand takes `--json` runs once more,
//! for `NAME.jsonl`. `$SOURCES` holds the `--source-dir` flags, and `$F` is the folder of fixtures.

use super::shell::Shell;
use super::{Run, root};
use regex::Regex;
use std::path::PathBuf;
use std::sync::LazyLock;

const SETUP: &str =
    "F=tests/fixtures; SOURCES='--source-dir=kernels/samples --source-dir=tests/kernels'";

static SUBCOMMAND: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("warpdbg (batch|check|compare|explain|kernel|ranges)").unwrap());

/// What differs between runs or machines, and what stands for it.
static VOLATILE: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        (r"(?m)^.*this machine has no NVIDIA GPU.*\n", ""),
        (r"/\.tmp\w{6}", "/TEMPORARY"),
        (r"([Pp]rocess|pid\W?) ?\d+", "$1 PID"),
        (r"\b\d+(\.\d+)? (ms|s|seconds?)\b", "TIME"),
    ]
    .map(|(pattern, steady)| (Regex::new(pattern).unwrap(), steady))
});

/// The addresses of a program that runs on this machine, and not of one in a fixture.
static HOST_ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new("0x[0-9a-f]{6,}").unwrap());

pub fn path(name: &str) -> PathBuf {
    root().join("tests/golden").join(name)
}

/// Runs the cases of one file in order, and compares their text and JSON with the golden files.
pub fn check(name: &str, shell: &Shell) {
    let cases = std::fs::read_to_string(path(&format!("{name}.cases"))).unwrap();
    let (mut text, mut json) = (String::new(), String::new());
    for case in cases.split("\n$ ").skip(1) {
        let line = case.lines().next().unwrap();
        let commands = Vec::from_iter(case.lines().filter_map(|line| line.strip_prefix("> ")));
        text += &run_case(shell, line, &commands, "2>&1");
        if SUBCOMMAND.is_match(line) && !line.contains("--csv") {
            json += &run_case(shell, line, &commands, "--json");
        }
    }
    if name == "host" {
        [text, json] = [text, json].map(|output| HOST_ADDRESS.replace_all(&output, "0x…").into());
    }
    compare(shell, &[(&format!("{name}.txt"), text), (&format!("{name}.jsonl"), json)]);
}

/// Returns a shell line, its output and its exit status. Each command is echoed before its answer.
fn run_case(shell: &Shell, line: &str, commands: &[&str], format: &str) -> String {
    let full_line = SUBCOMMAND.replace(line, format!("$0 $$SOURCES \"$$@\" {format}"));
    let merge = if format == "--json" { "" } else { "exec 2>&1" };
    let mut process = shell.command(&format!("{merge}\n{SETUP}\n{full_line}"));
    for command in commands {
        process.args(["-e", &format!("echo > {command}"), "-e", command]);
    }
    let run = Run::of(&mut process);
    let mut output = format!("$ {line}\n");
    for line in run.stdout.lines() {
        let echo = line.strip_prefix(r#"{"kind":"message","message":"> "#);
        output +=
            &echo.map_or(format!("{line}\n"), |echo| format!("> {}\n", &echo[..echo.len() - 2]));
    }
    output + &format!("[status {}]\n\n", run.status)
}

/// Compares each output with the golden file of its name, once paths and times are redacted.
pub fn compare(shell: &Shell, outputs: &[(&str, String)]) {
    let mut differences = String::new();
    for (name, output) in outputs {
        let mut output = output.clone();
        for folder in [shell.folder(), &root(), &root().canonicalize().unwrap()] {
            output = output.replace(&format!("{}/", folder.display()), "");
        }
        for (pattern, steady) in &*VOLATILE {
            output = pattern.replace_all(&output, *steady).into();
        }
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            std::fs::write(path(name), output).unwrap();
        } else if std::fs::read_to_string(path(name)).ok().as_ref() != Some(&output) {
            std::fs::write(shell.folder().join(name), output).unwrap();
            let diff = format!("diff -U1 -F '^[$]' tests/golden/{name} {name} 2>&1");
            differences += &Run::of(&mut shell.command(&diff)).stdout;
        }
    }
    assert!(differences.is_empty(), "UPDATE_GOLDEN=1 accepts these changes:\n{differences}");
}
