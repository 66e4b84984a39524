//! Checks loads, stores and atomics: their races, and what they read and write.

use super::bounds::BoundsResult;
use super::log::{Kind, Moment, Site};
use super::pipeline::AsyncRole;
use super::plan::TagRule;
use super::races::{RaceCheck, Written};
use super::shadow::Shadow;
use super::strength::{AccessMode, Strength};
use super::tags::{Cause, Event, Tag};
use super::values::{as_float, may_be_special, number};
use super::{CoverageGap, Problem, Remark, StatementCheck};
use crate::Access;
use crate::machine::{LANES, Purpose, Touch, lanes, lanes_where, little_endian};
use warpdbg_ptx::syntax::{Class, Format, Space, Type};

const ROW_ALIGNMENT: u64 = 16;

fn may_be_nan(ty: Type, bits: u64) -> bool {
    let is_nan = |format, width: u32| {
        let part = Type { class: Class::Float(format), bits: width, is_pair: false };
        (0..ty.width() / width).any(|at| number(part, bits >> (at * width)).is_nan())
    };
    let is_any_nan =
        || is_nan(Format::Half, 16) || is_nan(Format::Bfloat, 16) || is_nan(Format::Single, 32);
    may_be_special(bits) && ty.format().map_or_else(is_any_nan, |_| number(ty, bits).is_nan())
}

/// Returns the lane whose register has an element of a matrix of `ldmatrix` or `stmatrix`.
fn lane_with_element(row: usize, column: usize, is_transposed: bool) -> usize {
    if is_transposed { 4 * column + row / 2 } else { 4 * row + column / 2 }
}

impl<'a> StatementCheck<'a> {
    pub fn moment(&self, site: Site, lane: usize) -> Moment {
        Moment { thread: self.step.thread(lane), time: self.step.time, site }
    }

