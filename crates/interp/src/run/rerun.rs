//! Reruns one block of a launch on the memory that a GPU has left behind.
//!
//! What cannot be known of the GPU's run is unset here: memory that is absent or may have been
//! overwritten, and what depends on the timing of other warps. A warp whose path needs such a value
//! is abandoned. A bad access is skipped, as a GPU runs on before it notices one.

use super::state::{Limits, Pause};
use super::warp::Warp;
use super::{Arrival, Context, Fault, RunRequest, State, Stop, ThreadIndex, Turn};
use crate::decode::Instruction;
use crate::machine::{
    Core, DeviceMemory, FaultKind, LANES, Outcome, PageReader, Planes, lanes, resolve, split_shared,
};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use warpdbg_ptx::syntax::Space;

/// A warp that makes more bad accesses than this is abandoned.
const MAX_SKIPPED_FAULTS: u32 = 4096;
const MAX_POINTERS: usize = 1 << 16;

const STRIDE: u64 = 1 << 15;

/// The block to rerun with the rest of its cluster, the GPU's memory, and the faults that stop the run.
#[derive(Clone, Default)]
pub struct Rerun {
    pub block: u64,
    pub memory: DeviceMemory,
    /// The rank of a thread whose warp stops the run when it faults. Other warps are abandoned.
    pub followed: Option<u32>,
    pub follows_all: bool,
    /// If set, only a bad access by the statement at this address stops the run.
    pub statement: Option<u64>,
}

/// What happened while a rerun ran to its end.
#[derive(Default)]
pub struct RerunSummary {
    pub accesses: Vec<SkippedAccess>,
    /// The fault at which each abandoned warp stopped.
    pub abandoned_warps: Vec<Fault>,
    /// The statements that loaded from an unknown address.
    pub unknown_loads: BTreeSet<u64>,
    /// The values loaded from global memory that look like pointers.
    pub pointers: BTreeSet<u64>,
    /// Whether the block ran to its end.
    pub is_complete: bool,
}

/// A bad access that a rerun has skipped.
pub struct SkippedAccess {
    /// The lanes whose access was bad.
    pub at: Arrival,
    pub bad: Vec<crate::BadAccess>,
    /// The lane, space and address of every access of the statement. A copy has two for each lane.
    pub addresses: Vec<(u32, Space, u64)>,
}

impl Rerun {
    fn follows(&self, warp: ThreadIndex) -> bool {
        let is_in_warp = |rank| warp.block == self.block && rank as usize / LANES == warp.warp();
        self.follows_all || self.followed.is_some_and(is_in_warp)
    }

    /// Runs a computation or a memory access in the lanes of `core.mask`. Lanes with a bad or
    /// unknown address get unset results. Fails on a store to an unknown address, or a fault that
    /// is followed.
    pub(super) fn compute(
        &self,
        core: &mut Core<'_>,
        (instruction, at): (&Instruction, Arrival),
        summary: Option<&RefCell<RerunSummary>>,
        passed: &mut u32,
    ) -> Outcome {
        let Some(tracking) = &instruction.tracking else { return instruction.compute(core) };
        let (all, mut unknown) = (core.mask, tracking.unknown_addresses(core));
        if (unknown != 0 && !tracking.is_load) || (tracking.is_mbarrier && core.shared.is_poisoned)
        {
            return Err(FaultKind::UnknownValue.into());
        }
        let note = |add: &dyn Fn(&mut RerunSummary)| summary.map(|log| add(&mut log.borrow_mut()));
        if unknown != 0 {
            note(&|summary| _ = summary.unknown_loads.insert(at.address));
        }
        core.mask &= !unknown;
        let addresses = |core: &Core<'_>| {
            let of = |address: &crate::decode::Address| {
                let (all, space) = (address.get(core), address.space);
                lanes(core.mask).map(move |lane| {
                    let (space, address) = resolve(space, all[lane]);
                    let address =
                        if space == Space::Shared { split_shared(address).1 } else { address };
                    (lane as u32, space, address)
                })
            };
            Vec::from_iter(tracking.addresses.iter().flat_map(of))
        };
        // Other blocks may write what the instruction polls.
        let polled = if tracking.is_polling { addresses(core) } else { Vec::new() };
        while core.mask != 0 {
            let Err(kind) = instruction.compute(core) else { break };
            if matches!(*kind, FaultKind::Unsupported(_)) && tracking.is_skippable {
                (unknown, core.mask) = (all, 0);
                break;
            }
            let FaultKind::BadAccess(bad) = &*kind else { return Err(kind) };
            let is_awaited = self.statement.is_none_or(|address| address == at.address);
            *passed += 1;
            if (self.follows(at.first) && is_awaited) || *passed > MAX_SKIPPED_FAULTS {
                return Err(kind);
            }
            let guilty = bad.iter().fold(0, |lanes, bad| lanes | 1 << bad.lane);
            note(&|summary| {
                let (at, bad) = (Arrival { lanes: guilty, ..at }, bad.clone());
                summary.accesses.push(SkippedAccess { at, bad, addresses: addresses(core) });
            });
            (unknown, core.mask) = (unknown | guilty, core.mask & !guilty);
        }
        for pointer in &tracking.loaded_pointers {
            let loaded = lanes(core.mask).map(|lane| core.get(pointer, lane));
            let loaded = loaded.filter(|value| crate::GPU_ADDRESSES.contains(value));
            note(&|summary| {
                summary.pointers.extend(loaded.clone().take(MAX_POINTERS - summary.pointers.len()));
            });
        }
        let global = polled.iter().filter(|(_, space, _)| *space == Space::Global);
        unknown |= if tracking.reads_shared_size { all } else { 0 };
        core.mask = global.fold(unknown, |lanes, (lane, ..)| lanes | 1 << lane);
        tracking.poison(core);
        core.mask = all;
        Ok(())
    }
}

impl Warp {
    /// Ends the warp's turn with a fault. In a rerun, a warp that is not followed is abandoned.
    pub fn fail(
        &mut self,
        fault: Box<Fault>,
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) -> Turn {
        if context.launch.rerun.as_ref().is_none_or(|rerun| rerun.follows(self.first)) {
            return Turn::Faulted(fault);
        }
        tracing::debug!(warp = ?self.first, kind = ?fault.kind, fault.line, "abandoning a warp");
        if let Some(summary) = context.summary {
            summary.borrow_mut().abandoned_warps.push(*fault);
        }
        *self = Self::new(self.first, self.member, 0);
        shared.poison();
        context.memory.overlay.is_poisoned = true;
        Turn::Finished
    }
}

impl State {
    /// Runs a rerun to its end, or until `is_over` returns true.
    pub fn run_to_end(
        &mut self,
        reader: PageReader<'_>,
        is_over: &dyn Fn() -> bool,
    ) -> RerunSummary {
        let (summary, request) = (RefCell::default(), RunRequest::default());
        self.take_request(&request);
        let is_complete = loop {
            let mut limits = Limits::until(self.clock + STRIDE);
            (limits.page_reader, limits.summary) = (Some(reader), Some(&summary));
            match self.run(&request, &limits) {
                Pause::Stop(stop) => break stop == Stop::Finished,
                _ if is_over() => break false,
                _ => {}
            }
        };
        let mut summary: RerunSummary = summary.into_inner();
        summary.abandoned_warps.extend(self.fault().cloned());
        RerunSummary { is_complete, ..summary }
    }

    /// Returns the addresses in the GPU's memory that a rerun has stored to, in no order.
    pub fn stored(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.memory.overlay.stored()
    }
}
