//! Carries tags through the instructions that only compute, and notices where a NaN is made.
//!
//! A value is reported only once it matters. Compilers and the maths library compute much that they
//! then throw away.

use super::MathOperation::{self, Exp, FindingLog, Instruction};
use super::plan::{Input, TagRule};
use super::tags::{Event, Tag};
use super::{CoverageGap, Remark, StatementCheck};
use crate::machine::{LANES, Row, lanes, lanes_where, vectorised};
use warpdbg_ptx::syntax::{Class, Format, Opcode, Type};

/// Returns the bits that are all set in a NaN or an infinity.
fn exponent(format: Format) -> u64 {
    match format {
        Format::Double => 0x7ff << 52,
        Format::Single | Format::Tf32 => 0x7f80_0000,
        Format::Bfloat => 0x7f80,
        Format::Half => 0x7c00,
        Format::E5m2 => 0x7c,
        Format::E4m3 => 0x7f,
    }
}

/// Returns the value of a float, or of the less ordinary half of a pair. An integer gives 0.
pub(super) fn number(ty: Type, bits: u64) -> f64 {
    let Some(format) = ty.format() else { return 0.0 };
    let format = if format == Format::Tf32 { Format::Single } else { format };
    let part = |index: u32| format.value(bits >> (index * ty.bits) & ty.mask());
    let all = (0..=u32::from(ty.is_pair)).rev().map(part);
    all.max_by_key(|half| (half.is_nan(), half.is_infinite())).unwrap_or(0.0)
}

/// Returns the float type that a type may stand for, since newer PTX moves floats as plain bits.
pub(super) fn as_float(ty: Type) -> Option<Type> {
    let format = match (ty.class, ty.bits) {
        (Class::Float(_), _) => return Some(ty),
        (Class::Bits, 32) => Format::Single,
        (Class::Bits, 64) => Format::Double,
        _ => return None,
    };
    Some(Type { class: Class::Float(format), ..ty })
}

/// Returns the halves of a pair from the low one up, or else the one number.
fn halves(ty: Type, bits: u64) -> impl Iterator<Item = f64> {
    let part = Type { is_pair: false, ..ty };
    (0..=u32::from(ty.is_pair)).map(move |index| number(part, bits >> (index * ty.bits)))
}

/// Returns whether these bits could be floats of which one is not finite.
pub(super) fn may_be_special(bits: u64) -> bool {
    let has = |part: u64, format| part & exponent(format) == exponent(format);
    (0..4).any(|at| has(bits >> (16 * at), Format::Half) || has(bits >> (16 * at), Format::Bfloat))
}

/// Returns the lanes of a row whose words [may be special](may_be_special).
pub(super) fn special_words(row: &Row) -> u32 {
    const HALF: u32 = 0x7c00;
    // Every exponent of a `bfloat16` or a `float` that is all ones begins with those of a `half`.
    lanes_with(row, [HALF, HALF << 16])
}

/// Returns the lanes of a row whose words have all the bits of either mask.
#[inline]
fn lanes_with(row: &Row, [low, high]: [u32; 2]) -> u32 {
    vectorised(
        #[inline(always)]
        || {
            let has_bits = |lane: usize| (row[lane] & low == low) | (row[lane] & high == high);
            (0..LANES).fold(0, |all, lane| all | u32::from(has_bits(lane)) << lane)
        },
    )
}

/// Returns the tag that an unwritten or poisoned input gives to any result.
fn taint(tags: impl Iterator<Item = Tag>) -> Option<Tag> {
    tags.fold(None, |worst, tag| match (worst, tag) {
        (_, Tag::Poison) => Some(Tag::Poison),
        (None, Tag::Unwritten(cause) | Tag::Padding(cause)) => Some(Tag::Unwritten(cause)),
        _ => worst,
    })
}

