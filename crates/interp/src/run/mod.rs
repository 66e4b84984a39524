//! Decides who moves: lanes within a warp, warps within a block, blocks within a cluster, and
//! clusters within the grid.
//!
//! Everything that changes the state advances its clock, and no choice depends on where a run was
//! paused. So a time names one state, and the past can be had by running again.

mod aside;
mod block;
mod calls;
mod cluster;
mod collectives;
pub mod condition;
mod executed;
mod history;
mod launch;
mod library;
mod lookahead;
mod observer;
mod printf;
mod rerun;
mod run_request;
mod state;
mod timeline;
mod trace;
mod trace_pipelines;
mod turns;
mod view;
mod warp;
mod watchpoints;

use crate::machine::{ClusterState, FaultKind, Memory, PageReader};
pub use aside::{CallFailure, Passed, Returned};
pub(crate) use block::{BARRIERS, NUMBERED_BARRIERS};
pub use launch::{Argument, Launch, LaunchError, LaunchOptions};
pub(crate) use observer::{LaneShare, LibraryEvent, Observer, ObserverRef, Step};
pub use rerun::{Rerun, RerunSummary, SkippedAccess};
pub use run_request::{Breakpoint, Edit, Goal, RunRequest, StatementFilter};
pub use state::State;
pub use timeline::Timeline;
pub use trace::{Definition, OperandValue, TensorElement, Tracer};
pub use turns::{Input, Patience};
pub use view::{Bits, CallView, ThreadStatus, ThreadView, WarpView};
pub use watchpoints::{WatchHit, WatchTarget, Watchpoint};

/// A point in a run's history. It is about the number of instructions that warps have run.
pub type Time = u64;

/// Returns true once the user has asked for a long operation to end.
pub type Interrupted<'a> = &'a (dyn Fn() -> bool + Sync);

/// A thread, by the rank of its block in the grid and its rank in the block. `x` counts fastest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadIndex {
    pub block: u64,
    pub rank: u32,
}

impl ThreadIndex {
    pub(crate) fn warp(self) -> usize {
        self.rank as usize / crate::machine::LANES
    }

    /// Returns the thread in another lane of this thread's warp.
    pub(crate) fn in_lane(self, lane: usize) -> Self {
        Self { rank: self.rank & !31 | lane as u32, ..self }
    }

    pub(crate) fn lane(self) -> usize {
        self.rank as usize % crate::machine::LANES
    }
}

/// Some lanes of one warp, which are about to run the statement at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    /// The thread in the warp's lane 0.
    pub first: ThreadIndex,
    pub lanes: u32,
    pub address: u64,
}

impl Arrival {
    pub fn threads(self) -> impl Iterator<Item = ThreadIndex> {
        crate::machine::lanes(self.lanes).map(move |lane| self.first.in_lane(lane))
    }
}

/// A statement that could not run. It has had no effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// The lanes that faulted.
    pub at: Arrival,
    pub kind: FaultKind,
    /// The text of the statement.
    pub instruction: String,
    pub line: u32,
}

/// The reason why [`Timeline::run`] returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Finished,
    /// The lanes in [`State::arrivals`] have halted, or the goal's thread or block has exited.
    Halted,
    /// A statement could not run. [`State::fault`] says why.
    Faulted,
    Interrupted,
    /// A statement has just accessed a watched place.
    Watched(WatchHit),
}

/// What a warp needs from outside its block.
struct Context<'a> {
    launch: &'a Launch,
    clock: &'a mut Time,
    until: Time,
    memory: &'a mut Memory,
    /// The state of the running block's cluster.
    cluster: &'a mut ClusterState,
    output: &'a mut Vec<u8>,
    /// The breakpoints, goal and filter that apply to the running block.
    triggers: &'a run_request::Triggers<'a>,
    page_reader: Option<PageReader<'a>>,
    summary: Option<&'a std::cell::RefCell<RerunSummary>>,
    observer: Option<ObserverRef<'a>>,
    /// Bad accesses before this time are passed over.
    skip_faults_until: Time,
    /// Whether any warp has halted under the current request.
    has_halted: bool,
}

impl Context<'_> {
    fn notify(&self, event: impl FnOnce(&mut dyn Observer)) {
        if let Some(observer) = self.observer {
            event(&mut *observer.borrow_mut());
        }
    }
}

/// Why a warp's turn has ended.
enum Turn {
    /// The time limit was reached. The warp can go on as if nothing had happened.
    Paused,
    /// The warp paused before a statement that the filter selects.
    Watched(Arrival),
    Halted(Arrival),
    /// The warp stands at a breakpoint whose condition none of its lanes meets.
    Passing,
    Faulted(Box<Fault>),
    /// The warp has run for long enough, or keeps polling.
    Yielded {
        is_stuck: bool,
    },
    /// None of the warp's lanes can move.
    Blocked,
    /// The goal's thread has exited, but others have not.
    GoalExited,
    Finished,
}

impl From<warpdbg_cuda::ThreadId> for ThreadIndex {
    fn from(id: warpdbg_cuda::ThreadId) -> Self {
        Self { block: id.block_rank(), rank: id.rank }
    }
}
