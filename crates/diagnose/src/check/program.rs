//! Chooses which of a program's launches to check, and brings the program to each.

use super::scan::{ChosenLaunch, LaunchedKernel, Scan};
use super::{CheckRequest, Outcome};
use crate::Diagnoser;
use crate::spawn::without_caching;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};
use warpdbg_control::{BreakRequest, StepKind};
use warpdbg_report::{Checked, Error, Result, StopReason, UncheckedReason, plural};
use warpdbg_source::names;
use warpdbg_target::{Focus, Launch, Location};

/// The most launches that are checked, since each needs a breakpoint.
const MAX_LAUNCHES: u64 = 32;
const MAX_SUSPECTS: usize = 8;
/// The time that a launch gets, however many others wait.
const LEAST_TIME: Duration = Duration::from_secs(1);

/// A program's check so far.
struct Search {
    report: Checked,
    /// The launches that the interpreter cannot run.
    refused: Vec<ChosenLaunch>,
    end: Instant,
}

fn choice(kernel: &LaunchedKernel, launch: u64) -> ChosenLaunch {
    ChosenLaunch {
        kernel: kernel.symbol.clone(),
        launch,
        nans: kernel.nans.filter(|nans| nans.launch == launch),
    }
}

/// Chooses all launches if they are few, and else the first of each kernel.
fn usual_choices(kernels: &[LaunchedKernel], wanted: Option<NonZeroU64>) -> Vec<ChosenLaunch> {
    let are_few = kernels.iter().map(|kernel| kernel.launches).sum::<u64>() <= MAX_LAUNCHES;
    let of = |kernel| {
        let last = |kernel: &LaunchedKernel| if are_few { kernel.launches } else { 1 };
        let numbers = wanted
            .map_or(1..=last(kernel), |number| number.get()..=number.get().min(kernel.launches));
        numbers.map(move |number| choice(kernel, number))
    };
    kernels.iter().flat_map(of).take(MAX_LAUNCHES as usize).collect()
}

