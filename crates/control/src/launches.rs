//! Breakpoints that wait for one launch of their kernel, and the list of launches.
//!
//! The agent stops the program before any kernel's launch with a wanted number, and before the
//! next. Only between the two does cuda-gdb have the breakpoint. The agent's wait for earlier launches
//! is bounded, so the breakpoint stays out if another launch of the kernel could still hit it.

use crate::Controller;
use crate::breakpoints::{Breakpoint, Breakpoints};
use std::cmp::Ordering;
use std::collections::HashSet;
use warpdbg_agent::log::{Journal, Kernel, Launch};
use warpdbg_agent::protocol::TRACK_LAUNCHES;
use warpdbg_agent::protocol::{AWAIT_LAUNCHES, FIRST_REQUEST, LOADING_STOPS, ONLY_PROCESS};
use warpdbg_cuda::ThreadId;
use warpdbg_report::{Error, Launches, Result};
use warpdbg_source::names;
use warpdbg_target::{Location, Log, LoggedSources, Modules};

const HIDDEN_LAUNCHES_WARNING: &str = "a graph has conditional nodes; the GPU decides which of their kernels run, so those launches are not counted";

/// A breakpoint's wait for the launch with one number.
pub(crate) struct LaunchWait {
    pub number: u64,
    /// The symbols of the kernels that are in that launch now.
    pub open: HashSet<String>,
    /// Some kernel that the breakpoint can be in has come to that launch.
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

/// Returns the logged kernels that a location can be in. A line or a device function can belong to
/// any.
fn kernels_at<'a>(log: &'a Log, location: &Location, known: &Modules) -> Vec<&'a Kernel> {
    let is_kernel = |name| {
        known
            .0
            .iter()
            .flat_map(|image| image.module.functions_named(name))
            .any(|function| function.is_kernel)
    };
    let mut all: Vec<_> = log.journal.kernels.values().collect();
    if all.iter().any(|kernel| is_named(kernel, location))
        || matches!(location, Location::Function(name) if is_kernel(name))
    {
        all.retain(|kernel| is_named(kernel, location));
    }
    all
}

fn find_launch<'a>(journal: &'a Journal, kernel: &Kernel, number: u64) -> Option<&'a Launch> {
    journal
        .launches
        .iter()
        .rfind(|launch| launch.kernel == kernel.number && launch.number == number)
}

/// Returns why a breakpoint could not tell a kernel's latest launch from another, if it could not.
fn rival_of_latest_launch(log: &Log, kernel: &Kernel) -> Option<&'static str> {
    let is_earlier =
        |launch: &Launch| launch.kernel == kernel.number && launch.number < kernel.launches;
    if log.unfinished().any(is_earlier) {
        return Some("an earlier launch of it has not finished, or is in the same graph");
    }
    let hidden = log.journal.unfinished_hidden_launches();
    hidden.map(|_| "a graph's conditional nodes may launch it too")
}

pub(crate) fn needs_agent(what: &'static str) -> Error {
    Error::no_such(what, "without the agent, which only a program that warpdbg starts can have")
}

impl Breakpoint {
    fn awaits_entry(&self) -> bool {
        self.launch.is_some() && matches!(self.request.location, Location::Function(_))
    }
}

impl Breakpoints {
    /// Opens and closes each wait, by the launches that have been made or are about to be. Returns
    /// a warning for each breakpoint that cannot watch its launch.
    fn count_launches(&mut self, log: &Log, known: &Modules) -> Vec<String> {
        let mut warnings = Vec::new();
        for breakpoint in self.iter_mut() {
            let Some(wait) = &mut breakpoint.launch else { continue };
            let kernels = kernels_at(log, &breakpoint.request.location, known);
            let mut open = HashSet::new();
            for kernel in &kernels {
                let launch = find_launch(&log.journal, kernel, wait.number);
                let is_running = launch.is_some_and(|launch| !log.journal.has_finished(launch));
                let obstacle = match kernel.launches.cmp(&wait.number) {
                    Ordering::Equal => rival_of_latest_launch(log, kernel),
                    Ordering::Greater if wait.open.contains(&kernel.symbol) => {
                        Some("the next launch has come before its end")
                    }
                    _ => continue,
                };
                match obstacle {
                    None => drop(open.insert(kernel.symbol.clone())),
                    Some(why) if is_running && breakpoint.enabled => warnings.push(format!(
                        "breakpoint {} does not watch launch {} of {}: {why}",
                        breakpoint.number,
                        wait.number,
                        names::short_name(&kernel.symbol)
                    )),
                    Some(_) => {}
                }
            }
            wait.was_open |= !open.is_empty();
            wait.open = open;
            let is_past = |kernel: &&Kernel| {
                kernel.launches > wait.number && is_named(kernel, &breakpoint.request.location)
            };
            if !wait.was_open && !kernels.is_empty() && kernels.iter().all(is_past) {
                warnings.push(format!(
                    "breakpoint {} cannot stop in launch {}: it is past, or shares a graph with a later one",
                    breakpoint.number, wait.number
                ));
            }
        }
        warnings
    }

    /// Returns the numbers of the launches before which a wait opens or closes.
    fn launch_stops(&self) -> Vec<u64> {
        let waits = self.enabled().flat_map(|breakpoint| &breakpoint.launch);
        let numbers = waits.flat_map(|wait| [wait.number, wait.number.saturating_add(1)]);
        let loads = self.enabled().any(Breakpoint::awaits_entry).then_some(LOADING_STOPS);
        numbers.filter(|&number| number < FIRST_REQUEST).chain(loads).collect()
    }
}

