//! Resumes a process again and again, until it halts for a reason that the user is to see.

use super::Observer;
use super::gates::Gates;
use super::goal::{StepGoal, innermost};
use super::hits::Scene;
use super::state::{Move, Outcome, StopEvent};
use super::stepper::{Stepper, Tactic, WarpState};
use crate::coordinates::ThreadId;
use crate::events::Event;
use crate::inspect::Code;
use crate::report::{Exit, Report, StopReason};
use crate::target::cpu::Cpu;
use crate::target::{Exception, Fault, Halt, HaltReason, Live, Motion, NamedException, Resume};
use crate::{Focus, Result, Session, WrongState};
use std::time::Instant;
use warpdbg_cuda::Pc;
use warpdbg_sass::Control;

/// Has the session for one movement of the program.
pub(super) struct Runner<'a> {
    session: &'a mut Session,
    /// During a step, only this thread can stop at a breakpoint.
    stepped: Option<ThreadId>,
}

impl Halt {
    fn focus(&self) -> Focus {
        self.thread.map_or(Focus::Host(self.host_thread), Focus::Gpu)
    }
}

impl<'a> Runner<'a> {
    /// Moves the whole program, or steps its host, and reports where that ends.
    pub fn run(session: &'a mut Session, motion: Motion) -> Result<()> {
        session.breakpoints.is_stepping_host =
            !matches!(motion, Motion::Run | Motion::Continue | Motion::Wait);
        session.sync_launch_stops()?;
        let mut runner = Self::begin(session, None);
        let outcome = runner.run_freely(motion);
        runner.finish(outcome)
    }

    /// Steps one GPU thread, and reports where that ends.
    pub fn step(session: &'a mut Session, thread: ThreadId, goal: StepGoal) -> Result<()> {
        for breakpoint in session.breakpoints.iter_mut() {
            breakpoint.has_met_step |= breakpoint.enabled && breakpoint.request.stops();
        }
        let mut runner = Self::begin(session, Some(thread));
        let outcome = runner.step_thread(thread, Stepper::new(goal));
        runner.finish(outcome)
    }

    /// Runs a block on the CPU out of its turn, until a thread of it is at `pc`. Only a failure is
    /// reported.
    pub fn start_block(session: &'a mut Session, thread: ThreadId, pc: Pc) -> Result<()> {
        session.remember();
        let mut runner = Self { session, stepped: Some(thread) };
        loop {
            let halt = runner
                .session
                .backend
                .cpu()
                .ok_or(WrongState::NotRunning)?
                .run_block(thread, pc)?;
            let own = runner.session.machine()?.lane(thread)?.map(|lane| lane.pc);
            let event = match runner.examine(&halt)? {
                Some(Outcome::Stopped(event)) if event.reason == StopReason::Breakpoint => event,
                Some(failure) => return runner.finish(Ok(failure)),
                None if own.is_none() => return Ok(()),
                None if own == Some(pc)
                    || !runner.session.backend.cpu().is_some_and(Cpu::has_arrivals) =>
                {
                    StopEvent::new(StopReason::Step, Focus::Gpu(thread))
                }
                None => continue,
            };
            return runner.session.enter_stop(event);
        }
    }

    /// Waits for a program that is running already, and reports nothing.
    pub fn wait(session: &'a mut Session) -> Result<()> {
        Self { session, stepped: None }.resume(Motion::Wait, &[]).map(drop)
    }

    fn begin(session: &'a mut Session, stepped: Option<ThreadId>) -> Self {
        session.remember();
        session.run.last_move = Some(Move::Resumed);
        session.breakpoints.iter_mut().for_each(|own| own.is_new = false);
        session.history.begin_move(stepped.is_some());
        session.notify(Event::Running);
        Self { session, stepped }
    }

    fn finish(self, outcome: Result<Outcome>) -> Result<()> {
        let session = self.session;
        match outcome {
            Ok(Outcome::Stopped(event)) => {
                session.enter_stop(event)?;
                session.announce_stop()
            }
            Ok(Outcome::Ended(_)) if session.suspended.is_some() => {
                session.return_to_gpu("The rerun has ended. ")
            }
            Ok(Outcome::Ended(exit)) => {
                session.leave_stop();
                session.failed |= exit.status != Some(0);
                session.run.exit = Some(exit.clone());
                session.report_unreached();
                session.report(Report::Exited(exit));
                session.on_exit()
            }
            Err(error) => {
                // The focus may be a thread that has moved on or gone.
                if session.process().is_err() || session.settle(StopReason::Interrupt).is_err() {
                    session.leave_stop();
                }
                Err(error)
            }
        }
    }

