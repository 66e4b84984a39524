//! Checks the plain loads and stores of a warp's lanes together, which is most of a check's work.
//!
//! If all lanes go through one pointer and stay within its buffer, their bounds need one test. Only
//! the lanes whose values may have a tag are then looked at one by one. Anything else is left to
//! [`accesses`](super::accesses), which gives the same results.

use super::StatementCheck;
use super::bounds::BoundsResult;
use super::log::Site;
use super::plan::{Output, TagRule};
use super::strength::Strength;
use super::tags::Tag;
use super::values::special_words;
use crate::Access;
use crate::machine::{LANES, Touch, lanes_where};
use warpdbg_ptx::syntax::{Space, Type};

impl StatementCheck<'_> {
    /// Checks a plain load or store for all its lanes at once. Returns false, having done nothing,
    /// if the lanes must be checked apart.
    pub fn access_together(&mut self, touches: &[Touch], site: Site) -> bool {
        let (plan, [first, ..]) = (self.plan, touches) else { return false };
        let (TagRule::Load(ty) | TagRule::Store(ty), [address], Strength::Plain) =
            (plan.rule, &plan.addresses[..], plan.mode.strength)
        else {
            return false;
        };
        // The tags of a vector's first results must not replace that of the address too early.
        if plan.outputs.len() > 1 && plan.written_rows().any(|row| Some(row) == address.row) {
            return false;
        }
        let (mut start, mut last, mut is_one_space) = (first.address, first.address, true);
        for touch in touches {
            (start, last) = (start.min(touch.address), last.max(touch.address));
            is_one_space &= touch.is_in_memory_of(first);
        }
        let hull = Touch { address: start, size: last - start + first.size, ..*first };
        let pointer = match self.common_tag(address).filter(|_| is_one_space) {
            Some(Tag::Pointer(pointer)) if self.regions.allows(pointer, &hull) => Some(pointer),
            Some(Tag::None | Tag::Mixed) if start == last || !self.may_be_argument(&hull) => None,
            _ => return false,
        };
        let is_contended = self.check_bounds(&hull, site) == BoundsResult::Contended;
        let is_used = |output: &Option<Output>| output.is_some_and(|output| output.is_read);
        let is_whole =
            !plan.may_be_discarded && (plan.outputs.len() <= 1 || plan.outputs.iter().all(is_used));
        let (moment, is_shared_read) = (
            self.moment(site, first.lane),
            (first.space, first.access) == (Space::Shared, Access::Read),
        );
        let is_listed = is_contended
            && is_whole
            && is_shared_read
            && self.list_reads(touches, &hull, moment, pointer);
        if is_contended && is_whole && !is_listed {
            self.race_at(touches, moment, plan.mode, self.written(), pointer);
        }
        for index in 0..(first.size / ty.bytes()) as usize {
            let parts =
                touches.iter().map(|touch| touch.part(index as u64 * ty.bytes(), ty.bytes()));
            if matches!(plan.rule, TagRule::Store(_)) {
                self.store_tags(parts, site, ty, index);
            } else if plan.outputs.len() == 1 || is_used(&plan.outputs[index]) {
                if is_contended && !is_whole {
                    parts.clone().for_each(|part| self.race_load(&part, site, index));
                }
                self.load_tags(parts, (&hull, start == last), site, (ty, index));
            } else {
                self.give(index, 0, &[Tag::None; LANES]);
            }
        }
        true
    }

    fn may_be_argument(&self, hull: &Touch) -> bool {
        let layout = self.launch.layout();
        let ends = [hull.address, hull.address + hull.size - 1];
        hull.space == Space::Global
            && (self.plan.is_parameter || ends.iter().any(|at| layout.is_argument(*at)))
    }

    /// Returns the lanes whose loaded value may have a tag. All the others have none.
    fn suspects(
        &mut self,
        parts: impl Iterator<Item = Touch>,
        hull: &Touch,
        output: Option<Output>,
    ) -> u32 {
        if hull.space == Space::Shared && self.is_untagged(hull) {
            return 0;
        }
        if hull.space != Space::Global {
            return parts
                .fold(0, |all, part| all | u32::from(!self.is_untagged(&part)) << part.lane);
        }
        let has_history = !self.block.stored_tickets.is_empty() || self.may_be_fresh(hull);
        match output {
            Some(Output { place, .. }) if !has_history && place.high.is_none() => {
                special_words(&self.core.rows[place.low as usize])
            }
            _ => u32::MAX,
        }
    }

    /// Gives one result of a load its tags. `is_uniform` says that all lanes have one address.
    fn load_tags(
        &mut self,
        parts: impl Iterator<Item = Touch> + Clone,
        (hull, is_uniform): (&Touch, bool),
        site: Site,
        (ty, index): (Type, usize),
    ) {
        let (output, mask) = (self.plan.outputs[index], self.core.mask);
        let suspects = self.suspects(parts.clone(), hull, output) & mask;
        let mut common = Some(Tag::None);
        if let Some(part) = parts.clone().find(|part| suspects >> part.lane & 1 == 1) {
            let first = (is_uniform && hull.space != Space::Local)
                .then(|| self.loaded_tag(&part, site, ty, index));
            // Any other tag names the lane that has loaded it.
            common = first.filter(|tag| matches!(tag, Tag::None | Tag::Pointer(_)));
        }
        if let Some(tag) = common {
            let tags = &mut self.block.tags[self.step.first.warp()];
            return output
                .into_iter()
                .for_each(|it| tags.fill(self.step.first_row + it.place.low as usize, mask, tag));
        }
        let mut tags = [Tag::None; LANES];
        for part in parts.filter(|part| suspects >> part.lane & 1 == 1) {
            tags[part.lane] = self.loaded_tag(&part, site, ty, index);
        }
        self.give(index, lanes_where(suspects, |lane| tags[lane] != Tag::None), &tags);
    }

    /// Passes the tags of one of a store's values on to memory.
    fn store_tags(
        &mut self,
        parts: impl Iterator<Item = Touch> + Clone,
        site: Site,
        ty: Type,
        index: usize,
    ) {
        let (Some(input), Some(first)) = (self.plan.inputs.get(index), parts.clone().next()) else {
            return;
        };
        if first.space != Space::Global {
            let common = self.common_tag(input);
            for part in parts {
                let tag = common.unwrap_or_else(|| self.tag(input, part.lane));
                self.fill_tags(&part, tag);
            }
            return;
        }
        let top = if ty.bytes() == 8 { input.value.high } else { input.value.low };
        let suspects = match self.block.stored_tickets.is_empty() {
            true => self.tagged(std::slice::from_ref(input)) | special_words(&self.core.word(top)),
            false => u32::MAX,
        };
        for part in parts.filter(|part| suspects >> part.lane & 1 == 1) {
            self.store_tag(&part, site, ty, index);
        }
    }
}
