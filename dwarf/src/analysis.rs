//! What follows from a function's code. Each costly part runs on first use.

use crate::definition::Definition;
use crate::flow::{Assignment, Flow, StackFlow, StackState, VariableFlow};
use crate::location::Location;
use crate::memo::Memo;
use crate::ptx::{Body, Positions, Virtual};
use crate::scopes::{Locations, Variable};
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

pub(crate) struct Analysis {
    definition: Definition,
    flow: OnceLock<Option<Flow>>,
    stack: OnceLock<Option<StackFlow>>,
    variable_flows: OnceLock<Vec<OnceLock<Option<VariableFlow>>>>,
    stack_states: Memo<u32, Option<Arc<StackState>>>,
}

impl Deref for Analysis {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

impl Analysis {
    pub fn new(definition: Definition) -> Self {
        let (flow, stack, variable_flows, stack_states) = Default::default();
        Self { definition, flow, stack, variable_flows, stack_states }
    }

    pub fn stack_assignment(&self, offset: u32, bits: &Range<i64>) -> Option<Assignment> {
        let (flow, stack) = (self.flow()?, self.stack()?);
        let state = || stack.at(&flow.body, flow.positions.at(offset)?).map(Arc::new);
        stack.assignment(&*self.stack_states.get(offset, state)?, bits)
    }

    pub fn next_assignment(&self, variable: &Variable, offset: u32) -> Option<u32> {
        let later = self.assigning_offsets(variable).into_iter().filter(|&at| at >= offset);
        self.line_for(variable, later.min()?)
    }

    pub fn assigning_offsets(&self, variable: &Variable) -> Vec<u32> {
        let Some(flow) = self.flow() else { return Vec::new() };
        let statements: Vec<_> =
            match (&variable.locations, self.variable_flow(variable), self.stack()) {
                (Locations::Everywhere(Location::Frame { depot, offset }), _, Some(stack)) => {
                    let start = depot.wrapping_add(*offset);
                    stack.writers(start..start.saturating_add_unsigned(variable.ty.size)).collect()
                }
                (_, Some(bindings), _) => bindings.assigning_statements(flow).collect(),
                _ => Vec::new(),
            };
        statements.into_iter().map(|statement| flow.address(statement)).collect()
    }

    pub fn register_name(&self, register: Virtual) -> &str {
        self.flow().map_or("", |flow| &flow.body.registers[register.0].name)
    }

    /// What it was made from.
    pub fn ptx(&self) -> Option<Arc<Body>> {
        self.statements.clone().or_else(|| {
            let rows = self.shared.ptx_lines().rows(&self.addresses());
            let section = rows.first()?.file.as_ref().map(|file| file.name());
            self.shared.ptx().body(&self.symbol, section.as_deref())
        })
    }

    pub fn flow(&self) -> Option<&Flow> {
        let analyse = || {
            if let Some(body) = &self.statements {
                return Some(Flow::new(body.clone(), Positions::identity(body)));
            }
            let rows = self.shared.ptx_lines().rows(&self.addresses());
            let body = self.ptx()?;
            let positions = Positions::new(&body, &self.code, rows, self.start.0)?;
            Some(Flow::new(body, positions))
        };
        self.flow.get_or_init(|| self.has_variables().then(analyse)?).as_ref()
    }

    fn stack(&self) -> Option<&StackFlow> {
        let analyse = || StackFlow::new(self.flow()?, &self.scopes, self.shared.ptx());
        self.stack.get_or_init(analyse).as_ref()
    }

    /// `None` for a variable that stays in one place in memory.
    pub fn variable_flow(&self, variable: &Variable) -> Option<&VariableFlow> {
        let unsolved = || self.scopes.variables.iter().map(|_| OnceLock::new()).collect();
        let slot = self.variable_flows.get_or_init(unsolved).get(variable.id?)?;
        slot.get_or_init(|| self.follow(variable)).as_ref()
    }

    fn follow(&self, variable: &Variable) -> Option<VariableFlow> {
        let flow = self.flow().filter(|_| variable.can_move())?;
        Some(VariableFlow::new(flow, variable, &self.scopes.scopes[variable.scope]))
    }
}