    fn run_freely(&mut self, mut motion: Motion) -> Result<Outcome> {
        let mut gates = Gates::default();
        loop {
            let halt = self.resume(motion, &[]);
            let gates_closed = std::mem::take(&mut gates);
            let opened = self
                .session
                .live()
                .map_or(Ok(()), |gdb| gates_closed.open(gdb, &self.session.reporter));
            let halt = halt?;
            opened?;
            if let Some(next) = self.pass_unseen(&halt, motion)? {
                motion = next;
                continue;
            }
            if let Some(outcome) = self.examine(&halt)? {
                return Ok(outcome);
            }
            if halt.reason == HaltReason::Stepped {
                return Ok(Outcome::Stopped(StopEvent::new(StopReason::Step, halt.focus())));
            }
            motion = Motion::Continue;
            let Session { backend, breakpoints, reporter, .. } = &*self.session;
            if let Some(passing) = halt.thread.filter(|_| backend.gdb().is_some()) {
                gates = Gates::close(self.session.live()?, breakpoints, passing, reporter)?;
            }
        }
    }

    fn step_thread(&mut self, id: ThreadId, mut stepper: Stepper) -> Result<Outcome> {
        let mut temporary = Vec::new();
        loop {
            let session = &*self.session;
            let converged = session.machine()?.lanes(id)?.iter().all(|lane| lane.active);
            let (thread, process) = (session.thread(id)?, session.process()?);
            let at_exit = innermost(&thread).is_some_and(is_exit);
            let function = innermost(&thread).map(|code| code.function.start);
            let by_lines = process.line_stepper().zip(function);
            let warp = WarpState {
                converged,
                can_step_lines: by_lines.is_some(),
                prepared: by_lines.is_some_and(|(native, start)| native.is_prepared(start)),
                patches: &by_lines.map(|(native, _)| native.patches()).unwrap_or_default(),
                breakpoints: &by_lines.map(|(native, _)| native.breakpoints()).unwrap_or_default(),
                on_trace: session.breakpoints.is_traced(process, thread.lane.pc),
            };
            // Inside a guard its callers are not known, so it first goes on as before.
            let is_caught = session.backend.gdb().is_some_and(|gdb| gdb.is_in_guard(id));
            let tactic = match is_caught && !temporary.is_empty() {
                true => Tactic::RunTo(temporary),
                false => stepper.tactic(&thread, warp),
            };
            let motion;
            (motion, temporary) = match tactic {
                Tactic::Done => {
                    return Ok(Outcome::Stopped(StopEvent::new(StopReason::Step, Focus::Gpu(id))));
                }
                Tactic::Native(motion, ends) => (motion, ends),
                Tactic::RunTo(addresses) => (Motion::ContinueStep, addresses),
            };
            if warp.on_trace && motion == Motion::Instruction {
                session.warn_of_untraced_streams();
            }
            process.select(id, motion)?;
            if let (Motion::Next | Motion::Step, Some((native, start))) = (motion, by_lines) {
                native.prepare(id, start);
            }
            let halt = self.resume(motion, &temporary)?;
            let is_present =
                self.session.process().is_ok() && self.session.machine()?.lane(id)?.is_some();
            if !is_present {
                return self.outlive(id, &halt, at_exit);
            }
            if let Some(outcome) = self.examine(&halt)? {
                return Ok(outcome);
            }
        }
    }

    /// Ends a step whose thread has gone.
    fn outlive(&mut self, id: ThreadId, halt: &Halt, was_at_exit: bool) -> Result<Outcome> {
        self.stepped = None;
        let exited = format!("{} has exited", id.coordinates());
        if was_at_exit && halt.reason != HaltReason::Stepped {
            self.session.report(Report::message(format!("{exited}, and the program ran on.")));
        }
        if let Some(outcome) = self.examine(halt)? {
            return Ok(outcome);
        }
        // A neighbour in the warp is the most natural thread to go on with.
        let neighbours = self.session.machine()?.lanes(id)?;
        let focus = neighbours.first().map_or(halt.focus(), |lane| Focus::Gpu(lane.thread));
        let event = StopEvent::new(StopReason::ThreadExited, focus);
        Ok(Outcome::Stopped(StopEvent { detail: Some(exited), ..event }))
    }

    /// One motion, with breakpoints at these addresses for as long as it takes.
    fn resume(&mut self, mut motion: Motion, temporary: &[Pc]) -> Result<Halt> {
        let session = &mut *self.session;
        session.state_changed();
        session.name_wanted_guards();
        let halt = loop {
            let process = session.backend.process().ok_or(WrongState::NotRunning)?;
            let (counted, deadline) =
                (&session.breakpoints.counted(motion), session.options.deadline);
            let halt = process.resume(&Resume { motion, temporary, counted, deadline });
            session.report_buffered_hits(halt.as_ref().ok());
            match halt {
                Ok(Halt { reason: HaltReason::Traced, .. }) => motion = Motion::Wait,
                _ => break halt,
            }
        };
        if session.backend.live_mut().is_some_and(Live::note_motion) {
            session.read_logged_sources();
        }
        halt
    }

