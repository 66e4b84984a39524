//! What a checked kernel leaves behind.
//!
//! Each check that can fail has a [`Slot`] in the module's own memory, which keeps the lowest thread
//! that has failed it. Its three words start with the complement of that thread's number, so an
//! atomic maximum on each keeps them together. The rest is in the launch's results, where all zeros
//! mean that nothing has happened.

use crate::plan::Window;
use std::ops::Range;
use warpdbg_cuda::Usage;

/// The checked module's variable with the slots. A slot that is all ones takes no more reports.
pub const SLOTS_SYMBOL: &str = "warpdbg_slots";
pub const SLOT_BYTES: usize = 24;
/// The bits of a slot's word that are not the thread's.
pub(crate) const PAYLOAD_BITS: u32 = 28;
const RANK_BITS: u32 = 10;

/// The ways to use memory for which extents are kept apart.
pub const USAGES: [Usage; 3] =
    [Usage::READ, Usage::WRITE, Usage { is_atomic: true, ..Usage::WRITE }];
/// Blocks add to one of this many copies of a root's extents, so that they seldom wait for each other.
pub(crate) const EXTENT_COPIES: u64 = 32;
pub(crate) const EXTENT_BYTES: u64 = 32;
/// The offset of the count of written words, in a copy of a root's extents.
pub(crate) const WRITTEN_WORDS: u64 = 24;
/// The results start with a word that is 1 if any slot has changed, the digest of the kinds, and
/// the number of recorded launches.
pub(crate) const HEAD_BYTES: u64 = 32;
pub(crate) const CHILD_COUNT: u64 = 16;

/// What a thread has met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// An access was out of bounds or misaligned.
    BadAccess,
    /// An access was to no known allocation.
    UnknownMemory,
    Unset,
    /// Another block has used the same word, and not only as this one does.
    OtherBlock,
    /// Another thread of the block has.
    OtherThread,
    Nan,
    Infinity,
}

/// What the pointer of an access is held against.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// The root with this index.
    Root(usize),
    /// A variable whose size is known. A suspect's address is then an offset within that.
    Window(Window),
    /// An entry in the table, which a suspect names.
    Table,
}

/// One of the accesses that a check covers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// The statement's address in the kernel's layout.
    pub statement: u64,
    /// The distance of the access from the address that is reported.
    pub offset: u64,
    pub size: u64,
    pub alignment: u64,
    pub usage: Usage,
}

/// One test in the checked kernel. Neighbouring accesses through one pointer share a test.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    pub place: Place,
    /// There is at least one.
    pub members: Vec<Member>,
}

/// One way in which one check can fail.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    pub suspicion: Suspicion,
    pub check: Check,
}

/// The lowest thread that has failed a check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Suspect {
    pub block: u64,
    pub rank: u32,
    pub address: u64,
    /// For a bad access through the table, 1 more than the entry's index, or 0 for none. For
    /// [`Suspicion::OtherBlock`], that block's rank modulo [`crate::shadow::BLOCK_MODULUS`].
    pub detail: u32,
}

impl Suspect {
    /// Reads a slot. Returns `None` if it is empty, or takes no reports.
    pub fn decode(slot: &[u8; SLOT_BYTES]) -> Option<Self> {
        let word = |index: usize| u64::from_le_bytes(slot.as_chunks().0[index]);
        let payload = |index| word(index) & ((1 << PAYLOAD_BITS) - 1);
        let thread = !word(0) >> PAYLOAD_BITS;
        (word(0) != 0 && word(2) != u64::MAX).then(|| Self {
            block: thread >> RANK_BITS,
            rank: thread as u32 & ((1 << RANK_BITS) - 1),
            address: payload(0) | payload(1) << PAYLOAD_BITS | payload(2) << (2 * PAYLOAD_BITS),
            detail: (payload(2) >> (64 - 2 * PAYLOAD_BITS)) as u32,
        })
    }
}

