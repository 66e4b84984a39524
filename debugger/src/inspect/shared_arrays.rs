//! Shared variables by name, in a kernel without debug information.

use super::Frame;
use super::describe::RAW_BYTE;
use super::value::{Storage, Value};
use warpdbg_dwarf::types::{Kind, Type};
use warpdbg_dwarf::{SharedArray, Space, source};

impl Frame<'_> {
    /// Its type is the source's, or else it shows as bytes.
    pub(super) fn shared_array(&self, name: &str) -> Option<Value> {
        let (thread, kernel) = (self.thread, self.thread.kernel()?);
        let all = match thread.machine.interpreter() {
            Some(state) => SharedArray::all_in(state.launch().program().layout()),
            None => kernel.image.module.shared_arrays(&kernel.function)?,
        };
        let [own] = Vec::from_iter(all.iter().filter(|own| own.name == name))[..] else {
            return None;
        };
        let size = match own.size {
            0 => thread.machine.shared_size(thread.lane.thread)?.checked_sub(own.address)?,
            size => size,
        };
        let declared = || {
            let file = kernel.function.frames(0)[0].line.clone()?.file;
            let found = thread.argument_names?.sources.find(&file).filter(|own| !own.changed)?;
            let (element, bounds) = source::shared_type(&found.text, name)?;
            let row =
                bounds.iter().rfold(element, |inner, &bound| Type::array_of(inner, Some(bound)));
            Some(row).filter(|row| row.size > 0 && own.size.is_multiple_of(row.size))
        };
        let row =
            declared().unwrap_or_else(|| Type::new(RAW_BYTE, 1, Kind::Integer { signed: false }));
        let ty = match size / row.size {
            1 if !matches!(row.kind, Kind::Array { .. }) => row,
            count => Type::array_of(row, Some(count)),
        };
        Some(Value::new(ty, Storage::Memory(Space::Shared, own.address)))
    }
}
