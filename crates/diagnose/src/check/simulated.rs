//! Checks a whole program on the CPU: every launch as it comes, and the order among them.

use super::findings::FindingWriter;
use super::{CheckRequest, FindingReplay, PROGRESS_EVERY, TIME_AFTER_FINDING, note_coverage};
use super::{ProgramFindings, count_launch, launch_in_words};
use crate::Diagnoser;
use crate::rerun::{Relaunch, site_at};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;
use warpdbg_control::Controller;
use warpdbg_interp::check::{Check, CheckResult, Location, Problem};
use warpdbg_interp::{FaultKind, Input, Patience, State};
use warpdbg_report::{CheckReport, CheckedLaunch, Exit, Finding, FindingKind, Participant, Result};
use warpdbg_report::{LaunchInfo, StopReason, UncheckedReason, WrongState, users_site};
use warpdbg_runtime::{BlindSpot, LaunchId, Reach};
use warpdbg_source::names;
use warpdbg_target::{Launch, PendingLaunch, Simulator};

/// The check of a program, while that runs.
pub(crate) struct ProgramCheck {
    request: CheckRequest,
    found: ProgramFindings,
    last_news: Instant,
    /// The checks of the launches that have given way, and the states that those stand in.
    parked: BTreeMap<LaunchId, (LaunchCheck, State)>,
}

/// The check of one launch, over all its turns.
struct LaunchCheck {
    launch: PendingLaunch,
    check: Check,
    /// What the launch has taken in at the start of each later turn.
    inputs: Vec<Input>,
    /// How many blocks had ended when the check last moved on, and when that was.
    last_block: (u64, Instant),
    /// The launch's description, once it has given way and so may outlast the program.
    info: Option<LaunchInfo>,
}

impl LaunchCheck {
    /// Returns the check of a launch that has not run, with the state that it begins in.
    fn begin(launch: PendingLaunch) -> (Self, State) {
        let (code, start) = (launch.code.clone(), launch.start.clone());
        let lines = Box::new(move |address| site_at(&code, address).line.filter(|line| *line != 0));
        let check = Check::new(&start, Vec::new(), lines);
        (
            Self { launch, check, inputs: Vec::new(), last_block: (0, Instant::now()), info: None },
            start,
        )
    }
}

impl ProgramCheck {
    /// Checks a turn of the launch that the program waits for, at whose end the launch has ended or
    /// given way. A launch that is not chosen, or whose check is cut short, is left for run control.
    pub fn check_launch(
        &mut self,
        controller: &Controller,
        simulator: &dyn Simulator,
    ) -> Result<()> {
        let (id, has_given_way) = simulator.launch_id().ok_or(WrongState::NotRunning)?;
        let (mut checked, mut state) = match self.parked.remove(&id) {
            Some(parked) => parked,
            None if has_given_way => return Ok(()),
            None => {
                let launch = simulator.pending_launch(Reach::Likely)?;
                if !self.is_chosen(&launch) {
                    return Ok(());
                }
                LaunchCheck::begin(launch)
            }
        };
        if let Some(input) = simulator.take_input(&state) {
            state.take_input(&input);
            checked.inputs.push(input);
        }
        let (mut end, mut spent) = self.run_turn(controller, simulator, &mut checked, state);
        // Any finding may come of an access to host memory that the launch has not been given. And a
        // launch that has given way cannot begin again.
        if !checked.launch.has_all_memory
            && (spent.is_some() || !checked.check.result(<[u64]>::to_vec).findings.is_empty())
        {
            simulator.widen_reach();
            (checked, state) = LaunchCheck::begin(simulator.pending_launch(Reach::Everything)?);
            (end, spent) = self.run_turn(controller, simulator, &mut checked, state);
        }
        let footprint = Some(checked.check.take_footprint());
        if let Some(patience) = spent {
            checked.info = checked.info.or_else(|| simulator.describe_launch());
            simulator.give_way(&end, &patience, footprint);
            self.parked.insert(id, (checked, end));
            return Ok(());
        }
        self.take_in(controller, simulator, checked, CheckReport::default())?;
        let is_unsupported =
            end.fault().is_some_and(|it| matches!(it.kind, FaultKind::Unsupported(_)));
        if end.is_finished() || (end.fault().is_some() && !is_unsupported) {
            let output = end.take_output();
            simulator.finish_launch(end, output, footprint);
        } else if has_given_way {
            simulator.hand_over(end);
        }
        Ok(())
    }

    fn is_chosen(&self, launch: &PendingLaunch) -> bool {
        let CheckRequest { kernel, launch: number, .. } = &self.request;
        kernel.as_ref().is_none_or(|name| names::is_named(&launch.code.kernel.symbol, name))
            && number.is_none_or(|wanted| wanted.get() == launch.number)
    }

