//! Matrix products, rounded as the tensor cores of an H100 round them.
//!
//! Each element is one fused sum of the old value and the exact products. All terms are aligned to
//! the largest exponent, cut toward zero, added exactly, and rounded once.

use crate::machine::vectorised;
use warpdbg_ptx::Round;
use warpdbg_ptx::syntax::{Format, Type};

/// The number of bits below the binary point in an aligned term.
const FRACTION_BITS: u32 = 25;
/// How many of those are kept in a product of 8-bit floats, and in its result.
const NARROW_FRACTION_BITS: u32 = 13;
/// The least exponent that terms are aligned to.
const LEAST_EXPONENT: i32 = -133;
/// Exponents that stand for a zero, and for an infinity or a NaN.
const ZERO: i32 = -1000;
const NOT_FINITE: i32 = 4000;
/// The number of columns that are computed together. Every shape's is a multiple of it.
const COLUMNS: usize = 8;

/// The types in a product `a · b + sum`, other than `f64`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Product {
    pub a: Type,
    pub b: Type,
    pub sum: Type,
    pub result: Type,
    /// Whether an integer result is clamped, and does not wrap.
    pub saturates: bool,
}

/// Floats as integers and powers of two. The exponent of a subnormal is the least normal one.
struct Terms {
    significands: Vec<i32>,
    exponents: Vec<i32>,
}

/// Returns the number of bits in a format's exponent and in its fraction, and of those it ignores.
fn fields(format: Format) -> (u32, u32, u32) {
    match format {
        Format::E4m3 => (4, 3, 0),
        Format::E5m2 => (5, 2, 0),
        Format::Half => (5, 10, 0),
        Format::Bfloat => (8, 7, 0),
        Format::Tf32 => (8, 10, 13),
        Format::Single | Format::Double => (8, 23, 0),
    }
}

fn value(format: Format, bits: u32) -> f64 {
    let ignored = fields(format).2;
    format.value((bits >> ignored << ignored).into())
}

/// Returns the number that an element of a factor stands for in a product.
pub(crate) fn product_term(ty: Type, bits: u32) -> f64 {
    ty.format().map_or_else(|| ty.integer(bits.into()) as f64, |format| value(format, bits))
}

impl Terms {
    /// Splits floats, so that the significands have `point` bits below their binary point.
    #[inline(always)]
    fn new(format: Format, all: &[u32], point: u32) -> Self {
        let (exponent_bits, fraction_bits, ignored) = fields(format);
        let (sign, unit) = (1_u32 << (exponent_bits + fraction_bits), 1_u32 << fraction_bits);
        // This format has one NaN, and no infinity.
        let first_special = if format == Format::E4m3 { sign - 1 } else { sign - unit };
        let bias = (1 << (exponent_bits - 1)) - 1;
        let (mut significands, mut exponents) = (vec![0; all.len()], vec![0; all.len()]);
        for ((significand, exponent), bits) in significands.iter_mut().zip(&mut exponents).zip(all)
        {
            let (bits, magnitude) = (bits >> ignored, bits >> ignored & (sign - 1));
            let field = (magnitude >> fraction_bits).max(1);
            let whole =
                ((magnitude - ((field - 1) << fraction_bits)) << (point - fraction_bits)) as i32;
            *significand = if bits & sign == 0 { whole } else { -whole };
            *exponent = match magnitude {
                0 => ZERO,
                _ if magnitude >= first_special => NOT_FINITE,
                _ => field as i32 - bias,
            };
        }
        Self { significands, exponents }
    }
}

/// Shifts a term to the right, toward zero.
#[inline(always)]
fn aligned(term: i32, shift: i32) -> i32 {
    let magnitude = (term.unsigned_abs() >> (shift as u32).min(31)) as i32;
    if term < 0 { -magnitude } else { magnitude }
}

/// Rounds an exact sum: an `f32` toward zero, keeping `kept` bits of its fraction, and an `f16` to
/// the nearest. A zero is always positive.
#[inline(always)]
fn rounded(total: f64, format: Format, kept: u32) -> u32 {
    let cut = |kept: u32| f64::from_bits(total.to_bits() & u64::MAX << (52 - kept));
    let bits = match format {
        Format::Single if total.abs() >= f32::MIN_POSITIVE.into() => (cut(kept) as f32).to_bits(),
        _ if total == 0.0 => 0,
        Format::Single => format.round(total, Round::TowardZero) as u32,
        _ => {
            // An odd last bit stands for what was cut, so that the second rounding is exact.
            let is_inexact = cut(23) != total;
            format
                .nearest(f32::from_bits((cut(23) as f32).to_bits() | u32::from(is_inexact)).into())
                as u32
        }
    };
    if u64::from(bits) == format.sign() { 0 } else { bits }
}

impl Product {
    /// Adds `a · b` to `sums`. All three are given row by row, and `b` has `k` rows.
    pub fn multiply(&self, a: &[u32], b: &[u32], sums: &mut [u32], k: usize) {
        vectorised(
            #[inline(always)]
            || match [self.a, self.b, self.sum, self.result].map(Type::format) {
                [Some(left), Some(right), Some(sum), Some(result)] => {
                    multiply_floats([left, right, sum, result], (a, b), sums, k);
                }
                _ => self.multiply_integers(a, b, sums, k),
            },
        );
    }

