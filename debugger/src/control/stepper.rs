//! Chooses the motions that bring one GPU thread to the end of its step.
//!
//! cuda-gdb's own step moves only the thread's warp, but it loses the thread when the warp
//! diverges, and misjudges recursion. So we work out where the step must end, let the process step
//! where it can and that is safe, and otherwise run the whole GPU to breakpoints at those places.

use super::goal::{StepGoal, innermost};
use crate::inspect::{Code, Thread};
use crate::target::Motion;
use std::collections::HashSet;
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc};
use warpdbg_dwarf::{Callee, Step, StepPlan};
use warpdbg_sass::Control;

pub(super) struct Stepper {
    goal: StepGoal,
    /// For one instruction: whether it has been run.
    has_moved: bool,
}

#[derive(Clone, Copy)]
pub(super) struct WarpState<'a> {
    pub converged: bool,
    /// The process has a step by lines of its own.
    pub can_step_lines: bool,
    /// That needs no preparation for this function.
    pub prepared: bool,
    /// It stands on a trace. cuda-gdb takes that out to step, and other warps would run through.
    pub on_trace: bool,
    /// The branches to guards. The process's own step would follow one, and lose its way.
    pub patches: &'a [Pc],
    /// Those that the process's own step can meet.
    pub breakpoints: &'a [Pc],
}

pub(super) enum Tactic {
    Done,
    /// Only the thread's warp moves. Breakpoints at these catch it, if it would go too far.
    Native(Motion, Vec<Pc>),
    /// The whole GPU runs until some thread reaches one of these.
    RunTo(Vec<Pc>),
}

impl Stepper {
    pub fn new(goal: StepGoal) -> Self {
        Self { goal, has_moved: false }
    }

    /// What to do next, from where the thread stands.
    pub fn tactic(&mut self, thread: &Thread<'_>, warp: WarpState<'_>) -> Tactic {
        let (lane, calls) = (thread.lane, thread.calls().collect::<Vec<_>>());
        let one_instruction = if lane.active {
            Tactic::Native(Motion::Instruction, Vec::new())
        } else {
            Tactic::RunTo(vec![lane.pc])
        };
        let Some(step) = self.goal.step else {
            let inside = self.goal.depth_of(thread).filter(|_| self.goal.passes_calls);
            let back = || thread.state().ok()?.returns.get(inside?.checked_sub(1)?).copied();
            if let Some(pc) = back() {
                self.has_moved = true;
                return Tactic::RunTo(vec![pc]);
            }
            let code = innermost(thread).filter(|_| lane.active && lane.pc == self.goal.start);
            if code.is_some_and(|code| barriers_before(code, warp.breakpoints).contains(&lane.pc)) {
                self.has_moved = true;
                return Tactic::RunTo(vec![Pc(lane.pc.0 + u64::from(INSTRUCTION_BYTES))]);
            }
            // A branch to itself ends where it began, so the instruction is counted, not looked for.
            let moved = std::mem::replace(&mut self.has_moved, lane.active);
            return if moved { Tactic::Done } else { one_instruction };
        };
        self.goal.follow_return(thread);
        let inside = self.goal.depth_of(thread).unwrap_or(0);
        // Further in, the thread is within a call that the step has chosen to pass over.
        if inside <= 1 && self.goal.is_over_for(thread) {
            return Tactic::Done;
        }
        if step == Step::Into
            && inside == 1
            && let Some(code) = calls[0].code.as_ref().filter(|code| code.function.has_lines())
        {
            return Tactic::RunTo(vec![code.function.pc(code.function.body_start())]);
        }
        let Some(code) = &calls[inside].code else { return one_instruction };
        // A caller goes on after its call.
        let from = code.offset + if inside > 0 { INSTRUCTION_BYTES } else { 0 };
        if inside > 0 && code.function.step_ends_at(step, &self.goal.origin, from) {
            return Tactic::RunTo(vec![code.function.pc(from)]);
        }
        let plan = code.function.plan_step(step, &self.goal.origin, from);
        let entries = if step == Step::Into { entries(code, &plan) } else { Vec::new() };
        if inside == 0 && (plan.exits.contains(&from) || entries.contains(&lane.pc)) {
            return one_instruction;
        }
        let native = self
            .native(step, code, &plan, warp)
            .filter(|_| inside == 0 && lane.active && entries.is_empty());
        let own = plan.stops.iter().chain(&plan.exits).map(|&offset| code.function.pc(offset));
        let returns = thread
            .state()
            .ok()
            .and_then(|state| state.returns.get(inside))
            .filter(|_| plan.returns);
        let ends = Vec::from_iter(own.chain(entries).chain(returns.copied()));
        let is_linear = runs_through(code, &plan, &[Control::Next, Control::Barrier]);
        match native {
            Some(motion) if is_linear => Tactic::Native(motion, Vec::new()),
            // In some sessions cuda-gdb 13.0 overlooks branches, and runs on through a whole loop.
            Some(motion) if barriers_before(code, &ends).is_empty() => Tactic::Native(motion, ends),
            _ => Tactic::RunTo(ends),
        }
    }

