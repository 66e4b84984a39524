//! Checks each access against the earlier ones in [shadow memory](super::shadow), and records it.

use super::clock::Epoch;
use super::flags::{FlagReads, Signals};
use super::happens_before::{BlockOrder, Knowledge, Relation};
use super::locks::Locks;
use super::log::{FindingLog, Moment};
use super::regions::Regions;
use super::releases::Flags;
use super::shadow::{AccessRecord, PAGE_BYTES, Page, READS, Shadow, UPDATES, WRITE};
use super::shortcut::Shortcut;
use super::strength::{AccessMode, Strength};
use super::verdicts::can_conflict;
use super::{CoverageGap, Remark};
use crate::machine::{LANES, Overwrite, Touch, lanes};
use crate::{Access, ThreadIndex};
use rustc_hash::FxHashMap;
use warpdbg_ptx::Layout;

/// What a check knows of how the threads of a launch have synchronised, beside their flags.
#[derive(Default)]
pub(super) struct Protocols {
    pub locks: Locks,
    pub signals: Signals,
    /// By the thread in a warp's lane 0, the lanes that have written a value that another thread
    /// wrote too, and when the first did.
    same_value_writers: FxHashMap<ThreadIndex, (u32, u32)>,
}

/// What a write leaves in memory.
#[derive(Clone, Copy, Default)]
pub(super) enum Written<'a> {
    #[default]
    Unknown,
    /// A value of the write's own, whatever it found.
    Value(&'a Overwrite),
    /// A swap, with the values that each lane expects and gives.
    Swap(&'a [[u64; LANES]]),
}

/// One statement's accesses to one space, with everything needed to check them for races.
pub(super) struct RaceCheck<'a> {
    /// The access that is being checked.
    pub touch: Touch,
    /// The addresses of the cell that is being checked.
    pub cell: std::ops::Range<u64>,
    pub moment: Moment,
    pub mode: AccessMode,
    /// Whether all accesses that leave a cell's slots are [kept](super::displaced).
    pub keeps_displaced: bool,
    pub written: Written<'a>,
    pub pointer: Option<u32>,
    /// The block whose shared memory the accesses are to, if they are.
    pub owner: u64,
    pub layout: &'a Layout,
    pub order: &'a BlockOrder,
    /// What the thread of `moment` knows.
    pub knowledge: &'a Knowledge,
    pub flag_reads: &'a FlagReads,
    pub flags: &'a Flags,
    pub protocols: &'a mut Protocols,
    pub regions: &'a Regions,
    pub log: &'a mut FindingLog,
}

