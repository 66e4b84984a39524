//! One 128-bit instruction.

use crate::memory_forms::HAS_UNIFORM;
use crate::opcode::Opcode::{self, *};
use crate::opcode::{Writes, form};
use std::ops::Range;
use warpdbg_cuda::{Arch, INSTRUCTION_BYTES, Place, Register};

/// One machine instruction, or a stand-in for one PTX statement.
#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    /// The instruction's 128 bits.
    pub word: u128,
    pub opcode: Opcode,
    pub(crate) arch: Arch,
    /// The control flow of the PTX statement that this stands for. The word is then a `NOP`.
    pub(crate) statement: Option<Control>,
}

/// What an instruction does to the flow of control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Next,
    Jump {
        target: u32,
        conditional: bool,
    },
    IndirectJump,
    Call,
    Return,
    Exit,
    /// `__syncthreads()` and its relatives.
    Barrier,
    Trap,
}

/// A guard predicate: its instruction runs only in lanes where `predicate` equals `wanted`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guard {
    pub predicate: Register,
    pub wanted: bool,
}

/// The number of `PT`, the predicate that is always set.
pub(crate) const ALWAYS: u64 = 7;

impl Instruction {
    /// Decodes the 128 bits of an instruction for an architecture.
    pub fn new(word: u128, arch: Arch) -> Self {
        Self { word, opcode: Opcode::decode(word, arch), arch, statement: None }
    }

    /// Makes a stand-in for a PTX statement, which has only control flow.
    pub fn of_statement(control: Control, is_guarded: bool, arch: Arch) -> Self {
        let guard = if is_guarded { 0 } else { ALWAYS };
        Self { statement: Some(control), ..Self::new((Nop.number() | guard << 12).into(), arch) }
    }

    pub(crate) fn field(self, first: u32, width: u32) -> u64 {
        (self.word >> first & ((1 << width) - 1)) as u64
    }

    pub(crate) fn bit(self, position: u32) -> bool {
        self.field(position, 1) == 1
    }

    /// Reads a field as a two's complement number.
    pub(crate) fn signed_field(self, first: u32, width: u32) -> i64 {
        (self.field(first, width) << (64 - width)) as i64 >> (64 - width)
    }

    /// Returns the operand form, which is one of [`form`]'s constants.
    pub(crate) fn form(self) -> u64 {
        self.field(9, 3)
    }

    pub(crate) fn is(self, opcode: Opcode, form: u64) -> bool {
        self.opcode == opcode && self.form() == form
    }

    /// Returns this instruction's guard predicate, unless it always runs.
    pub fn guard(self) -> Option<Guard> {
        let predicate = Register::Predicate(self.field(12, 3) as u8);
        (self.field(12, 4) != ALWAYS).then_some(Guard { predicate, wanted: !self.bit(15) })
    }

    /// Returns the further predicate without which a branch, copy or wide load does nothing.
    pub fn second_guard(self) -> Option<Guard> {
        let predicate = Register::Predicate(self.field(87, 3) as u8);
        let has_one = matches!(self.opcode, Bra | Ldgsts | Ldg256) && self.field(87, 4) != ALWAYS;
        has_one.then_some(Guard { predicate, wanted: !self.bit(90) })
    }

    /// Returns false only if this instruction surely leaves a predicate unchanged.
    pub fn may_write_predicate(self, predicate: Register) -> bool {
        let Register::Predicate(number) = predicate else { return true };
        match self.opcode {
            _ if self.written_registers().is_none() => true,
            Mov | Fmul | Fadd | Ffma | Ldl | Lds | St | Stg | Stl | Sts | Nop | Bar => false,
            Bsync | Break | CallAbs | CallRel | Bssy | Yield | Bra | Warpsync => false,
            _ => [81, 84].iter().any(|&first| self.field(first, 3) == number.into()),
        }
    }

    /// Returns false only if this instruction surely leaves a uniform register unchanged.
    pub fn may_write_uniform(self, register: Register) -> bool {
        let Register::Uniform(number) = register else { return true };
        let first = self.field(16, 8);
        match self.opcode {
            Uniform | R2ur | R2urSm75 | S2ur | Ldcu => (first..first + 4).contains(&number.into()),
            _ => self.written_registers().is_none(),
        }
    }

