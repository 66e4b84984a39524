//! Checks loads, stores and atomics: their bounds, their races, and what they read and write.

use super::log::{Kind, Moment, Site};
use super::plan::TagRule;
use super::races::{RaceCheck, Written};
use super::shadow::Shadow;
use super::strength::{AccessMode, Strength};
use super::tags::{Cause, Event, Tag};
use super::values::{as_float, may_be_special, number};
use super::{CoverageGap, Problem, Remark, StatementCheck};
use crate::machine::{LANES, Touch, lanes, lanes_where, little_endian};
use crate::{Access, BadAccess, Violation};
use warpdbg_ptx::syntax::{Class, Format, Opcode, Space, Type};

const ROW_ALIGNMENT: u64 = 16;

/// What the bounds of an access have shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BoundsResult {
    /// The bytes are outside the pointer's buffer, or freed.
    Refused,
    /// No other thread's access can race with this one.
    Uncontended,
    Contended,
}

fn may_be_nan(ty: Type, bits: u64) -> bool {
    let is_nan = |format, width: u32| {
        let part = Type { class: Class::Float(format), bits: width, is_pair: false };
        (0..ty.width() / width).any(|at| number(part, bits >> (at * width)).is_nan())
    };
    let is_any_nan =
        || is_nan(Format::Half, 16) || is_nan(Format::Bfloat, 16) || is_nan(Format::Single, 32);
    may_be_special(bits) && ty.format().map_or_else(is_any_nan, |_| number(ty, bits).is_nan())
}

impl<'a> StatementCheck<'a> {
    pub fn moment(&self, site: Site, lane: usize) -> Moment {
        Moment { thread: self.step.thread(lane), time: self.step.time, site }
    }

    /// Returns the tag of the pointer that an access goes through. A copy names its target first.
    #[inline]
    fn base(&self, touch: &Touch) -> Tag {
        let index = usize::from(self.plan.addresses.len() > 1 && touch.access == Access::Read);
        self.plan.addresses.get(index).map_or(Tag::None, |input| self.tag(input, touch.lane))
    }

    fn pointer(&self, touch: &Touch) -> Option<u32> {
        if let Tag::Pointer(pointer) = self.base(touch) { Some(pointer) } else { None }
    }

    /// Reports the accesses that the interpreter has refused, and poisons their results.
    pub fn refuse(&mut self, all: &[BadAccess]) {
        let site = self.log.site(self.step);
        for &BadAccess { lane, space, address, size, access, violation } in all {
            let touch = Touch { lane: lane as usize, space, address, size, access };
            self.report_bad(&touch, site, violation == Violation::Misaligned);
            for output in self.plan.outputs.iter().flatten() {
                let row = self.step.first_row + output.place.low as usize;
                self.block.tags.warps[self.step.first.warp()].set(row, touch.lane, Tag::Poison);
            }
        }
    }

