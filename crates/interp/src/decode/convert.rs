//! Conversions between types: `cvt`.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, map};
use crate::machine::{Destination, WarpOp};
use warpdbg_ptx::Round;
use warpdbg_ptx::syntax::{Class, Format, Type};

fn whole(value: f64, round: Round) -> f64 {
    match round {
        Round::TowardZero => value.trunc(),
        Round::TowardNegative => value.floor(),
        Round::TowardPositive => value.ceil(),
        _ => value.round_ties_even(),
    }
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (ty, from, to) = (d.ty()?, d.ty()?, d.destination()?);
    let saturates = d.flag("sat");
    let (extend, narrow) = (from.extender(), ty.extender());
    let is_whole = |ty: Type| !ty.is_pair && ty.class != Class::Predicate;
    require(ty.format().is_some() && from.format().is_some() || is_whole(ty) && is_whole(from))?;
    Ok(match (ty.format(), from.format()) {
        (None, None) if saturates => {
            each(to, d.sources(from)?, move |[a]| ty.saturate(from.integer(a)))
        }
        (None, None) => map(to, [d.moved(from)?], move |[a]: [u64; 1]| narrow(extend(a))),
        (Some(format), None) => {
            let round = d.rounding("").ok_or(Refusal::Form)?;
            d.flag("ftz");
            match (format, from.bits, round, saturates) {
                (Format::Single, 32, Round::NearestTiesToEven, false) if from.is_signed() => {
                    map(to, d.sources(from)?, |[a]: [u32; 1]| (a as i32 as f32).to_bits())
                }
                _ => each(to, d.sources(from)?, move |[a]| {
                    match format.round_integer(from.integer(a), round) {
                        result if saturates => format.within_unit(result),
                        result => result,
                    }
                }),
            }
        }
        (None, Some(format)) => {
            let round = d.rounding("i").ok_or(Refusal::Form)?;
            let flushes = d.flag("ftz") && format == Format::Single;
            let is_wide = format == Format::Double || ty.bits == 64;
            let of_nan = if is_wide { narrow(1 << (ty.bits - 1)) } else { 0 };
            each(to, d.sources(from)?, move |[a]| match format.value(format.flushed(a, flushes)) {
                value if value.is_nan() => of_nan,
                value => ty.saturate(whole(value, round) as i128),
            })
        }
        (Some(Format::Tf32), Some(Format::Single)) => to_tf32(d, from, to)?,
        (Some(format), Some(source)) => {
            let convert = between_floats(d, format, source, saturates)?;
            let join = move |high: u64, low: u64| {
                convert(high & from.mask()) << ty.bits | convert(low & from.mask())
            };
            match (ty.is_pair, from.is_pair) {
                (true, true) => {
                    each(to, d.sources(from)?, move |[both]| join(both >> from.bits, both))
                }
                (true, false) => each(to, d.sources(from)?, move |[high, low]| join(high, low)),
                (false, false) => each(to, d.sources(from)?, move |[a]| convert(a & from.mask())),
                (false, true) => return Err(Refusal::Form),
            }
        }
    })
}

fn between_floats(
    d: &mut Decoder<'_>,
    format: Format,
    source: Format,
    saturates: bool,
) -> Decoded<impl Fn(u64) -> u64 + Copy + use<>> {
    require(format != Format::Tf32 && source != Format::Tf32)?;
    let (to_whole, round) = (d.rounding("i"), d.rounding("").unwrap_or(Round::NearestTiesToEven));
    let (flushes, rectifies) = (d.flag("ftz") && format != Format::Half, d.flag("relu"));
    let limit = if d.flag("satfinite") { format.largest() } else { f64::INFINITY };
    Ok(move |bits| {
        let value = source.value(source.flushed(bits, flushes && source == Format::Single));
        let value = to_whole.map_or(value, |round| whole(value, round)).clamp(-limit, limit);
        let result = match (source, format) {
            (Format::Bfloat, Format::Single) => bits << 16,
            (_, Format::Double) if flushes && value.is_nan() => 0x7fff_ffff_e000_0000,
            (Format::Double, _) if value.is_nan() && format != source => format.narrowed_nan(bits),
            _ => format.round(value, round),
        };
        let is_flushed = flushes && format == Format::Single;
        match if is_flushed { format.flushed_result(result, value, round) } else { result } {
            result if saturates => format.within_unit(result),
            result if rectifies => format.rectified(result),
            result => result,
        }
    })
}

/// Decodes a conversion to `tf32`, which is an `f32` whose low 13 bits are 0.
fn to_tf32(d: &mut Decoder<'_>, from: Type, to: Destination) -> Decoded<WarpOp> {
    const DROPPED: u64 = 0x1fff;
    const INFINITY: u64 = 0x7f80_0000;
    let round = d.choice(&["rna", "rn", "rz"])?;
    let (stays_finite, rectifies) = (d.flag("satfinite"), d.flag("relu"));
    Ok(each(to, d.sources(from)?, move |[bits]| {
        let magnitude = bits & 0x7fff_ffff;
        let bias = match round {
            "rna" if magnitude < INFINITY => 0x1000,
            "rna" => 0,
            _ if magnitude > INFINITY => return Format::Single.nan() & !DROPPED,
            "rn" => 0xfff + (bits >> 13 & 1),
            _ => 0,
        };
        let rounded = (magnitude + bias) & !DROPPED;
        let result = bits & 1 << 31
            | if stays_finite && rounded >= INFINITY { rounded - DROPPED - 1 } else { rounded };
        if rectifies { Format::Single.rectified(result) } else { result }
    }))
}
