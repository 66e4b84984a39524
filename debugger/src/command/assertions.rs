//! Keeps track of which `expect` and `diff` commands have run. One that never did has not held.

use super::{Command, Script};
use crate::Session;
use std::sync::Arc;
use warpdbg_report::{Error, Report};

/// One `expect` or `diff`, as it stands in a script. Two with equal text are still distinct.
#[derive(Debug, Clone)]
pub(crate) struct Assertion(Arc<str>);

impl Assertion {
    /// Returns an assertion if the command of this name is one.
    pub fn of(name: &str, line: &str) -> Option<Self> {
        ["expect", "diff"].contains(&name).then(|| Self(line.into()))
    }
}

/// The assertions that a session has been given, in order, each with whether it has run.
#[derive(Default)]
pub(crate) struct Assertions(Vec<(Assertion, bool)>);

impl Assertions {
    /// Adds the assertions that a command is or holds. With `is_running`, the command runs now.
    pub fn add(&mut self, command: &Command, is_running: bool) {
        // A `commands` list only stores the assertions in it.
        let has_run = is_running && command.name != "commands";
        for assertion in &command.assertions {
            match self.0.iter_mut().find(|(known, _)| Arc::ptr_eq(&known.0, &assertion.0)) {
                Some((_, ran_before)) => *ran_before |= has_run,
                None => self.0.push((assertion.clone(), has_run)),
            }
        }
    }
}

impl Session {
    /// Takes note of a script's assertions before it starts, in case it ends before it gets to them.
    pub fn await_assertions(&mut self, script: &Script) {
        script.lines.iter().for_each(|line| self.commands.assertions.add(&line.command, false));
    }

    /// Reports each assertion that has never run, and counts it as failed. Call it at the end.
    pub fn fail_unreached_assertions(&mut self) {
        let all = std::mem::take(&mut self.commands.assertions.0);
        for (Assertion(line), _) in all.into_iter().filter(|(_, has_run)| !has_run) {
            self.control.has_failed = true;
            self.context().report(Report::error(&Error::NeverRan(line.to_string())));
        }
    }
}
