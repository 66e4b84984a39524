//! Turns a [`Filter`] into instructions, with the few registers that are free.
//!
//! Throughout, `None` means that the registers ran out, or that the code grew too long.

use crate::filter::Node;
use crate::{Filter, Memory, NumberType, Operation, Relation, Special, Value};
use std::collections::BTreeSet;
use warpdbg_cuda::{Pc, Register};
use warpdbg_sass::encode::{self, Half, PT, RZ, Source, Word};

/// The longest guard. The parts of a filter that do not fit are left to the host.
const MAX_INSTRUCTIONS: usize = 200;
const ZERO: Source = Source::Register(RZ);

/// A value's low and high word. The high word of a 32-bit value is zero.
type Words = [Source; 2];

/// How a comparison's result is combined with what its predicate holds already.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Join {
    Set,
    And,
    Or,
}

/// Where a branch out of the guard leads.
#[derive(Clone, Copy)]
pub enum Exit {
    Breakpoint,
    /// The copy of the breakpoint's instruction, which follows the guard's code.
    Onward,
}

/// Collects a guard's instructions, and allocates its scratch registers.
#[derive(Clone)]
pub struct Emitter {
    pub code: Vec<Word>,
    /// The index and destination of each branch whose target is still to be filled in.
    pub exits: Vec<(usize, Exit)>,
    /// Whether no part of the filter has been left out.
    pub is_whole: bool,
    scratch: BTreeSet<u8>,
    free: BTreeSet<u8>,
    predicates: Vec<u8>,
}

impl Emitter {
    pub fn new(scratch: &[Register]) -> Self {
        let (mut free, mut predicates) = (BTreeSet::new(), Vec::new());
        for register in scratch {
            match *register {
                Register::General(number) => drop(free.insert(number)),
                Register::Predicate(number) => predicates.push(number),
                _ => {}
            }
        }
        let (code, exits) = Default::default();
        Self { code, exits, is_whole: true, scratch: free.clone(), free, predicates }
    }

    /// Emits a branch to the breakpoint for when any lane passes, or the word at `switch` is 0.
    pub fn filter(&mut self, filter: &Filter, switch: u64) -> Option<()> {
        let passes = self.take_predicate()?;
        self.evaluate(filter, passes, Join::Set)?;
        self.is_off(switch, passes, true)?;
        self.leave_if(passes, Exit::Breakpoint);
        Some(())
    }

    /// Sets `into` in all lanes if the switch is off, or if `is_joined` and any lane has it set.
    pub fn is_off(&mut self, switch: u64, into: u8, is_joined: bool) -> Option<()> {
        let pair = self.in_pair([switch as u32, (switch >> 32) as u32].map(Source::Immediate))?;
        let is_off = encode::compare(NumberType::U32, Relation::EQUAL, into, pair, ZERO);
        self.code.extend([
            encode::load_volatile(pair, pair),
            if is_joined { is_off.joined(into, true) } else { is_off },
            encode::ballot(RZ, into, into),
        ]);
        self.release_pairs(&[pair]);
        Some(())
    }

    /// Emits a branch out of the guard. The predicate must be the same in all active lanes.
    pub fn leave_if(&mut self, predicate: u8, exit: Exit) {
        self.exits.push((self.code.len(), exit));
        self.code.push(encode::branch(Pc(0), Pc(0)).only_if(predicate));
    }

    pub fn evaluate_or_pass(&mut self, filter: &Filter, into: u8) {
        let before = self.clone();
        if self.evaluate(filter, into, Join::Set).is_none() {
            *self = Self { is_whole: *filter == Filter::All(Vec::new()), ..before };
            self.code.push(encode::compare(NumberType::U32, Relation::EQUAL, into, RZ, ZERO));
        }
    }

    pub fn take_predicate(&mut self) -> Option<u8> {
        self.predicates.pop()
    }

