//! The place that a watchpoint watches, and what it holds.

use crate::value::Value;
use crate::{Expression, Frame, Inspector, Thread, Viewpoint};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{SlotState, Variable};
use warpdbg_interp::{ThreadIndex, WatchTarget};
use warpdbg_report::{Reading, Result, ValueError};
use warpdbg_source::types::Kind;

/// The memory or the variable that a watchpoint watches in the interpreter.
pub struct WatchedPlace {
    pub place: WatchTarget,
    /// The function and the frame of the call that owns the place, if it is a local variable.
    call: Option<(usize, usize)>,
    pub name: String,
    content: Content,
}

enum Content {
    /// A value in memory, its address, and the name and first index for naming its elements.
    Memory(Value, u64, Option<(String, i64)>),
    Variable(Arc<Variable>),
}

impl Inspector<'_> {
    /// Returns whether a watchpoint could be set on an expression, if need be in a rerun.
    pub fn can_watch(&self, at: Viewpoint, expression: &Expression) -> bool {
        if self.target.interpreter().is_some() {
            return self.watched_place(at, expression).is_ok();
        }
        let has_place = |frame: &Frame<'_>| {
            let is_number = watchable_local(frame, expression).is_some();
            Ok(is_number || frame.memory_address(&frame.value(expression)?).is_some())
        };
        !self.is_past()
            && !self.history.is_recording
            && self.in_frame(at, has_place).unwrap_or(false)
    }

    /// Finds the place that an expression names: bytes of memory, or a local number's slot.
    pub fn watched_place(&self, at: Viewpoint, expression: &Expression) -> Result<WatchedPlace> {
        let refuse = || ValueError::NotWatchable(expression.text.clone());
        self.in_frame(at, |frame| {
            let (value, name) = (frame.value(expression)?, expression.text.clone());
            let thread = ThreadIndex::from(frame.thread.lane.thread);
            let call = call_at(frame.thread, frame.depth);
            if let Some((space, address)) = frame.memory_address(&value) {
                let end = address.checked_add(value.ty.size).filter(|&end| end > address);
                let bytes = address..end.ok_or_else(refuse)?;
                let place = match space {
                    Space::Shared => WatchTarget::Shared(thread.block, bytes),
                    Space::Local => WatchTarget::Local(thread, bytes),
                    _ => WatchTarget::Global(bytes),
                };
                let call = call.filter(|_| expression.as_name().is_some() && space == Space::Local);
                let base = expression.indexed().map(|base| (base, frame.first_index(expression)));
                let content = Content::Memory(value, address, base);
                return Ok(WatchedPlace { place, call, name, content });
            }
            let local = watchable_local(frame, expression).ok_or_else(refuse)?;
            let (slot, (function, frame)) = local.slot().zip(call).ok_or_else(refuse)?;
            let place =
                WatchTarget::Slot { thread, function, frame, slot, register: SlotState::register };
            Ok(WatchedPlace { place, call, name, content: Content::Variable(local) })
        })
    }
}

impl WatchedPlace {
    /// Returns false once the call that owns the place has returned.
    pub fn exists_in(&self, thread: &Thread<'_>) -> bool {
        let mut calls = (0..).map_while(|depth| call_at(thread, depth));
        self.call.is_none_or(|owner| calls.any(|call| call == owner))
    }

    /// Reads the name and the value of the element that an access to `touched` begins with.
    pub fn read(&self, thread: &Thread<'_>, touched: u64) -> Option<(String, Reading)> {
        match &self.content {
            Content::Variable(variable) => {
                let frame = thread.frames().find(|frame| frame.declares(variable))?;
                Some((self.name.clone(), frame.reader().variable(variable).reading))
            }
            Content::Memory(whole, start, base) => {
                let (mut value, mut offset) = (whole.clone(), touched.saturating_sub(*start));
                let is_array = matches!(whole.ty.kind, Kind::Array { .. });
                let (mut name, mut first) =
                    base.clone().filter(|_| is_array).unwrap_or((self.name.clone(), 0));
                while let Kind::Array { element, .. } = &value.ty.kind {
                    let index = offset.checked_div(element.size)?;
                    name += &format!("[{}]", std::mem::take(&mut first) + index as i64);
                    offset -= index * element.size;
                    value = value.part(element.clone(), index * element.size);
                }
                let reading = thread.frames().next()?.reader().named(&name, &value).reading;
                Some((name, reading))
            }
        }
    }
}

/// Returns the local variable that an expression names, if one slot can hold it.
fn watchable_local(frame: &Frame<'_>, expression: &Expression) -> Option<Arc<Variable>> {
    let local = frame.local(expression.as_name()?)?;
    (!local.ty.is_aggregate() && local.ty.size <= 8).then(|| local.clone())
}

/// Returns the function and the frame that identify a call in the interpreter.
fn call_at(thread: &Thread<'_>, depth: usize) -> Option<(usize, usize)> {
    thread.in_call(depth, |call| Some((call.function(), call.frame())))
}
