//! `.debug_frame`: where a function keeps its caller's registers. Register numbers need 32 bits,
//! more than gimli's register type holds, so it is decoded here.

use crate::bytes::{Cursor, little_endian};
use crate::register_map::decode_place;
use crate::{Place, Register};
use gimli::constants as dw;
use std::collections::HashMap;

/// Where a function keeps the value that a register had in its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Saved {
    In(Register),
    /// The value is in local memory, at this offset from the canonical frame address.
    OnStack(i64),
    Lost,
}

/// The rules for restoring a caller's registers at one instruction.
#[derive(Debug, Clone)]
pub struct UnwindRow {
    /// The canonical frame address is this register plus `cfa_offset`: the caller's stack pointer.
    pub cfa_register: Register,
    pub cfa_offset: i64,
    rules: HashMap<Register, Saved>,
    /// The stack slot in which each register was first stored.
    first_slots: HashMap<Register, Saved>,
}

impl UnwindRow {
    pub fn saved(&self, register: Register) -> Saved {
        self.rules.get(&register).copied().unwrap_or(Saved::Lost)
    }
}

/// The call frame instructions of one function, and those of its common entry.
#[derive(Debug)]
pub(crate) struct FrameProgram {
    code_alignment: u64,
    data_alignment: i64,
    common: Vec<u8>,
    program: Vec<u8>,
}

struct Record<'a> {
    /// The offset of this record's common entry, or `None` if it is one itself.
    common: Option<usize>,
    body: Cursor<'a>,
}

fn read_record<'a>(section: &mut Cursor<'a>) -> Option<Record<'a>> {
    // The 64-bit format has a wider length and a wider id.
    let (length, id_bytes) = match section.u32()? {
        u32::MAX => (section.u64()?, 8),
        length => (length.into(), 4),
    };
    let mut body = Cursor(section.take(length as usize)?);
    let id = body.take(id_bytes)?;
    let common = id.iter().any(|&byte| byte != 0xff).then(|| little_endian(id) as usize);
    Some(Record { common, body })
}

impl FrameProgram {
    /// Returns where each function's entry is, by the function's address.
    pub fn index(section: &[u8]) -> HashMap<u64, usize> {
        let (mut entries, mut rest) = (HashMap::new(), Cursor(section));
        loop {
            let start = section.len() - rest.0.len();
            let Some(mut record) = read_record(&mut rest) else { return entries };
            entries.extend(record.common.and(record.body.u64()).map(|address| (address, start)));
        }
    }

    pub fn parse(section: &[u8], start: usize) -> Option<Self> {
        let Record { common, body: mut program } = read_record(&mut Cursor::at(section, start))?;
        let _address_and_size = program.take(16)?;
        let common = read_record(&mut Cursor::at(section, common?))?;
        let mut body = Some(common.body).filter(|_| common.common.is_none())?;
        let (_version, augmentation) = (body.u8()?, body.c_string()?);
        let (code_alignment, data_alignment, _return) = (body.uleb()?, body.sleb()?, body.uleb()?);
        augmentation.is_empty().then(|| Self {
            code_alignment,
            data_alignment,
            common: body.0.to_vec(),
            program: program.0.to_vec(),
        })
    }

    /// Returns the rules at an instruction, or `None` if a program has an unknown operation.
    pub fn row(&self, offset: u32) -> Option<UnwindRow> {
        let (rules, first_slots) = Default::default();
        let blank =
            UnwindRow { cfa_register: Register::STACK_POINTER, cfa_offset: 0, rules, first_slots };
        let initial = self.run(&self.common, &blank, u64::MAX)?;
        let mut row = self.run(&self.program, &initial, offset.into())?;
        // ptxas writes a rule for each of the function's own spills and reloads too. Only the
        // prologue's store is of the caller's value, and that slot holds for as long as the frame.
        if (row.cfa_register, row.cfa_offset) != (initial.cfa_register, initial.cfa_offset) {
            row.rules.extend(&row.first_slots);
        }
        row.rules.retain(|register, _| initial.saved(*register) != Saved::Lost);
        Some(row)
    }

    fn run(&self, program: &[u8], initial: &UnwindRow, until: u64) -> Option<UnwindRow> {
        let (mut input, mut row, mut position) = (Cursor(program), initial.clone(), 0_u64);
        while let Some(opcode) = input.u8() {
            let advance = match gimli::DwCfa(opcode) {
                gimli::DwCfa(small @ 0x40..0x80) => u64::from(small - 0x40),
                dw::DW_CFA_advance_loc1 => input.u8()?.into(),
                dw::DW_CFA_advance_loc2 => input.u16()?.into(),
                dw::DW_CFA_advance_loc4 => input.u32()?.into(),
                operation => {
                    self.apply(operation, &mut input, &mut row, initial)?;
                    continue;
                }
            };
            position = position.saturating_add(advance.saturating_mul(self.code_alignment));
            if position > until {
                break;
            }
        }
        Some(row)
    }

    fn apply(
        &self,
        operation: gimli::DwCfa,
        input: &mut Cursor<'_>,
        row: &mut UnwindRow,
        initial: &UnwindRow,
    ) -> Option<()> {
        match operation {
            dw::DW_CFA_nop => {}
            dw::DW_CFA_def_cfa => {
                (row.cfa_register, row.cfa_offset) = (register(input)??, input.uleb()? as i64);
            }
            dw::DW_CFA_def_cfa_register => row.cfa_register = register(input)??,
            dw::DW_CFA_def_cfa_offset => row.cfa_offset = input.uleb()? as i64,
            _ => {
                let target = register(input)?;
                let rule = match operation {
                    dw::DW_CFA_undefined => Some(Saved::Lost),
                    dw::DW_CFA_same_value => target.map(Saved::In),
                    dw::DW_CFA_register => Some(register(input)?.map_or(Saved::Lost, Saved::In)),
                    dw::DW_CFA_restore_extended => target.map(|target| initial.saved(target)),
                    dw::DW_CFA_offset_extended => Some(Saved::OnStack(
                        (input.uleb()? as i64).checked_mul(self.data_alignment)?,
                    )),
                    _ => {
                        tracing::debug!(%operation, "cannot unwind past an unknown operation");
                        return None;
                    }
                };
                row.rules.extend(target.zip(rule));
                if let Some((target, slot @ Saved::OnStack(_))) = target.zip(rule) {
                    row.first_slots.entry(target).or_insert(slot);
                }
            }
        }
        Some(())
    }
}

/// Reads a register. The inner `None` is for a class of registers that holds no variables.
fn register(input: &mut Cursor<'_>) -> Option<Option<Register>> {
    Some(match decode_place(input.uleb()? as u32) {
        Place::Register(register) => Some(register),
        _ => None,
    })
}
