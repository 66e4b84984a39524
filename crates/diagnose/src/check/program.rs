//! Chooses which of a program's launches to check, and brings the program to each.

use super::CheckRequest;
use super::scan::{ChosenLaunch, LaunchedKernel, Scan};
use crate::Diagnoser;
use itertools::Itertools;
use tracing::debug;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};
use warpdbg_control::{BreakRequest, StepKind};
use warpdbg_report::{CheckReport, Error, Result, StopReason, UncheckedReason, plural};
use warpdbg_source::names;
use warpdbg_target::{Focus, Launch, Location};

/// The most launches that are checked, since each needs a breakpoint.
const MAX_LAUNCHES: u64 = 32;
const MAX_SUSPECTS: usize = 8;
/// The time that a launch gets, however many others wait.
const LEAST_TIME: Duration = Duration::from_secs(1);

/// The check of a whole program, as far as it has got.
pub(super) struct ProgramCheck {
    pub program: Launch,
    request: CheckRequest,
    pub report: CheckReport,
    /// The launches that the interpreter cannot run.
    pub refused: Vec<ChosenLaunch>,
    end: Instant,
}

/// Chooses a launch by its number, or all launches if they are few, or the first of each kernel.
fn usual_choices(kernels: &[LaunchedKernel], wanted: Option<NonZeroU64>) -> Vec<ChosenLaunch> {
    let are_few = kernels.iter().map(|kernel| kernel.launches).sum::<u64>() <= MAX_LAUNCHES;
    let first = wanted.map_or(1, NonZeroU64::get);
    let last = if wanted.is_none() && are_few { u64::MAX } else { first };
    let chosen =
        kernels.iter().flat_map(|it| (first..=last.min(it.launches)).map(|n| it.choose(n)));
    chosen.take(MAX_LAUNCHES as usize).collect()
}

