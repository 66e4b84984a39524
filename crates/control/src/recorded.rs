//! The timeline of snapshots: the earlier stops of a live run, or the steps of a recording.
//!
//! Such stops lie a line or more apart and bind no addresses. So who has arrived at a breakpoint
//! is told from the source lines of one stop and of the one before.

use crate::hits::HitSource;
use crate::stops::StopEvent;
use crate::timeline::{Destination, Timeline};
use crate::{BreakRequest, Controller, Direction, StepKind};
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::Thread;
use warpdbg_report::{Report, Result, StopReason, WrongState};
use warpdbg_source::{SourceLine, names};
use warpdbg_target::{Focus, History, Lane, Location, Machine, Snapshot, Sources};

/// The past of any target but an interpreter, in which a moment is the index of a snapshot. The
/// live stop, if there is one, comes after the last.
pub(crate) struct RecordedStops;

impl Timeline for RecordedStops {
    fn previous_stop(&self, controller: &mut Controller) -> Result<Destination> {
        let index = controller.leave_present()?.checked_sub(1).ok_or(WrongState::StartOfHistory)?;
        Ok(controller.recorded_stop(index, "", None))
    }

    fn search(
        &self,
        controller: &mut Controller,
        kind: StepKind,
        direction: Direction,
    ) -> Result<Destination> {
        let (start, count) =
            (controller.leave_present()?, controller.inferior.history.steps().len());
        let thread = controller.inspect().gpu_focus();
        let goal = thread.and_then(|id| Ok((id, controller.goal(id, kind)?)));
        let ahead: Vec<_> = match direction {
            Direction::Backwards if start == 0 => return Err(WrongState::StartOfHistory.into()),
            Direction::Backwards => (0..start).rev().collect(),
            Direction::Forwards => (start + 1..count).collect(),
        };
        for &index in &ahead {
            let (is_over, hit) = match (kind, &goal) {
                (StepKind::Continue, _) => (false, controller.recorded_hit(index, direction)?),
                (_, Ok((id, goal))) => {
                    (goal.is_over(&controller.inferior.history.steps()[index], *id), None)
                }
                // With no thread to follow, any stop is the next.
                (_, Err(_)) => (true, None),
            };
            if is_over || hit.is_some() {
                return Ok(controller.recorded_stop(index, "", hit));
            }
        }
        match (direction, ahead.last(), controller.inferior.history.present_stop()) {
            (Direction::Forwards, _, Some((focus, reason))) => {
                let detail = Some("back at the present".into());
                let event = StopEvent { detail, ..StopEvent::new(reason, focus) };
                Ok(Destination { moment: count as u64, event })
            }
            (Direction::Forwards, Some(&last), None) => {
                let destination = controller.recorded_stop(last, ", the last", None);
                if kind == StepKind::Continue {
                    controller.report_unreached();
                }
                Ok(destination)
            }
            (Direction::Backwards, Some(&first), _) => {
                Ok(controller.recorded_stop(first, ", the first", None))
            }
            (_, None, _) => Err(WrongState::EndOfRecording.into()),
        }
    }

    fn show(&self, controller: &mut Controller, destination: &Destination) -> Result<()> {
        let (history, index) = (&mut controller.inferior.history, destination.moment as usize);
        match index < history.steps().len() {
            true => _ = history.show(Some(index)),
            false => history.return_to_present(),
        }
        Ok(())
    }
}

impl Controller {
    /// Shows the first step of a recording, and reports nothing.
    pub(crate) fn show_first_recorded_stop(&mut self) -> Result<()> {
        self.go_to(|_, controller| Ok(controller.recorded_stop(0, "", None)))
    }

    /// Plays a recording from its first step to the first hit of a breakpoint.
    pub(crate) fn restart_recording(&mut self) -> Result<()> {
        self.breakpoints.reset();
        self.show_first_recorded_stop()?;
        match self.recorded_hit(0, Direction::Forwards)? {
            None if self.breakpoints.has_enabled() => return self.resume(StepKind::Continue),
            None => {}
            hit => self.go_to(|_, controller| Ok(controller.recorded_stop(0, "", hit)))?,
        }
        self.announce_stop()
    }

