//! The address operand of a load, store or atomic.

use super::instruction::{Instruction, LDG_256, LDGSTS, LDL, STG_256, STL};
use crate::bytes::sign_extend;
use crate::{Register, Space};
use std::fmt;

const MBARRIER_TEST: u64 = 0x5a7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AccessKind {
    Load,
    Store,
    Atomic,
}

/// The address is `base * scale + uniform + offset`.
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
}

impl Instruction {
    /// For a copy from global to shared memory, this is its load.
    pub fn access(self) -> Option<Access> {
        match self.operation() {
            LDGSTS => self.copy_accesses().map(|[load, _]| load),
            LDG_256 | STG_256 if self.sm >= 100 => Some(self.wide_access()),
            _ => self.plain_access(),
        }
    }

    /// If it tests an mbarrier's phase, the read of that. Only sm_90's form is known.
    pub fn mbarrier_test(self) -> Option<Access> {
        (self.sm == 90 && self.field(0, 12) == MBARRIER_TEST).then(|| Access {
            kind: AccessKind::Load,
            space: Space::Shared,
            size: 8,
            base: registers(Register::General, self.field(24, 8), 1, 255),
            scale: 1,
            uniform: self.uniform_registers(64, 1),
            offset: sign_extend(self.field(40, 24), 24),
            results: Vec::new(),
        })
    }

    /// Every address that it uses.
    pub fn accesses(self) -> Vec<Access> {
        self.copy_accesses().map_or_else(|| self.access().into_iter().collect(), Vec::from)
    }

    /// From sm_100 on, there are more than 63 uniform registers.
    fn uniform_registers(self, first: u32, count: u32) -> Vec<Register> {
        let width = if self.sm >= 100 { 8 } else { 6 };
        registers(Register::Uniform, self.field(first, width), count, (1 << width) - 1)
    }

    /// One whose address is a 64-bit register, with a descriptor or a uniform offset.
    fn global_access(self, kind: AccessKind, size: u32, uniform: u32, offset: i64) -> Access {
        Access {
            kind,
            space: Space::Global,
            size,
            base: registers(Register::General, self.field(24, 8), 2, 255),
            scale: 1,
            uniform: self.uniform_registers(uniform, if self.bit(76) { 0 } else { 2 }),
            offset,
            results: Vec::new(),
        }
    }

    fn wide_access(self) -> Access {
        let offset = |width| sign_extend(self.field(40, width), width) * 32;
        if self.operation() == STG_256 {
            return self.global_access(AccessKind::Store, 32, 64, offset(19));
        }
        let half = |first| registers(Register::General, self.field(first, 8), 4, 255);
        let results = [half(16), half(64)].concat();
        Access { results, ..self.global_access(AccessKind::Load, 32, 32, offset(17)) }
    }

    fn copy_accesses(self) -> Option<[Access; 2]> {
        if self.operation() != LDGSTS {
            return None;
        }
        let size = match self.sm {
            ..100 => self.transfer_size(),
            _ => 4 << self.field(74, 2),
        };
        let offset = sign_extend(self.field(32, 12), 12);
        let mut load = self.global_access(AccessKind::Load, size, 64, offset);
        // In this form, the uniform register belongs to the shared address.
        let is_shared_uniform = !self.bit(9);
        load.uniform.retain(|_| !is_shared_uniform);
        let store = Access {
            kind: AccessKind::Store,
            space: Space::Shared,
            base: registers(Register::General, self.field(16, 8), 1, 255),
            uniform: self.uniform_registers(64, is_shared_uniform.into()),
            offset: sign_extend(self.field(44, 20), 20),
            ..load.clone()
        };
        Some([load, store])
    }

    fn plain_access(self) -> Option<Access> {
        use AccessKind::{Atomic, Load, Store};
        let operation = self.operation();
        let (kind, space) = match operation {
            0x180 => (Load, Space::Generic),
            0x181 => (Load, Space::Global),
            LDL => (Load, Space::Local),
            0x184 => (Load, Space::Shared),
            0x185 => (Store, Space::Generic),
            0x186 => (Store, Space::Global),
            STL => (Store, Space::Local),
            0x188 => (Store, Space::Shared),
            0x18a | 0x18b | 0x1a2 => (Atomic, Space::Generic),
            0x18c | 0x18d => (Atomic, Space::Shared),
            0x18e | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9 => (Atomic, Space::Global),
            _ => return None,
        };
        let is_float_atomic = matches!(operation, 0x1a2 | 0x1a3 | 0x1a6);
        let size = match (kind, self.field(73, 3)) {
            (Atomic, 7) if is_float_atomic => 8,
            (Atomic, 2 | 5 | 6) if !is_float_atomic => 8,
            (Atomic, _) => 4,
            _ => self.transfer_size(),
        };
        let far = matches!(space, Space::Generic | Space::Global) && self.bit(72);
        let has_uniform = self.bit(11) && self.bit(91);
        let is_reduction = matches!(operation, 0x18e | 0x1a6);
        let wide_flag = if kind == Atomic && !is_reduction { 70 } else { 90 };
        // From sm_80 on, the uniform register is mostly a descriptor, and no part of the address.
        let is_descriptor = far && self.sm >= 80 && self.bit(if kind == Atomic { 71 } else { 76 });
        let wide_base = far && (!has_uniform || is_descriptor || self.bit(wide_flag));
        let uniform = if kind == Load { 32 } else { 64 };
        let offset = match operation {
            0x180 | 0x185 if !has_uniform => sign_extend(self.field(32, 32), 32),
            _ if kind == Atomic && self.sm >= 100 && far => sign_extend(self.field(40, 23), 23),
            _ => sign_extend(self.field(40, 24), 24),
        };
        let has_result = kind != Store && !is_reduction;
        Some(Access {
            kind,
            space,
            size,
            base: registers(Register::General, self.field(24, 8), 1 + u32::from(wide_base), 255),
            scale: if space == Space::Shared {
                [1, 4, 8, 16][self.field(78, 2) as usize]
            } else {
                1
            },
            uniform: match has_uniform && !is_descriptor {
                true => self.uniform_registers(uniform, 1 + u32::from(far)),
                false => Vec::new(),
            },
            offset,
            results: match has_result {
                true => registers(Register::General, self.field(16, 8), size.div_ceil(4), 255),
                false => Vec::new(),
            },
        })
    }
}

/// Consecutive registers, or none for the one numbered `zero`.
fn registers(class: fn(u8) -> Register, first: u64, count: u32, zero: u64) -> Vec<Register> {
    (first..zero).take(count as usize).map(|number| class(number as u8)).collect()
}

impl fmt::Display for Access {
    /// `4-byte global load from [R4.64+0x10]`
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
