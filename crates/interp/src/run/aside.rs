//! Calls a function in one thread, on a copy of the state, for a debugger's expression.
//!
//! The call's frame goes on top of the thread's stack, so every pointer keeps its meaning. No other
//! thread moves, and the state that the call was made from stays as it is.

use super::cluster::Cluster;
use super::run_request::Triggers;
use super::warp::{Path, Status, Warp};
use super::{Bits, Context, RerunSummary, RunRequest, State, ThreadIndex, Turn};
use crate::decode::Action;
use crate::machine::{FaultKind, PageReader, Planes};
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use warpdbg_ptx::LOCAL_WINDOW;

/// The most statements that a call may run.
const MAX_CALL_STEPS: u64 = 1_000_000;
/// The alignment of a temporary, which suits any type that a GPU can load.
const TEMPORARY_ALIGNMENT: u32 = 16;

/// One argument of a call.
pub enum Passed {
    /// The bytes of the parameter.
    Value(Bits<Vec<u8>>),
    /// The bytes of a temporary, whose address the parameter receives.
    Temporary(Bits<Vec<u8>>),
}

/// A call that has come to its end.
pub struct Returned {
    pub result: Bits<Vec<u8>>,
    /// The state just before the return, with all that the call has written.
    pub state: State,
    /// The generic addresses of the call's frames and temporaries.
    pub scratch: Range<u64>,
}

/// Why a call has no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallFailure {
    /// The function does not take such arguments, or the interpreter cannot run it.
    Unsupported,
    /// The function makes a bad access, fails an assertion or ends the thread.
    Faulted,
    /// The function waits at a barrier, or for other lanes.
    Waits,
    /// The function has not returned within the limit on its steps.
    TooLong,
    /// The function branches on something that has no value.
    Undecided,
}

impl From<&FaultKind> for CallFailure {
    fn from(kind: &FaultKind) -> Self {
        match kind {
            FaultKind::Unsupported(_) => Self::Unsupported,
            FaultKind::UnknownValue => Self::Undecided,
            _ => Self::Faulted,
        }
    }
}

impl State {
    /// Calls the function with this index in a thread. `page_reader` supplies a rerun's memory.
    pub fn call(
        &self,
        thread: ThreadIndex,
        function: usize,
        arguments: &[Passed],
        page_reader: Option<PageReader<'_>>,
    ) -> Result<Returned, CallFailure> {
        let (launch, mut state) = (&*self.launch, self.clone());
        let declared = &launch.layout().module().functions[function];
        let is_callable = launch.program.is_tracking()
            && launch.program.code(function).is_some()
            && (declared.parameters.len(), declared.results.len()) == (arguments.len(), 1);
        let position =
            self.position(thread.block).filter(|_| is_callable && self.thread(thread).is_some());
        let Self { clock, memory, output, resident, .. } = &mut state;
        let cluster = &mut resident[position.ok_or(CallFailure::Unsupported)?];
        let Cluster { blocks, shared, state: cluster, .. } = Arc::make_mut(cluster);
        let block = &mut blocks[launch.geometry.member_of(thread.block)];
        let (warp, shared) =
            (Arc::make_mut(&mut block.warps[thread.warp()]), Arc::make_mut(shared));
        let (request, summary) = (RunRequest::default(), RefCell::default());
        let context = &mut Context {
            launch,
            clock,
            until: 0,
            memory,
            cluster,
            output,
            has_halted: false,
            triggers: &Triggers::new(&request, None, &launch.geometry, thread.block),
            page_reader,
            summary: Some(&summary),
            observer: None,
            skip_faults_until: 0,
        };
        let stack_end = warp.enter_alone(thread.lane(), function, arguments, shared, context)?;
        warp.run_to_return(shared, context, &summary)?;
        let (frame, variables) =
            (&warp.paths[0].call.frame, &launch.code(function).frame.variables);
        let result = variables[arguments.len()].clone().ok_or(CallFailure::Unsupported)?;
        let bytes =
            warp.stacks.of(thread.lane(), frame.start + result.start..frame.start + result.end);
        let Planes { values, unset, .. } = &warp.stacks.bytes;
        let result = Bits { value: values[bytes.clone()].to_vec(), unset: unset[bytes].to_vec() };
        let scratch = LOCAL_WINDOW + u64::from(stack_end)..LOCAL_WINDOW + warp.stacks.stride as u64;
        Ok(Returned { result, state, scratch })
    }
}

