//! A cubin's ELF layer: gives every function an address, and relocates the debug sections.

use crate::bytes::{Cursor, little_endian};
use crate::elf::{Elf, MACHINE_CUDA, SECTION_REL, SECTION_RELA, Section, Symbol};
use crate::{Arch, Error, Pc, Result};
use std::collections::HashMap;
use std::ops::Range;

/// Code that the driver has not loaded is given addresses from here on, far from any real one.
const UNLOADED_BASE: u64 = 0x7000_0000_0000_0000;

/// A cubin's sections and symbols.
#[derive(Default)]
pub(crate) struct Cubin {
    /// The file, with its debug sections relocated.
    bytes: Vec<u8>,
    pub arch: Arch,
    /// The bytes in the file and the size in memory of each section, by name.
    sections: HashMap<String, (Range<usize>, u64)>,
    /// The cubin's functions, sorted by address.
    pub functions: Vec<CodeSymbol>,
    /// The symbol and addresses of each variable that the driver has placed in global memory.
    pub placed_variables: Vec<(String, Range<u64>)>,
}

/// A function's symbol, and where its code lies.
#[derive(Debug, Clone)]
pub(crate) struct CodeSymbol {
    pub name: String,
    pub start: Pc,
    pub is_kernel: bool,
    /// The called functions that optimised code keeps inside a kernel's own section.
    pub subroutines: Vec<Subroutine>,
    /// The code's bytes in the file. For PTX, only the length counts.
    pub code: Range<usize>,
}

#[derive(Debug, Clone)]
pub(crate) struct Subroutine {
    pub symbol: String,
    pub offsets: Range<u64>,
}

impl CodeSymbol {
    pub fn addresses(&self) -> Range<u64> {
        self.start.0..self.start.0.saturating_add(self.code.len() as u64)
    }
}

impl Cubin {
    /// Makes a file that has only debug sections: those of PTX, or of a host program.
    pub fn of_sections<'a>(
        parts: impl Iterator<Item = (&'a str, Vec<u8>)>,
        functions: Vec<CodeSymbol>,
        arch: Arch,
    ) -> Self {
        let (mut bytes, mut sections) = (Vec::new(), HashMap::new());
        for (name, data) in parts {
            let range = bytes.len()..bytes.len() + data.len();
            sections.insert(name.to_owned(), (range, data.len() as u64));
            bytes.extend(data);
        }
        Self { bytes, arch, sections, functions, placed_variables: Vec::new() }
    }

    /// Parses and relocates a cubin. `variables` stands in for the driver in placing variables.
    pub fn parse(file: &[u8], variables: &dyn Fn(&str) -> Option<u64>) -> Result<Self> {
        let elf = Elf::parse(file)?;
        if elf.machine() != MACHINE_CUDA {
            return Err(Error::NotCubin(elf.machine()));
        }
        let symbols = elf.symbols();
        let mut bytes = file.to_vec();
        for section in elf.sections() {
            if matches!(section.kind, SECTION_REL | SECTION_RELA) {
                relocate(&elf, &section, &symbols, variables, &mut bytes);
            }
        }
        let functions = code_symbols(&elf, &symbols);
        let named = |found: Section| {
            (elf.name(&found).to_owned(), (found.range.unwrap_or_default(), found.size))
        };
        let sections = elf.sections().map(named).collect();
        let placed_variables =
            symbols.iter().filter_map(|symbol| placed_variable(&elf, symbol)).collect();
        Ok(Self { bytes, arch: elf.arch(), sections, functions, placed_variables })
    }

    /// Returns the bytes of a section, which are empty if there is none of this name.
    pub fn section(&self, name: &str) -> &[u8] {
        self.sections.get(name).map_or(&[], |(range, _)| &self.bytes[range.clone()])
    }

    pub fn section_size(&self, name: &str) -> Option<u64> {
        Some(self.sections.get(name)?.1)
    }

    pub fn section_names(&self) -> impl Iterator<Item = &str> {
        self.sections.keys().map(String::as_str)
    }

