//! A program that needs no GPU: its host code runs natively, and its kernels in the interpreter.

use crate::{GpuLaunch, Interpreter, KernelCode, Log, Target};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{ByteSet, Grid};
use warpdbg_interp::check::StatementFootprint;
use warpdbg_interp::{Input, Patience, State};
use warpdbg_report::{LaunchInfo, Result};
use warpdbg_runtime::{BlindSpot, Kernel, LaunchId, ProgramHazard, Reach};

/// A launch that the program waits for, at its beginning.
pub struct PendingLaunch {
    pub code: KernelCode,
    pub grid: Grid,
    /// The launch's number, counted from 1 for each kernel.
    pub number: u64,
    pub start: State,
    /// Whether the launch has all pinned and managed memory, and not only what it is likely to use.
    pub has_all_memory: bool,
}

/// The part of a program on the CPU that stands in for its GPU.
///
/// Most launches run by themselves. One that has a breakpoint, faults or is interrupted halts the
/// program with [`crate::HaltReason::Launch`], and must end or give way before the program can
/// go on. One that has given way halts the program again for each later turn.
pub trait Simulator {
    /// Makes the program halt at any kernel's launch with one of these numbers.
    fn stop_before_launches(&self, numbers: Vec<u64>);

    fn stop_at_failed_calls(&self, on: bool);

    /// Makes the program halt at every launch, and looks for hazards. Call it before the program runs.
    fn start_check(&self);

    /// Lets launches run by themselves again, and completes the search for hazards.
    fn end_check(&self);

    /// Returns the launch whose turn the program waits for, and whether that has given way before.
    fn launch_id(&self) -> Option<(LaunchId, bool)>;

    /// Returns that launch at its beginning. It must not have given way.
    fn pending_launch(&self, reach: Reach) -> Result<PendingLaunch>;

    /// Returns how long that launch may run in this turn.
    fn patience(&self) -> Option<Patience>;

    /// Returns what that launch, which gave way in this state, must take in before it goes on.
    /// Returns `None` if its turn has begun already.
    fn take_input(&self, state: &State) -> Option<Input>;

    /// Ends the turn of that launch, whose patience is spent. A check also gives the turn's footprint.
    fn give_way(
        &self,
        state: &State,
        patience: &Patience,
        footprint: Option<Vec<StatementFootprint>>,
    );

    /// Makes run control go on with that launch from this state, and not from its beginning.
    fn hand_over(&self, state: State);

    /// Returns the device memory that nothing has set, if the program is being checked.
    fn unset_memory(&self) -> Arc<ByteSet>;

    /// Notes that this launch needs all pinned and managed memory, as its kernel's later ones may.
    fn widen_reach(&self);

    /// Describes that launch as `launches` lists it.
    fn describe_launch(&self) -> Option<LaunchInfo>;

    /// Returns that launch in the form that a capture holds.
    fn launch_to_capture(&self) -> Result<GpuLaunch>;

    /// Returns an interpreter for that launch, and whether it has run already. `program` is this
    /// target, whose host the interpreter also shows.
    fn open_launch(&self, program: Rc<dyn Target>) -> Result<(Rc<dyn Interpreter>, bool)>;

    /// Ends that launch in a state that has finished or faulted, with all that it has printed. A
    /// check also gives the memory that it has used.
    fn finish_launch(
        &self,
        end: State,
        output: Vec<u8>,
        footprint: Option<Vec<StatementFootprint>>,
    );

    /// Stops the host's threads, if they are running, so that they can be looked at.
    fn halt_host(&self) -> Result<()>;

    /// If this host thread has halted inside a call of the runtime, returns the level of its caller.
    fn calling_level(&self, thread: u32) -> Option<usize>;

    fn code_of(&self, kernel: &Rc<Kernel>) -> Result<KernelCode>;

    /// Returns the log of each process that has used CUDA, with the hazards that a check found there.
    fn processes(&self) -> Vec<(Rc<Log>, Vec<ProgramHazard>)>;

    /// Returns the races that a check could not have seen, in any process.
    fn blind_spots(&self) -> BTreeSet<BlindSpot>;

    /// Returns the id of the process that was started, once it has run.
    fn first_pid(&self) -> Option<u32>;
}
