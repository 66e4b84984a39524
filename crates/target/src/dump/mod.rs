//! A GPU core dump, read directly.

mod tables;

use crate::Exception;
use crate::agent::LogCache;
use crate::machine::{gather, tail_of};
use crate::{Fault, Image, Lane, Log, Machine, Modules, Read, Registers, Target, ThreadState};
use crate::{Unavailable, Warp, Windows, grid_size};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use tables::{Kind, Row, RowId, Tables};
use warpdbg_cuda::{Dim3, Grid, Pc, Register, Space, ThreadId, WARP_SIZE};
use warpdbg_dwarf::Error::Damaged;
use warpdbg_dwarf::SourceReader;
use warpdbg_report::{Error, FileProblem, Result};
use warpdbg_system::files;
use warpdbg_system::files::Bytes;

/// CUDA allows 1,024 threads in a block; far more is damage.
const MAX_BLOCK_THREADS: u64 = 1 << 16;

/// A GPU core dump, which we read ourselves.
pub(crate) struct Dump {
    tables: Tables,
    grids: Vec<GridEntry>,
    /// The resident warps, by their lane 0.
    warps: HashMap<ThreadId, WarpEntry>,
    /// The address and section of each piece of global memory, sorted.
    global: Vec<(u64, u32)>,
    holds_global_memory: bool,
    modules: Modules,
    /// Where the log of its process is, if that was kept.
    log_path: PathBuf,
    logs: LogCache,
}

struct GridEntry {
    grid: Grid,
    row: RowId,
    parameters_start: u64,
    windows: Windows,
    /// The blocks in a cluster.
    cluster: Option<Dim3>,
    /// If this is false, the grid's size is only large enough for the blocks that are resident.
    is_size_known: bool,
}

struct WarpEntry {
    warp: Warp,
    row: RowId,
    block_row: RowId,
    error_pc: Option<Pc>,
    lanes_in_driver: u32,
}

impl Dump {
    /// Reads the unpacked bytes of the dump at `path`.
    pub fn from_bytes(path: &Path, bytes: Bytes, sources: &SourceReader) -> Result<Self> {
        Self::index(path, bytes, sources, &[]).map_err(|problem| Error::bad_file(path, problem))
    }

    /// Reads a dump that has just been made of a GPU on which these grids run.
    pub fn of_live(path: &Path, sources: &SourceReader, grids: &[Grid]) -> Result<Self> {
        Self::index(path, files::map(path)?, sources, grids)
            .map_err(|problem| Error::bad_file(path, problem))
    }

    fn index(
        path: &Path,
        bytes: Bytes,
        sources: &SourceReader,
        live: &[Grid],
    ) -> std::result::Result<Self, FileProblem> {
        let tables = Tables::index(bytes)?;
        let memory = tables.all(Kind::GlobalMemory).chain(tables.all(Kind::ManagedMemory));
        let mut global: Vec<_> = memory.map(|section| (section.address, section.index)).collect();
        global.sort_unstable();
        let (mut grids, mut warps) = (Vec::new(), HashMap::new());
        let devices = tables.all(Kind::Devices).next().ok_or(Damaged("dump's device table"))?;
        for (number, device) in (0..).zip(devices.rows()) {
            let blocks = || {
                tables.rows(device.id, Kind::Sms).flat_map(|sm| tables.rows(sm.id, Kind::Blocks))
            };
            let first = grids.len();
            for row in tables.rows(device.id, Kind::Grids) {
                let mut entry =
                    read_grid(&tables, number, device, row).ok_or(Damaged("dump's grid table"))?;
                let is_it = |grid: &&Grid| (grid.device, grid.id) == (number, entry.grid.id);
                let size = live.iter().find(is_it).map(|grid| grid.blocks).or_else(|| {
                    grid_size::blocks_of(entry.grid, |at| {
                        in_first_bank(&tables, &global, row.id, at)
                    })
                });
                entry.is_size_known = size.is_some();
                entry.grid.blocks = size.unwrap_or_else(|| least_size(entry.grid, blocks()));
                grids.push(entry);
            }
            for block in blocks() {
                read_block(&tables, &grids[first..], block, &mut warps)
                    .ok_or(Damaged("dump's warp table"))?;
            }
        }
        let cubins = tables.all(Kind::RelocatedCubin);
        let images =
            cubins.filter_map(|cubin| Image::parse(cubin.bytes.to_vec(), sources.clone()).ok());
        let modules = Modules(images.collect());
        let holds_global_memory = tables.all(Kind::GlobalMemory).next().is_some();
        let (log_path, logs) = (Log::path_beside(path), LogCache::default());
        Ok(Self { tables, grids, warps, global, holds_global_memory, modules, log_path, logs })
    }

