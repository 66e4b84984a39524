//! Shuffles, votes and other warp collectives. Lanes may reach them at different statements.

use super::Action;
use super::decoder::{Decoded, Decoder, Refusal, require};
use crate::machine::{Destination, LANES, Source, lanes, lanes_where};
use warpdbg_ptx::syntax::{Format, Mnemonic, Opcode, Type};

/// The operands of each lane. A lane's first operand is the value that it contributes.
pub(crate) type Operands = [[u64; 3]; LANES];

pub(crate) struct LaneResult {
    pub results: [u64; 2],
    /// The lanes whose contributions the results depend on.
    pub from: u32,
}

/// Computes a lane's results from all operands, its number, and the members that have not exited.
type Rule = Box<dyn Fn(&Operands, usize, u32) -> LaneResult + Send + Sync>;

pub(crate) struct Collective {
    /// The instruction's opcode. Lanes meet only at instructions with the same opcode.
    pub mnemonic: Mnemonic,
    pub members: Source,
    pub sources: [Source; 3],
    /// The rows of the operands' unset bits, each with a mask of the bits that matter.
    pub read: Vec<(u32, u32)>,
    pub results: [Destination; 2],
    pub rule: Rule,
}

const NONE: Source = Source::constant(0);

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<Action> {
    require(d.flag("sync"))?;
    let opcode = d.opcode;
    let results = if opcode == Opcode::Bar { Vec::new() } else { d.destinations()? };
    require(results.len() <= 2)?;
    let (sources, rule): (_, Rule) = match opcode {
        Opcode::Shfl => shuffle(d)?,
        Opcode::Vote => vote(d)?,
        Opcode::Match => matching(d)?,
        Opcode::Redux if d.statement.has("f32") => reduce_floats(d)?,
        Opcode::Redux => reduce(d)?,
        Opcode::Elect => ([NONE; 3], Box::new(elect)),
        Opcode::Bar if d.flag("warp") => {
            ([NONE; 3], Box::new(|_, _, _| LaneResult { results: [0; 2], from: 0 }))
        }
        _ => return Err(Refusal::Form),
    };
    Ok(Action::Collective(Box::new(Collective {
        mnemonic: d.statement.mnemonic.clone(),
        read: d.tracking.operands.clone(),
        members: d.source(Type::B32)?,
        sources,
        results: [0, 1].map(|index| results.get(index).copied().unwrap_or(d.frame.sink())),
        rule,
    })))
}

fn elect(_: &Operands, lane: usize, members: u32) -> LaneResult {
    let leader = members.trailing_zeros();
    LaneResult { results: [leader.into(), (leader as usize == lane).into()], from: 0 }
}

/// Returns the lane that `lane` reads in a shuffle, and whether that is the one that it asked for.
/// `mode` is the first letter of the shuffle's mode.
pub(crate) fn shuffle_source(mode: u8, lane: usize, by: u64, limits: u64) -> (usize, bool) {
    let (here, by, limits) = (lane as i32, by as i32 & 31, limits as i32);
    let segment = limits >> 8 & 31;
    let (first, bound) = (here & segment, here & segment | limits & 31 & !segment);
    let wanted = match mode {
        b'u' => here - by,
        b'd' => here + by,
        b'b' => here ^ by,
        _ => first | by & !segment,
    };
    let is_inside = if mode == b'u' { wanted >= bound } else { wanted <= bound };
    (if is_inside { wanted as usize } else { lane }, is_inside)
}

fn shuffle(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let (mode, ty) = (d.choice(&["up", "down", "bfly", "idx"])?, d.ty()?);
    let mode = mode.as_bytes()[0];
    let rule: Rule = Box::new(move |operands, lane, _| {
        let (source, is_inside) = shuffle_source(mode, lane, operands[lane][1], operands[lane][2]);
        LaneResult { results: [operands[source][0], is_inside.into()], from: 1 << source }
    });
    Ok((d.sources(ty)?, rule))
}

fn vote(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let (mode, _) = (d.choice(&["all", "any", "uni", "ballot"])?, d.ty()?);
    let (predicate, is_negated) = d.predicate()?;
    let rule: Rule = Box::new(move |operands, _, members| {
        let ballot = lanes_where(members, |lane| (operands[lane][0] & 1 == 1) != is_negated);
        let result = match mode {
            "all" => (ballot == members).into(),
            "any" => (ballot != 0).into(),
            "uni" => (ballot == 0 || ballot == members).into(),
            _ => ballot.into(),
        };
        LaneResult { results: [result, 0], from: members }
    });
    Ok(([predicate, NONE, NONE], rule))
}

fn matching(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let (needs_all, ty) = (d.choice(&["any", "all"])? == "all", d.ty()?);
    let rule: Rule = Box::new(move |operands, asker, members| {
        let alike =
            lanes_where(members, |lane| (operands[lane][0] ^ operands[asker][0]) & ty.mask() == 0);
        let found = if needs_all && alike != members { 0 } else { alike };
        LaneResult { results: [found.into(), (alike == members).into()], from: members }
    });
    Ok(([d.source(ty)?, NONE, NONE], rule))
}

/// Decodes the `redux` on floats that sm_100 has.
fn reduce_floats(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let (is_min, ty) = (d.choice(&["min", "max"])? == "min", d.ty()?);
    let (format, keeps_nan) = (Format::Single, d.flag("NaN"));
    let kept = ty.mask() & !if d.flag("abs") { format.sign() } else { 0 };
    let rule: Rule = Box::new(move |operands, asker, members| {
        let extreme =
            |best, lane: usize| format.extreme([best, operands[lane][0] & kept], is_min, keeps_nan);
        LaneResult {
            results: [lanes(members).fold(operands[asker][0] & kept, extreme), 0],
            from: members,
        }
    });
    Ok(([d.source(ty)?, NONE, NONE], rule))
}

fn reduce(d: &mut Decoder<'_>) -> Decoded<([Source; 3], Rule)> {
    let combine: fn(i128, i128) -> i128 =
        match d.choice(&["add", "min", "max", "and", "or", "xor"])? {
            "add" => |a, b| a + b,
            "min" => i128::min,
            "max" => i128::max,
            "and" => |a, b| a & b,
            "or" => |a, b| a | b,
            _ => |a, b| a ^ b,
        };
    let ty = d.ty()?;
    require(ty.format().is_none())?;
    let rule: Rule = Box::new(move |operands, _, members| {
        let total = lanes(members).map(|lane| ty.integer(operands[lane][0])).reduce(combine);
        LaneResult { results: [total.unwrap_or(0) as u64, 0], from: members }
    });
    Ok(([d.source(ty)?, NONE, NONE], rule))
}
