//! Failed calls before the first launch. The runtime refuses some without asking the driver, so the
//! agent cannot see them. cuda-gdb can, by stopping the host, which is safe while no kernel has
//! run.

use crate::Diagnostics;
use crate::investigator::Investigator;
use crate::logged::{SHOWN_NOTES, failed_call};
use warpdbg_control::Controller;
use warpdbg_report::{Cause, Diagnosis, FailedCall, Note, Result};
use warpdbg_target::{Focus, Halt, HaltReason};

/// A program that fails calls in a loop is not stopped for ever.
const MAX_FAILURES: usize = 100;

impl Diagnostics {
    pub(crate) fn stop_watching_setup(&self, controller: &mut Controller) -> Result<()> {
        if let Some(program) = controller.target().program() {
            self.evidence.borrow_mut().calls.delete_breakpoints(program)?;
        }
        controller.catch_api_errors(false)
    }

    /// Keeps a failed call that the program may yet survive, and returns whether it was one.
    pub(crate) fn keep_failure(&self, controller: &mut Controller, halt: &Halt) -> Result<bool> {
        let HaltReason::ApiError(message) = &halt.reason else { return Ok(false) };
        if !controller.is_watching_setup() {
            return Ok(false);
        }
        if message.contains("Runtime API") {
            let mut investigator = Investigator::new(controller, self);
            investigator.inspector.focus = Some(Focus::Host(halt.host_thread));
            let failure = investigator.explain_api_error()?;
            self.evidence.borrow_mut().setup_failures.push(failure);
        }
        if self.evidence.borrow().setup_failures.len() == MAX_FAILURES {
            self.stop_watching_setup(controller)?;
        }
        Ok(true)
    }
}

impl Investigator<'_> {
    /// Adds the failed calls before the first launch to a diagnosis that the log does not explain.
    pub(crate) fn add_setup_failures(&self, report: &mut Diagnosis) {
        let failures = &self.state.evidence.borrow().setup_failures;
        let was_fatal = report.cause == Cause::ExitStatus && self.controller.is_watching_setup();
        if let Some(last) = failures.last().filter(|_| was_fatal) {
            *report = last.clone();
        } else if matches!(report.cause, Cause::None | Cause::ExitStatus | Cause::HostSignal) {
            for new in failures.iter().rev().take(SHOWN_NOTES).filter_map(failed_call) {
                // The agent has told of those that reached the driver, perhaps by another error.
                let is_same =
                    |it: &FailedCall| it.failure.call == new.failure.call && it.at == new.at;
                if !report.notes.iter().any(|it| matches!(it, Note::Survived(it) if is_same(it))) {
                    report.notes.insert(0, Note::Survived(new));
                }
            }
        }
    }
}
