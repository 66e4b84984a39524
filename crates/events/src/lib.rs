//! Finds the bugs that lie between a program's launches: races between streams or with the host,
//! and uses of device memory that nothing has set.
//!
//! An [`Analysis`] reads [`Event`]s in the order in which the host made its calls. It judges by the
//! order that the program has asked for, and not by the order in which the work happened to run.
//! It does no I/O, and does not care whether a GPU or the interpreter ran the work. The type
//! parameter `S` is whatever the caller needs to name the source of an access.
//!
//! Work that ends later than its call keeps its place with a [`Ticket`], and the events behind it wait.
//!
//! A flag in memory can order work too, but footprints do not show which accesses come before it.
//! So while flags are in use, a race is no finding but a [`Gap`].
//!
//! The host counts as one thread. So a wait by any host thread orders all later calls, which can
//! hide a race between host threads but never invents one.

mod order;
mod pending;
mod spans;
mod unset;

use order::Order;
use pending::PendingAccesses;
use spans::PendingSpans;
pub use spans::{Density, Span};
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_cuda::{ByteSet, PageMask, Usage};

/// A queue of work that runs in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    /// The default stream. It waits for all blocking streams, and they wait for it.
    Legacy,
    Blocking(u64),
    NonBlocking(u64),
    /// One branch of the graphs that are launched into the stream with this number.
    Branch(u64, usize),
}

impl Stream {
    /// Returns whether work in this stream waits, unasked, for the earlier work of another.
    pub fn follows(self, other: Self) -> bool {
        use Stream::{Blocking, Legacy};
        self == other || matches!((self, other), (Legacy, Blocking(_)) | (Blocking(_), Legacy))
    }
}

/// A place in a stream that others can wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Marker {
    /// A CUDA event, by its handle.
    Event(u64),
    /// The start of a graph's launch, or the end of one of its nodes.
    Node(Option<usize>),
}

/// What the host waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    Device,
    Stream(Stream),
    Marker(Marker),
}

/// Whether an access uses its memory as a flag, through which running work signals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flag {
    #[default]
    No,
    /// The access looks like the test or the raising of a flag.
    Possible,
    /// The launch was polling these bytes when something else changed them.
    Awaited,
}

/// Some memory that one statement, copy or host instruction uses in one way.
#[derive(Debug, Clone)]
pub struct Access<S> {
    pub source: S,
    pub usage: Usage,
    pub bytes: ByteSet,
    pub flag: Flag,
}

/// A launch, a copy or the like, with the memory that it uses.
#[derive(Debug, Clone)]
pub struct Work<S> {
    pub stream: Stream,
    pub accesses: Vec<Access<S>>,
    /// The bytes that were written with the value that they had. It is empty if that is not known.
    pub unchanged: ByteSet,
    /// For a copy, the source of each row, with its destination unless that is on the host.
    pub rows: Vec<(Range<u64>, Option<u64>)>,
    /// Whether the work may have exchanged signals with the host while it ran.
    pub meets_host: bool,
}

impl<S> Work<S> {
    /// Returns work with these accesses, which is no copy and does not meet the host.
    pub fn new(stream: Stream, accesses: Vec<Access<S>>) -> Self {
        Self {
            stream,
            accesses,
            unchanged: ByteSet::default(),
            rows: Vec::new(),
            meets_host: false,
        }
    }
}

/// One thing that a program has done.
#[derive(Debug, Clone)]
pub enum Event<S> {
    /// Device memory has been allocated, and has no value yet.
    Allocate(Range<u64>),
    Free(Range<u64>),
    Work(Work<S>),
    /// Work of which only the first and the last bytes are known, as a GPU reports them.
    Spans(Stream, Vec<Span<S>>),
    Record(Stream, Marker),
    /// A stream waits for the latest record of a marker.
    Wait(Stream, Marker),
    /// A marker will not be waited for again.
    Forget(Marker),
    HostWait(Awaited),
    HostAccess(Access<S>),
    /// The host may use these addresses unseen until its next call: it may read them, or also write.
    Unwatch {
        addresses: Range<u64>,
        may_write: bool,
    },
}

/// A bug, or something close to one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hazard<S> {
    /// Nothing orders two uses of the byte at `address`. The program asked for `earlier` first.
    Race { earlier: (S, Usage), later: (S, Usage), address: u64 },
    /// Nothing orders two writes, but they write the same values.
    SameValue { earlier: S, later: S },
    /// A copy brings memory to the host of which nothing has set a single byte.
    UnsetCopy { copy: S, address: u64 },
}

/// A reason why there may be races that the analysis has not reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// No event or wait orders two accesses, but a flag may.
    Flags,
    /// The host could use memory unseen while work was using it.
    UnwatchedMemory,
    /// The spans of unordered work overlap, but no byte is known to be in both.
    OverlappingSpans,
}

/// The place of unfinished work among the events.
#[derive(Debug, Clone, Copy)]
pub struct Ticket(u64);

/// The state of the analysis. Its size depends on the memory in use, and on the events that wait
/// behind unfinished work.
pub struct Analysis<S> {
    order: Order,
    pending: PendingAccesses<S>,
    spans: PendingSpans<S>,
    unset: Arc<ByteSet>,
    /// The events from the first unfinished work on. Unfinished work is `None`.
    backlog: VecDeque<Option<Event<S>>>,
    /// How many events have left the backlog.
    judged: u64,
    /// Whether any work that the host has not waited for has used a flag.
    has_flags: bool,
    has_host_race: bool,
    gaps: BTreeSet<Gap>,
}

impl<S> Default for Analysis<S> {
    fn default() -> Self {
        let (order, pending, spans, unset, backlog, judged, has_flags, has_host_race, gaps) =
            Default::default();
        Self { order, pending, spans, unset, backlog, judged, has_flags, has_host_race, gaps }
    }
}

