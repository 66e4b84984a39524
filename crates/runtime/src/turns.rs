//! Lets a launch give way to the host and to other work, and later go on.
//!
//! A launch has all memory to itself during a turn. At the turn's end its changes are published, and
//! at the start of its next turn it takes in those of the others. If host threads could be using
//! pinned or managed memory meanwhile, the device's owner must stop them for the turn.

use crate::allocations::Allocation;
use crate::device::Device;
use crate::launch::{Reach, Running};
use warpdbg_interp::check::StatementFootprint;
use warpdbg_interp::{Input, Patience, State, Time};

/// How long a polling launch runs in its first turn, and at least and at most in later ones.
const FIRST_TURN: Time = 1 << 17;
const SHORTEST_TURN: Time = 1 << 13;
const LONGEST_TURN: Time = 1 << 19;
/// How long a block runs, without polling, before its launch gives way. It could be waiting with
/// plain loads.
const BUSY_TURN: Time = 1 << 24;
/// About how many bytes of host memory can be compared in the time of one instruction.
const BYTES_PER_INSTRUCTION: u64 = 64;
/// How many turns a polling launch that keeps changing memory gets after the program's end.
const TURNS_AT_EXIT: u64 = 64;

/// Tells a launch from all others of a program and its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaunchId {
    pid: u32,
    clock: u64,
}

/// What is known of a launch's turns so far.
#[derive(Default)]
pub(crate) struct Turns {
    /// The number of the last turn that the launch has ended, among all of its device's, or 0.
    last: u64,
    /// How many of the device's jobs had ended by then.
    ended_jobs: u64,
    /// Whether the launch was polling at the end of that turn, and whether it had changed memory.
    is_polling: bool,
    has_changed_memory: bool,
    /// Whether the launch was polling at the end of any turn.
    pub has_polled: bool,
    /// How many turns in a row have begun with no change from outside.
    idle: u32,
    /// The program's memory as the launch left it, until its next turn begins.
    left: Option<warpdbg_interp::Memory>,
}

impl Running {
    pub(crate) fn has_given_way(&self) -> bool {
        self.turns.last > 0
    }
}

impl Device {
    /// Returns the id of the launch that the device has paused for, and whether it has had a turn.
    pub fn launch_id(&self) -> Option<(LaunchId, bool)> {
        let (running, pid) = (self.running.as_ref()?, self.journal.process.pid);
        Some((LaunchId { pid, clock: running.logged.clock }, running.has_given_way()))
    }

    /// Returns how long the paused launch may run in this turn. Turns grow while nothing comes from
    /// outside, and with the host memory that must be compared for each.
    pub fn patience(&self) -> Patience {
        let turn = match &self.running {
            Some(running) if running.has_given_way() => {
                (SHORTEST_TURN << running.turns.idle.min(16)).min(LONGEST_TURN)
            }
            _ => FIRST_TURN,
        };
        let least = self.host_bytes() / BYTES_PER_INSTRUCTION;
        let busy = if self.has_streams_or_host_memory() { BUSY_TURN } else { Time::MAX };
        Patience::new(turn.max(least), busy.max(least))
    }

    /// Returns whether the paused launch could exchange signals or share atomics with running host
    /// threads. Those would then see its stores in the wrong order, or lose their own.
    pub(crate) fn launch_may_meet_host(&self) -> bool {
        let may_signal = |it: &Running| it.has_given_way() || it.launch.kernel.may_signal();
        self.allocations.on_host().next().is_some() && self.running.as_ref().is_some_and(may_signal)
    }

    /// Ends a turn of the paused launch, which has not finished, and publishes its memory. A check
    /// also gives the footprint of this turn.
    pub fn give_way(
        &mut self,
        state: &State,
        patience: &Patience,
        footprint: Option<Vec<StatementFootprint>>,
    ) {
        let Some(mut running) = self.running.take() else { return };
        tracing::debug!(
            running.logged.clock,
            is_polling = patience.is_polling(),
            "a launch gives way"
        );
        let left = state.clone().into_memory();
        let before = self.publish(&mut running, left.clone(), footprint);
        self.turn_count += 1;
        running.turns = Turns {
            last: self.turn_count,
            ended_jobs: self.queue.ended(),
            is_polling: patience.is_polling(),
            has_changed_memory: !left.is_same(&before),
            has_polled: running.turns.has_polled || patience.is_polling(),
            idle: running.turns.idle,
            left: Some(left),
        };
        self.parked.push_back(running);
    }

    /// Pauses the device for the launch that has waited longest for a turn, if there is one.
    pub(crate) fn unpark(&mut self) -> bool {
        self.running = self.running.take().or_else(|| self.parked.pop_front());
        self.running.is_some()
    }

    /// Returns what the paused launch, which gave way in this state, must take in to begin its turn.
    /// Returns `None` if it has had that already, or has not given way.
    pub fn take_input(&mut self, state: &State) -> Option<Input> {
        let running = self.running.as_mut()?;
        let (left, launch) = (running.turns.left.take()?, running.launch.clone());
        let (now, _) = self.memory_for(&launch, Reach::Everything, Some(&left));
        let (is_same, is_checked) = (now.is_same(&left), self.watch.is_some());
        let Running { turns, uses, .. } = self.running.as_mut()?;
        turns.idle = if is_same { turns.idle + 1 } else { 0 };
        if is_checked && turns.is_polling {
            for (address, bytes) in now.changed_runs(&left) {
                uses.received.insert(address..address + bytes.len() as u64);
            }
        }
        Some(Input::new(state, (!is_same).then_some([left, now]), turns.is_polling))
    }

    /// Returns whether the launch with the next turn would only go on polling, as far as a quick
    /// look shows: no other work has run since its last turn, and the host has changed nothing.
    pub(crate) fn has_no_news(&self) -> bool {
        const MAX_COMPARED_BYTES: u64 = 1 << 20;
        let Some(Running { turns, .. }) = self.parked.front() else { return false };
        let is_unchanged = |Allocation { addresses, .. }: &Allocation| {
            let size = addresses.end - addresses.start;
            let left =
                turns.left.as_ref().and_then(|left| left.read(addresses.start, size as usize));
            left.is_some() && left == self.host_behind_protection().read(addresses.start, size).ok()
        };
        turns.is_polling
            && (turns.last, turns.ended_jobs) == (self.turn_count, self.queue.ended())
            && self.host_bytes() <= MAX_COMPARED_BYTES
            && self.allocations.on_host().all(is_unchanged)
    }

    fn host_bytes(&self) -> u64 {
        self.allocations.on_host().map(Allocation::size).sum()
    }

    /// Returns whether every unfinished launch has had a turn after the one with this number, and
    /// is still only waiting.
    pub(crate) fn is_quiet_since(&self, turn: u64) -> bool {
        self.parked.iter().all(|Running { turns, .. }| {
            let grace = if turns.has_changed_memory { TURNS_AT_EXIT } else { 0 };
            turns.is_polling && turns.last > turn + grace
        })
    }

    /// Ends all launches that have given way, as a fault or the program's end does.
    pub(crate) fn drop_parked_launches(&mut self) {
        for running in std::mem::take(&mut self.parked) {
            self.queue.end(running.job);
            self.observe_launch(running);
        }
    }
}
