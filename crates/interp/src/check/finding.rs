//! What a check finds.

use crate::{Access, BadAccess, FaultKind, ThreadIndex, Time, Unsupported};
use std::ops::Range;
use warpdbg_cuda::Swizzle;
use warpdbg_ptx::syntax::{Opcode, Space};

/// The address of a statement, and then those of the calls that it is inside, innermost first.
pub type Stack = Vec<u64>;

/// A thread, just before it ran a statement.
#[derive(Debug, Clone)]
pub struct Occurrence {
    pub thread: ThreadIndex,
    pub time: Time,
    pub stack: Stack,
}

/// One bug that a check has found, merged over all threads that have it.
#[derive(Debug, Clone)]
pub struct Finding {
    pub problem: Problem,
    /// The lowest of the threads that have the problem.
    pub primary: Occurrence,
    /// The other thread or statement involved. Each [`Problem`] says what that is.
    pub other: Option<Occurrence>,
    /// How many threads have the problem.
    pub threads: u64,
}

/// The bytes that a finding concerns.
#[derive(Debug, Clone)]
pub struct Location {
    pub space: Space,
    pub address: u64,
    pub size: u64,
    /// The buffer that the pointer came from, or else the one that holds the address.
    pub region: Option<Region>,
    /// The address of that pointer among the kernel's arguments, if it is one.
    pub argument: Option<u64>,
}

/// An allocation or a variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Region {
    pub name: String,
    pub bytes: Range<u64>,
    /// Whether a framework cuts its arrays from the region, which hides overruns of those.
    pub is_pool: bool,
}

impl Region {
    pub fn new(name: impl Into<String>, bytes: Range<u64>) -> Self {
        Self { name: name.into(), bytes, is_pool: false }
    }
}

/// The kind of a [`Finding`], whose two occurrences are called "primary" and "other" here.
#[derive(Debug, Clone)]
pub enum Problem {
    /// Nothing orders the primary access and the other.
    Race(Location, [Access; 2], RaceCause),
    Async(Box<Hazard>),
    /// The primary read memory that nothing had written. The other is where the value mattered.
    Unwritten(Location),
    /// The primary read an unassigned register. The other is where the value mattered.
    Unassigned,
    /// The primary shuffled from this lane, which took no part. The other is where that mattered.
    UndefinedLane(u32, LaneAbsence),
    OutOfBounds(Location, Access),
    /// A tensor map, a descriptor or another block's address has led to bytes that cannot be used.
    Indirect(Location, Box<BadAccess>),
    /// The primary uses a block that the other has freed.
    Freed(Location, Access),
    Misaligned(Location, Access),
    /// The primary made a NaN or an infinity, and the other stored it or what came of it.
    NotFinite {
        value: f64,
        /// The operation that made the value, or `None` if it is a constant or was made from bits.
        operation: Option<MathOperation>,
        operands: Vec<f64>,
        /// Whether the operation seems to be a step of a maths function, and not the user's.
        in_library: bool,
        stored: Location,
    },
    /// The primary loaded a NaN, and the other stored what came of it.
    InputNan {
        loaded: Location,
        stored: Location,
    },
    /// The primary waits at a barrier. The other has gone round it, or waits at another.
    PartialBarrier {
        is_elsewhere: bool,
    },
    /// The primary's lane is not in the mask that it gave.
    LaneNotInMask(u32),
    /// The primary gave the first mask, and a lane that this mask names gave the second.
    MixedMasks([u32; 2]),
    Fault(FaultKind),
}

impl Problem {
    /// Returns the bytes that the problem concerns, if it concerns memory.
    pub fn place(&self) -> Option<&Location> {
        match self {
            Self::Race(place, ..)
            | Self::Unwritten(place)
            | Self::OutOfBounds(place, _)
            | Self::Indirect(place, _)
            | Self::Freed(place, _)
            | Self::Misaligned(place, _)
            | Self::NotFinite { stored: place, .. }
            | Self::InputNan { loaded: place, .. } => Some(place),
            Self::Async(hazard) => hazard.place(),
            _ => None,
        }
    }
}

/// An instruction whose work goes on after its issue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AsyncWork {
    Copy,
    /// A `wgmma`.
    Product,
}

