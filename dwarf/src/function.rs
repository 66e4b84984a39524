//! One device function: what its module says of it, and the caches of what is worked out from that.

use crate::cubin::Subroutine;
use crate::flow::{Flow, StackFlow, StackState, UnassignedArguments, VariableFlow};
use crate::lines::Row;
use crate::memo::Memo;
use crate::module_data::ModuleData;
use crate::ptx::{Body, Opcode, Operand, Statement};
use crate::register_map::{LiveRange, RegisterMap};
use crate::sass::{self, Code};
use crate::scopes::{Scopes, Signature, Variable};
use crate::staleness::{Freshness, Writes};
use crate::unwind::{FrameProgram, UnwindRow};
use crate::{Located, Parameter, Pc, Register, SharedArray, SourceFrame, Staleness};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// A kernel or device function. Its methods name an instruction by its byte offset from `start`.
pub struct Function {
    /// The demangled name without parameters, such as `scale<float>`.
    pub name: Arc<str>,
    pub symbol: String,
    pub start: Pc,
    pub is_kernel: bool,
    pub code: Code,
    /// Where a kernel's arguments lie. Other functions have none.
    pub parameters: Vec<Parameter>,
    /// Where a kernel's dynamic shared memory starts, if it uses shared memory.
    pub dynamic_shared_start: Option<u64>,
    pub(crate) subroutines: Vec<Subroutine>,
    pub(crate) rows: Vec<Row>,
    pub(crate) scopes: Scopes,
    pub(crate) register_map: RegisterMap,
    pub(crate) frame_program: Option<FrameProgram>,
    /// The function's PTX, if the interpreter runs that in place of machine code.
    pub(crate) statements: Option<Arc<Body>>,
    pub(crate) data: Arc<ModuleData>,
    pub(crate) caches: Caches,
}

/// A function's costly answers, each computed on first use. In the keys, a `u32` is the offset of
/// an instruction, and a `usize` is the id of a variable.
#[derive(Default)]
pub(crate) struct Caches {
    pub flow: OnceLock<Option<Flow>>,
    pub variable_flows: OnceLock<Vec<OnceLock<Option<VariableFlow>>>>,
    pub stacks: Memo<UnassignedArguments, Option<Arc<StackFlow>>>,
    pub stack_states: Memo<(u32, UnassignedArguments), Option<Arc<StackState>>>,
    pub passed: Memo<(u32, UnassignedArguments), UnassignedArguments>,
    pub frames: Memo<u32, Arc<[SourceFrame]>>,
    pub live_ranges: Memo<String, Arc<[LiveRange]>>,
    pub writes: Memo<usize, Result<Arc<Writes>, Staleness>>,
    pub freshness: Memo<(usize, u32), Freshness>,
    pub locations: Memo<(usize, u32), Arc<Located>>,
    pub shared_arrays: OnceLock<Option<Vec<SharedArray>>>,
    pub scratch: Memo<u32, Vec<Register>>,
    unwind_rows: Memo<u32, Option<Arc<UnwindRow>>>,
}

impl Function {
    /// Returns whether this function's variables are described, as in a `-G` build.
    pub fn has_variables(&self) -> bool {
        !self.scopes.scopes.is_empty()
    }

    /// Returns the function's types, if its variables are described.
    pub fn signature(&self) -> Option<&Signature> {
        self.scopes.signature.as_ref()
    }

    /// Returns the PTX that is this function's code. Each statement then counts as one instruction.
    pub fn statements(&self) -> Option<&Body> {
        self.statements.as_deref()
    }

    /// Returns the statement at `offset`, if this function's code is PTX.
    pub fn statement(&self, offset: u32) -> Option<&Statement> {
        self.statements()?.statements.get(sass::index(offset))
    }

    /// Returns the line of PTX that an instruction was made from.
    pub fn ptx_line(&self, offset: u32) -> Option<u32> {
        if self.statements().is_some() {
            return self.statement(offset).map(|statement| statement.line);
        }
        let rows = self.data.ptx_lines().rows(&self.addresses());
        Some(Row::at(rows, self.pc(offset))?.line)
    }

