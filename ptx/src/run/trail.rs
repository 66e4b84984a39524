//! The statements that one thread has run, with their operands.

use super::{Bits, State, ThreadIndex, Time, Timeline, Watch};
use crate::STATEMENT_BYTES;
use crate::syntax::{Operand, Statement};

/// Earlier ones are forgotten.
const MAX_VISITS: usize = 1 << 19;

pub(super) struct Visit {
    pub time: Time,
    pub address: u64,
    pub function: usize,
    pub statement: usize,
    /// The address of each call that it is inside, innermost first.
    pub callers: Box<[u64]>,
    /// One for each leaf of the statement's sources.
    values: Box<[Option<Bits<u64>>]>,
}

fn leaves(statement: &Statement) -> impl Iterator<Item = &Operand> {
    statement.sources().iter().flat_map(Operand::leaves)
}

impl Visit {
    /// Of the statement that a thread is about to run. `None` if its guard keeps the thread out.
    pub fn of(state: &State, thread: ThreadIndex) -> Option<Self> {
        let (view, layout) = (state.thread(thread)?, state.launch().program().layout());
        let call = view.calls().next()?;
        let (function, address) = (call.function(), call.address());
        let index = ((address - layout.function_address(function)) / STATEMENT_BYTES) as usize;
        let statement = &layout.module().functions[function].body.as_ref()?.statements[index];
        if let Some(guard) = statement.guard
            && (call.register(guard.register)?.value & 1 == 1) == guard.is_negated
        {
            return None;
        }
        let values = leaves(statement).map(|leaf| call.leaf(leaf)).collect();
        let callers = view.calls().skip(1).map(|call| call.address()).collect();
        Some(Self { time: state.time(), address, function, statement: index, callers, values })
    }

    pub fn value(&self, statement: &Statement, operand: &Operand) -> Option<Bits<u64>> {
        *leaves(statement).zip(&self.values).find(|(leaf, _)| *leaf == operand)?.1
    }
}

/// The latest first.
pub(super) struct Trail(Vec<Visit>);

impl Trail {
    pub fn record(
        timeline: &Timeline,
        thread: ThreadIndex,
        interrupted: &(dyn Fn() -> bool + Sync),
    ) -> Self {
        let (watch, look) = (Watch::Thread(thread), |state: &State, _| Visit::of(state, thread));
        Self(
            timeline.search_back((&watch, Time::MAX), interrupted, look).take(MAX_VISITS).collect(),
        )
    }

    pub fn before(&self, time: Time) -> impl Iterator<Item = &Visit> {
        self.0[self.0.partition_point(|visit| visit.time >= time)..].iter()
    }

    /// When the thread next moved.
    pub fn after(&self, time: Time) -> Time {
        let later = self.0.partition_point(|visit| visit.time > time);
        later.checked_sub(1).map_or(Time::MAX, |index| self.0[index].time)
    }
}
