//! Starts, resumes and ends a live program, and takes in each stop.

use super::{Location, Movement};
use crate::coordinates::ThreadId;
use crate::diagnose::{trap_at, unattended};
use crate::events::Event;
use crate::inspect::{LiveDumps, Viewpoint};
use crate::report::{self, Exit, ExtendedReport, Report, Stop, StopReason};
use crate::target::gdb::host::HostScope;
use crate::target::gdb::{Cause, Halt, Motion};
use crate::target::{Exception, Fault, Machine, NamedException};
use crate::{Error, Focus, Result, Session, Target, WrongState, tools};
use warpdbg_dwarf::Pc;

/// A stop that the user is to see.
#[derive(Debug, Clone)]
pub(crate) struct Arrival {
    pub reason: StopReason,
    pub focus: Focus,
    pub breakpoint: Option<u32>,
    pub detail: Option<String>,
}

impl Arrival {
    pub fn new(reason: StopReason, focus: Focus) -> Self {
        Self { reason, focus, breakpoint: None, detail: None }
    }
}

pub(super) enum Outcome {
    Stopped(Arrival),
    Ended(Exit),
}

impl Halt {
    pub(super) fn focus(&self) -> Focus {
        self.thread.map_or(Focus::Host(self.host_thread), Focus::Gpu)
    }
}

impl Session {
    /// Starts the program from the beginning, with the same breakpoints.
    pub fn run(&mut self) -> Result<()> {
        let launch = match &self.target {
            Target::Program(launch) => launch.clone(),
            Target::Dump(_) => return Err(WrongState::Dump.into()),
            Target::Process(_) => return self.resume(Movement::Continue),
            Target::Recording(_) | Target::Bundled(_) => return self.restart_replay(),
        };
        self.remember();
        self.leave_stop();
        if self.has_run || self.gdb.as_ref().is_none_or(|gdb| gdb.is_lost()) {
            self.sources.forget_files();
            self.modules_on_disk.take();
            self.reset_breakpoints();
            self.load_program(&launch)?;
            self.history.begin_run();
        }
        self.has_run = true;
        self.evidence = self.evidence.restarted();
        self.set_own_breakpoints()?;
        self.expect_children()?;
        if !tools::has_gpu() {
            self.report(Report::warning("this machine has no NVIDIA GPU or driver, so only host code can be debugged; `warpdbg doctor` says more"));
        }
        self.drive(false, |session| session.run_freely(Motion::Run))
    }

    /// Gives a new cuda-gdb the user's breakpoints, and ours.
    pub(super) fn set_own_breakpoints(&mut self) -> Result<()> {
        self.sync_breakpoints()?;
        let Some(gdb) = &self.gdb else { return Ok(()) };
        self.breakpoints.own.assert_entry =
            gdb.insert_breakpoint(&Location::Function("__assert_fail".into()))?;
        self.evidence.set_call_breakpoints(gdb, self.agent.is_some())
    }

    pub fn resume(&mut self, movement: Movement) -> Result<()> {
        if self.history.shown().is_some() {
            return self.replay(movement, false);
        }
        let gdb = self.live()?;
        if self.evidence.is_fatal() && movement != Movement::Continue {
            return Err(WrongState::Faulted.into());
        }
        let motion = match (self.focus, movement) {
            (_, Movement::Continue) | (None, _) => Motion::Continue,
            (Some(Focus::Gpu(thread)), _) => {
                let goal = self.goal(thread, movement)?;
                return self.drive(true, |session| session.step_thread(goal));
            }
            (Some(Focus::Host(thread)), _) => {
                gdb.select_host(HostScope {
                    thread,
                    frame: if movement == Movement::Finish { self.frame } else { 0 },
                })?;
                match movement {
                    Movement::Step => Motion::Step,
                    Movement::Instruction => Motion::Instruction,
                    Movement::Finish => Motion::Finish,
                    _ => Motion::Next,
                }
            }
        };
        self.drive(false, |session| session.run_freely(motion))
    }

