//! Runs chosen blocks of a launch on the interpreter, with its checks, on all cores.

use crate::evidence::Evidence;
use crate::{BlockRun, Examination, Shared};
use rayon::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use warpdbg_cuda::{ByteSet, Space};
use warpdbg_interp::check::{Check, Problem, Region};
use warpdbg_interp::{DeviceMemory, FaultKind, LaunchOptions, PageReader, Rerun, State};
use warpdbg_target::{GpuLaunch, KernelCode};

/// Up to this size, a launch's memory is copied whole, and the program need not wait for the CPU.
const SMALL_BYTES: u64 = 64 << 20;
/// Blocks that signal to each other need a whole copy, and get one up to this size.
const MAX_COPIED_BYTES: u64 = 512 << 20;
/// Copying so many bytes takes as long as checking one instruction.
const BYTES_PER_INSTRUCTION: u64 = 256;

// The interpreter's work is counted in the instructions of warps, of which it checks some millions a second.
const MAX_BLOCK_INSTRUCTIONS: u64 = 8 << 20;
const MAX_LAUNCH_INSTRUCTIONS: u64 = 4 << 20;
/// What a kernel may spend on kinds of block. It may spend as much again on suspects.
pub(crate) const KERNEL_BUDGET: u64 = 16 << 20;

/// One launch, as the interpreter can run it.
pub(crate) struct Examiner {
    pub shared: Arc<Shared>,
    pub launch: GpuLaunch,
    pub code: KernelCode,
    /// The launch's beginning on a whole copy of its memory. Without one, pages are read as needed.
    pub whole: Option<State>,
    pages: DeviceMemory,
    regions: Vec<Region>,
    pub unset: Arc<ByteSet>,
    /// Whether the GPU has found any bad access in the kernel.
    pub has_bad_accesses: bool,
    spent: Arc<AtomicU64>,
}

/// Some blocks to run one after another, or none for the whole launch.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Job {
    pub blocks: Vec<u64>,
    /// Whether the block only stands for its kind, and is left out once the kernel's budget is spent.
    pub is_sample: bool,
}

impl Examiner {
    pub fn new(
        shared: Arc<Shared>,
        launch: GpuLaunch,
        code: KernelCode,
        spent: Arc<AtomicU64>,
    ) -> Self {
        let pages = DeviceMemory { is_complete: true, ..DeviceMemory::default() };
        Self {
            shared,
            launch,
            code,
            whole: None,
            pages,
            regions: Vec::new(),
            unset: Arc::default(),
            has_bad_accesses: false,
            spent,
        }
    }

    /// Takes in a launch's memory, and copies all of it if that is small or `is_needed`.
    pub fn take_evidence(
        &mut self,
        evidence: &Evidence<'_>,
        is_needed: bool,
        is_cooperative: bool,
    ) {
        self.regions = evidence.allocations.values().map(|held| held.region()).collect();
        self.pages.maybe_overwritten = evidence.doubted.clone();
        if !evidence.doubted.ranges().is_empty()
            || evidence.bytes() > if is_needed { MAX_COPIED_BYTES } else { SMALL_BYTES }
        {
            return;
        }
        self.spent.fetch_add(evidence.bytes() / BYTES_PER_INSTRUCTION, SeqCst);
        let copies = evidence.allocations.values().map(|held| {
            let Region { name, bytes, .. } = held.region();
            evidence.read(held, bytes.clone()).map(|contents| (name, bytes.start, contents))
        });
        let pools = self.regions.iter().filter(|it| it.is_pool).map(|it| it.bytes.start).collect();
        let Ok(buffers) = copies.collect() else { return };
        let options = LaunchOptions { buffers, pools, is_cooperative, ..LaunchOptions::default() };
        self.whole = self
            .launch
            .begin(&self.code, &options)
            .inspect_err(|why| tracing::debug!(%why, "no rerun"))
            .ok();
    }

