//! Finds the registers that a guard may overwrite before an instruction.
//!
//! Neither the program nor the debugger may need them: nothing reads them again, they hold no
//! variable, and a fault that is reported late does not need them for its address.

use crate::bytes::little_endian;
use crate::sass::{Control, Instruction, Opcode, index};
use crate::{
    Address, Function, INSTRUCTION_BYTES, Piece, Place, Register, Saved, VariableLocation,
};
use std::collections::HashSet;
use std::ops::RangeInclusive;

const PREDICATES: u8 = 7;
/// The registers in which the calling convention passes arguments and results.
const ARGUMENTS: RangeInclusive<u8> = 4..=15;
/// The other registers that a called function need not preserve.
const TEMPORARIES: [u8; 2] = [0, 3];
/// The highest register that is considered, since a guard needs only a few.
const MAX_CANDIDATE: u8 = 63;
/// The highest register that every thread has: the driver gives 16, and the hardware keeps two.
const ALWAYS_ALLOCATED: u8 = 13;
/// The highest register that `setmaxnreg` surely leaves to a warp.
const LEFT_BY_RESIZING: u8 = 21;
/// The most instructions at which variables are located to free one register, as that is slow.
const MAX_LOCATED: usize = 200;

impl Function {
    /// Returns the general registers and predicates that are free before an instruction.
    pub fn scratch_registers(&self, offset: u32) -> Vec<Register> {
        self.caches.scratch.get(offset, || self.find_scratch(offset))
    }

    fn find_scratch(&self, offset: u32) -> Vec<Register> {
        // In optimised code, a callee does not know what its caller keeps or has under way.
        let is_callee = !self.is_kernel || self.is_in_subroutine(offset);
        if !self.code.edges_known || is_callee && !self.follows_convention() {
            tracing::debug!(function = %self.name, is_callee, "no register is known to be free");
            return Vec::new();
        }
        // A launch allocates no more registers than its code uses, and a write to another is a fault.
        let is_used = |number: &u8| {
            self.code.iter().any(|(_, found)| found.overwrites(Register::General(*number)))
        };
        let is_called = self.follows_convention() && !self.is_kernel;
        let least = if is_called { *ARGUMENTS.end() } else { ALWAYS_ALLOCATED };
        let highest = (0..=MAX_CANDIDATE).rev().find(is_used).unwrap_or(0).max(least);
        let is_resized = self.code.iter().any(|(_, found)| found.opcode == Opcode::Usetmaxreg);
        let highest = if is_resized { highest.min(LEFT_BY_RESIZING) } else { highest };
        let all =
            (0..=highest).map(Register::General).chain((0..PREDICATES).map(Register::Predicate));
        let mut free = Vec::from_iter(all.filter(|&register| register != Register::STACK_POINTER));
        free.retain(|&register| self.is_kernel || !self.holds_callers_value(register, offset));
        free.retain(|&register| !self.is_needed_by_earlier(register, offset));
        free.retain(|&register| !self.is_needed_later(register, offset));
        free
    }

    /// Returns whether the loader writes an address into an instruction, which a copy would lack.
    pub fn is_relocated(&self, offset: u32) -> bool {
        [(".rel", 16), (".rela", 24)].into_iter().any(|(prefix, row_bytes)| {
            let table = self.data.cubin.section(&format!("{prefix}.text.{}", self.symbol));
            let mut targets = table.chunks_exact(row_bytes).map(little_endian);
            targets.any(|at| at / u64::from(INSTRUCTION_BYTES) == index(offset) as u64)
        })
    }

    /// Returns whether calls use the standard convention. Optimised functions each have their own.
    fn follows_convention(&self) -> bool {
        self.has_variables() && self.subroutines.is_empty()
    }

    /// Returns whether `register` may hold a caller's variable, read back or not.
    fn holds_callers_value(&self, register: Register, offset: u32) -> bool {
        self.unwind_row(offset).is_none_or(|row| {
            (0..Register::ZERO).any(|n| row.saved(Register::General(n)) == Saved::In(register))
        })
    }

    fn subroutine_called(&self, offset: u32) -> Option<u32> {
        let is_start = |&at: &u32| self.subroutines.iter().any(|to| to.offsets.start == at.into());
        self.code.at(offset)?.called_offset(offset).filter(is_start)
    }

    fn is_in_subroutine(&self, offset: u32) -> bool {
        self.subroutine_at(offset).is_some()
    }