    /// Lets `motion` move the program, and reports where that ends.
    pub(super) fn drive(
        &mut self,
        is_step: bool,
        motion: impl FnOnce(&mut Self) -> Result<Outcome>,
    ) -> Result<()> {
        self.remember();
        self.queued.clear();
        self.history.present_was_stepped = is_step;
        self.notify(Event::Running);
        match motion(self) {
            Ok(Outcome::Stopped(arrival)) => {
                self.arrive(arrival)?;
                self.announce_stop()
            }
            Ok(Outcome::Ended(exit)) => {
                self.leave_stop();
                self.failed |= exit.status != Some(0);
                self.evidence.exit = Some(exit.clone());
                self.report_unreached();
                self.report(Report::Exited(exit));
                self.report_unseen_failure()
            }
            Err(error) => {
                // The focus may be a thread that has moved on or gone.
                if self.live().is_err() || self.settle(StopReason::Interrupt).is_err() {
                    self.leave_stop();
                }
                Err(error)
            }
        }
    }

    /// At the end of a run, for what only the agent has seen.
    fn report_unseen_failure(&mut self) -> Result<()> {
        if self.agent.is_some() && !self.evidence.watch_calls && self.evidence.fault.is_none() {
            let found = self.explain()?;
            self.failed |= found.cause == report::Cause::Exception;
            if !matches!(
                found.cause,
                report::Cause::None | report::Cause::ExitStatus | report::Cause::HostSignal
            ) {
                self.report(Report::warning(format!("{} `explain` says more", found.summary)));
            }
        }
        Ok(())
    }

    fn run_freely(&mut self, mut motion: Motion) -> Result<Outcome> {
        let mut gates = Vec::new();
        loop {
            let halt = self.run_to(motion, &[]);
            let opened = self.open_gates(gates);
            let halt = halt?;
            opened?;
            if let Some(next) = self.pass_unseen(&halt, motion)? {
                (motion, gates) = (next, Vec::new());
                continue;
            }
            if let Some(outcome) = self.examine(&halt, None)? {
                return Ok(outcome);
            }
            if halt.cause == Cause::Stepped {
                self.mind_running_kernels();
                return Ok(Outcome::Stopped(Arrival::new(StopReason::Step, halt.focus())));
            }
            motion = Motion::Continue;
            gates = halt.thread.map_or(Ok(Vec::new()), |passing| self.close_gates(passing))?;
        }
    }

    /// How to go on from a halt that only means a change of process, or a signal that the program
    /// has provided for.
    fn pass_unseen(&mut self, halt: &Halt, motion: Motion) -> Result<Option<Motion>> {
        let is_free = matches!(motion, Motion::Run | Motion::Continue | Motion::Wait);
        Ok(match &halt.cause {
            Cause::Child(pid) => {
                Some(if self.enter_child(*pid)? { Motion::Continue } else { Motion::Wait })
            }
            Cause::Exited(_) | Cause::Killed(_) => self.leave_child().then_some(Motion::Wait),
            Cause::Signal(name) if is_free && halt.thread.is_none() => {
                self.live()?.provides_for(name).then_some(Motion::Continue)
            }
            _ => None,
        })
    }

    /// Moves the whole program, with breakpoints at these addresses for as long as that takes.
    pub(super) fn run_to(&mut self, motion: Motion, addresses: &[Pc]) -> Result<Halt> {
        let gdb = self.gdb.as_ref().ok_or(WrongState::NotRunning)?;
        let mut all = self.fences(gdb, motion);
        all.extend(addresses);
        let temporary = gdb.insert_at(&Vec::from_iter(all))?;
        let halt = self.move_gdb(motion);
        self.gdb.iter().try_for_each(|gdb| gdb.delete_breakpoints(&temporary))?;
        halt
    }

    pub(super) fn move_gdb(&mut self, motion: Motion) -> Result<Halt> {
        self.state_changed();
        let gdb = self.gdb.as_ref().ok_or(WrongState::NotRunning)?;
        let halt = gdb.resume(motion, self.options.deadline);
        self.evidence.process = self.evidence.process.or(gdb.last_pid());
        if self.agent.as_ref().zip(gdb.pid()).is_some_and(|(agent, pid)| agent.has_new_sources(pid))
        {
            self.read_logged_sources();
        }
        halt
    }

