//! Goes back. The past is not kept but run again, so it has every thread and all of memory.

use super::Cpu;
use crate::coordinates::ThreadId;
use crate::target::Lane;
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_interp::{Edit, State, StatementFilter, Time};

/// A thread was about to run a statement.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Visit {
    pub time: Time,
    pub pc: Pc,
    /// How many calls it was inside.
    pub callers: usize,
}

impl Cpu {
    /// Comes just before the user moves on from a stop.
    pub fn note_stop(&self, focus: ThreadId) {
        self.stops.borrow_mut().push((self.shown().time(), focus));
    }

    pub fn last_stop(&self) -> Option<(Time, ThreadId)> {
        self.stops.borrow().last().copied()
    }

    /// `thread` then counts as having halted, so that it goes on from there.
    pub fn rewind(&self, time: Time, thread: Option<ThreadId>) {
        self.change(|timeline| {
            timeline.rewind(time);
            thread.map(|thread| timeline.edit(Edit::Halt(thread.into())))
        });
        self.stops.borrow_mut().retain(|(stop, _)| *stop < time);
        self.is_running.set(true);
    }

    pub(super) fn showing<T>(&self, state: &State, look: impl FnOnce() -> T) -> T {
        let present = self.shown.replace(Arc::new(state.clone()));
        let found = look();
        self.shown.replace(present);
        found
    }

    /// The past can be looked at even though the kernel has ended.
    pub fn searching<T>(&self, search: impl FnOnce() -> T) -> T {
        let was_running = self.is_running.replace(true);
        let found = search();
        self.is_running.set(was_running);
        found
    }

    /// Shows each earlier stop in turn.
    pub fn at_each_stop(&self, mut look: impl FnMut()) {
        let times: Vec<_> = self.stops.borrow().iter().map(|(time, _)| *time).collect();
        self.timeline.borrow().visit(times, |state| self.showing(state, &mut look));
    }

    /// Gives `choose` the statements that a thread has run, the latest first.
    pub fn trail<T>(
        &self,
        thread: ThreadId,
        choose: impl FnOnce(&mut dyn Iterator<Item = Visit>) -> T,
    ) -> T {
        let (timeline, watch, interrupt) = (
            self.timeline.borrow(),
            StatementFilter::Thread(thread.into()),
            &self.context.interrupt,
        );
        let visit = |state: &State, arrival: warpdbg_interp::Arrival| {
            let callers = state.thread(thread.into())?.calls().count() - 1;
            Some(Visit { time: state.time(), pc: Pc(arrival.address), callers })
        };
        choose(&mut timeline.search_back((&watch, Time::MAX), &|| interrupt.is_raised(), visit))
    }

    /// The last time that `judge` found something in lanes that passed a breakpoint. It is shown
    /// the kernel as it was then. With a thread, only that one counts.
    pub fn last_arrival<T>(
        &self,
        only: Option<ThreadId>,
        mut judge: impl FnMut(Vec<Lane>) -> Option<T>,
    ) -> Option<(Time, T)> {
        let mut breakpoints = self.all_breakpoints();
        if let Some(id) = only {
            breakpoints.iter_mut().for_each(|own| own.blocks = id.block.0.map(|at| at..=at));
        }
        let (timeline, watch, interrupt) = (
            self.timeline.borrow(),
            StatementFilter::Breakpoints(breakpoints),
            &self.context.interrupt,
        );
        let look = |state: &State, arrival: warpdbg_interp::Arrival| {
            only.is_none_or(|id| arrival.threads().any(|thread| thread == id.into()))
                .then_some(())?;
            self.showing(state, || {
                let mut lanes = self.lanes_of(&arrival);
                lanes.retain(|lane| only.is_none_or(|id| id == lane.thread));
                Some((state.time(), judge(lanes)?))
            })
        };
        timeline.search_back((&watch, Time::MAX), &|| interrupt.is_raised(), look).next()
    }
}
