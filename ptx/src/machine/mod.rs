//! What an instruction works on: the registers of 32 lanes, and the memories.
//!
//! A program that tracks assignment keeps a second plane beside registers and memory.
//! It has a 1 for each bit that nothing has set.

mod access;
mod fault;
mod foreign;
mod geometry;
mod memory;
mod overlay;
mod registers;
mod scratchpad;

pub(crate) use access::{Place, Touch, resolve};
pub use fault::{Access, BadAccess, FaultKind, Violation};
pub use foreign::{Addresses, Foreign, Pages, Supply};
pub use geometry::Geometry;
pub use memory::{Buffer, GPU_ADDRESSES, Memory};
pub(crate) use memory::{BufferKind, Log};
pub(crate) use registers::{Destination, Row, Source, Value, Word, vectorised};
pub(crate) use scratchpad::{Planes, Stacks};

pub(crate) const LANES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plane {
    Values,
    Unset,
}

pub(crate) type Outcome<T = ()> = Result<T, Box<FaultKind>>;
pub(crate) type Operation = Box<dyn Fn(&mut Core<'_>) -> Outcome + Send + Sync>;

/// Some lanes of one warp, in one call.
pub(crate) struct Core<'a> {
    /// The call's registers come first.
    pub rows: &'a mut [Row],
    /// The lanes that run the instruction.
    pub mask: u32,
    /// The lanes that have not exited.
    pub alive: u32,
    pub stacks: &'a mut Stacks,
    /// The call's part of local memory.
    pub frame: std::ops::Range<u32>,
    pub shared: &'a mut Planes,
    pub shared_start: u64,
    pub memory: &'a mut Memory,
    pub supply: Option<Supply<'a>>,
    pub geometry: &'a Geometry,
    pub block: u64,
    pub warp: u32,
    /// How many instructions the warp has run.
    pub executed: u64,
    pub polls: &'a mut Polls,
    /// Those of the last instruction, if the run is observed.
    pub touches: Option<std::cell::RefCell<Vec<Touch>>>,
    /// Kept with those: each lane's float atomic sums, as the old value, the term and the result.
    pub sums: Vec<(usize, [u64; 3])>,
    /// The lanes whose last atomic is known to have left memory as it was.
    pub unchanged: u32,
}

/// Notices lanes that keep reading the same thing, and so wait for someone else.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Polls {
    last: u64,
    pub repeats: u32,
}

impl Polls {
    /// `digest` stands for the places that were read, and what they held.
    pub fn note(&mut self, digest: u64) {
        let is_same = std::mem::replace(&mut self.last, digest) == digest;
        self.repeats = if is_same { self.repeats.wrapping_add(1) } else { 0 };
    }

    pub fn is_due(self, every: u32) -> bool {
        self.repeats > 0 && self.repeats.is_multiple_of(every)
    }
}

/// The numbers of the bits that are set.
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes of `mask` for which `test` holds.
pub(crate) fn those(mask: u32, test: impl Fn(usize) -> bool) -> u32 {
    lanes(mask).fold(0, |found, lane| found | u32::from(test(lane)) << lane)
}
