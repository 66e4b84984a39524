//! `.nv_debug_info_reg_sass`: which hardware places hold each PTX register, and when.

use crate::Place;
use crate::bytes::{Cursor, text};
use std::collections::HashMap;

/// One 32-bit word of a PTX register in one place.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Residence {
    pub word: u32,
    pub place: Place,
    /// The instruction that writes the place, or the first of a block that the value flows into.
    pub start: u32,
    /// The last instruction that reads the place, or the one that overwrites it.
    pub end: u32,
}

impl Residence {
    /// A stopped thread has not run the instruction at its PC, so `start` itself is too early.
    pub fn covers(&self, offset: u32) -> bool {
        self.start < offset && offset <= self.end
    }
}

#[derive(Debug, Default)]
pub(crate) struct RegisterMap {
    registers: HashMap<String, Vec<Residence>>,
    /// Instructions of the routines that ptxas has put in for such statements as `div`.
    pub in_routines: Vec<u32>,
}

/// A routine's arguments and result have its name in theirs.
const ROUTINE_MARK: &str = "___cuda_";

impl RegisterMap {
    /// Where each function's table starts in the section.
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
        read_table(&mut Cursor::at(section, start), |register, residence| {
            let name = text(register);
            map.in_routines.extend(name.contains(ROUTINE_MARK).then_some(residence.start));
            map.registers.entry(name).or_default().push(residence);
        });
        map
    }

    pub fn residences(&self, register: &str) -> &[Residence] {
        self.registers.get(register).map_or(&[], Vec::as_slice)
    }

    pub fn places(&self) -> impl Iterator<Item = Place> + '_ {
        self.registers.values().flatten().map(|own| own.place)
    }

    pub fn is_empty(&self) -> bool {
        self.registers.is_empty()
    }
}

fn read_table(table: &mut Cursor<'_>, mut found: impl FnMut(&[u8], Residence)) -> Option<()> {
    for _ in 0..table.u32()? {
        let (word, register) = (table.u32()? & 3, table.c_string()?);
        let (place, start, end) = (Place::decode(table.u32()?), table.u32()?, table.u32()?);
        found(register, Residence { word, place, start, end });
    }
    Some(())
}
