//! The reasons why lanes cannot go on.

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
    /// Every thread of the block waits for another.
    Deadlock,
    /// The kernel needs something that the interpreter lacks.
    Unsupported(Unsupported),
    /// In a rerun, the path or the address depends on a value that cannot be known.
    UnknownValue,
}

/// One lane's access to an address that it may not use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BadAccess {
    pub lane: u32,
    /// The resolved space: global, shared or local.
    pub space: Space,
    pub address: u64,
    pub size: u64,
    pub access: Access,
    pub violation: Violation,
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
}

/// An operation whose result the PTX manual leaves undefined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Undefined {
    #[error("an asynchronous copy of a size that is not allowed")]
    CopySize,
    #[error("a matrix instruction in a warp with fewer than 32 threads")]
    PartialWarpMatrix,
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