    pub fn control(self, offset: u32) -> Control {
        if let Some(control) = self.statement {
            return control;
        }
        match self.opcode {
            Bra => {
                // A branch can also test a second predicate, or the warp's convergence.
                let is_guarded = self.guard().is_some() || self.second_guard().is_some();
                let tests_more = self.field(32, 2) != 0 || self.form() != form::IMMEDIATE;
                Control::Jump {
                    target: self.relative_target(offset),
                    conditional: is_guarded || tests_more,
                }
            }
            Brx | Brxu | Jmp | Jmx | Jmxu => Control::IndirectJump,
            CallAbs | CallRel => Control::Call,
            Ret => Control::Return,
            Exit => Control::Exit,
            Bar => Control::Barrier,
            Bpt => Control::Trap,
            _ => Control::Next,
        }
    }

    /// Returns whether this is `BRA.DIV`, which only a diverged warp takes.
    pub(crate) fn branches_if_diverged(self) -> bool {
        self.opcode == Bra && self.field(32, 2) == 2
    }

    fn relative_target(self, offset: u32) -> u32 {
        let high = self.signed_field(34, 48);
        let words =
            if self.arch < Arch::SM_90 { high } else { high << 8 | self.field(16, 8) as i64 };
        u32::try_from(i64::from(offset) + i64::from(INSTRUCTION_BYTES) + words * 4)
            .unwrap_or(u32::MAX)
    }

    /// Returns the target of a call at `offset`, if that is a subroutine within the function.
    pub fn called_offset(self, offset: u32) -> Option<u32> {
        self.is(CallRel, form::IMMEDIATE).then(|| self.relative_target(offset))
    }

    /// Returns the bytes that a plain load or store moves. The last code is sm_75's `.U.128`.
    pub(crate) fn transfer_size(self) -> u32 {
        [1, 1, 2, 2, 4, 8, 16, 16][self.field(73, 3) as usize]
    }

    /// Returns the general registers that this instruction may write, or `None` if that is unknown.
    pub fn written_registers(self) -> Option<Range<u32>> {
        let count = match self.opcode.registers().0 {
            _ if self.mbarrier_test().is_some() => return Some(0..0),
            _ if self.is(Mov, form::REGISTERS) => 1 + u32::from(self.bit(80)),
            Writes::Nothing => return Some(0..0),
            Writes::One => 1,
            Writes::Two => 2,
            Writes::OneOrTwo => 1 + u32::from(self.arch >= Arch::SM_120),
            Writes::Loaded => self.transfer_size().div_ceil(4),
            Writes::Unknown => return None,
        };
        // A result of several words starts at an even register.
        let first = self.field(16, 8) as u32;
        Some(first..first + if first % 2 == 1 { 1 } else { count })
    }

    /// Returns false only if `place` surely keeps its value. A callee's writes do not count.
    pub fn may_write(self, place: Place) -> bool {
        let Some(register) = place.general_register() else { return true };
        let stores_over = || {
            let Place::Slot { base, offset } = place else { return false };
            let stored = self.slots(Stl).filter(|(stored_base, _)| *stored_base == base);
            stored.is_some_and(|(_, bytes)| bytes.start < offset + 4 && offset < bytes.end)
        };
        self.written_registers().is_none_or(|all| all.contains(&register.into())) || stores_over()
    }

    /// Returns whether `place` surely keeps its value, even if it is copied to itself.
    pub(crate) fn preserves(self, place: Place) -> bool {
        !self.may_write(place) || self.copied_into(place, 4) == Some(place)
    }

