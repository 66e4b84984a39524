//! The arithmetic of each float format, on its bits, as a GPU does it. An `f64` holds each exactly.

use crate::syntax::Format;
pub use rustc_apfloat::Round;
use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Single};
use rustc_apfloat::{Float, FloatConvert};

const DOUBLE_NAN: u64 = 0xfff8 << 48;

/// Runs `$work` with `$soft` naming the software type of a format.
macro_rules! in_format {
    ($format:expr, $soft:ident => $work:expr) => {
        in_format!($format, $soft => $work; E4m3 Float8E4M3FN, E5m2 Float8E5M2, Half Half,
            Bfloat BFloat, Tf32 Single, Single Single, Double Double)
    };
    ($format:expr, $soft:ident => $work:expr; $($name:ident $ty:ty),*) => {
        match $format { $(Format::$name => { type $soft = $ty; $work })* }
    };
}

/// A basic float operation. `Fused` is `a * b + c`, rounded once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Fused,
}

impl Arithmetic {
    /// Returns the operands in the order in which a GPU prefers their NaNs.
    #[inline(always)]
    pub fn by_priority(self, [a, b, c]: [u64; 3]) -> [u64; 3] {
        if self == Self::Divide { [a, b, c] } else { [b, c, a] }
    }

    #[inline(always)]
    pub fn wide(self, [a, b, c]: [f64; 3]) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Fused => a.mul_add(b, c),
        }
    }
}

impl Format {
    #[inline]
    pub fn sign(self) -> u64 {
        in_format!(self, Soft => 1 << (Soft::BITS - 1))
    }

    /// Returns the NaN that a GPU makes.
    #[inline]
    pub fn nan(self) -> u64 {
        if self == Self::Double { DOUBLE_NAN } else { self.sign() - 1 }
    }

    pub fn largest(self) -> f64 {
        self.value(in_format!(self, Soft => Soft::largest().to_bits() as u64))
    }

    #[inline]
    pub fn is_subnormal(self, bits: u64) -> bool {
        let magnitude = bits & (self.sign() - 1);
        magnitude != 0 && magnitude < in_format!(self, Soft => 1 << (Soft::PRECISION - 1))
    }

    #[inline]
    pub fn flushed(self, bits: u64, flushes: bool) -> u64 {
        if flushes && self.is_subnormal(bits) { bits & self.sign() } else { bits }
    }

    /// Flushes a result as `.ftz` does: if it would be subnormal at full precision, even though it
    /// rounds up to the least normal number.
    pub fn flushed_result(self, bits: u64, exact: f64, round: Round) -> u64 {
        let is_tiny = self.is_subnormal((bits & (self.sign() - 1)).saturating_sub(1))
            && self.value(self.round(2.0 * exact, round)).abs() < 2.0 * self.value(bits).abs();
        if is_tiny { bits & self.sign() } else { self.flushed(bits, true) }
    }

    /// Returns a NaN result. A double keeps the first NaN operand; other formats have one NaN.
    #[inline(always)]
    pub fn nan_from<const N: usize>(self, operands: [u64; N]) -> u64 {
        let keep = |later, bits| if f64::from_bits(bits).is_nan() { bits | 1 << 51 } else { later };
        if self != Self::Double {
            return self.nan();
        }
        operands.into_iter().rev().fold(DOUBLE_NAN, keep)
    }

