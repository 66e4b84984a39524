//! Protects the host's pages during a check while unfinished work uses them, so that the host's
//! accesses show too. A system call borrows its buffers, since it would fail on such a page.
//! A process that makes system calls whose buffers are not known has no pages protected.

use crate::allocations::{Allocation, MemoryKind};
use crate::device::Device;
use crate::host_memory::PAGE_BYTES;
use crate::inline_calls::makes_own_system_calls;
use crate::protocol::{FOREIGN_FAULT, PAGE_BORROWED, PAGE_OPENED, PROTECT, Record};
use crate::watch::{BlindSpot, Origin, Watch};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use warpdbg_cuda::Usage;
use warpdbg_events::{Access, Event, Flag};

/// The protections of `mprotect`.
const NO_ACCESS: u64 = 0;
const READ_ONLY: u64 = 1;
const READ_WRITE: u64 = 3;
/// The most runs of pages that are protected at a time, so that one message holds them.
const MAX_PROTECTED_RUNS: usize = 1024;
/// How many of a process's instructions may each borrow a page. One takes some milliseconds.
const MAX_STEPS: u32 = 512;

/// The pages of a process that are protected now.
#[derive(Default)]
pub(crate) struct Protection {
    runs: Vec<Range<u64>>,
    /// Whether the runs are whole allocations, because it is not known yet what the work will use.
    is_blanket: bool,
    /// The pages that each thread's system call or instruction is using, and that must stay open.
    borrowed: HashMap<u64, Vec<Range<u64>>>,
    /// How many instructions have borrowed a page.
    steps: u32,
    /// Whether any page has ever been protected.
    has_begun: bool,
    /// Whether the process can make system calls whose buffers are not known.
    has_unknown_calls: bool,
    /// How many of the process's objects have been searched for such calls.
    searched_objects: usize,
}

fn protection(pages: &Range<u64>, allowed: u64) -> Record {
    Record::new(PROTECT, [pages.start, pages.end - pages.start, allowed])
}

/// Returns the addresses of the pages that hold any of these bytes.
fn pages_around(bytes: Range<u64>) -> Range<u64> {
    bytes.start - bytes.start % PAGE_BYTES
        ..bytes.end.div_ceil(PAGE_BYTES).saturating_mul(PAGE_BYTES)
}

/// Returns the pages of an allocation that may be protected. Registered memory can share its first
/// and its last page with anything else of the program's.
fn own_pages(Allocation { addresses, kind, .. }: &Allocation) -> Range<u64> {
    match kind {
        MemoryKind::Registered => {
            let start = addresses.start.next_multiple_of(PAGE_BYTES);
            start..(addresses.end - addresses.end % PAGE_BYTES).max(start)
        }
        _ => pages_around(addresses.clone()),
    }
}

/// Returns the parts of `run` that lie outside `hole`.
fn without(run: Range<u64>, hole: &Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
    let parts = [run.start..run.end.min(hole.start), run.start.max(hole.end)..run.end];
    parts.into_iter().filter(|part| !part.is_empty())
}

