//! Sets and changes breakpoints, and keeps the process's in step with them.

use crate::breakpoints::Breakpoint;
use crate::launches::needs_agent;
use crate::{BreakRequest, Controller, Inferior};
use std::path::Path;
use warpdbg_cuda::Pc;
use warpdbg_inspect::Expression;
use warpdbg_report::{BreakpointInfo, Error, Result, WrongState};
use warpdbg_target::{Binding, Location};

impl Controller {
    /// Sets a breakpoint or a trace, and returns it as `breakpoints` lists it.
    pub fn add_breakpoint(&mut self, mut request: BreakRequest) -> Result<BreakpointInfo> {
        let launch = request.launch;
        if launch.is_some() && request.location == Location::Launch {
            return Err(Error::syntax("launches are counted for each kernel; name one"));
        }
        if launch.is_some() && !self.target().logs_launches() {
            return Err(needs_agent("count of launches"));
        }
        if self.target().is_frozen() {
            return Err(WrongState::Dump.into());
        }
        self.name_current_file(&mut request.location)?;
        self.check_request(&request)?;
        if !request.stops() && self.inferior.history.is_recording {
            self.context.warn("a recording holds one warp, at the stops of one thread; a trace sees no other visits");
        }
        let number = self.breakpoints.add(request);
        self.breakpoints.get_mut(number)?.traffic.unvisited = self.unvisited();
        let counted = launch.map_or(Ok(()), |_| self.count_launches());
        if let Err(error) = counted.and_then(|()| self.sync_breakpoints()) {
            self.breakpoints.remove(number);
            self.breakpoints.last_number -= 1;
            self.inferior.sites.forget(number);
            return Err(error);
        }
        self.breakpoint_list().pop().ok_or_else(|| Error::no_such("breakpoint", number))
    }

    fn name_current_file(&self, location: &mut Location) -> Result<()> {
        if let Location::Line { file, line } = location
            && file.is_empty()
        {
            let source = self.default_location().ok().and_then(|site| site.source);
            *file =
                source.map(|source| self.context.sources.short_name(&source)).ok_or_else(|| {
                    Error::syntax(format!("there is no current file; write FILE:{line}"))
                })?;
        }
        Ok(())
    }

    /// Deletes the breakpoints at a location or on the selected frame's line, and returns their
    /// numbers.
    pub fn clear_breakpoints(&mut self, location: Option<Location>) -> Result<Vec<u32>> {
        let line = || self.inspect().selected_site().map(|site| site.line.unwrap_or(0));
        let here = || line().map(|line| Location::Line { file: String::new(), line });
        let mut location = location.map_or_else(here, Ok)?;
        self.name_current_file(&mut location)?;
        let is_there = |breakpoint: &&Breakpoint| {
            let Location::Line { file, line } = &location else {
                return breakpoint.request.location == location;
            };
            let is_file = |other: &Path| other.ends_with(file) || Path::new(file).ends_with(other);
            let bound = self.inferior.binding(breakpoint.number);
            matches!(&breakpoint.request.location, Location::Line { file, line: asked } if asked == line && is_file(file.as_ref()))
                || bound.line == Some(*line)
                    && bound.path.is_some_and(|path| is_file(path.as_ref()))
        };
        let numbers = Vec::from_iter(
            self.breakpoints.iter().filter(is_there).map(|breakpoint| breakpoint.number),
        );
        if numbers.is_empty() {
            return Err(Error::no_such("breakpoint at", location));
        }
        numbers.iter().try_for_each(|&number| self.delete_breakpoint(number)).map(|()| numbers)
    }

    pub fn delete_breakpoint(&mut self, number: u32) -> Result<()> {
        self.enable_breakpoint(number, false)?;
        self.breakpoints.remove(number);
        self.inferior.watchpoints.retain(|watchpoint| watchpoint.info.number != number);
        Ok(())
    }

