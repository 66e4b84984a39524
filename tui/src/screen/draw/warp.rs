//! The selected variable across the warp.

use super::{rows, titled};
use crate::screen::app::App;
use crate::screen::theme::{DIM, REVERSED};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use warpdbg_debugger::report::{LaneValue, Scalar, sparkline};

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let current = app.details.lanes.as_ref().filter(|lanes| {
        app.wants.selected.as_ref().is_some_and(|path| path.as_str() == lanes.expression)
    });
    let (Some(lanes), Some(focus), false) = (current, app.view.thread, app.running) else {
        titled(frame, area, app, None, "Warp", "");
        return;
    };
    let area = titled(
        frame,
        area,
        app,
        None,
        &format!("Warp {}: {}", lanes.warp, lanes.expression),
        "[ ] change lane",
    );
    let bar = |(lane, character): (&LaneValue, char)| {
        let style = if lane.outlier {
            app.theme.alarm()
        } else if lane.diverged || lane.exited {
            DIM
        } else {
            app.theme.tint(ratatui::style::Color::Cyan)
        };
        match lane.lane == focus.lane() {
            true => Span::styled(format!("[{character}]"), style),
            false => Span::styled(
                character.to_string(),
                style.patch(if lane.outlier { REVERSED } else { Style::new() }),
            ),
        }
    };
    let mut bars: Line<'_> = lanes.lanes.iter().zip(sparkline(&lanes.lanes)).map(bar).collect();
    let facts = facts(&lanes.lanes);
    if area.height > 1 {
        return rows(frame, area, vec![bars, Line::raw(facts)]);
    }
    bars.push_span(format!("  {facts}"));
    rows(frame, area, vec![bars]);
}

fn facts(lanes: &[LaneValue]) -> String {
    let values = lanes.iter().filter_map(|lane| lane.reading.value.as_ref());
    let is = |value: &Scalar, test: fn(f64) -> bool| value.as_f64().is_some_and(test);
    let finite = values.clone().filter(|value| is(value, f64::is_finite));
    let order = |a: &&Scalar, b: &&Scalar| a.compare(b).unwrap_or(std::cmp::Ordering::Equal);
    let doubt = if lanes.iter().any(|lane| lane.reading.doubt().is_some()) { "?" } else { "" };
    let mut facts = match finite.clone().min_by(order).zip(finite.max_by(order)) {
        Some((low, high)) if low == high => vec![format!("all {low}{doubt}")],
        Some((low, high)) => vec![format!("min {low}{doubt}  max {high}{doubt}")],
        None => Vec::new(),
    };
    let counts = [
        (values.clone().filter(|value| is(value, f64::is_nan)).count(), "NaN"),
        (values.filter(|value| is(value, f64::is_infinite)).count(), "inf"),
        (
            lanes
                .iter()
                .filter(|lane| {
                    lane.outlier
                        && lane.reading.value.as_ref().is_some_and(|v| is(v, f64::is_finite))
                })
                .count(),
            "far off",
        ),
        (
            lanes.iter().filter(|lane| lane.reading.value.is_none() && !lane.exited).count(),
            "without value",
        ),
        (lanes.iter().filter(|lane| lane.exited).count(), "exited"),
    ];
    facts.extend(
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}")),
    );
    let recomputed = lanes.iter().map(|lane| &lane.reading).find(|found| found.is_recomputed());
    facts.extend(recomputed.map(|found| format!("{} {}", found.glyph(), found.word())));
    facts.join("  ")
}
