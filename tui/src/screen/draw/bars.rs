//! The top and bottom rows.

use super::plain;
use crate::screen::app::{App, Mode};
use crate::screen::theme::{BOLD, DIM, REVERSED};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use warpdbg_debugger::report::StopReason;

pub fn header(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let place = app.view.place.as_ref();
    let status = match (&app.view.stop, app.view.history) {
        _ if app.running => "running; Ctrl-C stops".to_owned(),
        (_, Some((at, all))) if app.is_recording => format!("RECORDING {at}/{all}"),
        (_, Some((at, all))) => format!("HISTORY {at}/{all}, read-only"),
        (Some(stop), _) => stop.headline().split(" (").next().unwrap_or_default().to_lowercase(),
        (None, _) => "not running".to_owned(),
    };
    let status = if app.view.is_rerun { format!("RERUN ON THE CPU: {status}") } else { status };
    let mut parts = match (
        place.and_then(|place| place.gpu.as_ref()),
        place.and_then(|place| place.host_thread),
    ) {
        (Some(gpu), _) => vec![
            format!(
                "{}<<<{},{}>>>",
                plain(&warpdbg_debugger::report::abridged(&gpu.kernel)),
                gpu.grid_dim.as_size(),
                gpu.block_dim.as_size()
            ),
            gpu.coordinates.to_string(),
            format!("warp {} lane {}", gpu.warp, gpu.lane),
        ],
        (_, Some(thread)) => vec![format!("host thread {thread}")],
        _ => vec!["warpdbg".to_owned()],
    };
    // The thread's coordinates matter most, so the warp and then the kernel make room.
    let fits = |parts: &[String]| {
        parts.join("  ").chars().count() + status.len() + 4 <= usize::from(area.width)
    };
    for spare in [2, 0] {
        if parts.len() > 1 && !fits(&parts) {
            parts.remove(spare);
        }
    }
    let failed = app
        .view
        .stop
        .as_ref()
        .is_some_and(|stop| matches!(stop.reason, StopReason::Fault | StopReason::Signal));
    frame.render_widget(Line::raw(format!(" {}", parts.join("  "))).style(REVERSED), area);
    let style = if failed { app.theme.alarm() } else { BOLD };
    let width = (status.len() as u16 + 2).min(area.width);
    frame.render_widget(
        Span::styled(format!(" {status} "), style),
        Rect { x: area.right() - width, width, ..area },
    );
}

pub fn command_line(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let prompt = match app.mode {
        Mode::Command => "(warpdbg) ",
        Mode::ProgramInput => "to the program: ",
        _ => return frame.render_widget(hints(app), area),
    };
    let shown = |text: &str| super::plain(&text.replace('\n', "⏎"));
    let before = Span::raw(format!("{prompt}{}", shown(&app.input.before)));
    let (width, room) = (before.width() as u16, area.width.saturating_sub(1));
    let line = Line::from(vec![before, Span::raw(shown(&app.input.after))]);
    frame.render_widget(
        ratatui::widgets::Paragraph::new(line).scroll((0, width.saturating_sub(room))),
        area,
    );
    frame.set_cursor_position((area.x + width.min(room), area.y));
}

fn hints(app: &App) -> Line<'static> {
    if let Some(progress) = &app.progress {
        return Line::raw(format!(" {progress} (Ctrl-C stops)"));
    }
    let keys: &[(&str, &str)] = match app.mode {
        Mode::Page { .. } => &[("↑↓", "scroll"), ("Esc", "close")],
        Mode::Moments { .. } => &[("↑↓", "move"), ("Enter", "go to that moment"), ("Esc", "close")],
        Mode::Array { .. } => &[("↑↓", "scroll"), ("n", "next"), ("Esc", "close")],
        Mode::Map => &[
            ("←↑↓→", "move"),
            ("Enter", "zoom"),
            ("-", "out"),
            ("!", "next mark"),
            ("O", "origin"),
            ("Esc", "close"),
        ],
        Mode::Picker { .. } => &[
            ("←↑↓→", "move"),
            ("Enter", "choose"),
            ("Tab", "blocks or threads"),
            ("0-9", "type it"),
            ("Esc", "close"),
        ],
        _ if app.running => &[("Ctrl-C", "stop"), ("I", "type into the program"), ("q", "quit")],
        _ if app.view.is_rerun => &[
            ("n", "next"),
            ("N", "back"),
            ("O", "origin"),
            ("R", "to the GPU"),
            (":", "command"),
            ("?", "help"),
        ],
        _ if app.view.stop.is_none() => {
            &[("b", "break"), ("r", "run"), (":", "command"), ("?", "help"), ("q", "quit")]
        }
        _ if app.view.stop.as_ref().is_some_and(|stop| stop.reason == StopReason::Dump) => &[
            ("e", "explain"),
            ("t", "threads"),
            ("f", "focus"),
            ("w", "why"),
            (":", "command"),
            ("?", "help"),
        ],
        _ => &[
            ("n", "next"),
            ("s", "step"),
            ("c", "continue"),
            ("N", "back"),
            ("f", "focus"),
            ("w", "why"),
            (":", "command"),
            ("?", "help"),
        ],
    };
    keys.iter()
        .flat_map(|(key, what)| {
            [Span::styled(format!(" {key} "), BOLD), Span::styled(format!("{what} "), DIM)]
        })
        .collect()
}
