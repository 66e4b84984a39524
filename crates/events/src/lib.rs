//! Finds the bugs that lie between a program's launches: races between streams or with the host,
//! and uses of device memory that nothing has set.
//!
//! An [`Analysis`] reads [`Event`]s in the order in which the host made its calls. It judges by the
//! order that the program has asked for, and not by the order in which the work happened to run.
//! It does no I/O, and does not care whether a GPU or the interpreter ran the work. The type
//! parameter `S` is whatever the caller needs to name the source of an access.
//!
//! The host counts as one thread. So a wait by any host thread orders all later calls, which can
//! hide a race between host threads but never invents one.

mod order;
mod pending;

use order::Order;
use pending::PendingAccesses;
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

/// Some memory that one statement, copy or host instruction uses in one way.
#[derive(Debug, Clone)]
pub struct Access<S> {
    pub source: S,
    pub usage: Usage,
    pub bytes: ByteSet,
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
}

/// One thing that a program has done.
#[derive(Debug, Clone)]
pub enum Event<S> {
    /// Device memory has been allocated, and has no value yet.
    Allocate(Range<u64>),
    Free(Range<u64>),
    Work(Work<S>),
    Record(Stream, Marker),
    /// A stream waits for the latest record of a marker.
    Wait(Stream, Marker),
    /// A marker will not be waited for again.
    Forget(Marker),
    HostWait(Awaited),
    HostAccess(Access<S>),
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

/// The state of the analysis. Its size depends on the memory in use, and not on the number of events.
pub struct Analysis<S> {
    order: Order,
    pending: PendingAccesses<S>,
    unset: Arc<ByteSet>,
}

impl<S> Default for Analysis<S> {
    fn default() -> Self {
        Self { order: Order::default(), pending: PendingAccesses::default(), unset: Arc::default() }
    }
}

impl<S: Clone> Analysis<S> {
    /// Takes in the program's next event, and returns the hazards that it shows.
    pub fn apply(&mut self, event: Event<S>) -> Vec<Hazard<S>> {
        match event {
            Event::Allocate(addresses) => Arc::make_mut(&mut self.unset).insert(addresses),
            Event::Free(addresses) => Arc::make_mut(&mut self.unset).remove(addresses),
            Event::Work(work) => return self.submit(work),
            Event::Record(stream, marker) => self.order.record(stream, marker),
            Event::Wait(stream, marker) => self.order.wait(stream, marker),
            Event::Forget(marker) => self.order.forget(marker),
            Event::HostWait(awaited) => self.pending.retire(&self.order.host_wait(awaited)),
            Event::HostAccess(access) => {
                let mut races =
                    self.pending.races(&access, &Default::default(), &ByteSet::default());
                // A host's atomic load looks like any other, so the device's side must decide.
                races.retain(|race| !matches!(race, Hazard::Race { earlier: (_, usage), .. } if usage.is_system_wide));
                return races;
            }
        }
        Vec::new()
    }

    fn submit(&mut self, Work { stream, accesses, unchanged, rows }: Work<S>) -> Vec<Hazard<S>> {
        let (time, known) = self.order.submit(stream);
        let races = accesses.iter().flat_map(|it| self.pending.races(it, known, &unchanged));
        let mut hazards = Vec::from_iter(races);
        let is_unset_export = |(source, destination): &(Range<u64>, Option<u64>)| {
            destination.is_none() && self.unset.covers(source.clone())
        };
        if let Some(((first, _), access)) = rows.first().zip(accesses.first())
            && rows.iter().all(is_unset_export)
        {
            hazards.push(Hazard::UnsetCopy { copy: access.source.clone(), address: first.start });
        }
        // A copy within the device leaves unset whatever it takes from unset memory.
        let mut carried = Vec::new();
        for (source, destination) in rows {
            let moved = |run: Range<u64>| {
                let start = destination? + (run.start - source.start);
                Some(start..start + (run.end - run.start))
            };
            carried.extend(self.unset.runs(source.clone()).into_iter().filter_map(moved));
        }
        let unset = Arc::make_mut(&mut self.unset);
        for access in &accesses {
            if access.usage.is_write {
                unset.subtract(&access.bytes);
            }
            self.pending.add(stream, time, access);
        }
        carried.into_iter().for_each(|run| unset.insert(run));
        hazards
    }

    /// Returns the device memory that nothing has set so far.
    pub fn unset(&self) -> Arc<ByteSet> {
        self.unset.clone()
    }

    /// Counts all memory as set, after work whose accesses are not known.
    pub fn assume_set(&mut self) {
        self.unset = Arc::default();
    }

    /// Returns whether the host has yet to wait for work in any stream but this one.
    pub fn is_busy_beside(&self, stream: Stream) -> bool {
        self.pending.streams().any(|busy| busy != stream)
    }

    /// Returns the bytes in these pages that the host must not read, or else not write, until it waits.
    pub fn in_flight(&self, pages: Range<u64>, only_writes: bool) -> Vec<(u64, PageMask)> {
        self.pending.masks(pages, only_writes)
    }
}