    /// Returns the first exception. Once every faulted warp has exited, only their SM's row has it.
    pub fn first_fault(&self) -> Option<Fault> {
        let in_warp = |entry: &WarpEntry| {
            self.tables.rows(entry.row, Kind::Lanes).find_map(|row| {
                Some(Fault {
                    exception: Exception::from_code(row.u32(32)?)?,
                    thread: Some(entry.warp.first.with_lane(row.u32(16)?)),
                    pc: entry.error_pc,
                })
            })
        };
        let in_sm = |row: Row<'_>| {
            let pc = row.u64(16).filter(|_| row.u32(12) != Some(0)).map(Pc);
            Some(Fault { exception: Exception::from_code(row.u32(8)?)?, thread: None, pc })
        };
        let faults = self.warps.values().filter_map(in_warp);
        let sms = || self.tables.all(Kind::Sms).flat_map(|table| table.rows());
        faults
            .min_by_key(|fault| fault.thread.map(ThreadId::order))
            .or_else(|| sms().find_map(in_sm))
    }

    fn warp(&self, thread: ThreadId) -> Read<&WarpEntry> {
        self.warps.get(&thread.with_lane(0)).ok_or(Unavailable::NotCaptured)
    }

    fn grid(&self, thread: ThreadId) -> Option<&GridEntry> {
        self.grids.iter().find(|entry| entry.grid == thread.grid)
    }

    /// Finds a lane's row. That is not the lane's number, once an earlier lane has exited.
    fn lane_row(&self, thread: ThreadId) -> Read<RowId> {
        let mut rows = self.tables.rows(self.warp(thread)?.row, Kind::Lanes);
        let row = rows.find(|row| row.u32(16) == Some(thread.lane()));
        row.map(|row| row.id).ok_or(Unavailable::NotCaptured)
    }

    fn registers(&self, owner: RowId, words: Kind, predicates: Kind) -> Read<Registers> {
        let read = |kind| {
            let words = self.tables.child(owner, kind)?.bytes.as_chunks().0.iter();
            Some(words.map(|word| u32::from_le_bytes(*word)))
        };
        Ok(Registers {
            words: read(words).ok_or(Unavailable::NotCaptured)?.collect(),
            predicates: read(predicates).into_iter().flatten().map(|word| word != 0).collect(),
        })
    }
}

fn global_memory(
    tables: &Tables,
    pieces: &[(u64, u32)],
    address: u64,
    size: usize,
) -> Option<Vec<u8>> {
    gather(address, size, |at| {
        let piece = pieces.partition_point(|(start, _)| *start <= at).checked_sub(1)?;
        let section = tables.section(pieces[piece].1)?;
        tail_of(section.bytes, section.address, at)
    })
}

/// Reads three words of a grid's constant bank 0, which lies in global memory.
fn in_first_bank(tables: &Tables, pieces: &[(u64, u32)], grid: RowId, offset: u64) -> Option<Dim3> {
    let bank = tables.rows(grid, Kind::ConstantBanks).find(|row| row.u32(12) == Some(0))?;
    let bytes = global_memory(tables, pieces, bank.u64(0)?.checked_add(offset)?, 12)?;
    let words: [_; 3] = bytes.as_chunks().0.try_into().ok()?;
    Some(Dim3(words.map(u32::from_le_bytes)))
}

