//! Arrays whose elements do not follow each other in memory: a column-major `mdspan`, or a window
//! of a matrix. Offsets in such an array count as if its rows were packed, so whatever reads an
//! ordinary array reads this one too.

use crate::Frame;
use crate::value::{Loaded, Storage, Value};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_report::NoValue;
use warpdbg_source::types::Type;

/// The most bytes that are read at once, gaps included, in place of one read for each element.
const MAX_COVERING_BYTES: u64 = 256 << 20;

/// One dimension of an array in memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Axis {
    pub length: u64,
    /// The distance in bytes from one index to the next.
    pub stride: u64,
}

/// The place of each element of an array.
#[derive(Debug)]
pub struct StridedArray {
    space: Space,
    address: u64,
    pub element_size: u64,
    /// The dimensions, outermost first.
    axes: Vec<Axis>,
}

impl StridedArray {
    /// Returns the memory at an offset in the packed array.
    pub fn place_of(&self, offset: u64) -> (Space, u64) {
        let (mut index, mut address) = (offset / self.element_size, self.address);
        for Axis { length, stride } in self.axes.iter().rev() {
            address = address.wrapping_add((index % length).wrapping_mul(*stride));
            index /= length;
        }
        (self.space, address.wrapping_add(offset % self.element_size))
    }

    /// Lists the address and the size of each piece of these bytes of the packed array.
    fn pieces(&self, start: u64, size: u64) -> impl Iterator<Item = (u64, u64)> {
        let end = start.saturating_add(size);
        let next =
            move |at: u64| end.min((at - at % self.element_size).saturating_add(self.element_size));
        let starts = std::iter::successors(Some(start), move |&at| Some(next(at)));
        starts.take_while(move |&at| at < end).map(move |at| (self.place_of(at).1, next(at) - at))
    }
}

impl Value {
    /// Returns the array that starts with this element. Returns `None` if the element is not in
    /// memory, or if no memory could hold the array.
    pub(crate) fn spread_over(&self, axes: Vec<Axis>) -> Option<Self> {
        let (mut ty, mut is_packed) = (self.ty.clone(), true);
        for axis in axes.iter().rev() {
            is_packed &= axis.stride == ty.size || axis.length == 1;
            ty.size.checked_mul(axis.length)?;
            ty = Type::array_of(ty, Some(axis.length));
        }
        let storage = match self.storage {
            Storage::Memory(space, address) if !is_packed && ty.size > 0 => {
                let array = StridedArray { space, address, element_size: self.ty.size, axes };
                Storage::Strided(Arc::new(array), 0)
            }
            Storage::Memory(..) | Storage::Missing(_) => self.storage.clone(),
            _ => return None,
        };
        Some(Self { ty, storage, ..self.clone() })
    }
}

impl Frame<'_> {
    /// Appends `size` bytes of a strided array, from `start` on.
    pub(crate) fn load_strided(
        &self,
        array: &StridedArray,
        start: u64,
        size: u64,
        into: &mut Loaded,
    ) -> Result<(), NoValue> {
        let load = |address, size| {
            let bytes = Type::array_of(Type::integer(1, false), Some(size));
            self.load(&Value::new(bytes, Storage::Memory(array.space, address)))
        };
        let widen = |(low, high): (u64, u64), (address, size): (u64, u64)| {
            (low.min(address), high.max(address.saturating_add(size)))
        };
        let (low, high) = array.pieces(start, size).fold((u64::MAX, 0), widen);
        // The gaps may be unassigned or unreadable, which says nothing of the elements.
        let covering = (low < high && high < u64::MAX && high - low <= MAX_COVERING_BYTES)
            .then(|| load(low, high - low).ok().filter(|all| all.doubt.is_none()))
            .flatten();
        for (address, size) in array.pieces(start, size) {
            if let Some(all) = &covering {
                into.bytes.extend(&all.bytes[(address - low) as usize..][..size as usize]);
            } else {
                let piece = load(address, size)?;
                into.bytes.extend(piece.bytes);
                into.doubt |= piece.doubt;
            }
        }
        Ok(())
    }
}
