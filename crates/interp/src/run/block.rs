//! One block: its warps take turns, and meet at barriers.

use super::warp::{Path, Status, Warp};
use super::{Context, Fault, Launch, ThreadIndex, Turn};
use crate::decode::{Action, Barrier, BarrierKind, WARPGROUP_WARPS};
use crate::machine::{LANES, Planes, lanes, lanes_where};
use std::sync::Arc;

/// How many turns a warp may yield, with no warp getting to a barrier or to its end, before other
/// blocks run. A turn of nothing but polling counts for half of them.
const PATIENCE: u32 = 128;

/// The number of barriers that a program can name. One for each warpgroup follows them.
pub(crate) const NUMBERED_BARRIERS: usize = 16;
pub(crate) const BARRIERS: usize = NUMBERED_BARRIERS + 32 / WARPGROUP_WARPS as usize;

#[derive(Clone, Copy, Default)]
struct BarrierState {
    waiting: u32,
    arrivals: u32,
    /// The number of warps that must arrive, or `None` for all that have not exited.
    expected: Option<u32>,
    /// For a reduction, the number of threads whose predicate holds, and the number of all threads.
    votes: (u32, u32),
}

/// A resident block. Each of its masks has a bit for each warp.
#[derive(Clone, Default)]
pub(super) struct Block {
    pub rank: u64,
    pub warps: Vec<Arc<Warp>>,
    /// The block's rank within its cluster.
    member: usize,
    barriers: [BarrierState; BARRIERS],
    /// The warps that wait at the cluster's barrier.
    awaiting_cluster: u32,
    /// The cluster's progress when a warp last yielded.
    known_progress: u64,
    pub alive: u32,
    blocked: u32,
    /// The warps that have halted under the current request.
    held: u32,
    /// The warps that stand at a breakpoint without meeting its condition. They wait for the others,
    /// so that the whole block is there if one of those halts.
    passing: u32,
    /// The warp whose turn was interrupted.
    running: Option<usize>,
    cursor: u32,
    yields: u32,
    /// Whether the goal's warp has yielded, so that another runs first.
    defers_goal: bool,
}

pub(super) enum Progress {
    /// A warp's turn has ended in a way that the grid must know of.
    Turn(Turn),
    /// The block has halted, or waits, perhaps for another block.
    Idle,
    Finished,
}

fn barrier_of<'a>(path: &Path, launch: &'a Launch) -> Option<&'a Barrier> {
    match &path.instruction(launch).action {
        Action::Barrier(barrier) if path.status == Status::AtBarrier => Some(barrier),
        _ => None,
    }
}

impl Block {
    /// Starts a block. Also returns a fault if the kernel's frame is too large for the stack.
    pub fn start(
        rank: u64,
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) -> (Self, Option<Box<Fault>>) {
        let (launch, mut fault) = (context.launch, None);
        let threads = launch.geometry.threads() as u32;
        let member = launch.geometry.member_of(rank);
        let warps = (0..threads).step_by(LANES).map(|first| {
            let alive = u32::MAX >> 32_u32.saturating_sub(threads - first);
            let mut warp = Warp::new(ThreadIndex { block: rank, rank: first }, member, alive);
            if let Err(kind) = warp.start(shared, context) {
                fault.get_or_insert(warp.fault(launch, u32::MAX, *kind));
            }
            Arc::new(warp)
        });
        let warps: Vec<_> = warps.collect();
        let alive = u32::MAX >> (32 - warps.len());
        context.cluster.alive[member] = alive;
        (Self { rank, member, alive, warps, ..Self::default() }, fault)
    }

    pub fn has_halted(&self) -> bool {
        self.held | self.passing != 0
    }

    /// Returns the warps that wait at no barrier.
    pub fn ready_warps(&self) -> impl Iterator<Item = &Warp> {
        lanes(self.alive & !self.blocked).map(|index| &*self.warps[index])
    }

    /// Returns whether the block is as it was before, and has polled nothing but mbarriers since.
    pub fn repeats(&self, before: &Self) -> bool {
        let is_repeat = |index: usize| match self.blocked >> index & 1 {
            0 => self.warps[index].repeats(&before.warps[index]),
            _ => self.warps[index].executed == before.warps[index].executed,
        };
        (self.alive, self.blocked) == (before.alive, before.blocked)
            && lanes(self.alive).all(is_repeat)
    }