/// Returns the smallest size of a grid that holds all its resident blocks.
fn least_size<'a>(grid: Grid, blocks: impl Iterator<Item = Row<'a>>) -> Dim3 {
    let indices = blocks.filter(|row| row.u64(0) == Some(grid.id)).filter_map(|row| row.triple(8));
    indices.fold(grid.blocks, |size, index| {
        Dim3([0, 1, 2].map(|axis| size.0[axis].max(index[axis].saturating_add(1))))
    })
}

fn read_grid(tables: &Tables, device: u32, device_row: Row<'_>, row: Row<'_>) -> Option<GridEntry> {
    let (blocks, threads) = (Dim3(row.triple(72)?), Dim3(row.triple(84)?));
    let context =
        tables.rows(device_row.id, Kind::Contexts).find(|found| found.u64(0) == row.u64(8));
    // In a cluster, the shared window spans several blocks.
    let cluster = row.triple(104).map(Dim3).filter(|cluster| cluster.volume() > 1);
    let windows = Windows {
        shared: context.and_then(|context| context.u64(8)).filter(|_| cluster.is_none()),
        local: context.and_then(|context| context.u64(16)),
    };
    let grid = Grid { device, id: row.u64(0)?, blocks, threads };
    let (row, parameters_start) = (row.id, row.u64(48)?);
    let entry = GridEntry { grid, row, parameters_start, windows, cluster, is_size_known: true };
    (threads.volume() <= MAX_BLOCK_THREADS).then_some(entry)
}

fn read_block(
    tables: &Tables,
    grids: &[GridEntry],
    block: Row<'_>,
    warps: &mut HashMap<ThreadId, WarpEntry>,
) -> Option<()> {
    let grid = grids.iter().find(|entry| Some(entry.grid.id) == block.u64(0))?.grid;
    let block_index = Dim3(block.triple(8)?);
    for row in tables.rows(block.id, Kind::Warps) {
        let (valid, active) = (row.u32(12)?, row.u32(16)?);
        let mut lanes = tables.rows(row.id, Kind::Lanes);
        let is_leader =
            |lane: &Row<'_>| active == 0 || lane.u32(16) == Some(active.trailing_zeros());
        let Some(leader) = lanes.find(is_leader) else { continue };
        let thread =
            Some(Dim3(leader.triple(20)?)).filter(|&thread| grid.threads.contains(thread))?;
        let first = grid.thread(block_index, thread).with_lane(0);
        let entry = WarpEntry {
            warp: Warp { first, valid, active, pc: Pc(leader.u64(0)?), halted: row.u32(20)? != 0 },
            row: row.id,
            block_row: block.id,
            error_pc: row.u64(0).filter(|_| row.u32(24) != Some(0)).map(Pc),
            lanes_in_driver: row.u32(48).unwrap_or(0),
        };
        warps.insert(first, entry);
    }
    Some(())
}

impl Target for Dump {
    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    fn modules(&self) -> Modules {
        self.modules.clone()
    }

    fn fault(&self) -> Result<Option<Fault>> {
        Ok(self.first_fault())
    }

    fn log(&self) -> Result<Option<Rc<Log>>> {
        self.logs.read(&self.log_path)
    }
}

impl Machine for Dump {
    fn has_overflowed_stack(&self, thread: ThreadId) -> bool {
        let top =
            self.state(thread).ok().and_then(|state| state.registers.get(Register::STACK_POINTER));
        let stack =
            self.lane_row(thread).ok().and_then(|row| self.tables.child(row, Kind::LocalMemory));
        top.zip(stack).is_some_and(|(top, stack)| u64::from(top) < stack.address)
    }

    fn is_whole_copy(&self) -> bool {
        true
    }

    fn grids(&self) -> Result<Vec<Grid>> {
        Ok(self.grids.iter().map(|entry| entry.grid).collect())
    }

