//! The expressions that a guard evaluates in each lane.

use std::rc::Rc;
use warpdbg_sass::encode::{Memory, NumberType, Relation};

/// A built-in value of a thread. Each axis is 0 for x, 1 for y or 2 for z.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Special {
    LaneId,
    ThreadIdx(u8),
    BlockIdx(u8),
    BlockDim(u8),
    GridDim(u8),
}

/// A binary operation. Integers wrap, and floats can only be added, subtracted and multiplied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    /// The upper word of a product of two `U32`s.
    MultiplyHigh,
    /// The smaller of two `U32`s.
    Minimum,
}

/// A typed expression that a guard can compute.
#[derive(Debug, Clone, PartialEq)]
pub struct Value {
    pub(crate) kind: NumberType,
    pub(crate) node: Rc<Node>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Node {
    Constant(u64),
    Register(u8),
    Special(Special),
    /// The word at this offset from an address.
    Load(Memory, Value, u32),
    /// A 64-bit value from its low word and its high word.
    Join(Value, Value),
    Convert(Value),
    Binary(Operation, Value, Value),
    /// A shift to the left or, by a negative count, to the right.
    Shift(Value, i32),
    /// 1 if the predicate is set, else 0.
    Predicate(u8),
}

impl Value {
    fn new(kind: NumberType, node: Node) -> Self {
        Self { kind, node: node.into() }
    }

    pub fn kind(&self) -> NumberType {
        self.kind
    }

    pub fn constant(kind: NumberType, bits: u64) -> Self {
        Self::new(kind, Node::Constant(bits & u64::MAX >> (64 - kind.bits())))
    }

    pub fn word(word: u32) -> Self {
        Self::constant(NumberType::U32, word.into())
    }

    pub fn register(number: u8) -> Self {
        Self::new(NumberType::U32, Node::Register(number))
    }

    pub fn predicate(number: u8) -> Self {
        Self::new(NumberType::U32, Node::Predicate(number))
    }

    pub fn special(which: Special) -> Self {
        Self::new(NumberType::U32, Node::Special(which))
    }

    /// Loads a word. The caller must ensure that the address is aligned and valid in every lane.
    pub fn load(memory: Memory, address: Self, offset: u32) -> Self {
        Self::new(NumberType::U32, Node::Load(memory, address, offset))
    }

    pub fn join(low: Self, high: Self) -> Self {
        Self::new(NumberType::U64, Node::Join(low, high))
    }

    /// Returns this value's bits, if it is a constant.
    pub fn as_constant(&self) -> Option<u64> {
        if let Node::Constant(bits) = *self.node { Some(bits) } else { None }
    }

    /// Reinterprets this value's bits as another type. Returns `None` if the sizes differ.
    pub fn bits_as(self, kind: NumberType) -> Option<Self> {
        if kind.bits() != self.kind.bits() {
            return None;
        }
        Some(match *self.node {
            // These nodes compute in their own type, so they are wrapped in a shift by 0.
            Node::Convert(_) | Node::Binary(..) | Node::Shift(..) => {
                Self::new(kind, Node::Shift(self, 0))
            }
            _ => Self { kind, ..self },
        })
    }

    /// Converts this value as C does, but not from a float to an integer, which can be undefined.
    pub fn converted(self, kind: NumberType) -> Option<Self> {
        match (self.kind.is_float(), kind.is_float()) {
            _ if self.kind == kind => Some(self),
            (true, false) => None,
            (false, false) if self.kind.bits() == kind.bits() => self.bits_as(kind),
            _ => Some(Self::new(kind, Node::Convert(self))),
        }
    }

    /// Applies a binary operation. Returns `None` if the types differ, or do not support it.
    pub fn apply(self, operation: Operation, other: Self) -> Option<Self> {
        let is_supported = match operation {
            Operation::Add | Operation::Subtract | Operation::Multiply => true,
            Operation::And | Operation::Or | Operation::Xor => !self.kind.is_float(),
            Operation::MultiplyHigh | Operation::Minimum => self.kind == NumberType::U32,
        };
        (is_supported && self.kind == other.kind)
            .then(|| Self::new(self.kind, Node::Binary(operation, self, other)))
    }

