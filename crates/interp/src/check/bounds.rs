//! Checks that an access stays within the buffer or the variable that its pointer came from.

use super::log::{Kind, Site};
use super::pipeline::AsyncRole;
use super::tags::Tag;
use super::{CoverageGap, Problem, StatementCheck};
use crate::machine::{Purpose, Touch};
use crate::{Access, BadAccess, Violation};
use warpdbg_ptx::syntax::Space;

/// What the bounds of an access have shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BoundsResult {
    /// The bytes are outside the pointer's buffer, or freed.
    Refused,
    /// No other thread's access can race with this one.
    Uncontended,
    Contended,
}

impl StatementCheck<'_> {
    /// Returns the tag of the pointer that an access goes through. A copy names its target first.
    #[inline]
    pub fn base(&self, touch: &Touch) -> Tag {
        let addresses = self.plan.addresses.len();
        let index = match (touch.purpose, &self.plan.async_role) {
            (Purpose::Mbarrier, _) => addresses - 1,
            // No operand points into a tensor.
            (_, Some(AsyncRole::Copy(form))) if form.is_tensor && touch.space == Space::Global => {
                addresses
            }
            _ => usize::from(addresses > 1 && touch.access == Access::Read),
        };
        self.plan.addresses.get(index).map_or(Tag::None, |input| self.tag(input, touch.lane))
    }

    pub fn pointer(&self, touch: &Touch) -> Option<u32> {
        if let Tag::Pointer(pointer) = self.base(touch) { Some(pointer) } else { None }
    }

    /// Reports the accesses that the interpreter has refused, and poisons their results.
    pub fn refuse(&mut self, all: &[BadAccess]) {
        let site = self.log.site(self.step);
        self.log.has_skipped_copy |= self.plan.async_role.is_some();
        for bad @ &BadAccess { lane, space, address, size, access, violation, .. } in all {
            let touch = Touch::new(lane as usize, space, address, size, access);
            if bad.through.is_some()
                || matches!(violation, Violation::ExitedBlock(_) | Violation::AbsentBlock(_))
            {
                let parties = (self.moment(site, touch.lane), None);
                let problem =
                    || Problem::Indirect(self.regions.locate(&touch, None), bad.clone().into());
                self.log.add(Kind::OutOfBounds, parties, problem);
            } else {
                self.report_bad(&touch, site, violation == Violation::Misaligned);
            }
            for output in self.plan.outputs.iter().flatten() {
                let row = self.step.first_row + output.place.low as usize;
                self.block.tags[self.step.first.warp()].set(row, touch.lane, Tag::Poison);
            }
        }
    }

    pub fn report_bad(&mut self, touch: &Touch, site: Site, is_misaligned: bool) {
        let (base, pointer) = (self.base(touch), self.pointer(touch));
        if matches!(base, Tag::Poison | Tag::Unwritten(_) | Tag::Padding(_)) {
            return self.depend_on(base, touch.lane);
        }
        if let Some(freeing) = pointer.and_then(|it| self.regions.freed(it)) {
            let parties = (self.moment(site, touch.lane), Some(freeing));
            let problem = || Problem::Freed(self.regions.locate(touch, pointer), touch.access);
            return self.log.add(Kind::Freed, parties, problem);
        }
        if pointer.is_none() && self.core.memory.may_be_in_earlier_heap(touch.address) {
            return self.log.gaps.extend([(CoverageGap::EarlierHeap, site)]);
        }
        let is_before = |pointer: &u32| {
            self.regions.is_just_before(self.regions.pointers[*pointer as usize].region, touch)
        };
        let kind = match is_misaligned {
            true => Kind::Misaligned,
            false => pointer.filter(is_before).map_or(Kind::OutOfBounds, Kind::Before),
        };
        let problem = if is_misaligned { Problem::Misaligned } else { Problem::OutOfBounds };
        let parties = (self.moment(site, touch.lane), None);
        self.log.add(kind, parties, || problem(self.regions.locate(touch, pointer), touch.access));
    }

    /// Checks bounds and races. Returns false if the bytes are not the pointer's to use.
    pub fn check_access(&mut self, touch: &Touch, site: Site) -> bool {
        let bounds = self.check_bounds(touch, site);
        if bounds == BoundsResult::Contended {
            self.race(touch, site);
        }
        bounds != BoundsResult::Refused
    }

    /// Checks the bounds of accesses, and returns those that other accesses can conflict with.
    pub fn contended(&mut self, touches: &[Touch], site: Site) -> Vec<Touch> {
        let is_contended =
            |touch: &Touch| self.check_bounds(touch, site) == BoundsResult::Contended;
        touches.iter().copied().filter(is_contended).collect()
    }

    #[inline]
    pub fn check_bounds(&mut self, touch: &Touch, site: Site) -> BoundsResult {
        let (base, pointer) = (self.base(touch), self.pointer(touch));
        self.depend_on(base, touch.lane);
        let region = pointer.map(|it| self.regions.pointers[it as usize].region);
        match region.and_then(|it| Some((it, self.regions.holds(it, touch)?))) {
            Some((region, false)) => {
                self.report_bad(touch, site, false);
                return match self.regions.is_just_before(region, touch) {
                    true => BoundsResult::Uncontended,
                    false => BoundsResult::Refused,
                };
            }
            Some(_) if pointer.is_some_and(|it| self.regions.freed(it).is_some()) => {
                self.report_bad(touch, site, false);
                return BoundsResult::Refused;
            }
            _ if touch.space == Space::Local => return BoundsResult::Uncontended,
            Some((region, true)) => {
                pointer.inspect(|it| self.regions.pointers[*it as usize].is_used = true);
                if touch.access == Access::Read && self.regions.is_constant(region) {
                    return BoundsResult::Uncontended;
                }
            }
            None if self.launch.layout().is_argument(touch.address) => {
                return BoundsResult::Uncontended;
            }
            None => {}
        }
        BoundsResult::Contended
    }
}
