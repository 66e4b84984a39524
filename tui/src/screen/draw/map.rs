//! Draws a heat map.

use super::{overlay, plain, rows};
use crate::screen::app::App;
use crate::screen::map::MapView;
use crate::screen::theme::{BOLD, DIM, REVERSED};
use ratatui::prelude::*;
use warpdbg_debugger::report::{Patch, Scalar};

const LABEL_WIDTH: usize = 9;

fn describe(view: &MapView, patch: &Patch) -> String {
    let span = |name, axis: usize| match (patch.window[axis].start, patch.window[axis].end - 1) {
        (first, last) if first == last => format!("{name} {first}"),
        (first, last) => format!("{name}s {first}-{last}"),
    };
    let mut text = format!("{}, {}:", span("row", 0), span("column", 1));
    if let Some((name, value)) =
        view.element().and_then(|[row, column]| view.map.element(row, column))
    {
        let differs = if patch.differences > 0 { ", which differs" } else { "" };
        let name = name.map(|name| name + " = ").unwrap_or_default();
        return format!("{text} {name}{value}{differs}");
    }
    text.extend(patch.mean.map(|mean| format!(" mean {}", Scalar::Single(mean as f32))));
    let counts =
        [(patch.nans, "NaN"), (patch.infinities, "infinite"), (patch.differences, "differing")];
    let present = counts.iter().filter(|(count, _)| *count > 0);
    text.extend(present.map(|(count, what)| format!("  {count} {what}")));
    text
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let room = [area.height.saturating_sub(2), area.width.saturating_sub(LABEL_WIDTH as u16 + 1)];
    app.map.iter_mut().for_each(|view| view.fit(room.map(|side| side.max(1).into())));
    let Some(view) = &app.map else { return };
    let mark = if view.map.is_recomputed() { "◆ " } else { "" };
    let title = format!("{mark}{}: {} × {}", view.map.expression, view.map.rows, view.map.columns);
    let area = overlay(frame, area, app, &title, "N NaN  I infinite  X differs");
    let cell = |patch: &Patch| {
        let (glyph, alarm) = (patch.glyph(), app.theme.alarm().patch(REVERSED));
        let style = if patch.is_marked() { alarm } else { app.theme.heat(patch.level) };
        match view.is_selected(patch) {
            true => Span::styled(if patch.is_marked() { glyph } else { '█' }.to_string(), BOLD),
            false if patch.mean.is_none() && !patch.is_marked() => Span::raw(" "),
            false => Span::styled(glyph.to_string(), style),
        }
    };
    let row = |patches: &Vec<Patch>| {
        let arrow = if patches.iter().any(|patch| view.is_selected(patch)) { '▶' } else { ' ' };
        let label =
            Span::styled(format!("{:>LABEL_WIDTH$}{arrow}", patches[0].window[0].start), DIM);
        Line::from_iter([label].into_iter().chain(patches.iter().map(cell)))
    };
    let status = view.selected().map(|patch| Line::styled(plain(&describe(view, patch)), BOLD));
    rows(frame, area, status.into_iter().chain(view.patches.iter().map(row)).collect());
}
