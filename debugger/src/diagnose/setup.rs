//! Failed calls before the first launch. The runtime refuses some without asking the driver, so the
//! agent cannot see them. cuda-gdb can, by stopping the host, which is safe while no kernel has run.

use crate::report::{Cause, Diagnosis};
use crate::target::gdb::{self, Halt};
use crate::{Focus, Result, Session};

/// A program that fails calls in a loop is not stopped for ever.
const MAX_FAILURES: usize = 100;

impl Session {
    /// Whether cuda-gdb watches the calls only until the first launch.
    pub(crate) fn is_watching_setup(&self) -> bool {
        self.agent.is_some() && self.evidence.watch_calls && self.breakpoints.catch_api_errors
    }

    pub(crate) fn stop_watching_setup(&mut self) -> Result<()> {
        self.gdb.iter().try_for_each(|gdb| self.evidence.calls.delete_breakpoints(gdb))?;
        self.catch_api_errors(false)
    }

    /// Keeps a failed call that the program may yet survive. Says whether it was one.
    pub(crate) fn keep_setup_failure(&mut self, halt: &Halt) -> Result<bool> {
        let gdb::Cause::ApiError(message) = &halt.cause else { return Ok(false) };
        if !self.is_watching_setup() {
            return Ok(false);
        }
        if message.contains("Runtime API") {
            self.focus = Some(Focus::Host(halt.host_thread));
            let found = self.explain_api_error()?;
            self.evidence.setup_failures.push(found);
        }
        if self.evidence.setup_failures.len() == MAX_FAILURES {
            self.stop_watching_setup()?;
        }
        Ok(true)
    }

    /// For a run that the agent's log does not explain.
    pub(super) fn add_setup_failures(&self, found: &mut Diagnosis) {
        let failures = &self.evidence.setup_failures;
        match (found.cause, failures.last()) {
            (Cause::ExitStatus, Some(last)) if self.is_watching_setup() => *found = last.clone(),
            (Cause::None | Cause::ExitStatus | Cause::HostSignal, _) => {
                for failure in failures.iter().rev().take(super::logged::SHOWN_NOTES) {
                    let note = super::logged::survived(failure);
                    // The agent has told of those that reached the driver, perhaps in other words.
                    let start = note.split(" returned ").next().unwrap_or_default();
                    if !found.notes.iter().any(|known| known.starts_with(start)) {
                        found.notes.insert(0, note);
                    }
                }
            }
            _ => {}
        }
    }
}