impl Warp {
    /// Makes one lane at the start of a function the warp's only path. Returns where the lane's
    /// stack has ended so far.
    fn enter_alone(
        &mut self,
        lane: usize,
        function: usize,
        arguments: &[Passed],
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) -> Result<u32, CallFailure> {
        self.paths.retain(|path| path.lanes >> lane & 1 == 1);
        let (launch, caller) = (context.launch, self.paths[0].call.clone());
        let mut top = u64::from(caller.frame.end);
        let mut place = |argument: &Passed| {
            let Passed::Temporary(bits) = argument else { return 0 };
            let start = top.next_multiple_of(TEMPORARY_ALIGNMENT.into());
            top = start + bits.value.len() as u64;
            start as u32
        };
        let temporaries = Vec::from_iter(arguments.iter().map(&mut place));
        let first_row = caller.first_row + launch.code(caller.function).frame.rows as usize;
        let top = u32::try_from(top).or(Err(CallFailure::Unsupported))?;
        let call =
            self.allocate(function, first_row, top, context).or(Err(CallFailure::Faulted))?;
        let start = call.frame.start;
        self.paths =
            vec![Path { lanes: 1 << lane, call, callers: Vec::new(), status: Status::Ready }];
        (self.must_choose, self.unset_branch) = (false, None);
        self.initialise(0, shared, context);
        let parameters = &launch.code(function).frame.variables;
        for ((argument, temporary), parameter) in arguments.iter().zip(temporaries).zip(parameters)
        {
            let parameter = parameter.as_ref().ok_or(CallFailure::Unsupported)?;
            let address = Bits::known((LOCAL_WINDOW + u64::from(temporary)).to_le_bytes().into());
            let bits = match argument {
                Passed::Value(bits) => bits,
                Passed::Temporary(bits) => {
                    self.write_stack(lane, temporary, bits);
                    &address
                }
            };
            if bits.value.len() != parameter.len() {
                return Err(CallFailure::Unsupported);
            }
            self.write_stack(lane, start + parameter.start, bits);
        }
        Ok(caller.frame.end)
    }

    fn write_stack(&mut self, lane: usize, address: u32, bits: &Bits<Vec<u8>>) {
        let bytes = self.stacks.of(lane, address..address + bits.value.len() as u32);
        self.stacks.bytes.values[bytes.clone()].copy_from_slice(&bits.value);
        self.stacks.bytes.unset[bytes].copy_from_slice(&bits.unset);
    }

    /// Runs the only path, a statement at a time, until its outermost function is about to return.
    fn run_to_return(
        &mut self,
        shared: &mut Planes,
        context: &mut Context<'_>,
        summary: &RefCell<RerunSummary>,
    ) -> Result<(), CallFailure> {
        for _ in 0..MAX_CALL_STEPS {
            let [path] = &self.paths[..] else { return Err(CallFailure::Faulted) };
            let next = path.instruction(context.launch);
            if path.callers.is_empty()
                && next.guard.is_none()
                && matches!(next.action, Action::Return)
            {
                return Ok(());
            }
            context.until = *context.clock + 1;
            let turn = self.run(shared, context);
            // A rerun skips a bad access, and abandons a warp that it does not follow.
            let RerunSummary { accesses, abandoned_warps, .. } = &*summary.borrow();
            match turn {
                _ if self.unset_branch.is_some() => return Err(CallFailure::Undecided),
                _ if !accesses.is_empty() => return Err(CallFailure::Faulted),
                _ if let Some(fault) = abandoned_warps.first() => return Err((&fault.kind).into()),
                Turn::Faulted(fault) => return Err((&fault.kind).into()),
                Turn::Blocked => return Err(CallFailure::Waits),
                _ => {}
            }
        }
        Err(CallFailure::TooLong)
    }
}
