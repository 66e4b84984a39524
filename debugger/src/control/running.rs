//! The ways in which a session moves its program, or through its history.

use super::goal::{StepGoal, Stride};
use super::replay::Replayer;
use super::rewind::Rewinder;
use super::runner::Runner;
use super::state::StopEvent;
use super::{Action, BreakRequest, Location, Movement, Observer};
use crate::coordinates::{Coordinates, Selection, ThreadId};
use crate::report::{Report, StopReason};
use crate::target::Motion;
use crate::target::gdb::host::HostScope;
use crate::{Error, Focus, Launch, Result, Session, Target, WrongState, tools};

impl Session {
    /// Starts the program from the beginning, with the same breakpoints.
    pub fn run(&mut self) -> Result<()> {
        if self.suspended.is_some() && !matches!(self.target, Target::Program(_)) {
            return self.run_on_cpu();
        }
        self.leave_rerun()?;
        match self.target.clone() {
            Target::Program(_) if self.backend.cpu().is_some() => self.run_on_cpu(),
            Target::Program(launch) => self.run_program(&launch),
            Target::Dump(_) => Err(WrongState::Dump.into()),
            Target::Process(_) => self.resume(Movement::Continue),
            Target::Recording(_) | Target::Bundled(_) => Replayer::forwards(self).restart(),
        }
    }

    fn run_on_cpu(&mut self) -> Result<()> {
        self.leave_stop();
        if let Some(process) = self.backend.process() {
            process
                .delete_breakpoints(&Vec::from_iter(self.breakpoints.take_ids().into_values()))?;
        }
        self.breakpoints.reset();
        self.run.restart();
        self.sync_breakpoints()?;
        Runner::run(self, Motion::Run)
    }

    /// Ends the program's run, if it has one, and gets ready for another.
    pub(crate) fn reload_program(&mut self, launch: &Launch) -> Result<()> {
        self.remember();
        self.leave_stop();
        self.sources.forget_files();
        self.caches.modules_on_disk.take();
        self.breakpoints.reset();
        self.load_program(launch)?;
        self.history.begin_run();
        Ok(())
    }

    fn run_program(&mut self, launch: &Launch) -> Result<()> {
        self.remember();
        self.leave_stop();
        if self.backend.live().is_none_or(|live| live.has_run || live.gdb.is_lost()) {
            self.reload_program(launch)?;
        }
        self.run.restart();
        self.on_run();
        self.prepare_program()?;
        if !tools::has_gpu() {
            self.report(Report::warning("this machine has no NVIDIA GPU or driver, so only host code can be debugged; `warpdbg doctor` says more"));
        }
        Runner::run(self, Motion::Run)
    }

    pub fn resume(&mut self, movement: Movement) -> Result<()> {
        self.step_with(movement.into())
    }

    pub(crate) fn step_with(&mut self, stride: Stride) -> Result<()> {
        let movement = stride.movement();
        if self.history.shown().is_some() {
            return Replayer::forwards(self).go(stride);
        }
        self.process()?;
        if self.run.fault.is_some() && movement != Movement::Continue {
            return Err(WrongState::Faulted.into());
        }
        if self.take_parked_hits(movement)? {
            return Ok(());
        }
        match (self.focus, movement) {
            (_, Movement::Continue) | (None, _) => Runner::run(self, Motion::Continue),
            (Some(Focus::Gpu(thread)), _) => self.step_gpu(thread, stride),
            (Some(Focus::Host(thread)), _) => self.step_host(thread, stride),
        }
    }

    fn step_gpu(&mut self, id: ThreadId, stride: Stride) -> Result<()> {
        let goal = StepGoal::new(&self.thread(id)?, stride, self.frame)?;
        if stride.movement() == Movement::Finish && goal.is_outermost() {
            return Err(WrongState::OutermostFrame.into());
        }
        Runner::step(self, id, goal)
    }

    fn step_host(&mut self, thread: u32, stride: Stride) -> Result<()> {
        let (motion, frame) = match stride.movement() {
            _ if stride == Stride::OverInstruction => (Motion::OverInstruction, 0),
            Movement::Step => (Motion::Step, 0),
            Movement::Instruction => (Motion::Instruction, 0),
            Movement::Finish => (Motion::Finish, self.frame),
            Movement::Next | Movement::Continue => (Motion::Next, 0),
        };
        self.live()?.select_host(HostScope { thread, frame })?;
        Runner::run(self, motion)
    }

    /// Shows the stop before this one.
    pub fn back(&mut self) -> Result<()> {
        match self.backend.cpu() {
            Some(_) => Rewinder(self).previous_stop(),
            None => Replayer::backwards(self).previous_stop(),
        }
    }

    /// Goes back to a step of an origin.
    pub(crate) fn go_to_moment(&mut self, time: u64, thread: Coordinates) -> Result<()> {
        let (grid, now) =
            (self.gpu_focus()?.grid, self.backend.cpu().map(|cpu| cpu.shown().time()));
        if Some(time) > now {
            return Err(Error::Type(
                "that moment is not in the past any more; ask for the `origin` again".into(),
            ));
        }
        self.stop_on_cpu(time, grid.thread(thread.block, thread.thread))
    }

    /// Makes a time of the interpreter's, up to now, the present stop.
    pub(crate) fn stop_on_cpu(&mut self, time: u64, thread: ThreadId) -> Result<()> {
        Rewinder(self).stop_at(time, StopEvent::anywhere(StopReason::Step, Focus::Gpu(thread)))
    }

    /// A movement of the thread in focus, backwards.
    pub fn reverse(&mut self, movement: Movement) -> Result<()> {
        match self.backend.cpu() {
            Some(_) => Rewinder(self).go(movement),
            None => Replayer::backwards(self).go(movement.into()),
        }
    }

    pub(crate) fn open_replay(&mut self) -> Result<()> {
        Replayer::forwards(self).open()
    }

    /// Runs the thread in focus to a location, or until its frame returns. Without a location,
    /// to a line after the current one, which gets it out of a loop.
    pub fn until(&mut self, location: Option<Location>) -> Result<()> {
        let site = self.selected_site()?;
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
        let result = match thread.filter(|_| self.process().is_ok()) {
            Some(id) => self
                .thread(id)
                .and_then(|thread| StepGoal::new(&thread, Movement::Finish.into(), self.frame))
                .and_then(|goal| Runner::step(self, id, goal)),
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
                .stop()
                .filter(|stop| matches!(stop.reason, StopReason::Step | StopReason::Replay));
            let behind =
                stepped.is_some_and(|stop| stop.place.site.line.is_some_and(|now| now <= line));
            if !behind || self.focus != Some(focus) || self.backtrace(focus)?.len() < depth {
                return Ok(());
            }
        }
    }

    /// Kills the program, or lets it run on without us.
    pub fn release(&mut self, kill: bool) -> Result<()> {
        self.leave_rerun()?;
        self.history.return_to_present();
        self.process()?.release(kill)?;
        if self.leave_child()? {
            // cuda-gdb lets go only of a process that is stopped.
            self.context.interrupt.raise();
            Runner::wait(self)?;
            self.process().map_or(Ok(()), |parent| parent.release(kill))?;
        }
        self.leave_stop();
        Ok(())
    }

    /// Runs a line of gdb's own language, with our focus as its focus.
    pub fn raw_gdb(&mut self, line: &str) -> Result<String> {
        let gdb = self.gdb()?;
        match self.focus.filter(|_| self.history.shown().is_none()) {
            Some(Focus::Gpu(thread)) => gdb.switch_focus(thread)?,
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
