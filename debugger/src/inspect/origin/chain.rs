//! Follows a value back through the operand that matters: the NaN, or the outsized term.

use super::Historian;
use warpdbg_ptx::syntax::{Class, Operand, Space, Type};
use warpdbg_ptx::{Datum, Making};

const MAX_LINKS: usize = 100_000;
/// Each costs a search of the block's past.
const MAX_HANDOVERS: usize = 64;

/// One thing that happened to the value.
pub(super) struct Link {
    /// The value afterwards, with the place and time.
    pub made: Datum,
    pub event: Event,
}

pub(super) enum Event {
    /// `operands[main]` is the value before.
    Computed {
        opcode: String,
        operands: Vec<Datum>,
        main: usize,
        is_telling: bool,
    },
    Loaded {
        pointer: Datum,
        space: Space,
        address: u64,
        size: u64,
        atomic: Option<Box<Datum>>,
    },
    Stored,
    Shuffled(Datum),
    /// An argument, an index or a constant.
    Given,
    Lost,
}

pub(super) fn operation(opcode: &str) -> &str {
    opcode.split('.').next().unwrap_or_default()
}

fn is_sum(opcode: &str) -> bool {
    matches!(operation(opcode), "add" | "sub" | "or" | "mad" | "fma")
}

impl Historian<'_> {
    /// Past all copies.
    pub(super) fn source(&self, mut datum: Datum) -> (Datum, Making) {
        loop {
            datum = match self.tracer.making(&datum) {
                (
                    _,
                    Making::Moved(from)
                    | Making::Loaded { space: Space::Local, stored: Some(from), .. },
                ) => from,
                found => return found,
            }
        }
    }

    fn has_no_past(&self, datum: &Datum) -> bool {
        matches!(self.source(datum.clone()).1, Making::Given | Making::Argument(_))
    }

    fn main_operand(&self, made: &Datum, opcode: &str, operands: &[Datum]) -> usize {
        let (values, name) =
            (Vec::from_iter(operands.iter().map(Datum::number)), operation(opcode));
        let position = |test: fn(f64) -> bool| values.iter().position(|value| test(*value));
        let spoilt = position(f64::is_nan).or(position(f64::is_infinite));
        if !made.number().is_finite() {
            let divisor = (name == "div" && values.get(1) == Some(&0.0)).then_some(1);
            if let Some(index) = spoilt.or(divisor) {
                return index;
            }
        }
        let size = |index: &usize| match (name, &values[..], index) {
            ("mad" | "fma", [a, b, _], 0 | 1) => ((a * b).abs(), values[*index].abs()),
            ("min" | "max", ..) => (f64::from(values[*index] == made.number()), 0.0),
            ("shl" | "shr" | "div" | "rem" | "bfe", _, 1..) => (-1.0, 0.0),
            _ => (values[*index].abs(), 0.0),
        };
        let mut order: Vec<_> = (0..operands.len()).collect();
        order.sort_by(|a, b| size(b).0.total_cmp(&size(a).0).then(size(b).1.total_cmp(&size(a).1)));
        // A literal has no past, however large it is.
        order.sort_by_key(|&index| matches!(operands[index].operand, Operand::Integer(_)));
        // An argument or a constant is told in full beside the other factor.
        let is_rival = |index: &usize| !is_sum(opcode) || size(index).0 == size(&order[0]).0;
        let mut rivals = order.iter().copied().filter(is_rival);
        let named =
            || order.iter().copied().find(|&index| self.name_of(&operands[index]).is_some());
        rivals.find(|&index| !self.has_no_past(&operands[index])).or_else(named).unwrap_or(order[0])
    }

    pub(super) fn computed(
        &self,
        mut made: Datum,
        opcode: String,
        mut operands: Vec<Datum>,
        is_telling: bool,
    ) -> Link {
        let own = opcode.split('.').find_map(Type::parse).unwrap_or(made.ty);
        if made.ty.class == Class::Bits && own.bits == made.ty.bits {
            made.ty = own;
        }
        // These give the same bits with a sign and without, so their reader knows best.
        if ["add", "sub", "mul", "mad", "shl", "neg", "and", "or", "xor"]
            .contains(&operation(&opcode))
        {
            let alike = operands.iter_mut().filter(|own| own.ty.bits == made.ty.bits);
            for operand in
                alike.filter(|own| own.ty.format().is_none() && made.ty.format().is_none())
            {
                let is_constant = operand.operand.register().is_none();
                operand.ty.class = if is_constant { Class::Signed } else { made.ty.class };
            }
        }
        let main = self.main_operand(&made, &opcode, &operands);
        Link { made, event: Event::Computed { opcode, operands, main, is_telling } }
    }

    /// The newest first.
    pub(super) fn chain(&self, mut datum: Datum) -> Vec<Link> {
        let (mut links, mut handovers, mut is_telling) = (Vec::new(), 0, true);
        loop {
            let (made, making) = self.tracer.making(&datum);
            let last = |event| Link { made: made.clone(), event };
            datum = match making {
                _ if links.len() >= MAX_LINKS || handovers >= MAX_HANDOVERS => {
                    links.push(last(Event::Lost));
                    break;
                }
                Making::Moved(from) if from.thread != made.thread => {
                    handovers += 1;
                    links.push(last(Event::Shuffled(from.clone())));
                    from
                }
                Making::Moved(from)
                | Making::Loaded { space: Space::Local, stored: Some(from), .. } => from,
                Making::Loaded { pointer, space, address, size, stored, atomic } => {
                    links.push(last(Event::Loaded { pointer, space, address, size, atomic }));
                    let Some(stored) = stored else { break };
                    handovers += 1;
                    links.push(Link { made: stored.clone(), event: Event::Stored });
                    stored
                }
                Making::Computed { opcode, operands } if !operands.is_empty() => {
                    // What a hash wraps and then cuts down is no overflow.
                    is_telling &= !["rem", "and", "xor", "shr", "min", "max", "bfe"]
                        .contains(&operation(&opcode));
                    let link = self.computed(made, opcode, operands, is_telling);
                    let before = link.before().cloned();
                    links.push(link);
                    let Some(before) = before else { break };
                    before
                }
                Making::Given | Making::Argument(_) => {
                    links.push(Link { made: datum, event: Event::Given });
                    break;
                }
                _ => {
                    links.push(last(Event::Lost));
                    break;
                }
            };
        }
        links
    }

    pub(super) fn chain_of_store(&self, stored: Datum) -> Vec<Link> {
        let store = Link { made: stored.clone(), event: Event::Stored };
        [store].into_iter().chain(self.chain(stored)).collect()
    }
}

impl Link {
    pub fn before(&self) -> Option<&Datum> {
        match &self.event {
            Event::Computed { operands, main, .. } => operands.get(*main),
            _ => None,
        }
    }

    /// The true result, if it did not fit in 32 bits.
    pub fn overflow(&self) -> Option<i128> {
        let Event::Computed { opcode, operands, is_telling: true, .. } = &self.event else {
            return None;
        };
        let is_plain = |own: &Datum| own.ty.bits == 32 && own.ty.format().is_none();
        if !is_plain(&self.made) || !operands.iter().all(is_plain) || opcode.contains(".hi") {
            return None;
        }
        let exact =
            match (operation(opcode), &Vec::from_iter(operands.iter().map(Datum::integer))[..]) {
                ("add", [a, b]) => a + b,
                ("sub", [a, b]) => a - b,
                ("mul", [a, b]) => a * b,
                ("mad", [a, b, c]) => a * b + c,
                ("shl", [a, by @ 0..32]) => a << by,
                _ => return None,
            };
        (exact != self.made.integer()).then_some(exact)
    }
}
