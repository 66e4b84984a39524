//! `check`: reruns a launch, and looks for the bugs that do not crash.
//!
//! `scan` learns a program's launches, `calls` reports its failed calls, and `program` chooses what
//! to check. `findings` words the results, and `fallback` takes what cannot be rerun.

mod calls;
mod fallback;
mod findings;
mod places;
mod program;
mod scan;

use crate::Diagnoser;
use crate::rerun::{LaunchSetup, Relaunch, find_writer, site_at};
use findings::FindingWriter;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};
use warpdbg_inspect::Inspector;
use warpdbg_interp::check::{Check, CheckResult, CoverageGap, Occurrence, Problem};
use warpdbg_interp::{State, Timeline};
use warpdbg_report::{Checked, CheckedLaunch, Error, FindingKind, Refusal, Result};
use warpdbg_report::{UncheckedReason, plural};
use warpdbg_target::{Debuggee, Focus};

/// How long a check may take, unless the session has a deadline.
const TIME_ALLOWED: Duration = Duration::from_secs(20);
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

/// What it takes to run a launch again up to the moments of a finding.
#[derive(Clone)]
pub(super) struct FindingReplay {
    setup: LaunchSetup,
    /// The block that ran out of its turn.
    first: Option<u64>,
    /// Each side of the finding, with the state from which its run began.
    parties: Vec<(State, Occurrence)>,
}

/// Says when to give up, and meanwhile how far the check has got.
struct Timer<'a> {
    inspector: Inspector<'a>,
    end: Instant,
    /// Whether the user has set the deadline, and so wants all of the time used.
    is_patient: bool,
    last_news: Instant,
    blocks: u64,
}

impl Timer<'_> {
    fn is_over(&mut self, done: u64, has_findings: bool) -> bool {
        let now = Instant::now();
        if has_findings && !self.is_patient {
            self.end = self.end.min(now + TIME_AFTER_FINDING);
        }
        if now > self.last_news + PROGRESS_EVERY {
            self.last_news = now;
            self.inspector.context.progress(format!("checked {done} of {} blocks", self.blocks));
        }
        now >= self.end || self.inspector.context.interrupt.is_raised()
    }
}

/// One launch's report, and whether the interpreter has lacked something.
struct Outcome {
    report: Checked,
    lacks_support: bool,
}

