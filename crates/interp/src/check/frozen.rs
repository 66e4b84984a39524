//! A compact form for the pages of [shadow memory](super::shadow) that are not in use.
//!
//! Neighbouring cells are mostly used by neighbouring lanes in one statement, and the next 32 by the
//! next warp in the same way. Each record is therefore predicted from the ones before it, and only
//! those that differ from their prediction are stored. Nothing is lost, but a page that threads have
//! used at random takes as much room as before.

use super::log::Site;
use super::shadow::{AccessRecord, PAGE_BYTES, Page};

/// The distance in cells at which the step from one record to the next tends to repeat.
const PERIOD: usize = 32;

type Words = [u32; 4];

/// A record that differs from its prediction.
struct Exception {
    slot: u16,
    cell: u16,
    words: Words,
}

/// The accesses to one page, compressed.
pub(super) struct FrozenPage {
    shift: u8,
    thaws: u8,
    /// The records that could not be predicted, by slot and then by cell.
    exceptions: Box<[Exception]>,
    /// The offsets at which the bytes change between unwritten and written.
    written_edges: Box<[u16]>,
}

#[inline]
fn words(record: &AccessRecord) -> Words {
    [record.time, record.block, record.site.0, record.details]
}

#[inline]
fn record([time, block, site, details]: Words) -> AccessRecord {
    AccessRecord { time, block, site: Site(site), details }
}

/// Predicts the next record: the last one, plus the step that was made a period earlier. Within
/// the first period, that is the step before the last.
#[inline]
fn predict(earlier: &[AccessRecord]) -> Words {
    let count = earlier.len();
    let from = match count {
        ..3 => return earlier.last().map(words).unwrap_or_default(),
        3..=PERIOD => count - 3,
        _ => count - PERIOD - 1,
    };
    let [last, from, to] = [count - 1, from, from + 1].map(|cell| words(&earlier[cell]));
    std::array::from_fn(|at| last[at].wrapping_add(to[at]).wrapping_sub(from[at]))
}

impl FrozenPage {
    /// Compresses a page, which must have no displaced accesses.
    pub fn of(page: &Page) -> Self {
        let mut exceptions = Vec::new();
        for (slot, records) in (0..).zip(&page.slots) {
            for (cell, words) in records.iter().map(words).enumerate() {
                if words != predict(&records[..cell]) {
                    exceptions.push(Exception { slot, cell: cell as u16, words });
                }
            }
        }
        let mut is_written = false;
        let is_edge =
            |cell: &usize| std::mem::replace(&mut is_written, page.is_written(*cell)) != is_written;
        let edges = page.cells(0..PAGE_BYTES as usize).filter(is_edge);
        Self {
            shift: page.shift as u8,
            thaws: page.thaws,
            exceptions: exceptions.into(),
            written_edges: edges.map(|cell| (cell << page.shift) as u16).collect(),
        }
    }

    pub fn thaw(&self) -> Page {
        let mut page = Page::new(self.shift.into(), self.thaws.saturating_add(1));
        for exceptions in self.exceptions.chunk_by(|a, b| a.slot == b.slot) {
            let (cells, mut pending) =
                (PAGE_BYTES as usize >> self.shift, exceptions.iter().peekable());
            let records = &mut page.slots[usize::from(exceptions[0].slot)];
            records.reserve_exact(cells);
            for cell in 0..cells {
                let exception = pending.next_if(|exception| usize::from(exception.cell) == cell);
                records.push(record(exception.map_or_else(|| predict(records), |it| it.words)));
            }
        }
        page
    }

    /// Returns whether any thread has written the byte at an offset in the page.
    pub fn is_written(&self, offset: usize) -> bool {
        self.written_edges.partition_point(|edge| usize::from(*edge) <= offset) % 2 == 1
    }

    /// Returns about how much memory the page takes.
    pub fn bytes(&self) -> usize {
        2 * size_of::<Self>() + size_of_val(&*self.exceptions) + size_of_val(&*self.written_edges)
    }
}

#[cfg(test)]
mod tests {
    use super::super::shadow::{READS, WRITE};
    use super::*;

    #[test]
    fn a_page_thaws_to_what_was_frozen() {
        let mut random = fastrand::Rng::with_seed(1);
        for shift in 0..5 {
            let (mut page, mut is_written) = (Page::new(shift, 0), [false; PAGE_BYTES as usize]);
            for _ in 0..100 {
                let (slot, cell) = (random.usize(..5), random.usize(..1024 >> shift));
                page.set(slot, cell, record([(); 4].map(|()| random.u32(1..))));
                if !READS.contains(&slot) {
                    is_written[cell << shift..(cell + 1) << shift].fill(true);
                }
            }
            let frozen = FrozenPage::of(&page);
            assert_eq!(frozen.thaw().slots, page.slots);
            assert_eq!(std::array::from_fn(|offset| frozen.is_written(offset)), is_written);
        }
    }

    #[test]
    fn a_page_that_warps_have_written_in_turn_takes_less_room_than_its_data() {
        let mut page = Page::new(2, 0);
        (0..256).for_each(|cell| {
            page.set(WRITE, cell as usize, record([9 + cell / 32 * 14, 5, 3, cell]))
        });
        assert!(FrozenPage::of(&page).bytes() < PAGE_BYTES as usize / 4);
    }
}
