//! The whole launch at one time. A cluster, which is one block unless the launch has clusters, runs
//! to its end before the next starts, unless it halts or may be waiting for another.

use super::block::{Block, Progress};
use super::cluster::Cluster;
use super::run_request::Triggers;
use super::warp::Status;
use super::{
    Arrival, Context, Edit, Fault, Goal, Launch, RunRequest, StatementFilter, Stop, Time, Turn,
};
use crate::Interrupted;
use crate::machine::{Memory, PageReader, resolve, split_shared};
use std::collections::BTreeSet;
use std::sync::Arc;
use warpdbg_ptx::syntax::Space;

/// After the first halt, more blocks start until this many threads are resident.
const HALTED_THREADS: u64 = 8192;
const HALTING_TIME: Time = 1 << 20;
/// The most threads that are resident when blocks wait for each other.
const MAX_THREADS: u64 = 1 << 16;

/// The whole launch at one time. A clone is cheap, since it shares what it does not change.
#[derive(Clone)]
pub struct State {
    pub(crate) launch: Arc<Launch>,
    pub(super) memory: Memory,
    pub(super) clock: Time,
    /// The clusters that have started and not finished, in the order in which they started.
    pub(super) resident: Vec<Arc<Cluster>>,
    /// The clusters that are still to start, except for those in `early`, which ran out of turn.
    pub(super) pending: std::ops::Range<u64>,
    pub(super) early: BTreeSet<u64>,
    pub(super) fault: Option<Arc<Fault>>,
    /// What the kernel has printed, and nobody has taken yet.
    pub(super) output: Vec<u8>,
    /// How many bytes of output have been taken.
    pub(super) taken_output: usize,
    pub(super) round: Round,
    /// Bad accesses before this time are passed over, as a check does.
    pub(crate) skip_faults_until: Time,
}

/// How far the current request has got.
#[derive(Clone, Default)]
pub(super) struct Round {
    /// The index of the resident cluster whose turn it is.
    cursor: usize,
    pub arrivals: Arc<Vec<Arrival>>,
    first_halt: Option<Time>,
    /// Whether no more blocks start, because one has ended without a halt.
    is_closed: bool,
    /// Set after an input, with whether the next block is to run first. The round then goes on.
    pub resumption: Option<bool>,
}

/// The reason why [`State::run`] returned.
pub(super) enum Pause {
    Stop(Stop),
    /// The time limit was reached, or the observer has seen enough.
    Time,
    Watched(Arrival),
    /// No block is resident, and the next is about to start.
    BetweenBlocks,
    /// A block has to give way to another.
    Crowded,
}

/// The time limit of one call of [`State::run`], and those who follow it.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    pub until: Time,
    pub interrupted: Interrupted<'a>,
    pub filter: Option<&'a StatementFilter>,
    /// The time at which the filter last paused the run.
    pub seen: Option<Time>,
    /// The source of the GPU's pages. Repeating the past needs none, since they are cached.
    pub page_reader: Option<PageReader<'a>>,
    pub summary: Option<&'a std::cell::RefCell<super::RerunSummary>>,
    pub observer: Option<super::ObserverRef<'a>>,
}

impl Limits<'_> {
    pub fn until(until: Time) -> Self {
        let (filter, seen, page_reader, summary, observer) = Default::default();
        Self { until, interrupted: &|| false, filter, seen, page_reader, summary, observer }
    }

    pub fn must_pause(&self) -> bool {
        self.observer.is_some_and(|observer| observer.borrow().must_pause())
    }
}

impl State {
    /// Sets global or constant memory before any thread has run, as a host's copy does.
    pub fn initialize(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        self.memory.write(address, bytes)
    }

    /// Adds a buffer to global memory before any thread has run.
    pub fn add_buffer(&mut self, name: &str, address: u64, bytes: &[u8]) {
        let addresses = address..address.saturating_add(bytes.len() as u64);
        self.memory.insert(crate::machine::Buffer::new(
            name,
            addresses,
            crate::machine::BufferKind::Plain,
            bytes,
        ));
    }

