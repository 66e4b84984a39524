//! The rule for where a step ends. It holds on any machine, forwards and backwards.

use super::Movement;
use crate::coordinates::ThreadId;
use crate::inspect::{Code, Thread};
use crate::target::Machine;
use crate::{Error, Result};
use warpdbg_cuda::Pc;
use warpdbg_dwarf::{SourceFrame, Step};

/// A movement, or the one that the released [`Movement`] has no room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stride {
    Plain(Movement),
    /// One instruction, or the whole call that it makes.
    OverInstruction,
}

impl From<Movement> for Stride {
    fn from(movement: Movement) -> Self {
        Self::Plain(movement)
    }
}

impl Stride {
    pub(super) fn movement(self) -> Movement {
        if let Self::Plain(movement) = self { movement } else { Movement::Instruction }
    }
}

/// Where a step began, and what kind it is.
pub(super) struct StepGoal {
    /// `None` is one instruction.
    pub step: Option<Step>,
    /// For one instruction: a call is run to its end.
    pub passes_calls: bool,
    pub start: Pc,
    /// The frame that is stepped, with those that it is inlined into, outermost first.
    pub origin: Vec<SourceFrame>,
    /// The same for each of its callers, outermost caller first.
    callers: Vec<Vec<SourceFrame>>,
}

impl StepGoal {
    /// Only `finish` looks at the selected frame. The others step the innermost.
    pub fn new(thread: &Thread<'_>, stride: Stride, selected: usize) -> Result<Self> {
        let (movement, passes_calls) = (stride.movement(), stride == Stride::OverInstruction);
        let level = if movement == Movement::Finish { selected } else { 0 };
        let frame = thread.frames().nth(level).ok_or_else(|| Error::no_such("frame", level))?;
        let frames_of = |code: &Code| code.function.frames(code.offset).to_vec();
        let outer = thread.calls().skip(frame.depth + 1);
        let mut callers: Vec<_> =
            outer.map(|call| call.code.as_ref().map(frames_of).unwrap_or_default()).collect();
        callers.reverse();
        let step = match movement {
            Movement::Step => Some(Step::Into),
            Movement::Finish => Some(Step::Out),
            Movement::Instruction => None,
            Movement::Next | Movement::Continue => Some(Step::Over),
        };
        Ok(Self {
            step,
            passes_calls,
            start: thread.lane.pc,
            origin: frame.chain().to_vec(),
            callers,
        })
    }

    pub fn is_outermost(&self) -> bool {
        self.callers.is_empty() && self.origin.len() == 1
    }

    /// How many calls the thread is inside the stepped frame; `None` if it is outside.
    pub fn depth_of(&self, thread: &Thread<'_>) -> Option<usize> {
        (thread.calls().count() - 1).checked_sub(self.callers.len())
    }

    /// Whether the step is over in this state. It is if the thread is not there.
    pub fn is_over(&self, machine: &dyn Machine, id: ThreadId) -> bool {
        let lane = machine.lane(id).ok().flatten();
        lane.is_none_or(|lane| self.is_over_for(&Thread::new(machine, lane)))
    }

    pub fn is_over_for(&self, thread: &Thread<'_>) -> bool {
        let Some(depth) = self.depth_of(thread) else { return true };
        let Some(step) = self.step else {
            return if depth > 0 { !self.passes_calls } else { thread.lane.pc != self.start };
        };
        let Some(Code { function, offset, .. }) = innermost(thread) else { return false };
        match depth {
            0 => function.step_ends_at(step, &self.origin, *offset),
            _ => step == Step::Into && function.has_lines() && *offset >= function.body_start(),
        }
    }

    /// Going backwards, a thread comes to a line at its end. It is inside so many calls.
    pub fn is_over_backwards(&self, callers: usize, Code { function, offset, .. }: &Code) -> bool {
        let (Some(step), is_in_body) =
            (self.step, function.has_lines() && *offset >= function.body_start())
        else {
            return true;
        };
        match callers.checked_sub(self.callers.len()) {
            None => true,
            Some(0) if step == Step::Out => function.step_ends_at(step, &self.origin, *offset),
            Some(0) => is_in_body && !function.is_on_line(step, &self.origin, *offset),
            Some(_) => is_in_body && step == Step::Into,
        }
    }

    /// A thread that runs forwards returns into the middle of a line, which the step then finishes.
    pub fn follow_return(&mut self, thread: &Thread<'_>) {
        let height = thread.calls().count() - 1;
        let (Some(step @ (Step::Into | Step::Over)), Some(caller), Some(code)) =
            (self.step, self.callers.get(height), innermost(thread))
        else {
            return;
        };
        let rest = code.function.plan_step(step, caller, code.offset);
        // In `return f(x);` there is nothing left to finish, and it would only return again.
        if !(rest.returns && rest.stops.is_empty()) {
            self.origin = caller.clone();
            self.callers.truncate(height);
        }
    }
}

pub(super) fn innermost<'a>(thread: &'a Thread<'_>) -> Option<&'a Code> {
    thread.call(0)?.code.as_ref()
}
