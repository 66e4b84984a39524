//! The cuda-gdb back end, against recorded MI. This program plays cuda-gdb: it demands the recorded
//! commands in their order, and gives the recorded answers.
//!
//! With `WARPDBG_RECORD=FOLDER` on a GPU, it writes the transcripts there instead.

#[path = "../control/mod.rs"]
#[allow(dead_code)]
mod control;
mod player;
mod recorder;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use support::needs::{OPTIMISED, run_trials, scratch};
use support::{Run, line_of, root, source_flags, warpdbg};

const ON_CPU: bool = false;
const PLAYED: &str = "WARPDBG_TRANSCRIPT";

fn batch(temporary: &Path, commands: &[&str]) -> Command {
    let mut command = warpdbg();
    command
        .args(source_flags())
        .args(["batch", "--json", "--no-agent"])
        .envs([("SHELL", "/bin/sh".as_ref()), ("TMPDIR", temporary)]);
    command.args(commands.iter().flat_map(|line| ["-e", line]));
    command
}

fn transcribed(sample: &str, flags: &str, arguments: &[&str], commands: &[&str]) -> Run {
    let mut digest = flate2::Crc::new();
    digest.update(format!("{flags} {arguments:?} {commands:?}").as_bytes());
    let name = format!("{}_{:08x}.tar.xz", sample.trim_end_matches(".cu"), digest.sum());
    let temporary = tempfile::tempdir_in(scratch()).unwrap();
    let mut command = batch(temporary.path(), commands);
    if let Some(folder) = std::env::var_os("WARPDBG_RECORD").map(PathBuf::from) {
        command.arg(support::needs::build(sample, flags)).args(arguments);
        return recorder::record(command, temporary.path(), &folder.join(name));
    }
    command.arg("--cuda-gdb").arg(std::env::current_exe().unwrap()).arg("/bin/true");
    Run::of(command.env(PLAYED, root().join("tests/fixtures/mi").join(name)))
}

fn debug(sample: &str, flags: &str, blocks: u32, commands: &[&str]) -> Run {
    transcribed(sample, flags, &["x", &blocks.to_string()], commands)
}

fn a_trap_in_a_release_build_stops_at_its_line() {
    let found =
        transcribed("failures.cu", OPTIMISED, &["trap"], &["run"]).expect_status(1).one("explain");
    assert_eq!(
        (&found["cause"], &found["line"]),
        (&Value::from("trap"), &line_of("failures.cu", "__trap()").into())
    );
}

fn golden_live_gpu() {
    let shell = support::shell::Shell::without_toolkit();
    shell.link("player", std::env::current_exe().unwrap());
    support::golden::check("live", &shell);
}

fn main() -> ExitCode {
    if let Some(transcript) = std::env::var_os(PLAYED) {
        return player::play(transcript.as_ref());
    }
    let mut trials = control::small_trials(&[]);
    trials.extend(trials![&[]; a_trap_in_a_release_build_stops_at_its_line, golden_live_gpu]);
    run_trials(&libtest_mimic::Arguments::from_args(), trials)
}
