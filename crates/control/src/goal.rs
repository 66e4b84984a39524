//! The rule for where a step ends. It holds on any machine, forwards and backwards.

use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_dwarf::{SourceFrame, Step};
use warpdbg_inspect::Thread;
use warpdbg_report::{Error, Result, WrongState};
use warpdbg_target::{Code, Machine};

/// A way to move the thread in focus, forwards or backwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepKind {
    /// To the next breakpoint.
    Continue,
    /// To the next line, over calls.
    Next,
    /// To the next line, into calls.
    Step,
    Instruction,
    /// One instruction, or the whole call that it makes.
    OverInstruction,
    /// Out of the selected frame.
    Finish,
}

/// Where a step began, and what kind it is.
pub(crate) struct StepGoal {
    /// The kind of step by lines, or `None` for one instruction.
    pub step: Option<Step>,
    /// In a step of one instruction, a call is run to its end.
    pub passes_calls: bool,
    pub start: Pc,
    /// The frame that is stepped, with those that it is inlined into, outermost first.
    pub origin: Vec<SourceFrame>,
    /// The inlined frames of each caller of the stepped frame, outermost caller first.
    callers: Vec<Vec<SourceFrame>>,
}

impl StepGoal {
    /// Returns the goal of a step from where a thread stands. Only `finish` starts from the
    /// `selected` frame; the others step the innermost.
    pub fn new(thread: &Thread<'_>, kind: StepKind, selected: usize) -> Result<Self> {
        let passes_calls = kind == StepKind::OverInstruction;
        let level = if kind == StepKind::Finish { selected } else { 0 };
        let frame = thread.frames().nth(level).ok_or_else(|| Error::no_such("frame", level))?;
        let frames_of = |code: &Code| code.function.frames(code.offset).to_vec();
        let outer = thread.calls().skip(frame.depth + 1);
        let mut callers: Vec<_> =
            outer.map(|call| call.code.as_ref().map(frames_of).unwrap_or_default()).collect();
        callers.reverse();
        let step = match kind {
            StepKind::Step => Some(Step::Into),
            StepKind::Finish => Some(Step::Out),
            StepKind::Instruction | StepKind::OverInstruction => None,
            StepKind::Next | StepKind::Continue => Some(Step::Over),
        };
        let origin = frame.chain().to_vec();
        Ok(Self { step, passes_calls, start: thread.lane.pc, origin, callers })
    }

    /// Refuses a step out of the kernel itself, which has no caller.
    pub(crate) fn within_kernel(self) -> Result<Self> {
        let is_outermost = self.callers.is_empty() && self.origin.len() == 1;
        if is_outermost && self.step == Some(Step::Out) {
            Err(WrongState::OutermostFrame.into())
        } else {
            Ok(self)
        }
    }

    /// Returns how many calls deep the thread is inside the stepped frame, or `None` if it has left
    /// that.
    pub fn depth_of(&self, thread: &Thread<'_>) -> Option<usize> {
        (thread.calls().count() - 1).checked_sub(self.callers.len())
    }

    /// Returns whether the step is over on this machine. That is so too if the thread is gone.
    pub fn is_over(&self, machine: &dyn Machine, id: ThreadId) -> bool {
        let lane = machine.lane(id).ok().flatten();
        lane.is_none_or(|lane| self.is_over_for(&Thread::new(machine, lane)))
    }

    pub(crate) fn is_over_for(&self, thread: &Thread<'_>) -> bool {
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

    /// Returns whether a step backwards ends at an instruction, which the thread ran inside
    /// `callers` calls. Going backwards, a thread comes to a line at its end.
    pub(crate) fn is_over_backwards(
        &self,
        callers: usize,
        Code { function, offset, .. }: &Code,
    ) -> bool {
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

    /// Moves the goal out to the caller, if the thread has returned. That leaves it in the middle
    /// of a line, which the step then finishes.
    pub(crate) fn follow_return(&mut self, thread: &Thread<'_>) {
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

pub(crate) fn innermost<'a>(thread: &'a Thread<'_>) -> Option<&'a Code> {
    thread.call(0)?.code.as_ref()
}
