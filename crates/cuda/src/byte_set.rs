//! Sets of addresses, exact to the byte, that stay small for scattered and for whole pages alike.

use std::collections::BTreeMap;
use std::ops::Range;

const WORDS: usize = ByteSet::PAGE_BYTES as usize / 64;

/// One bit for each byte of a page.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageMask(Option<Box<[u64; WORDS]>>);

impl PageMask {
    const FULL: Self = Self(None);

    fn words(&self) -> &[u64; WORDS] {
        self.0.as_deref().unwrap_or(&[u64::MAX; WORDS])
    }

    fn words_mut(&mut self) -> &mut [u64; WORDS] {
        self.0.get_or_insert_with(|| Box::new([u64::MAX; WORDS]))
    }

    fn empty() -> Self {
        Self(Some(Box::new([0; WORDS])))
    }

    /// Returns the index of each word that covers some of these offsets, with the bits that do.
    fn bits(offsets: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
        (offsets.start / 64..offsets.end.div_ceil(64)).map(move |word| {
            let (low, high) = (offsets.start.saturating_sub(word * 64), offsets.end - word * 64);
            (word as usize, !u64::MAX.unbounded_shl(high as u32) & u64::MAX << low)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.words().iter().all(|word| *word == 0)
    }

    /// Returns whether this mask has every one of these offsets.
    pub fn covers(&self, offsets: Range<u64>) -> bool {
        Self::bits(offsets).all(|(word, bits)| self.words()[word] & bits == bits)
    }

    /// Returns the offsets that both masks have, in order.
    pub fn common<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u64> + 'a {
        let words = self.words().iter().zip(other.words()).map(|(a, b)| a & b);
        let words = (0..).zip(words).filter(|(_, bits)| *bits != 0);
        words.flat_map(|(word, bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| word * 64 + bit)
        })
    }

    pub fn add(&mut self, other: &Self) {
        self.words_mut().iter_mut().zip(other.words()).for_each(|(word, more)| *word |= more);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.words_mut().iter_mut().zip(other.words()).for_each(|(word, gone)| *word &= !gone);
    }
}

/// A set of addresses, kept as a mask for each page that has any.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ByteSet(BTreeMap<u64, PageMask>);

/// Splits addresses by page. Returns each page's number, and the offsets within it.
fn by_page(addresses: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
    const PAGE: u64 = ByteSet::PAGE_BYTES;
    let end = if addresses.is_empty() { 0 } else { addresses.end.div_ceil(PAGE) };
    (addresses.start / PAGE..end).map(move |page| {
        (page, addresses.start.saturating_sub(page * PAGE)..PAGE.min(addresses.end - page * PAGE))
    })
}

impl ByteSet {
    pub const PAGE_BYTES: u64 = 4096;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the number and the mask of each page that has any of the addresses.
    pub fn pages(&self) -> impl Iterator<Item = (u64, &PageMask)> {
        self.0.iter().map(|(page, mask)| (*page, mask))
    }

    pub fn insert(&mut self, addresses: Range<u64>) {
        for (page, offsets) in by_page(addresses) {
            if offsets == (0..Self::PAGE_BYTES) {
                self.0.insert(page, PageMask::FULL);
            } else {
                let words = self.0.entry(page).or_insert_with(PageMask::empty).words_mut();
                PageMask::bits(offsets).for_each(|(word, bits)| words[word] |= bits);
            }
        }
    }

    pub fn remove(&mut self, addresses: Range<u64>) {
        for (page, offsets) in by_page(addresses) {
            let Some(mask) = self.0.get_mut(&page) else { continue };
            let words = mask.words_mut();
            PageMask::bits(offsets).for_each(|(word, bits)| words[word] &= !bits);
            if mask.is_empty() {
                self.0.remove(&page);
            }
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (page, gone) in other.pages() {
            let Some(mask) = self.0.get_mut(&page) else { continue };
            mask.subtract(gone);
            if mask.is_empty() {
                self.0.remove(&page);
            }
        }
    }

    /// Returns whether the set has every one of these addresses.
    pub fn covers(&self, addresses: Range<u64>) -> bool {
        by_page(addresses).all(|(page, part)| self.0.get(&page).is_some_and(|it| it.covers(part)))
    }

    /// Returns whether the set has any address in a page that holds one of these.
    pub fn has_page_of(&self, addresses: Range<u64>) -> bool {
        let pages = addresses.start / Self::PAGE_BYTES..addresses.end.div_ceil(Self::PAGE_BYTES);
        !addresses.is_empty() && self.0.range(pages).next().is_some()
    }

    /// Returns the runs of the set's addresses that lie within `addresses`, in order.
    pub fn runs(&self, addresses: Range<u64>) -> Vec<Range<u64>> {
        let mut runs = Vec::<Range<u64>>::new();
        let mut add = |run: Range<u64>| {
            let run = run.start.max(addresses.start)..run.end.min(addresses.end);
            match runs.last_mut() {
                _ if run.is_empty() => {}
                Some(last) if last.end == run.start => last.end = run.end,
                _ => runs.push(run),
            }
        };
        let pages = addresses.start / Self::PAGE_BYTES..=addresses.end / Self::PAGE_BYTES;
        for (page, mask) in self.0.range(pages) {
            let base = page * Self::PAGE_BYTES;
            match mask.covers(0..Self::PAGE_BYTES) {
                true => add(base..base + Self::PAGE_BYTES),
                false => mask.common(mask).for_each(|at| add(base + at..base + at + 1)),
            }
        }
        runs
    }
}

impl FromIterator<Range<u64>> for ByteSet {
    fn from_iter<T: IntoIterator<Item = Range<u64>>>(ranges: T) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}

/// How some work uses global memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Usage {
    pub is_write: bool,
    /// Whether the access is atomic or volatile, and so meant to meet others of its kind.
    pub is_atomic: bool,
    /// Whether it is meant to meet the host's accesses too: volatile, or an atomic of system scope.
    pub is_system_wide: bool,
}

impl Usage {
    pub const READ: Self = Self { is_write: false, is_atomic: false, is_system_wide: false };
    pub const WRITE: Self = Self { is_write: true, ..Self::READ };

    /// Returns whether two uses of one byte race, unless something orders them.
    pub fn conflicts_with(self, other: Self) -> bool {
        (self.is_write || other.is_write) && !(self.is_atomic && other.is_atomic)
    }
}

#[cfg(test)]
mod tests {
    use super::ByteSet;

    #[test]
    fn it_agrees_with_an_array_of_flags() {
        let (mut set, mut flags, mut seed) = (ByteSet::default(), [false; 20_000], 1_u64);
        let mut below = |limit: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % limit
        };
        for round in 0..400 {
            let start = below(10_000);
            let range = start..start + below(if round % 4 == 0 { 10_000 } else { 100 });
            let indices = range.start as usize..range.end as usize;
            assert_eq!(set.covers(range.clone()), flags[indices.clone()].iter().all(|it| *it));
            let listed = Vec::from_iter(set.runs(range.clone()).into_iter().flatten());
            assert_eq!(listed, Vec::from_iter(range.clone().filter(|at| flags[*at as usize])));
            match round % 3 {
                0 => set.insert(range),
                1 => set.remove(range),
                _ => set.subtract(&ByteSet::from_iter([range])),
            }
            flags[indices].fill(round % 3 == 0);
        }
    }
}