impl Check {
    /// Returns the first access that is misaligned or leaves `bounds`, and whether it is the latter.
    pub fn bad_member(&self, address: u64, bounds: &Range<u64>) -> Option<(&Member, bool)> {
        self.members.iter().find_map(|member| {
            let start = address.wrapping_add(member.offset);
            let is_outside = start < bounds.start || start.saturating_add(member.size) > bounds.end;
            (is_outside || start % member.alignment != 0).then_some((member, is_outside))
        })
    }
}

/// The bytes from the first to the last that a launch has used in one way, as offsets in a buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    pub usage: Usage,
    pub offsets: Range<u64>,
    /// Whether every byte between is known to be used too.
    pub is_dense: bool,
}

/// The parts of one launch's results.
#[derive(Debug, Clone, Default)]
pub struct ResultsLayout {
    pub has_extents: bool,
    pub roots: usize,
    pub table_entries: usize,
    /// The number of blocks, or 0 if the kernel does not sort them into kinds.
    pub kinds: u64,
}

impl ResultsLayout {
    pub const DIGEST_OFFSET: u64 = 8;
    /// The most blocks that a slot can tell apart.
    pub const MAX_BLOCKS: u64 = (1 << (64 - PAYLOAD_BITS - RANK_BITS)) - 1;

    pub(crate) fn table_extents_offset(&self) -> u64 {
        HEAD_BYTES + u64::from(self.has_extents) * self.roots as u64 * EXTENT_COPIES * EXTENT_BYTES
    }

    /// Returns where the kinds start. They come last, and are only read if their digest is new.
    pub fn kinds_offset(&self) -> u64 {
        let entries = u64::from(self.has_extents) * (self.table_entries as u64 + 1);
        self.table_extents_offset() + entries * EXTENT_BYTES
    }

    pub fn bytes(&self) -> u64 {
        self.kinds_offset() + 4 * self.kinds
    }

    pub fn has_suspects(&self, results: &[u8]) -> bool {
        results.first() == Some(&1)
    }

    /// Returns what [`crate::helpers::DIGEST`] has made of the kinds.
    pub fn digest(&self, results: &[u8]) -> Option<u64> {
        results.get(Self::DIGEST_OFFSET as usize..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// Returns how many launches the kernel has recorded.
    pub fn child_count(&self, results: &[u8]) -> u64 {
        words(results).nth(CHILD_COUNT as usize / 4).map_or(0, u64::from)
    }

    /// Returns what has been used through a root. Offsets are cut to 32 bits.
    pub fn root_extents(&self, results: &[u8], root: usize) -> Vec<Extent> {
        extents(results, HEAD_BYTES + root as u64 * EXTENT_COPIES * EXTENT_BYTES, EXTENT_COPIES)
    }

    /// Returns what has been used of an entry through the table.
    pub fn entry_extents(&self, results: &[u8], entry: usize) -> Vec<Extent> {
        extents(results, self.table_extents_offset() + (entry as u64 + 1) * EXTENT_BYTES, 1)
    }
}

/// Decodes the kind of each block, or other 32-bit words.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// Merges copies of extents. For each usage, they hold the complement of the first offset, and the last.
fn extents(results: &[u8], offset: u64, copies: u64) -> Vec<Extent> {
    let bytes = results.get(offset as usize..(offset + copies * EXTENT_BYTES) as usize);
    let field =
        |index| words(bytes.unwrap_or_default()).skip(index).step_by(EXTENT_BYTES as usize / 4);
    let greatest = |index| field(index).max();
    let written_bytes = 4 * field(WRITTEN_WORDS as usize / 4).map(u64::from).sum::<u64>();
    let extent = |(index, usage): (usize, Usage)| {
        let (first, last) = (!greatest(2 * index).filter(|it| *it != 0)?, greatest(2 * index + 1)?);
        let offsets = first.into()..u64::from(last) + 1;
        let is_dense = usage == Usage::WRITE && offsets.start + written_bytes == offsets.end;
        Some(Extent { usage, offsets, is_dense })
    };
    USAGES.into_iter().enumerate().filter_map(extent).collect()
}
