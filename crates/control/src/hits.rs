//! Decides which threads have hit which breakpoints, once for each halt or recorded stop.

use crate::breakpoints::Breakpoint;
use crate::conditions::{ConditionEvaluator, Hit};
use crate::stops::StopEvent;
use crate::{Controller, Direction, StepKind, recorded};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_inspect::host_site;
use warpdbg_report::Result;
use warpdbg_source::names;
use warpdbg_target::modules_in;
use warpdbg_target::{ArrivalQuery, Focus, Halt, HaltReason, HostScope, Lane, Location, Wanted};

/// Where hits are looked for.
#[derive(Clone, Copy)]
pub(crate) enum HitSource<'a> {
    /// During a step, only the thread that is being stepped can stop.
    Halt { halt: &'a Halt, stepped: Option<ThreadId> },
    /// The snapshot that is shown. Going backwards, traces are silent.
    Recorded(Direction),
}

impl Controller {
    /// Counts the hits of all breakpoints and reports those of traces. Returns the stop, if a hit
    /// calls for one.
    pub(crate) fn take_hits(&mut self, source: HitSource<'_>) -> Result<Option<StopEvent>> {
        let traces_are_silent = matches!(source, HitSource::Recorded(Direction::Backwards));
        let acting = self.breakpoints.enabled().filter(|b| b.request.stops() || !traces_are_silent);
        let mut event = None;
        for number in Vec::from_iter(acting.map(|breakpoint| breakpoint.number)) {
            let hits = self.hits_of(number, source)?;
            event = event.or(self.breakpoints.get_mut(number)?.act_on(hits, &self.context));
        }
        Ok(event)
    }

    /// On the CPU, a stop leaves other warps halted at its line. A breakpoint that is set there
    /// afterwards still applies to them. Returns the stop that this gives.
    pub(crate) fn take_parked_hits(&mut self, kind: StepKind) -> Result<Option<StopEvent>> {
        let (focus, mut event) = (self.inspect().gpu_focus().ok(), None);
        let new = self.breakpoints.enabled().filter(|breakpoint| {
            breakpoint.is_new && (kind == StepKind::Continue || !breakpoint.request.stops())
        });
        for number in Vec::from_iter(new.map(|breakpoint| breakpoint.number)) {
            let (Some(cpu), breakpoint) =
                (self.target().interpreter(), self.breakpoints.get(number)?)
            else {
                break;
            };
            let (request, mut lanes) =
                (&breakpoint.request, cpu.halted_at(&self.inferior.binding(number).addresses));
            lanes.retain(|lane| request.selection.contains(lane.thread));
            let has_come = !lanes.is_empty();
            // As in gdb, the thread in focus goes on to its next visit. Without a condition, so do
            // all that stand with it.
            if request.stops() && lanes.iter().any(|lane| Some(lane.thread) == focus) {
                lanes.retain(|lane| request.condition.is_some() && Some(lane.thread) != focus);
            }
            let hits = ConditionEvaluator::new(self.inspect(), request).lanes(lanes)?;
            let breakpoint = self.breakpoints.get_mut(number)?;
            (breakpoint.is_new, breakpoint.traffic.was_set_on_threads) = (false, has_come);
            event = event.or(breakpoint.act_on(hits, &self.context));
        }
        self.remove_spent_breakpoints().map(|()| event)
    }

    /// Returns whether a halt is reported as this breakpoint's.
    fn is_named_by(&self, breakpoint: &Breakpoint, halt: &Halt) -> bool {
        match halt.reason {
            HaltReason::Breakpoint(id @ Some(_)) => id == self.inferior.sites.id(breakpoint.number),
            HaltReason::Breakpoint(None) => breakpoint.request.location == Location::Launch,
            _ => false,
        }
    }

