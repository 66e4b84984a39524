//! The reads and atomics that later ones have pushed out of a cell's two slots.
//!
//! Two slots are enough while all accesses are of one kind and only whole blocks and whole warps
//! synchronise, since they keep accesses from as far apart as possible. With flags or named barriers,
//! a writer can be ordered after those two and not after a third, so the others are kept here.

use super::clock::Epoch;
use super::shadow::AccessRecord;
use crate::Access;
use rustc_hash::FxHashMap;

/// The most groups that one list keeps.
const MAX_GROUPS: usize = 1 << 20;
/// How far back to look for a group that a newer one of the same warp replaces.
const REPLACEMENT_REACH: usize = 64;

/// The accesses that some lanes of a warp have made in one statement.
#[derive(Clone, Copy)]
pub(super) struct Group {
    /// The record of any one of the lanes.
    pub record: AccessRecord,
    pub lanes: u32,
}

impl Group {
    pub fn epoch(&self) -> Epoch {
        Epoch { lanes: self.lanes, ..self.record.epoch() }
    }

    fn warp(&self) -> (u32, u32) {
        (self.record.block, self.record.rank() / 32)
    }
}

/// The displaced accesses of one cell that have the same direction and mode.
#[derive(Clone)]
pub(super) struct DisplacedList {
    pub access: Access,
    /// The first access of the list, which stands for the mode of all.
    pub sample: AccessRecord,
    /// The lowest and the highest of the blocks that made the accesses.
    pub blocks: [u32; 2],
    pub groups: Vec<Group>,
    /// Whether there were more accesses than could be kept.
    pub has_overflowed: bool,
    /// The last access that was checked against the list, and the number of groups then.
    last_check: Option<(AccessRecord, usize)>,
}

impl DisplacedList {
    fn add(&mut self, record: AccessRecord) {
        let new = Group { record, lanes: 1 << record.thread().lane() };
        self.blocks = [self.blocks[0].min(record.block), self.blocks[1].max(record.block)];
        if let Some((last, earlier)) = self.groups.split_last_mut() {
            if (last.warp(), last.record.time) == (new.warp(), record.time) {
                last.lanes |= new.lanes;
                return;
            }
            let is_replaced = |old: &Group| {
                (old.warp(), old.record.site) == (last.warp(), last.record.site)
                    && old.lanes & !last.lanes == 0
                    && old.record.time <= last.record.time
            };
            let start = earlier.len().saturating_sub(REPLACEMENT_REACH);
            if let Some(index) = earlier[start..].iter().position(is_replaced) {
                self.groups.remove(start + index);
            }
        }
        match self.groups.len() {
            MAX_GROUPS.. => self.has_overflowed = true,
            _ => self.groups.push(new),
        }
    }

    /// Returns whether an access needs checking, which it does not if its warp has just been
    /// checked at the same statement.
    pub fn needs_check(&mut self, new: &AccessRecord) -> bool {
        let check = (AccessRecord { time: 0, ..new.in_lane(0) }, self.groups.len());
        self.last_check.replace(check) != Some(check)
    }
}

/// The accesses that were pushed out of one cell's slots.
#[derive(Clone, Default)]
pub(super) struct DisplacedAccesses(pub Vec<DisplacedList>);

/// The displaced accesses of a page, by cell.
pub(super) type DisplacedByCell = FxHashMap<usize, DisplacedAccesses>;

impl DisplacedAccesses {
    /// Adds an access, and returns how many more bytes of memory the lists now take.
    pub fn add(&mut self, record: AccessRecord, access: Access) -> usize {
        let is_alike = |list: &DisplacedList| {
            (list.access, list.sample.mode_bits()) == (access, record.mode_bits())
        };
        let (known, mut bytes) = (self.0.iter().position(is_alike), 0);
        let index = known.unwrap_or_else(|| {
            let (blocks, (groups, has_overflowed, last_check)) =
                ([record.block; 2], Default::default());
            self.0.reserve_exact(1);
            self.0.push(DisplacedList {
                access,
                sample: record,
                blocks,
                groups,
                has_overflowed,
                last_check,
            });
            bytes = size_of::<DisplacedList>();
            self.0.len() - 1
        });
        let capacity = self.0[index].groups.capacity();
        self.0[index].add(record);
        bytes + (self.0[index].groups.capacity() - capacity) * size_of::<Group>()
    }

    pub fn are_all_by(&self, block: u64) -> bool {
        self.0.iter().all(|list| list.blocks == [block as u32; 2])
    }

    /// Forgets the atomics that ran no later than `time`.
    pub fn forget_updates(&mut self, time: u32) {
        for list in self.0.iter_mut().filter(|list| list.access == Access::Write) {
            list.groups.retain(|group| group.record.time > time);
        }
        self.0.retain(|list| !list.groups.is_empty());
    }
}
