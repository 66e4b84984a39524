//! Finds the first value that differs between two runs of one script.

use std::collections::HashMap;
use warpdbg_cuda::Coordinates;
use warpdbg_report::{Comparison, Difference, Reading, Report, Scalar, Site, Stop, Variable};

/// Floats agree if they differ by at most `absolute + relative * the larger magnitude`.
#[derive(Debug, Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

/// What pairs a value with the same in the other run, where threads may come in another order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Key {
    trace: Option<u32>,
    thread: Option<Coordinates>,
    expression: String,
    occurrence: usize,
}

struct Sample<'a> {
    key: Key,
    site: Site,
    reading: &'a Reading,
}

fn samples(reports: &[Report]) -> Vec<Sample<'_>> {
    let (mut all, mut counts, mut here) = (Vec::new(), HashMap::new(), (None, Site::default()));
    for report in reports {
        if let Report::Stopped(Stop { place, .. }) | Report::Focus(place) = report {
            here = (place.gpu.as_ref().map(|gpu| gpu.coordinates), place.site.clone());
        }
        let (mut trace, (mut thread, mut site)) = (None, here.clone());
        let variables: Vec<&Variable> = match report {
            Report::Trace(hit) => {
                (trace, thread, site) = (Some(hit.breakpoint), hit.coordinates, hit.site.clone());
                hit.variables.iter().collect()
            }
            Report::Locals(locals) => locals.variables.iter().collect(),
            Report::Print(printed) => {
                (thread, site) = (printed.coordinates, printed.site.clone());
                vec![&printed.variable]
            }
            _ => Vec::new(),
        };
        let mut occurrence = |trace, thread, name: String| {
            let count = counts.entry((trace, thread, name)).or_insert(0);
            std::mem::replace(count, *count + 1)
        };
        let mut readings = Vec::new();
        for variable in variables {
            // Counted by variable, since a dead array has no elements to count.
            let count = occurrence(trace, thread, variable.name.clone());
            let leaves = variable.leaves().into_iter();
            readings
                .extend(leaves.map(|leaf| (thread, leaf.expression.clone(), count, &leaf.reading)));
        }
        if let Report::Lanes(lanes) = report {
            let count = occurrence(None, None, format!("lanes {}", lanes.expression));
            let at = |thread| Some(Coordinates { block: lanes.block, thread });
            let name = format!("{} (lanes)", lanes.expression);
            readings.extend(
                lanes
                    .lanes
                    .iter()
                    .map(|lane| (at(lane.thread), name.clone(), count, &lane.reading)),
            );
        }
        if let Report::Array(table) = report {
            let count = occurrence(None, thread, format!("array {}", table.expression));
            readings.extend(
                table.cells().map(|(name, cell)| (thread, format!("{name} (array)"), count, cell)),
            );
        }
        all.extend(readings.into_iter().map(|(thread, expression, occurrence, reading)| Sample {
            key: Key { trace, thread, expression, occurrence },
            site: site.clone(),
            reading,
        }));
    }
    all
}

/// Returns a value that can be compared: one that is certain, and is not an address.
fn comparable(reading: &Reading) -> Option<&Scalar> {
    reading.certain_value().filter(|value| !matches!(value, Scalar::Address(_)))
}

fn agree(first: &Scalar, second: &Scalar, tolerance: Tolerance) -> bool {
    let is_float = first.as_integer().is_none() || second.as_integer().is_none();
    let close = |(a, b): (f64, f64)| {
        a.is_finite()
            && b.is_finite()
            && (a - b).abs() <= tolerance.absolute + tolerance.relative * a.abs().max(b.abs())
    };
    first == second || (is_float && first.as_f64().zip(second.as_f64()).is_some_and(close))
}

pub fn compare(first: &[Report], second: &[Report], tolerance: Tolerance) -> Comparison {
    let (first, second) = (samples(first), samples(second));
    let twins: HashMap<_, _> = second.iter().map(|sample| (&sample.key, sample.reading)).collect();
    let (mut result, mut paired) = (Comparison::default(), 0);
    for Sample { key, site, reading } in &first {
        let Some(twin) = twins.get(key) else { continue };
        paired += 1;
        let Some((a, b)) = comparable(reading).zip(comparable(twin)) else {
            result.skipped += 1;
            continue;
        };
        result.compared += 1;
        if !agree(a, b, tolerance) {
            result.differences += 1;
            result.first_difference.get_or_insert_with(|| Difference {
                expression: key.expression.clone(),
                coordinates: key.thread,
                site: site.clone(),
                values: [a.clone(), b.clone()],
            });
        }
    }
    Comparison {
        unpaired: (first.len() + second.len()).saturating_sub(2 * paired) as u64,
        ..result
    }
}
