//! The distribution of a value over all resident threads.

use super::expression::Expression;
use crate::report::{Bin, Extreme, Scalar, Stats};
use crate::{Result, Session};
use std::cmp::Ordering;

const BINS: usize = 10;

impl Session {
    pub fn stats(&self, expression: &Expression) -> Result<Stats> {
        let mut stats = Stats { expression: expression.text.clone(), ..Stats::default() };
        let mut finite = Vec::new();
        self.survey(expression, |lane, sample| {
            let Some((value, doubt)) = sample else {
                stats.unevaluated += 1;
                return;
            };
            let (holder, real) = (lane.thread.coordinates(), value.as_f64().unwrap_or(f64::NAN));
            stats.count += 1;
            stats.doubtful += u64::from(doubt);
            if real.is_nan() {
                stats.nan += 1;
                stats.first_nan.get_or_insert(holder);
            } else if real.is_infinite() {
                stats.infinite += 1;
            } else {
                finite.push(real);
                for (extreme, beats) in
                    [(&mut stats.min, Ordering::Less), (&mut stats.max, Ordering::Greater)]
                {
                    if extreme.as_ref().is_none_or(|best| value.compare(&best.value) == Some(beats))
                    {
                        *extreme = Some(Extreme { value: value.clone(), holder });
                    }
                }
            }
        })?;
        let bound = |extreme: &Option<Extreme>| {
            extreme.as_ref().and_then(|found| Scalar::as_f64(&found.value))
        };
        if let (Some(low), Some(high)) = (bound(&stats.min), bound(&stats.max)) {
            // Dividing first loses digits, so it is kept for sums that overflow.
            let (sum, count) = (finite.iter().sum::<f64>(), finite.len() as f64);
            let mean = if sum.is_finite() {
                sum / count
            } else {
                finite.iter().map(|value| value / count).sum()
            };
            stats.mean = Some(mean.clamp(low, high));
            let is_whole = stats.min.as_ref().is_some_and(|min| min.value.as_integer().is_some());
            stats.histogram = histogram(&finite, low, high, is_whole);
        }
        Ok(stats)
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
