//! What is remembered of a value as it moves through registers, shared and local memory.

use super::happens_before::FlagRead;
use super::log::{Moment, Site};
use super::{LaneAbsence, MathOperation, StatementCheck};
use crate::machine::{LANES, Touch, lanes};
use rustc_hash::FxHashMap;
use std::ops::Range;
use warpdbg_ptx::SHARED_START;
use warpdbg_ptx::syntax::Space;

/// The most causes that are kept. Beyond that, each site has one for all its threads.
const MAX_CAUSES: usize = 1 << 20;

/// What a check knows of a value. Each number is that of a [`Cause`], except for a pointer's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tag {
    #[default]
    None,
    Pointer(u32),
    /// The value was computed from pointers in a way that identifies no buffer.
    Mixed,
    /// The value was loaded with the bits of a NaN. It may be an integer all the same.
    MaybeNan(u32),
    NotFinite(u32),
    /// The value is unwritten, but it could be a struct's padding.
    Padding(u32),
    Unwritten(u32),
    /// Some of the value's bytes are unwritten: those whose bits are set in the mask.
    Partial(u32, u8),
    /// The value comes from an atomic's result, which orders nothing until the program acts on it.
    Ticket(u32),
    /// The value comes from something that has been reported, and is not reported again.
    Poison,
    /// Nothing has written this byte. Only memory has this tag.
    Blank,
}

#[derive(Clone)]
pub(super) struct Cause {
    pub moment: Moment,
    pub event: Event,
}

#[derive(Clone)]
pub(super) enum Event {
    /// A load, with the pointer that it went through.
    Load(Touch, Option<u32>),
    /// A register was read that nothing had assigned.
    Unassigned,
    /// A shuffle read this lane, which took no part.
    UndefinedLane(u32, LaneAbsence),
    /// An atomic, with its read of what had been released at its address by then.
    Update(Touch, Option<FlagRead>),
    /// Arithmetic made a NaN or an infinity. `after` is the cause of an infinite operand.
    Arithmetic {
        value: f64,
        operation: Option<MathOperation>,
        operands: Vec<f64>,
        in_library: bool,
        after: Option<u32>,
    },
}

#[derive(Default)]
pub(super) struct Causes {
    all: Vec<Cause>,
    shared: FxHashMap<Site, u32>,
}

impl Causes {
    pub fn is_full(&self) -> bool {
        self.all.len() >= MAX_CAUSES
    }

    pub fn add(&mut self, moment: Moment, event: Event) -> u32 {
        let (is_full, all) = (self.is_full(), &mut self.all);
        let push = || {
            all.push(Cause { moment, event });
            all.len() as u32 - 1
        };
        if is_full { *self.shared.entry(moment.site).or_insert_with(push) } else { push() }
    }

    pub fn get(&self, number: u32) -> &Cause {
        &self.all[number as usize]
    }
}

#[derive(Clone, Default)]
pub(super) struct WarpTags {
    /// By row, the lanes that have a tag.
    masks: Vec<u32>,
    /// By row, the tag that all those lanes share, if they do. `rows[row]` is then out of date.
    common: Vec<Option<Tag>>,
    rows: Vec<[Tag; LANES]>,
    /// By row, the lanes that have assigned it in this call.
    pub assigned: Vec<u32>,
    /// The tags of local memory, by lane and address.
    pub local: [Vec<Tag>; LANES],
}

impl WarpTags {
    #[inline]
    pub fn lanes(&self, row: usize) -> u32 {
        self.masks.get(row).copied().unwrap_or(0)
    }

    #[inline]
    pub fn get(&self, row: usize, lane: usize) -> Tag {
        self.common(row, 1 << lane).unwrap_or_else(|| self.rows[row][lane])
    }

    /// Returns the tag of all these lanes, if they are known to have the same.
    #[inline]
    pub fn common(&self, row: usize, active: u32) -> Option<Tag> {
        match self.lanes(row) & active {
            0 => Some(Tag::None),
            some => self.common[row].filter(|_| some == active),
        }
    }

    #[inline]
    pub fn clear(&mut self, row: usize, lanes: u32) {
        if let Some(mask) = self.masks.get_mut(row) {
            *mask &= !lanes;
        }
    }

    #[inline]
    pub fn set(&mut self, row: usize, lane: usize, tag: Tag) {
        self.fill(row, 1 << lane, tag);
    }

