//! What a monitor has found, and what it has left out.

use crate::DriverError;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_agent::log::{Frame, Launch};
use warpdbg_cuda::LaunchDescription;
use warpdbg_events::{Gap, Hazard};
use warpdbg_instrument::{Refusal, Suspicion};
use warpdbg_interp::State;
use warpdbg_interp::check::{CheckResult, Occurrence, Problem};
use warpdbg_report::Site;
use warpdbg_target::{GpuLaunch, KernelCode};

/// Everything about one process. A `stack` is a key of `stacks`.
#[derive(Default)]
pub struct ProcessReport {
    pub pid: u32,
    pub stacks: HashMap<u64, Vec<Frame>>,
    /// The kernels, by their symbols.
    pub kernels: BTreeMap<String, KernelReport>,
    /// The launches of which there is something to say.
    pub examinations: Vec<Examination>,
    pub hazards: Vec<ProgramHazard>,
    /// Copies to the host of which some bytes are unset, and how many.
    pub partial_copies: Vec<(ProgramHazard, u64)>,
    pub gaps: BTreeSet<Gap>,
    /// Whether the program has needed the room in which its unset memory was followed.
    pub has_dropped_shadows: bool,
    /// The stacks of the launches of graphs that could not be taken apart.
    pub unchecked_graphs: BTreeSet<u64>,
    /// What kernels have printed since the program last waited for the GPU.
    pub held_output: Vec<u8>,
    /// The launch that the GPU was running when the process ended or the GPU faulted.
    pub unfinished: Option<Arc<NamedLaunch>>,
}

pub struct NamedLaunch {
    pub symbol: String,
    pub launch: Launch,
    pub description: Option<Arc<LaunchDescription>>,
}

/// How much of a kernel's launches has been checked.
#[derive(Default)]
pub struct KernelReport {
    pub launches: u64,
    pub checked: Tally,
    /// The first of the launches that have been checked.
    pub listed: Vec<ListedLaunch>,
    pub is_optimised: bool,
    /// Whether the kernel's code has any store to global memory.
    pub can_store: bool,
    /// How many kinds of block there have been at least, and how many the interpreter has run.
    pub kinds: u64,
    pub examined_kinds: u64,
    pub omissions: Vec<Omission>,
}

pub struct ListedLaunch {
    /// Its place among all of the process's launches, and among those of its kernel.
    pub clock: u64,
    pub number: u64,
    pub blocks: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub launches: u64,
    pub blocks: u64,
}

/// Something about a kernel that has not been checked.
#[derive(Debug, Clone, PartialEq)]
pub enum Omission {
    Library,
    NoPtx,
    NotRewritten(NotRewritten),
    /// Earlier work was still running, and may have been waiting for the launch.
    Overlap,
    /// There was no room on the GPU for shadow memory.
    NoShadow,
    Pool,
    /// The kernel's child kernels have run one at a time after it, so no race among them could show.
    ChildRaces,
    /// One launch has had more children than can be pending. Holds that limit.
    TooManyChildren(u64),
    /// The driver has refused a launch that another kernel has asked for.
    RefusedChild(DriverError),
    /// The interpreter has refused a launch.
    NotRerun,
    /// The interpreter has found a suspect at this statement harmless, but has not run every block.
    Sampled(Suspicion, Site),
    /// The statement uses global memory in a way that the GPU's checks do not follow.
    Unfollowed(Site),
    /// The GPU has a suspect at this statement, and the interpreter could not judge it.
    Unjudged(Suspicion, Site),
}

/// Why a kernel has run without checks. Each completes "…, since it".
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum NotRewritten {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("has more blocks, allocations or children than the checks can tell apart")]
    TooLarge,
    /// It has the first line of the compiler's message.
    #[error("cannot be compiled with its checks ({0})")]
    Compile(String),
    #[error("cannot be loaded with its checks ({0})")]
    Load(DriverError),
    #[error("cannot be launched with its checks ({0})")]
    Launch(DriverError),
}

/// What the interpreter has found in some blocks that it has run one after another.
pub struct BlockRun {
    /// The blocks, or none if it has run the whole launch in order.
    pub blocks: Vec<u64>,
    /// The state that all began in, or that of each block. Only a run with findings keeps them.
    pub starts: Vec<State>,
    pub result: CheckResult,
    pub is_complete: bool,
}

/// Something that the GPU is sure of, and that the interpreter has not found again.
pub enum GpuFinding {
    Access(Problem, Occurrence),
    /// A thread stores a NaN to global memory.
    Nan(Occurrence),
}

/// An allocation that a finding may concern.
#[derive(Debug, Clone)]
pub struct Provenance {
    pub bytes: Range<u64>,
    pub name: MemoryName,
    pub freed_by: Option<u64>,
    /// Whether it is the host's own memory, which the GPU cannot use.
    pub is_foreign: bool,
}

#[derive(Debug, Clone)]
pub enum MemoryName {
    /// It has the stack of the call that has allocated the memory.
    AllocatedAt(u64),
    /// It has the variable's symbol.
    Variable(String),
}

/// The findings in one launch.
pub struct Examination {
    pub named: Arc<NamedLaunch>,
    pub launch: GpuLaunch,
    /// The kernel's PTX, and any cubin that it is taken from.
    pub text: Arc<str>,
    pub cubin: Option<Arc<[u8]>>,
    pub code: KernelCode,
    /// A state at the launch's beginning, which has at least its arguments.
    pub start: State,
    /// Whether the states hold memory just as the launch found it, so that users can be shown them.
    pub is_faithful: bool,
    /// How many kinds of block were left out after all, for want of time.
    pub skipped_kinds: u64,
    /// Whether the interpreter could not run some blocks as the GPU has.
    pub has_failed_runs: bool,
    pub runs: Vec<BlockRun>,
    pub gpu_findings: Vec<GpuFinding>,
    pub allocations: Vec<Provenance>,
}

/// Where an access between launches comes from.
pub enum Source {
    /// A launch, with the addresses of the statements that may have made the access.
    Launch {
        named: Arc<NamedLaunch>,
        code: KernelCode,
        statements: Vec<u64>,
    },
    Call {
        function: String,
        stack: u64,
    },
}

/// A hazard, with how often the same places in the program have had it.
pub struct ProgramHazard {
    pub hazard: Hazard<Arc<Source>>,
    pub memory: Option<Provenance>,
    pub count: u64,
}

impl Provenance {
    /// Returns what the interpreter calls this memory.
    pub(crate) fn region_name(&self) -> &str {
        match &self.name {
            MemoryName::AllocatedAt(_) => "an allocation",
            MemoryName::Variable(symbol) => symbol,
        }
    }
}

impl Source {
    pub fn stack(&self) -> u64 {
        match self {
            Self::Launch { named, .. } => named.launch.stack,
            Self::Call { stack, .. } => *stack,
        }
    }
}

impl BlockRun {
    pub fn is_whole(&self) -> bool {
        self.blocks.is_empty()
    }
}

impl KernelReport {
    pub(crate) fn omit(&mut self, omission: Omission) {
        if !self.omissions.contains(&omission) {
            self.omissions.push(omission);
        }
    }
}

impl Tally {
    pub(crate) fn add(&mut self, blocks: u64) {
        (self.launches, self.blocks) = (self.launches + 1, self.blocks.saturating_add(blocks));
    }
}
