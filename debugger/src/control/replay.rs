//! Moves through history or a recording, in either direction.

use super::breakpoints::Breakpoint;
use super::running::Arrival;
use super::{Location, Movement};
use crate::coordinates::ThreadId;
use crate::inspect::Thread;
use crate::report::{Report, StopReason};
use crate::target::{Lane, Machine};
use crate::{Focus, Result, Session, WrongState};
use warpdbg_dwarf::{Pc, SourceLine, names};

/// Where one lane stands at one step.
#[derive(PartialEq)]
struct Footing {
    pc: Pc,
    /// The line of each frame, outermost first.
    lines: Vec<Option<SourceLine>>,
}

fn footing(machine: &dyn Machine, id: ThreadId) -> Option<Footing> {
    let thread = Thread::new(machine, machine.lane(id).ok()??);
    let mut lines: Vec<_> = thread.frames().map(|frame| frame.source().line.clone()).collect();
    lines.reverse();
    Some(Footing { pc: thread.lane.pc, lines })
}

impl Footing {
    fn ends(&self, movement: Movement, from: &Self, frame: usize) -> bool {
        let depth = from.lines.len();
        match movement {
            Movement::Continue => false,
            Movement::Instruction => self != from,
            Movement::Step => self.lines != from.lines,
            Movement::Next => self.lines.len() <= depth && self.lines != from.lines,
            Movement::Finish => self.lines.len() + frame < depth,
        }
    }
}

impl Session {
    /// Shows the stop before this one.
    pub fn back(&mut self) -> Result<()> {
        let current = self.leave_present()?;
        self.show_step(current.checked_sub(1).ok_or(WrongState::StartOfHistory)?, None, None)?;
        self.announce_stop()
    }

    /// A movement of the thread in focus, backwards.
    pub fn reverse(&mut self, movement: Movement) -> Result<()> {
        self.replay(movement, true)
    }

    pub(super) fn restart_replay(&mut self) -> Result<()> {
        self.reset_breakpoints();
        self.show_step(0, None, None)?;
        match self.replay_hits(0, false)? {
            Some(arrival) => self.show_step(0, None, Some(arrival))?,
            None if self.breakpoints.all.iter().any(|found| found.enabled) => {
                return self.replay(Movement::Continue, false);
            }
            None => {}
        }
        self.announce_stop()
    }

    /// The index of what is shown. The live stop comes after the last step.
    fn leave_present(&mut self) -> Result<usize> {
        if self.history.steps.is_empty() {
            self.machine()?;
            return Err(if self.live().is_ok() {
                WrongState::StartOfHistory
            } else {
                WrongState::Dump
            }
            .into());
        }
        if self.history.cursor.is_none() {
            self.history.present_stop = self.focus.zip(self.stop.clone());
        }
        Ok(self.history.cursor.unwrap_or(self.history.steps.len()))
    }

    pub(super) fn replay(&mut self, movement: Movement, backwards: bool) -> Result<()> {
        let (start, count) = (self.leave_present()?, self.history.steps.len());
        let (id, frame) = (self.gpu_focus().ok(), self.frame);
        let from = id.and_then(|id| footing(self.machine().ok()?, id));
        if backwards && start == 0 {
            return Err(WrongState::StartOfHistory.into());
        }
        let ahead: Vec<_> =
            if backwards { (0..start).rev().collect() } else { (start + 1..count).collect() };
        for &index in &ahead {
            let hit = if movement == Movement::Continue {
                self.replay_hits(index, backwards)?
            } else {
                None
            };
            let now = id.and_then(|id| footing(&self.history.steps[index], id));
            let ends = match (&now, &from) {
                (Some(now), Some(from)) => now.ends(movement, from, frame),
                _ => movement != Movement::Continue,
            };
            if ends || hit.is_some() {
                self.show_step(index, None, hit)?;
                return self.announce_stop();
            }
        }
        match (ahead.last(), self.history.present_stop.clone()) {
            (_, Some((focus, stop))) if !backwards => {
                self.history.return_to_present();
                self.arrive(Arrival {
                    detail: Some("back at the present".into()),
                    ..Arrival::new(stop.reason, focus)
                })?;
            }
            (Some(&last), _) => {
                self.show_step(last, Some(if backwards { "the first" } else { "the last" }), None)?;
                if movement == Movement::Continue && !backwards {
                    self.report_unreached();
                }
            }
            (None, _) => return Err(WrongState::EndOfRecording.into()),
        }
        self.announce_stop()
    }

