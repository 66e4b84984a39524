//! The distribution of a value over all resident threads, or of an array's elements.

use crate::buffer::Buffer;
use crate::survey::MaybeNumber;
use crate::{Expression, Inspector};
use std::cmp::Ordering::{Greater, Less};
use tracing::debug;
use warpdbg_report::{Bin, Error, Extreme, Population, Position, Result, Stats};

const BINS: usize = 10;

/// Gathers [`Stats`] from values that are read one by one.
struct Tally {
    stats: Stats,
    finite: Vec<f64>,
}

impl Tally {
    fn new(expression: &Expression, population: Population) -> Self {
        let stats = Stats { expression: expression.text.clone(), population, ..Stats::default() };
        Self { stats, finite: Vec::new() }
    }

    fn add(&mut self, position: Position, number: MaybeNumber) {
        let stats = &mut self.stats;
        let Some((real, (value, is_doubtful))) = number.and_then(|n| Some((n.0.as_f64()?, n)))
        else {
            return stats.unevaluated += 1;
        };
        stats.count += 1;
        stats.doubtful += u64::from(is_doubtful);
        if !real.is_finite() {
            return count_non_finite(stats, real, position);
        }
        self.finite.push(real);
        for (extreme, beats) in [(&mut stats.min, Less), (&mut stats.max, Greater)] {
            if extreme.as_ref().is_none_or(|best| value.compare(&best.value) == Some(beats)) {
                *extreme = Some(Extreme { value: value.clone(), position });
            }
        }
    }

    fn finish(self) -> Stats {
        with_histogram(self.stats, self.finite.iter().copied())
    }
}

impl Inspector<'_> {
    /// Returns the distribution of an array's elements, or else that of a value over all threads.
    pub fn stats(&self, expression: &Expression) -> Result<Stats> {
        let is_array = self.is_array(expression);
        if !is_array && !self.is_buffer_pointer(expression) {
            let mut tally = Tally::new(expression, Population::Threads);
            self.survey(expression, |lane, number| {
                tally.add(Position::Thread(lane.thread.coordinates()), number)
            })?;
            return Ok(tally.finish());
        }
        let at = self.viewpoint()?;
        let mut tally = Tally::new(
            expression,
            Population::Elements { first_infinite: None, shape: Vec::new() },
        );
        match self.buffer(at, expression) {
            Ok(buffer) => return Ok(buffer.stats(tally.stats)),
            Err(error @ (Error::Value(_) | Error::GdbRefused(_))) if is_array => {
                debug!(%error, "elements are read one by one, since some may have values");
            }
            Err(other) => return Err(other),
        }
        self.each_element(at, expression, |index, reading| {
            let number = reading.value().map(|value| (value.clone(), reading.doubt().is_some()));
            tally.add(Position::Index(index), number);
        })?;
        Ok(tally.finish())
    }
}

impl Buffer {
    /// Fills in empty `stats`. A buffer can have billions of elements, so they are compared as
    /// floats, and exactly only where rounding makes two large integers look equal.
    pub(crate) fn stats(&self, mut stats: Stats) -> Stats {
        let numbers = &self.numbers;
        let position = |index: usize| Position::Index(self.first + index as i64);
        let mut extremes = [(f64::INFINITY, None), (f64::NEG_INFINITY, None)];
        for (index, value) in numbers.iter().enumerate() {
            if !value.is_finite() {
                count_non_finite(&mut stats, value, position(index));
            } else if value < extremes[0].0 || value > extremes[1].0 || numbers.is_rounded(value) {
                for ((best, at), beats) in extremes.iter_mut().zip([Less, Greater]) {
                    let order = match *at {
                        Some(at) if value == *best && numbers.is_rounded(value) => {
                            numbers.exact(index).compare(&numbers.exact(at))
                        }
                        _ => value.partial_cmp(best),
                    };
                    if order == Some(beats) {
                        (*best, *at) = (value, Some(index));
                    }
                }
            }
        }
        let extreme = |index| Extreme { value: numbers.exact(index), position: position(index) };
        [stats.min, stats.max] = extremes.map(|(_, index)| index.map(extreme));
        stats.count = numbers.len() as u64;
        if let Population::Elements { shape, .. } = &mut stats.population {
            shape.extend(self.tensor_shape().unwrap_or_default());
        }
        with_histogram(stats, numbers.iter().filter(|value| value.is_finite()))
    }
}

#[inline]
fn count_non_finite(stats: &mut Stats, value: f64, position: Position) {
    if value.is_nan() {
        stats.nan += 1;
        stats.first_nan.get_or_insert(position);
    } else {
        stats.infinite += 1;
        if let Population::Elements { first_infinite, .. } = &mut stats.population {
            first_infinite.get_or_insert(position);
        }
    }
}

/// Adds the mean and the histogram of the finite `values` to stats that have their extremes.
fn with_histogram(stats: Stats, values: impl Iterator<Item = f64> + Clone) -> Stats {
    let bound = |extreme: &Option<Extreme>| extreme.as_ref()?.value.as_f64();
    let (Some(low), Some(high)) = (bound(&stats.min), bound(&stats.max)) else { return stats };
    let (count, width) = match &stats.min {
        Some(min) if min.value.as_integer().is_some() => {
            let width = ((high - low + 1.0) / BINS as f64).ceil();
            (((high - low) / width) as usize + 1, width)
        }
        _ if low == high => (1, 0.0),
        _ => (BINS, high / BINS as f64 - low / BINS as f64),
    };
    let edge = |index: usize| low + width * index as f64;
    let bin = |index| Bin { from: edge(index), to: edge(index + 1), count: 0 };
    let (mut histogram, mut sum) = (Vec::from_iter((0..count).map(bin)), 0.0);
    for value in values.clone() {
        histogram[(((value - low) / width) as usize).min(count - 1)].count += 1;
        sum += value;
    }
    // Dividing first loses digits, so it is kept for sums that overflow.
    let total = histogram.iter().map(|bin| bin.count).sum::<u64>() as f64;
    let mean = if sum.is_finite() { sum / total } else { values.map(|value| value / total).sum() };
    Stats { mean: Some(mean.clamp(low, high)), histogram, ..stats }
}
