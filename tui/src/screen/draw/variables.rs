//! The tree of variables.

use super::{folded, notice, plain, rows, scroll_to, titled, window};
use crate::screen::app::{App, Pane};
use crate::screen::mouse::Target;
use crate::screen::theme::{BOLD, DIM, FORMER, REVERSED};
use crate::screen::tree::Row;
use ratatui::prelude::*;
use warpdbg_debugger::report::Reading;

const MAX_NAME_WIDTH: usize = 22;
/// The usual width of a state's word. Only `recomputed` is longer.
const STATE_WIDTH: usize = 7;
/// The widest column of values. A longer value pushes only its own place aside.
const MAX_VALUE_WIDTH: usize = 16;

fn label(row: &Row) -> String {
    let handle = match row.open {
        Some(true) => '▾',
        Some(false) => '▸',
        None => ' ',
    };
    let depth = row.key.names.len() - 1;
    let watched = if row.key.is_watch && depth == 0 { "»" } else { "" };
    format!("{}{handle} {watched}{}", "  ".repeat(depth), plain(&row.handle.variable().name))
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let all = &app.tree.rows;
    let shown =
        window(all.len(), app.selected_row, Rect { height: area.height.saturating_sub(1), ..area });
    let hidden = match (shown.start, all.len() - shown.end) {
        (0, 0) => String::new(),
        (0, below) => format!("{below} more ↓"),
        (above, below) => format!("{above} ↑ {below} ↓"),
    };
    let area = titled(frame, area, app, Some(Pane::Variables), "Variables", &hidden);
    if app.running {
        return notice(frame, area, "…");
    }
    let name = all.iter().map(|row| label(row).chars().count()).max().unwrap_or(0);
    let readings = || all.iter().map(Row::reading);
    let state =
        readings().map(|reading| reading.state().word().len()).fold(STATE_WIDTH, usize::max);
    let placed = readings().filter(|reading| reading.location().is_some());
    let widths = placed.map(|reading| reading.summary().chars().count());
    let value = widths.filter(|&width| width <= MAX_VALUE_WIDTH).max().unwrap_or(0);
    let columns = Columns { state, name: name.min(MAX_NAME_WIDTH), value };
    let (mut lines, mut wanted) = (Vec::new(), 0);
    let mut spare = usize::from(area.height).saturating_sub(shown.len());
    for index in shown {
        let is_selected = index == app.selected_row;
        let (mut line, place) = line(app, &all[index], columns, is_selected);
        // A place matters least, so only the selected row takes another line for it.
        if is_selected || line.width() + place.width() <= area.width.into() {
            line.push_span(place);
        }
        let parts = folded(line.clone(), area.width, state + 7);
        // Only the selected row may push others out of the pane.
        if is_selected || parts.len() - 1 <= spare {
            spare = spare.saturating_sub(parts.len() - 1);
            lines.extend(parts.into_iter().map(|part| (index, part)));
        } else {
            lines.push((index, line));
        }
        wanted = if is_selected { lines.len() } else { wanted };
    }
    lines.drain(..scroll_to(wanted, area));
    let (indices, mut lines): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
    app.targets.add_rows(area, indices.into_iter().map(Target::Variable));
    let ending = app.ending.as_ref().filter(|_| app.view.place.is_none()).map(|ending| {
        match all.is_empty() {
            true => ending.clone(),
            false => {
                format!("{ending} These are the kernel's arguments, with what it has left in them.")
            }
        }
    });
    let note = app
        .view
        .note
        .iter()
        .chain(&ending)
        .flat_map(|note| super::wrapped(&plain(note), area.width));
    lines.extend(note.map(|part| Line::styled(part, DIM)));
    rows(frame, area, lines);
}

#[derive(Clone, Copy)]
struct Columns {
    state: usize,
    name: usize,
    value: usize,
}

/// Returns a variable's row, and the place of its value, which can follow that.
fn line(
    app: &App,
    row: &Row,
    columns: Columns,
    is_selected: bool,
) -> (Line<'static>, Span<'static>) {
    let Columns { state: state_width, name: name_width, value: value_width } = columns;
    let (reading, state) = (row.reading(), row.reading().state());
    let selection = if app.pane == Pane::Variables { REVERSED } else { BOLD };
    let name_style = if is_selected { selection } else { Style::new() };
    let state_text = format!("{} {:<state_width$} ", state.glyph(), state.word());
    let mut spans = vec![
        Span::styled(state_text, app.theme.state(state)),
        Span::styled(format!("{:<name_width$}", label(row)), name_style),
        Span::styled(if row.changed { " *" } else { "  " }, app.theme.accent()),
    ];
    if let Reading::Missing { why, last, .. } = reading {
        spans.push(Span::raw(why.to_string()));
        spans.extend(last.iter().map(|last| Span::styled(format!("; {last}"), FORMER)));
        return (Line::from(spans), Span::default());
    }
    let style = if row.changed { app.theme.accent() } else { BOLD };
    let style = if reading.doubt().is_some() { DIM } else { style };
    // Two spill slots read as `local[R1+0x28,0x2c]`.
    let place = reading.location().map(|place| place.to_string().replace("],local[R1+", ","));
    let doubt = reading.doubt().map(|doubt| format!("{doubt}  ")).unwrap_or_default();
    spans.push(Span::styled(format!("{:<value_width$}", plain(&reading.summary())), style));
    spans.push(Span::styled(format!("  {doubt}"), DIM));
    (Line::from(spans), Span::styled(place.unwrap_or_default(), DIM))
}
