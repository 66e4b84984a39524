//! Finds the launch behind a thread in the agent's log, and what a Python framework has said of it.

use crate::Thread;
use std::sync::Arc;
use warpdbg_agent::log::Launch;
use warpdbg_cuda::{LaunchDescription, Space};
use warpdbg_dwarf::Parameter;
use warpdbg_target::Log;

/// Returns the bytes of each argument of a launch, where the log has them.
pub fn logged_arguments<'a>(log: &'a Log, launch: &'a Launch) -> Vec<Option<&'a [u8]>> {
    let layout = log.journal.kernels.get(&launch.kernel).into_iter().flat_map(|it| &it.parameters);
    layout.map(|at| launch.arguments.get(at.offset as usize..)?.get(..at.size as usize)).collect()
}

impl Thread<'_> {
    /// Returns the logged launches that this thread can belong to, oldest first.
    pub fn possible_launches<'l>(&self, log: &'l Log) -> Vec<&'l Launch> {
        let Some(kernel) = self.kernel().map(|code| &code.function) else { return Vec::new() };
        let grid = self.lane.thread.grid;
        let read =
            |it: &Parameter| self.memory(Space::Parameter, it.address, it.size as usize).ok();
        let values = Vec::from_iter(kernel.parameters.iter().map(read));
        // The log has no record of a conditional node's launch, so any in it may only look alike.
        if log.journal.unfinished_hidden_launches().is_some() {
            return Vec::new();
        }
        let has_values = |launch| {
            let mut pairs = logged_arguments(log, launch).into_iter().zip(&values);
            pairs.all(|(logged, value)| logged.zip(value.as_deref()).is_none_or(|(a, b)| a == b))
        };
        let has_grid = |it: &Launch| it.grid == grid.blocks.0 || !self.machine.knows_size_of(grid);
        let alike = log.journal.launches.iter().filter(|it| log.symbol(it) == kernel.symbol);
        let alike = alike.filter(|it| it.block == grid.threads.0 && has_grid(it));
        let mut all = Vec::from_iter(alike.filter(|it| has_values(it)));
        // A wait can return no error though its kernel has faulted, so this only narrows the choice.
        if all.iter().any(|launch| !log.journal.has_finished(launch)) {
            all.retain(|launch| !log.journal.has_finished(launch));
        }
        all
    }

    /// Returns what a framework has said of this thread's launch, if that holds whichever launch it is.
    pub fn launch_description(&self) -> Option<Arc<LaunchDescription>> {
        if let Some(state) = self.machine.interpreter_state() {
            return state.launch().description().cloned();
        }
        let (inspector, grid) = (self.inspector?, self.lane.thread.grid);
        let find = || {
            let log = inspector.log().filter(|log| !log.journal.descriptions.is_empty())?;
            let mut all = self.possible_launches(&log).into_iter().map(|it| log.description(it));
            let first = all.next()??;
            all.all(|other| other.as_ref() == Some(&first)).then_some(first)
        };
        let (cache, key) = (&inspector.caches.descriptions, (grid, self.kernel()?.function.start));
        let known = cache.borrow().get(&key).cloned();
        known.unwrap_or_else(|| {
            let found = find();
            cache.borrow_mut().insert(key, found.clone());
            found
        })
    }
}
