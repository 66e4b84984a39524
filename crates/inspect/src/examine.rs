//! Memory read as gdb's `x` reads it: from an address on, in a unit that the user names.

use crate::number::decode;
use crate::reader::ReadLimits;
use crate::value::{Storage, Value};
use crate::{Expression, Format, Inspector, Viewpoint};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::Doubt;
use warpdbg_report::{Contents, NoValue, Reading, Result, Scalar, ValueError, Variable};
use warpdbg_source::types::{Kind, Type};

/// A string without a NUL is cut here.
const MAX_STRING_BYTES: u64 = 256;

/// The address that a pointer, an array or an integer leads to, from which `x` reads.
#[derive(Clone)]
pub struct MemoryCursor {
    pub space: Space,
    pub address: u64,
    /// The type of what lies there, if the expression tells it.
    pub element: Option<Arc<Type>>,
    doubt: Doubt,
}

impl MemoryCursor {
    pub fn moved(&self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self.clone() }
    }
}

impl Inspector<'_> {
    /// Evaluates an expression as an address. It fails for a number that is missing or in doubt.
    pub fn start_of(&self, at: Viewpoint, expression: &Expression) -> Result<MemoryCursor> {
        let Variable { reading, type_name, .. } = self.evaluate(at, expression)?;
        let generic = |address: Option<u64>, element| {
            let (expression, value) = (expression.text.clone(), reading.labelled());
            let address = address.ok_or(ValueError::NotAddress { expression, value })?;
            Ok(MemoryCursor { space: Space::Generic, address, element, doubt: Doubt::NONE })
        };
        let number = reading.certain_value().and_then(Scalar::as_integer).map(|n| n as u64);
        if let Some(scope) = at.host_scope() {
            let is_array =
                reading.length().is_some() || matches!(reading.value(), Some(Scalar::Text(_)));
            let first_element = || {
                let host = self.live_host().ok().filter(|_| is_array)?;
                host.number(scope, &format!("&{}", expression.host_parts().ok()?.0))
            };
            let element = type_name.split(['*', '[']).next().filter(|_| !type_name.contains("**"));
            return generic(number.or_else(first_element), element.and_then(Type::spelled));
        }
        self.in_frame(at, |frame| {
            let value = frame.value(expression)?;
            let target = match &value.ty.kind {
                Kind::Array { element, .. } => Some(value.part(element.clone(), 0)),
                _ => frame.follow(&value),
            };
            let Some(Value { storage: Storage::Memory(space, address), ty, doubt, .. }) = target
            else {
                return generic(number, None);
            };
            let (space, address) = frame.thread.resolve(space, address);
            Ok(MemoryCursor { space, address, element: Some(ty), doubt })
        })
    }

    /// Reads `count` values of the type `unit`, from `start` on.
    pub fn examine(
        &self,
        at: Viewpoint,
        start: &MemoryCursor,
        unit: &Arc<Type>,
        format: Option<Format>,
        count: u64,
    ) -> Result<Vec<Reading>> {
        let Some(scope) = at.host_scope() else {
            return self.in_frame(at, |frame| {
                let mut first =
                    Value::new(unit.clone(), Storage::Memory(start.space, start.address));
                first.doubt = start.doubt;
                let reader = frame.reader_with(format, ReadLimits::NORMAL);
                let read = |index| reader.scalar(&first.element(unit, index));
                (0..count).map(|n| self.context.interrupt.check().map(|()| read(n))).collect()
            });
        };
        let addresses = start.address..start.address.saturating_add(count * unit.size);
        let bytes = self.live_host()?.read_anywhere(scope, addresses)?;
        let read = |bytes: &[u8]| {
            let Some(number) = decode(unit, bytes) else { return NoValue::Unsupported.into() };
            let display = format.map(|format| format.apply(&number, bytes));
            Reading::Available(Contents { display, value: Some(number), ..Contents::default() })
        };
        Ok(bytes.chunks(unit.size as usize).map(read).collect())
    }

    /// Reads the text up to a NUL. Also returns the number of bytes read, the NUL included.
    pub fn string_at(&self, at: Viewpoint, start: &MemoryCursor) -> Result<(Reading, u64)> {
        let byte = Type::integer(1, false);
        read_string(start.address, |offsets| {
            self.examine(at, &start.moved(offsets.start), &byte, None, offsets.end - offsets.start)
        })
    }
}

/// Reads the text at an address, up to a NUL. `read` gives the bytes at some offsets from there.
/// Also returns the number of bytes read, the NUL included.
pub(crate) fn read_string<E>(
    address: u64,
    read: impl Fn(Range<u64>) -> Result<Vec<Reading>, E>,
) -> Result<(Reading, u64), E> {
    /// The size of one read, chosen so that none crosses the end of a page, where memory may end.
    const PIECE: u64 = 64;
    let mut units = Vec::<Reading>::new();
    let code = |unit: &Reading| Some(unit.value()?.as_integer()? as u8).filter(|&c| c != 0);
    while (units.len() as u64) < MAX_STRING_BYTES && units.iter().all(|unit| code(unit).is_some()) {
        let offset = units.len() as u64;
        units.extend(read(offset..offset + PIECE - address.wrapping_add(offset) % PIECE)?);
    }
    units.truncate(MAX_STRING_BYTES as usize);
    let bytes = Vec::from_iter(units.iter().map_while(code));
    units.truncate(bytes.len() + 1);
    let has_end = units.get(bytes.len()).is_some_and(|last| last.has_value());
    let text = String::from_utf8_lossy(&bytes) + if has_end { "" } else { "…" };
    let doubtful = units.iter().find(|unit| unit.doubt().is_some());
    let mut whole = doubtful.or(units.first()).cloned().unwrap_or(NoValue::Unexplained.into());
    if let Reading::Available(Contents { display, value, .. }) = &mut whole {
        (*display, *value) = (Some(format!("{text:?}")), Some(Scalar::Text(text.into())));
    }
    Ok((whole, units.len() as u64))
}