    /// What a halt means for the user; `None` if it is no reason to stop.
    pub(super) fn examine(
        &mut self,
        halt: &Halt,
        stepping: Option<ThreadId>,
    ) -> Result<Option<Outcome>> {
        let stop = |reason, detail| {
            Ok(Some(Outcome::Stopped(Arrival { detail, ..Arrival::new(reason, halt.focus()) })))
        };
        let at_assert = halt.thread.is_some()
            && halt.cause == Cause::Breakpoint(self.breakpoints.own.assert_entry);
        let fault = match &halt.cause {
            Cause::Exited(status) => {
                return Ok(Some(Outcome::Ended(Exit { status: Some(*status), signal: None })));
            }
            Cause::Killed(signal) => {
                return Ok(Some(Outcome::Ended(Exit {
                    status: None,
                    signal: Some(signal.clone()),
                })));
            }
            Cause::Fault(exception, pc) => {
                Some(Fault { exception: exception.clone(), thread: halt.thread, pc: *pc })
            }
            Cause::Signal(name) if name == "SIGTRAP" && halt.thread.is_some() => {
                let lane = halt.thread.map(|id| self.live()?.lane(id)).transpose()?.flatten();
                lane.map(|lane| trap_at(&lane))
            }
            Cause::Breakpoint(Some(_)) if at_assert => Some(Fault {
                exception: NamedException::of_kind(Exception::Assert),
                thread: halt.thread,
                pc: None,
            }),
            _ => None,
        };
        if fault.is_some() {
            self.evidence.fault = fault;
            return stop(StopReason::Fault, None);
        }
        if self
            .breakpoints
            .own
            .before_launch
            .is_some_and(|id| halt.cause == Cause::Breakpoint(Some(id)))
        {
            if self.is_watching_setup() {
                self.stop_watching_setup()?;
            }
            self.count_launches()?;
            self.sync_breakpoints()?;
        }
        if let Some(failure) = self.note_api_event(halt)?
            && !self.keep_setup_failure(halt)?
        {
            return stop(StopReason::ApiError, Some(failure));
        }
        let arrival = self.process_hits(halt, stepping)?;
        let overdue =
            self.options.deadline.is_some_and(|deadline| std::time::Instant::now() >= deadline);
        let has_breakpoints = self.breakpoints.all.iter().any(|found| found.enabled);
        if has_breakpoints && matches!(halt.cause, Cause::Breakpoint(_)) && arrival.is_none() {
            self.evidence.note_passed_stop();
        }
        match (&halt.cause, arrival) {
            (Cause::Signal(name), _) => stop(StopReason::Signal, Some(name.clone())),
            (_, Some(arrival)) => Ok(Some(Outcome::Stopped(arrival))),
            (Cause::TimedOut, _) => stop(StopReason::Timeout, None),
            _ if overdue => stop(StopReason::Timeout, None),
            (Cause::Interrupted, _) => stop(StopReason::Interrupt, None),
            _ if self.context.interrupt.take() => stop(StopReason::Interrupt, None),
            _ => Ok(None),
        }
    }

    pub(super) fn arrive(&mut self, arrival: Arrival) -> Result<()> {
        let Arrival { reason, mut focus, breakpoint, detail } = arrival;
        if let Some(gdb) = self.live().ok().filter(|_| reason != StopReason::Step) {
            self.argument_names.look_in(gdb.code_files());
        }
        if self.evidence.fault.is_some() && self.history.shown().is_none() {
            focus = self.guilty_thread()?.map_or(focus, Focus::Gpu);
        }
        self.focus = Some(focus);
        if let Focus::Gpu(thread) = focus {
            self.show_logged_sources(thread);
        }
        // A fault or an interrupt is often inside a library, and the user's line is further out.
        let by_choice =
            matches!(reason, StopReason::Step | StopReason::Breakpoint | StopReason::Replay);
        self.frame = if by_choice { 0 } else { self.users_level(focus)? };
        let place = self.place(Viewpoint { focus, frame: self.frame })?;
        self.stop = Some(Stop { reason, breakpoint, detail, place });
        if let Some(number) = breakpoint {
            self.queued = self.breakpoints.get_mut(breakpoint)?.commands.clone().into();
            if self.is_temporary(number) {
                self.delete_breakpoint(number)?;
            }
        }
        Ok(())
    }