    /// Forgets which lanes have failed a wait, so that a later look shows those that have done so since.
    pub fn forget_failed_waits(&mut self) {
        for index in lanes(self.alive & !self.blocked) {
            Arc::make_mut(&mut self.warps[index]).polls.failed_lanes = 0;
        }
    }

    pub fn take_new_request(&mut self) {
        self.passing = 0;
        (self.held, self.running, self.cursor, self.yields, self.defers_goal) =
            (0, None, 0, 0, false);
    }

    fn next_warp(&mut self, goal: Option<usize>) -> Option<usize> {
        let ready = self.alive & !self.blocked & !self.held & !self.passing;
        let goal = goal.map_or(0, |goal| 1 << goal & ready);
        let others = ready & !goal;
        if goal != 0 && !(std::mem::take(&mut self.defers_goal) && others != 0) {
            return lanes(goal).next();
        }
        let next = lanes(others & u32::MAX << self.cursor).chain(lanes(others)).next()?;
        self.cursor = (next as u32 + 1) % 32;
        Some(next)
    }

    /// Lets the warps go on whose condition is false, unless the run is coming to a halt. Returns
    /// whether there were any.
    fn let_pass(&mut self, context: &Context<'_>) -> bool {
        !context.has_halted && std::mem::take(&mut self.passing) != 0
    }

    pub fn run(&mut self, shared: &mut Planes, context: &mut Context<'_>) -> Progress {
        let goal = context.triggers.goal_thread.map(ThreadIndex::warp);
        loop {
            self.leave_cluster_barrier(shared, context);
            let Some(index) = self.running.take().or_else(|| self.next_warp(goal)) else {
                if self.let_pass(context) {
                    continue;
                }
                return if self.alive == 0 { Progress::Finished } else { Progress::Idle };
            };
            let turn = Arc::make_mut(&mut self.warps[index]).run(shared, context);
            match turn {
                Turn::Paused | Turn::Watched(_) => self.running = Some(index),
                Turn::Halted(_) => self.held |= 1 << index,
                Turn::Passing => {
                    self.passing |= 1 << index;
                    continue;
                }
                Turn::Faulted(_) | Turn::GoalExited => {}
                Turn::Yielded { is_stuck } => {
                    // This warp may be waiting for one of those.
                    self.let_pass(context);
                    let progress = context.cluster.progress;
                    if std::mem::replace(&mut self.known_progress, progress) != progress {
                        self.yields = 0;
                    }
                    self.yields += if is_stuck { PATIENCE / 2 } else { 1 };
                    self.defers_goal = goal == Some(index) && self.yields >= PATIENCE / 2;
                    if self.yields < PATIENCE * self.alive.count_ones() {
                        continue;
                    }
                    self.yields = 0;
                    return Progress::Idle;
                }
                Turn::Blocked => {
                    self.arrive(index, shared, context);
                    continue;
                }
                Turn::Finished => {
                    (self.alive, self.yields) = (self.alive & !(1 << index), 0);
                    context.cluster.alive[self.member] = self.alive;
                    (0..NUMBERED_BARRIERS).for_each(|barrier| self.open(barrier, shared, context));
                    self.open_cluster_barrier(context);
                    if goal != Some(index) {
                        continue;
                    }
                    return Progress::Turn(Turn::GoalExited);
                }
            }
            return Progress::Turn(turn);
        }
    }

