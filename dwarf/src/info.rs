//! `.debug_info`: an index of functions, globals and types, and their entries on demand.

use crate::bytes::{Cursor, Slice, little_endian, slice, text};
use crate::cubin::Cubin;
use gimli::{AttributeValue as Value, DwTag, constants as dw};
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tracing::debug;

/// The depth from which entries are dropped. Heavy template code reaches about 100.
const MAX_DEPTH: usize = 512;

/// The offset of an entry in `.debug_info`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EntryId(pub usize);

/// A debugging information entry, with the attributes that warpdbg uses.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub tag: Option<DwTag>,
    pub name: Option<String>,
    pub linkage_name: Option<String>,
    pub ty: Option<EntryId>,
    pub origin: Option<EntryId>,
    pub location: Option<RawLocation>,
    pub ranges: Vec<Range<u64>>,
    numbers: Vec<(gimli::DwAt, u64)>,
    pub children: Vec<Entry>,
}

#[derive(Debug)]
pub(crate) enum RawLocation {
    Expression(Vec<u8>),
    List(Vec<(Range<u64>, Vec<u8>)>),
}

impl Entry {
    pub fn number(&self, name: gimli::DwAt) -> Option<u64> {
        Some(self.numbers.iter().find(|(found, _)| *found == name)?.1)
    }

    pub fn is(&self, tag: DwTag) -> bool {
        self.tag == Some(tag)
    }
}

/// The name of an entry, for checking source text against the debug information.
pub(crate) struct Named {
    pub name: String,
    /// A variable's line program, file number and line.
    pub declared: Option<(usize, u64, u32)>,
    /// The entry is a function, a variable or a member, and so no type.
    pub is_value: bool,
}

struct Unit {
    start: usize,
    abbreviations: gimli::Abbreviations,
    line_program: usize,
    base_address: u64,
    /// The start of this unit's part of `.debug_str_offsets`.
    strings: usize,
}

/// An index of `.debug_info`, from which entries are read on demand.
#[derive(Default)]
pub(crate) struct Info {
    file: Arc<Cubin>,
    units: Vec<Unit>,
    /// The entry of each function, by its start address.
    pub functions: HashMap<u64, EntryId>,
    /// The variables outside functions, each with its namespaces, as in `a::b::`.
    pub globals: Vec<(EntryId, String)>,
    pub enumerations: Vec<EntryId>,
    /// The file that each unit was compiled from.
    pub main_files: Vec<PathBuf>,
    pub named_types: HashMap<String, Vec<EntryId>>,
}

type RawEntry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

impl Info {
    /// Indexes a file's entries. After damage, it keeps what came before.
    pub fn index(file: Arc<Cubin>) -> Self {
        let mut info = Self { file: file.clone(), ..Self::default() };
        let mut headers = gimli::DebugInfo::from(slice(file.section(".debug_info"))).units();
        while let Ok(Some(header)) = headers.next() {
            info.index_unit(&header);
        }
        info
    }

    fn index_unit(&mut self, header: &gimli::UnitHeader<Slice<'_>>) -> Option<()> {
        let table = gimli::DebugAbbrev::from(slice(self.file.section(".debug_abbrev")));
        let abbreviations =
            header.abbreviations(&table).inspect_err(|error| debug!(%error)).ok()?;
        let start = header.offset().0;
        let (mut line_program, mut base_address, mut strings) = (0, 0, 0);
        let mut entries = header.entries(&abbreviations);
        let (mut function_depth, mut namespaces) = (None, Vec::<(isize, String)>::new());
        while let Ok(Some(entry)) = entries.next_dfs() {
            let id = EntryId(start + entry.offset().0);
            function_depth = function_depth.filter(|&depth| entry.depth() > depth);
            let number = |name| entry.attr(name).and_then(|found| number(&found.raw_value()));
            let known = strings;
            let name = || self.string(known, entry.attr_value(dw::DW_AT_name)?);
            namespaces.retain(|(depth, _)| entry.depth() > *depth);
            match entry.tag() {
                dw::DW_TAG_namespace => {
                    namespaces.extend(name().map(|name| (entry.depth(), name + "::")));
                }
                dw::DW_TAG_compile_unit => {
                    // Triton describes single registers of a tile as if they were the variable.
                    let producer = entry.attr_value(dw::DW_AT_producer);
                    if producer.and_then(|at| self.string(known, at)).as_deref() == Some("triton") {
                        break;
                    }
                    let folder =
                        entry.attr_value(dw::DW_AT_comp_dir).and_then(|at| self.string(known, at));
                    let path = name().map(|name| Path::new(&folder.unwrap_or_default()).join(name));
                    self.main_files.extend(path);
                    line_program = number(dw::DW_AT_stmt_list).unwrap_or(0) as usize;
                    base_address = number(dw::DW_AT_low_pc).unwrap_or(0);
                    strings = number(dw::DW_AT_str_offsets_base).unwrap_or(0) as usize;
                }
                dw::DW_TAG_subprogram => {
                    function_depth.get_or_insert(entry.depth());
                    self.functions.extend(number(dw::DW_AT_low_pc).map(|low| (low, id)));
                }
                dw::DW_TAG_variable if function_depth.is_none() => {
                    self.globals.push((id, namespaces.iter().map(|(_, name)| &**name).collect()));
                }
                dw::DW_TAG_structure_type
                | dw::DW_TAG_class_type
                | dw::DW_TAG_union_type
                | dw::DW_TAG_enumeration_type
                | dw::DW_TAG_typedef
                    if entry.attr(dw::DW_AT_declaration).is_none() =>
                {
                    if let Some(name) = name() {
                        self.named_types.entry(name).or_default().push(id);
                    }
                    if entry.tag() == dw::DW_TAG_enumeration_type {
                        self.enumerations.push(id);
                    }
                }
                _ => {}
            }
        }
        self.units.push(Unit { start, abbreviations, line_program, base_address, strings });
        Some(())
    }

