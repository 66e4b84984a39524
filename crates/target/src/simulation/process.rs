//! A program on the CPU as a [`Process`]. Between launches it has a host, and no GPU threads.

use super::{HostState, Simulation};
use crate::gdb::Meanwhile;
use crate::{
    ArrivalQuery, Binding, BreakpointId, Halt, HaltReason, Host, HostFrame, HostScope, Image,
};
use crate::{Lane, Location, Machine, Process, Read, Registers, Resume, ResumeMode, Simulator};
use crate::{ThreadState, Unavailable, Warp, Windows};
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};
use warpdbg_cuda::{Dim3, Grid, Pc, Register, Selection, Space, ThreadId};
use warpdbg_report::{Error, Result, Site, WrongState, is_users};
use warpdbg_runtime::{Pause, STUB_ENTRY, Server};

/// How long the server waits for a call before gdb is looked at again.
const PATIENCE: Duration = Duration::from_millis(1);
/// The ids of breakpoints on the runtime's functions start here, far above any of gdb's.
const FIRST_CALL_BREAKPOINT: u64 = 1 << 32;

/// Returns the level of the frame that has called the runtime: the first of the user's own, or without
/// debug information the first that is neither the stub's nor the compiler's.
pub(super) fn calling_frame(frames: &[HostFrame]) -> Option<usize> {
    let after = |name: &str| Some(frames.iter().rposition(|it| it.function.contains(name))? + 1);
    // What calls the compiler's stub is a function with the kernel's own name and line.
    let first = after("__device_stub_").map(|level| level + 1).or(after(STUB_ENTRY))?;
    let site =
        |level: &usize| Site::on_host(&frames[*level].function, frames[*level].source.clone());
    (first..frames.len())
        .find(|level| is_users(&site(level)))
        .or((first < frames.len()).then_some(first))
}

impl Simulation {
    /// Serves the program for a moment. Returns whether that has led to something that halts it, or
    /// to a turn for which its threads must be stopped.
    fn serve(&self, deadline: Option<Instant>) -> Result<bool> {
        self.stopped_child.take();
        let mut pause = self.server.borrow_mut().serve(PATIENCE);
        while pause == Some(Pause::Launch) {
            self.must_hold_host.set(self.server.borrow().process_to_stop().is_some());
            if self.must_hold_host.get()
                || self.is_launch_wanted()?
                || !self.run_launch(deadline)?
            {
                break;
            }
            pause = self.server.borrow_mut().serve(PATIENCE);
        }
        let has_paused = pause.is_some();
        self.pause.set(pause);
        Ok(has_paused)
    }

    /// Stops the host for the pending launch's turn, and runs that unless it is wanted. Returns the
    /// halt that this leads to, or `None` if the program can go on.
    fn take_held_turn(&self, deadline: Option<Instant>) -> Result<Option<Halt>> {
        self.hold_host()?;
        if let Some(halt) = self.take_postponed() {
            return Ok(Some(halt));
        }
        let is_over = !self.is_launch_wanted()? && self.run_launch(deadline)?;
        Ok((!is_over).then(|| Halt::new(HaltReason::Launch, None, 1)))
    }

    fn take_postponed(&self) -> Option<Halt> {
        self.postponed.take().inspect(|_| self.host.set(HostState::Halted))
    }

    /// Ends a launch that cannot be made, so that the program does not take it for done.
    fn refuse_launch(&self, error: &Error) -> Result<Halt> {
        self.halt_host()?;
        self.server
            .borrow_mut()
            .paused()
            .into_iter()
            .for_each(|(device, _)| device.abandon_launch());
        Ok(Halt::new(HaltReason::Unsupported(error.to_string()), None, 1))
    }

    /// Resumes the host, and serves it until something halts it.
    fn run_host(&self, mut mode: ResumeMode, deadline: Option<Instant>) -> Result<Halt> {
        let failure = Cell::new(None);
        let serve = || self.serve(deadline).map_err(|error| failure.set(Some(error))) != Ok(false);
        loop {
            self.host.set(HostState::Running);
            self.server.borrow_mut().set_stepping(self.is_stepping());
            let halt = self.gdb.execute(mode, deadline, Meanwhile::Serve(&serve));
            if let Some(error) = failure.take() {
                return self.refuse_launch(&error);
            }
            match self.pause.take() {
                Some(Pause::Launch) if self.must_hold_host.take() => {
                    match self.take_held_turn(deadline) {
                        Ok(Some(halt)) => return Ok(halt),
                        Ok(None) => mode = self.first_move(ResumeMode::Wait)?,
                        Err(error) => return self.refuse_launch(&error),
                    }
                    continue;
                }
                Some(pause) => return self.halt_for(pause),
                None => self.host.set(HostState::Halted),
            }
            let halt = halt?;
            mode = match &halt.reason {
                HaltReason::Stepped if let Some(next) = self.next_move(halt.host_thread)? => next,
                HaltReason::Signal(name)
                    if name == "SIGINT" && self.is_interrupt_pending.take() =>
                {
                    self.first_move(ResumeMode::Wait)?
                }
                // The stub traps after an instruction that has borrowed a protected page. gdb would
                // keep that signal to itself.
                HaltReason::Signal(name)
                    if name == "SIGTRAP" && self.server.borrow().has_borrowed_pages() =>
                {
                    self.gdb.console("signal SIGTRAP").map(|_| ResumeMode::Wait)?
                }
                // A launch that has given way is still running, so the stop is to show its threads.
                HaltReason::TimedOut | HaltReason::Interrupted
                    if self.server.borrow_mut().unpark() =>
                {
                    if halt.reason == HaltReason::Interrupted {
                        self.context.interrupt.raise();
                    }
                    self.host.set(self.stopped_state());
                    return self.hold_host().map(|()| Halt::new(HaltReason::Launch, None, 1));
                }
                // Else a callback that is still running is what the program waits for.
                HaltReason::TimedOut | HaltReason::Interrupted => {
                    let threads = self.server.borrow().callback_threads();
                    let worker = threads.into_iter().find_map(|id| self.gdb.thread_number(id));
                    return Ok(Halt { host_thread: worker.unwrap_or(halt.host_thread), ..halt });
                }
                _ => return Ok(halt),
            };
        }
    }

