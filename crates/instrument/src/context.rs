//! What a checked kernel is told before each launch.

use crate::results::ResultsLayout;
use crate::shadow::EPOCH_SHIFT;
use std::ops::Range;

/// The checked module's constant variable that takes an encoded [`Context`].
pub const CONTEXT_SYMBOL: &str = "warpdbg_context";

// The offsets of the context's fields. `library.ptx` gets them by name.
pub(crate) const RESULTS: u64 = 0;
pub(crate) const KINDS: u64 = 8;
pub(crate) const TABLE: u64 = 16;
pub(crate) const TABLE_EXTENTS: u64 = 24;
pub(crate) const TABLE_LENGTH: u64 = 32;
pub(crate) const EPOCH: u64 = 40;
pub(crate) const DYNAMIC_SHARED_BYTES: u64 = 48;
pub(crate) const CHILDREN: u64 = 56;
const ROOTS: u64 = 64;

// The offsets within the record of a root, or of an entry in the table.
pub(crate) const START: u64 = 0;
pub(crate) const SIZE: u64 = 8;
pub(crate) const SHADOW: u64 = 16;
/// For a root, the index of its entry in the table.
pub(crate) const ENTRY: u64 = 24;
/// For an entry, the first key that leads to it, and the one after the last.
pub(crate) const KEYS: u64 = 32;
const ROOT_BYTES: u64 = 32;
pub(crate) const ENTRY_BYTES: u64 = 48;

/// The bytes that a pointer may use, and their shadow memory if they have any.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Buffer {
    pub start: u64,
    pub size: u64,
    pub shadow: Option<u64>,
}

/// An allocation in the table in which the kernel looks up the pointers that it loads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableEntry {
    /// A freed allocation has no bytes.
    pub buffer: Buffer,
    /// The addresses that are taken to come from this allocation, such as its padding.
    pub reach: Range<u64>,
    /// Whether a pointer to the start may be the end of what lies before.
    pub is_start_ambiguous: bool,
}

/// The values that a checked kernel needs for one launch.
#[derive(Debug, Clone, Default)]
pub struct Context {
    /// The address of zeroed memory for the results.
    pub results: u64,
    pub results_layout: ResultsLayout,
    /// The address of an [encoded table](encode_table), if the kernel needs one.
    pub table: u64,
    /// The address of room for the records of all launches that the kernel can make.
    pub children: u64,
    pub epoch: u32,
    pub dynamic_shared_bytes: u32,
    /// The buffer of each of the plan's roots.
    pub roots: Vec<Buffer>,
    /// The index of each root's entry in the table.
    pub root_entries: Vec<Option<usize>>,
}

pub(crate) fn root_field(root: usize, field: u64) -> u64 {
    ROOTS + root as u64 * ROOT_BYTES + field
}

fn bytes_of(words: impl Iterator<Item = u64>) -> Vec<u8> {
    words.flat_map(u64::to_le_bytes).collect()
}

impl Context {
    pub fn encode(&self) -> Vec<u8> {
        let layout = &self.results_layout;
        let head = [
            self.results,
            self.results + layout.kinds_offset(),
            self.table,
            self.results + layout.table_extents_offset(),
            layout.table_entries as u64 + 1,
            u64::from(self.epoch << EPOCH_SHIFT),
            self.dynamic_shared_bytes.into(),
            self.children,
        ];
        let roots = self.roots.iter().enumerate().flat_map(|(root, buffer)| {
            let entry =
                self.root_entries.get(root).copied().flatten().map_or(0, |index| index as u64 + 1);
            [buffer.start, buffer.size, buffer.shadow.unwrap_or(0), entry]
        });
        bytes_of(head.into_iter().chain(roots))
    }
}

/// Encodes allocations that are in the order of their addresses. An access to none of them is made
/// if it lies within `plausible`, since a program can have memory that nobody has logged.
///
/// A pointer's key is twice its value, and the key of an access is one more than that. So the start
/// of an allocation can be left to nobody as a pointer, and still be found as an address.
pub fn encode_table(entries: &[TableEntry], plausible: Range<u64>) -> Vec<u8> {
    let unknown = [plausible.start, plausible.end - plausible.start, 0, 0, 0, 0];
    let known = entries.iter().flat_map(|TableEntry { buffer, reach, is_start_ambiguous }| {
        let first_key = 2 * reach.start + u64::from(*is_start_ambiguous);
        [buffer.start, buffer.size, buffer.shadow.unwrap_or(0), 0, first_key, 2 * reach.end]
    });
    bytes_of(unknown.into_iter().chain(known))
}