/// A mistake in the use of asynchronous work, or of another block's shared memory.
#[derive(Debug, Clone)]
pub enum Hazard {
    /// The primary accesses bytes that the `work` which the other has issued may still access. The
    /// primary's access is the first of `accesses`, and may be `by` asynchronous work itself.
    InFlight {
        place: Location,
        accesses: [Access; 2],
        by: Option<AsyncWork>,
        work: AsyncWork,
        wait: WaitFault,
    },
    /// The primary uses a result of the `wgmma` that the other has issued.
    Accumulator(WaitFault),
    /// The primary's work reads what the other stores, and nothing orders the two.
    UnorderedStore { place: Location, work: AsyncWork },
    /// The primary's work reads what the other has stored, with no proxy fence between.
    NoProxyFence { place: Location, work: AsyncWork },
    /// The primary's descriptor has another swizzle than the tile that the other has copied.
    Swizzle { place: Location, read: Swizzle, written: Swizzle },
    /// The primary writes data over the mbarrier that the other has made, and nothing has invalidated.
    OverwrittenMbarrier(Location),
    /// The primary uses the shared memory of the block `owner`, which need not be there any more.
    OwnerMayExit { place: Location, access: Access, owner: u64 },
    /// The primary's copy may still use a block's shared memory when that block exits.
    OutlivesBlock { place: Location, access: Access, wait: WaitFault },
}

/// Why no wait keeps a thread from asynchronous work. Each stack is that of a wait.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WaitFault {
    Missing,
    /// The wait that covers the work comes after the use.
    Late(Stack),
    /// Another thread's wait covers the work, but nothing orders the use after that.
    OtherThread(Stack),
    /// The thread's last wait was for an earlier phase of the right mbarrier.
    OtherPhase(Stack),
    /// The thread's last wait was for the mbarrier at one shared address, and the work signals another.
    OtherMbarrier {
        wait: Stack,
        waited: u64,
        signalled: u64,
    },
    /// The work is in one of the newest groups, which the wait leaves in flight.
    LeftPending(Stack),
    /// The work was in no group yet.
    Uncommitted(Stack),
    /// The wait is only for a copy to have read its source.
    OnlyForSource(Stack),
}

impl WaitFault {
    /// Returns the stack of the wait, if there is one.
    pub fn stack(&self) -> Option<&Stack> {
        match self {
            Self::Missing => None,
            Self::Late(wait)
            | Self::OtherThread(wait)
            | Self::OtherPhase(wait)
            | Self::OtherMbarrier { wait, .. }
            | Self::LeftPending(wait)
            | Self::Uncommitted(wait)
            | Self::OnlyForSource(wait) => Some(wait),
        }
    }
}

impl Hazard {
    /// Returns what is wrong with the waiting, if the hazard is a lack of that.
    pub fn wait(&self) -> Option<&WaitFault> {
        match self {
            Self::InFlight { wait, .. }
            | Self::Accumulator(wait)
            | Self::OutlivesBlock { wait, .. } => Some(wait),
            _ => None,
        }
    }

    /// Returns the bytes that the hazard concerns, if it concerns memory.
    fn place(&self) -> Option<&Location> {
        match self {
            Self::InFlight { place, .. }
            | Self::UnorderedStore { place, .. }
            | Self::NoProxyFence { place, .. }
            | Self::Swizzle { place, .. }
            | Self::OverwrittenMbarrier(place)
            | Self::OwnerMayExit { place, .. }
            | Self::OutlivesBlock { place, .. } => Some(place),
            Self::Accumulator(_) => None,
        }
    }

    /// Names the wait that came too late, if none had come by the time of the use.
    pub(super) fn with_late_wait(mut self, late: Stack) -> Self {
        if let Self::InFlight { wait, .. } | Self::Accumulator(wait) = &mut self
            && *wait == WaitFault::Missing
        {
            *wait = WaitFault::Late(late);
        }
        self
    }
}

/// The threads that a fence or an atomic has an effect on. Within one launch, `.sys` is `.gpu`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Block,
    Cluster,
    #[default]
    Device,
}

