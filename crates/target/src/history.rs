//! The earlier stops of a live run, or the steps of a recording.

use crate::{Focus, Modules, Snapshot};
use std::collections::VecDeque;
use warpdbg_cuda::ThreadId;
use warpdbg_report::StopReason;

/// When the earlier stops of a live run take more than this, the oldest go.
const MAX_BYTES: usize = 64 << 20;
/// How far back to look for a dead variable's last value.
const SEEN_STOPS: usize = 64;

/// How much of a warp a snapshot holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// The thread in focus, and where the other lanes stand. It takes a few milliseconds.
    Thread,
    /// All lanes, all shared memory, and global memory near the pointers in scope.
    Warp,
}

/// Snapshots of earlier stops, and which of them is shown in place of the present.
#[derive(Default)]
pub struct History {
    steps: VecDeque<Snapshot>,
    bytes: usize,
    /// The step that is shown in place of the live program.
    cursor: Option<usize>,
    /// The live stop, as far as it has been captured.
    present: Option<(Snapshot, Depth)>,
    /// The focus to go back to, on returning to the live stop.
    present_stop: Option<(Focus, StopReason)>,
    /// The live stop was reached by one step, and not by running freely.
    pub present_was_stepped: bool,
    /// The steps come from a file, and have no present.
    pub is_recording: bool,
    /// The first step of the current run. Thread numbers repeat from run to run.
    run_start: usize,
}

impl History {
    pub fn of_recording(steps: Vec<Snapshot>) -> Self {
        Self { steps: steps.into(), cursor: Some(0), is_recording: true, ..Self::default() }
    }

    pub fn shown(&self) -> Option<&Snapshot> {
        self.steps.get(self.cursor?)
    }

    /// Returns the stops before the one shown, latest first. Without `across_jumps`, only as far as
    /// an unbroken row of steps leads back.
    pub fn earlier(&self, across_jumps: bool) -> impl Iterator<Item = &Snapshot> {
        let mut linked = self.shown().map_or(self.present_was_stepped, |shown| shown.saved.stepped);
        let end = self.index();
        let before =
            self.steps.range(if end >= self.run_start { self.run_start } else { 0 }..end).rev();
        before.take(SEEN_STOPS).take_while(move |step| {
            std::mem::replace(&mut linked, step.saved.stepped) || across_jumps
        })
    }

    pub fn steps(&self) -> &VecDeque<Snapshot> {
        &self.steps
    }

    pub fn before_shown(&self) -> Option<&Snapshot> {
        self.steps.get(self.cursor?.checked_sub(1)?)
    }

    /// Returns the index of the stop that is shown. The live stop comes after the last step.
    pub fn index(&self) -> usize {
        self.cursor.unwrap_or(self.steps.len())
    }

    /// Returns the step that is shown, counted from 1, and how many there are.
    pub fn position(&self) -> Option<(usize, usize)> {
        Some((self.cursor? + 1, self.stop_count()))
    }

    /// Returns how many stops there are, with the live one if that has been left for an earlier one.
    pub fn stop_count(&self) -> usize {
        self.steps.len() + usize::from(self.present_stop.is_some())
    }

    /// Shows a step, or with `None` the live stop. Returns what was shown before.
    pub fn show(&mut self, index: Option<usize>) -> Option<usize> {
        std::mem::replace(&mut self.cursor, index)
    }

    /// Keeps `stop` to come back to, if the live stop is shown. Returns [`Self::index`].
    pub fn leave_present(&mut self, stop: Option<(Focus, StopReason)>) -> usize {
        if self.cursor.is_none() {
            self.present_stop = stop;
        }
        self.index()
    }

    pub fn present_stop(&self) -> Option<(Focus, StopReason)> {
        self.present_stop
    }

    /// Returns the live stop, if it has been captured.
    pub fn present(&self) -> Option<&Snapshot> {
        self.present.as_ref().map(|(snapshot, _)| snapshot)
    }

    /// Returns whether the live stop has been captured for this thread, to at least this depth.
    pub fn has_present(&self, focus: ThreadId, depth: Depth) -> bool {
        self.present
            .as_ref()
            .is_some_and(|(snapshot, held)| *held >= depth && snapshot.saved.focus == focus)
    }

    pub fn set_present(&mut self, snapshot: Snapshot, depth: Depth) {
        self.present = Some((snapshot, depth));
    }

    pub fn modules(&self) -> Modules {
        self.steps.back().map(|last| last.modules.clone()).unwrap_or_default()
    }

    pub fn begin_run(&mut self) {
        self.run_start = self.steps.len();
    }

    pub fn forget_present(&mut self) {
        self.present = None;
    }

    pub fn return_to_present(&mut self) {
        (self.cursor, self.present_stop) = (None, None);
    }

    /// Makes the live stop the last step.
    pub fn keep_present(&mut self) {
        let Some((snapshot, _)) = self.present.take() else { return };
        self.bytes += snapshot.size();
        self.steps.push_back(snapshot);
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.steps.pop_front()
        {
            self.bytes -= oldest.size();
            self.run_start = self.run_start.saturating_sub(1);
        }
    }
}
