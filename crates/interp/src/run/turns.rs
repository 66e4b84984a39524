//! Lets one launch of a program take turns with the host and with other launches.
//!
//! [`Patience`] decides when a launch gives way. What the others have done to memory meanwhile comes
//! back as an [`Input`], which is recorded with its time so that the run can be repeated.

use super::{State, Time};
use crate::machine::Memory;
use std::sync::Arc;

/// A launch counts as polling once its warps have read unchanged values this often.
const WAITING_POLLS: u64 = 4;

/// Decides when a launch has run for so long, with no block ending, that it may be waiting for
/// something outside it.
#[derive(Debug, Clone)]
pub struct Patience {
    /// How long the launch may run if it polls, and how long if it does not.
    polling_time: Time,
    busy_time: Time,
    /// The moment since which no block has ended.
    since: Option<Moment>,
    /// The time that has been counted for the stops since that moment.
    credit: Time,
    is_polling: bool,
    is_spent: bool,
}

#[derive(Debug, Clone, Copy)]
struct Moment {
    time: Time,
    ended_blocks: u64,
    repeated_polls: u64,
}

impl Patience {
    /// Creates the patience for one turn: `polling_time` for a launch that keeps reading the same
    /// values with volatile or atomic accesses, and `busy_time` for any other.
    pub fn new(polling_time: Time, busy_time: Time) -> Self {
        Self { polling_time, busy_time, since: None, credit: 0, is_polling: false, is_spent: false }
    }

    /// Returns whether the launch must give way now.
    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// Returns whether the launch has been polling since a block last ended.
    pub fn is_polling(&self) -> bool {
        self.is_polling
    }

    /// Takes in the state that the run has reached, and returns whether the launch must give way.
    pub(crate) fn observe(&mut self, state: &State) -> bool {
        let started = state.pending.start + state.early.len() as u64;
        let ended_blocks = started.saturating_sub(state.resident.len() as u64);
        let now =
            || Moment { time: state.clock, ended_blocks, repeated_polls: state.repeated_polls() };
        match self.since.filter(|it| it.ended_blocks == ended_blocks && it.time <= state.clock) {
            None => {
                *self = Self { since: Some(now()), ..Self::new(self.polling_time, self.busy_time) }
            }
            Some(since) if state.clock - since.time + self.credit >= self.polling_time => {
                self.is_polling = now().repeated_polls >= since.repeated_polls + WAITING_POLLS;
                self.is_spent = self.is_polling || state.clock - since.time >= self.busy_time;
            }
            Some(_) => {}
        }
        self.is_spent
    }

    /// Counts a stop as a part of the turn. Otherwise a user who steps round a polling loop would
    /// never see the host's answer.
    pub(super) fn observe_stop(&mut self, state: &State) {
        const STOPS_PER_TURN: u64 = 16;
        self.credit += self.polling_time / STOPS_PER_TURN;
        self.observe(state);
    }
}

/// What a launch finds when it goes on after giving way.
#[derive(Clone)]
pub struct Input {
    pub(super) time: Time,
    /// The program's memory as the launch left it and as it is now, unless those are the same.
    change: Option<Arc<[Memory; 2]>>,
    /// Whether the block that was running lets the next one go first.
    passes_turn: bool,
}

impl Input {
    /// Creates the input for a launch that has given way in this state. `change` is the program's
    /// memory before and after the others ran. Only the blocks of a polling launch change places.
    pub fn new(state: &State, change: Option<[Memory; 2]>, is_polling: bool) -> Self {
        Self { time: state.clock, change: change.map(Arc::new), passes_turn: is_polling }
    }
}

impl State {
    /// Applies an input. The next request then goes on with the last one, and starts nothing anew.
    pub fn take_input(&mut self, input: &Input) {
        if let Some([before, after]) = input.change.as_deref() {
            self.memory.merge(before, after);
        }
        self.clock += 1;
        self.round.resumption = Some(input.passes_turn);
    }

    /// Returns how often the resident warps have polled values that they had read before.
    pub(super) fn repeated_polls(&self) -> u64 {
        let warps = self.blocks().flat_map(|block| &block.warps);
        warps.map(|warp| warp.polls.recurrences).sum()
    }
}

#[cfg(test)]
mod tests {
    use crate::machine::Polls;

    #[test]
    fn the_hundredth_wait_is_noticed_as_soon_as_the_first() {
        let mut polls = Polls::default();
        for round in 1..=100 {
            let earlier = polls.recurrences;
            // A loop polls three flags, which have new values in each round.
            (0..60).for_each(|poll| polls.note(3 * round + poll % 3));
            assert!(polls.recurrences >= earlier + super::WAITING_POLLS, "round {round}");
        }
    }
}
