//! A kernel's PTX, with its debug information and the places that breakpoints have in it.

use crate::{Image, Location, Sources};
use std::collections::BTreeMap;
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_dwarf::{Function, PtxKernel};
use warpdbg_interp::Program;

/// How far past a line without code a breakpoint moves on.
const MAX_SLIDE: u32 = 50;

/// Returns the first of these places in each function and in each inlined call, as gdb does for a
/// line.
fn first_of_each(places: Vec<(Arc<Function>, u32)>) -> Vec<Pc> {
    let mut firsts = BTreeMap::new();
    for (function, offset) in places {
        let first = firsts
            .entry((function.start, function.instance_at(offset)))
            .or_insert(function.pc(offset));
        *first = function.pc(offset).min(*first);
    }
    firsts.into_values().collect()
}

/// A kernel's PTX, as the debugger and the interpreter see it.
#[derive(Clone)]
pub struct KernelCode {
    pub image: Arc<Image>,
    pub kernel: Arc<Function>,
    pub program: Arc<Program>,
}

impl KernelCode {
    /// Returns the code in a form that follows what each thread has assigned.
    pub fn tracking(PtxKernel { layout, module, kernel, .. }: PtxKernel) -> Self {
        let image = Arc::new(Image { cubin: Vec::new(), module });
        let (probed, places) = (image.clone(), layout.clone());
        let probes = move |index| {
            Some(probed.module.function_at(Pc(places.function_address(index)))?.probes())
        };
        let program =
            Program::new(layout, Some(Box::new(move |index| probes(index).unwrap_or_default())));
        Self { image, kernel, program: Arc::new(program) }
    }

    /// Returns the code in its fastest form, which follows assignments only if it has variables.
    pub fn new(found: PtxKernel) -> Self {
        let (layout, code) = (found.layout.clone(), Self::tracking(found));
        if code.kernel.has_variables() {
            code
        } else {
            Self { program: Program::new(layout, None).into(), ..code }
        }
    }

    pub(crate) fn line_at(&self, pc: Pc) -> Option<warpdbg_source::SourceLine> {
        let function = self.image.module.function_at(pc)?;
        function.frames(function.offset(pc)).last()?.line.clone()
    }

    /// Returns the addresses at which a breakpoint at this location would lie.
    pub fn addresses(&self, location: &Location, sources: &Sources) -> Vec<Pc> {
        let resolve =
            |location: &Location| first_of_each(location.resolve(&self.image.module, sources));
        match location {
            Location::Address(pc) => {
                Vec::from_iter(self.image.module.function_at(*pc).map(|_| *pc))
            }
            Location::Line { file, line } => {
                let later = (*line..line.saturating_add(MAX_SLIDE))
                    .map(|line| (line, Location::Line { file: file.clone(), line }));
                let (bound, found) = later
                    .map(|(line, at)| (line, resolve(&at)))
                    .find(|(_, found)| !found.is_empty())
                    .unwrap_or_default();
                // It stays in its own function, which may not be one of this kernel's.
                let source = found
                    .first()
                    .and_then(|&pc| self.line_at(pc))
                    .and_then(|at| sources.find(&at.file));
                let leaves = source
                    .is_none_or(|source| warpdbg_source::closes_block(&source.text, *line..bound));
                if bound != *line && leaves { Vec::new() } else { found }
            }
            _ => resolve(location),
        }
    }
}
