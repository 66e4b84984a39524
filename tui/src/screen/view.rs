//! What the screen shows of a session. The worker gathers it; the screen only draws it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use warpdbg_debugger::cuda::ThreadId;
use warpdbg_debugger::inspect::ValuePath;
use warpdbg_debugger::report::Message;
use warpdbg_debugger::report::{
    BreakpointInfo, Disassembly, Frame, Lanes, Place, Site, Stop, Table, Variable,
};
use warpdbg_debugger::target::Source;
use warpdbg_debugger::target::Warp;
use warpdbg_debugger::{Focus, Session};

const SASS_REACH: u32 = 40;

/// What the user has opened, and so what else to read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wants {
    /// The targets of opened pointers, and later pages of arrays.
    pub extra: BTreeSet<ValuePath>,
    /// The selected variable.
    pub selected: Option<ValuePath>,
    pub array: Option<ValuePath>,
    pub sass: bool,
    pub grid: bool,
}

/// What is read at once after each command.
#[derive(Default)]
pub struct View {
    pub stop: Option<Stop>,
    pub thread: Option<ThreadId>,
    pub place: Option<Place>,
    /// The line in the source pane. Before the program runs, that is where its kernels start.
    pub site: Site,
    pub source: Option<Arc<Source>>,
    /// What to call that file, so that no other is meant.
    pub file_name: Option<String>,
    pub source_problem: Option<Message>,
    pub frames: Vec<Frame>,
    pub watches: Vec<Variable>,
    pub variables: Vec<Variable>,
    pub note: Option<String>,
    pub extra: BTreeMap<ValuePath, Variable>,
    pub breakpoints: Vec<BreakpointInfo>,
    /// The numbers of those in the file that is shown.
    breakpoints_here: Vec<u32>,
    /// How many lanes of the warp stand on each line of the file that is shown.
    pub lanes_on_line: BTreeMap<u32, usize>,
    pub history: Option<(usize, usize)>,
    pub is_rerun: bool,
}

/// What takes longer, and is read only when no command is waiting.
#[derive(Default)]
pub struct Details {
    pub lanes: Option<Lanes>,
    pub array: Option<Result<Table, String>>,
    pub sass: Option<Result<Disassembly, String>>,
    pub warps: Vec<Warp>,
    pub names: Vec<String>,
}

impl View {
    /// The breakpoint on this line of the file that is shown.
    pub fn breakpoint_on(&self, line: u32) -> Option<&BreakpointInfo> {
        let is_here = |found: &&BreakpointInfo| self.breakpoints_here.contains(&found.number);
        self.breakpoints.iter().filter(is_here).find(|found| found.line == Some(line))
    }

    pub fn of(session: &Session, wants: &Wants) -> Self {
        let mut view = Self {
            stop: session.control.stop().cloned(),
            thread: session
                .inspect()
                .focus
                .and_then(|focus| if let Focus::Gpu(id) = focus { Some(id) } else { None }),
            breakpoints: session.control.breakpoint_list(),
            history: session.inspect().history.position(),
            is_rerun: session.control.is_in_rerun(),
            ..Self::default()
        };
        if let Ok(at) = session.inspect().viewpoint() {
            view.frames = session.inspect().backtrace(at.focus).unwrap_or_default();
            match session.inspect().locals_live_first(at) {
                Ok(locals) => {
                    (view.place, view.variables, view.note) =
                        (Some(locals.place), locals.variables, locals.note)
                }
                Err(error) => view.note = Some(error.to_string()),
            }
            view.watches = session
                .control
                .displays
                .iter()
                .filter_map(|watch| session.inspect().evaluate(at, watch).ok())
                .collect();
            let read = |path: &ValuePath| {
                Some((path.clone(), session.inspect().value_at(at, path).ok()?.into_variable()))
            };
            view.extra = wants.extra.iter().filter_map(read).collect();
        }
        view.site = view
            .place
            .as_ref()
            .map(|place| place.site.clone())
            .or_else(|| session.control.opening_site())
            .unwrap_or_default();
        view.source = session.inspect().source_of(&view.site);
        if let Some(file) = &view.site.source {
            let is_here = |found: &&BreakpointInfo| {
                found
                    .file
                    .as_ref()
                    .is_some_and(|name| session.context().sources.is_named(file, name))
            };
            view.breakpoints_here =
                view.breakpoints.iter().filter(is_here).map(|found| found.number).collect();
            view.file_name = Some(session.context().sources.short_name(file));
        }
        view.source_problem =
            view.site.source.as_ref().and_then(|file| session.context().sources.problem(file));
        for site in session
            .inspect()
            .lane_sites()
            .unwrap_or_default()
            .iter()
            .filter(|site| site.source == view.site.source)
        {
            *view.lanes_on_line.entry(site.line.unwrap_or(0)).or_default() += 1;
        }
        view
    }
}

impl Details {
    pub fn of(session: &Session, wants: &Wants) -> Self {
        let table = |path: &ValuePath| {
            session.inspect().table(session.inspect().viewpoint()?, &path.expression()?, None)
        };
        let sass = || session.inspect().disassemble(session.inspect().viewpoint()?, SASS_REACH);
        Self {
            lanes: wants
                .selected
                .as_ref()
                .and_then(|path| session.inspect().lanes(&path.expression().ok()?).ok()),
            array: wants.array.as_ref().map(|path| table(path).map_err(|error| error.to_string())),
            sass: wants.sass.then(|| sass().map_err(|error| error.to_string())),
            warps: if wants.grid {
                session.inspect().warps().unwrap_or_default()
            } else {
                Vec::new()
            },
            names: session.names(),
        }
    }
}