    /// Runs a turn of a launch under its check. Returns the state that it ends in, and the spent
    /// patience if the launch is to give way.
    fn run_turn(
        &mut self,
        controller: &Controller,
        simulator: &dyn Simulator,
        LaunchCheck { launch, check, last_block, .. }: &mut LaunchCheck,
        state: State,
    ) -> (State, Option<Patience>) {
        let (context, blocks) = (controller.context(), launch.grid.blocks.volume());
        check.follow_program(simulator.unset_memory());
        let mut is_over = |done: u64, has_findings: bool| {
            let (now, name, number) = (Instant::now(), &launch.code.kernel.name, launch.number);
            if now > self.last_news + PROGRESS_EVERY {
                self.last_news = now;
                context.progress(format!(
                    "checked {done} of {blocks} blocks of {name}, launch {number}"
                ));
            }
            if done > last_block.0 || !has_findings {
                *last_block = (done, now);
            }
            // A bad access is passed over, and a loop that depends on it may then never end.
            let is_stuck = now > last_block.1 + TIME_AFTER_FINDING;
            is_stuck
                || (has_findings && !launch.has_all_memory)
                || context.interrupt.is_raised()
                || controller.deadline.is_some_and(|deadline| now >= deadline)
        };
        check.has_ended(&mut is_over);
        let mut patience = simulator.patience();
        let end = check.run_turn((state, None), (None, patience.as_mut()), &mut is_over);
        (end, patience.filter(Patience::is_spent))
    }

    /// Adds what has been found in the launches that had given way when the check ended.
    fn take_in_parked(&mut self, controller: &Controller, simulator: &dyn Simulator) -> Result<()> {
        for (checked, _) in std::mem::take(&mut self.parked).into_values() {
            let (mut report, name) =
                (CheckReport::default(), checked.launch.code.kernel.name.clone());
            let summary = format!("Launch {} of {name} had not ended.", checked.launch.number);
            report.leave_out(UncheckedReason::CutShort, Some(&name), summary);
            self.take_in(controller, simulator, checked, report)?;
        }
        Ok(())
    }

    /// Adds the result of one launch to the report, without the bugs that earlier launches had too.
    fn take_in(
        &mut self,
        controller: &Controller,
        simulator: &dyn Simulator,
        LaunchCheck { launch, check, inputs, info, .. }: LaunchCheck,
        mut report: CheckReport,
    ) -> Result<()> {
        let PendingLaunch { code, grid, number, start, .. } = launch;
        let (inputs, mut result) = (Rc::new(inputs), check.result(<[u64]>::to_vec));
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
            if !self.found.is_new(&finding) {
                continue;
            }
            finding.party.launch = info.clone().or_else(|| simulator.describe_launch());
            if let Problem::Unwritten(Location { address, region: Some(region), .. }) =
                &found.problem
                && warpdbg_runtime::is_device_address(*address)
            {
                finding.summary += &format!(" That memory is {}.", region.name);
            }
            finding.summary.extend(finding.party.launch.iter().map(launch_in_words));
            let sides = [found.primary].into_iter().chain(found.other);
            let parties = sides.map(|side| (start.clone(), side)).collect();
            let replay = FindingReplay {
                setup: launch.setup.clone(),
                first: Vec::new(),
                inputs: inputs.clone(),
                parties,
                problem: std::mem::discriminant(&found.problem),
            };
            finding.origin =
                replay.address_origin(controller.inspect(), &found.problem).unwrap_or_default();
            self.found.add(finding, Some(replay));
        }
        self.found.report.absorb(report);
        count_launch(&mut self.found.report, covered);
        Ok(())
    }
}

impl Diagnoser<'_> {
    /// Runs a program on the CPU once, and checks all of it or the launches that `request` names.
    pub(super) fn check_simulated(
        &mut self,
        launch: &Launch,
        request: &CheckRequest,
    ) -> Result<CheckReport> {
        self.state.program_check.replace(Some(ProgramCheck {
            request: request.clone(),
            found: ProgramFindings::default(),
            last_news: Instant::now(),
            parked: BTreeMap::new(),
        }));
        let run = self.controller.run_privately(launch, |controller| {
            controller.target().simulator().ok_or(WrongState::NotRunning)?.start_check();
            controller.run()
        });
        let (check, target) = (self.state.program_check.take(), self.controller.target());
        let (mut check, simulator) = check.zip(target.simulator()).ok_or(WrongState::NotRunning)?;
        simulator.end_check();
        run?;
        check.take_in_parked(self.controller, simulator)?;
        let ProgramFindings { mut report, replays } = check.found;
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
                    BlindSpot::UnwatchedPages => {
                        "with the host in pages that it has shared with unfinished work"
                    }
                    BlindSpot::Flags => "between accesses that only a flag in memory may order",
                    BlindSpot::UnfinishedWork => "with work that had not ended",
                };
                let summary = format!("Races {races} are not checked.");
                report.leave_out(UncheckedReason::Streams, None, summary);
            }
        }
        self.note_ending(&mut report)?;
        Ok(self.conclude(ProgramFindings { report, replays }, request))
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
