//! The statements that one thread has run, with their operands.

use super::trace_pipelines::{MainTerm, main_terms};
use super::{Bits, Interrupted, State, StatementFilter, ThreadIndex, Time, Timeline};

use warpdbg_ptx::syntax::{Family, Operand, Statement};

/// The most statements that one history holds.
const MAX_VISITS: usize = 1 << 17;
/// A history serves a moment only if it has so many statements before that, or all of them.
const LEAST_VISITS: usize = MAX_VISITS / 8;

/// One execution of one statement by one thread.
pub(super) struct Visit {
    pub time: Time,
    pub address: u64,
    pub function: usize,
    pub statement: usize,
    /// The address of each call around the statement, innermost first.
    pub callers: Box<[u64]>,
    /// The value of each leaf of the statement's sources.
    values: Box<[Option<Bits<u64>>]>,
    /// For a matrix product, the main term of each of the thread's elements.
    pub terms: Option<Box<[MainTerm]>>,
}

fn leaves(statement: &Statement) -> impl Iterator<Item = &Operand> {
    statement.sources().iter().flat_map(Operand::leaves)
}

impl Visit {
    /// Records the statement that a thread is about to run, unless its guard excludes the thread.
    pub fn of(state: &State, thread: ThreadIndex) -> Option<Self> {
        let (view, layout) = (state.thread(thread)?, state.launch().layout());
        let call = view.calls().next()?;
        let address = call.address();
        let (function, index) = layout.statement_at(address)?;
        let statement = &layout.body(function)?.statements[index];
        if let Some(guard) = statement.guard
            && (call.register(guard.register)?.value & 1 == 1) == guard.is_negated
        {
            return None;
        }
        let values = leaves(statement).map(|leaf| call.leaf(leaf)).collect();
        let callers = view.calls().skip(1).map(|call| call.address()).collect();
        Some(Self {
            time: state.time(),
            address,
            function,
            statement: index,
            callers,
            values,
            terms: None,
        })
    }

    pub fn value(&self, statement: &Statement, operand: &Operand) -> Option<Bits<u64>> {
        *leaves(statement).zip(&self.values).find(|(leaf, _)| *leaf == operand)?.1
    }
}

/// The last statements that one thread has run before some time.
pub(super) struct History {
    /// The latest comes first.
    visits: Vec<Visit>,
    end: Time,
}

impl History {
    pub fn record(
        timeline: &Timeline,
        thread: ThreadIndex,
        end: Time,
        interrupted: Interrupted<'_>,
    ) -> Self {
        let (filter, layout) =
            (StatementFilter::Thread(thread), timeline.state().launch().layout());
        let look = |state: &State, _| {
            let visit = Visit::of(state, thread)?;
            let statement = &layout.body(visit.function)?.statements[visit.statement];
            let is_matrix = statement.opcode().family() == Family::Matrix;
            Some(Visit {
                terms: is_matrix.then(|| main_terms(state, thread, statement)).flatten(),
                ..visit
            })
        };
        let visits = timeline.search_back((&filter, end), interrupted, look);
        Self { visits: visits.take(MAX_VISITS).collect(), end }
    }

    /// Returns the time of the earliest statement, if the thread has run others before that.
    pub fn cut_at(&self) -> Option<Time> {
        self.visits.get(MAX_VISITS - 1).map(|visit| visit.time)
    }

    pub fn serves(&self, time: Time) -> bool {
        let has_enough = || self.visits[MAX_VISITS - LEAST_VISITS].time < time;
        time <= self.end && (self.cut_at().is_none() || has_enough())
    }

    pub fn before(&self, time: Time) -> impl Iterator<Item = &Visit> {
        self.visits[self.visits.partition_point(|visit| visit.time >= time)..].iter()
    }

    /// Returns the time at which the thread ran its next statement after `time`, or else the history's end.
    pub fn after(&self, time: Time) -> Time {
        let later = self.visits.partition_point(|visit| visit.time > time);
        later.checked_sub(1).map_or(self.end, |index| self.visits[index].time)
    }
}
