//! Reads declarations and parameter types from a host program's DWARF.

use crate::bytes::{Slice, slice, text};
use crate::cubin::Cubin;
use crate::elf::Elf;
use crate::info::{EntryId, Info};
use crate::type_table::TypeTable;
use crate::types::{Kind, Type};
use crate::{Arch, Assignment, names};
use gimli::{AttributeValue, DwAt, constants as dw};
use std::sync::Arc;

/// A parameter or local variable of a host function.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declaration {
    pub name: String,
    pub line: u32,
    pub is_parameter: bool,
    pub is_static: bool,
}

/// A host variable that is in scope at some instruction.
#[derive(Debug, Clone)]
pub struct Local {
    pub name: String,
    pub line: u32,
    /// Whether the variable's declaration has run.
    pub assignment: Assignment,
}

/// Returns the declarations in the first defined function that `wanted` accepts by its mangled
/// name, or by its plain name if it has none.
pub fn declarations(program: &[u8], wanted: impl Fn(&str) -> bool) -> Option<Vec<Declaration>> {
    let all = HostFunction::find(program, false, wanted)?.declarations(None)?;
    Some(all.into_iter().map(|(_, declaration)| declaration).collect())
}

/// Returns the variables at this offset in a function, innermost scope first.
pub fn locals_at(program: &[u8], symbol: &str, offset: u64) -> Option<Vec<Local>> {
    let function = HostFunction::find(program, true, |found| found == symbol)?;
    let start = function.ranges(&function.unit.entry(function.offset).ok()?).first()?.begin;
    let address = start.checked_add(offset)?;
    let rows = function.rows(start..=address)?;
    let (&(row_start, file, line), earlier) = rows.split_last()?;
    let earlier: Vec<_> = earlier.iter().filter(|row| row.1 == file).map(|row| row.2).collect();
    let mut all = function.declarations(Some(address))?;
    all.sort_by_key(|(depth, _)| std::cmp::Reverse(*depth));
    let local = |(_, found): (isize, Declaration)| Local {
        assignment: match found.line {
            _ if found.is_parameter || found.is_static => Assignment::Always,
            declared if declared < line => Assignment::Always,
            declared if declared > line => Assignment::Never,
            _ if row_start == address && !earlier.contains(&line) => Assignment::Never,
            // Execution has come back from later lines, as a loop does to its head.
            _ if earlier.iter().skip_while(|&&at| at != line).any(|&at| at > line) => {
                Assignment::Always
            }
            _ => Assignment::Sometimes,
        },
        name: found.name,
        line: found.line,
    };
    Some(all.into_iter().map(local).collect())
}

/// The names and types of a function's parameters.
pub struct Parameters {
    all: Vec<(String, Arc<Type>)>,
    /// The table from which the parameters' pointees are decoded later.
    _table: Arc<TypeTable>,
}

impl Parameters {
    /// Reads a kernel's parameters from its host stub. A template's stub is static and has no
    /// mangled name, but nvcc has it call a launcher that is named after the kernel.
    pub fn of(program: &[u8], kernel: &str) -> Option<Self> {
        let launcher = format!("__device_stub_{kernel}");
        let function =
            HostFunction::find(program, false, |found| found == kernel).or_else(|| {
                HostFunction::find(program, false, |found| names::short_name(found) == launcher)
            })?;
        let offset = function.offset.to_debug_info_offset(&function.unit.header)?;
        let elf = Elf::parse(program).ok()?;
        let names = [".debug_info", ".debug_abbrev", ".debug_str", ".debug_str_offsets"];
        let sections = names.into_iter().map(|name| (name, elf.named(name).to_vec()));
        let file = Cubin::of_sections(sections, Vec::new(), Arch::default());
        let table = TypeTable::new(Info::index(Arc::new(file)));
        let entries = table.info.tree(EntryId(offset.0))?.children.into_iter();
        let parameter = |concrete: crate::info::Entry| {
            let entry =
                concrete.origin.and_then(|origin| table.info.entry(origin)).unwrap_or(concrete);
            let ty = table.get(entry.ty);
            // The launcher takes a struct by reference.
            let ty = if let Kind::Reference(to) = &ty.kind { to.target() } else { ty };
            (entry.name.unwrap_or_default(), ty)
        };
        let all = entries.filter(|entry| entry.is(dw::DW_TAG_formal_parameter)).map(parameter);
        Some(Self { all: all.collect(), _table: table })
    }

    /// Returns each parameter's name, which may be empty, and its type.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Arc<Type>)> {
        self.all.iter().map(|(name, ty)| (name.as_str(), ty))
    }
}

type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

struct HostFunction<'a> {
    dwarf: Arc<gimli::Dwarf<Slice<'a>>>,
    unit: gimli::Unit<Slice<'a>>,
    offset: gimli::UnitOffset,
}

