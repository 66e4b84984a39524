//! The commands that move a program forwards.

use crate::goal::StepGoal;
use crate::runner::Runner;
use crate::{BreakRequest, Controller, Direction, Inferior, InferiorKind, RunState, StepKind};
use warpdbg_cuda::{Selection, ThreadId};
use warpdbg_report::{Advice, Error, Message, Result, StopReason, WrongState};
use warpdbg_system::tools;
use warpdbg_target::{Debuggee, Focus, HostScope, Launch, Location, ResumeMode};

/// gdb's own commands that would move the program behind our back.
const MOVING_GDB_COMMANDS: &str =
    "run r start continue c next n step s stepi si nexti ni finish until advance jump signal";

const NO_GPU: &str = "this machine has no NVIDIA GPU or driver, so only host code can be debugged; `warpdbg doctor` says more. If the program gets its kernels from a library or a child, ";

impl Controller {
    /// Starts the program from the beginning, with the same breakpoints.
    pub fn run(&mut self) -> Result<()> {
        match self.debuggee.clone() {
            Debuggee::Program(launch) => self.run_program(&launch, false),
            _ if self.target().interpreter().is_some() => self.restart_interpreter(),
            Debuggee::Process(_) => self.resume(StepKind::Continue),
            _ if self.inferior.history.is_recording => self.restart_recording(),
            _ => Err(WrongState::Dump.into()),
        }
    }

    /// Runs the program until it fails or ends, watching its CUDA calls. Its children are not
    /// debugged, but leave a dump if they fault.
    pub fn run_to_failure(&mut self) -> Result<()> {
        self.inferior.run.seeks_failure = true;
        self.catch_api_errors(true)?;
        match self.debuggee.clone() {
            Debuggee::Program(launch) => self.run_program(&launch, true),
            _ => self.run(),
        }
    }

    fn restart_interpreter(&mut self) -> Result<()> {
        self.leave_stop();
        let Inferior { target, sites, run, .. } = &mut self.inferior;
        target.process().map_or(Ok(()), |process| sites.delete(process, |_| true))?;
        *run = RunState::default();
        self.breakpoints.reset();
        self.sync_breakpoints()?;
        Runner::run(self, ResumeMode::Run)
    }

    fn run_program(&mut self, launch: &Launch, seeks_failure: bool) -> Result<()> {
        self.leave_rerun()?;
        let is_usable = self.target().process().is_some_and(|process| !process.is_lost());
        if self.inferior.run.has_started || !is_usable || launch.needs_rebuild() {
            self.reload_program(launch)?;
        }
        self.inferior.run = RunState { seeks_failure, has_started: true, ..RunState::default() };
        self.observer.on_run();
        self.prepare_process()?;
        if self.target().simulator().is_some() {
            self.context.say_on_cpu();
        }
        if let Some(program) = self.target().program() {
            if seeks_failure { program.dump_children() } else { program.follow_children() }?;
            if !tools::has_gpu() {
                self.context.warn(Message::from(NO_GPU).then(Advice::UseCpu));
            }
        }
        Runner::run(self, ResumeMode::Run)
    }

    /// Moves forwards: through the recorded stops if an earlier one is shown, or else by running.
    pub fn resume(&mut self, kind: StepKind) -> Result<()> {
        if self.inspect().is_past() {
            return self.travel(kind, Direction::Forwards);
        }
        self.inspect().process()?;
        if self.inferior.run.fault.is_some() && kind != StepKind::Continue {
            return Err(WrongState::Faulted.into());
        }
        if let Some(event) = self.take_parked_hits(kind)? {
            return self.stop_with(event);
        }
        match (self.inferior.focus, kind) {
            (_, StepKind::Continue) | (None, _) => Runner::run(self, ResumeMode::Continue),
            (Some(Focus::Gpu(thread)), _) => match self.goal(thread, kind)?.within_kernel() {
                // On the CPU a kernel has a caller to return to.
                Err(_) if self.inferior.kind == InferiorKind::Launch => {
                    Runner::run(self, ResumeMode::Next)
                }
                goal => Runner::step(self, thread, goal?),
            },
            (Some(Focus::Host(thread)), _) => self.step_host(thread, kind),
        }
    }

