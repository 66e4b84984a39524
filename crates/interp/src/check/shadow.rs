//! Shadow memory: the accesses to each address that a later one can still race with.
//!
//! A cell has slots for its last plain write, two atomic ones and two reads. It is as wide as the
//! narrowest access to its page. Pages that are no longer in use are [frozen](super::frozen).

use super::clock::Epoch;
use super::displaced::DisplacedByCell;
use super::frozen::FrozenPage;
use super::log::{Moment, Site};
use super::strength::AccessMode;
use crate::machine::Touch;
use crate::{Access, ThreadIndex};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub(super) const PAGE_BYTES: u64 = 1024;
/// The base-2 logarithm of the widest cell's size.
const MAX_SHIFT: u32 = 4;
/// How much the pages in use may grow before idle ones are frozen.
const SWEEP_BYTES: usize = 1 << 20;

pub(super) const WRITE: usize = 0;
/// The slots for the atomic and volatile writes since the last plain one, and for plain writes of
/// the same value.
pub(super) const UPDATES: [usize; 2] = [1, 2];
pub(super) const READS: [usize; 2] = [3, 4];

/// One access to one cell. Time 0 means that there is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct AccessRecord {
    pub time: u32,
    pub block: u32,
    pub site: Site,
    /// From the lowest bit: 16 for the thread's rank, 8 for the mode, 4 for the bytes of the word
    /// that a swap would leave alone, and then the record's marks.
    pub details: u32,
}

impl AccessRecord {
    /// Marks a write that left a value of its own, whatever it found.
    pub const HAS_VALUE: u32 = 1 << 28;
    /// Marks a write whose value several threads have written in no order.
    pub const IS_UNANIMOUS: u32 = 1 << 29;
    /// Marks an access to less than a word.
    pub const IS_NARROW: u32 = 1 << 30;

    #[inline]
    pub fn new(Moment { thread, time, site }: Moment, mode: AccessMode) -> Self {
        let details = thread.rank | u32::from(mode.to_bits()) << 16;
        Self { time: time as u32, block: thread.block as u32, site, details }
    }

    #[inline]
    pub fn has(&self, mark: u32) -> bool {
        self.details & mark != 0
    }

    #[inline]
    pub fn with(self, mark: u32, is_set: bool) -> Self {
        Self { details: self.details | if is_set { mark } else { 0 }, ..self }
    }

    /// Returns the record of a swap that would change only these bits of its word.
    pub fn changing(self, bits: u32) -> Self {
        let spared =
            bits.to_le_bytes().iter().rev().fold(0, |all, byte| all << 1 | u32::from(*byte == 0));
        Self { details: self.details | spared << 24, ..self }
    }

    /// Returns whether this swap would leave some bytes of its word alone.
    pub fn spares(&self, mut bytes: Range<u64>) -> bool {
        bytes.all(|address| self.details >> (24 + address % 4) & 1 == 1)
    }

    /// Returns this access as made by another lane of the warp.
    #[inline]
    pub fn in_lane(self, lane: usize) -> Self {
        Self { details: self.details & !31 | lane as u32, ..self }
    }

    #[inline]
    pub fn rank(&self) -> u32 {
        self.details & 0xffff
    }

    #[inline]
    pub fn mode_bits(&self) -> u8 {
        (self.details >> 16) as u8
    }

    /// Returns 2 for an access of the same warp, 1 for one of the same block, and else 0.
    #[inline]
    pub fn nearness(&self, other: &Self) -> u8 {
        u8::from(self.block == other.block) << u8::from(self.rank() ^ other.rank() < 32)
    }

    pub fn mode(&self) -> AccessMode {
        AccessMode::from_bits(self.mode_bits())
    }

    #[inline]
    pub fn thread(&self) -> ThreadIndex {
        ThreadIndex { block: self.block.into(), rank: self.rank() }
    }

    #[inline]
    pub fn epoch(&self) -> Epoch {
        Epoch::of_thread(self.thread(), self.time)
    }

    pub fn moment(&self) -> Moment {
        Moment { thread: self.thread(), time: self.time.into(), site: self.site }
    }
}