    /// Takes what the kernel has printed since this was last called.
    pub fn take_output(&mut self) -> Vec<u8> {
        self.taken_output += self.output.len();
        std::mem::take(&mut self.output)
    }

    /// Returns how many bytes the kernel has printed since the launch began.
    pub(super) fn printed_bytes(&self) -> usize {
        self.taken_output + self.output.len()
    }

    /// Returns global memory as the launch leaves it for the next one, without what belongs to
    /// the launch alone, such as its arguments.
    pub fn into_memory(mut self) -> Memory {
        let layout = self.launch.layout();
        let variables = layout.globals.iter().map(|(_, address)| address);
        let private = variables.chain(layout.parameters().first());
        let workspace = self.memory.grid_workspace.take();
        let private = private.chain(&workspace);
        for &address in private.filter(|address| **address >= warpdbg_ptx::SHARED_WINDOW) {
            self.memory.unmap(address);
        }
        self.memory
    }

    pub(super) fn new(launch: Arc<Launch>, memory: Memory) -> Self {
        let (clock, resident, early, fault, output, round, skip_faults_until) = Default::default();
        let pending = launch.clusters();
        Self {
            launch,
            memory,
            clock,
            resident,
            pending,
            early,
            fault,
            output,
            taken_output: 0,
            round,
            skip_faults_until,
        }
    }

    /// Returns whether the run has just taken an input, and so goes on where it gave way.
    pub(crate) fn is_resuming(&self) -> bool {
        self.round.resumption.is_some()
    }

    pub(super) fn has_started(&self, block: u64) -> bool {
        let cluster = self.launch.geometry.cluster_of(block);
        !self.pending.contains(&cluster) || self.early.contains(&cluster)
    }

    /// Returns the index of a block's cluster among the resident ones.
    pub(super) fn position(&self, block: u64) -> Option<usize> {
        let cluster = self.launch.geometry.cluster_of(block);
        self.resident.iter().position(|found| found.rank == cluster)
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.resident.iter().flat_map(|cluster| &cluster.blocks)
    }

    /// Returns where a shared address of a block's lies in the memory of that block's cluster.
    pub(super) fn in_shared(
        &self,
        block: u64,
        address: u64,
        size: usize,
    ) -> Option<(usize, std::ops::Range<usize>)> {
        let (position, (member, offset)) = (self.position(block)?, split_shared(address));
        let (member, bytes) =
            (member.unwrap_or(self.launch.geometry.member_of(block)), self.launch.shared_bytes);
        let end = (offset as usize).checked_add(size).filter(|end| *end <= bytes)?;
        let is_alive = self.resident[position].state.alive[member] != 0;
        is_alive.then_some((position, member * bytes + offset as usize..member * bytes + end))
    }

    pub(super) fn take_request(&mut self, request: &RunRequest) {
        self.clock += 1;
        if let Some(passes_turn) = self.round.resumption.take() {
            let passed = usize::from(passes_turn && request.goal == Goal::Free);
            self.round.cursor = (self.round.cursor + passed).min(self.resident.len());
            return;
        }
        let first = request.goal.thread().map(|thread| thread.block);
        self.resident.iter_mut().for_each(|cluster| Arc::make_mut(cluster).take_new_request(first));
        let cursor = match &request.goal {
            Goal::Block(block) => self.position(*block).unwrap_or(self.resident.len()),
            goal => goal.thread().and_then(|thread| self.position(thread.block)).unwrap_or(0),
        };
        self.round = Round { cursor, ..Round::default() };
    }

    /// Returns whether any block of a cluster has a breakpoint.
    fn can_halt(&self, request: &RunRequest, cluster: u64) -> bool {
        let geometry = &self.launch.geometry;
        geometry
            .members(cluster)
            .any(|block| Triggers::new(request, None, geometry, block).can_halt())
    }