    /// Keeps the thread in focus if that step has it.
    pub(crate) fn show_step(
        &mut self,
        index: usize,
        remark: Option<&str>,
        hit: Option<Arrival>,
    ) -> Result<()> {
        let step = &self.history.steps[index];
        let chosen = if let Some(Focus::Gpu(id)) = self.focus { Some(id) } else { None };
        let kept = chosen.filter(|&id| step.state(id).is_ok());
        if let Some(id) = chosen.filter(|&id| {
            step.lane(id).is_ok_and(|lane| lane.is_none())
                && step.moment.focus.with_lane(0) == id.with_lane(0)
        }) {
            self.report(Report::message(format!("{} has exited.", id.coordinates())));
        }
        let focus = Focus::Gpu(kept.unwrap_or(step.moment.focus));
        self.history.cursor = Some(index);
        let (position, count) = self.history_position().unwrap_or_default();
        let detail = Some(format!(
            "stop {position} of {count}{}",
            remark.map(|r| format!(", {r}")).unwrap_or_default()
        ));
        let arrival = hit.unwrap_or(Arrival::new(StopReason::Replay, focus));
        self.arrive(Arrival { detail: arrival.detail.clone().or(detail), ..arrival })
    }

    /// Acts on the breakpoints that lanes arrive at in this step. Backwards, traces are silent.
    fn replay_hits(&mut self, index: usize, backwards: bool) -> Result<Option<Arrival>> {
        let shown = self.history.cursor.replace(index);
        let mut arrival = None;
        for number in 0..self.breakpoints.all.len() {
            let breakpoint = &self.breakpoints.all[number];
            if !breakpoint.enabled || (backwards && !breakpoint.request.stops()) {
                continue;
            }
            let mut lanes = self.arrivals(breakpoint, index)?;
            if breakpoint.request.stops() {
                lanes.sort_by_key(|lane| Some(Focus::Gpu(lane.thread)) != self.focus);
            }
            let hits = self.judge_lanes(&breakpoint.request, lanes)?;
            arrival = arrival.or(self.act_on(number, hits));
        }
        self.history.cursor = shown;
        Ok(arrival)
    }

    fn arrivals(&self, breakpoint: &Breakpoint, index: usize) -> Result<Vec<Lane>> {
        let (step, request) = (&self.history.steps[index], &breakpoint.request);
        let before = index.checked_sub(1).map(|index| &self.history.steps[index]);
        let has_arrived = |lane: &Lane| {
            let (now, then) = (
                footing(step, lane.thread),
                before.and_then(|before| footing(before, lane.thread)),
            );
            let lines = |footing: &Option<Footing>| {
                footing.as_ref().map(|found| found.lines.clone()).unwrap_or_default()
            };
            let (now, then, thread) = (lines(&now), lines(&then), Thread::new(step, *lane));
            let innermost = thread.frames().next();
            match &request.location {
                Location::Line { .. } => {
                    now != then
                        && now
                            .last()
                            .and_then(Option::as_ref)
                            .is_some_and(|l| request.location.is_line(l, &self.sources))
                }
                Location::Function(name) => {
                    let named = |function: &str| names::is_named(function, name);
                    now.len() > then.len()
                        && innermost.is_some_and(|frame| named(&frame.source().function))
                }
                Location::Address(pc) => now != then && lane.pc == *pc,
                Location::Launch => then.is_empty(),
            }
        };
        let mut lanes = step.lanes(step.moment.focus)?;
        lanes.retain(|lane| request.selection.contains(lane.thread) && has_arrived(lane));
        Ok(lanes)
    }
}