/// The accesses to one page.
#[derive(Default)]
pub(super) struct Page {
    /// The base-2 logarithm of a cell's size.
    pub shift: u32,
    /// For each slot, the record of each cell. A slot that no cell uses has none.
    pub slots: [Vec<AccessRecord>; 5],
    pub displaced: DisplacedByCell,
    displaced_bytes: usize,
    has_displaced_writes: bool,
    /// How often the page was needed again after it had been frozen.
    pub thaws: u8,
    /// How many sweeps have passed since the page was used.
    idle_sweeps: u32,
    /// The page's size as [`Shadow::bytes`] has counted it.
    counted_bytes: usize,
}

impl Page {
    pub fn new(shift: u32, thaws: u8) -> Self {
        Self { shift, thaws, ..Self::default() }
    }

    #[inline]
    pub fn get(&self, slot: usize, cell: usize) -> AccessRecord {
        self.slots[slot].get(cell).copied().unwrap_or_default()
    }

    #[inline]
    pub fn set(&mut self, slot: usize, cell: usize, record: AccessRecord) {
        match self.slots[slot].get_mut(cell) {
            Some(place) => *place = record,
            None => self.begin_slot(slot, cell, record),
        }
    }

    #[cold]
    fn begin_slot(&mut self, slot: usize, cell: usize, record: AccessRecord) {
        if record.time != 0 {
            self.slots[slot] = vec![AccessRecord::default(); PAGE_BYTES as usize >> self.shift];
            self.slots[slot][cell] = record;
        }
    }

    /// Keeps an access that has had to leave its slot.
    pub fn displace(&mut self, cell: usize, record: AccessRecord, access: Access) {
        self.has_displaced_writes |= access == Access::Write;
        self.displaced_bytes += self.displaced.entry(cell).or_default().add(record, access);
    }

    /// Returns whether an access could conflict with any of the page's displaced ones.
    #[inline]
    pub fn has_displaced_rivals(&self, access: Access) -> bool {
        !self.displaced.is_empty() && (access == Access::Write || self.has_displaced_writes)
    }

    pub fn is_written(&self, cell: usize) -> bool {
        [WRITE, UPDATES[0], UPDATES[1]].iter().any(|slot| self.get(*slot, cell).time != 0)
    }

    /// Returns the cells that hold the bytes at these offsets.
    #[inline]
    pub fn cells(&self, bytes: Range<usize>) -> Range<usize> {
        bytes.start >> self.shift..(bytes.end + (1 << self.shift) - 1) >> self.shift
    }

    /// Makes the cells narrow enough for an access whose address and size have these bits.
    #[inline]
    pub fn fit(&mut self, alignment: u64) {
        if alignment.trailing_zeros() < self.shift {
            self.split(alignment.trailing_zeros());
        }
    }

    #[cold]
    fn split(&mut self, shift: u32) {
        let parts = 1 << (std::mem::replace(&mut self.shift, shift) - shift);
        for records in &mut self.slots {
            *records = Vec::from_iter((0..records.len() * parts).map(|cell| records[cell / parts]));
        }
        self.displaced_bytes *= parts;
        self.displaced = std::mem::take(&mut self.displaced)
            .into_iter()
            .flat_map(|(wide, all)| {
                (parts * wide..parts * (wide + 1)).map(move |cell| (cell, all.clone()))
            })
            .collect();
    }

    /// Brings a total up to date with the memory that the page takes now.
    #[inline]
    fn recount(&mut self, total: &mut usize) {
        let records: usize = self.slots.iter().map(Vec::len).sum();
        let bytes = size_of::<Self>() + records * size_of::<AccessRecord>() + self.displaced_bytes;
        *total = *total + bytes - std::mem::replace(&mut self.counted_bytes, bytes);
    }
}

/// The latest accesses to each address of one space.
#[derive(Default)]
pub(super) struct Shadow {
    pages: FxHashMap<u64, Box<Page>>,
    frozen: FxHashMap<u64, FrozenPage>,
    /// About how much memory all pages take.
    pub bytes: usize,
    /// The value of `bytes` at which idle pages are next looked for.
    next_sweep: usize,
}

impl Shadow {
    /// Lets `work` use the page with this number, which is created or thawed if need be.
    #[inline]
    pub fn with_page(&mut self, number: u64, work: impl FnOnce(&mut Page)) {
        let page = self.pages.entry(number).or_insert_with(|| {
            let frozen = self.frozen.remove(&number).inspect(|page| self.bytes -= page.bytes());
            Box::new(frozen.map_or_else(|| Page::new(MAX_SHIFT, 0), |page| page.thaw()))
        });
        work(page);
        page.idle_sweeps = 0;
        page.recount(&mut self.bytes);
    }