    pub fn shadow_of(&mut self, touch: &Touch) -> &mut Shadow {
        match touch.space {
            Space::Shared => &mut self.cluster.shared[usize::from(touch.member)].shadow,
            _ => self.shadow,
        }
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
    /// perhaps in an earlier statement. All are to one memory, through one pointer.
    #[inline]
    pub fn race_at(
        &mut self,
        touches: &[Touch],
        moment: Moment,
        mode: AccessMode,
        written: Written<'_>,
        pointer: Option<u32>,
    ) {
        if self.cluster.pipelines.is_used() {
            self.check_hazards(touches, moment, None, pointer);
        }
        self.check_races(touches, moment, mode, written, pointer);
    }

    /// Does the part of [`Self::race_at`] that concerns shadow memory.
    #[inline]
    pub fn check_races(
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
        let owner = self.owner(&touch);
        let shadow = match touch.space {
            Space::Shared => &mut self.cluster.shared[usize::from(touch.member)].shadow,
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
            owner,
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
        let (plan, site) = (self.plan, self.log.site(self.step));
        if !plan.is_parameter && touches.iter().any(|touch| touch.space != Space::Local) {
            self.block.interval.work(site, self.step, self.core.mask);
        }
        let is_output = |it: &Touch| it.space == Space::Global && it.access == Access::Write;
        self.log.has_output = self.log.has_output
            || (!matches!(plan.rule, TagRule::Load(_)) && touches.iter().any(is_output));
        self.check_rows(touches, site);
        self.record_footprint(touches, site);
        for lane in lanes(self.tagged(&plan.coordinates) & self.core.mask) {
            plan.coordinates.iter().for_each(|input| self.depend_on(self.tag(input, lane), lane));
        }
        match &plan.async_role {
            Some(AsyncRole::Copy(form)) => return self.copy(*form, touches, site),
            Some(AsyncRole::Product(form)) => return self.multiply(form, touches, site),
            Some(AsyncRole::LateArrival) => return self.arrive_later(touches, site),
            _ if self.cluster.shared.len() > 1 => self.note_visits(touches, site),
            _ => {}
        }
        if plan.rule == TagRule::Signal {
            self.signal(touches, site);
            return (0..plan.outputs.len())
                .for_each(|index| self.give(index, 0, &[Tag::None; LANES]));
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
                _ if touch.access == Access::Read => self.transfer_in(touch, site, &mut results),
                _ => self.transfer_out(touch, site),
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
        self.fill_tags(touch, tag);
        if touch.space == Space::Global {
            self.publish(tag, touch, site, (ty, bits));
        }
    }

    /// Reports what is wrong with a value that has been stored to global memory.
    pub fn publish(&mut self, tag: Tag, touch: &Touch, site: Site, (ty, bits): (Type, u64)) {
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
        self.fill_tags(touch, left);
        old
    }

    /// Returns what is wrong with any of the values that a lane gives to a statement.
    pub fn given_tag(&self, lane: usize) -> Tag {
        let mut given = self.plan.inputs.iter().map(|input| self.tag(input, lane));
        given.find(|tag| matches!(tag, Tag::NotFinite(_) | Tag::Unwritten(_))).unwrap_or_default()
    }

    /// Tags the row of eight elements whose address one lane has given to `stmatrix`.
    fn store_matrix_row(&mut self, touch: &Touch, is_transposed: bool) {
        let (row, Some(input)) = (touch.lane % 8, self.plan.inputs.get(touch.lane / 8)) else {
            return;
        };
        for column in 0..8 {
            let tag = Some(self.tag(input, lane_with_element(row, column, is_transposed)))
                .filter(|tag| matches!(tag, Tag::NotFinite(_) | Tag::Unwritten(_) | Tag::Poison));
            self.fill_tags(&touch.part(2 * column as u64, 2), tag.unwrap_or_default());
        }
    }

    /// Checks one read of a statement that moves many elements, and passes their NaNs and infinities on to its results.
    fn transfer_in(&mut self, touch: &Touch, site: Site, results: &mut [[Tag; LANES]; 8]) {
        self.check_access(touch, site);
        let tags = self.memory_tags(touch).get(touch.bytes());
        let tags = tags.filter(|_| touch.purpose == Purpose::Data).unwrap_or_default();
        let not_finite = tags.iter().enumerate().filter(|(_, it)| matches!(it, Tag::NotFinite(_)));
        for (byte, tag) in not_finite {
            if let Some(is_transposed) = self.plan.moves_matrices {
                let holder = lane_with_element(touch.lane % 8, byte / 2, is_transposed);
                results[touch.lane / 8][holder] = *tag;
                continue;
            }
            // Which lane gets which element of a `wmma` tile is unspecified, so the values decide.
            for (result, output) in results.iter_mut().zip(&self.plan.outputs) {
                let Some(source) = output.map(|it| it.place.source()) else { continue };
                let is_special = |lane: usize| may_be_special(self.core.get(&source, lane));
                lanes(lanes_where(self.core.mask, is_special)).for_each(|lane| result[lane] = *tag);
            }
        }
        let is_unwritten = |tag: &Tag| matches!(tag, Tag::Blank | Tag::Unwritten(_));
        if tags.iter().any(is_unwritten) || self.is_fresh(touch) {
            self.log.gaps.insert((CoverageGap::UnwrittenInput, site));
        }
    }

    /// Checks one write of a statement that moves many elements, and passes the tags on to memory.
    fn transfer_out(&mut self, touch: &Touch, site: Site) {
        self.check_access(touch, site);
        if touch.purpose == Purpose::TensorMap {
            self.cluster.pipelines.acquired_maps.remove(&touch.address);
        }
        if let Some(is_transposed) = self.plan.moves_matrices {
            return self.store_matrix_row(touch, is_transposed);
        }
        let tag = self.given_tag(touch.lane);
        self.fill_tags(touch, tag);
        if touch.space == Space::Global {
            let bytes = self.core.memory.read(touch.address, touch.size.min(8) as usize);
            let bits = little_endian(&bytes.unwrap_or_default());
            self.publish(tag, touch, site, (self.plan.ty, bits));
        }
    }
}
