//! The 64-bit value that tells `wgmma` how a matrix lies in shared memory.

use crate::Swizzle;

/// A decoded matrix descriptor of sm_90. All offsets are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MatrixDescriptor {
    /// The shared address of the first element.
    pub start: u32,
    pub leading_offset: u32,
    pub stride_offset: u32,
    /// The row of 128 bytes, modulo 8, at which the swizzle's pattern starts.
    pub base_offset: u32,
    pub swizzle: Swizzle,
}

impl MatrixDescriptor {
    /// The bits that belong to no field.
    pub const UNUSED_BITS: u64 = !(0x3fff | 0x3fff << 16 | 0x3fff << 32 | 7 << 49 | 3 << 62);

    pub fn decode(bits: u64) -> Self {
        let offset = |shift: u32| (bits >> shift) as u32 % (1 << 14) * Swizzle::CHUNK_BYTES;
        Self {
            start: offset(0),
            leading_offset: offset(16),
            stride_offset: offset(32),
            base_offset: (bits >> 49) as u32 % 8,
            swizzle: Swizzle::ALL[(4 - (bits >> 62) as usize) % 4],
        }
    }

    /// Returns the shared address of a byte. `byte` counts along the dimension whose elements are
    /// neighbours in memory, and `row` along the other. The first is K, unless `is_transposed`.
    #[inline]
    pub fn address(&self, row: u32, byte: u32, is_transposed: bool) -> u32 {
        let (width, leading, stride) =
            (self.swizzle.width(), self.leading_offset, self.stride_offset);
        let (group_step, column_step) = match (self.swizzle, is_transposed) {
            (Swizzle::None, true) => (leading, stride),
            _ => (stride, leading),
        };
        let (column, within) = (byte >> width.ilog2(), byte & (width - 1));
        let offset = row % 8 * width + row / 8 * group_step + column * column_step + within;
        self.swizzle.apply(self.start + offset, self.base_offset)
    }
}
