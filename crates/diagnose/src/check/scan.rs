//! Runs a program once with no debugger, to learn its launches and which of them give NaNs.

use crate::Diagnoser;
use crate::logged::{explain_failure, was_left_undone};
use crate::spawn::run_quietly;
use itertools::Itertools;
use std::fs::File;
use warpdbg_agent::log::{Failure, Kernel, Subject};
use warpdbg_report::{Diagnosis, Finding, FindingKind, Note, Participant, users_site};

use std::io::{Seek, Write};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use warpdbg_agent::protocol::SCAN_VARIABLE;
use warpdbg_report::{CheckReport, Error, Refusal, Result, UncheckedReason};
use warpdbg_source::names;
use warpdbg_target::{Agent, Launch, Log, NewNans};

/// How long the program runs on after the first NaN, whose kernel may be innocent.
const GRACE: Duration = Duration::from_secs(1);
/// The libraries whose kernels come without PTX.
const LIBRARIES: [&str; 9] =
    ["torch", "cublas", "cudnn", "nccl", "cufft", "cusparse", "cusolver", "curand", "cutensor"];

/// Parts of those libraries' symbols, for launches from Python, which have no native stack.
const LIBRARY_SYMBOLS: [&str; 8] =
    ["_ZN2at", "_ZN3c10", "cublas", "cudnn", "nccl", "nvjet_", "_xmma_", "ampere_"];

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

/// One launch to check.
#[derive(Debug, Clone)]
pub(super) struct ChosenLaunch {
    /// The kernel's symbol, or the name that the user gave.
    pub kernel: String,
    pub launch: u64,
    pub nans: Option<NewNans>,
}

/// A kernel that the scanned program has launched.
pub(super) struct LaunchedKernel {
    pub symbol: String,
    pub launches: u64,
    pub is_from_library: bool,
    /// The NaNs that appeared after the first launch that gave any.
    pub nans: Option<NewNans>,
}

/// What one run of a program has shown of its launches.
pub(super) struct Scan {
    /// The kernels, led by those that gave NaNs in the order in which they did.
    pub kernels: Vec<LaunchedKernel>,
    /// Whether the program came to its end by itself, with every launch logged.
    pub has_seen_all: bool,
}

impl LaunchedKernel {
    pub fn choose(&self, launch: u64) -> ChosenLaunch {
        let nans = self.nans.filter(|nans| nans.launch == launch);
        ChosenLaunch { kernel: self.symbol.clone(), launch, nans }
    }
}

impl ChosenLaunch {
    pub fn name(&self) -> String {
        format!("launch {} of {}", self.launch, names::short_name(&self.kernel))
    }
}

fn kernels(log: &Log, nans: &[NewNans]) -> Vec<LaunchedKernel> {
    let is_library = |path: &std::path::PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        LIBRARIES.iter().any(|library| name.starts_with(&format!("lib{library}")))
    };
    let mut all: Vec<_> = log.journal.kernels.values().filter(|it| it.launches > 0).collect();
    all.sort_by_key(|kernel| {
        nans.iter().position(|it| it.kernel == kernel.number).unwrap_or(usize::MAX)
    });
    let describe = |kernel: &Kernel| {
        let launch = log.journal.launches.iter().find(|it| it.kernel == kernel.number);
        let objects = launch.map(|launch| log.objects(launch.stack)).unwrap_or_default();
        let made = nans.iter().filter(|it| it.kernel == kernel.number);
        let first = made.clone().next().map(|it| it.launch);
        let nans = made.filter(|it| Some(it.launch) == first).max_by_key(|it| it.count).copied();
        let (symbol, launches) = (kernel.symbol.clone(), kernel.launches);
        let is_from_library =
            objects.iter().any(is_library) || LIBRARY_SYMBOLS.iter().any(|it| symbol.contains(it));
        LaunchedKernel { symbol, launches, is_from_library, nans }
    };
    all.into_iter().map(describe).collect()
}

