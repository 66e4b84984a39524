//! One cluster: its blocks start together, and take turns for as long as any of them gets on.

use super::block::{Block, Progress};
use super::warp::Warp;
use super::{Context, Fault, Turn};
use crate::machine::{
    ClusterState, EndlessWait, FaultKind, Mbarrier, Planes, Receiver, little_endian,
};
use std::sync::Arc;

/// A cluster as it was when all its members were idle.
struct Standstill {
    blocks: Vec<Block>,
    shared: Arc<Planes>,
    progress: u64,
}

/// A resident cluster. In a launch without clusters it is one block.
#[derive(Clone, Default)]
pub(super) struct Cluster {
    /// The cluster's rank in the grid of clusters.
    pub rank: u64,
    /// The members, including those that have ended.
    pub blocks: Vec<Block>,
    /// The shared memory of all members.
    pub shared: Arc<Planes>,
    pub state: ClusterState,
    /// The member whose turn it is.
    cursor: usize,
    /// How many turns in a row have ended idle, and the cluster's progress when they began.
    idle: (usize, u64),
    last_standstill: Option<Arc<Standstill>>,
    /// Whether no thread can ever move on.
    is_deadlocked: bool,
}

impl Cluster {
    /// Starts all blocks of a cluster. Also returns a fault if the kernel's frame is too large.
    pub fn start(rank: u64, context: &mut Context<'_>) -> (Self, Option<Box<Fault>>) {
        let (launch, mut fault) = (context.launch, None);
        let bytes = launch.shared_bytes * launch.geometry.cluster_blocks();
        let mut shared = Planes::new(bytes, launch.program.is_tracking());
        let mut start = |rank| {
            let (block, overflow) = Block::start(rank, &mut shared, context);
            fault = fault.take().or(overflow);
            block
        };
        let blocks = launch.geometry.members(rank).map(&mut start).collect();
        let state = std::mem::take(context.cluster);
        (Self { rank, blocks, shared: shared.into(), state, ..Self::default() }, fault)
    }

    pub fn is_finished(&self) -> bool {
        self.blocks.iter().all(|block| block.alive == 0)
    }

    /// Returns the rank of the block whose turn it is.
    pub fn current(&self) -> u64 {
        self.blocks[self.cursor].rank
    }

    /// Begins a new request, with the block of this rank if it is a member that has not ended.
    pub fn take_new_request(&mut self, first: Option<u64>) {
        self.blocks.iter_mut().for_each(Block::take_new_request);
        let mut living = (0..self.blocks.len()).filter(|member| self.blocks[*member].alive != 0);
        let wanted = living.clone().find(|member| Some(self.blocks[*member].rank) == first);
        self.cursor = wanted.or(living.next()).unwrap_or(0);
        (self.idle.0, self.last_standstill, self.is_deadlocked) = (0, None, false);
    }

    fn pass_turn(&mut self) {
        let later = (1..=self.blocks.len()).map(|step| (self.cursor + step) % self.blocks.len());
        self.cursor = { later }.find(|member| self.blocks[*member].alive != 0).unwrap_or(0);
    }

