//! Finds the cubins and the PTX in an executable, library, object file or fatbin.

use crate::bytes::Cursor;
use crate::elf::{Elf, MACHINE_CUDA};
use crate::{Error, Result};
use std::io::Read;

const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const KIND_PTX: u16 = 1;
const KIND_ELF: u16 = 2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// The most that one compressed cubin may unpack to.
pub const MAX_CUBIN_BYTES: u64 = 2 << 30;
/// The best ratio that LZ4 can reach. A larger claimed size is damage.
const MAX_LZ4_RATIO: u64 = 256;
const DAMAGED: Error = Error::Damaged("fatbin");

/// Returns every cubin in `file`, unpacked.
pub fn cubins(file: &[u8]) -> Result<Vec<Vec<u8>>> {
    if Elf::parse(file).is_ok_and(|elf| elf.machine() == MACHINE_CUDA) {
        return Ok(vec![file.to_vec()]);
    }
    Some(entries(file, KIND_ELF)?).filter(|found| !found.is_empty()).ok_or(Error::NoDeviceCode)
}

/// Returns every PTX text in `file`, unpacked, apart from that inside cubins.
pub(crate) fn ptx_texts(file: &[u8]) -> Result<Vec<Vec<u8>>> {
    entries(file, KIND_PTX)
}

/// Returns whether `file` starts as an ELF file or a fatbin does.
pub fn is_binary(file: &[u8]) -> bool {
    file.starts_with(&MAGIC) || file.starts_with(b"\x7fELF")
}

fn entries(file: &[u8], kind: u16) -> Result<Vec<Vec<u8>>> {
    let mut found = Vec::new();
    if file.starts_with(&MAGIC) {
        read_containers(file, kind, &mut found)?;
    } else {
        let elf = Elf::parse(file)?;
        read_containers(elf.named(".nv_fatbin"), kind, &mut found)?;
        if found.is_empty() {
            // An object file built with -rdc=true has only unlinked device code.
            read_containers(elf.named("__nv_relfatbin"), kind, &mut found)?;
        }
    }
    Ok(found)
}

fn read_containers(mut rest: &[u8], kind: u16, found: &mut Vec<Vec<u8>>) -> Result<()> {
    // The linker pads between containers.
    while let Some(start) = rest.windows(MAGIC.len()).position(|window| window == MAGIC) {
        let mut header = Cursor::at(rest, start + 6);
        let (header_size, size) = header.u16().zip(header.u64()).ok_or(DAMAGED)?;
        let mut after = Cursor::at(rest, start + usize::from(header_size.max(16)));
        let mut entries = Cursor(after.take(size as usize).ok_or(DAMAGED)?);
        while !entries.is_empty() {
            let entry = Entry::read(&mut entries).ok_or(DAMAGED)?;
            if entry.kind == kind {
                found.push(entry.unpack()?);
            }
        }
        rest = after.0;
    }
    Ok(())
}

struct Entry<'a> {
    kind: u16,
    flags: u64,
    packed_size: usize,
    unpacked_size: u64,
    payload: &'a [u8],
}

impl<'a> Entry<'a> {
    fn read(entries: &mut Cursor<'a>) -> Option<Self> {
        let header = entries.take(Cursor::at(entries.0, 4).u32()? as usize)?;
        let field = |offset| Cursor::at(header, offset);
        Some(Self {
            kind: field(0).u16()?,
            flags: field(40).u64()?,
            packed_size: field(16).u32()? as usize,
            unpacked_size: field(56).u64().unwrap_or(0),
            payload: entries.take(field(8).u64()? as usize)?,
        })
    }

    fn unpack(&self) -> Result<Vec<u8>> {
        if self.flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(self.payload.to_vec());
        }
        if self.unpacked_size > MAX_CUBIN_BYTES {
            return Err(Error::TooLarge { what: "compressed cubin", limit: MAX_CUBIN_BYTES });
        }
        let packed = self.payload.get(..self.packed_size).ok_or(DAMAGED)?;
        if self.flags & FLAG_LZ4 != 0 {
            if self.unpacked_size > packed.len() as u64 * MAX_LZ4_RATIO {
                return Err(DAMAGED);
            }
            return lz4_flex::decompress(packed, self.unpacked_size as usize).map_err(|_| DAMAGED);
        }
        let decoder = ruzstd::decoding::StreamingDecoder::new(packed).map_err(|_| DAMAGED)?;
        let mut cubin = Vec::new();
        decoder.take(self.unpacked_size).read_to_end(&mut cubin).map_err(|_| DAMAGED)?;
        Ok(cubin)
    }
}
