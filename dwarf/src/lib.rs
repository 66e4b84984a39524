//! Decodes CUDA debug information. Start at [`Module`] and [`Function::locate`].
//!
//! Invariants:
//! - Nothing here starts a process, opens a file or knows a debugger.
//! - A [`VariableLocation`] depends only on the module and a PC. It names the raw bytes to read, so
//!   it serves every thread at that PC.
//! - What cannot be decoded is reported as such, never guessed. Damaged input gives an [`Error`] or
//!   less information, never a panic.
//! - Functions are decoded on first use, so a module with thousands of kernels opens at once.

mod analysis;
mod attributes;
pub mod bytes;
mod cubin;
mod doubt;
pub mod elf;
mod error;
pub mod fatbin;
mod flow;
mod frames;
mod function;
pub mod host;
mod info;
mod lifted;
mod lines;
mod live_ranges;
mod location;
mod memo;
mod module;
mod module_data;
mod probes;
mod ptx;
mod register_map;
mod resolver;
mod scopes;
mod scratch;
mod shared_arrays;
mod staleness;
mod stepping;
mod tracking;
mod type_table;
mod unwind;

pub use attributes::{Parameter, register_count};
pub use doubt::{Doubt, Staleness};
pub use error::{Error, Result};
pub use flow::{Assignment, UnassignedArguments};
pub use frames::SourceFrame;
pub use function::Function;
pub use lifted::{PtxError, PtxFile, PtxKernel, is_loaded, loaded_variables};
pub use module::{Module, SourceReader};
pub use probes::{ProbedLocation, SlotState};
pub use resolver::{Address, DeadCause, DeadReason, Located, Piece, VariableLocation};
pub use scopes::{Signature, Variable};
pub use shared_arrays::SharedArray;
pub use stepping::{Callee, Step, StepPlan};
pub use unwind::{Saved, UnwindRow};

use warpdbg_cuda::{Arch, INSTRUCTION_BYTES, Pc, Place, Register, Space};
use warpdbg_sass as sass;
use warpdbg_source::{self as source, SourceFile, SourceLine, names, types};
