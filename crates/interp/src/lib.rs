//! An interpreter that runs PTX a warp at a time, with a timeline and checks for silent bugs.
//!
//! `machine` is what an instruction works on, `decode` turns each statement into a function over
//! that, and `run` decides who moves. [`check`] observes a run. A run starts at [`Launch::begin`].
//!
//! - Nothing here opens a file or knows a debugger.
//! - An instruction runs only if every one of its modifiers is understood. Any other stops its
//!   thread with a [`Fault`]; none is skipped or guessed.
//! - A run is deterministic, however it is cut into parts and however many cores it uses.

pub mod check;
mod decode;
mod machine;
mod run;

pub use decode::{ProbeSource, Program};
pub use machine::{Access, BadAccess, FaultKind, Undefined, Unsupported, Violation};
pub use machine::{AddressMode, ChannelKind, Image, ImageShape, Sampler, TexelFormat, Texture};
pub use machine::{
    AddressSet, Buffer, BufferKind, DeviceMemory, GPU_ADDRESSES, Geometry, Memory, PageCache,
    PageReader,
};
pub use machine::{EndlessWait, Indirection, MAX_CLUSTER_BLOCKS, Mbarrier};
pub use run::condition;
pub use run::{
    Argument, Arrival, Bits, Breakpoint, CallView, Definition, Edit, Fault, Goal, Interrupted,
    Launch, LaunchError, LaunchOptions, OperandValue, Rerun, RerunSummary, RunRequest,
    SkippedAccess, State, StatementFilter, Stop, ThreadIndex, ThreadStatus, ThreadView, Time,
    Timeline, Tracer, WarpView, WatchHit, WatchTarget, Watchpoint,
};
pub use run::{CallFailure, Input, Passed, Patience, Returned, TensorElement};