impl<S: Clone> Analysis<S> {
    /// Takes in the program's next event, and returns the hazards that can now be told.
    pub fn apply(&mut self, event: Event<S>) -> Vec<Hazard<S>> {
        let ticket = self.reserve();
        self.complete(ticket, event)
    }

    /// Keeps the next place for work that has yet to end.
    pub fn reserve(&mut self) -> Ticket {
        self.backlog.push_back(None);
        Ticket(self.judged + self.backlog.len() as u64 - 1)
    }

    /// Puts an event in the place that was kept for it, and returns the hazards that can now be told.
    pub fn complete(&mut self, Ticket(number): Ticket, event: Event<S>) -> Vec<Hazard<S>> {
        let mut export = None;
        match &event {
            Event::Allocate(addresses) => Arc::make_mut(&mut self.unset).insert(addresses.clone()),
            Event::Free(addresses) => Arc::make_mut(&mut self.unset).remove(addresses.clone()),
            Event::Work(work) => export = unset::follow(&mut self.unset, work),
            _ => {}
        }
        let index = number.checked_sub(self.judged);
        if let Some(place) = index.and_then(|index| self.backlog.get_mut(index as usize)) {
            *place = Some(event);
        }
        let mut hazards = Vec::new();
        while let Some(event) = self.backlog.front_mut().and_then(Option::take) {
            self.backlog.pop_front();
            self.judged += 1;
            hazards.extend(self.judge(event));
        }
        hazards.extend(export);
        hazards
    }

    fn judge(&mut self, event: Event<S>) -> Vec<Hazard<S>> {
        match event {
            Event::Allocate(_) => {}
            Event::Free(addresses) => self.spans.forget(&addresses),
            Event::Spans(stream, spans) => {
                let (time, known) = self.order.submit(stream);
                let races = spans
                    .iter()
                    .flat_map(|span| self.spans.races(span, known, &mut self.gaps))
                    .collect();
                spans.into_iter().for_each(|span| self.spans.add(stream, time, span));
                return races;
            }
            Event::Work(work) => return self.submit(work),
            Event::Record(stream, marker) => self.order.record(stream, marker),
            Event::Wait(stream, marker) => self.order.wait(stream, marker),
            Event::Forget(marker) => self.order.forget(marker),
            Event::HostWait(awaited) => {
                let over = self.order.host_wait(awaited);
                self.pending.retire(&over);
                self.spans.retire(&over);
                self.has_flags &= self.pending.streams().next().is_some();
            }
            Event::HostAccess(access) => {
                let (mut races, _) =
                    self.pending.races(&access, &Default::default(), &ByteSet::default());
                // A host's atomic load looks like any other, so the device's side must decide.
                races.retain(|race| !matches!(race, Hazard::Race { earlier: (_, usage), .. } if usage.is_system_wide));
                let races = self.unless_flags_order(races);
                self.has_host_race |= !races.is_empty();
                return races;
            }
            Event::Unwatch { addresses, may_write } => {
                let pages = addresses.start / ByteSet::PAGE_BYTES
                    ..addresses.end.div_ceil(ByteSet::PAGE_BYTES);
                // After a race with the host, it is no news that there may be more.
                if !self.has_host_race && !self.pending.masks(pages, !may_write).is_empty() {
                    self.gaps.insert(if self.has_flags {
                        Gap::Flags
                    } else {
                        Gap::UnwatchedMemory
                    });
                }
            }
        }
        Vec::new()
    }

    fn submit(&mut self, work: Work<S>) -> Vec<Hazard<S>> {
        let (time, known) = self.order.submit(work.stream);
        let mut hazards = Vec::new();
        self.has_flags |= work.meets_host;
        for access in &work.accesses {
            let (races, has_met) = self.pending.races(access, known, &work.unchanged);
            self.has_flags |= has_met || access.flag == Flag::Awaited;
            hazards.extend(races);
        }
        work.accesses.iter().for_each(|access| self.pending.add(work.stream, time, access));
        self.unless_flags_order(hazards)
    }

    /// Returns the hazards, without the races if flags are in use. Those leave a gap.
    fn unless_flags_order(&mut self, mut hazards: Vec<Hazard<S>>) -> Vec<Hazard<S>> {
        let is_doubtful = |it: &mut Hazard<S>| self.has_flags && matches!(it, Hazard::Race { .. });
        if hazards.extract_if(.., is_doubtful).count() > 0 {
            self.gaps.insert(Gap::Flags);
        }
        hazards
    }

    /// Returns the reasons why races may have gone unreported so far.
    pub fn gaps(&self) -> impl Iterator<Item = Gap> {
        self.gaps.iter().copied()
    }

    /// Returns whether events wait behind unfinished work, whose accesses are not known yet.
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Counts bytes as set that unfinished work has written.
    pub fn mark_set(&mut self, bytes: &ByteSet) {
        Arc::make_mut(&mut self.unset).subtract(bytes);
    }

    /// Returns the device memory that nothing has set so far.
    pub fn unset(&self) -> Arc<ByteSet> {
        self.unset.clone()
    }

    /// Counts all memory as set, after work whose accesses are not known.
    pub fn assume_set(&mut self) {
        self.unset = Arc::default();
    }

    /// Returns whether there may be work in any stream but this one that the host has not waited for.
    pub fn is_busy_beside(&self, stream: Stream) -> bool {
        self.backlog.len() > 1 || self.pending.streams().any(|busy| busy != stream)
    }

    /// Returns the bytes in these pages that the host must not read, or else not write, until it waits.
    pub fn in_flight(&self, pages: Range<u64>, only_writes: bool) -> Vec<(u64, PageMask)> {
        self.pending.masks(pages, only_writes)
    }
}