    fn unit(&self, id: EntryId) -> Option<&Unit> {
        let after = self.units.partition_point(|unit| unit.start <= id.0);
        self.units.get(after.checked_sub(1)?)
    }

    /// Returns the offset of the line program whose file numbers this entry uses.
    pub fn line_program(&self, id: EntryId) -> usize {
        self.unit(id).map_or(0, |unit| unit.line_program)
    }

    /// Returns every entry that has a name.
    pub fn named_entries(&self) -> Vec<Named> {
        let section = gimli::DebugInfo::from(slice(self.file.section(".debug_info")));
        let mut found = Vec::new();
        for unit in &self.units {
            let Ok(header) = section.header_from_offset(gimli::DebugInfoOffset(unit.start)) else {
                continue;
            };
            let mut entries = header.entries(&unit.abbreviations);
            while let Ok(Some(entry)) = entries.next_dfs() {
                let name = entry
                    .attr_value(dw::DW_AT_name)
                    .and_then(|name| self.string(unit.strings, name));
                let number = |name| entry.attr(name).and_then(|found| number(&found.raw_value()));
                let is_variable =
                    matches!(entry.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter);
                let place = number(dw::DW_AT_decl_file).zip(number(dw::DW_AT_decl_line));
                let declared = place.filter(|_| is_variable);
                let declared = declared.map(|(file, line)| (unit.line_program, file, line as u32));
                let is_value =
                    is_variable || matches!(entry.tag(), dw::DW_TAG_subprogram | dw::DW_TAG_member);
                found.extend(name.map(|name| Named { name, declared, is_value }));
            }
        }
        found
    }

    /// Reads an entry without its children.
    pub fn entry(&self, id: EntryId) -> Option<Entry> {
        self.read(id, false)
    }

    /// Reads an entry with all that is nested in it.
    pub fn tree(&self, id: EntryId) -> Option<Entry> {
        self.read(id, true)
    }

    fn read(&self, id: EntryId, with_children: bool) -> Option<Entry> {
        let unit = self.unit(id)?;
        let section = gimli::DebugInfo::from(slice(self.file.section(".debug_info")));
        let header = section.header_from_offset(gimli::DebugInfoOffset(unit.start)).ok()?;
        let offset = gimli::UnitOffset(id.0 - unit.start);
        let mut entries = header.entries_at_offset(&unit.abbreviations, offset).ok()?;
        let mut open = vec![self.convert(unit, entries.next_dfs().ok()??)];
        let close_to = |open: &mut Vec<Entry>, depth: usize| {
            while open.len() > depth {
                let child = open.pop()?;
                open.last_mut()?.children.push(child);
            }
            Some(())
        };
        while with_children && let Ok(Some(entry)) = entries.next_dfs() {
            match usize::try_from(entry.depth()) {
                Ok(depth @ 1..MAX_DEPTH) => {
                    close_to(&mut open, depth)?;
                    open.push(self.convert(unit, entry));
                }
                Ok(MAX_DEPTH..) => {}
                _ => break,
            }
        }
        close_to(&mut open, 1)?;
        open.pop()
    }

