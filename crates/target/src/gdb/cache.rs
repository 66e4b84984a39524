//! What has been read from cuda-gdb, by how long it stays true.

use super::mappings::Mapping;
use super::memory::{MemoryCache, Pages};
use crate::dump::Dump;
use crate::{Extent, Lane, Read, Registers, ThreadState, Warp, Windows};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc, ThreadId};

/// What holds until the GPU moves.
#[derive(Default)]
pub(super) struct Cache {
    /// Each grid with cuda-gdb's kernel number.
    pub kernels: Option<Vec<(u64, Grid)>>,
    /// The grid that stopped, which can be known without listing all.
    pub stopped_kernel: Option<(u64, Grid)>,
    /// The warps of one block, or of all. cuda-gdb takes 50 ms to list even one.
    pub warps: HashMap<Option<Dim3>, Vec<Warp>>,
    pub lanes: HashMap<ThreadId, Vec<Lane>>,
    pub states: HashMap<ThreadId, Read<Arc<ThreadState>>>,
    pub uniform: HashMap<ThreadId, Read<Registers>>,
    pub mappings: Option<Rc<[Mapping]>>,
    pub memory: MemoryCache,
    /// The fullest dump of all threads that has been written at this stop.
    pub all_threads: Option<(Extent, Rc<Dump>)>,
    /// Where a breakpoint or step stopped the GPU.
    pub halt_pc: Option<Pc>,
    /// The threads that have been listed, and that are on their way through a guard.
    pub in_guard: HashSet<ThreadId>,
}

/// What stays the same for as long as a grid runs.
#[derive(Default)]
pub(super) struct Launches {
    /// The grids that the rest belongs to.
    pub kernels: Vec<(u64, Grid)>,
    /// The grids whose size could not be checked.
    pub unmeasured: Vec<Grid>,
    pub limits: HashMap<Grid, Limits>,
    pub windows: HashMap<Grid, Windows>,
    pub clusters: HashMap<Grid, Dim3>,
    pub parameters: Pages,
}

/// The sizes of a thread's registers and shared memory. cuda-gdb reads zeros past them, with no
/// error.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub registers: u8,
    pub shared_bytes: u64,
}
