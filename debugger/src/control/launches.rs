//! Breakpoints that wait for one launch of their kernel, and the list of launches.
//!
//! The agent stops the program before any kernel's launch with a wanted number, and before the
//! next. Only between the two does cuda-gdb have the breakpoint.

use super::breakpoints::Breakpoint;
use super::{Breakpoints, Location};
use crate::agent::{Log, LoggedSources};
use crate::coordinates::ThreadId;
use crate::report::Launches;
use crate::target::{Live, Modules};
use crate::{Error, Result, Session, Target};
use std::collections::HashSet;
use warpdbg_agent::log::Kernel;
use warpdbg_agent::protocol::LOADING_STOPS;
use warpdbg_dwarf::names;

pub(crate) const LOST_FAULT_WARNING: &str = "The host was stopped while a kernel may have been running. cuda-gdb can lose a fault that comes then; `explain` on a run without host breakpoints loses none.";

pub(super) struct LaunchWait {
    pub number: u64,
    /// The symbols of the kernels that are in that launch now.
    pub open: HashSet<String>,
    /// Some kernel that it can mean has got so far.
    pub was_open: bool,
}

impl LaunchWait {
    pub fn new(number: u64) -> Self {
        Self { number, open: HashSet::new(), was_open: false }
    }
}

fn is_named(kernel: &Kernel, location: &Location) -> bool {
    matches!(location, Location::Function(name) if names::is_named(&kernel.symbol, name))
}

/// A line or a device function can belong to any kernel.
fn kernels_at<'a>(log: &'a Log, location: &Location, known: &Modules) -> Vec<&'a Kernel> {
    let is_kernel = |name| {
        known.0.iter().flat_map(|own| own.module.functions_named(name)).any(|own| own.is_kernel)
    };
    let mut all: Vec<_> = log.journal.kernels.values().collect();
    if all.iter().any(|kernel| is_named(kernel, location))
        || matches!(location, Location::Function(name) if is_kernel(name))
    {
        all.retain(|kernel| is_named(kernel, location));
    }
    all
}

pub(super) fn needs_agent(what: &'static str) -> Error {
    Error::no_such(what, "without the agent, which only a program that warpdbg starts can have")
}

impl Breakpoint {
    fn awaits_entry(&self) -> bool {
        self.launch.is_some() && matches!(self.request.location, Location::Function(_))
    }
}

impl Breakpoints {
    /// Opens and closes each wait, by the launches that have been made or are about to be. Gives a
    /// warning for each that is too late.
    fn count_launches(&mut self, log: &Log, known: &Modules) -> Vec<String> {
        let mut warnings = Vec::new();
        for breakpoint in self.iter_mut() {
            let Some(wait) = &mut breakpoint.launch else { continue };
            let kernels = kernels_at(log, &breakpoint.request.location, known);
            let current = kernels.iter().filter(|kernel| kernel.launches == wait.number);
            wait.open = current.map(|kernel| kernel.symbol.clone()).collect();
            wait.was_open |= !wait.open.is_empty();
            let is_past = |kernel: &&Kernel| {
                kernel.launches > wait.number && is_named(kernel, &breakpoint.request.location)
            };
            if !wait.was_open && !kernels.is_empty() && kernels.iter().all(is_past) {
                warnings.push(format!(
                    "breakpoint {} cannot stop in launch {}: it is past, or is not its kernel's last in a graph",
                    breakpoint.number, wait.number
                ));
            }
        }
        warnings
    }

    /// The launches before which a wait opens or closes.
    fn launch_stops(&self) -> Vec<u64> {
        let waits = self.enabled().flat_map(|breakpoint| &breakpoint.launch);
        let numbers = waits.flat_map(|wait| [wait.number, wait.number.saturating_add(1)]);
        let loads = self.enabled().any(Breakpoint::awaits_entry).then_some(LOADING_STOPS);
        numbers.filter(|&own| own < LOADING_STOPS).chain(loads).collect()
    }
}

