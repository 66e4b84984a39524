//! Checks each access against the last plain write, two atomic ones and two reads of the same
//! bytes.

use super::displaced::DisplacedByCell;
use super::happens_before::{BlockOrder, Flags, Scope, Weakness};
use super::log::{FindingLog, Kind, Moment, Site};
use super::regions::Regions;
use super::{CoverageGap, Problem, Remark};
use crate::machine::Touch;
use crate::{Access, ThreadIndex};
use rustc_hash::FxHashMap;
use std::ops::Range;
use warpdbg_ptx::syntax::Space;

const PAGE_BYTES: u64 = 1024;

/// How far an access is protected against races.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Strength {
    #[default]
    Plain,
    /// A volatile load that waits for nothing.
    VolatileRead,
    Atomic,
    /// An atomic that programs often test for first, such as a maximum.
    Idempotent,
    Swap,
}

/// How a statement accesses memory.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct AccessMode {
    pub strength: Strength,
    pub scope: Scope,
    /// The statement writes without reading, as no atomic update does.
    pub is_store: bool,
}

/// One access to one cell. Time 0 means that there is none.
#[derive(Clone, Copy, Default)]
pub(super) struct AccessRecord {
    pub time: u32,
    block: u32,
    pub site: Site,
    /// The value written, if `has_value` is set. For a swap, the bits that it would change.
    value: u32,
    rank: u16,
    mode: AccessMode,
    has_value: bool,
    /// Whether several threads have written that value.
    is_unanimous: bool,
    /// Whether the access was to less than a word.
    is_narrow: bool,
}

impl AccessRecord {
    /// Returns this access as made by another lane of the warp. What that lane wrote is not known.
    pub fn in_lane(self, lane: usize) -> Self {
        Self { rank: self.rank & !31 | lane as u16, has_value: false, ..self }
    }

    /// Returns whether one of two atomic accesses has a scope that leaves out the other's block.
    fn is_out_of_scope(&self, other: &Self) -> bool {
        self.block != other.block && self.mode.scope.min(other.mode.scope) == Scope::Block
    }

    pub fn thread(&self) -> ThreadIndex {
        ThreadIndex { block: self.block.into(), rank: self.rank.into() }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        self.has_value && other.has_value && self.value == other.value
    }

    fn moment(&self) -> Moment {
        Moment { thread: self.thread(), time: self.time.into(), site: self.site }
    }
}

/// The accesses to one page. It has a cell for each word, or for each byte after a narrow access.
#[derive(Default)]
struct Page {
    is_split: bool,
    writes: Vec<AccessRecord>,
    /// The atomic and volatile writes since the last plain one, and plain writes of the same value.
    /// They do not race with each other.
    updates: Vec<[AccessRecord; 2]>,
    reads: Vec<[AccessRecord; 2]>,
    displaced: DisplacedByCell,
    displaced_bytes: usize,
}

impl Page {
    /// Returns the cells that hold the bytes at these offsets.
    fn cells(&self, bytes: Range<usize>) -> Range<usize> {
        let width = if self.is_split { 1 } else { 4 };
        bytes.start / width..bytes.end.div_ceil(width)
    }

    fn split(&mut self) {
        let bytes = |word: &AccessRecord| {
            word.value.to_le_bytes().map(|b| AccessRecord { value: b.into(), ..*word })
        };
        self.writes = self.writes.iter().flat_map(bytes).collect();
        let both =
            |[a, b]: &[AccessRecord; 2]| bytes(a).into_iter().zip(bytes(b)).map(<[_; 2]>::from);
        self.updates = self.updates.iter().flat_map(both).collect();
        self.reads = self.reads.iter().flat_map(|pair| [*pair; 4]).collect();
        let words = std::mem::take(&mut self.displaced).into_iter();
        self.displaced = words
            .flat_map(|(word, all)| (4 * word..4 * word + 4).map(move |byte| (byte, all.clone())))
            .collect();
        self.is_split = true;
    }

    fn bytes(&self) -> usize {
        (self.writes.len() + 2 * (self.updates.len() + self.reads.len()))
            * size_of::<AccessRecord>()
            + self.displaced_bytes
    }
}

/// Shadow memory: the latest accesses to each address of one space.
#[derive(Default)]
pub(super) struct Shadow {
    pages: FxHashMap<u64, Page>,
    pub bytes: usize,
}

