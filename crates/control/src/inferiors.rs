//! Starts, enters and leaves inferiors: new runs, child processes and reruns.

use crate::stops::StopEvent;
use crate::{Controller, Inferior, InferiorKind};
use std::mem;
use std::rc::Rc;
use warpdbg_cuda::ThreadId;
use warpdbg_report::{Message, Report, Result, StopReason, WrongState};
use warpdbg_target::{Debuggee, load_program};
use warpdbg_target::{Focus, GpuMemory, Interpreter, Launch, NoTarget, Program, Target};

impl Controller {
    /// Returns all inferiors, outermost first. The last is the selected one.
    pub fn inferiors(&self) -> impl Iterator<Item = &Inferior> {
        self.parents.iter().chain([&self.inferior])
    }

    /// Returns whether the user is in a rerun on the CPU, with the GPU waiting behind it.
    pub fn is_in_rerun(&self) -> bool {
        self.inferior.kind == InferiorKind::Rerun
    }

    /// Selects a new inferior. The present one waits behind it.
    pub(crate) fn push(&mut self, inferior: Inferior) {
        self.parents.push(mem::replace(&mut self.inferior, inferior));
        self.retire_guards();
    }

    /// Returns to the parent and gives up the selected inferior, if that is of this kind.
    pub(crate) fn pop(&mut self, kind: InferiorKind) -> Option<Inferior> {
        let parent = self.parents.pop_if(|_| self.inferior.kind == kind)?;
        let left = mem::replace(&mut self.inferior, parent);
        self.retire_guards();
        Some(left)
    }

    /// Ends all inferiors, and starts afresh with a target that has no breakpoints yet. The earlier
    /// stops can still be gone back to.
    fn replace_all(&mut self, target: Rc<dyn Target>) {
        self.leave_stop();
        let mut new = Inferior::new(target, InferiorKind::Main);
        new.history = mem::take(&mut self.inferior.history);
        new.history.begin_run();
        self.inferior = new;
        self.parents.clear();
        self.breakpoints.reset();
    }

    /// Makes a target that stands at a kernel's entry the only inferior.
    pub fn start_at_entry(&mut self, target: Rc<dyn Target>) -> Result<()> {
        self.replace_all(target);
        self.sync_breakpoints()?;
        self.settle(StopReason::Step)
    }

    /// Ends the program's run, and loads it again. It gets a new agent, since the logs of an earlier
    /// run would mislead. A `.cu` file that has changed is compiled first, and if that fails the
    /// present run stays.
    pub(crate) fn reload_program(&mut self, launch: &Launch) -> Result<()> {
        let launch = &launch.resolved(&self.context)?;
        if let Debuggee::Program(named) = &mut self.debuggee {
            (named.program, named.build) = (launch.program.clone(), launch.build.clone());
        }
        self.remember_stop();
        self.replace_all(Rc::new(NoTarget));
        self.context.sources.forget_files();
        (self.modules_on_disk, self.logged_sources) = Default::default();
        self.inferior.target = load_program(launch, &self.context)?;
        Ok(())
    }

    /// Loads the program as a new inferior, and lets `work` run that for its own ends. Meanwhile the
    /// user's breakpoints are set aside, and nothing is reported. The inferior stays as `work` leaves
    /// it, and then gets the user's breakpoints.
    pub fn run_privately<T>(
        &mut self,
        launch: &Launch,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let was_quiet = self.context.set_quiet(true);
        let users = self.breakpoints.set_aside();
        let result = self.reload_program(launch).and_then(|()| work(self));
        self.breakpoints.restore(users);
        self.context.set_quiet(was_quiet);
        self.sync_breakpoints().and(result)
    }

    /// Gives a process that is new to us the user's breakpoints, and ours.
    pub(crate) fn prepare_process(&mut self) -> Result<()> {
        self.sync_breakpoints()?;
        self.target().program().map_or(Ok(()), Program::stop_at_asserts)?;
        self.observer.on_new_process(self)
    }

    pub(crate) fn program(&self) -> Result<&dyn Program> {
        self.target().program().ok_or(WrongState::NotRunning.into())
    }

