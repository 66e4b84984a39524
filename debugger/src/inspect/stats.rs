//! The distribution of a value over all resident threads, or of an array's elements.

use super::Viewpoint;
use super::expression::Expression;
use super::survey::Sample;
use crate::report::{Bin, Element, ElementStats, Extreme, Scalar, Stats};
use crate::{Error, Result, Session};
use std::cmp::Ordering;

const BINS: usize = 10;

/// `At` says where a value was found.
struct Tally<At> {
    /// Its counts; the rest is filled in at the end.
    counts: Stats,
    first_nan: Option<At>,
    first_infinite: Option<At>,
    min: Option<(Scalar, At)>,
    max: Option<(Scalar, At)>,
    finite: Vec<f64>,
}

impl<At: Copy> Tally<At> {
    fn new(expression: &Expression) -> Self {
        let counts = Stats { expression: expression.text.clone(), ..Stats::default() };
        let (first_nan, first_infinite, min, max, finite) = Default::default();
        Self { counts, first_nan, first_infinite, min, max, finite }
    }

    fn add(&mut self, at: At, sample: Sample) {
        let Some((real, (value, doubt))) =
            sample.and_then(|found| Some((found.0.as_f64()?, found)))
        else {
            self.counts.unevaluated += 1;
            return;
        };
        self.counts.count += 1;
        self.counts.doubtful += u64::from(doubt);
        if real.is_nan() {
            self.counts.nan += 1;
            self.first_nan.get_or_insert(at);
        } else if real.is_infinite() {
            self.counts.infinite += 1;
            self.first_infinite.get_or_insert(at);
        } else {
            self.finite.push(real);
            for (extreme, beats) in
                [(&mut self.min, Ordering::Less), (&mut self.max, Ordering::Greater)]
            {
                if extreme.as_ref().is_none_or(|(best, _)| value.compare(best) == Some(beats)) {
                    *extreme = Some((value.clone(), at));
                }
            }
        }
    }

    /// Without the places of its values.
    fn summary(&self) -> Stats {
        let mut stats = self.counts.clone();
        let bound = |extreme: &Option<(Scalar, At)>| extreme.as_ref()?.0.as_f64();
        if let (Some(low), Some(high)) = (bound(&self.min), bound(&self.max)) {
            // Dividing first loses digits, so it is kept for sums that overflow.
            let (sum, count) = (self.finite.iter().sum::<f64>(), self.finite.len() as f64);
            let mean = if sum.is_finite() {
                sum / count
            } else {
                self.finite.iter().map(|value| value / count).sum()
            };
            stats.mean = Some(mean.clamp(low, high));
            let is_whole = self.min.as_ref().is_some_and(|(min, _)| min.as_integer().is_some());
            stats.histogram = histogram(&self.finite, low, high, is_whole);
        }
        stats
    }
}

impl Session {
    /// Over all resident threads.
    pub fn stats(&self, expression: &Expression) -> Result<Stats> {
        if self.is_array(expression) {
            return Err(Error::Type(format!("{} is an array, not one number", expression.text)));
        }
        let mut tally = Tally::new(expression);
        self.survey(expression, |lane, sample| tally.add(lane.thread.coordinates(), sample))?;
        let extreme =
            |found: &Option<_>| found.clone().map(|(value, holder)| Extreme { value, holder });
        let (min, max) = (extreme(&tally.min), extreme(&tally.max));
        Ok(Stats { first_nan: tally.first_nan, min, max, ..tally.summary() })
    }

    /// Over the elements of an array or a slice.
    pub(crate) fn element_stats(&self, at: Viewpoint, array: &Expression) -> Result<ElementStats> {
        let mut tally = Tally::new(array);
        self.each_element(at, array, |index, reading| {
            tally.add(index, reading.value.clone().map(|value| (value, reading.doubt().is_some())));
        })?;
        let element =
            |found: &Option<_>| found.clone().map(|(value, index)| Element { value, index });
        let Stats {
            expression, count, unevaluated, doubtful, nan, infinite, mean, histogram, ..
        } = tally.summary();
        Ok(ElementStats {
            expression,
            count,
            unevaluated,
            doubtful,
            nan,
            infinite,
            first_nan: tally.first_nan,
            first_infinite: tally.first_infinite,
            min: element(&tally.min),
            max: element(&tally.max),
            mean,
            histogram,
        })
    }
}

fn histogram(values: &[f64], low: f64, high: f64, is_whole: bool) -> Vec<Bin> {
    let (count, width) = match is_whole {
        true => {
            let width = ((high - low + 1.0) / BINS as f64).ceil();
            (((high - low) / width) as usize + 1, width)
        }
        false if low == high => (1, 0.0),
        false => (BINS, high / BINS as f64 - low / BINS as f64),
    };
    let edge = |index: usize| low + width * index as f64;
    let mut bins: Vec<_> =
        (0..count).map(|index| Bin { from: edge(index), to: edge(index + 1), count: 0 }).collect();
    for value in values {
        bins[(((value - low) / width) as usize).min(count - 1)].count += 1;
    }
    bins
}
