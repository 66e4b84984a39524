//! A function's code, with its basic blocks.

use super::{Opcode, Operand, RegisterId, Space, Statement, Type, Variable};
use rustc_hash::FxHashSet;
use std::collections::HashMap;
use std::ops::Range;

/// A basic block. Its successors are indices into [`Body::blocks`].
#[derive(Debug)]
pub struct Block {
    pub statements: Range<usize>,
    pub successors: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct Register {
    pub name: String,
    pub ty: Type,
}

#[derive(Debug, Clone)]
pub struct Label {
    pub name: String,
    /// The index of the statement after the label, or the statement count if none follows.
    pub statement: usize,
}

/// A place in a source file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// A `.loc` directive, which gives the source position of the code from `statement` on.
#[derive(Debug, Clone)]
pub struct Loc {
    pub statement: usize,
    pub position: Position,
    /// For inlined code, the label of the inlined function's name and the position of the call.
    pub inlined: Option<(String, Position)>,
}

/// The code of a function. It has at least one statement, and block 0 is the entry.
#[derive(Debug, Default)]
pub struct Body {
    pub statements: Vec<Statement>,
    pub blocks: Vec<Block>,
    /// The registers that the code uses, indexed by [`RegisterId`].
    pub registers: Vec<Register>,
    /// The function's parameters, then its results, then the variables that it declares.
    pub variables: Vec<Variable>,
    pub labels: Vec<Label>,
    pub locs: Vec<Loc>,
    pub(super) parameter_count: usize,
    /// The first register that has each name.
    pub(super) by_name: HashMap<String, RegisterId>,
    /// For each register, the statements that write it.
    pub(super) definitions: Vec<Vec<usize>>,
}

impl Body {
    pub fn register(&self, name: &str) -> Option<RegisterId> {
        self.by_name.get(name).copied()
    }

    pub fn parameters(&self) -> &[Variable] {
        &self.variables[..self.parameter_count]
    }

    /// Returns the depot, which is the local array that holds the function's stack variables.
    pub fn depot(&self) -> Option<&Variable> {
        self.depot_index().map(|index| &self.variables[index])
    }

    pub fn depot_index(&self) -> Option<usize> {
        let is_depot =
            |it: &Variable| it.space == Space::Local && it.name.starts_with("__local_depot");
        self.variables.iter().position(is_depot)
    }

    /// Returns the depot offset of the stack variable whose address a statement takes. Compilers start
    /// from the stack pointer for each variable, and add any member's or element's offset afterwards.
    pub fn stack_offset(&self, statement: &Statement) -> Option<u32> {
        let (Opcode::Add, [Operand::Register(base), Operand::Integer(offset)]) =
            (statement.opcode(), statement.sources())
        else {
            return None;
        };
        let is_stack_pointer = ["%SP", "%SPL"].contains(&&*self.registers[base.0].name);
        u32::try_from(*offset).ok().filter(|_| is_stack_pointer)
    }

    pub fn definitions(&self, register: RegisterId) -> &[usize] {
        &self.definitions[register.0]
    }

    /// Returns the statement that writes a register, with its index, if only one does.
    pub fn only_definition(&self, register: RegisterId) -> Option<(usize, &Statement)> {
        match *self.definitions(register) {
            [index] => Some((index, &self.statements[index])),
            _ => None,
        }
    }

    /// Returns the index of the parameter whose first bytes a statement loads.
    pub fn loaded_parameter(&self, statement: &Statement) -> Option<usize> {
        let [Operand::Address(base, 0)] = statement.sources() else { return None };
        let Operand::Variable(_, index) = **base else { return None };
        (index < self.parameter_count).then_some(index)
    }

    pub fn block_of(&self, statement: usize) -> usize {
        self.blocks.partition_point(|block| block.statements.start <= statement).saturating_sub(1)
    }

    pub fn starts_block(&self, statement: usize) -> bool {
        self.blocks[self.block_of(statement)].statements.start == statement
    }

    /// Returns the statements of this function that can run directly after the one at `index`.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> + '_ {
        let statement = &self.statements[index];
        let next = (statement.is_guarded() || !statement.ends_block()).then_some(index + 1);
        statement.targets.iter().copied().chain(next).filter(|&at| at < self.statements.len())
    }

    /// Returns the statements that can run after `start`, going on past those that `passes` accepts.
    pub fn reachable_from(
        &self,
        start: usize,
        passes: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = usize> {
        let mut pending = Vec::from_iter(self.successors(start));
        let mut seen = FxHashSet::from_iter(pending.iter().copied());
        std::iter::from_fn(move || {
            let index = pending.pop()?;
            pending
                .extend(self.successors(index).filter(|next| passes(index) && seen.insert(*next)));
            Some(index)
        })
    }

    pub(super) fn find_blocks(&mut self) {
        let mut leaders = vec![0, self.statements.len()];
        for (index, statement) in self.statements.iter().enumerate() {
            leaders.extend(&statement.targets);
            leaders.extend(statement.ends_block().then_some(index + 1));
        }
        leaders.sort_unstable();
        leaders.dedup();
        let block = |pair: &[usize]| {
            let next = self.successors(pair[1] - 1);
            let successors = next.filter_map(|at| leaders.binary_search(&at).ok()).collect();
            Block { statements: pair[0]..pair[1], successors }
        };
        self.blocks = leaders.windows(2).map(block).collect();
    }

    /// Formats a statement as PTX text.
    pub fn text(&self, statement: &Statement) -> String {
        let guard = statement.guard.map(|guard| {
            let not = if guard.is_negated { "!" } else { "" };
            format!("@{not}{} ", self.registers[guard.register.0].name)
        });
        let brackets = |index| match statement.opcode() {
            Opcode::Call => ["(", ", ", ")"],
            Opcode::Setp | Opcode::Shfl | Opcode::Match | Opcode::Elect if index == 0 => {
                ["", "|", ""]
            }
            _ => ["{", ", ", "}"],
        };
        let operands = statement.operands.iter().enumerate();
        let operands = operands.map(|(index, operand)| self.operand_text(operand, brackets(index)));
        let operands = operands.collect::<Vec<_>>().join(", ");
        let text = format!("{}{} {operands}", guard.unwrap_or_default(), statement.mnemonic);
        text.trim_end().to_owned()
    }

    /// Formats an operand as PTX text. A list is taken for a vector.
    pub fn operand_as_text(&self, operand: &Operand) -> String {
        self.operand_text(operand, ["{", ", ", "}"])
    }

    fn operand_text(&self, operand: &Operand, marks: [&str; 3]) -> String {
        let text = |inner| self.operand_text(inner, marks);
        match operand {
            Operand::Register(register) => self.registers[register.0].name.clone(),
            Operand::Not(register) => format!("!{}", self.registers[register.0].name),
            Operand::Integer(value) => value.to_string(),
            Operand::Single(bits) => format!("0f{bits:08X}"),
            Operand::Double(bits) => format!("0d{bits:016X}"),
            Operand::Variable(name, _) | Operand::Name(name) => name.clone(),
            Operand::Sum(base, offset) => format!("{}+{offset}", text(base)),
            Operand::Address(base, 0) => format!("[{}]", text(base)),
            Operand::Address(base, offset) => format!("[{}+{offset}]", text(base)),
            Operand::List(items) => {
                let items: Vec<_> = items.iter().map(text).collect();
                [marks[0], &items.join(marks[1]), marks[2]].concat()
            }
        }
    }
}
