//! What only the interpreter can do: go back to any moment, and run threads out of their turn.

use crate::{BreakpointId, GpuMemory, Halt, KernelCode, Lane, Location, Process, Target};
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{Grid, Pc, ThreadId};
use warpdbg_interp::Watchpoint;
use warpdbg_interp::condition::Condition;
use warpdbg_interp::{PageReader, State, ThreadIndex, Time, Timeline, Tracer, WatchHit};
use warpdbg_ptx::syntax::RegisterId;
use warpdbg_report::Result;

/// A moment at which a thread was about to run a statement.
#[derive(Debug, Clone, Copy)]
pub struct Visit {
    pub time: Time,
    pub pc: Pc,
    /// How many calls the thread was inside.
    pub callers: usize,
}

/// One launch that runs on the CPU. Its past is not kept but run again, so every moment has all
/// threads and all of memory.
pub trait Interpreter: Target + Process {
    fn code(&self) -> KernelCode;

    fn grid(&self) -> Grid;

    /// Returns whether the user has set up this launch, with no host program.
    fn is_lone_kernel(&self) -> bool;

    /// Returns the state that is being looked at: the present, except during a search of the past.
    fn shown(&self) -> Arc<State>;

    fn beginning(&self) -> State;

    /// Returns what the kernel has printed up to the present.
    fn output(&self) -> Vec<u8>;

    /// Returns the addresses at which a breakpoint at this location would lie.
    fn addresses(&self, location: &Location) -> Vec<Pc>;

    /// Makes this a rerun, which from now on fetches the memory that it needs from `gpu`.
    fn stand_for(&self, gpu: Rc<dyn Target>, memory: GpuMemory);

    /// Returns false only if there is surely no memory at an address.
    fn has_memory(&self, address: u64) -> bool;

    /// Sets a register of a call, and the slot that shows it as a variable.
    fn write_kept(
        &self,
        thread: ThreadId,
        depth: usize,
        place: (RegisterId, u32),
        bits: u64,
    ) -> Result<()>;

    fn halt_at_entry(&self, supply: PageReader<'_>);

    fn run_to_fault(&self, supply: PageReader<'_>);

    /// Runs a thread to one of these places, and returns whether it has come there.
    fn reach(&self, thread: ThreadId, places: &[Pc], supply: PageReader<'_>) -> bool;

    /// Runs one block, out of its turn if need be, until its lanes are at `pc` or can go no further.
    fn run_block(&self, of: ThreadId, pc: Pc) -> Result<Halt>;

    /// Runs one block to its end, past any breakpoint.
    fn finish_block(&self, block: u64);

    /// Returns the lanes that have halted at one of these addresses, and would pass a breakpoint there.
    fn halted_at(&self, addresses: &[Pc]) -> Vec<Lane>;

    /// Returns whether any lane halted in the last resumption.
    fn has_arrivals(&self) -> bool;

    fn set_watchpoints(&self, watchpoints: Vec<Watchpoint>);

    /// Returns the access that ended the last resumption, if one did.
    fn take_watch_hit(&self) -> Option<WatchHit>;

    /// Replaces the past and the present by another run of the same launch.
    fn adopt(&self, timeline: Timeline);

    /// Keeps the present as a stop to come back to. Call it just before the user moves on.
    fn note_stop(&self, focus: ThreadId);

    /// Returns each stop that the user has moved on from, with the thread that was in focus.
    fn stops(&self) -> Vec<(Time, ThreadId)>;

    /// Goes back to a moment. `thread` then counts as having halted, so that it goes on from there.
    fn rewind(&self, time: Time, thread: Option<ThreadId>);

    /// Calls `look` at each of these moments, while the machine shows that moment.
    fn visit(&self, times: &[Time], look: &mut dyn FnMut());

    /// Gives `choose` the statements that a thread has run, the latest first, and returns its choice.
    fn trail(&self, thread: ThreadId, choose: &dyn Fn(Trail<'_>) -> Option<Visit>)
    -> Option<Visit>;

    /// Returns the last moment at which `is_hit` accepts lanes that pass a breakpoint. Meanwhile the
    /// machine shows that moment. With `only`, no other thread counts.
    fn last_arrival(
        &self,
        only: Option<ThreadId>,
        is_hit: &mut dyn FnMut(Time, Vec<Lane>) -> bool,
    ) -> Option<Time>;

    /// Gives each address of a breakpoint the condition that `compile` makes for it, or none.
    fn set_condition(&self, breakpoint: BreakpointId, compile: &dyn Fn(Pc) -> Option<Condition>);

    /// Returns the last access to any of these places.
    fn last_access(&self, watchpoints: &[Watchpoint]) -> Option<WatchHit>;

    /// Lends `look` a tracer of the past. [`trace`](#method.trace) also returns a result.
    fn with_tracer(&self, look: &mut dyn for<'a> FnMut(&'a Tracer<'a>));

    /// Returns a thread of this launch as the debugger names it.
    fn id(&self, thread: ThreadIndex) -> ThreadId {
        thread_id(self.grid(), thread)
    }

    /// Returns the place where every thread has its arguments, and has done nothing else.
    fn entry(&self) -> Pc {
        let kernel = self.code().kernel;
        kernel.pc(kernel.body_start())
    }
}

/// The statements that a thread has run, the latest first.
pub type Trail<'a> = &'a mut dyn Iterator<Item = Visit>;

impl dyn Interpreter + '_ {
    /// Returns what `look` finds with a tracer of the past.
    pub fn trace<T>(&self, look: impl for<'a> FnOnce(&'a Tracer<'a>) -> T) -> T {
        let (mut look, mut found) = (Some(look), None);
        self.with_tracer(&mut |tracer| found = look.take().map(|look| look(tracer)));
        found.expect("an interpreter lends its tracer once")
    }
}

/// Returns a thread of the interpreter's as the debugger names it.
pub fn thread_id(grid: Grid, ThreadIndex { block, rank }: ThreadIndex) -> ThreadId {
    ThreadId { grid, block: grid.blocks.unravel(block), rank }
}
