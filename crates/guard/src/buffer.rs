//! The buffer in which guards record the hits of traces, and the host's reader of it.
//!
//! The first word is a counter. A warp adds its record's size to that, and the old value is the
//! record's position. A record is a row of cells, each with a mark and a word for each lane. The
//! first cell says whose record it is, and its mark is written last.
//!
//! A stop can catch a warp in mid-record, so the counter cannot simply be set back. Instead, the
//! cells of two halves alternate, and a half is used again only when all of it has been read.

use std::sync::atomic::{AtomicU32, Ordering};

pub const BUFFER_BYTES: usize = 64 << 20;
/// The most words that a thread can record at once.
pub const MAX_WORDS: usize = 32;

pub(crate) const FIRST_CELL: u32 = 128;
/// The distance from a cell's mark to its words. The GPU writes in sectors of this size.
pub(crate) const WORDS: u32 = 32;
const CELL: u32 = WORDS + 4 * 32;
pub(crate) const STRIDE: u32 = 2 * CELL;
/// The position from which a warp writes no record, and comes to the breakpoint instead.
pub(crate) const LIMIT: u32 = BUFFER_BYTES as u32 - FIRST_CELL - (MAX_WORDS as u32 + 1) * STRIDE;
/// The warp whose record covers this position comes to the breakpoint, and its record is void.
/// Other warps go on recording until the GPU has stopped, since the host handles hits slowly.
pub(crate) const ALARM: u32 = LIMIT / 4 * 3;
/// The most records taken at a time while the GPU runs, so that the host can be interrupted.
const MAX_TAKEN: usize = 1 << 14;
const READ: u32 = 1 << 31;

pub(crate) fn mark(tag: u16, cells: u32) -> u32 {
    u32::from(tag) << 8 | cells
}

fn size_in(mark: u32) -> u32 {
    (mark & 0xff).clamp(1, MAX_WORDS as u32 + 1) * STRIDE
}

/// One warp's hit of a trace.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// The [tag](crate::TraceOutput::tag) of the guard that wrote this record.
    pub tag: u16,
    /// A bit for each lane in which the filter passed.
    pub lanes: u32,
    pub block: [u32; 3],
    /// The index of one thread of the warp.
    pub thread: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    /// Each recorded word, by lane.
    pub words: Vec<[u32; 32]>,
}

/// The positions from the first unread record to the end of the last reserved one.
type Unread = std::ops::Range<u32>;

/// Reads records out of a trace buffer, which must start as zeros.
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

    /// Takes the complete records that have not been read. While the GPU runs, it stops at the
    /// first unfinished one, so that each thread's records stay in order.
    pub fn take(&mut self, buffer: &[AtomicU32], is_running: bool) -> Vec<Record> {
        let mut records = Vec::new();
        self.earlier.start = scan(buffer, self.earlier.clone(), is_running, &mut records);
        if self.earlier.is_empty() || !is_running {
            self.next = scan(buffer, self.current(buffer), is_running, &mut records);
        }
        records
    }

    /// Switches to the buffer's other half if this one is nearly full. The GPU must be stopped.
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

/// Reads the complete records in `unread`, and returns the position of the first that is left.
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