    fn evaluate(&mut self, filter: &Filter, into: u8, join: Join) -> Option<()> {
        match (filter, join) {
            (Filter::Pass, _) => None,
            (Filter::Compare(relation, left, right), _) => {
                self.compare(*relation, left, right, into, join)
            }
            (Filter::All(parts), Join::Set | Join::And) => {
                let mut next = join;
                for part in parts {
                    let before = self.clone();
                    match self.evaluate(part, into, next) {
                        Some(()) => next = Join::And,
                        None => {
                            tracing::debug!(?part, "the guard leaves this part to the host");
                            *self = Self { is_whole: false, ..before };
                        }
                    }
                }
                (next == Join::And).then_some(())
            }
            (Filter::Any(parts), Join::Set | Join::Or) => {
                let (first, rest) = parts.split_first()?;
                self.evaluate(first, into, join)?;
                rest.iter().try_for_each(|part| self.evaluate(part, into, Join::Or))
            }
            _ => {
                let inner = self.take_predicate()?;
                self.evaluate(filter, inner, Join::Set)?;
                let (result, when) = match join {
                    Join::Or => (Relation::EQUAL, inner),
                    _ => (Relation::LESS, encode::not(inner)),
                };
                self.code
                    .push(encode::compare(NumberType::U32, result, into, RZ, ZERO).only_if(when));
                self.predicates.push(inner);
                Some(())
            }
        }
    }

    fn compare(
        &mut self,
        relation: Relation,
        left: &Value,
        right: &Value,
        into: u8,
        join: Join,
    ) -> Option<()> {
        let kind = Some(left.kind).filter(|&kind| kind == right.kind)?;
        let last = if kind == NumberType::F64 {
            let [a, b] = self.in_pairs(left, right)?;
            self.release_pairs(&[a, b]);
            encode::compare(kind, relation, into, a, Source::Register(b))
        } else {
            let (a, b) = (self.in_registers(left)?, self.value(right)?);
            self.release(&[a.map(Source::Register), b].concat());
            if kind.bits() == 32 {
                encode::compare(kind, relation, into, a[0], b[0])
            } else {
                let low = if join == Join::Set { into } else { *self.predicates.last()? };
                self.code.push(encode::compare(NumberType::U32, relation, low, a[0], b[0]));
                encode::compare(kind, relation, into, a[1], b[1]).continuing(low)
            }
        };
        self.code.push(last.joined(if join == Join::Set { PT } else { into }, join == Join::Or));
        (self.code.len() <= MAX_INSTRUCTIONS).then_some(())
    }

    fn value(&mut self, value: &Value) -> Option<Words> {
        if self.code.len() > MAX_INSTRUCTIONS {
            return None;
        }
        let word = match &*value.node {
            Node::Constant(bits) => {
                return Some([*bits as u32, (*bits >> 32) as u32].map(immediate));
            }
            Node::Register(number) if self.scratch.contains(number) => return None,
            Node::Register(number) => *number,
            Node::Predicate(number) => self.result(&[], |to| {
                encode::select(to, RZ, Source::Immediate(1), encode::not(*number))
            })?,
            Node::Special(which) => self.special(*which)?,
            Node::Load(memory, address, offset) => self.load(*memory, address, *offset)?,
            Node::Join(low, high) => return Some([self.value(low)?[0], self.value(high)?[0]]),
            Node::Convert(from) => return self.convert(from, value.kind),
            Node::Shift(from, count) => return self.shift(from, *count),
            Node::Binary(operation, a, b) if value.kind.is_float() => {
                return self.float(*operation, a, b);
            }
            Node::Binary(operation, a, b) if value.kind.bits() == 64 => {
                return self.wide(*operation, a, b);
            }
            Node::Binary(operation, a, b) => self.narrow(*operation, a, b)?,
        };
        Some([Source::Register(word), ZERO])
    }

    fn special(&mut self, which: Special) -> Option<u8> {
        // The driver passes a launch's sizes at the start of the parameters' bank.
        let size = |to, index: u8| encode::load(Memory::Parameters, to, RZ, 4 * u32::from(index));
        let to = self.take()?;
        self.code.push(match which {
            Special::LaneId => encode::special(to, encode::LANE_ID),
            Special::ThreadIdx(axis @ ..3) => encode::special(to, encode::THREAD_IDX + axis),
            Special::BlockIdx(axis @ ..3) => encode::special(to, encode::BLOCK_IDX + axis),
            Special::BlockDim(axis @ ..3) => size(to, axis)?,
            Special::GridDim(axis @ ..3) => size(to, 3 + axis)?,
            _ => return None,
        });
        Some(to)
    }

