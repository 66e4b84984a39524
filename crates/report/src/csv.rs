//! Values as CSV: one row for each number.

use crate::{Locals, Reading, Report, Site, Variable};
use csv::StringRecord;
use std::borrow::Cow;
use warpdbg_cuda::Coordinates;

/// The first line of CSV output, with its line end.
pub const HEADER: &str = "kind,hit,file,line,block_x,block_y,block_z,thread_x,thread_y,thread_z,\
    name,type,state,value,maybe_unassigned,reason\n";

/// The columns that say where a row's value was read.
#[derive(Default)]
struct Origin<'a> {
    kind: &'static str,
    hit: Option<u64>,
    site: Option<&'a Site>,
    coordinates: Option<Coordinates>,
}

/// The rows of several reports, as lines of CSV.
pub struct Lines {
    writer: csv::Writer<Vec<u8>>,
    /// The row that is being built. It is reused, since a trace can have millions.
    row: StringRecord,
}

impl Default for Lines {
    fn default() -> Self {
        Self { writer: csv::Writer::from_writer(Vec::new()), row: StringRecord::new() }
    }
}

impl Lines {
    /// Appends a report's rows. Returns false for a report that holds no values.
    pub fn add(&mut self, report: &Report) -> bool {
        match report {
            Report::Trace(trace) => {
                let (site, coordinates) = (Some(&trace.site), trace.coordinates);
                let origin = Origin { kind: "trace", hit: Some(trace.hit), site, coordinates };
                self.variables(&origin, &trace.variables);
            }
            Report::Locals(Locals { place, variables, .. }) => {
                let coordinates = place.gpu.as_ref().map(|gpu| gpu.coordinates);
                let origin =
                    Origin { kind: "locals", hit: None, site: Some(&place.site), coordinates };
                self.variables(&origin, variables);
            }
            Report::Print(printed) | Report::Expect { printed, .. } => {
                let kind = if matches!(report, Report::Print(_)) { "print" } else { "expect" };
                let (site, coordinates) = (Some(&printed.site), printed.coordinates);
                let origin = Origin { kind, hit: None, site, coordinates };
                self.variables(&origin, std::slice::from_ref(&printed.variable));
            }
            Report::Array(array) => {
                let origin = Origin { kind: "array", ..Origin::default() };
                array.cells().for_each(|(name, cell)| self.write_row(&origin, &name, "", cell));
            }
            Report::Lanes(lanes) => {
                for lane in &lanes.lanes {
                    let coordinates = Some(Coordinates { block: lanes.block, thread: lane.thread });
                    let site = Site { line: lane.line, ..Site::default() };
                    let origin =
                        Origin { kind: "lanes", hit: None, site: Some(&site), coordinates };
                    self.write_row(&origin, &lanes.expression, "", &lane.reading);
                }
            }
            _ => return false,
        }
        true
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.writer.into_inner().unwrap_or_default()
    }
    fn variables(&mut self, origin: &Origin<'_>, variables: &[Variable]) {
        for Variable { expression, type_name, reading, .. } in variables {
            match reading.children() {
                [] => self.write_row(origin, expression, type_name, reading),
                children => self.variables(origin, children),
            }
        }
    }

    fn write_row(&mut self, origin: &Origin<'_>, name: &str, type_name: &str, reading: &Reading) {
        self.row.clear();
        self.row.push_field(origin.kind);
        self.number(origin.hit);
        self.text(origin.site.and_then(|site| site.file.as_deref()).unwrap_or_default());
        self.number(origin.site.and_then(|site| site.line));
        let axes = origin.coordinates.map(|at| [at.block.0, at.thread.0]);
        (0..6).for_each(|axis| self.number(axes.map(|axes| axes.as_flattened()[axis])));
        self.text(name);
        self.text(type_name);
        self.row.push_field(reading.state().word());
        self.text(&reading.value().map(ToString::to_string).unwrap_or_default());
        self.row.push_field(if reading.maybe_unassigned() { "true" } else { "false" });
        let reason = if reading.maybe_stale() { Some("maybe-stale") } else { reading.reason() };
        self.row.push_field(reason.unwrap_or_default());
        // Writing to a vector cannot fail.
        self.writer.write_byte_record(self.row.as_byte_record()).ok();
    }

    fn text(&mut self, text: &str) {
        self.row.push_field(&defuse(text));
    }

    fn number(&mut self, number: Option<impl itoa::Integer>) {
        let mut digits = itoa::Buffer::new();
        self.row.push_field(number.map_or("", |number| digits.format(number)));
    }
}

/// Keeps a spreadsheet from running text as a formula. Numbers stay numbers.
fn defuse(cell: &str) -> Cow<'_, str> {
    let cell: Cow<'_, str> =
        if cell.contains(char::is_control) { super::printable(cell).into() } else { cell.into() };
    let risky = cell.trim_start().starts_with(['=', '+', '-', '@'])
        && !cell.parse().is_ok_and(f64::is_finite);
    if risky { format!("'{cell}").into() } else { cell }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_become_a_formula() {
        for (cell, safe) in
            [("=1+1", "'=1+1"), ("-me", "'-me"), (" @x", "' @x"), ("-1.5", "-1.5"), ("me", "me")]
        {
            assert_eq!(super::defuse(cell), safe);
        }
    }
}
