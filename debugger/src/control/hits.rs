//! Decides, once for each stop, which threads have hit which breakpoints.
//!
//! cuda-gdb reports one thread, but every warp that stands at a breakpoint passes it when the GPU
//! resumes. So all of them are dealt with now.

use super::running::Arrival;
use super::{Action, BreakRequest, Location};
use crate::coordinates::ThreadId;
use crate::inspect::ranges::modules_in;
use crate::inspect::{Thread, host_site};
use crate::report::{Report, Site, StopReason, Trace, Variable, plural};
use crate::target::gdb::host::HostScope;
use crate::target::gdb::{Cause, Halt};
use crate::target::{Lane, Machine, Warp};
use crate::{Focus, Result, Session};
use std::collections::{HashMap, HashSet};
use warpdbg_dwarf::Pc;

/// A thread that a breakpoint may act on.
pub(super) struct Hit {
    pub focus: Focus,
    /// Why its condition could not be decided.
    pub problem: Option<String>,
    pub site: Site,
    pub values: Vec<Variable>,
}

impl Hit {
    fn warp(&self) -> Option<ThreadId> {
        if let Focus::Gpu(id) = self.focus { Some(id.with_lane(0)) } else { None }
    }
}

impl Session {
    /// Reports traces, and gives the stop if there is one. During a step, only the thread that is
    /// being stepped can stop.
    pub(super) fn process_hits(
        &mut self,
        halt: &Halt,
        stepping: Option<ThreadId>,
    ) -> Result<Option<Arrival>> {
        let mut arrival = None;
        for index in 0..self.breakpoints.all.len() {
            if self.breakpoints.all[index].enabled {
                let hits = self.hits_of(index, halt, stepping)?;
                let stop = self.act_on(index, hits);
                arrival = arrival.or(stop);
            }
        }
        if self
            .breakpoints
            .all
            .iter()
            .any(|breakpoint| !breakpoint.enabled && breakpoint.in_gdb.is_some())
        {
            self.sync_breakpoints()?;
        }
        Ok(arrival)
    }

    pub(super) fn act_on(&mut self, index: usize, hits: Vec<Hit>) -> Option<Arrival> {
        let others = hits.len().saturating_sub(1) as u64;
        for hit in hits {
            let breakpoint = &mut self.breakpoints.all[index];
            if !breakpoint.enabled || !(breakpoint.count_hit() || hit.problem.is_some()) {
                continue;
            }
            let (number, count) = (breakpoint.number, breakpoint.hits);
            if breakpoint.request.stops() {
                let crowd = (others > 0 && breakpoint.request.condition.is_some()).then(|| {
                    format!("the condition also holds in {}", plural(others, "other thread"))
                });
                let arrival = Arrival::new(StopReason::Breakpoint, hit.focus);
                return Some(Arrival {
                    breakpoint: Some(number),
                    detail: hit.problem.or(crowd),
                    ..arrival
                });
            }
            let coordinates =
                if let Focus::Gpu(id) = hit.focus { Some(id.coordinates()) } else { None };
            self.report(match hit.problem {
                Some(problem) => {
                    let who =
                        coordinates.map_or_else(|| "the host".to_owned(), |at| at.to_string());
                    Report::warning(format!("trace {number} in {who}: {problem}"))
                }
                None => Report::Trace(Trace {
                    breakpoint: number,
                    hit: count,
                    coordinates,
                    site: hit.site,
                    variables: hit.values,
                }),
            });
        }
        None
    }