    /// How to go on from a halt that only means a change of process, or a signal that the program
    /// has provided for.
    fn pass_unseen(&mut self, halt: &Halt, motion: Motion) -> Result<Option<Motion>> {
        let session = &mut *self.session;
        let is_free = matches!(motion, Motion::Run | Motion::Continue | Motion::Wait);
        Ok(match &halt.reason {
            HaltReason::Child(pid) => {
                Some(if session.enter_child(*pid)? { Motion::Continue } else { Motion::Wait })
            }
            HaltReason::Exited(_) | HaltReason::Killed(_) => {
                session.leave_child()?.then_some(Motion::Wait)
            }
            HaltReason::Signal(name) if is_free && halt.thread.is_none() => {
                session.live()?.provides_for(name).then_some(Motion::Continue)
            }
            _ => None,
        })
    }

    /// What a halt means for the user; `None` if it is no reason to stop.
    fn examine(&mut self, halt: &Halt) -> Result<Option<Outcome>> {
        let stop = |reason, detail| {
            Ok(Some(Outcome::Stopped(StopEvent { detail, ..StopEvent::new(reason, halt.focus()) })))
        };
        if let Some(exit) = exit_of(halt) {
            return Ok(Some(Outcome::Ended(exit)));
        }
        let (fault, session) = (self.fault_of(halt)?, &mut *self.session);
        if fault.is_some() {
            session.run.fault = fault;
            return stop(StopReason::Fault, None);
        }
        if session.backend.live().is_some_and(|live| live.is_before_launch(halt)) {
            session.before_launch()?;
            session.count_launches()?;
            session.sync_breakpoints()?;
            session.move_to_entries()?;
            session.install_guards()?;
            // The kernel is loaded by now, so its breakpoints are no longer pending.
            session.sync_launch_stops()?;
        }
        session.note_host_halt(halt);
        if let Some(failure) = session.failed_call(halt)? {
            return stop(StopReason::ApiError, Some(failure));
        }
        let hit = session.take_hits(Scene::Halt { halt, stepped: self.stepped })?;
        let access = session.backend.cpu().and_then(Cpu::take_watch_hit);
        let hit = access.map(|own| session.act_on_access(&own)).transpose()?.or(hit);
        if session.breakpoints.has_spent() {
            session.sync_breakpoints()?;
        }
        let overdue = session.options.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let is_passed = matches!(halt.reason, HaltReason::Breakpoint(_)) && hit.is_none();
        if is_passed && session.breakpoints.has_enabled() {
            session.run.note_passed_halt();
        }
        match (&halt.reason, hit) {
            (HaltReason::Signal(name), _) => stop(StopReason::Signal, Some(name.clone())),
            (_, Some(event)) => Ok(Some(Outcome::Stopped(event))),
            (HaltReason::TimedOut, _) => stop(StopReason::Timeout, None),
            _ if overdue => stop(StopReason::Timeout, None),
            (HaltReason::Interrupted, _) => stop(StopReason::Interrupt, None),
            _ if session.context.interrupt.take() => stop(StopReason::Interrupt, None),
            _ => Ok(None),
        }
    }

    fn fault_of(&self, halt: &Halt) -> Result<Option<Fault>> {
        let at_assert = self.session.backend.live().is_some_and(|live| live.is_at_assert(halt));
        let fault = |exception, pc| Some(Fault { exception, thread: halt.thread, pc });
        Ok(match (&halt.reason, halt.thread) {
            (HaltReason::Fault(exception, pc), _) => fault(exception.clone(), *pc),
            (HaltReason::Signal(name), Some(id)) if name == "SIGTRAP" => {
                self.session.process()?.lane(id)?.as_ref().map(Fault::of_trap)
            }
            _ if at_assert => fault(NamedException::of_kind(Exception::Assert), None),
            _ => None,
        })
    }
}

fn exit_of(halt: &Halt) -> Option<Exit> {
    match &halt.reason {
        HaltReason::Exited(status) => Some(Exit { status: Some(*status), signal: None }),
        HaltReason::Killed(signal) => Some(Exit { status: None, signal: Some(signal.clone()) }),
        _ => None,
    }
}

fn is_exit(Code { function, offset, .. }: &Code) -> bool {
    function.code.at(*offset).is_some_and(|next| next.control(*offset) == Control::Exit)
}
