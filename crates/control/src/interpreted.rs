//! The interpreter's timeline, which has every moment of every thread.

use crate::breakpoints::Breakpoint;
use crate::conditions::ConditionEvaluator;
use crate::runner::Runner;
use crate::stops::StopEvent;
use crate::timeline::{Destination, Timeline};
use crate::{Controller, Direction, Move, StepKind};
use std::collections::HashMap;
use warpdbg_cuda::{Span, ThreadId};
use warpdbg_dwarf::Step;
use warpdbg_interp::ThreadStatus;
use warpdbg_interp::condition::Condition;
use warpdbg_report::{Report, Result, StopReason, WrongState};
use warpdbg_target::{Code, Event, Focus, Interpreter, Lane, Snapshot, Visit};

/// The past of an interpreter, in which a moment is one of its times. It is only searched
/// backwards, since going forwards from any moment is an ordinary run.
pub(crate) struct InterpretedPast<'a>(pub &'a dyn Interpreter);

fn step_to(moment: u64, thread: ThreadId, detail: Option<String>) -> Destination {
    Destination {
        moment,
        event: StopEvent { detail, ..StopEvent::new(StopReason::Step, Focus::Gpu(thread)) },
    }
}

impl Timeline for InterpretedPast<'_> {
    fn previous_stop(&self, controller: &mut Controller) -> Result<Destination> {
        match (self.0.stops().pop(), controller.inspect().gpu_focus()) {
            (Some((time, thread)), _) => Ok(step_to(time, thread, None)),
            // A rerun begins at the GPU's stop, and has a past all the same.
            (None, Ok(_)) => self.search(controller, StepKind::Next, Direction::Backwards),
            (None, Err(_)) => Err(WrongState::StartOfHistory.into()),
        }
    }

    fn search(
        &self,
        controller: &mut Controller,
        kind: StepKind,
        _: Direction,
    ) -> Result<Destination> {
        let (cpu, focus) = (self.0, controller.inspect().gpu_focus().ok());
        if kind == StepKind::Continue {
            controller.context.notify(Event::Running);
            let hit = self.last_hit(controller, focus);
            let access = cpu.last_access(&controller.active_watchpoints());
            controller.context.interrupt.check()?;
            match (access, hit) {
                (Some(access), hit) if hit.as_ref().is_none_or(|hit| access.time >= hit.moment) => {
                    return Ok(Destination {
                        moment: access.time,
                        event: controller.act_on_access(&access)?,
                    });
                }
                (_, Some(hit)) => return Ok(hit),
                _ => {}
            }
        }
        // Once the kernel has ended, there is no thread to step.
        let Some(id) = focus else { return self.previous_stop(controller) };
        let (goal, entry) = (controller.goal(id, kind)?.within_kernel()?, cpu.entry());
        let found = cpu.trail(id, &|earlier| {
            let mut earlier = earlier.take_while(|visit| visit.callers > 0 || visit.pc >= entry);
            let is_over = |visit: &Visit| {
                Code::at(cpu, visit.pc)
                    .is_some_and(|code| goal.is_over_backwards(visit.callers, &code))
            };
            match (kind, goal.step) {
                (StepKind::Continue, _) => earlier.last(),
                (_, None) => earlier.next(),
                (_, Some(Step::Out)) => earlier.find(is_over),
                (_, Some(step)) => start_of_line(cpu, earlier.find(is_over)?, step, &mut earlier),
            }
        });
        controller.context.interrupt.check()?;
        let detail = (kind == StepKind::Continue).then(|| "the thread's start".to_owned());
        Ok(step_to(found.ok_or(WrongState::StartOfHistory)?.time, id, detail))
    }

    fn show(&self, controller: &mut Controller, destination: &Destination) -> Result<()> {
        self.0.rewind(destination.moment, destination.event.focus.gpu());
        let run = &mut controller.inferior.run;
        (run.fault, run.exit, run.last_move) = (self.0.fault()?, None, Some(Move::Resumed));
        controller.state_changed();
        Ok(())
    }
}

