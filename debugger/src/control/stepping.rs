//! Steps one GPU thread.
//!
//! cuda-gdb's own step moves only the thread's warp, but it loses the thread when the warp
//! diverges, and misjudges recursion. So we work out where the step must end, let cuda-gdb step
//! where that is safe, and otherwise run the whole GPU to breakpoints at those places.

use super::running::{Arrival, Outcome};
use super::{Action, BreakRequest, Location, Movement};
use crate::coordinates::{Selection, ThreadId};
use crate::inspect::{Code, Thread};
use crate::report::StopReason;
use crate::target::gdb::Motion;
use crate::{Error, Focus, Result, Session, WrongState};
use warpdbg_dwarf::sass::Control;
use warpdbg_dwarf::{Callee, INSTRUCTION_BYTES, Pc, SourceFrame, Step, StepPlan};

/// Where a step is going.
pub(super) struct Goal {
    thread: ThreadId,
    /// `None` is one instruction.
    step: Option<Step>,
    /// How many callers the frame has that the step began in.
    height: usize,
    /// That frame with those that it is inlined into, outermost first.
    origin: Vec<SourceFrame>,
    /// The same for each caller, outermost caller first.
    callers: Vec<Vec<SourceFrame>>,
    /// For one instruction: whether it has been run.
    has_moved: bool,
}

#[derive(Clone, Copy)]
struct WarpState {
    converged: bool,
    /// cuda-gdb has disassembled its function.
    ready: bool,
    /// It stands on a trace. cuda-gdb takes that out to step, and other warps would run through.
    on_trace: bool,
}

enum Tactic {
    Arrived,
    /// Only the thread's warp moves.
    Native(Motion),
    /// The whole GPU runs until some thread reaches one of these.
    RunTo(Vec<Pc>),
}

impl Goal {
    fn tactic(&mut self, thread: &Thread<'_>, warp: WarpState) -> Tactic {
        let (lane, calls) = (thread.lane, thread.calls().collect::<Vec<_>>());
        let one_instruction = if lane.active {
            Tactic::Native(Motion::Instruction)
        } else {
            Tactic::RunTo(vec![lane.pc])
        };
        let Some(step) = self.step else {
            let moved = self.has_moved;
            self.has_moved = lane.active;
            return if moved { Tactic::Arrived } else { one_instruction };
        };
        let height = calls.len() - 1;
        if height < self.height {
            if step == Step::Out {
                return Tactic::Arrived;
            }
            // It has returned into the middle of a line, which the step now finishes.
            (self.height, self.origin) = (height, self.callers[height].clone());
            // In `return f(x);` there is nothing left to finish, and it would only return again.
            let rest = calls[0]
                .code
                .as_ref()
                .map(|code| code.function.plan_step(step, &self.origin, code.offset));
            if rest.is_none_or(|rest| rest.returns && rest.stops.is_empty()) {
                return Tactic::Arrived;
            }
        }
        let inside = height - self.height;
        if step == Step::Into
            && inside == 1
            && let Some(code) = calls[0].code.as_ref().filter(|code| code.function.has_lines())
        {
            let body = code.function.body_start();
            return if code.offset >= body {
                Tactic::Arrived
            } else {
                Tactic::RunTo(vec![code.function.pc(body)])
            };
        }
        let Some(code) = &calls[inside].code else { return one_instruction };
        // A caller goes on after its call.
        let from = code.offset + if inside > 0 { INSTRUCTION_BYTES } else { 0 };
        if code.function.step_ends_at(step, &self.origin, from) {
            return if inside > 0 {
                Tactic::RunTo(vec![code.function.pc(from)])
            } else {
                Tactic::Arrived
            };
        }
        let plan = code.function.plan_step(step, &self.origin, from);
        let entries = if step == Step::Into { entries(code, &plan) } else { Vec::new() };
        if inside == 0 && (plan.exits.contains(&from) || entries.contains(&lane.pc)) {
            return one_instruction;
        }
        if inside == 0
            && lane.active
            && entries.is_empty()
            && let Some(motion) = self.native(step, code, &plan, warp)
        {
            return Tactic::Native(motion);
        }
        let own = plan.stops.iter().chain(&plan.exits).map(|&offset| code.function.pc(offset));
        let returns = thread
            .state()
            .ok()
            .and_then(|state| state.returns.get(inside))
            .filter(|_| plan.returns);
        Tactic::RunTo(own.chain(entries).chain(returns.copied()).collect())
    }

