//! Text for a distribution.

use super::plural;
use super::threads::asides;
use crate::{Bin, Element, ElementStats, Extreme, Scalar, Stats};
use std::fmt;
use std::fmt::Write;

const HISTOGRAM_WIDTH: u64 = 40;

/// Its places are in words, such as `at [3]`.
struct Distribution<'a> {
    extremes: [Option<(&'a Scalar, String)>; 2],
    mean: Option<f64>,
    /// The NaNs and the infinities: how many, and the place of the first.
    others: [(u64, Option<String>); 2],
    histogram: &'a [Bin],
}

pub(super) fn thread_stats(out: &mut String, stats: &Stats) -> fmt::Result {
    write!(out, "{} in {}", stats.expression, plural(stats.count, "thread"))?;
    asides(out, stats.unevaluated, stats.doubtful)?;
    if stats.count == 0 {
        return no_value(out, &stats.expression);
    }
    let place = |thread| format!("in {thread}");
    Distribution {
        extremes: [&stats.min, &stats.max]
            .map(|found| found.as_ref().map(|Extreme { value, holder }| (value, place(*holder)))),
        mean: stats.mean,
        others: [(stats.nan, stats.first_nan.map(place)), (stats.infinite, None)],
        histogram: &stats.histogram,
    }
    .write(out)
}

pub(crate) fn element_stats(out: &mut String, stats: &ElementStats) -> fmt::Result {
    write!(out, "{}: {}", stats.expression, plural(stats.count, "element"))?;
    asides(out, stats.unevaluated, stats.doubtful)?;
    if stats.count == 0 {
        return no_value(out, &stats.expression);
    }
    let place = |index| format!("at [{index}]");
    Distribution {
        extremes: [&stats.min, &stats.max]
            .map(|found| found.as_ref().map(|Element { value, index }| (value, place(*index)))),
        mean: stats.mean,
        others: [(stats.nan, stats.first_nan), (stats.infinite, stats.first_infinite)]
            .map(|(count, first)| (count, first.map(place))),
        histogram: &stats.histogram,
    }
    .write(out)
}

fn no_value(out: &mut String, expression: &str) -> fmt::Result {
    write!(out, "\n  `print {expression}` says why it has no value.")
}

impl Distribution<'_> {
    fn write(&self, out: &mut String) -> fmt::Result {
        // Digits beyond a float's own would be noise, but other types need them.
        let is_single = matches!(self.extremes[0], Some((Scalar::Single(_), _)));
        let number = |value: f64| {
            if is_single {
                Scalar::Single(value as f32)
            } else {
                Scalar::Double(format!("{value:.14e}").parse().unwrap_or(value))
            }
        };
        writeln!(out)?;
        for (name, extreme) in ["min", "max"].iter().zip(&self.extremes) {
            extreme.iter().try_for_each(|(value, at)| writeln!(out, "  {name}   {value}  {at}"))?;
        }
        self.mean.iter().try_for_each(|&mean| writeln!(out, "  mean  {}", number(mean)))?;
        for (name, (count, first)) in ["NaN", "inf"].iter().zip(&self.others) {
            let first = first.as_ref().map(|at| format!("  first {at}")).unwrap_or_default();
            writeln!(out, "  {name}   {count}{first}")?;
        }
        let tallest = self.histogram.iter().map(|bin| bin.count).max().unwrap_or(1).max(1);
        // An edge needs only the digits that tell it from the next.
        let edge = |bin: &Bin| match bin.from.fract() != 0.0
            && bin.to - bin.from > bin.from.abs() * 1e-5
        {
            true => Scalar::Single(bin.from as f32).to_string(),
            false => number(bin.from).to_string(),
        };
        let width = self.histogram.iter().map(|bin| edge(bin).len()).fold(12, usize::max);
        self.histogram.iter().try_for_each(|bin| {
            let bar = "█".repeat((bin.count * HISTOGRAM_WIDTH).div_ceil(tallest) as usize);
            writeln!(out, "  {:>width$} {bar} {}", edge(bin), bin.count)
        })
    }
}
