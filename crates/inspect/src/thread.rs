//! One GPU thread: its calls, and the registers that each of them had.

use crate::value::no_value;
use crate::{ArgumentNames, Frame, Inspector};
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use tracing::debug;
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc, Place, Register, Space};
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_dwarf::{Assignment, Callee, Saved, UnassignedArguments, UnwindRow};
use warpdbg_report::NoValue;
use warpdbg_sass::Control;
use warpdbg_target::{Code, Lane, Machine, ThreadState};

/// One GPU thread. It reads nothing until it is asked to, so that a test of coordinates over a
/// million threads is cheap.
pub struct Thread<'a> {
    pub machine: &'a dyn Machine,
    pub lane: Lane,
    /// Lets expressions name a kernel's arguments in a build without `-G`.
    pub argument_names: Option<&'a ArgumentNames>,
    /// Gives the agent's log, in which a framework may have described the launch.
    pub(crate) inspector: Option<Inspector<'a>>,
    pub(crate) innermost: Call,
    unwound: Unwound,
}

/// What has been read or worked out of a thread's stack so far.
#[derive(Default)]
struct Unwound {
    state: OnceCell<Result<Arc<ThreadState>, NoValue>>,
    callers: OnceCell<Vec<Call>>,
    /// The unassigned arguments that each call has received, innermost first.
    received: OnceCell<Vec<UnassignedArguments>>,
    /// The canonical frame address of each call, innermost first, as far as it has been needed.
    frame_addresses: RefCell<Vec<Result<u64, NoValue>>>,
}

/// A function that is running. Inlined calls are not counted.
#[derive(Clone)]
pub struct Call {
    /// The next instruction or, in a caller, the call.
    pub pc: Pc,
    pub code: Option<Code>,
}

impl Call {
    pub fn at(machine: &dyn Machine, pc: Pc) -> Self {
        Self { pc, code: Code::at(machine, pc) }
    }
}

/// Returns whether this is the return address of a call to `printf`, `malloc` or their like.
fn follows_driver_call(Code { image, function, offset }: &Code) -> bool {
    let Some(call) = offset.checked_sub(INSTRUCTION_BYTES) else { return false };
    function.code.at(call).is_some_and(|instruction| instruction.control(call) == Control::Call)
        && match function.callee(call) {
            Callee::Symbol(name) => image.module.symbols().all(|(known, _)| known != name),
            _ => !function.has_variables(),
        }
}

/// Where the hardware has a word of a call now, once the calls inside it have been unwound.
#[derive(Debug, Clone, Copy)]
pub(crate) enum WordLocation {
    Register(Register),
    Local(u64),
}

impl<'a> Thread<'a> {
    pub fn new(machine: &'a dyn Machine, lane: Lane) -> Self {
        // In the driver, a thread's PC is the address that it will return to.
        let innermost =
            Call::at(machine, if lane.is_in_driver() { lane.pc.previous() } else { lane.pc });
        let (argument_names, inspector, unwound) = Default::default();
        Self { machine, lane, argument_names, inspector, innermost, unwound }
    }

    pub fn state(&self) -> Result<&ThreadState, NoValue> {
        let read = || self.machine.state(self.lane.thread).map_err(no_value);
        let state = self.unwound.state.get_or_init(read);
        state.as_deref().map_err(|why| *why)
    }

    fn callers(&self) -> &[Call] {
        self.unwound.callers.get_or_init(|| {
            let returns = self.state().iter().flat_map(|state| &state.returns).collect::<Vec<_>>();
            returns.into_iter().map(|pc| Call::at(self.machine, pc.previous())).collect()
        })
    }

    /// Returns the call at this depth. The innermost is at 0.
    pub fn call(&self, depth: usize) -> Option<&Call> {
        depth.checked_sub(1).map_or(Some(&self.innermost), |caller| self.callers().get(caller))
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        (0..).map_while(|depth| self.call(depth))
    }

    pub fn kernel(&self) -> Option<&Code> {
        let is_kernel = |code: &&Code| code.function.is_kernel;
        self.calls().find_map(|call| call.code.as_ref().filter(is_kernel))
    }

