//! Works out which buffer or variable the value in each register points into.
//!
//! The analysis ignores the order of statements, which loses little, since compilers give nearly
//! every value a register of its own. Where it cannot tell, the kernel finds out as it runs.

use super::{ArgumentWord, Root, Window, is_private};
use crate::children::gets_buffer;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Body, Opcode, Operand, RegisterId, Space, Statement};

/// Where a value comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// No statement is known to write the register yet.
    Undefined,
    Constant,
    /// The value comes from no pointer. As an address, it is looked up in the table.
    Integer,
    Root(usize),
    /// The function's window with this index, in the window's own space or as a generic address.
    Window {
        index: usize,
        is_generic: bool,
    },
    /// The address of the kernel's arguments, at this offset if that is known.
    Arguments(Option<i64>),
    /// The value may be a pointer. A companion register holds its entry in the table, or 0.
    Dynamic,
    /// The value comes from several pointers, and so belongs to none of them.
    Mixed,
    /// The value comes from the driver, and points into its own memory.
    Driver,
}

use Origin::{Arguments, Constant, Driver, Dynamic, Integer, Mixed, Undefined};

impl Origin {
    fn is_number(self) -> bool {
        matches!(self, Constant | Integer)
    }

    /// Returns the origin of a value that is one of two.
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (a, b) if a == b => a,
            (Undefined, only) | (only, Undefined) => only,
            (Constant, only) | (only, Constant) => only,
            (Arguments(_), Arguments(_)) => Arguments(None),
            (Integer | Dynamic | Self::Root(_), Integer | Dynamic | Self::Root(_)) => Dynamic,
            _ => Mixed,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Undefined, _) | (_, Undefined) => Undefined,
            (Driver, _) | (_, Driver) => Driver,
            (Mixed, _) | (_, Mixed) => Mixed,
            (Arguments(_), _) | (_, Arguments(_)) => Arguments(None),
            (a, b) if a.is_number() && b.is_number() => Integer,
            (pointer, number) | (number, pointer) if number.is_number() => pointer,
            // What is added to a sure pointer is an offset.
            (pointer, Dynamic) | (Dynamic, pointer) => pointer,
            _ => Mixed,
        }
    }

    fn minus(self, other: Self) -> Self {
        match (self, other) {
            (Undefined, _) | (_, Undefined) => Undefined,
            (_, number) if number.is_number() => self.plus(number),
            (Self::Root(_) | Self::Window { .. }, _) if self == other => Integer,
            _ => Mixed,
        }
    }
}

/// The origins of one function's registers.
pub(crate) struct Origins {
    registers: Vec<Origin>,
    pub windows: Vec<Window>,
}

/// Returns whether a statement gives values from memory or from elsewhere, which may be pointers.
pub(crate) fn imports_values(statement: &Statement) -> bool {
    matches!(
        (statement.opcode(), statement.sources()),
        (Opcode::Ld | Opcode::Ldu | Opcode::Atom, _) | (Opcode::Mov, [Operand::List(_)])
    )
}

/// Returns the operands whose origins make up that of a statement's result.
pub(crate) fn pointer_operands(statement: &Statement) -> &[Operand] {
    match (statement.opcode(), statement.sources()) {
        _ if imports_values(statement) => &[],
        (Opcode::Mad, [_, _, addend @ ..]) => addend,
        (Opcode::Selp, sources) => sources.get(..2).unwrap_or_default(),
        (Opcode::Sub, sources) => sources.get(..1).unwrap_or_default(),
        (
            Opcode::Mov | Opcode::Cvta | Opcode::Cvt | Opcode::Add | Opcode::And | Opcode::Or,
            all,
        ) => all,
        _ => &[],
    }
}

pub(super) struct Solver<'a> {
    pub layout: &'a Layout,
    pub function: usize,
    pub body: &'a Body,
    pub roots: &'a mut Vec<Root>,
    pub arguments: &'a dyn Fn(u32) -> ArgumentWord,
}

