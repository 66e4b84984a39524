//! Holds each access against the last plain write, two atomic ones and two reads of the same bytes.

use super::log::{Kind, Log, Moment, Site};
use super::order::{BlockOrder, Flags, Strength};
use super::regions::Regions;
use super::{Gap, Problem, Remark};
use crate::machine::Touch;
use crate::syntax::Space;
use crate::{Access, ThreadIndex};
use rustc_hash::FxHashMap;
use std::ops::Range;

const PAGE_BYTES: u64 = 1024;

/// Time 0 means that there is none.
#[derive(Clone, Copy, Default)]
struct Stamp {
    time: u32,
    block: u32,
    site: Site,
    /// What a write has left, if `has_value`. For a swap, the bits that it would change.
    value: u32,
    rank: u16,
    strength: Strength,
    has_value: bool,
    /// Several threads have written that value.
    is_unanimous: bool,
    /// The access was to less than a word.
    is_narrow: bool,
}

impl Stamp {
    fn thread(&self) -> ThreadIndex {
        ThreadIndex { block: self.block.into(), rank: self.rank.into() }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        self.has_value && other.has_value && self.value == other.value
    }

    fn moment(&self) -> Moment {
        Moment { thread: self.thread(), time: self.time.into(), site: self.site }
    }
}

/// It has a cell for each word until a narrower access comes, and then for each byte.
#[derive(Default)]
struct Page {
    is_split: bool,
    writes: Vec<Stamp>,
    /// The atomic and volatile writes since, and plain ones of the same value. They do not race
    /// with each other.
    updates: Vec<[Stamp; 2]>,
    reads: Vec<[Stamp; 2]>,
}

impl Page {
    /// Those that hold the bytes at these offsets.
    fn cells(&self, bytes: Range<usize>) -> Range<usize> {
        let width = if self.is_split { 1 } else { 4 };
        bytes.start / width..bytes.end.div_ceil(width)
    }

    fn split(&mut self) {
        let bytes =
            |own: &Stamp| own.value.to_le_bytes().map(|b| Stamp { value: b.into(), ..*own });
        self.writes = self.writes.iter().flat_map(bytes).collect();
        let both = |[a, b]: &[Stamp; 2]| bytes(a).into_iter().zip(bytes(b)).map(<[_; 2]>::from);
        self.updates = self.updates.iter().flat_map(both).collect();
        self.reads = self.reads.iter().flat_map(|own| [*own; 4]).collect();
        self.is_split = true;
    }

    fn bytes(&self) -> usize {
        (self.writes.len() + 2 * (self.updates.len() + self.reads.len())) * size_of::<Stamp>()
    }
}

#[derive(Default)]
pub(super) struct Shadow {
    pages: FxHashMap<u64, Page>,
    pub bytes: usize,
}

/// One lane's access.
pub(super) struct Racer<'a> {
    pub touch: Touch,
    pub moment: Moment,
    pub strength: Strength,
    /// The bytes that it writes, if they are known. For a swap, the bits that it would change.
    pub value: Option<u64>,
    pub pointer: Option<u32>,
    pub order: &'a BlockOrder,
    pub flags: &'a Flags,
    pub regions: &'a Regions,
    pub log: &'a mut Log,
}

impl Shadow {
    pub fn is_written(&self, address: u64) -> bool {
        self.pages.get(&(address / PAGE_BYTES)).is_some_and(|page| {
            let cell = (address % PAGE_BYTES) as usize / if page.is_split { 1 } else { 4 };
            let updates = page.updates.get(cell).into_iter().flatten();
            updates.chain(page.writes.get(cell)).any(|own| own.time != 0)
        })
    }

    /// Forgets all accesses to these bytes, and to the rest of their last word.
    pub fn clear(&mut self, bytes: Range<u64>) {
        for number in bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES) {
            let Some(page) = self.pages.get_mut(&number) else { continue };
            let offset = |at: u64| at.saturating_sub(number * PAGE_BYTES).min(PAGE_BYTES) as usize;
            let cells = page.cells(offset(bytes.start)..offset(bytes.end));
            page.writes.get_mut(cells.clone()).unwrap_or_default().fill(Stamp::default());
            for pairs in [&mut page.updates, &mut page.reads] {
                pairs.get_mut(cells.clone()).unwrap_or_default().fill(Default::default());
            }
        }
    }

    /// Forgets the atomics that came before one, since the program knows them to be over.
    pub fn settle(&mut self, touch: &Touch, last: Moment) {
        let Some(page) = self.pages.get_mut(&(touch.address / PAGE_BYTES)) else { return };
        let start = (touch.address % PAGE_BYTES) as usize;
        let cells = page.cells(start..start + touch.size as usize);
        for old in page.updates.get_mut(cells).unwrap_or_default().iter_mut().flatten() {
            if (old.time, old.thread()) < (last.time as u32, last.thread) {
                *old = Stamp::default();
            }
        }
    }

    pub fn access(&mut self, racer: &mut Racer<'_>) {
        let (Touch { address, size, access, .. }, Moment { thread, time, site }) =
            (racer.touch, racer.moment);
        let mut stamp = Stamp {
            time: time as u32,
            block: thread.block as u32,
            rank: thread.rank as u16,
            site,
            strength: racer.strength,
            has_value: racer.value.is_some() && racer.strength != Strength::Swap,
            is_narrow: size < 4,
            ..Stamp::default()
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
            match (access, racer.strength) {
                (Access::Read, _) => page.reads.resize(cells, Default::default()),
                (_, Strength::Plain) => page.writes.resize(cells, Stamp::default()),
                _ => page.updates.resize(cells, Default::default()),
            }
            while at < end.min(address + size) {
                let cell = (at % PAGE_BYTES) as usize >> shift;
                let value =
                    racer.value.unwrap_or(0).unbounded_shr(8 * (at - address) as u32) as u32;
                stamp.value = if page.is_split { value & 0xff } else { value };
                match (access, racer.strength) {
                    (Access::Read, _) => racer.read(stamp, page, cell),
                    (_, Strength::Plain) => racer.write(stamp, page, cell),
                    _ => racer.update(stamp, page, cell),
                }
                at += 1 << shift;
            }
            self.bytes += page.bytes();
        }
    }
}

