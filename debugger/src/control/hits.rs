//! Decides which threads have hit which breakpoints, once for each halt or recorded stop.

use super::breakpoints::Breakpoint;
use super::judge::{Hit, Judge};
use super::state::StopEvent;
use super::{Location, Movement, recorded};
use crate::coordinates::ThreadId;
use crate::inspect::host_site;
use crate::inspect::ranges::modules_in;
use crate::target::gdb::host::HostScope;
use crate::target::{ArrivalQuery, Halt, HaltReason, Lane, Wanted};
use crate::{Focus, Result, Session};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use warpdbg_cuda::Pc;
use warpdbg_source::names;

/// Where hits are looked for.
#[derive(Clone, Copy)]
pub(super) enum Scene<'a> {
    /// During a step, only the thread that is being stepped can stop.
    Halt { halt: &'a Halt, stepped: Option<ThreadId> },
    /// The step of history that is shown. Backwards, traces are silent.
    Recorded { backwards: bool },
}

impl Session {
    /// Reports traces, and gives the stop if there is one.
    pub(super) fn take_hits(&mut self, scene: Scene<'_>) -> Result<Option<StopEvent>> {
        let traces_are_silent = matches!(scene, Scene::Recorded { backwards: true });
        let acting = self.breakpoints.enabled().filter(|b| b.request.stops() || !traces_are_silent);
        let mut event = None;
        for number in Vec::from_iter(acting.map(|breakpoint| breakpoint.number)) {
            let hits = self.hits_of(number, scene)?;
            event = event.or(self.breakpoints.get_mut(number)?.act_on(hits, &self.reporter));
        }
        Ok(event)
    }

    /// On the CPU, a stop leaves other warps halted at its line. A breakpoint that is set there
    /// afterwards still applies to them. Says whether that gave a stop.
    pub(super) fn take_parked_hits(&mut self, movement: Movement) -> Result<bool> {
        let (focus, mut event) = (self.gpu_focus().ok(), None);
        let new = self
            .breakpoints
            .enabled()
            .filter(|own| own.is_new && (movement == Movement::Continue || !own.request.stops()));
        for number in Vec::from_iter(new.map(|own| own.number)) {
            let (Some(cpu), breakpoint) = (self.backend.cpu(), self.breakpoints.get(number)?)
            else {
                break;
            };
            let (request, mut lanes) =
                (&breakpoint.request, cpu.halted_at(&breakpoint.binding(Some(cpu)).addresses));
            lanes.retain(|lane| request.selection.contains(lane.thread));
            let has_come = !lanes.is_empty();
            // As in gdb, the thread in focus goes on to its next visit, and its like with it.
            if request.stops() && lanes.iter().any(|lane| Some(lane.thread) == focus) {
                lanes.retain(|lane| request.condition.is_some() && Some(lane.thread) != focus);
            }
            let hits = Judge::new(self, request).lanes(lanes)?;
            let breakpoint = self.breakpoints.get_mut(number)?;
            (breakpoint.is_new, breakpoint.was_set_on_threads) = (false, has_come);
            event = event.or(breakpoint.act_on(hits, &self.reporter));
        }
        if self.breakpoints.has_spent() {
            self.sync_breakpoints()?;
        }
        let Some(event) = event else { return Ok(false) };
        self.enter_stop(event)?;
        self.announce_stop().map(|()| true)
    }

