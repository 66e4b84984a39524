//! The program's memory, and which of it is set.

use crate::{MemoryName, Provenance};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use warpdbg_cuda::POOL_ALIGNMENT;
use warpdbg_instrument::{Buffer, TableEntry, shadow};
use warpdbg_interp::AddressSet;

/// The bytes that are added to each allocation, so that its end is never the next one's start.
pub(crate) const PADDING_BYTES: u64 = 512;
const KEPT_FREED: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    /// Pinned, registered or managed memory, which the host writes unseen.
    Host,
    /// A variable, or memory that is mapped or imported.
    Other,
}

/// An allocation's shadow memory.
pub(crate) struct Shadow {
    pub block: u64,
    /// The latest epoch that it holds, or 0 after a sweep.
    pub epoch: u32,
}

pub(crate) struct Allocation {
    pub about: Provenance,
    pub kind: Kind,
    pub context: u64,
    pub is_padded: bool,
    pub is_pool: bool,
    /// Whether it is a tensor's storage, which is cut out of a pool for one launch.
    pub is_tensor: bool,
    pub may_hold_pointers: bool,
    pub may_be_unset: bool,
    /// What copies and the like have set, and the shadow does not show yet.
    newly_set: Vec<Range<u64>>,
    pub shadow: Option<Shadow>,
    /// How often it has been written in part, and at which count it is next asked whether all is set.
    pub changes: u64,
    pub next_sweep: u64,
}

impl Allocation {
    pub fn new(bytes: Range<u64>, name: MemoryName, kind: Kind, context: u64) -> Self {
        Self {
            about: Provenance { bytes, name, freed_by: None, is_foreign: false },
            kind,
            context,
            is_padded: false,
            is_pool: false,
            is_tensor: false,
            may_hold_pointers: kind != Kind::Device,
            may_be_unset: kind == Kind::Device,
            newly_set: Vec::new(),
            shadow: None,
            changes: 0,
            next_sweep: 1,
        }
    }

    pub fn bytes(&self) -> Range<u64> {
        self.about.bytes.clone()
    }

    pub fn size(&self) -> u64 {
        self.about.bytes.end - self.about.bytes.start
    }

    pub fn is_live(&self) -> bool {
        self.about.freed_by.is_none()
    }

    /// Returns the address of the tag of the word that holds an address.
    pub fn tag_address(&self, address: u64) -> Option<u64> {
        let start = self.about.bytes.start;
        Some((self.shadow.as_ref()?.block + start % shadow::ALIGNMENT + (address - start)) & !3)
    }

    /// Returns the buffer that a kernel is told of, with or without its shadow.
    pub fn buffer(&self, is_tracked: bool) -> Buffer {
        let (start, block) = (self.about.bytes.start, self.shadow.as_ref().filter(|_| is_tracked));
        let size = if self.is_live() { self.size() } else { 0 };
        Buffer { start, size, shadow: block.map(|it| it.block + start % shadow::ALIGNMENT) }
    }

    pub fn mark_set(&mut self, bytes: Range<u64>) {
        if !self.may_be_unset {
            return;
        }
        self.changes += 1;
        self.newly_set
            .push(bytes.start.max(self.about.bytes.start)..bytes.end.min(self.about.bytes.end));
        // Merging is put off while there are many parts, so that it takes linear time in all.
        if self.newly_set.len() < 64 || self.newly_set.len().is_power_of_two() {
            self.newly_set = self.newly_set().ranges().to_vec();
            self.may_be_unset = self.newly_set != [self.bytes()];
        }
    }

    pub fn mark_all_set(&mut self) {
        self.newly_set
            .extend(std::mem::take(&mut self.may_be_unset).then(|| self.about.bytes.clone()));
    }

    pub fn newly_set(&self) -> AddressSet {
        self.newly_set.iter().cloned().collect()
    }

    pub fn take_newly_set(&mut self) -> AddressSet {
        std::mem::take(&mut self.newly_set).into_iter().collect()
    }

    /// Returns the addresses that a pointer into this allocation may have.
    fn reach(&self) -> Range<u64> {
        let Range { start, end } = self.about.bytes;
        match (self.is_padded, self.is_tensor) {
            (true, _) => start..end + PADDING_BYTES / 2,
            (_, true) => start..end.next_multiple_of(POOL_ALIGNMENT).max(end + 1),
            _ => start..end + 1,
        }
    }

    fn padded_end(&self) -> u64 {
        self.about.bytes.end + if self.is_padded { PADDING_BYTES } else { 0 }
    }
}

/// The live allocations and the latest freed ones, which never overlap.
#[derive(Default)]
pub(crate) struct Allocations {
    by_start: BTreeMap<u64, Allocation>,
    freed: VecDeque<u64>,
    pub live_bytes: u64,
}

impl Allocations {
    /// Adds an allocation, and returns those that it has taken the place of.
    pub fn insert(&mut self, new: Allocation) -> Vec<Allocation> {
        let overlapping = self.by_start.range(..new.padded_end()).rev();
        let overlapping =
            overlapping.take_while(|(_, old)| old.padded_end() > new.about.bytes.start);
        let starts = Vec::from_iter(overlapping.map(|(start, _)| *start));
        let replaced = starts.into_iter().filter_map(|start| self.remove(start)).collect();
        self.live_bytes += new.size();
        self.by_start.insert(new.about.bytes.start, new);
        replaced
    }

