//! The sections of a GPU core dump. They form a tree: each names a row of its parent's table.

use warpdbg_dwarf::Error::Damaged;
use warpdbg_dwarf::bytes::Cursor;
use warpdbg_dwarf::elf::{Elf, MACHINE_CUDA, TYPE_CORE};
use warpdbg_report::FileProblem;
use warpdbg_system::files::Bytes;

const KIND_BASE: u32 = 0x8000_0000;

#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    ManagedMemory = 1,
    GlobalMemory = 2,
    LocalMemory = 3,
    SharedMemory = 4,
    Registers = 5,
    RelocatedCubin = 7,
    Backtrace = 8,
    Devices = 9,
    Contexts = 10,
    Sms = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Lanes = 15,
    Predicates = 17,
    Parameters = 18,
    UniformRegisters = 19,
    UniformPredicates = 20,
    ConstantBanks = 21,
}

/// A row of a table: the table's section, and the row's number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowId(u32, u32);

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub id: RowId,
    bytes: &'a [u8],
}

/// Rows grow with the driver's version, so a later field may be missing.
impl Row<'_> {
    pub fn u32(&self, offset: usize) -> Option<u32> {
        Cursor::at(self.bytes, offset).u32()
    }

    pub fn u64(&self, offset: usize) -> Option<u64> {
        Cursor::at(self.bytes, offset).u64()
    }

    pub fn triple(&self, offset: usize) -> Option<[u32; 3]> {
        Some([self.u32(offset)?, self.u32(offset + 4)?, self.u32(offset + 8)?])
    }
}

#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    pub index: u32,
    pub address: u64,
    pub bytes: &'a [u8],
    row_size: usize,
}

impl<'a> Section<'a> {
    pub fn rows(self) -> impl Iterator<Item = Row<'a>> {
        let rows =
            self.bytes.chunks_exact(if self.row_size == 0 { usize::MAX } else { self.row_size });
        (0..).zip(rows).map(move |(number, bytes)| Row { id: RowId(self.index, number), bytes })
    }
}

pub(super) struct Tables {
    file: Bytes,
    /// Parent, kind and index of each section, sorted.
    sections: Vec<(RowId, u32, u32)>,
}

impl Tables {
    pub fn index(file: Bytes) -> Result<Self, FileProblem> {
        let elf = Elf::parse((*file).as_ref()).map_err(|error| match error {
            Damaged(_) => Damaged("dump").into(),
            _ => FileProblem::NotDump,
        })?;
        if elf.machine() != MACHINE_CUDA || elf.file_type() != TYPE_CORE {
            return Err(FileProblem::NotDump);
        }
        let mut sections = Vec::new();
        for section in elf.sections() {
            section.range.ok_or(Damaged("dump"))?;
            if let Some(kind) = section.kind.checked_sub(KIND_BASE) {
                sections.push((RowId(section.link, section.info), kind, section.index as u32));
            }
        }
        sections.sort_unstable();
        Ok(Self { file, sections })
    }

    pub fn section(&self, index: u32) -> Option<Section<'_>> {
        let elf = Elf::parse((*self.file).as_ref()).ok()?;
        let header = elf.section(index as usize)?;
        let (address, row_size) = (header.address, header.entry_size as usize);
        Some(Section { index, address, bytes: elf.data(&header), row_size })
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = Section<'_>> {
        let wanted = self.sections.iter().filter(move |(_, found, _)| *found == kind as u32);
        wanted.filter_map(|(_, _, index)| self.section(*index))
    }

    pub fn children(&self, parent: RowId, kind: Kind) -> impl Iterator<Item = Section<'_>> {
        let key = (parent, kind as u32);
        let first = self.sections.partition_point(|(parent, kind, _)| (*parent, *kind) < key);
        let wanted = self.sections[first..].iter().take_while(move |(p, k, _)| (*p, *k) == key);
        wanted.filter_map(|(_, _, index)| self.section(*index))
    }

    pub fn child(&self, parent: RowId, kind: Kind) -> Option<Section<'_>> {
        self.children(parent, kind).next()
    }

    pub fn rows(&self, parent: RowId, kind: Kind) -> impl Iterator<Item = Row<'_>> {
        self.children(parent, kind).flat_map(Section::rows)
    }
}