    pub(super) fn announce_stop(&mut self) -> Result<()> {
        let Some(stop) = self.stop.clone() else { return Ok(()) };
        let reason = stop.reason;
        self.failed |= matches!(
            reason,
            StopReason::Fault | StopReason::Timeout | StopReason::Signal | StopReason::ApiError
        );
        self.report(Report::Stopped(stop));
        self.warn_about_source();
        if let Some(agent) = self.agent.as_ref().filter(|_| reason == StopReason::Timeout) {
            unattended::collect_dumps(&agent.pipes());
        }
        if matches!(reason, StopReason::Fault | StopReason::Timeout) {
            self.report_extended(ExtendedReport::Explain(Box::new(self.explanation()?)));
        }
        for watch in &self.watches {
            if let Ok(variable) = self.viewpoint().and_then(|at| self.evaluate(at, watch)) {
                self.report(Report::Print(self.printed(variable)?));
            }
        }
        Ok(())
    }

    /// Once for each file.
    pub(crate) fn warn_about_source(&self) {
        let file =
            self.viewpoint().and_then(|at| self.in_frame(at, |frame| Ok(frame.site().source)));
        let host_file = || self.stop.as_ref()?.place.site.source.clone();
        if let Some(problem) =
            file.unwrap_or_else(|_| host_file()).and_then(|file| self.sources.new_problem(&file))
        {
            self.report(Report::warning(problem));
        }
    }

    /// Chooses a thread on a target that was not brought to a stop by us.
    pub(crate) fn settle(&mut self, reason: StopReason) -> Result<()> {
        let machine = self.machine()?;
        let warps = machine.warps(None)?;
        let leader =
            |warp: &crate::target::Warp| warp.first.with_lane(warp.active.trailing_zeros());
        let mut fault = self.evidence.fault.clone();
        if fault.is_none()
            && let Some(chosen) = self.gdb.as_ref().and_then(|gdb| gdb.current_thread())
        {
            fault = machine.lanes(chosen)?.iter().find_map(Fault::of_lane);
        }
        self.evidence.fault = fault.or_else(|| self.find_trap(&warps));
        if let Some(thread) = self.evidence.fault.as_ref().and_then(|fault| fault.thread) {
            return self.arrive(Arrival::new(reason, Focus::Gpu(thread)));
        }
        let first = warps.iter().find(|warp| warp.halted).or(warps.first()).map(leader);
        match first.map(Focus::Gpu).or(self.live().ok().map(|_| Focus::Host(1))) {
            Some(focus) => self.arrive(Arrival::new(reason, focus)),
            None => Ok(()),
        }
    }

    /// After anything that moved the GPU or wrote to it.
    pub(crate) fn state_changed(&mut self) {
        self.live_dumps = LiveDumps::default();
        self.history.forget_present();
    }

    fn leave_stop(&mut self) {
        self.state_changed();
        self.history.return_to_present();
        (self.focus, self.frame, self.stop) = (None, 0, None);
    }

    /// Kills the program, or lets it run on without us.
    pub fn release(&mut self, kill: bool) -> Result<()> {
        self.history.return_to_present();
        self.live()?.release(kill)?;
        if self.leave_child() {
            // cuda-gdb lets go only of a process that is stopped.
            self.context.interrupt.raise();
            self.move_gdb(Motion::Wait)?;
            self.live().map_or(Ok(()), |parent| parent.release(kill))?;
        }
        self.leave_stop();
        Ok(())
    }

    /// Runs a line of gdb's own language, with our focus as its focus.
    pub fn raw_gdb(&mut self, line: &str) -> Result<String> {
        let gdb = self.gdb.as_ref().ok_or(WrongState::NoGdb)?;
        match self.focus.filter(|_| self.history.shown().is_none()) {
            Some(Focus::Gpu(thread)) => gdb.select(thread)?,
            Some(Focus::Host(thread)) => {
                gdb.select_host(HostScope { thread, frame: self.frame })?
            }
            None => {}
        }
        let moves = [
            "run", "r", "start", "continue", "c", "next", "n", "step", "s", "stepi", "si", "nexti",
            "ni", "finish", "until", "advance", "jump", "signal",
        ];
        if line.split_whitespace().next().is_some_and(|word| moves.contains(&word)) {
            return Err(Error::Syntax(format!(
                "`gdb {line}` would move the program unseen; use warpdbg's own command"
            )));
        }
        let printed = gdb.console(line);
        gdb.invalidate();
        self.state_changed();
        printed
    }
}
