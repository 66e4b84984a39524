//! Shared and local memory.

use super::{LANES, Plane};
use std::ops::Range;

#[derive(Debug, Clone, Default)]
pub(crate) struct Planes {
    pub values: Vec<u8>,
    /// The plane of unset bits. It is empty unless assignment is tracked.
    pub unset: Vec<u8>,
    /// Whether the contents are unknown, because a warp that could write them was abandoned.
    pub is_poisoned: bool,
}

impl Planes {
    pub fn new(size: usize, is_tracked: bool) -> Self {
        let unset = vec![0xff; if is_tracked { size } else { 0 }];
        Self { values: vec![0; size], unset, is_poisoned: false }
    }

    pub fn poison(&mut self) {
        self.unset.fill(0xff);
        self.is_poisoned = true;
    }

    pub fn get(&self, plane: Plane) -> &[u8] {
        if plane == Plane::Values { &self.values } else { &self.unset }
    }

    pub fn get_mut(&mut self, plane: Plane) -> &mut [u8] {
        if plane == Plane::Values { &mut self.values } else { &mut self.unset }
    }

    pub fn mark(&mut self, bytes: Range<usize>, is_set: bool) {
        if let Some(unset) = self.unset.get_mut(bytes) {
            unset.fill(if is_set { 0 } else { 0xff });
        }
    }

    pub fn copy(&mut self, from: Range<usize>, to: usize) {
        for plane in [&mut self.values, &mut self.unset] {
            if !plane.is_empty() {
                plane.copy_within(from.clone(), to);
            }
        }
    }
}

/// The local memory of a warp: one stack after another, each growing upwards.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stacks {
    pub bytes: Planes,
    pub stride: usize,
}

impl Stacks {
    /// The lowest valid local address, so that a null pointer faults.
    pub const START: u32 = 16;

    pub fn reserve(&mut self, size: usize, is_tracked: bool) {
        if size <= self.stride {
            return;
        }
        let stride = size.max(2 * self.stride).next_multiple_of(16);
        let mut grown = Planes::new(stride * LANES, is_tracked);
        for plane in [Plane::Values, Plane::Unset] {
            let old = self.bytes.get(plane).chunks(self.stride.max(1));
            for (new, old) in grown.get_mut(plane).chunks_mut(stride).zip(old) {
                new[..old.len()].copy_from_slice(old);
            }
        }
        *self = Self { bytes: grown, stride };
    }

    /// Returns where these local addresses of a lane lie in [`Self::bytes`].
    pub fn of(&self, lane: usize, addresses: Range<u32>) -> Range<usize> {
        lane * self.stride + addresses.start as usize..lane * self.stride + addresses.end as usize
    }
}