impl Diagnoser<'_> {
    pub(super) fn check_program(
        &mut self,
        launch: &Launch,
        request: &CheckRequest,
    ) -> Result<Checked> {
        let launch = without_caching(launch);
        let mut search =
            Search { report: Checked::default(), refused: Vec::new(), end: self.time_limit() };
        let mut of_host = Checked::default();
        match (&request.kernel, request.launch) {
            (Some(kernel), Some(number)) => {
                let only =
                    ChosenLaunch { kernel: kernel.clone(), launch: number.get(), nans: None };
                self.check_each(&launch, vec![only], &mut search)?;
            }
            _ => {
                let half = search.end.saturating_duration_since(Instant::now()) / 2;
                let scan = self.scan(&launch, Instant::now() + half, &mut of_host)?;
                search.end = self.time_limit();
                self.check_scanned(&launch, request, scan, &mut search)?;
            }
        }
        if search.report.findings.is_empty() && !search.refused.is_empty() {
            self.controller.release(true).ok();
            self.sanitize(&launch, &search.refused, &mut search.report)?;
        }
        // The findings that have a moment come first, since `finding N` counts those.
        search.report.absorb(of_host);
        Ok(search.report)
    }

    fn check_scanned(
        &mut self,
        launch: &Launch,
        request: &CheckRequest,
        scan: Scan,
        search: &mut Search,
    ) -> Result<()> {
        let (mut kernels, report) = (scan.kernels, &mut search.report);
        kernels.retain(|kernel| {
            request.kernel.as_ref().is_none_or(|name| names::is_named(&kernel.symbol, name))
        });
        if kernels.is_empty() {
            let name = request.kernel.as_deref().unwrap_or("any kernel");
            let (reason, summary) = match scan.has_seen_all {
                true => {
                    (UncheckedReason::NoLaunch, format!("The program made no launch of {name}."))
                }
                false => (
                    UncheckedReason::CutShort,
                    format!("The scan saw no launch of {name}, but it did not see the whole run."),
                ),
            };
            report.leave_out(reason, request.kernel.as_deref(), summary);
        }
        let foreign: Vec<_> =
            kernels.extract_if(.., |it| it.is_from_library && request.kernel.is_none()).collect();
        if let Some((kernel, nans)) = foreign.iter().find_map(|it| Some((it, it.nans?))) {
            report.note(format!(
                "After {}, a library's kernel, a buffer has more words that look like NaNs.",
                choice(kernel, nans.launch).name()
            ));
        }
        if !foreign.is_empty() {
            report.leave_out(
                UncheckedReason::Library,
                None,
                format!("Not checked: {} from libraries.", plural(foreign.len() as u64, "kernel")),
            );
        }
        let suspects =
            kernels.iter().filter_map(|kernel| Some(choice(kernel, kernel.nans?.launch)));
        let suspects: Vec<_> =
            suspects.filter(|_| request.launch.is_none()).take(MAX_SUSPECTS).collect();
        let mut usual = usual_choices(&kernels, request.launch);
        usual.retain(|it| {
            !suspects.iter().any(|known| (&known.kernel, known.launch) == (&it.kernel, it.launch))
        });
        for choices in [suspects, usual] {
            if search.report.findings.is_empty() && !choices.is_empty() {
                self.check_each(launch, choices, search)?;
            }
        }
        let all = match request.launch {
            Some(number) => {
                kernels.iter().filter(|it| it.launches >= number.get()).count().max(1) as u64
            }
            None => kernels.iter().map(|kernel| kernel.launches).sum(),
        };
        let left = all.saturating_sub((search.report.launches.len() + search.refused.len()) as u64);
        if left > 0 {
            search.report.leave_out(UncheckedReason::NotChosen, None, format!(
                "Not checked: {left} of the {all} launches. --kernel and --launch choose one, or in the debugger `check KERNEL launch N`."
            ));
        }
        Ok(())
    }

    /// Runs the program once and checks the chosen launches, up to the first with findings.
    fn check_each(
        &mut self,
        launch: &Launch,
        choices: Vec<ChosenLaunch>,
        search: &mut Search,
    ) -> Result<()> {
        let state = self.state;
        self.controller.run_privately(launch, |controller| {
            let mut waiting = Vec::new();
            for choice in choices {
                let entry = BreakRequest::once_at(Location::Function(choice.kernel.clone()));
                let entry = BreakRequest { launch: NonZeroU64::new(choice.launch), ..entry };
                waiting.push((controller.add_breakpoint(entry)?.number, choice));
            }
            Diagnoser { controller, state }.visit_launches(&mut waiting, search)
        })
    }

    fn visit_launches(
        &mut self,
        waiting: &mut Vec<(u32, ChosenLaunch)>,
        search: &mut Search,
    ) -> Result<()> {
        self.controller.run()?;
        loop {
            let hit = self
                .controller
                .stop()
                .and_then(|stop| stop.breakpoint)
                .filter(|_| matches!(self.inspect().focus, Some(Focus::Gpu(_))));
            let Some(index) = waiting.iter().position(|(number, _)| Some(*number) == hit) else {
                let why = match self.controller.stop().map(|stop| stop.reason) {
                    None => "the program ended",
                    Some(StopReason::Timeout) => "the time ran out",
                    Some(StopReason::Interrupt) => "the check was interrupted",
                    Some(_) => "the program failed; `explain` says why",
                };
                let summary = format!("Before {} came, {why}.", waiting[0].1.name());
                search.report.leave_out(UncheckedReason::CutShort, None, summary);
                return Ok(());
            };
            let share = search.end.saturating_duration_since(Instant::now()) / waiting.len() as u32;
            let (_, choice) = waiting.remove(index);
            match self.check_launch(Instant::now() + share.max(LEAST_TIME), self.first_nan(&choice))
            {
                Ok(Outcome { mut report, lacks_support }) => {
                    report.launches.iter_mut().for_each(|it| it.launch = Some(choice.launch));
                    search.report.absorb(report);
                    search.refused.extend(lacks_support.then_some(choice));
                }
                Err(Error::Refused(why)) => {
                    let name = names::short_name(&choice.kernel);
                    let summary = format!("{name} cannot be rerun: {why}.");
                    search.report.leave_out(UncheckedReason::NoRerun, Some(&name), summary);
                    search.refused.push(choice);
                }
                Err(other) => return Err(other),
            }
            if waiting.is_empty()
                || !search.report.findings.is_empty()
                || Instant::now() >= search.end + LEAST_TIME
            {
                return Ok(());
            }
            self.controller.resume(StepKind::Continue)?;
        }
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
