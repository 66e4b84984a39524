//! Takes in a stop: chooses the focus, and reports it.

use crate::breakpoints::{Breakpoint, Unvisited, also_holds_in};
use crate::{Controller, HitAction, Move, find_trap};
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_inspect::{Viewpoint, site_of};
use warpdbg_report::{Report, Result, Stop, StopReason};
use warpdbg_source::names;
use warpdbg_target::{Code, Focus, Location, Simulator, Warp};

/// A stop that the user is to see.
#[derive(Debug, Clone)]
pub(crate) struct StopEvent {
    pub reason: StopReason,
    pub focus: Focus,
    pub breakpoint: Option<u32>,
    pub detail: Option<String>,
    /// The stop can be inside a library, though its reason is a step or a breakpoint.
    pub is_anywhere: bool,
    /// The other threads in which the breakpoint's condition holds.
    pub other_hits: Vec<ThreadId>,
}

impl StopEvent {
    pub fn new(reason: StopReason, focus: Focus) -> Self {
        Self {
            reason,
            focus,
            breakpoint: None,
            detail: None,
            is_anywhere: false,
            other_hits: Vec::new(),
        }
    }

    pub fn anywhere(reason: StopReason, focus: Focus) -> Self {
        Self { is_anywhere: true, ..Self::new(reason, focus) }
    }
}

impl Controller {
    /// Enters a stop, and reports it.
    pub(crate) fn stop_with(&mut self, event: StopEvent) -> Result<()> {
        self.enter_stop(event)?;
        self.announce_stop()
    }

    /// Makes a stop the present one, and chooses its thread and frame. Nothing is reported.
    pub(crate) fn enter_stop(&mut self, event: StopEvent) -> Result<()> {
        let StopEvent { reason, mut focus, breakpoint, detail, is_anywhere, other_hits } = event;
        self.inferior.run.other_hits = other_hits.into();
        self.target().simulator().map_or(Ok(()), Simulator::halt_host)?;
        if let Some(host) = self.inspect().live_host().ok().filter(|_| reason != StopReason::Step) {
            self.caches.argument_names.look_in(host.code_files());
            self.caches.forget_launches();
        }
        // The search for a culprit takes the arguments' names from the sources.
        if let Focus::Gpu(thread) = focus {
            self.show_logged_sources(thread);
        }
        if self.inferior.run.fault.is_some() && !self.inspect().is_past() {
            focus = self.observer.culprit(self)?.map_or(focus, Focus::Gpu);
        }
        self.inferior.focus = Some(focus);
        // A fault or an interrupt is often inside a library, and the user's line is further out.
        let by_choice =
            matches!(reason, StopReason::Step | StopReason::Breakpoint | StopReason::Replay);
        let caller = match (focus, self.target().simulator()) {
            (Focus::Host(thread), Some(simulator)) => simulator.calling_level(thread),
            _ => None,
        };
        self.inferior.frame = match caller {
            Some(level) => level,
            None if by_choice && !is_anywhere => 0,
            None => self.inspect().users_level(focus)?,
        };
        let place = self.inspect().place(Viewpoint { focus, frame: self.inferior.frame })?;
        let hoisting = breakpoint.and_then(|number| self.hoisting(number, focus));
        let detail =
            detail.into_iter().chain(hoisting).reduce(|all, more| format!("{all}; {more}"));
        self.inferior.run.stop = Some(Stop { reason, breakpoint, detail, place });
        self.note_first_visit(breakpoint, focus);
        if let Some(number) = breakpoint {
            self.inferior.run.last_move = Some(Move::Hit(number));
            if self
                .breakpoints
                .get(number)
                .is_ok_and(|breakpoint| breakpoint.request.action == HitAction::StopOnce)
            {
                self.delete_breakpoint(number)?;
            }
        }
        Ok(())
    }

    /// Goes to the next thread that has met the breakpoint's condition at this stop, and moves no
    /// thread. Returns whether there is one.
    pub fn stop_at_next_hit(&mut self) -> Result<bool> {
        let breakpoint = self.stop().and_then(|stop| stop.breakpoint);
        let is_set =
            breakpoint.is_some_and(|it| self.breakpoints.get(it).is_ok_and(|it| it.enabled));
        let waiting = &mut self.inferior.run.other_hits;
        let Some(thread) = waiting.pop_front().filter(|_| is_set) else { return Ok(false) };
        let (other_hits, event) = (
            Vec::from(std::mem::take(waiting)),
            StopEvent::new(StopReason::Breakpoint, Focus::Gpu(thread)),
        );
        let detail = (!other_hits.is_empty()).then(|| also_holds_in(other_hits.len() as u64));
        self.stop_with(StopEvent { breakpoint, detail, other_hits, ..event }).map(|()| true)
    }