    pub fn code(&self, function: &CodeSymbol) -> &[u8] {
        &self.bytes[function.code.clone()]
    }
}

/// Makes up an address for a symbol's section, if that is code which is not loaded.
fn stand_in_address(elf: &Elf<'_>, symbol: &Symbol) -> Option<u64> {
    let section = elf.section(symbol.section)?;
    let unloaded = section.address == 0 && elf.name(&section).starts_with(".text");
    // Doubling the file offset leaves a gap after each function, so an end is never a start.
    unloaded.then_some(UNLOADED_BASE + 2 * section.range?.start as u64)
}

fn placed_variable(elf: &Elf<'_>, symbol: &Symbol) -> Option<(String, Range<u64>)> {
    let section = elf.section(symbol.section)?;
    // Until the driver has placed a variable, its symbol's value is an offset in its section.
    let is_placed = elf.name(&section).starts_with(".nv.global") && symbol.value > section.size;
    let addresses = symbol.value..symbol.value.checked_add(symbol.size)?;
    (is_placed && symbol.size > 0).then(|| (symbol.name.clone(), addresses))
}

fn code_symbols(elf: &Elf<'_>, symbols: &[Symbol]) -> Vec<CodeSymbol> {
    let (mut whole, mut subroutines) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for symbol in symbols.iter().filter(|symbol| symbol.is_function) {
        let Some(section) = elf.section(symbol.section) else { continue };
        match symbol.value.checked_sub(section.address) {
            Some(0) => whole.push((symbol, section)),
            Some(start) => subroutines.entry(symbol.section).or_default().push(Subroutine {
                // A subroutine's symbol is `$KERNEL$FUNCTION`.
                symbol: symbol.name.rsplit('$').next().unwrap_or_default().to_owned(),
                offsets: start..start.saturating_add(symbol.size),
            }),
            None => {}
        }
    }
    let function = |(symbol, section): (&Symbol, Section)| {
        Some(CodeSymbol {
            name: symbol.name.clone(),
            start: Pc(stand_in_address(elf, symbol).unwrap_or(symbol.value)),
            is_kernel: symbol.is_kernel,
            subroutines: subroutines.remove(&symbol.section).unwrap_or_default(),
            code: section.range.filter(|range| !range.is_empty())?,
        })
    };
    let mut functions: Vec<_> = whole.into_iter().filter_map(function).collect();
    functions.sort_by_key(|function| function.start);
    functions
}

/// Applies the relocations that the driver has not: those against code that is not loaded.
fn relocate(
    elf: &Elf<'_>,
    table: &Section,
    symbols: &[Symbol],
    variables: &dyn Fn(&str) -> Option<u64>,
    bytes: &mut [u8],
) -> Option<()> {
    let target = elf.section(table.info as usize)?;
    if !elf.name(&target).contains("debug") {
        return None;
    }
    let target = &mut bytes[target.range?];
    let has_addend = table.kind == SECTION_RELA;
    let mut apply = |mut row: Cursor<'_>| {
        let (offset, kind, symbol) = (row.u64()? as usize, row.u32()?, row.u32()?);
        let symbol = symbols.get(symbol as usize)?;
        let code = stand_in_address(elf, symbol).map(|start| start.wrapping_add(symbol.value));
        let base = code.or_else(|| variables(&symbol.name))?;
        let width = match kind {
            1 | 3 => 4,
            2 | 4 => 8,
            _ => return None,
        };
        let field = target.get_mut(offset..offset.checked_add(width)?)?;
        // With an explicit addend, the field itself holds a stale address.
        let addend = if has_addend { row.u64()? } else { little_endian(field) };
        field.copy_from_slice(&base.wrapping_add(addend).to_le_bytes()[..width]);
        Some(())
    };
    for row in elf.data(table).chunks_exact(if has_addend { 24 } else { 16 }) {
        apply(Cursor(row));
    }
    Some(())
}
