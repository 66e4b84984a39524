//! The little that we read from a host program's own DWARF.

use crate::bytes::{Slice, slice, text};
use crate::elf::Elf;
use gimli::constants as dw;

/// A parameter or local variable of a host function.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declaration {
    pub name: String,
    pub line: u32,
    pub is_parameter: bool,
    pub is_static: bool,
}

/// The declarations in the first defined function that `wanted` accepts. It gets the function's
/// mangled name, or its plain name if it has none.
pub fn declarations(program: &[u8], wanted: impl Fn(&str) -> bool) -> Option<Vec<Declaration>> {
    let elf = Elf::parse(program).ok()?;
    let dwarf = gimli::Dwarf::load(|id| gimli::Result::Ok(slice(elf.named(id.name())))).ok()?;
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        let unit = dwarf.unit(header).ok()?;
        if let Some(found) = search_unit(&dwarf, &unit, &wanted) {
            return Some(found);
        }
    }
    None
}

type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

fn search_unit<'a>(
    dwarf: &gimli::Dwarf<Slice<'a>>,
    unit: &gimli::Unit<Slice<'a>>,
    wanted: &impl Fn(&str) -> bool,
) -> Option<Vec<Declaration>> {
    let attribute = |entry: &Entry<'a>, name| {
        let origin = entry
            .attr_value(dw::DW_AT_specification)
            .or(entry.attr_value(dw::DW_AT_abstract_origin));
        entry.attr_value(name).or_else(|| match origin? {
            gimli::AttributeValue::UnitRef(offset) => unit.entry(offset).ok()?.attr_value(name),
            _ => None,
        })
    };
    let string = |entry: &Entry<'a>, name| {
        Some(text(dwarf.attr_string(unit, attribute(entry, name)?).ok()?.slice()))
    };
    let mut entries = unit.entries();
    let depth = loop {
        let entry = entries.next_dfs().ok()??;
        let defined =
            entry.tag() == dw::DW_TAG_subprogram && entry.attr(dw::DW_AT_declaration).is_none();
        let name =
            || string(entry, dw::DW_AT_linkage_name).or_else(|| string(entry, dw::DW_AT_name));
        if defined && name().is_some_and(|name| wanted(&name)) {
            break entry.depth();
        }
    };
    let mut found = Vec::new();
    while let Some(entry) = entries.next_dfs().ok()?.filter(|entry| entry.depth() > depth) {
        let is_parameter = entry.tag() == dw::DW_TAG_formal_parameter && entry.depth() == depth + 1;
        if is_parameter || entry.tag() == dw::DW_TAG_variable {
            let location =
                entry.attr_value(dw::DW_AT_location).and_then(|value| value.exprloc_value());
            found.push(Declaration {
                name: string(entry, dw::DW_AT_name).unwrap_or_default(),
                line: attribute(entry, dw::DW_AT_decl_line)
                    .and_then(|v| v.udata_value())
                    .unwrap_or(0) as u32,
                is_parameter,
                is_static: location.is_some_and(|bytes| bytes.0.first() == Some(&dw::DW_OP_addr.0)),
            });
        }
    }
    Some(found)
}
