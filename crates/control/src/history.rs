//! Keeps each stop as a snapshot, and looks back through those.

use crate::Controller;
use crate::snapshots::snapshot;
use warpdbg_inspect::{Expression, Thread};
use warpdbg_report::{Change, Result};
use warpdbg_target::{Depth, Machine};

impl Controller {
    /// Makes sure that history holds the live stop, if a GPU thread is in focus.
    pub(crate) fn capture_present(&mut self, depth: Depth) -> Result<()> {
        let inspector = self.inspect();
        let process = inspector.process().ok().filter(|_| self.target().interpreter().is_none());
        let (Some(process), Ok(focus)) = (process, inspector.gpu_focus()) else { return Ok(()) };
        if !inspector.history.has_present(focus, depth) {
            let taken = snapshot(process, focus, depth, inspector.history.present_was_stepped)?;
            self.inferior.history.set_present(taken, depth);
        }
        Ok(())
    }

    /// Adds the live stop to history, just before the program moves on.
    pub(crate) fn remember_stop(&mut self) {
        if let (Some(cpu), Ok(focus)) = (self.target().interpreter(), self.inspect().gpu_focus()) {
            cpu.note_stop(focus);
        }
        // History is a convenience, and no reason to refuse to move.
        self.capture_present(if self.context.options.full_history {
            Depth::Warp
        } else {
            Depth::Thread
        })
        .ok();
        self.inferior.history.keep_present();
    }

    /// Uses a moment in which the user asks for nothing: captures the whole warp, and gets
    /// the process ready for a step.
    pub fn idle(&mut self) {
        self.capture_present(Depth::Warp).ok();
        if let (Ok(process), Ok(thread)) = (
            self.inspect().process(),
            self.inspect().gpu_focus().and_then(|id| self.inspect().thread(id)),
        ) && let Some(native) = process.line_stepper()
            && let Some(code) = thread.call(0).and_then(|call| call.code.as_ref())
        {
            native.prepare(thread.lane.thread, code.function.start);
        }
    }

    /// Returns each change of an expression's value or state in the thread in focus, up to the stop
    /// that is shown.
    pub fn changes(&self, expression: &Expression) -> Result<Vec<Change>> {
        let (id, end) = (self.inspect().gpu_focus()?, self.inferior.history.index());
        let (choice, mut changes, mut mistake) =
            (self.inspect().frame_choice(self.inspect().viewpoint()?)?, Vec::<Change>::new(), None);
        let mut stop = 0;
        let mut look = |machine: &dyn Machine| {
            stop += 1;
            let Ok(Some(lane)) = machine.lane(id) else { return };
            let thread: Thread<'_> = self.inspect().thread_on(machine, lane);
            match choice
                .evaluate(&thread, |frame| Ok((frame.site().line, frame.read(expression)?.reading)))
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
        self.inferior.history.steps().range(..end).for_each(|step| look(step));
        if let Some(cpu) = self.target().interpreter() {
            cpu.visit(&Vec::from_iter(cpu.stops().iter().map(|(time, _)| *time)), &mut || {
                look(cpu)
            });
        }
        look(self.inspect().machine()?);
        mistake.filter(|_| changes.is_empty()).map_or(Ok(changes), Err)
    }
}
