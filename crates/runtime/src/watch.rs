//! What a device does for a check. It turns its work into the events of an [`Analysis`].

use crate::allocations::Allocation;
use crate::device::Device;
use crate::graph::Work;
use crate::launch::Running;
use crate::modules::Kernel;
use crate::protection::Protection;
use crate::queue::{Job, Submission};
use crate::transfer::{Extent, Pitched};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_agent::log;
use warpdbg_cuda::{ByteSet, Usage};
use warpdbg_events::{Access, Analysis, Event, Flag, Gap, Hazard, Stream, Ticket};
use warpdbg_interp::Memory;
use warpdbg_interp::check::{Occurrence, StatementFootprint};

/// The most bytes that one statement uses as flags, unless its launch has been seen to poll.
const MAX_FLAG_BYTES: u64 = 64;

/// Where in the program an access comes from.
#[derive(Clone)]
pub enum Origin {
    /// A statement of a kernel, in one of its launches.
    Kernel { kernel: Rc<Kernel>, launch: Rc<log::Launch>, statement: Occurrence },
    /// A call of the runtime, such as a copy.
    Call { function: Rc<str>, stack: u64 },
    /// An instruction of the host's own.
    Host { stack: u64 },
}

impl Origin {
    /// Returns the number of the host's stack in the log.
    pub fn stack(&self) -> u64 {
        match self {
            Self::Kernel { launch, .. } => launch.stack,
            Self::Call { stack, .. } | Self::Host { stack } => *stack,
        }
    }

    /// Returns what tells this place in the program from others, whichever launch it is in.
    fn place(&self) -> (u64, u64) {
        match self {
            Self::Kernel { statement, .. } => (self.stack(), statement.stack[0]),
            _ => (self.stack(), 0),
        }
    }
}

/// A hazard, with how often the same places in the program have had it.
#[derive(Clone)]
pub struct ProgramHazard {
    pub hazard: Hazard<Rc<Origin>>,
    /// The name of the allocation that it concerns, and the offset there.
    pub memory: Option<(String, u64)>,
    pub count: u64,
}

/// Races that a program could have had without the analysis seeing them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlindSpot {
    /// Several host threads have used the device, and the analysis takes them for one.
    HostThreads,
    /// The host ran while work was using pages of the host's that could not be kept protected.
    UnwatchedPages,
    /// Accesses that no event or wait orders may be ordered by a flag in memory.
    Flags,
    /// Some work had not ended when the program did.
    UnfinishedWork,
}

#[derive(Default)]
pub(crate) struct Watch {
    pub analysis: Analysis<Rc<Origin>>,
    hazards: Vec<ProgramHazard>,
    /// The index of each hazard, by its kind and its places.
    known: BTreeMap<(u8, [(u64, u64); 2]), usize>,
    pub protection: Protection,
    /// The first host thread that has used the device, and whether another has too.
    first_thread: Option<u64>,
    has_other_threads: bool,
    pub blind_spots: BTreeSet<BlindSpot>,
}

/// What a check knows of the memory that a launch has used in its turns so far.
pub(crate) struct LaunchUses {
    ticket: Option<Ticket>,
    /// Each statement's footprint, and whether it has only tested its memory in some turn.
    statements: Vec<(StatementFootprint, bool)>,
    /// The bytes that the launch has written with the values that they had, when it last wrote them.
    unchanged: ByteSet,
    /// The bytes that others have changed while the launch was polling.
    pub received: ByteSet,
}

impl LaunchUses {
    pub fn new(ticket: Option<Ticket>) -> Self {
        let (statements, unchanged, received) = Default::default();
        Self { ticket, statements, unchanged, received }
    }
}

fn runs(bytes: &ByteSet) -> Vec<std::ops::Range<u64>> {
    bytes.runs(0..u64::MAX)
}

impl Device {
    /// Returns the hazards that a check has found so far, in the order of their first times.
    pub fn hazards(&self) -> &[ProgramHazard] {
        self.watch.as_ref().map_or(&[], |watch| &watch.hazards)
    }

    /// Returns the races that a check could not have seen so far.
    pub fn blind_spots(&self) -> impl Iterator<Item = BlindSpot> {
        let of_gap = |gap| match gap {
            Gap::Flags | Gap::OverlappingSpans => BlindSpot::Flags,
            Gap::UnwatchedMemory => BlindSpot::UnwatchedPages,
        };
        let all = self.watch.iter();
        all.flat_map(move |it| it.blind_spots.iter().copied().chain(it.analysis.gaps().map(of_gap)))
    }

