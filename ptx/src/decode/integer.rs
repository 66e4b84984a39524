//! Integer arithmetic.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, each_to, elements, map};
use crate::machine::{Destination, Operation, Source};
use crate::syntax::{Class, Type};

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<Operation> {
    let (name, ty, to) = (d.statement.operation(), d.ty()?, d.destination()?);
    require(matches!(ty.class, Class::Signed | Class::Unsigned))?;
    require(!ty.is_pair || ["add", "min", "max"].contains(&name))?;
    if d.statement.has("cc") || name.ends_with('c') {
        return with_carry(d, ty, to);
    }
    let (integer, extend) = (move |bits| ty.integer(bits), ty.extender());
    let is_plain = !ty.is_pair && !d.statement.has("sat") && !d.statement.has("relu");
    let is_wide = ty.bits == 64;
    Ok(match name {
        "add" if is_plain && is_wide => {
            map(to, d.sources(ty)?, |[a, b]: [u64; 2]| a.wrapping_add(b))
        }
        "sub" if is_plain && is_wide => {
            map(to, d.sources(ty)?, |[a, b]: [u64; 2]| a.wrapping_sub(b))
        }
        "add" if is_plain => map(to, d.sources(ty)?, |[a, b]: [u32; 2]| a.wrapping_add(b)),
        "sub" if is_plain => map(to, d.sources(ty)?, |[a, b]: [u32; 2]| a.wrapping_sub(b)),
        "add" | "sub" => {
            let (sign, saturates) = (if name == "add" { 1 } else { -1 }, d.flag("sat"));
            let sum = move |[a, b]: [u64; 2]| match integer(a) + sign * integer(b) {
                sum if saturates => ty.saturate(sum),
                sum => sum as u64,
            };
            each(to, d.sources(ty)?, elements(ty, sum))
        }
        "min" | "max" if is_plain => {
            let (is_min, flip) = (name == "min", u64::from(ty.is_signed()) << 63);
            map(to, d.sources(ty)?, move |[a, b]: [u64; 2]| {
                if (extend(a) ^ flip < extend(b) ^ flip) == is_min { a } else { b }
            })
        }
        "min" | "max" => {
            let floor = if d.flag("relu") { 0 } else { i128::MIN };
            let choose = if name == "min" { i128::min } else { i128::max };
            let choose = move |[a, b]: [u64; 2]| choose(integer(a), integer(b)).max(floor) as u64;
            each(to, d.sources(ty)?, elements(ty, choose))
        }
        "mul" | "mad" => multiply(d, ty, to)?,
        "mul24" | "mad24" => {
            let shift = if d.one_of(&["lo", "hi"]).ok_or(Refusal::Form)? == "hi" { 16 } else { 0 };
            let (narrow, saturates) = (Type { bits: 24, ..ty }, d.flag("sat"));
            each(to, factors(d, ty, ty)?, move |[a, b, c]| {
                let sum =
                    integer(((narrow.integer(a) * narrow.integer(b)) >> shift) as u64) + integer(c);
                if saturates { ty.saturate(sum) } else { sum as u64 }
            })
        }
        "sad" => each(to, d.sources(ty)?, move |[a, b, c]| {
            c.wrapping_add(integer(a).abs_diff(integer(b)) as u64)
        }),
        "div" | "rem" => {
            let (is_div, is_signed) = (name == "div", ty.is_signed());
            let sources = d.sources(ty)?;
            d.uses.divisor = Some((sources[1], ty));
            each(to, sources, move |operands| match (operands.map(extend), is_div) {
                // The manual leaves it open. This is what the hardware's routine gives.
                ([_, 0], _) => u64::MAX,
                ([a, b], true) if is_signed => (a as i64).wrapping_div(b as i64) as u64,
                ([a, b], false) if is_signed => (a as i64).wrapping_rem(b as i64) as u64,
                ([a, b], true) => a / b,
                ([a, b], false) => a % b,
            })
        }
        "abs" => map(to, d.sources(ty)?, move |[a]: [u64; 1]| (extend(a) as i64).unsigned_abs()),
        "neg" => map(to, d.sources(ty)?, |[a]: [u64; 1]| a.wrapping_neg()),
        _ => dot_product(d, ty, to)?,
    })
}

/// Two factors and what is added, which is 0 for a plain product.
fn factors(d: &mut Decoder<'_>, ty: Type, sum: Type) -> Decoded<[Source; 3]> {
    let ([a, b], adds) = (d.sources(ty)?, d.statement.operation().starts_with("mad"));
    Ok([a, b, if adds { d.source(sum)? } else { Source::constant(0) }])
}

fn high_half(ty: Type, a: u64, b: u64) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64
}

fn multiply(d: &mut Decoder<'_>, ty: Type, to: Destination) -> Decoded<Operation> {
    let (part, extend) = (d.one_of(&["lo", "hi", "wide"]).ok_or(Refusal::Form)?, ty.extender());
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

fn with_carry(d: &mut Decoder<'_>, ty: Type, to: Destination) -> Decoded<Operation> {
    let (name, carry) = (d.statement.operation(), d.frame.carry());
    let (subtracts, multiplies) = (name.starts_with("sub"), name.starts_with("mad"));
    require(subtracts || multiplies || name.starts_with("add"))?;
    let is_high = multiplies && d.one_of(&["lo", "hi"]).ok_or(Refusal::Form)? == "hi";
    let [a, b, c] = factors(d, ty, ty)?;
    let carry_in = if name.ends_with('c') {
        d.reads(carry, Type::PREDICATE)
    } else {
        Source::constant(subtracts.into())
    };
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

fn dot_product(d: &mut Decoder<'_>, ty: Type, to: Destination) -> Decoded<Operation> {
    let (count, skipped) = match d.statement.operation() {
        "dp4a" => (4, 0),
        _ => (2, if d.one_of(&["lo", "hi"]).ok_or(Refusal::Form)? == "hi" { 16 } else { 0 }),
    };
    let (left, right) = (Type { bits: 32 / count, ..ty }, Type { bits: 8, ..d.ty()? });
    Ok(each(to, d.sources(ty)?, move |[a, b, c]| {
        let term =
            |at| left.integer(a >> (at * left.bits)) * right.integer(b >> (skipped + 8 * at));
        c.wrapping_add((0..count).map(term).sum::<i128>() as u64)
    }))
}
