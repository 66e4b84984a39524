//! The top and bottom rows.

use super::plain;
use crate::screen::app::{App, Mode};
use crate::screen::theme::{BOLD, DIM, REVERSED};
use ratatui::prelude::*;
use ratatui::widgets::Paragraph;
use warpdbg_debugger::report::{Place, StopReason, abridged};

pub fn header(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let place = app.view.place.as_ref();
    let status = match (&app.view.stop, app.view.history) {
        _ if app.running => "running; Ctrl-C stops".to_owned(),
        (_, Some((at, all))) if app.is_recording => format!("RECORDING {at}/{all}"),
        (_, Some((at, all))) => format!("HISTORY {at}/{all}, read-only"),
        (Some(stop), _) => stop.headline().split(" (").next().unwrap_or_default().to_lowercase(),
        (None, _) if app.ending.is_some() => "ended".to_owned(),
        (None, _) => "not running".to_owned(),
    };
    let status = if app.view.is_rerun { format!("RERUN ON THE CPU: {status}") } else { status };
    let status = if app.is_backwards { format!("BACKWARDS: {status}") } else { status };
    let mut parts = match place {
        Some(Place { gpu: Some(gpu), .. }) => {
            let (grid, block) = (gpu.grid_dim.as_size(), gpu.block_dim.as_size());
            let launch = format!("{}<<<{grid},{block}>>>", plain(&abridged(&gpu.kernel)));
            let lane = format!("warp {} lane {}", gpu.warp, gpu.lane);
            vec![launch, gpu.coordinates.to_string(), lane]
        }
        Some(Place { host_thread: Some(thread), .. }) => vec![format!("host thread {thread}")],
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
    let reason = app.view.stop.as_ref().map(|stop| stop.reason);
    let failed = matches!(reason, Some(StopReason::Fault | StopReason::Signal));
    frame.render_widget(Line::raw(format!(" {}", parts.join("  "))).style(REVERSED), area);
    let style = if failed { app.theme.alarm() } else { BOLD };
    let width = (status.len() as u16 + 2).min(area.width);
    let corner = Rect { x: area.right() - width, width, ..area };
    frame.render_widget(Span::styled(format!(" {status} "), style), corner);
}

pub fn command_line(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let prompt = match app.mode {
        Mode::Command => "(warpdbg) ",
        Mode::ProgramInput => "to the program: ",
        Mode::Search => "search (Enter alone repeats): ",
        _ => return frame.render_widget(hints(app), area),
    };
    let shown = |text: &str| super::plain(&text.replace('\n', "⏎"));
    let before = Span::raw(format!("{prompt}{}", shown(&app.input.before)));
    let (width, room) = (before.width() as u16, area.width.saturating_sub(1));
    let line = Line::from(vec![before, Span::raw(shown(&app.input.after))]);
    frame.render_widget(Paragraph::new(line).scroll((0, width.saturating_sub(room))), area);
    frame.set_cursor_position((area.x + width.min(room), area.y));
}

/// Returns the row of the most useful keys for what is on the screen.
fn hints(app: &App) -> Line<'static> {
    if let Some(progress) = &app.progress {
        return Line::raw(format!(" {progress} (Ctrl-C stops)"));
    }
    let keys = match (&app.mode, app.view.stop.as_ref().map(|stop| stop.reason)) {
        (Mode::Page { .. }, _) => "↑↓ scroll, Esc close",
        (Mode::Moments { command: "finding", .. }, _) => {
            "↑↓ move, Enter go to that moment, x to its other side, Esc close"
        }
        (Mode::Moments { .. }, _) => "↑↓ move, Enter go to that moment, Esc close",
        (Mode::Array { .. }, _) => "↑↓ scroll, n next, Esc close",
        (Mode::Map, _) => "←↑↓→ move, Enter zoom, - out, ! next mark, O origin, Esc close",
        (Mode::Picker { .. }, _) => {
            "←↑↓→ move, Enter choose, Tab blocks or threads, 0-9 type it, Esc close"
        }
        _ if app.running => "Ctrl-C stop, I type into the program, q quit",
        _ if app.is_backwards => {
            "n previous line, s back into calls, c previous hit, > forwards, ? help"
        }
        _ if app.finding.is_some() => {
            "x other side, n next, < backwards, O origin, : command, ? help"
        }
        _ if app.view.is_rerun => "n next, N back, O origin, R to the GPU, : command, ? help",
        (_, None) if app.ending.is_some() => {
            "r run again, N back, b break, : command, ? help, q quit"
        }
        (_, None) => "b break, r run, : command, ? help, q quit",
        (_, Some(StopReason::Dump)) => "e explain, t threads, f focus, w why, : command, ? help",
        _ => "n next, s step, c continue, N back, f focus, w why, : command, ? help",
    };
    let spans = |(key, action): (&str, &str)| {
        [Span::styled(format!(" {key} "), BOLD), Span::styled(format!("{action} "), DIM)]
    };
    keys.split(", ").filter_map(|hint| hint.split_once(' ')).flat_map(spans).collect()
}
