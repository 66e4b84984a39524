//! Breakpoints that wait for one launch of their kernel, and the list of launches.
//!
//! The agent stops the program before any kernel's launch with a wanted number, and before the
//! next. Only between the two does cuda-gdb have the breakpoint.

use super::Location;
use super::breakpoints::Breakpoint;
use crate::agent::Log;
use crate::coordinates::ThreadId;
use crate::report::Launches;
use crate::target::gdb::Gdb;
use crate::{Error, Result, Session, Target};
use std::collections::{HashMap, HashSet};
use warpdbg_agent::log::Kernel;
use warpdbg_agent::protocol::STOP_FUNCTION;
use warpdbg_dwarf::names;

pub(crate) const LOST_FAULT_WARNING: &str = "The host was stopped while a kernel may have been running. cuda-gdb can lose a fault that comes then; `explain` on a run without host breakpoints loses none.";

pub(super) struct Wait {
    pub number: u64,
    /// The symbols of the kernels that are in that launch now.
    pub open: HashSet<String>,
    /// Some kernel that it can mean has got so far.
    pub was_open: bool,
}

impl Wait {
    pub fn new(number: u64) -> Self {
        Self { number, open: HashSet::new(), was_open: false }
    }
}

fn is_named(kernel: &Kernel, location: &Location) -> bool {
    matches!(location, Location::Function(name) if names::is_named(&kernel.symbol, name))
}

/// A line or a device function can belong to any kernel.
fn kernels_at<'a>(log: &'a Log, location: &Location) -> Vec<&'a Kernel> {
    let mut all: Vec<_> = log.journal.kernels.values().collect();
    if all.iter().any(|kernel| is_named(kernel, location)) {
        all.retain(|kernel| is_named(kernel, location));
    }
    all
}

impl Session {
    /// The agent's log of the process that is looked at, if there is one.
    pub(crate) fn log(&self) -> Result<Option<Log>> {
        let process = self.gdb.as_ref().and_then(Gdb::pid).or(self.evidence.process);
        match (&self.target, self.agent.as_ref().zip(process)) {
            (Target::Dump(path), _) => Log::open(&Log::path_beside(path)),
            // Outside a child, a launcher's last one is all that there is to show.
            (_, Some((agent, pid))) => {
                let all = agent.processes();
                agent.log(all.last().copied().filter(|_| !all.contains(&pid)).unwrap_or(pid))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn needs_agent(what: &'static str) -> Error {
        Error::no_such(what, "without the agent, which only a program that warpdbg starts can have")
    }

    /// The latest launches, up to `count`.
    pub fn launches(&self, count: usize) -> Result<Launches> {
        let Some(log) = self.log()? else {
            let none = self.agent.as_ref().map(|_| Launches { total: 0, launches: Vec::new() });
            return none.ok_or_else(|| Self::needs_agent("list of launches"));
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

    /// Opens and closes each wait, by the launches that have been made or are about to be.
    pub(super) fn count_launches(&mut self) -> Result<()> {
        let Some(log) = self.log()? else { return Ok(()) };
        let mut warnings = Vec::new();
        for breakpoint in &mut self.breakpoints.all {
            let Some(wait) = &mut breakpoint.launch else { continue };
            let kernels = kernels_at(&log, &breakpoint.request.location);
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
        warnings.into_iter().for_each(|warning| self.warn_once(warning));
        Ok(())
    }

    pub(super) fn sync_launch_stops(&mut self) -> Result<()> {
        let (Some(agent), Some(gdb)) = (&self.agent, &self.gdb) else { return Ok(()) };
        let waits = self.breakpoints.all.iter().filter(|b| b.enabled).flat_map(|b| &b.launch);
        let mut numbers: Vec<_> =
            waits.flat_map(|wait| [wait.number, wait.number.saturating_add(1)]).collect();
        numbers.extend(self.is_watching_setup().then_some(1));
        if !numbers.is_empty() && self.breakpoints.own.before_launch.is_none() {
            self.breakpoints.own.before_launch =
                gdb.insert_breakpoint(&Location::Function(STOP_FUNCTION.into()))?;
        }
        agent.stop_before(&numbers)
    }

    /// Why a breakpoint was not hit, if its launch never came.
    pub(super) fn missed_launch(&self, breakpoint: &Breakpoint) -> Option<String> {
        let wait = breakpoint.launch.as_ref().filter(|wait| !wait.was_open)?;
        let log = self.log().ok().flatten();
        let kernels = log.iter().flat_map(|log| kernels_at(log, &breakpoint.request.location));
        let last = kernels.map(|kernel| kernel.launches).max();
        let last = last.map(|last| format!(", and the last was number {last}"));
        Some(format!("it waits for launch {}{}", wait.number, last.unwrap_or_default()))
    }

    /// At a stop in host code that the user asked for.
    pub(super) fn mind_running_kernels(&mut self) {
        let is_busy = |log: Log| log.journal.launches.iter().any(|l| !log.journal.has_finished(l));
        if !self.evidence.may_have_lost_fault && self.log().ok().flatten().is_some_and(is_busy) {
            self.evidence.may_have_lost_fault = true;
            self.warn_once(LOST_FAULT_WARNING.to_owned());
        }
    }

    /// Kernels that NVRTC has compiled have no file.
    pub(crate) fn read_logged_sources(&mut self) {
        self.logged_sources =
            self.log().ok().flatten().map(|log| log.journal.sources.into()).unwrap_or_default();
    }

    /// Of several texts with one name, a kernel's own is the only one that mentions it.
    pub(super) fn show_logged_sources(&self, thread: ThreadId) {
        if self.logged_sources.is_empty() {
            return;
        }
        let kernel = self
            .thread(thread)
            .ok()
            .and_then(|thread| Some(thread.kernel()?.function.name.to_string()));
        let kernel = kernel.as_deref().map(names::last_word);
        let mentions = |text: &&str| {
            text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| Some(word) == kernel)
        };
        let mut by_name = HashMap::<_, HashSet<_>>::new();
        for source in &self.logged_sources {
            let name = if source.name.is_empty() { "default_program" } else { &source.name };
            by_name.entry(name).or_default().insert(source.text.as_str());
        }
        self.sources.show_only(by_name.into_iter().filter_map(|(name, mut texts)| {
            // A kernel from a cache has not been through NVRTC, and its name may be another's now.
            if texts.len() > 1 || name == "default_program" {
                texts.retain(mentions);
            }
            Some((name.into(), *texts.iter().next().filter(|_| texts.len() == 1)?))
        }));
    }
}
