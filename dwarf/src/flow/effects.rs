//! What each PTX statement does to the stack variables, in bits.

use super::pointers::{Pointers, Region, Target};
use super::stack::StackFlow;
use crate::ptx::{Body, Operand, PtxIndex, Statement};
use std::collections::HashMap;
use std::ops::Range;

/// How many calls deep we follow a pointer to see what is written through it.
const MAX_CALL_DEPTH: u32 = 4;
/// How many statements back we look for the load that a stored value came from.
const MAX_MERGE_DEPTH: u32 = 4;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Effect {
    Write(Range<u64>),
    MayWrite(Range<u64>),
    /// These bits become as assigned as those from `from` on.
    Copy {
        to: Range<u64>,
        from: u64,
    },
    /// A pointer to these bits goes where we cannot follow it.
    Escape(Range<u64>),
    /// A store or call that may use any pointer that has escaped.
    MayWriteEscaped,
}

pub(super) fn bits(bytes: &Range<u64>) -> Range<u64> {
    bytes.start * 8..bytes.end * 8
}

/// What functions always write through their pointer parameters. Without this, every object
/// would be in doubt after its constructor.
pub(super) struct Callees<'a> {
    index: Option<&'a PtxIndex>,
    depth: u32,
    written: HashMap<(String, usize, u64), Vec<Range<u64>>>,
}

impl<'a> Callees<'a> {
    pub fn new(index: Option<&'a PtxIndex>) -> Self {
        Self { index, depth: 0, written: HashMap::new() }
    }

    fn always_written(&mut self, function: &str, argument: usize, size: u64) -> Vec<Range<u64>> {
        let key = (function.to_owned(), argument, size);
        if !self.written.contains_key(&key) && self.depth < MAX_CALL_DEPTH {
            self.depth += 1;
            let written = self.analyse(function, argument, size).unwrap_or_default();
            self.depth -= 1;
            self.written.insert(key.clone(), written);
        }
        self.written.get(&key).cloned().unwrap_or_default()
    }

    fn analyse(&mut self, function: &str, argument: usize, size: u64) -> Option<Vec<Range<u64>>> {
        let body = self.index?.body(function, None)?;
        let region = Region::Pointee { parameter: body.parameters.get(argument)?, size };
        Some(StackFlow::solve(&body, &region, Vec::new(), self).written_on_return(&body))
    }
}

pub(super) fn effects(
    body: &Body,
    region: &Region<'_>,
    callees: &mut Callees<'_>,
) -> Vec<Vec<Effect>> {
    let mut finder =
        Finder { body, pointers: Pointers::new(body, region), arguments: HashMap::new() };
    body.statements.iter().map(|statement| finder.effects(statement, callees)).collect()
}

struct Finder<'a> {
    body: &'a Body,
    pointers: Pointers<'a>,
    /// The pointers among the arguments of the next call.
    arguments: HashMap<&'a str, Target>,
}

impl<'a> Finder<'a> {
    fn effects(&mut self, statement: &'a Statement, callees: &mut Callees<'_>) -> Vec<Effect> {
        if let Some((callee, arguments)) = statement.call() {
            return self.call(callee.filter(|_| !statement.guarded), arguments, callees);
        }
        let is_address = |operand: &&Operand| matches!(operand, Operand::Address(..));
        let address = statement.operands.iter().find(is_address);
        let Some(address) = address.filter(|_| statement.operation() != "ld") else {
            return Vec::new();
        };
        let values = statement.sources().iter().filter(|o| !is_address(o)).flat_map(Operand::items);
        let stored: Vec<_> = values.clone().filter_map(|value| self.pointers.of(value)).collect();
        let mut effects: Vec<_> = stored.iter().map(|to| Effect::Escape(bits(&to.reach))).collect();
        if statement.has("param") {
            if let (Operand::Address(name, 0), [target]) = (address, stored.as_slice())
                && let Some(name) = name.name()
            {
                self.arguments.insert(name, target.clone());
            }
            return effects;
        }
        let is_plain_store = statement.operation() == "st" && !statement.guarded;
        match (self.pointers.of(address), statement.element_size()) {
            (Some(Target { exact: Some(start), .. }), Some(size)) if is_plain_store => {
                for (index, value) in (0..).zip(values) {
                    let at = start + index * size;
                    effects.extend(self.store(bits(&(at..at + size)), value));
                }
            }
            (Some(target), _) => effects.push(Effect::MayWrite(bits(&target.reach))),
            _ if statement.has("global") || statement.has("shared") => {}
            _ => effects.push(Effect::MayWriteEscaped),
        }
        effects
    }

    fn call(
        &mut self,
        callee: Option<&str>,
        arguments: &[Operand],
        callees: &mut Callees<'_>,
    ) -> Vec<Effect> {
        let mut effects = vec![Effect::MayWriteEscaped];
        for (position, argument) in arguments.iter().enumerate() {
            let target = argument.name().and_then(|name| self.arguments.get(name));
            if let (Some(callee), Some(Target { exact: Some(start), reach, .. })) = (callee, target)
            {
                let written =
                    callees.always_written(callee, position, reach.end.saturating_sub(*start));
                let placed = |part: &Range<u64>| start * 8 + part.start..start * 8 + part.end;
                effects.extend(written.iter().map(placed).map(Effect::Write));
            }
        }
        self.arguments.clear();
        effects
    }

    fn store(&self, to: Range<u64>, value: &Operand) -> Vec<Effect> {
        match self.loaded_bits(value, 0) {
            Some((from, u64::MAX)) => vec![Effect::Copy { to, from }],
            // A bit field is set by loading its word, masking, and storing the word again.
            Some((from, kept)) if from == to.start && to.end - to.start <= 64 => {
                let replaced = to.filter(|bit| kept >> (bit - from) & 1 == 0);
                replaced.map(|bit| Effect::Write(bit..bit + 1)).collect()
            }
            _ => vec![Effect::Write(to)],
        }
    }

    /// If a value was loaded from the stack: from which bit, and a mask of the bits that survive.
    fn loaded_bits(&self, value: &Operand, depth: u32) -> Option<(u64, u64)> {
        let register = value.register().filter(|_| depth < MAX_MERGE_DEPTH)?;
        let (_, statement) = self.body.only_definition(register)?;
        let masked = |source| self.loaded_bits(source, depth + 1).filter(|(_, m)| *m != u64::MAX);
        match (statement.operation(), statement.sources()) {
            ("ld", [address]) => {
                let element = statement.defines.iter().position(|&found| found == register)? as u64;
                let start =
                    self.pointers.of(address)?.exact? + element * statement.element_size()?;
                Some((start * 8, u64::MAX))
            }
            ("and", [source, Operand::Integer(mask)]) => {
                self.loaded_bits(source, depth + 1).map(|(from, kept)| (from, kept & *mask as u64))
            }
            ("or", [left, right]) => masked(left).or_else(|| masked(right)),
            _ => None,
        }
    }
}
