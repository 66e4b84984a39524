//! Failed calls before the first launch. The runtime refuses some without asking the driver, so the
//! agent cannot see them. cuda-gdb can, by stopping the host, which is safe while no kernel has run.

use super::Investigator;
use crate::report::{Cause, Diagnosis};
use crate::target::{Halt, HaltReason};
use crate::{Focus, Result, Session};

/// A program that fails calls in a loop is not stopped for ever.
const MAX_FAILURES: usize = 100;

pub(super) fn stop_watching(session: &mut Session) -> Result<()> {
    if let Some(gdb) = session.backend.gdb() {
        session.evidence.calls.delete_breakpoints(gdb)?;
    }
    session.catch_api_errors(false)
}

/// Keeps a failed call that the program may yet survive. Says whether it was one.
pub(super) fn keep_failure(session: &mut Session, halt: &Halt) -> Result<bool> {
    let HaltReason::ApiError(message) = &halt.reason else { return Ok(false) };
    if !session.is_watching_setup() {
        return Ok(false);
    }
    if message.contains("Runtime API") {
        session.focus = Some(Focus::Host(halt.host_thread));
        let found = Investigator::new(session).explain_api_error()?;
        session.evidence.setup_failures.push(found);
    }
    if session.evidence.setup_failures.len() == MAX_FAILURES {
        stop_watching(session)?;
    }
    Ok(true)
}

impl Investigator<'_> {
    /// For a run that the agent's log does not explain.
    pub(super) fn add_setup_failures(&self, found: &mut Diagnosis) {
        let failures = &self.evidence.setup_failures;
        match (found.cause, failures.last()) {
            (Cause::ExitStatus, Some(last)) if self.session.is_watching_setup() => {
                *found = last.clone()
            }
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
