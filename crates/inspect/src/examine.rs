//! Memory read as gdb's `x` reads it: from an address on, in a unit that the user names.

use crate::describe::Page;
use crate::number::decode;
use crate::value::{Gap, Storage, Value};
use crate::{Expression, Format, Inspector, Viewpoint};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_report::{Error, Reading, Result, Scalar, State, UnknownReason, ValueError, Variable};
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::{Focus, HostScope};

/// A string without a NUL is cut here.
const MAX_STRING_BYTES: u64 = 256;

/// Where a pointer, an array or an integer leads.
#[derive(Clone)]
pub struct Start {
    pub space: Space,
    pub address: u64,
    /// The type of what lies there, if the expression tells it.
    pub element: Option<Arc<Type>>,
    doubt: warpdbg_dwarf::Doubt,
}

impl Start {
    pub fn moved(&self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self.clone() }
    }
}

impl Inspector<'_> {
    pub fn start_of(&self, at: Viewpoint, expression: &Expression) -> Result<Start> {
        let Variable { reading, type_name, .. } = self.evaluate(at, expression)?;
        let no_address = || {
            Error::Value(ValueError::Other(format!(
                "{} is no address; it is {}",
                expression.text,
                reading.labelled()
            )))
        };
        let plain = |address| Start {
            space: Space::Generic,
            address,
            element: None,
            doubt: Default::default(),
        };
        let number =
            reading.certain_value().and_then(Scalar::as_integer).map(|own| plain(own as u64));
        if let Focus::Host(thread) = at.focus {
            let scope = HostScope { thread, frame: at.frame };
            let is_array =
                reading.length.is_some() || matches!(reading.value, Some(Scalar::Text(_)));
            let first = || {
                self.live_host()
                    .ok()
                    .filter(|_| is_array)?
                    .number(scope, &format!("&{}", expression.host_parts().ok()?.0))
            };
            let element = type_name
                .split(['*', '['])
                .next()
                .and_then(Type::spelled)
                .filter(|_| !type_name.contains("**"));
            return number
                .or_else(|| first().map(plain))
                .map(|own| Start { element, ..own })
                .ok_or_else(no_address);
        }
        self.in_frame(at, |frame| {
            let value = frame.value(expression)?;
            let target = match &value.ty.kind {
                Kind::Array { element, .. } => Some(value.part(element.clone(), 0)),
                _ => frame.follow(&value),
            };
            let Some(Value { storage: Storage::Memory(space, address), ty, doubt, .. }) = target
            else {
                return number.ok_or_else(no_address);
            };
            let (space, address) = frame.thread.resolve(space, address);
            Ok(Start { space, address, element: Some(ty), doubt })
        })
    }

    pub fn examine(
        &self,
        at: Viewpoint,
        start: &Start,
        unit: &Arc<Type>,
        format: Option<Format>,
        count: u64,
    ) -> Result<Vec<Reading>> {
        let Focus::Host(thread) = at.focus else {
            return self.in_frame(at, |frame| {
                let first = Value::new(unit.clone(), Storage::Memory(start.space, start.address));
                let (first, describer) =
                    (Value { doubt: start.doubt, ..first }, frame.describer(format, Page::NORMAL));
                let read = |index| {
                    self.context.interrupt.check()?;
                    Ok(describer.scalar(&first.part(unit.clone(), index * unit.size)))
                };
                (0..count).map(read).collect()
            });
        };
        let addresses = start.address..start.address.saturating_add(count * unit.size);
        let bytes =
            self.live_host()?.read_anywhere(HostScope { thread, frame: at.frame }, addresses)?;
        let read = |bytes: &[u8]| match decode(unit, bytes) {
            Some(number) => Reading {
                state: State::Live,
                display: format.map(|format| format.apply(&number, bytes)),
                value: Some(number),
                ..Reading::default()
            },
            None => Gap::Unknown(UnknownReason::Unsupported).into(),
        };
        Ok(bytes.chunks(unit.size as usize).map(read).collect())
    }

    /// The text up to a NUL, and the bytes that it takes with that.
    pub fn string_at(&self, at: Viewpoint, start: &Start) -> Result<(Reading, u64)> {
        /// No piece crosses the end of a page, where memory may end.
        const PIECE: u64 = 64;
        let (mut units, byte) = (Vec::<Reading>::new(), Type::integer(1, false));
        let code = |unit: &Reading| {
            Some(unit.value.as_ref()?.as_integer()? as u8).filter(|&code| code != 0)
        };
        while (units.len() as u64) < MAX_STRING_BYTES
            && units.iter().all(|unit| code(unit).is_some())
        {
            let next = start.moved(units.len() as u64);
            units.extend(self.examine(at, &next, &byte, None, PIECE - next.address % PIECE)?);
        }
        units.truncate(MAX_STRING_BYTES as usize);
        let bytes = Vec::from_iter(units.iter().map_while(code));
        units.truncate(bytes.len() + 1);
        let has_end = units.get(bytes.len()).is_some_and(|last| last.state.has_value());
        let text = String::from_utf8_lossy(&bytes) + if has_end { "" } else { "…" };
        let mut whole = units
            .iter()
            .find(|unit| unit.doubt().is_some())
            .or(units.first())
            .cloned()
            .unwrap_or_default();
        if whole.state.has_value() {
            (whole.display, whole.value) =
                (Some(format!("{text:?}")), Some(Scalar::Text(text.into())));
        }
        Ok((whole, units.len() as u64))
    }
}
