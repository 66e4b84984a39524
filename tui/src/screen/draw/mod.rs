//! Lays out the screen.

mod bars;
mod log;
mod map;
mod overlays;
mod picker;
mod source;
mod variables;
mod warp;

use super::app::{App, Mode, Pane};
use super::mouse::Target;
use super::theme::{BOLD, DIM};
use ratatui::layout::Constraint::{Fill, Length, Percentage};
use ratatui::prelude::*;
use ratatui::symbols::border;
use ratatui::widgets::{Block, Borders, Clear, Paragraph, Wrap};
use warpdbg_debugger::report::printable;

/// From this width on, source and variables stand side by side.
const WIDE: u16 = 110;
/// The most rows that one line of source or one variable takes.
const MAX_FOLDS: usize = 3;

pub fn draw(frame: &mut Frame<'_>, app: &mut App) {
    let area = frame.area();
    app.targets.clear();
    let heights = [Length(1), Fill(1), Length(app.guide.is_some().into()), Length(1)];
    let [header, body, guide, command] = Layout::vertical(heights).areas(area);
    let (code, variables, warp, stack, log);
    if area.width >= WIDE {
        let [top, bottom] =
            Layout::vertical([Fill(1), Length((body.height / 4).max(5))]).areas(body);
        let columns = Layout::horizontal([Percentage(50), Fill(1)]).spacing(1);
        let [left, right] = columns.areas(top);
        (code, [variables, warp]) = (left, Layout::vertical([Fill(1), Length(3)]).areas(right));
        [log, stack] = columns.areas(bottom);
    } else {
        let bottom;
        [code, variables, warp, bottom] =
            Layout::vertical([Fill(1), Fill(1), Length(2), Length((body.height / 6).max(3))])
                .areas(body);
        [log, stack] = Layout::horizontal([Percentage(66), Fill(1)]).spacing(1).areas(bottom);
    }
    bars::header(frame, header, app);
    source::draw(frame, code, app);
    variables::draw(frame, variables, app);
    warp::draw(frame, warp, app);
    log::stack(frame, stack, app);
    log::output(frame, log, app);
    let advice = format!(" {}", app.guide.as_deref().unwrap_or_default());
    frame.render_widget(Span::styled(advice, app.theme.accent()), guide);
    bars::command_line(frame, command, app);
    match app.mode {
        Mode::Page { .. } => overlays::page(frame, body, app),
        Mode::Moments { .. } => overlays::moments(frame, body, app),
        Mode::Array { .. } => overlays::array(frame, body, app),
        Mode::Map => map::draw(frame, body, app),
        Mode::Picker { .. } => picker::draw(frame, body, app),
        Mode::Panes | Mode::Command | Mode::ProgramInput | Mode::Search => {}
    }
}

/// Draws a pane's title rule, and returns the area under it.
fn titled(
    frame: &mut Frame<'_>,
    area: Rect,
    app: &App,
    pane: Option<Pane>,
    title: &str,
    aside: &str,
) -> Rect {
    let (style, rule, rule_style) = match pane == Some(app.pane) {
        true => (app.theme.accent(), "━", app.theme.accent()),
        false => (BOLD, "─", DIM),
    };
    let title = Span::styled(format!(" {} ", plain(title)), style.remove_modifier(Modifier::DIM));
    let set = border::Set { horizontal_top: rule, ..border::PLAIN };
    let block = Block::new().borders(Borders::TOP).border_set(set).border_style(rule_style);
    let mut block = block.title(Line::from(vec![Span::raw(rule), title]));
    if !aside.is_empty() {
        block = block.title(Line::raw(format!(" {aside} ")).right_aligned());
    }
    let inner = block.inner(area);
    pane.into_iter().for_each(|pane| app.targets.add(area, Target::Pane(pane)));
    frame.render_widget(block, area);
    inner
}

/// Clears an area over the panes and draws its title. Returns the area under that.
fn overlay(frame: &mut Frame<'_>, area: Rect, app: &App, title: &str, aside: &str) -> Rect {
    frame.render_widget(Clear, area);
    titled(frame, area, app, Some(app.pane), title, aside)
}

/// Makes text from outside safe for one row.
fn plain(text: &str) -> String {
    printable(text).replace('\t', "    ").replace('\n', " ")
}

/// Returns which of `count` rows to show, so that row `centre` is near the middle.
fn window(count: usize, centre: usize, area: Rect) -> std::ops::Range<usize> {
    let height = usize::from(area.height);
    let first =
        centre.saturating_sub(height.saturating_sub(1) / 2).min(count.saturating_sub(height));
    first..count.min(first + height)
}

/// Draws rows. One that is cut short ends in `…`, so that part of a number cannot pass for it.
fn rows(frame: &mut Frame<'_>, area: Rect, lines: Vec<Line<'_>>) {
    let is_cut =
        |line: &Line<'_>| Line::from(line.to_string().trim_end()).width() > area.width.into();
    let cut = Vec::from_iter(lines.iter().map(is_cut));
    frame.render_widget(Paragraph::new(lines), area);
    for (y, _) in (area.top()..area.bottom()).zip(cut).filter(|&(_, cut)| cut && area.width > 0) {
        frame.buffer_mut()[(area.right() - 1, y)].set_char('…');
    }
}

/// Folds a row that is too wide, indenting the later parts. No word is split if it can be helped.
fn folded(line: Line<'static>, width: u16, indent: usize) -> Vec<Line<'static>> {
    let cells = line
        .styled_graphemes(line.style)
        .map(|cell| Span::styled(cell.symbol.to_owned(), cell.style));
    let (mut rest, width, mut lines) = (Vec::from_iter(cells), usize::from(width), Vec::new());
    let is_blank = |cell: &Span<'_>| cell.content == " ";
    rest.truncate(rest.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1));
    let overflow = |cells: &[Span<'_>]| {
        let mut used = 0;
        cells.iter().position(|cell| {
            used += cell.width();
            used > width
        })
    };
    while lines.len() + 1 < MAX_FOLDS
        && let Some(limit) = overflow(&rest).filter(|&limit| limit > 2 * indent)
    {
        let space = rest[..=limit].iter().rposition(is_blank).filter(|&at| at > limit / 2);
        let tail = rest.split_off(space.unwrap_or(limit)).into_iter().skip_while(is_blank);
        let next = std::iter::repeat_n(Span::raw(" "), indent).chain(tail).collect();
        lines.push(Line::from(std::mem::replace(&mut rest, next)));
    }
    lines.push(Line::from(rest));
    lines
}

/// Returns how many rows to skip, so that those up to `wanted` are on the screen.
fn scroll_to(wanted: usize, area: Rect) -> usize {
    wanted.saturating_sub(area.height.into())
}

/// Draws a sentence in place of a pane's content.
fn notice(frame: &mut Frame<'_>, area: Rect, text: &str) {
    frame.render_widget(Paragraph::new(plain(text)).wrap(Wrap { trim: true }), area);
}

/// Breaks a line at spaces where it can.
fn wrapped(line: &str, width: u16) -> Vec<String> {
    let (mut rest, width, mut parts) =
        (line.replace('\t', "    "), usize::from(width.max(1)), Vec::new());
    while let Some((limit, _)) = rest.char_indices().nth(width) {
        let cut = rest[..limit].rfind(' ').filter(|&at| at > limit / 2).map_or(limit, |at| at + 1);
        let tail = rest.split_off(cut);
        parts.push(std::mem::replace(&mut rest, tail));
    }
    parts.push(rest);
    parts
}