    /// The step of cuda-gdb's own that cannot carry the thread too far, if there is one.
    fn native(&self, step: Step, code: &Code, plan: &StepPlan, warp: WarpState) -> Option<Motion> {
        let function = &code.function;
        let recurses =
            plan.calls.iter().any(|(_, callee)| *callee == Callee::Symbol(function.symbol.clone()));
        let inline_depth = |offset| function.frames(offset).len();
        // At the first instruction of an inlined call, gdb thinks that it is still in the caller.
        let enters = code
            .offset
            .checked_sub(INSTRUCTION_BYTES)
            .is_some_and(|before| inline_depth(before) < self.origin.len());
        let goes_deeper = step == Step::Into
            && plan.stops.iter().any(|&stop| inline_depth(stop) > self.origin.len());
        let is_straight = || {
            let is_plain =
                |at| function.code.at(at).is_some_and(|found| found.control(at) == Control::Next);
            matches!(plan.stops[..], [stop] if stop > code.offset && (code.offset..stop).step_by(INSTRUCTION_BYTES as usize).all(is_plain))
        };
        match step {
            Step::Out => None,
            _ if warp.on_trace => None,
            // cuda-gdb stops the GPU at each branch, and then tends to go on with the other lanes.
            _ if !warp.converged && !is_straight() => None,
            _ if !function.has_lines() || recurses || (plan.returns && step == Step::Into) => None,
            // Passing an exit, gdb would go on with another warp, or with the host.
            _ if !plan.exits.is_empty() => None,
            // Stepping through a split is slow enough without waiting for a disassembly first.
            _ if !warp.ready && (!warp.converged || plan.stops.len() > 1) => None,
            _ if plan.calls.is_empty() && (enters || goes_deeper) => Some(Motion::Step),
            _ if enters || goes_deeper => None,
            _ => Some(Motion::Next),
        }
    }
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

impl Session {
    pub(super) fn goal(&self, id: ThreadId, movement: Movement) -> Result<Goal> {
        let goal = self.goal_from(id, movement)?;
        if movement == Movement::Finish && goal.height == 0 && goal.origin.len() == 1 {
            return Err(WrongState::OutermostFrame.into());
        }
        Ok(goal)
    }

    fn goal_from(&self, id: ThreadId, movement: Movement) -> Result<Goal> {
        let thread = self.thread(id)?;
        let level = if movement == Movement::Finish { self.frame } else { 0 };
        let frame = thread.frames().nth(level).ok_or_else(|| Error::no_such("frame", level))?;
        let frames_of = |code: &Code| code.function.frames(code.offset).to_vec();
        let outer = thread
            .calls()
            .skip(frame.depth + 1)
            .map(|call| call.code.as_ref().map(frames_of).unwrap_or_default());
        let mut callers: Vec<_> = outer.collect();
        callers.reverse();
        let step = match movement {
            Movement::Step => Some(Step::Into),
            Movement::Finish => Some(Step::Out),
            Movement::Instruction => None,
            Movement::Next | Movement::Continue => Some(Step::Over),
        };
        Ok(Goal {
            thread: id,
            step,
            height: callers.len(),
            origin: frame.chain().to_vec(),
            callers,
            has_moved: false,
        })
    }