    /// Shifts an integer to the left or, by a negative count, to the right.
    pub fn shifted(self, count: i32) -> Option<Self> {
        let is_defined = !self.kind.is_float() && count.unsigned_abs() < self.kind.bits();
        is_defined.then(|| Self::new(self.kind, Node::Shift(self, count)))
    }

    /// Divides an integer, rounding towards zero. For 64 bits, `divisor` must be a power of two.
    pub fn divided(self, divisor: u64) -> Option<Self> {
        self.by_magnitude(|value| value.unsigned_quotient(divisor))
    }

    /// Returns the remainder that goes with [`Self::divided`].
    pub fn remainder(self, divisor: u64) -> Option<Self> {
        self.by_magnitude(|value| {
            let constant = |bits| Self::constant(value.kind, bits);
            if divisor.is_power_of_two() {
                return value.clone().apply(Operation::And, constant(divisor - 1));
            }
            let quotient = value.clone().unsigned_quotient(divisor)?;
            let negated = quotient.apply(Operation::Multiply, constant(divisor.wrapping_neg()))?;
            negated.apply(Operation::Add, value)
        })
    }

    /// Applies `work` to an integer's magnitude, and gives the result the integer's sign.
    fn by_magnitude(self, work: impl FnOnce(Self) -> Option<Self>) -> Option<Self> {
        let kind = self.kind;
        if !kind.is_signed() {
            return work(Some(self).filter(|_| !kind.is_float())?);
        }
        let sign = self.clone().shifted(1 - kind.bits() as i32)?;
        let signed = |value: Self| {
            value.apply(Operation::Xor, sign.clone())?.apply(Operation::Subtract, sign.clone())
        };
        signed(work(signed(self)?.bits_as(kind.unsigned())?)?.bits_as(kind)?)
    }

    /// Divides by Granlund and Montgomery's multiplication, which is exact for every dividend.
    fn unsigned_quotient(self, divisor: u64) -> Option<Self> {
        if divisor.is_power_of_two() {
            return self.shifted(-(divisor.ilog2() as i32));
        }
        let log = u32::try_from(divisor).ok()?.checked_ilog2()? + 1;
        let factor = ((((1 << log) - divisor) << 32) / divisor + 1) as u32;
        let high = self.clone().apply(Operation::MultiplyHigh, Self::word(factor))?;
        let half = self.apply(Operation::Subtract, high.clone())?.shifted(-1)?;
        half.apply(Operation::Add, high)?.shifted(1 - log as i32)
    }
}

/// The part of a breakpoint's condition that a guard can evaluate.
#[derive(Debug, Clone, PartialEq)]
pub enum Filter {
    /// Every lane passes: the condition holds, or only the host can tell.
    Pass,
    /// A comparison of two values of the same type.
    Compare(Relation, Value, Value),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

impl Filter {
    /// Builds a comparison. One such as `x > 0.5` with a float `x` uses floats, to save registers.
    pub fn compare(relation: Relation, left: Value, right: Value) -> Self {
        let (Node::Convert(single), NumberType::F64, Some(bits)) =
            (&*left.node, left.kind, right.as_constant())
        else {
            return Self::Compare(relation, left, right);
        };
        let exact = f64::from_bits(bits);
        if single.kind != NumberType::F32 || exact.is_nan() {
            return Self::Compare(relation, left, right);
        }
        // A float that equals the rounded constant lies on that side of the constant itself.
        let rounded = exact as f32;
        let side = match f64::from(rounded) {
            near if near < exact => Relation::LESS,
            near if near > exact => Relation::GREATER,
            _ => Relation::EQUAL,
        };
        let others = relation.without(Relation::EQUAL);
        let relation = if relation.has(side) { others.or(Relation::EQUAL) } else { others };
        let rounded = Value::constant(NumberType::F32, rounded.to_bits().into());
        Self::Compare(relation, single.clone(), rounded)
    }
}
