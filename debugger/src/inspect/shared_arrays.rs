//! Shared variables by name, in a kernel without debug information.

use super::Frame;
use super::describe::RAW_BYTE;
use super::value::{Storage, Value};
use crate::sources::Source;
use std::sync::Arc;
use warpdbg_dwarf::types::{Kind, Member, Type};
use warpdbg_dwarf::{SharedArray, SourceLine, Space, source};

/// A struct around an array, so that no index can be taken for one of the source's.
fn opaque(name: &str, member: &str, element: Arc<Type>, size: u64) -> Arc<Type> {
    let ty = Type::array_of(element.clone(), Some(size / element.size));
    let member = Member { name: member.into(), ty, offset: 0, bits: None, is_base: false };
    Type::new(name, size, Kind::Struct([member].into()))
}

impl Frame<'_> {
    fn source_at(&self, line: Option<&SourceLine>) -> Option<Arc<Source>> {
        self.thread.argument_names?.sources.find_unchanged(&line?.file)
    }

    /// A shared variable's element and inner bounds, as the kernel's source has them.
    fn written_type(&self, symbol: &str) -> Option<(Arc<Type>, Option<Vec<u64>>)> {
        let text = self.source_at(self.thread.kernel()?.function.frames(0)[0].line.as_ref())?;
        source::shared_type(&text.text, symbol)
    }

    /// That of a shared array, if the source gives its element. Failing its shape, it is flat.
    pub(crate) fn shared_array_type(&self, array: &SharedArray) -> Option<Arc<Type>> {
        let ty = self.shared_value(array)?.ty;
        match &ty.kind {
            Kind::Struct(members) => {
                self.written_type(&array.symbol).map(|_| members[0].ty.clone())
            }
            _ => Some(ty),
        }
    }

    /// `shared::` before the name says that no other variable is meant. An error says why the name
    /// will not do.
    pub(super) fn shared_array(&self, written: &str) -> Option<Result<Value, String>> {
        let (thread, kernel) = (self.thread, self.thread.kernel()?);
        let name = written.trim_start_matches("shared::");
        let all = match thread.machine.interpreter() {
            Some(state) => SharedArray::all_in(state.launch().program().layout()),
            None => kernel.image.module.shared_arrays(&kernel.function)?,
        };
        let own = match Vec::from_iter(all.iter().filter(|own| own.name == name))[..] {
            [] => return None,
            [own] => own,
            _ => {
                return Some(Err(format!("this kernel has several shared variables named {name}")));
            }
        };
        let here = self.source().line.as_ref();
        let is_hidden = |(text, at): (Arc<Source>, &SourceLine)| {
            source::may_be_hidden(&text.text, at.line, name)
        };
        if name == written && self.source_at(here).zip(here).is_none_or(is_hidden) {
            return Some(Err(format!(
                "{name} may be another variable here; `shared::{name}` is the kernel's shared one"
            )));
        }
        self.shared_value(own).map(Ok)
    }

    fn shared_value(&self, own: &SharedArray) -> Option<Value> {
        let thread = self.thread;
        let size = match own.size {
            0 => thread.machine.shared_size(thread.lane.thread)?.checked_sub(own.address)?,
            size => size,
        };
        let declared = self.written_type(&own.symbol);
        let fits = |ty: &Type| ty.size > 0 && own.size.is_multiple_of(ty.size);
        let ty = match declared.filter(|(element, _)| fits(element)) {
            Some((element, Some(bounds))) if bounds.is_empty() && element.size == size => element,
            Some((element, bounds)) => {
                let nest = |all: Vec<u64>| {
                    all.into_iter()
                        .rfold(element.clone(), |inner, bound| Type::array_of(inner, Some(bound)))
                };
                match bounds.map(nest).filter(|row| fits(row)) {
                    Some(row) => Type::array_of(row.clone(), Some(size / row.size)),
                    None => opaque("shared variable of unknown shape", "elements", element, size),
                }
            }
            None => {
                let byte = Type::new(RAW_BYTE, 1, Kind::Integer { signed: false });
                opaque("shared variable of unknown type", "bytes", byte, size)
            }
        };
        Some(Value::new(ty, Storage::Memory(Space::Shared, own.address)))
    }
}
