//! Text for a distribution.

use super::plural;
use super::threads::asides;
use crate::{Bin, Extreme, Population, Position, Scalar, Stats, unravel};
use std::fmt;
use std::fmt::Write;

const HISTOGRAM_WIDTH: u64 = 40;

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread(coordinates) => write!(f, "in {coordinates}"),
            Self::Index(index) => write!(f, "at [{index}]"),
        }
    }
}

pub(super) fn write(out: &mut String, stats: &Stats) -> fmt::Result {
    let (separator, noun, first_infinite, shape) = match &stats.population {
        Population::Threads => (" in", "thread", None, &[][..]),
        Population::Elements { first_infinite, shape } => {
            (":", "element", *first_infinite, &shape[..])
        }
    };
    let place = |position: Position| match position {
        Position::Index(index) if !shape.is_empty() => {
            format!("at {:?}", unravel(shape, index as u64).unwrap_or_default())
        }
        _ => position.to_string(),
    };
    write!(out, "{}{separator} {}", stats.expression, plural(stats.count, noun))?;
    for (length, before) in shape.iter().zip([","].into_iter().chain(std::iter::repeat(" ×"))) {
        write!(out, "{before} {length}")?;
    }
    asides(out, stats.unevaluated, stats.doubtful)?;
    writeln!(out)?;
    if stats.count == 0 {
        return write!(out, "  `print {}` says why it has no value.", stats.expression);
    }
    // Digits beyond a float's own would be noise, but other types need them.
    let number = |value: f64| match stats.min {
        Some(Extreme { value: Scalar::Single(_), .. }) => Scalar::Single(value as f32),
        _ => Scalar::Double(format!("{value:.14e}").parse().unwrap_or(value)),
    };
    for (name, extreme) in [("min", &stats.min), ("max", &stats.max)] {
        if let Some(Extreme { value, position }) = extreme {
            writeln!(out, "  {name}   {value}  {}", place(*position))?;
        }
    }
    stats.mean.iter().try_for_each(|&mean| writeln!(out, "  mean  {}", number(mean)))?;
    let first =
        |at: Option<Position>| at.map(|at| format!("  first {}", place(at))).unwrap_or_default();
    writeln!(out, "  NaN   {}{}", stats.nan, first(stats.first_nan))?;
    writeln!(out, "  inf   {}{}", stats.infinite, first(first_infinite))?;
    let tallest = stats.histogram.iter().map(|bin| bin.count).max().unwrap_or(1).max(1);
    // An edge needs only the digits that tell it from the next.
    let edge = |bin: &Bin| {
        let is_coarse = bin.from.fract() != 0.0 && bin.to - bin.from > bin.from.abs() * 1e-5;
        if is_coarse { Scalar::Single(bin.from as f32) } else { number(bin.from) }.to_string()
    };
    let width = stats.histogram.iter().map(|bin| edge(bin).len()).fold(12, usize::max);
    stats.histogram.iter().try_for_each(|bin| {
        let bar = "█".repeat((bin.count * HISTOGRAM_WIDTH).div_ceil(tallest) as usize);
        writeln!(out, "  {:>width$} {bar} {}", edge(bin), bin.count)
    })
}