    /// Returns the place whose low `size` bytes this instruction always copies to `place`, if it is
    /// such a move, spill or reload.
    pub fn copied_into(self, place: Place, size: u32) -> Option<Place> {
        let general = |first: u32, word: u32| {
            let number = u8::try_from(self.field(first, 8) as u32 + word).ok()?;
            Some(Place::Register(Register::General(number)))
        };
        if self.guard().is_some() {
            return None;
        }
        if self.is_permute() {
            return self.permuted_into(place, size);
        }
        match place {
            Place::UpperHalf(whole) => match self.copied_into(Place::Register(whole), 4)? {
                Place::Register(source) => Some(Place::UpperHalf(source)),
                _ => None,
            },
            Place::Register(Register::General(number)) => {
                let written = self.written_registers().filter(|w| w.contains(&number.into()))?;
                let word = u32::from(number) - written.start;
                if self.is(Mov, form::REGISTERS) {
                    return general(32, word);
                }
                let (base, bytes) =
                    self.slots(Ldl).filter(|(_, bytes)| bytes.len() >= size as usize)?;
                Some(Place::Slot { base, offset: bytes.start + word * 4 })
            }
            Place::Slot { base, offset } => {
                let (stored_base, bytes) = self.slots(Stl)?;
                let whole =
                    stored_base == base && bytes.len() >= size as usize && bytes.contains(&offset);
                general(32, whole.then(|| (offset - bytes.start) / 4)?)
            }
            _ => None,
        }
    }

    /// Returns `[a, b]` if this instruction is `a ^= b`.
    pub(crate) fn xor_in_place(self) -> Option<[Place; 2]> {
        let [to, a, b] = [16, 24, 32]
            .map(|first| Place::Register(Register::General(self.field(first, 8) as u8)));
        let is_xor = self.is(Lop3, form::REGISTERS)
            && self.field(72, 8) == crate::encode::XOR.into()
            && self.guard().is_none();
        (is_xor && a != b && (to == a || to == b)).then_some([to, if to == a { b } else { a }])
    }

    /// Returns whether this is a byte permutation, which is how 16-bit halves are moved.
    pub fn is_permute(self) -> bool {
        self.is(Prmt, form::IMMEDIATE) && self.field(72, 3) == 0
    }

    fn permuted_into(self, place: Place, size: u32) -> Option<Place> {
        let (half, number) = match place {
            Place::Register(Register::General(number)) => (0, number),
            Place::UpperHalf(Register::General(number)) => (1, number),
            _ => return None,
        };
        let (low, high) = (self.field(32 + 8 * half, 4), self.field(36 + 8 * half, 4));
        let is_half = matches!(low, 0 | 2 | 4 | 6) && (size == 1 || (size == 2 && high == low + 1));
        let source = Register::General(self.field(if low < 4 { 24 } else { 64 }, 8) as u8);
        let source = if low % 4 == 0 { Place::Register(source) } else { Place::UpperHalf(source) };
        (is_half && self.field(16, 8) == number.into()).then_some(source)
    }

    /// Returns the slot within this spill that is aligned like `slot`.
    pub fn stored_slot_like(self, slot: Place) -> Option<Place> {
        let (Place::Slot { base, offset }, (stored_base, bytes)) = (slot, self.slots(Stl)?) else {
            return None;
        };
        (stored_base == base)
            .then_some(Place::Slot { base, offset: bytes.start + offset % self.transfer_size() })
    }

    /// Returns whether this is a spill that does not touch the first `size` bytes of `slot`.
    pub fn stores_beside(self, slot: Place, size: u32) -> bool {
        let (Place::Slot { base, offset }, Some((stored_base, bytes))) = (slot, self.slots(Stl))
        else {
            return false;
        };
        stored_base == base && (bytes.end <= offset || offset + size <= bytes.start)
    }

    /// Returns the base register and the bytes of a local load or store, unless a uniform register
    /// is added to its address.
    fn slots(self, opcode: Opcode) -> Option<(u8, Range<u32>)> {
        let offset = self.field(40, 24) as u32;
        let bytes = offset..offset + self.transfer_size();
        let is_fixed = || {
            !self.bit(HAS_UNIFORM) || self.access().is_some_and(|access| access.uniform.is_empty())
        };
        (self.opcode == opcode && is_fixed()).then_some((self.field(24, 8) as u8, bytes))
    }
}
