//! What an sm_90 instruction reads and surely overwrites, and whether it can run elsewhere.

use crate::instruction::ALWAYS;
use crate::opcode::{Opcode::*, Reads, form};
use crate::{Control, Instruction};
use warpdbg_cuda::{Arch, Register};

/// The value of a scoreboard field that names no scoreboard.
pub(crate) const NO_SCOREBOARD: u64 = 7;

impl Instruction {
    /// Returns how many registers are read from each of the fields at bits 24, 32 and 64.
    fn sources(self) -> Option<[u64; 3]> {
        Some(match self.opcode.registers().1 {
            _ if self.arch != Arch::SM_90 || self.statement.is_some() => return None,
            _ if self.is(Warpsync, form::IMMEDIATE) => [0; 3],
            Reads::Operands(a, b, c) => match self.form() {
                form::REGISTERS => [a, b, c],
                form::IMMEDIATE | form::CONSTANT | form::UNIFORM => [a, 0, c],
                // The second operand moves to the last field when the third is no register.
                _ => [a, 0, b],
            },
            Reads::Fields(a, b, c) => [a, b, c],
            Reads::Stored(address) => [address, self.transfer_size().div_ceil(4).into(), 0],
            Reads::NoRegister => [0; 3],
            Reads::Undecoded => return None,
        })
    }

    /// Returns false only if this instruction surely does not read a general register or predicate.
    pub fn may_read(self, register: Register) -> bool {
        let Some(counts) = self.sources() else { return true };
        match register {
            Register::General(number) => [24, 32, 64].into_iter().zip(counts).any(|(at, count)| {
                let first = self.field(at, 8);
                (first..first + count).contains(&number.into())
            }),
            Register::Predicate(number) => {
                let fields: &[u32] = match self.opcode {
                    P2r => return true,
                    // These loads can have a second guard.
                    Ld | Ldg if self.field(64, 4) != 0 => return true,
                    Iadd3 | Plop3 => &[12, 87, 77, 68],
                    Isetp => &[12, 87, 68],
                    // These leave the field of a further predicate at 0.
                    Mov | Iabs | Prmt | Shf | Viadd | Popc | Nop | S2r | Shfl => &[12],
                    Fmul | Fadd | Ffma | Mufu | Dmul | Dadd | Dfma | I2fp => &[12],
                    F2f | F2i | I2f | Frnd | F2f64 | F2i64 | I2f64 | Frnd64 => &[12],
                    Ld | Ldg | Ldc | Ldl | Lds | St | Stg | Stl | Sts => &[12],
                    _ => &[12, 87],
                };
                fields.iter().any(|&at| self.field(at, 3) == number.into())
            }
            _ => true,
        }
    }

    /// Returns true only if every lane that runs this instruction surely overwrites `register`.
    pub fn overwrites(self, register: Register) -> bool {
        if self.sources().is_none() || self.guard().is_some() {
            return false;
        }
        let words = match self.opcode {
            Ld | Ldg if self.field(64, 4) != 0 => 0,
            Ld | Ldg | Ldc | Ldl | Lds => self.transfer_size().div_ceil(4),
            ImadWide | Dmul | Dadd | Dfma => 2,
            _ => self.written_registers().map_or(0, |all| all.len().min(1) as u32),
        };
        let first = self.field(16, 8) as u32;
        match register {
            Register::General(number) => (first..first + words).contains(&number.into()),
            Register::Predicate(number) => {
                let sets_one = matches!(self.opcode, Fsetp | Isetp | Dsetp | Iadd3 | Plop3);
                sets_one && self.field(81, 3) == number.into()
            }
            _ => false,
        }
    }

    /// Returns whether this instruction may use `register` long after it is issued, with no
    /// scoreboard to wait on. The compiler then relies on the scoreboard of a later one in the same
    /// queue.
    pub fn may_linger_on(self, register: Register) -> bool {
        if self.sources().is_none() {
            return !matches!(
                self.control(0),
                Control::Call | Control::Return | Control::IndirectJump
            );
        }
        let is_plain_access =
            matches!(self.opcode, Ld | Ldg | Ldc | Ldl | Lds | St | Stg | Stl | Sts);
        let is_queued = match self.opcode {
            Flo | Brev | Popc | Fchk | Mufu | S2r | Shfl | Match | Cctl | Membar | Errbar => true,
            F2f | F2i | I2f | Frnd | F2f64 | F2i64 | I2f64 | Frnd64 | Ldsm | Red | RedFloat => true,
            Atom | AtomCas | AtomFloat | Atoms | AtomsCas | Atomg | AtomgCas | AtomgFloat => true,
            _ => is_plain_access,
        };
        let [signals_write, signals_read] = [110, 113].map(|at| self.field(at, 3) != NO_SCOREBOARD);
        let writes = match register {
            Register::General(number) => self.written_registers().map_or_else(
                || (self.field(16, 8)..self.field(16, 8) + 4).contains(&number.into()),
                |all| all.contains(&number.into()),
            ),
            Register::Predicate(number) => !is_plain_access && self.field(81, 3) == number.into(),
            _ => true,
        };
        // A predicate is read when the instruction is issued.
        let reads = matches!(register, Register::General(_)) && self.may_read(register);
        is_queued && !signals_write && (writes || reads && !signals_read)
    }

    /// Returns whether this instruction works at any address, given that a branch is retargeted.
    pub fn is_movable(self) -> bool {
        // BSSY and LEPC compute an address, and the driver knows a trap by its address.
        let depends_on_address = matches!(self.opcode, Bssy | Lepc | Bpt | Endcollective);
        self.sources().is_some() && !depends_on_address && !self.opens_collective()
    }

    /// Returns whether lanes that have come by different paths reconverge at this instruction.
    pub fn gathers_lanes(self) -> bool {
        matches!(self.opcode, Bsync | Warpsync | Bar)
    }

    /// Returns whether this call has its target in a register.
    pub fn is_indirect_call(self) -> bool {
        self.form() != form::IMMEDIATE
    }

    /// Returns whether this call or return tests a second predicate.
    pub fn has_second_predicate(self) -> bool {
        self.field(87, 4) != ALWAYS
    }

    pub(crate) fn opens_collective(self) -> bool {
        self.opcode == Warpsync && self.bit(86)
    }
}
