//! Values as CSV: one row for each number.

use crate::{Reading, Report, Site, Variable};
use csv::StringRecord;
use std::borrow::Cow;
use warpdbg_cuda::Coordinates;

pub const HEADER: [&str; 16] = [
    "kind",
    "hit",
    "file",
    "line",
    "block_x",
    "block_y",
    "block_z",
    "thread_x",
    "thread_y",
    "thread_z",
    "name",
    "type",
    "state",
    "value",
    "maybe_unassigned",
    "reason",
];

/// The columns that say where a row's value was read.
#[derive(Default)]
struct Origin<'a> {
    kind: &'static str,
    hit: Option<u64>,
    site: Option<&'a Site>,
    coordinates: Option<Coordinates>,
}

/// Builds all rows in one reused record, since a trace can have millions.
struct Table<'a, F> {
    row: &'a mut StringRecord,
    take: F,
}

impl<F: FnMut(&StringRecord)> Table<'_, F> {
    fn variables(&mut self, origin: &Origin<'_>, variables: &[Variable]) {
        for Variable { expression, type_name, reading, .. } in variables {
            match reading.children() {
                [] => self.add(origin, expression, type_name, reading),
                children => self.variables(origin, children),
            }
        }
    }

    fn add(&mut self, origin: &Origin<'_>, name: &str, type_name: &str, reading: &Reading) {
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
        (self.take)(self.row);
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

fn each_row(
    report: &Report,
    row: &mut StringRecord,
    take: impl FnMut(&StringRecord),
) -> Option<()> {
    let mut table = Table { row, take };
    match report {
        Report::Trace(trace) => {
            let (site, coordinates) = (Some(&trace.site), trace.coordinates);
            let origin = Origin { kind: "trace", hit: Some(trace.hit), site, coordinates };
            table.variables(&origin, &trace.variables);
        }
        Report::Locals(locals) => {
            let coordinates = locals.place.gpu.as_ref().map(|gpu| gpu.coordinates);
            let origin =
                Origin { kind: "locals", hit: None, site: Some(&locals.place.site), coordinates };
            table.variables(&origin, &locals.variables);
        }
        Report::Print(printed) | Report::Expect { printed, .. } => {
            let kind = if matches!(report, Report::Print(_)) { "print" } else { "expect" };
            let (site, coordinates) = (Some(&printed.site), printed.coordinates);
            let origin = Origin { kind, hit: None, site, coordinates };
            table.variables(&origin, std::slice::from_ref(&printed.variable));
        }
        Report::Array(array) => {
            let origin = Origin { kind: "array", ..Origin::default() };
            array.cells().for_each(|(name, cell)| table.add(&origin, &name, "", cell));
        }
        Report::Lanes(lanes) => {
            for lane in &lanes.lanes {
                let coordinates = Some(Coordinates { block: lanes.block, thread: lane.thread });
                let site = Site { line: lane.line, ..Site::default() };
                let origin = Origin { kind: "lanes", hit: None, site: Some(&site), coordinates };
                table.add(&origin, &lanes.expression, "", &lane.reading);
            }
        }
        _ => return None,
    }
    Some(())
}

/// Returns the CSV rows of a report, or `None` for a report that holds no values.
pub fn rows(report: &Report) -> Option<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    let take = |row: &StringRecord| rows.push(row.iter().map(str::to_owned).collect());
    each_row(report, &mut StringRecord::new(), take).map(|()| rows)
}

/// The rows of several reports, as lines of CSV.
pub struct Lines {
    writer: csv::Writer<Vec<u8>>,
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
        // Writing to a vector cannot fail.
        let take = |row: &StringRecord| drop(self.writer.write_byte_record(row.as_byte_record()));
        each_row(report, &mut self.row, take).is_some()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.writer.into_inner().unwrap_or_default()
    }
}

/// Returns one line of CSV, with its line end.
pub fn line(cells: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing to a vector cannot fail.
    writer.write_record(cells).ok();
    writer.into_inner().unwrap_or_default()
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
