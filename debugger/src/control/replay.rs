//! Moves through history or a recording, in either direction.

use super::Movement;
use super::goal::{StepGoal, Stride};
use super::hits::Scene;
use super::state::StopEvent;
use crate::report::{Report, StopReason};
use crate::target::Machine;
use crate::{Focus, Result, Session, WrongState};

/// Has the session for one movement through history.
pub(super) struct Replayer<'a> {
    session: &'a mut Session,
    backwards: bool,
}

impl<'a> Replayer<'a> {
    pub fn forwards(session: &'a mut Session) -> Self {
        Self { session, backwards: false }
    }

    pub fn backwards(session: &'a mut Session) -> Self {
        Self { session, backwards: true }
    }

    /// Shows the first step, and reports nothing.
    pub fn open(mut self) -> Result<()> {
        self.show(0, None, None)
    }

    pub fn restart(mut self) -> Result<()> {
        self.session.breakpoints.reset();
        self.show(0, None, None)?;
        match self.hit_at(0)? {
            Some(event) => self.show(0, None, Some(event))?,
            None if self.session.breakpoints.has_enabled() => {
                return self.go(Movement::Continue.into());
            }
            None => {}
        }
        self.session.announce_stop()
    }

    pub fn previous_stop(mut self) -> Result<()> {
        let current = self.leave_present()?;
        self.show(current.checked_sub(1).ok_or(WrongState::StartOfHistory)?, None, None)?;
        self.session.announce_stop()
    }

    pub fn go(mut self, stride: Stride) -> Result<()> {
        let movement = stride.movement();
        let (start, backwards) = (self.leave_present()?, self.backwards);
        let session = &*self.session;
        let goal = session
            .gpu_focus()
            .and_then(|id| Ok((id, StepGoal::new(&session.thread(id)?, stride, session.frame)?)));
        let ahead: Vec<_> = match backwards {
            true if start == 0 => return Err(WrongState::StartOfHistory.into()),
            true => (0..start).rev().collect(),
            false => (start + 1..session.history.steps().len()).collect(),
        };
        for &index in &ahead {
            let step = &self.session.history.steps()[index];
            let (is_over, hit) = match (movement, &goal) {
                (Movement::Continue, _) => (false, self.hit_at(index)?),
                (_, Ok((id, goal))) => (goal.is_over(step, *id), None),
                // With no thread to follow, any stop is the next.
                (_, Err(_)) => (true, None),
            };
            if is_over || hit.is_some() {
                self.show(index, None, hit)?;
                return self.session.announce_stop();
            }
        }
        match (ahead.last(), self.session.history.present_stop()) {
            (_, Some((focus, reason))) if !backwards => {
                self.session.history.return_to_present();
                let detail = Some("back at the present".into());
                self.session.enter_stop(StopEvent { detail, ..StopEvent::new(reason, focus) })?;
            }
            (Some(&last), _) => {
                self.show(last, Some(if backwards { "the first" } else { "the last" }), None)?;
                if movement == Movement::Continue && !backwards {
                    self.session.report_unreached();
                }
            }
            (None, _) => return Err(WrongState::EndOfRecording.into()),
        }
        self.session.announce_stop()
    }

    /// The index of what is shown. The live stop comes after the last step.
    fn leave_present(&mut self) -> Result<usize> {
        let session = &mut *self.session;
        if session.history.steps().is_empty() {
            session.machine()?;
            let can_move = session.process().is_ok();
            return Err(if can_move { WrongState::StartOfHistory } else { WrongState::Dump }.into());
        }
        let present = session.focus.zip(session.stop().map(|stop| stop.reason));
        Ok(session.history.leave_present(present))
    }

    /// Keeps the thread in focus if that step has it.
    fn show(&mut self, index: usize, remark: Option<&str>, hit: Option<StopEvent>) -> Result<()> {
        let session = &mut *self.session;
        let step = &session.history.steps()[index];
        let chosen = if let Some(Focus::Gpu(id)) = session.focus { Some(id) } else { None };
        let kept = chosen.filter(|&id| step.state(id).is_ok());
        if let Some(id) = chosen.filter(|&id| {
            step.lane(id).is_ok_and(|lane| lane.is_none())
                && step.saved.focus.with_lane(0) == id.with_lane(0)
        }) {
            session.report(Report::message(format!("{} has exited.", id.coordinates())));
        }
        let focus = Focus::Gpu(kept.unwrap_or(step.saved.focus));
        session.history.show(Some(index));
        let (position, count) = session.history.position().unwrap_or_default();
        let remark = remark.map(|remark| format!(", {remark}")).unwrap_or_default();
        let mut event = hit.unwrap_or(StopEvent::new(StopReason::Replay, focus));
        event.detail.get_or_insert(format!("stop {position} of {count}{remark}"));
        session.enter_stop(event)
    }

    /// Acts on the breakpoints that lanes arrive at in this step.
    fn hit_at(&mut self, index: usize) -> Result<Option<StopEvent>> {
        let shown = self.session.history.show(Some(index));
        let hit = self.session.take_hits(Scene::Recorded { backwards: self.backwards })?;
        self.session.history.show(shown);
        Ok(hit)
    }
}
