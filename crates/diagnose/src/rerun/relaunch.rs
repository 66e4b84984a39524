//! The launch in focus from its beginning: whole where all its memory can be had as it was, and
//! else a block at a time.

use super::entry::Prepared;
use super::{CaptureRequest, Rerunner, usable};
use crate::Diagnoser;
use std::ops::Range;
use tracing::debug;
use warpdbg_agent::log::Allocation;
use warpdbg_cuda::{Grid, ThreadId};
use warpdbg_inspect::Inspector;
use warpdbg_interp::check::Region;
use warpdbg_interp::{LaunchOptions, Rerun, State, ThreadIndex, Timeline};
use warpdbg_report::{Result, WrongState};
use warpdbg_target::{GpuMemory, KernelCode, interpret, thread_id};

/// Gives the states from which the launch in focus can be run again.
pub(crate) struct Relaunch<'a> {
    pub setup: LaunchSetup,
    /// The state from which all of [`Self::blocks`] run.
    pub whole: Option<State>,
    gpu: Option<Rerunner<'a>>,
}

/// What it takes to show the launch on the CPU.
#[derive(Clone)]
pub(crate) struct LaunchSetup {
    pub code: KernelCode,
    pub grid: Grid,
    /// The GPU's memory, if a GPU stands behind the launch.
    pub memory: Option<GpuMemory>,
}

impl LaunchSetup {
    pub fn thread(&self, thread: ThreadIndex) -> ThreadId {
        thread_id(self.grid, thread)
    }
}

impl Rerunner<'_> {
    /// Returns the allocations that the launch may use, if the agent has logged them.
    pub(super) fn allocations(&self) -> Option<Vec<Region>> {
        let (log, thread) =
            (self.inspector.log()?, self.inspector.thread(self.memory.witness).ok()?);
        let region = |it: Allocation| Region {
            is_pool: log.is_pooled(&it),
            ..Region::new("an allocation", it.bytes())
        };
        Some(usable(&log, &thread).into_values().map(region).collect())
    }

    /// Copies all memory that the launch can reach, and returns its beginning on that copy.
    fn whole(&self) -> Result<State> {
        let regions = self.reached(&CaptureRequest::default())?.into_iter();
        let buffers = regions.map(|((name, at), bytes)| (name, at.start, bytes)).collect();
        self.launch.begin(
            &self.original,
            LaunchOptions { buffers, pools: self.pools(), ..Default::default() },
        )
    }
}

impl<'a> Relaunch<'a> {
    /// Returns a launch on the CPU, which begins in this state.
    pub fn of_state(code: KernelCode, grid: Grid, start: State) -> Self {
        Self { setup: LaunchSetup { code, grid, memory: None }, whole: Some(start), gpu: None }
    }

    pub fn of(inspector: Inspector<'a>, wants_whole: bool) -> Result<Self> {
        if let Some(cpu) = inspector.target.interpreter() {
            return Ok(Self::of_state(cpu.code(), cpu.grid(), cpu.beginning()));
        }
        let gpu = Rerunner::new(inspector, inspector.gpu_focus()?, None)?;
        let whole = (wants_whole && gpu.is_at_entry(None)?).then(|| gpu.whole());
        let whole =
            whole.and_then(|it| it.inspect_err(|why| debug!(%why, "blocks run alone")).ok());
        inspector.context.interrupt.check()?;
        let memory = Some(gpu.memory.clone());
        let setup = LaunchSetup { code: gpu.original.clone(), grid: gpu.launch.grid, memory };
        Ok(Self { setup, whole, gpu: Some(gpu) })
    }

    pub fn blocks(&self) -> Range<u64> {
        self.whole.as_ref().map_or(0..self.setup.grid.blocks.volume(), |it| it.launch().blocks())
    }

    /// Returns a state from which a block can run.
    pub fn start(&self, block: u64) -> Result<State> {
        if let Some(whole) = &self.whole {
            return Ok(whole.clone());
        }
        let gpu = self.gpu.as_ref().ok_or(WrongState::NotRunning)?;
        let run = gpu.run_block(self.setup.thread(ThreadIndex { block, rank: 0 }))?;
        gpu.launch.begin_rerun(&gpu.original, Rerun { follows_all: true, ..run.rerun })
    }

    /// Returns a reader of the GPU's memory.
    pub fn read_page(&self) -> impl Fn(u64, usize) -> Option<Vec<u8>> {
        |address, size| self.gpu.as_ref()?.read_page()(address, size)
    }

    /// Returns the allocations that a check needs for blocks that run alone, if they are known.
    pub fn allocations(&self) -> Option<Vec<Region>> {
        if let Some(whole) = &self.whole {
            return whole.launch().rerun().is_none().then(Vec::new);
        }
        let gpu = self.gpu.as_ref()?;
        let live = gpu.allocations()?.into_iter();
        let variables = gpu.launch.variables().into_iter();
        Some(live.chain(variables.map(|(name, bytes)| Region::new(name, bytes))).collect())
    }
}

impl Diagnoser<'_> {
    /// Moves to a launch on the CPU, with this thread in focus.
    pub(crate) fn show_timeline(
        &mut self,
        setup: &LaunchSetup,
        timeline: Timeline,
        thread: ThreadIndex,
    ) -> Result<()> {
        let (time, thread) = (timeline.state().time(), setup.thread(thread));
        let is_twin = |code: &KernelCode| code.program.layout().is_triton_twin();
        let is_shown = self.cpu().is_some_and(|cpu| {
            cpu.grid() == setup.grid && is_twin(&cpu.code()) == is_twin(&setup.code)
        });
        if setup.memory.is_some() || !is_shown {
            let memory = setup.memory.clone();
            let context = self.controller.context();
            let cpu = interpret(&setup.code, timeline.initial_state(), setup.grid, context);
            cpu.adopt(timeline);
            cpu.rewind(time, Some(thread));

            return self.enter(Prepared::new(cpu, memory, thread));
        }
        if let Some(cpu) = self.cpu() {
            cpu.adopt(timeline);
        }
        self.controller.go_to_moment(time, thread)
    }
}
