//! Logic, shifts and bit fields.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, map};
use crate::machine::{Destination, Plane, Source, WarpOp};
use warpdbg_ptx::syntax::{Opcode, Type};

const WORD: Type = Type::B32;

fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (opcode, ty, to) = (d.opcode, d.ty()?, d.destination()?);
    require(ty.format().is_none() && !ty.is_pair)?;
    let (mask, extend, bits, is_wide) =
        (ty.mask(), ty.extender(), u64::from(ty.bits), ty.bits == 64);
    Ok(match opcode {
        Opcode::And | Opcode::Or => and_or(d, ty, to)?,
        Opcode::Xor if is_wide => map(to, d.sources(ty)?, |[a, b]: [u64; 2]| a ^ b),
        Opcode::Xor => map(to, d.sources(ty)?, |[a, b]: [u32; 2]| a ^ b),
        Opcode::Not => map(to, d.sources(ty)?, move |[a]: [u64; 1]| a ^ mask),
        Opcode::Cnot => each(to, d.sources(ty)?, move |[a]| (a & mask == 0).into()),
        Opcode::Lop3 => {
            let (sources, table) = (d.sources(ty)?, d.integer()? as u32);
            map(to, sources, move |[a, b, c]: [u32; 3]| {
                let side = |value: u32, row: u32| value ^ (row & 1).wrapping_sub(1);
                let term = |row| {
                    side(a, row >> 2) & side(b, row >> 1) & side(c, row) & side(!0, table >> row)
                };
                (0..8).fold(0, |all, row| all | term(row))
            })
        }
        Opcode::Shl | Opcode::Shr => {
            shift(opcode == Opcode::Shl, ty, to, [d.moved(ty)?, d.source(WORD)?])
        }
        Opcode::Shf => {
            let is_left = d.choice(&["l", "r"])? == "l";
            let limit = limit(d)?;
            let sources = [d.moved(ty)?, d.moved(ty)?, d.source(WORD)?];
            map(to, sources, move |[low, high, by]: [u64; 3]| {
                let both = high << 32 | low & 0xffff_ffff;
                if is_left { both << limit(by) >> 32 } else { both >> limit(by) }
            })
        }
        Opcode::Popc => each(to, d.sources(ty)?, move |[a]| (a & mask).count_ones().into()),
        Opcode::Clz => {
            each(to, d.sources(ty)?, move |[a]| u64::from((a & mask).leading_zeros()) + bits - 64)
        }
        Opcode::Brev => each(to, [d.moved(ty)?], move |[a]| a.reverse_bits() >> (64 - bits)),
        Opcode::Bfind => {
            let as_shift = d.flag("shiftamt");
            each(to, d.sources(ty)?, move |[a]| {
                let magnitude = if a & ty.sign() == 0 { a } else { !a } & mask;
                let position = magnitude.checked_ilog2().map(u64::from);
                position.map_or(u32::MAX.into(), |at| if as_shift { bits - 1 - at } else { at })
            })
        }
        Opcode::Fns => each(to, d.sources(WORD)?, |[set, base, offset]| {
            nth_set(set as u32, base as u32, offset as i32).into()
        }),
        Opcode::Bfe => {
            each(to, [d.moved(ty)?, d.source(WORD)?, d.source(WORD)?], move |[a, at, length]| {
                let (at, length) = (at & 0xff, length & 0xff);
                let kept = ones(length.min(bits.saturating_sub(at)));
                let is_negative =
                    ty.is_signed() && length > 0 && a >> (at + length - 1).min(bits - 1) & 1 == 1;
                extend(a) >> at.min(63) & kept | if is_negative { !kept } else { 0 }
            })
        }
        Opcode::Bfi => {
            let sources = [d.moved(ty)?, d.moved(ty)?, d.source(WORD)?, d.source(WORD)?];
            each(to, sources, |[field, into, at, length]| {
                let shifted = |value: u64| value.checked_shl(at as u32 & 0xff).unwrap_or(0);
                let place = shifted(ones(length & 0xff));
                into & !place | shifted(field) & place
            })
        }
        Opcode::Szext => {
            let limit = limit(d)?;
            each(to, [d.moved(ty)?, d.source(WORD)?], move |[a, width]| match limit(width) as u32 {
                0 => 0,
                bits => Type { bits, ..ty }.extender()(a),
            })
        }
        Opcode::Bmsk => {
            let limit = limit(d)?;
            each(to, d.sources(WORD)?, move |[at, width]| ones(limit(width)) << limit(at))
        }
        Opcode::Prmt => permute(d, to)?,
        _ => return Err(Refusal::Form),
    })
}

