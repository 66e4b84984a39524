//! Text for reports about memory: an access, a dump of words, a difference and a heat map.

use super::plural;
use crate::buffers::{SHADES, TEXT_CELLS};
use crate::{BufferDifference, Examined, HeatMap, Mismatch, Patch, Scalar, State, WatchedAccess};
use std::fmt::{self, Write};

pub(super) fn access(out: &mut String, access: &WatchedAccess) -> fmt::Result {
    let WatchedAccess { coordinates, expression, writers, old, new, .. } = access;
    let who = format!("{}, thread {}", coordinates.block.brief(), coordinates.thread.brief());
    let what = format!("{expression} at {}", access.site.location());
    let [old, new] =
        [old, new].map(|value| if value.has_value() { value.brief() } else { "no value".into() });
    match (access.is_write, writers) {
        (true, 2..) => {
            write!(out, "◆ {writers} lanes write {what}: {old} → {new}. The last is block {who}.")
        }
        (true, _) => write!(out, "◆ Block {who} writes {what}: {old} → {new}"),
        (false, _) => write!(out, "◆ Block {who} reads {what}: {old}"),
    }
}

pub(super) fn examined(out: &mut String, memory: &Examined) -> fmt::Result {
    let cells = || memory.rows.iter().flat_map(|row| &row.values);
    let numbers = cells().filter(|cell| !matches!(cell.value(), Some(Scalar::Text(_))));
    let width = numbers.map(|cell| cell.brief().chars().count()).max().unwrap_or(0);
    let space = memory.space.as_ref().map(|space| format!("{space} ")).unwrap_or_default();
    for row in &memory.rows {
        write!(out, "{space}{}:", row.address)?;
        row.values.iter().try_for_each(|cell| write!(out, "  {:>width$}", cell.brief()))?;
        writeln!(out)?;
    }
    out.extend(cells().find(|cell| !cell.has_value()).map(|cell| cell.labelled() + "\n"));
    out.extend(cells().any(|cell| cell.is_recomputed()).then(|| State::Recomputed.to_string()));
    Ok(())
}

pub(super) fn difference(out: &mut String, difference: &BufferDifference) -> fmt::Result {
    let BufferDifference { expression, file, tolerance, absolute_tolerance, .. } = difference;
    let all = plural(difference.count, "element");
    match difference.differing {
        0 => write!(out, "{expression} matches {file} in {all}")?,
        count => write!(out, "{expression} differs from {file} in {count} of {all}")?,
    }
    writeln!(out, " (tolerance {tolerance}, absolute {absolute_tolerance}).")?;
    for (what, mismatch) in [("first", &difference.first), ("worst", &difference.worst)] {
        if let Some(Mismatch { index, indices, value, expected }) = mismatch {
            let at = if indices.is_empty() { format!("[{index}]") } else { format!("{indices:?}") };
            writeln!(out, "  {what}  {at} is {value}, not {expected}")?;
        }
    }
    Ok(())
}

pub(super) fn heat_map(out: &mut String, map: &HeatMap) -> fmt::Result {
    writeln!(out, "{}: {} of {}", map.expression, plural(map.rows, "row"), map.columns)?;
    for row in map.patches(&map.whole(), TEXT_CELLS) {
        let glyphs = String::from_iter(row.iter().map(Patch::glyph));
        writeln!(out, "{:>9} {glyphs}", row[0].window[0].start)?;
    }
    write!(out, "{:>9} from low to high; N NaN, I infinite, X differs", String::from_iter(SHADES))
}
