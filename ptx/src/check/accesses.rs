//! Judges loads, stores and atomics: their bounds, their races, and what they read and write.

use super::log::{Kind, Moment, Site};
use super::order::Strength;
use super::padding::Hole;
use super::plan::Flow;
use super::races::Racer;
use super::tags::{Cause, Event, Tag};
use super::values::{as_float, may_be_special, number};
use super::{Gap, Problem, Remark, Scene};
use crate::machine::{LANES, Touch, lanes};
use crate::syntax::{Class, Format, Space, Type};
use crate::{Access, BadAccess, Violation};
use std::ops::Range;

fn may_be_nan(ty: Type, bits: u64) -> bool {
    let is_nan = |format, width: u32| {
        let part = Type { class: Class::Float(format), bits: width, is_pair: false };
        (0..ty.width() / width).any(|at| number(part, bits >> (at * width)).is_nan())
    };
    may_be_special(bits)
        && match ty.format() {
            Some(_) => number(ty, bits).is_nan(),
            None => {
                is_nan(Format::Half, 16) || is_nan(Format::Bfloat, 16) || is_nan(Format::Single, 32)
            }
        }
}

impl Scene<'_> {
    fn moment(&self, site: Site, lane: usize) -> Moment {
        Moment { thread: self.step.thread(lane), time: self.step.time, site }
    }

    /// A copy names its target first.
    fn base(&self, touch: &Touch) -> Tag {
        let index = usize::from(self.plan.addresses.len() > 1 && touch.access == Access::Read);
        self.plan.addresses.get(index).map_or(Tag::None, |own| self.tag(own, touch.lane))
    }

    fn pointer(&self, touch: &Touch) -> Option<u32> {
        if let Tag::Pointer(own) = self.base(touch) { Some(own) } else { None }
    }

    /// Something that the program does has come to depend on a value.
    pub fn depend_on(&mut self, tag: Tag, lane: usize) {
        let (Tag::Unwritten(cause) | Tag::Padding(cause)) = tag else { return };
        if let Cause { moment, event: Event::Load(touch, pointer) } = self.causes.get(cause) {
            let user = self.log.moment(self.step, lane);
            let problem = || Problem::Unwritten(self.regions.locate(touch, *pointer));
            self.log.add(Kind::Unwritten, (*moment, Some(user)), problem);
        }
    }

    /// Those that the interpreter has refused.
    pub fn refuse(&mut self, all: &[BadAccess]) {
        let site = self.log.site(self.step);
        for &BadAccess { lane, space, address, size, access, violation } in all {
            let touch = Touch { lane: lane as usize, space, address, size, access };
            self.report_bad(&touch, site, violation == Violation::Misaligned);
            for output in self.plan.outputs.iter().flatten() {
                let row = self.step.first_row + output.place.low as usize;
                self.block.tags.warps[self.step.first.warp()].set(row, touch.lane, Tag::Spoiled);
            }
        }
    }

    fn report_bad(&mut self, touch: &Touch, site: Site, is_misaligned: bool) {
        let (base, pointer) = (self.base(touch), self.pointer(touch));
        if matches!(base, Tag::Spoiled | Tag::Unwritten(_) | Tag::Padding(_)) {
            return self.depend_on(base, touch.lane);
        }
        if let Some(freeing) = pointer.and_then(|own| self.regions.freed(own)) {
            let parties = (self.moment(site, touch.lane), Some(freeing));
            let problem = || Problem::Freed(self.regions.locate(touch, pointer), touch.access);
            return self.log.add(Kind::Freed, parties, problem);
        }
        if pointer.is_none() && self.core.memory.may_be_in_earlier_heap(touch.address) {
            return self.log.gaps.extend([(Gap::EarlierHeap, site)]);
        }
        let is_before = |own: &u32| {
            self.regions.is_just_before(self.regions.pointers[*own as usize].region, touch)
        };
        let kind = match is_misaligned {
            true => Kind::Misaligned,
            false => pointer.filter(is_before).map_or(Kind::Outside, Kind::Before),
        };
        let problem = if is_misaligned { Problem::Misaligned } else { Problem::Outside };
        let parties = (self.moment(site, touch.lane), None);
        self.log.add(kind, parties, || problem(self.regions.locate(touch, pointer), touch.access));
    }

    /// Checks bounds and races. False if the bytes are not the pointer's to use.
    fn admit(&mut self, touch: &Touch, site: Site, value: Option<u64>) -> bool {
        let (base, pointer) = (self.base(touch), self.pointer(touch));
        self.depend_on(base, touch.lane);
        if touch.space == Space::Local {
            return true;
        }
        let region = pointer.map(|own| self.regions.pointers[own as usize].region);
        match region.and_then(|own| Some((own, self.regions.holds(own, touch)?))) {
            Some((region, false)) => {
                self.report_bad(touch, site, false);
                return self.regions.is_just_before(region, touch);
            }
            Some(_) if pointer.is_some_and(|own| self.regions.freed(own).is_some()) => {
                self.report_bad(touch, site, false);
                return false;
            }
            Some((region, true)) => {
                pointer
                    .into_iter()
                    .for_each(|own| self.regions.pointers[own as usize].is_used = true);
                if touch.access == Access::Read && self.regions.is_constant(region) {
                    return true;
                }
            }
            None if self.launch.program().layout().is_argument(touch.address) => return true,
            None => {}
        }
        self.race(touch, site, value);
        true
    }

    /// Holds an access against the earlier ones, and keeps it for those to come.
    pub fn race(&mut self, touch: &Touch, site: Site, value: Option<u64>) {
        let pointer = self.pointer(touch);
        let (moment, strength) = (self.moment(site, touch.lane), self.plan.strength);
        let shadow = match touch.space {
            Space::Shared => &mut self.block.shadow,
            _ => &mut *self.shadow,
        };
        shadow.access(&mut Racer {
            touch: *touch,
            moment,
            strength,
            value,
            sees_updates: self.plan.ty.format().is_none()
                && self.plan.outputs.iter().flatten().any(|own| own.is_read),
            pointer,
            order: &self.block.order,
            flags: self.flags,
            regions: self.regions,
            log: self.log,
        });
    }

    fn synchronise(&mut self, touch: &Touch, (acquires, releases): (bool, bool)) {
        let (thread, order) = (self.step.thread(touch.lane), &mut self.block.order);
        let address = ((touch.space == Space::Shared).then_some(thread.block), touch.address);
        if acquires {
            self.flags.acquire(order, thread.warp(), address);
        }
        if releases {
            if self.plan.releases || self.plan.flow == Flow::Transfer {
                order.fence(thread.warp(), self.step.time as u32 + 1);
            }
            self.flags.release(order, thread, address);
        }
    }

    pub fn access(&mut self, touches: &[Touch]) {
        let (plan, site, warp) = (self.plan, self.log.site(self.step), self.step.first.warp());
        if touches.iter().any(|own| own.space != Space::Local) && !plan.is_parameter {
            self.block.interval.work(site, self.step, self.core.mask);
        }
        let mut results = [[Tag::None; LANES]; 8];
        for touch in touches {
            let part = |ty: Type, index: usize| Touch {
                address: touch.address + index as u64 * ty.bytes(),
                size: ty.bytes(),
                ..*touch
            };
            match plan.flow {
                Flow::Load(ty) => {
                    // The compiler widens a load to a vector, and leaves the rest unused.
                    let is_used = |at: &usize| {
                        plan.outputs.len() == 1 || plan.outputs[*at].is_some_and(|own| own.is_read)
                    };
                    for index in (0..plan.outputs.len()).filter(is_used) {
                        results[index][touch.lane] = self.load(&part(ty, index), site, ty, index);
                    }
                }
                Flow::Store(ty) => {
                    for index in 0..(touch.size / ty.bytes()) as usize {
                        self.store(&part(ty, index), site, ty, index);
                    }
                }
                Flow::Atomic(ty) => results[0][touch.lane] = self.update(touch, site, ty),
                // A bulk copy is a multiple of 16 bytes, and its mbarrier has 8.
                _ if plan.flow == Flow::Signal || (plan.addresses.len() > 2 && touch.size == 8) => {
                    self.block.tags.fill(warp, touch, Tag::None);
                    self.synchronise(touch, (plan.waits, !plan.waits));
                }
                _ => self.transfer(touch, site),
            }
            if plan.strength != Strength::Plain && touch.space != Space::Local {
                let acquires = plan.operation != "st" && plan.operation != "red";
                self.synchronise(touch, (acquires, touch.access == Access::Write));
            }
        }
        for index in 0..plan.outputs.len() {
            let tags = &results[index.min(7)];
            let tagged =
                lanes(self.core.mask).fold(0, |all, l| all | u32::from(tags[l] != Tag::None) << l);
            self.give(index, tagged, tags);
        }
    }

    fn load(&mut self, touch: &Touch, site: Site, ty: Type, index: usize) -> Tag {
        if !self.admit(touch, site, None) || self.base(touch) == Tag::Spoiled {
            return Tag::Spoiled;
        }
        if touch.space != Space::Global {
            return self.read_tags(touch, site, ty);
        }
        if let Some(block) = self.fresh_block(touch) {
            let is_written = |at| block.contains(&at) && self.shadow.is_written(at);
            let hole = self.hole(touch.address as usize..(touch.address + touch.size) as usize, ty);
            let is_padding = hole.may_be_padding(|at| is_written(at as u64));
            return self.unwritten(touch, site, is_padding);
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
            // It was judged when it was stored.
            true if self.shadow.is_written(touch.address) && ty.format().is_some() => Tag::Spoiled,
            true => Tag::Suspect(self.loaded(touch, site)),
        }
    }

    fn loaded(&mut self, touch: &Touch, site: Site) -> u32 {
        self.causes.add(self.moment(site, touch.lane), Event::Load(*touch, self.pointer(touch)))
    }

    fn hole(&self, bytes: Range<usize>, ty: Type) -> Hole {
        Hole { bytes, is_float: ty.format().is_some(), is_in_vector: self.plan.outputs.len() != 1 }
    }

    fn unwritten(&mut self, touch: &Touch, site: Site, is_padding: bool) -> Tag {
        let cause = self.loaded(touch, site);
        if is_padding { Tag::Padding(cause) } else { Tag::Unwritten(cause) }
    }

    fn read_tags(&mut self, touch: &Touch, site: Site, ty: Type) -> Tag {
        let bytes = touch.address as usize..(touch.address + touch.size) as usize;
        let hole = self.hole(bytes.clone(), ty);
        let memory = &*self.block.tags.memory(touch.space, self.step.first.warp(), touch.lane);
        let Some(own) = memory.get(bytes) else { return Tag::None };
        if own.iter().any(|own| *own != Tag::Blank) {
            let mut kept = own.iter().filter(|own| !matches!(own, Tag::Blank | Tag::None));
            let is_whole =
                |tag: &&Tag| !matches!(tag, Tag::Padding(_)) || own.iter().all(|own| own == *tag);
            return kept.find(is_whole).copied().unwrap_or_default();
        }
        let is_padding =
            hole.may_be_padding(|at| memory.get(at).is_some_and(|own| *own != Tag::Blank));
        self.unwritten(touch, site, is_padding)
    }

    /// The block from `malloc` that holds these bytes, if nothing has written them. The host may
    /// have set any other global memory.
    #[inline]
    fn fresh_block(&self, touch: &Touch) -> Option<Range<u64>> {
        let mut bytes = touch.address..touch.address + touch.size;
        let block = self.regions.block(touch.address).filter(|_| touch.space == Space::Global)?;
        (!bytes.any(|at| self.shadow.is_written(at))).then_some(block)
    }

    fn store(&mut self, touch: &Touch, site: Site, ty: Type, index: usize) {
        let Some(input) = self.plan.inputs.get(index) else { return };
        let bits = self.core.get(&input.value, touch.lane) & (u64::MAX >> (64 - ty.width()));
        let tag = self.tag(input, touch.lane);
        self.admit(touch, site, Some(bits));
        self.block.tags.fill(self.step.first.warp(), touch, tag);
        if touch.space == Space::Global {
            self.publish(tag, touch, site, (ty, bits));
        }
    }

    /// A value has gone to global memory.
    fn publish(&mut self, tag: Tag, touch: &Touch, site: Site, (ty, bits): (Type, u64)) {
        let is_special = match ty.format() {
            Some(_) => !number(ty, bits).is_finite(),
            None => touch.size == 1 || may_be_special(bits),
        };
        let mut next = match tag {
            Tag::NotFinite(cause) if is_special => Some(cause),
            Tag::Padding(_) => return self.log.remarks.extend([(Remark::Padding, site)]),
            Tag::None
                if is_special && as_float(ty).is_some_and(|ty| number(ty, bits).is_infinite()) =>
            {
                return self.log.remarks.extend([(Remark::MeantInfinity, site)]);
            }
            _ => return self.depend_on(tag, touch.lane),
        };
        let (storer, pointer) = (self.moment(site, touch.lane), self.pointer(touch));
        while let Some(Cause { moment, event }) = next.take().map(|own| self.causes.get(own)) {
            let (parties, stored) =
                ((*moment, Some(storer)), || self.regions.locate(touch, pointer));
            match event {
                Event::Load(loaded, through) => {
                    self.log.add(Kind::GivenNan, parties, || Problem::GivenNan {
                        loaded: self.regions.locate(loaded, *through),
                        stored: stored(),
                    })
                }
                Event::Arithmetic { value, operation, operands, in_library, after } => {
                    let kind = if value.is_nan() { Kind::Nan } else { Kind::Infinity };
                    self.log.add(kind, parties, || Problem::NotFinite {
                        value: *value,
                        operation: operation.clone(),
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
        let is_fresh = self.fresh_block(touch).is_some();
        if !self.admit(touch, site, None) {
            return Tag::Spoiled;
        }
        let old = if is_fresh { self.unwritten(touch, site, false) } else { Tag::None };
        if !self.plan.exchanges {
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
        let left = if old == Tag::None || self.plan.exchanges { given } else { old };
        self.block.tags.fill(self.step.first.warp(), touch, left);
        old
    }

    fn transfer(&mut self, touch: &Touch, site: Site) {
        let warp = self.step.first.warp();
        self.admit(touch, site, None);
        if touch.access == Access::Read {
            let bytes = touch.address as usize..(touch.address + touch.size) as usize;
            let own = self.block.tags.memory(touch.space, warp, touch.lane).get(bytes);
            let is_unwritten = |own: &Tag| matches!(own, Tag::Blank | Tag::Unwritten(_));
            if own.is_some_and(|all| all.iter().any(is_unwritten))
                || self.fresh_block(touch).is_some()
            {
                self.log.gaps.insert((Gap::Unfollowed, site));
            }
            return;
        }
        let mut given = self.plan.inputs.iter().map(|own| self.tag(own, touch.lane));
        let tag = given
            .find(|own| matches!(own, Tag::NotFinite(_) | Tag::Unwritten(_)))
            .unwrap_or_default();
        self.block.tags.fill(warp, touch, tag);
        if touch.space == Space::Global {
            let bytes = self.core.memory.read(touch.address, touch.size.min(8) as usize);
            let bits = bytes.iter().flatten().rev().fold(0, |all, own| all << 8 | u64::from(*own));
            self.publish(tag, touch, site, (self.plan.ty, bits));
        }
    }
}
