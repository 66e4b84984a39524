//! One element of a matrix product, rounded as the tensor cores of an H100 round it.

use warpdbg_ptx::Round;
use warpdbg_ptx::syntax::Format;

/// The number of bits that each term keeps below the binary point of the largest term.
const FRACTION_BITS: i32 = 25;

/// A float, with the exponent that its bits have. That of a subnormal is the least normal one.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Term {
    value: f64,
    exponent: i32,
}

impl Term {
    pub fn new(format: Format, bits: u64) -> Self {
        let value = format.value(if format == Format::Tf32 { bits & !0x1fff } else { bits });
        let least = if format == Format::Half { -14 } else { -126 };
        Self { value, exponent: ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(least) }
    }
}

/// Returns `a · b + sum`. The exact products and `sum` are aligned, cut, added, and rounded once.
pub(super) fn dot(a: &[Term], b: &[Term], sum: Term, result: Format) -> u64 {
    let product = |(a, b): (&Term, &Term)| Term {
        value: a.value * b.value,
        exponent: a.exponent + b.exponent,
    };
    let terms = || a.iter().zip(b).map(product).chain([sum]);
    let plain: f64 = terms().map(|term| term.value).sum();
    let largest = terms().filter(|term| term.value != 0.0).map(|term| term.exponent).max();
    let Some(largest) = largest.filter(|_| plain.is_finite()) else {
        return result.nearest(plain + 0.0);
    };
    let unit = 2_f64.powi(largest.max(-133) - FRACTION_BITS);
    let total = terms().map(|term| (term.value / unit) as i64).sum::<i64>() as f64 * unit;
    let bits = match result {
        Format::Single if total.abs() < 2_f64.powi(128) => result.round(total, Round::TowardZero),
        _ => result.nearest(total),
    };
    if bits == result.sign() { 0 } else { bits }
}
