//! Resumes a process again and again, until it halts for a reason that the user is to see.

use crate::gates::Gates;
use crate::goal::{StepGoal, innermost};
use crate::hits::HitSource;
use crate::stepper::{Stepper, Tactic, WarpState};
use crate::stops::StopEvent;
use crate::{Controller, InferiorKind, Move};
use std::time::Instant;
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_report::{Exit, Report, Result, StopReason, WrongState};
use warpdbg_sass::Control;
use warpdbg_target::ResumeMode;
use warpdbg_target::{Code, Event, Fault, Focus, Halt, HaltReason, Interpreter, Program, Resume};

/// Has the controller for one move of the program.
pub(crate) struct Runner<'a> {
    controller: &'a mut Controller,
    /// During a step, only this thread can stop at a breakpoint.
    stepped: Option<ThreadId>,
}

/// How a move of the program ends.
enum Outcome {
    Stopped(StopEvent),
    Ended(Exit),
}

fn focus_of(halt: &Halt) -> Focus {
    halt.thread.map_or(Focus::Host(halt.host_thread), Focus::Gpu)
}

fn is_free(mode: ResumeMode) -> bool {
    matches!(mode, ResumeMode::Run | ResumeMode::Continue | ResumeMode::Wait)
}

impl<'a> Runner<'a> {
    /// Moves the whole program, or steps its host, and reports where that ends.
    pub fn run(controller: &'a mut Controller, mode: ResumeMode) -> Result<()> {
        controller.inferior.run.is_stepping_host = !is_free(mode);
        controller.sync_launch_stops()?;
        let mut runner = Self::begin(controller, None);
        let outcome = runner.run_freely(mode, None);
        runner.finish(outcome)
    }

    /// Steps one GPU thread, and reports where that ends.
    pub fn step(controller: &'a mut Controller, thread: ThreadId, goal: StepGoal) -> Result<()> {
        for breakpoint in controller.breakpoints.iter_mut() {
            breakpoint.traffic.has_met_step |= breakpoint.enabled && breakpoint.request.stops();
        }
        let mut runner = Self::begin(controller, Some(thread));
        let outcome = runner.step_thread(thread, Stepper::new(goal));
        runner.finish(outcome)
    }

    /// Runs a block on the CPU out of its turn, until `thread` is at `pc`. Only a failure is reported.
    pub fn start_block(
        controller: &'a mut Controller,
        cpu: &dyn Interpreter,
        thread: ThreadId,
        pc: Pc,
    ) -> Result<()> {
        controller.remember_stop();
        let mut runner = Self { controller, stepped: Some(thread) };
        loop {
            let halt = cpu.run_block(thread, pc)?;
            let reached = cpu.lane(thread)?.map(|lane| lane.pc);
            let event = match runner.examine(&halt)? {
                Some(Outcome::Stopped(event)) if event.reason == StopReason::Breakpoint => event,
                Some(failure) => return runner.finish(Ok(failure)),
                None if reached.is_none() => return Ok(()),
                None if reached != Some(pc) && cpu.has_arrivals() => continue,
                None => StopEvent::new(StopReason::Step, Focus::Gpu(thread)),
            };
            return runner.controller.enter_stop(event);
        }
    }

    /// Waits for a program that is running already, and reports nothing.
    pub fn wait(controller: &'a mut Controller) -> Result<()> {
        Self { controller, stepped: None }.resume(ResumeMode::Wait, &[]).map(drop)
    }

    fn begin(controller: &'a mut Controller, stepped: Option<ThreadId>) -> Self {
        controller.remember_stop();
        controller.inferior.run.last_move = Some(Move::Resumed);
        controller.inferior.history.present_was_stepped = stepped.is_some();
        controller.breakpoints.iter_mut().for_each(|breakpoint| breakpoint.is_new = false);
        controller.context.notify(Event::Running);
        Self { controller, stepped }
    }

    fn finish(self, outcome: Result<Outcome>) -> Result<()> {
        let controller = self.controller;
        match outcome {
            Ok(Outcome::Stopped(event)) => controller.stop_with(event),
            Ok(Outcome::Ended(_)) if controller.is_in_rerun() => {
                controller.return_to_gpu("The rerun has ended. ")
            }
            Ok(Outcome::Ended(exit)) => {
                controller.leave_stop();
                controller.has_failed |= exit.status != Some(0);
                controller.inferior.run.exit = Some(exit.clone());
                controller.report_unreached();
                controller.context.report(Report::Exited(exit));
                controller.observer.clone().on_exit(controller)
            }
            Err(error) => {
                // The focus may be a thread that has moved on or gone.
                if controller.inspect().process().is_err()
                    || controller.settle(StopReason::Interrupt).is_err()
                {
                    controller.leave_stop();
                }
                Err(error)
            }
        }
    }

