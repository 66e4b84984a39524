//! A map of the grid and of one block, to choose a thread from.

use super::{rows, titled, window};
use crate::screen::app::{App, Mode};
use crate::screen::theme::{DIM, REVERSED};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Clear;
use std::collections::{HashMap, HashSet};
use warpdbg_debugger::cuda::{Dim3, WARP_SIZE};

const LABEL_WIDTH: u16 = 9;

#[derive(Clone, Copy)]
enum Cell {
    /// At the same instruction as the thread in focus.
    Here,
    Elsewhere,
    Absent,
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let (&Mode::Picker { block, thread, on_threads }, Some(focus)) = (&app.mode, app.view.thread)
    else {
        return;
    };
    let (grid, warps) =
        (focus.grid, app.details.warps.iter().filter(|warp| warp.first.grid == focus.grid));
    let here = warps.clone().find(|warp| warp.first == focus.with_lane(0)).map(|warp| warp.pc);
    let resident: HashSet<_> = warps.clone().map(|warp| warp.first.order().2).collect();
    let together: HashSet<_> = warps
        .clone()
        .filter(|warp| Some(warp.pc) == here)
        .map(|warp| warp.first.order().2)
        .collect();
    let in_block: HashMap<_, _> = warps
        .filter(|warp| warp.first.order().2 == block)
        .map(|warp| (warp.first.warp(), warp))
        .collect();
    let block_cell = |rank| match (resident.contains(&rank), together.contains(&rank)) {
        (_, true) => Cell::Here,
        (true, _) => Cell::Elsewhere,
        _ => Cell::Absent,
    };
    let thread_cell = |rank: u64| {
        let bit = 1 << (rank as u32 % WARP_SIZE);
        match in_block.get(&(rank as u32 / WARP_SIZE)) {
            Some(warp) if warp.active & bit != 0 && Some(warp.pc) == here => Cell::Here,
            Some(warp) if warp.valid & bit != 0 => Cell::Elsewhere,
            _ => Cell::Absent,
        }
    };
    frame.render_widget(Clear, area);
    let [top, bottom] = Layout::vertical([Constraint::Fill(1); 2]).areas(area);
    let title = format!("Block {} of {}", grid.blocks.unravel(block), grid.blocks.as_size());
    let top = titled(
        frame,
        top,
        app,
        (!on_threads).then_some(app.pane),
        &title,
        "■ here  □ elsewhere  · not resident",
    );
    let block_columns = map(frame, top, app, (grid.blocks, block), block_cell);
    let title = format!("Thread {} of {}", grid.threads.unravel(thread), grid.threads.as_size());
    let bottom = titled(frame, bottom, app, on_threads.then_some(app.pane), &title, "· exited");
    let thread_columns = map(frame, bottom, app, (grid.threads, thread), thread_cell);
    app.picker_columns = if on_threads { thread_columns } else { block_columns };
}

/// Draws a box of this size with a cursor in it, and gives the number of columns.
fn map(
    frame: &mut Frame<'_>,
    area: Rect,
    app: &App,
    (size, cursor): (Dim3, u64),
    cell: impl Fn(u64) -> Cell,
) -> u64 {
    let room = u64::from(area.width.saturating_sub(LABEL_WIDTH) / 2).max(1);
    let has_own_rows = size.0[1] > 1 && (1..=room).contains(&size.0[0].into());
    let columns =
        if has_own_rows { size.0[0].into() } else { (1 << room.ilog2()).min(WARP_SIZE.into()) };
    let span = |rank| {
        let (glyph, style) = match cell(rank) {
            Cell::Here => ("■", app.theme.accent()),
            Cell::Elsewhere => ("□", Style::new()),
            Cell::Absent => ("·", DIM),
        };
        [
            Span::styled(glyph, if rank == cursor { style.patch(REVERSED) } else { style }),
            Span::raw(if rank == cursor { "◂" } else { " " }),
        ]
    };
    let line = |row: usize| {
        let ranks = row as u64 * columns..size.volume().min((row as u64 + 1) * columns);
        let label = Span::styled(
            format!("{:>width$} ", ranks.start, width = usize::from(LABEL_WIDTH) - 1),
            DIM,
        );
        [label].into_iter().chain(ranks.flat_map(span)).collect::<Line<'_>>()
    };
    rows(
        frame,
        area,
        window(size.volume().div_ceil(columns) as usize, (cursor / columns) as usize, area)
            .map(line)
            .collect(),
    );
    columns
}