    /// Returns a block of the cluster to start once every resident one has had its turn.
    fn block_to_start(&self, request: &RunRequest) -> Option<u64> {
        if let Goal::Block(block) = request.goal {
            return Some(block).filter(|&block| !self.has_started(block));
        }
        let (next, geometry) = (self.pending.clone().next()?, &self.launch.geometry);
        let blocks = (self.resident.len() + 1) * geometry.cluster_blocks();
        let threads = blocks as u64 * geometry.threads().max(32);
        let has_room = match self.round.first_halt {
            Some(_) => {
                threads <= HALTED_THREADS && !self.round.is_closed && self.can_halt(request, next)
            }
            None => threads <= MAX_THREADS,
        };
        has_room.then(|| geometry.member(next, 0))
    }

    pub(super) fn skip_started(&mut self) {
        while self.early.remove(&self.pending.start) {
            self.pending.start += 1;
        }
    }

    pub(super) fn run(&mut self, request: &RunRequest, limits: &Limits<'_>) -> Pause {
        let launch = self.launch.clone();
        loop {
            let halting_ends =
                self.round.first_halt.map_or(Time::MAX, |first| first + HALTING_TIME);
            let (resident, next) =
                (self.resident.get(self.round.cursor), || self.block_to_start(request));
            let rank = match resident.map(|cluster| cluster.current()).or_else(next) {
                _ if self.fault.is_some() => return Pause::Stop(Stop::Faulted),
                _ if limits.must_pause() => return Pause::Time,
                None if self.is_finished() => return Pause::Stop(Stop::Finished),
                _ if self.clock >= halting_ends => return Pause::Stop(Stop::Halted),
                Some(rank) => rank,
                None if self.round.first_halt.is_some()
                    || matches!(request.goal, Goal::Block(_)) =>
                {
                    return Pause::Stop(Stop::Halted);
                }
                None => {
                    self.round.cursor = 0;
                    continue;
                }
            };
            let triggers = &mut Triggers::new(request, limits.filter, &launch.geometry, rank);
            triggers.seen = limits.seen;
            let cluster_rank = launch.geometry.cluster_of(rank);
            // A cluster that could only run to its end stays, so that it can still be looked at.
            if self.round.first_halt.is_some()
                && !self.can_halt(request, cluster_rank)
                && self.round.cursor < self.resident.len()
            {
                self.round.cursor += 1;
                continue;
            }
            let Self { clock, memory, output, skip_faults_until, resident, round, .. } = self;
            let mut cluster = resident.get_mut(round.cursor).map(Arc::make_mut);
            let mut cluster_state =
                cluster.as_mut().map(|it| std::mem::take(&mut it.state)).unwrap_or_default();
            let context = &mut Context {
                launch: &launch,
                clock,
                until: limits.until.min(halting_ends),
                memory,
                cluster: &mut cluster_state,
                output,
                triggers,
                page_reader: limits.page_reader,
                summary: limits.summary,
                observer: limits.observer,
                skip_faults_until: *skip_faults_until,
                has_halted: round.first_halt.is_some(),
            };
            let Some(cluster) = cluster else {
                if *context.clock >= limits.until {
                    return Pause::Time;
                }
                let (cluster, fault) = Cluster::start(cluster_rank, context);
                self.resident.push(Arc::new(cluster));
                self.early.insert(cluster_rank);
                self.skip_started();
                (self.clock, self.fault) = (self.clock + 1, fault.map(Arc::from));
                continue;
            };
            let progress = cluster.run(context);
            cluster.state = cluster_state;
            let Some(progress) = progress else { continue };
            if let Some(pause) = self.take_in(progress, &request.goal, halting_ends) {
                return pause;
            }
        }
    }

