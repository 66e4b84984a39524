//! What opens over the panes: long answers, and arrays.

use super::{notice, overlay, rows, wrapped};
use crate::screen::app::{App, Mode};
use crate::screen::mouse::Target;
use crate::screen::theme::{DIM, REVERSED};
use ratatui::prelude::*;
use warpdbg_debugger::report::{Reading, State, Table, finite_range};

const INDEX_WIDTH: usize = 8;

/// Returns the bottom of `area`, with room for a title and so many lines.
fn bottom_rows(area: Rect, lines: usize) -> Rect {
    let height = (lines + 1).min(area.height.into()) as u16;
    Rect { y: area.bottom() - height, height, ..area }
}

/// Draws scrolled lines in as much of `area` as they need, no further than their last page.
fn scrolled(frame: &mut Frame<'_>, area: Rect, app: &mut App, title: &str, lines: Vec<Line<'_>>) {
    let (Mode::Page { scroll, .. } | Mode::Array { scroll }) = &mut app.mode else { return };
    let room = usize::from(area.height.saturating_sub(1));
    *scroll = lines.len().saturating_sub(room).min(*scroll);
    let first = *scroll;
    let below = lines.len().saturating_sub(first + room);
    let aside = if below > 0 { format!("{below} more ↓") } else { String::new() };
    let area = overlay(frame, bottom_rows(area, lines.len()), app, title, &aside);
    rows(frame, area, lines.into_iter().skip(first).take(room).collect());
}

pub fn page(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let Mode::Page { title, ref text, .. } = app.mode else { return };
    let lines = text.lines().flat_map(|line| wrapped(line, area.width)).map(Line::raw).collect();
    scrolled(frame, area, app, title, lines);
}

pub fn moments(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let Mode::Moments { subject, lines, selected, .. } = &app.mode else { return };
    let parts = lines.iter().enumerate().flat_map(|(index, line)| {
        let (mark, style) =
            if index == *selected { ("▶ ", REVERSED) } else { ("  ", Default::default()) };
        let parts = wrapped(&format!("{mark}{line}"), area.width).into_iter();
        parts.map(move |part| (index, Line::styled(part, style)))
    });
    let (parts, room) = (Vec::from_iter(parts), usize::from(area.height.saturating_sub(1)));
    let skipped = parts.partition_point(|(index, _)| index <= selected).saturating_sub(room);
    let area = overlay(frame, bottom_rows(area, parts.len()), app, &format!("◆ {subject}"), "");
    app.targets.add_rows(area, parts[skipped..].iter().map(|(index, _)| Target::Moment(*index)));
    rows(frame, area, parts.into_iter().skip(skipped).map(|(_, line)| line).collect());
}

pub fn array(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let title = app.subscription.array.as_ref().map(ToString::to_string).unwrap_or_default();
    match &app.details.array {
        Some(Ok(table)) => {
            let lines = heat_map(table, area.width.into(), app);
            let is_recomputed = table.rows.iter().flatten().any(Reading::is_recomputed);
            let title =
                if is_recomputed { format!("{title}  {}", State::Recomputed) } else { title };
            scrolled(frame, area, app, &title, lines);
        }
        other => {
            let problem = other.as_ref().and_then(|result| result.as_ref().err());
            let area = overlay(frame, area, app, &title, "");
            notice(frame, area, problem.map_or("…", String::as_str));
        }
    }
}

fn heat_map(table: &Table, width: usize, app: &App) -> Vec<Line<'static>> {
    let cells = || table.rows.iter().flatten();
    let (low, high) = finite_range(cells().filter_map(Reading::as_f64));
    let cell_width = cells().map(|cell| cell.brief().chars().count()).max().unwrap_or(0) + 1;
    let cell = |cell: &Reading| {
        let style = match cell.as_f64() {
            Some(value) if !value.is_finite() => app.theme.alarm().patch(REVERSED),
            Some(value) if cell.doubt().is_none() => {
                app.theme.heat(if high > low { (value - low) / (high - low) } else { 0.5 })
            }
            _ => DIM,
        };
        Span::styled(format!("{:>cell_width$} ", super::plain(&cell.brief())), style)
    };
    // A row that is too wide goes on over several lines, in pieces of a round size.
    let fitting = (width.saturating_sub(INDEX_WIDTH) / (cell_width + 1)).max(1);
    let (mut lines, mut index) = (Vec::new(), 0);
    for row in &table.rows {
        for part in row.chunks(if row.len() <= fitting { fitting } else { 1 << fitting.ilog2() }) {
            let label = Span::styled(format!("{:>INDEX_WIDTH$}", table.label(index) + " "), DIM);
            lines.push([label].into_iter().chain(part.iter().map(cell)).collect());
            index += part.len();
        }
    }
    lines
}