    /// Returns the thread's frames, innermost first, inlined calls included.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        self.calls().enumerate().flat_map(move |(depth, call)| Frame::all_of(self, depth, call))
    }

    /// Returns whether the thread is in driver code, which does not keep registers as
    /// `.debug_frame` says, and which the backtrace leaves out.
    fn is_in_driver(&self) -> bool {
        let after_call = || self.innermost.code.as_ref().is_some_and(follows_driver_call);
        self.lane.is_in_driver() || (!self.lane.halted && after_call())
    }

    fn unwind_row(&self, depth: usize) -> Result<Arc<UnwindRow>, NoValue> {
        let code = self.call(depth).and_then(|call| call.code.as_ref());
        let row = code.and_then(|code| code.function.unwind_row(code.offset));
        row.ok_or(NoValue::Unsupported).inspect_err(|_| debug!(depth, "a call cannot be unwound"))
    }

    /// Returns the address that a call's stack variables are counted from. On a GPU, that is the
    /// caller's stack pointer.
    pub fn frame_address(&self, depth: usize) -> Result<u64, NoValue> {
        if let Some(depot) = self.in_call(depth, |call| Some(call.depot())) {
            return Ok(depot);
        }
        loop {
            let next = self.unwound.frame_addresses.borrow().len();
            if next > depth {
                return self.unwound.frame_addresses.borrow()[depth];
            }
            let address = self.unwind_row(next).and_then(|row| {
                let base = self.base_address(next, row.cfa_register)?;
                Ok(base.wrapping_add_signed(row.cfa_offset))
            });
            self.unwound.frame_addresses.borrow_mut().push(address);
        }
    }

    /// Reads a register that local memory is addressed from. If that is lost, what lies there is
    /// not dead: it is we who cannot find it.
    fn base_address(&self, depth: usize, register: Register) -> Result<u64, NoValue> {
        match self.register(depth, register) {
            Err(NoValue::Dead(_)) => Err(NoValue::Unreadable),
            base => base.map(u64::from),
        }
    }

    /// Reads a register as the call at this depth had it.
    pub fn register(&self, depth: usize, register: Register) -> Result<u32, NoValue> {
        if depth > 0 && register == Register::STACK_POINTER {
            return Ok(self.frame_address(depth - 1)? as u32);
        }
        self.word(self.locate_register(depth, register)?)
    }

    /// Follows a caller's register inwards through the calls that have moved or saved it.
    fn locate_register(
        &self,
        depth: usize,
        mut register: Register,
    ) -> Result<WordLocation, NoValue> {
        if self.is_in_driver() {
            return Err(NoValue::NOT_SAVED);
        }
        for callee in
            (0..depth).rev().filter(move |_| register != Register::General(Register::ZERO))
        {
            match self.unwind_row(callee)?.saved(register) {
                Saved::In(other) => register = other,
                Saved::OnStack(offset) => {
                    return Ok(WordLocation::Local(
                        self.frame_address(callee)?.wrapping_add_signed(offset),
                    ));
                }
                Saved::Lost => return Err(NoValue::NOT_SAVED),
            }
        }
        Ok(WordLocation::Register(register))
    }

    pub(crate) fn locate(&self, depth: usize, place: Place) -> Result<WordLocation, NoValue> {
        match place {
            Place::Register(register) | Place::UpperHalf(register) => {
                self.locate_register(depth, register)
            }
            Place::Slot { base, offset } => {
                let base = self.base_address(depth, Register::General(base))?;
                Ok(WordLocation::Local(base + u64::from(offset)))
            }
            Place::Unsupported => Err(NoValue::Unsupported),
        }
    }

    pub(crate) fn word(&self, location: WordLocation) -> Result<u32, NoValue> {
        match location {
            WordLocation::Local(address) => {
                Ok(little_endian(&self.memory(Space::Local, address, 4)?) as u32)
            }
            WordLocation::Register(register @ (Register::General(_) | Register::Predicate(_))) => {
                let whole = || self.state()?.registers.get(register).ok_or(NoValue::Unreadable);
                self.machine.sampled_register(register).map_or_else(whole, Ok)
            }
            // The lanes that are running may have reused it.
            WordLocation::Register(_) if !self.lane.active => Err(NoValue::Unreadable),
            WordLocation::Register(uniform) => {
                let registers =
                    self.machine.uniform_registers(self.lane.thread).map_err(no_value)?;
                registers.get(uniform).ok_or(NoValue::Unreadable)
            }
        }
    }

    /// Finds out which space a generic address lies in.
    pub fn resolve(&self, space: Space, address: u64) -> (Space, u64) {
        match space {
            Space::Generic => self.machine.windows(self.lane.thread).classify(address),
            _ => (space, address),
        }
    }

    pub fn memory(&self, space: Space, address: u64, size: usize) -> Result<Vec<u8>, NoValue> {
        let (space, address) =
            self.resolve(if space == Space::Constant { Space::Global } else { space }, address);
        self.machine.memory(self.lane.thread, space, address, size).map_err(no_value)
    }

    /// Returns which arguments the call at this depth may have got unassigned from its callers.
    pub fn received(&self, depth: usize) -> &UnassignedArguments {
        let follow = || {
            let mut all = vec![UnassignedArguments::default()];
            for caller in self.callers().iter().rev() {
                let passed = caller.code.as_ref().zip(all.last());
                let passed = passed.map(|(code, got)| code.function.passed_at(code.offset, got));
                all.push(passed.unwrap_or_default());
            }
            all.reverse();
            all
        };
        let code = self.call(depth).and_then(|call| call.code.as_ref());
        if code.is_none_or(|code| code.function.is_kernel) {
            return UnassignedArguments::NONE;
        }
        &self.unwound.received.get_or_init(follow)[depth]
    }

    /// Returns whether these bits of local memory, counted from `address`, have been assigned. Bits
    /// that belong to no variable of any running call are in doubt.
    pub fn stack_assignment(&self, address: u64, bits: Range<u64>) -> Assignment {
        for (depth, call) in self.calls().enumerate() {
            let (Some(code), Ok(frame)) = (&call.code, self.frame_address(depth)) else { break };
            if address < frame {
                let bit = |bit: u64| {
                    ((address.wrapping_sub(frame)).wrapping_mul(8).wrapping_add(bit)) as i64
                };
                let (bits, received) = (bit(bits.start)..bit(bits.end), self.received(depth));
                let assignment = code.function.stack_assignment(code.offset, &bits, received);
                return assignment.unwrap_or(Assignment::Sometimes);
            }
        }
        Assignment::Sometimes
    }
}
