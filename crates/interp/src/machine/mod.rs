//! What an instruction works on: the registers of 32 lanes, and the memories.
//!
//! A program that tracks assignment keeps a second plane beside registers and memory.
//! It has a 1 for each bit that nothing has set.

mod access;
mod cluster;
mod device_memory;
mod fault;
mod filtering;
mod geometry;
mod host_access;
mod in_flight;
mod mbarrier;
mod memory;
mod observed;
mod overlay;

mod registers;
mod sampling;
mod scratchpad;
mod texture;

pub(crate) use access::{Place, Purpose, Request, Touch, resolve};
pub use cluster::MAX_CLUSTER_BLOCKS;
pub(crate) use cluster::{ClusterState, MEMBER_ADDRESSES, member_start, split_shared};
pub use device_memory::{AddressSet, DeviceMemory, PageCache, PageReader};
pub use fault::{Access, BadAccess, FaultKind, Undefined, Unsupported, Violation};
pub use fault::{EndlessWait, Indirection};
pub use geometry::Geometry;
pub(crate) use in_flight::{GroupKey, GroupKind, InFlight, Landing, MbarrierEvent, Payload};
pub(crate) use in_flight::{Prerequisite, Receiver, Reduce};
pub use mbarrier::Mbarrier;
pub(crate) use mbarrier::MbarrierChange;
pub(crate) use memory::AccessLog;
pub use memory::{Buffer, BufferKind, GPU_ADDRESSES, Memory};
pub(crate) use observed::Overwrite;
pub(crate) use registers::{Destination, Row, Source, Value, Word, vectorised};
pub(crate) use sampling::{Lookup, MAX_TAPS, Tap};
pub(crate) use scratchpad::{Planes, Stacks};
pub use texture::{AddressMode, ChannelKind, Image, ImageShape, Sampler, TexelFormat, Texture};

pub(crate) const LANES: usize = 32;
/// The size of the workspace for grid-wide barriers: a word for its size, and then the barrier.
pub(crate) const GRID_WORKSPACE_BYTES: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plane {
    Values,
    Unset,
}

pub(crate) type Outcome<T = ()> = Result<T, Box<FaultKind>>;
pub(crate) type WarpOp = Box<dyn Fn(&mut Core<'_>) -> Outcome + Send + Sync>;

/// The registers and memories that one instruction works on, for some lanes of one warp.
pub(crate) struct Core<'a> {
    /// The warp's register rows, from the first row of the current call on.
    pub rows: &'a mut [Row],
    /// The lanes that run the instruction.
    pub mask: u32,
    /// The lanes that have not exited.
    pub alive: u32,
    pub stacks: &'a mut Stacks,
    /// The local addresses of the current call's frame.
    pub frame: std::ops::Range<u32>,
    /// The shared memory of all blocks of the cluster.
    pub shared: &'a mut Planes,
    /// The shared addresses that a block may use.
    pub shared_addresses: std::ops::Range<u64>,
    pub cluster: &'a mut ClusterState,
    /// The block's rank within its cluster.
    pub member: usize,
    pub memory: &'a mut Memory,
    pub page_reader: Option<PageReader<'a>>,
    pub geometry: &'a Geometry,
    pub block: u64,
    pub warp: u32,
    /// How many instructions the warp has run.
    pub executed: u64,
    pub polls: &'a mut Polls,
    /// The memory accesses of the last instruction. They are kept only if the run is observed.
    pub touches: Option<std::cell::RefCell<Vec<Touch>>>,
    /// What the last instruction has done to mbarriers, if the run is observed.
    pub events: Vec<MbarrierEvent>,
    /// The lane, old value, term and result of each float atomic sum in `touches`.
    pub sums: Vec<(usize, [u64; 3])>,
    /// The lanes whose last atomic is known to have left memory as it was.
    pub unchanged: u32,
    pub overwrite: Overwrite,
}

impl Core<'_> {
    /// Returns whether memory has a plane of unset bits.
    pub fn is_tracking(&self) -> bool {
        !self.shared.unset.is_empty()
    }

    /// Returns the memories that asynchronous copies land in.
    pub fn receiver(&mut self) -> Receiver<'_> {
        let events = self.touches.is_some().then_some(&mut self.events);
        Receiver { cluster: self.cluster, shared: self.shared, memory: self.memory, events }
    }

    pub fn group_key(&self, kind: GroupKind) -> GroupKey {
        (self.member, self.warp, kind)
    }
}

/// Detects lanes that keep reading the same values, and so are waiting for another thread.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Polls {
    last: u64,
    pub repeats: u32,
    /// How often the digest `mark` has come again, also with other polls in between.
    pub recurrences: u64,
    /// A recent digest. It is replaced after ever longer waits, as in Brent's search for a cycle.
    mark: u64,
    since_mark: u64,
    longest_wait: u64,
    /// How many polls of memory there have been, not counting waits for mbarriers.
    pub count: u64,
    /// The lanes whose last wait for an mbarrier has failed, and where the last such mbarrier is.
    pub failed_lanes: u32,
    pub awaited: usize,
}

impl Polls {
    /// The number of equal polls after which lanes count as waiting.
    pub const SPIN: u32 = 8;

    /// Records a wait for an mbarrier. One that fails shows at once that its lanes are waiting.
    pub fn note_wait(&mut self, barrier: usize, waiting: u32, failed: u32) {
        self.failed_lanes = self.failed_lanes & !waiting | failed;
        if failed == 0 {
            self.repeats = 0;
        } else {
            self.awaited = barrier;
            self.repeats = (self.repeats / Self::SPIN + 1).wrapping_mul(Self::SPIN);
        }
    }

    /// Records a poll. `digest` is a hash of the addresses that were read and of their values.
    pub fn note(&mut self, digest: u64) {
        let is_same = std::mem::replace(&mut self.last, digest) == digest;
        self.repeats = if is_same { self.repeats.wrapping_add(1) } else { 0 };
        (self.since_mark, self.count) = (self.since_mark + 1, self.count + 1);
        if digest == self.mark {
            // The cycle is known now, so the next one is not sought with an ever longer wait.
            self.longest_wait = 2 * std::mem::take(&mut self.since_mark);
            self.recurrences += 1;
        } else if self.since_mark > self.longest_wait {
            (self.mark, self.since_mark) = (digest, 0);
            self.longest_wait += self.longest_wait / 4 + 1;
        }
    }

    pub fn is_due(self, every: u32) -> bool {
        self.repeats > 0 && self.repeats.is_multiple_of(every)
    }
}

/// Returns the number of each lane whose bit is set in `mask`.
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Returns the lanes of `mask` for which `test` holds.
pub(crate) fn lanes_where(mask: u32, test: impl Fn(usize) -> bool) -> u32 {
    lanes(mask).fold(0, |found, lane| found | u32::from(test(lane)) << lane)
}

/// Returns the number that up to eight little-endian bytes hold.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}
