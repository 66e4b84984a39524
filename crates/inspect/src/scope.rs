//! The groups in which a frame's variables are listed.

use crate::value::Storage;
use crate::{Frame, Inspector, ValueHandle, Viewpoint};
use std::collections::HashMap;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_report::{Result, Variable};

/// A host frame has only locals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Locals,
    /// The locals and globals that were read from shared memory.
    Shared,
    /// The other globals.
    Globals,
    Registers,
}

impl Inspector<'_> {
    /// Innermost first. A hidden variable is named `x (outer 1)`, so that no two share a name.
    pub fn scope(&self, scope: Scope, at: Viewpoint) -> Result<Vec<ValueHandle>> {
        let mut variables = match scope {
            Scope::Registers => return Ok(handles(self.registers(at)?, at).collect()),
            Scope::Locals => return Ok(handles(self.locals(at)?.variables, at).collect()),
            Scope::Shared | Scope::Globals => self.locals(at)?.variables,
        };
        let (locals, globals) = (variables.len(), self.globals(at)?);
        let in_shared = self.in_frame(at, |frame| {
            let mut found = frame.in_shared_memory(&frame.source().variables);
            // Without debug information the locals are the kernel's arguments.
            found.resize(locals, false);
            found.extend(frame.in_shared_memory(frame.globals()));
            Ok(found)
        })?;
        variables.extend(globals);
        let listed = handles(variables, at).zip(in_shared).enumerate();
        let belongs = |(index, (handle, in_shared)): (usize, (ValueHandle, bool))| {
            let home = match in_shared && handle.variable().reading.state.has_value() {
                true => Scope::Shared,
                false if index < locals => Scope::Locals,
                false => Scope::Globals,
            };
            (home == scope).then_some(handle)
        };
        Ok(listed.filter_map(belongs).collect())
    }
}

impl Frame<'_> {
    fn in_shared_memory(&self, variables: &[Arc<warpdbg_dwarf::Variable>]) -> Vec<bool> {
        let is_shared = |variable: &Arc<_>| match self.value_of(variable).storage {
            Storage::Memory(space, at) => self.thread.resolve(space, at).0 == Space::Shared,
            _ => false,
        };
        variables.iter().map(is_shared).collect()
    }
}

fn handles(variables: Vec<Variable>, at: Viewpoint) -> impl Iterator<Item = ValueHandle> {
    let mut seen = HashMap::<String, usize>::new();
    variables.into_iter().map(move |mut variable| {
        let depth = *seen.entry(variable.name.clone()).and_modify(|count| *count += 1).or_default();
        if depth == 0 {
            return ValueHandle::new(variable, at);
        }
        variable.name += &format!(" (outer {depth})");
        ValueHandle::detached(variable)
    })
}
