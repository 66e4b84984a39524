//! The groups in which a frame's variables are listed.

use crate::{Inspector, ValueHandle, Viewpoint};
use warpdbg_cuda::Space;
use warpdbg_report::Result;

/// A group of a frame's variables. A host frame has only locals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Locals,
    /// The locals and globals that were read from shared memory.
    Shared,
    /// The globals that are not in shared memory.
    Globals,
    Registers,
}

impl Inspector<'_> {
    /// Reads the variables of one scope, innermost first.
    pub fn scope(&self, scope: Scope, at: Viewpoint) -> Result<Vec<ValueHandle>> {
        let mut variables = match scope {
            Scope::Registers => self.registers(at)?,
            _ => self.locals(at)?.variables,
        };
        let local_count = variables.len();
        if matches!(scope, Scope::Locals | Scope::Registers) {
            return Ok(ValueHandle::all_in_frame(variables, at));
        }
        variables.extend(self.globals(at)?);
        if scope == Scope::Shared {
            variables.extend(self.in_frame(at, |frame| Ok(frame.undescribed_shared_variables()))?);
        }
        let belongs = |(index, handle): (usize, ValueHandle)| {
            let home = match handle.variable().reading.space() {
                Some(Space::Shared) => Scope::Shared,
                _ if index < local_count => Scope::Locals,
                _ => Scope::Globals,
            };
            (home == scope).then_some(handle)
        };
        let handles = ValueHandle::all_in_frame(variables, at);
        Ok(handles.into_iter().enumerate().filter_map(belongs).collect())
    }
}