    /// Freezes the pages that have lain idle, if the shadow has grown enough since it last did.
    ///
    /// Thawing is slow, so a page must lie idle four times as long after each time that it was
    /// needed again. Memory that is used at random therefore stays as it is.
    #[inline]
    pub fn freeze_idle_pages(&mut self) {
        if self.bytes >= self.next_sweep {
            self.sweep();
        }
    }

    #[cold]
    fn sweep(&mut self) {
        let is_idle = |_: &u64, page: &mut Box<Page>| {
            page.idle_sweeps += 1;
            page.displaced.is_empty() && page.idle_sweeps > 4_u32.saturating_pow(page.thaws.into())
        };
        for (number, page) in self.pages.extract_if(is_idle) {
            let frozen = FrozenPage::of(&page);
            self.bytes = self.bytes + frozen.bytes() - page.counted_bytes;
            self.frozen.insert(number, frozen);
        }
        self.next_sweep = self.bytes + SWEEP_BYTES.max(self.pages.len() * PAGE_BYTES as usize / 4);
    }

    pub fn is_written(&self, address: u64) -> bool {
        let (number, offset) = (address / PAGE_BYTES, (address % PAGE_BYTES) as usize);
        match self.pages.get(&number) {
            Some(page) => page.is_written(offset >> page.shift),
            None => self.frozen.get(&number).is_some_and(|page| page.is_written(offset)),
        }
    }

    /// Returns whether anything has written any of these bytes.
    pub fn has_write(&self, bytes: Range<u64>) -> bool {
        (bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES)).any(|number| {
            let is_unwritten = |page: &Page| {
                [WRITE, UPDATES[0], UPDATES[1]].iter().all(|slot| page.slots[*slot].is_empty())
            };
            let may_be_written = self
                .pages
                .get(&number)
                .map_or(self.frozen.contains_key(&number), |page| !is_unwritten(page));
            let mut part =
                bytes.start.max(number * PAGE_BYTES)..bytes.end.min((number + 1) * PAGE_BYTES);
            may_be_written && part.any(|address| self.is_written(address))
        })
    }

    /// Lets `work` change the cells that hold some bytes, in each page that has any accesses.
    fn change(&mut self, bytes: Range<u64>, work: impl Fn(&mut Page, Range<usize>)) {
        for number in bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES) {
            let offset = |at: u64| at.saturating_sub(number * PAGE_BYTES).min(PAGE_BYTES) as usize;
            if self.pages.contains_key(&number) || self.frozen.contains_key(&number) {
                self.with_page(number, |page| {
                    work(page, page.cells(offset(bytes.start)..offset(bytes.end)))
                });
            }
        }
    }

    /// Forgets all accesses to these bytes, and to the rest of their cells.
    pub fn clear(&mut self, bytes: Range<u64>) {
        self.change(bytes, |page, cells| {
            page.displaced.retain(|cell, _| !cells.contains(cell));
            for records in &mut page.slots {
                records.get_mut(cells.clone()).unwrap_or_default().fill(AccessRecord::default());
            }
        });
    }

    /// Forgets the atomics that came before `last`, since the program knows them to be over.
    pub fn settle(&mut self, touch: &Touch, last: Moment) {
        self.change(touch.address..touch.address + touch.size, |page, cells| {
            for cell in cells {
                page.displaced.entry(cell).and_modify(|all| all.forget_updates(last.time as u32));
                for slot in UPDATES {
                    let old = page.get(slot, cell);
                    if (old.time, old.thread()) < (last.time as u32, last.thread) {
                        page.set(slot, cell, AccessRecord::default());
                    }
                }
            }
        });
    }

    /// Forgets the displaced accesses of a block, once a barrier has ordered them before all that
    /// the block does next.
    pub fn forget_displaced(&mut self, block: u64) {
        for page in self.pages.values_mut().filter(|page| page.displaced_bytes > 0) {
            page.displaced.retain(|_, all| !all.are_all_by(block));
            if page.displaced.is_empty() {
                page.displaced_bytes = 0;
            }
            page.recount(&mut self.bytes);
        }
    }
}