impl Diagnoser<'_> {
    /// Checks the launch that a request names, or else those that a scan of the program suggests.
    /// If nothing is found, compute-sanitizer gets the launches that could not be rerun.
    pub(super) fn check_program(
        &mut self,
        program: Launch,
        request: &CheckRequest,
    ) -> Result<CheckReport> {
        let ((report, refused, mut of_host), end) = (Default::default(), self.time_limit());
        let mut check = ProgramCheck { program, request: request.clone(), report, refused, end };
        if let (Some(kernel), Some(number)) = (request.kernel.clone(), request.launch) {
            let only = ChosenLaunch { kernel, launch: number.get(), nans: None };
            self.check_each(vec![only], &mut check)?;
        } else {
            let half = end.saturating_duration_since(Instant::now()) / 2;
            let scan = self.scan(check.program.clone(), half, &mut of_host)?;
            check.end = self.time_limit();
            self.check_scan(scan, &mut check)?;
        }
        if check.report.findings.is_empty() && !check.refused.is_empty() {
            self.controller.release(true).unwrap_or_else(|error| debug!(%error, "not released"));
            self.sanitize(&mut check)?;
        }
        // The findings that have a moment come first, since `finding N` counts those.
        check.report.absorb(of_host);
        Ok(check.report)
    }

    /// Checks the launches that gave NaNs and then the usual ones, and says what is left out.
    fn check_scan(&mut self, scan: Scan, check: &mut ProgramCheck) -> Result<()> {
        let request = check.request.clone();
        let (mut kernels, report, wanted) =
            (scan.kernels, &mut check.report, request.kernel.as_deref());
        kernels.retain(|kernel| wanted.is_none_or(|name| names::is_named(&kernel.symbol, name)));
        let name = wanted.unwrap_or("any kernel");
        if kernels.is_empty() && scan.has_seen_all {
            let summary = format!("The program made no launch of {name}.");
            report.leave_out(UncheckedReason::NoLaunch, wanted, summary);
        } else if kernels.is_empty() {
            let summary =
                format!("The scan saw no launch of {name}, but it did not see the whole run.");
            report.leave_out(UncheckedReason::CutShort, wanted, summary);
        }
        let suspect = |kernel: &LaunchedKernel| Some(kernel.choose(kernel.nans?.launch));
        let foreign =
            kernels.extract_if(.., |it| it.is_from_library && wanted.is_none()).collect_vec();
        if let Some(launch) = foreign.iter().find_map(suspect).map(|launch| launch.name()) {
            report.note(format!(
                "After {launch}, a library's kernel, a buffer has more words that look like NaNs."
            ));
        }
        if let count @ 1.. = foreign.len() as u64 {
            let summary = format!("Not checked: {} from libraries.", plural(count, "kernel"));
            report.leave_out(UncheckedReason::Library, None, summary);
        }
        let suspects = kernels.iter().filter_map(suspect).filter(|_| request.launch.is_none());
        let suspects = suspects.take(MAX_SUSPECTS).collect_vec();
        let mut usual = usual_choices(&kernels, request.launch);
        usual.retain(|a| !suspects.iter().any(|b| a.kernel == b.kernel && a.launch == b.launch));
        for choices in [suspects, usual] {
            if check.report.findings.is_empty() && !choices.is_empty() {
                self.check_each(choices, check)?;
            }
        }
        let counts = kernels.iter().map(|kernel| kernel.launches);
        let all = match request.launch {
            Some(number) => counts.filter(|&count| count >= number.get()).count().max(1) as u64,
            None => counts.sum(),
        };
        let left = all.saturating_sub((check.report.launches.len() + check.refused.len()) as u64);
        if left > 0 {
            check.report.leave_out(UncheckedReason::NotChosen, None, format!(
                "Not checked: {left} of the {all} launches. --kernel and --launch choose one, or in the debugger `check KERNEL launch N`."
            ));
        }
        Ok(())
    }

    /// Runs the program once and checks the chosen launches, up to the first with findings.
    fn check_each(&mut self, choices: Vec<ChosenLaunch>, check: &mut ProgramCheck) -> Result<()> {
        let state = self.state;
        self.controller.run_privately(&check.program.clone(), |controller| {
            let mut waiting = Vec::new();
            for choice in choices {
                let entry = BreakRequest::once_at(Location::Function(choice.kernel.clone()));
                let entry = BreakRequest { launch: NonZeroU64::new(choice.launch), ..entry };
                waiting.push((controller.add_breakpoint(entry)?.number, choice));
            }
            controller.run()?;
            while (Diagnoser { controller, state }).check_next(&mut waiting, check)? {
                controller.resume(StepKind::Continue)?;
            }
            Ok(())
        })
    }

    /// Checks the launch at whose breakpoint the program has stopped, and returns whether to go on.
    fn check_next(
        &self,
        waiting: &mut Vec<(u32, ChosenLaunch)>,
        check: &mut ProgramCheck,
    ) -> Result<bool> {
        let is_in_kernel = matches!(self.inspect().focus, Some(Focus::Gpu(_)));
        let hit = self.controller.stop().and_then(|stop| stop.breakpoint).filter(|_| is_in_kernel);
        let Some(index) = waiting.iter().position(|(number, _)| Some(*number) == hit) else {
            let why = match self.stop_reason() {
                None => "the program ended",
                Some(StopReason::Timeout) => "the time ran out",
                Some(StopReason::Interrupt) => "the check was interrupted",
                Some(_) => "the program failed; `explain` says why",
            };
            let summary = format!("Before {} came, {why}.", waiting[0].1.name());
            check.report.leave_out(UncheckedReason::CutShort, None, summary);
            return Ok(false);
        };
        let share = check.end.saturating_duration_since(Instant::now()) / waiting.len() as u32;
        let (_, choice) = waiting.remove(index);
        match self.check_launch(Instant::now() + share.max(LEAST_TIME), self.first_nan(&choice)) {
            Ok(mut report) => {
                report.launches.iter_mut().for_each(|it| it.launch = Some(choice.launch));
                let mut reasons = report.unchecked.iter().map(|unchecked| unchecked.reason);
                check
                    .refused
                    .extend(reasons.contains(&UncheckedReason::Unsupported).then_some(choice));
                check.report.absorb(report);
            }
            Err(Error::Refused(why)) => {
                let name = names::short_name(&choice.kernel);
                let summary = format!("{name} cannot be rerun: {why}.");
                check.report.leave_out(UncheckedReason::NoRerun, Some(&name), summary);
                check.refused.push(choice);
            }
            Err(other) => return Err(other),
        }
        let has_time = Instant::now() < check.end + LEAST_TIME;
        Ok(has_time && !waiting.is_empty() && check.report.findings.is_empty())
    }

    /// Returns the address, in this run, of the first NaN that the scan found after a launch.
    fn first_nan(&self, choice: &ChosenLaunch) -> Option<u64> {
        let (nans, log) = (choice.nans?, self.inspect().log()?);
        let mut all = log.journal.launches.iter().rev();
        let launch =
            all.find(|it| it.number == choice.launch && log.symbol(it) == choice.kernel)?;
        let pointer = launch.arguments.get(nans.offset as usize..)?.first_chunk()?;
        Some(u64::from_le_bytes(*pointer).wrapping_add(nans.distance))
    }
}
