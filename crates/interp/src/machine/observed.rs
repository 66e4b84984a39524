//! What an observed run records of a memory instruction, beside what [`Core::locate`] does.

use super::{Access, Core, LANES, Outcome, Row, Touch, lanes};
use std::ops::Range;
use warpdbg_ptx::syntax::Space;

/// The bytes that each lane of the last instruction found in memory, and those that it left there.
/// They are kept only if the run is observed.
#[derive(Default)]
pub(crate) struct Overwrite {
    /// The number of bytes in each lane's access, which is aligned to that.
    size: usize,
    /// For each word of the access, what was found and what was left.
    words: Vec<[Row; 2]>,
}

impl Overwrite {
    pub fn clear(&mut self) {
        self.words.clear();
    }

    pub fn is_known(&self) -> bool {
        !self.words.is_empty()
    }

    /// Records the words that all lanes have found and left.
    pub fn set_rows(&mut self, size: usize, found: &[Row], left: &[Row]) {
        self.size = size;
        self.words.extend(found.iter().zip(left).map(|(found, left)| [*found, *left]));
    }

    fn byte(&self, lane: usize, side: usize, address: u64) -> Option<u8> {
        let offset = address as usize % self.size.max(1);
        Some(self.words.get(offset / 4)?[side][lane].to_le_bytes()[offset % 4])
    }

    /// Returns whether a lane has left at some addresses what a `rival` lane has left there, or
    /// without a rival, what it found.
    pub fn repeats(&self, lane: usize, rival: Option<usize>, mut addresses: Range<u64>) -> bool {
        let (other, side) = rival.map_or((lane, 0), |rival| (rival, 1));
        self.is_known() && addresses.all(|at| self.byte(lane, 1, at) == self.byte(other, side, at))
    }

    /// Returns the values that an access of up to eight bytes has found and left.
    pub fn values(&self, touch: &Touch) -> Option<[u64; 2]> {
        let value = |side| {
            let mut addresses = (touch.address..touch.address + touch.size.min(8)).rev();
            addresses
                .try_fold(0, |all, at| Some(all << 8 | u64::from(self.byte(touch.lane, side, at)?)))
        };
        Some([value(0)?, value(1)?])
    }
}

impl Touch {
    /// Returns whether two accesses are to the same memory, so that their addresses can be compared.
    #[inline]
    pub fn is_in_memory_of(&self, other: &Self) -> bool {
        (self.space, self.member) == (other.space, other.member)
    }
}

impl Core<'_> {
    /// Records the accesses of the running lanes, which are known to be valid and in one memory.
    pub(super) fn note_touches(
        &mut self,
        (space, access): (Space, Access),
        addresses: &[u64; LANES],
        size: u64,
    ) -> Outcome {
        let mask = self.mask;
        self.mask &= mask.wrapping_neg();
        let located = self.locate(space, access, size, |lane| (addresses[lane], size)).map(drop);
        self.mask = mask;
        if let Some(touches) = self.touches.as_mut().map(|all| all.get_mut())
            && let Some(first) = touches.pop_if(|_| located.is_ok())
        {
            let shift = first.address.wrapping_sub(addresses[first.lane]);
            let touch =
                |lane: usize| Touch { lane, address: addresses[lane].wrapping_add(shift), ..first };
            touches.reserve(LANES);
            match mask {
                u32::MAX => touches.extend((0..LANES).map(touch)),
                _ => touches.extend(lanes(mask).map(touch)),
            }
        }
        located
    }

    /// Records the bytes that one lane has found and left, if the run is observed.
    pub fn note_overwrite(&mut self, lane: usize, found: &[u8], left: &[u8]) {
        if self.touches.is_none() {
            return;
        }
        let Overwrite { size, words } = &mut self.overwrite;
        *size = left.len();
        words.resize(size.div_ceil(4), [[0; LANES]; 2]);
        for (side, bytes) in [found, left].into_iter().enumerate() {
            for (word, bytes) in words.iter_mut().zip(bytes.chunks(4)) {
                word[side][lane] = super::little_endian(bytes) as u32;
            }
        }
    }
}
