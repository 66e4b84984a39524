//! What the debug information says of a variable that the PTX names.

use crate::types::{Kind, Type};
use crate::{Module, Pc, Variable, names};
use std::sync::Arc;
use warpdbg_ptx::Layout;

impl Module {
    /// The type of the variable that `layout` has at `address`. A name alone will not do: blocks,
    /// namespaces and a template's instances can each have a variable of that name.
    pub fn variable_type(&self, layout: &Layout, symbol: &str, address: u64) -> Option<Arc<Type>> {
        let name = names::plain_name(symbol);
        let is_dynamic = layout.shared_variables().contains(&(symbol.to_owned(), address, 0));
        let is_meant = |own: &&Arc<Variable>| {
            names::last_word(&own.name) == name
                && match is_dynamic {
                    // All of these start at one address.
                    true => own.ty.size == 0 && matches!(own.ty.kind, Kind::Array { .. }),
                    false => own.ty.size > 0 && own.static_address() == Some(address),
                }
        };
        let starts = layout.reached_functions().iter().map(|&own| layout.function_address(own));
        let functions = Vec::from_iter(starts.filter_map(|start| self.function_at(Pc(start))));
        let all = functions.iter().flat_map(|own| own.variables()).chain(self.globals());
        let mut types = all.filter(is_meant).map(|own| &own.ty);
        types.next().filter(|first| types.all(|other| other.name == first.name)).cloned()
    }
}
