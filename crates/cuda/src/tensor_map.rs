//! The tensor map (`CUtensorMap`), which tells a bulk copy how to move tiles of an array.
//!
//! NVIDIA does not document its bits. These are the ones that the driver's encoder and
//! `tensormap.replace` set on sm_90.

use crate::Swizzle;
use std::ops::Range;

/// The most dimensions that a tensor has.
pub const MAX_TENSOR_RANK: usize = 5;

/// A decoded tensor map. Axis 0 is the one whose elements are neighbours in memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TensorMap {
    pub address: u64,
    /// Whether the map is for a convolution's `im2col` mode, whose other fields differ.
    pub is_im2col: bool,
    pub rank: usize,
    /// The index of the elements' type in [`Self::ELEMENTS`].
    pub element: usize,
    /// The interleaved layout: 0 for none.
    pub interleave: u32,
    pub swizzle: Swizzle,
    /// Whether a load gives NaNs outside the tensor, and not zeros.
    pub fills_with_nan: bool,
    /// Whether a load rounds `f32` elements to `tf32`.
    pub rounds_to_tf32: bool,
    pub l2_promotion: u32,
    /// The distance in bytes between neighbours along each axis from 1 on.
    pub strides: [u64; MAX_TENSOR_RANK - 1],
    pub sizes: [u64; MAX_TENSOR_RANK],
    /// A copy takes every so many elements along each axis, but all along axis 0.
    pub steps: [u32; MAX_TENSOR_RANK],
    /// The extent of the box that one copy moves.
    pub tile: [u32; MAX_TENSOR_RANK],
}

/// One row of a tile: the elements that differ only along axis 0.
#[derive(Debug, Clone)]
pub struct TileRow {
    /// The row's offset from the start of the tile in shared memory, before the swizzle.
    pub offset: u32,
    /// The tensor's coordinates of the row's first element.
    pub coordinates: [i64; MAX_TENSOR_RANK],
    /// The row's elements that lie inside the tensor, by their index in the row.
    pub inside: Range<u32>,
}

/// The first bit and the width of a field.
type Field = (usize, usize);

const ADDRESS: Field = (0, 64);
const IM2COL: Field = (64, 1);
const RANK: Field = (68, 3);
const ELEMENT: Field = (71, 4);
const INTERLEAVE: Field = (75, 2);
const SWIZZLE: Field = (77, 2);
const FILL: Field = (79, 1);
const TF32: Field = (80, 1);
const PROMOTION: Field = (81, 2);
// Each of these is followed by its like for the later axes.
const STRIDE_LOW: Field = (96, 32);
const STRIDE_HIGH: Field = (224, 4);
const SIZE: Field = (256, 32);
const STEP: Field = (416, 3);
const TILE: Field = (440, 8);

fn nth((first, width): Field, index: usize) -> Field {
    (first + index * width, width)
}

fn get(bytes: &[u8], (first, width): Field) -> u64 {
    let covering = bytes[first / 8..(first + width).div_ceil(8)].iter().rev();
    covering.fold(0, |bits, byte| bits << 8 | u64::from(*byte)) >> (first % 8)
        & u64::MAX >> (64 - width)
}

fn set(bytes: &mut [u8], (first, width): Field, value: u64) {
    for (index, bit) in (first..first + width).enumerate() {
        bytes[bit / 8] &= !(1 << (bit % 8));
        bytes[bit / 8] |= (value >> index & 1).to_le_bytes()[0] << (bit % 8);
    }
}

impl TensorMap {
    /// The size of a map in memory.
    pub const BYTES: usize = 128;
    /// The number of leading bytes that hold the fields.
    pub const FIELD_BYTES: usize = 60;
    /// The PTX type and the size of each kind of element. The second `f32` flushes subnormals.
    pub const ELEMENTS: [(&str, u32); 11] = [
        ("u8", 1),
        ("u16", 2),
        ("u32", 4),
        ("s32", 4),
        ("u64", 8),
        ("s64", 8),
        ("f16", 2),
        ("f32", 4),
        ("f32", 4),
        ("f64", 8),
        ("bf16", 2),
    ];
    /// The index of the plain `f32` in [`Self::ELEMENTS`], and of the one that flushes.
    pub const SINGLE: usize = 7;
    pub const FLUSHING_SINGLE: usize = 8;

    /// Decodes any bytes. The result can be used only if it [is tiled](Self::is_tiled).
    pub fn decode(bytes: &[u8; Self::FIELD_BYTES]) -> Self {
        let field = |field| get(bytes, field);
        let stride = |axis| field(nth(STRIDE_LOW, axis)) | field(nth(STRIDE_HIGH, axis)) << 32;
        Self {
            address: field(ADDRESS),
            is_im2col: field(IM2COL) == 1,
            rank: field(RANK) as usize + 1,
            element: field(ELEMENT) as usize,
            interleave: field(INTERLEAVE) as u32,
            swizzle: Swizzle::ALL[field(SWIZZLE) as usize],
            fills_with_nan: field(FILL) == 1,
            rounds_to_tf32: field(TF32) == 1,
            l2_promotion: field(PROMOTION) as u32,
            strides: std::array::from_fn(|axis| stride(axis) << 4),
            sizes: std::array::from_fn(|axis| field(nth(SIZE, axis)) + 1),
            steps: std::array::from_fn(|axis| field(nth(STEP, axis)) as u32 + 1),
            tile: std::array::from_fn(|axis| field(nth(TILE, axis)) as u32 + 1),
        }
    }

