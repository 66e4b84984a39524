//! What a device does for a check. It turns its work into the events of an [`Analysis`], and
//! protects the host's pages while unfinished work uses them, so that the host's accesses show too.

use crate::allocations::{Allocation, MemoryKind};
use crate::call::Call;
use crate::device::Device;
use crate::graph::Work;
use crate::host_memory::PAGE_BYTES;
use crate::launch::Running;
use crate::modules::Kernel;
use crate::protocol::{PROTECT, Record};
use crate::transfer::{Extent, Pitched};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_agent::log;
use warpdbg_cuda::{ByteSet, Usage};
use warpdbg_events::{Access, Analysis, Event, Hazard, Stream};
use warpdbg_interp::Memory;
use warpdbg_interp::check::{Occurrence, StatementFootprint};

/// The protections of `mprotect`.
const NO_ACCESS: u64 = 0;
const READ_ONLY: u64 = 1;
const READ_WRITE: u64 = 3;
/// The most runs of pages that are protected at a time, so that one message holds them.
const MAX_PROTECTED_RUNS: usize = 1024;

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
    /// The host ran while work was using pages of the host's that could not be protected.
    UnwatchedPages,
}

#[derive(Default)]
pub(crate) struct Watch {
    analysis: Analysis<Rc<Origin>>,
    hazards: Vec<ProgramHazard>,
    /// The index of each hazard, by its kind and its places.
    known: BTreeMap<(u8, [(u64, u64); 2]), usize>,
    /// The runs of pages that are protected now.
    protected: Vec<Range<u64>>,
    /// The first host thread that has used the device, and whether another has too.
    first_thread: Option<u64>,
    has_other_threads: bool,
    blind_spots: BTreeSet<BlindSpot>,
}

fn protection(pages: &Range<u64>, allowed: u64) -> Record {
    Record::new(PROTECT, [pages.start, pages.end - pages.start, allowed])
}

impl Device {
    /// Returns the hazards that a check has found so far, in the order of their first times.
    pub fn hazards(&self) -> &[ProgramHazard] {
        self.watch.as_ref().map_or(&[], |watch| &watch.hazards)
    }

