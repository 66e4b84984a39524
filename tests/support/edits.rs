//! Damages real files in place. A script of plain bytes says how, so that a property test can
//! shrink it and a fuzzer can evolve it.

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::Range;
use warpdbg_dwarf::bytes::Cursor;
use warpdbg_dwarf::elf::Elf;

/// The size of one edit in a script: the part, three bytes of position, the kind of damage, and
/// three bytes of value.
pub const EDIT_BYTES: usize = 8;
/// The size of a recording's magic line and version.
pub const RECORDING_HEADER_BYTES: usize = 22;
const ELF_HEADER_BYTES: usize = 64;
const SECTION_HEADER_BYTES: usize = 64;
const SECTION_CUBIN: u32 = 0x8000_0006;
const SECTION_RELOCATED_CUBIN: u32 = 0x8000_0007;
const EXTREMES: [u64; 8] =
    [0, 1, 0x7fff_ffff, 0x8000_0000, 1 << 61, i64::MAX as u64, 1 << 63, u64::MAX];

/// A sound file, and the parts of it that damage is aimed at. Each part is as likely as any other,
/// so that a small table is not lost beside a large section.
pub struct Sample {
    pub bytes: Vec<u8>,
    parts: BTreeMap<String, Vec<Range<usize>>>,
}

impl Sample {
    /// A file with no parts that we tell apart, save for its headers at the start.
    pub fn plain(bytes: Vec<u8>) -> Self {
        let mut sample = Self { bytes, parts: BTreeMap::new() };
        sample.add("all", 0..sample.bytes.len());
        sample.add("start", 0..sample.bytes.len().min(128));
        sample
    }

    /// A cubin or a dump. The cubins within a dump are taken apart too.
    pub fn elf(bytes: Vec<u8>) -> Self {
        let mut sample = Self { bytes: Vec::new(), parts: BTreeMap::new() };
        sample.add_elf(&bytes, 0, "");
        Self { bytes, ..sample }
    }

    fn add(&mut self, part: &str, range: Range<usize>) {
        if !range.is_empty() {
            self.parts.entry(part.to_owned()).or_default().push(range);
        }
    }

    fn add_elf(&mut self, file: &[u8], base: usize, prefix: &str) {
        let elf = Elf::parse(file).unwrap();
        let table = base + Cursor::at(file, 40).u64().unwrap() as usize;
        self.add(&format!("{prefix}header"), base..base + ELF_HEADER_BYTES);
        self.add(
            &format!("{prefix}sections"),
            table..table + SECTION_HEADER_BYTES * elf.sections().count(),
        );
        for section in elf.sections() {
            let range = section.range.clone().unwrap();
            if section.kind == SECTION_RELOCATED_CUBIN && has_lines(elf.data(&section)) {
                self.add_elf(elf.data(&section), base + range.start, "cubin ");
            } else {
                // Sections of one kind differ in what follows: a function's name, or a thread's.
                let words = elf.name(&section).split('.').filter(|word| !word.is_empty());
                let count = if elf.name(&section).starts_with(".text") { 1 } else { 2 };
                let kind: Vec<_> = words.take(count).collect();
                let part = format!("{prefix}{}", kind.join("."));
                self.add(&part, base + range.start..base + range.end);
            }
        }
    }

    /// Keeps the parts whose names hold one of these words.
    pub fn aimed_at(mut self, words: &[&str]) -> Self {
        self.parts.retain(|name, _| words.iter().any(|word| name.contains(word)));
        assert!(!self.parts.is_empty(), "no part is named {words:?}");
        self
    }

    pub fn damaged(&self, script: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &[part, a, b, c, kind, x, y, z] in script.as_chunks::<EDIT_BYTES>().0 {
            let ranges = self.parts.values().nth(usize::from(part) % self.parts.len()).unwrap();
            let (position, value) =
                (u32::from_le_bytes([a, b, c, 0]) as usize, u32::from_le_bytes([x, y, z, 0]));
            let section = &mut bytes[ranges[position % ranges.len()].clone()];
            edit(section, position / ranges.len() % section.len(), kind, value as usize);
        }
        bytes
    }
}

