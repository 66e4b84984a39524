//! Integer arithmetic.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, each_to, elements, map};
use crate::machine::{Destination, Source, WarpOp};
use warpdbg_ptx::syntax::{Class, Opcode, Type};

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (opcode, ty, to) = (d.opcode, d.ty()?, d.destination()?);
    require(matches!(ty.class, Class::Signed | Class::Unsigned))?;
    require(!ty.is_pair || [Opcode::Add, Opcode::Min, Opcode::Max].contains(&opcode))?;
    if d.statement.has("cc") || takes_carry(opcode) {
        return with_carry(d, ty, to);
    }
    let (integer, extend) = (move |bits| ty.integer(bits), ty.extender());
    let is_plain = !ty.is_pair && !d.statement.has("sat") && !d.statement.has("relu");
    let is_wide = ty.bits == 64;
    Ok(match opcode {
        Opcode::Add if is_plain && is_wide => {
            map(to, d.sources(ty)?, |[a, b]: [u64; 2]| a.wrapping_add(b))
        }
        Opcode::Sub if is_plain && is_wide => {
            map(to, d.sources(ty)?, |[a, b]: [u64; 2]| a.wrapping_sub(b))
        }
        Opcode::Add if is_plain => map(to, d.sources(ty)?, |[a, b]: [u32; 2]| a.wrapping_add(b)),
        Opcode::Sub if is_plain => map(to, d.sources(ty)?, |[a, b]: [u32; 2]| a.wrapping_sub(b)),
        Opcode::Add | Opcode::Sub => {
            let (sign, saturates) = (if opcode == Opcode::Add { 1 } else { -1 }, d.flag("sat"));
            let sum = move |[a, b]: [u64; 2]| match integer(a) + sign * integer(b) {
                sum if saturates => ty.saturate(sum),
                sum => sum as u64,
            };
            each(to, d.sources(ty)?, elements(ty, sum))
        }
        Opcode::Min | Opcode::Max if is_plain => {
            let (is_min, flip) = (opcode == Opcode::Min, u64::from(ty.is_signed()) << 63);
            map(to, d.sources(ty)?, move |[a, b]: [u64; 2]| {
                if (extend(a) ^ flip < extend(b) ^ flip) == is_min { a } else { b }
            })
        }
        Opcode::Min | Opcode::Max => {
            let floor = if d.flag("relu") { 0 } else { i128::MIN };
            let choose = if opcode == Opcode::Min { i128::min } else { i128::max };
            let choose = move |[a, b]: [u64; 2]| choose(integer(a), integer(b)).max(floor) as u64;
            each(to, d.sources(ty)?, elements(ty, choose))
        }
        Opcode::Mul | Opcode::Mad => multiply(d, ty, to)?,
        Opcode::Mul24 | Opcode::Mad24 => {
            let shift = if d.choice(&["lo", "hi"])? == "hi" { 16 } else { 0 };
            let (narrow, saturates) = (Type { bits: 24, ..ty }, d.flag("sat"));
            each(to, factors(d, ty, ty)?, move |[a, b, c]| {
                let sum =
                    integer(((narrow.integer(a) * narrow.integer(b)) >> shift) as u64) + integer(c);
                if saturates { ty.saturate(sum) } else { sum as u64 }
            })
        }
        Opcode::Sad => each(to, d.sources(ty)?, move |[a, b, c]| {
            c.wrapping_add(integer(a).abs_diff(integer(b)) as u64)
        }),
        Opcode::Div | Opcode::Rem => {
            let (is_div, is_signed) = (opcode == Opcode::Div, ty.is_signed());
            let sources = d.sources(ty)?;
            d.tracking.divisor = Some((sources[1], ty));
            each(to, sources, move |operands| match (operands.map(extend), is_div) {
                // The manual leaves division by zero open. This is what a GPU gives.
                ([_, 0], _) => u64::MAX,
                ([a, b], true) if is_signed => (a as i64).wrapping_div(b as i64) as u64,
                ([a, b], false) if is_signed => (a as i64).wrapping_rem(b as i64) as u64,
                ([a, b], true) => a / b,
                ([a, b], false) => a % b,
            })
        }
        Opcode::Abs => {
            map(to, d.sources(ty)?, move |[a]: [u64; 1]| (extend(a) as i64).unsigned_abs())
        }
        Opcode::Neg => map(to, d.sources(ty)?, |[a]: [u64; 1]| a.wrapping_neg()),
        Opcode::Dp4a | Opcode::Dp2a => dot_product(d, ty, to)?,
        _ => return Err(Refusal::Form),
    })
}

