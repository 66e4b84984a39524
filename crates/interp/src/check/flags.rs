//! The ordering that atomics and volatile accesses create.
//!
//! That one atomic came after another in this run is luck, until the program acts on its result.
//! That result is called a ticket.

use super::StatementCheck;
use super::happens_before::{FlagAddress, Releases, Scope};
use super::log::Site;
use super::tags::{Cause, Event, Tag};
use crate::decode::mbarrier_phase;
use crate::machine::{GRID_WORKSPACE_BYTES, Plane, Touch};
use warpdbg_ptx::syntax::Space;

impl StatementCheck<'_> {
    fn flag(&self, touch: &Touch) -> FlagAddress {
        ((touch.space == Space::Shared).then_some(self.step.first.block), touch.address)
    }

    /// Returns the scope within which the statement acquires, if it does.
    fn acquiring_scope(&self) -> Option<Scope> {
        self.plan.acquires.then_some(self.plan.mode.scope)
    }

    pub fn fence(&mut self) {
        let (warp, scope, time) =
            (self.step.first.warp(), self.plan.mode.scope, self.step.time as u32);
        if self.plan.releases {
            self.block.order.release_fence(warp, self.core.mask, scope, time);
        }
        if self.plan.acquires {
            self.block.order.acquire_fence(warp, scope, time);
        }
    }

    /// Returns whether an access is to the barrier of a cooperative launch's grid.
    pub fn is_grid_barrier(&self, touch: &Touch) -> bool {
        let workspace = self.core.memory.grid_workspace.filter(|_| touch.space == Space::Global);
        workspace
            .is_some_and(|start| touch.address.wrapping_sub(start) < GRID_WORKSPACE_BYTES.into())
    }

    /// Returns the releases that a read sees. At a barrier, those are only the ones of completed
    /// phases: a slow block may also see a fast one's next arrival, but that is luck.
    fn visible_releases(&self, touch: &Touch) -> Option<Releases> {
        match self.plan.waits || self.is_grid_barrier(touch) {
            true => self.flags.completed_releases(self.flag(touch)),
            false => self.flags.releases(self.flag(touch)),
        }
    }

    pub fn acquire(&mut self, touch: &Touch) {
        if let Some(releases) = self.visible_releases(touch) {
            let (warp, scope) = (self.step.first.warp(), self.acquiring_scope());
            self.block.order.act_on(warp, releases, self.step.time as u32, scope);
        }
    }

    pub fn release(&mut self, touch: &Touch) {
        let (thread, flag) = (self.step.thread(touch.lane), self.flag(touch));
        if self.plan.releases {
            let (scope, time) = (self.plan.mode.scope, self.step.time as u32 + 1);
            self.block.order.release_fence(thread.warp(), 1 << touch.lane, scope, time);
        }
        self.flags.release(&self.block.order, thread, flag);
        // The last block to arrive flips the top bit of the barrier's word.
        if self.is_grid_barrier(touch)
            && let Some([.., top]) = self.core.memory.read(touch.address, 4).as_deref()
        {
            self.flags.note_phase(flag, top >> 7 == 1, false);
        }
    }

    /// Arrives at an mbarrier. Its waiters learn of that once the phase is complete.
    pub fn arrive(&mut self, touch: &Touch) {
        self.release(touch);
        let bytes = self.core.shared.get(Plane::Values).get(touch.bytes());
        if let Some(bytes) = bytes.and_then(|bytes| bytes.try_into().ok()) {
            let (parity, has_just_begun) = mbarrier_phase(u64::from_le_bytes(bytes));
            self.flags.note_phase(self.flag(touch), parity, has_just_begun);
        }
    }

    /// Returns the tag of an atomic's result, given the tag of what it found in memory.
    pub fn ticket(&mut self, touch: &Touch, site: Site, found: Tag) -> Tag {
        if !self.plan.outputs.iter().flatten().any(|output| output.is_read) {
            return found;
        }
        let moment = self.moment(site, touch.lane);
        if matches!(found, Tag::None | Tag::Ticket(_)) && !self.causes.is_full() {
            let releases = self.visible_releases(touch);
            let event = Event::Update(*touch, releases, self.acquiring_scope());
            return Tag::Ticket(self.causes.add(moment, event));
        }
        // The result cannot be followed, so the program is assumed to act on it.
        self.acquire(touch);
        self.shadow_of(touch.space).settle(touch, moment);
        found
    }

    /// Orders what the warp does next after the releases that the atomic behind a ticket saw.
    pub fn act_on(&mut self, ticket: u32) {
        if let &Cause { moment, event: Event::Update(_, Some(releases), scope) } =
            self.causes.get(ticket)
        {
            self.settle_deferred_loads();
            self.block.order.act_on(self.step.first.warp(), releases, moment.time as u32, scope);
        }
    }

    /// Notes a comparison of a ticket. One that tells a ticket from its neighbour, as the test for
    /// the last one does, also tells the program that the earlier atomics are over.
    pub fn test_ticket(&mut self, ticket: u32, lane: usize) {
        let (ty, [a, b, ..]) = (self.plan.ty, &self.plan.inputs[..]) else { return };
        let [a, b] = [a, b].map(|input| ty.integer(self.core.get(&input.value, lane)));
        if let &Cause { moment, event: Event::Update(touch, ..) } = self.causes.get(ticket)
            && a.abs_diff(b) <= 1
            && ty.format().is_none()
        {
            self.shadow_of(touch.space).settle(&touch, moment);
        }
    }
}
