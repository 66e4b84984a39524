//! Runs later blocks on other cores, each group on a copy of memory. A group's work is kept only
//! if it is exactly what running it in its turn would have given.

use super::run_request::Triggers;
use super::state::{Limits, Pause, State};
use super::{Goal, Interrupted, RunRequest, StatementFilter, Stop, Time};
use crate::machine::AccessLog;
use rayon::prelude::*;
use std::ops::Range;

/// About how long a group should take, so that handing it out costs little.
const GROUP_TIME: Time = 1 << 16;
/// A group that still polls after this long must run in its turn.
const WAITING_TIME: Time = 1 << 22;
const MAX_GROUP_BLOCKS: u64 = 1024;
const GROUPS_PER_CORE: u64 = 4;

/// The statistics that decide when blocks run ahead. They affect speed, and nothing else.
#[derive(Default)]
pub(super) struct Lookahead {
    /// The time at which the last block ended.
    last_end: Option<Time>,
    /// How many blocks must run in turn, after a conflict, before the next attempt.
    rest: u64,
    failures: u32,
}

impl Lookahead {
    /// Runs a batch of pending blocks in parallel, if that seems worthwhile. No block may be
    /// resident. Groups are committed in order, and the first conflict discards the rest.
    pub fn advance(&mut self, state: &mut State, request: &RunRequest, limits: &Limits<'_>) {
        if limits.observer.is_some() {
            return;
        }
        let (cores, last_end) =
            (rayon::current_num_threads() as u64, self.last_end.replace(state.clock));
        self.rest = self.rest.saturating_sub(1);
        let Some(last_end) =
            last_end.filter(|_| cores > 1 && self.rest == 0 && request.goal == Goal::Free)
        else {
            return;
        };
        let size = (GROUP_TIME / (state.clock - last_end).max(1)).clamp(1, MAX_GROUP_BLOCKS);
        let geometry = &state.launch.geometry;
        let is_unwatched = |&cluster: &u64| {
            geometry.members(cluster).all(|block| {
                !state.has_started(block)
                    && Triggers::new(request, limits.filter, geometry, block).are_conditional()
            })
        };
        let batch = state.pending.clone().take((size * cores * GROUPS_PER_CORE) as usize);
        let count = batch.take_while(is_unwatched).count() as u64;
        if count <= size {
            return;
        }
        let (base, end) = (state.clone(), state.pending.start + count);
        let (firsts, until) =
            (Vec::from_iter((state.pending.start..end).step_by(size as usize)), limits.until);
        let (interrupted, triggers) = (limits.interrupted, (request, limits.filter));
        let run = |first: u64| {
            run_alone(&base, first..end.min(first + size), triggers, until, interrupted)
        };
        let results: Vec<_> = firsts.into_par_iter().map(run).collect();
        for result in results {
            let fits = |ahead: &State| state.clock + (ahead.clock - base.clock) <= limits.until;
            match result.filter(fits) {
                Some(ahead) if state.memory.commit(&base.memory, &ahead.memory) => {
                    state.clock += ahead.clock - base.clock;
                    state.pending.start = ahead.pending.end;
                    state.output.extend(ahead.output);
                }
                _ => {
                    tracing::debug!(state.pending.start, "discarding blocks that ran ahead");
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

/// Runs blocks on a copy of `base`. Returns `None` unless they simply run to their ends.
fn run_alone(
    base: &State,
    blocks: Range<u64>,
    (request, filter): (&RunRequest, Option<&StatementFilter>),
    until: Time,
    cut: Interrupted<'_>,
) -> Option<State> {
    let mut state = base.clone();
    (state.pending, state.early, state.output) = (blocks, Default::default(), Vec::new());
    // The copy's clock is not the one that the blocks would have in their turn.
    state.skip_faults_until = 0;
    state.memory.log = Some(AccessLog::default());
    loop {
        let limits = Limits { filter, ..Limits::until(until.min(state.clock + GROUP_TIME)) };
        // A block that waits for the host would never end here.
        let is_waiting = |state: &State| {
            state.clock - base.clock > WAITING_TIME && state.repeated_polls() > WAITING_TIME >> 10
        };
        match state.run(request, &limits) {
            _ if !state.arrivals().is_empty() => return None,
            Pause::Time if is_waiting(&state) => return None,
            Pause::Stop(Stop::Finished) => return Some(state),
            Pause::Time | Pause::BetweenBlocks if state.clock < until && !cut() => {}
            _ => return None,
        }
    }
}
