//! Checks a whole program on the CPU: every launch as it comes, and the order among them.

use super::findings::FindingWriter;
use super::{CheckRequest, FindingReplay, PROGRESS_EVERY, TIME_AFTER_FINDING, note_coverage};
use crate::Diagnoser;
use crate::rerun::{Relaunch, site_at};
use std::time::Instant;
use warpdbg_control::Controller;
use warpdbg_interp::check::{Check, CheckResult, Location, Problem};
use warpdbg_interp::{FaultKind, State};
use warpdbg_report::{CheckReport, CheckedLaunch, Exit, Finding, FindingKind, Participant, Result};
use warpdbg_report::{StopReason, UncheckedReason, WrongState, users_site};
use warpdbg_runtime::{BlindSpot, Reach};
use warpdbg_source::names;
use warpdbg_target::{Launch, PendingLaunch, Simulator};

/// Up to this many launches are listed one by one. Beyond that, each kernel's are added up.
const LISTED_LAUNCHES: usize = 32;

/// The check of a program, while that runs.
pub(crate) struct ProgramCheck {
    request: CheckRequest,
    report: CheckReport,
    /// The way to the moments of each finding in `report`.
    replays: Vec<FindingReplay>,
    last_news: Instant,
}

/// Returns whether two findings are the same bug, in whichever launches.
fn is_same_bug(a: &Finding, b: &Finding) -> bool {
    let other = |finding: &Finding| finding.other.as_ref().map(|other| other.site.clone());
    (a.what, &a.kernel, &a.party.site, other(a)) == (b.what, &b.kernel, &b.party.site, other(b))
}

impl ProgramCheck {
    /// Checks the launch that the program waits for, and ends it. A launch that is not chosen, or
    /// whose check is cut short, is left for run control.
    pub fn check_launch(
        &mut self,
        controller: &Controller,
        simulator: &dyn Simulator,
    ) -> Result<()> {
        let mut pending = simulator.pending_launch(Reach::Likely)?;
        let (kernel, number) = (pending.code.kernel.clone(), pending.number);
        if self.request.kernel.as_ref().is_some_and(|name| !names::is_named(&kernel.symbol, name))
            || self.request.launch.is_some_and(|wanted| wanted.get() != number)
        {
            return Ok(());
        }
        let (mut check, mut end) = self.run(controller, &pending);
        // Any finding may come of an access to host memory that the launch has not been given.
        if !pending.has_all_memory && !check.result(<[u64]>::to_vec).findings.is_empty() {
            simulator.widen_reach();
            pending = simulator.pending_launch(Reach::Everything)?;
            (check, end) = self.run(controller, &pending);
        }
        self.take_in(controller, simulator, pending, &check)?;
        let is_unsupported =
            end.fault().is_some_and(|it| matches!(it.kind, FaultKind::Unsupported(_)));
        if end.is_finished() || (end.fault().is_some() && !is_unsupported) {
            let output = end.take_output();
            simulator.finish_launch(end, output, Some(check.take_footprint()));
        }
        Ok(())
    }

    /// Runs a launch under a check, and returns that with the state that it ends in.
    fn run(&mut self, controller: &Controller, launch: &PendingLaunch) -> (Check, State) {
        let (context, code, blocks) =
            (controller.context(), launch.code.clone(), launch.grid.blocks.volume());
        let lines = Box::new(move |address| site_at(&code, address).line.filter(|line| *line != 0));
        let mut check = Check::new(&launch.start, Vec::new(), lines);
        check.follow_program(launch.unset.clone());
        let mut last_block = (0, Instant::now());
        let mut is_over = |done: u64, has_findings: bool| {
            let (now, name, number) = (Instant::now(), &launch.code.kernel.name, launch.number);
            if now > self.last_news + PROGRESS_EVERY {
                self.last_news = now;
                context.progress(format!(
                    "checked {done} of {blocks} blocks of {name}, launch {number}"
                ));
            }
            if done > last_block.0 || !has_findings {
                last_block = (done, now);
            }
            // A bad access is passed over, and a loop that depends on it may then never end.
            let is_stuck = now > last_block.1 + TIME_AFTER_FINDING;
            is_stuck
                || (has_findings && !launch.has_all_memory)
                || context.interrupt.is_raised()
                || controller.deadline.is_some_and(|deadline| now >= deadline)
        };
        is_over(0, false);
        let end = check.run((launch.start.clone(), None), None, &mut is_over);
        (check, end)
    }

    /// Adds the result of one launch to the report, without the bugs that earlier launches had too.
    fn take_in(
        &mut self,
        controller: &Controller,
        simulator: &dyn Simulator,
        pending: PendingLaunch,
        check: &Check,
    ) -> Result<()> {
        let PendingLaunch { code, grid, number, start, .. } = pending;
        let (mut report, mut result) = (CheckReport::default(), check.result(<[u64]>::to_vec));
        let (kernel, blocks) = (code.kernel.name.to_string(), grid.blocks.volume());
        report.has_optimised_code = !code.kernel.has_variables();
        let launch = Relaunch::of_state(code, grid, start.clone());
        let CheckResult { findings, remarks, gaps, .. } = &result;
        if !(findings.is_empty() && remarks.is_empty() && gaps.is_empty()) {
            let writer = FindingWriter::new(controller.inspect(), &launch, start.clone())?;
            result = check.result(|stack| writer.line(stack));
            writer.tell(&result, &mut report);
        }
        let covered = CheckedLaunch {
            kernel,
            launch: Some(number),
            blocks,
            checked_blocks: result.blocks,
            count: None,
        };
        let is_late = controller.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        // Among many launches, one that stores nothing is common.
        result.has_output |= number > 1;
        note_coverage(&mut report, &covered, &result, is_late);
        for (mut finding, found) in
            std::mem::take(&mut report.findings).into_iter().zip(result.findings)
        {
            if self.report.findings.iter().any(|known| is_same_bug(known, &finding)) {
                continue;
            }
            finding.party.launch = simulator.describe_launch();
            if let Problem::Unwritten(Location { address, region: Some(region), .. }) =
                &found.problem
                && warpdbg_runtime::is_device_address(*address)
            {
                finding.summary += &format!(" That memory is {}.", region.name);
            }
            if let Some(info) = &finding.party.launch {
                finding.summary += &format!(
                    " This is launch {number}, from {}.",
                    users_site(&info.frames).location()
                );
            }
            let sides = [found.primary].into_iter().chain(found.other);
            let parties = sides.map(|side| (start.clone(), side)).collect();
            self.replays.push(FindingReplay { setup: launch.setup.clone(), first: None, parties });
            self.report.findings.push(finding);
        }
        self.report.absorb(report);
        self.count(covered);
        Ok(())
    }

