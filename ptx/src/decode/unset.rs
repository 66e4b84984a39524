//! Follows the bits that nothing has set, so that a debugger never shows one as a value.
//!
//! An instruction that only moves bits is decoded a second time, over the plane of unset bits. The
//! result of any other is unset as a whole if any bit of an operand is.

use super::{Action, Address, Decoder, Refusal, action};
use crate::machine::{Core, LANES, Operation, Plane, Source, those};
use crate::syntax::{Statement, Type};

/// Operations that change nothing but registers, so that a rerun can pass over one that it lacks.
const HARMLESS: [&str; 10] =
    ["wgmma", "mma", "tex", "tld4", "txq", "suld", "cvt", "mov", "fence", "setmaxnreg"];

/// Rows of unset bits, each with the bits that count.
pub(crate) type UnsetBits = Vec<(u32, u32)>;

#[derive(Default)]
pub(crate) struct Tracking {
    /// They spoil the whole result.
    spoilers: UnsetBits,
    results: Vec<u32>,
    mover: Option<Operation>,
    /// It reads something that only a real GPU has, such as a clock.
    is_unknowable: bool,
    /// The result is undefined where this is 0.
    divisor: Option<(Source, Type)>,
    /// They decide which lanes run it, or where they go.
    deciders: UnsetBits,
    guard: Option<u32>,
    pub addresses: Vec<Address>,
    pub is_load: bool,
    /// It is a load that expects other threads to write.
    pub is_polling: bool,
    pub is_mbarrier: bool,
    /// A GPU tells that only as the driver has rounded it.
    pub reads_shared_size: bool,
    /// Its results, if it loads 64 bits from what may be global memory.
    pub loaded_pointers: Vec<Source>,
    /// The interpreter lacks it, but it only writes its results.
    pub is_harmless: bool,
}

fn lanes_with_any(core: &Core<'_>, all: &UnsetBits) -> u32 {
    all.iter().fold(0, |lanes, &(row, bits)| lanes | core.lanes_with(row, bits))
}

impl Tracking {
    /// Comes just before the instruction itself.
    pub fn run(&self, core: &mut Core<'_>) {
        let mut spoiled = if self.is_unknowable { u32::MAX } else { 0 };
        spoiled |= lanes_with_any(core, &self.spoilers);
        if let Some((divisor, ty)) = &self.divisor {
            spoiled |= those(core.mask, |lane| core.get(divisor, lane) & ty.mask() == 0);
        }
        match &self.mover {
            // The instruction is about to fail in the same way.
            Some(mover) if mover(core).is_err() => return,
            Some(_) => {}
            None => self.results.iter().for_each(|&row| core.set_row(row, &[0; LANES])),
        }
        let mask = core.mask;
        core.mask &= spoiled;
        self.spoil(core);
        core.mask = mask;
    }

    /// Makes its results unset.
    pub fn spoil(&self, core: &mut Core<'_>) {
        if core.mask != 0 {
            self.results.iter().for_each(|&row| core.set_row(row, &[u32::MAX; LANES]));
        }
    }

    /// Of the lanes that have come to it, those whose path depends on something unset.
    #[inline]
    pub fn undecided(&self, core: &Core<'_>, lanes: u32) -> u32 {
        let guard = self.guard.map_or(0, |row| core.lanes_with(row, 1));
        guard & lanes | lanes_with_any(core, &self.deciders) & core.mask
    }

    pub fn unknown_addresses(&self, core: &Core<'_>) -> u32 {
        self.addresses.iter().fold(0, |lanes, own| lanes | own.unset_lanes(core)) & core.mask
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
    let (opcode, name) = (&statement.opcode, statement.operation());
    let action = match found {
        Ok(action) => action,
        Err(Refusal::Form) => Action::Refused(opcode.clone()),
        Err(Refusal::Name(name)) => Action::Refused(format!("{name}, which {opcode} uses")),
    };
    if !is_tracking {
        return (action, None);
    }
    let guard = statement.guard.map(|guard| frame.register(guard.register).unset().low);
    let (uses, results) = (first.uses, statement.defines.iter().map(|own| frame.register(*own)));
    let tracking = match action {
        Action::Compute(_) | Action::Together(_) => {
            let (mover, spoilers) = match uses.moves_bits.then(|| run(Plane::Unset)) {
                Some((Ok(Action::Compute(mover) | Action::Together(mover)), second)) => {
                    (Some(mover), second.uses.read)
                }
                _ => (None, uses.read),
            };
            let is_load = name == "ld" || name == "ldu";
            let is_private = ["param", "local", "shared"].iter().any(|own| statement.has(own));
            let loads_pointers = is_load && !is_private && statement.element_size() == Some(8);
            Tracking {
                spoilers,
                results: uses.written,
                mover,
                is_unknowable: uses.is_unknowable,
                divisor: uses.divisor,
                addresses: uses.addresses,
                is_load,
                reads_shared_size: statement
                    .sources()
                    .iter()
                    .any(|own| own.name() == Some("%dynamic_smem_size")),
                is_polling: uses.is_polling,
                is_mbarrier: statement.has("mbarrier") || name == "mbarrier",
                loaded_pointers: results.filter(|_| loads_pointers).map(|r| r.source()).collect(),
                ..Tracking::default()
            }
        }
        Action::Refused(_) => {
            let unset = results.map(|own| own.unset());
            Tracking {
                results: unset.flat_map(|own| [Some(own.low), own.high]).flatten().collect(),
                is_harmless: HARMLESS.contains(&name),
                ..Tracking::default()
            }
        }
        Action::Collective(_) => Tracking::default(),
        _ => Tracking { deciders: uses.read, ..Tracking::default() },
    };
    (action, Some(Tracking { guard, ..tracking }))
}
