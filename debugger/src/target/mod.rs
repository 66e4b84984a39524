//! Raw GPU state, from a live process, a dump, a recording or the interpreter, and the means to move a process.

mod backend;
pub(crate) mod capture;
pub(crate) mod cpu;
pub(crate) mod detours;
pub mod dump;
mod exception;
pub(crate) mod gdb;
mod grid_size;
mod live;
pub(crate) mod location;
mod modules;
pub(crate) mod overlay;
mod process;
pub mod recording;
pub(crate) mod sample;
pub(crate) mod snapshot;

use crate::Result;
use crate::coordinates::{Dim3, Grid, ThreadId, WARP_SIZE};
pub(crate) use backend::Backend;
pub use exception::Exception;
pub(crate) use exception::{Fault, NamedException};
pub(crate) use live::{BreakpointIds, Live};
pub(crate) use location::Location;
pub use modules::{Image, Modules};
pub(crate) use process::{ArrivalQuery, Binding, BreakpointId, Halt, HaltReason, LineStepper};
pub(crate) use process::{Motion, Process, Resume, Wanted};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::sync::Arc;
use warpdbg_cuda::{Pc, Register, Space};

/// A stopped GPU. It interprets nothing.
pub trait Machine {
    fn grids(&self) -> Result<Vec<Grid>>;

    /// The resident warps of all grids in order, or only those of blocks with this index.
    fn warps(&self, block: Option<Dim3>) -> Result<Vec<Warp>>;

    /// The lanes of this thread's warp that have not exited. None if the warp is not resident.
    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>>;

    fn state(&self, thread: ThreadId) -> Read<Arc<ThreadState>>;

    /// For a machine that knows some registers of one thread, and not its whole state.
    #[doc(hidden)]
    fn sampled_register(&self, _register: Register) -> Option<u32> {
        None
    }

    fn uniform_registers(&self, thread: ThreadId) -> Read<Registers>;

    fn memory(&self, thread: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>>;

    /// The bytes of shared memory that this thread's block has, where that is known.
    fn shared_size(&self, thread: ThreadId) -> Option<u64>;

    fn windows(&self, thread: ThreadId) -> Windows;

    /// The module whose code holds `pc`.
    fn image_at(&self, pc: Pc) -> Option<Arc<Image>>;

    /// The instruction that faulted in this thread's warp.
    fn error_pc(&self, _thread: ThreadId) -> Option<Pc> {
        None
    }

    /// The blocks in this thread's cluster, if it has several.
    fn cluster_size(&self, _thread: ThreadId) -> Option<Dim3> {
        None
    }

    /// False if the grid may have more blocks than it says.
    fn knows_size_of(&self, _grid: Grid) -> bool {
        true
    }

    /// How many SMs a device has.
    fn multiprocessors(&self, _device: u32) -> Option<u32> {
        None
    }

    /// Whether any global memory lies among these addresses, where that is known.
    fn has_global_memory(&self, _addresses: RangeInclusive<u64>) -> Option<bool> {
        None
    }

    /// Its state, if it is the PTX interpreter. That has other registers than a GPU.
    fn interpreter(&self) -> Option<Arc<warpdbg_interp::State>> {
        None
    }
    /// Says that these threads are about to be read, so that it can be done in one go.
    fn prefetch(&self, _threads: &[ThreadId]) {}

    fn lane(&self, thread: ThreadId) -> Result<Option<Lane>> {
        Ok(self.lanes(thread)?.into_iter().find(|lane| lane.thread == thread))
    }
}

/// Why raw state could not be had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unavailable {
    /// The dump or recording does not hold it.
    NotCaptured,
    Unreadable,
}

pub type Read<T> = std::result::Result<T, Unavailable>;

#[derive(Debug, Clone, Copy)]
pub struct Warp {
    /// Its lane 0, which may have exited.
    pub first: ThreadId,
    /// A bit for each lane that has not exited.
    pub valid: u32,
    /// A bit for each lane that runs next. They all stand at `pc`.
    pub active: u32,
    pub pc: Pc,
    /// It stands at a breakpoint or at the end of a step, and was not just caught in passing.
    pub halted: bool,
}

impl Warp {
    /// The active lanes, which can be listed without reading anything more.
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

    pub(crate) fn of(lanes: &[Lane]) -> Option<Self> {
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lane {
    pub thread: ThreadId,
    pub pc: Pc,
    /// False while it waits for other lanes of its warp.
    pub active: bool,
    pub halted: bool,
    /// It is inside driver code that the backtrace hides, and its registers are that code's.
    pub in_driver: bool,
    pub exception: Option<Exception>,
}

impl Lane {
    /// The only thread of a launch, for questions that depend on its place alone.
    pub(crate) fn imagined_at(pc: Pc) -> Self {
        let (one, first) = (Dim3([1; 3]), Dim3::default());
        let thread = Grid { device: 0, id: 0, blocks: one, threads: one }.thread(first, first);
        Self { thread, pc, active: true, halted: true, in_driver: false, exception: None }
    }

    /// A failed assertion is raised from inside the driver, though no flag says so.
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

    /// The space that a generic address lies in. It stays generic if we cannot tell.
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

/// What lies from `address` on, out of `bytes`, which start at `start`. Never empty.
fn tail_of(bytes: &[u8], start: u64, address: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..).filter(|rest| !rest.is_empty())
}

/// Collects `size` bytes from the adjoining pieces that `tail_at` finds.
fn gather<'a>(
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
