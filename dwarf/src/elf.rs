//! The parts of ELF that cubins, dumps and host programs have in common.

use crate::bytes::{Cursor, text};
use crate::{Arch, Error, Result};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::FileHeader;
use std::ops::Range;

pub const MACHINE_CUDA: u16 = 190;
pub const TYPE_CORE: u16 = 4;
pub(crate) const SECTION_SYMBOLS: u32 = 2;
pub(crate) const SECTION_RELA: u32 = 4;
const SECTION_NO_BITS: u32 = 8;
pub(crate) const SECTION_REL: u32 = 9;
const SECTION_EXTENDED_INDICES: u32 = 18;
const SYMBOL_BYTES: usize = 24;

/// A view of an ELF file. Headers are decoded on demand, since a dump can have a million.
pub struct Elf<'a> {
    bytes: &'a [u8],
    header: &'a FileHeader64<LE>,
    headers: &'a [SectionHeader64<LE>],
    names: &'a [u8],
}

/// An ELF section header.
#[derive(Debug, Clone)]
pub struct Section {
    pub index: usize,
    name: u32,
    pub kind: u32,
    pub address: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub entry_size: u64,
    /// The section's bytes in the file, or `None` if they lie outside it.
    pub range: Option<Range<usize>>,
}

/// An entry of an ELF symbol table.
#[derive(Debug, Clone)]
pub struct Symbol {
    pub name: String,
    pub value: u64,
    pub size: u64,
    pub section: usize,
    pub is_function: bool,
    pub is_kernel: bool,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = FileHeader64::<LE>::parse(bytes).map_err(|_| Error::NotElf)?;
        header.endian().map_err(|_| Error::NotElf)?;
        let damaged = |_| Error::Damaged("ELF section table");
        let headers = header.section_headers(LE, bytes).map_err(damaged)?;
        let mut elf = Self { bytes, header, headers, names: &[] };
        if let Ok(index) = header.shstrndx(LE, bytes) {
            elf.names = elf.linked_data(index);
        }
        Ok(elf)
    }

    pub fn machine(&self) -> u16 {
        self.header.e_machine.get(LE).0
    }

    pub fn file_type(&self) -> u16 {
        self.header.e_type.get(LE).0
    }

    /// Returns a cubin's architecture. The two CUDA ELF ABIs keep it in different bits.
    pub(crate) fn arch(&self) -> Arch {
        let flags = self.header.e_flags.get(LE).0;
        Arch(if self.header.e_ident.abi_version <= 7 { flags & 0xff } else { flags >> 8 & 0xff })
    }

    pub fn section(&self, index: usize) -> Option<Section> {
        let header = self.headers.get(index)?;
        let (kind, size) = (header.sh_type.get(LE).0, header.sh_size.get(LE));
        let start = header.sh_offset.get(LE) as usize;
        let range = match kind {
            0 | SECTION_NO_BITS => Some(0..0),
            _ => start.checked_add(size as usize).map(|end| start..end),
        };
        Some(Section {
            index,
            name: header.sh_name.get(LE),
            kind,
            address: header.sh_addr.get(LE),
            size,
            link: header.sh_link.get(LE),
            info: header.sh_info.get(LE),
            entry_size: header.sh_entsize.get(LE),
            range: range.filter(|range| range.end <= self.bytes.len()),
        })
    }

    pub fn sections(&self) -> impl Iterator<Item = Section> + '_ {
        (0..self.headers.len()).filter_map(|index| self.section(index))
    }

    pub fn name(&self, section: &Section) -> &'a str {
        let name = Cursor::at(self.names, section.name as usize).c_string();
        std::str::from_utf8(name.unwrap_or_default()).unwrap_or_default()
    }

    pub fn data(&self, section: &Section) -> &'a [u8] {
        section.range.clone().map_or(&[], |range| &self.bytes[range])
    }

    /// Returns the bytes of the section with this name, which are empty if there is none.
    pub fn named(&self, name: &str) -> &'a [u8] {
        let section = self.sections().find(|section| self.name(section) == name);
        section.map_or(&[], |section| self.data(&section))
    }

    fn linked_data(&self, index: u32) -> &'a [u8] {
        let section = self.section(index as usize);
        section.map_or(&[], |section| self.data(&section))
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        let of_kind = |kind| self.sections().find(|section| section.kind == kind);
        let Some(table) = of_kind(SECTION_SYMBOLS) else { return Vec::new() };
        let names = self.linked_data(table.link);
        let extended = of_kind(SECTION_EXTENDED_INDICES).map_or(&[][..], |found| self.data(&found));
        let symbol = |(index, row): (usize, &[u8])| {
            let mut row = Cursor(row);
            let name = Cursor::at(names, row.u32()? as usize).c_string();
            let (info, other) = (row.u8()?, row.u8()?);
            let section = match row.u16()? {
                0xffff => Cursor::at(extended, index * 4).u32().unwrap_or(0) as usize,
                section => section.into(),
            };
            Some(Symbol {
                name: text(name.unwrap_or_default()),
                value: row.u64()?,
                size: row.u64()?,
                section,
                is_function: info & 0xf == 2,
                is_kernel: other & 0x10 != 0,
            })
        };
        let rows = self.data(&table).chunks_exact(SYMBOL_BYTES);
        rows.enumerate().filter_map(symbol).collect()
    }
}