fn edit(section: &mut [u8], at: usize, kind: u8, value: usize) {
    let extreme = EXTREMES[value % EXTREMES.len()].wrapping_sub((value / 8 % 2) as u64);
    let (at, new) = match kind % 10 {
        0 => (at, vec![value as u8]),
        1 => (at, vec![section[at] ^ 1 << (value % 8)]),
        2 => (at, vec![section[at].wrapping_add(value as u8 % 9).wrapping_sub(4)]),
        3 => (at & !3, extreme.to_le_bytes()[..4].to_vec()),
        4 => (at & !7, extreme.to_le_bytes().to_vec()),
        5 => (at, extreme.to_le_bytes().to_vec()),
        6 => (at, leb128(extreme)),
        7 => (at, (extreme as i64).to_string().into_bytes()),
        // Bytes from elsewhere in the section are likelier to make sense than random ones.
        _ => (at, section[value % section.len()..].iter().take(1 + value % 23).copied().collect()),
    };
    section[at..].iter_mut().zip(new).for_each(|(old, new)| *old = new);
}

fn leb128(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn has_lines(cubin: &[u8]) -> bool {
    Elf::parse(cubin).is_ok_and(|elf| !elf.named(".debug_line").is_empty())
}

pub fn gunzip(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
}

/// A dump without the cubins that we never look into. They are most of its bytes and its time.
pub fn slim(dump: &[u8]) -> Vec<u8> {
    let elf = Elf::parse(dump).unwrap();
    let mut headers = Cursor::at(dump, Cursor::at(dump, 40).u64().unwrap() as usize);
    let (mut file, mut table) = (dump[..ELF_HEADER_BYTES].to_vec(), Vec::new());
    for section in elf.sections() {
        let mut header = headers.take(SECTION_HEADER_BYTES).unwrap().to_vec();
        let data = elf.data(&section);
        header[24..32].copy_from_slice(&(file.len() as u64).to_le_bytes());
        match section.kind {
            SECTION_CUBIN => header[32..40].fill(0),
            SECTION_RELOCATED_CUBIN if !has_lines(data) => header[32..40].fill(0),
            _ => file.extend(data),
        }
        table.extend(header);
    }
    let table_start = file.len() as u64;
    file[40..48].copy_from_slice(&table_start.to_le_bytes());
    [file, table].concat()
}

/// The program's own cubin, out of an unpacked dump.
pub fn cubin_in(dump: &[u8]) -> Vec<u8> {
    let elf = Elf::parse(dump).unwrap();
    let cubins = elf.sections().filter(|section| section.kind == SECTION_RELOCATED_CUBIN);
    cubins.map(|section| elf.data(&section)).filter(|cubin| has_lines(cubin)).last().unwrap().into()
}

/// A recording with its entries unpacked, since a checksum would stop any damage to packed ones.
pub struct Entries {
    header: Vec<u8>,
    sample: Sample,
    entries: Vec<Range<usize>>,
}

impl Entries {
    /// Takes the first `count` entries.
    pub fn of(recording: &[u8], count: usize) -> Self {
        let (header, rest) = recording.split_at(RECORDING_HEADER_BYTES);
        let (mut rest, mut entries) = (Cursor(rest), Vec::new());
        let mut sample = Sample { bytes: Vec::new(), parts: BTreeMap::new() };
        while let Some(length) = rest.u32().filter(|_| entries.len() < count) {
            let entry = gunzip(rest.take(length as usize).unwrap());
            let range = sample.bytes.len()..sample.bytes.len() + entry.len();
            // The first byte is the kind of entry. A step's thread and sizes come early.
            sample.add(&format!("{}", entry[0]), range.clone());
            sample
                .add(&format!("{} start", entry[0]), range.start..range.end.min(range.start + 64));
            sample.bytes.extend(entry);
            entries.push(range);
        }
        Self { header: header.to_vec(), sample, entries }
    }

    pub fn damaged(&self, script: &[u8]) -> Vec<u8> {
        let (bytes, mut file) = (self.sample.damaged(script), self.header.clone());
        for entry in &self.entries {
            let mut packer = GzEncoder::new(Vec::new(), Compression::none());
            packer.write_all(&bytes[entry.clone()]).unwrap();
            let packed = packer.finish().unwrap();
            file.extend((packed.len() as u32).to_le_bytes());
            file.extend(packed);
        }
        file
    }
}