    pub fn remove(&mut self, start: u64) -> Option<Allocation> {
        let removed = self.by_start.remove(&start)?;
        self.live_bytes -= if removed.is_live() { removed.size() } else { 0 };
        Some(removed)
    }

    pub fn free(&mut self, start: u64, stack: u64) {
        let Some(allocation) = self.by_start.get_mut(&start).filter(|it| it.is_live()) else {
            return;
        };
        self.live_bytes -= allocation.size();
        (allocation.about.freed_by, allocation.may_be_unset) = (Some(stack), false);
        self.freed.push_back(start);
        if self.freed.len() > KEPT_FREED
            && let Some(oldest) =
                self.freed.pop_front().filter(|it| self.get(*it).is_some_and(|it| !it.is_live()))
        {
            self.remove(oldest);
        }
    }

    /// Forgets the freed allocations, whose places may have gone to memory that is not logged.
    pub fn forget_freed(&mut self) {
        self.by_start.retain(|_, allocation| allocation.is_live());
    }

    pub fn get(&self, start: u64) -> Option<&Allocation> {
        self.by_start.get(&start)
    }

    pub fn get_mut(&mut self, start: u64) -> Option<&mut Allocation> {
        self.by_start.get_mut(&start)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.by_start.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Allocation> {
        self.by_start.values_mut()
    }

    pub fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.iter().filter(|allocation| allocation.is_live())
    }

    /// Returns the live allocation that holds an address.
    pub fn holding(&self, address: u64) -> Option<&Allocation> {
        let (_, last) = self.by_start.range(..=address).next_back()?;
        (last.is_live() && address < last.about.bytes.end).then_some(last)
    }

    pub fn holding_mut(&mut self, address: u64) -> Option<&mut Allocation> {
        self.get_mut(self.holding(address)?.about.bytes.start)
    }

    /// Returns the allocation that a pointer comes from, even if that has been freed. A pointer in
    /// the padding between two belongs to the nearer.
    pub fn source_of(&self, pointer: u64) -> Option<&Allocation> {
        let (_, last) = self.by_start.range(..=pointer).next_back()?;
        let next = self.by_start.range(pointer..).next().map(|(_, next)| next);
        let is_just_before = |next: &&Allocation| reach_back(last, next) <= pointer;
        last.reach().contains(&pointer).then_some(last).or(next.filter(is_just_before))
    }

    /// Returns whether a pointer is both the start of one allocation and the end of another.
    pub fn is_ambiguous(&self, pointer: u64) -> bool {
        let before = self.by_start.range(..pointer).next_back();
        self.by_start.get(&pointer).is_some_and(|it| !it.is_tensor)
            && before.is_some_and(|(_, it)| it.about.bytes.end == pointer)
    }

    /// Returns the table in which a kernel looks up pointers. It has an entry for each allocation.
    pub fn table(&self, is_tracked: impl Fn(&Allocation) -> bool) -> Vec<TableEntry> {
        let all = Vec::from_iter(self.iter());
        let entry = |(index, allocation): (usize, &&Allocation)| {
            let (Range { start, end }, before) =
                (allocation.reach(), index.checked_sub(1).map(|it| all[it]));
            let start = before.map_or(start, |before| reach_back(before, allocation));
            let end = all.get(index + 1).map_or(end, |next| end.min(next.about.bytes.start));
            let is_start_ambiguous = self.is_ambiguous(start);
            TableEntry {
                buffer: allocation.buffer(is_tracked(allocation)),
                reach: start..end,
                is_start_ambiguous,
            }
        };
        all.iter().enumerate().map(entry).collect()
    }
}

/// Returns the lowest address that a pointer into `next` may have. What lies before its start is
/// its own only if that is padding, since it could otherwise be memory that is not logged.
fn reach_back(before: &Allocation, next: &Allocation) -> u64 {
    let start = next.about.bytes.start;
    let is_adjacent =
        before.is_padded && before.padded_end().next_multiple_of(PADDING_BYTES) >= start;
    if is_adjacent {
        start.saturating_sub(PADDING_BYTES / 2).max(before.reach().end).min(start)
    } else {
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn padded(bytes: Range<u64>) -> Allocation {
        Allocation {
            is_padded: true,
            ..Allocation::new(bytes, MemoryName::AllocatedAt(0), Kind::Device, 0)
        }
    }

    #[test]
    fn a_pointer_beside_an_allocation_belongs_to_the_nearer() {
        let mut all = Allocations::default();
        all.insert(padded(0x1000..0x1400));
        all.insert(padded(0x1600..0x1700));
        let source = |pointer| all.source_of(pointer).map(|it| it.about.bytes.start);
        let pointers = [0xffc, 0x1400, 0x15fc, 0x1600, 0x1900];
        assert_eq!(pointers.map(source), [None, Some(0x1000), Some(0x1600), Some(0x1600), None]);
    }

    #[test]
    fn parts_add_up_to_a_set_allocation() {
        let mut allocation = padded(0x1000..0x1400);
        allocation.mark_set(0x1200..0x1400);
        assert!(allocation.may_be_unset);
        allocation.mark_set(0x1000..0x1200);
        assert!(!allocation.may_be_unset);
    }
}