    /// Returns whether the move that the user has last asked of the host is a step.
    fn is_stepping(&self) -> bool {
        !matches!(self.mode.get(), ResumeMode::Run | ResumeMode::Continue)
    }

    /// Returns the halt that a pause of the server's means.
    fn halt_for(&self, pause: Pause) -> Result<Halt> {
        let reason = match pause {
            Pause::Launch => return Ok(Halt::new(HaltReason::Launch, None, 1)),
            Pause::Failure => HaltReason::ApiError(String::new()),
            Pause::Unsupported(what) => HaltReason::Unsupported(what.to_string()),
            Pause::Call(name) => {
                let (all, location) =
                    (self.breakpoints.borrow(), Location::Function(name.to_string()));
                HaltReason::Breakpoint(
                    all.iter().find(|(_, at)| **at == location).map(|(id, _)| *id),
                )
            }
        };
        self.halt_host()?;
        let thread = if let HostState::InCall(thread) = self.host.get() { thread } else { 1 };
        Ok(Halt::new(reason, None, thread))
    }

    /// Prepares the return from a thread's frames up to the user's own at `level`, and returns the
    /// move that makes it. The rest of the user's line is then run too.
    fn return_to(&self, thread: u32, frames: &[HostFrame], level: usize) -> Result<ResumeMode> {
        self.gdb.select_frame(HostScope { thread, frame: level - 1 })?;
        self.returning_to.set(frames[level].source.as_ref().map(|(_, line)| *line));
        Ok(ResumeMode::Finish)
    }

    /// Returns the move that makes gdb do what the user has asked of the host.
    fn first_move(&self, asked: ResumeMode) -> Result<ResumeMode> {
        if asked != ResumeMode::Wait {
            self.mode.set(asked);
            self.returning_to.set(None);
        }
        match (self.host.get(), self.mode.get()) {
            (HostState::Running, _) => Ok(ResumeMode::Wait),
            (HostState::Halted, _) if asked != ResumeMode::Wait => Ok(asked),
            (HostState::Halted, _) => Ok(ResumeMode::Continue),
            _ if !self.is_stepping() => Ok(ResumeMode::Continue),
            // Our stop for a launch's turn has ended gdb's step, so it goes on from the user's code.
            (HostState::Held, _) => {
                let thread = self.stepped_thread.get();
                let frames = self.gdb.frames(thread)?;
                let is_in_users_code =
                    |it: &HostFrame| is_users(&Site::on_host(&it.function, it.source.clone()));
                match calling_frame(&frames).or_else(|| frames.iter().position(is_in_users_code)) {
                    Some(0) => self
                        .gdb
                        .select_frame(HostScope { thread, frame: 0 })
                        .map(|()| ResumeMode::Next),
                    Some(level) => self.return_to(thread, &frames, level),
                    None => Ok(ResumeMode::Continue),
                }
            }
            // Our own stop has ended any step of gdb's, and the thread is deep inside the stub.
            (HostState::InCall(thread), _) => {
                let frames = self.gdb.frames(thread)?;
                let level = calling_frame(&frames);
                level.map_or(Ok(ResumeMode::Continue), |level| {
                    self.return_to(thread, &frames, level)
                })
            }
        }
    }

    /// Returns how to go on from the end of one of gdb's steps, unless the user's step ends there.
    fn next_move(&self, thread: u32) -> Result<Option<ResumeMode>> {
        let line = self.returning_to.take();
        if line.is_none() && self.mode.get() != ResumeMode::Step {
            return Ok(None);
        }
        let frames = self.gdb.frames(thread)?;
        let Some(HostFrame { pc, source, .. }) = frames.first() else { return Ok(None) };
        if line.is_some() {
            return Ok((source.as_ref().map(|(_, line)| *line) == line).then_some(ResumeMode::Next));
        }
        // A step that has entered a kernel's host stub is meant for the kernel.
        let start = self.gdb.symbol_at(pc.0).map(|(.., offset)| pc.0 - offset);
        let is_stub =
            |start| self.server.borrow().devices().any(|device| device.is_host_stub(start));
        let is_in_stub = start.is_some_and(is_stub) && frames.len() > 1;
        is_in_stub.then(|| self.return_to(thread, &frames, 1)).transpose()
    }

