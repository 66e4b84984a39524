//! The source, and the SASS or the PTX beside it.

use super::{folded, notice, plain, rows, scroll_to, titled, window};
use crate::screen::app::{App, Pane};
use crate::screen::highlight::highlight;
use crate::screen::mouse::Target;
use crate::screen::theme::{BOLD, DIM, REVERSED};
use ratatui::prelude::*;
use warpdbg_debugger::report::plural;

/// How far above the window we look for the start of a comment.
const COMMENT_LOOKBACK: usize = 200;
const GUTTER_WIDTH: usize = 8;
/// The width of ` 31 lanes `.
const LANES_WIDTH: u16 = 10;

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App) {
    if !app.subscription.sass {
        return source(frame, area, app);
    }
    let columns = Layout::horizontal([Constraint::Percentage(42), Constraint::Fill(1)]);
    let [left, right] = columns.spacing(1).areas(area);
    source(frame, left, app);
    sass(frame, right, app);
}

fn source(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let view = &app.view;
    let has_changed = view.source.as_ref().is_some_and(|source| source.changed);
    let aside = if has_changed { "changed since it was compiled" } else { "" };
    let title = view.file_name.as_deref().unwrap_or("Source");
    let area = titled(frame, area, app, Some(Pane::Source), title, aside);
    let Some(source) = &view.source else {
        let text = match (&view.source_problem, &view.place) {
            (Some(problem), _) => format!("{}: {problem}", view.site),
            (_, Some(place)) => format!("{} has no line information. Build with nvcc -g -G, or with -lineinfo.", place.site.function),
            _ => "No kernel with debug information was found in the program's file. Build with nvcc -g -G. \
                  For kernels that are loaded later, type :break launch and then :run.".to_owned(),
        };
        return notice(frame, area, &text);
    };
    let shown =
        window(source.text.lines().count(), app.source_cursor.saturating_sub(1) as usize, area);
    // In a warp that has not split, the count would only say what the arrow says.
    let lanes_on = |line: u32| view.lanes_on_line.get(&line).filter(|count| **count < 32);
    let first = shown.start.saturating_sub(COMMENT_LOOKBACK);
    let text: Vec<_> = source.text.lines().take(shown.end).skip(first).map(plain).collect();
    let (mut lines, mut wanted) = (Vec::new(), 0);
    for (index, code) in (first..shown.end).zip(highlight(&text.join("\n"), app.theme)) {
        let number = index as u32 + 1;
        let is_current = view.place.is_some() && view.site.line == Some(number);
        let mark =
            view.breakpoint_on(number).map_or(" ", |found| if found.enabled { "●" } else { "○" });
        let has_cursor = app.pane == Pane::Source && number == app.source_cursor;
        let number_style = if is_current { BOLD } else { DIM };
        let mut spans = vec![
            Span::styled(mark, app.theme.alarm()),
            Span::styled(format!("{number:>4}"), if has_cursor { REVERSED } else { number_style }),
            Span::styled(if is_current { " ▶ " } else { "   " }, app.theme.accent()),
        ];
        spans.extend(code);
        let line = Line::from(spans).style(if is_current { BOLD } else { Style::new() });
        if index >= shown.start && number == app.source_cursor {
            let room = area.width.saturating_sub(lanes_on(number).map_or(0, |_| LANES_WIDTH));
            let parts = folded(line, room, GUTTER_WIDTH + 4);
            lines.extend(parts.into_iter().map(|part| (number, part)));
            wanted = lines.len();
        } else if index >= shown.start {
            lines.push((number, line));
        }
    }
    let (numbers, lines): (Vec<_>, Vec<_>) =
        lines.into_iter().skip(scroll_to(wanted, area)).take(area.height.into()).unzip();
    let margin = Rect { width: area.width.min(GUTTER_WIDTH as u16), ..area };
    app.targets.add_rows(area, numbers.iter().copied().map(Target::SourceLine));
    app.targets.add_rows(margin, numbers.iter().copied().map(Target::Margin));
    let widths: Vec<_> = lines.iter().map(Line::width).collect();
    rows(frame, area, lines);
    for (row, &number) in numbers.iter().enumerate() {
        if let Some(count) = lanes_on(number).filter(|_| !numbers[..row].contains(&number)) {
            let label = format!(" {} ", plural(*count as u64, "lane"));
            let is_cut = widths.get(row).is_some_and(|text| text + label.len() > area.width.into());
            let label =
                Span::styled(if is_cut { format!("…{label}") } else { label }, app.theme.accent());
            let width = (label.width() as u16).min(area.width);
            let at = Rect { x: area.right() - width, y: area.y + row as u16, width, height: 1 };
            frame.render_widget(label, at);
        }
    }
}

fn sass(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let area =
        titled(frame, area, app, None, if app.view.is_interpreted { "PTX" } else { "SASS" }, "");
    let instructions = match &app.details.sass {
        Some(Ok(code)) => &code.instructions,
        Some(Err(problem)) => return notice(frame, area, problem),
        None => return notice(frame, area, "…"),
    };
    let current = instructions.iter().position(|instruction| instruction.current).unwrap_or(0);
    let lines = instructions[window(instructions.len(), current, area)].iter().map(|instruction| {
        let (mark, style) = match instruction.current {
            true => ('▶', BOLD),
            false if instruction.line == app.view.site.line => (' ', Style::new()),
            false => (' ', DIM),
        };
        Line::styled(format!("{mark} {}", plain(&instruction.to_string())), style)
    });
    rows(frame, area, lines.collect());
}