    /// Ends a check. Work that has not ended counts with what it has done, so that the events behind
    /// it are judged too.
    pub(crate) fn end_check(&mut self) {
        let Some(watch) = self.watch.as_mut().filter(|it| it.analysis.has_backlog()) else {
            return;
        };
        // A launch that has the turn is one that the check reports as cut short.
        let is_unfinished = !self.parked.is_empty() || self.running.is_none();
        watch.blind_spots.extend(is_unfinished.then_some(BlindSpot::UnfinishedWork));
        let running = self.running.as_mut().map(|it| (it.job.stream, it.uses.ticket.take()));
        running.into_iter().for_each(|(stream, ticket)| self.observe_nothing(stream, ticket));
        self.drop_parked_launches();
        for (stream, job) in self.queue.clear() {
            if let Job::Run(_, submission) = job {
                self.observe_nothing(stream, submission.ticket);
            }
        }
    }

    /// Notes that a host thread uses the device. With one stream and no memory that the host
    /// shares, all work is in order whichever thread asks for it.
    pub(crate) fn observe_thread(&mut self, thread: u64) {
        let can_race = self.watch.is_some() && self.has_streams_or_host_memory();
        let Some(watch) = &mut self.watch else { return };
        watch.has_other_threads |= *watch.first_thread.get_or_insert(thread) != thread;
        watch
            .blind_spots
            .extend((can_race && watch.has_other_threads).then_some(BlindSpot::HostThreads));
    }

    /// Returns the device memory that nothing has set, as far as a check has followed that.
    pub fn unset_memory(&self) -> Arc<ByteSet> {
        self.watch.as_ref().map(|watch| watch.analysis.unset()).unwrap_or_default()
    }

    /// Gives the analysis an event, if the program is being checked. Returns whether it is a hazard.
    pub(crate) fn observe(&mut self, event: impl FnOnce() -> Event<Rc<Origin>>) -> bool {
        let ticket = self.reserve_event();
        self.observe_in_place(ticket, event)
    }

    /// Keeps the next place among the events, if the program is being checked.
    pub(crate) fn reserve_event(&mut self) -> Option<Ticket> {
        self.watch.as_mut().map(|watch| watch.analysis.reserve())
    }

    /// Fills the place of work that has not run.
    pub(crate) fn observe_nothing(&mut self, stream: Stream, ticket: Option<Ticket>) {
        self.observe_in_place(ticket, || {
            Event::Work(warpdbg_events::Work::new(stream, Vec::new()))
        });
    }

    /// Puts an event in a place that was kept for it. Returns whether that has shown any hazard.
    fn observe_in_place(
        &mut self,
        ticket: Option<Ticket>,
        event: impl FnOnce() -> Event<Rc<Origin>>,
    ) -> bool {
        let Some((watch, ticket)) = self.watch.as_mut().zip(ticket) else { return false };
        let found = watch.analysis.complete(ticket, event());
        let has_found = !found.is_empty();
        for hazard in found {
            let (kind, sides, address) = match &hazard {
                Hazard::Race { earlier, later, address } => {
                    (0, [&earlier.0, &later.0], Some(*address))
                }
                Hazard::SameValue { earlier, later } => (1, [earlier, later], None),
                Hazard::UnsetCopy { copy, address } => (2, [copy, copy], Some(*address)),
            };
            let mut places = sides.map(|origin| origin.place());
            places.sort_unstable();
            let index = *watch.known.entry((kind, places)).or_insert(watch.hazards.len());
            if index == watch.hazards.len() {
                let memory = address.and_then(|address| {
                    let allocation = self.allocations.holding(address)?;
                    Some((allocation.name.clone(), address - allocation.addresses.start))
                });
                watch.hazards.push(ProgramHazard { hazard, memory, count: 0 });
            }
            watch.hazards[index].count += 1;
        }
        has_found
    }

