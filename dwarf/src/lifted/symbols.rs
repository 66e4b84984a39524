//! What the debug information says of a variable that the PTX names.

use crate::types::{Kind, Type};
use crate::{Module, Pc, Variable, names};
use std::sync::Arc;
use warpdbg_ptx::Layout;

impl Module {
    /// Returns the type of the variable that `layout` has at `address`. A name alone will not do:
    /// blocks, namespaces and a template's instances can each have a variable of that name.
    pub fn variable_type(&self, layout: &Layout, symbol: &str, address: u64) -> Option<Arc<Type>> {
        let name = names::plain_name(symbol);
        let is_dynamic = layout.shared_variables().contains(&(symbol.to_owned(), address, 0));
        let is_meant = |variable: &&Arc<Variable>| {
            names::last_word(&variable.name) == name
                && match is_dynamic {
                    // All dynamic shared arrays start at one address.
                    true => variable.ty.size == 0 && matches!(variable.ty.kind, Kind::Array { .. }),
                    false => variable.ty.size > 0 && variable.static_address() == Some(address),
                }
        };
        let starts = layout.reached_functions().iter().map(|&index| layout.function_address(index));
        let functions = Vec::from_iter(starts.filter_map(|start| self.function_at(Pc(start))));
        let all = functions.iter().flat_map(|it| it.variables()).chain(self.globals());
        let mut types = all.filter(is_meant).map(|variable| &variable.ty);
        types.next().filter(|first| types.all(|other| other.name == first.name)).cloned()
    }
}
