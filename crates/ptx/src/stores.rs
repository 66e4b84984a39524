//! Finds which pointers a kernel may store through, on any path.

use crate::Layout;
use crate::syntax::{Body, Opcode, Operand, Space, Statement, Type};
use std::collections::BTreeSet;

/// Where a pointer can come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PointerOrigin {
    /// The eight bytes at this address among the kernel's arguments.
    Argument(u64),
    /// The variable at this address.
    Variable(u64),
    /// This address among the kernel's arguments, and not what is stored there.
    AmongArguments(u64),
    /// Shared or local memory.
    Private,
    /// A load or a call's result, which the analysis does not follow.
    Unknown,
}

impl PointerOrigin {
    /// Returns the origin of a pointer that lies an unknown distance from one of this origin.
    fn vague(self) -> Self {
        if matches!(self, Self::AmongArguments(_)) { Self::Private } else { self }
    }

    /// Returns the origin of the tensor whose map lies behind a pointer of this origin. A map starts
    /// with its tensor's address.
    fn of_tensor(self) -> Self {
        if let Self::AmongArguments(address) = self {
            Self::Argument(address)
        } else {
            Self::Unknown
        }
    }
}

/// The pointers that a kernel may store through.
#[derive(Debug, Default)]
pub struct StoreTargets {
    pub through: BTreeSet<PointerOrigin>,
    /// Pointers that are stored or passed on, and may come back as [`PointerOrigin::Unknown`].
    pub escaped: BTreeSet<PointerOrigin>,
}

type Origins = BTreeSet<PointerOrigin>;

struct Analysis<'a> {
    layout: &'a Layout,
    index: usize,
    registers: Vec<Origins>,
}

impl Analysis<'_> {
    fn variable(&self, operand: &Operand) -> Option<(Space, u64)> {
        let owner = matches!(operand, Operand::Variable(..)).then_some(self.index);
        self.layout.variable(owner, operand.name()?)
    }

    fn origins(&self, operand: &Operand) -> Origins {
        let of = |leaf: &Operand| match (leaf, self.variable(leaf)) {
            (Operand::Register(register), _) => self.registers[register.0].clone(),
            (_, Some((Space::Global | Space::Constant, address))) => {
                [PointerOrigin::Variable(address)].into()
            }
            (_, Some((Space::Parameter, address))) => {
                [PointerOrigin::AmongArguments(address)].into()
            }
            (Operand::Variable(..), _) | (_, Some(_)) => [PointerOrigin::Private].into(),
            _ => Origins::new(),
        };
        operand.leaves().into_iter().flat_map(of).collect()
    }

    fn result(&self, statement: &Statement, element: usize) -> Origins {
        use Opcode::{Add, And, Cvta, Max, Min, Mov, Or, Selp, Sub};
        match (statement.opcode(), statement.sources()) {
            (Opcode::Ld, [Operand::Address(base, offset)])
                if let Some((Space::Parameter, start)) = self.variable(base) =>
            {
                let address = start.wrapping_add_signed(*offset) + 8 * element as u64;
                [PointerOrigin::Argument(address)].into()
            }
            (Opcode::Cvta, _) if matches!(statement.space(), Space::Shared | Space::Local) => {
                [PointerOrigin::Private].into()
            }
            (Opcode::Mov, [Operand::List(_)]) | (Opcode::Ld | Opcode::Ldu | Opcode::Atom, _) => {
                [PointerOrigin::Unknown].into()
            }
            (Add, [base, Operand::Integer(offset)]) => {
                let shifted = |origin| match origin {
                    PointerOrigin::AmongArguments(address) => {
                        match address.wrapping_add_signed(*offset) {
                            // A loop could otherwise add its offset for ever.
                            address if self.layout.is_argument(address) && offset % 64 == 0 => {
                                PointerOrigin::AmongArguments(address)
                            }
                            _ => PointerOrigin::Private,
                        }
                    }
                    other => other,
                };
                self.origins(base).into_iter().map(shifted).collect()
            }
            (Mov | Cvta, [source]) => self.origins(source),
            (Mov | Cvta | Add | Sub | Selp | And | Or | Min | Max, sources) => sources
                .iter()
                .flat_map(|source| self.origins(source))
                .map(PointerOrigin::vague)
                .collect(),
            (Opcode::Mad, [_, _, addend]) => {
                self.origins(addend).into_iter().map(PointerOrigin::vague).collect()
            }
            _ => Origins::new(),
        }
    }

    fn solve(&mut self, body: &Body) {
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for statement in &body.statements {
                for (element, register) in statement.defines.iter().enumerate() {
                    if body.registers[register.0].ty.width() == Type::B64.width() {
                        for origin in self.result(statement, element) {
                            has_grown |= self.registers[register.0].insert(origin);
                        }
                    }
                }
            }
        }
    }
}

impl Layout {
    fn solved(&self, index: usize) -> Option<(Analysis<'_>, &Body)> {
        let body = self.body(index)?;
        let mut function =
            Analysis { layout: self, index, registers: vec![Origins::new(); body.registers.len()] };
        function.solve(body);
        Some((function, body))
    }

    /// Returns the origins of the global addresses that the statement at `address` uses.
    pub fn address_origins(&self, address: u64) -> BTreeSet<PointerOrigin> {
        let find = || {
            let (function, index) = self.statement_at(address)?;
            let (function, body) = self.solved(function)?;
            let origins =
                body.statements.get(index)?.addresses().flat_map(|it| function.origins(it));
            Some(
                origins
                    .map(PointerOrigin::vague)
                    .filter(|origin| *origin != PointerOrigin::Private)
                    .collect(),
            )
        };
        find().unwrap_or_default()
    }

    /// Returns each statement of a function that has a memory operand, with that operand's origins.
    pub fn memory_accesses(&self, function: usize) -> Vec<(&Statement, BTreeSet<PointerOrigin>)> {
        let Some((function, body)) = self.solved(function) else { return Vec::new() };
        let origins = |statement: &Statement| {
            Some(
                function
                    .origins(statement.addresses().next()?)
                    .into_iter()
                    .map(PointerOrigin::vague)
                    .collect(),
            )
        };
        body.statements.iter().filter_map(|it| Some((it, origins(it)?))).collect()
    }

    pub fn stores(&self) -> StoreTargets {
        let mut stores = StoreTargets::default();
        for &index in self.reached_functions() {
            let Some((function, body)) = self.solved(index) else { continue };
            for statement in &body.statements {
                // Arguments that are read through their address can hold any of the pointers.
                if let (Opcode::Mov, [source]) = (statement.opcode(), statement.sources())
                    && let Some((Space::Parameter, start)) = function.variable(source)
                    && let Operand::Variable(_, number) = source
                {
                    let words = start..start + body.variables[*number].size;
                    stores.escaped.extend(words.step_by(8).map(PointerOrigin::Argument));
                }
                let Some((address, space)) = statement.destination() else { continue };
                let values = statement.sources().iter().filter(|source| *source != address);
                stores.escaped.extend(values.flat_map(|value| function.origins(value)));
                if matches!(space, Space::Global | Space::Generic) {
                    let origins = function.origins(address);
                    stores.through.extend(origins.is_empty().then_some(PointerOrigin::Unknown));
                    let target = if statement.has("tensor") {
                        PointerOrigin::of_tensor
                    } else {
                        PointerOrigin::vague
                    };
                    stores.through.extend(origins.into_iter().map(target));
                }
            }
        }
        stores
    }
}
