//! What a debugger asks of a run.

use super::condition::{Arrived, Condition};
use super::{Arrival, ThreadIndex, Time, Turn};
use crate::Geometry;
use std::ops::RangeInclusive;
use std::sync::Arc;
use warpdbg_ptx::syntax::{RegisterId, Space};

/// A statement at which the lanes of some blocks halt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Breakpoint {
    pub address: u64,
    /// The indices that a block must have, along each axis.
    pub blocks: [RangeInclusive<u32>; 3],
    pub condition: Option<Arc<Condition>>,
}

impl Breakpoint {
    pub fn everywhere(address: u64) -> Self {
        Self { address, blocks: [const { 0..=u32::MAX }; 3], condition: None }
    }

    pub fn applies(&self, index: [u32; 3]) -> bool {
        self.blocks.iter().zip(index).all(|(axis, at)| axis.contains(&at))
    }
}

/// The conditions that end a run. Lanes halt once for each time that they reach a breakpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunRequest {
    pub breakpoints: Vec<Breakpoint>,
    pub goal: Goal,
}

/// Which threads a run moves, and how far.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Goal {
    /// Run everything. After the first halt, other warps run until they halt too, as on a GPU.
    #[default]
    Free,
    /// Run this thread to one of these addresses. Other warps move only while it waits.
    Reach(ThreadIndex, Vec<u64>),
    /// Run this thread to its next statement. Other warps move only while it waits.
    Instruction(ThreadIndex),
    /// Run only this block, out of its turn if need be.
    Block(u64),
}

impl Goal {
    pub(super) fn thread(&self) -> Option<ThreadIndex> {
        match self {
            Self::Reach(thread, _) | Self::Instruction(thread) => Some(*thread),
            Self::Free | Self::Block(_) => None,
        }
    }
}

/// Selects the statements that a search of the past is shown, just before each of them runs.
#[derive(Debug, Clone)]
pub enum StatementFilter {
    Thread(ThreadIndex),
    Breakpoints(Vec<Breakpoint>),
}

/// A change that the user makes to a stopped run.
#[derive(Debug, Clone)]
pub enum Edit {
    Memory {
        thread: ThreadIndex,
        space: Space,
        address: u64,
        bytes: Vec<u8>,
    },
    /// Sets a register of the call at this depth, and the probe slot that has its value.
    Register {
        thread: ThreadIndex,
        depth: usize,
        register: RegisterId,
        slot: u32,
        bits: u64,
    },
    /// Makes the thread count as having halted where it stands.
    Halt(ThreadIndex),
}

/// The parts of a [`RunRequest`] and a [`StatementFilter`] that concern one block.
pub(super) struct Triggers<'a> {
    halts: Vec<&'a Breakpoint>,
    pub goal: &'a Goal,
    /// The goal's thread, if it is in this block.
    pub goal_thread: Option<ThreadIndex>,
    watched: Vec<&'a Breakpoint>,
    watched_thread: Option<ThreadIndex>,
    /// The time at which the filter last paused the run, so that it does not do so again.
    pub seen: Option<Time>,
}

impl<'a> Triggers<'a> {
    pub fn new(
        request: &'a RunRequest,
        filter: Option<&'a StatementFilter>,
        geometry: &Geometry,
        block: u64,
    ) -> Self {
        let applying = |all: &'a [Breakpoint]| {
            all.iter().filter(|found| found.applies(geometry.block_index(block))).collect()
        };
        let (watched, watched_thread) = match filter {
            Some(StatementFilter::Breakpoints(all)) => (applying(all), None),
            Some(StatementFilter::Thread(thread)) => {
                (Vec::new(), Some(*thread).filter(|t| t.block == block))
            }
            None => (Vec::new(), None),
        };
        let goal_thread = request.goal.thread().filter(|thread| thread.block == block);
        let (halts, goal) = (applying(&request.breakpoints), &request.goal);
        Self { halts, goal, goal_thread, watched, watched_thread, seen: None }
    }

    pub fn can_halt(&self) -> bool {
        !self.halts.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.can_halt()
            && self.goal_thread.is_none()
            && self.watched.is_empty()
            && self.watched_thread.is_none()
    }

    /// Returns whether a block can run to its end without a halt or a pause.
    pub fn are_conditional(&self) -> bool {
        self.goal_thread.or(self.watched_thread).is_none()
            && self.halts.iter().chain(&self.watched).all(|found| found.condition.is_some())
    }

    /// Returns how the turn of a warp ends that has come to a statement, if it ends there.
    #[inline]
    pub fn halts(&self, arrival: Arrival, warp: &mut Arrived<'_, '_>) -> Option<Turn> {
        let is_goal = is_among(self.goal_thread, arrival.first.warp(), arrival.lanes)
            && !matches!(self.goal, Goal::Reach(_, stops) if !stops.contains(&arrival.address));
        match if is_goal { Some(true) } else { is_met(&self.halts, arrival.address, warp) }? {
            true => Some(Turn::Halted(arrival)),
            // Other warps move only while a goal's thread waits, so it must not wait for them.
            false => self.goal.thread().is_none().then_some(Turn::Passing),
        }
    }

    #[inline]
    pub fn watches(&self, arrival: Arrival, warp: &mut Arrived<'_, '_>) -> bool {
        is_among(self.watched_thread, arrival.first.warp(), arrival.lanes)
            || is_met(&self.watched, arrival.address, warp) == Some(true)
    }
}

/// Returns whether a warp may meet the condition of any breakpoint at an address, or `None` if
/// there is no breakpoint.
#[inline]
fn is_met(all: &[&Breakpoint], address: u64, warp: &mut Arrived<'_, '_>) -> Option<bool> {
    let mut here = all.iter().filter(|found| found.address == address).peekable();
    here.peek()?;
    Some(here.any(|found| found.condition.as_ref().is_none_or(|it| warp.may_meet(it))))
}

pub(super) fn is_among(thread: Option<ThreadIndex>, warp: usize, lanes: u32) -> bool {
    thread.is_some_and(|thread| thread.warp() == warp && lanes >> thread.lane() & 1 == 1)
}
