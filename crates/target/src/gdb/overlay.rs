//! A dump of a live GPU's threads, with the live GPU behind it for global memory. Reading many
//! threads this way is far quicker than bringing each into focus.

use super::Gdb;
use crate::Windows;
use crate::dump::Dump;
use crate::{BulkReader, Extent, Host, Image, Lane, Machine, Read, Registers, ThreadState, Warp};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc, Space, ThreadId};
use warpdbg_report::{Error, Result};
use warpdbg_system::files;

struct Overlay<'a> {
    dump: Rc<Dump>,
    live: &'a Gdb,
}

impl Gdb {
    /// Returns a dump of the stopped GPU that holds at least `extent`. It lasts until the GPU moves.
    pub(super) fn dump_threads(&self, extent: Extent) -> Result<Rc<Dump>> {
        if let Some((held, dump)) = &self.cache.borrow().all_threads
            && (*held == extent || *held == Extent::Memory)
        {
            return Ok(dump.clone());
        }
        let folder = files::private_folder()?;
        self.context.progress("reading all resident threads");
        let path = folder.path().join("threads.nvcudmp");
        self.write_dump(&path, extent)?;
        let dump = Rc::new(Dump::of_live(&path, &self.context.sources.reader(), &self.grids()?)?);
        self.cache.borrow_mut().all_threads = Some((extent, dump.clone()));
        Ok(dump)
    }

    fn write_dump(&self, path: &Path, extent: Extent) -> Result<()> {
        let flags = match extent {
            Extent::Registers => "skip_global_memory,skip_local_memory,skip_shared_memory",
            Extent::Memory => "skip_global_memory",
        };
        let path = path.to_string_lossy();
        let path = shlex::try_quote(&path).map_err(|_| Error::syntax("a path holds a NUL"))?;
        // Without --no-cpu it also writes a host core, of many gigabytes.
        let options = format!("--no-cpu --cuda-flags skip_nonrelocated_elf_images,{flags}");
        let write = || {
            self.console(&format!("generate-core-file {options} --cuda-core-file {path}")).map(drop)
        };
        self.terminal.as_ref().map_or_else(write, |terminal| terminal.muted(write))
    }
}

impl BulkReader for Gdb {
    fn all_threads(&self, extent: Extent) -> Result<Box<dyn Machine + '_>> {
        Ok(Box::new(Overlay { dump: self.dump_threads(extent)?, live: self }))
    }

    fn has_all_threads(&self) -> bool {
        matches!(self.cache.borrow().all_threads, Some((Extent::Memory, _)))
    }

    fn private_reads(&self) -> u64 {
        self.cache.borrow().memory.private_reads
    }

    fn read_global(&self, thread: ThreadId, range: Range<u64>) -> Result<Vec<u8>> {
        self.read_bulk(thread, range)
    }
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
