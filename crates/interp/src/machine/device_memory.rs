//! The global memory of a stopped GPU. It is fetched a page at a time, and never written.

use super::memory::{PAGE_BYTES, Page};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

/// Reads bytes of a GPU's memory by address and size. It returns `None` if they are not there.
pub type PageReader<'a> = &'a dyn Fn(u64, usize) -> Option<Vec<u8>>;

/// The pages of a GPU's memory that have been requested. Runs of one launch share the cache.
#[derive(Default)]
pub struct PageCache(RwLock<FxHashMap<u64, Option<Arc<Page>>>>);

impl PageCache {
    pub const BYTES: u64 = PAGE_BYTES as u64;

    pub(crate) fn get(&self, number: u64, reader: Option<PageReader<'_>>) -> Option<Arc<Page>> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&number) {
            return known.clone();
        }
        let bytes = reader?(number * Self::BYTES, PAGE_BYTES);
        let page = bytes.and_then(|bytes| Some(Arc::new(bytes.try_into().ok()?)));
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(number, page.clone());
        page
    }

    /// Fetches the pages that hold these bytes, and returns whether all of them exist.
    pub fn fetch(&self, address: u64, size: u64, reader: Option<PageReader<'_>>) -> bool {
        let Some(end) = address.checked_add(size) else { return false };
        (address / Self::BYTES..end.div_ceil(Self::BYTES)).all(|n| self.get(n, reader).is_some())
    }

    /// Returns whether the page of an address has been requested and does not exist.
    pub fn is_absent(&self, address: u64) -> bool {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        matches!(all.get(&(address / Self::BYTES)), Some(None))
    }

    /// Returns the address and contents of each page that was fetched, in order.
    pub fn fetched(&self) -> Vec<(u64, Vec<u8>)> {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let held =
            all.iter().filter_map(|(n, page)| Some((n * Self::BYTES, page.as_ref()?.to_vec())));
        let mut held: Vec<_> = held.collect();
        held.sort_unstable();
        held
    }
}

/// A set of addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddressSet(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for AddressSet {
    fn from_iter<T: IntoIterator<Item = Range<u64>>>(ranges: T) -> Self {
        let mut all: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        all.sort_unstable_by_key(|range| range.start);
        all.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        Self(all)
    }
}

impl AddressSet {
    pub fn contains(&self, address: u64) -> bool {
        self.within(address..address.saturating_add(1)).next().is_some()
    }

    /// Returns the set as disjoint ranges, in order.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    /// Returns the parts of `range` that are in the set.
    pub(crate) fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|part| part.end <= range.start);
        let overlapping = self.0[first..].iter().take_while(move |part| part.start < range.end);
        overlapping.map(move |part| part.start.max(range.start)..part.end.min(range.end))
    }
}

/// The global memory of a stopped GPU, as a rerun sees it.
#[derive(Clone, Default)]
pub struct DeviceMemory {
    pub pages: Arc<PageCache>,
    /// The addresses that the launch may have overwritten since it read them.
    pub maybe_overwritten: Arc<AddressSet>,
    /// Whether a missing page means that the GPU has no memory there, and not that it was lost.
    pub is_complete: bool,
}
