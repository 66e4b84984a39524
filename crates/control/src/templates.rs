//! Breakpoints on templated kernels without debug information, which cuda-gdb cannot find by name.

use crate::Controller;
use crate::breakpoints::Breakpoint;
use std::collections::BTreeSet;
use std::sync::Arc;
use warpdbg_report::Result;
use warpdbg_source::names;
use warpdbg_target::{Image, Location};

impl Controller {
    fn function_breakpoints(&self) -> impl Iterator<Item = (&Breakpoint, &str)> {
        self.breakpoints.enabled().filter_map(|breakpoint| match &breakpoint.request.location {
            Location::Function(name) => Some((breakpoint, name.as_str())),
            _ => None,
        })
    }

    /// Gives cuda-gdb the mangled name of each instance that the program's file or the agent tells of.
    pub(crate) fn bind_templates(&self) -> Result<()> {
        let Some(program) = self.target().program() else { return Ok(()) };
        for (breakpoint, name) in self.function_breakpoints() {
            let Some(id) = self.inferior.sites.id(breakpoint.number) else { continue };
            let (modules, log) = (self.known_modules(), self.target().log()?);
            let known = modules.0.iter().flat_map(|image| image.module.functions_named(name));
            let (described, bare): (Vec<_>, Vec<_>) = known
                .filter(|function| function.is_kernel)
                .partition(|function| function.has_variables());
            let launched = log.iter().flat_map(|log| log.journal.kernels.values());
            let symbols: BTreeSet<_> = bare
                .iter()
                .map(|function| &function.symbol)
                .chain(launched.map(|kernel| &kernel.symbol))
                .collect();
            for symbol in symbols {
                if symbol != name
                    && names::is_named(symbol, name)
                    && names::short_name(symbol).ends_with('>')
                    && !described.iter().any(|function| function.symbol == *symbol)
                {
                    program.also_break_at(id, symbol)?;
                }
            }
        }
        Ok(())
    }

    /// Returns whether a breakpoint names a function that only a kernel's first launch can tell of.
    pub(crate) fn awaits_symbols(&self) -> bool {
        self.function_breakpoints().any(|(breakpoint, name)| {
            let is_bound = !self.inferior.binding(breakpoint.number).addresses.is_empty();
            let has_it = |image: &Arc<Image>| !image.module.functions_named(name).is_empty();
            breakpoint.launch.is_none() && !is_bound && !self.known_modules().0.iter().any(has_it)
        })
    }
}
