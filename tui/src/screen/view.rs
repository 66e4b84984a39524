//! What the screen shows of a session. The worker gathers it; the screen only draws it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use warpdbg_debugger::cuda::ThreadId;
use warpdbg_debugger::inspect::{OrLog, ValueHandle, ValuePath, kernel_arguments};
use warpdbg_debugger::report::{BreakpointInfo, Disassembly, Frame, Lanes, Message, Place, Site};
use warpdbg_debugger::report::{Stop, Table, Variable};
use warpdbg_debugger::target::{Source, Warp};
use warpdbg_debugger::{Focus, Session};

const SASS_REACH: u32 = 40;

/// What the user has opened, and so what else to read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Subscription {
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
    /// The shortest name that means the shown file and no other.
    pub file_name: Option<String>,
    pub source_problem: Option<Message>,
    pub frames: Vec<Frame>,
    pub watches: Vec<ValueHandle>,
    pub variables: Vec<ValueHandle>,
    pub note: Option<String>,
    pub extra: BTreeMap<ValuePath, Variable>,
    /// The breakpoints in the file that is shown.
    breakpoints: Vec<BreakpointInfo>,
    /// How many lanes of the warp stand on each line of the file that is shown.
    pub lanes_on_line: BTreeMap<u32, usize>,
    pub history: Option<(usize, usize)>,
    pub is_rerun: bool,
    /// Whether the kernel runs on the CPU, so that its code is PTX.
    pub is_interpreted: bool,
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
    /// Returns the breakpoint on this line of the file that is shown.
    pub fn breakpoint_on(&self, line: u32) -> Option<&BreakpointInfo> {
        self.breakpoints.iter().find(|found| found.line == Some(line))
    }

    pub fn of(session: &Session, subscription: &Subscription) -> Self {
        let (inspector, sources) = (session.inspect(), &session.context().sources);
        let mut view = Self {
            stop: session.control.stop().cloned(),
            thread: inspector.focus.and_then(Focus::gpu),
            history: inspector.history.position(),
            is_rerun: session.control.is_in_rerun(),
            is_interpreted: inspector.target.interpreter().is_some(),
            ..Self::default()
        };
        let results = inspector.with_results();
        if let Ok(at) = inspector.viewpoint() {
            view.frames = inspector.backtrace(at.focus).or_log("no stack").unwrap_or_default();
            match inspector.locals_live_first(at) {
                Ok(locals) => {
                    (view.place, view.note) = (Some(locals.place), locals.note);
                    view.variables = ValueHandle::all_in_frame(locals.variables, at);
                }
                Err(error) => view.note = Some(error.to_string()),
            }
        } else if let Ok(at) = results.viewpoint() {
            let arguments = results.in_frame(at, |frame| Ok(kernel_arguments(frame.thread)));
            view.variables =
                ValueHandle::all_in_frame(arguments.or_log("no results").unwrap_or_default(), at);
        }
        if let Ok(at) = results.viewpoint() {
            for watch in &session.control.displays {
                let variable = results.evaluate(at, watch).or_log("a watch is left out");
                view.watches.extend(variable.map(|variable| ValueHandle::new(variable, at)));
            }
            let read = |path| results.value_at(at, path).or_log("a row opens to nothing");
            view.extra.extend(
                subscription.extra.iter().filter_map(|path| Some((path.clone(), read(path)?))),
            );
        }
        let site = view.place.as_ref().map(|place| place.site.clone());
        view.site = site.or_else(|| session.control.opening_site()).unwrap_or_default();
        view.source = inspector.source_of(&view.site);
        if let Some(file) = &view.site.source {
            let is_here = |found: &BreakpointInfo| {
                found.file.as_ref().is_some_and(|name| sources.is_named(file, name))
            };
            view.breakpoints =
                session.control.breakpoint_list().into_iter().filter(is_here).collect();
            view.file_name = Some(sources.short_name(file));
            view.source_problem = sources.problem(file);
        }
        let sites = inspector.lane_sites().unwrap_or_default();
        for site in sites.iter().filter(|site| site.source == view.site.source) {
            *view.lanes_on_line.entry(site.line.unwrap_or(0)).or_default() += 1;
        }
        view
    }
}

impl Details {
    pub fn of(session: &Session, subscription: &Subscription) -> Self {
        let inspector = session.inspect();
        let results = inspector.with_results();
        let table =
            |path: &ValuePath| results.table(results.viewpoint()?, &path.expression()?, None);
        let lanes = |path: &ValuePath| inspector.lanes(inspector.viewpoint()?, &path.expression()?);
        let sass = || inspector.disassemble(inspector.viewpoint()?, SASS_REACH);
        let warps = subscription.grid.then(|| inspector.warps().or_log("the grid is shown empty"));
        Self {
            lanes: subscription.selected.as_ref().and_then(|path| lanes(path).or_log("no lanes")),
            array: subscription
                .array
                .as_ref()
                .map(|path| table(path).map_err(|error| error.to_string())),
            sass: subscription.sass.then(|| sass().map_err(|error| error.to_string())),
            warps: warps.flatten().unwrap_or_default(),
            names: session.names(),
        }
    }
}
