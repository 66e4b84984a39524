//! One device function, decoded. The costly analyses run on first use.

use crate::cubin::Subroutine;
use crate::flow::{Assignment, Flow, Freshness, StackFlow, StackState, VariableFlow, Writes};
use crate::lines::Row;
use crate::location::Location;
use crate::ptx::{Body, Positions, Virtual};
use crate::regmap::RegisterMap;
use crate::sass::Code;
use crate::scopes::{Locations, Scopes, Variable};
use crate::shared::Shared;
use crate::unwind::{FrameProgram, UnwindRow};
use crate::verdict::{Judge, Verdict};
use crate::{Doubt, Parameter, Pc, SourceFrame, Staleness};
use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub struct Function {
    /// Without parameters: `scale<float>`.
    pub name: Arc<str>,
    pub symbol: String,
    pub start: Pc,
    pub is_kernel: bool,
    pub code: Code,
    /// Empty unless it is a kernel.
    pub parameters: Vec<Parameter>,
    /// Where a kernel's dynamic shared memory starts, if it uses shared memory.
    pub dynamic_shared_start: Option<u64>,
    pub(crate) subroutines: Vec<Subroutine>,
    pub(crate) rows: Vec<Row>,
    pub(crate) scopes: Scopes,
    pub(crate) register_map: RegisterMap,
    pub(crate) frame_program: Option<FrameProgram>,
    /// Set if these are its code, for the interpreter.
    pub(crate) statements: Option<Arc<Body>>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) cache: Cache,
}

#[derive(Default)]
pub(crate) struct Cache {
    flow: OnceLock<Option<Flow>>,
    stack: OnceLock<Option<StackFlow>>,
    variable_flows: OnceLock<Vec<OnceLock<Option<VariableFlow>>>>,
    pub frames: Memo<u32, Arc<[SourceFrame]>>,
    pub freshness: Memo<(usize, u32), Freshness>,
    verdicts: Memo<(usize, u32), (Arc<Verdict>, Doubt)>,
    writes: Memo<usize, Result<Arc<Writes>, Staleness>>,
    stack_states: Memo<u32, Option<Arc<StackState>>>,
    unwind_rows: Memo<u32, Option<Arc<UnwindRow>>>,
}

pub(crate) struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn get(&self, key: K, compute: impl FnOnce() -> V) -> V {
        let table = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = table().get(&key) {
            return known.clone();
        }
        let value = compute();
        table().insert(key, value.clone());
        value
    }
}

impl Function {
    /// Whether it was built with `-G`.
    pub fn has_variables(&self) -> bool {
        !self.scopes.scopes.is_empty()
    }

    /// Its PTX, if that is its code. Each statement then counts as one instruction.
    pub fn statements(&self) -> Option<&Body> {
        self.statements.as_deref()
    }

    pub fn has_lines(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn variables(&self) -> &[Arc<Variable>] {
        &self.scopes.variables
    }

    pub fn offset(&self, pc: Pc) -> u32 {
        pc.0.wrapping_sub(self.start.0) as u32
    }

    pub fn pc(&self, offset: u32) -> Pc {
        Pc(self.start.0.wrapping_add(offset.into()))
    }

    /// Where each row of the line table starts, in order.
    pub fn line_starts(&self) -> impl Iterator<Item = u32> + '_ {
        let distinct = self.rows.chunk_by(|a, b| a.address == b.address);
        distinct.map(|rows| self.offset(Pc(rows[0].address)))
    }

    /// Whether a variable belongs to a call that was inlined into this function.
    pub fn is_inlined(&self, variable: &Variable) -> bool {
        self.scopes.scopes.get(variable.scope).is_some_and(|scope| scope.inline_depth > 0)
    }

    pub fn in_scope(&self, variable: &Variable, offset: u32) -> bool {
        variable.scope == 0 || self.scopes.scopes[variable.scope].contains(offset)
    }

    /// For a thread that is about to run the instruction at `offset`. For a caller, that is the
    /// call, and its registers are as they were then. Show its value only with [`Self::doubt`].
    pub fn verdict(&self, variable: &Variable, offset: u32) -> Arc<Verdict> {
        self.judge(variable, offset).0
    }

