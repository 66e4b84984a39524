//! The events that a run reports to its observers: checks and watchpoints, which change nothing.

use super::{ThreadIndex, Time};
use crate::machine::{BadAccess, Core, MbarrierEvent};
use std::cell::RefCell;
use std::ops::Range;

pub(crate) type ObserverRef<'a> = &'a RefCell<dyn Observer>;

/// Some lanes of a warp, at one statement.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// The thread in the warp's lane 0.
    pub first: ThreadIndex,
    /// The lanes at the statement. [`Core::mask`] has those that its guard lets through.
    pub lanes: u32,
    pub function: usize,
    pub statement: usize,
    pub address: u64,
    pub first_row: usize,
    /// The number that [`Observer::stack`] gave to the calls around the statement.
    pub stack: u32,
    /// The time just before the statement.
    pub time: Time,
}

impl Step {
    pub fn thread(&self, lane: usize) -> ThreadIndex {
        self.first.in_lane(lane)
    }
}

/// One lane's part in a shuffle, a vote or the like.
#[derive(Clone, Copy)]
pub(crate) struct LaneShare {
    pub lane: usize,
    pub step: Step,
    /// The mask as the lane gave it.
    pub mask: u32,
    /// The lanes of that mask that have not exited.
    pub members: u32,
    /// The lanes whose contributions this lane's result depends on.
    pub from: u32,
}

/// An effect of `malloc`, `free` or `printf`.
pub(crate) enum LibraryEvent {
    /// These local bytes decide what the function does, or are printed.
    Use(Range<usize>),
    /// These local bytes receive the result. For `malloc`, the range is the new block.
    Result(Range<usize>, Option<Range<u64>>),
    Free(u64),
}

/// Follows a run. A warp is identified by its lane 0, or by its bit in a mask of a block's warps.
#[allow(unused_variables)]
pub(crate) trait Observer {
    /// Returns a number that stands for a chain of call addresses, outermost first.
    fn stack(&mut self, callers: &mut dyn Iterator<Item = u64>) -> u32 {
        0
    }

    /// Called before any statement runs.
    fn before(&mut self, core: &Core<'_>, step: &Step) {}

    /// Called after a computation or a memory access, with its accesses in [`Core::touches`].
    fn after(&mut self, core: &Core<'_>, step: &Step) {}

    /// Called when all lanes of a warp are about to run a matrix instruction.
    fn converge(&mut self, warp: ThreadIndex, time: Time) {}

    fn bad_accesses(&mut self, core: &Core<'_>, step: &Step, bad: &[BadAccess]) {}

    fn collective(&mut self, shares: &[LaneShare]) {}

    /// Called when lanes have begun a call, with the local addresses of its frame and depot.
    fn enter(&mut self, warp: ThreadIndex, lanes: u32, frame: Range<u32>, depot: Range<u32>) {}

    /// Called when an argument or a result has been copied within local memory.
    fn copy(&mut self, warp: ThreadIndex, lanes: u32, from: Range<u32>, to: u32) {}

    /// Called for each effect of a lane's call to one of the driver's functions.
    fn library_event(&mut self, core: &Core<'_>, step: &Step, lane: usize, event: LibraryEvent) {}

    /// Called when the lanes of `step` have been counted at a barrier.
    fn arrive(&mut self, step: &Step, barrier: usize) {}

    /// Called when a barrier opens. `is_whole` is true if it has no count of threads.
    fn open(&mut self, block: u64, barrier: usize, (waiting, is_whole): (u32, bool), time: Time) {}

    /// Called when a warp has arrived at its cluster's barrier.
    fn arrive_in_cluster(&mut self, step: &Step) {}

    /// Called when the barrier of a block's cluster opens.
    fn open_in_cluster(&mut self, block: u64) {}

    /// Called when a warp's wait at its cluster's barrier is over.
    fn leave_in_cluster(&mut self, warp: ThreadIndex, time: Time) {}

    /// Called when copies have landed in a block's cluster, though no thread has waited for them.
    fn landed(&mut self, block: u64, events: &[MbarrierEvent]) {}

    fn end_block(&mut self, block: u64) {}

    /// Returns whether the run must pause before anything else moves.
    fn must_pause(&self) -> bool {
        false
    }
}