    #[inline]
    pub fn fill(&mut self, row: usize, active: u32, tag: Tag) {
        if tag == Tag::None {
            return self.clear(row, active);
        }
        if row >= self.rows.len() {
            self.masks.resize(row + 1, 0);
            self.common.resize(row + 1, None);
            self.rows.resize(row + 1, Default::default());
        }
        let (mask, common, tags) =
            (&mut self.masks[row], &mut self.common[row], &mut self.rows[row]);
        if *mask & !active == 0 {
            *common = Some(tag);
        } else if *common != Some(tag) {
            common.take().into_iter().for_each(|old| tags.fill(old));
            lanes(active).for_each(|lane| tags[lane] = tag);
        }
        *mask |= active;
    }
}

/// The tags of one block's shared memory.
pub(super) struct SharedTags {
    bytes: Vec<Tag>,
    /// A bit for each byte of shared memory, which is set if its tag is [`Tag::None`].
    is_plain: Vec<u64>,
}

/// Returns the index of each word of a bitmap that has some of these bits, with those bits.
#[inline]
fn bitmap_words(bits: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (bits.start / 64..bits.end.div_ceil(64)).map(move |word| {
        let (low, high) = (bits.start.saturating_sub(64 * word), bits.end - 64 * word);
        (word, u64::MAX << low & !u64::MAX.unbounded_shl(high as u32))
    })
}

impl SharedTags {
    /// Creates the tags of a block that has written nothing yet.
    pub fn new(shared_bytes: usize) -> Self {
        let (bytes, is_plain) =
            (vec![Tag::Blank; shared_bytes], vec![0; shared_bytes.div_ceil(64)]);
        let mut tags = Self { bytes, is_plain };
        // What lies before the first variable is the driver's.
        tags.fill(0..shared_bytes.min(SHARED_START as usize), Tag::None);
        tags
    }

    /// Returns whether some bytes of shared memory are all written, and have no tag.
    #[inline]
    fn are_plain(&self, bytes: Range<usize>) -> bool {
        bitmap_words(bytes)
            .all(|(word, bits)| self.is_plain.get(word).is_some_and(|all| all & bits == bits))
    }

    #[inline]
    fn fill(&mut self, bytes: Range<usize>, tag: Tag) {
        let Some(tags) = self.bytes.get_mut(bytes.clone()) else { return };
        tags.fill(tag);
        for (word, bits) in bitmap_words(bytes) {
            self.is_plain[word] =
                self.is_plain[word] & !bits | if tag == Tag::None { bits } else { 0 };
        }
    }
}

impl StatementCheck<'_> {
    /// Returns the tag of each byte of the memory that an access is to. Global memory keeps none.
    pub fn memory_tags(&self, touch: &Touch) -> &[Tag] {
        match touch.space {
            Space::Shared => &self.cluster.shared[usize::from(touch.member)].tags.bytes,
            Space::Local => &self.tags().local[touch.lane],
            _ => &[],
        }
    }

    /// Returns whether all the bytes of an access to shared or local memory are written, with no tag.
    #[inline]
    pub fn is_untagged(&self, touch: &Touch) -> bool {
        if touch.space == Space::Shared {
            return self.cluster.shared[usize::from(touch.member)].tags.are_plain(touch.bytes());
        }
        let tags = self.memory_tags(touch).get(touch.bytes());
        tags.is_some_and(|tags| tags.iter().all(|tag| matches!(tag, Tag::None)))
    }

    #[inline]
    pub fn fill_tags(&mut self, touch: &Touch, tag: Tag) {
        let mut fill = |bytes: Range<usize>, tag| match touch.space {
            Space::Shared => self.cluster.shared[usize::from(touch.member)].tags.fill(bytes, tag),
            Space::Local => {
                let local = &mut self.block.tags[self.step.first.warp()].local[touch.lane];
                local.get_mut(bytes).unwrap_or_default().fill(tag);
            }
            _ => {}
        };
        let Tag::Partial(cause, mask) = tag else { return fill(touch.bytes(), tag) };
        for (index, at) in (0..).zip(touch.bytes()) {
            fill(
                at..at + 1,
                if mask.unbounded_shr(index) & 1 == 1 { Tag::Padding(cause) } else { Tag::None },
            );
        }
    }
}
