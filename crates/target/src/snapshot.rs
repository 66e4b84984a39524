//! The raw state of one warp at one stop. History keeps these, and a recording is a row of them.
//!
//! [`SavedWarp`] is stored in recordings as it is. Changing it means a new format version.

use crate::machine::{gather, tail_of};
use crate::{Exception, Image, Lane, Machine, Modules, Read, Registers, ThreadState, Unavailable};
use crate::{Warp, Windows};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc, Space, ThreadId};
use warpdbg_report::Result;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedWarp {
    /// The thread that was in focus.
    pub focus: ThreadId,
    /// The thread came here from the stop before by one step, and not by running freely.
    pub stepped: bool,
    pub windows: Windows,
    pub shared_size: Option<u64>,
    pub uniform: Option<Registers>,
    pub lanes: Vec<SavedLane>,
    /// Everything but local memory.
    pub memory: Vec<Chunk>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedLane {
    pub lane: u8,
    pub pc: Pc,
    pub active: bool,
    pub halted: bool,
    pub in_driver: bool,
    pub exception: Option<Exception>,
    pub state: Option<Arc<ThreadState>>,
    pub stack: Option<Chunk>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub space: Space,
    pub address: u64,
    /// Shared between steps while it does not change.
    pub bytes: Arc<Vec<u8>>,
}

/// One warp at one stop, with the modules that it needs.
#[derive(Clone)]
pub struct Snapshot {
    pub saved: SavedWarp,
    pub modules: Modules,
}

impl Snapshot {
    /// Returns a snapshot that holds code but no state. What can be worked out on it needs no
    /// reading.
    pub fn blank(focus: ThreadId, modules: Modules) -> Self {
        let saved = SavedWarp {
            focus,
            stepped: false,
            windows: Windows::default(),
            shared_size: None,
            uniform: None,
            lanes: Vec::new(),
            memory: Vec::new(),
        };
        Self { saved, modules }
    }

    /// Returns roughly how many bytes of memory the snapshot takes.
    pub fn size(&self) -> usize {
        let lanes = &self.saved.lanes;
        let chunks = self.saved.memory.iter().chain(lanes.iter().flat_map(|lane| &lane.stack));
        let states = lanes.iter().flat_map(|lane| &lane.state);
        chunks.map(|chunk| chunk.bytes.len()).sum::<usize>()
            + states
                .map(|state| state.registers.words.len() * 4 + state.returns.len() * 8)
                .sum::<usize>()
            + lanes.len() * size_of::<SavedLane>()
    }

    fn holds(&self, thread: ThreadId) -> bool {
        thread.with_lane(0) == self.saved.focus.with_lane(0)
    }

    fn saved_lane(&self, thread: ThreadId) -> Option<&SavedLane> {
        let mut lanes = self.saved.lanes.iter().filter(|_| self.holds(thread));
        lanes.find(|lane| u32::from(lane.lane) == thread.lane())
    }
}

impl Machine for Snapshot {
    fn grids(&self) -> Result<Vec<Grid>> {
        Ok(vec![self.saved.focus.grid])
    }

    fn warps(&self, block: Option<Dim3>) -> Result<Vec<Warp>> {
        let warp = Warp::of(&self.lanes(self.saved.focus)?);
        Ok(warp
            .filter(|warp| block.is_none_or(|block| block == warp.first.block))
            .into_iter()
            .collect())
    }

    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>> {
        let lane = |lane: &SavedLane| Lane {
            thread: thread.with_lane(lane.lane.into()),
            pc: lane.pc,
            active: lane.active,
            halted: lane.halted,
            in_driver: lane.in_driver,
            exception: lane.exception,
        };
        Ok(self.saved.lanes.iter().filter(|_| self.holds(thread)).map(lane).collect())
    }

    fn state(&self, thread: ThreadId) -> Read<Arc<ThreadState>> {
        self.saved_lane(thread).and_then(|lane| lane.state.clone()).ok_or(Unavailable::NotCaptured)
    }

    fn uniform_registers(&self, _thread: ThreadId) -> Read<Registers> {
        self.saved.uniform.clone().ok_or(Unavailable::NotCaptured)
    }

    fn memory(&self, thread: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>> {
        let stack = self.saved_lane(thread).and_then(|lane| lane.stack.as_ref());
        let chunks = self.saved.memory.iter().chain(stack).filter(|chunk| chunk.space == space);
        let bytes = gather(address, size, |at| {
            chunks.clone().find_map(|c| tail_of(&c.bytes, c.address, at))
        });
        bytes.ok_or(Unavailable::NotCaptured)
    }

    fn shared_size(&self, _thread: ThreadId) -> Option<u64> {
        self.saved.shared_size
    }

    fn windows(&self, _thread: ThreadId) -> Windows {
        self.saved.windows
    }

    fn image_at(&self, pc: Pc) -> Option<Arc<Image>> {
        self.modules.at(pc)
    }
}