/// Takes `.clamp` or `.wrap`, and returns the function that limits a bit count accordingly.
fn limit(d: &mut Decoder<'_>) -> Decoded<impl Fn(u64) -> u64 + Copy + use<>> {
    let clamps = d.choice(&["clamp", "wrap"])? == "clamp";
    Ok(move |count: u64| if clamps { (count & 0xffff_ffff).min(32) } else { count % 32 })
}

/// Decodes `and` or `or`. They are tracked bit by bit, since bit fields are assigned by masking.
fn and_or(d: &mut Decoder<'_>, ty: Type, to: Destination) -> Decoded<WarpOp> {
    let (is_and, operands) = (d.opcode == Opcode::And, [d.operand()?, d.operand()?]);
    let moved = [d.moved_of(operands[0], ty)?, d.moved_of(operands[1], ty)?];
    Ok(match (d.plane, is_and, ty.bits == 64) {
        (Plane::Values, true, true) => map(to, moved, |[a, b]: [u64; 2]| a & b),
        (Plane::Values, true, false) => map(to, moved, |[a, b]: [u32; 2]| a & b),
        (Plane::Values, false, true) => map(to, moved, |[a, b]: [u64; 2]| a | b),
        (Plane::Values, false, false) => map(to, moved, |[a, b]: [u32; 2]| a | b),
        (Plane::Unset, ..) => {
            let values = [d.source_of(operands[0], ty)?, d.source_of(operands[1], ty)?];
            d.tracking.operands.clear();
            let flip = if is_and { 0 } else { u64::MAX };
            map(to, [moved[0], moved[1], values[0], values[1]], move |[x, y, a, b]: [u64; 4]| {
                x & y | x & (b ^ flip) | y & (a ^ flip)
            })
        }
    })
}

fn shift(is_left: bool, ty: Type, to: Destination, sources: [Source; 2]) -> WarpOp {
    let extend = ty.extender();
    match (is_left, ty.is_signed(), ty.bits) {
        (true, _, ..=32) => map(to, sources, |[a, by]: [u32; 2]| a.checked_shl(by).unwrap_or(0)),
        (true, ..) => map(to, sources, |[a, by]: [u64; 2]| a.checked_shl(by as u32).unwrap_or(0)),
        (_, false, 32) => map(to, sources, |[a, by]: [u32; 2]| a.checked_shr(by).unwrap_or(0)),
        (_, true, 32) => map(to, sources, |[a, by]: [u32; 2]| (a as i32 >> by.min(31)) as u32),
        (_, false, _) => {
            map(to, sources, move |[a, by]: [u64; 2]| extend(a).checked_shr(by as u32).unwrap_or(0))
        }
        (_, true, _) => map(to, sources, move |[a, by]: [u64; 2]| {
            (extend(a) as i64 >> (by as u32).min(63)) as u64
        }),
    }
}

fn nth_set(set: u32, base: u32, offset: i32) -> u32 {
    let step = offset.signum();
    let positions =
        (0..if step == 0 { 1 } else { 32 }).map(|count| base.wrapping_add_signed(count * step));
    let mut found = positions.take_while(|&at| at < 32).filter(|at| set >> at & 1 == 1);
    found.nth(offset.unsigned_abs().saturating_sub(1) as usize).unwrap_or(u32::MAX)
}

fn permute(d: &mut Decoder<'_>, to: Destination) -> Decoded<WarpOp> {
    let selectors: Option<[u64; 4]> = d.take(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    Ok(each(to, [d.moved(WORD)?, d.moved(WORD)?, d.source(WORD)?], move |[a, b, choice]| {
        let choice = selectors.map_or(choice, |all| all[choice as usize % 4]);
        let byte = |at: u64| match (choice >> (4 * at), b << 32 | a & 0xffff_ffff) {
            (nibble, both) if nibble & 8 == 0 => both >> (nibble % 8 * 8) & 0xff,
            (nibble, both) => (both >> (nibble % 8 * 8 + 7) & 1) * 0xff,
        };
        (0..4).fold(0, |all, at| all | byte(at) << (8 * at))
    }))
}
