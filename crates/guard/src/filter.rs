//! What a guard works out in each lane.

use std::rc::Rc;
use warpdbg_sass::encode::{Memory, NumberType, Relation};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Special {
    LaneId,
    /// With an axis, where 0 is x.
    ThreadIdx(u8),
    BlockIdx(u8),
    BlockDim(u8),
    GridDim(u8),
}

/// Integers wrap. Floats have the first three.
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
    /// Of two `U32`s.
    Minimum,
}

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
    /// The low word comes first.
    Join(Value, Value),
    Convert(Value),
    Binary(Operation, Value, Value),
    /// To the left or, if it is negative, to the right.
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

    /// The caller answers for the address: it must be aligned, and exist in every lane.
    pub fn load(memory: Memory, address: Self, offset: u32) -> Self {
        Self::new(NumberType::U32, Node::Load(memory, address, offset))
    }

    pub fn join(low: Self, high: Self) -> Self {
        Self::new(NumberType::U64, Node::Join(low, high))
    }

    /// Its bits, if it is a constant.
    pub fn as_constant(&self) -> Option<u64> {
        if let Node::Constant(bits) = *self.node { Some(bits) } else { None }
    }

    /// The same bits as another kind. `None` if the sizes differ.
    pub fn bits_as(self, kind: NumberType) -> Option<Self> {
        if kind.bits() != self.kind.bits() {
            return None;
        }
        Some(match *self.node {
            // These work in their own kind, so they are wrapped in a step that does nothing.
            Node::Convert(_) | Node::Binary(..) | Node::Shift(..) => {
                Self::new(kind, Node::Shift(self, 0))
            }
            _ => Self { kind, ..self },
        })
    }

    /// As C converts it. `None` from a float to an integer, which can be undefined.
    pub fn converted(self, kind: NumberType) -> Option<Self> {
        match (self.kind.is_float(), kind.is_float()) {
            _ if self.kind == kind => Some(self),
            (true, false) => None,
            (false, false) if self.kind.bits() == kind.bits() => self.bits_as(kind),
            _ => Some(Self::new(kind, Node::Convert(self))),
        }
    }

    /// `None` if the kinds differ, or do not have the operation.
    pub fn apply(self, operation: Operation, other: Self) -> Option<Self> {
        let has_it = match operation {
            Operation::Add | Operation::Subtract | Operation::Multiply => true,
            Operation::And | Operation::Or | Operation::Xor => !self.kind.is_float(),
            Operation::MultiplyHigh | Operation::Minimum => self.kind == NumberType::U32,
        };
        (has_it && self.kind == other.kind)
            .then(|| Self::new(self.kind, Node::Binary(operation, self, other)))
    }

    /// To the left or, by a negative count, to the right.
    pub fn shifted(self, count: i32) -> Option<Self> {
        let is_defined = !self.kind.is_float() && count.unsigned_abs() < self.kind.bits();
        is_defined.then(|| Self::new(self.kind, Node::Shift(self, count)))
    }

    /// The quotient of an integer, rounded towards zero. A divisor of 64 bits must be a power of two.
    pub fn divided(self, divisor: u64) -> Option<Self> {
        self.by_magnitude(|own| own.unsigned_quotient(divisor))
    }

    /// The remainder that goes with [`Self::divided`].
    pub fn remainder(self, divisor: u64) -> Option<Self> {
        self.by_magnitude(|own| {
            let constant = |bits| Self::constant(own.kind, bits);
            if divisor.is_power_of_two() {
                return own.clone().apply(Operation::And, constant(divisor - 1));
            }
            let negated = own
                .clone()
                .unsigned_quotient(divisor)?
                .apply(Operation::Multiply, constant(divisor.wrapping_neg()))?;
            negated.apply(Operation::Add, own)
        })
    }

    /// Works on its magnitude, and gives the result its sign.
    fn by_magnitude(self, work: impl FnOnce(Self) -> Option<Self>) -> Option<Self> {
        let kind = self.kind;
        if !kind.is_signed() {
            return work(Some(self).filter(|_| !kind.is_float())?);
        }
        let sign = self.clone().shifted(1 - kind.bits() as i32)?;
        let signed = |own: Self| {
            own.apply(Operation::Xor, sign.clone())?.apply(Operation::Subtract, sign.clone())
        };
        signed(work(signed(self)?.bits_as(kind.unsigned())?)?.bits_as(kind)?)
    }

    /// Granlund and Montgomery's multiplication, which is exact for every dividend.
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

#[derive(Debug, Clone, PartialEq)]
pub enum Filter {
    /// It holds, or only the host can tell.
    Pass,
    /// Both have one kind.
    Compare(Relation, Value, Value),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

impl Filter {
    /// A float against a double constant, as in `x > 0.5`, is done in floats to save registers.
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
            own if own < exact => Relation::LESS,
            own if own > exact => Relation::GREATER,
            _ => Relation::EQUAL,
        };
        let others = relation.without(Relation::EQUAL);
        let relation = if relation.has(side) { others.or(Relation::EQUAL) } else { others };
        Self::Compare(
            relation,
            single.clone(),
            Value::constant(NumberType::F32, rounded.to_bits().into()),
        )
    }
}