    /// Moves the whole program until it stops or ends. `made` is a halt that the move has had already.
    fn run_freely(&mut self, mut mode: ResumeMode, mut made: Option<Halt>) -> Result<Outcome> {
        let (mut gates, asked) = (Gates::default(), mode);
        // A launch that we enter on the way leaves the host in the middle of the move.
        let mut after_launch = if self.controller.inferior.kind == InferiorKind::Launch {
            mode
        } else {
            ResumeMode::Wait
        };
        loop {
            let cpu = self.controller.target().interpreter();
            let entry = cpu
                .filter(|_| (asked, mode) == (ResumeMode::Step, ResumeMode::Run))
                .map(|cpu| cpu.entry());
            let halt = made.take().map_or_else(|| self.resume(mode, entry.as_slice()), Ok);
            let opened = std::mem::take(&mut gates).open(self.controller);
            let halt = halt.and_then(|halt| opened.map(|()| halt))?;
            if exit_of(&halt).is_some() && self.controller.leave_launch()?
                || self.controller.park_launch(&halt)?.is_some()
            {
                mode = std::mem::replace(&mut after_launch, ResumeMode::Wait);
                continue;
            }
            if let Some(next) = self.pass_unseen(&halt, mode)? {
                mode = next;
                continue;
            }
            if let Some(outcome) = self.examine(&halt)? {
                return Ok(outcome);
            }
            if halt.reason == HaltReason::Stepped {
                return Ok(Outcome::Stopped(StopEvent::new(StopReason::Step, focus_of(&halt))));
            }
            mode = ResumeMode::Continue;
            if let Some(passing) = halt.thread {
                gates = Gates::close(self.controller, passing)?;
            }
        }
    }

    fn step_thread(&mut self, id: ThreadId, mut stepper: Stepper) -> Result<Outcome> {
        let mut temporary = Vec::new();
        loop {
            let inspector = self.controller.inspect();
            let is_converged = inspector.machine()?.lanes(id)?.iter().all(|lane| lane.active);
            let (thread, process) = (inspector.thread(id)?, inspector.process()?);
            let (code, line_stepper) = (innermost(&thread), process.line_stepper());
            let is_on_trace = self.controller.is_traced(thread.lane.pc);
            // Inside a guard its callers are not known, so it first goes on as before.
            let is_in_guard =
                inspector.target.guards().is_some_and(|guards| guards.is_in_guard(id));
            let tactic = match is_in_guard && !temporary.is_empty() {
                true => Tactic::RunTo(temporary),
                false => {
                    stepper.tactic(&thread, WarpState { is_converged, is_on_trace, line_stepper })
                }
            };
            tracing::debug!(pc = %thread.lane.pc, ?tactic, "stepping");
            let mode;
            (mode, temporary) = match tactic {
                Tactic::Done => {
                    return Ok(Outcome::Stopped(StopEvent::new(StopReason::Step, Focus::Gpu(id))));
                }
                Tactic::StepWarp(mode, fences) => (mode, fences),
                Tactic::RunTo(addresses) => (ResumeMode::ContinueStep, addresses),
            };
            if is_on_trace && mode == ResumeMode::Instruction && line_stepper.is_some() {
                self.controller.warn_of_untraced_streams();
            }
            process.select(id, mode)?;
            if let (ResumeMode::Next | ResumeMode::Step, Some((process, code))) =
                (mode, line_stepper.zip(code))
            {
                process.prepare(id, code.function.start);
            }
            let was_at_exit = code.is_some_and(is_exit);
            let mut halt = self.resume(mode, &temporary)?;
            // On the CPU the thread may be waiting for the host, which runs between two turns.
            while let Some(launch) = self.controller.park_launch(&halt)? {
                halt = self.resume(ResumeMode::Continue, &[])?;
                if !self.controller.return_to_launch(launch, &halt)? {
                    self.stepped = None;
                    return self.run_freely(ResumeMode::Continue, Some(halt));
                }
                halt = self.resume(mode, &temporary)?;
            }
            let process = self.controller.inspect().process().ok();
            if process.map_or(Ok(None), |process| process.lane(id))?.is_none() {
                return self.end_without_thread(id, &halt, was_at_exit);
            }
            if let Some(outcome) = self.examine(&halt)? {
                return Ok(outcome);
            }
        }
    }

    /// Ends a step whose thread has exited.
    fn end_without_thread(
        &mut self,
        id: ThreadId,
        halt: &Halt,
        was_at_exit: bool,
    ) -> Result<Outcome> {
        self.stepped = None;
        if exit_of(halt).is_some() && self.controller.leave_launch()? {
            return self.run_freely(ResumeMode::Next, None);
        }
        let exited = format!("{} has exited", id.coordinates());
        if was_at_exit && halt.reason != HaltReason::Stepped {
            self.controller
                .context
                .report(Report::message(format!("{exited}, and the program ran on.")));
        }
        if let Some(outcome) = self.examine(halt)? {
            return Ok(outcome);
        }
        // A neighbour in the warp is the most natural thread to go on with.
        let neighbours = self.controller.inspect().machine()?.lanes(id)?;
        let focus = neighbours.first().map_or(focus_of(halt), |lane| Focus::Gpu(lane.thread));
        let event = StopEvent::new(StopReason::ThreadExited, focus);
        Ok(Outcome::Stopped(StopEvent { detail: Some(exited), ..event }))
    }