    /// What speaks against the value that [`Self::verdict`] leads to.
    pub fn doubt(&self, variable: &Variable, offset: u32) -> Doubt {
        self.judge(variable, offset).1
    }

    fn judge(&self, variable: &Variable, offset: u32) -> (Arc<Verdict>, Doubt) {
        let Some(id) = variable.id else {
            return (Arc::new(Verdict::of_static(variable)), Doubt::NONE);
        };
        self.cache.verdicts.get((id, offset), || {
            let (verdict, doubt) = Judge { function: self, variable, offset }.verdict();
            (Arc::new(verdict), doubt)
        })
    }

    pub(crate) fn writes(
        &self,
        variable: &Variable,
        bindings: &VariableFlow,
    ) -> Result<Arc<Writes>, Staleness> {
        let id = variable.id.ok_or(Staleness::OpaqueSource)?;
        self.cache.writes.get(id, || Writes::new(self, variable, bindings).map(Arc::new))
    }

    pub fn unwind_row(&self, offset: u32) -> Option<Arc<UnwindRow>> {
        self.cache
            .unwind_rows
            .get(offset, || self.frame_program.as_ref()?.row(offset).map(Arc::new))
    }

    /// Whether these bits, counted from the canonical frame address, have been assigned. `None`
    /// if they are no stack variable of this function, or the analysis cannot say.
    pub fn stack_assignment(&self, offset: u32, bits: &Range<i64>) -> Option<Assignment> {
        let (flow, stack) = (self.flow()?, self.stack()?);
        let state = || stack.at(&flow.body, flow.positions.at(offset)?).map(Arc::new);
        stack.assignment(&*self.cache.stack_states.get(offset, state)?, bits)
    }

    /// The source lines that assign to a variable, in order.
    pub fn assignment_lines(&self, variable: &Variable) -> Vec<u32> {
        let offsets = self.assigning_offsets(variable).into_iter();
        let mut lines: Vec<_> = offsets.filter_map(|at| self.line_for(variable, at)).collect();
        lines.sort_unstable();
        lines.dedup();
        lines
    }

    /// The line of the first assignment at or after an instruction.
    pub fn next_assignment(&self, variable: &Variable, offset: u32) -> Option<u32> {
        let later = self.assigning_offsets(variable).into_iter().filter(|&at| at >= offset);
        self.line_for(variable, later.min()?)
    }

    fn assigning_offsets(&self, variable: &Variable) -> Vec<u32> {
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

    pub(crate) fn register_name(&self, register: Virtual) -> &str {
        self.flow().map_or("", |flow| &flow.body.registers[register.0].name)
    }

    pub(crate) fn flow(&self) -> Option<&Flow> {
        let analyse = || {
            if let Some(body) = &self.statements {
                return Some(Flow::new(body.clone(), Positions::identity(body)));
            }
            let addresses = self.start.0..self.pc(self.code.size()).0;
            let rows = self.shared.ptx_lines().rows(&addresses);
            let section = rows.first()?.file.as_ref().map(|file| file.name());
            let body = self.shared.ptx().body(&self.symbol, section.as_deref())?;
            let positions = Positions::new(&body, &self.code, rows, self.start.0)?;
            Some(Flow::new(body, positions))
        };
        self.cache.flow.get_or_init(|| self.has_variables().then(analyse)?).as_ref()
    }

    fn stack(&self) -> Option<&StackFlow> {
        let analyse = || StackFlow::new(self.flow()?, &self.scopes, self.shared.ptx());
        self.cache.stack.get_or_init(analyse).as_ref()
    }

    /// `None` for a variable that stays in one place in memory.
    pub(crate) fn variable_flow(&self, variable: &Variable) -> Option<&VariableFlow> {
        let unsolved = || self.scopes.variables.iter().map(|_| OnceLock::new()).collect();
        let slot = self.cache.variable_flows.get_or_init(unsolved).get(variable.id?)?;
        slot.get_or_init(|| self.follow(variable)).as_ref()
    }

    fn follow(&self, variable: &Variable) -> Option<VariableFlow> {
        let flow = self.flow().filter(|_| variable.can_move())?;
        Some(VariableFlow::new(flow, variable, &self.scopes.scopes[variable.scope]))
    }
}
