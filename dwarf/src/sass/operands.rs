//! What an sm_90 instruction reads and surely overwrites, and whether it can run elsewhere.
//! An operation that is not listed here may do anything.

use super::instruction::{LDGSTS, LDL, STL};
use super::{Control, Instruction};
use crate::Register;

const WARPSYNC: u64 = 0x148;
const BSYNC: u64 = 0x141;
const NO_SCOREBOARD: u64 = 7;

/// How many registers it reads from each of the fields at bits 24, 32 and 64 on.
type Sources = [u64; 3];

impl Instruction {
    pub fn word(self) -> u128 {
        self.word
    }

    fn sources(self) -> Option<Sources> {
        let stored = u64::from(self.transfer_size().div_ceil(4));
        // The second operand moves to the last field when the third is no register.
        let arithmetic = |a: u64, b: u64, c: u64| match self.field(9, 3) {
            1 => [a, b, c],
            4..=6 => [a, 0, c],
            _ => [a, 0, b],
        };
        Some(match self.operation() {
            _ if self.sm != 90 || self.statement.is_some() => return None,
            0x002 | 0x013 | 0x045 | 0x100 | 0x101 | 0x104..=0x109 => arithmetic(0, 1, 0),
            0x110..=0x113 => arithmetic(0, 2, 0),
            0x003 | 0x004 | 0x007..=0x00c | 0x017 | 0x01a | 0x01b | 0x020 | 0x021 => {
                arithmetic(1, 1, 0)
            }
            0x030 | 0x032 | 0x034 | 0x036 | 0x040 | 0x048 | 0x102 => arithmetic(1, 1, 0),
            0x010..=0x012
            | 0x016
            | 0x019
            | 0x023
            | 0x024
            | 0x026
            | 0x031
            | 0x035
            | 0x03e
            | 0x046 => arithmetic(1, 1, 1),
            0x025 | 0x027 => arithmetic(1, 1, 2),
            0x028 | 0x02a => arithmetic(2, 2, 0),
            0x029 | 0x02b => arithmetic(2, 2, 2),
            0x03b | 0x0ca | 0x182..=0x184 | 0x1c4 => [1, 0, 0],
            0x180 | 0x181 | 0x18f | 0x1a1 => [2, 0, 0],
            0x185 | 0x186 => [2, stored, 0],
            STL | 0x188 => [1, stored, 0],
            0x189 => [1, 1, 1],
            0x18a..=0x18e | 0x1a2 | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9 => [2, 4, 4],
            WARPSYNC if self.field(9, 3) == 4 => [0; 3],
            WARPSYNC => [1, 0, 0],
            0x11d | 0x156 | 0x15d => [0, 1, 0],
            0x005
            | 0x006
            | 0x01c
            | 0x080..=0x0ff
            | 0x118..=0x11b
            | 0x192
            | 0x1ab
            | 0x1af
            | 0x1c3 => [0; 3],
            BSYNC | 0x142 | 0x145..=0x147 | 0x14d | 0x14e | 0x155 | 0x15c => [0; 3],
            _ => return None,
        })
    }

    /// False only if it is certain that it does not read this general register or predicate.
    pub fn may_read(self, register: Register) -> bool {
        let Some(counts) = self.sources() else { return true };
        match register {
            Register::General(number) => [24, 32, 64].into_iter().zip(counts).any(|(at, count)| {
                let first = self.field(at, 8);
                (first..first + count).contains(&number.into())
            }),
            Register::Predicate(number) => {
                let fields: &[u32] = match self.operation() {
                    // P2R, and the loads that can have a second guard.
                    0x003 => return true,
                    0x180 | 0x181 if self.field(64, 4) != 0 => return true,
                    0x010 | 0x01c => &[12, 87, 77, 68],
                    0x00c => &[12, 87, 68],
                    // These leave the field of a further predicate at 0.
                    0x002 | 0x013 | 0x016 | 0x019 | 0x020 | 0x021 | 0x023 | 0x028 | 0x029
                    | 0x02b => &[12],
                    0x036 | 0x045 | 0x104..=0x113 | 0x118 | 0x119 | 0x180..=0x189 => &[12],
                    _ => &[12, 87],
                };
                fields.iter().any(|&at| self.field(at, 3) == number.into())
            }
            _ => true,
        }
    }

    /// True only if it is certain that every lane which runs it gives the register a new value.
    pub fn overwrites(self, register: Register) -> bool {
        if self.sources().is_none() || self.guard().is_some() {
            return false;
        }
        let words = match self.operation() {
            0x180 | 0x181 if self.field(64, 4) != 0 => 0,
            0x180..=0x184 => self.transfer_size().div_ceil(4),
            0x025 | 0x028 | 0x029 | 0x02b => 2,
            _ => self.written_registers().map_or(0, |all| all.len().min(1) as u32),
        };
        let first = self.field(16, 8) as u32;
        match register {
            Register::General(number) => (first..first + words).contains(&number.into()),
            Register::Predicate(number) => {
                let sets_one = matches!(self.operation(), 0x00b | 0x00c | 0x010 | 0x01c | 0x02a);
                sets_one && self.field(81, 3) == number.into()
            }
            _ => false,
        }
    }

    /// Whether it may still use a register some time after it has been issued, with no scoreboard
    /// to wait on. The compiler then relies on that of a later instruction in the same queue.
    pub(crate) fn may_linger_on(self, register: Register) -> bool {
        if self.sources().is_none() {
            return !matches!(
                self.control(0),
                Control::Call | Control::Return | Control::IndirectJump
            );
        }
        let is_queued = matches!(self.operation(), 0x03b | 0x100..=0x113 | 0x119 | 0x180..=LDGSTS);
        let [tells_written, tells_read] = [110, 113].map(|at| self.field(at, 3) != NO_SCOREBOARD);
        let writes = match register {
            Register::General(number) => self.written_registers().map_or_else(
                || (self.field(16, 8)..self.field(16, 8) + 4).contains(&number.into()),
                |all| all.contains(&number.into()),
            ),
            Register::Predicate(number) => {
                !matches!(self.operation(), LDL | 0x180..=0x188)
                    && self.field(81, 3) == number.into()
            }
            _ => true,
        };
        // A predicate is read when the instruction is issued.
        let reads = matches!(register, Register::General(_)) && self.may_read(register);
        is_queued && !tells_written && (writes || reads && !tells_read)
    }

    /// Whether it does the same at any address. A branch does, once its distance is corrected.
    pub fn is_movable(self) -> bool {
        // BSSY and LEPC work out an address, and a trap is known by its own.
        let knows_its_place = matches!(self.operation(), 0x145 | 0x14e | 0x15c | 0x11b);
        self.sources().is_some() && !knows_its_place && !self.opens_collective()
    }

    /// Whether lanes that have come by different ways go on from it together.
    pub fn gathers_lanes(self) -> bool {
        matches!(self.operation(), BSYNC | WARPSYNC | 0x11d)
    }

    /// `USETMAXREG`
    pub(crate) fn resizes_registers(self) -> bool {
        self.operation() == 0x1c8
    }

    /// For a call: its target is in a register.
    pub(crate) fn is_indirect_call(self) -> bool {
        self.field(9, 3) != 4
    }

    /// For a call or a return.
    pub(crate) fn has_second_predicate(self) -> bool {
        self.field(87, 4) != 7
    }

    pub(super) fn opens_collective(self) -> bool {
        self.operation() == WARPSYNC && self.bit(86)
    }
}
