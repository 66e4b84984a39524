//! One frame of a thread, inlined or not, and the variables in it.

use crate::value::{Storage, Value};
use crate::{Call, Thread};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{Address, Doubt, Located, SourceFrame, Variable, VariableLocation};
use warpdbg_report::{ExpressionError, NoValue, Site};
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::Code;

/// One frame of a GPU thread's backtrace: a real call, or a function inlined into one.
#[derive(Clone)]
pub struct Frame<'a> {
    pub thread: &'a Thread<'a>,
    /// How many real calls lie inside this frame.
    pub depth: usize,
    pub call: &'a Call,
    /// The source frames of the call, outermost first. `inline_depth` is this frame's index.
    chain: Arc<[SourceFrame]>,
    pub inline_depth: usize,
}

/// Returns the function and the line of a source frame.
pub fn site_of(frame: &SourceFrame) -> Site {
    let (source, line) = frame.line.as_ref().map(|at| (at.file.clone(), at.line)).unzip();
    let file = source.as_ref().map(|source| source.name());
    Site { function: frame.function.to_string(), file, line, barrier_line: None, source }
}

impl<'a> Frame<'a> {
    /// Returns the frames of one real call, innermost first.
    pub(crate) fn all_of(
        thread: &'a Thread<'a>,
        depth: usize,
        call: &'a Call,
    ) -> impl Iterator<Item = Self> {
        let chain = match &call.code {
            Some(code) => code.function.frames(code.offset),
            None => {
                let function = call.pc.to_string().into();
                [SourceFrame { function, line: None, variables: Vec::new() }].into()
            }
        };
        let levels = (0..chain.len()).rev();
        let frame =
            move |inline_depth| Self { thread, depth, call, chain: chain.clone(), inline_depth };
        levels.map(frame)
    }

    pub fn source(&self) -> &SourceFrame {
        &self.chain[self.inline_depth]
    }

    /// Returns this frame and those that it was inlined into, outermost first.
    pub fn chain(&self) -> &[SourceFrame] {
        &self.chain[..=self.inline_depth]
    }

    pub fn site(&self) -> Site {
        Site { barrier_line: self.barrier_line(), ..site_of(self.source()) }
    }

    fn barrier_line(&self) -> Option<u32> {
        let lane = self.thread.lane;
        let is_waiting = self.depth == 0 && !lane.halted && lane.exception.is_none();
        let Code { function, offset, .. } = self.code().filter(|_| is_waiting)?;
        let frames = function.frames(function.code.pending_barrier(*offset)?);
        let frame = frames
            .get(self.inline_depth)
            .filter(|frame| frame.function == self.source().function)?;
        Some(frame.line.as_ref()?.line)
    }

    pub fn code(&self) -> Option<&'a Code> {
        self.call.code.as_ref()
    }

    pub fn has_debug_info(&self) -> bool {
        self.code().is_some_and(|code| code.function.has_variables())
    }

    /// Returns why a frame without debug information has no variables, with advice in its own language.
    pub(crate) fn lack_of_variables(&self) -> ExpressionError {
        let site = self.site();
        match site.is_python() {
            true => ExpressionError::OnlyInTritonTwin(site.function),
            false => ExpressionError::NoDebugInfo(site.function),
        }
    }

    /// Returns whether the frame's values come from the interpreter, and not from a GPU.
    pub fn is_recomputed(&self) -> bool {
        self.code().is_some_and(|code| code.function.statements().is_some())
    }

    pub fn globals(&self) -> &'a [Arc<Variable>] {
        self.code().map_or(&[], |code| code.image.module.globals())
    }

    pub(crate) fn declares(&self, variable: &Variable) -> bool {
        self.source().variables.iter().any(|local| std::ptr::eq(&**local, variable))
    }

    /// Returns where a variable is at this frame's instruction, and the doubt about its value.
    pub(crate) fn locate(&self, variable: &Variable) -> Arc<Located> {
        match self.code() {
            Some(code) => code.function.locate(variable, code.offset),
            None => Located { location: VariableLocation::Unsupported, doubt: Doubt::NONE }.into(),
        }
    }

    /// Finds the value of a variable. A reference stands for its target.
    pub fn value_of(&self, variable: &Variable) -> Value {
        match self.code().filter(|_| self.is_recomputed()) {
            Some(code) => self.referent(self.recomputed_value(code, variable)),
            None => self.value_at(variable, &self.locate(variable)),
        }
    }

    /// Does the work of [`Self::value_of`], for a variable that has been located already.
    pub(crate) fn value_at(&self, variable: &Variable, located: &Located) -> Value {
        if self.is_recomputed() {
            return self.value_of(variable);
        }
        let mut value = self.value_in(variable, &located.location);
        value.doubt |= located.doubt;
        if let (Storage::Pieces(..), Some(code)) = (&value.storage, self.code()) {
            let received = self.thread.received(self.depth);
            value.doubt.maybe_unassigned |= !received.is_empty()
                && code.function.holds_unassigned_copy(variable, code.offset, received);
        }
        self.referent(value)
    }

    pub(crate) fn value_in(&self, variable: &Variable, location: &VariableLocation) -> Value {
        let ty = variable.ty.clone();
        match location {
            VariableLocation::Held { pieces } => Value::in_pieces(ty, pieces),
            VariableLocation::InMemory(address) => {
                self.in_memory(variable, address).unwrap_or_else(|why| Value::missing(ty, why))
            }
            VariableLocation::Constant(bits) => Value::computed(ty, (*bits).into()),
            VariableLocation::Dead { cause, .. } => Value::missing(ty, NoValue::Dead(*cause)),
            VariableLocation::Unsupported => Value::missing(ty, NoValue::Unsupported),
        }
    }

    /// Returns the type of an `extern __shared__` array with `size` bytes up to the end of the
    /// block's shared memory. A driver rounds that up, so only a launch on the CPU gives a length.
    pub(crate) fn dynamic_shared_array(&self, element: &Arc<Type>, size: u64) -> Arc<Type> {
        let is_exact = self.thread.machine.interpreter_state().is_some() && !self.is_in_rerun();
        let array = if is_exact { Type::array_of } else { Type::open_array };
        array(element.clone(), size.checked_div(element.size))
    }

    fn in_memory(&self, variable: &Variable, address: &Address) -> Result<Value, NoValue> {
        let mut ty = variable.ty.clone();
        let (space, address) = match address {
            Address::Frame(offset) => {
                (Space::Local, self.thread.frame_address(self.depth)?.wrapping_add_signed(*offset))
            }
            Address::Static(space, address) => (*space, *address),
            Address::DynamicShared => {
                let start =
                    self.thread.kernel().and_then(|kernel| kernel.function.dynamic_shared_start);
                let start = start.ok_or(NoValue::Unsupported)?;
                // The launch decides its length.
                let size = self.thread.machine.shared_size(self.thread.lane.thread);
                if let (Kind::Array { element, .. }, Some(size)) = (&variable.ty.kind, size) {
                    ty = self.dynamic_shared_array(element, size.saturating_sub(start));
                }
                (Space::Shared, start)
            }
            Address::Behind(pieces, offset) => {
                let pointer = Type::pointer_to(ty.clone(), Space::Generic);
                let target = self.follow(&Value::in_pieces(pointer, pieces));
                return Ok(target.ok_or(NoValue::Unsupported)?.part(ty, *offset as u64));
            }
        };
        Ok(Value::new(ty, Storage::Memory(space, address)))
    }
}
