//! Which PTX registers point into a function's stack variables.

use super::UnassignedArguments;
use crate::ptx::{Body, Opcode, Operand, Statement};
use std::ops::Range;

/// The memory that an analysis follows.
pub(super) enum Region<'a> {
    /// The function's stack variables, which lie at these byte ranges.
    Depot { name: &'a str, size: u64, objects: Vec<Range<u64>>, received: &'a UnassignedArguments },
    /// What a pointer parameter points to.
    Pointee { parameter: &'a str, size: u64 },
}

impl Region<'_> {
    pub fn size(&self) -> u64 {
        match self {
            Self::Depot { size, .. } | Self::Pointee { size, .. } => *size,
        }
    }

    pub fn received(&self) -> &UnassignedArguments {
        if let Self::Depot { received, .. } = self { received } else { UnassignedArguments::NONE }
    }

    /// The variable at this offset, or the gap between two variables.
    fn object_at(&self, offset: u64) -> Range<u64> {
        let Self::Depot { objects, .. } = self else { return 0..self.size() };
        let bounds = objects.iter().flat_map(|object| [object.start, object.end]);
        let start = bounds.clone().filter(|&bound| bound <= offset).max();
        start.unwrap_or(0)..bounds.filter(|&bound| bound > offset).min().unwrap_or(self.size())
    }
}

/// What a pointer into a [`Region`] points to.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Target {
    /// The bytes that the pointer can reach.
    pub reach: Range<u64>,
    /// The byte that the pointer points to, if that is always the same.
    pub exact: Option<u64>,
    /// Whether the pointer is the start of the depot itself, which belongs to no one variable.
    is_base: bool,
}

impl Target {
    /// Returns the number of bytes from where the pointer points to the end of its reach.
    pub fn size_ahead(&self) -> u64 {
        self.reach.end.saturating_sub(self.exact.unwrap_or(self.reach.start))
    }

    /// Returns where in the region these bits, counted from the pointer, can lie.
    pub fn place(&self, bits: &Range<u64>) -> Range<u64> {
        match self.exact {
            Some(start) => start * 8 + bits.start..start * 8 + bits.end,
            None => self.reach.start * 8..self.reach.end * 8,
        }
    }

    fn merge(self, other: &Self) -> Self {
        Self {
            reach: self.reach.start.min(other.reach.start)..self.reach.end.max(other.reach.end),
            exact: self.exact.filter(|_| self.exact == other.exact),
            is_base: self.is_base && other.is_base,
        }
    }

    fn inexact(self) -> Self {
        Self { exact: None, is_base: false, ..self }
    }

    fn plus(self, amount: i64, region: &Region<'_>) -> Self {
        let exact = self.exact.and_then(|at| at.checked_add_signed(amount));
        let exact = exact.filter(|&at| at <= region.size());
        let object = exact.filter(|_| self.is_base).map(|at| region.object_at(at));
        Self { reach: object.unwrap_or(self.reach), exact, is_base: false }
    }
}

pub(super) struct Pointers<'a> {
    region: &'a Region<'a>,
    targets: Vec<Option<Target>>,
}

impl<'a> Pointers<'a> {
    pub fn new(body: &Body, region: &'a Region<'a>) -> Self {
        let mut pointers = Self { region, targets: vec![None; body.registers.len()] };
        // Only once all pointers are found can we tell which also take values from elsewhere.
        for settled in [false, true] {
            while pointers.spread(body, settled) {}
        }
        pointers
    }

    fn spread(&mut self, body: &Body, settled: bool) -> bool {
        let mut changed = false;
        for statement in &body.statements {
            let result = self.result(statement);
            for register in &statement.defines {
                let known = &mut self.targets[register.0];
                let merged = match (known.clone(), &result) {
                    (Some(old), Some(new)) => Some(old.merge(new)),
                    (Some(old), None) if settled => Some(old.inexact()),
                    (old, new) => old.or(new.clone()),
                };
                changed |= *known != merged;
                *known = merged;
            }
        }
        changed
    }

    fn result(&self, statement: &Statement) -> Option<Target> {
        let whole = |is_base| Target { reach: 0..self.region.size(), exact: Some(0), is_base };
        match (statement.opcode(), statement.sources(), self.region) {
            (Opcode::Ld, [Operand::Address(base, 0)], Region::Pointee { parameter, .. }) => {
                (base.name() == Some(parameter)).then(|| whole(false))
            }
            (Opcode::Mov, [Operand::Variable(found, _)], Region::Depot { name, .. }) => {
                (found == name).then(|| whole(true))
            }
            (Opcode::Ld | Opcode::Atom | Opcode::Setp, ..) => None,
            (Opcode::Mov | Opcode::Cvta | Opcode::Cvt, [source @ Operand::Register(_)], _) => {
                self.of(source)
            }
            // An `or` adds to an aligned address.
            (Opcode::Add | Opcode::Or, [source, Operand::Integer(amount)], _) => {
                Some(self.of(source)?.plus(*amount, self.region))
            }
            (_, sources, _) => {
                let targets = sources.iter().flat_map(Operand::items).filter_map(|s| self.of(s));
                targets.reduce(|all, next| all.merge(&next)).map(Target::inexact)
            }
        }
    }

    pub fn of(&self, operand: &Operand) -> Option<Target> {
        match operand {
            Operand::Register(register) => self.targets[register.0].clone(),
            Operand::Address(base, offset) => Some(self.of(base)?.plus(*offset, self.region)),
            _ => None,
        }
    }
}