/// One lane's access, with everything needed to check it for races.
pub(super) struct RaceCheck<'a> {
    pub touch: Touch,
    pub moment: Moment,
    pub mode: AccessMode,
    /// Whether the accesses that leave a cell's slots are [kept](super::displaced).
    pub keeps_displaced: bool,
    /// The bytes written, if they are known. For a swap, the bits that it would change.
    pub value: Option<u64>,
    pub pointer: Option<u32>,
    pub order: &'a BlockOrder,
    pub flags: &'a Flags,
    pub regions: &'a Regions,
    pub log: &'a mut FindingLog,
}

impl Shadow {
    pub fn is_written(&self, address: u64) -> bool {
        self.pages.get(&(address / PAGE_BYTES)).is_some_and(|page| {
            let cell = (address % PAGE_BYTES) as usize / if page.is_split { 1 } else { 4 };
            let updates = page.updates.get(cell).into_iter().flatten();
            updates.chain(page.writes.get(cell)).any(|write| write.time != 0)
        })
    }

    /// Forgets all accesses to these bytes, and to the rest of their last word.
    pub fn clear(&mut self, bytes: Range<u64>) {
        for number in bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES) {
            let Some(page) = self.pages.get_mut(&number) else { continue };
            let offset = |at: u64| at.saturating_sub(number * PAGE_BYTES).min(PAGE_BYTES) as usize;
            let cells = page.cells(offset(bytes.start)..offset(bytes.end));
            page.writes.get_mut(cells.clone()).unwrap_or_default().fill(AccessRecord::default());
            page.displaced.retain(|cell, _| !cells.contains(cell));
            for pairs in [&mut page.updates, &mut page.reads] {
                pairs.get_mut(cells.clone()).unwrap_or_default().fill(Default::default());
            }
        }
    }

    /// Forgets the atomics that came before `last`, since the program knows them to be over.
    pub fn settle(&mut self, touch: &Touch, last: Moment) {
        let Some(page) = self.pages.get_mut(&(touch.address / PAGE_BYTES)) else { return };
        let start = (touch.address % PAGE_BYTES) as usize;
        let cells = page.cells(start..start + touch.size as usize);
        for cell in cells.clone() {
            page.displaced.entry(cell).and_modify(|all| all.forget_updates(last.time as u32));
        }
        for old in page.updates.get_mut(cells).unwrap_or_default().iter_mut().flatten() {
            if (old.time, old.thread()) < (last.time as u32, last.thread) {
                *old = AccessRecord::default();
            }
        }
    }

    /// Forgets the displaced accesses, once a barrier has ordered them before all that follows.
    pub fn forget_displaced(&mut self) {
        for page in self.pages.values_mut() {
            self.bytes -= std::mem::take(&mut page.displaced_bytes);
            page.displaced.clear();
        }
    }

    pub fn access(&mut self, check: &mut RaceCheck<'_>) {
        let (Touch { address, size, access, .. }, Moment { thread, time, site }) =
            (check.touch, check.moment);
        let mut record = AccessRecord {
            time: time as u32,
            block: thread.block as u32,
            rank: thread.rank as u16,
            site,
            mode: check.mode,
            has_value: check.value.is_some() && check.mode.strength != Strength::Swap,
            is_narrow: size < 4,
            ..AccessRecord::default()
        };
        let mut at = address;
        while at < address + size {
            let page = self.pages.entry(at / PAGE_BYTES).or_default();
            self.bytes -= page.bytes();
            if (address | size) % 4 != 0 && !page.is_split {
                page.split();
            }
            let (shift, end) =
                (if page.is_split { 0 } else { 2 }, (at / PAGE_BYTES + 1) * PAGE_BYTES);
            let cells = PAGE_BYTES as usize >> shift;
            match (access, check.mode.strength) {
                (Access::Read, _) => page.reads.resize(cells, Default::default()),
                (_, Strength::Plain) => page.writes.resize(cells, AccessRecord::default()),
                _ => page.updates.resize(cells, Default::default()),
            }
            while at < end.min(address + size) {
                let cell = (at % PAGE_BYTES) as usize >> shift;
                let value =
                    check.value.unwrap_or(0).unbounded_shr(8 * (at - address) as u32) as u32;
                record.value = if page.is_split { value & 0xff } else { value };
                if !page.displaced.is_empty() {
                    check.check_displaced(&record, page, cell);
                }
                match (access, check.mode.strength) {
                    (Access::Read, _) => check.read(record, page, cell),
                    (_, Strength::Plain) => check.write(record, page, cell),
                    _ => check.update(record, page, cell),
                }
                at += 1 << shift;
            }
            self.bytes += page.bytes();
        }
    }
}