impl Device {
    /// Returns whether any of the host's pages can be protected now. Each thread changes the
    /// protections when it gets its reply, so one may still close pages that another has opened.
    pub(crate) fn may_have_protected_pages(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.protection.has_begun)
    }

    pub(crate) fn has_borrowed_pages(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| !watch.protection.borrowed.is_empty())
    }

    /// Returns the actions that open all protected pages, so that a call can use them.
    pub(crate) fn unprotect(&mut self) -> Vec<Record> {
        let runs = self.watch.iter_mut().flat_map(|watch| watch.protection.runs.drain(..));
        runs.map(|pages| protection(&pages, READ_WRITE)).collect()
    }

    /// Returns the actions that protect the host's pages from the uses that would race.
    pub(crate) fn protect(&mut self) -> Vec<Record> {
        let Some(is_blanket) = self.watch.as_ref().map(|it| it.analysis.has_backlog()) else {
            return Vec::new();
        };
        let mut runs = if is_blanket { self.all_runs() } else { self.runs_in_flight() };
        if !runs.is_empty() && self.has_unknown_calls() {
            for (addresses, _) in runs {
                self.observe(|| Event::Unwatch { addresses, may_write: true });
            }
            return Vec::new();
        }
        let Some(watch) = &mut self.watch else { return Vec::new() };
        for hole in watch.protection.borrowed.values().flatten() {
            let cut = |(run, allowed)| without(run, hole).map(move |part| (part, allowed));
            runs = runs.into_iter().flat_map(cut).collect();
        }
        watch.blind_spots.extend(runs.get(MAX_PROTECTED_RUNS).map(|_| BlindSpot::UnwatchedPages));
        runs.truncate(MAX_PROTECTED_RUNS);
        watch.protection.runs.extend(runs.iter().map(|(run, _)| run.clone()));
        watch.protection.is_blanket = is_blanket;
        watch.protection.has_begun |= !runs.is_empty();
        runs.iter().map(|(run, allowed)| protection(run, *allowed)).collect()
    }

    /// Returns the actions that open all pages for good, before a system call that may use any.
    pub(crate) fn stop_protecting(&mut self) -> Vec<Record> {
        self.watch.iter_mut().for_each(|watch| watch.protection.has_unknown_calls = true);
        [self.unprotect(), self.protect()].concat()
    }

    /// Returns whether the process has made a system call whose buffers are not known, or has the
    /// code for one.
    fn has_unknown_calls(&mut self) -> bool {
        let Some(Watch { protection, .. }) = &mut self.watch else { return false };
        let searched = std::mem::replace(&mut protection.searched_objects, self.objects.len());
        let mut new_objects = self.objects.iter().skip(searched);
        protection.has_unknown_calls |=
            new_objects.any(|object| makes_own_system_calls(Path::new(&object.path)));
        protection.has_unknown_calls
    }

    /// Returns all pages of the host's allocations, each run with its protection.
    fn all_runs(&mut self) -> Vec<(Range<u64>, u64)> {
        let mut runs = Vec::new();
        let all = self.allocations.on_host().map(|it| (own_pages(it), it.addresses.clone()));
        for (pages, addresses) in Vec::from_iter(all) {
            for addresses in without(addresses, &pages) {
                self.observe(|| Event::Unwatch { addresses, may_write: true });
            }
            runs.extend((!pages.is_empty()).then_some((pages, NO_ACCESS)));
        }
        runs
    }

    /// Returns the runs of pages that the work which the host has not waited for has used.
    fn runs_in_flight(&mut self) -> Vec<(Range<u64>, u64)> {
        let Some(watch) = &mut self.watch else { return Vec::new() };
        let mut pages = BTreeMap::new();
        for allocation in self.allocations.on_host() {
            let (Range { start, end }, own) = (&allocation.addresses, own_pages(allocation));
            let numbers = start / PAGE_BYTES..end.div_ceil(PAGE_BYTES);
            for (allowed, only_writes) in [(READ_ONLY, false), (NO_ACCESS, true)] {
                for (number, _) in watch.analysis.in_flight(numbers.clone(), only_writes) {
                    if own.contains(&(number * PAGE_BYTES)) {
                        pages.insert(number * PAGE_BYTES, allowed);
                    } else {
                        watch.blind_spots.insert(BlindSpot::UnwatchedPages);
                    }
                }
            }
        }
        let pages = Vec::from_iter(pages);
        let runs = pages.chunk_by(|a, b| (a.0 + PAGE_BYTES, a.1) == *b);
        runs.map(|run| (run[0].0..run[0].0 + run.len() as u64 * PAGE_BYTES, run[0].1)).collect()
    }

    /// Tells the analysis of the host's use of some bytes, and returns whether that is a race.
    fn observe_host(&mut self, bytes: Range<u64>, is_write: bool, stack: u64) -> bool {
        let (source, usage) = (Origin::Host { stack }.into(), Usage { is_write, ..Usage::READ });
        let bytes = std::iter::once(bytes).collect();
        self.observe(|| Event::HostAccess(Access { source, usage, bytes, flag: Flag::No }))
    }

    /// Takes in the host's access to a page that it may not use. Returns the actions that let it go
    /// on, and the answer to [`crate::protocol::FAULT`].
    ///
    /// An access that is no race lies beside the bytes in use. The thread `stepper` then borrows the
    /// page for one instruction, so that its later accesses are seen too. That is slow, so after
    /// many steps the page is left open, and the analysis notes what it can no longer see. A callback
    /// has no `stack`: its accesses are in its stream's order, and are not judged.
    pub(crate) fn on_host_fault(
        &mut self,
        address: u64,
        is_write: bool,
        stack: Option<u64>,
        stepper: Option<u64>,
    ) -> (Vec<Record>, u64) {
        let Some(Watch { protection: pages, .. }) = &self.watch else {
            return (Vec::new(), FOREIGN_FAULT);
        };
        let (page, is_blanket) =
            (pages_around(address..address.saturating_add(1)), pages.is_blanket);
        let run = pages.runs.iter().find(|run| run.contains(&address)).cloned();
        let stepper = stepper.filter(|_| run.is_some() && !is_blanket && pages.steps < MAX_STEPS);
        // Another thread's call may have opened the page since.
        let is_mapped = |it: &Allocation| it.kind.is_on_host() && it.kind != MemoryKind::Registered;
        let mapped = self.allocations.holding(address).is_some_and(is_mapped).then(|| page.clone());
        let Some(run) = run.or(mapped) else { return (Vec::new(), FOREIGN_FAULT) };
        let is_race =
            stack.is_some_and(|stack| self.observe_host(address..address + 1, is_write, stack));
        if let Some((thread, watch)) = stepper.filter(|_| !is_race).zip(self.watch.as_mut()) {
            watch.protection.steps += 1;
            watch.protection.borrowed.entry(thread).or_default().push(page.clone());
            return (vec![protection(&page, READ_WRITE)], PAGE_BORROWED);
        }
        let opened = if is_race || is_blanket { run } else { page };
        self.observe(|| Event::Unwatch { addresses: opened.clone(), may_write: is_write });
        (vec![protection(&opened, if is_write { READ_WRITE } else { READ_ONLY })], PAGE_OPENED)
    }

    /// Opens the buffers of a thread's system call until [`Self::give_back`]. Each has an address, a
    /// size and a direction. Returns the actions for that.
    pub(crate) fn borrow(&mut self, thread: u64, buffers: &[[u64; 3]]) -> Vec<Record> {
        let pages = buffers.iter().map(|&[at, size, _]| pages_around(at..at.saturating_add(size)));
        if let Some(watch) = &mut self.watch {
            watch.protection.borrowed.insert(thread, pages.collect());
        }
        [self.unprotect(), self.protect()].concat()
    }

    /// Takes in the bytes that a thread's system call has used, as [`Self::on_host_fault`] does.
    /// Returns the actions that protect all that the thread has borrowed again.
    pub(crate) fn give_back(
        &mut self,
        thread: u64,
        used: &[[u64; 3]],
        stack: Option<u64>,
    ) -> Vec<Record> {
        for (&[address, size, is_write], stack) in used.iter().filter_map(|it| Some((it, stack?))) {
            let end = address.saturating_add(size);
            let parts = self.allocations.on_host().map(|it| &it.addresses);
            let parts = parts.map(|part| part.start.max(address)..part.end.min(end));
            for part in Vec::from_iter(parts.filter(|part| !part.is_empty())) {
                self.observe_host(part, is_write == 1, stack);
            }
        }
        self.watch.iter_mut().for_each(|watch| drop(watch.protection.borrowed.remove(&thread)));
        [self.unprotect(), self.protect()].concat()
    }
}