    /// Resumes until the next halt, with breakpoints at these addresses for as long as that takes.
    fn resume(&mut self, mut mode: ResumeMode, temporary: &[Pc]) -> Result<Halt> {
        let controller = &mut *self.controller;
        controller.state_changed();
        controller.name_wanted_guards();
        let halt = loop {
            let process = controller.target().process().ok_or(WrongState::NotRunning)?;
            let (counted, deadline) = (&controller.breakpoints.counted(mode), controller.deadline);
            let halt = process.resume(&Resume { mode, temporary, counted, deadline });
            controller.report_buffered_hits(halt.as_ref().ok());
            match halt {
                Ok(Halt { reason: HaltReason::Traced, .. }) => mode = ResumeMode::Wait,
                _ => break halt,
            }
        };
        tracing::debug!(?mode, ?halt, "halted");
        if controller.target().program().is_some_and(Program::has_new_sources) {
            controller.read_logged_sources();
        }
        halt
    }

    /// Returns how to go on from a halt that only means a change of process, or a signal that the
    /// program has provided for.
    fn pass_unseen(&mut self, halt: &Halt, mode: ResumeMode) -> Result<Option<ResumeMode>> {
        let controller = &mut *self.controller;
        Ok(match &halt.reason {
            HaltReason::Child(pid) if controller.enter_child(*pid)? => Some(ResumeMode::Continue),
            HaltReason::Child(_) => Some(ResumeMode::Wait),
            HaltReason::Launch => controller.enter_launch()?.or(Some(ResumeMode::Wait)),
            HaltReason::Exited(_) | HaltReason::Killed(_) => {
                controller.leave_child()?.then_some(ResumeMode::Wait)
            }
            HaltReason::Signal(name) if is_free(mode) && halt.thread.is_none() => {
                controller.inspect().host()?.provides_for(name).then_some(ResumeMode::Continue)
            }
            _ => None,
        })
    }

    /// Returns what a halt means for the user, or `None` if it is no reason to stop.
    fn examine(&mut self, halt: &Halt) -> Result<Option<Outcome>> {
        let event = |reason, detail| StopEvent { detail, ..StopEvent::new(reason, focus_of(halt)) };
        let stop = |reason, detail| Ok(Some(Outcome::Stopped(event(reason, detail))));
        if let Some(exit) = exit_of(halt) {
            return Ok(Some(Outcome::Ended(exit)));
        }
        let (fault, controller) = (self.fault_of(halt)?, &mut *self.controller);
        if fault.is_some() {
            controller.inferior.run.fault = fault;
            return stop(StopReason::Fault, None);
        }
        if halt.is_before_launch {
            controller.prepare_launch()?;
        }
        controller.note_host_halt(halt);
        if let Some(failure) = controller.observer.clone().failed_call(controller, halt)? {
            return stop(StopReason::ApiError, Some(failure));
        }
        let hit = controller.take_hits(HitSource::Halt { halt, stepped: self.stepped })?;
        let access = controller.target().interpreter().and_then(Interpreter::take_watch_hit);
        let hit = access.map(|access| controller.act_on_access(&access)).transpose()?.or(hit);
        controller.remove_spent_breakpoints()?;
        let is_passed = matches!(halt.reason, HaltReason::Breakpoint(_)) && hit.is_none();
        if is_passed && controller.breakpoints.has_enabled() {
            let passed = &mut controller.inferior.run.passed_halts;
            *passed = Some((passed.map_or(1, |(count, _)| count + 1), Instant::now()));
        }
        let is_overdue = controller.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        match (&halt.reason, hit) {
            (HaltReason::Signal(name), _) => stop(StopReason::Signal, Some(name.clone())),
            (HaltReason::Unsupported(what), _) => stop(StopReason::Unsupported, Some(what.clone())),
            (_, Some(event)) => Ok(Some(Outcome::Stopped(event))),
            (HaltReason::TimedOut, _) => stop(StopReason::Timeout, None),
            _ if is_overdue => stop(StopReason::Timeout, None),
            (HaltReason::Interrupted, _) => stop(StopReason::Interrupt, None),
            _ if controller.context.interrupt.take() => stop(StopReason::Interrupt, None),
            _ => Ok(None),
        }
    }

    fn fault_of(&self, halt: &Halt) -> Result<Option<Fault>> {
        Ok(match (&halt.reason, halt.thread) {
            (HaltReason::Fault(exception, pc), thread) => {
                Some(Fault { exception: *exception, thread, pc: *pc })
            }
            (HaltReason::Signal(name), Some(id)) if name == "SIGTRAP" => {
                self.controller.inspect().process()?.lane(id)?.as_ref().map(Fault::of_trap)
            }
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
