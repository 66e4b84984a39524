//! Watchpoints. Only the interpreter has them, so they end with a rerun. They are numbered, listed
//! and deleted as breakpoints are.

use super::state::StopEvent;
use crate::inspect::expression::Expression;
use crate::inspect::{Viewpoint, WatchedPlace};
use crate::report::{BreakpointInfo, ExtendedReport, Report, StopReason, WatchedAccess, is_users};
use crate::{Focus, Result, Session, WrongState};
use warpdbg_interp::{Access, WatchHit, WatchTarget};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WatchKind {
    Write,
    Read,
    Access,
}

pub(crate) struct Watchpoint {
    pub(super) info: BreakpointInfo,
    place: WatchedPlace,
    kind: WatchKind,
}

impl Session {
    /// On a GPU, it first moves to a rerun of the block in focus.
    pub fn add_watchpoint(
        &mut self,
        mut at: Viewpoint,
        place: &Expression,
        kind: WatchKind,
    ) -> Result<BreakpointInfo> {
        if self.backend.cpu().is_none() {
            self.rerun(Default::default())?;
            at = self.viewpoint()?;
        }
        let verb = match kind {
            WatchKind::Write => "watch -l",
            WatchKind::Read => "rwatch",
            WatchKind::Access => "awatch",
        };
        let (command, place) = (format!("{verb} {}", place.text), self.watched_place(at, place)?);
        let is_alone = self.backend.cpu().is_some_and(|cpu| cpu.shown().launch().rerun().is_some());
        if is_alone && matches!(place.place, WatchTarget::Global(_)) {
            self.report(Report::warning("only this block runs here, so no other block's access is seen; `origin` finds the block that writes an element"));
        }
        let number = self.breakpoints.next_number();
        let info = BreakpointInfo {
            number,
            command,
            file: None,
            line: None,
            pending: false,
            enabled: true,
            hits: 0,
        };
        self.watchpoints.push(Watchpoint { info: info.clone(), place, kind });
        self.sync_watchpoints();
        Ok(info)
    }

    /// A hit's index counts among these.
    pub(super) fn active_watchpoints(&self) -> Vec<warpdbg_interp::Watchpoint> {
        let active = self.watchpoints.iter().filter(|own| own.info.enabled);
        let of = |own: &Watchpoint| warpdbg_interp::Watchpoint {
            place: own.place.place.clone(),
            reads: own.kind != WatchKind::Write,
            writes: own.kind != WatchKind::Read,
        };
        active.map(of).collect()
    }

    pub(super) fn sync_watchpoints(&self) {
        self.backend
            .cpu()
            .into_iter()
            .for_each(|cpu| cpu.set_watchpoints(self.active_watchpoints()));
    }

    /// Reports the access, which lies in the past, and gives the stop for it.
    pub(super) fn act_on_access(&mut self, hit: &WatchHit) -> Result<StopEvent> {
        let cpu = self.backend.cpu().ok_or(WrongState::NotRunning)?;
        let mut active =
            (0..self.watchpoints.len()).filter(|&at| self.watchpoints[at].info.enabled);
        let (index, id) =
            (active.nth(hit.index).ok_or(WrongState::NotRunning)?, cpu.id(hit.thread));
        let Watchpoint { info: BreakpointInfo { number, .. }, place, .. } =
            &self.watchpoints[index];
        let look = || {
            let thread = self.thread(id).ok()?;
            let mut sites = thread.frames().map(|frame| frame.site());
            let innermost = sites.next()?;
            let site = Some(innermost.clone()).filter(is_users).or_else(|| sites.find(is_users));
            Some((
                place.exists_in(&thread),
                site.unwrap_or(innermost),
                place.read(&thread, hit.touched),
            ))
        };
        let mut seen = cpu.searching(|| cpu.around(hit, look)).into_iter();
        let ((exists, site, old), after) =
            (seen.next().flatten().unwrap_or_default(), seen.next().flatten());
        let (number, new) = (*number, after.and_then(|(.., own)| own));
        let event = StopEvent::anywhere(StopReason::Breakpoint, Focus::Gpu(id));
        if !exists {
            self.delete_breakpoint(number)?;
            let detail =
                format!("watchpoint {number} is deleted, since its variable's call has ended");
            return Ok(StopEvent { reason: StopReason::Step, detail: Some(detail), ..event });
        }
        let unknown = || crate::report::Reading {
            state: crate::report::State::Unknown,
            ..Default::default()
        };
        self.report_extended(ExtendedReport::Access(Box::new(WatchedAccess {
            watchpoint: number,
            expression: old
                .iter()
                .chain(&new)
                .next()
                .map_or(place.name.clone(), |own| own.0.clone()),
            is_write: hit.access == Access::Write,
            writers: hit.writers,
            coordinates: id.coordinates(),
            site,
            old: old.map_or_else(unknown, |own| own.1),
            new: new.map_or_else(unknown, |own| own.1),
        })));
        self.watchpoints[index].info.hits += 1;
        Ok(StopEvent { breakpoint: Some(number), ..event })
    }
}