    fn load(&mut self, memory: Memory, address: &Value, offset: u32) -> Option<u8> {
        let [mut base, _] = self.in_registers(address)?;
        if memory == Memory::Shared {
            // The top byte of a shared address names its block within the cluster.
            let block = self.result(&[], |to| encode::special(to, encode::BLOCK_IN_CLUSTER))?;
            let used = [base, block].map(Source::Register);
            base = self.result(&used, |to| {
                encode::multiply(to, block, Source::Immediate(1 << 24), base)
            })?;
        }
        self.release(&[Source::Register(base)]);
        let to = self.take()?;
        self.code.push(encode::load(memory, to, base, offset)?);
        Some(to)
    }

    fn convert(&mut self, from: &Value, kind: NumberType) -> Option<Words> {
        if kind.is_float() {
            let words = self.value(from)?;
            let used @ [first, _] = match from.kind.bits() {
                64 => self.in_pair(words).map(|pair| [pair, pair + 1])?,
                _ => [self.in_register(words[0])?, RZ],
            };
            return self.sized_result(kind, &used.map(Source::Register), |to| {
                encode::convert(to, kind, first, from.kind)
            });
        }
        let [low, high] = self.in_registers(from)?;
        self.release(&[Source::Register(high)]);
        let high = match from.kind {
            NumberType::I32 => {
                self.result(&[], |to| encode::shift(to, [RZ, low], -31, true, Half::High))?
            }
            _ => RZ,
        };
        Some([low, high].map(Source::Register))
    }

    fn shift(&mut self, from: &Value, count: i32) -> Option<Words> {
        if count == 0 {
            return self.value(from);
        }
        let (words, is_signed) = (self.in_registers(from)?, from.kind.is_signed());
        let used = words.map(Source::Register);
        let half = |words, half| move |to| encode::shift(to, words, count, is_signed, half);
        let result = match from.kind.bits() {
            32 if count > 0 => [self.result(&used, half([words[0], RZ], Half::Low))?, RZ],
            32 => [self.result(&used, half([RZ, words[0]], Half::High))?, RZ],
            _ => [
                self.result(&[], half(words, Half::Low))?,
                self.result(&used, half(words, Half::High))?,
            ],
        };
        Some(result.map(Source::Register))
    }

    fn float(&mut self, operation: Operation, left: &Value, right: &Value) -> Option<Words> {
        let kind = left.kind;
        let ([a, b], used) = if kind == NumberType::F64 {
            let [a, b] = self.in_pairs(left, right)?;
            ([a, b], [a, a + 1, b, b + 1])
        } else {
            let (a, b) = (self.in_registers(left)?[0], self.in_registers(right)?[0]);
            ([a, b], [a, b, RZ, RZ])
        };
        self.sized_result(kind, &used.map(Source::Register), |to| match operation {
            Operation::Multiply => encode::float_multiply(kind, to, a, b),
            Operation::Subtract => encode::float_add(kind, to, a, b).subtracting(),
            _ => encode::float_add(kind, to, a, b),
        })
    }

    fn narrow(&mut self, operation: Operation, left: &Value, right: &Value) -> Option<u8> {
        let (a, b) = (self.in_registers(left)?[0], self.value(right)?[0]);
        let mut is_less = PT;
        if operation == Operation::Minimum {
            is_less = *self.predicates.last()?;
            self.code.push(encode::compare(NumberType::U32, Relation::LESS, is_less, a, b));
        }
        self.result(&[Source::Register(a), b], |to| match (operation, b) {
            (Operation::Add, _) => encode::add(to, a, b),
            (Operation::Subtract, Source::Immediate(b)) => {
                encode::add(to, a, immediate(b.wrapping_neg()))
            }
            (Operation::Subtract, _) => encode::add(to, a, b).subtracting(),
            (Operation::Multiply, _) => encode::multiply(to, a, b, RZ),
            (Operation::MultiplyHigh, _) => encode::multiply_high(to, a, b),
            (Operation::Minimum, _) => encode::select(to, a, b, is_less),
            (Operation::And | Operation::Or | Operation::Xor, _) => {
                encode::logic(table(operation), to, a, b)
            }
        })
    }

