//! The stack, and the output of the program and of commands.

use super::{plain, rows, titled, window, wrapped};
use crate::screen::app::{App, Pane, Tone};
use crate::screen::theme::{BOLD, DIM};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

pub fn stack(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let (area, frames) =
        (titled(frame, area, app, Some(Pane::Stack), "Stack", ""), &app.view.frames);
    let selected = frames.iter().position(|frame| frame.selected).unwrap_or(0);
    let lines = frames[window(frames.len(), selected, area)].iter().map(|frame| {
        let name = format!(
            "{}#{} {} ",
            if frame.selected { '▶' } else { ' ' },
            frame.level,
            plain(&warpdbg_debugger::report::abridged(&frame.site.function))
        );
        let place = frame.site.line.map(|_| plain(&frame.site.location())).unwrap_or_default();
        let inlined = if frame.inlined { " inlined" } else { "" };
        Line::from(vec![
            Span::styled(name, if frame.selected { BOLD } else { Style::new() }),
            Span::styled(place + inlined, DIM),
        ])
    });
    rows(frame, area, lines.collect());
}

pub fn output(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let later = if app.log_scroll > 0 { format!("{} ↓", app.log_scroll) } else { String::new() };
    let area = titled(frame, area, app, Some(Pane::Log), "Output", &later);
    let newest_first = app.log.iter().rev().skip(app.log_scroll).flat_map(|(tone, text)| {
        let (style, text) = match tone {
            Tone::Plain => (Style::new(), text.clone()),
            Tone::Echo => (DIM, text.clone()),
            Tone::Problem => (app.theme.alarm(), text.clone()),
            Tone::Program => (Style::new(), format!("│ {text}")),
        };
        wrapped(&text, area.width).into_iter().rev().map(move |part| Line::styled(part, style))
    });
    let mut lines: Vec<_> = newest_first.take(area.height.into()).collect();
    lines.reverse();
    rows(frame, area, lines);
}
