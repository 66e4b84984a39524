//! The agent must not change what a program does, and its log must be true. These tests use a driver
//! that keeps the documented rules, and the same program without the agent, as their references.

mod child_kernels;
mod journal;
mod loading;
mod waits;

use crate::support::*;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use warpdbg_agent::log::Journal;
use warpdbg_agent::protocol::{FOLDER_VARIABLE, LOG_EXTENSION};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let groups = [child_kernels::trials(), journal::trials(), loading::trials(), waits::trials()];
    groups.into_iter().flatten().collect()
}

/// Compiles a C file to a path in these tests' own folder, and returns that.
fn compile(name: &str, output: &str, flags: &[&str]) -> String {
    compile_c(name, &format!("strict/{output}"), flags)
}

static DRIVER: LazyLock<String> =
    LazyLock::new(|| compile("strict_driver.c", "libcuda.so.1", DRIVER_FLAGS));
static CLIENT: LazyLock<String> =
    LazyLock::new(|| compile("strict_client.c", "client", &[&DRIVER]));

fn client_line(mark: &str) -> u64 {
    line_of("strict_client.c", mark)
}

/// Runs a command with the agent and no debugger. It must succeed. Returns its log too, if it has one.
fn with_agent(command: &mut Command) -> (Run, Option<Journal>) {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("agent.so");
    std::fs::write(&library, warpdbg_agent::LIBRARY).unwrap();
    let run = succeed(command.env("LD_PRELOAD", library).env(FOLDER_VARIABLE, folder.path()));
    let is_log =
        |path: &PathBuf| path.extension().is_some_and(|extension| extension == LOG_EXTENSION);
    let log = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).find(is_log);
    (run, log.map(|path| Journal::read(&std::fs::read(path).unwrap()).unwrap()))
}

fn journal_of(way: &str) -> Journal {
    with_agent(Command::new(&*CLIENT).arg(way)).1.unwrap()
}

/// The symbol and the number of each launch.
fn launches(journal: &Journal) -> Vec<(&str, u64)> {
    journal
        .launches
        .iter()
        .map(|launch| (&*journal.kernels[&launch.kernel].symbol, launch.number))
        .collect()
}
