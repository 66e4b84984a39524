//! Follows an atomic's operand and result through the functions that only wrap it.
//!
//! A -G build calls a function for each `atomicExch`. Whether that stores a constant, and whether
//! the program looks at its result, can then be told only from the calls around it.

use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Body, Opcode, Operand, RegisterId, Space, Statement};

/// How many calls, and how many copies within each, a value is followed through.
const REACH: usize = 6;

/// What the caller of a function gives it, and does with its result. The default knows nothing.
#[derive(Default)]
pub(super) struct Caller {
    ignores_result: bool,
    /// For each parameter, whether its argument is a constant.
    has_constant: Vec<bool>,
}

fn is_parameter_access(statement: &Statement, opcode: Opcode) -> bool {
    statement.opcode() == opcode && statement.space() == Space::Parameter
}

/// Returns the variable that a load or a store names as its address.
fn accessed_variable(statement: &Statement) -> Option<&Operand> {
    match statement.addresses().next()? {
        Operand::Address(base, _) => Some(base),
        _ => None,
    }
}

impl Caller {
    /// Describes the first of a chain of calls, which is given by addresses, innermost first.
    pub fn of(layout: &Layout, calls: &[u64]) -> Self {
        let describe = |outer: Self, address: &u64| outer.at(layout, *address).unwrap_or_default();
        calls.iter().take(REACH).rev().fold(Self::default(), describe)
    }

    /// Describes the call at an address, in a function that this caller has called.
    fn at(&self, layout: &Layout, address: u64) -> Option<Self> {
        let (function, index) = layout.statement_at(address)?;
        let body = layout.body(function)?;
        let (before, [call, after @ ..]) = body.statements.split_at(index) else { return None };
        let is_constant = |argument: &Operand| {
            let is_given = |it: &&Statement| {
                is_parameter_access(it, Opcode::St) && accessed_variable(it) == Some(argument)
            };
            let value = before.iter().rfind(is_given).and_then(|store| store.sources().last());
            value.is_some_and(|value| self.is_constant(body, value))
        };
        let loads = after.iter().take_while(|it| is_parameter_access(it, Opcode::Ld));
        let results = Vec::from_iter(loads.flat_map(|load| &load.defines));
        Some(Self {
            ignores_result: !results.is_empty()
                && !results.iter().any(|result| self.is_used(body, **result)),
            has_constant: call.call()?.1.iter().map(is_constant).collect(),
        })
    }

    /// Returns whether an operand is a constant, or a copy of one.
    pub fn is_constant(&self, body: &Body, operand: &Operand) -> bool {
        let definition = |operand: &Operand| Some(body.only_definition(operand.register()?)?.1);
        let copied =
            |statement: &Statement| statement.copy().map(|(_, from)| Operand::Register(from));
        let chain =
            std::iter::successors(definition(operand), |statement| definition(&copied(statement)?));
        let is_literal = |origin: &Statement| match body.loaded_parameter(origin) {
            Some(parameter) => self.has_constant.get(parameter) == Some(&true),
            None => {
                origin.opcode() == Opcode::Mov && matches!(origin.sources(), [Operand::Integer(_)])
            }
        };
        operand.register().is_none() || chain.take(REACH).any(is_literal)
    }

    /// Returns whether a register is read, other than to be returned to a caller that ignores it.
    pub fn is_used(&self, body: &Body, register: RegisterId) -> bool {
        let is_result =
            |variable: &Operand| variable.name().is_some_and(|it| it.starts_with("func_retval"));
        let is_ignored = |reader: &Statement| {
            self.ignores_result
                && is_parameter_access(reader, Opcode::St)
                && accessed_variable(reader).is_some_and(is_result)
        };
        body.statements.iter().any(|reader| reader.reads(register) && !is_ignored(reader))
    }
}
