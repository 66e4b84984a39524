//! Tells a thread's second visit to a breakpoint from its first.
//!
//! A warp can be caught at a breakpoint just before it traps, and then stands there again at the
//! next stop. That looks the same as coming back with the same registers, as it does when a graph
//! is launched twice. So while counted threads stand there, a fence stops any that move on.

use crate::Session;
use crate::coordinates::ThreadId;
use crate::inspect::{Call, Code};
use crate::target::gdb::{Gdb, Motion};
use std::collections::BTreeSet;
use warpdbg_dwarf::Pc;
use warpdbg_dwarf::sass::Control;

impl Session {
    /// The addresses that need a breakpoint during this motion of the whole program.
    pub(super) fn fences(&self, gdb: &Gdb, motion: Motion) -> BTreeSet<Pc> {
        let counting = self.breakpoints.all.iter().filter(|found| match motion {
            Motion::ContinueStep => found.enabled,
            Motion::Continue => found.enabled && !found.request.is_plain(),
            // gdb would give up a step of the host at a fence.
            _ => false,
        });
        let places: BTreeSet<_> =
            counting.flat_map(|found| found.counted.values().copied()).collect();
        let codes = places.into_iter().filter_map(|pc| Call::at(gdb, pc).code);
        codes.flat_map(|code| ways_on(&code)).collect()
    }

    /// For a step of one warp, which is sure to move it and needs no fence.
    pub(super) fn forget_visits(&mut self, thread: ThreadId) {
        for breakpoint in &mut self.breakpoints.all {
            breakpoint.counted.retain(|id, _| id.with_lane(0) != thread.with_lane(0));
        }
    }
}

/// A thread passes one of these before it can come back.
fn ways_on(Code { function, offset, .. }: &Code) -> Vec<Pc> {
    let control = function.code.at(*offset).map(|instruction| instruction.control(*offset));
    let leaves = matches!(control, Some(Control::Call | Control::Return | Control::Exit));
    let next = function.code.successors(*offset).chain(leaves.then_some(0));
    next.filter(|next| next != offset).map(|next| function.pc(next)).collect()
}
