//! Sets and changes breakpoints, and keeps the process's in step with them.

use super::breakpoints::Breakpoint;
use super::launches::{LaunchWait, needs_agent};
use super::{BreakRequest, Location};
use crate::inspect::expression::Expression;
use crate::report::{BreakpointInfo, Report};
use crate::target::Binding;
use crate::{Error, Result, Session, WrongState};
use std::num::NonZeroU64;
use std::path::Path;

impl Session {
    pub fn add_breakpoint(&mut self, request: BreakRequest) -> Result<BreakpointInfo> {
        self.add_breakpoint_for_launch(request, None)
    }

    /// With a number, it acts only in that launch of its kernel, counted from 1.
    pub fn add_breakpoint_for_launch(
        &mut self,
        mut request: BreakRequest,
        launch: Option<NonZeroU64>,
    ) -> Result<BreakpointInfo> {
        if launch.is_some() && request.location == Location::Launch {
            return Err(Error::Syntax("launches are counted for each kernel; name one".into()));
        }
        if launch.is_some() && self.backend.agent().is_none() {
            return Err(needs_agent("count of launches"));
        }
        if self.backend.is_dump() {
            return Err(WrongState::Dump.into());
        }
        self.name_current_file(&mut request.location)?;
        self.check_request(&request)?;
        if !request.stops() && self.backend.is_recording() {
            self.report(Report::warning("a recording holds one warp, at the stops of one thread; a trace sees no other visits"));
        }
        let number = self.breakpoints.add(request, launch.map(|n| LaunchWait::new(n.get())));
        let counted = launch.map_or(Ok(()), |_| self.count_launches());
        if let Err(error) = counted.and_then(|()| self.sync_breakpoints()) {
            self.breakpoints.undo_add();
            return Err(error);
        }
        self.breakpoint_list().pop().ok_or_else(|| Error::no_such("breakpoint", number))
    }

    fn name_current_file(&self, location: &mut Location) -> Result<()> {
        if let Location::Line { file, line } = location
            && file.is_empty()
        {
            let source = self.site_in_hand().ok().and_then(|site| site.source);
            *file = source.map(|own| self.sources.short_name(&own)).ok_or_else(|| {
                Error::Syntax(format!("there is no current file; write FILE:{line}"))
            })?;
        }
        Ok(())
    }

    /// Deletes those at a location, or on the selected frame's line, and gives their numbers.
    pub(crate) fn clear_breakpoints(&mut self, location: Option<Location>) -> Result<Vec<u32>> {
        let here = || {
            Ok::<_, Error>(Location::Line {
                file: String::new(),
                line: self.selected_site()?.line.unwrap_or(0),
            })
        };
        let mut location = location.map_or_else(here, Ok)?;
        self.name_current_file(&mut location)?;
        let is_there = |own: &&Breakpoint| {
            let Location::Line { file, line } = &location else {
                return own.request.location == location;
            };
            let is_file = |other: &Path| other.ends_with(file) || Path::new(file).ends_with(other);
            let bound = own.binding(self.backend.process());
            matches!(&own.request.location, Location::Line { file, line: asked } if asked == line && is_file(file.as_ref()))
                || bound.line == Some(*line)
                    && bound.path.is_some_and(|path| is_file(path.as_ref()))
        };
        let numbers =
            Vec::from_iter(self.breakpoints.iter().filter(is_there).map(|own| own.number));
        if numbers.is_empty() {
            return Err(Error::no_such("breakpoint at", location));
        }
        numbers.iter().try_for_each(|&number| self.delete_breakpoint(number)).map(|()| numbers)
    }

    pub fn delete_breakpoint(&mut self, number: u32) -> Result<()> {
        self.enable_breakpoint(number, false)?;
        self.breakpoints.remove(number);
        self.watchpoints.retain(|own| own.info.number != number);
        Ok(())
    }

    pub fn enable_breakpoint(&mut self, number: u32, enabled: bool) -> Result<()> {
        if let Some(own) = self.watchpoints.iter_mut().find(|own| own.info.number == number) {
            own.info.enabled = enabled;
            self.sync_watchpoints();
            return Ok(());
        }
        self.breakpoints.get_mut(number)?.enabled = enabled;
        if let Some(process) = self.backend.process().filter(|_| !enabled) {
            process.forget_arrivals(number);
        }
        self.sync_breakpoints()
    }

    pub(crate) fn set_condition(
        &mut self,
        number: u32,
        condition: Option<Expression>,
    ) -> Result<()> {
        let request = BreakRequest { condition, ..self.breakpoints.get(number)?.request.clone() };
        self.check_request(&request)?;
        let breakpoint = self.breakpoints.get_mut(number)?;
        breakpoint.request = request;
        breakpoint.guarding.retire();
        self.sync_launch_stops()
    }

    pub fn catch_api_errors(&mut self, on: bool) -> Result<()> {
        self.breakpoints.catch_api_errors = on;
        self.sync_breakpoints()
    }

    pub fn breakpoint_list(&self) -> Vec<BreakpointInfo> {
        let describe = |breakpoint: &Breakpoint| {
            breakpoint.describe(&match self.stop().is_none() && self.has_slid(breakpoint) {
                true => Binding::default(),
                false => breakpoint.binding(self.backend.process()),
            })
        };
        let watchpoints = self.watchpoints.iter().map(|own| own.info.clone());
        let mut all: Vec<_> = self.breakpoints.iter().map(describe).chain(watchpoints).collect();
        all.sort_by_key(|own| own.number);
        all
    }

    pub(super) fn sync_breakpoints(&mut self) -> Result<()> {
        self.sync_launch_stops()?;
        let Some(process) = self.backend.process().filter(|process| !process.is_lost()) else {
            return Ok(());
        };
        self.breakpoints.sync(process)?;
        self.bind_templates()?;
        let on = self.breakpoints.catch_api_errors;
        self.backend.gdb().map_or(Ok(()), |gdb| gdb.stop_at_api_errors(on))
    }
}