impl<'a> HostFunction<'a> {
    /// Finds a function by name. `needs_code` skips entries without code, as of inlined functions.
    fn find(program: &'a [u8], needs_code: bool, wanted: impl Fn(&str) -> bool) -> Option<Self> {
        let elf = Elf::parse(program).ok()?;
        let dwarf = gimli::Dwarf::load(|id| gimli::Result::Ok(slice(elf.named(id.name())))).ok()?;
        let dwarf = Arc::new(dwarf);
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let (unit, offset) = (dwarf.unit(header).ok()?, gimli::UnitOffset(0));
            let this = Self { dwarf: dwarf.clone(), unit, offset };
            if let Some(offset) = this.search(needs_code, &wanted) {
                return Some(Self { offset, ..this });
            }
        }
        tracing::debug!("the host program's debug information lacks the function");
        None
    }

    fn search(&self, needs_code: bool, wanted: impl Fn(&str) -> bool) -> Option<gimli::UnitOffset> {
        let mut entries = self.unit.entries();
        loop {
            let entry = entries.next_dfs().ok()??;
            let defined = entry.tag() == dw::DW_TAG_subprogram
                && entry.attr(dw::DW_AT_declaration).is_none()
                && !(needs_code && self.ranges(entry).is_empty());
            let name = || {
                self.string(entry, dw::DW_AT_linkage_name)
                    .or_else(|| self.string(entry, dw::DW_AT_name))
            };
            if defined && name().is_some_and(|name| wanted(&name)) {
                return Some(entry.offset());
            }
        }
    }

    fn attribute(&self, entry: &Entry<'a>, name: DwAt) -> Option<AttributeValue<Slice<'a>>> {
        let origin = |entry: &Entry<'a>| {
            let link = entry.attr_value(dw::DW_AT_specification);
            match link.or(entry.attr_value(dw::DW_AT_abstract_origin))? {
                AttributeValue::UnitRef(offset) => self.unit.entry(offset).ok(),
                _ => None,
            }
        };
        let origins = || std::iter::successors(origin(entry), origin).take(2);
        entry.attr_value(name).or_else(|| origins().find_map(|from| from.attr_value(name)))
    }

    fn string(&self, entry: &Entry<'a>, name: DwAt) -> Option<String> {
        Some(text(self.dwarf.attr_string(&self.unit, self.attribute(entry, name)?).ok()?.slice()))
    }

    fn ranges(&self, entry: &Entry<'a>) -> Vec<gimli::Range> {
        let Ok(mut ranges) = self.dwarf.die_ranges(&self.unit, entry) else { return Vec::new() };
        std::iter::from_fn(|| ranges.next().ok()?).collect()
    }

    /// Returns each declaration with its scope's depth, or only those in scope at `address`.
    fn declarations(&self, address: Option<u64>) -> Option<Vec<(isize, Declaration)>> {
        let mut entries = self.unit.entries_at_offset(self.offset).ok()?;
        let (top, mut found, mut skipped) = (entries.next_dfs().ok()??.depth(), Vec::new(), None);
        while let Some(entry) = entries.next_dfs().ok()?.filter(|entry| entry.depth() > top) {
            skipped = skipped.filter(|&depth| entry.depth() > depth);
            let is_parameter =
                entry.tag() == dw::DW_TAG_formal_parameter && entry.depth() == top + 1;
            if skipped.is_some() {
                continue;
            } else if is_parameter || entry.tag() == dw::DW_TAG_variable {
                let location =
                    entry.attr_value(dw::DW_AT_location).and_then(|value| value.exprloc_value());
                let line = self.attribute(entry, dw::DW_AT_decl_line).and_then(|v| v.udata_value());
                let name = self.string(entry, dw::DW_AT_name).unwrap_or_default();
                let is_static =
                    location.is_some_and(|bytes| bytes.0.first() == Some(&dw::DW_OP_addr.0));
                let line = line.unwrap_or(0) as u32;
                found.push((entry.depth(), Declaration { name, line, is_parameter, is_static }));
            } else if let Some(address) = address {
                let covers = |range: &gimli::Range| (range.begin..range.end).contains(&address);
                let is_open = entry.tag() == dw::DW_TAG_lexical_block
                    && self.ranges(entry).iter().any(covers);
                skipped = (!is_open).then_some(entry.depth());
            }
        }
        Some(found)
    }

    /// Returns the address, file and line of each row that starts among these addresses, in order.
    fn rows(&self, addresses: std::ops::RangeInclusive<u64>) -> Option<Vec<(u64, u64, u32)>> {
        let (mut rows, mut found) = (self.unit.line_program.clone()?.rows(), Vec::new());
        while let Some((_, row)) = rows.next_row().ok()? {
            let line =
                row.line().filter(|_| addresses.contains(&row.address()) && !row.end_sequence());
            found.extend(line.map(|line| (row.address(), row.file_index(), line.get() as u32)));
        }
        found.sort_by_key(|(address, ..)| *address);
        Some(found)
    }
}
