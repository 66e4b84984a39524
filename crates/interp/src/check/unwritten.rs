//! Follows what nothing has written, and tells padding from what was forgotten.

use super::log::{Kind, Site};
use super::plan::TagRule;
use super::tags::{Cause, Event, Tag};
use super::{Problem, StatementCheck};
use crate::machine::Touch;
use std::ops::Range;
use warpdbg_ptx::syntax::{Opcode, Space, Type};

/// The longest padding that a struct has, unless it asks for more.
pub(super) const PADDING_BYTES: usize = 16;
/// How far back the padding of the row before is looked for.
const ROW_BYTES: usize = 1024;

/// Returns the tag of a value of `size` bytes, of which those in the mask are unwritten.
fn partly(cause: u32, mask: u64, size: u64) -> Tag {
    let all = (1 << size.min(8)) - 1;
    match mask & all {
        0 => Tag::None,
        some if some == all => Tag::Padding(cause),
        some => Tag::Partial(cause, some as u8),
    }
}

impl StatementCheck<'_> {
    /// Notes that the program's behaviour depends on a value, and reports it if it is unwritten.
    pub fn depend_on(&mut self, tag: Tag, lane: usize) {
        let cause = match tag {
            Tag::Unwritten(cause) | Tag::Padding(cause) => cause,
            Tag::Ticket(ticket) => return self.act_on(ticket, lane),
            _ => return,
        };
        let (Cause { moment, event }, user) =
            (self.causes.get(cause), self.log.moment(self.step, lane));
        let is_shuffled = matches!(event, Event::UndefinedLane(..));
        let kind = if is_shuffled { Kind::UndefinedLane } else { Kind::Unwritten };
        self.log.add(kind, (*moment, Some(user)), || match event {
            Event::UndefinedLane(lane, absence) => Problem::UndefinedLane(*lane, *absence),
            Event::Load(touch, pointer) => Problem::Unwritten(self.regions.locate(touch, *pointer)),
            _ => Problem::Unassigned,
        });
    }

    /// Returns whether unwritten bytes could be a struct's tail, or the short hole after a padded
    /// row.
    fn may_be_padding(&self, touch: &Touch, ty: Type, is_written: impl Fn(usize) -> bool) -> bool {
        let has_data = |mut bytes: Range<usize>| bytes.any(&is_written);
        let (start, size, near) = (touch.address as usize, touch.size as usize, PADDING_BYTES / 2);
        let unit = if size >= 4 && self.plan.outputs.len() == 1 { near } else { PADDING_BYTES };
        let ends_row = || {
            let mut earlier = (start.saturating_sub(ROW_BYTES)..start).rev();
            let hole = earlier.find(|&at| !is_written(at)).filter(|&at| at + PADDING_BYTES < start);
            hole.is_some_and(|at| has_data(at.saturating_sub(size)..at))
        };
        (ty.format().is_none() && has_data(start - start % unit..start))
            || (has_data(start.saturating_sub(near)..start)
                && (has_data(start + size..start + size + near) || ends_row()))
    }

    pub fn unwritten(&mut self, touch: &Touch, site: Site, is_padding: bool) -> Tag {
        let cause = self.loaded(touch, site);
        if is_padding { Tag::Padding(cause) } else { Tag::Unwritten(cause) }
    }

    /// Returns the addresses that can hold the same object as an access. For a stack variable, that
    /// leaves out what lies around the call's depot.
    fn neighbours(&self, touch: &Touch) -> Range<usize> {
        let depot = &self.launch.code(self.step.function).frame.depot;
        let [start, end] = [depot.start, depot.end].map(|at| (self.core.frame.start + at) as usize);
        match touch.space {
            Space::Local if (start..end).contains(&(touch.address as usize)) => start..end,
            _ => 0..usize::MAX,
        }
    }

    /// Returns the tag of a value that is read from shared or local memory.
    pub fn read_tags(&mut self, touch: &Touch, site: Site, ty: Type) -> Tag {
        let memory = self.memory_tags(touch);
        let Some(tags) = memory.get(touch.bytes()) else { return Tag::None };
        if tags.iter().all(|tag| *tag == Tag::Blank) {
            let neighbours = self.neighbours(touch);
            let is_written = |at| {
                neighbours.contains(&at) && memory.get(at).is_some_and(|tag| *tag != Tag::Blank)
            };
            return self.unwritten(touch, site, self.may_be_padding(touch, ty, is_written));
        }
        let is_hole = |tag: &Tag| matches!(tag, Tag::Blank | Tag::Padding(_));
        if let Some(tag) = tags.iter().find(|tag| !is_hole(tag) && **tag != Tag::None) {
            return *tag;
        }
        let mask = tags.iter().rev().fold(0, |all, tag| all << 1 | u64::from(is_hole(tag)));
        let cause = match tags.iter().enumerate().find(|(_, tag)| is_hole(tag)) {
            None => return Tag::None,
            Some((_, &Tag::Padding(cause))) => cause,
            Some((at, _)) => {
                let size = (mask >> at).trailing_ones().into();
                self.loaded(&touch.part(at as u64, size), site)
            }
        };
        partly(cause, mask, touch.size)
    }

    /// Returns whether these bytes of global memory had no value when the launch began, or when
    /// `malloc` returned them. Of a lone launch's buffers, the host may have set all.
    #[inline]
    fn began_unset(&self, bytes: Range<u64>) -> bool {
        self.regions.block(bytes.start).is_some()
            || self.program.as_ref().is_some_and(|program| program.unset.covers(bytes))
    }

    /// Returns false only if all of some bytes of global memory had values when the launch began.
    pub fn may_be_fresh(&self, bytes: &Touch) -> bool {
        let pages = bytes.address..bytes.address + bytes.size;
        self.regions.has_heap_blocks()
            || self.program.as_ref().is_some_and(|program| program.unset.has_page_of(pages))
    }

    /// Returns whether an access is to global memory that nothing has written.
    #[inline]
    pub fn is_fresh(&self, touch: &Touch) -> bool {
        touch.space == Space::Global
            && self.began_unset(touch.address..touch.address + touch.size)
            && !touch.bytes().any(|at| self.shadow.is_written(at as u64))
    }

    /// Returns the tag of a value that is loaded from global memory, if nothing has written it.
    pub fn read_fresh(&mut self, touch: &Touch, site: Site, ty: Type) -> Option<Tag> {
        let region = self.is_fresh(touch).then(|| self.regions.locate(touch, None).region)??;
        let is_written = |at: usize| {
            let at = at as u64;
            region.bytes.contains(&at)
                && (self.shadow.is_written(at) || !self.began_unset(at..at + 1))
        };
        Some(self.unwritten(touch, site, self.may_be_padding(touch, ty, is_written)))
    }

    /// Returns the tag of a result whose input is only partly written. Compilers load a word to get
    /// at a byte, so the other bytes count only where they clearly enter the result.
    pub fn derive_partial(&self, (cause, mask): (u32, u8), input: usize, lane: usize) -> Tag {
        let (plan, mask, size) = (self.plan, u64::from(mask), self.plan.ty.bytes());
        let other = plan.inputs.get(1).filter(|it| input == 0 && it.row.is_none());
        let constant = other.map(|other| self.core.get(&other.value, lane));
        match (plan.rule, plan.opcode, constant) {
            (TagRule::Bits, Opcode::Mov, _) if plan.inputs.len() == 1 => {
                Tag::Partial(cause, mask as u8)
            }
            (TagRule::Bits, Opcode::Shr, Some(by)) if by % 8 == 0 => {
                partly(cause, mask.unbounded_shr((by / 8) as u32), size)
            }
            (TagRule::Copy, Opcode::Cvt, _) => partly(cause, mask, plan.narrowest_bytes),
            (TagRule::Float { operand, .. }, ..) if operand.is_pair => {
                Tag::Partial(cause, mask as u8)
            }
            (TagRule::Float { operand, .. }, ..) if operand.format().is_some() => {
                match partly(cause, mask, operand.bytes()) {
                    Tag::None => Tag::None,
                    _ => Tag::Unwritten(cause),
                }
            }
            // A carry runs upwards.
            (TagRule::Sum(_) | TagRule::Difference, ..) if plan.opcode != Opcode::Mad => {
                partly(cause, mask | mask.wrapping_neg(), size)
            }
            (_, Opcode::Dp4a | Opcode::Popc, _) => Tag::Unwritten(cause),
            _ => Tag::None,
        }
    }

    /// Returns the tag of one of the parts that a `mov` unpacks.
    pub fn part_of(&self, (cause, mask): (u32, u8), index: usize) -> Tag {
        let size = self.plan.ty.bytes() / self.plan.outputs.len() as u64;
        partly(cause, u64::from(mask) >> (index as u64 * size), size)
    }
}
