//! What warpdbg debugs: a program under cuda-gdb, a dump, a recording or the interpreter.
//!
//! The back ends are private. Other crates hold a [`Target`], and ask it what it can do:
//!
//! - A [`Machine`] reads the raw state of a stopped GPU, and interprets none of it.
//! - A [`Process`] resumes, halts and takes breakpoints.
//! - A [`Program`] is a process on a real GPU, with a host, launches and children.
//! - A [`Simulator`] stands in for the GPU of a program that has none.
//! - An [`Interpreter`] can go back to any moment of its launch.
//! - A [`Host`] has the threads, frames and values of host code.
//! - [`Guards`] test conditions on the GPU.
//! - A [`Log`] lists the program's launches, allocations and failed calls.

mod agent;
mod capture;
mod context;
mod cpu;
mod debuggee;
mod dump;
mod exception;
mod gdb;
mod gpu_launch;
mod grid_size;
mod guards;
mod history;
mod host;
mod interpreter;
mod kernel_code;
mod kernel_launch;
mod location;
mod machine;
pub mod mi;
mod modules;
mod process;
mod program;
pub mod recording;
mod sample;
mod simulation;
mod simulator;
mod snapshot;
mod source_program;
mod sources;
mod target;

pub use agent::{Agent, DUMP_EXTENSION, DUMP_PATIENCE, Log, LoggedSources, POLL};
pub use agent::{ask_for_dumps, collect_dumps, dump_variables, is_alive, is_cuda_call};
pub use agent::{compile_twin, is_pooled, is_pooling_library, read_description};
pub use capture::{Capture, Header, MAX_CAPTURE_BYTES};
pub use context::{Context, Event, Interrupt, Listener, Options, Signals};
pub use cpu::{exception, ptx_space};
pub use debuggee::{Debuggee, Launch};
pub use exception::{Exception, Fault};
pub use gdb::{ProgramInput, Terminal};
pub use gpu_launch::{BlockRun, BlockRunner, GpuLaunch, GpuMemory};
pub use guards::{GuardId, GuardRoom, Guards};
pub use history::{Depth, History};
pub use host::{Host, HostFrame, HostScope, HostValue, PlaceUse, USUAL_ELEMENTS};
pub use interpreter::{Interpreter, Visit, thread_id};
pub use kernel_code::KernelCode;
pub use kernel_launch::{BufferFormat, Contents, KernelArgument, KernelLaunch};
pub use location::Location;
pub use machine::{BulkReader, Extent, Focus, Lane, Machine, Read, Registers, ThreadState};
pub use machine::{Unavailable, WINDOW_BYTES, Warp, Windows};
pub use modules::{Code, Image, Modules, modules_in};
pub use process::{ArrivalQuery, Binding, BreakpointId, Halt, HaltReason, LineStep, LineStepper};
pub use process::{Process, Resume, ResumeMode, Wanted};
pub use program::Program;
pub use sample::{Input, Sample};
pub use simulator::{PendingLaunch, Simulator};
pub use snapshot::{Chunk, SavedLane, SavedWarp, Snapshot};
pub use sources::{Source, Sources};
pub use target::{NoTarget, Target, attach, interpret, load_kernel, load_program, open_dump};
pub use warpdbg_runtime::LaunchId;
