//! Evaluates one expression in many threads.

use crate::{Bindings, Expression, Frame, Inspector, Thread, Viewpoint};
use tracing::debug;
use warpdbg_report::{Error, Result, Scalar};
use warpdbg_target::{Lane, Machine, Modules, Snapshot, Warp};

const PROGRESS_EVERY: usize = 1 << 14;

/// Returns the lanes of these warps, in order.
pub fn every_lane(machine: &dyn Machine, warps: &[Warp]) -> Result<Vec<Lane>> {
    // A full GPU has hundreds of thousands, so growing by doubling would waste tens of megabytes.
    let count = warps.iter().map(|warp| warp.valid.count_ones() as usize).sum();
    let mut lanes = Vec::with_capacity(count);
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
    /// Evaluates in a thread's matching frame or, failing that, in its first that knows the names.
    pub fn evaluate<T>(
        &self,
        thread: &Thread<'_>,
        read: impl Fn(&Frame<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut alike = thread.frames().filter(|frame| *frame.source().function == self.function);
        match alike.nth(self.skip).map(|frame| read(&frame)) {
            None | Some(Err(Error::NoSuchVariable { .. })) => {}
            Some(answer) => return answer,
        }
        let first_answer = thread.frames().map(|frame| read(&frame)).reduce(Result::or);
        first_answer.unwrap_or_else(|| Err(Error::no_such("frame", 0)))
    }
}

/// A thread's number and whether it is in doubt, or `None` if the thread has no value.
pub(crate) type MaybeNumber = Option<(Scalar, bool)>;

/// The errors of one expression in many threads. They count only if every thread has one.
#[derive(Default)]
pub(crate) struct ThreadErrors {
    last: Option<Error>,
    has_succeeded: bool,
}

impl ThreadErrors {
    pub fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        self.has_succeeded |= result.is_ok();
        result.map_err(|error| self.last = Some(error)).ok()
    }

    pub fn fail_if_in_all(self) -> Result<()> {
        self.last.iter().for_each(|error| debug!(%error, "some threads have no value"));
        self.last.filter(|_| !self.has_succeeded).map_or(Ok(()), Err)
    }
}

impl Inspector<'_> {
    /// Returns what picks, in any thread, the frame that corresponds to this one.
    pub fn frame_choice(&self, at: Viewpoint) -> Result<FrameChoice> {
        self.in_frame(at, |frame| {
            let function = frame.source().function.to_string();
            let inner = frame.thread.frames().take(at.frame);
            let skip = inner.filter(|inner| *inner.source().function == function).count();
            Ok(FrameChoice { function, skip })
        })
    }

    /// Looks at a lane as a thread that has code but no state, which costs no read of the target.
    pub fn without_reading<T>(&self, lane: Lane, look: impl FnOnce(&Thread<'_>) -> T) -> Result<T> {
        let modules = Modules(self.machine()?.image_at(lane.pc).into_iter().collect());
        let blank = Snapshot::blank(lane.thread, modules);
        Ok(look(&self.thread_on(&blank, lane)))
    }

    /// Visits the value of an expression in every resident thread.
    ///
    /// An error in one thread, such as a name that is not in scope on its line, only leaves that
    /// thread without a value. The survey fails if the expression is an error in all of them.
    pub(crate) fn survey(
        &self,
        expression: &Expression,
        mut visit: impl FnMut(&Lane, MaybeNumber),
    ) -> Result<()> {
        let (machine, choice) = (self.machine()?, self.frame_choice(self.viewpoint()?)?);
        let lanes = every_lane(machine, &machine.warps(None)?)?;
        let bindings = Bindings::new(expression);
        let sample = |thread: &Thread<'_>| choice.evaluate(thread, |frame| bindings.number(frame));
        let needs_state =
            |lane: &Lane| !matches!(self.without_reading(*lane, sample), Ok(Ok(Some(_))));
        let to_read = if lanes.iter().any(needs_state) { lanes.as_slice() } else { &[] };
        let try_out = |thread: &Thread<'_>| drop(sample(thread));
        self.reading_many(to_read, try_out, |machine| {
            let mut errors = ThreadErrors::default();
            for (done, lane) in lanes.iter().enumerate() {
                self.show_progress(done, lanes.len(), "threads")?;
                visit(lane, errors.keep(sample(&self.thread_on(machine, *lane))).flatten());
            }
            errors.fail_if_in_all()
        })
    }

    /// Reports the progress of a long loop now and then, and fails if the user has cancelled it.
    pub fn show_progress(&self, done: usize, all: usize, what: &str) -> Result<()> {
        if done % PROGRESS_EVERY == PROGRESS_EVERY - 1 {
            self.context.progress(format!("{done} of {all} {what}"));
            self.context.interrupt.check()?;
        }
        Ok(())
    }

    /// Reports the progress of a bulk read, and fails if the user has cancelled it.
    pub fn show_bytes_read(&self, done: u64, all: u64) -> Result<()> {
        if done > 0 {
            self.context.progress(format!("{} of {} MiB", done >> 20, all >> 20));
        }
        self.context.interrupt.check()
    }
}