    /// Lists a launch, or adds it to its kernel's last entry if there are many.
    fn count(&mut self, new: CheckedLaunch) {
        let all = &mut self.report.launches;
        let is_crowded = all.len() >= LISTED_LAUNCHES;
        match all.iter_mut().rfind(|known| is_crowded && known.kernel == new.kernel) {
            Some(sum) => {
                (sum.launch, sum.count) = (None, Some(sum.count.unwrap_or(1) + 1));
                (sum.blocks, sum.checked_blocks) =
                    (sum.blocks + new.blocks, sum.checked_blocks + new.checked_blocks);
            }
            None => all.push(new),
        }
    }
}

impl Diagnoser<'_> {
    /// Runs a program on the CPU once, and checks all of it or the launches that `request` names.
    pub(super) fn check_simulated(
        &mut self,
        launch: &Launch,
        request: &CheckRequest,
    ) -> Result<CheckReport> {
        let (report, replays, last_news) = (CheckReport::default(), Vec::new(), Instant::now());
        self.state.program_check.replace(Some(ProgramCheck {
            request: request.clone(),
            report,
            replays,
            last_news,
        }));
        let run = self.controller.run_privately(launch, |controller| {
            controller.target().simulator().ok_or(WrongState::NotRunning)?.start_check();
            controller.run()
        });
        let (check, target) = (self.state.program_check.take(), self.controller.target());
        let (check, simulator) = check.zip(target.simulator()).ok_or(WrongState::NotRunning)?;
        simulator.end_check();
        run?;
        let ProgramCheck { mut report, replays, .. } = check;
        report.look_for(FindingKind::IN_LAUNCH);
        if request.kernel.is_none() && request.launch.is_none() {
            report.look_for([FindingKind::StreamRace]);
            for (log, hazards) in simulator.processes() {
                hazards.iter().try_for_each(|hazard| {
                    self.report_hazard(simulator, &log, hazard, &mut report)
                })?;
                self.report_failed_calls(&log, &mut report);
            }
            for blind_spot in simulator.blind_spots() {
                let races = match blind_spot {
                    BlindSpot::HostThreads => "between the work of different host threads",
                    BlindSpot::UnwatchedPages => "with the host in part of a page of pinned memory",
                };
                let summary = format!("Races {races} are not checked.");
                report.leave_out(UncheckedReason::Streams, None, summary);
            }
        }
        self.note_ending(&mut report)?;
        if report.launches.is_empty() && report.complete {
            let name = request.kernel.as_deref();
            let which = if request.launch.is_some() { "such launch" } else { "launch" };
            let summary =
                format!("The program made no {which} of {}.", name.unwrap_or("any kernel"));
            report.leave_out(UncheckedReason::NoLaunch, name, summary);
        }
        self.state.reruns.borrow_mut().findings = replays;
        Ok(report)
    }

    /// Says how the checked program has ended, unless that was well.
    fn note_ending(&self, report: &mut CheckReport) -> Result<()> {
        let (stop, exit) = (self.controller.stop(), &self.controller.run_state().exit);
        let (reason, summary) = match (stop.map(|stop| stop.reason), exit) {
            (None, Some(Exit { status: Some(0), .. })) => return Ok(()),
            (None, Some(Exit { status: Some(status), .. })) => {
                report.note(format!("The program itself has failed (exit status: {status})."));
                return Ok(());
            }
            (Some(StopReason::Timeout), _) => (
                UncheckedReason::TimeLimit,
                "The time ran out before the program ended.".to_owned(),
            ),
            (Some(StopReason::Interrupt), _) => {
                (UncheckedReason::CutShort, "The check was interrupted.".to_owned())
            }
            (Some(StopReason::Unsupported), _) => {
                (UncheckedReason::Unsupported, self.investigate().diagnose()?.summary)
            }
            (Some(StopReason::Signal), _) => {
                let diagnosis = self.investigate().diagnose()?;
                let party = Participant {
                    site: users_site(&diagnosis.frames),
                    text: diagnosis.text,
                    ..Participant::default()
                };
                let notes = diagnosis.notes.iter().map(|note| format!(" {note}"));
                let summary = diagnosis.summary + &String::from_iter(notes);
                report
                    .findings
                    .push(Finding { summary, ..Finding::new(FindingKind::Fault, "", party) });
                (UncheckedReason::CutShort, "The program ended early.".to_owned())
            }
            _ => (
                UncheckedReason::CutShort,
                "The program ended early; `explain` says why.".to_owned(),
            ),
        };
        report.leave_out(reason, None, summary);
        Ok(())
    }
}
