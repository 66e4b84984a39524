//! The patterns in which tiles are spread over the banks of shared memory.

use std::fmt;

/// A permutation of the 16-byte chunks within each row of a tile. Copies through a tensor map write
/// it, and `wgmma` must read with the same one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Swizzle {
    #[default]
    None,
    Bytes32,
    Bytes64,
    Bytes128,
}

impl Swizzle {
    /// The size of the pieces that a swizzle moves.
    pub const CHUNK_BYTES: u32 = 16;
    /// The swizzles, in the order in which a tensor map numbers them.
    pub const ALL: [Self; 4] = [Self::None, Self::Bytes32, Self::Bytes64, Self::Bytes128];

    /// Returns the size of the rows within which chunks change places.
    pub fn width(self) -> u32 {
        Self::CHUNK_BYTES << self as u32
    }

    /// Returns where the byte at a shared address lies once swizzled. Doing so twice undoes it.
    /// `first_row` is the row of 128 bytes, modulo 8, at which the pattern starts.
    #[inline]
    pub fn apply(self, address: u32, first_row: u32) -> u32 {
        let row = (address >> 7).wrapping_sub(first_row);
        address ^ (row << 4 & (self.width() - Self::CHUNK_BYTES))
    }
}

impl fmt::Display for Swizzle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => formatter.write_str("no swizzle"),
            _ => write!(formatter, "the {}-byte swizzle", self.width()),
        }
    }
}
