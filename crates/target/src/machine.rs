//! The raw state of a stopped GPU: its warps, registers and memory.

use crate::{Exception, Image};
use serde::{Deserialize, Serialize};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc, Register, Space, ThreadId, WARP_SIZE};
use warpdbg_interp::{CallFailure, Passed, Returned};
use warpdbg_report::Result;

/// The raw state of a stopped GPU. A machine interprets none of it.
pub trait Machine {
    fn grids(&self) -> Result<Vec<Grid>>;

    /// Returns the resident warps of all grids in order, or only those of blocks with this index.
    fn warps(&self, block: Option<Dim3>) -> Result<Vec<Warp>>;

    /// Returns the lanes of this thread's warp that have not exited. None if the warp is not
    /// resident.
    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>>;

    fn state(&self, thread: ThreadId) -> Read<Arc<ThreadState>>;

    /// Returns a register, on a machine that knows some of one thread's and not its whole state.
    fn sampled_register(&self, _register: Register) -> Option<u32> {
        None
    }

    fn uniform_registers(&self, thread: ThreadId) -> Read<Registers>;

    fn memory(&self, thread: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>>;

    /// Returns the bytes of shared memory that this thread's block has, where that is known.
    fn shared_size(&self, thread: ThreadId) -> Option<u64>;

    fn windows(&self, thread: ThreadId) -> Windows;

    /// Returns the module whose code holds `pc`.
    fn image_at(&self, pc: Pc) -> Option<Arc<Image>>;

    /// Returns the instruction that faulted in this thread's warp.
    fn error_pc(&self, _thread: ThreadId) -> Option<Pc> {
        None
    }

    /// Returns the blocks in this thread's cluster, if it has several.
    fn cluster_size(&self, _thread: ThreadId) -> Option<Dim3> {
        None
    }

    /// Returns false if the grid may have more blocks than it says.
    fn knows_size_of(&self, _grid: Grid) -> bool {
        true
    }

    /// Returns how many SMs a device has.
    fn multiprocessors(&self, _device: u32) -> Option<u32> {
        None
    }

    /// Returns whether any global memory lies among these addresses, where that is known.
    fn has_global_memory(&self, _addresses: RangeInclusive<u64>) -> Option<bool> {
        None
    }

    /// Returns whether a thread's stack pointer has passed the end of its stack, where that is known.
    fn has_overflowed_stack(&self, _thread: ThreadId) -> bool {
        false
    }

    /// Returns whether this is a copy of a whole GPU in our own memory. Then every warp is cheap to
    /// read and knows whether it has halted, but the host's pinned memory is missing.
    fn is_whole_copy(&self) -> bool {
        false
    }

    /// Returns a quicker way to read many threads or bytes, where each read takes a round trip.
    fn bulk_reader(&self) -> Option<&dyn BulkReader> {
        None
    }

    /// Returns the state of the PTX interpreter, if this is one. That has other registers than a
    /// GPU.
    fn interpreter_state(&self) -> Option<Arc<warpdbg_interp::State>> {
        None
    }

    /// Calls the function that starts at `start` in a thread, and changes nothing. Only the
    /// interpreter can.
    fn call(
        &self,
        _: ThreadId,
        _start: Pc,
        _: &[Passed],
    ) -> std::result::Result<Returned, CallFailure> {
        Err(CallFailure::Unsupported)
    }

    /// Says that these threads are about to be read, so that it can be done in one go.
    fn prefetch(&self, _threads: &[ThreadId]) {}

    fn lane(&self, thread: ThreadId) -> Result<Option<Lane>> {
        Ok(self.lanes(thread)?.into_iter().find(|lane| lane.thread == thread))
    }
}

/// Reads much of a live GPU at once, through temporary files.
pub trait BulkReader {
    /// Returns a machine on which all resident threads are cheap to read. It holds at least `extent`,
    /// and asks the live GPU for the rest.
    fn all_threads(&self, extent: Extent) -> Result<Box<dyn Machine + '_>>;

    /// Returns whether [`Extent::Memory`] has been fetched at this stop, and so costs nothing more.
    fn has_all_threads(&self) -> bool;

    /// Returns how often local or shared memory has been asked for since the GPU last moved.
    fn private_reads(&self) -> u64;

    /// Reads global memory through any resident thread.
    fn read_global(&self, thread: ThreadId, range: Range<u64>) -> Result<Vec<u8>>;
}

/// Why raw state could not be had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unavailable {
    /// The dump or recording does not hold it.
    NotCaptured,
    Unreadable,
}

pub type Read<T> = std::result::Result<T, Unavailable>;

/// A resident warp.
#[derive(Debug, Clone, Copy)]
pub struct Warp {
    /// The warp's lane 0, which may have exited.
    pub first: ThreadId,
    /// A bit for each lane that has not exited.
    pub valid: u32,
    /// A bit for each lane that runs next. They all stand at `pc`.
    pub active: u32,
    pub pc: Pc,
    /// The warp stands at a breakpoint or at the end of a step, and was not just caught in passing.
    pub halted: bool,
}