    pub(super) fn step_thread(&mut self, mut goal: Goal) -> Result<Outcome> {
        let id = goal.thread;
        loop {
            let converged = self.machine()?.lanes(id)?.iter().all(|lane| lane.active);
            let thread = self.thread(id)?;
            let at_exit = thread.call(0).and_then(|call| call.code.as_ref()).is_some_and(|code| {
                code.function
                    .code
                    .at(code.offset)
                    .is_some_and(|next| next.control(code.offset) == Control::Exit)
            });
            let function = thread.call(0).and_then(|call| Some(call.code.as_ref()?.function.start));
            let ready = function
                .is_some_and(|start| self.live().is_ok_and(|gdb| gdb.is_ready_to_step(start)));
            let on_trace = self.is_traced(thread.lane.pc);
            let halt = match goal.tactic(&thread, WarpState { converged, ready, on_trace }) {
                Tactic::Arrived => {
                    return Ok(Outcome::Stopped(Arrival::new(StopReason::Step, Focus::Gpu(id))));
                }
                Tactic::Native(motion) => {
                    self.live()?.select(id)?;
                    if let Some(start) = function.filter(|_| motion != Motion::Instruction) {
                        self.live()?.get_ready_to_step(start);
                    }
                    self.forget_visits(id);
                    self.move_gdb(motion)?
                }
                Tactic::RunTo(addresses) => self.run_to(Motion::ContinueStep, &addresses)?,
            };
            let is_present = self.live().is_ok() && self.machine()?.lane(id)?.is_some();
            let exited = format!("{} has exited", id.coordinates());
            if !is_present && at_exit && halt.cause != crate::target::gdb::Cause::Stepped {
                self.report(crate::report::Report::message(format!(
                    "{exited}, and the program ran on."
                )));
            }
            if let Some(outcome) = self.examine(&halt, is_present.then_some(id))? {
                return Ok(outcome);
            }
            if !is_present {
                // A neighbour in the warp is the most natural thread to go on with.
                let neighbour =
                    self.machine()?.lanes(id)?.first().map(|lane| Focus::Gpu(lane.thread));
                let arrival =
                    Arrival::new(StopReason::ThreadExited, neighbour.unwrap_or(halt.focus()));
                return Ok(Outcome::Stopped(Arrival { detail: Some(exited), ..arrival }));
            }
        }
    }

    /// Runs the thread in focus to a location, or until its frame returns. Without a location,
    /// to a line after the current one, which gets it out of a loop.
    pub fn until(&mut self, location: Option<Location>) -> Result<()> {
        let site = self.place(self.viewpoint()?)?.site;
        let location = match (location, site.file, site.line) {
            (Some(location), ..) => location,
            (None, _, Some(line)) => return self.step_past(line),
            _ => return self.resume(Movement::Next),
        };
        let mut request = BreakRequest { action: Action::StopOnce, ..BreakRequest::at(location) };
        let thread = self.gpu_focus().ok();
        if let Some(id) = thread {
            request.selection =
                Selection { blocks: Some(id.block.into()), threads: Some(id.thread().into()) };
        }
        let number = self.add_breakpoint(request)?.number;
        let result = match thread.filter(|_| self.live().is_ok()) {
            Some(id) => self
                .goal_from(id, Movement::Finish)
                .and_then(|goal| self.drive(true, |s| s.step_thread(goal))),
            None => self.resume(Movement::Continue),
        };
        // It is still there if the thread stopped elsewhere.
        self.delete_breakpoint(number).ok();
        result
    }

    fn step_past(&mut self, line: u32) -> Result<()> {
        let (focus, depth) =
            (self.viewpoint()?.focus, self.backtrace(self.viewpoint()?.focus)?.len());
        loop {
            self.resume(Movement::Next)?;
            let stepped = self
                .stop
                .as_ref()
                .filter(|stop| matches!(stop.reason, StopReason::Step | StopReason::Replay));
            let behind =
                stepped.is_some_and(|stop| stop.place.site.line.is_some_and(|now| now <= line));
            if !behind || self.focus != Some(focus) || self.backtrace(focus)?.len() < depth {
                return Ok(());
            }
        }
    }
}
