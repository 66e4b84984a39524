//! What atomics and volatile accesses order.
//!
//! That one atomic came after another in this run is luck, until the program heeds its result.

use super::Scene;
use super::log::Site;
use super::order::FlagAddress;
use super::plan::Flow;
use super::tags::{Cause, Event, Tag};
use crate::machine::Touch;
use crate::syntax::Space;

impl Scene<'_> {
    fn flag(&self, touch: &Touch) -> FlagAddress {
        ((touch.space == Space::Shared).then_some(self.step.first.block), touch.address)
    }

    pub fn acquire(&mut self, touch: &Touch) {
        if let Some(releases) = self.flags.releases(self.flag(touch)) {
            self.block.order.acquire(self.step.first.warp(), releases);
        }
    }

    pub fn release(&mut self, touch: &Touch) {
        let (thread, flag) = (self.step.thread(touch.lane), self.flag(touch));
        if self.plan.releases || self.plan.flow == Flow::Transfer {
            self.block.order.fence(thread.warp(), self.step.time as u32 + 1);
        }
        self.flags.release(&self.block.order, thread, flag);
    }

    /// The tag of an atomic's result, given that of what it found.
    pub fn ticket(&mut self, touch: &Touch, site: Site, found: Tag) -> Tag {
        if !self.plan.outputs.iter().flatten().any(|own| own.is_read) {
            return found;
        }
        let moment = self.moment(site, touch.lane);
        if matches!(found, Tag::None | Tag::Ticket(_)) && !self.causes.is_full() {
            let event = Event::Update(*touch, self.flags.releases(self.flag(touch)));
            return Tag::Ticket(self.causes.add(moment, event));
        }
        // It cannot be followed, so it is taken to be heeded.
        self.acquire(touch);
        self.shadow_of(touch.space).settle(touch, moment);
        found
    }

    /// What the program does next may follow from the releases that an atomic saw.
    pub fn heed(&mut self, ticket: u32) {
        if let Event::Update(_, Some(releases)) = self.causes.get(ticket).event {
            self.block.order.acquire(self.step.first.warp(), releases);
        }
    }

    /// A test that tells one ticket from its neighbour, as that for the last one does, also tells
    /// the program that the earlier atomics are over.
    pub fn test_ticket(&mut self, ticket: u32, lane: usize) {
        let (ty, [a, b, ..]) = (self.plan.ty, &self.plan.inputs[..]) else { return };
        let [a, b] = [a, b].map(|own| ty.integer(self.core.get(&own.value, lane)));
        if let &Cause { moment, event: Event::Update(touch, _) } = self.causes.get(ticket)
            && a.abs_diff(b) <= 1
            && ty.format().is_none()
        {
            self.shadow_of(touch.space).settle(&touch, moment);
        }
    }
}