    fn wide(&mut self, operation: Operation, left: &Value, right: &Value) -> Option<Words> {
        if let (Operation::Subtract, Some(bits)) = (operation, right.as_constant()) {
            let negated = Value::constant(right.kind, bits.wrapping_neg());
            return self.wide(Operation::Add, left, &negated);
        }
        let (a, mut b) = (self.in_registers(left)?, self.value(right)?);
        if operation == Operation::Subtract {
            b = [self.in_register(b[0])?, self.in_register(b[1])?].map(Source::Register);
        }
        let [lower, upper] = [0, 1].map(|half| [Source::Register(a[half]), b[half]]);
        let result = match operation {
            Operation::Multiply => {
                let high = self.result(&[], |to| encode::multiply_high(to, a[0], b[0]))?;
                self.code.extend([
                    encode::multiply(high, a[0], b[1], high),
                    encode::multiply(high, a[1], b[0], high),
                ]);
                let used = [lower, upper].concat();
                [self.result(&used, |to| encode::multiply(to, a[0], b[0], RZ))?, high]
            }
            Operation::Add | Operation::Subtract => {
                let carry = *self.predicates.last()?;
                let sum = |to, half: usize| {
                    let add = encode::add(to, a[half], b[half]);
                    if operation == Operation::Add { add } else { add.subtracting() }
                };
                let low = self.result(&lower, |to| sum(to, 0).carrying_to(carry))?;
                [low, self.result(&upper, |to| sum(to, 1).carrying_from(carry))?]
            }
            _ => [
                self.result(&lower, |to| encode::logic(table(operation), to, a[0], b[0]))?,
                self.result(&upper, |to| encode::logic(table(operation), to, a[1], b[1]))?,
            ],
        };
        Some(result.map(Source::Register))
    }

    pub fn in_registers(&mut self, value: &Value) -> Option<[u8; 2]> {
        let [low, high] = self.value(value)?;
        Some([self.in_register(low)?, self.in_register(high)?])
    }

    fn in_register(&mut self, word: Source) -> Option<u8> {
        match word {
            Source::Register(number) => Some(number),
            Source::Immediate(_) => self.result(&[], |to| encode::mov(to, word)),
        }
    }

    fn in_pairs(&mut self, left: &Value, right: &Value) -> Option<[u8; 2]> {
        let mut one = |value| self.value(value).and_then(|words| self.in_pair(words));
        Some([one(left)?, one(right)?])
    }

    /// Puts a double or an address in an aligned register pair, and returns the even register.
    fn in_pair(&mut self, words: Words) -> Option<u8> {
        if let [Source::Register(low), Source::Register(high)] = words
            && low % 2 == 0
            && high == low + 1
            && high != RZ
        {
            return Some(low);
        }
        let pair = self.take_pair()?;
        self.code.extend([encode::mov(pair, words[0]), encode::mov(pair + 1, words[1])]);
        self.release(&words);
        Some(pair)
    }

    /// Emits one instruction, whose result may reuse a register in `used`. Returns that result.
    fn result(&mut self, used: &[Source], instruction: impl FnOnce(u8) -> Word) -> Option<u8> {
        self.release(used);
        let to = self.take()?;
        self.code.push(instruction(to));
        Some(to)
    }

    fn sized_result(
        &mut self,
        kind: NumberType,
        used: &[Source],
        instruction: impl FnOnce(u8) -> Word,
    ) -> Option<Words> {
        if kind.bits() == 32 {
            return Some([Source::Register(self.result(used, instruction)?), ZERO]);
        }
        self.release(used);
        let pair = self.take_pair()?;
        self.code.push(instruction(pair));
        Some([pair, pair + 1].map(Source::Register))
    }

    /// Allocates a register, and avoids breaking up a free pair if it can.
    pub fn take(&mut self) -> Option<u8> {
        let chosen = *self.free.iter().min_by_key(|&&free| self.free.contains(&(free ^ 1)))?;
        self.free.take(&chosen)
    }

    pub fn take_pair(&mut self) -> Option<u8> {
        let first =
            *self.free.iter().find(|&&low| low % 2 == 0 && self.free.contains(&(low + 1)))?;
        self.free.remove(&(first + 1));
        self.free.take(&first)
    }

    pub fn release(&mut self, words: &[Source]) {
        let is_released = |number: &&u8| words.contains(&Source::Register(**number));
        self.free.extend(self.scratch.iter().filter(is_released));
    }

    fn release_pairs(&mut self, pairs: &[u8]) {
        pairs.iter().for_each(|&first| self.release(&[first, first + 1].map(Source::Register)));
    }
}

fn immediate(word: u32) -> Source {
    if word == 0 { ZERO } else { Source::Immediate(word) }
}

fn table(operation: Operation) -> u8 {
    match operation {
        Operation::And => encode::AND,
        Operation::Or => encode::OR,
        _ => encode::XOR,
    }
}
