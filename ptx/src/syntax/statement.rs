//! One instruction.

use super::{Class, Format, Type};

/// A virtual register of one function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Virtual(pub usize);

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Operand {
    Register(Virtual),
    /// `!p`
    Not(Virtual),
    Integer(i64),
    /// The bits of a float.
    Single(u32),
    Double(u64),
    /// One of the function's own variables, with its index in [`super::Body::variables`].
    Variable(String, usize),
    /// A label, a function, a variable of the module, a special register, or `_`.
    Name(String),
    /// `name+offset`
    Sum(Box<Operand>, i64),
    /// `[base+offset]`
    Address(Box<Operand>, i64),
    /// `{a, b}`, `(a, b)` or `a|b`
    List(Vec<Operand>),
}

impl Operand {
    pub fn register(&self) -> Option<Virtual> {
        match self {
            Self::Register(register) => Some(*register),
            _ => None,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) | Self::Variable(name, _) => Some(name),
            _ => None,
        }
    }

    /// The items of a list, or else the operand itself.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    /// The registers, constants and names that it is made of.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::List(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Address(base, _) | Self::Sum(base, _) => base.leaves(),
            leaf => vec![leaf],
        }
    }

    /// A constant, as an operand of this type.
    pub(crate) fn bits_as(&self, ty: Type) -> Option<u64> {
        Some(match (self, ty.format(), ty.width()) {
            (Self::Integer(value), ..) if ty.class == Class::Predicate => (*value != 0).into(),
            (Self::Integer(value), Some(Format::Single | Format::Double), _) if *value != 0 => {
                return None;
            }
            (Self::Integer(value), ..) => *value as u64,
            (Self::Single(bits), _, 32) => (*bits).into(),
            (Self::Single(bits), Some(_), 64) => f64::from(f32::from_bits(*bits)).to_bits(),
            (Self::Double(bits), Some(Format::Single), _) => {
                (f64::from_bits(*bits) as f32).to_bits().into()
            }
            (Self::Double(bits), _, 64) => *bits,
            _ => return None,
        })
    }
}

/// `@p` or `@!p`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guard {
    pub register: Virtual,
    pub is_negated: bool,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Statement {
    /// Its line in the PTX text.
    pub line: u32,
    pub guard: Option<Guard>,
    /// With its modifiers, as in `st.v2.u32`.
    pub opcode: String,
    pub operands: Vec<Operand>,
    pub defines: Vec<Virtual>,
    /// The statements that a jump can lead to. That of a table keeps its order.
    pub targets: Vec<usize>,
}

impl Statement {
    pub fn operation(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.opcode.split(['.', ':']).skip(1).any(|part| part == modifier)
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    pub fn ends_block(&self) -> bool {
        matches!(self.operation(), "bra" | "brx" | "ret" | "exit" | "trap")
    }

    /// The operands that it reads.
    pub fn sources(&self) -> &[Operand] {
        &self.operands[usize::from(!self.defines.is_empty())..]
    }

    /// Whether an operand reads the register. The guard is none.
    pub fn reads(&self, register: Virtual) -> bool {
        self.sources().iter().flat_map(Operand::items).any(|operand| match operand {
            Operand::Address(base, _) => base.register() == Some(register),
            Operand::Not(negated) => *negated == register,
            plain => plain.register() == Some(register),
        })
    }

    /// The destination and source of a plain register copy.
    pub fn copy(&self) -> Option<(Virtual, Virtual)> {
        match (self.operation(), self.guard, self.operands.as_slice()) {
            ("mov", None, [to, from]) => to.register().zip(from.register()),
            _ => None,
        }
    }

    /// The function that a call names, and its arguments. An indirect call names none.
    pub fn call(&self) -> Option<(Option<&str>, &[Operand])> {
        let is_list = |operand: &Operand| matches!(operand, Operand::List(_));
        let operands = Some(&self.operands).filter(|_| self.operation() == "call")?;
        let callee = operands.iter().position(|operand| !is_list(operand))?;
        let arguments = operands.get(callee + 1).filter(|operand| is_list(operand));
        Some((operands[callee].name(), arguments.map_or(&[], Operand::items)))
    }

    /// The bytes of one element of a load or store.
    pub fn element_size(&self) -> Option<u64> {
        self.opcode.rsplit('.').find_map(Type::parse).map(Type::bytes)
    }
}
