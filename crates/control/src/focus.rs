//! Chooses the thread and the frame.

use crate::Controller;
use warpdbg_cuda::{Dim3, Grid, ThreadId, WARP_SIZE};
use warpdbg_inspect::Viewpoint;
use warpdbg_report::{Absent, Error, Frame, Place, Result, WrongState};
use warpdbg_target::{Focus, Machine};

/// A change of the GPU thread in focus. What it does not name stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FocusRequest {
    pub device: Option<u32>,
    /// The launch, where several kernels run at once.
    pub grid: Option<u64>,
    pub block: Option<Dim3>,
    pub thread: Option<Dim3>,
    /// The warp's number within its block.
    pub warp: Option<u32>,
    pub lane: Option<u32>,
}

impl FocusRequest {
    pub fn apply(self, grid: Grid, current: Option<ThreadId>) -> Result<ThreadId> {
        let block = self.block.or(current.map(|id| id.block)).unwrap_or_default();
        let mut thread = self.thread.or(current.map(ThreadId::thread)).unwrap_or_default();
        let lane = self.lane.unwrap_or(grid.threads.linear(thread) as u32 % WARP_SIZE);
        if self.warp.is_some() || self.lane.is_some() {
            let warp =
                self.warp.map_or(grid.threads.linear(thread) / u64::from(WARP_SIZE), u64::from);
            thread = grid.threads.unravel(warp * u64::from(WARP_SIZE) + u64::from(lane));
        }
        if lane >= WARP_SIZE {
            return Err(Error::no_such("lane", format!("{lane}; a warp has lanes 0 to 31")));
        }
        if self.lane.or(self.warp).is_some() && !grid.threads.contains(thread) {
            return Err(Error::no_such(
                "such lane",
                format!("in a block of {} threads", grid.threads.volume()),
            ));
        }
        if grid.blocks.contains(block) && grid.threads.contains(thread) {
            return Ok(grid.thread(block, thread));
        }
        let size =
            format!("{} blocks of {} threads", grid.blocks.as_size(), grid.threads.as_size());
        Err(Error::CannotFocus {
            thread: format!("block {block} thread {thread}"),
            why: Absent::OutsideGrid(size),
        })
    }
}

/// Returns why a thread is not resident. The GPU starts blocks in order, so its block has finished
/// if a later one is resident.
fn why_absent(machine: &dyn Machine, id: ThreadId) -> Result<Absent> {
    let warps = machine.warps(None)?;
    let same_grid = warps.iter().filter(|warp| warp.first.grid == id.grid);
    let resident: std::collections::BTreeSet<_> =
        same_grid.map(|warp| warp.first.block_rank()).collect();
    // A grid that fits on the GPU whole starts all its blocks at once.
    let fits = id.grid.blocks.volume() <= SMALLEST_GPU_BLOCKS;
    Ok(if fits || resident.last() >= Some(&id.block_rank()) {
        Absent::Exited
    } else {
        Absent::NotStarted
    })
}

/// So many blocks of any kernel are resident at once, on any GPU that CUDA supports today.
const SMALLEST_GPU_BLOCKS: u64 = 14;

impl Controller {
    pub fn focus_gpu(&mut self, request: FocusRequest) -> Result<Place> {
        let (machine, current) = (self.inspect().machine()?, self.inspect().gpu_focus().ok());
        let mut grids = machine.grids()?;
        grids.sort_by_key(|grid| current.is_none_or(|id| id.grid != *grid));
        let named = |grid: &Grid| {
            request.grid.is_none_or(|id| id == grid.id)
                && request.device.is_none_or(|d| d == grid.device)
        };
        let missing = || match grids.as_slice() {
            [] => WrongState::NoGpuThread.into(),
            _ => {
                let running: Vec<_> = grids
                    .iter()
                    .map(|grid| format!("device {} grid {}", grid.device, grid.id))
                    .collect();
                Error::no_such("such grid; there is", running.join(", "))
            }
        };
        let grid = grids.iter().copied().find(named).ok_or_else(missing)?;
        let mut id = request.apply(grid, current.filter(|id| id.grid == grid))?;
        let target = self.inferior.target.clone();
        let cpu = target.interpreter();
        if cpu.is_some_and(|cpu| !cpu.shown().launch().has_block(id.block_rank())) {
            let why = if self.is_in_rerun() {
                "in this rerun; `rerun block B` starts one"
            } else {
                "in this capture"
            };
            return Err(Error::no_such("other block", why));
        }
        if let Some(cpu) = cpu
            && machine.lane(id)?.is_none()
        {
            self.bring_thread(cpu, id)?;
        } else if machine.lane(id)?.is_none() {
            // Asked only for a block or a grid, any of its threads will do.
            let is_vague =
                request.thread.is_none() && request.warp.is_none() && request.lane.is_none();
            let others = if is_vague { machine.warps(request.block)? } else { Vec::new() };
            let why = match others.iter().find(|warp| warp.first.grid == grid) {
                Some(warp) => Ok(warp.first.with_lane(warp.valid.trailing_zeros())),
                None if self.inspect().is_past() && machine.lanes(id)?.is_empty() => {
                    Err(Absent::NotRecorded)
                }
                None => Err(why_absent(machine, id)?),
            };
            id = why
                .map_err(|why| Error::CannotFocus { thread: id.coordinates().to_string(), why })?;
        }
        self.set_focus(Focus::Gpu(id))
    }

    pub fn set_focus(&mut self, focus: Focus) -> Result<Place> {
        // Going from lane to lane, the user means to look at the same function in each.
        let (inspector, frame) = (self.inspect(), self.inferior.frame);
        let function = |focus| {
            inspector.in_frame(Viewpoint { focus, frame }, |frame| Ok(frame.site().function)).ok()
        };
        let warp = |focus: Focus| focus.gpu().map(|id| id.with_lane(0));
        let before = inspector.focus.filter(|&old| frame > 0 && warp(old) == warp(focus));
        let before = before.and_then(function);
        let stays = before.is_some() && before == function(focus);
        (self.inferior.frame, self.inferior.focus) = (
            if stays { self.inferior.frame } else { self.inspect().users_level(focus)? },
            Some(focus),
        );
        self.inspect().place(self.inspect().viewpoint()?)
    }

    pub fn select_frame(&mut self, level: usize) -> Result<Frame> {
        let frames = self.inspect().backtrace(self.inspect().viewpoint()?.focus)?;
        let last = frames.len().saturating_sub(1);
        let missing = || Error::no_such("frame", format!("{level}; the last is {last}"));
        let frame = frames.get(level).ok_or_else(missing)?;
        self.inferior.frame = level;
        Ok(Frame { selected: true, ..frame.clone() })
    }
}
