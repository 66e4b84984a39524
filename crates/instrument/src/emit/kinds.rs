//! Hashes each thread's shared addresses and synchronisation, in order. A block's kind is the sum
//! of its threads' hashes.

use super::writer::{Condition, Width, Writer, when};
use crate::context::KINDS;
use warpdbg_ptx::syntax::{Family, Opcode, Operand, Space, Statement, Synchronisation};

pub(super) const HASH: &str = "%warpdbg_hash";
/// An odd number with well-mixed bits.
const MULTIPLIER: u32 = 0x9e37_79b1;

impl Writer<'_> {
    /// Adds a value to the hash. Each place in the code has a multiplier of its own.
    pub fn hash(&mut self, value: &str, runs: &Condition) {
        self.hashes += 1;
        let multiplier =
            (self.hashes.wrapping_mul(MULTIPLIER) ^ (self.function.index as u32) << 20) | 1;
        emit!(self, "{}mad.lo.u32 {HASH}, {HASH}, {multiplier}, {value};", when(runs));
    }

    /// Returns the operands that decide with whom a statement synchronises, or which shared memory
    /// it uses. Returns `None` if it does neither, or is repeated until something happens.
    fn deciding_operands<'s>(&self, statement: &'s Statement) -> Option<Vec<&'s Operand>> {
        let has_bits = |bits| {
            move |it: &&Operand| {
                it.register().is_some_and(|it| self.body.registers[it.0].ty.width() == bits)
            }
        };
        let (sources, family) = (statement.sources(), statement.opcode().family());
        let spaces = statement.mnemonic.spaces().chain(std::iter::repeat(statement.space()));
        let shared = statement.addresses().zip(spaces).filter(|(_, space)| *space == Space::Shared);
        let mut operands =
            Vec::from_iter(shared.filter_map(|(address, _)| address.leaves().first().copied()));
        match (family, statement.opcode()) {
            (Family::Mbarrier, _) if statement.has("try_wait") || statement.has("test_wait") => {
                return None;
            }
            (Family::Barrier | Family::Mbarrier, _) => {
                operands.extend(sources.iter().filter(has_bits(32)))
            }
            (_, Opcode::Shfl) => operands.extend(sources.iter().skip(1)),
            (Family::Collective, _) => operands.extend(sources.last().filter(has_bits(32))),
            (_, Opcode::Wgmma) => operands.extend(sources.iter().filter(has_bits(64))),
            (Family::AsyncCopy, _) => {}
            _ if statement.effects().sync == Synchronisation::None && operands.is_empty() => {
                return None;
            }
            _ => {}
        }
        operands.retain(|operand| operand.register().is_some());
        Some(operands)
    }

    /// Hashes a statement whose accesses have no test. `is_marked` says whether the hash already shows
    /// that the present basic block has run.
    pub fn hash_statement(&mut self, statement: &Statement, is_marked: &mut bool) {
        let Some(operands) =
            self.deciding_operands(statement).filter(|_| self.plan.behaviour.has_kinds)
        else {
            return;
        };
        let runs = self.guard(statement);
        if operands.is_empty() && (runs.is_some() || !*is_marked) {
            self.hash("1", &runs);
        }
        for operand in operands {
            let value = self.value(operand, Width::Word);
            self.hash(&value, &runs);
        }
        *is_marked |= runs.is_none();
    }

    /// Adds the thread's hash to its block's kind.
    pub fn flush_hash(&mut self) {
        let mut mixed = self.word("mad.lo.u32", &[&"%warpdbg_rank", &MULTIPLIER, &HASH]);
        for shift in [15, 13] {
            let shifted = self.word("shr.u32", &[&mixed, &shift]);
            let folded = self.word("xor.b32", &[&mixed, &shifted]);
            mixed = self.word("mul.lo.u32", &[&folded, &MULTIPLIER]);
        }
        let kinds = self.context(Width::Wide, KINDS);
        let kind = self.wide("mad.wide.u32", &[&"%warpdbg_block", &4, &kinds]);
        // A thread that has done nothing adds nothing, however often it has called a function.
        let is_needed = (self.function.index != self.plan.layout.kernel())
            .then(|| self.test("ne.u32", &HASH, &1, &None));
        emit!(self, "{}red.global.add.u32 [{kind}], {mixed};", when(&is_needed));
    }
}
