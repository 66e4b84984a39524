//! Follows the bits that nothing has set, so that a debugger never shows one as a value.
//!
//! An instruction that only moves bits is decoded a second time, over the plane of unset bits. The
//! result of any other is unset as a whole if any bit of an operand is.

use super::{Action, Address, Decoder, Refusal, action};
use crate::machine::{Core, LANES, Plane, Source, Unsupported, WarpOp, Word, lanes_where};
use warpdbg_ptx::syntax::{Family, Opcode, Space, Statement, Type};

/// Rows of unset bits, each with a mask of the bits that matter.
pub(crate) type UnsetBits = Vec<(u32, u32)>;

/// How one instruction propagates unset bits.
#[derive(Default)]
pub(crate) struct Tracking {
    /// The operands that make the whole result unset if any of their bits is.
    pub(super) operands: UnsetBits,
    pub(super) results: Vec<u32>,
    /// Whether the instruction only moves some operand's bits, as `mover` then does for unset bits.
    pub(super) moves_bits: bool,
    mover: Option<WarpOp>,
    /// Whether the instruction reads something that only a real GPU has, such as a clock.
    pub(super) is_unknowable: bool,
    /// The divisor of a division, whose result is undefined where the divisor is 0.
    pub(super) divisor: Option<(Source, Type)>,
    /// The operands that decide which lanes run the instruction, or where they go.
    deciders: UnsetBits,
    guard: Option<u32>,
    pub addresses: Vec<Address>,
    pub is_load: bool,
    /// Whether the instruction is a load that expects other threads to write.
    pub is_polling: bool,
    pub is_mbarrier: bool,
    /// Whether the instruction reads the dynamic shared size, which a GPU reports only rounded.
    pub reads_shared_size: bool,
    /// The results of a 64-bit load from what may be global memory.
    pub loaded_pointers: Vec<Source>,
    /// Whether a rerun may pass over the instruction, if the interpreter cannot run it.
    pub is_skippable: bool,
}

fn lanes_with_any(core: &Core<'_>, all: &UnsetBits) -> u32 {
    all.iter().fold(0, |lanes, &(row, bits)| lanes | core.lanes_with(row, bits))
}

impl Tracking {
    /// Updates the unset bits of the results. It must run just before the instruction itself.
    pub fn run(&self, core: &mut Core<'_>) {
        let mut poisoned = if self.is_unknowable { u32::MAX } else { 0 };
        poisoned |= lanes_with_any(core, &self.operands);
        if let Some((divisor, ty)) = &self.divisor {
            poisoned |= lanes_where(core.mask, |lane| core.get(divisor, lane) & ty.mask() == 0);
        }
        match &self.mover {
            // The instruction is about to fail in the same way.
            Some(mover) if mover(core).is_err() => return,
            Some(_) => {}
            None => self.results.iter().for_each(|&row| core.set_row(row, &[0; LANES])),
        }
        let mask = core.mask;
        core.mask &= poisoned;
        self.poison(core);
        core.mask = mask;
    }

    /// Returns the unset bits of some operands, for an instruction that follows them by itself.
    pub(super) fn value_bits(&self, operands: &[Source]) -> Vec<Source> {
        let unset =
            |word| if let Word::Row(row) = word { Word::Row(row + 1) } else { Word::Constant(0) };
        let is_read = |word| matches!(word, Word::Row(row) if self.operands.iter().any(|(it, _)| *it == row + 1));
        let bits = |source: &Source| match is_read(source.low) {
            true => Source { low: unset(source.low), high: unset(source.high) },
            false => Source::constant(0),
        };
        operands.iter().map(bits).collect()
    }

    /// Marks the instruction's results as unset in the active lanes.
    pub fn poison(&self, core: &mut Core<'_>) {
        if core.mask != 0 {
            self.results.iter().for_each(|&row| core.set_row(row, &[u32::MAX; LANES]));
        }
    }

    /// Returns those of `lanes` whose path from this instruction depends on something unset.
    #[inline]
    pub fn undecided(&self, core: &Core<'_>, lanes: u32) -> u32 {
        let guard = self.guard.map_or(0, |row| core.lanes_with(row, 1));
        guard & lanes | lanes_with_any(core, &self.deciders) & core.mask
    }

    pub fn unknown_addresses(&self, core: &Core<'_>) -> u32 {
        self.addresses.iter().fold(0, |lanes, it| lanes | it.unset_lanes(core)) & core.mask
    }
}

pub(super) fn decode<'a>(
    decoder: impl Fn() -> Decoder<'a>,
    is_tracking: bool,
) -> (Action, Option<Tracking>) {
    let run = |plane| {
        let mut decoder = decoder();
        decoder.plane = plane;
        let found = action(&mut decoder).and_then(|action| decoder.finish(action));
        (found, decoder)
    };
    let (found, first) = run(Plane::Values);
    let (statement, frame): (&Statement, _) = (first.statement, first.frame);
    let action = found.unwrap_or_else(|refusal| {
        let instruction = statement.mnemonic.to_string();
        tracing::debug!(line = statement.line, instruction, ?refusal, "cannot decode a statement");
        Action::Refused(Box::new(match refusal {
            Refusal::Form => Unsupported::Instruction(instruction),
            Refusal::Name(name) => Unsupported::Operand { name, instruction },
        }))
    });
    if !is_tracking {
        return (action, None);
    }
    let (mut tracking, results) =
        (first.tracking, statement.defines.iter().map(|it| frame.register(*it)));
    tracking.guard = statement.guard.map(|guard| frame.register(guard.register).unset().low);
    tracking.is_skippable = statement.effects().is_skippable;
    match action {
        Action::Compute(_) | Action::Together(_) => {
            if tracking.moves_bits
                && let (Ok(Action::Compute(mover) | Action::Together(mover)), second) =
                    run(Plane::Unset)
            {
                (tracking.mover, tracking.operands) = (Some(mover), second.tracking.operands);
            }
            let mut names = statement.sources().iter().filter_map(|source| source.name());
            tracking.reads_shared_size = names.any(|name| name == "%dynamic_smem_size");
            tracking.is_load = statement.opcode().family() == Family::Load;
            tracking.is_mbarrier =
                statement.has("mbarrier") || statement.opcode() == Opcode::Mbarrier;
            let is_private =
                matches!(statement.space(), Space::Parameter | Space::Local | Space::Shared);
            if tracking.is_load && !is_private && statement.element_size() == Some(8) {
                tracking.loaded_pointers = results.map(|rows| rows.source()).collect();
            }
        }
        Action::Refused(_) => {
            let unset = results.map(|rows| rows.unset());
            tracking.results =
                unset.flat_map(|rows| [Some(rows.low), rows.high]).flatten().collect();
        }
        Action::Collective(_) => {}
        _ => tracking.deciders = std::mem::take(&mut tracking.operands),
    }
    (action, Some(tracking))
}
