//! `check`: looks for the bugs that do not crash, in one launch or in a whole program.
//!
//! On a GPU, `program` runs a program once under a monitor, and `examined`, `order`, `operators` and `coverage` word
//! what that has seen. On the CPU, `simulated` checks all of a program. `findings` and `hazards` serve both.

mod calls;
mod coverage;
mod examined;
mod findings;
mod hazards;
mod operators;
mod order;
mod pipeline_lines;
mod pipelines;
mod program;
mod replay;
mod simulated;

use crate::Diagnoser;
use crate::rerun::{LaunchSetup, Relaunch, site_at};
use findings::FindingWriter;
pub(crate) use replay::FindingReplay;
pub(crate) use simulated::ProgramCheck;
use std::mem::discriminant;
use std::num::NonZeroU64;
use std::rc::Rc;
use std::time::{Duration, Instant};
use warpdbg_source::names::is_named;

use warpdbg_interp::check::{Check, CheckResult, Problem};
use warpdbg_report::{
    CheckReport, CheckedLaunch, Error, Finding, FindingKind, LaunchInfo, Refusal, Result,
};
use warpdbg_report::{UncheckedReason, plural, users_site};
use warpdbg_target::{Debuggee, Focus};

/// Up to this many launches are listed one by one. Beyond that, each kernel's are added up.
const LISTED_LAUNCHES: usize = 32;
/// How long a check goes on after its first finding.
const TIME_AFTER_FINDING: Duration = Duration::from_secs(3);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

/// What to check. By default that is the launch in focus, or else the whole program.
#[derive(Debug, Clone, Default)]
pub struct CheckRequest {
    pub kernel: Option<String>,
    /// The number of a launch, counted from 1 for each kernel.
    pub launch: Option<NonZeroU64>,
}

/// The findings of a program's check so far, without the bugs that earlier launches had too.
#[derive(Default)]
struct ProgramFindings {
    report: CheckReport,
    /// The way to the moments of those findings in `report` that have one.
    replays: Vec<FindingReplay>,
}

impl ProgramFindings {
    fn is_new(&self, new: &Finding) -> bool {
        let bug = |it: &Finding| {
            (
                it.what,
                it.kernel.clone(),
                it.party.site.clone(),
                it.other.as_ref().map(|other| other.site.clone()),
            )
        };
        self.report.findings.iter().all(|known| bug(known) != bug(new))
    }

    /// Keeps only some findings.
    fn retain(&mut self, is_kept: impl Fn(&Finding) -> bool) {
        let mut verdicts = self.report.findings.iter().map(&is_kept);
        self.replays.retain(|_| verdicts.next() == Some(true));
        self.report.findings.retain(is_kept);
    }

    /// Adds a finding. Those that have a moment come first, since `finding N` counts them.
    fn add(&mut self, finding: Finding, replay: Option<FindingReplay>) {
        let index = if replay.is_some() { self.replays.len() } else { self.report.findings.len() };
        self.report.findings.insert(index, finding);
        self.replays.extend(replay);
    }
}

/// Returns the sentence that follows a finding in a program, with a space before it.
fn launch_in_words(launch: &LaunchInfo) -> String {
    format!(" This is launch {}, from {}.", launch.number, users_site(&launch.frames).location())
}

/// Lists a launch, or adds it to its kernel's last entry if there are many.
fn count_launch(report: &mut CheckReport, new: CheckedLaunch) {
    let is_crowded = report.launches.len() >= LISTED_LAUNCHES;
    match report.launches.iter_mut().rfind(|known| is_crowded && known.kernel == new.kernel) {
        Some(sum) => {
            (sum.launch, sum.count) = (None, Some(sum.count.unwrap_or(1) + 1));
            (sum.blocks, sum.checked_blocks) =
                (sum.blocks + new.blocks, sum.checked_blocks + new.checked_blocks);
        }
        None => report.launches.push(new),
    }
}

