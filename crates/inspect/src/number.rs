//! Converts between bytes and numbers.

use half::{bf16, f16};
use warpdbg_report::Scalar;
use warpdbg_source::types::{FloatFormat, Kind, Type};

pub(crate) fn is_signed(ty: &Type) -> bool {
    matches!(ty.kind, Kind::Integer { signed: true } | Kind::Enum { signed: true, .. })
}

/// Returns up to 16 little-endian bytes as one number.
pub(crate) fn bits_of(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u128::from(byte))
}

/// Returns the number that these bytes hold, or `None` if the type is no number or address.
pub(crate) fn decode(ty: &Type, bytes: &[u8]) -> Option<Scalar> {
    let unused = 128_u32.checked_sub(8 * bytes.len() as u32).filter(|&unused| unused < 128)?;
    let bits = bits_of(bytes);
    Some(match ty.kind {
        Kind::Bool => Scalar::Bool(bits != 0),
        _ if is_signed(ty) => Scalar::Signed((bits << unused) as i128 >> unused),
        Kind::Integer { .. } | Kind::Enum { .. } => Scalar::Unsigned(bits),
        Kind::Pointer(_) | Kind::Reference(_) => Scalar::Address(bits as u64),
        Kind::Float(FloatFormat::Double) => Scalar::Double(f64::from_bits(bits as u64)),
        Kind::Float(FloatFormat::Single) => Scalar::Single(f32::from_bits(bits as u32)),
        Kind::Float(FloatFormat::Half) => Scalar::Single(f16::from_bits(bits as u16).into()),
        Kind::Float(FloatFormat::Bfloat16) => Scalar::Single(bf16::from_bits(bits as u16).into()),
        Kind::Float(FloatFormat::Fp8E5m2) => Scalar::Single(e5m2(bits as u8)),
        Kind::Float(FloatFormat::Fp8E4m3) => Scalar::Single(e4m3(bits as u8)),
        _ => return None,
    })
}

/// Returns whether `value` is a float that the integer type cannot hold, which C leaves undefined.
pub(crate) fn is_out_of_range(ty: &Type, value: &Scalar) -> bool {
    let (Kind::Integer { signed } | Kind::Enum { signed, .. }) = ty.kind else { return false };
    let real = value.as_f64().filter(|_| matches!(value, Scalar::Single(_) | Scalar::Double(_)));
    let end = 2_f64.powi(8 * ty.size.min(16) as i32 - i32::from(signed));
    real.is_some_and(|real| !(if signed { -end } else { 0.0 }..end).contains(&real.trunc()))
}

/// Returns the bits of `value` after conversion to `ty`, by C's rules.
pub(crate) fn encode(ty: &Type, value: &Scalar) -> Option<u128> {
    let real = value.as_f64()?;
    let nearest_byte = |decode: fn(u8) -> f32| {
        let error = |byte: &u8| (f64::from(decode(*byte)) - real).abs();
        let finite = (0..=u8::MAX).filter(|&byte| decode(byte).is_finite());
        let order = |a: &u8, b: &u8| error(a).total_cmp(&error(b)).then((a & 1).cmp(&(b & 1)));
        if real.is_nan() { Some(0x7f) } else { finite.min_by(order) }
    };
    Some(match (&ty.kind, value) {
        (Kind::Bool, _) => value.is_true().into(),
        (Kind::Integer { .. } | Kind::Enum { .. } | Kind::Pointer(_), Scalar::Unsigned(bits)) => {
            *bits
        }
        (Kind::Integer { .. } | Kind::Enum { .. } | Kind::Pointer(_), _) => {
            value.as_integer().unwrap_or(real as i128) as u128
        }
        (Kind::Float(FloatFormat::Double), _) => real.to_bits().into(),
        // Straight from the integer, since going through a double would round twice.
        (Kind::Float(FloatFormat::Single), _) => {
            value.as_integer().map_or(real as f32, |n| n as f32).to_bits().into()
        }
        (Kind::Float(FloatFormat::Half), _) => f16::from_f64(real).to_bits().into(),
        (Kind::Float(FloatFormat::Bfloat16), _) => bf16::from_f64(real).to_bits().into(),
        (Kind::Float(FloatFormat::Fp8E5m2), _) => nearest_byte(e5m2)?.into(),
        (Kind::Float(FloatFormat::Fp8E4m3), _) => nearest_byte(e4m3)?.into(),
        _ => return None,
    })
}

/// Decodes an E5M2 float, which is the upper byte of a half.
fn e5m2(bits: u8) -> f32 {
    f16::from_bits(u16::from(bits) << 8).into()
}

/// Decodes an E4M3 float. The format has no infinities, and only its largest pattern is NaN.
fn e4m3(bits: u8) -> f32 {
    let (exponent, fraction) = (i32::from(bits >> 3 & 15), f32::from(bits & 7) / 8.0);
    let size = match exponent {
        _ if bits & 0x7f == 0x7f => f32::NAN,
        0 => fraction * 2_f32.powi(-6),
        _ => (1.0 + fraction) * 2_f32.powi(exponent - 7),
    };
    if bits & 0x80 == 0 { size } else { -size }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_floats_reach_their_published_limits() {
        let cases: [(&str, &[u8], f32); 6] = [
            ("__nv_fp8_e4m3", &[0x7e], 448.0),
            ("__nv_fp8_e4m3", &[0x81], -1.0 / 512.0),
            ("__nv_fp8_e5m2", &[0x7b], 57344.0),
            ("__half", &[0xff, 0x7b], 65504.0),
            ("__half", &[0x00, 0xc1], -2.5),
            ("__nv_bfloat16", &[0x80, 0x3f], 1.0),
        ];
        for (name, bytes, value) in cases {
            let ty = Type::builtin(name).unwrap();
            assert_eq!(decode(&ty, bytes), Some(Scalar::Single(value)));
            let encoded = encode(&ty, &Scalar::Single(value)).unwrap().to_le_bytes();
            assert_eq!(&encoded[..bytes.len()], bytes);
        }
    }
}
