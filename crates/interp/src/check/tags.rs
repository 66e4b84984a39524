//! What is remembered of a value as it moves through registers, shared and local memory.

use super::happens_before::FlagRead;
use super::log::{Moment, Site};
use super::{LaneAbsence, MathOperation};
use crate::machine::{LANES, Touch, lanes};
use rustc_hash::FxHashMap;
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

#[derive(Default)]
pub(super) struct BlockTags {
    pub warps: Vec<WarpTags>,
    pub shared: Vec<Tag>,
}

impl BlockTags {
    /// Returns the tag of each byte of a space. Global memory keeps none.
    pub fn memory(&self, space: Space, warp: usize, lane: usize) -> &[Tag] {
        match space {
            Space::Shared => &self.shared,
            Space::Local => &self.warps[warp].local[lane],
            _ => &[],
        }
    }

    pub fn fill(&mut self, warp: usize, touch: &Touch, tag: Tag) {
        let memory = match touch.space {
            Space::Shared => &mut self.shared,
            Space::Local => &mut self.warps[warp].local[touch.lane],
            _ => return,
        };
        let all = memory.get_mut(touch.bytes()).unwrap_or_default();
        let Tag::Partial(cause, mask) = tag else { return all.fill(tag) };
        for (at, byte) in (0..).zip(all) {
            *byte = if mask.unbounded_shr(at) & 1 == 1 { Tag::Padding(cause) } else { Tag::None };
        }
    }
}