impl Diagnoser<'_> {
    /// Ends the check of a program. One that has checked no launch is no all-clear.
    fn conclude(
        &self,
        ProgramFindings { mut report, replays }: ProgramFindings,
        request: &CheckRequest,
    ) -> CheckReport {
        if report.launches.is_empty()
            && report.unchecked.is_empty()
            && report.complete
            && report.operator_calls == 0
        {
            let (name, which) = (
                request.kernel.as_deref(),
                if request.launch.is_some() { "such launch" } else { "launch" },
            );
            report.leave_out(
                UncheckedReason::NoLaunch,
                name,
                format!("The program made no {which} of {}.", name.unwrap_or("any kernel")),
            );
        }
        self.state.reruns.borrow_mut().findings = replays;
        report
    }

    /// Runs a check, and leaves the session at the launch with findings, so that they can be
    /// opened.
    pub fn check(&mut self, request: &CheckRequest) -> Result<CheckReport> {
        self.controller.leave_rerun()?;
        let is_chosen = request.kernel.is_some() || request.launch.is_some();
        let is_in_kernel = matches!(self.inspect().focus, Some(Focus::Gpu(_)));
        let found = match self.controller.debuggee() {
            Debuggee::Program(launch) if is_chosen || self.controller.stop().is_none() => {
                match self.controller.target().simulator() {
                    Some(_) => self.check_simulated(&launch.clone(), request)?,
                    None => self.check_program(launch.clone(), request)?,
                }
            }
            _ if !is_in_kernel && self.cpu().is_none() => Err(Refusal::NoKernelInFocus)?,
            _ => {
                self.require_launch(request)?;
                self.check_launch()?
            }
        };
        self.controller.has_failed |= !found.findings.is_empty();
        self.state.has_incomplete_check.update(|before| before || !found.complete);
        Ok(found)
    }

    /// Fails if a request names anything but the one launch that is at hand.
    fn require_launch(&self, request: &CheckRequest) -> Result<()> {
        let kernel = Relaunch::of(self.inspect(), false)?.setup.code.kernel;
        let (symbol, other) =
            (&kernel.symbol, |name| format!("{name} here; this is a launch of {}", kernel.name));
        match (&request.kernel, request.launch) {
            (Some(name), _) if !is_named(symbol, name) => {
                Err(Error::no_such("kernel", other(name)))
            }
            (_, Some(_)) => Err(Refusal::OnlyOneLaunch.into()),
            _ => Ok(()),
        }
    }

    /// Checks the launch in focus.
    ///
    /// From its kernel's entry a launch runs whole, on a copy of its memory. Otherwise each block
    /// runs alone, on memory from the GPU, and whatever depends on other blocks is a gap.
    fn check_launch(&self) -> Result<CheckReport> {
        let launch = match self.state.untwinned.borrow().clone() {
            Some((setup, start)) => Relaunch::of_state(setup.code, setup.grid, start),
            None => Relaunch::of(self.inspect(), true)?,
        };
        let (LaunchSetup { code, grid, .. }, read_page) =
            (launch.setup.clone(), launch.read_page());
        let focus = self.inspect().gpu_focus().ok().filter(|_| launch.whole.is_none());
        let first = focus.map(|id| id.block_rank());
        let (kernel, allocations) = (code.kernel.name.to_string(), launch.allocations());
        let mut report = CheckReport::default();
        report.look_for(FindingKind::IN_LAUNCH);
        report.has_optimised_code = !code.kernel.has_variables();
        if allocations.is_none() {
            report.leave_out(UncheckedReason::UnknownBounds, Some(&kernel), "The sizes of the buffers are not known here, so only accesses to where the GPU has no memory count as overruns.");
        }
        let start = launch.start(first.unwrap_or(launch.blocks().start))?;
        let lines = Box::new(move |address| site_at(&code, address).line.filter(|line| *line != 0));
        let mut check = Check::new(&start, allocations.unwrap_or_default(), lines);

        let (context, blocks) = (self.controller.context(), grid.blocks.volume());
        let (mut end, mut last_news) = (context.options.deadline, Instant::now());
        let mut is_over = |done: u64, has_findings: bool| {
            let now = Instant::now();
            // A user who has set a deadline wants all of the time used.
            if has_findings {
                end.get_or_insert(now + TIME_AFTER_FINDING);
            }
            if now > last_news + PROGRESS_EVERY {
                last_news = now;
                context.progress(format!("checked {done} of {blocks} blocks"));
            }
            end.is_some_and(|end| now >= end) || context.interrupt.is_raised()
        };
        if launch.whole.is_some() {
            check.run((start.clone(), None), Some(&read_page), &mut is_over);
        } else {
            // A block is rerun with the rest of its cluster.
            let (geometry, mut clusters) =
                (start.launch().geometry(), std::collections::HashSet::new());
            let blocks = first.into_iter().chain(launch.blocks());
            for block in blocks.filter(|block| clusters.insert(geometry.cluster_of(*block))) {
                check.run((launch.start(block)?, None), Some(&read_page), &mut is_over);
                if check.has_ended(&mut is_over) {
                    break;
                }
            }
        }
        let is_late = context.options.deadline.is_some_and(|end| Instant::now() >= end);
        context.interrupt.take();

        let writer = FindingWriter::new(self.inspect(), &launch, start)?;
        let mut result = check.result(|stack| writer.line(stack));
        writer.discard_unfounded(&mut result, &mut report);
        writer.tell(&result, &mut report);
        let checked_blocks = result.blocks;
        let covered = CheckedLaunch { kernel, launch: None, blocks, checked_blocks, count: None };
        note_coverage(&mut report, &covered, &result, is_late);
        report.launches.push(covered);
        let mut replays = Vec::new();
        for (finding, found) in report.findings.iter_mut().zip(result.findings) {
            let sides = [found.primary].into_iter().chain(found.other);
            let sides = sides.map(|side| Ok((launch.start(side.thread.block)?, side)));
            let parties = sides.collect::<Result<_>>()?;
            let (setup, first) = (launch.setup.clone(), Vec::new());
            let problem = discriminant(&found.problem);
            let replay = FindingReplay { setup, first, inputs: Rc::default(), parties, problem };
            finding.origin =
                replay.address_origin(self.inspect(), &found.problem).unwrap_or_default();
            replays.push(replay);
        }
        self.state.reruns.borrow_mut().findings = replays;
        Ok(report)
    }
}

