//! Records the plain accesses that plainly race with nothing, which nearly all are.
//!
//! This is the inner loop of a check. It leaves a cell as [`races`](super::races) would, and gives
//! up wherever that would need to ask more than the last barrier and the last `__syncwarp`.

use super::releases::Flags;
use super::shadow::{AccessRecord, Page, READS, UPDATES, WRITE};
use crate::Access;
use crate::machine::Touch;

/// What all lanes of one statement know.
pub(super) struct Shortcut<'a> {
    pub flags: &'a Flags,
    /// The record of the statement's access in any lane.
    pub record: AccessRecord,
    /// The times before which all accesses of the block, and all of the warp, are over.
    pub known: [u32; 2],
    /// Whether a read that leaves its slot can be forgotten, if the two in the slots are like it.
    pub may_forget: bool,
}

impl Shortcut<'_> {
    /// Returns whether an access is absent, or is plainly ordered before a new one.
    #[inline(always)]
    fn is_over(&self, old: &AccessRecord, new: &AccessRecord) -> bool {
        let apart = old.rank() ^ new.rank();
        let is_known = (old.time < self.known[usize::from(apart < 32)]) | (apart == 0);
        (old.time == 0) | ((old.block == new.block) & is_known)
    }

    /// Records accesses to the page at address `start`, up to the first that needs a closer look.
    /// Returns how many it has recorded.
    pub fn record(&self, touches: &[Touch], page: &mut Page, start: u64) -> usize {
        let has_rivals =
            touches.first().is_some_and(|first| page.has_displaced_rivals(first.access));
        if has_rivals || UPDATES.iter().any(|slot| !page.slots[*slot].is_empty()) {
            return 0;
        }
        let (shift, [writes, _, _, firsts, seconds]) = (page.shift, &mut page.slots);
        const { assert!(WRITE == 0 && READS[0] == 3 && READS[1] == 4) };
        let needs_more = |touch: &Touch| {
            if touch.size != 1 << shift || touch.address & (touch.size - 1) != 0 {
                return true;
            }
            let cell = ((touch.address - start) >> shift) as usize;
            let new = self.record.in_lane(touch.lane).with(AccessRecord::IS_NARROW, shift < 2);
            let is_over = |records: &[AccessRecord]| {
                records.get(cell).is_none_or(|old| self.is_over(old, &new))
            };
            let place = match touch.access {
                _ if !is_over(writes) => None,
                Access::Read => self.read_slot(&new, firsts.get_mut(cell), seconds.get_mut(cell)),
                Access::Write => {
                    writes.get_mut(cell).filter(|_| is_over(firsts) && is_over(seconds))
                }
            };
            place.map(|place| *place = new).is_none()
        };
        touches.iter().position(needs_more).unwrap_or(touches.len())
    }

    /// Returns the slot that a read takes, if nothing is lost with what that holds.
    #[inline(always)]
    fn read_slot<'a>(
        &self,
        new: &AccessRecord,
        first: Option<&'a mut AccessRecord>,
        second: Option<&'a mut AccessRecord>,
    ) -> Option<&'a mut AccessRecord> {
        let is_alike = |old: &AccessRecord| old.mode_bits() == new.mode_bits();
        let is_free =
            |old: &AccessRecord| self.is_over(old, new) & ((old.time == 0) | is_alike(old));
        let first = first?;
        if is_free(first) {
            return Some(first);
        }
        let second = second?;
        if is_free(second) {
            return Some(second);
        }
        let are_alike = is_alike(first) & is_alike(second);
        let (near, far) = if first.nearness(new) > second.nearness(new) {
            (first, second)
        } else {
            (second, first)
        };
        (are_alike && (self.may_forget || self.flags.is_never_released(far.epoch())))
            .then_some(near)
    }
}
