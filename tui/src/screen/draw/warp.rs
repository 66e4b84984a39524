//! The selected variable across the warp.

use super::{rows, titled};
use crate::screen::app::App;
use crate::screen::mouse::Target;
use crate::screen::theme::{DIM, REVERSED};
use ratatui::prelude::*;
use warpdbg_debugger::report::{LaneValue, Scalar, State, sparkline};

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let selected = app.subscription.selected.as_ref().map(ToString::to_string);
    let current =
        app.details.lanes.as_ref().filter(|warp| Some(&warp.expression) == selected.as_ref());
    let (Some(lanes), Some(focus), false) = (current, app.view.thread, app.running) else {
        titled(frame, area, app, None, "Warp", "");
        return;
    };
    let title = format!("Warp {}: {}", lanes.warp, lanes.expression);
    let area = titled(frame, area, app, None, &title, "[ ] change lane");
    let bar = |(lane, bar): (&LaneValue, char)| {
        let style = if lane.diverged || lane.exited { DIM } else { app.theme.tint(Color::Cyan) };
        let style = if lane.outlier { app.theme.alarm() } else { style };
        match lane.lane == focus.lane() {
            true => Span::styled(format!("[{bar}]"), style),
            false if lane.outlier => Span::styled(bar.to_string(), style.patch(REVERSED)),
            false => Span::styled(bar.to_string(), style),
        }
    };
    let mut bars: Line<'_> = lanes.lanes.iter().zip(sparkline(&lanes.lanes)).map(bar).collect();
    let mut left = area.x;
    for (lane, bar) in lanes.lanes.iter().zip(&bars.spans) {
        let cell = Rect { x: left, width: bar.width() as u16, height: 1, ..area };
        app.targets.add(cell.intersection(area), Target::Lane(lane.lane));
        left = cell.right();
    }
    let facts = facts(&lanes.lanes);
    if area.height > 1 {
        return rows(frame, area, vec![bars, Line::raw(facts)]);
    }
    bars.push_span(format!("  {facts}"));
    rows(frame, area, vec![bars]);
}

/// Sums up the lanes in words: the range of their values, and how many are unusual in each way.
fn facts(lanes: &[LaneValue]) -> String {
    let is = |lane: &LaneValue, test: fn(f64) -> bool| lane.reading.as_f64().is_some_and(test);
    let finite = lanes.iter().filter(|lane| is(lane, f64::is_finite));
    let finite = finite.filter_map(|lane| lane.reading.value());
    let order = |a: &&Scalar, b: &&Scalar| a.compare(b).unwrap_or(std::cmp::Ordering::Equal);
    let doubt = if lanes.iter().any(|lane| lane.reading.doubt().is_some()) { "?" } else { "" };
    let mut facts = match finite.clone().min_by(order).zip(finite.max_by(order)) {
        Some((low, high)) if low == high => vec![format!("all {low}{doubt}")],
        Some((low, high)) => vec![format!("min {low}{doubt}  max {high}{doubt}")],
        None => Vec::new(),
    };
    let mut count = |what: &str, test: &dyn Fn(&LaneValue) -> bool| {
        let count = lanes.iter().filter(|lane| test(lane)).count();
        facts.extend((count > 0).then(|| format!("{count} {what}")));
    };
    count("NaN", &|lane| is(lane, f64::is_nan));
    count("inf", &|lane| is(lane, f64::is_infinite));
    count("far off", &|lane| lane.outlier && is(lane, f64::is_finite));
    count("without value", &|lane| lane.reading.value().is_none() && !lane.exited);
    count("exited", &|lane| lane.exited);
    let is_recomputed = lanes.iter().any(|lane| lane.reading.is_recomputed());
    facts.extend(is_recomputed.then(|| State::Recomputed.to_string()));
    facts.join("  ")
}
