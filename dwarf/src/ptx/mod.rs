//! The PTX that a `-G` cubin embeds: statements, basic blocks, and their machine code.

mod parse;
mod positions;

pub(crate) use parse::PtxIndex;
pub(crate) use positions::{Phase, Position, Positions};
use std::collections::HashMap;
use std::ops::Range;

/// A virtual register of one function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Virtual(pub usize);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Operand {
    Register(Virtual),
    Integer(i64),
    /// A label, parameter, variable, special register or float.
    Name(String),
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
            Self::Name(name) => Some(name),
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
}

#[derive(Debug)]
pub(crate) struct Statement {
    /// Its line in the PTX text.
    pub line: u32,
    pub guarded: bool,
    /// With its modifiers, as in `st.v2.u32`.
    pub opcode: String,
    pub operands: Vec<Operand>,
    pub defines: Vec<Virtual>,
}

impl Statement {
    pub fn operation(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.opcode.split(['.', ':']).skip(1).any(|part| part == modifier)
    }

    pub fn ends_block(&self) -> bool {
        matches!(self.operation(), "bra" | "brx" | "ret" | "exit" | "trap")
    }

    /// The operands that it reads.
    pub fn sources(&self) -> &[Operand] {
        &self.operands[usize::from(!self.defines.is_empty())..]
    }

    pub fn reads(&self, register: Virtual) -> bool {
        self.sources().iter().flat_map(Operand::items).any(|operand| match operand {
            Operand::Address(base, _) => base.register() == Some(register),
            plain => plain.register() == Some(register),
        })
    }

    /// The destination and source of a plain register copy.
    pub fn copy(&self) -> Option<(Virtual, Virtual)> {
        match (self.operation(), self.guarded, self.operands.as_slice()) {
            ("mov", false, [to, from]) => to.register().zip(from.register()),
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
        let ty = self.opcode.rsplit('.').next()?.trim_start_matches(['b', 'u', 's', 'f']);
        Some(u64::from(ty.parse::<u8>().ok()?) / 8)
    }
}

#[derive(Debug)]
pub(crate) struct Block {
    pub statements: Range<usize>,
    pub successors: Vec<usize>,
}

/// One function. Block 0 is its entry.
#[derive(Debug, Default)]
pub(crate) struct Body {
    pub parameters: Vec<String>,
    pub statements: Vec<Statement>,
    pub blocks: Vec<Block>,
    /// The array that holds its stack variables: name and size.
    pub depot: Option<(String, u64)>,
    pub register_names: Vec<String>,
    registers: HashMap<String, Virtual>,
    /// For each register, the statements that write it.
    definitions: Vec<Vec<usize>>,
}

impl Body {
    pub fn register(&self, name: &str) -> Option<Virtual> {
        self.registers.get(name).copied()
    }

    pub fn definitions(&self, register: Virtual) -> &[usize] {
        &self.definitions[register.0]
    }

    /// The statement that writes a register, if only one does.
    pub fn only_definition(&self, register: Virtual) -> Option<(usize, &Statement)> {
        match *self.definitions(register) {
            [index] => Some((index, &self.statements[index])),
            _ => None,
        }
    }

    /// Which of the function's parameters a statement loads from its start.
    pub fn loaded_parameter(&self, statement: &Statement) -> Option<usize> {
        let [Operand::Address(name, 0)] = statement.sources() else { return None };
        self.parameters.iter().position(|known| Some(known.as_str()) == name.name())
    }

    pub fn block_of(&self, statement: usize) -> usize {
        self.blocks.partition_point(|block| block.statements.start <= statement).saturating_sub(1)
    }

    pub fn starts_block(&self, statement: usize) -> bool {
        self.blocks[self.block_of(statement)].statements.start == statement
    }
}