    fn take_in(&mut self, progress: Progress, goal: &Goal, halting_ends: Time) -> Option<Pause> {
        let is_alone = matches!(goal, Goal::Block(_));
        match progress {
            Progress::Turn(Turn::Halted(arrival)) => {
                Arc::make_mut(&mut self.round.arrivals).push(arrival);
                self.round.first_halt.get_or_insert(self.clock);
                goal.thread().map(|_| Pause::Stop(Stop::Halted))
            }
            Progress::Turn(Turn::Faulted(fault)) => {
                self.fault = Some(fault.into());
                None
            }
            Progress::Turn(Turn::Watched(arrival)) => Some(Pause::Watched(arrival)),
            Progress::Turn(Turn::GoalExited) => {
                self.resident.retain(|cluster| !cluster.is_finished());
                Some(Pause::Stop(if self.is_finished() { Stop::Finished } else { Stop::Halted }))
            }
            Progress::Turn(_) => (self.clock < halting_ends).then_some(Pause::Time),
            Progress::Idle if is_alone => Some(Pause::Stop(Stop::Halted)),
            Progress::Idle => {
                self.round.cursor += 1;
                Some(Pause::Crowded)
            }
            Progress::Finished => {
                self.resident.remove(self.round.cursor);
                self.round.is_closed |= self.round.first_halt.is_some();
                match (self.is_finished(), is_alone) {
                    (true, _) => Some(Pause::Stop(Stop::Finished)),
                    (_, true) => Some(Pause::Stop(Stop::Halted)),
                    _ => self.resident.is_empty().then_some(Pause::BetweenBlocks),
                }
            }
        }
    }

    /// Runs towards a goal with an observer, until the run stops or `is_over` returns true.
    pub(crate) fn observe(
        &mut self,
        goal: Goal,
        (observer, page_reader): (super::ObserverRef<'_>, Option<PageReader<'_>>),
        is_over: &mut dyn FnMut(&Self) -> bool,
    ) -> Stop {
        const STRIDE: Time = 1 << 13;
        let request = RunRequest { breakpoints: Vec::new(), goal };
        self.take_request(&request);
        loop {
            let limits = Limits::until(self.clock + STRIDE);
            let pause =
                self.run(&request, &Limits { page_reader, observer: Some(observer), ..limits });
            match pause {
                Pause::Stop(stop) => return stop,
                _ if is_over(self) => return Stop::Interrupted,
                _ => {}
            }
        }
    }

    /// Applies an edit. Returns `None`, and changes nothing, if there is no such place.
    pub(super) fn edit(&mut self, edit: &Edit) -> Option<()> {
        let (Edit::Memory { thread, .. } | Edit::Register { thread, .. } | Edit::Halt(thread)) =
            edit;
        let (position, member) =
            (self.position(thread.block)?, self.launch.geometry.member_of(thread.block));
        let in_shared = match edit {
            Edit::Memory { space, address, bytes, .. }
                if let (Space::Shared, at) = resolve(*space, *address) =>
            {
                self.in_shared(thread.block, at, bytes.len())?.1
            }
            _ => 0..0,
        };
        let Cluster { blocks, shared, .. } = Arc::make_mut(&mut self.resident[position]);
        let (block, lane) = (&mut blocks[member], thread.lane());
        let warp = Arc::make_mut(block.warps.get_mut(thread.warp())?);
        let index = warp.paths.iter().position(|path| path.lanes >> lane & 1 == 1)?;
        let path = &mut warp.paths[index];
        match edit {
            Edit::Halt(_) if index == 0 && path.status == Status::Ready && !warp.must_choose => {
                path.status = Status::Halted
            }
            Edit::Halt(_) => {}
            Edit::Register { depth, register, slot, bits, .. } => {
                let call = path.calls().nth_back(*depth)?;
                let (frame, rows) =
                    (&self.launch.code(call.function).frame, &mut warp.rows[call.first_row..]);
                for place in [frame.slot(*slot)?.1, frame.find(*register)?] {
                    place.set(rows, lane, *bits);
                    place.unset().set(rows, lane, 0);
                }
            }
            Edit::Memory { space, address, bytes, .. } => {
                let (planes, start, end) = match resolve(*space, *address) {
                    (Space::Shared, _) => (Arc::make_mut(shared), in_shared.start, in_shared.end),
                    (Space::Local, at) => {
                        let stack = warp.stacks.of(lane, 0..path.call.frame.end);
                        (&mut warp.stacks.bytes, stack.start + at as usize, stack.end)
                    }
                    _ => return self.memory.write(*address, bytes).map(|()| self.clock += 1),
                };
                let place = start..start + bytes.len();
                planes.values.get_mut(..end)?.get_mut(place.clone())?.copy_from_slice(bytes);
                planes.mark(place, true);
            }
        }
        self.clock += 1;
        Some(())
    }
}
