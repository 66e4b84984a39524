//! Runs a block of the GPU's launch again on the CPU. The GPU is the judge: a rerun that it does
//! not bear out is refused, and nothing of it is shown.

mod agreement;
mod capture;
mod entry;
mod fault;
mod relaunch;
mod triton;
mod twin;
mod visit;
mod writer;

use crate::launch::usable;
pub(super) use agreement::{site_at, sites};
pub use capture::CaptureRequest;
pub(super) use fault::FaultRerun;
pub(super) use relaunch::{LaunchSetup, Relaunch};
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
pub(super) use triton::finding_in_twin;
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::{Inspector, Thread, pointer_arguments};
use warpdbg_interp::{DeviceMemory, PageCache, Rerun};
use warpdbg_report::{Diagnosis, Note, Refusal, Result, WrongState};
use warpdbg_sass::{Access, AccessKind, Control, Instruction};
use warpdbg_target::{
    BlockRun, Code, GpuLaunch, GpuMemory, Interpreter, KernelCode, Machine, Warp,
};
use warpdbg_target::{BlockRunner, Context, interpret};

/// A block that takes longer is cut short.
const RERUN_TIME: Duration = Duration::from_secs(20);

/// What has been rerun at the GPU's present stop.
#[derive(Default)]
pub(crate) struct Reruns {
    fault: Option<std::result::Result<Rc<FaultRerun>, Refusal>>,
    /// The explanation of the GPU's fault, from just before a rerun was entered.
    pub gpu_diagnosis: Option<Diagnosis>,
    /// Whether the user has been taken into the twin once, and may have left it.
    has_entered: bool,
    /// The twin of a Triton kernel, for the thread that was in focus when its variables were asked for.
    twin_at_stop: Option<(ThreadId, entry::Prepared)>,
    /// The findings of the last check.
    pub(super) findings: Vec<super::check::FindingReplay>,
}

/// Returns whether the agent's log shows that a pointer argument leads to pinned memory.
fn has_pinned_argument(inspector: Inspector<'_>, thread: &Thread<'_>) -> bool {
    let Some(log) = inspector.log() else { return false };
    let pointers = pointer_arguments(thread).0;
    let mut pinned = log.journal.live.values().filter(|allocation| allocation.is_on_host);
    pinned.any(|allocation| pointers.iter().any(|pointer| allocation.contains(pointer.address)))
}

/// One launch on the stopped GPU, ready to have its blocks rerun.
struct Rerunner<'a> {
    inspector: Inspector<'a>,
    machine: &'a dyn Machine,
    launch: GpuLaunch,
    /// The PTX that the GPU's code was made from, as against a twin's.
    original: KernelCode,
    /// The `-G` build or the source that lends its variables, if the user has named one.
    twin: Option<PathBuf>,
    memory: GpuMemory,
    pages: Arc<PageCache>,
    /// A cache for [`Self::single_buffers`], which every block asks for.
    single: OnceCell<Vec<Range<u64>>>,
    /// What the user should know, though it refuses nothing.
    warnings: RefCell<Vec<Note>>,
}

impl<'a> Rerunner<'a> {
    fn new(inspector: Inspector<'a>, witness: ThreadId, twin: Option<PathBuf>) -> Result<Self> {
        if inspector.is_past() {
            return Err(WrongState::Past.into());
        }
        let (machine, thread) = (inspector.machine()?, inspector.thread(witness)?);
        let kernel = thread.kernel().ok_or(Refusal::UnknownCode)?;
        if machine.is_whole_copy() && has_pinned_argument(inspector, &thread) {
            return Err(Refusal::PinnedMemory.into());
        }
        let mut launch = GpuLaunch::of(machine, witness, kernel)?;
        launch.description = thread.launch_description();
        let programs = inspector.caches.argument_names.programs();
        let original = launch.find_ptx(&programs, &inspector.context.sources)?;
        let allocations = inspector.target.program().and(inspector.log()).map(|log| {
            let live = usable(&log, &thread).into_values();
            let live = live.map(|it| it.address..it.address + it.size.max(1));
            live.chain(launch.variables().into_iter().map(|(_, at)| at)).collect()
        });
        let memory = GpuMemory { witness, allocations };
        let (pages, single, warnings) = Default::default();
        Ok(Self { inspector, machine, launch, original, twin, memory, pages, single, warnings })
    }

