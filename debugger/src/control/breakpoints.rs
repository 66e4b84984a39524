//! The user's breakpoints and traces.

use super::launches::Wait;
use crate::command::Command;
use crate::coordinates::{Selection, ThreadId};
use crate::inspect::expression::Expression;
use crate::report::{BreakpointInfo, Report};
use crate::sources::Sources;
use crate::target::gdb::{Binding, GdbBreakpoint};
use crate::{Error, Result, Session, Target, WrongState};
use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroU64;
use warpdbg_dwarf::{Pc, SourceLine};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// An empty `file` is the one in the selected frame.
    Line {
        file: String,
        line: u32,
    },
    Function(String),
    Address(Pc),
    /// The first line of every kernel.
    Launch,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        let problem = |what: &str| Error::Syntax(format!("'{}' {what}", text.escape_debug()));
        if text.is_empty() || text.contains(char::is_control) {
            return Err(problem("is no location; give FILE:LINE, a function, or `launch`"));
        }
        if let Some(address) = text.strip_prefix('*') {
            let address =
                address.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
            return address
                .map(|at| Self::Address(Pc(at)))
                .ok_or_else(|| problem("is no address; write *0x…"));
        }
        let (file, line) = text.rsplit_once(':').unwrap_or(("", text));
        match line.parse() {
            Ok(line @ 1..) => {
                Ok(Self::Line { file: file.trim_matches(['"', '\'']).to_owned(), line })
            }
            _ if text == "launch" => Ok(Self::Launch),
            Err(_) if file.is_empty() || file.ends_with(':') => Ok(Self::Function(text.to_owned())),
            _ => Err(problem("needs a line number, from 1 on, after its colon")),
        }
    }

    pub(super) fn is_line(&self, source: &SourceLine, sources: &Sources) -> bool {
        matches!(self, Self::Line { file, line } if *line == source.line && sources.is_named(&source.file, file))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(f, "{file}:{line}"),
            Self::Function(name) => f.write_str(name),
            Self::Address(pc) => write!(f, "*{pc}"),
            Self::Launch => f.write_str("launch"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Action {
    #[default]
    Stop,
    /// Stops, and is then deleted.
    StopOnce,
    /// Reports these values, and goes on.
    Trace(Vec<Expression>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct BreakRequest {
    pub location: Location,
    pub selection: Selection,
    pub condition: Option<Expression>,
    pub action: Action,
    /// How many hits to let pass first.
    pub ignore: u64,
    /// After acting on this many hits it disables itself.
    pub limit: Option<u64>,
}

impl BreakRequest {
    pub fn at(location: Location) -> Self {
        let (selection, action) = Default::default();
        Self { location, selection, condition: None, action, ignore: 0, limit: None }
    }

    pub(super) fn traced(&self) -> &[Expression] {
        if let Action::Trace(expressions) = &self.action { expressions } else { &[] }
    }

    /// It stops any thread.
    pub(super) fn is_plain(&self) -> bool {
        self.stops() && self.condition.is_none() && self.selection.is_everything()
    }

    pub(super) fn stops(&self) -> bool {
        !matches!(self.action, Action::Trace(_))
    }
}

impl fmt::Display for BreakRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Stop => "break",
            Action::StopOnce => "tbreak",
            Action::Trace(_) => "trace",
        };
        write!(f, "{verb} {}", self.location)?;
        if !self.selection.is_everything() {
            write!(f, " {}", self.selection)?;
        }
        self.limit.iter().try_for_each(|limit| write!(f, " limit {limit}"))?;
        self.condition.iter().try_for_each(|condition| write!(f, " if {}", condition.text))?;
        let traced: Vec<_> =
            self.traced().iter().map(|expression| expression.text.as_str()).collect();
        if traced.is_empty() { Ok(()) } else { write!(f, " print {}", traced.join(", ")) }
    }
}

pub(crate) struct Breakpoint {
    pub number: u32,
    pub request: BreakRequest,
    pub enabled: bool,
    pub hits: u64,
    pub commands: Vec<Command>,
    pub(super) in_gdb: Option<GdbBreakpoint>,
    /// The one launch that it is for.
    pub(super) launch: Option<Wait>,
    /// Some thread came here, whether or not it matched.
    pub(super) reached: bool,
    /// A thread of the selection came here, whatever the condition said.
    pub(super) selected: bool,
    /// The threads that stood here at the last stop, and whose visit has been dealt with.
    pub(super) counted: HashMap<ThreadId, Pc>,
}

impl Breakpoint {
    fn belongs_in_gdb(&self) -> bool {
        self.enabled && self.launch.as_ref().is_none_or(|wait| !wait.open.is_empty())
    }

    /// The command that would set it.
    fn command(&self) -> String {
        let (text, location) = (self.request.to_string(), self.request.location.to_string());
        let Some(wait) = &self.launch else { return text };
        let (verb, rest) = text.split_once(' ').unwrap_or_default();
        format!("{verb} {location} launch {}{}", wait.number, &rest[location.len()..])
    }

    /// Counts a hit, and says whether to act on it.
    pub(super) fn count_hit(&mut self) -> bool {
        self.hits += 1;
        let acted_on = self.hits.saturating_sub(self.request.ignore);
        self.enabled = self.request.limit.is_none_or(|limit| acted_on < limit);
        acted_on > 0
    }
}

#[derive(Default)]
pub(super) struct OwnBreakpoints {
    /// At the entry of `__assert_fail`, where the thread's variables are still intact.
    pub assert_entry: Option<GdbBreakpoint>,
    /// In the agent, which has waited for the GPU by then.
    pub before_launch: Option<GdbBreakpoint>,
}

#[derive(Default)]
pub(crate) struct Breakpoints {
    pub all: Vec<Breakpoint>,
    last_number: u32,
    pub(super) own: OwnBreakpoints,
    /// Stop when a CUDA call returns an error.
    pub catch_api_errors: bool,
}

impl Breakpoints {
    /// The one with this number, or else the newest.
    pub fn get_mut(&mut self, number: Option<u32>) -> Result<&mut Breakpoint> {
        let number = number.unwrap_or(self.last_number);
        self.all
            .iter_mut()
            .find(|found| found.number == number)
            .ok_or_else(|| Error::no_such("breakpoint", number))
    }
}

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
        if launch.is_some() && self.agent.is_none() {
            return Err(Self::needs_agent("count of launches"));
        }
        if matches!(self.target, Target::Dump(_)) {
            return Err(WrongState::Dump.into());
        }
        if let Location::Line { file, line } = &mut request.location
            && file.is_empty()
        {
            let current = self
                .viewpoint()
                .and_then(|at| self.place(at))
                .ok()
                .and_then(|place| Some(self.sources.short_name(&*place.site.source?)));
            *file = current.ok_or_else(|| {
                Error::Syntax(format!("there is no current file; write FILE:{line}"))
            })?;
        }
        self.check_request(&request)?;
        if !request.stops() && matches!(self.target, Target::Recording(_) | Target::Bundled(_)) {
            self.report(Report::warning("a recording holds one warp, at the stops of one thread; a trace sees no other visits"));
        }
        let number = self.breakpoints.last_number + 1;
        self.breakpoints.all.push(Breakpoint {
            number,
            request,
            enabled: true,
            hits: 0,
            commands: Vec::new(),
            in_gdb: None,
            launch: launch.map(|number| Wait::new(number.get())),
            reached: false,
            selected: false,
            counted: HashMap::new(),
        });
        let counted = launch.map_or(Ok(()), |_| self.count_launches());
        if let Err(error) = counted.and_then(|()| self.sync_breakpoints()) {
            self.breakpoints.all.pop();
            return Err(error);
        }
        self.breakpoints.last_number = number;
        self.breakpoint_list().pop().ok_or_else(|| Error::no_such("breakpoint", number))
    }

    pub fn delete_breakpoint(&mut self, number: u32) -> Result<()> {
        self.enable_breakpoint(number, false)?;
        self.breakpoints.all.retain(|breakpoint| breakpoint.number != number);
        Ok(())
    }

    pub fn enable_breakpoint(&mut self, number: u32, enabled: bool) -> Result<()> {
        let breakpoint = self.breakpoints.get_mut(Some(number))?;
        breakpoint.enabled = enabled;
        breakpoint.counted.retain(|_, _| enabled);
        self.sync_breakpoints()
    }

    pub fn catch_api_errors(&mut self, on: bool) -> Result<()> {
        self.breakpoints.catch_api_errors = on;
        self.sync_breakpoints()
    }

    pub fn breakpoint_list(&self) -> Vec<BreakpointInfo> {
        let describe = |breakpoint: &Breakpoint| {
            let (mut binding, location) = (self.binding(breakpoint), &breakpoint.request.location);
            let given = if let Location::Line { file, line } = location {
                Some((file, *line))
            } else {
                None
            };
            if self.stop().is_none() && self.has_slid(breakpoint) {
                binding = Binding::default();
            }
            BreakpointInfo {
                number: breakpoint.number,
                command: breakpoint.command(),
                file: given.map(|(file, _)| file.clone()),
                line: binding
                    .line
                    .filter(|_| !binding.addresses.is_empty())
                    .or(given.map(|(_, line)| line)),
                pending: breakpoint.in_gdb.is_some() && binding.addresses.is_empty(),
                enabled: breakpoint.enabled,
                hits: breakpoint.hits,
            }
        };
        self.breakpoints.all.iter().map(describe).collect()
    }

    pub(super) fn is_traced(&self, pc: Pc) -> bool {
        let mut traces = self.breakpoints.all.iter().filter(|found| !found.request.stops());
        traces.any(|trace| self.binding(trace).addresses.contains(&pc))
    }

    pub(super) fn binding(&self, breakpoint: &Breakpoint) -> Binding {
        self.gdb
            .as_ref()
            .zip(breakpoint.in_gdb)
            .map(|(gdb, id)| gdb.binding(id))
            .unwrap_or_default()
    }

    /// Makes cuda-gdb's breakpoints those of ours that are enabled.
    pub(super) fn sync_breakpoints(&mut self) -> Result<()> {
        if self.gdb.as_ref().is_some_and(|gdb| !gdb.is_lost()) {
            self.sync_launch_stops()?;
        }
        let Some(gdb) = self.gdb.as_ref().filter(|gdb| !gdb.is_lost()) else { return Ok(()) };
        let all = &mut self.breakpoints.all;
        let disabled = all.iter_mut().filter(|breakpoint| !breakpoint.belongs_in_gdb());
        gdb.delete_breakpoints(
            &disabled.filter_map(|breakpoint| breakpoint.in_gdb.take()).collect::<Vec<_>>(),
        )?;
        for breakpoint in all
            .iter_mut()
            .filter(|breakpoint| breakpoint.belongs_in_gdb() && breakpoint.in_gdb.is_none())
        {
            breakpoint.in_gdb = gdb.insert_breakpoint(&breakpoint.request.location)?;
        }
        gdb.stop_at_launches(
            all.iter().any(|found| found.enabled && found.request.location == Location::Launch),
        )?;
        gdb.stop_at_api_errors(self.breakpoints.catch_api_errors)
    }

    /// For a cuda-gdb that has just been started.
    pub(super) fn reset_breakpoints(&mut self) {
        self.breakpoints.own = OwnBreakpoints::default();
        for breakpoint in &mut self.breakpoints.all {
            breakpoint.launch = breakpoint.launch.take().map(|wait| Wait::new(wait.number));
            breakpoint.enabled |=
                breakpoint.request.limit.is_some_and(|limit| breakpoint.hits >= limit);
            (breakpoint.in_gdb, breakpoint.hits) = (None, 0);
            (breakpoint.reached, breakpoint.selected) = (false, false);
            breakpoint.counted.clear();
        }
    }
}
