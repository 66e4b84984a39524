//! Follows a value back through the operand that matters: the NaN, or the outsized term.

use super::OriginTracer;
use warpdbg_interp::{Definition, OperandValue, TensorElement};
use warpdbg_ptx::syntax::Opcode::*;
use warpdbg_ptx::syntax::{Class, Mnemonic, Opcode, Operand, Space, Type};

/// A chain is thinned out whenever it has so many links.
const MAX_KEPT_LINKS: usize = 1 << 14;
/// Following so many takes about a minute.
const MAX_LINKS: usize = 1 << 22;
/// How often a value is followed into another thread, which costs a search of the block's past.
const MAX_HANDOVERS: usize = 64;

/// One thing that happened to the value.
pub(super) struct Link {
    /// The value afterwards, with the place and time.
    pub made: OperandValue,
    pub event: Event,
    /// How many visits to lines have been dropped between this link and the next older one.
    pub dropped: u64,
}

/// What a [`Link`] did to the value.
pub(super) enum Event {
    /// `operands[main]` is the value before.
    Computed {
        mnemonic: Mnemonic,
        operands: Vec<OperandValue>,
        main: usize,
        shows_overflow: bool,
    },
    Loaded {
        pointer: OperandValue,
        space: Space,
        address: u64,
        size: u64,
        atomic: Option<Box<OperandValue>>,
        tensor: Option<Box<TensorElement>>,
    },
    Stored,
    Shuffled(OperandValue),
    /// An argument, an index or a constant.
    Given,
    Lost,
}

