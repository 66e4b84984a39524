//! The chart of `ranges`: a column for each variable, beside the source.

use crate::{Ranges, Reading};
use std::fmt;
use std::fmt::Write;
use warpdbg_dwarf::DeadReason;

fn glyph(reading: &Reading) -> char {
    match reading.dead_reason() {
        Some(DeadReason::Unassigned) => '·',
        _ if reading.maybe_unassigned() => '◌',
        _ if reading.maybe_stale() => '◍',
        _ => reading.state().glyph(),
    }
}

pub(super) fn write(out: &mut String, chart: &Ranges) -> fmt::Result {
    let file = chart.file.as_deref().unwrap_or("?");
    writeln!(out, "{} in {file}, {}", chart.function, chart.architecture)?;
    for (column, variable) in chart.variables.iter().enumerate() {
        writeln!(out, "      {}┌ {}", "│ ".repeat(column), variable.name)?;
    }
    for (line, text) in &chart.lines {
        write!(out, "{line:>5} ")?;
        for variable in &chart.variables {
            let state = variable.lines.iter().find(|state| state.line == *line);
            write!(out, "{} ", state.map_or(' ', |state| glyph(&state.reading)))?;
        }
        writeln!(out, "{text}")?;
    }
    let doubts = "◌ maybe unassigned  ◍ maybe stale";
    writeln!(out, "      ● live  ◐ spilled  {doubts}  · not assigned yet  ○ dead  ? unknown")
}
