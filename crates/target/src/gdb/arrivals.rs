//! Tells a thread's second visit to a breakpoint from its first.
//!
//! cuda-gdb reports one thread, but every warp that stands at a breakpoint passes it when the GPU
//! resumes, so all of them have arrived. Yet a warp can be caught there just before it traps, and
//! then stands there again at the next halt. That looks the same as coming back with the same
//! registers, as it does when a graph is launched twice. So while counted threads stand there,
//! breakpoints on the successor instructions halt any that move on.

use crate::{ArrivalQuery, HaltReason, Lane, Machine, Wanted, Warp};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_dwarf::Function;
use warpdbg_report::Result;
use warpdbg_sass::Control;

/// For each of the user's breakpoints, the threads that stood there at the last halt, and whose
/// visit has been counted.
#[derive(Default)]
pub(super) struct Visits(RefCell<HashMap<u32, HashMap<ThreadId, Pc>>>);

impl Visits {
    pub fn arrivals(&self, machine: &dyn Machine, query: &ArrivalQuery<'_>) -> Result<Vec<Lane>> {
        let mut lanes = candidates(machine, query)?;
        lanes.retain(|lane| query.selection.contains(lane.thread) && (query.is_in_launch)(lane));
        let mut all = self.0.borrow_mut();
        let counted = all.entry(query.breakpoint).or_default();
        let before = std::mem::take(counted);
        if matches!(query.wanted, Wanted::One { .. }) {
            // Such a breakpoint stops each time that the GPU does.
            lanes.truncate(1);
            return Ok(lanes);
        }
        let (old, new): (Vec<_>, _) =
            lanes.into_iter().partition(|lane| before.get(&lane.thread) == Some(&lane.pc));
        counted.extend(old.iter().map(|lane| (lane.thread, lane.pc)));
        Ok(new)
    }

    pub fn count(&self, breakpoint: u32, lanes: &[Lane]) {
        let places = lanes.iter().map(|lane| (lane.thread, lane.pc));
        self.0.borrow_mut().entry(breakpoint).or_default().extend(places);
    }

    pub fn forget(&self, breakpoint: u32) {
        self.0.borrow_mut().remove(&breakpoint);
    }

    /// Forgets the visits of a warp that is about to be stepped, since that is sure to move it.
    pub fn forget_warp(&self, thread: ThreadId) {
        for counted in self.0.borrow_mut().values_mut() {
            counted.retain(|id, _| id.with_lane(0) != thread.with_lane(0));
        }
    }

    /// Returns the places, one of which each thread that these breakpoints have counted must pass
    /// before it can come back.
    pub fn successors(&self, machine: &dyn Machine, breakpoints: &[u32]) -> BTreeSet<Pc> {
        let all = self.0.borrow();
        let counted = breakpoints.iter().filter_map(|number| all.get(number));
        let places: BTreeSet<_> = counted.flat_map(|counted| counted.values().copied()).collect();
        let after = |pc| {
            let function = machine.image_at(pc)?.module.function_at(pc)?;
            Some(successors(&function, function.offset(pc)))
        };
        places.into_iter().filter_map(after).flatten().collect()
    }
}

/// Returns the lanes that stand at the breakpoint, with no more reading than the query needs.
fn candidates(machine: &dyn Machine, query: &ArrivalQuery<'_>) -> Result<Vec<Lane>> {
    let ArrivalQuery { addresses, halt, .. } = query;
    let is_here = |lane: &Lane| lane.active && addresses.contains(&lane.pc);
    let trapped = halt.thread.filter(|_| matches!(halt.reason, HaltReason::Breakpoint(_)));
    Ok(match (query.wanted, trapped) {
        (Wanted::Stepped(id), _) => machine.lane(id)?.into_iter().filter(is_here).collect(),
        (Wanted::One { preferred }, Some(first)) if query.is_reported => {
            let preferred = preferred.map(|id| machine.lane(id)).transpose()?.flatten();
            preferred.filter(is_here).or(machine.lane(first)?).into_iter().collect()
        }
        (Wanted::One { .. }, None) => Vec::new(),
        _ if addresses.is_empty() => Vec::new(),
        _ => {
            let block = query.selection.blocks.as_ref().and_then(|blocks| blocks.single());
            let warps = machine.warps(block)?;
            let here = warps.iter().filter(|warp| addresses.contains(&warp.pc));
            here.flat_map(Warp::active_lanes).collect()
        }
    })
}

/// Returns where a thread can go from an instruction. If it leaves the function, that is the entry.
fn successors(function: &Function, offset: u32) -> Vec<Pc> {
    let control = function.code.at(offset).map(|instruction| instruction.control(offset));
    let leaves = matches!(control, Some(Control::Call | Control::Return | Control::Exit));
    let next = function.code.successors(offset).chain(leaves.then_some(0));
    next.filter(|&next| next != offset).map(|next| function.pc(next)).collect()
}