    /// Lets `action` land copies, and tells the observer what that has done to mbarriers.
    fn land(&mut self, context: &mut Context<'_>, action: impl FnOnce(&mut Receiver<'_>)) {
        let (mut events, shared) = (Vec::new(), Arc::make_mut(&mut self.shared));
        let (cluster, memory) = (&mut *context.cluster, &mut *context.memory);
        action(&mut Receiver { cluster, shared, memory, events: Some(&mut events) });
        context.notify(|observer| observer.landed(self.current(), &events));
    }

    /// Runs the current block, whose cluster's state must be in the context. Returns `None` if the
    /// cluster goes on with another.
    pub fn run(&mut self, context: &mut Context<'_>) -> Option<Progress> {
        if self.is_deadlocked {
            return Some(Progress::Turn(self.deadlock(context)));
        }
        let (member, rank) = (self.cursor, self.current());
        let progress = self.blocks[member].run(Arc::make_mut(&mut self.shared), context);
        if self.blocks[member].alive == 0 {
            if !context.cluster.in_flight.is_empty() {
                self.land(context, |receiver| receiver.land_block(member));
            }
            context.notify(|observer| observer.end_block(rank));
            self.idle.0 = 0;
            self.pass_turn();
        }
        match progress {
            Progress::Finished if !self.is_finished() => None,
            Progress::Idle => self.go_on_from_idle(context),
            other => Some(other),
        }
    }

    /// Gives the next member its turn. Once all are idle, the copies in flight land, and if there
    /// are none, other clusters run.
    fn go_on_from_idle(&mut self, context: &mut Context<'_>) -> Option<Progress> {
        let (progress, living) =
            (context.cluster.progress, self.blocks.iter().filter(|it| it.alive != 0));
        let count = living.count();
        self.idle = (if self.idle.1 == progress { self.idle.0 + 1 } else { 1 }, progress);
        self.pass_turn();
        if self.idle.0 < count {
            return None;
        }
        self.idle.0 = 0;
        if self.blocks.iter().any(Block::has_halted) {
            return Some(Progress::Idle);
        }
        if !context.cluster.in_flight.is_empty() {
            self.land(context, |receiver| receiver.land_all());
            return None;
        }
        if !self.blocks.iter().flat_map(Block::ready_warps).all(Warp::awaits_mbarriers) {
            self.last_standstill = None;
            return Some(Progress::Idle);
        }
        // Nothing outside the cluster can change its mbarriers. So if a whole round of failed waits
        // has changed nothing at all, every later round is the same.
        let is_first = self.last_standstill.is_none();
        let is_repeat = self.last_standstill.take().is_some_and(|before| {
            let Standstill { blocks, shared, progress: earlier_progress } = &*before;
            *earlier_progress == progress
                && shared.values == self.shared.values
                && blocks.iter().zip(&self.blocks).all(|(old, new)| new.repeats(old))
        });
        self.is_deadlocked =
            is_repeat || self.blocks.iter().flat_map(Block::ready_warps).count() == 0;
        self.blocks.iter_mut().for_each(Block::forget_failed_waits);
        self.last_standstill = Some(
            Standstill { blocks: self.blocks.clone(), shared: self.shared.clone(), progress }
                .into(),
        );
        (!self.is_deadlocked && !is_first).then_some(Progress::Idle)
    }

    /// Ends the run of a cluster in which nobody can move. The fault is put at a wait for an
    /// mbarrier if there is one, and preferably for one whose count of bytes is wrong.
    fn deadlock(&mut self, context: &mut Context<'_>) -> Turn {
        if *context.clock >= context.until {
            return Turn::Paused;
        }
        *context.clock += 1;
        let (launch, shared) = (context.launch, &self.shared.values);
        let wait_of = |warp: &Warp| {
            let offset = warp.polls.awaited;
            let barrier = Mbarrier::from_bits(little_endian(&shared[offset..offset + 8]));
            (warp.first, EndlessWait { address: (offset % launch.shared_bytes) as u64, barrier })
        };
        let waits = self.blocks.iter().flat_map(Block::ready_warps).map(wait_of);
        let wait = waits.min_by_key(|(_, wait)| wait.barrier.bytes == 0);
        let member = wait.map_or(self.cursor, |(first, _)| launch.geometry.member_of(first.block));
        let block = &mut self.blocks[member];
        let warp = wait.map_or(block.alive.trailing_zeros() as usize, |(first, _)| first.warp());
        let warp = Arc::make_mut(&mut block.warps[warp]);
        Turn::Faulted(match wait {
            Some((_, wait)) => warp.fault_at_wait(launch, FaultKind::EndlessWait(wait)),
            None => warp.fault(launch, u32::MAX, FaultKind::Deadlock),
        })
    }
}
