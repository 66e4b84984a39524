//! The accesses of the work that the host has not waited for.
//!
//! Whatever races with an access also races with any later one of the same kind in the same stream.
//! So each byte keeps only its latest access of each kind in each stream.

use crate::order::{Clock, Time};
use crate::{Access, Flag, Hazard, Stream};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use warpdbg_cuda::{ByteSet, PageMask, Usage};

/// The part of an access that lies in one page.
struct PageAccess<S> {
    time: Time,
    source: S,
    usage: Usage,
    flag: Flag,
    mask: PageMask,
}

/// The latest accesses, by stream and by page.
pub(crate) struct PendingAccesses<S>(BTreeMap<Stream, BTreeMap<u64, Vec<PageAccess<S>>>>);

impl<S> Default for PendingAccesses<S> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<S: Clone> PendingAccesses<S> {
    pub fn streams(&self) -> impl Iterator<Item = Stream> {
        self.0.keys().copied()
    }

    pub fn add(&mut self, stream: Stream, time: Time, access: &Access<S>) {
        let Access { source, usage, bytes, flag } = access;
        for (page, mask) in bytes.pages() {
            let known = self.0.entry(stream).or_default().entry(page).or_default();
            known.retain_mut(|old| {
                if (old.usage, old.flag) == (*usage, *flag) {
                    old.mask.subtract(mask);
                }
                !old.mask.is_empty()
            });
            let (source, mask) = (source.clone(), mask.clone());
            known.push(PageAccess { time, source, usage: *usage, flag: *flag, mask });
        }
    }

    /// Forgets the work that is over.
    pub fn retire(&mut self, over: &Clock) {
        self.0.retain(|stream, pages| {
            let Some(time) = over.get(stream) else { return true };
            pages.retain(|_, known| {
                known.retain(|access| access.time > *time);
                !known.is_empty()
            });
            !pages.is_empty()
        });
    }

    /// Holds a new access against all that it does not follow. Returns one hazard for each piece of
    /// work and kind of access that it meets, and whether it meets any at a flag. An awaited flag is
    /// no hazard.
    pub fn races(
        &self,
        new: &Access<S>,
        follows: &Clock,
        unchanged: &ByteSet,
    ) -> (Vec<Hazard<S>>, bool) {
        let (mut found, mut has_met) = (BTreeMap::new(), false);
        for (stream, pages) in &self.0 {
            let is_rival = |old: &&PageAccess<S>| {
                follows.get(stream) < Some(&old.time) && (old.usage.is_write || new.usage.is_write)
            };
            for (page, mask) in new.bytes.pages() {
                for old in pages.get(&page).into_iter().flatten().filter(is_rival) {
                    let key = (old.time, old.usage.is_write);
                    let flag = old.flag.max(new.flag);
                    has_met |= flag != Flag::No && old.mask.common(mask).next().is_some();
                    if flag != Flag::Awaited
                        && old.usage.conflicts_with(new.usage)
                        && !matches!(found.get(&key), Some(Hazard::Race { .. }))
                    {
                        let shared =
                            old.mask.common(mask).map(|at| page * ByteSet::PAGE_BYTES + at);
                        found.extend(judge(old, new, shared, unchanged).map(|it| (key, it)));
                    }
                }
            }
        }
        (found.into_values().collect(), has_met)
    }

    /// Returns the bytes in these pages that are written, or else used in any way, apart from
    /// those that are meant to be shared with the host.
    pub fn masks(&self, pages: Range<u64>, only_writes: bool) -> Vec<(u64, PageMask)> {
        let is_exclusive =
            |it: &&PageAccess<S>| !it.usage.is_system_wide && (it.usage.is_write || !only_writes);
        let mut masks = BTreeMap::<u64, PageMask>::new();
        for (page, known) in self.0.values().flat_map(|all| all.range(pages.clone())) {
            for access in known.iter().filter(is_exclusive) {
                match masks.entry(*page) {
                    Entry::Occupied(mask) => mask.into_mut().add(&access.mask),
                    Entry::Vacant(slot) => drop(slot.insert(access.mask.clone())),
                }
            }
        }
        masks.into_iter().collect()
    }
}

/// Returns the hazard between two accesses in no order, if they share any of their bytes.
fn judge<S: Clone>(
    old: &PageAccess<S>,
    new: &Access<S>,
    shared: impl Iterator<Item = u64>,
    unchanged: &ByteSet,
) -> Option<Hazard<S>> {
    let mut shared = shared.peekable();
    shared.peek()?;
    let (earlier, later) = (old.source.clone(), new.source.clone());
    let are_writes = old.usage.is_write && new.usage.is_write;
    Some(match shared.find(|&at| !are_writes || !unchanged.covers(at..at + 1)) {
        Some(address) => {
            Hazard::Race { earlier: (earlier, old.usage), later: (later, new.usage), address }
        }
        None => Hazard::SameValue { earlier, later },
    })
}