    /// Returns whether the PTX of a kernel takes this parameter for a pointer.
    pub fn takes_pointer(&self, parameter: usize) -> bool {
        self.ptx()
            .is_some_and(|body| body.parameters().get(parameter).is_some_and(|it| it.has("ptr")))
            || self.passes_parameter_to(parameter, |statement| statement.opcode() == Opcode::Cvta)
    }

    /// Returns whether the PTX of a kernel computes with this parameter as a `float`. Triton declares
    /// one as it does an integer.
    pub fn takes_float(&self, parameter: usize) -> bool {
        let is_arithmetic = |opcode| !matches!(opcode, Opcode::Cvt | Opcode::St | Opcode::Selp);
        self.passes_parameter_to(parameter, |it| it.has("f32") && is_arithmetic(it.opcode()))
    }

    fn passes_parameter_to(
        &self,
        parameter: usize,
        is_wanted: impl Fn(&Statement) -> bool,
    ) -> bool {
        self.ptx().is_some_and(|body| {
            let is_loaded = |operand: &Operand| {
                let load = operand.register().and_then(|register| body.only_definition(register));
                load.is_some_and(|(_, load)| body.loaded_parameter(load) == Some(parameter))
            };
            let mut wanted = body.statements.iter().filter(|statement| is_wanted(statement));
            wanted.any(|statement| statement.sources().iter().any(is_loaded))
        })
    }

    /// Returns the type with which the PTX declares a parameter.
    pub fn parameter_type(&self, parameter: usize) -> Option<warpdbg_ptx::syntax::Type> {
        self.ptx()?.parameters().get(parameter)?.ty
    }

    pub(crate) fn subroutine_at(&self, offset: u32) -> Option<&Subroutine> {
        self.subroutines.iter().find(|callee| callee.offsets.contains(&offset.into()))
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

    pub fn addresses(&self) -> Range<u64> {
        self.start.0..self.pc(self.code.size()).0
    }

    /// Returns where each row of the line table starts, in order.
    pub fn line_starts(&self) -> impl Iterator<Item = u32> + '_ {
        let distinct = self.rows.chunk_by(|a, b| a.address == b.address);
        distinct.map(|rows| self.offset(Pc(rows[0].address)))
    }

    /// Detects that the optimiser has hoisted the instruction at `offset`, which is of `line`.
    /// Returns the first earlier line whose code all lies between it and the last instruction of
    /// `line`.
    pub fn line_passed_by(&self, offset: u32, line: u32) -> Option<u32> {
        let here = self.frames(offset);
        let is_line = |frame: &SourceFrame| frame.line.as_ref().is_some_and(|at| at.line == line);
        let depth = here.iter().rposition(is_line).filter(|_| !self.has_variables())?;
        let line_at = |at: u32| {
            let frames = self.frames(at);
            let is_same_call = frames.len() > depth
                && frames[..depth].iter().zip(&*here).all(|(a, b)| a.line == b.line);
            let frame = frames
                .get(depth)
                .filter(|frame| is_same_call && frame.function == here[depth].function)?;
            Some((at, frame.line.as_ref()?.line))
        };
        let rows = Vec::from_iter(self.line_starts().filter_map(line_at));
        let end = rows.iter().rposition(|&(_, number)| number == line)?;
        let (before, after) =
            rows[..end].split_at(rows[..end].partition_point(|&(at, _)| at <= offset));
        let is_passed =
            |number: &u32| *number < line && before.iter().all(|(_, begun)| begun != number);
        after.iter().map(|&(_, number)| number).filter(is_passed).min()
    }

    /// Returns whether a variable belongs to a call that was inlined into this function.
    pub fn is_inlined(&self, variable: &Variable) -> bool {
        self.scopes.scopes.get(variable.scope).is_some_and(|scope| scope.inline_depth > 0)
    }

    pub fn in_scope(&self, variable: &Variable, offset: u32) -> bool {
        variable.scope == 0 || self.scopes.scopes[variable.scope].contains(offset)
    }

    /// Returns where the caller's registers are kept at an instruction, if the cubin tells.
    pub fn unwind_row(&self, offset: u32) -> Option<Arc<UnwindRow>> {
        let row = || self.frame_program.as_ref()?.row(offset).map(Arc::new);
        self.caches.unwind_rows.get(offset, row)
    }
}