    /// Converts a double's NaN to this format, keeping its sign and its upper bits.
    pub fn narrowed_nan(self, bits: u64) -> u64 {
        let fraction = in_format!(self, Soft => Soft::PRECISION - 1);
        let quiet = (self.sign() - 1) >> (fraction - 1) << (fraction - 1);
        ((bits >> 63) * self.sign()) | quiet | bits << 12 >> (64 - fraction)
    }

    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::Double => f64::from_bits(bits),
            Self::Single | Self::Tf32 => f32::from_bits(bits as u32).into(),
            Self::Bfloat => f32::from_bits((bits as u32) << 16).into(),
            Self::Half => half::f16::from_bits(bits as u16).to_f64(),
            Self::E5m2 => Self::Half.value(bits << 8),
            Self::E4m3 => {
                let wide: Double =
                    Float8E4M3FN::from_bits((bits & 0xff).into()).convert(&mut false).value;
                f64::from_bits(wide.to_bits() as u64)
            }
        }
    }

    #[inline]
    pub fn round(self, value: f64, round: Round) -> u64 {
        let is_single = f64::from(value as f32) == value;
        match (self, round) {
            (Self::Double, _) => value.to_bits(),
            _ if value.is_nan() => self.nan(),
            (Self::Single, Round::NearestTiesToEven) => (value as f32).to_bits().into(),
            (Self::Half, Round::NearestTiesToEven) if is_single => {
                half::f16::from_f32(value as f32).to_bits().into()
            }
            (Self::Bfloat, Round::NearestTiesToEven) if is_single => {
                half::bf16::from_f32(value as f32).to_bits().into()
            }
            _ => in_format!(self, Soft => {
                let narrow: Soft = Double::from_bits(value.to_bits().into()).convert_r(round, &mut false).value;
                narrow.to_bits() as u64
            }),
        }
    }

    #[inline]
    pub fn nearest(self, value: f64) -> u64 {
        self.round(value, Round::NearestTiesToEven)
    }

    pub fn round_integer(self, value: i128, round: Round) -> u64 {
        match value.unsigned_abs() >> f64::MANTISSA_DIGITS {
            0 => self.round(value as i64 as f64, round),
            _ => in_format!(self, Soft => Soft::from_i128_r(value, round).value.to_bits() as u64),
        }
    }

    /// Computes an operation, correctly rounded.
    pub fn compute(self, what: Arithmetic, operands: [u64; 3], round: Round) -> u64 {
        in_format!(self, Soft => {
            let [a, b, c] = operands.map(|bits| Soft::from_bits(bits.into()));
            let result = match what {
                Arithmetic::Add => a.add_r(b, round),
                Arithmetic::Subtract => a.sub_r(b, round),
                Arithmetic::Multiply => a.mul_r(b, round),
                Arithmetic::Divide => a.div_r(b, round),
                Arithmetic::Fused => a.mul_add_r(b, c, round),
            };
            if result.value.is_nan() { self.nan_from(what.by_priority(operands)) } else { result.value.to_bits() as u64 }
        })
    }

    pub fn square_root(self, bits: u64, round: Round) -> u64 {
        let value = self.value(bits);
        if self != Self::Double || !(value > 0.0 && value.is_finite()) {
            return if value < 0.0 { self.nan() } else { self.round(value.sqrt(), round) };
        }
        // Scaled, so that the residue does not underflow.
        let scale = if value < 1.0 { 2_f64.powi(256) } else { 1.0 };
        let (root, scaled) = (value.sqrt(), value.sqrt() * scale);
        let excess = scaled.mul_add(scaled, -(value * scale * scale));
        match round {
            Round::TowardZero | Round::TowardNegative if excess > 0.0 => root.next_down(),
            Round::TowardPositive if excess < 0.0 => root.next_up(),
            _ => root,
        }
        .to_bits()
    }

    /// Clamps a value to the range from 0 to 1, as `.sat` does.
    pub fn within_unit(self, bits: u64) -> u64 {
        match self.value(bits) {
            1.0.. => self.nearest(1.0),
            value if value > 0.0 => bits,
            _ => 0,
        }
    }

    /// Replaces a negative value by 0, as `.relu` does.
    pub fn rectified(self, bits: u64) -> u64 {
        if bits & self.sign() == 0 || self.value(bits).is_nan() { bits } else { 0 }
    }

    /// Returns the minimum or maximum of two floats. -0 counts as less than +0.
    #[inline]
    pub fn extreme(self, [a, b]: [u64; 2], is_min: bool, keeps_nan: bool) -> u64 {
        let (x, y) = (self.value(a), self.value(b));
        match (x.is_nan(), y.is_nan()) {
            (false, false) if x.total_cmp(&y).is_lt() == is_min => a,
            (false, false) => b,
            (false, true) if !keeps_nan => a,
            (true, false) if !keeps_nan => b,
            _ => self.nan_from([b, a]),
        }
    }
}
