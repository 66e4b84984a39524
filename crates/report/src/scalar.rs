//! A single number, and how it is printed.

use serde::{Serialize, Serializer};
use std::fmt;

/// A value that has no members or elements.
#[derive(Debug, Clone)]
pub enum Scalar {
    Bool(bool),
    Signed(i128),
    Unsigned(u128),
    Single(f32),
    Double(f64),
    Address(u64),
    /// A host value that gdb printed, and that is no number.
    Text(String),
}

impl Scalar {
    pub fn as_f64(&self) -> Option<f64> {
        Some(match *self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
            Self::Address(value) => value as f64,
            Self::Text(_) => return None,
        })
    }

    /// Returns the exact value of an integer, a truth value or an address.
    pub fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::Bool(value) => Some(value.into()),
            Self::Signed(value) => Some(value),
            Self::Unsigned(value) => value.try_into().ok(),
            Self::Address(value) => Some(value.into()),
            _ => None,
        }
    }

    /// Orders two numbers. Returns `None` if either is NaN or no number.
    pub fn compare(&self, other: &Self) -> Option<std::cmp::Ordering> {
        match self.as_integer().zip(other.as_integer()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => self.as_f64()?.partial_cmp(&other.as_f64()?),
        }
    }

    pub fn is_true(&self) -> bool {
        self.as_f64() != Some(0.0)
    }
}

/// Scalars are equal if they print alike, so a NaN that stays a NaN has not changed.
impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

fn write_float<F: fmt::Display + fmt::LowerExp + Into<f64> + Copy>(
    f: &mut fmt::Formatter<'_>,
    value: F,
    digits: u32,
) -> fmt::Result {
    let size = value.into().abs();
    // Above its last exact integer, padding with zeros would look like digits.
    let is_plain = size == 0.0 || (1e-5..=2_f64.powi(digits as i32)).contains(&size);
    if is_plain { write!(f, "{value}") } else { write!(f, "{value:e}") }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Single(value) => write_float(f, *value, f32::MANTISSA_DIGITS),
            Self::Double(value) => write_float(f, *value, f64::MANTISSA_DIGITS),
            Self::Address(value) => write!(f, "{value:#x}"),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Serialize for Scalar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Bool(value) => serializer.serialize_bool(value),
            Self::Signed(value) => serializer.serialize_i128(value),
            Self::Unsigned(value) => serializer.serialize_u128(value),
            Self::Single(value) if value.is_finite() => serializer.serialize_f32(value),
            Self::Double(value) if value.is_finite() => serializer.serialize_f64(value),
            _ => serializer.collect_str(self),
        }
    }
}

/// Returns the least and the greatest of the finite values. With none, the least is the greater.
pub fn finite_range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let finite = values.filter(|value| value.is_finite());
    finite.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}
