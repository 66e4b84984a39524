//! Text for reports about many threads or many values.

use super::plural;
use crate::{Group, LaneValue, Lanes, Reading, State, Table, ThreadRange, Threads, finite_range};
use std::fmt;
use std::fmt::{Display, Formatter, Write};
use warpdbg_cuda::Dim3;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SHOWN_RANGES: usize = 3;
const SHOWN_GROUPS: usize = 12;

/// Returns a character for each lane: a bar, `N` for NaN, `∞`, `·` for no value, or `x` if the lane
/// has exited.
pub fn sparkline(lanes: &[LaneValue]) -> Vec<char> {
    let (low, high) = finite_range(lanes.iter().filter_map(|lane| lane.reading.as_f64()));
    let character = |lane: &LaneValue| match lane.reading.as_f64() {
        None if lane.exited => 'x',
        None => '·',
        Some(value) if value.is_nan() => 'N',
        Some(value) if value.is_infinite() => '∞',
        Some(value) => BARS[(((value - low) / (high - low) * 7.0).round() as usize).min(7)],
    };
    lanes.iter().map(character).collect()
}

pub(super) fn lanes(out: &mut String, lanes: &Lanes) -> fmt::Result {
    let line: String = sparkline(&lanes.lanes).into_iter().collect();
    writeln!(out, "{} in block {} warp {}  {line}", lanes.expression, lanes.block, lanes.warp)?;
    lanes.lanes.iter().try_for_each(|lane| {
        let value = if lane.exited { "exited".to_owned() } else { lane.reading.labelled() };
        write!(out, "{:>4}  {:<10} {value}", lane.lane, lane.thread.to_string())?;
        if let Some(line) = lane.line.filter(|_| lane.diverged) {
            write!(out, "  (diverged, line {line})")?;
        }
        writeln!(out, "{}", if lane.outlier { "  ◀ outlier" } else { "" })
    })
}

pub(super) fn threads(out: &mut String, found: &Threads) -> fmt::Result {
    write!(out, "{}", plural(found.count, "thread"))?;
    found.condition.iter().try_for_each(|condition| write!(out, " where {condition}"))?;
    asides(out, found.unevaluated, found.doubtful)?;
    if found.blocks_not_resident > 0 {
        write!(out, "; {} not resident", plural(found.blocks_not_resident, "block"))?;
    }
    writeln!(out)?;
    groups(out, &found.groups)
}

/// Appends how many values are missing and how many are in doubt, if any are.
pub(super) fn asides(out: &mut String, unevaluated: u64, doubtful: u64) -> fmt::Result {
    let all =
        [(unevaluated, "more could not be evaluated"), (doubtful, "may be unassigned or stale")];
    let mut present = all.iter().filter(|(count, _)| *count > 0);
    present.try_for_each(|(count, what)| write!(out, "; {count} {what}"))
}

pub(super) fn groups(out: &mut String, groups: &[Group]) -> fmt::Result {
    for group in groups.iter().take(SHOWN_GROUPS) {
        let waiting = if group.waiting.is_some() { ", waiting at the barrier" } else { "" };
        let mut ranges: Vec<_> =
            group.ranges.iter().take(SHOWN_RANGES).map(ToString::to_string).collect();
        if let more @ 1.. = group.ranges.len() + group.more_ranges - ranges.len() {
            ranges.push(format!("{more} more"));
        }
        writeln!(out, "{:>8}  {}{waiting}: {}", group.count, group.site, ranges.join("; "))?;
    }
    let rest = &groups[groups.len().min(SHOWN_GROUPS)..];
    let count: u64 = rest.iter().map(|group| group.count).sum();
    let lines = rest.len();
    if lines == 0 { Ok(()) } else { writeln!(out, "{count:>8}  on {lines} other lines") }
}

impl Display for ThreadRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let short = |at: Dim3| if let [x, 0, 0] = at.0 { x.to_string() } else { at.to_string() };
        let range = |noun: &str, [first, last]: [Dim3; 2]| match first == last {
            true => format!("{noun} {}", short(first)),
            false => format!("{noun}s {}-{}", short(first), short(last)),
        };
        write!(f, "{} {}", range("block", self.blocks), range("thread", self.threads))
    }
}

pub(super) fn table(out: &mut String, table: &Table) -> fmt::Result {
    let cells = table.rows.iter().flatten();
    let width = cells.clone().map(|cell| cell.brief().chars().count()).max().unwrap_or(0);
    let mut index = 0;
    for row in &table.rows {
        write!(out, "{:>7}", table.label(index as usize))?;
        row.iter().try_for_each(|cell| write!(out, "  {:>width$}", cell.brief()))?;
        writeln!(out)?;
        index += row.len() as u64;
    }
    if cells.clone().any(Reading::is_recomputed) {
        writeln!(out, "{}", State::Recomputed)?;
    }
    if index < table.length { write!(out, "… {} more", table.length - index) } else { Ok(()) }
}