    fn hits_of(&mut self, number: u32, source: HitSource<'_>) -> Result<Vec<Hit>> {
        let breakpoint = self.breakpoints.get(number)?;
        let HitSource::Halt { halt, stepped } = source else {
            let (history, sources) = (&self.inferior.history, &self.context.sources);
            let mut lanes = recorded::arrivals(history, &breakpoint.request, sources)?;
            if breakpoint.request.stops() {
                lanes.sort_by_key(|lane| Some(Focus::Gpu(lane.thread)) != self.inferior.focus);
            }
            self.breakpoints.get_mut(number)?.traffic.selected |= !lanes.is_empty();
            return ConditionEvaluator::new(self.inspect(), &self.breakpoints.get(number)?.request)
                .lanes(lanes);
        };
        let is_reported = self.is_named_by(breakpoint, halt);
        if is_reported
            && halt.thread.is_none()
            && let Some(hits) =
                self.host_hit(number, HostScope { thread: halt.host_thread, frame: 0 })?
        {
            return Ok(hits);
        }
        let mut lanes = self.arrivals(self.breakpoints.get(number)?, halt, stepped)?;
        let breakpoint = self.breakpoints.get_mut(number)?;
        breakpoint.traffic.reached |= is_reported && halt.thread.is_some();
        breakpoint.traffic.selected |= !lanes.is_empty();
        let (process, request) =
            (self.inspect().process()?, &self.breakpoints.get(number)?.request);
        let hits = ConditionEvaluator::new(self.inspect(), request).lanes(lanes.clone());
        let hits = hits.inspect_err(|_| process.forget_arrivals(number))?;
        // A warp without a hit can be evaluated again, and nothing would be counted twice.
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
        let (process, request) = (self.inspect().process()?, &breakpoint.request);
        let wanted = match stepped.filter(|_| request.stops()) {
            Some(id) => Wanted::Stepped(id),
            // While the host halts, as in a launch's stub, cuda-gdb reports no warp that comes to it.
            None if halt.thread.is_none() && matches!(halt.reason, HaltReason::Breakpoint(_)) => {
                Wanted::All
            }
            // The user would rather stay with the thread in focus.
            None if request.is_plain() => {
                Wanted::One { preferred: self.inspect().gpu_focus().ok() }
            }
            None => Wanted::All,
        };
        let grids = RefCell::new(HashMap::new());
        let is_in_launch = |lane: &Lane| {
            let Some(wait) = &breakpoint.launch else { return true };
            *grids.borrow_mut().entry(lane.thread.grid).or_insert_with(|| {
                let thread = self.inspect().thread_on(process, *lane);
                thread.kernel().is_none_or(|code| wait.open.contains(&code.function.symbol))
            })
        };
        process.arrivals(&ArrivalQuery {
            breakpoint: breakpoint.number,
            addresses: &self.inferior.binding(breakpoint.number).addresses,
            halt,
            is_reported: self.is_named_by(breakpoint, halt),
            wanted,
            selection: &request.selection,
            is_in_launch: &is_in_launch,
        })
    }

    /// Returns the hit of a host thread, if there is one. Returns `None` in the stub that launches
    /// the breakpoint's kernel, where GPU threads may have arrived instead.
    fn host_hit(&mut self, number: u32, scope: HostScope) -> Result<Option<Vec<Hit>>> {
        let breakpoint = self.breakpoints.get(number)?;
        let request = breakpoint.request.clone();
        let frame = self.inspect().live_host()?.frames(scope.thread)?.into_iter().next();
        // A kernel's name also names the host stub that launches it.
        let is_stub = matches!((&request.location, &frame), (Location::Function(name), Some(frame))
            if self.is_launch_stub(name, frame.pc));
        if is_stub || self.has_slid(breakpoint) || !request.selection.is_everything() {
            return Ok((!is_stub).then(Vec::new));
        }
        self.breakpoints.get_mut(number)?.traffic.selected = true;
        let site = frame.as_ref().map(host_site).unwrap_or_default();
        Ok(Some(Vec::from_iter(
            ConditionEvaluator::new(self.inspect(), &request).host(scope, site),
        )))
    }

    fn is_launch_stub(&self, name: &str, pc: Pc) -> bool {
        let Some((file, symbol, _)) = self.target().host().and_then(|host| host.symbol_at(pc.0))
        else {
            return false;
        };
        // An optimised build inlines the stub, and then the symbol is its caller's.
        let name = if names::is_named(&symbol, name) { &symbol } else { name };
        let modules = modules_in(&file, &self.context.sources).unwrap_or_default();
        let mut named = modules.0.iter().flat_map(|image| image.module.functions_named(name));
        named.any(|found| found.is_kernel)
    }
}
