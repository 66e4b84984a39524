//! A kernel's parameter layout, which even a cubin without debug information has.

use crate::bytes::Cursor;

/// Where one argument lies in parameter space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Parameter {
    pub address: u64,
    pub size: u64,
}

const FORMAT_SIZED: u8 = 4;
const PARAMETER_BANK: u8 = 0x0a;
const PARAMETER: u8 = 0x17;
const LARGE_PARAMETER: u8 = 0x45;

/// Reads a `.nv.info.KERNEL` section.
pub(crate) fn parse(section: &[u8]) -> Option<Vec<Parameter>> {
    let (mut records, mut base, mut found) = (Cursor(section), 0_u64, Vec::new());
    while !records.is_empty() {
        let (format, attribute, size) = (records.u8()?, records.u8()?, records.u16()?);
        if format != FORMAT_SIZED {
            continue;
        }
        let mut fields = Cursor::at(records.take(size.into())?, 4);
        match attribute {
            PARAMETER_BANK => base = fields.u16()?.into(),
            PARAMETER => found.push((fields.u16()?, fields.u16()?, fields.u32()? >> 18)),
            LARGE_PARAMETER => found.push((fields.u16()?, fields.u16()?, fields.u32()? & 0xffff)),
            _ => {}
        }
    }
    found.sort_unstable();
    let parameter = |(_ordinal, offset, size): (u16, u16, u32)| Parameter {
        address: u64::from(offset) + base,
        size: size.into(),
    };
    Some(found.into_iter().map(parameter).collect())
}