impl Controller {
    /// Returns the latest launches, up to `count`.
    pub fn launches(&self, count: usize) -> Result<Launches> {
        let Some(log) = self.target().log()? else {
            let none =
                self.target().logs_launches().then(|| Launches { total: 0, launches: Vec::new() });
            return none.ok_or_else(|| needs_agent("list of launches"));
        };
        self.warn_of_hidden_launches(&log);
        let all = &log.journal.launches;
        let kernels = log.journal.kernels.values();
        let total = kernels.fold(0, |sum, kernel| kernel.launches.saturating_add(sum));
        let latest = all.iter().skip(all.len().saturating_sub(count));
        Ok(Launches { total, launches: latest.map(|launch| log.describe(launch)).collect() })
    }

    /// At the agent's stop before a launch, gets all breakpoints ready for it.
    pub(crate) fn prepare_launch(&mut self) -> Result<()> {
        self.observer.clone().before_launch(self)?;
        self.count_launches()?;
        self.sync_breakpoints()?;
        // The kernel is loaded by now, so its breakpoints are no longer pending.
        let waiting = self.breakpoints.enabled().filter(|breakpoint| breakpoint.awaits_entry());
        for id in waiting.filter_map(|breakpoint| self.inferior.sites.id(breakpoint.number)) {
            self.program()?.move_to_entry(id)?;
        }
        self.install_guards()?;
        self.sync_launch_stops()
    }

    pub(crate) fn count_launches(&mut self) -> Result<()> {
        let Some(log) = self.target().log()? else { return Ok(()) };
        let known = self.known_modules();
        if self.breakpoints.enabled().any(|breakpoint| breakpoint.launch.is_some()) {
            self.warn_of_hidden_launches(&log);
        }
        let warnings = self.breakpoints.count_launches(&log, &known);
        warnings.into_iter().for_each(|warning| self.context.warn_once(warning));
        Ok(())
    }

    /// Warns if kernels on other streams may pass a trace unseen, while cuda-gdb takes it out to
    /// step one instruction.
    pub(crate) fn warn_of_untraced_streams(&self) {
        let Some(log) = self.inspect().log() else { return };
        let streams: HashSet<_> =
            log.unfinished().map(|launch| (launch.context, launch.stream)).collect();
        if streams.len() > 1 {
            self.context.warn_once("the trace on this line is out for one instruction, so a kernel that starts on another stream meanwhile is not traced".to_owned());
        }
    }

    fn warn_of_hidden_launches(&self, log: &Log) {
        if log.journal.hidden_launches.is_some() {
            self.context.warn_once(HIDDEN_LAUNCHES_WARNING.to_owned());
        }
    }

    /// Returns whether cuda-gdb watches the program's CUDA calls, but only until the first launch.
    pub fn is_watching_setup(&self) -> bool {
        self.target().agent().is_some()
            && self.inferior.run.seeks_failure
            && self.breakpoints.catch_api_errors
    }

    pub(crate) fn sync_launch_stops(&self) -> Result<()> {
        let mut numbers = self.breakpoints.launch_stops();
        if let Some(simulator) = self.target().simulator() {
            simulator.stop_before_launches(numbers);
            return Ok(());
        }
        let has_agent = self.target().agent().is_some();
        numbers
            .extend((self.is_watching_setup() || has_agent && self.awaits_symbols()).then_some(1));
        numbers.extend(self.guard_stop());
        let mut requests = Vec::from_iter(
            self.inferior.run.followed_child.map(|pid| ONLY_PROCESS | u64::from(pid)),
        );
        // A run that only looks for a failure never waits for the GPU, so it is spared the events.
        if has_agent && (!self.inferior.run.seeks_failure || self.breakpoints.has_enabled()) {
            requests.push(TRACK_LAUNCHES);
            requests.extend(self.can_stop_on_host().then_some(AWAIT_LAUNCHES));
        }
        let program = self.target().program().filter(|program| !program.is_lost());
        program.map_or(Ok(()), |program| program.stop_before_launches(&numbers, &requests))
    }

    /// Returns why a breakpoint was not hit, if its launch never came.
    pub(crate) fn missed_launch(&self, breakpoint: &Breakpoint) -> Option<String> {
        let wait = breakpoint.launch.as_ref().filter(|wait| !wait.was_open)?;
        let log = self.inspect().log();
        let kernels = log
            .iter()
            .flat_map(|log| kernels_at(log, &breakpoint.request.location, &self.known_modules()));
        let last = kernels.map(|kernel| kernel.launches).max();
        let last = last.map(|last| format!(", and the last was number {last}"));
        // A launch that came and could not be watched has had a warning of its own.
        Some(format!("it waits for launch {}{}", wait.number, last.unwrap_or_default()))
    }

    pub fn read_logged_sources(&mut self) {
        self.logged_sources =
            self.inspect().log().map(|log| LoggedSources::of(&log)).unwrap_or_default();
    }

    pub(crate) fn show_logged_sources(&self, id: ThreadId) {
        if !self.logged_sources.is_empty() {
            let thread = self.inspect().thread(id).ok();
            let kernel = thread.as_ref().and_then(|thread| Some(&*thread.kernel()?.function.name));
            self.logged_sources.show(kernel, &self.context.sources);
        }
    }
}