    /// The process's own step that cannot carry the thread too far, if there is one.
    fn native(
        &self,
        step: Step,
        code: &Code,
        plan: &StepPlan,
        warp: WarpState<'_>,
    ) -> Option<Motion> {
        let function = &code.function;
        let recurses =
            plan.calls.iter().any(|(_, callee)| *callee == Callee::Symbol(function.symbol.clone()));
        let inline_depth = |offset| function.frames(offset).len();
        // At the first instruction of an inlined call, gdb thinks that it is still in the caller.
        let enters = code
            .offset
            .checked_sub(INSTRUCTION_BYTES)
            .is_some_and(|before| inline_depth(before) < self.goal.origin.len());
        let goes_deeper = step == Step::Into
            && plan.stops.iter().any(|&stop| inline_depth(stop) > self.goal.origin.len());
        let passes_any = |places: &[Pc]| places.iter().any(|&own| may_pass(code, plan, own));
        match step {
            Step::Out => None,
            _ if !warp.can_step_lines || warp.on_trace => None,
            // cuda-gdb stops the GPU at each branch, and then tends to go on with the other lanes.
            _ if !warp.converged && !runs_through(code, plan, &[Control::Next]) => None,
            _ if !function.has_lines() || recurses || (plan.returns && step == Step::Into) => None,
            // Passing an exit, gdb would go on with another warp, or with the host.
            _ if !plan.exits.is_empty() => None,
            // Stepping through a split is slow enough without waiting for a disassembly first.
            _ if !warp.prepared && (!warp.converged || plan.stops.len() > 1) => None,
            _ if passes_any(warp.patches) => None,
            _ if passes_any(&barriers_before(code, warp.breakpoints)) => None,
            _ if plan.calls.is_empty() && (enters || goes_deeper) => Some(Motion::Step),
            _ if enters || goes_deeper => None,
            _ => Some(Motion::Next),
        }
    }
}

/// Whether the step has one end, and only these kinds of instruction lie before it.
fn runs_through(Code { function, offset, .. }: &Code, plan: &StepPlan, kinds: &[Control]) -> bool {
    let [stop] = plan.stops[..] else { return false };
    let is_plain = |at| function.code.at(at).is_some_and(|own| kinds.contains(&own.control(at)));
    stop > *offset && (*offset..stop).step_by(INSTRUCTION_BYTES as usize).all(is_plain)
}

/// The module's barriers that come right before one of these breakpoints. Stepping past such a
/// barrier, cuda-gdb runs over the breakpoint too.
fn barriers_before(code: &Code, breakpoints: &[Pc]) -> Vec<Pc> {
    let barrier_before = |&pc: &Pc| {
        let function = code.image.module.function_at(pc)?;
        let at = function.offset(pc).checked_sub(INSTRUCTION_BYTES)?;
        (function.code.at(at)?.control(at) == Control::Barrier).then(|| function.pc(at))
    };
    breakpoints.iter().filter_map(barrier_before).collect()
}

fn may_pass(Code { function, offset, .. }: &Code, plan: &StepPlan, pc: Pc) -> bool {
    if !function.addresses().contains(&pc.0) {
        return !plan.calls.is_empty() || plan.returns;
    }
    let (mut pending, mut seen) = (vec![*offset], HashSet::from([*offset]));
    while let Some(at) = pending.pop() {
        let next = function.code.successors(at).filter(|next| !plan.stops.contains(next));
        pending.extend(next.filter(|&next| seen.insert(next)));
    }
    seen.contains(&function.offset(pc))
}

/// Where a step into the planned calls should stop. For a call through a pointer, that is the
/// call itself, from where one instruction leads in.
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
