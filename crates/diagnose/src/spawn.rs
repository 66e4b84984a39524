//! Runs a program with no debugger, until it ends or must be stopped.

use std::process::{Child, Command, ExitStatus};
use std::time::Instant;
use warpdbg_report::{Error, Result};
use warpdbg_target::{DUMP_PATIENCE, Interrupt, Options, POLL};

/// Starts a command, and calls `poll` at short intervals until it has ended.
fn supervise(command: &mut Command, mut poll: impl FnMut(&mut Child)) -> Result<ExitStatus> {
    let mut child = command.spawn().map_err(Error::file("start", command.get_program()))?;
    loop {
        match child.try_wait().map_err(Error::file("wait for", command.get_program()))? {
            Some(status) => return Ok(status),
            None => poll(&mut child),
        }
        std::thread::sleep(POLL);
    }
}

/// Runs a program with its output on our standard error, and returns its status and whether it had
/// to be stopped. At the deadline or an interrupt, `ask_to_end` may ask it to end by itself, which
/// gives it more time. Otherwise, or at a second interrupt, it is killed.
pub(crate) fn run_program(
    command: &mut Command,
    options: &Options,
    interrupt: &Interrupt,
    ask_to_end: impl Fn() -> bool,
) -> Result<(ExitStatus, bool)> {
    let mut kill_at = None;
    let status = supervise(command.stdout(std::io::stderr()), |child| {
        let (now, is_first) = (Instant::now(), kill_at.is_none());
        if interrupt.take() || (is_first && options.deadline.is_some_and(|end| now >= end)) {
            kill_at = Some(if is_first && ask_to_end() { now + DUMP_PATIENCE } else { now });
        }
        if kill_at.is_some_and(|at| now >= at) {
            child.kill().ok();
        }
    })?;
    Ok((status, kill_at.is_some()))
}
