//! Shadow memory, which has one 32-bit tag for each 32-bit word of a buffer.
//!
//! A tag of 0 says that nothing has set the word. Any other says who has used it last, and how. From
//! its top, a tag holds the launch's epoch, the kind of access, whether several blocks have made
//! such an access, the block, and the thread. A write replaces the tag. Other accesses take the
//! greater one, so that a write outlasts an atomic, and that a read.

/// The tag of a word that is set, and that the present launch has not used.
pub const SET: u32 = 1;
/// The last epoch. They count from 1, and a buffer is [swept](crate::helpers::SWEEP) before one comes again.
pub const LAST_EPOCH: u32 = 63;
/// Tags hold a block's rank modulo this prime, so that no usual stride makes blocks look alike.
pub const BLOCK_MODULUS: u32 = 32749;

pub(crate) const THREAD_MODULUS: u32 = 251;
pub(crate) const EPOCH_SHIFT: u32 = 26;
pub(crate) const BLOCK_SHIFT: u32 = 8;
pub(crate) const READ: u32 = 1 << 24;
pub(crate) const ATOMIC: u32 = 2 << 24;
pub(crate) const WRITE: u32 = 3 << 24;
pub(crate) const SEVERAL_BLOCKS: u32 = 1 << 23;
/// The bits of the thread. They are all set once several threads have made the access.
pub(crate) const THREAD_BITS: u32 = (1 << BLOCK_SHIFT) - 1;
pub(crate) const BLOCK_BITS: u32 = SEVERAL_BLOCKS | (SEVERAL_BLOCKS - 1) & !THREAD_BITS;

/// Tags are read as the data is, so the two must lie alike within this many bytes.
pub const ALIGNMENT: u64 = 32;

/// Returns how many bytes of shadow memory a buffer needs, wherever it starts.
pub fn bytes_for(buffer_bytes: u64) -> u64 {
    buffer_bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT
}
