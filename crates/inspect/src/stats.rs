//! The distribution of a value over all resident threads, or of an array's elements.

use crate::buffer::Buffer;
use crate::survey::Sample;
use crate::{Expression, Inspector, Viewpoint};
use std::cmp::Ordering;
use warpdbg_report::ValueError;
use warpdbg_report::{Bin, Element, ElementStats, Error, Extreme, Result, Scalar, Stats};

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
            let is_whole = self.min.as_ref().is_some_and(|(min, _)| min.as_integer().is_some());
            (stats.mean, stats.histogram) =
                spread(self.finite.iter().copied(), low, high, is_whole);
        }
        stats
    }
}

impl Inspector<'_> {
    /// Over all resident threads.
    pub fn stats(&self, expression: &Expression) -> Result<Stats> {
        if self.is_array(expression) {
            return Err(Error::Value(ValueError::Other(format!(
                "{} is an array, not one number",
                expression.text
            ))));
        }
        let mut tally = Tally::new(expression);
        self.survey(expression, |lane, sample| tally.add(lane.thread.coordinates(), sample))?;
        let extreme =
            |found: &Option<_>| found.clone().map(|(value, holder)| Extreme { value, holder });
        let (min, max) = (extreme(&tally.min), extreme(&tally.max));
        Ok(Stats { first_nan: tally.first_nan, min, max, ..tally.summary() })
    }

    /// Over the elements of an array or a slice.
    pub fn element_stats(&self, at: Viewpoint, array: &Expression) -> Result<ElementStats> {
        match self.buffer(at, array) {
            Ok(buffer) => return Ok(buffer.stats(array)),
            // Some of its elements may have values all the same.
            Err(Error::Value(_) | Error::GdbRefused(_)) if self.is_array(array) => {}
            Err(other) => return Err(other),
        }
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

impl Buffer {
    fn stats(&self, expression: &Expression) -> ElementStats {
        let (numbers, mut others) = (&self.numbers, [(0, None); 2]);
        let mut extremes = [(f64::INFINITY, None), (f64::NEG_INFINITY, None)];
        for (index, value) in numbers.iter().enumerate() {
            if !value.is_finite() {
                let (count, first) = &mut others[usize::from(value.is_infinite())];
                (*count, *first) = (*count + 1, first.or(Some(self.first + index as i64)));
            } else if value < extremes[0].0 || value > extremes[1].0 || numbers.is_rounded(value) {
                for ((best, at), beats) in
                    extremes.iter_mut().zip([Ordering::Less, Ordering::Greater])
                {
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
        let [min, max] = extremes.map(|(_, at)| {
            at.map(|at| Element { value: numbers.exact(at), index: self.first + at as i64 })
        });
        let (finite, [(nan, first_nan), (infinite, first_infinite)]) =
            (numbers.iter().filter(|own| own.is_finite()), others);
        let found =
            min.as_ref().map(|_| spread(finite, extremes[0].0, extremes[1].0, numbers.is_whole()));
        let ((mean, histogram), expression) = (found.unwrap_or_default(), expression.text.clone());
        let (count, unevaluated, doubtful) = (numbers.len() as u64, 0, 0);
        ElementStats {
            expression,
            count,
            unevaluated,
            doubtful,
            nan,
            infinite,
            first_nan,
            first_infinite,
            min,
            max,
            mean,
            histogram,
        }
    }
}

/// The mean and the histogram of finite values.
fn spread(
    values: impl Iterator<Item = f64> + Clone,
    low: f64,
    high: f64,
    is_whole: bool,
) -> (Option<f64>, Vec<Bin>) {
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
    let mut sum = 0.0;
    for value in values.clone() {
        bins[(((value - low) / width) as usize).min(count - 1)].count += 1;
        sum += value;
    }
    // Dividing first loses digits, so it is kept for sums that overflow.
    let total = bins.iter().map(|bin| bin.count).sum::<u64>() as f64;
    let mean = if sum.is_finite() { sum / total } else { values.map(|value| value / total).sum() };
    (Some(mean.clamp(low, high)), bins)
}