    fn convert(&self, unit: &Unit, raw: &RawEntry<'_>) -> Entry {
        let mut entry = Entry { tag: Some(raw.tag()), ..Entry::default() };
        let mut high = None;
        for attribute in raw.attrs() {
            let value = attribute.raw_value();
            let reference = match value {
                Value::UnitRef(offset) => unit.start.checked_add(offset.0).map(EntryId),
                Value::DebugInfoRef(offset) => Some(EntryId(offset.0)),
                _ => None,
            };
            match attribute.name() {
                dw::DW_AT_name => entry.name = self.string(unit.strings, value),
                dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name => {
                    entry.linkage_name = self.string(unit.strings, value);
                }
                dw::DW_AT_type => entry.ty = reference,
                dw::DW_AT_abstract_origin | dw::DW_AT_specification => entry.origin = reference,
                dw::DW_AT_location | dw::DW_AT_data_member_location if block(&value).is_some() => {
                    entry.location = block(&value).map(RawLocation::Expression);
                }
                dw::DW_AT_location => {
                    let list = number(&value).and_then(|at| self.location_list(unit, at));
                    entry.location = Some(RawLocation::List(list.unwrap_or_default()));
                }
                dw::DW_AT_ranges => {
                    let list = number(&value).and_then(|at| self.range_list(unit, at));
                    entry.ranges = list.unwrap_or_default();
                }
                // A float is given as its bytes.
                dw::DW_AT_const_value if block(&value).is_some() => {
                    let bytes = block(&value).filter(|bytes| bytes.len() <= 8);
                    let bits = bytes.map(|bytes| (dw::DW_AT_const_value, little_endian(&bytes)));
                    entry.numbers.extend(bits);
                }
                dw::DW_AT_high_pc => high = Some(value),
                name => entry.numbers.extend(number(&value).map(|number| (name, number))),
            }
        }
        if let (Some(low), Some(high)) = (entry.number(dw::DW_AT_low_pc), high) {
            entry.ranges.push(match high {
                Value::Addr(high) => low..high,
                size => low..low.saturating_add(number(&size).unwrap_or(0)),
            });
        }
        entry
    }

    fn string(&self, offsets: usize, value: Value<Slice<'_>>) -> Option<String> {
        match value {
            Value::String(name) => Some(text(name.slice())),
            Value::DebugStrOffsetsIndex(index) => {
                let at = offsets.checked_add(index.0.checked_mul(4)?)?;
                let at = Cursor::at(self.file.section(".debug_str_offsets"), at).u32()?;
                self.string(offsets, Value::DebugStrRef(gimli::DebugStrOffset(at as usize)))
            }
            Value::DebugStrRef(at) => {
                Cursor::at(self.file.section(".debug_str"), at.0).c_string().map(text)
            }
            _ => None,
        }
    }

    fn location_list(&self, unit: &Unit, at: u64) -> Option<Vec<(Range<u64>, Vec<u8>)>> {
        let list = Cursor::at(self.file.section(".debug_loc"), at as usize);
        read_list(list, unit.base_address, |range, list| {
            let length = list.u16()?;
            Some((range, list.take(length.into())?.to_vec()))
        })
    }

    fn range_list(&self, unit: &Unit, at: u64) -> Option<Vec<Range<u64>>> {
        let list = Cursor::at(self.file.section(".debug_ranges"), at as usize);
        read_list(list, unit.base_address, |range, _| Some(range))
    }
}

/// Reads address pairs up to the pair of zeros, with whatever follows each.
fn read_list<T>(
    mut list: Cursor<'_>,
    mut base: u64,
    item: impl Fn(Range<u64>, &mut Cursor<'_>) -> Option<T>,
) -> Option<Vec<T>> {
    let mut items = Vec::new();
    loop {
        match (list.u64()?, list.u64()?) {
            (0, 0) => return Some(items),
            (u64::MAX, new_base) => base = new_base,
            (start, end) => {
                items.push(item(base.wrapping_add(start)..base.wrapping_add(end), &mut list)?);
            }
        }
    }
}

fn block(value: &Value<Slice<'_>>) -> Option<Vec<u8>> {
    match value {
        Value::Block(bytes) | Value::Exprloc(gimli::Expression(bytes)) => Some(bytes.to_vec()),
        _ => None,
    }
}

fn number(value: &Value<Slice<'_>>) -> Option<u64> {
    match *value {
        Value::Addr(address) => Some(address),
        Value::Flag(flag) => Some(flag.into()),
        Value::SecOffset(offset) => Some(offset as u64),
        Value::Sdata(signed) => Some(signed as u64),
        _ => value.udata_value(),
    }
}
