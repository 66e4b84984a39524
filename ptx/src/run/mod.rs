//! Decides who moves: lanes within a warp, warps within a block, and blocks within the grid.
//!
//! Everything that changes the state advances its clock, and no choice depends on where a run was
//! paused. So a time names one state, and the past can be had by running again.

mod ahead;
mod block;
mod calls;
mod gather;
mod launch;
mod library;
mod observer;
mod order;
mod printf;
mod rerun;
mod state;
mod timeline;
mod trace;
mod trail;
mod view;
mod warp;
mod watchpoints;

use crate::machine::{FaultKind, Memory, Supply};
pub use launch::{Argument, Launch, Surroundings};
pub(crate) use observer::{Observed, Observer, Service, Share, Step};
pub use order::{Breakpoint, Edit, Goal, Order, Watch};
pub use rerun::{PassedAccess, Rerun, Survey};
pub use state::State;
pub use timeline::Timeline;
pub use trace::{Datum, Making, Tracer};
pub use view::{Bits, CallView, Presence, ThreadView, WarpView};
pub use watchpoints::{WatchHit, Watched, Watchpoint};

/// About the number of instructions that warps have run.
pub type Time = u64;

/// Both ranks count x fastest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadIndex {
    pub block: u64,
    pub rank: u32,
}

impl ThreadIndex {
    pub(crate) fn warp(self) -> usize {
        self.rank as usize / crate::machine::LANES
    }

    pub(crate) fn lane(self) -> usize {
        self.rank as usize % crate::machine::LANES
    }
}

/// Some lanes of one warp, which are about to run the statement at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrival {
    /// The warp's lane 0.
    pub first: ThreadIndex,
    pub lanes: u32,
    pub address: u64,
}

impl Arrival {
    pub fn threads(self) -> impl Iterator<Item = ThreadIndex> {
        let thread = move |lane| ThreadIndex { rank: self.first.rank + lane as u32, ..self.first };
        crate::machine::lanes(self.lanes).map(thread)
    }
}

/// The statement has had no effect.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The guilty lanes.
    pub at: Arrival,
    pub kind: FaultKind,
    /// The statement, and its line in the PTX.
    pub instruction: String,
    pub line: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    Finished,
    /// [`State::arrivals`] says who. There is no one if a goal's thread or block has exited.
    Halted,
    /// [`State::fault`] says why.
    Faulted,
    Interrupted,
    /// The statement has been run.
    Watched(WatchHit),
}

/// What a warp needs from outside its block.
struct Context<'a> {
    launch: &'a Launch,
    clock: &'a mut Time,
    until: Time,
    memory: &'a mut Memory,
    output: &'a mut Vec<u8>,
    /// For the block that runs.
    traps: &'a order::Traps<'a>,
    supply: Option<Supply<'a>>,
    survey: Option<&'a std::cell::RefCell<Survey>>,
    observer: Option<Observed<'a>>,
    /// Bad accesses before this time are passed over.
    lenient_until: Time,
}

impl Context<'_> {
    fn tell(&self, event: impl FnOnce(&mut dyn Observer)) {
        if let Some(observer) = self.observer {
            event(&mut *observer.borrow_mut());
        }
    }
}

/// Why a warp's turn has ended.
enum Turn {
    /// The time is up. It goes on as if nothing had happened.
    Paused,
    /// The same, for a watch.
    Watched(Arrival),
    Halted(Arrival),
    Faulted(Box<Fault>),
    /// It has run for long enough, or keeps polling.
    Yielded {
        is_stuck: bool,
    },
    /// None of its lanes can move.
    Blocked,
    /// The goal's thread has exited, but others have not.
    GoalExited,
    Finished,
}
