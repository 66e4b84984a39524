//! Evaluates one expression in many threads.

use crate::{Bindings, Expression, Frame, Inspector, Thread, Viewpoint};
use warpdbg_report::{Error, Result, Scalar};
use warpdbg_target::{Lane, Machine, Modules, Snapshot, Warp};

const PROGRESS_EVERY: usize = 1 << 14;

/// The lanes of these warps, in order.
pub fn every_lane(machine: &dyn Machine, warps: &[Warp]) -> Result<Vec<Lane>> {
    let mut lanes = Vec::new();
    for warp in warps {
        if warp.valid == warp.active {
            lanes.extend(warp.active_lanes());
        } else {
            lanes.extend(machine.lanes(warp.first.with_lane(warp.valid.trailing_zeros()))?);
        }
    }
    Ok(lanes)
}

/// Picks the frame of any thread that corresponds to the selected one.
pub struct FrameChoice {
    function: String,
    /// How many frames of that function lie further in, as they do in recursion.
    skip: usize,
}

impl FrameChoice {
    /// Failing that frame, a thread answers from its first that knows the names.
    pub fn look<T>(
        &self,
        thread: &Thread<'_>,
        look: impl Fn(&Frame<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut alike = thread.frames().filter(|frame| *frame.source().function == self.function);
        match alike.nth(self.skip).map(|frame| look(&frame)) {
            None | Some(Err(Error::NoSuchVariable { .. })) => {}
            Some(answer) => return answer,
        }
        let answers = thread.frames().map(|frame| look(&frame));
        answers
            .reduce(|best, next| best.or(next))
            .unwrap_or_else(|| Err(Error::no_such("frame", 0)))
    }
}

/// A number, and whether it is in doubt. `None` if the thread has none.
pub(crate) type Sample = Option<(Scalar, bool)>;

impl Inspector<'_> {
    pub fn frame_choice(&self) -> Result<FrameChoice> {
        self.frame_choice_at(self.viewpoint()?)
    }

    pub(crate) fn frame_choice_at(&self, at: Viewpoint) -> Result<FrameChoice> {
        self.in_frame(at, |frame| {
            let function = frame.source().function.to_string();
            let inner = frame.thread.frames().take(at.frame);
            Ok(FrameChoice {
                skip: inner.filter(|inner| *inner.source().function == function).count(),
                function,
            })
        })
    }

    /// Looks at a lane with code but no state. What is known that way costs no reading.
    pub fn without_reading<T>(&self, lane: Lane, look: impl FnOnce(&Thread<'_>) -> T) -> Result<T> {
        let blank = Snapshot::blank(
            lane.thread,
            Modules(self.machine()?.image_at(lane.pc).into_iter().collect()),
        );
        Ok(look(&self.thread_on(&blank, lane)))
    }

    /// The value in every resident thread. A mistake counts only if it is one in all of them.
    pub(crate) fn survey(
        &self,
        expression: &Expression,
        mut visit: impl FnMut(&Lane, Sample),
    ) -> Result<()> {
        let (machine, choice) = (self.machine()?, self.frame_choice()?);
        let lanes = every_lane(machine, &machine.warps(None)?)?;
        let bindings = Bindings::new(expression);
        let sample = |thread: &Thread<'_>| choice.look(thread, |frame| bindings.number(frame));
        let needs_state =
            |lane: &Lane| !matches!(self.without_reading(*lane, sample), Ok(Ok(Some(_))));
        let to_read = if lanes.iter().any(needs_state) { lanes.as_slice() } else { &[] };
        let try_out = |thread: &Thread<'_>| drop(sample(thread));
        self.reading_many(to_read, try_out, |machine| {
            let (mut mistake, mut understood) = (None, false);
            for (done, lane) in lanes.iter().enumerate() {
                self.show_progress(done, lanes.len(), "threads")?;
                let result = sample(&self.thread_on(machine, *lane));
                understood |= result.is_ok();
                visit(lane, result.unwrap_or_else(|error| mistake.replace(error).and(None)));
            }
            mistake.filter(|_| !understood).map_or(Ok(()), Err)
        })
    }

    /// Also the place where long work is cancelled.
    pub fn show_progress(&self, done: usize, all: usize, what: &str) -> Result<()> {
        if done % PROGRESS_EVERY == PROGRESS_EVERY - 1 {
            self.context.progress(format!("{done} of {all} {what}"));
            self.context.interrupt.check()?;
        }
        Ok(())
    }

    /// The same, between the chunks of a bulk read.
    pub fn show_bytes_read(&self, done: u64, all: u64) -> Result<()> {
        if done > 0 {
            self.context.progress(format!("{} of {} MiB", done >> 20, all >> 20));
        }
        self.context.interrupt.check()
    }
}