    fn read_page(&self) -> impl Fn(u64, usize) -> Option<Vec<u8>> {
        |address, size| self.memory.read(self.machine, address, size)
    }

    /// Returns the GPU's memory as the interpreter sees it. All blocks share the fetched pages.
    fn device_memory(&self) -> DeviceMemory {
        let is_complete =
            !self.machine.is_whole_copy() || self.machine.has_global_memory(0..=u64::MAX).is_some();
        DeviceMemory { pages: self.pages.clone(), is_complete, ..DeviceMemory::default() }
    }

    /// Returns whether the warps of a block, or else of the launch, have yet to write anything.
    fn is_at_entry(&self, block: Option<ThreadId>) -> Result<bool> {
        // The other blocks of a cluster are rerun too.
        let block = block.filter(|_| self.launch.cluster.is_none());
        let mut warps = self.machine.warps(block.map(|id| id.block))?;
        warps.retain(|warp| warp.first.grid == self.launch.grid);
        let is_fresh = |warp: &Warp| {
            let Some(Code { function, offset, .. }) = Code::at(self.machine, warp.pc) else {
                return false;
            };
            // A `-G` prologue stores, but only to the stack.
            let is_private = |it: &Access| it.kind == AccessKind::Load || function.has_variables();
            let is_harmless = |(at, it): (u32, Instruction)| {
                it.control(at) != Control::Call
                    && !it.is_undecoded_store()
                    && it.accesses().iter().all(is_private)
            };
            let is_in_prologue = function.is_kernel && offset <= function.body_start();
            let mut earlier = function.code.iter().take_while(|(at, _)| *at < offset);
            is_in_prologue && warp.active == warp.valid && earlier.all(is_harmless)
        };
        let has_first = warps.iter().any(|warp| block.is_some() || warp.first.block_rank() == 0);
        Ok(self.inspector.fault.is_none() && has_first && warps.iter().all(is_fresh))
    }

    /// Returns the allocations in the agent's log that are no framework's pool.
    fn single_buffers(&self) -> &[Range<u64>] {
        self.single.get_or_init(|| {
            let Some(log) = self.inspector.log() else { return Vec::new() };
            let single = log.journal.live.values().filter(|allocation| !log.is_pooled(allocation));
            single.map(|allocation| allocation.bytes()).collect()
        })
    }

    fn with_runner<T>(&self, action: impl FnOnce(BlockRunner<'_>) -> T) -> T {
        let (read_page, interrupted) = (&self.read_page(), &rerun_deadline(self.inspector.context));
        action(BlockRunner { launch: &self.launch, code: &self.original, read_page, interrupted })
    }

    /// Runs a thread's block to its end. Past the entry, what the launch may have stored is
    /// doubted.
    fn run_block(&self, of: ThreadId) -> Result<BlockRun> {
        let (block, memory) = (of.block_rank(), self.device_memory());
        let rerun = Rerun { block, memory, ..Rerun::default() };
        let run = match self.is_at_entry(Some(of))? || self.is_at_entry(None)? {
            true => self.with_runner(|runner| runner.run(rerun)),
            false => self.with_runner(|runner| runner.run_midway(rerun, self.single_buffers())),
        };
        self.inspector.context.interrupt.check().and(run)
    }

    /// Returns an interpreter that stands at the beginning of a block.
    fn cpu(&self, code: &KernelCode, rerun: Rerun) -> Result<Rc<dyn Interpreter>> {
        let state = self.launch.begin_rerun(code, rerun)?;
        Ok(interpret(code, state, self.launch.grid, self.inspector.context))
    }
}

/// Returns a test of whether a rerun must be cut short, which also reports progress.
fn rerun_deadline(context: &Context) -> impl Fn() -> bool {
    let (start, has_reported) = (Instant::now(), std::cell::Cell::new(false));
    move || {
        if start.elapsed() > Duration::from_secs(1) && !has_reported.replace(true) {
            context.progress("rerunning a block on the CPU");
        }
        context.interrupt.is_raised() || start.elapsed() > RERUN_TIME
    }
}
