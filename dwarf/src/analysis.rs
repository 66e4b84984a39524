//! Runs the data-flow analyses of [`crate::flow`] on a function, each on first use.

use crate::Function;
use crate::flow::{
    Assignment, Copies, Flow, Held, Holder, StackFlow, UnassignedArguments, VariableFlow,
};
use crate::location::Location;
use crate::ptx::{Body, Positions};
use crate::scopes::{Locations, Variable};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use tracing::debug;

/// What the flow analysis knows of one variable at one instruction.
pub(crate) struct FlowState<'a> {
    pub flow: &'a Flow,
    pub bindings: &'a VariableFlow,
    pub held: Held,
}

impl Function {
    /// Returns whether some bits of the stack, counted from the canonical frame address, have been
    /// assigned. Returns `None` if they are no variable of this function, or the analysis cannot say.
    pub fn stack_assignment(
        &self,
        offset: u32,
        bits: &Range<i64>,
        received: &UnassignedArguments,
    ) -> Option<Assignment> {
        let (flow, stack) = (self.flow()?, self.stack(received)?);
        let state = || stack.at(&flow.body, flow.positions.at(offset)?).map(Arc::new);
        stack.assignment(&*self.caches.stack_states.get((offset, received.clone()), state)?, bits)
    }

    /// Returns which arguments the call at `offset` may pass unassigned, given those that this
    /// function itself `received` so.
    pub fn passed_at(&self, offset: u32, received: &UnassignedArguments) -> UnassignedArguments {
        let find = || {
            let (flow, stack) = (self.flow()?, self.stack(received));
            let call = flow.positions.at(offset)?.statements.start;
            Some(Copies { flow, stack: stack.as_deref(), received }.passed_at(call))
        };
        self.caches.passed.get((offset, received.clone()), || find().unwrap_or_default())
    }

    /// Returns whether a variable in registers may be a plain copy of something unassigned.
    /// [`Self::locate`] covers this already if no argument was `received` unassigned.
    pub fn holds_unassigned_copy(
        &self,
        variable: &Variable,
        offset: u32,
        received: &UnassignedArguments,
    ) -> bool {
        let Some(state) = self.flow_state(variable, offset) else { return false };
        let stack = self.stack(received);
        let copies = Copies { flow: state.flow, stack: stack.as_deref(), received };
        // Each holder has the value, so one that is surely assigned settles it.
        let may_be_unassigned = |holder: &Holder| match holder {
            Holder::Register(register) => copies.may_be_unassigned(*register),
            Holder::Other(_) => false,
        };
        !state.held.holders.is_empty() && state.held.holders.iter().all(may_be_unassigned)
    }

    /// Returns the source lines that assign to a variable, in order.
    pub fn assignment_lines(&self, variable: &Variable) -> Vec<u32> {
        let offsets = self.assigning_offsets(variable).into_iter();
        BTreeSet::from_iter(offsets.filter_map(|at| self.line_for(variable, at)))
            .into_iter()
            .collect()
    }

    /// Returns the line of the first assignment to a variable at or after an instruction.
    pub fn next_assignment(&self, variable: &Variable, offset: u32) -> Option<u32> {
        let later = self.assigning_offsets(variable).into_iter().filter(|&at| at >= offset);
        self.line_for(variable, later.min()?)
    }

    fn assigning_offsets(&self, variable: &Variable) -> Vec<u32> {
        let Some(flow) = self.flow() else { return Vec::new() };
        let (bindings, stack) =
            (self.variable_flow(variable), self.stack(UnassignedArguments::NONE));
        let statements: Vec<_> = match (&variable.locations, bindings, stack) {
            (Locations::Everywhere(Location::Frame { depot, offset }), _, Some(stack)) => {
                let start = depot.wrapping_add(*offset);
                stack.writers(start..start.saturating_add_unsigned(variable.ty.size)).collect()
            }
            (_, Some(bindings), _) => bindings.assigning_statements(flow).collect(),
            _ => Vec::new(),
        };
        statements.into_iter().map(|statement| flow.address(statement)).collect()
    }

    /// Returns the PTX that this function was compiled from, if the cubin has it.
    pub(crate) fn ptx(&self) -> Option<Arc<Body>> {
        self.statements.clone().or_else(|| {
            let rows = self.data.ptx_lines().rows(&self.addresses());
            let section = rows.first()?.file.as_ref().map(|file| file.name());
            self.data.ptx().body(&self.symbol, section.as_deref())
        })
    }

    /// Returns the analysis of this function's PTX, or `None` without variables or without PTX.
    pub(crate) fn flow(&self) -> Option<&Flow> {
        let analyse = || {
            if let Some(body) = &self.statements {
                return Some(Flow::new(body.clone(), Positions::identity(body)));
            }
            let rows = self.data.ptx_lines().rows(&self.addresses());
            let flow = self.ptx().and_then(|body| {
                let positions = Positions::new(&body, &self.code, rows, self.start.0)?;
                Some(Flow::new(body, positions))
            });
            debug!(function = %self.name, is_matched = flow.is_some(), "matched code with its PTX");
            flow
        };
        self.caches.flow.get_or_init(|| self.has_variables().then(analyse)?).as_ref()
    }

    fn stack(&self, received: &UnassignedArguments) -> Option<Arc<StackFlow>> {
        let analyse = || StackFlow::new(self.flow()?, &self.scopes, self.data.ptx(), received);
        self.caches.stacks.get(received.clone(), || analyse().map(Arc::new))
    }

    /// Returns the analysis of one variable, or `None` if it stays at one place in memory.
    pub(crate) fn variable_flow(&self, variable: &Variable) -> Option<&VariableFlow> {
        let unsolved = || self.scopes.variables.iter().map(|_| OnceLock::new()).collect();
        let solve = || {
            let flow = self.flow().filter(|_| variable.can_move())?;
            Some(VariableFlow::new(flow, variable, &self.scopes.scopes[variable.scope]))
        };
        let flows = self.caches.variable_flows.get_or_init(unsolved);
        flows.get(variable.id?)?.get_or_init(solve).as_ref()
    }

    pub(crate) fn flow_state(&self, variable: &Variable, offset: u32) -> Option<FlowState<'_>> {
        let (flow, bindings) = self.flow().zip(self.variable_flow(variable))?;
        Some(FlowState { flow, bindings, held: bindings.at(flow, flow.positions.at(offset)?)? })
    }
}
