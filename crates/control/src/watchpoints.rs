//! Watchpoints. Only the interpreter has them, so they end with a rerun. They are numbered, listed
//! and deleted as breakpoints are.

use crate::Controller;
use crate::stops::StopEvent;
use warpdbg_inspect::{Expression, Viewpoint, WatchedPlace};
use warpdbg_interp::{Access, WatchHit, WatchTarget};
use warpdbg_report::{BreakpointInfo, NoValue, Reading, Report, Result, StopReason, WatchedAccess};
use warpdbg_report::{WrongState, is_users};
use warpdbg_target::Focus;

/// The accesses that a watchpoint stops at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatchKind {
    Write,
    Read,
    Access,
}

/// A watchpoint as the user has set it.
pub struct Watchpoint {
    pub(crate) info: BreakpointInfo,
    place: WatchedPlace,
    kind: WatchKind,
}

impl Controller {
    /// Sets a watchpoint. The selected inferior must be an interpreter.
    pub fn add_watchpoint(
        &mut self,
        at: Viewpoint,
        place: &Expression,
        kind: WatchKind,
    ) -> Result<BreakpointInfo> {
        let verb = match kind {
            WatchKind::Write => "watch -l",
            WatchKind::Read => "rwatch",
            WatchKind::Access => "awatch",
        };
        let (command, place) =
            (format!("{verb} {}", place.text), self.inspect().watched_place(at, place)?);
        let is_alone =
            self.target().interpreter().is_some_and(|cpu| cpu.shown().launch().rerun().is_some());
        if is_alone && matches!(place.place, WatchTarget::Global(_)) {
            self.context.warn("only this block runs here, so no other block's access is seen; `origin` finds the block that writes an element");
        }
        self.breakpoints.last_number += 1;
        let number = self.breakpoints.last_number;
        let info = BreakpointInfo {
            number,
            command,
            file: None,
            line: None,
            pending: false,
            enabled: true,
            hits: 0,
        };
        self.inferior.watchpoints.push(Watchpoint { info: info.clone(), place, kind });
        self.sync_watchpoints();
        Ok(info)
    }

    /// Returns the enabled watchpoints in the interpreter's form. A hit's index counts among these.
    pub(crate) fn active_watchpoints(&self) -> Vec<warpdbg_interp::Watchpoint> {
        let active = self.inferior.watchpoints.iter().filter(|watchpoint| watchpoint.info.enabled);
        let of = |watchpoint: &Watchpoint| warpdbg_interp::Watchpoint {
            place: watchpoint.place.place.clone(),
            reads: watchpoint.kind != WatchKind::Write,
            writes: watchpoint.kind != WatchKind::Read,
        };
        active.map(of).collect()
    }

    pub(crate) fn sync_watchpoints(&self) {
        self.target()
            .interpreter()
            .into_iter()
            .for_each(|cpu| cpu.set_watchpoints(self.active_watchpoints()));
    }

    /// Reports an access to a watched place, which lies in the past, and returns the stop for it.
    pub(crate) fn act_on_access(&mut self, hit: &WatchHit) -> Result<StopEvent> {
        let cpu = self.target().interpreter().ok_or(WrongState::NotRunning)?;
        let mut active = (0..self.inferior.watchpoints.len())
            .filter(|&at| self.inferior.watchpoints[at].info.enabled);
        let (index, id) =
            (active.nth(hit.index).ok_or(WrongState::NotRunning)?, cpu.id(hit.thread));
        let Watchpoint { info: BreakpointInfo { number, .. }, place, .. } =
            &self.inferior.watchpoints[index];
        let look = || {
            let thread = self.inspect().thread(id).ok()?;
            let mut sites = thread.frames().map(|frame| frame.site());
            let innermost = sites.next()?;
            let site = Some(innermost.clone()).filter(is_users).or_else(|| sites.find(is_users));
            let site = site.unwrap_or(innermost);
            Some((place.exists_in(&thread), site, place.read(&thread, hit.touched)))
        };
        let mut seen = Vec::new();
        cpu.visit(&[hit.time, hit.time + 1], &mut || seen.push(look()));
        let mut seen = seen.into_iter();
        let ((exists, site, old), after) =
            (seen.next().flatten().unwrap_or_default(), seen.next().flatten());
        let (number, new) = (*number, after.and_then(|(.., element)| element));
        let event = StopEvent::anywhere(StopReason::Breakpoint, Focus::Gpu(id));
        if !exists {
            self.delete_breakpoint(number)?;
            let detail =
                format!("watchpoint {number} is deleted, since its variable's call has ended");
            return Ok(StopEvent { reason: StopReason::Step, detail: Some(detail), ..event });
        }
        let unknown = || Reading::from(NoValue::Unexplained);
        let name = old.as_ref().or(new.as_ref()).map_or(&place.name, |(name, _)| name).clone();
        let [old, new] = [old, new].map(|element| element.map_or_else(unknown, |(_, value)| value));
        self.context.report(Report::Access(Box::new(WatchedAccess {
            watchpoint: number,
            expression: name,
            is_write: hit.access == Access::Write,
            writers: hit.writers,
            coordinates: id.coordinates(),
            site,
            old,
            new,
        })));
        self.inferior.watchpoints[index].info.hits += 1;
        Ok(StopEvent { breakpoint: Some(number), ..event })
    }
}
