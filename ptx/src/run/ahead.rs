//! Runs later blocks on other cores, each group on a copy of memory. A group's work is kept only
//! if it is exactly what running it in its turn would have given.

use super::order::Traps;
use super::state::{Limits, Pause, State};
use super::{Goal, Order, Stop, Time};
use crate::machine::Log;
use rayon::prelude::*;
use std::ops::Range;

/// About how long a group should take, so that handing it out costs little.
const GROUP_TIME: Time = 1 << 16;
const MAX_GROUP_BLOCKS: u64 = 1024;
const GROUPS_PER_CORE: u64 = 4;

/// What has been learnt of the blocks. It changes how fast they run, and nothing else.
#[derive(Default)]
pub(super) struct Lookahead {
    /// When the last block ended.
    last_end: Option<Time>,
    /// After a failure, so many blocks run in turn before the next try.
    rest: u64,
    failures: u32,
}

impl Lookahead {
    /// Comes between two blocks.
    pub fn advance(
        &mut self,
        state: &mut State,
        order: &Order,
        limits: &Limits<'_>,
        interrupted: &(dyn Fn() -> bool + Sync),
    ) {
        if limits.observer.is_some() {
            return;
        }
        let (cores, last_end) =
            (rayon::current_num_threads() as u64, self.last_end.replace(state.clock));
        self.rest = self.rest.saturating_sub(1);
        let Some(last_end) =
            last_end.filter(|_| cores > 1 && self.rest == 0 && order.goal == Goal::Free)
        else {
            return;
        };
        let size = (GROUP_TIME / (state.clock - last_end).max(1)).clamp(1, MAX_GROUP_BLOCKS);
        let is_unwatched = |&block: &u64| {
            !state.has_started(block)
                && Traps::new(order, limits.watch, &state.launch.geometry, block).is_empty()
        };
        let count = state
            .pending
            .clone()
            .take((size * cores * GROUPS_PER_CORE) as usize)
            .take_while(is_unwatched)
            .count() as u64;
        if count <= size {
            return;
        }
        let (base, end) = (state.clone(), state.pending.start + count);
        let groups: Vec<_> = (state.pending.start..end)
            .step_by(size as usize)
            .map(|first| first..end.min(first + size))
            .collect();
        let until = limits.until;
        let results: Vec<_> = groups
            .into_par_iter()
            .map(|blocks| run_alone(&base, blocks, until, interrupted))
            .collect();
        for result in results {
            let fits = |ahead: &State| state.clock + (ahead.clock - base.clock) <= limits.until;
            match result.filter(fits) {
                Some(ahead) if state.memory.commit(&base.memory, &ahead.memory) => {
                    state.clock += ahead.clock - base.clock;
                    state.pending.start = ahead.pending.end;
                    state.output.extend(ahead.output);
                }
                _ => {
                    self.failures = (self.failures + 1).min(16);
                    self.rest = count << self.failures >> 2;
                    break;
                }
            }
        }
        state.skip_started();
        self.last_end = Some(state.clock);
    }
}

/// `None` unless the blocks simply run to their ends.
fn run_alone(
    base: &State,
    blocks: Range<u64>,
    until: Time,
    interrupted: &(dyn Fn() -> bool + Sync),
) -> Option<State> {
    let mut state =
        State { pending: blocks, early: Default::default(), output: Vec::new(), ..base.clone() };
    // Its clock is not the one that the blocks would have in their turn.
    state.lenient_until = 0;
    state.memory.log = Some(Log::default());
    loop {
        let limits = Limits::until(until.min(state.clock + GROUP_TIME));
        match state.run(&Order::default(), &limits) {
            Pause::Stop(Stop::Finished) => return Some(state),
            Pause::Time | Pause::BetweenBlocks if state.clock < until && !interrupted() => {}
            _ => return None,
        }
    }
}
