//! One block of a launch that a GPU has run, in part or whole, and has left its memory behind.
//!
//! What cannot be known of that run is unset here: memory that is absent or may have been
//! overwritten, and what depends on the timing of other warps. A warp whose path needs such a value
//! is given up. A bad access is passed over, as a GPU runs on before it notices one.

use super::state::{Limits, Pause};
use super::warp::Warp;
use super::{Arrival, Context, Fault, Order, State, Stop, ThreadIndex, Turn};
use crate::decode::Instruction;
use crate::machine::{Core, FaultKind, Foreign, LANES, Outcome, Planes, Supply, lanes, resolve};
use crate::syntax::Space;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

/// A warp that makes more bad accesses is given up.
const MAX_PASSED_FAULTS: u32 = 4096;
const MAX_POINTERS: usize = 1 << 16;
/// Where GPUs have their memory.
const POINTERS: Range<u64> = 1 << 32..1 << 48;
const STRIDE: u64 = 1 << 15;

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Rerun {
    pub block: u64,
    pub memory: Foreign,
    /// The one warp whose faults stop the run, by any of its threads.
    pub followed: Option<u32>,
    pub follows_all: bool,
    /// Of its bad accesses, only those of the statement at this address do.
    pub statement: Option<u64>,
}

/// What a rerun met on its way.
#[derive(Default)]
#[non_exhaustive]
pub struct Survey {
    pub accesses: Vec<PassedAccess>,
    /// Why each warp was given up.
    pub losses: Vec<Fault>,
    /// The statements that loaded from an unknown address.
    pub blind_loads: BTreeSet<u64>,
    /// The values that it loaded from global memory, and that look like pointers.
    pub pointers: BTreeSet<u64>,
    /// It came to the block's end.
    pub is_complete: bool,
}

#[non_exhaustive]
pub struct PassedAccess {
    /// Its kind is [`FaultKind::BadAccess`].
    pub at: Arrival,
    pub bad: Vec<crate::BadAccess>,
    /// Of each lane that took part, guilty or not. A copy has two.
    pub addresses: Vec<(u32, Space, u64)>,
}

impl Rerun {
    fn follows(&self, warp: ThreadIndex) -> bool {
        self.follows_all || self.followed.is_some_and(|rank| rank as usize / LANES == warp.warp())
    }

    /// Runs an instruction that only computes, in the lanes of `core.mask`.
    pub(super) fn compute(
        &self,
        core: &mut Core<'_>,
        (instruction, at): (&Instruction, Arrival),
        survey: Option<&RefCell<Survey>>,
        passed: &mut u32,
    ) -> Outcome {
        let Some(tracking) = &instruction.tracking else { return instruction.compute(core) };
        let (all, mut unknown) = (core.mask, tracking.unknown_addresses(core));
        if (unknown != 0 && !tracking.is_load) || (tracking.is_mbarrier && core.shared.is_spoiled) {
            return Err(FaultKind::Unknown.into());
        }
        let note = |add: &dyn Fn(&mut Survey)| survey.map(|own| add(&mut own.borrow_mut()));
        if unknown != 0 {
            note(&|survey| _ = survey.blind_loads.insert(at.address));
        }
        core.mask &= !unknown;
        let addresses = |core: &Core<'_>| {
            let of = |address: &crate::decode::Address| {
                let (all, space) = (address.get(core), address.space);
                lanes(core.mask).map(move |lane| {
                    let (space, address) = resolve(space, all[lane]);
                    (lane as u32, space, address)
                })
            };
            Vec::from_iter(tracking.addresses.iter().flat_map(of))
        };
        // Other blocks may write what it polls.
        let polled = if tracking.is_polling { addresses(core) } else { Vec::new() };
        while core.mask != 0 {
            let Err(kind) = instruction.compute(core) else { break };
            let FaultKind::BadAccess(bad) = &*kind else { return Err(kind) };
            let is_awaited = self.statement.is_none_or(|address| address == at.address);
            *passed += 1;
            if (self.follows(at.first) && is_awaited) || *passed > MAX_PASSED_FAULTS {
                return Err(kind);
            }
            let guilty = bad.iter().fold(0, |lanes, bad| lanes | 1 << bad.lane);
            note(&|survey| {
                let (at, bad) = (Arrival { lanes: guilty, ..at }, bad.clone());
                survey.accesses.push(PassedAccess { at, bad, addresses: addresses(core) });
            });
            (unknown, core.mask) = (unknown | guilty, core.mask & !guilty);
        }
        for pointer in &tracking.loaded_pointers {
            let loaded = lanes(core.mask).map(|lane| core.get(pointer, lane));
            let loaded = loaded.filter(|value| POINTERS.contains(value));
            note(&|survey| {
                survey.pointers.extend(loaded.clone().take(MAX_POINTERS - survey.pointers.len()));
            });
        }
        let global = polled.iter().filter(|(_, space, _)| *space == Space::Global);
        unknown |= if tracking.reads_shared_size { all } else { 0 };
        core.mask = global.fold(unknown, |lanes, (lane, ..)| lanes | 1 << lane);
        tracking.spoil(core);
        core.mask = all;
        Ok(())
    }
}

impl Warp {
    /// Ends its turn with a fault. In a rerun, any warp but the followed one is given up instead.
    pub fn fail(
        &mut self,
        fault: Box<Fault>,
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) -> Turn {
        if context.launch.rerun.as_ref().is_none_or(|rerun| rerun.follows(self.first)) {
            return Turn::Faulted(fault);
        }
        if let Some(survey) = context.survey {
            survey.borrow_mut().losses.push(*fault);
        }
        *self = Self::new(self.first, 0);
        shared.spoil();
        context.memory.overlay.is_spoiled = true;
        Turn::Finished
    }
}

impl State {
    /// Runs a rerun to its end, or until it is interrupted.
    pub fn survey(&mut self, supply: Supply<'_>, interrupted: &dyn Fn() -> bool) -> Survey {
        let (survey, order) = (RefCell::default(), Order::default());
        self.take_order(&order);
        let is_complete = loop {
            let limits = Limits::until(self.clock + STRIDE);
            match self
                .run(&order, &Limits { supply: Some(supply), survey: Some(&survey), ..limits })
            {
                Pause::Stop(stop) => break stop == Stop::Finished,
                _ if interrupted() => break false,
                _ => {}
            }
        };
        let mut survey: Survey = survey.into_inner();
        survey.losses.extend(self.fault().cloned());
        Survey { is_complete, ..survey }
    }

    /// The addresses in the GPU's memory that a rerun has stored to, in no order.
    pub fn stored(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.memory.overlay.stored()
    }
}
