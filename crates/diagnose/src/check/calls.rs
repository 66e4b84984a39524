//! Reports the CUDA calls that have failed in a checked program.

use crate::Diagnoser;
use crate::logged::{explain_failure, was_left_undone};
use itertools::Itertools;
use warpdbg_agent::log::{Failure, Subject};
use warpdbg_report::{CheckReport, Diagnosis, Finding, FindingKind, Note, Participant, users_site};
use warpdbg_target::Log;

/// The driver's functions that only answer a question. Programs often expect those to fail.
const QUESTIONS: [&str; 7] = ["Get", "Query", "Can", "Is", "Occupancy", "EnablePeerAccess", "Init"];

/// Returns whether a failed call has left work of the program's undone.
fn is_mistake(log: &Log, failure: &Failure) -> bool {
    match failure.subject {
        // Allocators free their caches and try again, and tuners try shapes that do not fit.
        Some(Subject::Memory(_) | Subject::Launch(_)) => was_left_undone(log, failure, true),
        _ => !QUESTIONS.iter().any(|word| failure.call.contains(word)),
    }
}

impl Diagnoser<'_> {
    /// Adds a finding for each host line whose call has failed, or a note if that may be meant.
    pub(super) fn report_failed_calls(&self, log: &Log, report: &mut CheckReport) {
        report.look_for([FindingKind::ApiError]);
        let failures = log.journal.failures.iter().filter(|failure| !failure.is_kernel_fault());
        let counts = failures.clone().counts_by(|failure| (failure.stack, failure.code));
        for failure in failures.unique_by(|failure| (failure.stack, failure.code)) {
            let Diagnosis { summary, frames, notes, kernel, api, .. } =
                explain_failure(log, failure);
            if !is_mistake(log, failure) {
                report.note(format!("Let pass: {summary}"));
                continue;
            }
            let site = users_site(&frames);
            let party = Participant {
                text: self.inspect().line_text(&site),
                site,
                ..Participant::default()
            };
            let summary = [summary].into_iter().chain(notes.iter().map(Note::to_string)).join(" ");
            let count = counts[&(failure.stack, failure.code)] as u64;
            let finding = Finding::new(FindingKind::ApiError, &kernel.unwrap_or_default(), party);
            report.findings.push(Finding { summary, count, api, ..finding });
        }
    }
}