    #[inline(always)]
    fn multiply_integers(&self, a: &[u32], b: &[u32], sums: &mut [u32], k: usize) {
        let extended = |ty: Type, all: &[u32]| {
            let extend = ty.extender();
            Vec::from_iter(all.iter().map(|bits| extend((*bits).into()) as i32))
        };
        let (a, b, n) = (extended(self.a, a), extended(self.b, b), b.len() / k);
        let mut totals = vec![0; n];
        for (row, sums) in a.chunks(k).zip(sums.chunks_mut(n)) {
            totals.fill(0);
            for (factor, others) in row.iter().zip(b.chunks(n)) {
                for (total, other) in totals.iter_mut().zip(others) {
                    *total = factor.wrapping_mul(*other).wrapping_add(*total);
                }
            }
            for (sum, total) in sums.iter_mut().zip(&totals) {
                let add = if self.saturates { i32::saturating_add } else { i32::wrapping_add };
                *sum = add(*sum as i32, *total) as u32;
            }
        }
    }

    /// Computes which results are unset, from the operands' unset bits. The arguments are those of
    /// [`Self::multiply`].
    pub fn spread_unset(a: &[u32], b: &[u32], sums: &mut [u32], k: usize) {
        let n = b.len() / k;
        let mut columns = vec![0; n];
        for row in b.chunks(n) {
            columns.iter_mut().zip(row).for_each(|(any, bits)| *any |= bits);
        }
        for (row, sums) in a.chunks(k).zip(sums.chunks_mut(n)) {
            let in_row = row.iter().fold(0, |any, bits| any | bits);
            for (sum, in_column) in sums.iter_mut().zip(&columns) {
                *sum = if *sum | in_row | in_column == 0 { 0 } else { u32::MAX };
            }
        }
    }
}

#[inline(always)]
fn multiply_floats(formats: [Format; 4], (a, b): (&[u32], &[u32]), sums: &mut [u32], k: usize) {
    let ([left_format, right_format, sum_format, result], n) = (formats, b.len() / k);
    let right_point = fields(right_format).1;
    let is_narrow = matches!(left_format, Format::E4m3 | Format::E5m2);
    let kept = if is_narrow { NARROW_FRACTION_BITS } else { FRACTION_BITS };
    let dropped = (FRACTION_BITS - kept) as i32;
    let left = Terms::new(left_format, a, FRACTION_BITS - right_point);
    let right = Terms::new(right_format, b, right_point);
    let old = Terms::new(sum_format, sums, FRACTION_BITS);
    let columns = |all: &[i32], at: usize| -> [i32; COLUMNS] {
        all[at..at + COLUMNS].try_into().unwrap_or_default()
    };
    for (row, sums) in sums.chunks_mut(n).enumerate() {
        let (factors, exponents) =
            (&left.significands[row * k..][..k], &left.exponents[row * k..][..k]);
        for first in (0..n).step_by(COLUMNS) {
            let old_exponents = columns(&old.exponents, row * n + first);
            let mut largest = old_exponents.map(|exponent| exponent.max(LEAST_EXPONENT));
            for (inner, exponent) in exponents.iter().enumerate() {
                let others = columns(&right.exponents, inner * n + first);
                for column in 0..COLUMNS {
                    largest[column] = largest[column].max(exponent.wrapping_add(others[column]));
                }
            }
            // The sum of the products fits in 32 bits, but only just.
            let mut totals = [0_i32; COLUMNS];
            for (inner, (factor, exponent)) in factors.iter().zip(exponents).enumerate() {
                let others = columns(&right.significands, inner * n + first);
                let other_exponents = columns(&right.exponents, inner * n + first);
                let lift = dropped - exponent;
                for column in 0..COLUMNS {
                    let shift =
                        largest[column].wrapping_add(lift).wrapping_sub(other_exponents[column]);
                    let term = aligned(factor.wrapping_mul(others[column]), shift);
                    totals[column] = totals[column].wrapping_add(term);
                }
            }
            let old_significands = columns(&old.significands, row * n + first);
            for (column, sum) in sums[first..first + COLUMNS].iter_mut().enumerate() {
                let largest = largest[column];
                if largest > NOT_FINITE / 2 {
                    let pairs = a[row * k..][..k].iter().zip(b[first + column..].iter().step_by(n));
                    let products =
                        pairs.map(|(x, y)| value(left_format, *x) * value(right_format, *y));
                    *sum = result.nearest(products.sum::<f64>() + value(sum_format, *sum)) as u32;
                    continue;
                }
                let old =
                    aligned(old_significands[column], largest - old_exponents[column] + dropped);
                let unit = f64::from_bits(((largest - kept as i32 + 1023) as u64) << 52);
                let total = (f64::from(totals[column]) + f64::from(old)) * unit;
                *sum = rounded(total, result, kept.min(23));
            }
        }
    }
}
