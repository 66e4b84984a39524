//! Runs chosen blocks of a launch on the interpreter, with its checks, on all cores.

use crate::evidence::Evidence;
use crate::kernels::PtxCode;
use crate::launch::Finished;
use crate::{BlockRun, Examination, NamedLaunch, Shared, lock};
use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use warpdbg_cuda::{ByteSet, Dim3, Grid, Space};
use warpdbg_interp::check::{Check, Problem, Region};
use warpdbg_interp::{DeviceMemory, FaultKind, LaunchOptions, PageReader, Rerun, State};
use warpdbg_target::{GpuLaunch, KernelCode};

/// Copying so many bytes takes as long as checking one instruction.
const BYTES_PER_INSTRUCTION: u64 = 256;

// The interpreter's work is counted in the instructions of warps, of which it checks some millions a second.
const MAX_BLOCK_INSTRUCTIONS: u64 = 8 << 20;
const MAX_LAUNCH_INSTRUCTIONS: u64 = 4 << 20;
/// What a kernel may spend on kinds of block. It may spend as much again on suspects.
pub(crate) const KERNEL_BUDGET: u64 = 16 << 20;

/// One launch, as the interpreter can run it.
pub(crate) struct Examiner {
    shared: Arc<Shared>,
    pub launch: GpuLaunch,
    is_cooperative: bool,
    code: KernelCode,
    /// The launch's beginning on a whole copy of its memory. Without one, pages are read as needed.
    whole: Option<State>,
    pages: DeviceMemory,
    regions: Vec<Region>,
    unset: Arc<ByteSet>,
    /// Whether the GPU has found any bad access in the kernel.
    has_bad_accesses: bool,
    spent: Arc<AtomicU64>,
}

/// Some blocks to run one after another, or none for the whole launch.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Job {
    pub blocks: Vec<u64>,
    /// Whether the block only stands for its kind, and is left out once the kernel's budget is spent.
    pub is_sample: bool,
}

/// Why a whole copy of a launch's memory is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// So that the program need not wait for the CPU.
    Speed,
    /// So that a finding can be opened.
    Capture,
    /// So that blocks see what others write.
    Blocks,
}

impl Need {
    fn max_bytes(self) -> u64 {
        match self {
            Self::Speed => 4 << 20,
            Self::Capture => 64 << 20,
            Self::Blocks => 512 << 20,
        }
    }
}

/// Returns the launch in the form that the interpreter and captures take.
fn gpu_launch(
    ptx: &PtxCode,
    NamedLaunch { symbol, launch, description }: &NamedLaunch,
    cluster: Option<[u32; 3]>,
) -> GpuLaunch {
    let (layout, starts) = (&ptx.layout, ptx.layout.parameters());
    let parameters = layout.module().functions[layout.kernel()].parameters.iter().zip(starts);
    let arguments = parameters.map(|(parameter, start)| {
        let bytes = launch.arguments.iter().copied().skip((start - starts[0]) as usize);
        bytes.take(parameter.size as usize).collect()
    });
    GpuLaunch {
        cubin: Vec::new(),
        ptx: None,
        symbol: symbol.clone(),
        grid: Grid {
            device: 0,
            id: launch.clock,
            blocks: Dim3(launch.grid),
            threads: Dim3(launch.block),
        },
        dynamic_shared_start: None,
        dynamic_shared_bytes: launch.shared_bytes,
        arguments: arguments.collect(),
        cluster,
        placed: ptx.variables.clone(),
        description: description.clone(),
    }
}

impl Examiner {
    pub fn new(
        shared: Arc<Shared>,
        ptx: &PtxCode,
        finished: &Finished,
        evidence: &Evidence<'_>,
        unset: ByteSet,
    ) -> Self {
        let maybe_overwritten = evidence.doubted.clone();
        Self {
            shared,
            launch: gpu_launch(ptx, &finished.named, finished.cluster),
            is_cooperative: finished.is_cooperative,
            code: ptx.code.clone(),
            whole: None,
            pages: DeviceMemory { is_complete: true, maybe_overwritten, ..DeviceMemory::default() },
            regions: evidence.allocations.values().map(|held| held.region()).collect(),
            unset: unset.into(),
            has_bad_accesses: ptx.has_bad_accesses,
            spent: ptx.sampling.spent.clone(),
        }
    }

    pub fn has_copy(&self) -> bool {
        self.whole.is_some()
    }

    /// Copies all of the launch's memory, if that is as the launch found it, and small enough.
    pub fn copy_memory(&mut self, evidence: &Evidence<'_>, need: Need) {
        if !evidence.doubted.ranges().is_empty() || evidence.bytes() > need.max_bytes() {
            return;
        }
        self.spent.fetch_add(evidence.bytes() / BYTES_PER_INSTRUCTION, SeqCst);
        let copies = evidence.allocations.values().map(|held| {
            let Region { name, bytes, .. } = held.region();
            evidence.read(held, bytes.clone()).map(|contents| (name, bytes.start, contents))
        });
        let pools = self.regions.iter().filter(|it| it.is_pool).map(|it| it.bytes.start).collect();
        let (Ok(buffers), is_cooperative) = (copies.collect(), self.is_cooperative) else { return };
        let options = LaunchOptions { buffers, pools, is_cooperative, ..LaunchOptions::default() };
        let begun = self.launch.begin(&self.code, options);
        self.whole = begun.inspect_err(|why| tracing::debug!(%why, "no rerun")).ok();
    }

    /// Makes the runs that have findings again on a whole copy, so that those can be opened.
    pub fn repeat_findings(&mut self, evidence: &Evidence<'_>, examination: &mut Examination) {
        let has_findings = |run: &BlockRun| !run.result.findings.is_empty();
        if self.has_copy() || !examination.runs.iter().any(has_findings) {
            return;
        }
        self.copy_memory(evidence, Need::Capture);
        examination
            .runs
            .par_iter_mut()
            .filter(|run| self.has_copy() && has_findings(run))
            .for_each(|run| {
                if let Some(again) = self.run(&run.blocks, &|_, _| None).filter(has_findings) {
                    *run = again;
                }
            });
    }

    /// Keeps an examination if there is something to say of it. Only findings need their memory.
    pub fn keep(&self, mut examination: Examination, all: &Mutex<Vec<Examination>>) {
        examination.runs.retain_mut(|BlockRun { result, is_complete, starts, .. }| {
            starts.retain(|_| !result.findings.is_empty());
            !(*is_complete
                && result.findings.is_empty()
                && result.gaps.is_empty()
                && result.remarks.is_empty())
        });
        let Examination { runs, gpu_findings, has_failed_runs, skipped_kinds, start, .. } =
            &mut examination;
        if let Some(whole) =
            self.whole.as_ref().filter(|_| runs.iter().any(|it| !it.starts.is_empty()))
        {
            *start = whole.clone();
        }
        if *has_failed_runs || *skipped_kinds > 0 || !runs.is_empty() || !gpu_findings.is_empty() {
            lock(all).push(examination);
        }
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