impl InterpretedPast<'_> {
    /// Returns the last hit of a breakpoint that stops. As going forwards, the thread in focus is
    /// preferred where any thread would do.
    fn last_hit(&self, controller: &Controller, focus: Option<ThreadId>) -> Option<Destination> {
        let stopping =
            controller.breakpoints.enabled().filter(|breakpoint| breakpoint.request.stops());
        let stopping = Vec::from_iter(stopping.map(|breakpoint| {
            (breakpoint, controller.inferior.binding(breakpoint.number).addresses)
        }));
        let event_for = |arrived: Vec<Lane>| {
            stopping.iter().find_map(|(Breakpoint { number, request, .. }, addresses)| {
                let mut lanes = arrived.clone();
                lanes.retain(|lane| {
                    addresses.contains(&lane.pc) && request.selection.contains(lane.thread)
                });
                let hits = ConditionEvaluator::new(controller.inspect(), request).lanes(lanes);
                let hit = hits.ok()?.into_iter().next()?;
                let event = StopEvent::new(StopReason::Breakpoint, hit.focus);
                Some(StopEvent { breakpoint: Some(*number), detail: hit.problem, ..event })
            })
        };
        let search = |only| {
            let mut events = HashMap::new();
            let mut keep =
                |time, lanes| event_for(lanes).map(|event| events.insert(time, event)).is_some();
            let moment = self.0.last_arrival(only, &mut keep)?;
            Some(Destination { moment, event: events.remove(&moment)? })
        };
        stopping.first()?;
        let preferred =
            focus.filter(|_| stopping.iter().all(|(breakpoint, _)| breakpoint.request.is_plain()));
        preferred.and_then(|id| search(Some(id))).or_else(|| search(None))
    }
}

impl Controller {
    /// Lets the interpreter pass the warps in which a breakpoint's condition is surely false.
    pub(crate) fn give_conditions_to_interpreter(&self) {
        let Some(cpu) = self.target().interpreter() else { return };
        let modules = self.target().modules();
        for Breakpoint { number, request, traffic, .. } in self.breakpoints.iter() {
            let compile = |site| {
                let lane = Lane::imagined_at(site);
                let blank = Snapshot::blank(lane.thread, modules.clone());
                let (condition, thread) =
                    (request.condition.as_ref()?, self.inspect().thread_on(&blank, lane));
                let test = thread.frames().next()?.warp_test(condition)?;
                let threads = request.selection.threads.as_ref().map(Span::axes);
                let threads = threads.unwrap_or([const { 0..=u32::MAX }; 3]);
                Some(Condition { test, threads, was_tested: traffic.was_tested.clone() })
            };
            self.inferior.sites.id(*number).inspect(|id| cpu.set_condition(*id, &compile));
        }
    }

    /// Makes a thread resident, at the place of the one in focus if it ever comes there. One that has
    /// yet to start runs out of turn, and for one that has exited the kernel goes back.
    pub(crate) fn bring_thread(&mut self, cpu: &dyn Interpreter, id: ThreadId) -> Result<()> {
        let in_focus = self.inspect().gpu_focus().and_then(|focus| self.inspect().thread(focus));
        let pc = in_focus.map_or(cpu.entry(), |thread| thread.lane.pc);
        if cpu.shown().thread_status(id.into()) == ThreadStatus::NotStarted {
            if self.inferior.run.fault.is_some() {
                return Err(WrongState::Faulted.into());
            }
            Runner::start_block(self, cpu, id, pc)?;
        }
        if cpu.shown().thread_status(id.into()) != ThreadStatus::Exited {
            return Ok(());
        }
        let found = cpu.trail(id, &|earlier| {
            let last = earlier.next()?;
            Some(std::iter::once(last).chain(earlier).find(|visit| visit.pc == pc).unwrap_or(last))
        });
        self.context.interrupt.check()?;
        let visit = found.ok_or(WrongState::StartOfHistory)?;
        let when = if visit.pc == pc { "when it was last here" } else { "its end" };
        let message =
            format!("{} has exited, so the kernel goes back to {when}.", id.coordinates());
        self.context.report(Report::message(message));
        self.go_to(|_, _| Ok(step_to(visit.time, id, None)))
    }
}

/// Returns the first visit of the run of a line that ends with `last`. `earlier` gives the visits
/// before `last`, the latest first.
fn start_of_line(
    cpu: &dyn Interpreter,
    last: Visit,
    step: Step,
    earlier: &mut dyn Iterator<Item = Visit>,
) -> Option<Visit> {
    let Code { function, offset, .. } = Code::at(cpu, last.pc)?;
    let (origin, mut start) = (function.frames(offset), last);
    for visit in earlier {
        let code = Code::at(cpu, visit.pc)?;
        let is_elsewhere = match visit.callers.cmp(&last.callers) {
            std::cmp::Ordering::Less => true,
            std::cmp::Ordering::Equal => {
                code.offset < function.body_start()
                    || !function.is_on_line(step, &origin, code.offset)
            }
            std::cmp::Ordering::Greater => step == Step::Into && code.function.has_lines(),
        };
        if is_elsewhere {
            break;
        }
        if visit.callers == last.callers && function.frames(code.offset).len() == origin.len() {
            start = visit;
        }
    }
    Some(start)
}
