//! `.nv.info.FUNCTION`: what even a cubin without debug information says of a function.

use crate::bytes::Cursor;
use crate::elf::Elf;
use std::collections::HashMap;

/// Where one argument lies in parameter space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Parameter {
    pub address: u64,
    pub size: u64,
}

const FORMAT_SIZED: u8 = 4;
const PARAMETER_BANK: u8 = 0x0a;
const PARAMETER: u8 = 0x17;
const REGISTER_COUNT: u8 = 0x2f;
const JUMP_TABLES: u8 = 0x34;
const LARGE_PARAMETER: u8 = 0x45;

/// Returns the id and body of each attribute that has a body, up to any damage.
fn records(section: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = Cursor(section);
    std::iter::from_fn(move || {
        loop {
            let (format, attribute, size) = (rest.u8()?, rest.u8()?, rest.u16()?);
            if format == FORMAT_SIZED {
                return Some((attribute, rest.take(size.into())?));
            }
        }
    })
}

/// Returns how many registers each thread of a kernel has, if a cubin has that kernel.
pub fn register_count(cubin: &[u8], kernel: &str) -> Option<u32> {
    let elf = Elf::parse(cubin).ok()?;
    let index = elf.symbols().iter().position(|symbol| symbol.name == kernel)?;
    let counts =
        records(elf.named(".nv.info")).filter(|(attribute, _)| *attribute == REGISTER_COUNT);
    let mut bodies = counts.map(|(_, body)| Cursor(body));
    bodies.find_map(|mut body| body.u32().filter(|of| *of as usize == index).and(body.u32()))
}

/// Returns the targets of each indirect jump, by its offset.
pub(crate) fn jump_tables(section: &[u8]) -> HashMap<u32, Vec<u32>> {
    let read = |rest: &mut Cursor<'_>| {
        let (jump, _flags, count) = (rest.u32()?, rest.u32()?, rest.u32()?);
        Some((jump, (0..count).map(|_| rest.u32()).collect::<Option<_>>()?))
    };
    let lists = records(section).filter(|(attribute, _)| *attribute == JUMP_TABLES);
    let lists = lists.map(|(_, body)| Cursor(body));
    lists.flat_map(|mut rest| std::iter::from_fn(move || read(&mut rest))).collect()
}

pub(crate) fn parameters(section: &[u8]) -> Option<Vec<Parameter>> {
    let (mut base, mut found) = (0_u64, Vec::new());
    for (attribute, body) in records(section) {
        let mut fields = Cursor::at(body, 4);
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
