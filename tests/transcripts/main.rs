//! The cuda-gdb back end, against recorded MI. warpdbg starts this program in place of cuda-gdb,
//! and [`dialogue`] has the rules by which it answers.
//!
//! With `WARPDBG_RECORD=FOLDER` on a GPU, each test first writes its transcripts there.

mod agent;
#[path = "../control/mod.rs"]
#[allow(dead_code)]
mod control;
mod dialogue;
mod place;
mod player;
mod recorder;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use support::*;

const ON_CPU: bool = false;
/// Names a transcript, and so makes this program the player.
const PLAYED: &str = "WARPDBG_TRANSCRIPT";
/// Names the real cuda-gdb, and so makes this program the recorder.
const RECORDED_GDB: &str = "WARPDBG_RECORDED_GDB";

/// One run of `batch`, as it is recorded and played.
struct Script<'a> {
    has_agent: bool,
    commands: &'a [&'a str],
}

impl Script<'_> {
    fn command(&self, temporary: &Path) -> Command {
        let mut command = warpdbg();
        command.args(source_flags()).args(["batch", "--json", "--cuda-gdb"]);
        command.arg(std::env::current_exe().unwrap());
        command.args((!self.has_agent).then_some("--no-agent"));
        command.args(self.commands.iter().flat_map(|line| ["-e", line]));
        command.env("SHELL", "/bin/sh").env("TMPDIR", temporary);
        command.env_remove("LD_PRELOAD").env_remove("ASAN_OPTIONS");
        command
    }

    fn record(&self, program: &[&str], transcript: &Path) -> Run {
        let temporary = tempfile::tempdir_in(scratch()).unwrap();
        let mut command = self.command(temporary.path());
        command.env(RECORDED_GDB, tool("cuda-gdb")).env("CUDA_MODULE_LOADING", "EAGER");
        let run = Run::of(command.arg("--").args(program));
        recorder::pack(temporary.path(), transcript);
        run
    }

    fn play(&self, transcript: &Path) -> Run {
        let temporary = tempfile::tempdir_in(scratch()).unwrap();
        let run = Run::of(self.command(temporary.path()).arg("/bin/true").env(PLAYED, transcript));
        player::assert_followed(temporary.path());
        run
    }

    /// Plays the stored transcript of a sample. `wrapper` is a program that starts the sample.
    fn on_sample(&self, wrapper: &[&str], sample: &str, flags: &str, arguments: &[&str]) -> Run {
        let mut digest = flate2::Crc::new();
        digest.update(
            format!("{flags} {:?} {:?}", [wrapper, arguments].concat(), self.commands).as_bytes(),
        );
        let name = format!("{}_{:08x}.tar.xz", sample.trim_end_matches(".cu"), digest.sum());
        let Some(folder) = std::env::var_os("WARPDBG_RECORD").map(PathBuf::from) else {
            return self.play(&root().join("tests/fixtures/mi").join(name));
        };
        self.record(&[wrapper, &[&build(sample, flags)], arguments].concat(), &folder.join(&name));
        self.play(&folder.join(name))
    }
}

fn debug(sample: &str, flags: &str, blocks: u32, commands: &[&str]) -> Run {
    Script { has_agent: false, commands }.on_sample(&[], sample, flags, &["x", &blocks.to_string()])
}

fn a_trap_in_a_release_build_stops_at_its_line() {
    let script = Script { has_agent: false, commands: &["run"] };
    let report =
        script.on_sample(&[], "failures.cu", OPTIMISED, &["trap"]).expect_status(1).one("explain");
    assert_eq!(report["cause"], "trap");
    assert_eq!(report["line"], line_of("failures.cu", "__trap()"));
}

fn golden_live_gpu() {
    let shell = Shell::without_toolkit();
    shell.link("player", std::env::current_exe().unwrap());
    golden::check("live", &shell);
    player::assert_followed(shell.folder());
}

fn main() -> ExitCode {
    if let Some(transcript) = std::env::var_os(PLAYED) {
        return player::play(transcript.as_ref());
    }
    if let Some(cuda_gdb) = std::env::var_os(RECORDED_GDB) {
        return recorder::record(cuda_gdb.as_ref());
    }
    let mut trials = control::small_trials(&[]);
    trials.extend(agent::trials());
    trials.extend(trials![&[];
        a_trap_in_a_release_build_stops_at_its_line,
        golden_live_gpu,
        dialogue::reads_come_in_any_order_and_changes_in_theirs,
    ]);
    run_trials(&libtest_mimic::Arguments::from_args(), trials)
}