fn index_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Origins {
    pub fn of_register(&self, register: RegisterId) -> Origin {
        self.registers[register.0]
    }
}

impl Solver<'_> {
    pub fn solve(&mut self) -> Origins {
        let registers = vec![Undefined; self.body.registers.len()];
        let (mut origins, body) = (Origins { registers, windows: Vec::new() }, self.body);
        // A register that is never written would hold back all that is computed from it.
        for register in
            (0..body.registers.len()).filter(|it| body.definitions(RegisterId(*it)).is_empty())
        {
            origins.registers[register] = Constant;
        }
        let stack_offsets =
            Vec::from_iter(body.statements.iter().filter_map(|it| body.stack_offset(it)));
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (index, statement) in body.statements.iter().enumerate() {
                let is_childs_buffer = index > 0 && gets_buffer(&body.statements[index - 1]);
                for (element, register) in statement.defines.iter().enumerate() {
                    let new = match body.stack_offset(statement) {
                        Some(offset) => {
                            self.stack_variable(&mut origins, statement, offset, &stack_offsets)
                        }
                        None if is_childs_buffer => Driver,
                        None => self.result(&mut origins, statement, element),
                    };
                    let joined = origins.registers[register.0].either(new);
                    has_changed |=
                        std::mem::replace(&mut origins.registers[register.0], joined) != joined;
                }
            }
        }
        origins
    }

    /// Returns the origin of the stack variable at an offset, which reaches up to the next one.
    fn stack_variable(
        &mut self,
        origins: &mut Origins,
        statement: &Statement,
        offset: u32,
        all: &[u32],
    ) -> Origin {
        let stack = self.operand(origins, &statement.sources()[0]);
        let Origin::Window { index, is_generic } = stack else { return stack.plus(Constant) };
        let (depot, offset) = (origins.windows[index].clone(), u64::from(offset));
        let next = all.iter().map(|next| u64::from(*next)).filter(|next| *next > offset).min();
        let size = next.or(depot.size).map(|end| end.saturating_sub(offset));
        Origin::Window {
            index: index_of(&mut origins.windows, Window { offset, size, ..depot }),
            is_generic,
        }
    }

    pub fn operand(&mut self, origins: &mut Origins, operand: &Operand) -> Origin {
        let (module, is_kernel) = (self.layout.module(), self.function == self.layout.kernel());
        let variable = match operand {
            Operand::Register(register) => return origins.registers[register.0],
            Operand::Sum(base, offset) | Operand::Address(base, offset) => {
                return match self.operand(origins, base) {
                    Arguments(start) => Arguments(start.map(|start| start.wrapping_add(*offset))),
                    other => other,
                };
            }
            Operand::Variable(_, index) if is_kernel && *index < self.body.parameters().len() => {
                let addresses = self.layout.parameters();
                return Arguments(Some((addresses[*index] - addresses[0]) as i64));
            }
            Operand::Variable(_, index) => &self.body.variables[*index],
            Operand::Name(name) if name.starts_with("%envreg") => return Driver,
            Operand::Name(name) if name.starts_with('%') => return Integer,
            Operand::Name(name) => match module.variables.iter().rfind(|it| it.name == *name) {
                Some(variable) => variable,
                None => return Integer,
            },
            Operand::List(_) => return Integer,
            _ => return Constant,
        };
        match variable.space {
            Space::Global if !is_private(variable) => {
                Origin::Root(index_of(self.roots, Root::Variable(variable.name.clone())))
            }
            Space::Parameter | Space::Generic => Mixed,
            space => {
                let size = Some(variable.size).filter(|size| *size > 0);
                let window = Window { space, symbol: variable.name.clone(), offset: 0, size };
                Origin::Window {
                    index: index_of(&mut origins.windows, window),
                    is_generic: space == Space::Global,
                }
            }
        }
    }

    /// Returns the offset among the arguments of an element that a load gives, if it is from there.
    pub fn argument_offset(
        &mut self,
        origins: &mut Origins,
        statement: &Statement,
        element: usize,
    ) -> Option<u32> {
        let address = statement.addresses().next().filter(|_| statement.opcode() == Opcode::Ld)?;
        let Arguments(start) = self.operand(origins, address) else { return None };
        u32::try_from(start?).ok()?.checked_add(8 * element as u32)
    }

    fn result(&mut self, origins: &mut Origins, statement: &Statement, element: usize) -> Origin {
        let ty = self.body.registers[statement.defines[element].0].ty;
        let is_wide = ty.width() == 64 && ty.format().is_none();
        let sources =
            Vec::from_iter(statement.sources().iter().map(|it| self.operand(origins, it)));
        let leaves =
            statement.sources().iter().flat_map(Operand::leaves).filter_map(Operand::register);
        let is_from_driver =
            sources.contains(&Driver) || { leaves }.any(|it| origins.registers[it.0] == Driver);
        if imports_values(statement) {
            return match statement.opcode() {
                Opcode::Mov if is_from_driver => Driver,
                _ if !is_wide || statement.element_size() != Some(8) => Integer,
                _ if sources.contains(&Undefined) => Undefined,
                _ => match self
                    .argument_offset(origins, statement, element)
                    .map(|at| (at, (self.arguments)(at)))
                {
                    Some((at, ArgumentWord::Pointer)) => {
                        Origin::Root(index_of(self.roots, Root::Argument(at)))
                    }
                    Some((_, ArgumentWord::Number)) => Integer,
                    _ => Dynamic,
                },
            };
        }
        let origin = match (statement.opcode(), statement.sources(), &sources[..]) {
            _ if statement.defines.len() > 1 || ty.format().is_some() => Integer,
            (Opcode::Add, [_, Operand::Integer(offset)], [Arguments(Some(start)), _]) => {
                Arguments(Some(start.wrapping_add(*offset)))
            }
            (Opcode::Cvta, _, [Origin::Window { index, .. }]) => {
                let is_generic = !statement.has("to") || statement.space() == Space::Global;
                Origin::Window { index: *index, is_generic }
            }
            (Opcode::Cvta, _, [origin @ Arguments(_)]) => *origin,
            (Opcode::Cvta, ..) if statement.space() != Space::Global => Mixed,
            (Opcode::Mov | Opcode::Cvta, _, [origin]) => *origin,
            (Opcode::Cvt, _, [origin @ (Origin::Window { .. } | Mixed | Undefined)]) => *origin,
            (Opcode::Add, _, [a, b]) => a.plus(*b),
            (Opcode::Mad, _, [_, _, addend]) => addend.plus(Integer),
            (Opcode::Sub, _, [a, b]) => a.minus(*b),
            (Opcode::Neg | Opcode::Not, _, [origin]) => Constant.minus(*origin),
            (Opcode::Selp, _, [a, b, _]) => a.either(*b),
            // An address is rounded down, or has small bits put into it.
            (Opcode::And, [_, Operand::Integer(mask)], [origin, _])
                if (*mask as i32) < 0 && *mask as i32 >> 12 == -1 && (*mask < 0 || !is_wide) =>
            {
                origin.plus(Constant)
            }
            (Opcode::Or, [_, Operand::Integer(0..4096)], [origin, _]) => origin.plus(Constant),
            (Opcode::And, [_, Operand::Integer(0..=0xffff)], _) => Integer,
            (Opcode::And | Opcode::Or | Opcode::Xor | Opcode::Min | Opcode::Max, _, [a, b]) => {
                match a.plus(*b) {
                    Dynamic if statement.opcode() != Opcode::Xor => Integer,
                    plain @ (Undefined | Integer | Driver) => plain,
                    _ => Mixed,
                }
            }
            _ if is_from_driver => Driver,
            _ => Integer,
        };
        match origin {
            Origin::Root(_) | Dynamic | Origin::Window { is_generic: true, .. } if !is_wide => {
                Mixed
            }
            other => other,
        }
    }
}