fn takes_carry(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc)
}

fn is_multiply_add(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Mad | Opcode::Madc | Opcode::Mad24)
}

/// Decodes two factors and the addend, which is 0 for a plain product.
fn factors(d: &mut Decoder<'_>, ty: Type, sum: Type) -> Decoded<[Source; 3]> {
    let ([a, b], adds) = (d.sources(ty)?, is_multiply_add(d.opcode));
    Ok([a, b, if adds { d.source(sum)? } else { Source::constant(0) }])
}

fn high_half(ty: Type, a: u64, b: u64) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64
}

fn multiply(d: &mut Decoder<'_>, ty: Type, to: Destination) -> Decoded<WarpOp> {
    let (part, extend) = (d.choice(&["lo", "hi", "wide"])?, ty.extender());
    let wide = Type { bits: ty.bits * 2, ..ty };
    let sources = factors(d, ty, if part == "wide" { wide } else { ty })?;
    Ok(match (part, ty.bits) {
        ("lo", ..=32) => map(to, sources, |[a, b, c]: [u32; 3]| a.wrapping_mul(b).wrapping_add(c)),
        ("wide", 64) => return Err(Refusal::Form),
        ("wide", 32) if ty.is_signed() => map(to, sources, |[a, b, c]: [u64; 3]| {
            c.wrapping_add_signed(i64::from(a as i32).wrapping_mul((b as i32).into()))
        }),
        ("lo" | "wide", _) => map(to, sources, move |[a, b, c]: [u64; 3]| {
            extend(a).wrapping_mul(extend(b)).wrapping_add(c)
        }),
        _ if d.flag("sat") => each(to, sources, move |[a, b, c]| {
            ty.saturate(ty.integer(high_half(ty, a, b)) + ty.integer(c))
        }),
        _ => each(to, sources, move |[a, b, c]| high_half(ty, a, b).wrapping_add(c)),
    })
}

fn with_carry(d: &mut Decoder<'_>, ty: Type, to: Destination) -> Decoded<WarpOp> {
    let (opcode, carry) = (d.opcode, d.frame.carry());
    let (subtracts, multiplies) =
        (matches!(opcode, Opcode::Sub | Opcode::Subc), is_multiply_add(opcode));
    require(subtracts || multiplies || matches!(opcode, Opcode::Add | Opcode::Addc))?;
    let is_high = multiplies && d.choice(&["lo", "hi"])? == "hi";
    let [a, b, c] = factors(d, ty, ty)?;
    let no_carry = Source::constant(subtracts.into());
    let carry_in = if takes_carry(opcode) { d.reads(carry, Type::PREDICATE) } else { no_carry };
    let carry_out = if d.flag("cc") { d.writes(carry) } else { d.frame.sink() };
    // A subtraction adds the complement, so its flag is 1 where it does not borrow.
    Ok(each_to([to, carry_out], [a, b, c, carry_in], move |[a, b, c, carry]| {
        let terms = match (multiplies, is_high) {
            (true, true) => [high_half(ty, a, b), c],
            (true, false) => [a.wrapping_mul(b), c],
            _ => [a, if subtracts { !b } else { b }],
        };
        let sum =
            terms.iter().map(|term| u128::from(term & ty.mask())).sum::<u128>() + u128::from(carry);
        [sum as u64, (sum >> ty.bits) as u64]
    }))
}

fn dot_product(d: &mut Decoder<'_>, ty: Type, to: Destination) -> Decoded<WarpOp> {
    let (count, skipped) = match d.opcode {
        Opcode::Dp4a => (4, 0),
        _ => (2, if d.choice(&["lo", "hi"])? == "hi" { 16 } else { 0 }),
    };
    let (left, right) = (Type { bits: 32 / count, ..ty }, Type { bits: 8, ..d.ty()? });
    Ok(each(to, d.sources(ty)?, move |[a, b, c]| {
        let term =
            |at| left.integer(a >> (at * left.bits)) * right.integer(b >> (skipped + 8 * at));
        c.wrapping_add((0..count).map(term).sum::<i128>() as u64)
    }))
}
