//! `.nv_debug_info_reg_sass`: which hardware places hold each PTX register, and when.

use crate::bytes::{Cursor, text};
use crate::{Place, Register};
use std::collections::HashMap;

/// The instructions over which one place holds one 32-bit word of a PTX register.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LiveRange {
    pub word: u32,
    pub place: Place,
    /// The instruction that writes the place, or the first of a block that the value flows into.
    pub start: u32,
    /// The last instruction that reads the place, or the one that overwrites it.
    pub end: u32,
}

impl LiveRange {
    /// Returns whether the place holds the word before `offset` runs. At `start`, it does not yet.
    pub fn covers(&self, offset: u32) -> bool {
        self.start < offset && offset <= self.end
    }
}

/// The live ranges of one function's PTX registers, by name.
#[derive(Debug, Default)]
pub(crate) struct RegisterMap {
    registers: HashMap<String, Vec<LiveRange>>,
    /// Instructions of the routines that ptxas has put in for such statements as `div`.
    pub in_routines: Vec<u32>,
}

/// The text that marks the names of a ptxas routine's arguments and result.
const ROUTINE_MARK: &str = "___cuda_";

impl RegisterMap {
    /// Returns where each function's table starts in the section.
    pub fn index(section: &[u8]) -> HashMap<String, usize> {
        let (mut tables, mut rest) = (HashMap::new(), Cursor(section));
        while let Some(function) = rest.c_string() {
            let start = section.len() - rest.0.len();
            if read_table(&mut rest, |_, _| {}).is_none() {
                break;
            }
            tables.insert(text(function), start);
        }
        tables
    }

    pub fn parse(section: &[u8], start: usize) -> Self {
        let mut map = Self::default();
        read_table(&mut Cursor::at(section, start), |register, range| {
            let name = text(register);
            map.in_routines.extend(name.contains(ROUTINE_MARK).then_some(range.start));
            map.registers.entry(name).or_default().push(range);
        });
        map
    }

    pub fn live_ranges(&self, register: &str) -> &[LiveRange] {
        self.registers.get(register).map_or(&[], Vec::as_slice)
    }

    pub fn places(&self) -> impl Iterator<Item = Place> + '_ {
        self.registers.values().flatten().map(|range| range.place)
    }

    pub fn is_empty(&self) -> bool {
        self.registers.is_empty()
    }
}

fn read_table(table: &mut Cursor<'_>, mut found: impl FnMut(&[u8], LiveRange)) -> Option<()> {
    for _ in 0..table.u32()? {
        let (word, register) = (table.u32()? & 3, table.c_string()?);
        let (place, start, end) = (decode_place(table.u32()?), table.u32()?, table.u32()?);
        found(register, LiveRange { word, place, start, end });
    }
    Some(())
}

/// Decodes the class-and-index numbering of the register map and `.debug_frame`.
pub(crate) fn decode_place(number: u32) -> Place {
    let payload = number & 0xff_ffff;
    let whole = |class: fn(u8) -> Register, index: u32| match u8::try_from(index) {
        Ok(index) => Place::Register(class(index)),
        Err(_) => Place::Unsupported,
    };
    let half = |class| match whole(class, payload / 2) {
        Place::Register(register) if payload % 2 == 1 => Place::UpperHalf(register),
        lower => lower,
    };
    match number >> 24 {
        2 => whole(Register::Predicate, payload),
        4 => half(Register::General),
        5 => whole(Register::General, payload),
        6 => Place::Slot { base: Register::ZERO, offset: payload },
        7 => Place::Slot { base: (payload >> 16) as u8, offset: payload & 0xffff },
        9 => whole(Register::UniformPredicate, payload),
        0xa => half(Register::Uniform),
        0xb => whole(Register::Uniform, payload),
        _ => Place::Unsupported,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_class_of_place_decodes() {
        let cases = [
            (0x0500_001a, "R26"),
            (0x0200_0003, "P3"),
            (0x0400_0008, "R4"),
            (0x0400_0009, "R4.hi"),
            (0x0701_009c, "local[R1+0x9c]"),
            (0x0900_0001, "UP1"),
            (0x0a00_0009, "UR4.hi"),
            (0x0b00_0024, "UR36"),
            (0x0c00_0000, "?"),
            (0x0500_0100, "?"),
        ];
        for (number, name) in cases {
            assert_eq!(decode_place(number).to_string(), name);
        }
    }
}