    pub fn enable_breakpoint(&mut self, number: u32, enabled: bool) -> Result<()> {
        if let Some(watchpoint) =
            self.inferior.watchpoints.iter_mut().find(|watchpoint| watchpoint.info.number == number)
        {
            watchpoint.info.enabled = enabled;
            self.sync_watchpoints();
            return Ok(());
        }
        let (unvisited, breakpoint) = (self.unvisited(), self.breakpoints.get_mut(number)?);
        (breakpoint.enabled, breakpoint.traffic.unvisited) = (enabled, unvisited);
        if let Some(process) = self.target().process().filter(|_| !enabled) {
            process.forget_arrivals(number);
        }
        self.sync_breakpoints()
    }

    pub fn set_condition(&mut self, number: u32, condition: Option<Expression>) -> Result<()> {
        let request = BreakRequest { condition, ..self.breakpoints.get(number)?.request.clone() };
        self.check_request(&request)?;
        let (unvisited, breakpoint) = (self.unvisited(), self.breakpoints.get_mut(number)?);
        (breakpoint.request, breakpoint.traffic.unvisited) = (request, unvisited);
        breakpoint.guard_revision += 1;
        self.inferior.sites.guards.remove(&number);
        self.give_conditions_to_interpreter();
        self.sync_launch_stops()
    }

    /// Lets the next `count` hits of a breakpoint pass.
    pub fn ignore_hits(&mut self, number: u32, count: u64) -> Result<()> {
        let breakpoint = self.breakpoints.get_mut(number)?;
        breakpoint.request.ignore = breakpoint.hits.saturating_add(count);
        Ok(())
    }

    /// Returns this number or else the newest, if there is such a breakpoint.
    pub fn breakpoint_or_newest(&self, number: Option<u32>) -> Result<u32> {
        Ok(self.breakpoints.get(number.unwrap_or(self.breakpoints.last_number))?.number)
    }

    pub fn catch_api_errors(&mut self, on: bool) -> Result<()> {
        self.breakpoints.catch_api_errors = on;
        self.sync_breakpoints()
    }

    pub fn breakpoint_list(&self) -> Vec<BreakpointInfo> {
        let describe = |breakpoint: &Breakpoint| {
            let has_slid = self.stop().is_none() && self.has_slid(breakpoint);
            let binding = if has_slid {
                Binding::default()
            } else {
                self.inferior.binding(breakpoint.number)
            };
            breakpoint.describe(self.inferior.sites.id(breakpoint.number).and(Some(binding)))
        };
        let watchpoints =
            self.inferior.watchpoints.iter().map(|watchpoint| watchpoint.info.clone());
        let mut all: Vec<_> = self.breakpoints.iter().map(describe).chain(watchpoints).collect();
        all.sort_by_key(|breakpoint| breakpoint.number);
        all
    }

    /// Makes the selected inferior's sites match the user's breakpoints.
    pub(crate) fn sync_breakpoints(&mut self) -> Result<()> {
        self.sync_launch_stops()?;
        let Inferior { target, sites, .. } = &mut self.inferior;
        let Some(process) = target.process().filter(|process| !process.is_lost()) else {
            return Ok(());
        };
        sites.sync(&self.breakpoints, process)?;
        self.bind_templates()?;
        self.give_conditions_to_interpreter();
        let on = self.breakpoints.catch_api_errors;
        if let Some(simulator) = self.target().simulator() {
            // A run that only looks for a failure finds the failed calls in the log.
            simulator.stop_at_failed_calls(on && !self.inferior.run.seeks_failure);
        }
        self.target().program().map_or(Ok(()), |program| program.stop_at_api_errors(on))
    }

    /// Takes the breakpoints that have reached their limit out of the process.
    pub(crate) fn remove_spent_breakpoints(&mut self) -> Result<()> {
        let is_spent = |breakpoint: &Breakpoint| {
            !breakpoint.enabled && self.inferior.sites.id(breakpoint.number).is_some()
        };
        if self.breakpoints.iter().any(is_spent) { self.sync_breakpoints() } else { Ok(()) }
    }

    /// Returns whether a trace lies at an address.
    pub(crate) fn is_traced(&self, pc: Pc) -> bool {
        let mut traces = self.breakpoints.iter().filter(|breakpoint| !breakpoint.request.stops());
        traces.any(|trace| self.inferior.binding(trace.number).addresses.contains(&pc))
    }
}
