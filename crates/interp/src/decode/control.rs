//! Jumps, calls and block barriers. `run` carries them out.

use super::Action;
use super::decoder::{Decoded, Decoder, Refusal, require};
use crate::machine::{Destination, Source};
use std::ops::Range;
use warpdbg_ptx::syntax::{Opcode, Operand, Type};

pub(crate) struct Call {
    pub callee: Callee,
    /// The bytes of the caller's frame that hold each argument.
    pub arguments: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

pub(crate) enum Callee {
    Function(usize),
    Pointer(Source),
}

/// Which warps meet at a [`Barrier`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BarrierKind {
    /// Warps of the block meet at one of its numbered barriers.
    Block,
    /// The four warps of a warpgroup meet, where they commit their `wgmma`s.
    Warpgroup,
    /// All warps of the cluster meet. A warp arrives and waits in two instructions.
    Cluster,
}

pub(crate) struct Barrier {
    pub kind: BarrierKind,
    pub number: Source,
    /// The number of threads that take part, or `None` for the whole block.
    pub threads: Option<Source>,
    /// Whether the warp waits at the barrier, which `bar.arrive` does not.
    pub waits: bool,
    pub reduction: Option<Reduction>,
}

impl Barrier {
    /// Creates a barrier that has no operands.
    pub(super) fn plain(kind: BarrierKind, waits: bool) -> Self {
        Self { kind, number: Source::constant(0), threads: None, waits, reduction: None }
    }
}

pub(crate) struct Reduction {
    pub to: Destination,
    pub predicate: Source,
    pub is_negated: bool,
    /// Computes the result from the number of true predicates and the number of threads.
    pub result: fn(u32, u32) -> u32,
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<Action> {
    d.flag("uni");
    Ok(match d.opcode {
        Opcode::Bra => d.operand().map(|_| Action::Jump(d.statement.targets[0]))?,
        Opcode::Brx => {
            let (_, index, _) = (d.flag("idx"), d.source(Type::B32)?, d.operand()?);
            Action::Table(index, d.statement.targets.clone())
        }
        Opcode::Call => Action::Call(Box::new(call(d)?)),
        Opcode::Ret => Action::Return,
        Opcode::Exit => Action::Exit,
        Opcode::Trap | Opcode::Brkpt => Action::Trap,
        _ => return Err(Refusal::Form),
    })
}

fn parameters(d: &mut Decoder<'_>) -> Decoded<Vec<Range<u32>>> {
    let Some(Operand::List(items)) = d.peek() else { return Ok(Vec::new()) };
    d.operand()?;
    let bytes = |item: &Operand| match item {
        Operand::Variable(_, index) => d.frame.variables[*index].clone(),
        _ => None,
    };
    items.iter().map(bytes).collect::<Option<_>>().ok_or(Refusal::Form)
}

fn call(d: &mut Decoder<'_>) -> Decoded<Call> {
    let results = parameters(d)?;
    let callee = match d.operand()? {
        Operand::Name(name) => {
            Callee::Function(d.layout.function(name).ok_or(Refusal::Name(name.clone()))?)
        }
        pointer => Callee::Pointer(d.source_of(pointer, Type::B64)?),
    };
    let arguments = parameters(d)?;
    if matches!(callee, Callee::Pointer(_)) {
        let _prototype = d.operand()?;
    }
    Ok(Call { callee, arguments, results })
}

pub(super) fn barrier(d: &mut Decoder<'_>) -> Decoded<Action> {
    d.ignore(|name| name == "cta" || name == "aligned");
    if d.flag("cluster") {
        d.one_of(&["release", "relaxed", "acquire"]);
        let waits = d.choice(&["arrive", "wait"])? == "wait";
        return Ok(Action::Barrier(Barrier::plain(BarrierKind::Cluster, waits).into()));
    }
    let kind = d.choice(&["sync", "arrive", "red"])?;
    let to = (kind == "red").then(|| d.ty().and_then(|_| d.destination())).transpose()?;
    let number = d.source(Type::B32)?;
    let threads =
        (d.left() > usize::from(to.is_some())).then(|| d.source(Type::B32)).transpose()?;
    require(threads.is_some() || kind != "arrive")?;
    let reduction = to.map(|to| {
        let result: fn(u32, u32) -> u32 = match d.choice(&["popc", "and", "or"])? {
            "popc" => |count, _| count,
            "and" => |count, all| (count == all).into(),
            _ => |count, _| (count > 0).into(),
        };
        d.predicate().map(|(predicate, is_negated)| Reduction { to, predicate, is_negated, result })
    });
    let reduction = reduction.transpose()?;
    Ok(Action::Barrier(Box::new(Barrier {
        kind: BarrierKind::Block,
        number,
        threads,
        waits: kind != "arrive",
        reduction,
    })))
}