/// Returns two handles on one empty line. A program's reading of one moves the other too.
fn shared_input() -> std::io::Result<[File; 2]> {
    let mut file = tempfile::tempfile()?;
    file.write_all(b"\n").and_then(|()| file.rewind())?;
    Ok([file.try_clone()?, file])
}

/// Says how the scanned program has ended, unless that was well. `None` means that we ended it.
fn note_ending(status: Option<ExitStatus>, has_faulted: bool, report: &mut CheckReport) {
    let summary = match status {
        _ if has_faulted => "A kernel has faulted; `explain` says why.".to_owned(),
        None => {
            "The program was not run to its end, so its later launches are not known.".to_owned()
        }
        Some(status) if status.success() => return,
        Some(status) if status.code().is_some() => {
            return report.note(format!("The program itself has failed ({status})."));
        }
        Some(status) => format!("The program ended early ({status}); `explain` says why."),
    };
    report.leave_out(UncheckedReason::CutShort, None, summary);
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

    /// Runs a program under the agent for a time. Its failed calls and all gaps go into `report`.
    pub(super) fn scan(
        &self,
        mut launch: Launch,
        time: Duration,
        report: &mut CheckReport,
    ) -> Result<Scan> {
        let mut end = Instant::now() + time;
        let context = self.controller.context();
        let agent = Agent::install(&launch, &context.options, |why| context.warn_once(why))?;
        let agent = agent.ok_or(Refusal::NoAgent)?;

        agent.add_to(&mut launch);
        launch.environment.push((SCAN_VARIABLE.to_owned(), Some("1".to_owned())));
        context.progress("running the program, and scanning its buffers");
        let has_nans = |pid: &u32| !agent.new_nans(*pid).is_empty();
        let [mut input, stdin] =
            shared_input().map_err(Error::file("write", std::env::temp_dir()))?;
        let status = run_quietly(&launch, stdin.into(), &context.interrupt, || {
            if agent.processes().iter().any(has_nans) {
                end = end.min(Instant::now() + GRACE);
            }
            Instant::now() >= end
        })?;
        let (mut all, mut has_faulted, mut has_hidden_launches) = (Vec::new(), false, false);
        for pid in agent.processes() {
            let Some(log) = agent.log(pid)? else { continue };
            self.report_failed_calls(&log, report);
            has_faulted |= log.journal.failures.iter().any(|failure| failure.is_kernel_fault());
            if log.journal.uses_streams() {
                let summary = "The program uses streams or asynchronous copies, and races between those, its launches and the host are not checked.";
                report.leave_out(UncheckedReason::Streams, None, summary);
            }
            if let Some(graph) = &log.journal.hidden_launches {
                has_hidden_launches = true;
                let at = log.caller(graph.stack).location();
                let summary = format!(
                    "The graph that is launched at {at} has conditional nodes, and its kernels are not checked."
                );
                report.leave_out(UncheckedReason::ConditionalGraph, None, summary);
            }
            if log.journal.process.is_incomplete {
                has_hidden_launches = true;
                let summary = "The agent could not write its log to the end, so later launches are not known.";
                report.leave_out(UncheckedReason::CutShort, None, summary);
            }
            let launched = kernels(&log, &agent.new_nans(pid));
            all.extend((!launched.is_empty()).then(|| (!has_nans(&pid), launched)));
        }
        note_ending(status, has_faulted, report);
        let wants_input = input.stream_position().is_ok_and(|position| position > 0);
        if wants_input {
            let summary = "The program reads its standard input, and the scan for its launches gave it none. --kernel and --launch need no scan.";
            report.leave_out(UncheckedReason::Input, None, summary);
        }
        if all.len() > 1 {
            let summary =
                format!("{} processes launch kernels, and only one is checked.", all.len());
            report.leave_out(UncheckedReason::OtherProcesses, None, summary);
        }
        let (_, kernels) =
            all.into_iter().min_by_key(|(is_clean, _)| *is_clean).unwrap_or_default();
        let has_exited = status.is_some_and(|status| status.code().is_some());
        Ok(Scan { kernels, has_seen_all: has_exited && !has_hidden_launches && !wants_input })
    }
}