    /// Returns the races that a check could not have seen so far.
    pub fn blind_spots(&self) -> impl Iterator<Item = BlindSpot> {
        self.watch.iter().flat_map(|watch| watch.blind_spots.iter().copied())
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
        let Some(watch) = &mut self.watch else { return false };
        let found = watch.analysis.apply(event());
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

    /// Returns the words that some accesses have written with the values that they had `before`.
    fn unchanged(&self, before: &Memory, accesses: &[Access<Rc<Origin>>]) -> ByteSet {
        const WORD_BYTES: usize = 4;
        let mut unchanged = ByteSet::default();
        let writes = accesses.iter().filter(|access| access.usage.is_write);
        for run in writes.flat_map(|access| access.bytes.runs(0..u64::MAX)) {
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

    /// Tells the analysis of a launch. Without its footprint, all memory then counts as set.
    pub(crate) fn observe_launch(
        &mut self,
        running: &Running,
        before: &Memory,
        footprint: Option<Vec<StatementFootprint>>,
    ) {
        let Running { launch, stream, logged, .. } = running;
        if self.watch.is_none() {
            return;
        }
        if footprint.is_none() {
            self.watch.iter_mut().for_each(|watch| watch.analysis.assume_set());
        }
        let access = |StatementFootprint { first, usage, bytes }| {
            let (kernel, launch) = (launch.kernel.clone(), logged.clone());
            let source = Origin::Kernel { kernel, launch, statement: first }.into();
            Access { source, usage, bytes }
        };
        let accesses = Vec::from_iter(footprint.into_iter().flatten().map(access));
        let unchanged = self.may_race(*stream).then(|| self.unchanged(before, &accesses));
        let (stream, unchanged, rows) = (*stream, unchanged.unwrap_or_default(), Vec::new());
        self.observe(|| Event::Work(warpdbg_events::Work { stream, accesses, unchanged, rows }));
    }

    /// Tells the analysis of work other than a launch. `before` is memory as it was, if that matters.
    pub(crate) fn observe_transfer(
        &mut self,
        call: &Call,
        stream: Stream,
        work: &Work,
        before: Option<Memory>,
    ) {
        if self.watch.is_none() {
            return;
        }
        let source =
            Rc::new(Origin::Call { function: call.function.name.clone(), stack: call.stack });
        // The runtime is done with ordinary host memory by the time that a call returns.
        let access = |at: Pitched, extent: Extent, usage| {
            self.allocations.holding(at.address)?;
            Some(Access { source: source.clone(), usage, bytes: at.each_row(extent).collect() })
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
        let unchanged = before.map(|before| self.unchanged(&before, &accesses)).unwrap_or_default();
        self.observe(|| Event::Work(warpdbg_events::Work { stream, accesses, unchanged, rows }));
    }

    /// Returns the actions that open all protected pages, so that a call can use them.
    pub(crate) fn unprotect(&mut self) -> Vec<Record> {
        let runs = self.watch.iter_mut().flat_map(|watch| watch.protected.drain(..));
        runs.map(|pages| protection(&pages, READ_WRITE)).collect()
    }

    /// Returns the actions that protect the host's pages from the uses that would race.
    ///
    /// A system call fails on a protected page. So pinned memory, which programs read files into, is
    /// protected only where all of a page is in use, and any such call is a race itself.
    pub(crate) fn protect(&mut self) -> Vec<Record> {
        let Some(watch) = &mut self.watch else { return Vec::new() };
        let mut pages = BTreeMap::new();
        for Allocation { addresses, kind, .. } in self.allocations.on_host() {
            let numbers = addresses.start / PAGE_BYTES..addresses.end.div_ceil(PAGE_BYTES);
            for (allowed, only_writes) in [(READ_ONLY, false), (NO_ACCESS, true)] {
                for (number, mask) in watch.analysis.in_flight(numbers.clone(), only_writes) {
                    let start = number * PAGE_BYTES;
                    let is_protected = match kind {
                        MemoryKind::Managed => true,
                        MemoryKind::Registered => mask.covers(0..PAGE_BYTES),
                        _ => mask.covers(0..PAGE_BYTES.min(addresses.end - start)),
                    };
                    pages.extend(is_protected.then_some((start, allowed)));
                    watch.blind_spots.extend((!is_protected).then_some(BlindSpot::UnwatchedPages));
                }
            }
        }
        let pages = Vec::from_iter(pages);
        let mut runs = pages.chunk_by(|a, b| (a.0 + PAGE_BYTES, a.1) == *b);
        let mut actions = Vec::new();
        for run in runs.by_ref().take(MAX_PROTECTED_RUNS) {
            let addresses = run[0].0..run[0].0 + run.len() as u64 * PAGE_BYTES;
            actions.push(protection(&addresses, run[0].1));
            watch.protected.push(addresses);
        }
        watch.blind_spots.extend(runs.next().map(|_| BlindSpot::UnwatchedPages));
        actions
    }

    /// Takes in the host's access to a page that it may not use. Returns the action that lets it go
    /// on, or `None` if this is a crash of the program's own.
    pub(crate) fn on_host_fault(
        &mut self,
        address: u64,
        is_write: bool,
        stack: u64,
    ) -> Option<Record> {
        let watch = self.watch.as_ref()?;
        let page = address - address % PAGE_BYTES..address - address % PAGE_BYTES + PAGE_BYTES;
        let run = watch.protected.iter().find(|run| run.contains(&address)).cloned();
        // Another thread's call may have opened the page since.
        let is_mapped = |it: &Allocation| it.kind.is_on_host() && it.kind != MemoryKind::Registered;
        let run =
            run.or(self.allocations.holding(address).is_some_and(is_mapped).then(|| page.clone()))?;
        let usage = Usage { is_write, ..Usage::READ };
        let access = Access {
            source: Origin::Host { stack }.into(),
            usage,
            bytes: std::iter::once(address..address + 1).collect(),
        };
        let is_race = self.observe(|| Event::HostAccess(access));
        Some(protection(if is_race { &run } else { &page }, READ_WRITE))
    }
}