impl Diagnoser<'_> {
    /// Runs a check, and leaves the session at the launch with findings, so that they can be
    /// opened.
    pub fn check(&mut self, request: &CheckRequest) -> Result<Checked> {
        self.controller.leave_rerun()?;
        let is_chosen = request.kernel.is_some() || request.launch.is_some();
        let is_in_kernel = matches!(self.inspect().focus, Some(Focus::Gpu(_)));
        let found = match self.controller.debuggee() {
            Debuggee::Program(launch) if is_chosen || self.controller.stop().is_none() => {
                self.check_program(&launch.clone(), request)?
            }
            _ if !is_in_kernel && self.controller.target().interpreter().is_none() => {
                return Err(Refusal::NoKernelInFocus.into());
            }
            _ => {
                self.require_launch(request)?;
                self.check_launch(self.time_limit(), None)?.report
            }
        };
        self.controller.has_failed |= !found.findings.is_empty();
        self.state.has_incomplete_check.update(|before| before || !found.complete);
        Ok(found)
    }

    /// Fails if a request names anything but the one launch that is at hand.
    fn require_launch(&self, request: &CheckRequest) -> Result<()> {
        let kernel = Relaunch::of(self.inspect(), false)?.setup.code.kernel;
        match (&request.kernel, request.launch) {
            (Some(name), _) if !warpdbg_source::names::is_named(&kernel.symbol, name) => {
                Err(Error::no_such(
                    "kernel",
                    format!("{name} here; this is a launch of {}", kernel.name),
                ))
            }
            (_, Some(_)) => Err(Refusal::OnlyOneLaunch.into()),
            _ => Ok(()),
        }
    }

    fn time_limit(&self) -> Instant {
        self.controller.context().options.deadline.unwrap_or(Instant::now() + TIME_ALLOWED)
    }

    /// Checks the launch in focus until `end`. The block that writes the address `suspect` goes
    /// first.
    ///
    /// From its kernel's entry a launch runs whole, on a copy of its memory. Otherwise each block
    /// runs alone, on memory from the GPU, and whatever depends on other blocks is a gap.
    fn check_launch(&mut self, end: Instant, suspect: Option<u64>) -> Result<Outcome> {
        let launch = Relaunch::of(self.inspect(), true)?;
        let (blocks, grid, read_page) = (launch.blocks(), launch.setup.grid, launch.read_page());
        let is_patient = self.controller.context().options.deadline.is_some();
        let mut timer = Timer {
            inspector: self.inspect(),
            end,
            is_patient,
            last_news: Instant::now(),
            blocks: grid.blocks.volume(),
        };
        let mut stores = |block| {
            Ok(launch.start(block)?.stores_of(block, Some(&read_page), &|| Instant::now() >= end).0)
        };
        let author =
            suspect.map(|at| find_writer((grid.blocks, blocks.clone()), at, false, &mut stores));
        let in_focus = self
            .inspect()
            .gpu_focus()
            .ok()
            .map(|id| id.block_rank())
            .filter(|_| launch.whole.is_none());
        let (first, allocations) =
            (author.transpose()?.flatten().or(in_focus), launch.allocations());
        let kernel = launch.setup.code.kernel.name.to_string();
        let mut report = Checked::default();
        report.look_for(FindingKind::IN_LAUNCH);
        report.has_optimised_code = !launch.setup.code.kernel.has_variables();
        if allocations.is_none() {
            report.leave_out(UncheckedReason::UnknownBounds, Some(&kernel), "The sizes of the buffers are not known here, so only accesses to where the GPU has no memory count as overruns.");
        }
        let start = launch.start(first.unwrap_or(blocks.start))?;
        let code = launch.setup.code.clone();
        let lines = Box::new(move |address| site_at(&code, address).line.filter(|line| *line != 0));
        let mut check = Check::new(&start, allocations.unwrap_or_default(), lines);
        if launch.whole.is_some() {
            check.run((start.clone(), first), Some(&read_page), &mut |done, found| {
                timer.is_over(done, found)
            });
        } else {
            for block in first.into_iter().chain(blocks.filter(|block| Some(*block) != first)) {
                let mut is_over = |done, found| timer.is_over(done, found);
                check.run((launch.start(block)?, None), Some(&read_page), &mut is_over);
                if check.has_ended(&mut is_over) {
                    break;
                }
            }
        }
        let is_late = Instant::now() >= timer.end;
        self.controller.context().interrupt.take();
        let words = FindingWriter::new(self.inspect(), &launch.setup, start, &read_page)?;
        let mut verdict = check.result(|stack| words.line(stack));
        words.discard_unfounded(&mut verdict, &mut report);
        words.tell(&verdict, &mut report);
        let covered = CheckedLaunch {
            kernel,
            launch: None,
            blocks: grid.blocks.volume(),
            checked_blocks: verdict.blocks,
        };
        note_coverage(&mut report, covered, &verdict, is_late);
        let lacks_support =
            verdict.gaps.iter().any(|(gap, _)| matches!(gap, CoverageGap::Unsupported(_)));
        let replays = replays(&launch, first.filter(|_| launch.whole.is_some()), verdict)?;
        drop(words);
        drop(read_page);
        drop(launch);
        self.state.reruns.borrow_mut().findings = replays;
        Ok(Outcome { report, lacks_support })
    }

    /// Goes to the moment of a finding of the last check, counted from 1, or to its other side.
    pub fn open_finding(&mut self, number: usize, is_other: bool) -> Result<()> {
        let replay = number
            .checked_sub(1)
            .and_then(|at| self.state.reruns.borrow().findings.get(at).cloned());
        let missing = || {
            Error::no_such("finding", format!("{number} to open; `check` lists those of this stop"))
        };
        let FindingReplay { setup, first, parties } = replay.ok_or_else(missing)?;
        let (start, party) = parties
            .into_iter()
            .nth(is_other.into())
            .ok_or_else(|| Error::no_such("other side", format!("to finding {number}")))?;
        self.controller.leave_rerun()?;
        self.controller.context().progress("rerunning the launch up to that moment");
        let interrupt = &self.controller.context().interrupt;
        let timeline =
            Timeline::replay_check(start, (first, party.time), None, &|| interrupt.is_raised());
        interrupt.check()?;
        self.show_timeline(&setup, timeline, setup.thread(party.thread))
    }
}

/// Adds a launch to its report, and says why any of its blocks were not checked.
fn note_coverage(
    report: &mut Checked,
    launch: CheckedLaunch,
    verdict: &CheckResult,
    is_late: bool,
) {
    let (kernel, missing) = (&*launch.kernel, launch.blocks.saturating_sub(launch.checked_blocks));
    let has_faulted =
        verdict.findings.iter().any(|found| matches!(found.problem, Problem::Fault(_)));
    if missing == 0 && !verdict.has_output && report.complete {
        report.note(format!("{kernel} stores nothing to global memory in this launch."));
    } else if missing > 0 && is_late {
        let summary = "The time ran out. `warpdbg check --timeout` gives more, and `explain --timeout` tells whether the kernel hangs.";
        report.leave_out(UncheckedReason::TimeLimit, Some(kernel), summary);
    } else if missing > 0 && report.complete {
        let (reason, why) = match has_faulted {
            true => (UncheckedReason::Fault, "the launch ends at its fault"),
            false => (
                UncheckedReason::NotChosen,
                "the check was interrupted, or has only one block to run",
            ),
        };
        report.leave_out(
            reason,
            Some(kernel),
            format!("Not checked: {}, since {why}.", plural(missing, "block")),
        );
    }
    report.launches.push(launch);
}

fn replays(
    launch: &Relaunch<'_>,
    first: Option<u64>,
    verdict: CheckResult,
) -> Result<Vec<FindingReplay>> {
    let replay = |finding: warpdbg_interp::check::Finding| {
        let parties = [finding.primary].into_iter().chain(finding.other);
        let parties = parties.map(|party| Ok((launch.start(party.thread.block)?, party)));
        Ok(FindingReplay {
            setup: launch.setup.clone(),
            first,
            parties: parties.collect::<Result<_>>()?,
        })
    };
    verdict.findings.into_iter().map(replay).collect()
}
