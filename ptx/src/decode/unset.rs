//! Follows the bits that nothing has set, so that a debugger never shows one as a value.
//!
//! An instruction that only moves bits is decoded a second time, over the plane of unset bits. The
//! result of any other is unset as a whole if any bit of an operand is.

use super::{Action, Decoder, Refusal, action};
use crate::machine::{Core, LANES, Operation, Plane};

pub(crate) struct Tracking {
    /// Rows of unset bits, each with the bits that spoil the whole result.
    spoilers: Vec<(u32, u32)>,
    results: Vec<u32>,
    mover: Option<Operation>,
    /// It reads something that only a real GPU has, such as a clock.
    is_unknowable: bool,
}

impl Tracking {
    /// Comes just before the instruction itself.
    pub fn run(&self, core: &mut Core<'_>) {
        let spoiled = self.spoilers.iter().map(|&(row, bits)| core.lanes_with(row, bits));
        let spoiled = spoiled.fold(if self.is_unknowable { u32::MAX } else { 0 }, |a, b| a | b);
        match &self.mover {
            // The instruction is about to fail in the same way.
            Some(mover) if mover(core).is_err() => return,
            Some(_) => {}
            None => self.results.iter().for_each(|&row| core.set_row(row, &[0; LANES])),
        }
        let mask = core.mask;
        core.mask &= spoiled;
        if core.mask != 0 {
            self.results.iter().for_each(|&row| core.set_row(row, &[u32::MAX; LANES]));
        }
        core.mask = mask;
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
    let opcode = &first.statement.opcode;
    let action = match found {
        Ok(action) => action,
        Err(Refusal::Form) => Action::Refused(opcode.clone()),
        Err(Refusal::Name(name)) => Action::Refused(format!("{name}, which {opcode} uses")),
    };
    if !is_tracking || !matches!(action, Action::Compute(_) | Action::Together(_)) {
        return (action, None);
    }
    let (mover, spoilers) = match first.uses.moves_bits.then(|| run(Plane::Unset)) {
        Some((Ok(Action::Compute(mover) | Action::Together(mover)), second)) => {
            (Some(mover), second.uses.read)
        }
        _ => (None, first.uses.read),
    };
    let (results, is_unknowable) = (first.uses.written, first.uses.is_unknowable);
    (action, Some(Tracking { spoilers, results, mover, is_unknowable }))
}