    fn hits_of(&mut self, number: u32, scene: Scene<'_>) -> Result<Vec<Hit>> {
        let breakpoint = self.breakpoints.get(number)?;
        let Scene::Halt { halt, stepped } = scene else {
            let mut lanes = recorded::arrivals(&self.history, &breakpoint.request, &self.sources)?;
            if breakpoint.request.stops() {
                lanes.sort_by_key(|lane| Some(Focus::Gpu(lane.thread)) != self.focus);
            }
            self.breakpoints.get_mut(number)?.selected |= !lanes.is_empty();
            return Judge::new(self, &self.breakpoints.get(number)?.request).lanes(lanes);
        };
        let is_reported = breakpoint.is_named_by(halt);
        if is_reported
            && halt.thread.is_none()
            && let Some(hits) =
                self.host_hit(number, HostScope { thread: halt.host_thread, frame: 0 })?
        {
            return Ok(hits);
        }
        let mut lanes = self.arrivals(self.breakpoints.get(number)?, halt, stepped)?;
        let breakpoint = self.breakpoints.get_mut(number)?;
        breakpoint.reached |= is_reported && halt.thread.is_some();
        breakpoint.selected |= !lanes.is_empty();
        let (process, request) = (self.process()?, &self.breakpoints.get(number)?.request);
        let hits = Judge::new(self, request).lanes(lanes.clone());
        let hits = hits.inspect_err(|_| process.forget_arrivals(number))?;
        // A warp without a hit can be judged again, and nothing would be counted twice.
        let warps: HashSet<_> = hits.iter().filter_map(Hit::warp).collect();
        lanes.retain(|lane| warps.contains(&lane.thread.with_lane(0)));
        process.acknowledge_arrivals(number, &lanes);
        Ok(hits)
    }

    fn arrivals(
        &self,
        breakpoint: &Breakpoint,
        halt: &Halt,
        stepped: Option<ThreadId>,
    ) -> Result<Vec<Lane>> {
        let (process, request) = (self.process()?, &breakpoint.request);
        let wanted = match stepped.filter(|_| request.stops()) {
            Some(id) => Wanted::Stepped(id),
            // While the host halts, as in a launch's stub, cuda-gdb reports no warp that comes to it.
            None if halt.thread.is_none() && matches!(halt.reason, HaltReason::Breakpoint(_)) => {
                Wanted::All
            }
            // The user would rather stay with the thread in focus.
            None if request.is_plain() => Wanted::One { preferred: self.gpu_focus().ok() },
            None => Wanted::All,
        };
        let grids = RefCell::new(HashMap::new());
        let is_in_launch = |lane: &Lane| {
            let Some(wait) = &breakpoint.launch else { return true };
            *grids.borrow_mut().entry(lane.thread.grid).or_insert_with(|| {
                let thread = self.thread_on(process, *lane);
                thread.kernel().is_none_or(|code| wait.open.contains(&code.function.symbol))
            })
        };
        process.arrivals(&ArrivalQuery {
            breakpoint: breakpoint.number,
            addresses: &breakpoint.binding(Some(process)).addresses,
            halt,
            is_reported: breakpoint.is_named_by(halt),
            wanted,
            selection: &request.selection,
            is_in_launch: &is_in_launch,
        })
    }

    /// `None` in the stub that launches the breakpoint's kernel.
    fn host_hit(&mut self, number: u32, scope: HostScope) -> Result<Option<Vec<Hit>>> {
        let breakpoint = self.breakpoints.get(number)?;
        let request = breakpoint.request.clone();
        let frame = self.live()?.host_frames(scope.thread)?.into_iter().next();
        // A kernel's name also names the host stub that launches it.
        let is_stub = matches!((&request.location, &frame), (Location::Function(name), Some(frame))
            if self.is_launch_stub(name, frame.pc));
        if is_stub || self.has_slid(breakpoint) || !request.selection.is_everything() {
            return Ok((!is_stub).then(Vec::new));
        }
        self.breakpoints.get_mut(number)?.selected = true;
        let site = frame.as_ref().map(host_site).unwrap_or_default();
        Ok(Some(Vec::from_iter(Judge::new(self, &request).host(scope, site))))
    }

    fn is_launch_stub(&self, name: &str, pc: Pc) -> bool {
        let Some((file, symbol)) = self.live().ok().and_then(|gdb| gdb.host_symbol(pc.0)) else {
            return false;
        };
        // An optimised build inlines the stub, and then the symbol is its caller's.
        let name = if names::is_named(&symbol, name) { &symbol } else { name };
        let modules = modules_in(&file, &self.sources).unwrap_or_default();
        let mut named = modules.0.iter().flat_map(|image| image.module.functions_named(name));
        named.any(|found| found.is_kernel)
    }
}

impl Breakpoint {
    fn is_named_by(&self, halt: &Halt) -> bool {
        match halt.reason {
            HaltReason::Breakpoint(id @ Some(_)) => id == self.id,
            HaltReason::Breakpoint(None) => self.request.location == Location::Launch,
            _ => false,
        }
    }
}
