//! One instruction of a function, with its guard and its operands.

use super::{Class, ControlFlow, Effects, Format, MemoryEffect, Mnemonic, Opcode, Space, Type};

/// The index of a virtual register in [`super::Body::registers`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RegisterId(pub usize);

/// An operand of a [`Statement`], with its names resolved.
#[derive(Debug, Clone, PartialEq)]
pub enum Operand {
    Register(RegisterId),
    /// A negated predicate, `!p`.
    Not(RegisterId),
    Integer(i64),
    /// The bits of an `f32` constant.
    Single(u32),
    Double(u64),
    /// One of the function's own variables, with its index in [`super::Body::variables`].
    Variable(String, usize),
    /// A label, a function, a variable of the module, a special register, or `_`.
    Name(String),
    /// An address constant, `name+offset`.
    Sum(Box<Operand>, i64),
    /// A memory operand, `[base+offset]`.
    Address(Box<Operand>, i64),
    /// A list, written `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand>),
}

impl Operand {
    pub fn register(&self) -> Option<RegisterId> {
        match self {
            Self::Register(register) => Some(*register),
            _ => None,
        }
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Address(..))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) | Self::Variable(name, _) => Some(name),
            _ => None,
        }
    }

    /// Returns the items of a list, or else the operand itself.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    /// Returns the registers, constants and names that the operand is made of.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::List(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Address(base, _) | Self::Sum(base, _) => base.leaves(),
            leaf => vec![leaf],
        }
    }

    /// Returns whether a register is among the operand's leaves.
    fn mentions(&self, register: RegisterId) -> bool {
        match self {
            Self::Register(named) | Self::Not(named) => *named == register,
            Self::List(items) => items.iter().any(|item| item.mentions(register)),
            Self::Address(base, _) | Self::Sum(base, _) => base.mentions(register),
            _ => false,
        }
    }

    /// Returns the bits of a constant as type `ty`, or `None` if it is no constant of that type.
    pub fn bits_as(&self, ty: Type) -> Option<u64> {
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

/// The predicate that decides whether a statement runs: `@p` or `@!p`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guard {
    pub register: RegisterId,
    pub is_negated: bool,
}

/// One PTX instruction in a function's body.
#[derive(Debug, Clone)]
pub struct Statement {
    /// The line of the statement in the PTX text.
    pub line: u32,
    /// The bytes of the text, with the guard and the semicolon. Empty for an implied `ret`.
    pub span: std::ops::Range<usize>,
    pub guard: Option<Guard>,
    pub mnemonic: Mnemonic,
    pub operands: Vec<Operand>,
    /// The registers that the statement writes.
    pub defines: Vec<RegisterId>,
    /// The statements that a jump can lead to, in the order of its table if it has one.
    pub targets: Vec<usize>,
}

impl Statement {
    pub fn opcode(&self) -> Opcode {
        self.mnemonic.opcode
    }

    pub fn effects(&self) -> Effects {
        self.mnemonic.effects
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.mnemonic.has(modifier)
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    pub fn ends_block(&self) -> bool {
        !matches!(self.effects().control, ControlFlow::Next | ControlFlow::Call)
    }

    /// Returns the operands that the statement reads. A `wgmma` also reads its accumulators.
    pub fn sources(&self) -> &[Operand] {
        &self.operands[usize::from(!self.defines.is_empty() && self.opcode() != Opcode::Wgmma)..]
    }

    /// Returns whether an operand reads the register. The guard does not count.
    pub fn reads(&self, register: RegisterId) -> bool {
        self.sources().iter().any(|operand| operand.mentions(register))
    }

    /// Returns the destination and the source, if the statement is a plain register copy.
    pub fn copy(&self) -> Option<(RegisterId, RegisterId)> {
        match (self.opcode(), self.guard, self.operands.as_slice()) {
            (Opcode::Mov, None, [to, from]) => to.register().zip(from.register()),
            _ => None,
        }
    }

    /// Returns the callee and the arguments of a call. An indirect call has no callee name.
    pub fn call(&self) -> Option<(Option<&str>, &[Operand])> {
        let is_list = |operand: &Operand| matches!(operand, Operand::List(_));
        let operands = Some(&self.operands).filter(|_| self.opcode() == Opcode::Call)?;
        let callee = operands.iter().position(|operand| !is_list(operand))?;
        let arguments = operands.get(callee + 1).filter(|operand| is_list(operand));
        Some((operands[callee].name(), arguments.map_or(&[], Operand::items)))
    }

    /// Returns the size in bytes of one element of a load or store.
    pub fn element_size(&self) -> Option<u64> {
        self.mnemonic.types().next_back().map(Type::bytes)
    }

    /// Returns the first state space that the statement names, or else the generic one.
    pub fn space(&self) -> Space {
        self.mnemonic.spaces().next().unwrap_or(Space::Generic)
    }

    /// Returns the memory operands. A copy has its target first.
    pub fn addresses(&self) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(|operand| operand.is_address())
    }

    /// Returns the memory operand that the statement may write through, and its space.
    pub fn destination(&self) -> Option<(&Operand, Space)> {
        let address = self.addresses().next()?;
        (self.effects().memory == MemoryEffect::Write).then(|| (address, self.space()))
    }
}