    fn warps(&self, block: Option<Dim3>) -> Result<Vec<Warp>> {
        let all = self.warps.values().map(|entry| entry.warp);
        let mut warps: Vec<_> =
            all.filter(|warp| block.is_none_or(|b| b == warp.first.block)).collect();
        warps.sort_by_key(|warp| warp.first.order());
        Ok(warps)
    }

    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>> {
        let Ok(entry) = self.warp(thread) else { return Ok(Vec::new()) };
        let lane = |row: Row<'_>| {
            let number = row.u32(16).filter(|&number| number < WARP_SIZE)?;
            let active = entry.warp.active >> number & 1 == 1;
            let exception = Exception::from_code(row.u32(32)?).map(Exception::kind);
            Some(Lane {
                thread: thread.with_lane(number),
                pc: Pc(row.u64(0)?),
                active,
                halted: entry.warp.halted && active,
                in_driver: row.u32(40)? > 0 || entry.lanes_in_driver >> number & 1 == 1,
                exception,
            })
        };
        Ok(self.tables.rows(entry.row, Kind::Lanes).filter_map(lane).collect())
    }

    fn state(&self, thread: ThreadId) -> Read<Arc<ThreadState>> {
        let row = self.lane_row(thread)?;
        let calls = self.tables.rows(row, Kind::Backtrace);
        let mut calls: Vec<_> = calls.filter_map(|call| call.u32(16).zip(call.u64(8))).collect();
        calls.sort_unstable();
        Ok(Arc::new(ThreadState {
            registers: self.registers(row, Kind::Registers, Kind::Predicates)?,
            returns: calls.into_iter().map(|(_level, address)| Pc(address)).collect(),
        }))
    }

    fn uniform_registers(&self, thread: ThreadId) -> Read<Registers> {
        self.registers(self.warp(thread)?.row, Kind::UniformRegisters, Kind::UniformPredicates)
    }

    fn memory(&self, thread: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>> {
        let missing = Unavailable::NotCaptured;
        let (owner, kind, start) = match space {
            Space::Local => (self.lane_row(thread)?, Kind::LocalMemory, None),
            Space::Shared => (self.warp(thread)?.block_row, Kind::SharedMemory, None),
            Space::Parameter => {
                let grid = self.grid(thread).ok_or(missing)?;
                (grid.row, Kind::Parameters, Some(grid.parameters_start))
            }
            _ => return global_memory(&self.tables, &self.global, address, size).ok_or(missing),
        };
        let section = self.tables.child(owner, kind).ok_or(missing)?;
        let start = start.unwrap_or(section.address);
        gather(address, size, |at| tail_of(section.bytes, start, at)).ok_or(Unavailable::Unreadable)
    }

    fn shared_size(&self, thread: ThreadId) -> Option<u64> {
        let shared = self.tables.child(self.warp(thread).ok()?.block_row, Kind::SharedMemory)?;
        Some(shared.bytes.len() as u64)
    }

    fn windows(&self, thread: ThreadId) -> Windows {
        self.grid(thread).map(|entry| entry.windows).unwrap_or_default()
    }

    fn image_at(&self, pc: Pc) -> Option<Arc<Image>> {
        self.modules.at(pc)
    }

    fn error_pc(&self, thread: ThreadId) -> Option<Pc> {
        self.warp(thread).ok()?.error_pc
    }

    fn cluster_size(&self, thread: ThreadId) -> Option<Dim3> {
        self.grid(thread)?.cluster
    }

    fn knows_size_of(&self, grid: Grid) -> bool {
        self.grids.iter().any(|entry| entry.grid == grid && entry.is_size_known)
    }

    fn multiprocessors(&self, device: u32) -> Option<u32> {
        self.tables.all(Kind::Devices).next()?.rows().nth(device as usize)?.u32(36)
    }

    fn has_global_memory(&self, addresses: RangeInclusive<u64>) -> Option<bool> {
        let before_end = self.global.partition_point(|(start, _)| start <= addresses.end());
        let last =
            self.global[..before_end].last().and_then(|(_, index)| self.tables.section(*index));
        let end = last.map_or(0, |last| last.address.saturating_add(last.bytes.len() as u64));
        // Managed memory is kept even in a dump that leaves the rest out.
        self.holds_global_memory.then_some(end > *addresses.start())
    }
}
