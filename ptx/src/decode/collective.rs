//! What the lanes of a mask do together. They may come to it at different statements.

use super::Action;
use super::decoder::{Decoded, Decoder, Refusal, require};
use crate::machine::{Destination, LANES, Source, lanes, those};
use crate::syntax::Type;

/// Each lane's operands. The first is its contribution.
pub(crate) type Operands = [[u64; 3]; LANES];

pub(crate) struct Answer {
    pub results: [u64; 2],
    /// The lanes whose contribution it rests on.
    pub from: u32,
}

/// From the operands, the lane that asks, and the members that have not exited.
type Rule = Box<dyn Fn(&Operands, usize, u32) -> Answer + Send + Sync>;

pub(crate) struct Collective {
    /// Lanes meet if theirs is the same.
    pub opcode: String,
    pub members: Source,
    pub sources: [Source; 3],
    /// Rows of unset bits, with those that count.
    pub read: Vec<(u32, u32)>,
    pub results: [Destination; 2],
    pub rule: Rule,
}

const NONE: Source = Source::constant(0);

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<Action> {
    require(d.flag("sync"))?;
    let name = d.statement.operation();
    let results = if name == "bar" { Vec::new() } else { d.destinations()? };
    require(results.len() <= 2)?;
    let (sources, rule): (_, Rule) = match name {
        "shfl" => shuffle(d)?,
        "vote" => vote(d)?,
        "match" => matching(d)?,
        "redux" => reduce(d)?,
        "elect" => (
            [NONE; 3],
            Box::new(|_, lane, members| {
                let leader = members.trailing_zeros();
                Answer { results: [leader.into(), (leader as usize == lane).into()], from: 0 }
            }),
        ),
        _ => {
            d.flag("warp");
            ([NONE; 3], Box::new(|_, _, _| Answer { results: [0; 2], from: 0 }))
        }
    };
    Ok(Action::Collective(Box::new(Collective {
        opcode: d.statement.opcode.clone(),
        read: d.uses.read.clone(),
        members: d.source(Type::B32)?,
        sources,
        results: [0, 1].map(|index| results.get(index).copied().unwrap_or(d.frame.sink())),
        rule,
    })))
}

/// The lane that a lane reads, and whether that is the one that it asked for. `mode` is the first
/// letter of the modifier.
pub(crate) fn shuffle_source(mode: u8, lane: usize, by: u64, limits: u64) -> (usize, bool) {
    let (own, by, limits) = (lane as i32, by as i32 & 31, limits as i32);
    let segment = limits >> 8 & 31;
    let (first, bound) = (own & segment, own & segment | limits & 31 & !segment);
    let wanted = match mode {
        b'u' => own - by,
        b'd' => own + by,
        b'b' => own ^ by,
        _ => first | by & !segment,
    };
    let is_inside = if mode == b'u' { wanted >= bound } else { wanted <= bound };
    (if is_inside { wanted as usize } else { lane }, is_inside)
}

fn shuffle(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let (mode, ty) = (d.one_of(&["up", "down", "bfly", "idx"]).ok_or(Refusal::Form)?, d.ty()?);
    let mode = mode.as_bytes()[0];
    Ok((
        d.sources(ty)?,
        Box::new(move |operands, lane, _| {
            let (source, is_inside) =
                shuffle_source(mode, lane, operands[lane][1], operands[lane][2]);
            Answer { results: [operands[source][0], is_inside.into()], from: 1 << source }
        }),
    ))
}

fn vote(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let (mode, _) = (d.one_of(&["all", "any", "uni", "ballot"]).ok_or(Refusal::Form)?, d.ty()?);
    let (predicate, is_negated) = d.predicate()?;
    Ok((
        [predicate, NONE, NONE],
        Box::new(move |operands, _, members| {
            let ballot = those(members, |lane| (operands[lane][0] & 1 == 1) != is_negated);
            let result = match mode {
                "all" => (ballot == members).into(),
                "any" => (ballot != 0).into(),
                "uni" => (ballot == 0 || ballot == members).into(),
                _ => ballot.into(),
            };
            Answer { results: [result, 0], from: members }
        }),
    ))
}

fn matching(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let (needs_all, ty) = (d.one_of(&["any", "all"]).ok_or(Refusal::Form)? == "all", d.ty()?);
    Ok((
        [d.source(ty)?, NONE, NONE],
        Box::new(move |operands, own, members| {
            let alike =
                those(members, |lane| (operands[lane][0] ^ operands[own][0]) & ty.mask() == 0);
            let found = if needs_all && alike != members { 0 } else { alike };
            Answer { results: [found.into(), (alike == members).into()], from: members }
        }),
    ))
}

fn reduce(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let combine: fn(i128, i128) -> i128 =
        match d.one_of(&["add", "min", "max", "and", "or", "xor"]).ok_or(Refusal::Form)? {
            "add" => |a, b| a + b,
            "min" => i128::min,
            "max" => i128::max,
            "and" => |a, b| a & b,
            "or" => |a, b| a | b,
            _ => |a, b| a ^ b,
        };
    let ty = d.ty()?;
    require(ty.format().is_none())?;
    Ok((
        [d.source(ty)?, NONE, NONE],
        Box::new(move |operands, _, members| {
            let total = lanes(members).map(|lane| ty.integer(operands[lane][0])).reduce(combine);
            Answer { results: [total.unwrap_or(0) as u64, 0], from: members }
        }),
    ))
}
