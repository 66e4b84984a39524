//! Comparisons and selections.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, each_to, map};
use crate::machine::{Destination, Source, WarpOp};
use warpdbg_ptx::syntax::{Class, Format, Opcode, Type};

/// A comparison is the set of outcomes that make it true.
const LESS: u32 = 1;
const EQUAL: u32 = 2;
const GREATER: u32 = 4;
const UNORDERED: u32 = 8;

#[inline(always)]
fn holds<T: PartialOrd>(test: u32, a: T, b: T) -> bool {
    let ordered =
        (u32::from(a < b) * LESS) | (u32::from(a == b) * EQUAL) | (u32::from(a > b) * GREATER);
    test & if ordered == 0 { UNORDERED } else { ordered } != 0
}

fn test_named(name: &str) -> Option<u32> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        "equ" | "neu" | "ltu" | "leu" | "gtu" | "geu" => test_named(&name[..2])? | UNORDERED,
        _ => return None,
    })
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (opcode, first) = (d.opcode, d.ty()?);
    if matches!(opcode, Opcode::Setp | Opcode::Set) {
        return compare(d, first);
    }
    let (to, a, b) = (d.destination()?, d.moved(first)?, d.moved(first)?);
    if opcode == Opcode::Selp {
        let sources = [a, b, d.source(Type::PREDICATE)?];
        return Ok(match first.width() {
            64 => map(to, sources, |[a, b, c]: [u64; 3]| if c & 1 == 1 { a } else { b }),
            _ => map(to, sources, |[a, b, c]: [u32; 3]| if c & 1 == 1 { a } else { b }),
        });
    }
    require(opcode == Opcode::Slct)?;
    let (ty, flushes) = (d.ty()?, d.flag("ftz"));
    Ok(each(to, [a, b, d.source(ty)?], move |[a, b, c]| {
        if element_holds(ty, GREATER | EQUAL, flushes, [c, 0]) { a } else { b }
    }))
}

fn element_holds(ty: Type, test: u32, flushes: bool, [a, b]: [u64; 2]) -> bool {
    match ty.format() {
        Some(format) => {
            let value = |bits| format.value(format.flushed(bits & ty.mask(), flushes));
            holds(test, value(a), value(b))
        }
        None => holds(test, ty.integer(a), ty.integer(b)),
    }
}

/// Builds the common forms of `setp`, which compare integers or `f32`s and set one predicate.
fn vectorised_compare(ty: Type, test: u32, to: Destination, from: [Source; 2]) -> Option<WarpOp> {
    let (mask, sign, float) = (ty.mask(), ty.sign(), f32::from_bits);
    let key = move |bits: u32| bits & mask as u32 ^ sign as u32;
    Some(match (ty.format(), ty.bits) {
        (None, 64) => map(to, from, move |[a, b]: [u64; 2]| holds(test, a ^ sign, b ^ sign).into()),
        (None, _) => map(to, from, move |[a, b]: [u32; 2]| holds(test, key(a), key(b)).into()),
        (Some(Format::Single), _) => {
            map(to, from, move |[a, b]: [u32; 2]| holds(test, float(a), float(b)).into())
        }
        _ => return None,
    })
}

fn compare(d: &mut Decoder<'_>, first: Type) -> Decoded<WarpOp> {
    let is_set = d.opcode == Opcode::Set;
    let mut ty = if is_set { d.ty()? } else { first };
    if ["lo", "ls", "hi", "hs"].iter().any(|name| d.statement.has(name)) {
        require(ty.format().is_none())?;
        ty.class = Class::Unsigned;
    }
    let (test, flushes) = (d.take(test_named).ok_or(Refusal::Form)?, d.flag("ftz"));
    let (results, sources, joint) =
        (d.destinations()?, d.sources(ty)?, d.one_of(&["and", "or", "xor"]));
    if let (&[to], None, false) = (&results[..], joint, is_set || flushes || ty.is_pair)
        && let Some(operation) = vectorised_compare(ty, test, to, sources)
    {
        return Ok(operation);
    }
    let other = if joint.is_some() { d.source(Type::PREDICATE)? } else { Source::constant(0) };
    // The second result is the complement or, for a pair, the answer for its upper half.
    let answers = move |[a, b, other]: [u64; 3]| {
        let half = |shift: u32| element_holds(ty, test, flushes, [a >> shift, b >> shift]);
        [half(0), if ty.is_pair { half(ty.bits) } else { !half(0) }].map(|answer| match joint {
            Some("and") => u64::from(answer) & other,
            Some("or") => u64::from(answer) | other,
            _ => u64::from(answer) ^ other,
        })
    };
    let sources = [sources[0], sources[1], other];
    match (&results[..], is_set) {
        (&[to], true) => {
            let all_ones = if ty.is_pair { ty.mask() } else { first.mask() };
            let truth = first.format().map_or(all_ones, |format| format.nearest(1.0));
            Ok(each(to, sources, move |operands| {
                let [low, high] = answers(operands).map(|answer| answer * truth);
                low | if ty.is_pair { high << ty.bits } else { 0 }
            }))
        }
        (&[to], false) => Ok(each_to([to, d.frame.sink()], sources, answers)),
        (&[to, second], false) => Ok(each_to([to, second], sources, answers)),
        _ => Err(Refusal::Form),
    }
}