impl Session {
    /// The agent's log of the process that is looked at, if there is one.
    pub(crate) fn log(&self) -> Result<Option<Log>> {
        match &self.target {
            Target::Dump(path) => Log::open(&Log::path_beside(path)),
            _ => self.backend.live().map_or(Ok(None), Live::log),
        }
    }

    /// The latest launches, up to `count`.
    pub fn launches(&self, count: usize) -> Result<Launches> {
        let Some(log) = self.log()? else {
            let none = self.backend.agent().map(|_| Launches { total: 0, launches: Vec::new() });
            return none.ok_or_else(|| needs_agent("list of launches"));
        };
        let all = &log.journal.launches;
        Ok(Launches {
            total: log.journal.kernels.values().fold(0, |sum, k| k.launches.saturating_add(sum)),
            launches: all
                .iter()
                .skip(all.len().saturating_sub(count))
                .map(|l| log.describe(l))
                .collect(),
        })
    }

    pub(super) fn count_launches(&mut self) -> Result<()> {
        let Some(log) = self.log()? else { return Ok(()) };
        let known = self.known_modules();
        let warnings = self.breakpoints.count_launches(&log, &known);
        warnings.into_iter().for_each(|warning| self.warn_once(warning));
        Ok(())
    }

    /// At the agent's stop before a launch, when its kernel is loaded and has not started.
    pub(super) fn move_to_entries(&self) -> Result<()> {
        let mut waiting =
            self.breakpoints.enabled().filter(|own| own.awaits_entry()).flat_map(|own| own.id);
        self.backend.gdb().map_or(Ok(()), |gdb| waiting.try_for_each(|id| gdb.move_to_entry(id)))
    }

    /// Whether cuda-gdb watches the program's CUDA calls, but only until the first launch.
    pub(crate) fn is_watching_setup(&self) -> bool {
        self.backend.agent().is_some()
            && self.run.seeks_failure
            && self.breakpoints.catch_api_errors
    }

    pub(super) fn sync_launch_stops(&mut self) -> Result<()> {
        let mut numbers = self.breakpoints.launch_stops();
        let has_agent = self.backend.agent().is_some();
        numbers
            .extend((self.is_watching_setup() || has_agent && self.awaits_symbols()).then_some(1));
        numbers.extend(self.guard_stop());
        let live = self.backend.live_mut().filter(|live| !live.gdb.is_lost());
        live.map_or(Ok(()), |live| live.stop_before_launches(&numbers))
    }

    /// Why a breakpoint was not hit, if its launch never came.
    pub(super) fn missed_launch(&self, breakpoint: &Breakpoint) -> Option<String> {
        let wait = breakpoint.launch.as_ref().filter(|wait| !wait.was_open)?;
        let log = self.log().ok().flatten();
        let kernels = log
            .iter()
            .flat_map(|log| kernels_at(log, &breakpoint.request.location, &self.known_modules()));
        let last = kernels.map(|kernel| kernel.launches).max();
        let last = last.map(|last| format!(", and the last was number {last}"));
        Some(format!("it waits for launch {}{}", wait.number, last.unwrap_or_default()))
    }

    /// At a stop in host code that the user asked for.
    pub(super) fn mind_running_kernels(&mut self) {
        let is_busy = |log: Log| log.unfinished().next().is_some();
        if !self.run.may_have_lost_fault && self.log().ok().flatten().is_some_and(is_busy) {
            self.run.may_have_lost_fault = true;
            self.warn_once(LOST_FAULT_WARNING.to_owned());
        }
    }

    pub(crate) fn read_logged_sources(&mut self) {
        self.caches.logged_sources =
            self.log().ok().flatten().map(LoggedSources::of).unwrap_or_default();
    }

    pub(super) fn show_logged_sources(&self, id: ThreadId) {
        if !self.caches.logged_sources.is_empty() {
            let thread = self.thread(id).ok();
            let kernel = thread.as_ref().and_then(|thread| Some(&*thread.kernel()?.function.name));
            self.caches.logged_sources.show(kernel, &self.sources);
        }
    }
}