    /// Tells the server and the known kernels that the breakpoints have changed.
    fn note_breakpoints(&self) {
        let all = self.breakpoints.borrow();
        let on_calls = all.range(BreakpointId(FIRST_CALL_BREAKPOINT)..);
        self.server.borrow_mut().stops_in = on_calls.map(|(_, at)| at.to_string()).collect();
        self.kernels.borrow_mut().values_mut().for_each(|known| known.has_breakpoint = None);
    }
}

impl Process for Simulation {
    fn is_running(&self) -> bool {
        self.gdb.is_running()
    }

    fn is_lost(&self) -> bool {
        self.gdb.is_lost()
    }

    fn select(&self, _thread: ThreadId, _mode: ResumeMode) -> Result<()> {
        Err(WrongState::NoGpuThread.into())
    }

    fn resume(&self, request: &Resume<'_>) -> Result<Halt> {
        let halt = match self.take_postponed() {
            Some(halt) => halt,
            None => self.run_host(self.first_move(request.mode)?, request.deadline)?,
        };
        if !halt.is_running() {
            self.stepped_thread.set(halt.host_thread);
        }
        Ok(halt)
    }

    fn release(&self, kill: bool) -> Result<()> {
        if !kill {
            return Err(Error::syntax(
                "a program on the CPU cannot run on without warpdbg; `delete` and `continue` let it end",
            ));
        }
        self.halt_host()?;
        self.postponed.take();
        self.stopped_child.take();
        self.gdb.release(true)
    }

    fn insert_breakpoint(
        &self,
        location: &Location,
        _: &Selection,
    ) -> Result<Option<BreakpointId>> {
        let id = match location {
            Location::Launch => None,
            // The stub has overwritten the start of such a function, where gdb would put its trap.
            Location::Function(name) if Server::serves(name) => {
                let last = self.breakpoints.borrow().keys().next_back().map_or(0, |id| id.0);
                Some(BreakpointId((last + 1).max(FIRST_CALL_BREAKPOINT)))
            }
            _ => self.halt_host().and_then(|()| self.gdb.break_at(location))?,
        };
        self.breakpoints.borrow_mut().extend(id.map(|id| (id, location.clone())));
        self.note_breakpoints();
        Ok(id)
    }

    fn delete_breakpoints(&self, breakpoints: &[BreakpointId]) -> Result<()> {
        if breakpoints.is_empty() {
            return Ok(());
        }
        self.breakpoints.borrow_mut().retain(|id, _| !breakpoints.contains(id));
        self.note_breakpoints();
        self.halt_host()?;
        let in_gdb = breakpoints.iter().filter(|id| id.0 < FIRST_CALL_BREAKPOINT);
        self.gdb.delete_breakpoints(&Vec::from_iter(in_gdb.copied()))
    }

    fn binding(&self, breakpoint: BreakpointId) -> Binding {
        match breakpoint.0 {
            // Any address will do, to say that the breakpoint is not pending.
            FIRST_CALL_BREAKPOINT.. => Binding { addresses: vec![Pc(0)], ..Binding::default() },
            _ => self.gdb.binding(breakpoint),
        }
    }

    fn stop_at_launches(&self, on: bool) -> Result<()> {
        self.stops_at_launches.set(on);
        Ok(())
    }

    fn arrivals(&self, _query: &ArrivalQuery<'_>) -> Result<Vec<Lane>> {
        Ok(Vec::new())
    }

    fn write_memory(&self, _: ThreadId, _: Space, _address: u64, _bytes: &[u8]) -> Result<()> {
        Err(WrongState::NoGpuThread.into())
    }

    fn write_register(&self, _: ThreadId, _: Register, _value: u32) -> Result<()> {
        Err(WrongState::NoGpuThread.into())
    }
}

impl Machine for Simulation {
    fn grids(&self) -> Result<Vec<Grid>> {
        Ok(Vec::new())
    }

    fn warps(&self, _block: Option<Dim3>) -> Result<Vec<Warp>> {
        Ok(Vec::new())
    }

    fn lanes(&self, _thread: ThreadId) -> Result<Vec<Lane>> {
        Ok(Vec::new())
    }

    fn state(&self, _thread: ThreadId) -> Read<Arc<ThreadState>> {
        Err(Unavailable::Unreadable)
    }

    fn uniform_registers(&self, _thread: ThreadId) -> Read<Registers> {
        Err(Unavailable::Unreadable)
    }

    fn memory(&self, _thread: ThreadId, _: Space, _address: u64, _size: usize) -> Read<Vec<u8>> {
        Err(Unavailable::Unreadable)
    }

    fn shared_size(&self, _thread: ThreadId) -> Option<u64> {
        None
    }

    fn windows(&self, _thread: ThreadId) -> Windows {
        Windows::default()
    }

    fn image_at(&self, _pc: Pc) -> Option<Arc<Image>> {
        None
    }
}