    fn hits_of(
        &mut self,
        index: usize,
        halt: &Halt,
        stepping: Option<ThreadId>,
    ) -> Result<Vec<Hit>> {
        let breakpoint = &self.breakpoints.all[index];
        let request = breakpoint.request.clone();
        let reported = match halt.cause {
            Cause::Breakpoint(id @ Some(_)) => id == breakpoint.in_gdb,
            Cause::Breakpoint(None) => request.location == Location::Launch,
            _ => false,
        };
        if reported && halt.thread.is_none() {
            return self.host_hit(index, HostScope { thread: halt.host_thread, frame: 0 });
        }
        let (gdb, addresses) = (self.live()?, self.binding(breakpoint).addresses);
        let is_plain = request.is_plain();
        let is_here = |lane: &Lane| lane.active && addresses.contains(&lane.pc);
        let trapped = halt.thread.filter(|_| matches!(halt.cause, Cause::Breakpoint(_)));
        let mut lanes: Vec<Lane> = match (stepping.filter(|_| request.stops()), trapped) {
            (Some(id), _) => gdb.lane(id)?.into_iter().filter(is_here).collect(),
            // Any thread will do, and the user would rather stay with the one in focus.
            (None, Some(first)) if is_plain && reported => {
                let chosen = self.gpu_focus().ok().map(|id| gdb.lane(id)).transpose()?.flatten();
                chosen.filter(is_here).or(gdb.lane(first)?).into_iter().collect()
            }
            (None, None) if is_plain => Vec::new(),
            _ if addresses.is_empty() => Vec::new(),
            _ => {
                let warps = gdb
                    .warps(request.selection.blocks.as_ref().and_then(|blocks| blocks.single()))?;
                warps
                    .iter()
                    .filter(|warp| addresses.contains(&warp.pc))
                    .flat_map(Warp::active_lanes)
                    .collect()
            }
        };
        lanes.retain(|lane| request.selection.contains(lane.thread));
        if let Some(wait) = &breakpoint.launch {
            let is_open = |thread: Thread<'_>| {
                thread.kernel().is_none_or(|code| wait.open.contains(&code.function.symbol))
            };
            let mut grids = HashMap::new();
            lanes.retain(|lane| {
                *grids
                    .entry(lane.thread.grid)
                    .or_insert_with(|| is_open(self.thread_on(gdb, *lane)))
            });
        }
        if is_plain {
            lanes.truncate(1);
        }
        let breakpoint = &mut self.breakpoints.all[index];
        breakpoint.reached |= reported;
        breakpoint.selected |= !lanes.is_empty();
        // A plain breakpoint stops each time that the GPU does.
        let before = std::mem::take(&mut self.breakpoints.all[index].counted);
        let is_new = |lane: &Lane| {
            (is_plain && stepping.is_none()) || before.get(&lane.thread) != Some(&lane.pc)
        };
        let hits = self.judge_lanes(&request, lanes.iter().copied().filter(is_new).collect())?;
        let warps: HashSet<_> = hits.iter().filter_map(Hit::warp).collect();
        lanes.retain(|lane| !is_new(lane) || warps.contains(&lane.thread.with_lane(0)));
        self.breakpoints.all[index].counted =
            lanes.iter().map(|lane| (lane.thread, lane.pc)).collect();
        Ok(hits)
    }

    pub(super) fn judge_lanes(
        &self,
        request: &BreakRequest,
        mut lanes: Vec<Lane>,
    ) -> Result<Vec<Hit>> {
        if let Some(condition) = &request.condition {
            let is_false = |thread: &Thread<'_>| {
                let known =
                    thread.frames().next().and_then(|frame| frame.number(condition).ok()?);
                known.is_some_and(|(value, doubt)| !value.is_true() && !doubt)
            };
            lanes.retain(|lane| !self.without_reading(*lane, is_false).unwrap_or(false));
        }
        if request.stops() && request.condition.is_none() && request.ignore == 0 {
            lanes.truncate(1);
        }
        let extent = || self.extent_for(&lanes, |thread| drop(self.judge(request, thread)));
        self.reading_many(&lanes, extent, |machine| {
            let judge = |lane: &Lane| self.judge(request, &self.thread_on(machine, *lane));
            let mut hits: Vec<_> = lanes.iter().filter_map(judge).collect();
            // A thread in which the condition surely holds is the better one to stop at.
            hits.sort_by_key(|hit| hit.problem.is_some());
            Ok(hits)
        })
    }

    fn host_hit(&mut self, index: usize, scope: HostScope) -> Result<Vec<Hit>> {
        let request = self.breakpoints.all[index].request.clone();
        let frame = self.live()?.host_frames(scope.thread)?.into_iter().next();
        // A kernel's name also names the host stub that launches it.
        let is_stub = matches!(request.location, Location::Function(_))
            && frame.as_ref().is_some_and(|frame| self.is_launch_stub(frame.pc));
        if is_stub
            || self.has_slid(&self.breakpoints.all[index])
            || !request.selection.is_everything()
        {
            return Ok(Vec::new());
        }
        self.breakpoints.all[index].selected = true;
        self.mind_running_kernels();
        let read = |expression| self.host_evaluate(scope, expression);
        let condition = request.condition.as_ref().map(read).transpose();
        let values: Result<Vec<_>> = request.traced().iter().map(read).collect();
        let site = frame.as_ref().map(host_site).unwrap_or_default();
        Ok(self.conclude(Focus::Host(scope.thread), site, condition, values).into_iter().collect())
    }

    fn is_launch_stub(&self, pc: Pc) -> bool {
        let Some((file, symbol)) = self.live().ok().and_then(|gdb| gdb.host_symbol(pc.0)) else {
            return false;
        };
        let modules = modules_in(&file, &self.sources).unwrap_or_default();
        modules
            .0
            .iter()
            .any(|image| image.module.functions_named(&symbol).iter().any(|found| found.is_kernel))
    }

    pub(super) fn is_temporary(&self, number: u32) -> bool {
        self.breakpoints
            .all
            .iter()
            .any(|found| found.number == number && found.request.action == Action::StopOnce)
    }

    fn judge(&self, request: &BreakRequest, thread: &Thread<'_>) -> Option<Hit> {
        let frame = thread.frames().next()?;
        let condition =
            request.condition.as_ref().map(|condition| frame.read(condition)).transpose();
        let values = request.traced().iter().map(|expression| frame.read(expression)).collect();
        self.conclude(Focus::Gpu(thread.lane.thread), frame.site(), condition, values)
    }

    /// A condition without a value is reported, never compared as garbage.
    fn conclude(
        &self,
        focus: Focus,
        site: Site,
        condition: Result<Option<Variable>>,
        values: Result<Vec<Variable>>,
    ) -> Option<Hit> {
        let problem = match condition {
            Ok(None) => None,
            Ok(Some(Variable { name, reading, .. })) => match &reading.value {
                Some(value) if !value.is_true() => {
                    if let Some(doubt) = reading.doubt() {
                        self.warn_once(format!(
                            "{name} was taken as false, but is {doubt}; a hit may be missed"
                        ));
                    }
                    return None;
                }
                Some(_) => reading.doubt().map(|doubt| format!("{name} holds, but is {doubt}")),
                None => {
                    Some(format!("the condition {name} cannot be decided: {}", reading.labelled()))
                }
            },
            Err(error) => Some(format!("the condition cannot be decided: {error}")),
        };
        let problem = problem.or_else(|| values.as_ref().err().map(ToString::to_string));
        Some(Hit { focus, problem, site, values: values.unwrap_or_default() })
    }
}
