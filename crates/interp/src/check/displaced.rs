//! The reads and atomics that later ones have pushed out of a cell's two slots.
//!
//! Two slots are enough while only whole blocks and whole warps synchronise, since they keep accesses
//! from as far apart as possible. With flags or named barriers, a writer can be ordered after those
//! two and not after a third, so the others are kept here.

use super::races::AccessRecord;
use crate::Access;
use crate::machine::lanes;
use rustc_hash::FxHashMap;

/// The most groups that one cell keeps.
const MAX_GROUPS: usize = 1 << 20;
/// How far back to look for a group that a newer one of the same warp replaces.
const REPLACEMENT_REACH: usize = 64;

/// The accesses that some lanes of a warp have made in one statement.
#[derive(Clone, Copy)]
struct Group {
    /// The record of any one of the lanes.
    record: AccessRecord,
    lanes: u32,
    access: Access,
}

/// The accesses that were pushed out of one cell's slots.
#[derive(Clone, Default)]
pub(super) struct DisplacedAccesses {
    groups: Vec<Group>,
    /// Whether there were more accesses than could be kept.
    pub has_overflowed: bool,
    /// The block and warp whose read was last checked against the groups, and the group count then.
    last_reader: Option<(u64, usize, usize)>,
}

/// The displaced accesses of a page, by cell.
pub(super) type DisplacedByCell = FxHashMap<usize, DisplacedAccesses>;

impl DisplacedAccesses {
    /// Adds an access, and returns how many more bytes of memory the list now takes.
    pub fn add(&mut self, record: AccessRecord, access: Access) -> usize {
        let warp = |record: &AccessRecord| (record.thread().block, record.thread().warp());
        let (lane, capacity) = (1 << record.thread().lane(), self.groups.capacity());
        if let Some(last) = self.groups.last().copied() {
            let newest = self.groups.len() - 1;
            if (warp(&last.record), last.record.time) == (warp(&record), record.time) {
                self.groups[newest].lanes |= lane;
                return 0;
            }
            let is_replaced = |index: &usize| {
                let old = &self.groups[*index];
                (warp(&old.record), old.record.site) == (warp(&last.record), last.record.site)
                    && old.lanes & !last.lanes == 0
                    && old.record.time <= last.record.time
            };
            if let Some(index) =
                (newest.saturating_sub(REPLACEMENT_REACH)..newest).find(is_replaced)
            {
                self.groups.remove(index);
            }
        }
        match self.groups.len() {
            MAX_GROUPS.. => self.has_overflowed = true,
            _ => self.groups.push(Group { record, lanes: lane, access }),
        }
        (self.groups.capacity() - capacity) * size_of::<Group>()
    }

    /// Returns whether a read needs checking, which it does not if its warp has just been checked.
    pub fn needs_check(&mut self, read: &AccessRecord) -> bool {
        let reader = (read.thread().block, read.thread().warp(), self.groups.len());
        self.last_reader.replace(reader) != Some(reader)
    }

    pub fn iter(&self) -> impl Iterator<Item = (AccessRecord, Access)> {
        self.groups.iter().flat_map(|group| {
            lanes(group.lanes).map(|lane| (group.record.in_lane(lane), group.access))
        })
    }

    /// Forgets the atomics that ran no later than `time`.
    pub fn forget_updates(&mut self, time: u32) {
        self.groups.retain(|group| group.access == Access::Read || group.record.time > time);
        self.has_overflowed &= !self.groups.is_empty();
    }
}