impl RaceCheck<'_> {
    #[inline]
    fn is_concurrent(&mut self, old: &AccessRecord) -> bool {
        let is_ordered =
            || self.flags.is_ordered(self.order, (old.thread(), old.time), self.moment.thread);
        old.time != 0
            && !is_ordered().unwrap_or_else(|| {
                self.log.gaps.insert((CoverageGap::ComplexOrdering, self.moment.site));
                true
            })
    }

    /// Records an access in one of a cell's two slots. If both still count, it replaces the nearer.
    #[inline]
    fn keep(&mut self, new: AccessRecord, page: &mut Page, cell: usize) {
        let access = self.touch.access;
        let kept =
            if access == Access::Read { &mut page.reads[cell] } else { &mut page.updates[cell] };
        let likeness =
            |old: &AccessRecord| (old.block == new.block, old.rank / 32 == new.rank / 32);
        // A thread's own atomic does not stand for its volatile store, which other atomics can race with.
        let is_own_store = |old: &AccessRecord| {
            old.mode.is_store && !new.mode.is_store && old.thread() == new.thread()
        };
        let free =
            (0..2).find(|&slot| !self.is_concurrent(&kept[slot]) && !is_own_store(&kept[slot]));
        let slot = free.unwrap_or(usize::from(likeness(&kept[0]) <= likeness(&kept[1])));
        let old = std::mem::replace(&mut kept[slot], new);
        if free.is_none() && self.keeps_displaced && !old.is_unanimous {
            page.displaced_bytes += page.displaced.entry(cell).or_default().add(old, access);
        }
    }

    /// Checks a plain access against the displaced ones, unless the slots show a race already.
    #[cold]
    fn check_displaced(&mut self, new: &AccessRecord, page: &mut Page, cell: usize) {
        let is_write = self.touch.access == Access::Write;
        let is_plain_read = |it: &AccessRecord| it.time != 0 && it.mode.strength == Strength::Plain;
        let can_race = match new.mode.strength {
            Strength::Plain => true,
            Strength::Atomic => {
                is_write && page.reads.get(cell).into_iter().flatten().any(is_plain_read)
            }
            _ => false,
        };
        let Some(displaced) = page.displaced.get_mut(&cell).filter(|_| can_race) else { return };
        if !is_write && !displaced.needs_check(new) {
            return;
        }
        let is_plain = new.mode.strength == Strength::Plain;
        let reads = page.reads.get(cell).filter(|_| is_write).into_iter().flatten();
        let updates = page.updates.get(cell).filter(|_| is_plain).into_iter().flatten();
        let kept = Vec::from_iter(reads.chain(updates).filter(|old| old.time != 0));
        if !kept.is_empty() && !kept.into_iter().any(|old| self.is_concurrent(old)) {
            let conflicts = |access| if access == Access::Read { is_write } else { is_plain };
            for (old, access) in displaced.iter().filter(|(_, access)| conflicts(*access)) {
                self.check_against(new, [&old], access);
            }
            let gap = (CoverageGap::TooManyAccesses, new.site);
            self.log.gaps.extend(displaced.has_overflowed.then_some(gap));
        }
        if is_write && is_plain {
            page.displaced.remove(&cell);
        }
    }

    #[inline]
    fn check_against<'s>(
        &mut self,
        new: &AccessRecord,
        earlier: impl IntoIterator<Item = &'s AccessRecord>,
        access: Access,
    ) {
        for old in earlier {
            if self.is_concurrent(old) {
                self.conflict([old, new], access);
            } else if old.time != 0 && new.mode.strength == Strength::Plain {
                self.note_weakness(old, new);
            }
        }
    }

    /// Remarks on two accesses that are ordered in practice, but not by the memory model.
    #[inline]
    fn note_weakness(&mut self, old: &AccessRecord, new: &AccessRecord) {
        let remark =
            match self.flags.weakness(self.order, (old.thread(), old.time), self.moment.thread) {
                Some(Weakness::NoSyncwarp) => Remark::NoSyncwarp,
                Some(Weakness::NoAcquireFence) => Remark::NoAcquireFence,
                None => return,
            };
        self.log.remarks.insert((remark, new.site));
    }

    fn read(&mut self, new: AccessRecord, page: &mut Page, cell: usize) {
        let writes =
            page.writes.get(cell).into_iter().chain(page.updates.get(cell).into_iter().flatten());
        self.check_against(&new, writes.filter(|old| !old.is_unanimous), Access::Write);
        self.keep(new, page, cell);
    }

    fn write(&mut self, new: AccessRecord, page: &mut Page, cell: usize) {
        let updates = page.updates.get_mut(cell).map(std::mem::take);
        let differing = updates.iter().flatten().filter(|old| !old.agrees_with(&new));
        self.check_against(&new, differing, Access::Write);
        let old = page.writes[cell];
        let is_unanimous = old.agrees_with(&new) && self.is_concurrent(&old);
        page.writes[cell] = AccessRecord { is_unanimous, ..new };
        if is_unanimous {
            self.log.remarks.insert((Remark::SameValue, new.site));
            // The new writer may go on to write something else.
            page.updates.resize(page.writes.len(), Default::default());
            page.updates[cell][0] = AccessRecord { is_unanimous, ..old };
            // Whoever has read since has been checked against the earlier write.
            if old.site == new.site {
                return;
            }
        } else {
            self.check_against(&new, [&old], Access::Write);
        }
        self.check_against(&new, page.reads.get(cell).into_iter().flatten(), Access::Read);
    }

    fn update(&mut self, mut new: AccessRecord, page: &mut Page, cell: usize) {
        let differing = page.writes.get(cell).filter(|old| !old.agrees_with(&new));
        self.check_against(&new, differing, Access::Write);
        let kept = &mut page.updates[cell];
        for old in kept.iter().filter(|old| old.mode.strength != Strength::Plain) {
            // A lock is freed by a store while others try to swap it.
            let is_overwritten = (old.mode.is_store || new.mode.is_store)
                && ![old, &new].iter().any(|side| side.mode.strength == Strength::Swap);
            if old.is_out_of_scope(&new) {
                self.check_against(&new, [old], Access::Write);
            } else if is_overwritten && !old.agrees_with(&new) {
                match self.is_concurrent(old) {
                    true => drop(self.log.remarks.insert((Remark::UnorderedStores, new.site))),
                    false => self.note_weakness(old, &new),
                }
            }
        }
        new.is_unanimous = kept.iter().any(|old| old.agrees_with(&new) && self.is_concurrent(old));
        if new.is_unanimous {
            *kept = [new, AccessRecord::default()];
        } else {
            self.keep(new, page, cell);
        }
        self.check_against(&new, page.reads.get(cell).into_iter().flatten(), Access::Read);
    }

    fn conflict(&mut self, [old, new]: [&AccessRecord; 2], access: Access) {
        use Strength::{Idempotent, Plain, Swap, VolatileRead};
        let beside = |(wide, how): (&AccessRecord, Access), narrow: &AccessRecord| {
            let spares = match (wide.mode.strength, how) {
                (Swap, _) => wide.value == 0,
                (strength, how) => strength != Plain && how == Access::Read,
            };
            spares && narrow.is_narrow && !wide.is_narrow
        };
        if beside((old, access), new) || beside((new, self.touch.access), old) {
            return self.log.remarks.extend([(Remark::SharedWord, old.site.min(new.site))]);
        }
        let mut sides = [
            (old.moment(), access, old.mode.strength),
            (self.moment, self.touch.access, new.mode.strength),
        ];
        sides.sort_by_key(|(moment, access, _)| (*access == Access::Write, moment.thread));
        let [(first, how, weaker), (second, _, other)] = sides;
        let (is_global, [a, b]) =
            (self.touch.space == Space::Global, [first.thread, second.thread]);
        let remark = match (how, weaker, other) {
            (Access::Read, Plain | VolatileRead, Swap) => Remark::ReadBesideAtomic,
            (Access::Read, Plain, Idempotent) if is_global => Remark::ReadBesideAtomic,
            (_, Plain, _) | (_, _, Plain) => return self.report(sides),
            _ if old.is_out_of_scope(new) => return self.report(sides),
            (_, VolatileRead, _) if is_global => Remark::VolatileRead,
            (_, VolatileRead, _) if a.warp() == b.warp() => Remark::Lockstep,
            (_, VolatileRead, _) => return self.report(sides),
            _ => return,
        };
        self.log.remarks.insert((remark, first.site));
    }

    fn report(&mut self, [(first, how, _), (second, other, _)]: [(Moment, Access, Strength); 2]) {
        let problem =
            || Problem::Race(self.regions.locate(&self.touch, self.pointer), [how, other]);
        self.log.add(Kind::Race, (first, Some(second)), problem);
    }
}
