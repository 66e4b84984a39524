//! Finds the first value that differs between two runs of one script.

use std::collections::HashMap;
use std::slice;
use warpdbg_cuda::Coordinates;
use warpdbg_report::{Comparison, Difference, Reading, Report, Scalar, Site, Stop};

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

/// Returns each value in the reports of a run, with its key and the place where it was read.
fn samples(reports: &[Report]) -> Vec<(Key, Site, &Reading)> {
    let (mut all, mut counts, mut here) = (Vec::new(), HashMap::new(), (None, Site::default()));
    let mut occurrence = |trace, thread, name: String| {
        let count = counts.entry((trace, thread, name)).or_insert(0);
        std::mem::replace(count, *count + 1)
    };
    for report in reports {
        if let Report::Stopped(Stop { place, .. }) | Report::Focus(place) = report {
            here = (place.gpu.as_ref().map(|gpu| gpu.coordinates), place.site.clone());
        }
        let (trace, thread, site, variables) = match report {
            Report::Trace(it) => (Some(it.breakpoint), it.coordinates, &it.site, &it.variables[..]),
            Report::Locals(locals) => (None, here.0, &here.1, &locals.variables[..]),
            Report::Print(it) => (None, it.coordinates, &it.site, slice::from_ref(&it.variable)),
            _ => (None, here.0, &here.1, &[][..]),
        };
        let mut add = |thread, expression, occurrence, reading| {
            all.push((Key { trace, thread, expression, occurrence }, site.clone(), reading));
        };
        for variable in variables {
            // Counted by variable, since a dead array has no elements to count.
            let count = occurrence(trace, thread, variable.name.clone());
            for leaf in variable.leaves() {
                add(thread, leaf.expression.clone(), count, &leaf.reading);
            }
        }
        if let Report::Lanes(lanes) = report {
            let count = occurrence(None, None, format!("lanes {}", lanes.expression));
            for lane in &lanes.lanes {
                let thread = Some(Coordinates { block: lanes.block, thread: lane.thread });
                add(thread, format!("{} (lanes)", lanes.expression), count, &lane.reading);
            }
        }
        if let Report::Array(table) = report {
            let count = occurrence(None, thread, format!("array {}", table.expression));
            table.cells().for_each(|(name, it)| add(thread, format!("{name} (array)"), count, it));
        }
    }
    all
}

/// Returns a value that can be compared: one that is certain, and is not an address.
fn comparable(reading: &Reading) -> Option<&Scalar> {
    reading.certain_value().filter(|value| !matches!(value, Scalar::Address(_)))
}

fn agree(first: &Scalar, second: &Scalar, tolerance: Tolerance) -> bool {
    let is_float = first.as_integer().is_none() || second.as_integer().is_none();
    let allowed = |a: f64, b: f64| tolerance.absolute + tolerance.relative * a.abs().max(b.abs());
    let close =
        |(a, b): (f64, f64)| a.is_finite() && b.is_finite() && (a - b).abs() <= allowed(a, b);
    first == second || (is_float && first.as_f64().zip(second.as_f64()).is_some_and(close))
}

/// Pairs the values that two runs have reported, and counts those that differ.
pub fn compare(first: &[Report], second: &[Report], tolerance: Tolerance) -> Comparison {
    let (first, second) = (samples(first), samples(second));
    let twins: HashMap<_, _> = second.iter().map(|(key, _, reading)| (key, *reading)).collect();
    let (mut result, mut paired) = (Comparison::default(), 0);
    for (key, site, reading) in &first {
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
    result.unpaired = (first.len() + second.len()).saturating_sub(2 * paired) as u64;
    result
}