    fn report_bad(&mut self, touch: &Touch, site: Site, is_misaligned: bool) {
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
    fn check_access(&mut self, touch: &Touch, site: Site) -> bool {
        let bounds = self.check_bounds(touch, site);
        if bounds == BoundsResult::Contended {
            self.race(touch, site);
        }
        bounds != BoundsResult::Refused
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

    pub fn shadow_of(&mut self, space: Space) -> &mut Shadow {
        if space == Space::Shared { &mut self.block.shadow } else { self.shadow }
    }

    /// Checks an access against the earlier ones, and records it for the later ones.
    pub fn race(&mut self, touch: &Touch, site: Site) {
        let (moment, plan) = (self.moment(site, touch.lane), self.plan);
        self.race_at(&[*touch], moment, plan.mode, self.written(), self.pointer(touch));
    }

    /// Returns what the statement leaves in memory.
    pub fn written(&self) -> Written<'a> {
        let (plan, core) = (self.plan, self.core);
        let has_value = matches!(plan.rule, TagRule::Store(_)) || plan.overwrites;
        match plan.mode.strength {
            Strength::Swap => Written::Swap(self.saved),
            _ if has_value && core.overwrite.is_known() => Written::Value(&core.overwrite),
            _ => Written::Unknown,
        }
    }

    /// Checks and records accesses that lanes of the warp made at the time and site of `moment`,
    /// perhaps in an earlier statement. All are to one space, through one pointer.
    #[inline]
    pub fn race_at(
        &mut self,
        touches: &[Touch],
        moment: Moment,
        mode: AccessMode,
        written: Written<'_>,
        pointer: Option<u32>,
    ) {
        let Some(&touch) = touches.first() else { return };
        if (touch.space, touch.access) == (Space::Shared, Access::Write) {
            self.expect_writes(touches);
        }
        let shadow = match touch.space {
            Space::Shared => &mut self.block.shadow,
            _ => &mut *self.shadow,
        };
        let mut check = RaceCheck {
            touch,
            cell: 0..0,
            moment,
            mode,
            keeps_displaced: self.keeps_displaced
                || (touch.space == Space::Global && self.flags.has_progress),
            layout: self.launch.layout(),
            written,
            pointer,
            owner: self.step.first.block,
            order: &self.block.order,
            knowledge: self.block.order.knowledge(moment.thread),
            flag_reads: &self.block.flag_reads,
            flags: self.flags,
            protocols: self.protocols,
            regions: self.regions,
            log: self.log,
        };
        check.run(shadow, touches);
        self.shadow.freeze_idle_pages();
    }

    pub fn access(&mut self, touches: &[Touch]) {
        let (plan, site, warp) = (self.plan, self.log.site(self.step), self.step.first.warp());
        if !plan.is_parameter && touches.iter().any(|touch| touch.space != Space::Local) {
            self.block.interval.work(site, self.step, self.core.mask);
        }
        let is_output = |it: &Touch| it.space == Space::Global && it.access == Access::Write;
        self.log.has_output = self.log.has_output
            || (!matches!(plan.rule, TagRule::Load(_)) && touches.iter().any(is_output));
        if plan.rule == TagRule::Transfer && plan.opcode == Opcode::Cp && !touches.is_empty() {
            self.log.gaps.insert((CoverageGap::AsynchronousCopy, site));
        }
        self.check_rows(touches, site);
        self.record_footprint(touches, site);
        for lane in lanes(self.tagged(&plan.coordinates) & self.core.mask) {
            plan.coordinates.iter().for_each(|input| self.depend_on(self.tag(input, lane), lane));
        }
        if self.access_together(touches, site) {
            return;
        }
        let mut results = [[Tag::None; LANES]; 8];
        for touch in touches {
            let part = |ty: Type, index: usize| touch.part(index as u64 * ty.bytes(), ty.bytes());
            match plan.rule {
                TagRule::Load(ty) => {
                    // The compiler widens a load to a vector, and leaves the rest unused.
                    let is_used = |at: &usize| {
                        plan.outputs.len() == 1 || plan.outputs[*at].is_some_and(|it| it.is_read)
                    };
                    for index in (0..plan.outputs.len()).filter(is_used) {
                        results[index][touch.lane] = self.load(&part(ty, index), site, ty, index);
                    }
                }
                TagRule::Store(ty) => {
                    for index in 0..(touch.size / ty.bytes()) as usize {
                        self.check_access(&part(ty, index), site);
                        self.store_tag(&part(ty, index), site, ty, index);
                    }
                }
                TagRule::Sample => self.sample(touch, site, &mut results),
                TagRule::Atomic(ty) => {
                    let found = self.update(touch, site, ty);
                    results[0][touch.lane] = self.ticket(touch, site, found);
                }
                // A bulk copy is a multiple of 16 bytes, and its mbarrier has 8.
                _ if plan.rule == TagRule::Signal
                    || (plan.addresses.len() > 2 && touch.size == 8) =>
                {
                    if !plan.overwrites {
                        let found = self.read_tags(touch, site, Type::B64);
                        self.depend_on(found, touch.lane);
                    }
                    let left = if plan.invalidates { Tag::Blank } else { Tag::None };
                    self.block.tags.fill(warp, touch, left);
                    if plan.waits { self.acquire(touch) } else { self.arrive(touch) }
                }
                _ => self.transfer(touch, site),
            }
            match touch.access {
                _ if plan.mode.strength == Strength::Plain || touch.space == Space::Local => {}
                Access::Write => self.release(touch, site),
                Access::Read => self.acquire(touch),
            }
        }
        for index in 0..plan.outputs.len() {
            let tags = &results[index.min(7)];
            let tagged = lanes_where(self.core.mask, |lane| tags[lane] != Tag::None);
            self.give(index, tagged, tags);
        }
    }

    /// Checks that each row of a `wmma` tile is aligned, though a GPU does not always mind.
    fn check_rows(&mut self, touches: &[Touch], site: Site) {
        let (Some(stride), Some(first)) = (&self.plan.stride, touches.first()) else { return };
        let pitch = (self.core.get(stride, first.lane) & 0xffff_ffff) * first.size;
        let mut rows = [first.address, first.address + pitch].into_iter();
        if let Some(address) = rows.find(|row| row % ROW_ALIGNMENT != 0) {
            self.report_bad(&Touch { address, size: ROW_ALIGNMENT, ..*first }, site, true);
        }
    }

    fn load(&mut self, touch: &Touch, site: Site, ty: Type, index: usize) -> Tag {
        let bounds = self.check_bounds(touch, site);
        if bounds == BoundsResult::Contended {
            self.race_load(touch, site, index);
        }
        if bounds == BoundsResult::Refused || self.base(touch) == Tag::Poison {
            return Tag::Poison;
        }
        self.loaded_tag(touch, site, ty, index)
    }

    /// Checks one lane's part of a load for races, now or once its value matters.
    pub fn race_load(&mut self, touch: &Touch, site: Site, index: usize) {
        match self.plan.outputs[index].filter(|_| self.plan.may_be_discarded) {
            Some(output) => self.defer(touch, site, self.pointer(touch), output.place.low as usize),
            None => self.race(touch, site),
        }
    }

    /// Returns the tag of the value that one lane has loaded into the result at `index`.
    pub fn loaded_tag(&mut self, touch: &Touch, site: Site, ty: Type, index: usize) -> Tag {
        if touch.space != Space::Global {
            return self.read_tags(touch, site, ty);
        }
        let stored_ticket = self.block.stored_tickets.get(&touch.address).copied();
        if let Some(tag) = stored_ticket.or_else(|| self.read_fresh(touch, site, ty)) {
            return tag;
        }
        let Some(output) = self.plan.outputs[index] else { return Tag::None };
        let bits =
            self.core.get(&output.place.source(), touch.lane) & (u64::MAX >> (64 - ty.width()));
        if touch.size == 8 {
            let argument = Some(touch.address).filter(|_| self.plan.is_parameter);
            if let Some(pointer) = self.regions.pointer(Space::Global, bits, argument) {
                return Tag::Pointer(pointer);
            }
        }
        match may_be_nan(ty, bits) {
            false => Tag::None,
            // The NaN was checked when it was stored.
            true if ty.format().is_some() && self.shadow.is_written(touch.address) => Tag::Poison,
            true => Tag::MaybeNan(self.loaded(touch, site)),
        }
    }

    /// Checks the read of one texel, and adds what is wrong with it to the tags of the results.
    fn sample(&mut self, touch: &Touch, site: Site, results: &mut [[Tag; LANES]]) {
        self.check_access(touch, site);
        let (plan, lane) = (self.plan, touch.lane);
        let unwritten = self.is_fresh(touch).then(|| self.unwritten(touch, site, false));
        for (tags, output) in results.iter_mut().zip(&plan.outputs) {
            let bits = output.map_or(0, |output| self.core.get(&output.place.source(), lane));
            if let Some(tag) = unwritten {
                tags[lane] = tag;
            } else if tags[lane] == Tag::None && f32::from_bits(bits as u32).is_nan() {
                tags[lane] = Tag::MaybeNan(self.loaded(touch, site));
            }
        }
    }

    pub fn loaded(&mut self, touch: &Touch, site: Site) -> u32 {
        self.causes.add(self.moment(site, touch.lane), Event::Load(*touch, self.pointer(touch)))
    }

    /// Passes the tag of one lane's stored value on to memory.
    pub fn store_tag(&mut self, touch: &Touch, site: Site, ty: Type, index: usize) {
        let Some(input) = self.plan.inputs.get(index) else { return };
        let bits = self.core.get(&input.value, touch.lane) & (u64::MAX >> (64 - ty.width()));
        let tag = self.tag(input, touch.lane);
        self.block.tags.fill(self.step.first.warp(), touch, tag);
        if touch.space == Space::Global {
            self.publish(tag, touch, site, (ty, bits));
        }
    }

    /// Reports what is wrong with a value that has been stored to global memory.
    fn publish(&mut self, tag: Tag, touch: &Touch, site: Site, (ty, bits): (Type, u64)) {
        if !self.block.stored_tickets.is_empty() {
            self.block.stored_tickets.remove(&touch.address);
        }
        let is_special = match ty.format() {
            Some(_) => !number(ty, bits).is_finite(),
            None => touch.size == 1 || may_be_special(bits),
        };
        let mut next = match tag {
            Tag::NotFinite(cause) if is_special => Some(cause),
            Tag::Padding(_) | Tag::Partial(..) => {
                return self.log.remarks.extend([(Remark::Padding, site)]);
            }
            Tag::None
                if is_special && as_float(ty).is_some_and(|ty| number(ty, bits).is_infinite()) =>
            {
                return self.log.remarks.extend([(Remark::IntendedInfinity, site)]);
            }
            // Writing an atomic's result down is not acting on it, until that is read back.
            Tag::Ticket(_) => return self.block.stored_tickets.extend([(touch.address, tag)]),
            _ => return self.depend_on(tag, touch.lane),
        };
        let (storer, pointer) = (self.moment(site, touch.lane), self.pointer(touch));
        while let Some(Cause { moment, event }) = next.take().map(|it| self.causes.get(it)) {
            let locate = |touch, pointer| self.regions.locate(touch, pointer);
            let (parties, stored) = ((*moment, Some(storer)), || locate(touch, pointer));
            match event {
                Event::Load(loaded, through) => {
                    let problem =
                        || Problem::InputNan { loaded: locate(loaded, *through), stored: stored() };
                    self.log.add(Kind::InputNan, parties, problem)
                }
                Event::Unassigned | Event::UndefinedLane(..) | Event::Update(..) => {}
                Event::Arithmetic { value, operation, operands, in_library, after } => {
                    let kind = if value.is_nan() { Kind::Nan } else { Kind::Infinity };
                    self.log.add(kind, parties, || Problem::NotFinite {
                        value: *value,
                        operation: *operation,
                        operands: operands.clone(),
                        in_library: *in_library,
                        stored: stored(),
                    });
                    next = *after;
                }
            }
        }
    }

    fn update(&mut self, touch: &Touch, site: Site, ty: Type) -> Tag {
        let is_fresh = self.is_fresh(touch);

        if !self.check_access(touch, site) {
            return Tag::Poison;
        }
        let old = if is_fresh { self.unwritten(touch, site, false) } else { Tag::None };
        if !self.plan.overwrites {
            self.depend_on(old, touch.lane);
        }
        let Some(input) = self.plan.inputs.first() else { return Tag::None };
        let (mut given, mut bits) = (self.tag(input, touch.lane), self.saved[0][touch.lane]);
        if given == Tag::None
            && let Some(made) = self.atomic_overflow(ty, touch.lane)
        {
            (given, bits) = made;
        }
        if touch.space == Space::Global {
            self.publish(given, touch, site, (ty, bits));
            return old;
        }
        let old = match self.read_tags(touch, site, ty) {
            Tag::Padding(cause) => Tag::Unwritten(cause),
            other => other,
        };
        let is_replaced = matches!(old, Tag::None | Tag::Ticket(_)) || self.plan.overwrites;
        let left = if is_replaced { given } else { old };
        self.block.tags.fill(self.step.first.warp(), touch, left);
        old
    }

    fn transfer(&mut self, touch: &Touch, site: Site) {
        let warp = self.step.first.warp();
        self.check_access(touch, site);
        if touch.access == Access::Read {
            let tags = self.block.tags.memory(touch.space, warp, touch.lane).get(touch.bytes());
            let is_unwritten = |tag: &Tag| matches!(tag, Tag::Blank | Tag::Unwritten(_));
            if tags.is_some_and(|all| all.iter().any(is_unwritten)) || self.is_fresh(touch) {
                self.log.gaps.insert((CoverageGap::UnwrittenInput, site));
            }
            return;
        }
        let mut given = self.plan.inputs.iter().map(|input| self.tag(input, touch.lane));
        let tag = given.find(|tag| matches!(tag, Tag::NotFinite(_) | Tag::Unwritten(_)));
        let tag = tag.unwrap_or_default();
        self.block.tags.fill(warp, touch, tag);
        if touch.space == Space::Global {
            let bytes = self.core.memory.read(touch.address, touch.size.min(8) as usize);
            let bits = little_endian(&bytes.unwrap_or_default());
            self.publish(tag, touch, site, (self.plan.ty, bits));
        }
    }
}
