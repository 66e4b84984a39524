//! Moves a kernel on the CPU backwards, and brings any of its threads into being.

use super::Movement;
use super::goal::StepGoal;
use super::judge::Judge;
use super::runner::Runner;
use super::state::{Move, StopEvent};
use crate::coordinates::ThreadId;
use crate::events::Event;
use crate::inspect::{Call, Code};
use crate::report::{Report, StopReason};
use crate::target::cpu::{Cpu, Visit};
use crate::target::{Lane, Process};
use crate::{Error, Focus, Result, Session, WrongState};
use warpdbg_cuda::Pc;
use warpdbg_dwarf::Step;
use warpdbg_interp::{ThreadStatus, Time};

/// Has the session for one movement into the past.
pub(super) struct Rewinder<'a>(pub &'a mut Session);

/// Where the line that a visit belongs to began. `earlier` goes on from that visit.
fn start_of_line(
    cpu: &Cpu,
    last: Visit,
    step: Step,
    earlier: &mut dyn Iterator<Item = Visit>,
) -> Option<Visit> {
    let Code { function, offset, .. } = Call::at(cpu, last.pc).code?;
    let (origin, mut start) = (function.frames(offset), last);
    for visit in earlier {
        let code = Call::at(cpu, visit.pc).code?;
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

impl Rewinder<'_> {
    fn cpu(&self) -> Result<&Cpu> {
        Ok(self.0.backend.cpu().ok_or(WrongState::NotRunning)?)
    }

    fn go_to(&mut self, time: Time, event: StopEvent) -> Result<()> {
        let thread = if let Focus::Gpu(id) = event.focus { Some(id) } else { None };
        self.cpu()?.rewind(time, thread);
        let session = &mut *self.0;
        (session.run.fault, session.run.exit, session.run.last_move) =
            (None, None, Some(Move::Resumed));
        session.run.fault = session.backend.cpu().and_then(Cpu::fault);
        session.state_changed();
        session.enter_stop(event)
    }

    pub fn stop_at(&mut self, time: Time, event: StopEvent) -> Result<()> {
        self.go_to(time, event)?;
        self.0.announce_stop()
    }

    pub fn previous_stop(mut self) -> Result<()> {
        match (self.cpu()?.last_stop(), self.0.gpu_focus()) {
            (Some((time, thread)), _) => {
                self.stop_at(time, StopEvent::new(StopReason::Step, Focus::Gpu(thread)))
            }
            // A rerun begins at the GPU's stop, and has a past all the same.
            (None, Ok(_)) => self.go(Movement::Next),
            (None, Err(_)) => Err(WrongState::StartOfHistory.into()),
        }
    }

    pub fn go(mut self, movement: Movement) -> Result<()> {
        let focus = self.0.gpu_focus().ok();
        if movement == Movement::Continue {
            self.0.notify(Event::Running);
            let hit = self.last_hit(focus)?;
            let access = self.cpu()?.last_access(&self.0.active_watchpoints());
            self.0.context.interrupt.check()?;
            if let Some(own) =
                access.filter(|own| hit.as_ref().is_none_or(|(time, _)| own.time >= *time))
            {
                let event = self.0.act_on_access(&own)?;
                return self.stop_at(own.time, event);
            }
            if let Some((time, event)) = hit {
                return self.stop_at(time, event);
            }
        }
        // Once the kernel has ended, there is no thread to step.
        let Some(id) = focus else { return self.previous_stop() };
        let (cpu, goal) =
            (self.cpu()?, StepGoal::new(&self.0.thread(id)?, movement.into(), self.0.frame)?);
        if movement == Movement::Finish && goal.is_outermost() {
            return Err(WrongState::OutermostFrame.into());
        }
        let found = cpu.trail(id, |earlier| {
            let mut earlier =
                earlier.take_while(|visit| visit.callers > 0 || visit.pc >= cpu.entry());
            let is_over = |visit: &Visit| {
                Call::at(cpu, visit.pc)
                    .code
                    .is_some_and(|code| goal.is_over_backwards(visit.callers, &code))
            };
            match (movement, goal.step) {
                (Movement::Continue, _) => earlier.last(),
                (_, None) => earlier.next(),
                (_, Some(Step::Out)) => earlier.find(is_over),
                (_, Some(step)) => start_of_line(cpu, earlier.find(is_over)?, step, &mut earlier),
            }
        });
        self.0.context.interrupt.check()?;
        let detail = (movement == Movement::Continue).then(|| "the thread's start".to_owned());
        let event = StopEvent { detail, ..StopEvent::new(StopReason::Step, Focus::Gpu(id)) };
        self.stop_at(found.ok_or(WrongState::StartOfHistory)?.time, event)
    }

    /// As forwards, the user would rather stay with the thread in focus.
    fn last_hit(&self, focus: Option<ThreadId>) -> Result<Option<(Time, StopEvent)>> {
        let (session, cpu) = (&*self.0, self.cpu()?);
        let stopping = session.breakpoints.enabled().filter(|found| found.request.stops());
        let stopping: Vec<_> = stopping
            .map(|found| (found, found.binding(Some(cpu as &dyn Process)).addresses))
            .collect();
        let judge = |lanes: Vec<Lane>| {
            stopping.iter().find_map(|(breakpoint, addresses)| {
                let mut lanes = lanes.clone();
                lanes.retain(|lane| {
                    addresses.contains(&lane.pc)
                        && breakpoint.request.selection.contains(lane.thread)
                });
                let hit = Judge::new(session, &breakpoint.request)
                    .lanes(lanes)
                    .ok()?
                    .into_iter()
                    .next()?;
                let event = StopEvent::new(StopReason::Breakpoint, hit.focus);
                Some(StopEvent {
                    breakpoint: Some(breakpoint.number),
                    detail: hit.problem,
                    ..event
                })
            })
        };
        if stopping.is_empty() {
            return Ok(None);
        }
        let own = focus.filter(|_| stopping.iter().all(|(found, _)| found.request.is_plain()));
        Ok(cpu.searching(|| {
            own.and_then(|id| cpu.last_arrival(Some(id), judge))
                .or_else(|| cpu.last_arrival(None, judge))
        }))
    }

    /// Makes a thread resident, at the place of the one in focus if it ever comes there. One that
    /// has yet to start runs out of turn, and for one that has exited the kernel goes back.
    pub fn bring(mut self, id: ThreadId) -> Result<()> {
        let own = self.0.gpu_focus().and_then(|focus| Ok(self.0.thread(focus)?.lane.pc));
        let pc: Pc = own.unwrap_or(self.cpu()?.entry());
        let presence = |this: &Self| Ok::<_, Error>(this.cpu()?.shown().thread_status(id.into()));
        if presence(&self)? == ThreadStatus::NotStarted {
            if self.0.run.fault.is_some() {
                return Err(WrongState::Faulted.into());
            }
            Runner::start_block(self.0, id, pc)?;
        }
        if presence(&self)? != ThreadStatus::Exited {
            return Ok(());
        }
        let cpu = self.cpu()?;
        let found = cpu.trail(id, |earlier| {
            let last = earlier.next()?;
            Some(std::iter::once(last).chain(earlier).find(|visit| visit.pc == pc).unwrap_or(last))
        });
        self.0.context.interrupt.check()?;
        let visit = found.ok_or(WrongState::StartOfHistory)?;
        let when = if visit.pc == pc { "when it was last here" } else { "its end" };
        self.0.report(Report::message(format!(
            "{} has exited, so the kernel goes back to {when}.",
            id.coordinates()
        )));
        self.go_to(visit.time, StopEvent::new(StopReason::Step, Focus::Gpu(id)))
    }
}
