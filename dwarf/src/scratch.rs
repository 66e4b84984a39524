//! The registers that code which is put in before an instruction may overwrite.
//!
//! Neither the program nor the debugger may miss them: nothing reads them again, they hold no
//! variable, and a late fault does not need them for its address.

use crate::sass::{Control, Instruction, Opcode};
use crate::{
    Address, Function, INSTRUCTION_BYTES, Piece, Place, Register, Saved, VariableLocation,
};
use std::collections::HashSet;
use std::ops::RangeInclusive;

const PREDICATES: u8 = 7;
/// The calling convention passes arguments and results in these.
const ARGUMENTS: RangeInclusive<u8> = 4..=15;
/// A function need not keep these either.
const TEMPORARIES: [u8; 2] = [0, 3];
/// A guard needs few registers, so the search goes no higher.
const MAX_CANDIDATE: u8 = 63;
/// The driver gives each thread at least 16, and the hardware keeps two of those.
const LEAST_ALLOCATED: u8 = 13;
/// `setmaxnreg` leaves a warp those up to this one.
const LEFT_BY_RESIZING: u8 = 21;
/// Verdicts take time, so a register that lies unused for more instructions is left alone.
const MAX_JUDGED: usize = 200;

impl Function {
    /// The general registers and predicates that are free before the instruction at `offset`.
    pub fn scratch_registers(&self, offset: u32) -> Vec<Register> {
        self.caches.scratch.get(offset, || self.find_scratch(offset))
    }

    fn find_scratch(&self, offset: u32) -> Vec<Register> {
        // In optimised code, a callee does not know what its caller keeps or has under way.
        let is_callee = !self.is_kernel || self.is_in_subroutine(offset);
        if !self.code.edges_known || is_callee && !self.follows_convention() {
            return Vec::new();
        }
        // A launch allocates no more registers than its code uses, and a write to another is a fault.
        let is_used = |number: &u8| {
            self.code.iter().any(|(_, own)| own.overwrites(Register::General(*number)))
        };
        let highest = (0..=MAX_CANDIDATE).rev().find(is_used).unwrap_or(0).max(LEAST_ALLOCATED);
        let highest = if self.follows_convention() && !self.is_kernel {
            highest.max(*ARGUMENTS.end())
        } else {
            highest
        };
        let is_resized = self.code.iter().any(|(_, own)| own.opcode == Opcode::Usetmaxreg);
        let highest = if is_resized { highest.min(LEFT_BY_RESIZING) } else { highest };
        let all =
            (0..=highest).map(Register::General).chain((0..PREDICATES).map(Register::Predicate));
        let mut free = Vec::from_iter(all.filter(|&own| own != Register::STACK_POINTER));
        free.retain(|&own| self.is_kernel || !self.is_callers(own, offset));
        free.retain(|&own| !self.is_needed_by_earlier(own, offset));
        free.retain(|&own| !self.is_needed_later(own, offset));
        free
    }

    /// Whether the loader writes an address into this instruction, which our copy of it lacks.
    pub fn is_relocated(&self, offset: u32) -> bool {
        [(".rel", 16), (".rela", 24)].into_iter().any(|(prefix, row_bytes)| {
            let table = self.data.cubin.section(&format!("{prefix}.text.{}", self.symbol));
            let mut places =
                table.chunks_exact(row_bytes).map(|row| crate::bytes::little_endian(&row[..8]));
            places.any(|at| {
                at / u64::from(INSTRUCTION_BYTES) == u64::from(offset / INSTRUCTION_BYTES)
            })
        })
    }

    /// Optimised code gives each function a convention of its own.
    fn follows_convention(&self) -> bool {
        self.has_variables() && self.subroutines.is_empty()
    }

    /// Whether a caller's variable may be in it. A function that never returns does not read it back.
    fn is_callers(&self, register: Register, offset: u32) -> bool {
        self.unwind_row(offset).is_none_or(|row| {
            (0..Register::ZERO).any(|own| row.saved(Register::General(own)) == Saved::In(register))
        })
    }

    fn subroutine_called(&self, offset: u32) -> Option<u32> {
        let target = self.code.at(offset)?.called_offset(offset)?;
        self.subroutines.iter().any(|own| own.offsets.start == target.into()).then_some(target)
    }

    fn is_in_subroutine(&self, offset: u32) -> bool {
        self.subroutines.iter().any(|own| own.offsets.contains(&offset.into()))
    }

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
            self.has_variables() && self.register_map.places().any(|own| uses(own, register));
        can_hold
            && (seen.len() > MAX_JUDGED
                || seen.into_iter().any(|at| self.holds_variable(register, at)))
    }

    fn is_read(&self, register: Register, offset: u32, instruction: Instruction) -> bool {
        let control = instruction.control(offset);
        let is_guard = instruction.guard().is_some_and(|own| own.predicate == register);
        let target = (instruction.word >> 24) as u8;
        let is_target = [target, target | 1].map(Register::General).contains(&register);
        match control {
            // `nvdisasm` has every call read it.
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
            let mut since_call = before.take_while(|(at, own)| own.control(*at) != Control::Call);
            since_call.any(|(_, own)| match register {
                Register::General(_) => own.may_write(Place::Register(register)),
                _ => own.may_write_predicate(register),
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

    fn is_needed_by_earlier(&self, register: Register, offset: u32) -> bool {
        let needs_it = |at: u32, own: Instruction| {
            let is_base = |base: &Register| {
                *base == register || self.code.copies_of(*base, at).contains(&register)
            };
            let is_guard = own.guard().is_some_and(|guard| guard.predicate == register);
            let is_evidence =
                || own.accesses().iter().any(|access| is_guard || access.base.iter().any(is_base));
            own.may_linger_on(register) || !own.overwrites(register) && is_evidence()
        };
        let subroutines_need_it =
            || self.code.iter().any(|(at, own)| self.is_in_subroutine(at) && needs_it(at, own));
        let (mut pending, mut seen) = (vec![offset], HashSet::new());
        while let Some(after) = pending.pop() {
            for &at in self.code.predecessors(after).iter().filter(|&&at| seen.insert(at)) {
                let Some(own) = self.code.at(at) else { return true };
                // Optimised code can leave an access under way across a call.
                let is_call = own.control(at) == Control::Call && !self.follows_convention();
                if needs_it(at, own)
                    || is_call && (self.subroutine_called(at).is_none() || subroutines_need_it())
                {
                    return true;
                }
                pending.extend((!own.overwrites(register)).then_some(at));
            }
        }
        false
    }

    fn holds_variable(&self, register: Register, offset: u32) -> bool {
        // A word is read from its first place, except in a caller, which may have lost that.
        let is_call = self.code.control(offset) == Some(Control::Call);
        let has_it = |pieces: &[Piece]| {
            let read = pieces.iter().flat_map(|own| {
                own.places.iter().flatten().take(if is_call { usize::MAX } else { 1 })
            });
            read.copied().any(|own| uses(own, register))
        };
        let frames = self.frames(offset);
        frames.iter().flat_map(|frame| &frame.variables).any(|own| {
            match &self.locate(own, offset).location {
                VariableLocation::Held { pieces }
                | VariableLocation::InMemory(Address::Behind(pieces, _))
                | VariableLocation::Dead { copy: Some(pieces), .. } => has_it(pieces),
                _ => false,
            }
        })
    }
}

fn uses(place: Place, register: Register) -> bool {
    match place {
        Place::Register(own) | Place::UpperHalf(own) => own == register,
        Place::Slot { base, .. } => Register::General(base) == register,
        Place::Unsupported => false,
    }
}
