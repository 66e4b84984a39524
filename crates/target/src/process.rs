//! A program that can be resumed and stopped.

use crate::Exception;
use crate::{Code, Lane, Location, Machine};
use std::time::Instant;
use warpdbg_cuda::{Pc, Register, Selection, Space, ThreadId};
use warpdbg_dwarf::{Step, StepPlan};
use warpdbg_report::Result;

/// A target that moves and halts, and no more. Run control decides on conditions, hits and steps.
pub trait Process: Machine {
    /// Returns whether the process has been started, and has not ended.
    fn is_running(&self) -> bool;

    /// Returns whether the process can no longer be reached, and must be replaced.
    fn is_lost(&self) -> bool {
        false
    }

    /// Names the thread that is being stepped. Call it before each resumption of a step.
    fn select(&self, thread: ThreadId, mode: ResumeMode) -> Result<()>;

    /// Moves, and waits for the next halt.
    fn resume(&self, request: &Resume<'_>) -> Result<Halt>;

    /// Kills it, or lets it run on without us.
    fn release(&self, kill: bool) -> Result<()>;

    /// Inserts a breakpoint. Threads outside `selection` may halt there too, but need not. Returns
    /// `None` for [`Location::Launch`], which is set by [`Process::stop_at_launches`].
    fn insert_breakpoint(
        &self,
        location: &Location,
        selection: &Selection,
    ) -> Result<Option<BreakpointId>>;

    fn delete_breakpoints(&self, breakpoints: &[BreakpointId]) -> Result<()>;

    fn binding(&self, breakpoint: BreakpointId) -> Binding;

    fn stop_at_launches(&self, on: bool) -> Result<()>;

    /// Returns the lanes that have newly arrived at a breakpoint. Ask once a halt for each
    /// breakpoint.
    fn arrivals(&self, query: &ArrivalQuery<'_>) -> Result<Vec<Lane>>;

    /// Notes that these arrivals have been acted on, so that their visit is not given again. A
    /// process that knows who has moved needs neither this nor [`Process::forget_arrivals`].
    fn acknowledge_arrivals(&self, _breakpoint: u32, _lanes: &[Lane]) {}

    /// Lets whoever stands at this breakpoint be given as an arrival again.
    fn forget_arrivals(&self, _breakpoint: u32) {}

    fn write_memory(
        &self,
        thread: ThreadId,
        space: Space,
        address: u64,
        bytes: &[u8],
    ) -> Result<()>;

    fn write_register(&self, thread: ThreadId, register: Register, value: u32) -> Result<()>;

    /// Returns the process's own step by lines. Without one, a GPU thread is never asked for
    /// [`ResumeMode::Next`] or [`ResumeMode::Step`].
    fn line_stepper(&self) -> Option<&dyn LineStepper> {
        None
    }
}

/// A process's own step by source lines, which moves only the selected thread's warp.
pub trait LineStepper {
    /// Returns the resumption that takes this step, with the places where temporary breakpoints must
    /// catch it. Returns `None` if the process's own step could go too far, or lose the thread.
    fn plan(&self, step: &LineStep<'_>) -> Option<(ResumeMode, Vec<Pc>)>;

    /// Returns whether stepping this one instruction would run over a breakpoint on the next.
    fn skips_next_breakpoint(&self, code: &Code) -> bool;

    /// Gets ready to step in the function that starts here. The thread must be in its module.
    fn prepare(&self, thread: ThreadId, function: Pc);
}

/// A step by source lines, from where a thread stands in its innermost call.
pub struct LineStep<'a> {
    pub step: Step,
    pub code: &'a Code,
    pub plan: &'a StepPlan,
    /// Every place at which the step can end.
    pub ends: &'a [Pc],
    /// How many frames the stepped one and those that it is inlined into make.
    pub inline_depth: usize,
    /// All lanes of the warp that have not exited stand together.
    pub is_converged: bool,
    /// The thread stands on a trace, which other warps must not pass unseen.
    pub is_on_trace: bool,
}

/// How a process is to move.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResumeMode {
    /// Start from the beginning.
    Run,
    Continue,
    /// As `Continue`, but to the end of a step, so the grid that is being stepped is still there.
    ContinueStep,
    Instruction,
    /// Step by lines. It is for a host thread, or a [`LineStepper`].
    Next,
    Step,
    /// Step out of a host thread's frame.
    Finish,
    OverInstruction,
    /// Only wait, since the host program is running already.
    Wait,
}

/// A request to move a process.
pub struct Resume<'a> {
    pub mode: ResumeMode,
    /// Addresses that have a breakpoint for this resumption only.
    pub temporary: &'a [Pc],
    /// The user's breakpoints at which a thread that comes back must be seen as a new arrival.
    pub counted: &'a [u32],
    pub deadline: Option<Instant>,
}

/// The end of a resumption. Run control decides whether the user sees it as a stop.
#[derive(Debug, Clone)]
pub struct Halt {
    pub reason: HaltReason,
    /// The GPU thread that is reported. `None` means that the host stopped, or that all has ended.
    pub thread: Option<ThreadId>,
    /// The host thread that is reported. It means nothing without a host.
    pub host_thread: u32,
    /// The agent has halted the host just before a launch, as [`Program::stop_before_launches`] asked.
    pub is_before_launch: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HaltReason {
    /// A breakpoint was hit. `None` stands for the start of a kernel.
    Breakpoint(Option<BreakpointId>),
    Stepped,
    Interrupted,
    TimedOut,
    /// The GPU has faulted, at this instruction if that is known.
    Fault(Exception, Option<Pc>),
    ApiError(String),
    Signal(String),
    Exited(i32),
    Killed(String),
    /// This child waits for a debugger. The program itself has not stopped.
    Child(u32),
    /// The trace buffer has new hits. The program has not stopped.
    Traced,
    /// A program on the CPU waits for a launch's turn, or that launch has given way to the program.
    Launch,
    /// A program on the CPU needs something that only a GPU has. The text says what, and what to do.
    Unsupported(String),
}

impl Halt {
    pub fn new(reason: HaltReason, thread: Option<ThreadId>, host_thread: u32) -> Self {
        Self { reason, thread, host_thread, is_before_launch: false }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.reason, HaltReason::Child(_) | HaltReason::Traced | HaltReason::Launch)
    }
}

/// The process's own number for a breakpoint, which is not the user's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BreakpointId(pub u64);

/// Where a breakpoint has come to lie. It is empty while its module is not loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Binding {
    /// The breakpoint's addresses, in host and device code alike.
    pub addresses: Vec<Pc>,
    pub line: Option<u32>,
    /// The source file of that line.
    pub path: Option<String>,
}

/// A question about who has come to one breakpoint at one halt.
pub struct ArrivalQuery<'a> {
    /// The user's number for the breakpoint.
    pub breakpoint: u32,
    /// The breakpoint's addresses. One on every launch has none.
    pub addresses: &'a [Pc],
    pub halt: &'a Halt,
    /// The halt names this breakpoint.
    pub is_reported: bool,
    pub wanted: Wanted,
    pub selection: &'a Selection,
    /// Whether the lane's launch is one that the breakpoint applies to.
    pub is_in_launch: &'a dyn Fn(&Lane) -> bool,
}

/// Which arrivals matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    All,
    /// Only the thread that is being stepped.
    Stepped(ThreadId),
    /// Any one will do, but this one is best.
    One {
        preferred: Option<ThreadId>,
    },
}