impl OriginTracer<'_> {
    /// Returns the definition of a value, past all copies.
    pub(super) fn source(&self, mut value: OperandValue) -> (OperandValue, Definition) {
        loop {
            let (made, definition) = self.tracer.definition(&value);
            value = match definition {
                Definition::Moved(from) => from,
                Definition::Loaded { space: Space::Local, stored: Some(from), .. } => from,
                _ => return (made, definition),
            }
        }
    }

    fn has_no_past(&self, value: &OperandValue) -> bool {
        matches!(self.source(value.clone()).1, Definition::Constant | Definition::Argument(_))
    }

    /// Returns the index of the operand to follow: the NaN or infinity that spoilt the result, or
    /// else the largest that has a past.
    fn main_operand(&self, made: &OperandValue, name: Opcode, operands: &[OperandValue]) -> usize {
        let values = Vec::from_iter(operands.iter().map(OperandValue::number));
        let position = |test: fn(f64) -> bool| values.iter().position(|value| test(*value));
        let spoilt = position(f64::is_nan).or(position(f64::is_infinite));
        if !made.number().is_finite() {
            let divisor = (name == Div && values.get(1) == Some(&0.0)).then_some(1);
            if let Some(index) = spoilt.or(divisor) {
                return index;
            }
        }
        let size = |index: &usize| match (name, &values[..], index) {
            (Mad | Fma | Mma | Wmma | Wgmma, [a, b, ..], 0 | 1) => {
                ((a * b).abs(), values[*index].abs())
            }
            (Min | Max, ..) => (f64::from(values[*index] == made.number()), 0.0),
            (Shl | Shr | Div | Rem | Bfe, _, 1..) => (-1.0, 0.0),
            _ => (values[*index].abs(), 0.0),
        };
        let mut order: Vec<_> = (0..operands.len()).collect();
        order.sort_by(|a, b| size(b).0.total_cmp(&size(a).0).then(size(b).1.total_cmp(&size(a).1)));
        // A literal has no past, however large it is.
        order.sort_by_key(|&index| matches!(operands[index].operand, Operand::Integer(_)));
        // An argument or a constant is told in full beside the other factor.
        let is_sum = matches!(name, Add | Sub | Or | Mad | Fma | Mma | Wmma | Wgmma);
        let is_rival = |index: &usize| !is_sum || size(index).0 == size(&order[0]).0;
        let mut rivals = order.iter().copied().filter(is_rival);
        let named =
            || order.iter().copied().find(|&index| self.name_of(&operands[index]).is_some());
        rivals.find(|&index| !self.has_no_past(&operands[index])).or_else(named).unwrap_or(order[0])
    }

    pub(super) fn computed(
        &self,
        mut made: OperandValue,
        mnemonic: Mnemonic,
        mut operands: Vec<OperandValue>,
        shows_overflow: bool,
    ) -> Link {
        let ty = mnemonic.types().next().unwrap_or(made.ty);
        if made.ty.class == Class::Bits && ty.bits == made.ty.bits {
            made.ty = Type { is_pair: ty.is_pair && made.ty.is_pair, ..ty };
        }
        // These give the same bits with a sign and without, so their reader knows best.
        if matches!(mnemonic.opcode, Add | Sub | Mul | Mad | Shl | Neg | And | Or | Xor) {
            let alike = operands.iter_mut().filter(|it| it.ty.bits == made.ty.bits);
            for operand in alike.filter(|it| it.ty.format().is_none() && made.ty.format().is_none())
            {
                let is_constant = operand.operand.register().is_none();
                operand.ty.class = if is_constant { Class::Signed } else { made.ty.class };
            }
        }
        let main = self.main_operand(&made, mnemonic.opcode, &operands);
        Link::new(made, Event::Computed { mnemonic, operands, main, shows_overflow })
    }

    /// Follows a value back as far as it can, and returns the links with the newest first.
    pub(super) fn chain(&self, mut value: OperandValue) -> Vec<Link> {
        let (mut links, mut handovers, mut shows_overflow) = (Vec::new(), 0, true);
        let mut dropped_links = 0;
        let last = loop {
            if links.len() >= MAX_KEPT_LINKS {
                dropped_links += links.len();
                links = self.thinned(links);
            }
            let (made, definition) = self.tracer.definition(&value);
            let link = |event| Link::new(made.clone(), event);
            value = match definition {
                _ if dropped_links >= MAX_LINKS || handovers >= MAX_HANDOVERS => {
                    break link(Event::Lost);
                }
                Definition::Moved(from) if from.thread != made.thread => {
                    handovers += 1;
                    links.push(link(Event::Shuffled(from.clone())));
                    from
                }
                Definition::Moved(from)
                | Definition::Loaded { space: Space::Local, stored: Some(from), .. } => from,
                Definition::Loaded { pointer, space, address, size, stored, atomic, tensor } => {
                    let load =
                        link(Event::Loaded { pointer, space, address, size, atomic, tensor });
                    let Some(stored) = stored else { break load };
                    handovers += 1;
                    links.extend([load, Link::new(stored.clone(), Event::Stored)]);
                    stored
                }
                Definition::Computed { mnemonic, operands } if !operands.is_empty() => {
                    let is_negative = (made.integer() as i32).is_negative();
                    // What a hash wraps and then cuts down is no overflow. A signed shift, as
                    // in a division, keeps the sign that an overflow has given.
                    let keeps_sign = mnemonic.opcode == Shr && mnemonic.has("s32") && is_negative;
                    shows_overflow &= keeps_sign
                        || !matches!(mnemonic.opcode, Rem | And | Xor | Shr | Min | Max | Bfe);
                    let computed = self.computed(made, mnemonic, operands, shows_overflow);
                    let Some(before) = computed.before().cloned() else { break computed };
                    links.push(computed);
                    before
                }
                Definition::Constant | Definition::Argument(_) => {
                    break Link::new(value, Event::Given);
                }
                _ => break link(Event::Lost),
            };
        };
        links.push(last);
        links
    }

    pub(super) fn chain_of_store(&self, stored: OperandValue) -> Vec<Link> {
        let store = Link::new(stored.clone(), Event::Stored);
        [store].into_iter().chain(self.chain(stored)).collect()
    }
}

impl Link {
    pub fn new(made: OperandValue, event: Event) -> Self {
        Self { made, event, dropped: 0 }
    }

    pub fn before(&self) -> Option<&OperandValue> {
        match &self.event {
            Event::Computed { operands, main, .. } => operands.get(*main),
            _ => None,
        }
    }

    /// Returns the true result of this link, if it did not fit in 32 bits.
    pub fn overflow(&self) -> Option<i128> {
        let Event::Computed { mnemonic, operands, shows_overflow: true, .. } = &self.event else {
            return None;
        };
        let is_plain = |value: &OperandValue| value.ty.bits == 32 && value.ty.format().is_none();
        if !is_plain(&self.made) || !operands.iter().all(is_plain) || mnemonic.has("hi") {
            return None;
        }
        let integers = Vec::from_iter(operands.iter().map(OperandValue::integer));
        let exact = match (mnemonic.opcode, &integers[..]) {
            (Add, [a, b]) => a + b,
            (Sub, [a, b]) => a - b,
            (Mul, [a, b]) => a * b,
            (Mad, [a, b, c]) => a * b + c,
            (Shl, [a, by @ 0..32]) => a << by,
            _ => return None,
        };
        (exact != self.made.integer()).then_some(exact)
    }
}