impl StatementCheck<'_> {
    #[inline]
    pub fn tag(&self, input: &Input, lane: usize) -> Tag {
        input.row.map_or(input.fixed, |row| self.tags().get(self.step.first_row + row, lane))
    }

    /// Returns the tag of an input in all running lanes, if they are known to have the same.
    #[inline]
    pub fn common_tag(&self, input: &Input) -> Option<Tag> {
        let common = |row| self.tags().common(self.step.first_row + row, self.core.mask);
        input.row.map_or(Some(input.fixed), common)
    }

    #[inline]
    pub fn tagged(&self, inputs: &[Input]) -> u32 {
        inputs.iter().fold(0, |lanes, input| match input.row {
            Some(row) => lanes | self.tags().lanes(self.step.first_row + row),
            None if input.fixed != Tag::None || input.is_nan => u32::MAX,
            None => lanes,
        })
    }

    fn inputs(&self, lane: usize) -> impl Iterator<Item = Tag> + Clone {
        self.plan.inputs.iter().map(move |input| self.tag(input, lane))
    }

    /// Sets the tags of an output in the active lanes. Those outside `tagged` get no tag.
    pub fn give(&mut self, output: usize, tagged: u32, tags: &[Tag; LANES]) {
        let Some(output) = self.plan.outputs[output] else { return };
        let row = self.step.first_row + output.place.low as usize;
        let warp = &mut self.block.tags[self.step.first.warp()];
        warp.clear(row, self.core.mask);
        lanes(tagged).for_each(|lane| warp.set(row, lane, tags[lane]));
    }

    /// Returns whether every lane's result gets the same tag, as in most arithmetic on addresses.
    fn is_uniform(&self) -> bool {
        use TagRule::{Bits, Compare, Copy, Difference, Other, Sum};
        let is_plain = |input: &Input| {
            let tag = self.common_tag(input);
            !input.is_nan && matches!(tag, Some(Tag::None | Tag::Pointer(_) | Tag::Mixed))
        };
        matches!(self.plan.rule, Bits | Compare | Copy | Difference | Other | Sum(_))
            && self.plan.inputs.iter().all(is_plain)
    }

    pub fn compute(&mut self) {
        let (plan, mask) = (self.plan, self.core.mask);
        if let (Some(bytes), Some(row)) = (&plan.stack_variable, plan.written_rows().next()) {
            let [start, end] = [bytes.start, bytes.end].map(|at| self.core.frame.start + at);
            let pointer = Tag::Pointer(self.regions.stack_pointer(start.into()..end.into()));
            let tags = &mut self.block.tags[self.step.first.warp()];
            return tags.fill(self.step.first_row + row, mask, pointer);
        }
        let mut tagged = self.tagged(&plan.inputs) & mask;
        if let TagRule::Float { result: ty, .. } | TagRule::Matrix(ty) = plan.rule {
            tagged |= (0..plan.outputs.len()).fold(0, |all, at| all | self.special_lanes(at, ty));
        } else if plan.rule == TagRule::Logarithm {
            tagged = mask;
        }
        if !plan.may_overflow && (tagged == 0 || self.is_uniform()) {
            let tag = lanes(tagged).next().map_or(Tag::None, |lane| self.derive(lane));
            let warp = &mut self.block.tags[self.step.first.warp()];
            for output in plan.outputs.iter().flatten() {
                warp.fill(self.step.first_row + output.place.low as usize, mask, tag);
            }
            return;
        }
        let mut tags = [Tag::None; LANES];
        // An output may be an input too, so all are worked out from the tags as they were.
        lanes(tagged).for_each(|lane| tags[lane] = self.derive(lane));
        if let Some(ty) = as_float(plan.ty).filter(|_| plan.may_overflow) {
            for lane in lanes(self.special_lanes(0, ty)) {
                // A mask is -∞ too, but the library makes that from bits.
                let value = self.result(ty, lane);
                let is_made = value > 0.0 || (value < 0.0 && plan.is_from_bits);
                if is_made && tags[lane] == Tag::None {
                    tags[lane] = self.made(lane, value, None, Vec::new(), None);
                    tagged |= 1 << lane;
                }
            }
        }
        for index in 0..plan.outputs.len() {
            let keeps = |lane: usize| match (tags[lane], plan.outputs[index]) {
                (Tag::NotFinite(_) | Tag::MaybeNan(_), Some(output)) => {
                    matches!(plan.rule, TagRule::Float { .. })
                        || may_be_special(self.core.get(&output.place.source(), lane))
                }
                _ => true,
            };
            let (kept, mut parts) = (lanes_where(tagged, keeps), tags);
            for lane in lanes(kept).filter(|_| plan.outputs.len() > 1) {
                if let Tag::Partial(cause, mask) = tags[lane] {
                    parts[lane] = self.part_of((cause, mask), index);
                }
            }
            self.give(index, kept, &parts);
        }
    }

    #[inline]
    pub fn special_lanes(&self, output: usize, ty: Type) -> u32 {
        let (Some(output), Some(format)) = (self.plan.outputs[output], ty.format()) else {
            return 0;
        };
        let (place, all) = (output.place, exponent(format));
        let (row, low) = match format {
            Format::Double => (place.high.unwrap_or(place.low), (all >> 32) as u32),
            _ => (place.low, all as u32),
        };
        // The upper half of a pair is in the same row, or in the register's other one.
        let found = match (ty.is_pair, place.high) {
            (true, Some(upper)) => [row, upper]
                .iter()
                .fold(0, |all, at| all | lanes_with(&self.core.rows[*at as usize], [low; 2])),
            (true, None) => {
                lanes_with(&self.core.rows[row as usize], [low, low.rotate_left(ty.bits)])
            }
            (false, _) => lanes_with(&self.core.rows[row as usize], [low; 2]),
        };
        match found & self.core.mask {
            found @ 1.. if self.launch.rerun().is_some() => {
                found & !self.core.lanes_with(place.unset().low, 1)
            }
            found => found,
        }
    }

    /// Returns a lane's result tag. Tickets and partly written values yield to any other tag.
    fn derive(&mut self, lane: usize) -> Tag {
        let (plan, mut weak) = (self.plan, Tag::None);
        let is_moved = plan.rule == TagRule::Select
            || (plan.rule == TagRule::Copy && plan.opcode == Opcode::Mov);
        for (index, input) in plan.inputs.iter().enumerate().filter(|_| !is_moved) {
            match self.tag(input, lane) {
                Tag::Ticket(ticket) if plan.rule == TagRule::Compare => {
                    self.act_on(ticket, lane);
                    self.test_ticket(ticket, lane);
                }
                tag @ Tag::Ticket(ticket) => {
                    self.act_on(ticket, lane);
                    weak = tag;
                }
                Tag::Partial(cause, mask) if weak == Tag::None => {
                    weak = self.derive_partial((cause, mask), index, lane);
                }
                _ => {}
            }
        }
        match self.combine(lane) {
            Tag::None | Tag::Partial(..) if !is_moved => weak,
            tag => tag,
        }
    }

    fn combine(&mut self, lane: usize) -> Tag {
        let (plan, saved) = (self.plan, self.saved);
        let input =
            |index: usize| plan.inputs.get(index).map_or(Tag::None, |it| self.tag(it, lane));
        let is_address = |tag: Tag| matches!(tag, Tag::Pointer(_) | Tag::Mixed);
        let is_pointer = |tag: Tag| matches!(tag, Tag::Pointer(_));
        let is_unwritten = |tag: Tag| matches!(tag, Tag::Unwritten(_) | Tag::Padding(_));
        let is_clean = |at, bits| input(at) == Tag::None && self.operand_bits(at, lane) == bits;
        let is_one_pointer = || is_pointer(input(0)) && self.inputs(lane).all(|it| it == input(0));
        let only_aligns = |decisive: u64| {
            input(1) == Tag::None && (self.operand_bits(1, lane) ^ !decisive) as u32 >> 12 == 0
        };
        let mixed = || if self.inputs(lane).any(is_address) { Tag::Mixed } else { Tag::None };
        let special =
            || self.inputs(lane).find(|tag| matches!(tag, Tag::NotFinite(_) | Tag::MaybeNan(_)));
        let padding = self.inputs(lane).find(|tag| matches!(tag, Tag::Padding(_)));
        match plan.rule {
            TagRule::Copy => self.moved(0, lane),
            TagRule::Logarithm if plan.inputs.len() == 1 => {
                self.made(lane, f64::NEG_INFINITY, Some(FindingLog), vec![0.0], None)
            }
            TagRule::Select | TagRule::Logarithm => {
                match (taint([input(2)].into_iter()), saved[2][lane] & 1) {
                    (Some(tainted), _) => tainted,
                    (_, 1) if plan.rule == TagRule::Logarithm => {
                        self.made(lane, f64::NEG_INFINITY, Some(FindingLog), vec![0.0], None)
                    }
                    (_, holds) => self.moved(usize::from(holds == 0), lane),
                }
            }
            TagRule::Mask(decisive) if (0..2).any(|at| is_clean(at, decisive)) => Tag::None,
            TagRule::Mask(_) if plan.sets_field && is_unwritten(input(0)) => Tag::None,
            TagRule::Mask(_) | TagRule::Bits if let Some(padding) = padding => {
                if plan.inputs.iter().filter(|it| it.row.is_some()).count() == 1 {
                    return padding;
                }
                // The padding is packed together with the data beside it.
                let site = self.log.site(self.step);
                self.log.remarks.insert((Remark::Padding, site));
                Tag::None
            }
            TagRule::Matrix(ty) => self.matrix(ty, lane),
            _ if let Some(tainted) = taint(self.inputs(lane)) => tainted,
            TagRule::Float { result, operand } => self.arithmetic(result, operand, lane),
            TagRule::Compare => Tag::None,
            TagRule::Sum(first) => {
                let mut addresses =
                    self.inputs(lane).enumerate().filter(|(_, tag)| is_address(*tag));
                match (addresses.next(), addresses.next()) {
                    (Some((index, only)), None) if index >= first => only,
                    _ => mixed(),
                }
            }
            TagRule::Difference => match (input(0), input(1)) {
                (Tag::Pointer(a), Tag::Pointer(b)) if self.regions.is_one_buffer(a, b) => Tag::None,
                (pointer @ Tag::Pointer(_), other) if !is_address(other) => pointer,
                _ => mixed(),
            },
            // Rounding an address down, or putting small bits into it.
            TagRule::Mask(decisive) if is_pointer(input(0)) && only_aligns(decisive) => input(0),
            // The halves of a pointer, which is how a shuffle takes it.
            TagRule::Bits if plan.opcode == Opcode::Mov && is_one_pointer() => input(0),
            TagRule::Mask(_) | TagRule::Bits => special().unwrap_or_else(mixed),
            _ => mixed(),
        }
    }

    /// Returns the bits that an operand of `and` or `or` had before the statement.
    fn operand_bits(&self, index: usize, lane: usize) -> u64 {
        self.saved[index][lane] & self.plan.ty.mask()
    }

    fn moved(&mut self, index: usize, lane: usize) -> Tag {
        match self.plan.inputs.get(index) {
            Some(input) if input.is_nan => self.made(lane, f64::NAN, None, Vec::new(), None),
            Some(input) => self.tag(input, lane),
            None => Tag::None,
        }
    }

    pub fn made(
        &mut self,
        lane: usize,
        value: f64,
        operation: Option<MathOperation>,
        operands: Vec<f64>,
        after: Option<u32>,
    ) -> Tag {
        let in_library = self.plan.in_library
            && !matches!(operation, Some(Exp | FindingLog | Instruction(Opcode::Sqrt)));
        let event = Event::Arithmetic { value, operation, operands, in_library, after };
        Tag::NotFinite(self.causes.add(self.log.moment(self.step, lane), event))
    }

    fn result(&self, ty: Type, lane: usize) -> f64 {
        let all = self.plan.outputs.iter().flatten();
        let all = all.map(|it| number(ty, self.core.get(&it.place.source(), lane)));
        all.max_by_key(|number| (number.is_nan(), number.is_infinite())).unwrap_or(0.0)
    }

    fn arithmetic(&mut self, result: Type, operand: Type, lane: usize) -> Tag {
        let value = self.result(result, lane);
        let bits =
            self.plan.outputs.iter().flatten().map(|it| self.core.get(&it.place.source(), lane));
        let mut parts = bits.flat_map(|bits| halves(result, bits));
        let is_worst = |it: f64| if value.is_nan() { it.is_nan() } else { it == value };
        let half = parts.position(is_worst).filter(|_| operand.is_pair).unwrap_or(0);
        let numbers = self.saved.iter().flat_map(|it| halves(operand, it[lane]).nth(half));
        let operands: Vec<_> = numbers.zip(self.inputs(lane)).collect();
        let cause = |test: fn(f64) -> bool| {
            operands.iter().find_map(|(number, tag)| match tag {
                Tag::NotFinite(cause) if test(*number) => Some(*cause),
                Tag::MaybeNan(cause) if number.is_nan() && test(*number) => Some(*cause),
                _ => None,
            })
        };
        let (nan, infinity) = (cause(f64::is_nan), cause(f64::is_infinite));
        let numbers = Vec::from_iter(operands.iter().map(|(number, _)| *number));
        match (nan, infinity) {
            (Some(cause), _) if !value.is_nan() => {
                let cause = self.causes.get(cause);
                if matches!(cause.event, Event::Arithmetic { .. }) {
                    self.log.remarks.insert((Remark::LostNan, cause.moment.site));
                }
                Tag::None
            }
            // Other divisions by an infinity are common and meant, as in a sigmoid.
            (_, Some(cause)) if value == 0.0 && self.plan.opcode == Opcode::Rsqrt => {
                self.log.remarks.insert((Remark::LostInfinity, self.causes.get(cause).moment.site));
                Tag::None
            }
            _ if value.is_finite() => Tag::None,
            (Some(cause), _) => Tag::NotFinite(cause),
            (_, Some(cause)) if value.is_infinite() => Tag::NotFinite(cause),
            _ if value.is_infinite() && self.plan.overflows && numbers[0].is_finite() => {
                self.made(lane, value, Some(Exp), numbers[..1].to_vec(), None)
            }
            _ if self.plan.opcode == Opcode::Mul
                && numbers.len() == 3
                && numbers[2].is_finite() =>
            {
                self.made(lane, value, Some(Exp), vec![numbers[2]], None)
            }
            // An infinity from the input or from a constant is taken to be meant.
            _ if value.is_infinite() && numbers.iter().any(|it| it.is_infinite()) => Tag::None,
            _ => match numbers[..] {
                [argument, f64::INFINITY, f64::INFINITY] if argument < 0.0 => {
                    self.made(lane, value, Some(FindingLog), vec![argument], infinity)
                }
                _ => self.made(lane, value, Some(Instruction(self.plan.opcode)), numbers, infinity),
            },
        }
    }

    /// Returns the tag and the bits of an atomic sum of finite terms, if the sum is not finite.
    pub fn atomic_overflow(&mut self, ty: Type, lane: usize) -> Option<(Tag, u64)> {
        let mut sums = self.core.sums.iter().filter(|(adder, _)| *adder == lane);
        let (bits, [old, term, sum]) = sums.find_map(|(_, [old, term, sum])| {
            let mut all = halves(ty, *old).zip(halves(ty, *term)).zip(halves(ty, *sum));
            let ((old, term), made) =
                all.find(|((a, b), sum)| a.is_finite() && b.is_finite() && !sum.is_finite())?;
            Some((*sum, [old, term, made]))
        })?;
        Some((self.made(lane, sum, Some(Instruction(Opcode::Add)), vec![old, term], None), bits))
    }

    /// Returns the tag of a matrix product's result, which depends on other lanes' operands.
    fn matrix(&mut self, ty: Type, lane: usize) -> Tag {
        let (value, tagged) = (self.result(ty, lane), self.tagged(&self.plan.inputs));
        let all = || lanes(tagged).flat_map(|lane| self.inputs(lane));
        let special = all().filter_map(|tag| match tag {
            Tag::NotFinite(cause) => Some((0, cause)),
            Tag::MaybeNan(cause) if value.is_nan() => Some((1, cause)),
            _ => None,
        });
        let (tainted, special) = (taint(all()), special.min());
        if let Some(Tag::Unwritten(cause)) = tainted {
            self.log.gaps.insert((CoverageGap::UnwrittenInput, self.causes.get(cause).moment.site));
        }
        match special {
            _ if tainted.is_some() => Tag::Poison,
            _ if value.is_finite() => Tag::None,
            Some((_, cause)) => Tag::NotFinite(cause),
            None if value.is_infinite() && self.saved[0][lane] != 0 => Tag::None,
            None => self.made(lane, value, Some(Instruction(Opcode::Mma)), Vec::new(), None),
        }
    }
}