    /// Returns where a step of this kind would end, from the selected frame of a thread.
    pub(crate) fn goal(&self, thread: ThreadId, kind: StepKind) -> Result<StepGoal> {
        StepGoal::new(&self.inspect().thread(thread)?, kind, self.inferior.frame)
    }

    fn step_host(&mut self, thread: u32, kind: StepKind) -> Result<()> {
        let (mode, frame) = match kind {
            StepKind::Step => (ResumeMode::Step, 0),
            StepKind::Instruction => (ResumeMode::Instruction, 0),
            StepKind::OverInstruction => (ResumeMode::OverInstruction, 0),
            StepKind::Finish => (ResumeMode::Finish, self.inferior.frame),
            StepKind::Next | StepKind::Continue => (ResumeMode::Next, 0),
        };
        self.inspect().live_host()?.select_frame(HostScope { thread, frame })?;
        Runner::run(self, mode)
    }

    /// Runs the thread in focus to a location, or until its frame returns. Without a location, it
    /// runs to a line after the current one, which gets it out of a loop.
    pub fn until(&mut self, location: Option<Location>) -> Result<()> {
        let location = match (location, self.inspect().selected_site()?.line) {
            (Some(location), _) => location,
            (None, Some(line)) => return self.step_past(line),
            (None, None) => return self.resume(StepKind::Next),
        };
        let mut request = BreakRequest::once_at(location);
        let thread = self.inspect().gpu_focus().ok();
        if let Some(id) = thread {
            request.selection =
                Selection { blocks: Some(id.block.into()), threads: Some(id.thread().into()) };
        }
        let number = self.add_breakpoint(request)?.number;
        let result = match thread.filter(|_| self.inspect().process().is_ok()) {
            Some(id) => {
                self.goal(id, StepKind::Finish).and_then(|goal| Runner::step(self, id, goal))
            }
            None => self.resume(StepKind::Continue),
        };
        // The breakpoint is still there if the thread stopped elsewhere.
        self.delete_breakpoint(number).ok();
        result
    }

    fn step_past(&mut self, line: u32) -> Result<()> {
        let focus = self.inspect().viewpoint()?.focus;
        let depth = self.inspect().backtrace(focus)?.len();
        loop {
            self.resume(StepKind::Next)?;
            let is_behind = self.stop().is_some_and(|stop| {
                matches!(stop.reason, StopReason::Step | StopReason::Replay)
                    && stop.place.site.line.is_some_and(|now| now <= line)
            });
            if !is_behind
                || self.inferior.focus != Some(focus)
                || self.inspect().backtrace(focus)?.len() < depth
            {
                return Ok(());
            }
        }
    }

    /// Kills the program, or lets it run on without us.
    pub fn release(&mut self, kill: bool) -> Result<()> {
        self.leave_rerun()?;
        self.inferior.history.return_to_present();
        let program = self.parents.last().filter(|_| self.inferior.kind == InferiorKind::Launch);
        program
            .and_then(|it| it.target.process())
            .map_or_else(|| self.inspect().process(), Ok)?
            .release(kill)?;
        self.abandon_launch();
        if self.leave_child()? {
            // cuda-gdb lets go only of a process that is stopped.
            self.context.interrupt.raise();
            Runner::wait(self)?;
            self.inspect().process().map_or(Ok(()), |parent| parent.release(kill))?;
        }
        self.leave_stop();
        Ok(())
    }

    /// Runs a line of gdb's own language with our focus as its focus, and returns what it printed.
    pub fn raw_gdb(&mut self, line: &str) -> Result<String> {
        let inspector = self.inspect();
        let (host, focus) = (inspector.host()?, inspector.focus.filter(|_| !inspector.is_past()));
        if MOVING_GDB_COMMANDS.split(' ').any(|name| line.split_whitespace().next() == Some(name)) {
            return Err(Error::syntax(format!(
                "`gdb {line}` would move the program unseen; use warpdbg's own command"
            )));
        }
        if let Some(Focus::Host(thread)) = focus {
            host.select_frame(HostScope { thread, frame: inspector.frame })?;
        }
        let printed = host.run_user_command(line, focus.and_then(Focus::gpu));
        self.state_changed();
        printed
    }
}