    /// Returns whether the work of a stream could race with work elsewhere.
    pub(crate) fn may_race(&self, stream: Stream) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.analysis.is_busy_beside(stream))
    }

    /// Returns the words among some written bytes that have the values which they had `before`.
    fn unchanged<'a>(&self, before: &Memory, writes: impl Iterator<Item = &'a ByteSet>) -> ByteSet {
        const WORD_BYTES: usize = 4;
        let mut unchanged = ByteSet::default();
        for run in writes.flat_map(runs) {
            let size = (run.end - run.start) as usize;
            let sides = before.read(run.start, size).zip(self.memory.read(run.start, size));
            let Some((old, new)) = sides else { continue };
            let words =
                run.step_by(WORD_BYTES).zip(old.chunks(WORD_BYTES).zip(new.chunks(WORD_BYTES)));
            for (address, (word, _)) in words.filter(|(_, (old, new))| old == new) {
                unchanged.insert(address..address + word.len() as u64);
            }
        }
        unchanged
    }

    /// Adds the footprint of a turn, which began with the memory `before`, to its launch's. Without
    /// a footprint, all memory then counts as set.
    pub(crate) fn observe_turn(
        &mut self,
        running: &mut Running,
        before: &Memory,
        footprint: Option<Vec<StatementFootprint>>,
    ) {
        let Some(footprint) = footprint.filter(|_| self.watch.is_some()) else {
            return self.watch.iter_mut().for_each(|watch| watch.analysis.assume_set());
        };
        let (may_race, uses) = (self.may_race(running.job.stream), &mut running.uses);
        let writes = footprint.iter().filter(|it| it.usage.is_write);
        let compared = writes.clone().filter(|it| may_race || it.usage.is_atomic);
        let unchanged = self.unchanged(before, compared.map(|it| &it.bytes));
        for written in writes {
            uses.unchanged.subtract(&written.bytes);
            self.watch.iter_mut().for_each(|watch| watch.analysis.mark_set(&written.bytes));
        }
        runs(&unchanged).into_iter().for_each(|run| uses.unchanged.insert(run));
        let earlier = uses.statements.len();
        for new in footprint {
            let StatementFootprint { first, usage, bytes } = &new;
            let is_unchanged = || runs(bytes).into_iter().all(|run| unchanged.covers(run));
            let is_test = usage.is_atomic && (!usage.is_write || is_unchanged());
            let is_same = |(old, _): &&mut (StatementFootprint, bool)| {
                (&old.first.stack, old.usage) == (&first.stack, *usage)
            };
            match uses.statements[..earlier].iter_mut().find(is_same) {
                Some((old, has_tested)) => {
                    runs(bytes).into_iter().for_each(|run| old.bytes.insert(run));
                    *has_tested |= is_test;
                }
                None => uses.statements.push((new, is_test)),
            }
        }
    }

    /// Tells the analysis of a launch that has ended, with the statements that may be using flags.
    pub(crate) fn observe_launch(&mut self, running: Running) {
        let Running { launch, job, logged, turns, uses, .. } = running;
        let LaunchUses { ticket, statements, unchanged, received } = uses;
        let mut meets_host = false;
        let access = |(StatementFootprint { first, mut usage, bytes }, has_tested)| {
            let is_candidate = has_tested || usage.is_system_wide;
            let runs = if is_candidate { runs(&bytes) } else { Vec::new() };
            let size: u64 = runs.iter().map(|run| run.end - run.start).sum();
            let flag = match is_candidate && (size <= MAX_FLAG_BYTES || turns.has_polled) {
                false => Flag::No,
                true if has_tested
                    && runs.iter().any(|run| !received.runs(run.clone()).is_empty()) =>
                {
                    Flag::Awaited
                }
                true => Flag::Possible,
            };
            usage.is_system_wide |= flag == Flag::Awaited;
            let is_on_host =
                |at| self.allocations.holding(at).is_some_and(|it| it.kind.is_on_host());
            meets_host |= usage.is_system_wide && runs.iter().any(|run| is_on_host(run.start));
            let (kernel, launch) = (launch.kernel.clone(), logged.clone());
            let source = Origin::Kernel { kernel, launch, statement: first }.into();
            Access { source, usage, bytes, flag }
        };
        let work =
            warpdbg_events::Work::new(job.stream, statements.into_iter().map(access).collect());
        let work = warpdbg_events::Work { unchanged, meets_host, ..work };
        self.observe_in_place(ticket, || Event::Work(work));
    }

    /// Tells the analysis of work other than a launch. `before` is memory as it was, if that matters.
    pub(crate) fn observe_transfer(
        &mut self,
        Submission { function, stack, ticket, .. }: &Submission,
        stream: Stream,
        work: &Work,
        before: Option<Memory>,
    ) {
        if self.watch.is_none() {
            return;
        }
        let source = Rc::new(Origin::Call { function: function.clone(), stack: *stack });
        // The runtime is done with ordinary host memory by the time that a call returns.
        let access = |at: Pitched, extent: Extent, usage| {
            self.allocations.holding(at.address)?;
            let bytes = at.each_row(extent).collect();
            Some(Access { source: source.clone(), usage, bytes, flag: Flag::No })
        };
        let (mut accesses, mut rows) = (Vec::new(), Vec::new());
        match *work {
            Work::Copy { to, from, extent } => {
                accesses.extend(access(from, extent, Usage::READ));
                accesses.extend(access(to, extent, Usage::WRITE));
                let stays = self.is_on_device(to.address);
                let pairs = from.each_row(extent).zip(to.each_row(extent));
                rows.extend(pairs.map(|(from, to)| (from, stays.then_some(to.start))));
            }
            Work::Set { to, extent, .. } => accesses.extend(access(to, extent, Usage::WRITE)),
            Work::Free(address) => {
                let size = self.allocations.holding(address).map_or(0, Allocation::size);
                accesses.extend(access(Pitched::linear(address), [size, 1, 1], Usage::WRITE));
            }
            _ => {}
        }
        let writes = accesses.iter().filter(|it| it.usage.is_write).map(|it| &it.bytes);
        let unchanged = before.map(|before| self.unchanged(&before, writes)).unwrap_or_default();
        let work = warpdbg_events::Work { stream, accesses, unchanged, rows, meets_host: false };
        self.observe_in_place(*ticket, || Event::Work(work));
    }
}