    /// Returns the beginning of one block, whose memory is read as it is needed.
    pub fn start_alone(&self, block: u64, memory: DeviceMemory) -> Option<State> {
        let rerun = Rerun { block, memory, follows_all: true, ..Rerun::default() };
        self.launch
            .begin_rerun(&self.code, rerun)
            .inspect_err(|why| tracing::debug!(%why, "no rerun"))
            .ok()
    }

    /// Runs jobs side by side, and puts the runs into an examination.
    pub fn run_all(
        &self,
        jobs: &[Job],
        evidence: Option<&Evidence<'_>>,
        examination: &mut Examination,
    ) {
        let run = |job: &Job| {
            let is_affordable = !job.is_sample || self.spent.load(SeqCst) < KERNEL_BUDGET;
            is_affordable
                .then(|| self.run(&job.blocks, &|address, size| evidence?.read_page(address, size)))
        };
        for outcome in jobs.par_iter().map(run).collect::<Vec<_>>() {
            match outcome {
                None => examination.skipped_kinds += 1,
                Some(Some(run)) if !self.disagrees(&run) => examination.runs.push(run),
                Some(_) => examination.has_failed_runs = true,
            }
        }
    }

    /// Returns whether a run has met something that the GPU would have met too, and has not. The
    /// interpreter then lacks some of the launch's memory, such as a heap, and nothing of the run counts.
    fn disagrees(&self, run: &BlockRun) -> bool {
        run.result.findings.iter().any(|finding| match &finding.problem {
            Problem::OutOfBounds(place, _) => {
                place.space == Space::Global && place.region.is_none() && !self.has_bad_accesses
            }
            Problem::Fault(
                FaultKind::Deadlock | FaultKind::Undefined(_) | FaultKind::EndlessWait(_),
            ) => false,
            Problem::Fault(_) => true,
            _ => false,
        })
    }

    fn run(&self, blocks: &[u64], read_page: PageReader<'_>) -> Option<BlockRun> {
        let limit =
            if blocks.is_empty() { MAX_LAUNCH_INSTRUCTIONS } else { MAX_BLOCK_INSTRUCTIONS };
        let starts = match &self.whole {
            Some(whole) => vec![(whole.clone(), blocks)],
            None => blocks
                .iter()
                .map(|block| Some((self.start_alone(*block, self.pages.clone())?, &[][..])))
                .collect::<Option<_>>()?,
        };
        let (locate, code, first) =
            (self.shared.settings.locate, self.code.clone(), &starts.first()?.0);
        let lines = Box::new(move |address| locate(&code, address).line.filter(|line| *line != 0));
        let mut check = Check::new(
            first,
            if self.whole.is_some() { Vec::new() } else { self.regions.clone() },
            lines,
        );
        if !self.unset.is_empty() {
            check.follow_program(self.unset.clone());
        }
        let (started, mut instructions, mut is_finished) = (std::time::Instant::now(), 0, true);
        for (start, order) in &starts {
            let end = check.run_blocks((start.clone(), order), (Some(read_page), limit), &|| {
                self.shared.is_cancelled.load(SeqCst)
            });
            instructions += end.time();
            is_finished &= end.is_finished();
        }
        self.spent.fetch_add(instructions, SeqCst);
        let result = check.result(|stack| {
            let sites = stack.iter().map(|address| locate(&self.code, *address));
            let site = sites
                .clone()
                .find(warpdbg_report::is_users)
                .or({ sites }.next())
                .unwrap_or_default();
            (site.file, site.line.map_or(stack[0], u64::from))
        });
        let is_complete =
            is_finished || (!blocks.is_empty() && result.blocks >= blocks.len() as u64);
        tracing::debug!(?blocks, instructions, is_complete, time = ?started.elapsed(), "ran blocks on the CPU");
        Some(BlockRun {
            blocks: blocks.to_vec(),
            starts: starts.into_iter().map(|(start, _)| start).collect(),
            result,
            is_complete,
        })
    }
}
