//! What each PTX statement does to the stack variables, in bits.

use super::copies::{Copied, Pointee, copies, load_of};
use super::pointers::{Pointers, Region, Target};
use super::stack::StackFlow;
use super::{Assignment, UnassignedArguments};
use crate::Space;
use crate::ptx::{Body, Opcode, Operand, PtxIndex, RegisterId, Statement};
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
    /// The bits of `to` fall into doubt, unless all of `from` is assigned.
    MayCopy(Copied),
    /// A pointer to these bits goes where we cannot follow it.
    Escape(Range<u64>),
    /// A store or call that may use any pointer that has escaped.
    MayWriteEscaped,
}

impl Effect {
    /// Returns the bits whose state the effect can change, unless that depends on what has escaped.
    pub fn target(&self) -> Option<&Range<u64>> {
        match self {
            Self::Write(to) | Self::MayWrite(to) | Self::Escape(to) => Some(to),
            Self::Copy { to, .. } | Self::MayCopy(Copied { to, .. }) => Some(to),
            Self::MayWriteEscaped => None,
        }
    }
}

pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

pub(super) fn bits(bytes: &Range<u64>) -> Range<u64> {
    bytes.start * 8..bytes.end * 8
}

/// A cache of what called functions write through their pointer parameters. Without it, every
/// object would be in doubt after its constructor.
pub(super) struct Callees<'a> {
    index: Option<&'a PtxIndex>,
    depth: u32,
    written: HashMap<(String, usize, u64), Vec<Range<u64>>>,
    copied: HashMap<(String, [Pointee; 2]), Vec<Copied>>,
    unsure_results: HashMap<String, Vec<Range<u64>>>,
}

impl<'a> Callees<'a> {
    pub fn new(index: Option<&'a PtxIndex>) -> Self {
        let (written, copied, unsure_results) = Default::default();
        Self { index, depth: 0, written, copied, unsure_results }
    }

    fn copied(&mut self, function: &str, pointees: [Pointee; 2]) -> &[Copied] {
        let find = || copies(self.index?, function, pointees, MAX_CALL_DEPTH);
        let known = self.copied.entry((function.to_owned(), pointees));
        known.or_insert_with(|| find().unwrap_or_default())
    }

    /// Returns the bytes of a function's result that may come from unassigned stack variables.
    fn unsure_result(&mut self, function: &str) -> Vec<Range<u64>> {
        if !self.unsure_results.contains_key(function) && self.depth < MAX_CALL_DEPTH {
            self.depth += 1;
            let unsure = self.analyse_result(function).unwrap_or_default();
            self.depth -= 1;
            self.unsure_results.insert(function.to_owned(), unsure);
        }
        self.unsure_results.get(function).cloned().unwrap_or_default()
    }

    fn analyse_result(&mut self, function: &str) -> Option<Vec<Range<u64>>> {
        let body = self.index?.body(function, None)?;
        let (name, size) = body.depot().map(|depot| (&depot.name, &depot.size))?;
        // The bounds of the callee's variables are unknown, so each address that it takes starts
        // one.
        let starts = body.statements.iter().filter_map(|statement| match statement.sources() {
            [base, Operand::Integer(start)] if base.register() == body.register("%SP") => {
                u64::try_from(*start).ok().map(|start| start..*size)
            }
            _ => None,
        });
        let (objects, received) = (starts.collect(), UnassignedArguments::NONE);
        let region = Region::Depot { name, size: *size, objects, received };
        let (flow, pointers) =
            (StackFlow::solve(&body, &region, Vec::new(), self), Pointers::new(&body, &region));
        let mut unsure = Vec::new();
        for (index, statement) in body.statements.iter().enumerate() {
            let [Operand::Address(place, start), values] = statement.operands.as_slice() else {
                continue;
            };
            let is_result = place.name().is_some_and(|name| name.starts_with("func_retval"));
            let Some(size) = statement.element_size().filter(|_| is_result) else { continue };
            for (element, value) in (0..).zip(values.items()) {
                let state = load_of(&body, value).and_then(|(load, loaded)| {
                    let from = pointers.of(load.sources().first()?)?;
                    let from = from.place(&bits(&(loaded * size..(loaded + 1) * size)));
                    flow.assignment_before(&body, index, &from)
                });
                if state.is_some_and(|state| state != Assignment::Always) {
                    let at = u64::try_from(*start).ok()?.checked_add(element * size)?;
                    unsure.push(at..at.checked_add(size)?);
                }
            }
        }
        Some(unsure)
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
        let region = Region::Pointee { parameter: &body.parameters().get(argument)?.name, size };
        Some(StackFlow::solve(&body, &region, Vec::new(), self).written_on_return(&body))
    }
}

pub(super) fn effects(
    body: &Body,
    region: &Region<'_>,
    callees: &mut Callees<'_>,
) -> Vec<Vec<Effect>> {
    let (pointers, received) = (Pointers::new(body, region), region.received());
    let (arguments, callee, results) = Default::default();
    let mut finder = Finder { body, pointers, received, arguments, callee, results };
    body.statements.iter().map(|statement| finder.effects(statement, callees)).collect()
}