    /// Counts a warp at a barrier, if all its lanes are there. Otherwise it is blocked for good.
    fn arrive(&mut self, index: usize, shared: &mut Planes, context: &mut Context<'_>) {
        (self.blocked, self.yields) = (self.blocked | 1 << index, 0);
        let (warp, launch) = (&self.warps[index], context.launch);
        let (mut found, mut votes) = (None, (0, 0));
        for path in &warp.paths {
            let Some(barrier) = barrier_of(path, launch) else { return };
            let rows = &warp.rows[path.call.first_row..];
            let operand = |source: crate::machine::Source| {
                source.get(rows, path.lanes.trailing_zeros() as usize) as u32
            };
            let (number, threads) = match barrier.kind {
                BarrierKind::Warpgroup => {
                    let warpgroup = index / WARPGROUP_WARPS as usize;
                    (Some(NUMBERED_BARRIERS + warpgroup), Some(WARPGROUP_WARPS * LANES as u32))
                }
                BarrierKind::Cluster => (None, None),
                BarrierKind::Block => {
                    let number = operand(barrier.number) as usize % NUMBERED_BARRIERS;
                    (Some(number), barrier.threads.map(operand))
                }
            };
            let barrier_use = (number, threads, barrier.waits);
            if *found.get_or_insert(barrier_use) != barrier_use {
                return;
            }
            if let Some(vote) = &barrier.reduction {
                let holds = lanes_where(path.lanes, |lane| {
                    (vote.predicate.get(rows, lane) & 1 == 1) != vote.is_negated
                });
                votes = (votes.0 + holds.count_ones(), votes.1 + path.lanes.count_ones());
            }
        }
        let Some((number, threads, waits)) = found else { return };
        let Some(number) = number else {
            return self.use_cluster_barrier(index, waits, shared, context);
        };
        for step in (0..warp.paths.len()).filter_map(|path| warp.step(path, context)) {
            context.notify(|observer| observer.arrive(&step, number));
        }
        let barrier = &mut self.barriers[number];
        barrier.expected = threads.map(|threads| threads.div_ceil(LANES as u32));
        barrier.votes = (barrier.votes.0 + votes.0, barrier.votes.1 + votes.1);
        barrier.arrivals += 1;
        if waits {
            barrier.waiting |= 1 << index;
        } else {
            self.release(index, votes, shared, context);
        }
        self.open(number, shared, context);
    }

    /// Counts a warp at the cluster's barrier, or makes it wait for that to open.
    fn use_cluster_barrier(
        &mut self,
        index: usize,
        waits: bool,
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) {
        if waits {
            self.awaiting_cluster |= 1 << index;
            return;
        }
        if let Some(step) = self.warps[index].step(0, context) {
            context.notify(|observer| observer.arrive_in_cluster(&step));
        }
        context.cluster.arrived[self.member] |= 1 << index;
        self.release(index, (0, 0), shared, context);
        self.open_cluster_barrier(context);
    }

    fn open_cluster_barrier(&self, context: &mut Context<'_>) {
        if context.cluster.open_barrier() {
            context.notify(|observer| observer.open_in_cluster(self.rank));
        }
    }

    /// Lets those warps go on for which the cluster's barrier has opened.
    fn leave_cluster_barrier(&mut self, shared: &mut Planes, context: &mut Context<'_>) {
        for index in lanes(self.awaiting_cluster & !context.cluster.arrived[self.member]) {
            self.awaiting_cluster &= !(1 << index);
            let time = *context.clock;
            context.notify(|observer| observer.leave_in_cluster(self.warps[index].first, time));
            self.release(index, (0, 0), shared, context);
        }
    }

    fn open(&mut self, number: usize, shared: &mut Planes, context: &mut Context<'_>) {
        let (barrier, alive) = (self.barriers[number], self.alive.count_ones());
        if barrier.arrivals > 0 && barrier.arrivals >= barrier.expected.unwrap_or(alive) {
            self.barriers[number] = BarrierState::default();
            let (who, time) = ((barrier.waiting, barrier.expected.is_none()), *context.clock);
            context.notify(|observer| observer.open(self.rank, number, who, time));
            lanes(barrier.waiting)
                .for_each(|warp| self.release(warp, barrier.votes, shared, context));
        }
    }

    fn release(
        &mut self,
        index: usize,
        votes: (u32, u32),
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) {
        let warp = Arc::make_mut(&mut self.warps[index]);
        for path in 0..warp.paths.len() {
            let (launch, next) = (context.launch, warp.paths[path].call.statement + 1);
            if let Some(vote) =
                barrier_of(&warp.paths[path], launch).and_then(|barrier| barrier.reduction.as_ref())
            {
                let core = &mut warp.core(path, shared, context);
                core.set_row(vote.to.low, &[(vote.result)(votes.0, votes.1); LANES]);
                if launch.program.is_tracking() {
                    let unset = if core.shared.is_poisoned { u32::MAX } else { 0 };
                    core.set_row(vote.to.unset().low, &[unset; LANES]);
                }
            }
            warp.go_to(path, next, shared, context);
        }
        (warp.must_choose, self.blocked) = (true, self.blocked & !(1 << index));
    }
}