    /// Attaches to a child that waits for a debugger, and returns whether that worked. If not, the
    /// child goes on unseen.
    pub(crate) fn enter_child(&mut self, pid: u32) -> Result<bool> {
        self.limit_stops_to(Some(pid))?;
        let log = self.target().agent().map(|agent| agent.log(pid)).transpose()?.flatten();
        let name = log.map_or(format!("process {pid}"), |log| log.process());
        let mut child = match self.program()?.attach_child(pid) {
            Ok(target) => Inferior::new(target, InferiorKind::Child),
            Err(error) => {
                let problem = Message::from(format!("{name} uses the GPU, but is not debugged: "));
                self.context.warn(problem.then(error.message()));
                return self.limit_stops_to(None).map(|()| false);
            }
        };
        self.context.report(Report::message(format!("Following {name}, which uses the GPU.")));
        hand_over_run(&mut self.inferior, &mut child);
        self.push(child);
        self.prepare_process().map(|()| true)
    }

    /// Returns to the parent of a child that has ended, and returns whether there was one.
    pub(crate) fn leave_child(&mut self) -> Result<bool> {
        let Some(mut child) = self.pop(InferiorKind::Child) else { return Ok(false) };
        hand_over_run(&mut child, &mut self.inferior);
        drop(child);
        self.limit_stops_to(None).map(|()| true)
    }

    /// Lets the agent stop only this child, or with `None` any process that has a debugger.
    fn limit_stops_to(&mut self, pid: Option<u32>) -> Result<()> {
        self.inferior.run.followed_child = pid;
        self.sync_launch_stops()
    }

    /// Selects an interpreter that reruns a launch of the present inferior, with `thread` in focus.
    pub fn enter_rerun(
        &mut self,
        cpu: Rc<dyn Interpreter>,
        memory: Option<GpuMemory>,
        thread: ThreadId,
    ) -> Result<()> {
        self.remember_stop();
        let is_on_gpu = memory.is_some();
        memory.into_iter().for_each(|memory| cpu.stand_for(self.inferior.target.clone(), memory));
        let part = match cpu.shown().launch().rerun() {
            Some(_) => format!("block {}", thread.block.brief()),
            None => "the launch".to_owned(),
        };
        let fault = cpu.fault()?;
        let reason = if fault.is_some() { StopReason::Fault } else { StopReason::Step };
        self.push(Inferior::new(cpu, InferiorKind::Rerun));
        self.inferior.run.fault = fault;
        self.sync_breakpoints()?;
        self.enter_stop(StopEvent::anywhere(reason, Focus::Gpu(thread)))?;
        let origin = if is_on_gpu { "GPU" } else { "program" };
        self.report_switch(format!(
            "This is a rerun of {part} on the CPU; `rerun off` returns to the {origin}."
        ));
        Ok(())
    }

    /// Returns to the GPU as it was left, and reports nothing. Outside a rerun it does nothing.
    pub fn leave_rerun(&mut self) -> Result<()> {
        self.pop(InferiorKind::Rerun).map_or(Ok(()), |_| self.sync_breakpoints())
    }

    /// Leaves a rerun, and reports the GPU's stop again. `preamble` goes before the message.
    pub fn return_to_gpu(&mut self, preamble: &str) -> Result<()> {
        self.leave_rerun()?;
        let origin =
            if self.target().simulator().is_some() { "in the program" } else { "on the GPU" };
        self.report_switch(format!("{preamble}Back {origin}."));
        Ok(())
    }

    fn report_switch(&self, message: String) {
        self.context.report(Report::message(message));
        self.stop().into_iter().for_each(|stop| self.context.report(Report::Stopped(stop.clone())));
    }
}

/// To the user, a program and the children that it starts make one run with one history.
fn hand_over_run(from: &mut Inferior, to: &mut Inferior) {
    (to.run, to.history) = (mem::take(&mut from.run), mem::take(&mut from.history));
    (to.focus, to.frame) = (from.focus, from.frame);
}