    /// Writes the fields, each cut to its width, and leaves the other bits as they are.
    pub fn encode(&self, bytes: &mut [u8; Self::FIELD_BYTES]) {
        let fields = [
            (ADDRESS, self.address),
            (IM2COL, self.is_im2col.into()),
            (RANK, (self.rank as u64).wrapping_sub(1)),
            (ELEMENT, self.element as u64),
            (INTERLEAVE, self.interleave.into()),
            (SWIZZLE, self.swizzle as u64),
            (FILL, self.fills_with_nan.into()),
            (TF32, self.rounds_to_tf32.into()),
            (PROMOTION, self.l2_promotion.into()),
        ];
        fields.into_iter().for_each(|(field, value)| set(bytes, field, value));
        for (axis, stride) in self.strides.into_iter().enumerate() {
            set(bytes, nth(STRIDE_LOW, axis), stride >> 4);
            set(bytes, nth(STRIDE_HIGH, axis), stride >> 36);
        }
        for axis in 0..MAX_TENSOR_RANK {
            set(bytes, nth(SIZE, axis), self.sizes[axis].wrapping_sub(1));
            set(bytes, nth(STEP, axis), self.steps[axis].wrapping_sub(1).into());
            set(bytes, nth(TILE, axis), self.tile[axis].wrapping_sub(1).into());
        }
    }

    /// Returns whether the map is one for plain tiles, with a rank, a type and rows that can exist.
    pub fn is_tiled(&self) -> bool {
        !self.is_im2col
            && self.interleave == 0
            && self.rank <= MAX_TENSOR_RANK
            && self.element < Self::ELEMENTS.len()
            && self.row_bytes().is_multiple_of(Swizzle::CHUNK_BYTES)
            && (self.swizzle == Swizzle::None || self.row_bytes() <= self.swizzle.width())
    }

    pub fn element_bytes(&self) -> u32 {
        Self::ELEMENTS.get(self.element).map_or(1, |(_, bytes)| *bytes)
    }

    /// Returns how many elements a tile has along an axis.
    pub fn side(&self, axis: usize) -> u32 {
        if axis == 0 { self.tile[0] } else { self.tile[axis].div_ceil(self.steps[axis]) }
    }

    pub fn row_bytes(&self) -> u32 {
        self.side(0) * self.element_bytes()
    }

    pub fn row_count(&self) -> u64 {
        (1..self.rank).map(|axis| u64::from(self.side(axis))).product()
    }

    /// Returns the distance between two rows of a tile in shared memory.
    pub fn pitch(&self) -> u32 {
        self.row_bytes().next_multiple_of(self.swizzle.width())
    }

    /// Returns the distance in bytes between neighbours along an axis.
    pub fn stride(&self, axis: usize) -> u64 {
        axis.checked_sub(1).map_or(self.element_bytes().into(), |axis| self.strides[axis])
    }

    /// Returns the global address of the element at these coordinates.
    pub fn address_of(&self, coordinates: [i64; MAX_TENSOR_RANK]) -> u64 {
        let offset = |axis: usize| (coordinates[axis] as u64).wrapping_mul(self.stride(axis));
        (0..self.rank).map(offset).fold(self.address, u64::wrapping_add)
    }

    /// Returns one row of the tile whose first element is at `corner`.
    pub fn row(&self, corner: [i64; MAX_TENSOR_RANK], index: u32) -> TileRow {
        let (mut coordinates, mut rest, mut is_inside) = (corner, index, true);
        for (axis, at) in coordinates.iter_mut().enumerate().take(self.rank).skip(1) {
            *at += i64::from(rest % self.side(axis) * self.steps[axis]);
            is_inside &= (0..self.sizes[axis] as i64).contains(at);
            rest /= self.side(axis);
        }
        let count_before = |end: i64| (end - corner[0]).clamp(0, self.tile[0].into()) as u32;
        let inside = count_before(0)..count_before(self.sizes[0] as i64);
        let inside = if is_inside { inside } else { 0..0 };
        TileRow { offset: index * self.pitch(), coordinates, inside }
    }
}

impl TileRow {
    /// Returns the tensor's coordinates of one of the row's elements.
    pub fn element(&self, index: u32) -> [i64; MAX_TENSOR_RANK] {
        let mut coordinates = self.coordinates;
        coordinates[0] += i64::from(index);
        coordinates
    }
}
