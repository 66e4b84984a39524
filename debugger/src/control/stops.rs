//! Takes in a stop: chooses the focus, and reports it.

use super::state::{Move, StopEvent};
use super::trap::find_trap;
use super::{Action, Location, Observer};
use crate::inspect::{Call, LiveDumps, Viewpoint, site_of};
use crate::report::{Report, Stop, StopReason};
use crate::target::{Fault, Warp};
use crate::{Focus, Result, Session};
use warpdbg_cuda::Pc;

impl Session {
    pub(super) fn enter_stop(&mut self, event: StopEvent) -> Result<()> {
        let StopEvent { reason, mut focus, breakpoint, detail, is_anywhere } = event;
        if let Some(gdb) = self.live().ok().filter(|_| reason != StopReason::Step) {
            self.caches.argument_names.look_in(gdb.code_files());
        }
        // The search for a culprit takes the arguments' names from them.
        if let Focus::Gpu(thread) = focus {
            self.show_logged_sources(thread);
        }
        if self.run.fault.is_some() && self.history.shown().is_none() {
            focus = self.culprit()?.map_or(focus, Focus::Gpu);
        }
        self.focus = Some(focus);
        // A fault or an interrupt is often inside a library, and the user's line is further out.
        let by_choice =
            matches!(reason, StopReason::Step | StopReason::Breakpoint | StopReason::Replay);
        self.frame = if by_choice && !is_anywhere { 0 } else { self.users_level(focus)? };
        let place = self.place(Viewpoint { focus, frame: self.frame })?;
        let hoisting = breakpoint.and_then(|number| self.hoisting(number, focus));
        let detail = detail.into_iter().chain(hoisting).reduce(|all, own| format!("{all}; {own}"));
        self.run.stop = Some(Stop { reason, breakpoint, detail, place });
        if let Some(number) = breakpoint {
            self.run.last_move = Some(Move::Hit(number));
            if self.breakpoints.get(number).is_ok_and(|own| own.request.action == Action::StopOnce)
            {
                self.delete_breakpoint(number)?;
            }
        }
        Ok(())
    }

    /// An optimised build may begin a line before the lines above it.
    fn hoisting(&self, breakpoint: u32, focus: Focus) -> Option<String> {
        let Location::Line { line, .. } = self.breakpoints.get(breakpoint).ok()?.request.location
        else {
            return None;
        };
        let code = self
            .in_frame(Viewpoint { focus, frame: 0 }, |frame| Ok(frame.code().cloned()))
            .ok()??;
        let passed = code.function.line_passed_by(code.offset, line)?;
        Some(format!("the compiler moved this instruction of line {line} ahead of line {passed}"))
    }

    pub(super) fn announce_stop(&mut self) -> Result<()> {
        let Some(stop) = self.run.stop.clone() else { return Ok(()) };
        let reason = stop.reason;
        self.failed |= self.suspended.is_none()
            && matches!(
                reason,
                StopReason::Fault | StopReason::Timeout | StopReason::Signal | StopReason::ApiError
            );
        self.report(Report::Stopped(stop));
        self.warn_about_source();
        self.warn_about_guess();
        self.on_stop(reason)?;
        for watch in &self.watches {
            if let Ok(variable) = self.viewpoint().and_then(|at| self.evaluate(at, watch)) {
                self.report(Report::Print(self.printed(variable)?));
            }
        }
        Ok(())
    }

    fn warn_about_guess(&self) {
        let Some((cpu, id)) = self.backend.cpu().zip(self.gpu_focus().ok()) else { return };
        let guess = cpu.shown().thread(id.into()).and_then(|own| own.first_unset_branch());
        if let Some(code) = guess.and_then(|at| Call::at(cpu, Pc(at)).code)
            && let Some(frame) = code.function.frames(code.offset).last()
        {
            let at = site_of(frame).location();
            self.warn_once(format!("a branch at {at} depended on an unassigned value or a clock, so a GPU may go another way; that thread's values are marked with ?"));
        }
    }

    /// Once for each file.
    pub(crate) fn warn_about_source(&self) {
        let file =
            self.viewpoint().and_then(|at| self.in_frame(at, |frame| Ok(frame.site().source)));
        let host_file = || self.run.stop.as_ref()?.place.site.source.clone();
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
        let leader = |warp: &Warp| warp.first.with_lane(warp.active.trailing_zeros());
        let mut fault = self.run.fault.clone();
        if fault.is_none()
            && let Some(chosen) = self.backend.gdb().and_then(|gdb| gdb.current_thread())
        {
            fault = machine.lanes(chosen)?.iter().find_map(Fault::of_lane);
        }
        self.run.fault =
            fault.or_else(|| find_trap(machine, &warps, self.backend.dump().is_some()));
        if let Some(thread) = self.run.fault.as_ref().and_then(|fault| fault.thread) {
            return self.enter_stop(StopEvent::new(reason, Focus::Gpu(thread)));
        }
        let first = warps.iter().find(|warp| warp.halted).or(warps.first()).map(leader);
        match first.map(Focus::Gpu).or(self.live().ok().map(|_| Focus::Host(1))) {
            Some(focus) => self.enter_stop(StopEvent::new(reason, focus)),
            None => Ok(()),
        }
    }

    /// After anything that moved the GPU or wrote to it.
    pub(crate) fn state_changed(&mut self) {
        self.caches.live_dumps = LiveDumps::default();
        if self.backend.cpu().is_none() {
            self.caches.reruns = Default::default();
        }
        self.history.forget_present();
    }

    pub(super) fn leave_stop(&mut self) {
        self.state_changed();
        self.history.return_to_present();
        (self.focus, self.frame, self.run.stop) = (None, 0, None);
    }
}
