//! Follows the pointers whose buffers are known only as the kernel runs.
//!
//! Such a pointer is looked up in the table of allocations where it is loaded. A companion register
//! then carries its entry along, so that an overrun into a neighbour is still seen.

use super::bounds::{Group, Tested};
use super::writer::{Condition, Width, Writer, when};
use crate::context::{ENTRY, ENTRY_BYTES, SHADOW, TABLE, TABLE_EXTENTS, root_field};
use crate::plan::origins::{Origin, imports_values, pointer_operands};
use crate::results::{EXTENT_BYTES, Place, Suspicion, USAGES};
use warpdbg_ptx::syntax::{Opcode, Operand, RegisterId, Space, Statement};

pub(super) fn companion(register: RegisterId) -> String {
    format!("%warpdbg_entry_{}", register.0)
}

impl Writer<'_> {
    /// Returns a register with the entry of an operand's pointer, or `None` if it has none.
    fn entry_of(&mut self, operand: &Operand) -> Option<String> {
        let root = match operand.leaves().first()? {
            Operand::Register(register) => match self.function.origins.of_register(*register) {
                Origin::Root(root) => root,
                _ => return self.function.has_companion[register.0].then(|| companion(*register)),
            },
            other => self.variable_root(other.name()?)?,
        };
        Some(self.context(Width::Word, root_field(root, ENTRY)))
    }

    /// Looks up the pointers that a statement has loaded.
    pub fn look_up_results(&mut self, statement: &Statement) {
        let (function, runs) = (self.function, self.guard(statement));
        for register in statement
            .defines
            .iter()
            .filter(|it| function.has_companion[it.0] && imports_values(statement))
        {
            self.only_if(&runs, |writer| {
                let key = writer.wide("shl.b64", &[&writer.body.registers[register.0].name, &1]);
                writer.call("warpdbg_find", &[(Width::Wide, &key)], Some(&companion(*register)));
            });
        }
    }

    /// Gives the result of a computation the entry of the pointer that it is computed from.
    pub fn pass_on_entry(&mut self, statement: &Statement) {
        let (function, runs) = (self.function, self.guard(statement));
        for register in statement
            .defines
            .iter()
            .filter(|it| function.has_companion[it.0] && !imports_values(statement))
        {
            let mut entries =
                Vec::from_iter(pointer_operands(statement).iter().map(|it| self.entry_of(it)));
            let is_mask = |operand: &Operand| matches!(operand, Operand::Integer(mask) if (-4096..0).contains(mask));
            let entry = match (statement.opcode(), statement.sources(), &mut entries[..]) {
                (Opcode::Selp, [.., predicate], [a, b]) => {
                    let [a, b] = [a, b].map(|entry| entry.take().unwrap_or("0".to_owned()));
                    Some(self.word("selp.b32", &[&a, &b, &self.body.operand_as_text(predicate)]))
                }
                (Opcode::And, [_, mask], _) if !is_mask(mask) => None,
                (Opcode::Or, [_, bits], _) if !matches!(bits, Operand::Integer(0..4096)) => None,
                (Opcode::Cvt, ..) => None,
                // The sum of two pointers belongs to neither.
                (_, _, [Some(a), Some(b)]) => {
                    let (lesser, greater) =
                        (self.word("min.u32", &[a, b]), self.word("max.u32", &[a, b]));
                    let is_single = self.test("eq.u32", &lesser, &0, &None);
                    Some(self.word("selp.b32", &[&greater, &0, &is_single]))
                }
                (.., entries) => entries.iter_mut().find_map(Option::take),
            };
            emit!(
                self,
                "{}mov.b32 {}, {};",
                when(&runs),
                companion(*register),
                entry.as_deref().unwrap_or("0")
            );
        }
    }

    /// Returns whether a generic address is one that the table can hold. One in shared memory goes
    /// into the block's kind.
    fn is_global(&mut self, address: &str, runs: &Condition) -> String {
        if self.plan.behaviour.has_kinds {
            let is_shared = self.compute(Width::Predicate, "isspacep.shared", &[&address]);
            let (is_shared, low) =
                (self.both(&is_shared, runs), self.word("cvt.u32.u64", &[&address]));
            self.hash(&low, &Some(is_shared));
        }
        let is_global = self.compute(Width::Predicate, "isspacep.global", &[&address]);
        let mut is_global = self.both(&is_global, runs);
        if !self.plan.constants.is_empty() {
            let is_constant = self.compute(Width::Predicate, "isspacep.const", &[&address]);
            is_global = self.both(&format!("!{is_constant}"), &Some(is_global));
        }
        is_global
    }

    /// Tests an access against its entry in the table. Also returns the address of the entry's shadow.
    pub fn test_in_table(&mut self, group: &Group<'_>, runs: &Condition) -> (Tested, String) {
        let (access, address) = (group.first(), self.group_address(group, Width::Wide));
        let runs = if access.space == Space::Generic {
            Some(self.is_global(&address, runs))
        } else {
            runs.clone()
        };
        let carried = self.entry_of(&access.base);
        let entry = self.word("mov.b32", &[&carried.as_deref().unwrap_or("0")]);
        let is_unknown = self.test("eq.u32", &entry, &0, &runs);
        self.only_if(&Some(is_unknown), |writer| {
            let key = writer.wide("mad.lo.u64", &[&address, &2, &1]);
            writer.call("warpdbg_find", &[(Width::Wide, &key)], Some(&entry));
        });
        let table = self.context(Width::Wide, TABLE);
        let record = self.wide("mad.wide.u32", &[&entry, &ENTRY_BYTES, &table]);
        let (start, size) = (self.register(Width::Wide), self.register(Width::Wide));
        emit!(self, "ld.global.nc.v2.u64 {{{start}, {size}}}, [{record}];");
        let shadow = self.wide("ld.global.nc.u64", &[&format!("[{record}+{SHADOW}]")]);
        let tested = self.test_bounds(group, Width::Wide, address, [&start, &size], &runs);
        let check = group.check(self, Place::Table);
        let [bad, unknown] =
            [Suspicion::BadAccess, Suspicion::UnknownMemory].map(|it| self.slot(it, &check));
        let is_unknown = self.test("eq.u32", &entry, &0, &Some(tested.is_good.clone()));
        let has_failed = self.compute(Width::Predicate, "or.pred", &[&tested.is_bad, &is_unknown]);
        let slot = self.word("selp.b32", &[&bad, &unknown, &tested.is_bad]);
        self.count_bad_access(&tested.is_bad);
        self.report(&has_failed, &slot, &tested.address, &entry);
        if self.variant.has_extents {
            let extents = self.context(Width::Wide, TABLE_EXTENTS);
            let extents = self.wide("mad.wide.u32", &[&entry, &EXTENT_BYTES, &extents]);
            let bounds = self.extent_of(group, &tested);
            self.widen_extent(&extents, usage_index(group), &bounds, &Some(tested.is_good.clone()));
        }
        (tested, shadow)
    }
}

/// Returns the index among [`USAGES`] that a group's extent is kept under.
pub(super) fn usage_index(group: &Group<'_>) -> usize {
    let usage = group.first().usage;
    USAGES.iter().position(|known| *known == usage).unwrap_or(USAGES.len() - 1)
}
