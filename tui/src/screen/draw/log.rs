//! The stack, and the output of the program and of commands.

use super::{plain, rows, titled, window, wrapped};
use crate::screen::app::{App, LogStyle, Pane};
use crate::screen::mouse::Target;
use crate::screen::theme::{BOLD, DIM};
use ratatui::prelude::*;
use warpdbg_debugger::report::abridged;

pub fn stack(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let (area, calls) =
        (titled(frame, area, app, Some(Pane::Stack), "Stack", ""), &app.view.frames);
    let selected = calls.iter().position(|call| call.selected).unwrap_or(0);
    let shown = &calls[window(calls.len(), selected, area)];
    app.targets.add_rows(area, shown.iter().map(|call| Target::Frame(call.level)));
    let lines = shown.iter().map(|call| {
        let (mark, style) = if call.selected { ('▶', BOLD) } else { (' ', Style::new()) };
        let name = format!("{mark}#{} {} ", call.level, plain(&abridged(&call.site.function)));
        let place = call.site.line.map(|_| plain(&call.site.location())).unwrap_or_default();
        let inlined = if call.inlined { " inlined" } else { "" };
        Line::from(vec![Span::styled(name, style), Span::styled(place + inlined, DIM)])
    });
    rows(frame, area, lines.collect());
}

pub fn output(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let later = if app.log_scroll > 0 { format!("{} ↓", app.log_scroll) } else { String::new() };
    let area = titled(frame, area, app, Some(Pane::Log), "Output", &later);
    let newest_first = app.log.iter().rev().skip(app.log_scroll).flat_map(|(kind, text)| {
        let (style, text) = match kind {
            LogStyle::Plain => (Style::new(), text.clone()),
            LogStyle::Echo => (DIM, text.clone()),
            LogStyle::Problem => (app.theme.alarm(), text.clone()),
            LogStyle::Program => (Style::new(), format!("│ {text}")),
        };
        wrapped(&text, area.width).into_iter().rev().map(move |part| Line::styled(part, style))
    });
    let mut lines: Vec<_> = newest_first.take(area.height.into()).collect();
    lines.reverse();
    rows(frame, area, lines);
}