    fn note_first_visit(&mut self, breakpoint: Option<u32>, focus: Focus) {
        let hit = breakpoint.and_then(|number| self.breakpoints.get(number).ok()).zip(focus.gpu());
        let first = hit.filter(|(breakpoint, thread)| breakpoint.is_first_visit(*thread));
        let at_entry = first.and_then(|(Breakpoint { request, .. }, thread)| {
            let Location::Function(name) = &request.location else { return None };
            let stopped = self.inspect().thread(thread).ok()?;
            let is_kernel = names::is_named(&stopped.kernel()?.function.symbol, name);
            let is_for_all = request.selection.is_everything();
            is_kernel.then_some(if is_for_all { Unvisited::All } else { Unvisited::Only(thread) })
        });
        let run = &mut self.inferior.run;
        (run.first_visitor, run.at_entry) = (first.map(|(_, thread)| thread), at_entry);
    }

    /// Returns the threads that cannot have come to a breakpoint which is set now.
    pub(crate) fn unvisited(&self) -> Unvisited {
        let is_idle = || self.inspect().log().is_some_and(|log| !log.may_be_busy());
        match self.inferior.run.at_entry {
            Some(threads) => threads,
            None if self.inferior.run.stop.is_none() || is_idle() => Unvisited::All,
            None => Unvisited::Unknown,
        }
    }

    /// Returns a remark if an optimised build has begun the breakpoint's line before the lines
    /// above it.
    fn hoisting(&self, breakpoint: u32, focus: Focus) -> Option<String> {
        let Location::Line { line, .. } = self.breakpoints.get(breakpoint).ok()?.request.location
        else {
            return None;
        };
        let code = self
            .inspect()
            .in_frame(Viewpoint { focus, frame: 0 }, |frame| Ok(frame.code().cloned()))
            .ok()??;
        let passed = code.function.line_passed_by(code.offset, line)?;
        Some(format!("the compiler moved this instruction of line {line} ahead of line {passed}"))
    }

    pub(crate) fn announce_stop(&mut self) -> Result<()> {
        let Some(stop) = self.inferior.run.stop.clone() else { return Ok(()) };
        let reason = stop.reason;
        use StopReason::{ApiError, Fault, Signal, Timeout, Unsupported};
        self.has_failed |= !self.is_in_rerun()
            && matches!(reason, Fault | Timeout | Signal | ApiError | Unsupported);
        self.context.report(Report::Stopped(stop));
        self.warn_about_source();
        self.warn_about_guess();
        self.observer.on_stop(self, reason)?;
        for display in &self.displays {
            if let Ok(variable) =
                self.inspect().viewpoint().and_then(|at| self.inspect().evaluate(at, display))
            {
                self.context.report(Report::Print(self.inspect().printed(variable)?));
            }
        }
        Ok(())
    }

    fn warn_about_guess(&self) {
        let Some((cpu, id)) = self.target().interpreter().zip(self.inspect().gpu_focus().ok())
        else {
            return;
        };
        let guess = cpu.shown().thread(id.into()).and_then(|thread| thread.first_unset_branch());
        if let Some(code) = guess.and_then(|at| Code::at(cpu, Pc(at)))
            && let Some(frame) = code.function.frames(code.offset).last()
        {
            let at = site_of(frame).location();
            self.context.warn_once(format!("a branch at {at} depended on an unassigned value or a clock, so a GPU may go another way; that thread's values are marked with ?"));
        }
    }

    /// Warns, once for each file, if the selected frame's source is missing or has changed.
    pub fn warn_about_source(&self) {
        let file = self
            .inspect()
            .viewpoint()
            .and_then(|at| self.inspect().in_frame(at, |frame| Ok(frame.site().source)));
        let host_file = || self.inferior.run.stop.as_ref()?.place.site.source.clone();
        if let Some(problem) = file
            .unwrap_or_else(|_| host_file())
            .and_then(|file| self.context.sources.new_problem(&file))
        {
            self.context.warn(problem);
        }
    }

    /// Enters a stop on a target that we did not bring to one, at its fault or else its first
    /// halted warp.
    pub fn settle(&mut self, reason: StopReason) -> Result<()> {
        let machine = self.inspect().machine()?;
        let warps = machine.warps(None)?;
        let leader = |warp: &Warp| warp.first.with_lane(warp.active.trailing_zeros());
        let known = self.inferior.run.fault.clone();
        let fault = if known.is_some() { known } else { self.target().fault()? };
        self.inferior.run.fault = fault.or_else(|| find_trap(machine, &warps));
        if let Some(thread) = self.inferior.run.fault.as_ref().and_then(|fault| fault.thread) {
            return self.enter_stop(StopEvent::new(reason, Focus::Gpu(thread)));
        }
        let first = warps.iter().find(|warp| warp.halted).or(warps.first()).map(leader);
        match first.map(Focus::Gpu).or(self.inspect().live_host().ok().map(|_| Focus::Host(1))) {
            Some(focus) => self.enter_stop(StopEvent::new(reason, focus)),
            None => Ok(()),
        }
    }

    /// Forgets what was known of the present. Call it after anything that moved the GPU or wrote to
    /// it.
    pub fn state_changed(&mut self) {
        if self.target().interpreter().is_none() {
            self.observer.on_gpu_change();
        }
        self.inferior.history.forget_present();
    }

    pub(crate) fn leave_stop(&mut self) {
        self.state_changed();
        self.inferior.history.return_to_present();
        (self.inferior.focus, self.inferior.frame, self.inferior.run.stop) = (None, 0, None);
    }
}
