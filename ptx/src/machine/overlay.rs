//! What global memory needs beside its buffers: the plane of unset bits, and a rerun's own stores.

use super::memory::{PAGE_BYTES, Page, parts};
use super::{Foreign, Plane};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
struct Changed {
    values: Page,
    unset: Page,
    /// Where neither is, the bytes below show through.
    has_value: [bool; PAGE_BYTES],
    has_unset: [bool; PAGE_BYTES],
}

#[derive(Clone, Default)]
pub(crate) struct Overlay {
    pages: Arc<FxHashMap<usize, Arc<Changed>>>,
    pub foreign: Option<Foreign>,
    /// A warp has been given up, and may have stored over what others did.
    pub is_spoiled: bool,
}

impl Overlay {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pages, &other.pages)
    }

    /// Puts the changes on top of `into`.
    pub fn apply(&self, address: u64, plane: Plane, mut into: &mut [u8]) {
        for (number, range) in parts(address as usize, into.len()) {
            let (part, rest) = into.split_at_mut(range.len());
            into = rest;
            let Some(page) = self.pages.get(&number) else { continue };
            for (byte, at) in part.iter_mut().zip(range) {
                match plane {
                    Plane::Values if page.has_value[at] => *byte = page.values[at],
                    Plane::Unset if page.has_unset[at] => {
                        *byte = if self.is_spoiled { 0xff } else { page.unset[at] };
                    }
                    _ => {}
                }
            }
        }
    }

    /// Of the GPU's memory, as the run has changed it.
    pub fn read(&self, address: u64, plane: Plane, into: &mut [u8]) {
        let Some(Foreign { pages, doubted, .. }) = &self.foreign else { return };
        let mut rest = &mut *into;
        for (number, range) in parts(address as usize, rest.len()) {
            let (part, later) = rest.split_at_mut(range.len());
            match (pages.get(number as u64, None), plane) {
                (Some(page), Plane::Values) => part.copy_from_slice(&page[range]),
                (None, Plane::Unset) => part.fill(0xff),
                _ => part.fill(0),
            }
            rest = later;
        }
        if plane == Plane::Unset {
            for range in doubted.within(address..address + into.len() as u64) {
                into[(range.start - address) as usize..(range.end - address) as usize].fill(0xff);
            }
        }
        self.apply(address, plane, into);
    }

    pub fn write(&mut self, address: u64, plane: Plane, mut bytes: &[u8]) {
        for (number, range) in parts(address as usize, bytes.len()) {
            let (part, rest) = bytes.split_at(range.len());
            bytes = rest;
            let is_plain = self.foreign.is_none() && part.iter().all(|byte| *byte == 0);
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

    /// The addresses that a rerun has stored to, in no order.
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
