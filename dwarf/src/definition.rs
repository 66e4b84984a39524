//! What a module says of one function. Nothing here is inferred.

use crate::cubin::Subroutine;
use crate::lines::Row;
use crate::memo::Memo;
use crate::ptx::Body;
use crate::regmap::{RegisterMap, Residence};
use crate::sass::Code;
use crate::scopes::{Scopes, Variable};
use crate::shared::Shared;
use crate::unwind::{FrameProgram, UnwindRow};
use crate::{Parameter, Pc, SourceFrame};
use std::ops::Range;
use std::sync::Arc;

pub(crate) struct Definition {
    pub name: Arc<str>,
    pub symbol: String,
    pub start: Pc,
    pub is_kernel: bool,
    pub code: Code,
    pub parameters: Vec<Parameter>,
    pub dynamic_shared_start: Option<u64>,
    pub subroutines: Vec<Subroutine>,
    pub rows: Vec<Row>,
    pub scopes: Scopes,
    pub register_map: RegisterMap,
    pub frame_program: Option<FrameProgram>,
    /// Set if these are its code, for the interpreter.
    pub statements: Option<Arc<Body>>,
    pub shared: Arc<Shared>,
    pub lookups: Lookups,
}

#[derive(Default)]
pub(crate) struct Lookups {
    pub frames: Memo<u32, Arc<[SourceFrame]>>,
    pub residences: Memo<String, Arc<[Residence]>>,
    unwind_rows: Memo<u32, Option<Arc<UnwindRow>>>,
}

impl Definition {
    pub fn has_variables(&self) -> bool {
        !self.scopes.scopes.is_empty()
    }

    pub fn offset(&self, pc: Pc) -> u32 {
        pc.0.wrapping_sub(self.start.0) as u32
    }

    pub fn pc(&self, offset: u32) -> Pc {
        Pc(self.start.0.wrapping_add(offset.into()))
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start.0..self.pc(self.code.size()).0
    }

    pub fn in_scope(&self, variable: &Variable, offset: u32) -> bool {
        variable.scope == 0 || self.scopes.scopes[variable.scope].contains(offset)
    }

    pub fn unwind_row(&self, offset: u32) -> Option<Arc<UnwindRow>> {
        self.lookups
            .unwind_rows
            .get(offset, || self.frame_program.as_ref()?.row(offset).map(Arc::new))
    }
}
