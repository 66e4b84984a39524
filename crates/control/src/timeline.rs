//! Moves through time that has passed.
//!
//! There are two pasts. An interpreter can run again to any moment. Any other target has only the
//! stops that were kept as snapshots. Both are a [`Timeline`], and the commands here serve either.

use crate::interpreted::InterpretedPast;
use crate::recorded::RecordedStops;
use crate::stops::StopEvent;
use crate::{Controller, StepKind};
use warpdbg_cuda::ThreadId;
use warpdbg_report::{Result, StopReason, WrongState};
use warpdbg_target::Focus;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forwards,
    Backwards,
}

/// A moment on a timeline, and the stop that the user is to see there.
pub(crate) struct Destination {
    pub moment: u64,
    pub event: StopEvent,
}

/// Moments that can be searched and shown again.
pub(crate) trait Timeline {
    /// Returns the stop before the one that is shown.
    fn previous_stop(&self, controller: &mut Controller) -> Result<Destination>;

    /// Returns where a move of the thread in focus ends.
    fn search(
        &self,
        controller: &mut Controller,
        kind: StepKind,
        direction: Direction,
    ) -> Result<Destination>;

    /// Makes the inferior show a moment.
    fn show(&self, controller: &mut Controller, destination: &Destination) -> Result<()>;
}

impl Controller {
    /// Goes to the moment that `find` chooses on the selected inferior's timeline, and reports nothing.
    pub(crate) fn go_to(
        &mut self,
        find: impl FnOnce(&dyn Timeline, &mut Self) -> Result<Destination>,
    ) -> Result<()> {
        let target = self.inferior.target.clone();
        let timeline: &dyn Timeline = match target.interpreter() {
            Some(cpu) => &InterpretedPast(cpu),
            None => &RecordedStops,
        };
        let destination = find(timeline, self)?;
        timeline.show(self, &destination)?;
        self.enter_stop(destination.event)
    }

    /// Shows the stop before this one.
    pub fn back(&mut self) -> Result<()> {
        self.go_to(|timeline, controller| timeline.previous_stop(controller))?;
        self.announce_stop()
    }

    /// Moves the thread in focus through the past.
    pub fn travel(&mut self, kind: StepKind, direction: Direction) -> Result<()> {
        self.go_to(|timeline, controller| timeline.search(controller, kind, direction))?;
        self.announce_stop()
    }

    /// Makes a moment of the interpreter's past the present stop.
    pub fn go_to_moment(&mut self, moment: u64, thread: ThreadId) -> Result<()> {
        if Some(moment) > self.target().interpreter().map(|cpu| cpu.shown().time()) {
            return Err(WrongState::FutureMoment.into());
        }
        let event = StopEvent::anywhere(StopReason::Step, Focus::Gpu(thread));
        self.go_to(|_, _| Ok(Destination { moment, event }))?;
        self.announce_stop()
    }
}
