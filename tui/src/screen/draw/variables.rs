//! The tree of variables.

use super::{folded, notice, plain, rows, scroll_to, titled, window};
use crate::screen::app::{App, Pane};
use crate::screen::theme::{BOLD, DIM, FORMER, REVERSED};
use crate::screen::tree::Row;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

const MAX_NAME_WIDTH: usize = 22;
/// Only `recomputed` is longer.
const STATE_WIDTH: usize = 7;
/// A longer value pushes only its own place aside.
const MAX_VALUE_WIDTH: usize = 16;

fn label(row: &Row) -> String {
    let handle = match row.open {
        Some(true) => '▾',
        Some(false) => '▸',
        None => ' ',
    };
    let watched = if row.is_watch && row.depth == 0 { "»" } else { "" };
    format!("{}{handle} {watched}{}", "  ".repeat(row.depth), plain(&row.name))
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
    let width =
        all.iter().map(|row| label(row).chars().count()).max().unwrap_or(0).min(MAX_NAME_WIDTH);
    let state_width = all.iter().map(|row| row.reading.word().len()).fold(STATE_WIDTH, usize::max);
    let placed = all.iter().filter(|row| row.reading.location().is_some());
    let widths = placed.map(|row| row.reading.summary().chars().count());
    let columns = Columns {
        state: state_width,
        name: width,
        value: widths.filter(|&own| own <= MAX_VALUE_WIDTH).max().unwrap_or(0),
    };
    let (mut lines, mut wanted) = (Vec::new(), 0);
    let mut spare = usize::from(area.height).saturating_sub(shown.len());
    for index in shown {
        let is_selected = index == app.selected_row;
        let line = line(app, &all[index], columns, is_selected);
        let parts = folded(line.clone(), area.width, state_width + 7);
        // Only the selected row may push others out of the pane.
        if is_selected || parts.len() - 1 <= spare {
            spare = spare.saturating_sub(parts.len() - 1);
            lines.extend(parts);
        } else {
            lines.push(line);
        }
        wanted = if is_selected { lines.len() } else { wanted };
    }
    lines.drain(..scroll_to(wanted, area));
    let note = app.view.note.iter().flat_map(|note| super::wrapped(&plain(note), area.width));
    lines.extend(note.map(|part| Line::styled(part, DIM)));
    rows(frame, area, lines);
}

#[derive(Clone, Copy)]
struct Columns {
    state: usize,
    name: usize,
    value: usize,
}

fn line(app: &App, row: &Row, columns: Columns, is_selected: bool) -> Line<'static> {
    let Columns { state: state_width, name: name_width, value: value_width } = columns;
    let reading = &row.reading;
    let selection = if app.pane == Pane::Variables { REVERSED } else { BOLD };
    let mut spans = vec![
        Span::styled(
            format!("{} {:<state_width$} ", reading.glyph(), reading.word()),
            app.theme.state(reading),
        ),
        Span::styled(
            format!("{:<name_width$}", label(row)),
            if is_selected { selection } else { Style::new() },
        ),
        Span::styled(if row.changed { " *" } else { "  " }, app.theme.accent()),
    ];
    if reading.state.has_value() {
        let style = if reading.doubt().is_some() {
            DIM
        } else if row.changed {
            app.theme.accent()
        } else {
            BOLD
        };
        // Two spill slots read as `local[R1+0x28,0x2c]`.
        let place = reading.location().unwrap_or_default().replace("],local[R1+", ",");
        let doubt = reading.doubt().map(|doubt| format!("{doubt}  ")).unwrap_or_default();
        spans.push(Span::styled(format!("{:<value_width$}", plain(&reading.summary())), style));
        spans.push(Span::styled(format!("  {doubt}{}", place), DIM));
    } else {
        spans.push(Span::raw(reading.note.clone().unwrap_or_default()));
        spans.extend(reading.last.iter().map(|last| Span::styled(format!("; {last}"), FORMER)));
    }
    Line::from(spans)
}
