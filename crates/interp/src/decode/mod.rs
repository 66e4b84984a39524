//! Turns each statement into a function over 32 lanes, once.

mod atomic;
mod bits;
mod collective;
mod compare;
mod control;
mod convert;
mod copies;
mod decoder;
mod float;
mod fragment;
mod frame;
mod integer;
mod lanewise;
mod matrix;
mod mbarrier;
mod memory;
mod moves;
mod probes;
mod reconvergence;
mod surface;
mod tensor_copies;
mod tensor_core;
mod texture;
mod unset;
mod wgmma;

use crate::machine::{Core, Outcome, Unsupported, WarpOp};
pub(crate) use collective::{Collective, shuffle_source};
pub(crate) use control::{Barrier, BarrierKind, Call, Callee};
pub(crate) use decoder::Address;
use decoder::{Decoded, Decoder, Refusal};
pub(crate) use fragment::{Fragment, Role};
pub(crate) use frame::Frame;
pub(crate) use matrix::product_of;
pub use probes::ProbeSource;
pub(crate) use probes::Probes;
use std::sync::{Arc, OnceLock};
pub(crate) use tensor_core::product_term;
pub(crate) use unset::Tracking;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Body, Family, Opcode, Synchronisation};
pub(crate) use wgmma::{SharedFactor, WARPGROUP_WARPS, WgmmaForm};

/// A kernel and all that it can call. Functions are decoded on first use.
pub struct Program {
    layout: Arc<Layout>,
    probes: Option<ProbeSource>,
    functions: Vec<OnceLock<Option<Code>>>,
}

/// One decoded function.
pub(crate) struct Code {
    pub instructions: Vec<Instruction>,
    pub frame: Frame,
    pub address: u64,
    pub probes: Option<Probes>,
}

/// One decoded statement.
pub(crate) struct Instruction {
    /// The row of the guard's predicate, and whether the predicate must be false.
    pub guard: Option<(u32, bool)>,
    pub action: Action,
    pub tracking: Option<Tracking>,
    /// The place in the reconvergence order. Of diverged lanes, those with the lowest run first.
    pub rank: u32,
    /// Whether other lanes may be waiting at this instruction.
    pub is_join: bool,
}

impl Instruction {
    /// Runs the instruction's [`WarpOp`], if it has one.
    #[inline]
    pub fn compute(&self, core: &mut Core<'_>) -> Outcome {
        let (Action::Compute(operation) | Action::Together(operation)) = &self.action else {
            return Ok(());
        };
        if let Some(tracking) = &self.tracking {
            tracking.run(core);
        }
        core.forget_touches();
        operation(core)
    }
}

/// What an instruction does. The scheduler carries out all but the computations.
pub(crate) enum Action {
    Compute(WarpOp),
    /// A computation that all 32 lanes must run together.
    Together(WarpOp),
    Jump(usize),
    Table(crate::machine::Source, Vec<usize>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    Refused(Box<Unsupported>),
}

impl Program {
    /// Creates a program. With `probes`, it also tracks what each thread has assigned and runs those
    /// probes, which is slower.
    pub fn new(layout: Arc<Layout>, probes: Option<ProbeSource>) -> Self {
        let functions = layout.module().functions.iter().map(|_| OnceLock::new()).collect();
        Self { layout, probes, functions }
    }

    /// Returns the first instruction of the kernel or its callees that cannot be run, with its address.
    pub fn first_unsupported(&self) -> Option<(Unsupported, u64)> {
        self.layout.reached_functions().iter().find_map(|&function| {
            let mut all = self.code(function)?.instructions.iter().enumerate();
            all.find_map(|(index, instruction)| match &instruction.action {
                Action::Refused(what) => {
                    Some(((**what).clone(), self.layout.statement_address(function, index)))
                }
                _ => None,
            })
        })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn untracked(&self) -> Self {
        Self::new(self.layout.clone(), None)
    }

    pub(crate) fn is_tracking(&self) -> bool {
        self.probes.is_some()
    }

    /// Returns a function's code, decoding it on first use, or `None` if it is only declared.
    pub(crate) fn code(&self, function: usize) -> Option<&Code> {
        let decode = || Some(self.decode(function, self.layout.body(function)?));
        self.functions[function].get_or_init(decode).as_ref()
    }

    fn decode(&self, function: usize, body: &Body) -> Code {
        let probes = self.probes.as_ref().map(|source| source(function)).unwrap_or_default();
        let is_kernel = function == self.layout.kernel();
        let fusions = self.layout.fusions(function, body);
        let frame =
            Frame::new(body, fusions, is_kernel, self.is_tracking(), probes::slots(&probes));
        let ranks = reconvergence::ranks(body);
        let mut instructions = Vec::<Instruction>::with_capacity(body.statements.len());
        for (index, statement) in body.statements.iter().enumerate() {
            let decoder = || Decoder::new(&self.layout, function, body, &frame, index);
            let (action, tracking) = unset::decode(decoder, self.is_tracking());
            let follows_wait =
                instructions.last().is_some_and(|it| !matches!(it.action, Action::Compute(_)));
            instructions.push(Instruction {
                guard: statement.guard.map(|g| (frame.register(g.register).low, g.is_negated)),
                is_join: follows_wait || body.starts_block(index),
                action,
                tracking,
                rank: ranks[index],
            });
        }
        let probes = (!probes.is_empty()).then(|| Probes::new(probes, body));
        Code { instructions, frame, address: self.layout.function_address(function), probes }
    }
}

/// Decodes a statement with the decoder of its opcode's family.
fn action(d: &mut Decoder<'_>) -> Decoded<Action> {
    let is_float = d.types().first().is_some_and(|ty| ty.format().is_some());
    let is_block_wide = d.statement.effects().sync == Synchronisation::Block;
    Ok(Action::Compute(match d.opcode.family() {
        Family::Control => return control::decode(d),
        Family::Barrier if is_block_wide => return control::barrier(d),
        Family::Barrier | Family::Collective => return collective::decode(d),
        Family::Matrix if d.opcode == Opcode::Wgmma => return wgmma::decode(d),
        Family::Matrix => return matrix::decode(d).map(Action::Together),
        Family::Arithmetic if !is_float => integer::decode(d)?,
        Family::Arithmetic | Family::Float => float::decode(d)?,
        Family::Bits => bits::decode(d)?,
        Family::Compare => compare::decode(d)?,
        Family::Convert => convert::decode(d)?,
        Family::Move => moves::decode(d)?,
        Family::Load => memory::load(d)?,
        Family::Store | Family::Atomic if d.statement.has("async") => copies::send(d)?,
        Family::Store => memory::store(d)?,
        Family::Fence | Family::Hint => memory::hint(d)?,
        Family::Atomic => atomic::decode(d)?,
        Family::AsyncCopy => copies::decode(d)?,
        Family::TensorMap => tensor_copies::edit(d)?,
        Family::Mbarrier => mbarrier::decode(d)?,
        Family::Texture if matches!(d.opcode, Opcode::Suld | Opcode::Sust) => surface::decode(d)?,
        Family::Texture => texture::decode(d)?,
        Family::Other => return Err(Refusal::Form),
    }))
}
