//! Many numbers of one type, as bytes.

use crate::number;
use crate::number::is_signed;
use std::sync::Arc;
use warpdbg_report::Scalar;
use warpdbg_source::types::{FloatFormat, Kind, Type};

/// An array of numbers of one type, kept as little-endian bytes.
#[derive(Debug)]
pub struct NumberArray {
    ty: Arc<Type>,
    pub bytes: Vec<u8>,
    /// For a type of one or two bytes, the value of each pattern.
    table: Vec<f64>,
}

impl NumberArray {
    pub(crate) fn can_hold(ty: &Type) -> bool {
        matches!(ty.kind, Kind::Float(_) | Kind::Integer { .. } | Kind::Enum { .. } | Kind::Bool)
            && [1, 2, 4, 8].contains(&ty.size)
    }

    /// Makes an array of a type that [`Self::can_hold`] accepts.
    pub fn new(ty: Arc<Type>, bytes: Vec<u8>) -> Self {
        let patterns = if ty.size <= 2 { 1_u32 << (8 * ty.size) } else { 0 };
        let value =
            |bits: u32| number::decode(&ty, &bits.to_le_bytes()[..ty.size as usize])?.as_f64();
        let table = (0..patterns).map(|bits| value(bits).unwrap_or(f64::NAN)).collect();
        Self { ty, bytes, table }
    }

    /// Makes an array from a `.npy` file's data. Returns `None` for a dtype that is no number.
    pub(crate) fn from_numpy(dtype: &str, bytes: &[u8]) -> Option<Self> {
        let (order, code) = dtype.trim_matches('\'').split_at_checked(1)?;
        let ty = match code.split_at_checked(1)? {
            ("f", "2") => Type::builtin("__half")?,
            ("f", "4") => Type::float(),
            ("f", "8") => Type::double(),
            ("b", "1") => Type::bool(),
            (kind @ ("i" | "u"), size @ ("1" | "2" | "4" | "8")) => {
                Type::integer(size.parse().ok()?, kind == "i")
            }
            _ => return None,
        };
        let mut bytes = bytes.to_vec();
        if order == ">" {
            bytes.chunks_mut(ty.size as usize).for_each(<[u8]>::reverse);
        }
        Some(Self::new(ty, bytes))
    }

    /// Returns the NumPy dtype of the elements, or `None` for the floats that NumPy lacks.
    pub fn dtype(&self) -> Option<String> {
        let letter = match self.ty.kind {
            Kind::Float(FloatFormat::Half | FloatFormat::Single | FloatFormat::Double) => 'f',
            Kind::Float(_) => return None,
            Kind::Bool => 'b',
            _ if is_signed(&self.ty) => 'i',
            _ => 'u',
        };
        Some(format!("{}{letter}{}", if self.ty.size == 1 { '|' } else { '<' }, self.ty.size))
    }

    pub fn is_whole(&self) -> bool {
        !matches!(self.ty.kind, Kind::Float(_))
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.ty.size as usize
    }

    pub fn exact(&self, index: usize) -> Scalar {
        let size = self.ty.size as usize;
        number::decode(&self.ty, &self.bytes[index * size..][..size])
            .unwrap_or(Scalar::Double(f64::NAN))
    }

    /// Returns an element as a float, which rounds integers of more than 53 bits.
    #[inline]
    pub fn get(&self, index: usize) -> f64 {
        let (word, long) = (|| self.bytes.as_chunks().0[index], || self.bytes.as_chunks().0[index]);
        match (self.ty.size, self.is_whole(), is_signed(&self.ty)) {
            (1, ..) => self.table[usize::from(self.bytes[index])],
            (2, ..) => self.table[usize::from(u16::from_le_bytes(self.bytes.as_chunks().0[index]))],
            (4, false, _) => f32::from_le_bytes(word()).into(),
            (4, _, true) => i32::from_le_bytes(word()).into(),
            (4, ..) => u32::from_le_bytes(word()).into(),
            (_, false, _) => f64::from_le_bytes(long()),
            (_, _, true) => i64::from_le_bytes(long()) as f64,
            _ => u64::from_le_bytes(long()) as f64,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = f64> + Clone + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Returns whether [`Self::get`] may have rounded this value.
    pub(crate) fn is_rounded(&self, value: f64) -> bool {
        self.is_whole() && value.abs() >= (1_u64 << f64::MANTISSA_DIGITS) as f64
    }
}
