//! Barriers in shared memory. Their bits are opaque to programs, and this layout is ours.

const COUNT: u64 = (1 << 20) - 1;

/// The state of an mbarrier.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mbarrier {
    /// The arrivals that the current phase still needs.
    pub pending: u32,
    /// The arrivals that each phase needs.
    pub expected: u32,
    /// The bytes of asynchronous copies that are still to arrive. It is negative if more have come
    /// than were expected.
    pub bytes: i32,
    /// The parity of the current phase.
    pub parity: u32,
}

/// What an arrival or the end of a copy does to an [`Mbarrier`].
#[derive(Clone, Copy, Default)]
pub(crate) struct MbarrierChange {
    pub arrivals: i64,
    /// Whether the arriving threads are no longer expected in later phases.
    pub drops: bool,
    pub bytes: i64,
}

impl Mbarrier {
    pub(crate) fn new(expected: u32) -> Self {
        Self { pending: expected, expected, bytes: 0, parity: 0 }
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            pending: (bits & COUNT) as u32,
            expected: (bits >> 20 & COUNT) as u32,
            bytes: ((bits << 1) as i64 >> 41) as i32,
            parity: (bits >> 63) as u32,
        }
    }

    pub(crate) fn bits(self) -> u64 {
        u64::from(self.pending) & COUNT
            | (u64::from(self.expected) & COUNT) << 20
            | (self.bytes as u64) << 41 >> 1
            | u64::from(self.parity) << 63
    }

    /// Applies a change, and returns whether that has completed the phase.
    pub(crate) fn apply(&mut self, change: MbarrierChange) -> bool {
        let dropped = if change.drops { change.arrivals as u32 } else { 0 };
        self.expected = self.expected.wrapping_sub(dropped);
        self.pending = self.pending.wrapping_sub(change.arrivals as u32);
        self.bytes = self.bytes.wrapping_add(change.bytes as i32);
        let is_complete = self.pending == 0 && self.bytes == 0;
        if is_complete {
            (self.pending, self.parity) = (self.expected, self.parity ^ 1);
        }
        is_complete
    }
}
