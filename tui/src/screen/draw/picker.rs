//! A map of the grid and of one block, to choose a thread from.

use super::{rows, titled, window};
use crate::screen::app::{App, Mode};
use crate::screen::theme::{DIM, REVERSED};
use ratatui::prelude::*;
use ratatui::widgets::Clear;
use std::collections::HashMap;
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
    let grid = focus.grid;
    let warps = || app.details.warps.iter().filter(|warp| warp.first.grid == grid);
    let here = warps().find(|warp| warp.first == focus.with_lane(0)).map(|warp| warp.pc);
    let (mut has_warp_here, mut in_block) = (HashMap::new(), HashMap::new());
    for warp in warps() {
        *has_warp_here.entry(warp.first.block_rank()).or_insert(false) |= Some(warp.pc) == here;
        in_block.extend((warp.first.block_rank() == block).then_some((warp.first.warp(), warp)));
    }
    let block_cell = |rank| match has_warp_here.get(&rank) {
        Some(true) => Cell::Here,
        Some(false) => Cell::Elsewhere,
        None => Cell::Absent,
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
    let legend = "■ here  □ elsewhere  · not resident";
    let top = titled(frame, top, app, (!on_threads).then_some(app.pane), &title, legend);
    let block_columns = map(frame, top, app, (grid.blocks, block), block_cell);
    let title = format!("Thread {} of {}", grid.threads.unravel(thread), grid.threads.as_size());
    let bottom = titled(frame, bottom, app, on_threads.then_some(app.pane), &title, "· exited");
    let thread_columns = map(frame, bottom, app, (grid.threads, thread), thread_cell);
    app.picker_columns = if on_threads { thread_columns } else { block_columns };
}

/// Draws a grid or a block of this size with a cursor in it, and returns the number of columns.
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
        let (style, mark) =
            if rank == cursor { (style.patch(REVERSED), "◂") } else { (style, " ") };
        [Span::styled(glyph, style), Span::raw(mark)]
    };
    let line = |row: usize| {
        let ranks = row as u64 * columns..size.volume().min((row as u64 + 1) * columns);
        let label =
            Span::styled(format!("{:>1$} ", ranks.start, usize::from(LABEL_WIDTH) - 1), DIM);
        [label].into_iter().chain(ranks.flat_map(span)).collect::<Line<'_>>()
    };
    let shown = window(size.volume().div_ceil(columns) as usize, (cursor / columns) as usize, area);
    rows(frame, area, shown.map(line).collect());
    columns
}
