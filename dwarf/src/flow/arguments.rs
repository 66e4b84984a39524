//! Follows unassigned data into registers, and through a call's arguments into the called function.
//! A plain copy is only as assigned as its source.

use super::effects::overlap;
use super::{Assignment, Flow, StackFlow};
use crate::ptx::{Body, Opcode, Operand, RegisterId, Statement};
use std::collections::HashSet;
use std::ops::Range;

/// The bytes of a function's arguments that its caller may have copied from unassigned variables,
/// each with the argument's position.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct UnassignedArguments(Vec<(usize, Range<u64>)>);

impl UnassignedArguments {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether `load` fills its register number `element` from any of these bytes.
    pub(super) fn is_loaded_by(&self, body: &Body, load: &Statement, element: u64) -> bool {
        let [address @ Operand::Address(base, _)] = load.sources() else { return false };
        let Some(bytes) = element_bytes(load, address, element) else { return false };
        let is_named =
            |at: usize| body.parameters().get(at).is_some_and(|it| base.name() == Some(&it.name));
        self.0.iter().any(|(at, unassigned)| is_named(*at) && overlap(unassigned, &bytes))
    }
}

/// Returns the bytes of one element of a load or store, within the variable that it names.
fn element_bytes(statement: &Statement, address: &Operand, element: u64) -> Option<Range<u64>> {
    let (Operand::Address(_, offset), size) = (address, statement.element_size()?) else {
        return None;
    };
    let start = u64::try_from(*offset).ok()?.checked_add(element * size)?;
    Some(start..start.checked_add(size)?)
}

/// One call of a function, with what is known of its stack and its arguments.
pub(crate) struct Copies<'a> {
    pub flow: &'a Flow,
    pub stack: Option<&'a StackFlow>,
    pub received: &'a UnassignedArguments,
}

impl Copies<'_> {
    /// Returns whether a register may be a copy of an unassigned stack variable or argument.
    pub fn may_be_unassigned(&self, register: RegisterId) -> bool {
        let body = &self.flow.body;
        let (mut pending, mut seen) = (vec![register], HashSet::from([register]));
        while let Some(register) = pending.pop() {
            for &index in body.definitions(register) {
                let statement = &body.statements[index];
                if let Some((_, source)) = statement.copy() {
                    pending.extend(seen.insert(source).then_some(source));
                } else if statement.opcode() == Opcode::Ld {
                    let element = statement.defines.iter().position(|&found| found == register);
                    let element = element.unwrap_or(0) as u64;
                    let loads = |stack: &StackFlow| stack.loads_unassigned(body, index, element);
                    if self.received.is_loaded_by(body, statement, element)
                        || self.stack.is_some_and(loads)
                    {
                        return true;
                    }
                }
            }
        }
        false
    }

    /// Returns the unassigned bytes that the call at this statement passes on.
    pub fn passed_at(&self, call: usize) -> UnassignedArguments {
        let (body, mut passed) = (&self.flow.body, Vec::new());
        let arguments = body.statements[call].call().map_or(&[][..], |(_, arguments)| arguments);
        let earlier = (0..call).rev().take_while(|&index| body.statements[index].call().is_none());
        for index in earlier {
            let store = &body.statements[index];
            let [address @ Operand::Address(base, _), values] = &store.operands[..] else {
                continue;
            };
            let is_meant =
                |argument: &Operand| base.name().is_some() && argument.name() == base.name();
            let Some(position) = arguments.iter().position(is_meant) else { continue };
            let is_unassigned = |register| {
                self.flow.defined.at(body, register, index, false) != Assignment::Always
                    || self.may_be_unassigned(register)
            };
            for (element, value) in (0..).zip(values.items()) {
                let bytes = element_bytes(store, address, element);
                let bytes = bytes.filter(|_| value.register().is_some_and(is_unassigned));
                passed.extend(bytes.map(|bytes| (position, bytes)));
            }
        }
        UnassignedArguments(passed)
    }
}
