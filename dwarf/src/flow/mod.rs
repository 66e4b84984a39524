//! Data flow over a function's PTX: what has been assigned, and which registers hold it.
//!
//! DWARF describes a variable by address ranges, as if code ran in a straight line. Here the
//! start of each range is taken as an event, and followed along the real control flow.

mod arguments;
mod bindings;
mod copies;
mod defined;
mod effects;
mod pointers;
mod stack;

use crate::ptx::{Body, Positions, RegisterId};
use crate::scopes::{Scope, Variable};
pub(crate) use arguments::Copies;
pub use arguments::UnassignedArguments;
pub(crate) use bindings::{Held, Holder, VariableFlow};
use defined::Defined;
pub(crate) use stack::{StackFlow, StackState};
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use warpdbg_ptx::ProbePoint;

/// On how many of the paths to an instruction something has been assigned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignment {
    Never,
    Sometimes,
    Always,
}

impl Assignment {
    /// Combines the states of two paths that meet, or of two parts of one value.
    pub fn join(self, other: Self) -> Self {
        if self == other { self } else { Self::Sometimes }
    }
}

/// What all analyses of one function share.
#[derive(Debug)]
pub(crate) struct Flow {
    pub body: Arc<Body>,
    pub positions: Positions,
    defined: Defined,
}

impl Flow {
    pub fn new(body: Arc<Body>, positions: Positions) -> Self {
        Self { defined: Defined::new(&body), body, positions }
    }

    pub fn address(&self, statement: usize) -> u32 {
        self.positions.span(statement).start
    }

    /// Returns whether some path from just before a statement reads a register before it writes it.
    pub fn is_read_from(&self, register: RegisterId, statement: usize) -> bool {
        let body = &self.body;
        let (mut pending, mut seen) = (vec![(body.block_of(statement), statement)], HashSet::new());
        while let Some((block, first)) = pending.pop() {
            let block = &body.blocks[block];
            let mut rest = body.statements[first..block.statements.end].iter();
            match rest.find(|next| next.reads(register) || next.defines.contains(&register)) {
                Some(statement) if statement.reads(register) => return true,
                Some(_) => {}
                None => {
                    let unseen = block.successors.iter().filter(|&&next| seen.insert(next));
                    pending.extend(unseen.map(|&next| (next, body.blocks[next].statements.start)));
                }
            }
        }
        false
    }

    /// Returns the edges on which a variable begins a new life. A parameter has none.
    pub fn renewals(&self, variable: &Variable, scope: &Scope) -> Vec<ProbePoint> {
        let Some(Entrance { block, from }) =
            self.entrance(scope).filter(|_| !variable.is_parameter)
        else {
            return Vec::new();
        };
        let statements = |block: usize| &self.body.blocks[block].statements;
        from.into_iter()
            .map(|from| ProbePoint::Between(statements(from).end - 1, statements(block).start))
            .collect()
    }

    /// Returns where a scope's variables begin a new life, as they do in each turn of a loop.
    fn entrance(&self, scope: &Scope) -> Option<Entrance> {
        let inside = |statement| scope.contains(self.address(statement));
        let first = (0..self.body.statements.len()).find(|&statement| inside(statement))?;
        let block = self.body.block_of(first);
        let blocks = self.body.blocks.iter().enumerate();
        let sources = blocks.filter(|(_, from)| from.successors.contains(&block));
        // A jump from inside to the very first statement may be an inner loop.
        let entering = sources
            .filter(|(_, from)| !inside(from.statements.end - 1) || !self.body.starts_block(first));
        Some(Entrance { block, from: entering.map(|(index, _)| index).collect() })
    }
}

#[derive(Debug)]
struct Entrance {
    block: usize,
    from: Vec<usize>,
}

impl Entrance {
    fn is(&self, from: usize, to: usize) -> bool {
        to == self.block && self.from.contains(&from)
    }
}

/// A forward data-flow analysis over a function's basic blocks.
trait Analysis {
    type State: Clone + PartialEq;

    fn step(&self, statement: usize, state: &mut Self::State);

    fn cross_edge(&self, _from: usize, _to: usize, _state: &mut Self::State) {}

    fn join(&self, into: &mut Self::State, other: &Self::State);

    /// Returns the state at the start of each block, or `None` where no path leads.
    fn solve(&self, body: &Body, entry: Self::State) -> Vec<Option<Self::State>> {
        let mut states = vec![None; body.blocks.len()];
        states[0] = Some(entry);
        let mut pending = BTreeSet::from([0]);
        while let Some(from) = pending.pop_first() {
            let Some(mut state) = states[from].clone() else { continue };
            body.blocks[from].statements.clone().for_each(|index| self.step(index, &mut state));
            for &to in &body.blocks[from].successors {
                let mut arriving = state.clone();
                self.cross_edge(from, to, &mut arriving);
                if let Some(known) = &states[to] {
                    self.join(&mut arriving, known);
                }
                if states[to].as_ref() != Some(&arriving) {
                    states[to] = Some(arriving);
                    pending.insert(to);
                }
            }
        }
        states
    }

    fn before(
        &self,
        body: &Body,
        states: &[Option<Self::State>],
        statement: usize,
    ) -> Option<Self::State> {
        let block = body.block_of(statement);
        let mut state = states[block].clone()?;
        let earlier = body.blocks[block].statements.start..statement;
        earlier.for_each(|index| self.step(index, &mut state));
        Some(state)
    }
}
