//! Chooses the resumptions that bring one GPU thread to the end of its step.
//!
//! We work out from the code every place at which the step can end. Where the process has a step of
//! its own and vouches for it, that is used, since it moves only one warp. Otherwise the whole GPU runs
//! to temporary breakpoints at those places. Either can end early, as when another thread gets there
//! first, so the runner asks again after each halt.

use crate::goal::{StepGoal, innermost};
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc};
use warpdbg_dwarf::{Callee, Step, StepPlan};
use warpdbg_inspect::Thread;
use warpdbg_target::{Code, Lane, LineStep, LineStepper, ResumeMode};

/// One step of one GPU thread, while it is under way.
pub(crate) struct Stepper {
    goal: StepGoal,
    /// For a step of one instruction: whether that has been run.
    has_moved: bool,
}

/// What a step must know of its thread's warp and process.
#[derive(Clone, Copy)]
pub(crate) struct WarpState<'a> {
    pub is_converged: bool,
    pub is_on_trace: bool,
    pub line_stepper: Option<&'a dyn LineStepper>,
}

/// The next thing to do in a step.
#[derive(Debug, PartialEq)]
pub(crate) enum Tactic {
    Done,
    /// Only the thread's warp moves. Breakpoints at these places catch it, if it would go too far.
    StepWarp(ResumeMode, Vec<Pc>),
    /// The whole GPU runs until some thread reaches one of these places.
    RunTo(Vec<Pc>),
}

impl Stepper {
    pub fn new(goal: StepGoal) -> Self {
        Self { goal, has_moved: false }
    }

    /// Returns what to do next, from where the thread stands.
    pub fn tactic(&mut self, thread: &Thread<'_>, warp: WarpState<'_>) -> Tactic {
        match self.goal.step {
            Some(step) => self.by_lines(step, thread, warp),
            None => self.by_instruction(thread, warp),
        }
    }

    fn by_instruction(&mut self, thread: &Thread<'_>, warp: WarpState<'_>) -> Tactic {
        let lane = thread.lane;
        let depth = self.goal.depth_of(thread).filter(|_| self.goal.passes_calls);
        let return_address = || thread.state().ok()?.returns.get(depth?.checked_sub(1)?).copied();
        let after_barrier = || {
            let code = innermost(thread).filter(|_| lane.active && lane.pc == self.goal.start)?;
            let next = Pc(lane.pc.0 + u64::from(INSTRUCTION_BYTES));
            warp.line_stepper?.skips_next_breakpoint(code).then_some(next)
        };
        if let Some(pc) = return_address().or_else(after_barrier) {
            self.has_moved = true;
            return Tactic::RunTo(vec![pc]);
        }
        // A branch to itself ends where it began, so the instruction is counted, not looked for.
        if std::mem::replace(&mut self.has_moved, lane.active) {
            Tactic::Done
        } else {
            one_instruction(lane)
        }
    }

    fn by_lines(&mut self, step: Step, thread: &Thread<'_>, warp: WarpState<'_>) -> Tactic {
        let (lane, calls) = (thread.lane, thread.calls().collect::<Vec<_>>());
        self.goal.follow_return(thread);
        let depth = self.goal.depth_of(thread).unwrap_or(0);
        // Further in, the thread is within a call that the step has chosen to pass over.
        if depth <= 1 && self.goal.is_over_for(thread) {
            return Tactic::Done;
        }
        if step == Step::Into
            && depth == 1
            && let Some(code) = calls[0].code.as_ref().filter(|code| code.function.has_lines())
        {
            return Tactic::RunTo(vec![code.function.pc(code.function.body_start())]);
        }
        let Some(code) = &calls[depth].code else { return one_instruction(lane) };
        // A caller goes on after its call.
        let from = code.offset + if depth > 0 { INSTRUCTION_BYTES } else { 0 };
        if depth > 0 && code.function.step_ends_at(step, &self.goal.origin, from) {
            return Tactic::RunTo(vec![code.function.pc(from)]);
        }
        let plan = &code.function.plan_step(step, &self.goal.origin, from);
        let entries = if step == Step::Into { entries(code, plan) } else { Vec::new() };
        if depth == 0 && (plan.exits.contains(&from) || entries.contains(&lane.pc)) {
            return one_instruction(lane);
        }
        let line_stepper =
            warp.line_stepper.filter(|_| depth == 0 && lane.active && entries.is_empty());
        let in_function =
            plan.stops.iter().chain(&plan.exits).map(|&offset| code.function.pc(offset));
        let in_caller = thread.state().ok().and_then(|state| state.returns.get(depth));
        let ends = Vec::from_iter(
            in_function.chain(entries).chain(in_caller.copied().filter(|_| plan.returns)),
        );
        let WarpState { is_converged, is_on_trace, .. } = warp;
        let inline_depth = self.goal.origin.len();
        let request =
            LineStep { step, code, plan, ends: &ends, inline_depth, is_converged, is_on_trace };
        match line_stepper.and_then(|process| process.plan(&request)) {
            Some((mode, fences)) => Tactic::StepWarp(mode, fences),
            None => Tactic::RunTo(ends),
        }
    }
}

/// A lane that waits for others of its warp cannot be stepped, so it must first get its turn.
fn one_instruction(lane: Lane) -> Tactic {
    match lane.active {
        true => Tactic::StepWarp(ResumeMode::Instruction, Vec::new()),
        false => Tactic::RunTo(vec![lane.pc]),
    }
}

/// Returns where a step into the planned calls should stop. For a call through a pointer, that is
/// the call itself, from where one instruction leads in.
fn entries(code: &Code, plan: &StepPlan) -> Vec<Pc> {
    let entry = |(offset, callee): &(u32, Callee)| match callee {
        Callee::Symbol(symbol) => {
            let module = &code.image.module;
            let function =
                module.function_at(module.symbols().find(|(known, _)| known == symbol)?.1)?;
            function.has_lines().then(|| function.pc(function.body_start()))
        }
        Callee::Unknown => Some(code.function.pc(*offset)),
        Callee::Helper => None,
    };
    plan.calls.iter().filter_map(entry).collect()
}