/// Says why any blocks of a launch were not checked.
fn note_coverage(report: &mut CheckReport, of: &CheckedLaunch, run: &CheckResult, is_late: bool) {
    let (kernel, missing) = (&*of.kernel, of.blocks.saturating_sub(of.checked_blocks));
    let has_faulted = run
        .findings
        .iter()
        .any(|it| matches!(it.problem, Problem::Fault(_) | Problem::Indirect(..)));
    let since = |why| format!("Not checked: {}, since {why}.", plural(missing, "block"));
    if missing == 0 && !run.has_output && report.complete {
        report.note(format!("{kernel} stores nothing to global memory in this launch."));
    } else if missing > 0 && is_late {
        let summary = "The time ran out. `warpdbg check --timeout` gives more, and `explain --timeout` tells whether the kernel hangs.";
        report.leave_out(UncheckedReason::TimeLimit, Some(kernel), summary);
    } else if missing > 0 && report.complete && has_faulted {
        let summary = since("the launch ends at its fault");
        report.leave_out(UncheckedReason::Fault, Some(kernel), summary);
    } else if missing > 0 && report.complete {
        let summary = since(match run.findings.is_empty() {
            true => "the check was interrupted, or has only one block to run",
            false => "the check has ended after a finding",
        });
        report.leave_out(UncheckedReason::NotChosen, Some(kernel), summary);
    }
}
