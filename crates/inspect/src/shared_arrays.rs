//! Shared variables by name, in a kernel without debug information.

use crate::Frame;
use crate::declarations::Shape;
use crate::reader::RAW_BYTE;
use crate::value::{Storage, Value};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::SharedArray;
use warpdbg_report::ExpressionError;
use warpdbg_source::types::{Kind, Member, Type};
use warpdbg_source::{self as source, SourceLine};
use warpdbg_target::Source;

/// Wraps an array of unknown shape in a struct, so that no index is taken for one of the source's.
fn opaque(name: &str, member: &str, element: Arc<Type>, size: u64) -> Arc<Type> {
    let ty = Type::array_of(element.clone(), Some(size / element.size));
    let member = Member::new(member, ty, 0);
    Type::new(name, size, Kind::Struct([member].into()))
}

impl Frame<'_> {
    pub(crate) fn source_at(&self, line: Option<&SourceLine>) -> Option<Arc<Source>> {
        self.thread.argument_names?.sources.find_trusted(&line?.file)
    }

    fn shared_arrays(&self) -> Option<Vec<SharedArray>> {
        let kernel = self.thread.kernel()?;
        match self.thread.machine.interpreter_state() {
            Some(state) => Some(SharedArray::all_in(state.launch().program().layout())),
            None => kernel.image.module.shared_arrays(&kernel.function),
        }
    }

    /// Reads the kernel's shared variables by their symbols, if no debug information lists them.
    pub(crate) fn undescribed_shared_variables(&self) -> Vec<warpdbg_report::Variable> {
        let is_listed = self.has_debug_info() || self.tiles().is_some();
        let all = self.shared_arrays().filter(|_| !is_listed).unwrap_or_default();
        let read = |array: SharedArray| {
            let name = format!("shared::{}", array.name);
            let value = self.shared_array(&name)?.ok()?;
            Some(warpdbg_report::Variable {
                name: array.name,
                ..self.reader().named(&name, &value)
            })
        };
        all.into_iter().filter_map(read).collect()
    }

    /// Names some bytes of a static shared variable, as [`super::parts::part_at`] does.
    pub(crate) fn shared_part(
        &self,
        address: u64,
        size: u64,
    ) -> Option<(String, Option<Arc<Type>>)> {
        let holds =
            |array: &SharedArray| (array.address..array.address + array.size).contains(&address);
        let array = self.shared_arrays()?.into_iter().find(holds)?;
        self.declarations()?.part_at(&array.symbol, array.size, address - array.address, size)
    }

    /// Finds a shared variable by name. The prefix `shared::` says that no other variable is meant;
    /// without it, the lookup fails if the source may declare another of that name.
    pub(crate) fn shared_array(&self, written: &str) -> Option<Result<Value, ExpressionError>> {
        let (thread, all) = (self.thread, self.shared_arrays()?);
        let name = written.trim_start_matches("shared::");
        let array = match Vec::from_iter(all.iter().filter(|array| array.name == name))[..] {
            [] => return None,
            [only] => only,
            _ => return Some(Err(ExpressionError::AmbiguousShared(name.to_owned()))),
        };
        let here = self.source().line.as_ref();
        let is_hidden = |(text, at): (Arc<Source>, &SourceLine)| {
            source::may_be_hidden(&text.text, at.line, name)
        };
        if name == written && self.source_at(here).zip(here).is_none_or(is_hidden) {
            return Some(Err(ExpressionError::MaybeNotShared(name.to_owned())));
        }
        let size = match array.size {
            0 => thread.machine.shared_size(thread.lane.thread)?.checked_sub(array.address)?,
            size => size,
        };
        let ty = match self.declarations()?.shape(&array.symbol, array.size) {
            Some(shaped @ (Shape::Scalar(_) | Shape::Rows(_))) => shaped.sized(Some(size)),
            Some(Shape::Elements(element)) => {
                opaque("shared variable of unknown shape", "elements", element, size)
            }
            None => {
                let byte = Type::new(RAW_BYTE, 1, Kind::Integer { signed: false });
                opaque("shared variable of unknown type", "bytes", byte, size)
            }
        };
        let ty = match &ty.kind {
            Kind::Array { element, .. } if array.size == 0 => {
                self.dynamic_shared_array(element, size)
            }
            _ => ty,
        };
        Some(Ok(Value::new(ty, Storage::Memory(Space::Shared, array.address))))
    }
}
