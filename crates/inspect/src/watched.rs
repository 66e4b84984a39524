//! The place that a watchpoint watches, and what it holds.

use crate::describe::Page;
use crate::value::{Storage, Value};
use crate::{Expression, Inspector, Thread, Viewpoint};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{SlotState, Variable};
use warpdbg_interp::WatchTarget;
use warpdbg_report::{Error, Reading, Result, ValueError};
use warpdbg_source::types::Kind;

pub struct WatchedPlace {
    pub place: WatchTarget,
    /// For a variable of a call: that call's function and frame.
    call: Option<(usize, usize)>,
    pub name: String,
    content: Content,
}

enum Content {
    /// With its address, and what an index goes after.
    Memory(Value, u64, Option<(String, i64)>),
    Variable(Arc<Variable>),
}

impl Inspector<'_> {
    pub fn watched_place(&self, at: Viewpoint, expression: &Expression) -> Result<WatchedPlace> {
        let name = expression.text.clone();
        let refuse = || {
            Error::Value(ValueError::Other(format!(
                "{name} is not in one place; name a variable, an element or a slice"
            )))
        };
        self.in_frame(at, |frame| {
            let (value, thread) = (frame.value(expression)?, frame.thread.lane.thread.into());
            let call = frame.thread.in_call(frame.depth, |own| Some((own.function(), own.frame())));
            if let Storage::Memory(space, address) = value.storage {
                let (space, address) = frame.thread.resolve(space, address);
                let bytes = address
                    ..address
                        .checked_add(value.ty.size)
                        .filter(|&end| end > address)
                        .ok_or_else(refuse)?;
                let is_own = expression.as_name().is_some() && space == Space::Local;
                let place = match space {
                    Space::Shared => WatchTarget::Shared(
                        warpdbg_interp::ThreadIndex::from(frame.thread.lane.thread).block,
                        bytes,
                    ),
                    Space::Local => WatchTarget::Local(thread, bytes),
                    _ => WatchTarget::Global(bytes),
                };
                let base = expression.indexed().map(|base| (base, frame.first_index(expression)));
                let content = Content::Memory(value, address, base);
                return Ok(WatchedPlace {
                    place,
                    call: call.filter(|_| is_own),
                    name: name.clone(),
                    content,
                });
            }
            let variable = expression.as_name().and_then(|name| frame.local(name));
            let variable = variable
                .filter(|own| !own.ty.is_aggregate() && own.ty.size <= 8)
                .ok_or_else(refuse)?;
            let (slot, (function, frame)) = variable.slot().zip(call).ok_or_else(refuse)?;
            let place =
                WatchTarget::Slot { thread, function, frame, slot, register: SlotState::register };
            Ok(WatchedPlace {
                place,
                call,
                name: name.clone(),
                content: Content::Variable(variable.clone()),
            })
        })
    }
}

impl WatchedPlace {
    /// False once the call that it belongs to has returned.
    pub fn exists_in(&self, thread: &Thread<'_>) -> bool {
        let mut calls = (0..)
            .map_while(|depth| thread.in_call(depth, |own| Some((own.function(), own.frame()))));
        self.call.is_none_or(|wanted| calls.any(|own| own == wanted))
    }

    /// The name and the value of the element that an access to `touched` begins with.
    pub fn read(&self, thread: &Thread<'_>, touched: u64) -> Option<(String, Reading)> {
        match &self.content {
            Content::Variable(variable) => {
                let is_it = |own: &Arc<Variable>| Arc::ptr_eq(own, variable);
                let frame =
                    thread.frames().find(|frame| frame.source().variables.iter().any(is_it))?;
                Some((
                    self.name.clone(),
                    frame.describer(None, Page::NORMAL).variable(variable).reading,
                ))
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
                let frame = thread.frames().next()?;
                let reading =
                    frame.describer(None, Page::NORMAL).describe(&name, &name, &value).reading;
                Some((name, reading))
            }
        }
    }
}
