//! A dump of a live GPU's threads, with the live GPU behind it for global memory. Reading many
//! threads this way is far quicker than bringing each into focus.

use super::dump::Dump;
use super::gdb::Gdb;
use super::{Image, Lane, Machine, Read, Registers, ThreadState, Warp, Windows};
use crate::Result;
use crate::coordinates::{Dim3, Grid, ThreadId};
use std::sync::Arc;
use warpdbg_cuda::{Pc, Space};

pub(crate) struct Overlay<'a> {
    pub dump: &'a Dump,
    pub live: &'a Gdb,
}

impl Machine for Overlay<'_> {
    fn grids(&self) -> Result<Vec<Grid>> {
        self.dump.grids()
    }

    fn warps(&self, block: Option<Dim3>) -> Result<Vec<Warp>> {
        let warps = self.dump.warps(block)?.into_iter();
        Ok(warps.map(|warp| Warp { pc: self.live.origin(warp.pc), ..warp }).collect())
    }

    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>> {
        let lanes = self.dump.lanes(thread)?.into_iter();
        Ok(lanes.map(|lane| Lane { pc: self.live.origin(lane.pc), ..lane }).collect())
    }

    fn state(&self, thread: ThreadId) -> Read<Arc<ThreadState>> {
        self.dump.state(thread)
    }

    fn uniform_registers(&self, thread: ThreadId) -> Read<Registers> {
        self.dump.uniform_registers(thread)
    }

    fn memory(&self, thread: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>> {
        self.dump
            .memory(thread, space, address, size)
            .or_else(|_| self.live.memory(thread, space, address, size))
    }

    fn shared_size(&self, thread: ThreadId) -> Option<u64> {
        self.dump.shared_size(thread).or_else(|| self.live.shared_size(thread))
    }

    fn windows(&self, thread: ThreadId) -> Windows {
        self.dump.windows(thread)
    }

    fn knows_size_of(&self, grid: Grid) -> bool {
        self.live.knows_size_of(grid)
    }

    fn image_at(&self, pc: Pc) -> Option<Arc<Image>> {
        self.live.image_at(pc)
    }
}
