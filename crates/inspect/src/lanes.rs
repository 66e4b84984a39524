//! One expression across a warp.

use crate::survey::ThreadErrors;
use crate::{Bindings, Expression, Inspector, Viewpoint};
use warpdbg_cuda::WARP_SIZE;
use warpdbg_report::{LaneValue, Lanes, NoValue, Result, Site, WrongState};
use warpdbg_target::Focus;

/// A value is an outlier if it lies this many interquartile ranges outside the quartiles.
const OUTLIER_FENCE: f64 = 3.0;

impl Inspector<'_> {
    /// Reads an expression in each lane of a viewpoint's warp, at that lane's own PC.
    pub fn lanes(&self, at: Viewpoint, expression: &Expression) -> Result<Lanes> {
        let Focus::Gpu(focus) = at.focus else { return Err(WrongState::NoGpuThread.into()) };
        let (machine, choice) = (self.machine()?, self.frame_choice(at)?);
        let (present, focus_pc) = (machine.lanes(focus)?, self.thread(focus)?.lane.pc);
        machine.prefetch(&present.iter().map(|lane| lane.thread).collect::<Vec<_>>());
        let (mut lanes, mut errors) = (Vec::new(), ThreadErrors::default());
        let bindings = Bindings::new(expression);
        let ids = (0..WARP_SIZE).map(|lane| focus.with_lane(lane));
        for id in ids.filter(|id| u64::from(id.rank) < id.grid.threads.volume()) {
            let lane = present.iter().find(|lane| lane.thread == id);
            let thread = lane.map(|lane| self.thread_on(machine, *lane));
            let read = |thread| choice.evaluate(thread, |frame| bindings.read(frame));
            let reading = match thread.as_ref().map(|thread| errors.keep(read(thread))) {
                Some(Some(variable)) => variable.reading,
                Some(None) => NoValue::OutOfScope.into(),
                None => NoValue::Exited.into(),
            };
            lanes.push(LaneValue {
                lane: id.lane(),
                thread: id.thread(),
                line: thread.as_ref().and_then(|thread| thread.frames().next()?.site().line),
                diverged: lane.is_some_and(|lane| lane.pc != focus_pc),
                exited: lane.is_none(),
                outlier: false,
                reading,
            });
        }
        errors.fail_if_in_all()?;
        mark_outliers(&mut lanes);
        let (block, warp) = (focus.block, focus.warp());
        Ok(Lanes { expression: expression.text.clone(), block, warp, lanes })
    }

    /// Returns the line that each lane of the warp in focus stands on.
    pub fn lane_sites(&self) -> Result<Vec<Site>> {
        let lanes = self.machine()?.lanes(self.gpu_focus()?)?;
        Ok(lanes.iter().filter_map(|lane| self.site_at(lane.pc)).collect())
    }
}

fn mark_outliers(lanes: &mut [LaneValue]) {
    let number = |lane: &LaneValue| lane.reading.as_f64();
    let mut sorted: Vec<_> =
        lanes.iter().filter_map(number).filter(|value| value.is_finite()).collect();
    sorted.sort_by(f64::total_cmp);
    let quartile = |which: usize| sorted.get(sorted.len() * which / 4).copied().unwrap_or(0.0);
    let reach = OUTLIER_FENCE * (quartile(3) - quartile(1));
    let usual = quartile(1) - reach..=quartile(3) + reach;
    for lane in lanes {
        lane.outlier =
            number(lane).is_some_and(|value| !value.is_finite() || !usual.contains(&value));
    }
}
