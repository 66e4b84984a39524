//! The global memory of a stopped GPU. It is fetched a page at a time, and never written.

use super::memory::{PAGE_BYTES, Page};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

/// Gives these bytes of the GPU's memory, if it has any there.
pub type Supply<'a> = &'a dyn Fn(u64, usize) -> Option<Vec<u8>>;

/// The pages that have been asked for, by number. Runs of one launch share them.
#[derive(Default)]
pub struct Pages(RwLock<FxHashMap<u64, Option<Arc<Page>>>>);

impl Pages {
    pub const BYTES: u64 = PAGE_BYTES as u64;

    pub(crate) fn get(&self, number: u64, supply: Option<Supply<'_>>) -> Option<Arc<Page>> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&number) {
            return known.clone();
        }
        let bytes = supply?(number * Self::BYTES, PAGE_BYTES);
        let page = bytes.and_then(|bytes| Some(Arc::new(bytes.try_into().ok()?)));
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(number, page.clone());
        page
    }

    /// Whether all these bytes are there.
    pub fn fetch(&self, address: u64, size: u64, supply: Option<Supply<'_>>) -> bool {
        address.checked_add(size).is_some_and(|end| {
            (address / Self::BYTES..end.div_ceil(Self::BYTES))
                .all(|n| self.get(n, supply).is_some())
        })
    }

    /// It has been asked for, and is not there.
    pub fn is_absent(&self, address: u64) -> bool {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        matches!(all.get(&(address / Self::BYTES)), Some(None))
    }

    /// Those that hold memory, each with its address, in order.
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
pub struct Addresses(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Addresses {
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

impl Addresses {
    pub fn contains(&self, address: u64) -> bool {
        self.within(address..address.saturating_add(1)).next().is_some()
    }

    /// In order.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    /// The parts of `range` that are in the set.
    pub(crate) fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|own| own.end <= range.start);
        let overlapping = self.0[first..].iter().take_while(move |own| own.start < range.end);
        overlapping.map(move |own| own.start.max(range.start)..own.end.min(range.end))
    }
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Foreign {
    pub pages: Arc<Pages>,
    /// What the launch may have overwritten since it read it.
    pub doubted: Arc<Addresses>,
    /// Where there is no page, the GPU has no memory. Otherwise it may only not have been kept.
    pub is_complete: bool,
}
