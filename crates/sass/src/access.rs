//! The address operand of a load, store or atomic.

use crate::memory_forms::{HAS_UNIFORM, KNOWN_ARCHITECTURES, UniformFields};
use crate::opcode::form;
use crate::{Instruction, Opcode};
use std::fmt;
use warpdbg_cuda::{Arch, Register, Space};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AccessKind {
    Load,
    Store,
    Atomic,
}

/// One memory access of an instruction, at the address `base * scale + uniform + offset`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    pub space: Space,
    pub size: u32,
    /// The registers of the base, low word first. There may be none.
    pub base: Vec<Register>,
    pub scale: u64,
    pub uniform: Vec<Register>,
    pub offset: i64,
    /// The registers that receive the result, which may include those of the base.
    pub results: Vec<Register>,
    /// A bit for each lane whose address is used. Only matrix loads and stores leave lanes out.
    pub lanes: u32,
}

impl Instruction {
    /// Returns the first of [`Self::accesses`]. For a copy, that is its load.
    pub fn access(self) -> Option<Access> {
        match self.opcode {
            _ if !KNOWN_ARCHITECTURES.contains(&self.arch) => None,
            Opcode::Ldgsts => self.copy_accesses().map(|[load, _]| load),
            Opcode::Ldg256 | Opcode::Stg256 => self.wide_access(),
            _ => self.single_access(),
        }
    }

    /// Returns every address that this instruction uses, or none if its form is not known.
    pub fn accesses(self) -> Vec<Access> {
        self.copy_accesses().map_or_else(|| self.access().into_iter().collect(), Vec::from)
    }

    /// Returns the read of an mbarrier, if this instruction tests its phase. Only sm_90's
    /// mbarriers are known.
    pub fn mbarrier_test(self) -> Option<Access> {
        let uniform = UniformFields { register: 64, wide_base: None, descriptor: None };
        (self.arch == Arch::SM_90 && self.is(Opcode::Syncs, form::THIRD_IMMEDIATE))
            .then(|| self.address(AccessKind::Load, Space::Shared, 8, (40, 24), Some(uniform)))
    }

    pub(crate) fn general_registers(self, first: u32, count: u32) -> Vec<Register> {
        registers(Register::General, self.field(first, 8), count, 255)
    }

    /// Returns `count` uniform registers from a field, which is wider from sm_100 on.
    fn uniform_registers(self, first: u32, count: u32) -> Vec<Register> {
        let width = if self.arch >= Arch::SM_100 { 8 } else { 6 };
        registers(Register::Uniform, self.field(first, width), count, (1 << width) - 1)
    }

    /// Decodes an access that has no scale and no result, with its offset in this field.
    pub(crate) fn address(
        self,
        kind: AccessKind,
        space: Space,
        size: u32,
        (offset_start, offset_width): (u32, u32),
        uniform: Option<UniformFields>,
    ) -> Access {
        let words = if matches!(space, Space::Generic | Space::Global) { 2 } else { 1 };
        let is_set = |bit: Option<u32>| bit.is_some_and(|bit| self.bit(bit));
        let uniform = uniform.filter(|fields| !is_set(fields.descriptor));
        let base_words = uniform.map_or(words, |fields| 1 + u32::from(is_set(fields.wide_base)));
        let uniform = uniform.map_or(Vec::new(), |at| self.uniform_registers(at.register, words));
        let (base, results) = (self.general_registers(24, base_words), Vec::new());
        let offset = self.signed_field(offset_start, offset_width);
        Access { kind, space, size, base, scale: 1, uniform, offset, results, lanes: u32::MAX }
    }

    /// Decodes a load or store of 32 bytes.
    fn wide_access(self) -> Option<Access> {
        if self.arch < Arch::SM_89 || self.form() != form::IMMEDIATE || !self.bit(HAS_UNIFORM) {
            return None;
        }
        let is_load = self.opcode == Opcode::Ldg256;
        let (kind, register) =
            if is_load { (AccessKind::Load, 32) } else { (AccessKind::Store, 64) };
        let offset_width = if is_load && self.arch >= Arch::SM_100 { 17 } else { 19 };
        let uniform = UniformFields { register, wide_base: Some(75), descriptor: Some(76) };
        let mut access = self.address(kind, Space::Global, 32, (40, offset_width), Some(uniform));
        access.offset *= 32;
        if is_load {
            access.results = [16, 64].map(|first| self.general_registers(first, 4)).concat();
        }
        Some(access)
    }

    /// Decodes both sides of a copy from global to shared memory: its load, and then its store.
    fn copy_accesses(self) -> Option<[Access; 2]> {
        let is_known = self.arch >= Arch::SM_80 && KNOWN_ARCHITECTURES.contains(&self.arch);
        if !is_known || !self.bit(HAS_UNIFORM) {
            return None;
        }
        let is_uniform_in_shared_address = match (self.opcode, self.form()) {
            (Opcode::Ldgsts, form::UNIFORM) => true,
            (Opcode::Ldgsts, form::THIRD_UNIFORM) => false,
            _ => return None,
        };
        let (size_code, wide_base) = match self.arch < Arch::SM_100 {
            true => (self.field(73, 3).checked_sub(4)?, 70),
            false => (self.field(74, 2), 83),
        };
        let size = *[4, 8, 16].get(size_code as usize)?;
        let uniform =
            UniformFields { register: 64, wide_base: Some(wide_base), descriptor: Some(76) };
        let uniform = (!is_uniform_in_shared_address).then_some(uniform);
        let load = self.address(AccessKind::Load, Space::Global, size, (32, 12), uniform);
        let store = Access {
            kind: AccessKind::Store,
            space: Space::Shared,
            base: self.general_registers(16, 1),
            uniform: self.uniform_registers(64, is_uniform_in_shared_address.into()),
            offset: self.signed_field(44, 20),
            ..load.clone()
        };
        Some([load, store])
    }
}

/// Returns `count` consecutive registers, or none if `first` is the zero register.
fn registers(class: fn(u8) -> Register, first: u64, count: u32, zero: u64) -> Vec<Register> {
    (first..zero).take(count as usize).map(|number| class(number as u8)).collect()
}

impl fmt::Display for Access {
    /// Writes the access as in `4-byte global load from [R4.64+0x10]`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.kind {
            AccessKind::Load => "load from",
            AccessKind::Store => "store to",
            AccessKind::Atomic => "atomic on",
        };
        let width = if self.base.len() == 2 { ".64" } else { "" };
        let scale = if self.scale > 1 { format!("*{}", self.scale) } else { String::new() };
        let mut terms: Vec<_> =
            self.base.first().map(|r| format!("{r}{width}{scale}")).into_iter().collect();
        terms.extend(self.uniform.first().map(Register::to_string));
        if self.offset != 0 || terms.is_empty() {
            let sign = if self.offset < 0 { "-" } else { "" };
            terms.push(format!("{sign}{:#x}", self.offset.unsigned_abs()));
        }
        let address = terms.join("+").replace("+-", "-");
        write!(f, "{}-byte {} {action} [{address}]", self.size, self.space)
    }
}
