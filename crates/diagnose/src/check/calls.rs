//! The CUDA calls that have failed while a program was scanned.

use crate::Diagnoser;
use crate::logged::{explain_failure, was_left_undone};
use warpdbg_agent::log::{Failure, Subject};
use warpdbg_report::{Checked, Finding, FindingKind, Note, Party, users_site};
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
    pub(super) fn report_failed_calls(&self, log: &Log, report: &mut Checked) {
        report.look_for([FindingKind::ApiError]);
        let mut seen = Vec::<(&Failure, u64)>::new();
        for failure in log.journal.failures.iter().filter(|failure| !failure.is_kernel_fault()) {
            let is_alike =
                |first: &Failure| (first.stack, first.code) == (failure.stack, failure.code);
            match seen.iter_mut().find(|(first, _)| is_alike(first)) {
                Some((_, count)) => *count += 1,
                None => seen.push((failure, 1)),
            }
        }
        for (failure, count) in seen {
            let diagnosis = explain_failure(log, failure);
            if !is_mistake(log, failure) {
                report.note(format!("Let pass: {}", diagnosis.summary));
                continue;
            }
            let site = users_site(&diagnosis.frames);
            let party = Party { coordinates: None, text: self.inspect().line_text(&site), site };
            let sentences =
                [diagnosis.summary].into_iter().chain(diagnosis.notes.iter().map(Note::to_string));
            report.findings.push(Finding {
                summary: Vec::from_iter(sentences).join(" "),
                count,
                api: diagnosis.api,
                ..Finding::new(FindingKind::ApiError, &diagnosis.kernel.unwrap_or_default(), party)
            });
        }
    }
}
