//! A function's code, with its basic blocks.

use super::{Operand, Space, Statement, Type, Variable, Virtual};
use std::collections::HashMap;
use std::ops::Range;

#[derive(Debug)]
#[non_exhaustive]
pub struct Block {
    pub statements: Range<usize>,
    pub successors: Vec<usize>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Register {
    pub name: String,
    pub ty: Type,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Label {
    pub name: String,
    /// The one that follows it. After the last, that is their number.
    pub statement: usize,
}

/// A place in a source file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// A `.loc`: where the code comes from, from a statement on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Loc {
    pub statement: usize,
    pub position: Position,
    /// For inlined code: the label of its function's name, and the call.
    pub inlined: Option<(String, Position)>,
}

/// Block 0 is the entry. There is at least one statement.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Body {
    pub statements: Vec<Statement>,
    pub blocks: Vec<Block>,
    /// Those that are used, by [`Virtual`].
    pub registers: Vec<Register>,
    /// The parameters, then the results, then what it declares.
    pub variables: Vec<Variable>,
    pub labels: Vec<Label>,
    pub locs: Vec<Loc>,
    pub(super) parameter_count: usize,
    /// Of several registers with one name, the first.
    pub(super) by_name: HashMap<String, Virtual>,
    /// For each register, the statements that write it.
    pub(super) definitions: Vec<Vec<usize>>,
}

impl Body {
    pub fn register(&self, name: &str) -> Option<Virtual> {
        self.by_name.get(name).copied()
    }

    pub fn parameters(&self) -> &[Variable] {
        &self.variables[..self.parameter_count]
    }

    /// The array that holds its stack variables.
    pub fn depot(&self) -> Option<&Variable> {
        self.depot_index().map(|index| &self.variables[index])
    }

    pub(crate) fn depot_index(&self) -> Option<usize> {
        self.variables
            .iter()
            .position(|v| v.space == Space::Local && v.name.starts_with("__local_depot"))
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

    /// Where a thread can be next in this function.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> + '_ {
        let statement = &self.statements[index];
        let next = (statement.is_guarded() || !statement.ends_block()).then_some(index + 1);
        statement.targets.iter().copied().chain(next).filter(|&at| at < self.statements.len())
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

    /// A statement as PTX spells it.
    pub fn text(&self, statement: &Statement) -> String {
        let guard = statement.guard.map(|guard| {
            let not = if guard.is_negated { "!" } else { "" };
            format!("@{not}{} ", self.registers[guard.register.0].name)
        });
        let operands = statement.operands.iter().enumerate().map(|(index, operand)| {
            let with_predicate = ["setp", "shfl", "match", "elect"];
            self.operand_text(
                operand,
                match statement.operation() {
                    "call" => ["(", ", ", ")"],
                    name if index == 0 && with_predicate.contains(&name) => ["", "|", ""],
                    _ => ["{", ", ", "}"],
                },
            )
        });
        let operands = operands.collect::<Vec<_>>().join(", ");
        format!("{}{} {operands}", guard.unwrap_or_default(), statement.opcode)
            .trim_end()
            .to_owned()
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