impl Warp {
    /// Returns the active lanes, which can be listed without reading anything more.
    pub fn active_lanes(&self) -> impl Iterator<Item = Lane> + '_ {
        (0..WARP_SIZE).filter(|lane| self.active >> lane & 1 == 1).map(|lane| Lane {
            thread: self.first.with_lane(lane),
            pc: self.pc,
            active: true,
            halted: self.halted,
            in_driver: false,
            exception: None,
        })
    }

    pub fn of(lanes: &[Lane]) -> Option<Self> {
        let bit = |lane: &Lane| 1 << lane.thread.lane();
        let leader = lanes.iter().find(|lane| lane.active).or(lanes.first())?;
        Some(Self {
            first: leader.thread.with_lane(0),
            valid: lanes.iter().map(bit).fold(0, |all, bit| all | bit),
            active: lanes.iter().filter(|lane| lane.active).map(bit).fold(0, |all, bit| all | bit),
            pc: leader.pc,
            halted: leader.halted,
        })
    }
}

/// A thread that has not exited, and where it stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lane {
    pub thread: ThreadId,
    pub pc: Pc,
    /// False while the lane waits for others of its warp.
    pub active: bool,
    pub halted: bool,
    /// The lane is inside driver code that the backtrace hides, and its registers are that code's.
    pub in_driver: bool,
    pub exception: Option<Exception>,
}

impl Lane {
    /// Returns the only thread of a launch, for questions that depend on its place alone.
    pub fn imagined_at(pc: Pc) -> Self {
        let (one, first) = (Dim3([1; 3]), Dim3::default());
        let thread = Grid { device: 0, id: 0, blocks: one, threads: one }.thread(first, first);
        Self { thread, pc, active: true, halted: true, in_driver: false, exception: None }
    }

    /// Returns whether the lane is inside the driver. A failed assertion is raised there, though no
    /// flag says so.
    pub fn is_in_driver(&self) -> bool {
        self.in_driver || self.exception == Some(Exception::Assert)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Registers {
    pub words: Vec<u32>,
    pub predicates: Vec<bool>,
}

impl Registers {
    pub fn get(&self, register: Register) -> Option<u32> {
        match register {
            Register::General(Register::ZERO) | Register::Uniform(Register::ZERO) => Some(0),
            Register::Predicate(7) | Register::UniformPredicate(7) => Some(1),
            Register::General(n) | Register::Uniform(n) => self.words.get(usize::from(n)).copied(),
            Register::Predicate(n) | Register::UniformPredicate(n) => {
                self.predicates.get(usize::from(n)).map(|&set| set.into())
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadState {
    pub registers: Registers,
    /// Return addresses, innermost first.
    pub returns: Vec<Pc>,
}

/// Where local and shared memory appear among generic addresses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Windows {
    pub local: Option<u64>,
    pub shared: Option<u64>,
}

/// The size of each window. A thread's stack grows down from near the top of the local one.
pub const WINDOW_BYTES: u64 = 1 << 24;

impl Windows {
    pub fn base(self, space: Space) -> Option<u64> {
        match space {
            Space::Local => self.local,
            Space::Shared => self.shared,
            Space::Parameter => None,
            Space::Generic | Space::Global | Space::Constant => Some(0),
        }
    }

    /// Returns the space that a generic address lies in. It stays generic if we cannot tell.
    pub fn classify(self, address: u64) -> (Space, u64) {
        for space in [Space::Local, Space::Shared] {
            let offset = self.base(space).and_then(|base| address.checked_sub(base));
            if let Some(offset) = offset.filter(|&offset| offset < WINDOW_BYTES) {
                return (space, offset);
            }
        }
        let both_known = self.local.is_some() && self.shared.is_some();
        (if both_known { Space::Global } else { Space::Generic }, address)
    }
}

/// Returns what lies from `address` on, out of `bytes`, which start at `start`. Never empty.
pub(crate) fn tail_of(bytes: &[u8], start: u64, address: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..).filter(|rest| !rest.is_empty())
}

/// Collects `size` bytes from the adjoining pieces that `tail_at` finds.
pub(crate) fn gather<'a>(
    address: u64,
    size: usize,
    tail_at: impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < size {
        let tail = tail_at(address.checked_add(bytes.len() as u64)?)?;
        bytes.extend_from_slice(&tail[..tail.len().min(size - bytes.len())]);
    }
    Some(bytes)
}

/// How much a copy of all threads holds. It never holds global memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Only registers, which takes about a quarter less time to write.
    Registers,
    /// Local and shared memory too.
    Memory,
}

/// The thread that commands apply to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    Gpu(ThreadId),
    Host(u32),
}

impl Focus {
    pub fn gpu(self) -> Option<ThreadId> {
        if let Self::Gpu(thread) = self { Some(thread) } else { None }
    }
}
