//! Values as CSV: one row for each number.

use super::{Reading, Report, Site, Variable};
use crate::coordinates::Coordinates;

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

/// Where a row's value was read.
#[derive(Default)]
struct Origin<'a> {
    kind: &'static str,
    hit: Option<u64>,
    site: Option<&'a Site>,
    coordinates: Option<Coordinates>,
}

impl Origin<'_> {
    fn rows(&self, variables: &[Variable]) -> Vec<Vec<String>> {
        let leaves = variables.iter().flat_map(Variable::leaves);
        leaves.map(|leaf| self.row(&leaf.expression, &leaf.type_name, &leaf.reading)).collect()
    }

    fn row(&self, name: &str, type_name: &str, reading: &Reading) -> Vec<String> {
        fn shown(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let axes = self.coordinates.map(|at| [at.block.0, at.thread.0].concat());
        let reason = match reading.maybe_stale() {
            true => "maybe-stale".into(),
            false => serde_json::to_value(reading.reason).unwrap_or_default(),
        };
        let mut row = vec![self.kind.to_owned(), shown(self.hit)];
        row.push(shown(self.site.and_then(|site| site.file.as_ref())));
        row.push(shown(self.site.and_then(|site| site.line)));
        row.extend((0..6).map(|axis| shown(axes.as_ref().map(|axes| axes[axis]))));
        row.extend([name, type_name, reading.word()].map(str::to_owned));
        row.extend([
            shown(reading.value.as_ref()),
            reading.maybe_unassigned.to_string(),
            shown(reason.as_str()),
        ]);
        row.into_iter().map(defuse).collect()
    }
}

/// Keeps a spreadsheet from running text as a formula. Numbers stay numbers.
fn defuse(cell: String) -> String {
    let cell = super::printable(&cell);
    let risky = cell.trim_start().starts_with(['=', '+', '-', '@'])
        && !cell.parse().is_ok_and(f64::is_finite);
    if risky { format!("'{cell}") } else { cell }
}

/// `None` for a report that holds no values.
pub fn rows(report: &Report) -> Option<Vec<Vec<String>>> {
    Some(match report {
        Report::Trace(trace) => {
            let (site, coordinates) = (Some(&trace.site), trace.coordinates);
            Origin { kind: "trace", hit: Some(trace.hit), site, coordinates }.rows(&trace.variables)
        }
        Report::Locals(locals) => {
            let coordinates = locals.place.gpu.as_ref().map(|gpu| gpu.coordinates);
            Origin { kind: "locals", hit: None, site: Some(&locals.place.site), coordinates }
                .rows(&locals.variables)
        }
        Report::Print(printed) | Report::Expect { printed, .. } => {
            let kind = if matches!(report, Report::Print(_)) { "print" } else { "expect" };
            Origin { kind, hit: None, site: Some(&printed.site), coordinates: printed.coordinates }
                .rows(std::slice::from_ref(&printed.variable))
        }
        Report::Array(table) => {
            let origin = Origin { kind: "array", ..Origin::default() };
            table.cells().map(|(name, cell)| origin.row(&name, "", cell)).collect()
        }
        Report::Lanes(lanes) => {
            let row = |lane: &super::LaneValue| {
                let coordinates = Some(Coordinates { block: lanes.block, thread: lane.thread });
                let site = Site { line: lane.line, ..Site::default() };
                Origin { kind: "lanes", hit: None, site: Some(&site), coordinates }.row(
                    &lanes.expression,
                    "",
                    &lane.reading,
                )
            };
            lanes.lanes.iter().map(row).collect()
        }
        _ => return None,
    })
}

/// One line of CSV, with its line end.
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
            assert_eq!(super::defuse(cell.to_owned()), safe);
        }
    }
}
