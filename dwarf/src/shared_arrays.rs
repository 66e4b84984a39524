//! The shared variables of a kernel without debug information. A release cubin keeps no symbol for
//! them, but its PTX does.

use crate::ptx::SECTION_PREFIX;
use crate::{Function, Module, names};
use std::sync::Arc;
use tracing::debug;
use warpdbg_ptx::{Layout, syntax};

/// A `__shared__` variable of a kernel.
#[derive(Debug, Clone)]
pub struct SharedArray {
    pub name: String,
    pub symbol: String,
    pub address: u64,
    /// The size in bytes, which is 0 for `extern __shared__`.
    pub size: u64,
}

impl SharedArray {
    pub fn all_in(layout: &Layout) -> Vec<Self> {
        let named = |(symbol, address, size): &(String, u64, u64)| Self {
            name: names::variable_name(symbol),
            symbol: symbol.clone(),
            address: *address,
            size: *size,
        };
        layout.shared_variables().iter().map(named).collect()
    }
}

impl Module {
    /// Lays out a kernel's shared variables from its PTX, if the result has the size in the cubin.
    pub fn shared_arrays(&self, kernel: &Function) -> Option<Vec<SharedArray>> {
        kernel.caches.shared_arrays.get_or_init(|| self.lay_out_shared_arrays(kernel)).clone()
    }

    fn lay_out_shared_arrays(&self, kernel: &Function) -> Option<Vec<SharedArray>> {
        let cubin = &self.data.cubin;
        // The linker has an order of its own, and numbers the sections.
        let text = Some(cubin.section(SECTION_PREFIX)).filter(|text| !text.is_empty())?;
        let module =
            Arc::new(syntax::Module::parse(text).inspect_err(|error| debug!(%error)).ok()?);
        let layout = Layout::new(module.clone(), &kernel.symbol, &Default::default())
            .inspect_err(|error| debug!(%error))
            .ok()?;
        let mut all = SharedArray::all_in(&layout);
        let dynamic = kernel.dynamic_shared_start?;
        let size = cubin.section_size(&format!(".nv.shared.{}", kernel.symbol))?;
        // A called function's variables have one place in all kernels.
        let is_alone = all.iter().filter(|array| array.size > 0).count() < 2
            || layout.reached_functions().len() == 1;
        // With `extern __shared__` anywhere in the module, each kernel's size is rounded up for it.
        let externs = module
            .variables
            .iter()
            .filter(|array| array.space == syntax::Space::Shared && array.size == 0);
        let mut alignments = externs.map(|array| array.alignment.max(16)).chain([1]);
        let fits = alignments
            .any(|to| layout.dynamic_shared_start().checked_next_multiple_of(to) == Some(size));
        all.iter_mut().filter(|array| array.size == 0).for_each(|array| array.address = dynamic);
        debug!(kernel = %kernel.name, is_alone, fits, "shared variables are named if both hold");
        (is_alone && fits).then_some(all)
    }
}
