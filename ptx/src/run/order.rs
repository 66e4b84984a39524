//! What a debugger asks of a run.

use super::{ThreadIndex, Time};
use crate::Geometry;
use crate::syntax::{Space, Virtual};
use std::ops::RangeInclusive;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Breakpoint {
    pub address: u64,
    /// The indices that a block must have, along each axis.
    pub blocks: [RangeInclusive<u32>; 3],
}

impl Breakpoint {
    pub fn everywhere(address: u64) -> Self {
        Self { address, blocks: [const { 0..=u32::MAX }; 3] }
    }

    pub fn applies(&self, index: [u32; 3]) -> bool {
        self.blocks.iter().zip(index).all(|(axis, at)| axis.contains(&at))
    }
}

/// Lanes halt once for each time that they come to a breakpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Order {
    pub breakpoints: Vec<Breakpoint>,
    pub goal: Goal,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Goal {
    /// After the first halt, other warps run until they halt too, as on a GPU.
    #[default]
    Free,
    /// Until this thread comes to one of these addresses. Other warps move only while it waits.
    Reach(ThreadIndex, Vec<u64>),
    /// The same, for any address.
    Instruction(ThreadIndex),
    /// Only this block moves, out of its turn if need be.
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

/// Which statements to be shown just before they run. It changes nothing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Watch {
    Thread(ThreadIndex),
    Breakpoints(Vec<Breakpoint>),
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Edit {
    Memory {
        thread: ThreadIndex,
        space: Space,
        address: u64,
        bytes: Vec<u8>,
    },
    /// A register of the call at this depth, and the probe's slot that has its value.
    Register {
        thread: ThreadIndex,
        depth: usize,
        register: Virtual,
        slot: u32,
        bits: u64,
    },
    /// The thread counts as having halted where it stands.
    Halt(ThreadIndex),
}

/// An order and a watch, as they concern one block.
pub(super) struct Traps<'a> {
    halts: Vec<u64>,
    pub goal: &'a Goal,
    /// The goal's thread, if it is in this block.
    pub own: Option<ThreadIndex>,
    watched: Vec<u64>,
    watched_thread: Option<ThreadIndex>,
    /// The watch has been served at this time.
    pub seen: Option<Time>,
}

impl<'a> Traps<'a> {
    pub fn new(order: &'a Order, watch: Option<&Watch>, geometry: &Geometry, block: u64) -> Self {
        let addresses = |all: &[Breakpoint]| {
            let own = all.iter().filter(|found| found.applies(geometry.block_index(block)));
            own.map(|found| found.address).collect()
        };
        let (watched, watched_thread) = match watch {
            Some(Watch::Breakpoints(all)) => (addresses(all), None),
            Some(Watch::Thread(thread)) => (Vec::new(), Some(*thread).filter(|t| t.block == block)),
            None => (Vec::new(), None),
        };
        let own = order.goal.thread().filter(|thread| thread.block == block);
        Self {
            halts: addresses(&order.breakpoints),
            goal: &order.goal,
            own,
            watched,
            watched_thread,
            seen: None,
        }
    }

    pub fn can_halt(&self) -> bool {
        !self.halts.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.can_halt()
            && self.own.is_none()
            && self.watched.is_empty()
            && self.watched_thread.is_none()
    }

    pub fn halts(&self, warp: usize, lanes: u32, address: u64) -> bool {
        self.halts.contains(&address)
            || (is_among(self.own, warp, lanes)
                && !matches!(self.goal, Goal::Reach(_, stops) if !stops.contains(&address)))
    }

    pub fn watches(&self, warp: usize, lanes: u32, address: u64) -> bool {
        self.watched.contains(&address) || is_among(self.watched_thread, warp, lanes)
    }
}

pub(super) fn is_among(thread: Option<ThreadIndex>, warp: usize, lanes: u32) -> bool {
    thread.is_some_and(|thread| thread.warp() == warp && lanes >> thread.lane() & 1 == 1)
}
