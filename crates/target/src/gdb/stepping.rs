//! Decides when cuda-gdb's own step can be trusted.
//!
//! That step moves only one warp, so it is far quicker than running the GPU to a breakpoint. But it
//! loses the thread when the warp diverges, misjudges recursion, and passes some breakpoints.

use super::Gdb;
use crate::{Code, LineStep, LineStepper, ResumeMode};
use std::collections::HashSet;
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc, ThreadId};
use warpdbg_dwarf::{Callee, Step, StepPlan};
use warpdbg_sass::Control;

impl LineStepper for Gdb {
    fn plan(&self, step: &LineStep<'_>) -> Option<(ResumeMode, Vec<Pc>)> {
        let mode = self.safe_motion(step)?;
        if runs_through(step.code, step.plan, &[Control::Next, Control::Barrier]) {
            return Some((mode, Vec::new()));
        }
        // In some sessions cuda-gdb 13.0 overlooks branches, and runs on through a whole loop.
        barriers_before(step.code, step.ends).is_empty().then(|| (mode, step.ends.to_vec()))
    }

    fn skips_next_breakpoint(&self, code: &Code) -> bool {
        barriers_before(code, &self.breakpoint_addresses()).contains(&code.function.pc(code.offset))
    }

    /// The first time that cuda-gdb steps in a function, it takes up to a second to disassemble it.
    fn prepare(&self, thread: ThreadId, function: Pc) {
        if !self.disassembled.borrow().contains(&function) && self.switch_focus(thread).is_ok() {
            self.disassembled.borrow_mut().insert(function);
            // If it fails, stepping is only slower.
            self.ask(format!("-data-disassemble -s {function} -e {function}+16 -- 0")).ok();
        }
    }
}

impl Gdb {
    fn breakpoint_addresses(&self) -> Vec<Pc> {
        self.bindings.borrow().values().flat_map(|bound| bound.addresses.iter().copied()).collect()
    }

    /// Returns cuda-gdb's step that cannot carry the thread too far, if there is one.
    fn safe_motion(&self, request: &LineStep<'_>) -> Option<ResumeMode> {
        let &LineStep { step, code, plan, inline_depth, is_converged, is_on_trace, .. } = request;
        let function = &code.function;
        let itself = Callee::Symbol(function.symbol.clone());
        let recurses = plan.calls.iter().any(|(_, callee)| *callee == itself);
        let depth_at = |offset| function.frames(offset).len();
        // At the first instruction of an inlined call, gdb thinks that it is still in the caller.
        let previous = code.offset.checked_sub(INSTRUCTION_BYTES);
        let enters = previous.is_some_and(|offset| depth_at(offset) < inline_depth);
        let goes_deeper =
            step == Step::Into && plan.stops.iter().any(|&stop| depth_at(stop) > inline_depth);
        let passes_any = |places: &[Pc]| places.iter().any(|&pc| may_pass(code, plan, pc));
        let is_prepared = self.disassembled.borrow().contains(&function.start);
        match step {
            Step::Out => None,
            // cuda-gdb takes a trace out to step from it, and other warps would run through.
            _ if is_on_trace => None,
            // cuda-gdb stops the GPU at each branch, and then tends to go on with the other lanes.
            _ if !is_converged && !runs_through(code, plan, &[Control::Next]) => None,
            _ if !function.has_lines() || recurses || (plan.returns && step == Step::Into) => None,
            // Passing an exit, gdb would go on with another warp, or with the host.
            _ if !plan.exits.is_empty() => None,
            // Stepping through a split is slow enough without waiting for a disassembly first.
            _ if !is_prepared && (!is_converged || plan.stops.len() > 1) => None,
            // It would follow a branch to a guard, and lose its way there.
            _ if passes_any(&self.guard_patches()) => None,
            _ if passes_any(&barriers_before(code, &self.breakpoint_addresses())) => None,
            _ if plan.calls.is_empty() && (enters || goes_deeper) => Some(ResumeMode::Step),
            _ if enters || goes_deeper => None,
            _ => Some(ResumeMode::Next),
        }
    }
}

/// Whether the step has one end, and only these kinds of instruction lie before it.
fn runs_through(Code { function, offset, .. }: &Code, plan: &StepPlan, kinds: &[Control]) -> bool {
    let [stop] = plan.stops[..] else { return false };
    let is_plain = |at| {
        function.code.at(at).is_some_and(|instruction| kinds.contains(&instruction.control(at)))
    };
    stop > *offset && (*offset..stop).step_by(INSTRUCTION_BYTES as usize).all(is_plain)
}

/// Returns the module's barriers that come right before one of these breakpoints. Stepping past
/// such a barrier, cuda-gdb runs over the breakpoint too.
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