/// What the two accesses of a race lack.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum RaceCause {
    /// Nothing lies between the accesses that could order them.
    #[default]
    Unordered,
    /// Only a shuffle or a vote lies between the accesses.
    OnlyExchange,
    /// The accesses are volatile, or one is and the other is an atomic.
    OnlyVolatile,
    /// Both accesses are atomic, but one has a scope that leaves out the other's thread.
    NarrowAtomic(Scope),
    /// The flag that this statement writes lies between, but no fence has published the access.
    NoRelease(Stack),
    /// This statement releases the earlier access, within a scope that leaves out the other thread.
    NarrowRelease(Scope, Stack),
    /// A flag lies between, but nothing acquires after the statement that reads it, if that is known.
    NoAcquire(Option<Stack>),
    /// This statement acquires, within a scope that leaves out the other thread.
    NarrowAcquire(Scope, Stack),
    /// Both threads hold a lock, but nothing acquires after this statement has taken it.
    UnfencedLock(Stack),
}

/// An operation that has made a NaN or an infinity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MathOperation {
    /// The maths library's exponential function, which is several instructions.
    Exp,
    /// The maths library's logarithm, which is several instructions.
    FindingLog,
    Instruction(Opcode),
}

impl MathOperation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Exp => "exp",
            Self::FindingLog => "log",
            Self::Instruction(opcode) => opcode.name(),
        }
    }
}

/// Why a lane took no part in a shuffle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LaneAbsence {
    /// The block ends before that lane.
    OutsideBlock,
    Exited,
    NotInMask,
}

/// Something that a check has let pass, though it could be a bug.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Remark {
    /// Threads write the same value to one place, in no order.
    SameValue,
    /// A plain read beside an atomic, as in a compare-and-swap loop.
    ReadBesideAtomic,
    /// A volatile read of global memory is tested as a flag is, and another thread writes there.
    VolatileRead,
    /// An atomic covers a whole word, and another thread uses a part that it does not change.
    SharedWord,
    /// Lanes of a warp share volatile memory without `__syncwarp`.
    Lockstep,
    /// A lane overwrites what another has read, with only a shuffle or a vote between.
    ReadBeforeExchange,
    /// A write waits for a relaxed flag, which another block raised after it had used what it read.
    ReadBeforeProgress,
    /// No acquire follows the reading of a flag, but the access behind it goes past the cache.
    UncachedAfterFlag,
    /// No acquire follows the atomic that tells a block that it is the last.
    LastBlock,
    /// Some threads of the block have exited without coming to a barrier.
    ExitedBeforeBarrier,
    /// Threads meet at different copies of one line's barrier.
    BarrierCopies,
    /// A `wgmma` reads with a swizzle what was copied without one.
    UnswizzledTile,
    /// Unwritten bytes beside written ones were copied.
    Padding,
    /// A NaN was made, and then lost in a minimum, a maximum or a conversion.
    LostNan,
    /// An infinity was made, and its `rsqrt` gave 0, as when a norm overflows.
    LostInfinity,
    /// An infinity from a constant or from the input was stored.
    IntendedInfinity,
}

/// The reason why something could not be checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CoverageGap {
    /// The kernel needs something that the interpreter lacks.
    Unsupported(Unsupported),
    /// More threads have used one place than can be remembered.
    TooManyAccesses,
    /// The path depends on what only the GPU knew.
    UnknownValue,
    /// Unwritten memory went into a matrix instruction or a copy.
    UnwrittenInput,
    /// A bulk copy reads data or a tensor map that the launch has written to global memory.
    GlobalProxyFence,
    /// An access is to no buffer, but an earlier launch may have had the address from `malloc`.
    EarlierHeap,
    /// Too many flags and fences lie between two accesses.
    ComplexOrdering,
    /// The record of accesses has outgrown its limit.
    OutOfMemory,
}

/// Everything that a check has found, let pass, or left out.
#[derive(Debug, Default)]
pub struct CheckResult {
    pub findings: Vec<Finding>,
    pub remarks: Vec<(Remark, Stack)>,
    pub gaps: Vec<(CoverageGap, Stack)>,
    /// How many blocks ran to their end.
    pub blocks: u64,
    /// Whether any thread has written to global memory, or called `printf`.
    pub has_output: bool,
    /// Whether any thread has used a pool.
    pub has_used_pool: bool,
}