struct Finder<'a> {
    body: &'a Body,
    pointers: Pointers<'a>,
    received: &'a UnassignedArguments,
    /// The pointers among the arguments of the next call.
    arguments: HashMap<&'a str, Target>,
    /// The function that was called last.
    callee: Option<&'a str>,
    /// For a register that holds part of a call's result: the function, and the bytes.
    results: HashMap<RegisterId, (&'a str, Range<u64>)>,
}

impl<'a> Finder<'a> {
    fn effects(&mut self, statement: &'a Statement, callees: &mut Callees<'_>) -> Vec<Effect> {
        if let Some((callee, arguments)) = statement.call() {
            self.callee = callee;
            return self.call(callee.filter(|_| !statement.is_guarded()), arguments, callees);
        }
        self.note_result(statement);
        let address = statement.addresses().next();
        let Some(address) = address.filter(|_| statement.opcode() != Opcode::Ld) else {
            return Vec::new();
        };
        let values =
            statement.sources().iter().filter(|it| !it.is_address()).flat_map(Operand::items);
        let stored: Vec<_> = values.clone().filter_map(|value| self.pointers.of(value)).collect();
        let mut effects: Vec<_> = stored.iter().map(|to| Effect::Escape(bits(&to.reach))).collect();
        if statement.space() == Space::Parameter {
            if let (Operand::Address(name, 0), [target]) = (address, stored.as_slice())
                && let Some(name) = name.name()
            {
                self.arguments.insert(name, target.clone());
            }
            return effects;
        }
        let is_plain_store = statement.opcode() == Opcode::St && !statement.is_guarded();
        match (self.pointers.of(address), statement.element_size()) {
            (Some(Target { exact: Some(start), .. }), Some(size)) if is_plain_store => {
                for (index, value) in (0..).zip(values) {
                    let at = start + index * size;
                    effects.extend(self.store(bits(&(at..at + size)), value, callees));
                }
            }
            (Some(target), _) => effects.push(Effect::MayWrite(bits(&target.reach))),
            _ if matches!(statement.space(), Space::Global | Space::Shared) => {}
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
        let target = |argument: &Operand| self.arguments.get(argument.name()?);
        let pointers = arguments.iter().map(target).enumerate();
        let pointers: Vec<_> = pointers.filter_map(|(at, target)| Some((at, target?))).collect();
        for &(position, to) in pointers.iter().filter(|(_, to)| to.exact.is_some()) {
            let Some(callee) = callee else { break };
            let written = callees.always_written(callee, position, to.size_ahead());
            effects.extend(written.iter().map(|part| Effect::Write(to.place(part))));
            for &(other, from) in pointers.iter().filter(|(other, _)| *other != position) {
                let pointees = [(position, to.size_ahead()), (other, from.size_ahead())];
                let copied = callees.copied(callee, pointees).iter();
                effects.extend(copied.map(|copied| Effect::MayCopy(copied.placed(to, from))));
            }
        }
        self.arguments.clear();
        effects
    }

    fn note_result(&mut self, statement: &Statement) -> Option<()> {
        let [Operand::Address(place, start)] = statement.sources() else { return None };
        let callee =
            self.callee.filter(|_| place.name().is_some_and(|n| n.starts_with("retval")))?;
        let (mut at, size) = (u64::try_from(*start).ok()?, statement.element_size()?);
        for &register in &statement.defines {
            self.results.insert(register, (callee, at..at + size));
            at += size;
        }
        Some(())
    }

    fn store(&self, to: Range<u64>, value: &Operand, callees: &mut Callees<'_>) -> Vec<Effect> {
        let result = value.register().and_then(|register| self.results.get(&register));
        let is_unsure_result = result.is_some_and(|(callee, bytes)| {
            callees.unsure_result(callee).iter().any(|unsure| overlap(unsure, bytes))
        });
        let is_received = |(load, element)| self.received.is_loaded_by(self.body, load, element);
        if is_unsure_result || load_of(self.body, value).is_some_and(is_received) {
            return vec![Effect::MayWrite(to)];
        }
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

    /// If a value was loaded from the stack, returns its first bit and a mask of the bits that
    /// survive.
    fn loaded_bits(&self, value: &Operand, depth: u32) -> Option<(u64, u64)> {
        let register = value.register().filter(|_| depth < MAX_MERGE_DEPTH)?;
        let (_, statement) = self.body.only_definition(register)?;
        let masked = |source| self.loaded_bits(source, depth + 1).filter(|(_, m)| *m != u64::MAX);
        match (statement.opcode(), statement.sources()) {
            (Opcode::Ld, [address]) => {
                let element = statement.defines.iter().position(|&found| found == register)? as u64;
                let start =
                    self.pointers.of(address)?.exact? + element * statement.element_size()?;
                Some((start * 8, u64::MAX))
            }
            (Opcode::And, [source, Operand::Integer(mask)]) => {
                self.loaded_bits(source, depth + 1).map(|(from, kept)| (from, kept & *mask as u64))
            }
            (Opcode::Or, [left, right]) => masked(left).or_else(|| masked(right)),
            _ => None,
        }
    }
}