impl Racer<'_> {
    #[inline]
    fn is_concurrent(&mut self, old: &Stamp) -> bool {
        old.time != 0
            && !self
                .flags
                .is_ordered(self.order, (old.thread(), old.time), self.moment.thread)
                .unwrap_or_else(|| {
                    self.log.gaps.insert((Gap::Tangled, self.moment.site));
                    true
                })
    }

    /// Of two that both still count, the one that is more like the new one gives way.
    #[inline]
    fn keep(&mut self, new: Stamp, kept: &mut [Stamp; 2]) {
        let likeness = |old: &Stamp| (old.block == new.block, old.rank / 32 == new.rank / 32);
        let free = (0..2).find(|&slot| !self.is_concurrent(&kept[slot]));
        kept[free.unwrap_or(usize::from(likeness(&kept[0]) <= likeness(&kept[1])))] = new;
    }

    #[inline]
    fn judge<'s>(
        &mut self,
        new: &Stamp,
        earlier: impl IntoIterator<Item = &'s Stamp>,
        access: Access,
    ) {
        for old in earlier {
            if self.is_concurrent(old) {
                self.conflict([old, new], access);
            }
        }
    }

    fn read(&mut self, new: Stamp, page: &mut Page, cell: usize) {
        let writes =
            page.writes.get(cell).into_iter().chain(page.updates.get(cell).into_iter().flatten());
        self.judge(&new, writes.filter(|old| !old.is_unanimous), Access::Write);
        self.keep(new, &mut page.reads[cell]);
    }

    fn write(&mut self, new: Stamp, page: &mut Page, cell: usize) {
        let updates = page.updates.get_mut(cell).map(std::mem::take);
        self.judge(
            &new,
            updates.iter().flatten().filter(|old| !old.agrees_with(&new)),
            Access::Write,
        );
        let old = page.writes[cell];
        let is_unanimous = old.agrees_with(&new) && self.is_concurrent(&old);
        page.writes[cell] = Stamp { is_unanimous, ..new };
        if is_unanimous {
            self.log.remarks.insert((Remark::SameValue, new.site));
            // The new writer may go on to write something else.
            page.updates.resize(page.writes.len(), Default::default());
            page.updates[cell][0] = Stamp { is_unanimous, ..old };
            // Whoever has read since has been held against the earlier write.
            if old.site == new.site {
                return;
            }
        } else {
            self.judge(&new, [&old], Access::Write);
        }
        self.judge(&new, page.reads.get(cell).into_iter().flatten(), Access::Read);
    }

    fn update(&mut self, mut new: Stamp, page: &mut Page, cell: usize) {
        self.judge(&new, page.writes.get(cell).filter(|old| !old.agrees_with(&new)), Access::Write);
        let kept = &mut page.updates[cell];
        new.is_unanimous = kept.iter().any(|old| old.agrees_with(&new) && self.is_concurrent(old));
        if new.is_unanimous {
            *kept = [new, Stamp::default()];
        } else {
            self.keep(new, kept);
        }
        self.judge(&new, page.reads.get(cell).into_iter().flatten(), Access::Read);
    }

    fn conflict(&mut self, [old, new]: [&Stamp; 2], access: Access) {
        use Strength::{Glance, Idempotent, Plain, Swap};
        let beside = |(wide, how): (&Stamp, Access), narrow: &Stamp| {
            let spares = match (wide.strength, how) {
                (Swap, _) => wide.value == 0,
                (own, how) => own != Plain && how == Access::Read,
            };
            spares && narrow.is_narrow && !wide.is_narrow
        };
        if beside((old, access), new) || beside((new, self.touch.access), old) {
            return self.log.remarks.extend([(Remark::Neighbour, old.site.min(new.site))]);
        }
        let mut sides =
            [(old.moment(), access, old.strength), (self.moment, self.touch.access, self.strength)];
        sides.sort_by_key(|(moment, access, _)| (*access == Access::Write, moment.thread));
        let [(first, how, weaker), (second, _, other)] = sides;
        let (is_global, [a, b]) =
            (self.touch.space == Space::Global, [first.thread, second.thread]);
        let remark = match (how, weaker, other) {
            (Access::Read, Plain | Glance, Swap) => Remark::Peek,
            (Access::Read, Plain, Idempotent) if is_global => Remark::Peek,
            (_, Plain, _) | (_, _, Plain) => return self.report(sides),
            (_, Glance, _) if is_global => Remark::Glance,
            (_, Glance, _) if a.warp() == b.warp() => Remark::Lockstep,
            (_, Glance, _) => return self.report(sides),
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
