//! One frame of a thread, inlined or not, and the variables in it.

use crate::value::{Gap, Storage, Value};
use crate::{Call, Thread};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{Address, SourceFrame, Variable, VariableLocation};
use warpdbg_report::{Site, UnknownReason};
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::Code;

#[derive(Clone)]
pub struct Frame<'a> {
    pub thread: &'a Thread<'a>,
    /// How many real calls lie inside it.
    pub depth: usize,
    pub call: &'a Call,
    /// The frames of that call, outermost first, and which of them this is.
    chain: Arc<[SourceFrame]>,
    pub inline_depth: usize,
}

pub fn site_of(frame: &SourceFrame) -> Site {
    Site {
        function: frame.function.to_string(),
        file: frame.line.as_ref().map(|at| at.file.name()),
        line: frame.line.as_ref().map(|at| at.line),
        barrier_line: None,
        source: frame.line.as_ref().map(|at| at.file.clone()),
    }
}

impl<'a> Frame<'a> {
    /// Innermost first.
    pub(crate) fn all_of(
        thread: &'a Thread<'a>,
        depth: usize,
        call: &'a Call,
    ) -> impl Iterator<Item = Self> {
        let unknown = || {
            [SourceFrame {
                function: call.pc.to_string().into(),
                line: None,
                variables: Vec::new(),
            }]
        };
        let chain = call
            .code
            .as_ref()
            .map_or_else(|| unknown().into(), |code| code.function.frames(code.offset));
        (0..chain.len()).rev().map(move |inline_depth| Self {
            thread,
            depth,
            call,
            chain: chain.clone(),
            inline_depth,
        })
    }

    pub fn source(&self) -> &SourceFrame {
        &self.chain[self.inline_depth]
    }

    /// It and the frames that it was inlined into, outermost first.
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
        let own =
            frames.get(self.inline_depth).filter(|own| own.function == self.source().function)?;
        Some(own.line.as_ref()?.line)
    }

    pub fn code(&self) -> Option<&'a Code> {
        self.call.code.as_ref()
    }

    pub fn has_debug_info(&self) -> bool {
        self.code().is_some_and(|code| code.function.has_variables())
    }

    /// Its values come from an interpreter on the CPU, and not from the GPU.
    pub fn is_recomputed(&self) -> bool {
        self.code().is_some_and(|code| code.function.statements().is_some())
    }

    pub fn globals(&self) -> &'a [Arc<Variable>] {
        self.code().map_or(&[], |code| code.image.module.globals())
    }

    pub fn local(&self, name: &str) -> Option<&Arc<Variable>> {
        self.source().variables.iter().find(|variable| variable.name == name)
    }

    pub fn verdict(&self, variable: &Variable) -> Arc<VariableLocation> {
        self.code().map_or_else(
            || VariableLocation::Unsupported.into(),
            |code| code.function.locate(variable, code.offset).location.clone().into(),
        )
    }

    pub fn value_of(&self, variable: &Variable) -> Value {
        if let Some(code) = self.code().filter(|_| self.is_recomputed()) {
            return self.referent(self.recomputed_value(code, variable));
        }
        let mut value = self.value_by(variable, &self.verdict(variable));
        if let Some(code) = self.code() {
            value.doubt |= code.function.locate(variable, code.offset).doubt;
            if matches!(value.storage, Storage::Pieces(..)) {
                let received = self.thread.received(self.depth);
                value.doubt.maybe_unassigned |= !received.is_empty()
                    && code.function.holds_unassigned_copy(variable, code.offset, received);
            }
        }
        self.referent(value)
    }

    pub(crate) fn value_by(&self, variable: &Variable, verdict: &VariableLocation) -> Value {
        let stored = |storage| Value::new(variable.ty.clone(), storage);
        match verdict {
            VariableLocation::Held { pieces } => {
                stored(Storage::Pieces(pieces.as_slice().into(), 0))
            }
            VariableLocation::InMemory(address) => self
                .in_memory(variable, address)
                .unwrap_or_else(|gap| stored(Storage::Missing(gap))),
            VariableLocation::Constant(bits) => {
                Value::computed(variable.ty.clone(), (*bits).into())
            }
            VariableLocation::Dead { cause, .. } => stored(Storage::Missing(Gap::Dead(*cause))),
            VariableLocation::Unsupported => {
                stored(Storage::Missing(Gap::Unknown(UnknownReason::Unsupported)))
            }
        }
    }

    /// The type of an `extern __shared__` array that has `size` bytes up to the end of the block's
    /// shared memory. A driver rounds that up, so only a launch on the CPU gives a length.
    pub(crate) fn dynamic_shared_array(&self, element: &Arc<Type>, size: u64) -> Arc<Type> {
        let count = size.checked_div(element.size);
        match self
            .thread
            .machine
            .interpreter_state()
            .is_some_and(|state| state.launch().rerun().is_none())
        {
            true => Type::array_of(element.clone(), count),
            false => Type::open_array(element.clone(), count),
        }
    }

    fn in_memory(&self, variable: &Variable, address: &Address) -> Result<Value, Gap> {
        let mut ty = variable.ty.clone();
        let (space, address) = match address {
            Address::Frame(offset) => {
                (Space::Local, self.thread.frame_address(self.depth)?.wrapping_add_signed(*offset))
            }
            Address::Static(space, address) => (*space, *address),
            Address::DynamicShared => {
                let start =
                    self.thread.kernel().and_then(|kernel| kernel.function.dynamic_shared_start);
                let start = start.ok_or(Gap::Unknown(UnknownReason::Unsupported))?;
                // The launch decides its length.
                let size = self.thread.machine.shared_size(self.thread.lane.thread);
                if let (Kind::Array { element, .. }, Some(size)) = (&variable.ty.kind, size) {
                    ty = self.dynamic_shared_array(element, size.saturating_sub(start));
                }
                (Space::Shared, start)
            }
            Address::Behind(pieces, offset) => {
                let pointer = Type::pointer_to(ty.clone(), Space::Generic);
                let target =
                    self.follow(&Value::new(pointer, Storage::Pieces(pieces.as_slice().into(), 0)));
                return Ok(target
                    .ok_or(Gap::Unknown(UnknownReason::Unsupported))?
                    .part(ty, *offset as u64));
            }
        };
        Ok(Value::new(ty, Storage::Memory(space, address)))
    }
}
