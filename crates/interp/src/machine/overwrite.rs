//! What a store or an atomic has replaced, for the observers that ask whether it changed anything.

use super::{Core, LANES, Row, Touch};
use std::ops::Range;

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

impl Core<'_> {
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
