//! The memory in which guards leave the hits of traces, and the host's side of it.
//!
//! Its first word is a counter. A warp adds its record's size to that, and the old value is the
//! record's place. A record is a row of cells, each with a mark and a word for each lane. The first
//! cell says whose record it is, and its mark is written last.
//!
//! A stop can catch a warp in mid-record, so the counter cannot simply be set back. Instead, the
//! cells of two halves alternate, and a half is used again only when all of it has been read.

use std::sync::atomic::{AtomicU32, Ordering};

pub const BUFFER_BYTES: usize = 64 << 20;
/// The most words that a thread can record at once.
pub const MAX_WORDS: usize = 32;

pub(crate) const FIRST_CELL: u32 = 128;
/// From a cell's mark to its words. The GPU writes in sectors of this size.
pub(crate) const WORDS: u32 = 32;
const CELL: u32 = WORDS + 4 * 32;
pub(crate) const STRIDE: u32 = 2 * CELL;
/// A warp whose place is not below this comes to the breakpoint.
pub(crate) const LIMIT: u32 = BUFFER_BYTES as u32 - FIRST_CELL - (MAX_WORDS as u32 + 1) * STRIDE;
/// So does the one whose record covers this, which is then void. The others go on until the GPU has
/// stopped, since the host is slow to judge them.
pub(crate) const ALARM: u32 = LIMIT / 4 * 3;
/// While the GPU runs, the host takes only so many records at a time, and so can be interrupted.
const MAX_TAKEN: usize = 1 << 14;
const READ: u32 = 1 << 31;

pub(crate) fn mark(tag: u16, cells: u32) -> u32 {
    u32::from(tag) << 8 | cells
}

fn size_in(mark: u32) -> u32 {
    (mark & 0xff).clamp(1, MAX_WORDS as u32 + 1) * STRIDE
}

/// One warp's visit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// As in its [`TraceOutput`](crate::TraceOutput).
    pub tag: u16,
    /// A bit for each lane in which the test holds.
    pub lanes: u32,
    pub block: [u32; 3],
    /// One thread of the warp.
    pub thread: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    /// Each recorded word, by lane.
    pub words: Vec<[u32; 32]>,
}

/// The places from the first unread record to the end of those that have been given out.
type Unread = std::ops::Range<u32>;

/// Each method takes the buffer, which starts as zeros.
#[derive(Debug)]
pub struct BufferReader {
    /// Where the half that is being filled starts: 0 or [`CELL`].
    start: u32,
    next: u32,
    earlier: Unread,
}

impl Default for BufferReader {
    fn default() -> Self {
        Self { start: 0, next: 0, earlier: CELL..CELL }
    }
}

fn word(buffer: &[AtomicU32], place: u32) -> &AtomicU32 {
    &buffer[((FIRST_CELL + place) / 4) as usize]
}

impl BufferReader {
    fn current(&self, buffer: &[AtomicU32]) -> Unread {
        self.next..buffer[0].load(Ordering::Acquire).min(LIMIT)
    }

    pub fn has_news(&self, buffer: &[AtomicU32]) -> bool {
        let first = [self.earlier.clone(), self.current(buffer)].into_iter().flatten().next();
        first.is_some_and(|place| word(buffer, place).load(Ordering::Acquire) != 0)
    }

    /// The records that are whole, once each. While the GPU runs, it gives none that follows an
    /// unfinished one, so each thread's stay in order.
    pub fn take(&mut self, buffer: &[AtomicU32], is_running: bool) -> Vec<Record> {
        let mut records = Vec::new();
        self.earlier.start = scan(buffer, self.earlier.clone(), is_running, &mut records);
        if self.earlier.is_empty() || !is_running {
            self.next = scan(buffer, self.current(buffer), is_running, &mut records);
        }
        records
    }

    /// Turns to the other half if this one is nearly full. The GPU must stand still.
    pub fn make_room(&mut self, buffer: &[AtomicU32]) {
        let current = self.current(buffer);
        let mut counter = current.end;
        if counter > ALARM && self.earlier.is_empty() {
            counter = CELL - self.start;
            for place in (counter..LIMIT).step_by(STRIDE as usize) {
                word(buffer, place).store(0, Ordering::Relaxed);
            }
            *self = Self { start: counter, next: counter, earlier: current };
        }
        buffer[0].store(counter, Ordering::Release);
    }
}

/// Gives the place of the first record that it has not read.
fn scan(buffer: &[AtomicU32], unread: Unread, is_running: bool, records: &mut Vec<Record>) -> u32 {
    let (mut place, mut unfinished) = (unread.start, None);
    while place < unread.end
        && !(is_running && (unfinished.is_some() || records.len() >= MAX_TAKEN))
    {
        let mark = word(buffer, place).load(Ordering::Acquire);
        let end = place + size_in(mark);
        if mark == 0 {
            unfinished.get_or_insert(place);
        } else if mark & READ == 0 {
            word(buffer, place).store(mark | READ, Ordering::Relaxed);
            records.extend((!(place..end).contains(&ALARM)).then(|| read(buffer, place, mark)));
        }
        place = end;
    }
    unfinished.unwrap_or(place)
}

fn read(buffer: &[AtomicU32], place: u32, mark: u32) -> Record {
    let cell = |place: u32| -> [u32; 32] {
        std::array::from_fn(|lane| {
            word(buffer, place + WORDS + 4 * lane as u32).load(Ordering::Relaxed)
        })
    };
    let head = cell(place);
    let [block, thread, block_size, grid_size] =
        [1, 4, 7, 10].map(|at| [head[at], head[at + 1], head[at + 2]]);
    let words = (place..place + size_in(mark)).step_by(STRIDE as usize).skip(1).map(cell).collect();
    Record { tag: (mark >> 8) as u16, lanes: head[0], block, thread, block_size, grid_size, words }
}