impl RaceCheck<'_> {
    /// Checks and records accesses of the statement's lanes, all in the space of `shadow`.
    pub fn run(&mut self, shadow: &mut Shadow, touches: &[Touch]) {
        let record = AccessRecord::new(self.moment, self.mode);
        let record =
            record.with(AccessRecord::HAS_VALUE, matches!(self.written, Written::Value(_)));
        let known = self.order.common_times(self.moment.thread.warp());
        let shortcut =
            Shortcut { record, known, may_forget: !self.keeps_displaced, flags: self.flags };
        let (mut rest, mut number) = (touches, 0);
        while let Some(first) = rest.first() {
            number = number.max(first.address / PAGE_BYTES);
            let start = number * PAGE_BYTES;
            let is_inside = |touch: &&Touch| {
                touch.address >= start && touch.address + touch.size <= start + PAGE_BYTES
            };
            let count = rest.iter().take_while(is_inside).count();
            shadow.with_page(number, |page| {
                let mut pending = &rest[..count.max(1)];
                loop {
                    if self.mode.strength == Strength::Plain && count > 0 {
                        pending = &pending[shortcut.record(pending, page, start)..];
                    }
                    let Some(touch) = pending.split_off_first() else { break };
                    self.access(touch, record, page, start);
                }
            });
            (rest, number) = match first.address + first.size > start + PAGE_BYTES {
                true => (rest, number + 1),
                false => (&rest[count.max(1)..], 0),
            };
        }
    }

    /// Checks and records the part of one lane's access that lies in the page at address `start`.
    #[inline(never)]
    fn access(&mut self, touch: &Touch, record: AccessRecord, page: &mut Page, start: u64) {
        self.moment.thread = self.moment.thread.in_lane(touch.lane);
        (self.touch, self.knowledge) = (*touch, self.order.knowledge(self.moment.thread));
        let record = record.in_lane(touch.lane).with(AccessRecord::IS_NARROW, touch.size < 4);
        // A swap's record tells the bytes of only one word apart.
        page.fit(
            touch.address | touch.size | if self.mode.strength == Strength::Swap { 4 } else { 0 },
        );
        let end = (touch.address + touch.size - start).min(PAGE_BYTES);
        for cell in page.cells(touch.address.saturating_sub(start) as usize..end as usize) {
            let address = start + ((cell as u64) << page.shift);
            self.cell = address..address + (1 << page.shift);
            let mut record = record;
            if let Written::Swap([expected, given, ..]) = self.written {
                let changes =
                    (expected[touch.lane] ^ given[touch.lane]) << (8 * (touch.address % 4));
                record = record.changing(
                    changes.unbounded_shr(8 * (address / 4 - touch.address / 4) as u32 * 4) as u32,
                );
            }
            if page.has_displaced_rivals(touch.access) {
                self.check_displaced(&record, page, cell);
            }
            match (touch.access, self.mode.strength) {
                (Access::Read, _) => self.read(record, page, cell),
                (_, Strength::Plain) => self.write(record, page, cell),
                _ => self.update(record, page, cell),
            }
        }
    }

    /// Returns whether there is no earlier access, or it is the thread's own, or a barrier of the
    /// whole block lies between. That settles nearly all pairs.
    #[inline(always)]
    fn is_plainly_over(&self, old: &AccessRecord) -> bool {
        let thread = self.moment.thread;
        old.time == 0
            || (old.block == thread.block as u32
                && (old.time < self.knowledge.history.clock.floor() || old.rank() == thread.rank))
    }

    /// Returns whether an access is ordered before the present one, as far as that is quick to tell.
    #[inline(always)]
    fn is_over(&self, old: &AccessRecord) -> bool {
        let (thread, acquired) = (self.moment.thread, &self.knowledge.history.acquired);
        self.is_plainly_over(old)
            || self.knowledge.known_in_block(old.epoch(), thread) != 0
            || self.flags.has_directly(acquired, thread.block, old.epoch())
    }

    /// Returns how an epoch stands to the present access, and notes a gap if that is unknown.
    pub fn relation(&mut self, earlier: Epoch) -> Relation {
        let relation = self.knowledge.relation(self.flags, earlier, self.moment.thread);
        if relation == Relation::Unknown {
            self.log.gaps.insert((CoverageGap::ComplexOrdering, self.moment.site));
        }
        relation
    }

    #[inline(always)]
    fn check_slots<const N: usize>(
        &mut self,
        new: &AccessRecord,
        slots: [usize; N],
        page: &Page,
        cell: usize,
    ) {
        for slot in slots {
            if let Some(old) = page.slots[slot].get(cell).filter(|old| !self.is_plainly_over(old)) {
                self.check_pair(
                    old,
                    if READS.contains(&slot) { Access::Read } else { Access::Write },
                    new,
                );
            }
        }
    }

    /// Records an access in one of a cell's two slots. It replaces one that it is ordered after,
    /// and else the nearer. What it replaces is displaced, unless a slot stands for it.
    #[inline(always)]
    fn keep(&mut self, new: AccessRecord, slots: [usize; 2], page: &mut Page, cell: usize) {
        let is_alike = |old: &AccessRecord| old.mode_bits() == new.mode_bits();
        // Whatever races with the old access must also race with the new one.
        let is_weakest = self.mode.strength == Strength::Plain && !self.mode.decides;
        let is_free = |old: &AccessRecord| {
            old.time == 0 || ((is_alike(old) || is_weakest) && self.is_over(old))
        };
        let first = page.get(slots[0], cell);
        if is_free(&first) {
            return page.set(slots[0], cell, new);
        }
        let second = page.get(slots[1], cell);
        if is_free(&second) {
            return page.set(slots[1], cell, new);
        }
        let is_stale = |old: &AccessRecord| old.block == new.block && self.is_over(old);
        let rank = |old: &AccessRecord| (is_stale(old), is_alike(old), old.nearness(&new));
        let (slot, old, other) = match rank(&first) > rank(&second) {
            true => (slots[0], first, second),
            false => (slots[1], second, first),
        };
        page.set(slot, cell, new);
        let is_stood_for = old.mode_bits() == other.mode_bits()
            && ((!self.keeps_displaced && is_alike(&old))
                || self.flags.is_never_released(other.epoch()));
        if !is_stood_for && !old.has(AccessRecord::IS_UNANIMOUS) {
            page.displace(cell, old, self.touch.access);
        }
    }

    /// Checks an access against the displaced ones that it can conflict with, unless one of their
    /// kind in the slots is unordered too.
    #[cold]
    fn check_displaced(&mut self, new: &AccessRecord, page: &mut Page, cell: usize) {
        let [reads, updates] = [READS, UPDATES].map(|slots| slots.map(|slot| page.get(slot, cell)));
        let Some(displaced) = page.displaced.get_mut(&cell) else { return };
        let (access, block) = (self.touch.access, self.moment.thread.block);
        for list in &mut displaced.0 {
            let [near, far] =
                list.blocks.map(|other| self.flags.scope_between(other.into(), block));
            let sides = [(list.sample.mode(), list.access), (self.mode, access)];
            if !can_conflict(sides, near.max(far))
                || (access == Access::Read && !list.needs_check(new))
            {
                continue;
            }
            let kept = if list.access == Access::Read { &reads } else { &updates };
            let mut alike = kept
                .iter()
                .filter(|old| old.time != 0 && old.mode_bits() == list.sample.mode_bits());
            if alike.any(|old| self.relation(old.epoch()) == Relation::Concurrent) {
                continue;
            }
            // The newest unordered group of each site is enough for a finding.
            let mut sites = Vec::new();
            for group in list.groups.iter().rev() {
                if !sites.contains(&group.record.site)
                    && self.relation(group.epoch()) != Relation::Ordered
                {
                    let mut is_race = false;
                    for lane in lanes(group.lanes) {
                        is_race |= self.check_pair(&group.record.in_lane(lane), list.access, new);
                    }
                    sites.extend(is_race.then_some(group.record.site));
                }
            }
            self.log
                .gaps
                .extend(list.has_overflowed.then_some((CoverageGap::TooManyAccesses, new.site)));
        }
        if access == Access::Write && self.mode.strength == Strength::Plain {
            page.displaced.remove(&cell);
        }
    }

    /// Returns whether an earlier write left the value in the cell that the present one leaves.
    pub fn agrees_with(&self, old: &AccessRecord) -> bool {
        let Written::Value(overwrite) = self.written else { return false };
        let is_same_statement = u64::from(old.time) == self.moment.time;
        let rival = is_same_statement.then(|| old.thread().lane());
        old.has(AccessRecord::HAS_VALUE)
            && overwrite.repeats(self.touch.lane, rival, self.cell.clone())
    }

    /// Returns whether the present thread comes after some thread of its block that has written a
    /// value that others wrote too. The slots keep only two of those writers.
    pub fn follows_same_value_writer(&self) -> bool {
        let thread = self.moment.thread;
        (0..LANES as u32).any(|warp| {
            let first = ThreadIndex { rank: warp * LANES as u32, ..thread };
            let writers = self.protocols.same_value_writers.get(&first);
            writers.is_some_and(|&(lanes, time)| {
                self.knowledge.known_in_block(Epoch { first, lanes, time }, thread) != 0
            })
        })
    }

    /// Returns whether the present write repeats an earlier one's value in no order, and notes so.
    #[cold]
    fn joins(&mut self, old: &AccessRecord, new: &AccessRecord) -> bool {
        let joins = self.agrees_with(old) && self.relation(old.epoch()) != Relation::Ordered;
        for Epoch { first, lanes, time } in [old.epoch(), new.epoch()].into_iter().filter(|_| joins)
        {
            self.protocols.same_value_writers.entry(first).or_insert((0, time)).0 |= lanes;
        }
        joins
    }

    #[inline(always)]
    fn read(&mut self, new: AccessRecord, page: &mut Page, cell: usize) {
        self.check_slots(&new, [WRITE, UPDATES[0], UPDATES[1]], page, cell);
        self.keep(new, READS, page, cell);
    }

    #[inline(always)]
    fn write(&mut self, new: AccessRecord, page: &mut Page, cell: usize) {
        self.check_slots(&new, UPDATES, page, cell);
        UPDATES.into_iter().for_each(|slot| page.set(slot, cell, AccessRecord::default()));
        let old = page.get(WRITE, cell);
        let is_unanimous = !self.is_plainly_over(&old) && self.joins(&old, &new);
        if is_unanimous {
            self.log.remarks.insert((Remark::SameValue, new.site));
            // The new writer may go on to write something else.
            page.set(UPDATES[0], cell, old.with(AccessRecord::IS_UNANIMOUS, true));
        } else {
            self.check_slots(&new, [WRITE], page, cell);
        }
        page.set(WRITE, cell, new.with(AccessRecord::IS_UNANIMOUS, is_unanimous));
        // Whoever has read since a write of the same statement has been checked against that.
        if !is_unanimous || old.site != new.site {
            self.check_slots(&new, READS, page, cell);
        }
    }

    fn update(&mut self, new: AccessRecord, page: &mut Page, cell: usize) {
        self.check_slots(&new, [WRITE, UPDATES[0], UPDATES[1], READS[0], READS[1]], page, cell);
        let mut kept = UPDATES.map(|slot| page.get(slot, cell)).into_iter();
        match kept.find(|old| {
            new.has(AccessRecord::HAS_VALUE) && !self.is_plainly_over(old) && self.joins(old, &new)
        }) {
            Some(old) => {
                page.set(UPDATES[0], cell, new.with(AccessRecord::IS_UNANIMOUS, true));
                page.set(UPDATES[1], cell, old.with(AccessRecord::IS_UNANIMOUS, true));
            }
            None => self.keep(new, UPDATES, page, cell),
        }
    }
}
