//! What a thread at an instruction may be waiting for.

use crate::code::{may_stall, reachable};
use crate::opcode::form;
use crate::{Access, AccessKind, Code, Control, Instruction, Opcode};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use warpdbg_cuda::{INSTRUCTION_BYTES, Place, Register, Space};

/// What a thread is waiting for, with the offset of the instruction that waits.
#[derive(Debug, Clone)]
pub enum Wait {
    Barrier(u32),
    ClusterBarrier(u32),
    /// The thread waits for the other lanes of its warp, if any are elsewhere.
    Lanes(u32),
    /// The thread is in a loop that stores nothing. The offset is that of the branch back.
    Loop(u32, Option<Poll>),
}

/// A read of the same place on every turn of a loop.
#[derive(Debug, Clone)]
pub struct Poll {
    pub offset: u32,
    /// The read, in terms of registers that keep their values throughout the loop.
    pub access: Access,
    pub is_mbarrier: bool,
}

impl Code {
    /// Returns what a thread that stands at `offset` may be waiting for.
    pub fn wait_at(&self, offset: u32) -> Option<Wait> {
        let ahead = (offset..self.size()).step_by(INSTRUCTION_BYTES as usize);
        let next = ahead.filter_map(|at| Some((at, self.at(at)?))).find(may_stall);
        let barrier =
            next.map(|(at, _)| at).filter(|&at| self.control(at) == Some(Control::Barrier));
        // The other form of this opcode arrives at the barrier, and does not wait.
        let is_cluster_wait =
            |at: &u32| self.at(*at).is_some_and(|found| found.is(Opcode::Ucgabar, form::UNIFORM));
        let cluster =
            [offset, offset.wrapping_sub(INSTRUCTION_BYTES)].into_iter().find(is_cluster_wait);
        match (self.at(offset)?.opcode, barrier) {
            _ if cluster.is_some() => cluster.map(Wait::ClusterBarrier),
            // A warp's lanes gather before they count at the barrier.
            (Opcode::Warpsync, Some(at)) => Some(Wait::Barrier(at)),
            (Opcode::Warpsync, None) => Some(Wait::Lanes(offset)),
            _ => self.idle_loop(offset),
        }
    }

    /// Returns the cycle through `offset` that stays within `span` and has no store or barrier.
    fn idle_body(&self, offset: u32, span: RangeInclusive<u32>) -> BTreeSet<u32> {
        let is_idle = |at: &u32| {
            self.at(*at).filter(|_| span.contains(at)).is_some_and(|found| {
                let stores = |access: &Access| match access.kind {
                    AccessKind::Load => false,
                    AccessKind::Store => access.space != Space::Local,
                    AccessKind::Atomic => access.results.is_empty(),
                };
                found.control(*at) != Control::Barrier
                    && !found.is_undecoded_store()
                    && !found.accesses().iter().any(stores)
            })
        };
        let ahead = reachable(offset, |at| self.successors(at).filter(is_idle));
        let behind = reachable(offset, |at| self.predecessors(at).iter().copied().filter(is_idle));
        &BTreeSet::from_iter(ahead) & &BTreeSet::from_iter(behind)
    }

    /// Finds the idle loop around `offset`: the innermost that polls, since a pipeline's wait lies
    /// in a loop over its stages, and failing that the outermost.
    fn idle_loop(&self, offset: u32) -> Option<Wait> {
        let whole = self.idle_body(offset, 0..=u32::MAX);
        let span = |&at: &u32| match self.control(at)? {
            Control::Jump { target, .. } if target <= at && whole.contains(&target) => {
                Some(target..=at)
            }
            _ => None,
        };
        let mut spans = Vec::from_iter(whole.iter().filter_map(span));
        let last = *spans.last()?.end();
        spans.retain(|span| span.contains(&offset));
        spans.sort_by_key(|span| span.end() - span.start());
        let polling = |span: RangeInclusive<u32>| {
            let branch = *span.end();
            let body = Some(self.idle_body(offset, span)).filter(|body| body.contains(&branch))?;
            Some(Wait::Loop(branch, Some(self.poll_in(&body)?)))
        };
        spans.into_iter().find_map(polling).or_else(|| Some(Wait::Loop(last, self.poll_in(&whole))))
    }

    /// Finds a read in a loop's body whose address never changes, and prefers an mbarrier's.
    fn poll_in(&self, body: &BTreeSet<u32>) -> Option<Poll> {
        let all = || body.iter().filter_map(|&at| Some((at, self.at(at)?)));
        let is_invariant = |register: &Register| {
            all().all(|(at, found)| match (register, found.access()) {
                _ if found.control(at) == Control::Call => false,
                (_, Some(Access { kind: AccessKind::Atomic, results, .. })) => {
                    !results.contains(register)
                }
                (Register::Uniform(_), _) => !found.may_write_uniform(*register),
                _ => found.preserves(Place::Register(*register)),
            })
        };
        let poll = |(at, found): (u32, Instruction)| {
            let is_mbarrier = found.mbarrier_test().is_some();
            let mut access = found.mbarrier_test().or(found.access())?;
            for register in &mut access.base {
                let copies = self.copies_of(*register, at);
                *register = [*register].into_iter().chain(copies).find(is_invariant)?;
            }
            let is_poll = access.space != Space::Local && access.uniform.iter().all(is_invariant);
            is_poll.then_some(Poll { offset: at, access, is_mbarrier })
        };
        all().filter_map(poll).min_by_key(|poll| !poll.is_mbarrier)
    }
}
