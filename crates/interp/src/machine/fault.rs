//! The reasons why lanes cannot go on.

use super::Mbarrier;
use warpdbg_cuda::{MAX_TENSOR_RANK, TensorMap};
use warpdbg_ptx::syntax::Space;

/// The reason why an instruction could not run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FaultKind {
    /// Some lanes used a bad address. There is one entry for each of them.
    BadAccess(Vec<BadAccess>),
    Trap,
    Assert,
    StackOverflow,
    /// A call or a jump leads to no code that fits.
    BadJump,
    /// `free` was given this address, which `malloc` has not returned.
    BadFree(u64),
    /// The kernel did something that the PTX manual leaves undefined.
    Undefined(Undefined),
    /// Every thread of the block, or of its cluster, waits for another at a barrier.
    Deadlock,
    /// Every thread waits, and these ones for an mbarrier whose phase can never end.
    EndlessWait(EndlessWait),
    /// The kernel needs something that the interpreter lacks.
    Unsupported(Unsupported),
    /// In a rerun, the path or the address depends on a value that cannot be known.
    UnknownValue,
}

/// An mbarrier whose current phase nothing is left to complete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EndlessWait {
    /// The mbarrier's address in its block's shared memory.
    pub address: u64,
    pub barrier: Mbarrier,
}

/// What has led an instruction to an address that none of its operands holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Indirection {
    /// The address is that of the element at these coordinates, by this map.
    Tensor { map: Box<TensorMap>, coordinates: [i64; MAX_TENSOR_RANK] },
    /// The access is to a whole tile, whose size a tensor map gives.
    Tile,
    /// The address is in a factor of a `wgmma`, by the descriptor with these bits.
    Descriptor { bits: u64, is_b: bool },
}

/// One lane's access to an address that it may not use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadAccess {
    pub lane: u32,
    /// The resolved space: global, shared or local.
    pub space: Space,
    pub address: u64,
    pub size: u64,
    pub access: Access,
    pub violation: Violation,
    pub through: Option<Indirection>,
}

impl BadAccess {
    pub(crate) fn into_fault(self) -> Box<FaultKind> {
        FaultKind::BadAccess(vec![self]).into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Violation {
    OutOfBounds,
    Misaligned,
    ReadOnly,
    /// The address is in the shared memory of this member of the cluster, which has exited.
    ExitedBlock(usize),
    /// The address is in the shared memory of a member that the cluster does not have.
    AbsentBlock(usize),
}

/// An operation whose result the PTX manual leaves undefined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Undefined {
    #[error("an asynchronous copy of a size that is not allowed")]
    CopySize,
    #[error("a matrix instruction in a warp with fewer than 32 threads")]
    PartialWarpMatrix,
    #[error("a wgmma in a warpgroup with fewer than 128 threads")]
    PartialWarpgroup,
    #[error("an asynchronous copy to local memory")]
    CopySpace,
    #[error("an mbarrier, or a copy that signals one, outside shared memory")]
    MbarrierSpace,
    #[error("an arrival at an mbarrier whose phase has had all its arrivals")]
    ExtraArrival,
    #[error(
        "an access to another block's shared memory by an instruction that is for the block's own"
    )]
    OtherBlock,
    #[error(
        "a copy through a tensor map in local or shared memory; a parameter needs __grid_constant__"
    )]
    MapSpace,
    #[error("a copy through bytes that are no tensor map for tiles")]
    TensorMap,
    #[error("a copy with {copy} coordinates through a tensor map with {map} dimensions")]
    TensorRank { copy: usize, map: usize },
    #[error("a copy of a tile whose first coordinate, {0}, is no multiple of 16 bytes")]
    UnalignedCoordinate(i64),
    #[error("a store of a tile at the negative coordinate {0}")]
    NegativeCoordinate(i64),
    #[error("a barrier with a number above 15")]
    BarrierNumber,
    #[error("a barrier for a count of threads that is no multiple of 32")]
    BarrierCount,
    #[error("a texture or surface object that was never created, or has been destroyed")]
    ObjectHandle,
    #[error("a surface access outside its array")]
    SurfaceBounds,
    #[error("a surface access whose x, in bytes, is no multiple of its size")]
    SurfaceAlignment,
}

/// Something that a kernel needs and the interpreter lacks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub enum Unsupported {
    #[error("{0}")]
    Instruction(String),
    #[error("{name}, which {instruction} uses")]
    Operand { name: String, instruction: String },
    /// A grid-wide barrier in a GPU's launch, whose driver has passed the workspace in an `%envreg` register.
    #[error("{name}, which {instruction} uses")]
    GridBarrier { name: String, instruction: String },
    #[error("{0}, which is not in this PTX")]
    Function(String),
    #[error("a call through a function pointer that the GPU has made")]
    GpuFunctionPointer,
    #[error("tensor maps with an interleaved layout")]
    InterleavedTensor,
    #[error("room in its heap")]
    LargerHeap,
    #[error("the blocks that earlier launches had from malloc")]
    EarlierHeap,
}

impl From<Unsupported> for Box<FaultKind> {
    fn from(missing: Unsupported) -> Self {
        FaultKind::Unsupported(missing).into()
    }
}
