//! Holds each access against the last write and two reads of the same bytes.

use super::log::{Kind, Log, Moment, Site};
use super::order::{BlockOrder, Flags, Strength};
use super::regions::Regions;
use super::{Gap, Problem, Remark};
use crate::machine::Touch;
use crate::syntax::Space;
use crate::{Access, ThreadIndex};
use rustc_hash::FxHashMap;

const PAGE_BYTES: u64 = 1024;

/// Time 0 means that there is none.
#[derive(Clone, Copy, Default)]
struct Stamp {
    time: u32,
    block: u32,
    site: Site,
    /// What a write has left, if `has_value`.
    value: u32,
    rank: u16,
    strength: Strength,
    has_value: bool,
    /// Several threads have written that value.
    is_unanimous: bool,
}

impl Stamp {
    fn thread(&self) -> ThreadIndex {
        ThreadIndex { block: self.block.into(), rank: self.rank.into() }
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
    reads: Vec<[Stamp; 2]>,
}

impl Page {
    fn split(&mut self) {
        let bytes =
            |own: &Stamp| own.value.to_le_bytes().map(|b| Stamp { value: b.into(), ..*own });
        self.writes = self.writes.iter().flat_map(bytes).collect();
        self.reads = self.reads.iter().flat_map(|own| [*own; 4]).collect();
        self.is_split = true;
    }

    fn bytes(&self) -> usize {
        (self.writes.len() + 2 * self.reads.len()) * size_of::<Stamp>()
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
    /// The bytes that it writes, if they are known.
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
            page.writes.get(cell).is_some_and(|own| own.time != 0)
        })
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
            has_value: racer.value.is_some(),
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
            match access {
                Access::Read => page.reads.resize(PAGE_BYTES as usize >> shift, Default::default()),
                Access::Write => page.writes.resize(PAGE_BYTES as usize >> shift, Stamp::default()),
            }
            self.bytes += page.bytes();
            while at < end.min(address + size) {
                let cell = (at % PAGE_BYTES) as usize >> shift;
                let value =
                    racer.value.unwrap_or(0).unbounded_shr(8 * (at - address) as u32) as u32;
                stamp.value = if page.is_split { value & 0xff } else { value };
                match access {
                    Access::Read => racer.read(stamp, page.writes.get(cell), &mut page.reads[cell]),
                    Access::Write => {
                        racer.write(stamp, &mut page.writes[cell], page.reads.get(cell))
                    }
                }
                at += 1 << shift;
            }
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

    fn read(&mut self, new: Stamp, write: Option<&Stamp>, reads: &mut [Stamp; 2]) {
        match write.filter(|old| self.is_concurrent(old)) {
            Some(old) if old.is_unanimous => {}
            Some(old) => self.conflict(old, Access::Write),
            None => {}
        }
        // Of two that both still count, the one that is more like the new one gives way.
        let likeness = |old: &Stamp| (old.block == new.block, old.rank / 32 == new.rank / 32);
        let free = (0..2).find(|&slot| !self.is_concurrent(&reads[slot]));
        reads[free.unwrap_or(usize::from(likeness(&reads[0]) <= likeness(&reads[1])))] = new;
    }

    fn write(&mut self, new: Stamp, write: &mut Stamp, reads: Option<&[Stamp; 2]>) {
        let (old, is_concurrent) = (*write, self.is_concurrent(write));
        let is_same = new.has_value && old.has_value && old.value == new.value;
        *write = Stamp { is_unanimous: is_concurrent && is_same, ..new };
        if write.is_unanimous {
            if new.strength == Strength::Plain {
                self.log.remarks.insert((Remark::SameValue, new.site));
            }
            // Whoever has read since has been held against the earlier write.
            if old.site == new.site {
                return;
            }
        } else if is_concurrent {
            self.conflict(&old, Access::Write);
        }
        for old in reads.into_iter().flatten() {
            if self.is_concurrent(old) {
                self.conflict(old, Access::Read);
            }
        }
    }

    fn conflict(&mut self, old: &Stamp, access: Access) {
        use Strength::{Glance, Idempotent, Plain, Swap};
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
            (_, Glance, _) if is_global => return,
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