    /// Keeps the live stop to come back to, and returns the index of what is shown.
    fn leave_present(&mut self) -> Result<usize> {
        if self.inferior.history.steps().is_empty() {
            self.inspect().machine()?;
            let can_move = self.inspect().process().is_ok();
            return Err(if can_move { WrongState::StartOfHistory } else { WrongState::Dump }.into());
        }
        let present = self.inferior.focus.zip(self.stop().map(|stop| stop.reason));
        Ok(self.inferior.history.leave_present(present))
    }

    /// Returns the stop at a snapshot. The thread in focus stays so if the snapshot has it.
    fn recorded_stop(&self, index: usize, remark: &str, hit: Option<StopEvent>) -> Destination {
        let history = &self.inferior.history;
        let (step, chosen) = (&history.steps()[index], self.inferior.focus.and_then(Focus::gpu));
        let has_exited = |id: &ThreadId| {
            step.saved.focus.with_lane(0) == id.with_lane(0)
                && step.lane(*id).is_ok_and(|lane| lane.is_none())
        };
        if let Some(id) = chosen.filter(has_exited) {
            self.context.report(Report::message(format!("{} has exited.", id.coordinates())));
        }
        let thread = chosen.filter(|&id| step.state(id).is_ok()).unwrap_or(step.saved.focus);
        let mut event = hit.unwrap_or(StopEvent::new(StopReason::Replay, Focus::Gpu(thread)));
        let (position, count) = (index + 1, history.stop_count());
        event.detail.get_or_insert(format!("stop {position} of {count}{remark}"));
        Destination { moment: index as u64, event }
    }

    /// Acts on the breakpoints that lanes arrive at in a snapshot.
    fn recorded_hit(&mut self, index: usize, direction: Direction) -> Result<Option<StopEvent>> {
        let shown = self.inferior.history.show(Some(index));
        let hit = self.take_hits(HitSource::Recorded(direction));
        self.inferior.history.show(shown);
        hit
    }
}

/// Returns the lanes that arrive at a breakpoint in the snapshot that is shown.
pub(crate) fn arrivals(
    history: &History,
    request: &BreakRequest,
    sources: &Sources,
) -> Result<Vec<Lane>> {
    let arrived = |step| arrivals_at(step, history.before_shown(), request, sources);
    history.shown().map_or(Ok(Vec::new()), arrived)
}

/// Returns whether any thread that a breakpoint applies to arrives there in any snapshot.
pub(crate) fn is_reached(history: &History, request: &BreakRequest, sources: &Sources) -> bool {
    let befores = [None].into_iter().chain(history.steps().iter().map(Some));
    let mut steps = history.steps().iter().zip(befores);
    steps.any(|(step, before)| {
        arrivals_at(step, before, request, sources).is_ok_and(|lanes| !lanes.is_empty())
    })
}

fn arrivals_at(
    step: &Snapshot,
    before: Option<&Snapshot>,
    request: &BreakRequest,
    sources: &Sources,
) -> Result<Vec<Lane>> {
    let has_arrived = |lane: &Lane| {
        let now = lines(step, lane.thread);
        let then = before.map(|before| lines(before, lane.thread));
        let then = then.unwrap_or_default();
        match &request.location {
            Location::Line { .. } => {
                let line = now.first().and_then(Option::as_ref);
                now != then && line.is_some_and(|line| request.location.is_line(line, sources))
            }
            Location::Function(name) => {
                let thread = Thread::new(step, *lane);
                let innermost = thread.frames().next();
                now.len() > then.len()
                    && innermost.is_some_and(|f| names::is_named(&f.source().function, name))
            }
            Location::Address(pc) => now != then && lane.pc == *pc,
            Location::Launch => then.is_empty(),
        }
    };
    let mut lanes = step.lanes(step.saved.focus)?;
    lanes.retain(|lane| request.selection.contains(lane.thread) && has_arrived(lane));
    Ok(lanes)
}

/// Returns the line of each of a thread's frames, innermost first. It is empty if the thread is not
/// there.
fn lines(machine: &dyn Machine, id: ThreadId) -> Vec<Option<SourceLine>> {
    let Ok(Some(lane)) = machine.lane(id) else { return Vec::new() };
    Thread::new(machine, lane).frames().map(|frame| frame.source().line.clone()).collect()
}
