//! The earlier stops of a live run, or the steps of a recording.

use super::capture::{Depth, capture};
use crate::coordinates::ThreadId;
use crate::inspect::Thread;
use crate::inspect::expression::Expression;
use crate::report::{Change, StopReason};
use crate::target::snapshot::Snapshot;
use crate::target::{Machine, Modules};
use crate::{Focus, Result, Session};
use std::collections::VecDeque;

/// When the earlier stops of a live run take more than this, the oldest go.
const MAX_BYTES: usize = 64 << 20;
/// How far back to look for a dead variable's last value.
const SEEN_STOPS: usize = 64;

#[derive(Default)]
pub(crate) struct History {
    steps: VecDeque<Snapshot>,
    bytes: usize,
    /// The step that is shown in place of the live program.
    cursor: Option<usize>,
    /// The live stop, as far as it has been captured.
    present: Option<(Snapshot, Depth)>,
    /// The focus to go back to, on returning to the live stop.
    present_stop: Option<(Focus, StopReason)>,
    present_was_stepped: bool,
    /// The first step of the current run. Thread numbers repeat from run to run.
    run_start: usize,
}

impl History {
    pub fn of_recording(steps: Vec<Snapshot>) -> Self {
        Self { steps: steps.into(), cursor: Some(0), ..Self::default() }
    }

    pub fn shown(&self) -> Option<&Snapshot> {
        self.steps.get(self.cursor?)
    }

    /// The stops before the one shown, latest first. Without `across_jumps`, only as far as an
    /// unbroken row of steps leads back.
    pub fn earlier(&self, across_jumps: bool) -> impl Iterator<Item = &Snapshot> {
        let mut linked = self.shown().map_or(self.present_was_stepped, |shown| shown.saved.stepped);
        let end = self.index();
        let before =
            self.steps.range(if end >= self.run_start { self.run_start } else { 0 }..end).rev();
        before.take(SEEN_STOPS).take_while(move |step| {
            std::mem::replace(&mut linked, step.saved.stepped) || across_jumps
        })
    }

    pub(super) fn steps(&self) -> &VecDeque<Snapshot> {
        &self.steps
    }

    pub(super) fn before_shown(&self) -> Option<&Snapshot> {
        self.steps.get(self.cursor?.checked_sub(1)?)
    }

    /// The index of what is shown. The live stop comes after the last step.
    fn index(&self) -> usize {
        self.cursor.unwrap_or(self.steps.len())
    }

    /// The step that is shown, counted from 1, and how many there are.
    pub(super) fn position(&self) -> Option<(usize, usize)> {
        let live = usize::from(self.present_stop.is_some());
        Some((self.cursor? + 1, self.steps.len() + live))
    }

    /// `None` is the live stop. Gives what was shown before.
    pub(super) fn show(&mut self, index: Option<usize>) -> Option<usize> {
        std::mem::replace(&mut self.cursor, index)
    }

    /// Keeps `stop` to come back to, if the live stop is shown. Gives the index of what is shown.
    pub(super) fn leave_present(&mut self, stop: Option<(Focus, StopReason)>) -> usize {
        if self.cursor.is_none() {
            self.present_stop = stop;
        }
        self.index()
    }

    pub(super) fn present_stop(&self) -> Option<(Focus, StopReason)> {
        self.present_stop
    }

    /// The live stop, if it has been captured.
    pub(super) fn present(&self) -> Option<&Snapshot> {
        self.present.as_ref().map(|(snapshot, _)| snapshot)
    }

    fn capture_present(
        &mut self,
        machine: &dyn Machine,
        focus: ThreadId,
        depth: Depth,
    ) -> Result<()> {
        let enough =
            |(snapshot, had): &(Snapshot, Depth)| *had >= depth && snapshot.saved.focus == focus;
        if !self.present.as_ref().is_some_and(enough) {
            self.present = Some((capture(machine, focus, depth, self.present_was_stepped)?, depth));
        }
        Ok(())
    }

    pub(super) fn begin_move(&mut self, is_step: bool) {
        self.present_was_stepped = is_step;
    }

    pub(super) fn modules(&self) -> Modules {
        self.steps.back().map(|last| last.modules.clone()).unwrap_or_default()
    }

    pub(super) fn begin_run(&mut self) {
        self.run_start = self.steps.len();
    }

    pub(super) fn forget_present(&mut self) {
        self.present = None;
    }

    pub(super) fn return_to_present(&mut self) {
        (self.cursor, self.present_stop) = (None, None);
    }

    /// Makes the live stop the last step.
    fn keep_present(&mut self) {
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

impl Session {
    /// Makes sure that history holds the live stop, if a GPU thread is in focus.
    pub(super) fn capture_present(&mut self, depth: Depth) -> Result<()> {
        let process = self
            .backend
            .process()
            .filter(|_| self.process().is_ok() && self.backend.cpu().is_none());
        let (Some(process), Ok(focus)) = (process, self.gpu_focus()) else { return Ok(()) };
        self.history.capture_present(process, focus, depth)
    }

    /// Adds the live stop to history, just before the program moves on.
    pub(super) fn remember(&mut self) {
        if let (Some(cpu), Ok(focus)) = (self.backend.cpu(), self.gpu_focus()) {
            cpu.note_stop(focus);
        }
        // History is a convenience, and no reason to refuse to move.
        self.capture_present(if self.options.full_history { Depth::Warp } else { Depth::Thread })
            .ok();
        self.history.keep_present();
    }

    /// Uses a moment in which the user asks for nothing: captures the whole warp, and gets
    /// the process ready for a step.
    pub fn idle(&mut self) {
        self.capture_present(Depth::Warp).ok();
        if let (Ok(process), Ok(thread)) =
            (self.process(), self.gpu_focus().and_then(|id| self.thread(id)))
            && let Some(native) = process.line_stepper()
            && let Some(code) = thread.call(0).and_then(|call| call.code.as_ref())
        {
            native.prepare(thread.lane.thread, code.function.start);
        }
    }

    /// The step that is shown, counted from 1, and how many there are. `None` at the live stop.
    pub fn history_position(&self) -> Option<(usize, usize)> {
        self.history.position()
    }

    /// Each change of an expression's value or state, in the thread in focus, up to now.
    pub fn changes(&self, expression: &Expression) -> Result<Vec<Change>> {
        let (id, end) = (self.gpu_focus()?, self.history.index());
        let (choice, mut changes, mut mistake) = (self.frame_choice()?, Vec::<Change>::new(), None);
        let mut stop = 0;
        let mut look = |machine: &dyn Machine| {
            stop += 1;
            let Ok(Some(lane)) = machine.lane(id) else { return };
            let thread: Thread<'_> = self.thread_on(machine, lane);
            match choice
                .look(&thread, |frame| Ok((frame.site().line, frame.read(expression)?.reading)))
            {
                Ok((line, reading)) => {
                    let same = |last: &Change| last.reading.looks_like(&reading);
                    if !changes.last().is_some_and(same) {
                        changes.push(Change { stop, line, reading });
                    }
                }
                Err(error) => mistake = Some(error),
            }
        };
        self.history.steps.range(..end).for_each(|step| look(step));
        if let Some(cpu) = self.backend.cpu() {
            cpu.at_each_stop(|| look(cpu));
        }
        look(self.machine()?);
        mistake.filter(|_| changes.is_empty()).map_or(Ok(changes), Err)
    }
}