    /// Returns whether some path from `offset` reads a register, or shows a variable from it.
    fn is_needed_later(&self, register: Register, offset: u32) -> bool {
        let (mut pending, mut seen) = (vec![offset], HashSet::from([offset]));
        while let Some(at) = pending.pop() {
            let Some(instruction) = self.code.at(at) else { return true };
            if self.is_read(register, at, instruction) {
                return true;
            }
            if !instruction.overwrites(register) {
                let next = self.code.successors(at).chain(self.subroutine_called(at));
                pending.extend(next.filter(|&next| seen.insert(next)));
            }
        }
        let can_hold =
            self.has_variables() && self.register_map.places().any(|place| uses(place, register));
        can_hold
            && (seen.len() > MAX_LOCATED
                || seen.into_iter().any(|at| self.holds_variable(register, at)))
    }

    fn is_read(&self, register: Register, offset: u32, instruction: Instruction) -> bool {
        let control = instruction.control(offset);
        let is_guard = instruction.guard().is_some_and(|guard| guard.predicate == register);
        let target = (instruction.word >> 24) as u8;
        let is_target = [target, target | 1].map(Register::General).contains(&register);
        match control {
            // According to `nvdisasm`, every call reads R0.
            Control::Call if register == Register::General(0) => return true,
            // The search goes both into a subroutine and past its call.
            Control::Call if self.subroutine_called(offset).is_some() => {
                return is_guard || instruction.has_second_predicate();
            }
            Control::Return if self.is_in_subroutine(offset) => {
                return is_guard || is_target || instruction.has_second_predicate();
            }
            Control::Call | Control::Return if self.follows_convention() => {}
            _ => return instruction.may_read(register),
        }
        // In a `-G` build, arguments and results are put in place just before they are passed.
        let is_passed = || {
            let before = self.code.straight_line_before(offset);
            let mut since_call =
                before.take_while(|(at, found)| found.control(*at) != Control::Call);
            since_call.any(|(_, found)| match register {
                Register::General(_) => found.may_write(Place::Register(register)),
                _ => found.may_write_predicate(register),
            })
        };
        is_guard
            || match (control, register) {
                (Control::Call, _) => is_target && instruction.is_indirect_call() || is_passed(),
                (_, Register::General(number)) if ARGUMENTS.contains(&number) => {
                    is_target || is_passed()
                }
                (_, Register::General(number)) => !TEMPORARIES.contains(&number),
                _ => false,
            }
    }

    /// Returns whether an earlier instruction may still use a register, or need it for a fault.
    fn is_needed_by_earlier(&self, register: Register, offset: u32) -> bool {
        let needs_it = |at: u32, found: Instruction| {
            let is_base = |base: &Register| {
                *base == register || self.code.copies_of(*base, at).contains(&register)
            };
            let is_guard = found.guard().is_some_and(|guard| guard.predicate == register);
            let explains_fault = || {
                found.accesses().iter().any(|access| is_guard || access.base.iter().any(is_base))
            };
            found.may_linger_on(register) || !found.overwrites(register) && explains_fault()
        };
        let subroutines_need_it =
            || self.code.iter().any(|(at, found)| self.is_in_subroutine(at) && needs_it(at, found));
        let (mut pending, mut seen) = (vec![offset], HashSet::new());
        while let Some(after) = pending.pop() {
            for &at in self.code.predecessors(after).iter().filter(|&&at| seen.insert(at)) {
                let Some(found) = self.code.at(at) else { return true };
                // Optimised code can leave an access under way across a call.
                let is_call = found.control(at) == Control::Call && !self.follows_convention();
                if needs_it(at, found)
                    || is_call && (self.subroutine_called(at).is_none() || subroutines_need_it())
                {
                    return true;
                }
                pending.extend((!found.overwrites(register)).then_some(at));
            }
        }
        false
    }

    fn holds_variable(&self, register: Register, offset: u32) -> bool {
        // A word is read from its first place, except in a caller, which may have lost that.
        let is_call = self.code.control(offset) == Some(Control::Call);
        let uses_it = |pieces: &[Piece]| {
            let read = pieces.iter().flat_map(|piece| {
                piece.places.iter().flatten().take(if is_call { usize::MAX } else { 1 })
            });
            read.copied().any(|place| uses(place, register))
        };
        let frames = self.frames(offset);
        frames.iter().flat_map(|frame| &frame.variables).any(|variable| {
            match &self.locate(variable, offset).location {
                VariableLocation::Held { pieces }
                | VariableLocation::InMemory(Address::Behind(pieces, _))
                | VariableLocation::Dead { copy: Some(pieces), .. } => uses_it(pieces),
                _ => false,
            }
        })
    }
}

fn uses(place: Place, register: Register) -> bool {
    match place {
        Place::Register(held) | Place::UpperHalf(held) => held == register,
        Place::Slot { base, .. } => Register::General(base) == register,
        Place::Unsupported => false,
    }
}
