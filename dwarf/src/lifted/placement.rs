//! Translates the addresses in debug information to those that the interpreter uses.

use super::DEBUG_SECTIONS;
use crate::cubin::{CodeSymbol, Cubin};
use crate::elf::Elf;
use crate::location::Location;
use crate::module_data::ModuleData;
use crate::ptx::Phase;
use crate::scopes::Placement;
use crate::{Function, INSTRUCTION_BYTES, Module, Pc, Result, SourceReader, Space};
use std::collections::HashMap;
use std::sync::Arc;
use warpdbg_ptx::Layout;

/// A stand-in address for every function's depot. The next is for what the kernel cannot reach.
const DEPOT: u64 = 0xd0 << 56;
const NOWHERE: u64 = 0xe0 << 56;

/// Returns the PTX's own debug sections, with their addresses filled in.
pub(super) fn assemble(layout: &Layout) -> Vec<(&'static str, Vec<u8>)> {
    let module = layout.module();
    let mut known: HashMap<&str, u64> = layout.variables().collect();
    for (index, _, body) in module.definitions() {
        let address = |statement: usize| layout.statement_address(index, statement);
        known.extend(body.labels.iter().map(|label| (&*label.name, address(label.statement))));
        known.extend(body.depot().map(|depot| (&*depot.name, DEPOT)));
    }
    let labels = module.sections.values().flat_map(|section| &section.labels);
    known.extend(labels.map(|(name, offset)| (&**name, *offset as u64)));
    let address = |name: &str| match name.starts_with('.') {
        true => Some(0),
        false => known.get(name).copied().or(layout.address(name)).or(Some(NOWHERE)),
    };
    let section = |name| Some((name, module.sections.get(name)?.resolve(address).ok()?));
    DEBUG_SECTIONS.into_iter().filter_map(section).collect()
}

/// The cubin whose debug information describes the PTX.
pub(super) struct Origin {
    pub module: Module,
    /// The name of the shared variable at each of the cubin's addresses.
    shared: HashMap<u64, Vec<String>>,
}

impl Origin {
    pub fn new(file: &[u8], layout: &Layout, sources: SourceReader) -> Result<Self> {
        let variables: HashMap<_, _> = layout.variables().collect();
        let cubin = Cubin::parse(file, &|name| variables.get(name).copied())?;
        let (elf, mut shared) = (Elf::parse(file)?, HashMap::<_, Vec<_>>::new());
        for symbol in elf.symbols() {
            if elf.section(symbol.section).is_some_and(|it| elf.name(&it).contains(".shared")) {
                shared.entry(symbol.value).or_default().push(symbol.name);
            }
        }
        Ok(Self { module: Module::new(ModuleData::new(cubin, sources, None), None), shared })
    }

    pub fn function(&self, symbol: &str) -> Option<Arc<Function>> {
        self.module.function_at(self.module.symbols().find(|(known, _)| *known == symbol)?.1)
    }
}

/// The translation of one function's debug information from machine code to PTX statements.
pub(crate) struct Lifting<'a> {
    layout: &'a Layout,
    origin: Option<&'a Origin>,
    start: Pc,
    /// The function's machine code, if that is what the debug information describes.
    machine: Option<Arc<Function>>,
}

impl<'a> Lifting<'a> {
    pub(super) fn new(
        layout: &'a Layout,
        origin: Option<&'a Origin>,
        symbol: Option<&CodeSymbol>,
    ) -> Self {
        let machine = origin.zip(symbol).and_then(|(origin, symbol)| origin.function(&symbol.name));
        Self { layout, origin, start: symbol.map_or(Pc(0), |symbol| symbol.start), machine }
    }

    /// Returns the address by which the debug information knows the function.
    pub fn described_start(&self) -> Option<u64> {
        let described = self.machine.as_ref().filter(|machine| machine.flow().is_some());
        if self.origin.is_some() { Some(described?.start.0) } else { Some(self.start.0) }
    }

    /// Translates the address of a variable that the assembler has placed.
    fn moved(&self, origin: &Origin, space: Space, address: u64) -> Option<u64> {
        match space {
            Space::Shared => {
                let names = origin.shared.get(&address)?;
                let variables = self.layout.shared_variables().iter();
                let mut named = variables.filter(|(name, ..)| names.contains(name));
                let (_, first, _) = named.next()?;
                named.all(|(_, other, _)| other == first).then_some(*first)
            }
            Space::Parameter => {
                let parameters = &self.machine.as_ref()?.parameters;
                let index = parameters.iter().position(|parameter| parameter.address == address)?;
                self.layout.parameters().get(index).copied()
            }
            _ => self.layout.variables().any(|(_, known)| known == address).then_some(address),
        }
    }
}

impl Placement for Lifting<'_> {
    fn offset(&self, address: u64) -> u32 {
        let Some((machine, flow)) =
            self.machine.as_ref().and_then(|machine| Some((machine, machine.flow()?)))
        else {
            return self.start.offset(address);
        };
        let statement = match flow.positions.at(machine.start.offset(address)) {
            Some(position) if position.phase == Phase::Middle => position.statements.end,
            Some(position) => position.statements.start,
            None => flow.body.statements.len(),
        };
        statement as u32 * INSTRUCTION_BYTES
    }

    fn location(&self, location: Location, variable: Option<Space>) -> Location {
        match (location, self.origin) {
            (Location::Frame { offset, .. }, _) => Location::Frame { depot: 0, offset },
            (Location::Static { address: NOWHERE.., .. }, _) => Location::Unsupported,
            (Location::Static { address: address @ DEPOT.., .. }, _) => {
                Location::Frame { depot: 0, offset: (address - DEPOT) as i64 }
            }
            (Location::Static { address, space }, Some(origin)) => {
                let moved = space.or(variable).and_then(|space| self.moved(origin, space, address));
                if moved.is_none() {
                    tracing::debug!(address, ?space, "the interpreter has no such variable");
                }
                moved.map_or(Location::Unsupported, |address| Location::Static { address, space })
            }
            (other, _) => other,
        }
    }
}
