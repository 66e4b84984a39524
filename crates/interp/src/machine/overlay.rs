//! The layer over global memory that holds the plane of unset bits and a rerun's stores.

use super::memory::{PAGE_BYTES, Page, parts};
use super::{DeviceMemory, Plane};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
struct Changed {
    values: Page,
    unset: Page,
    /// Which bytes of `values` are valid. The memory below shows through the others.
    has_value: [bool; PAGE_BYTES],
    has_unset: [bool; PAGE_BYTES],
}

#[derive(Clone, Default)]
pub(crate) struct Overlay {
    pages: Arc<FxHashMap<usize, Arc<Changed>>>,
    pub device: Option<DeviceMemory>,
    /// Whether a warp has been abandoned, and so may have overwritten what others stored.
    pub is_poisoned: bool,
}

impl Overlay {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pages, &other.pages)
    }

    /// Overwrites `into` with the overlay's bytes at `address`, where it has any.
    pub fn apply(&self, address: u64, plane: Plane, into: &mut [u8]) {
        for (number, range, part) in parts(address as usize, into.len()) {
            let Some(page) = self.pages.get(&number) else { continue };
            for (byte, at) in into[part].iter_mut().zip(range) {
                match plane {
                    Plane::Values if page.has_value[at] => *byte = page.values[at],
                    Plane::Unset if page.has_unset[at] => {
                        *byte = if self.is_poisoned { 0xff } else { page.unset[at] };
                    }
                    _ => {}
                }
            }
        }
    }

    /// Reads the GPU's memory, as the run has changed it.
    pub fn read(&self, address: u64, plane: Plane, into: &mut [u8]) {
        let Some(DeviceMemory { pages, maybe_overwritten, .. }) = &self.device else { return };
        for (number, range, part) in parts(address as usize, into.len()) {
            let part = &mut into[part];
            match (pages.get(number as u64, None), plane) {
                (Some(page), Plane::Values) => part.copy_from_slice(&page[range]),
                (None, Plane::Unset) => part.fill(0xff),
                _ => part.fill(0),
            }
        }
        if plane == Plane::Unset {
            for range in maybe_overwritten.within(address..address + into.len() as u64) {
                into[(range.start - address) as usize..(range.end - address) as usize].fill(0xff);
            }
        }
        self.apply(address, plane, into);
    }

    pub fn write(&mut self, address: u64, plane: Plane, bytes: &[u8]) {
        for (number, range, part) in parts(address as usize, bytes.len()) {
            let part = &bytes[part];
            let is_plain = self.device.is_none() && part.iter().all(|byte| *byte == 0);
            if is_plain && !self.pages.contains_key(&number) {
                continue;
            }
            let (blank, none) = ([0; PAGE_BYTES], [false; PAGE_BYTES]);
            let new = || Changed { values: blank, unset: blank, has_value: none, has_unset: none };
            let page = Arc::make_mut(&mut self.pages).entry(number).or_insert_with(|| new().into());
            let page = Arc::make_mut(page);
            let (plane, has) = match plane {
                Plane::Values => (&mut page.values, &mut page.has_value),
                Plane::Unset => (&mut page.unset, &mut page.has_unset),
            };
            plane[range.clone()].copy_from_slice(part);
            has[range].fill(true);
        }
    }

    /// Returns the addresses that a rerun has stored to, in no order.
    pub fn stored(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.pages.iter().flat_map(|(number, page)| {
            let runs = page.has_value.chunk_by(|a, b| a == b);
            let placed = runs.scan((number * PAGE_BYTES) as u64, |next, run| {
                let start = std::mem::replace(next, *next + run.len() as u64);
                Some(run[0].then_some(start..*next))
            });
            placed.flatten()
        })
    }
}
