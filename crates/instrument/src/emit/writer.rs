//! The state of one function's rewriting, and the pieces of PTX that all checks use.

use super::Variant;
use crate::context::{START, root_field};
use crate::plan::{FunctionPlan, Plan, Root};
use crate::results::{Check, Slot, Suspicion};
use std::collections::{BTreeMap, BTreeSet};
use warpdbg_ptx::syntax::{Body, Operand, Statement};

/// The register that counts the accesses that the thread has skipped.
pub(super) const BAD_ACCESSES: &str = "%warpdbg_bad_accesses";

/// The widths of registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Width {
    Predicate,
    Half,
    Word,
    Wide,
}

impl Width {
    pub const ALL: [Self; 4] = [Self::Predicate, Self::Half, Self::Word, Self::Wide];

    pub fn of_bits(bits: u32) -> Self {
        match bits {
            1 => Self::Predicate,
            2..=16 => Self::Half,
            17..=32 => Self::Word,
            _ => Self::Wide,
        }
    }

    /// Returns the name of the registers' type, without its dot.
    pub fn name(self) -> &'static str {
        ["pred", "b16", "b32", "b64"][self as usize]
    }
}

/// The predicate of an instruction, such as `%p1` or `!%p1`, or `None` if it always runs.
pub(super) type Condition = Option<String>;

/// Returns the text that makes an instruction depend on a condition.
pub(super) fn when(condition: &Condition) -> String {
    condition.as_ref().map_or(String::new(), |predicate| format!("@{predicate} "))
}

pub(super) struct Writer<'a> {
    pub plan: &'a Plan,
    pub function: &'a FunctionPlan,
    pub body: &'a Body,
    pub variant: &'a Variant,
    slots: &'a mut Vec<Slot>,
    /// What has been written for the present statement.
    pub text: String,
    /// How many registers of each width have been handed out.
    pub registers: [usize; 4],
    labels: usize,
    /// The suspicions that are kept in registers until the function ends.
    pub deferred: BTreeSet<Suspicion>,
    /// The registers with the complement of the first offset and with the last, by root and usage.
    pub extents: BTreeMap<(usize, usize), [String; 2]>,
    /// For each root, the register that counts the words that this thread was the first to write.
    pub written_words: BTreeMap<usize, String>,
    /// How many places add to the hash of the block's kind.
    pub hashes: u32,
    /// Whether the present statement has been given a branch, which ends a basic block.
    pub has_branched: bool,
    /// Whether anything so far adds to [`BAD_ACCESSES`].
    pub counts_bad_accesses: bool,
    /// Whether any loop has a way out for a thread with too many bad accesses.
    pub can_give_up: bool,
}

impl<'a> Writer<'a> {
    pub fn new(
        plan: &'a Plan,
        function: &'a FunctionPlan,
        body: &'a Body,
        variant: &'a Variant,
        slots: &'a mut Vec<Slot>,
    ) -> Self {
        let (text, registers, labels, deferred, extents, hashes, has_branched) = Default::default();
        Self {
            plan,
            function,
            body,
            variant,
            slots,
            text,
            registers,
            labels,
            deferred,
            extents,
            written_words: BTreeMap::new(),
            hashes,
            has_branched,
            counts_bad_accesses: false,
            can_give_up: false,
        }
    }

    pub fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    pub fn register(&mut self, width: Width) -> String {
        self.registers[width as usize] += 1;
        format!("%warpdbg_{}_{}", width.name(), self.registers[width as usize] - 1)
    }

    /// Writes an instruction with a new register for its result, and returns that.
    pub fn compute(
        &mut self,
        width: Width,
        mnemonic: &str,
        sources: &[&dyn std::fmt::Display],
    ) -> String {
        let result = self.register(width);
        let sources = Vec::from_iter(sources.iter().map(ToString::to_string));
        emit!(self, "{mnemonic} {result}, {};", sources.join(", "));
        result
    }

    pub fn word(&mut self, mnemonic: &str, sources: &[&dyn std::fmt::Display]) -> String {
        self.compute(Width::Word, mnemonic, sources)
    }

    pub fn wide(&mut self, mnemonic: &str, sources: &[&dyn std::fmt::Display]) -> String {
        self.compute(Width::Wide, mnemonic, sources)
    }

    /// Returns a predicate for a comparison, such as `lt.u32`, that holds only under `condition`.
    pub fn test(
        &mut self,
        comparison: &str,
        a: &dyn std::fmt::Display,
        b: &dyn std::fmt::Display,
        condition: &Condition,
    ) -> String {
        let (relation, ty) = comparison.split_once('.').unwrap_or((comparison, "u32"));
        match condition {
            Some(other) => {
                self.compute(Width::Predicate, &format!("setp.{relation}.and.{ty}"), &[a, b, other])
            }
            None => self.compute(Width::Predicate, &format!("setp.{relation}.{ty}"), &[a, b]),
        }
    }

    /// Returns a predicate that holds if `predicate` and `condition` both do. Either may be negated.
    pub fn both(&mut self, predicate: &str, condition: &Condition) -> String {
        let mut plain = |name: &str| match name.strip_prefix('!') {
            Some(name) => self.compute(Width::Predicate, "not.pred", &[&name]),
            None => name.to_owned(),
        };
        let (first, second) = (plain(predicate), condition.as_deref().map(plain));
        second.map_or(first.clone(), |second| {
            self.compute(Width::Predicate, "and.pred", &[&first, &second])
        })
    }

    pub fn context(&mut self, width: Width, offset: u64) -> String {
        self.compute(
            width,
            &format!("ld.const.{}", width.name()),
            &[&format!("[warpdbg_context+{offset}]")],
        )
    }

    pub fn guard(&self, statement: &Statement) -> Condition {
        let guard = statement.guard?;
        Some(format!(
            "{}{}",
            if guard.is_negated { "!" } else { "" },
            self.body.registers[guard.register.0].name
        ))
    }

    /// Returns the index of the root that is the variable with this name.
    pub fn variable_root(&self, name: &str) -> Option<usize> {
        self.plan
            .roots
            .iter()
            .position(|root| matches!(root, Root::Variable(known) if known == name))
    }

    /// Returns a register with the value of a register, a constant or a variable's address.
    pub fn value(&mut self, operand: &Operand, width: Width) -> String {
        let held =
            operand.register().map(|it| Width::of_bits(self.body.registers[it.0].ty.width()));
        let text = self.body.operand_as_text(operand);
        match (held, operand.name().and_then(|name| self.variable_root(name))) {
            (Some(held), _) if held == width => text,
            (Some(held), _) => {
                let [to, from] = [width, held].map(|it| it.name().replace('b', "u"));
                let bits = self.compute(held, &format!("mov.{}", held.name()), &[&text]);
                self.compute(width, &format!("cvt.{to}.{from}"), &[&bits])
            }
            (None, Some(root)) => self.context(width, root_field(root, START)),
            (None, None) => {
                self.compute(width, &format!("mov.{}", width.name().replace('b', "u")), &[&text])
            }
        }
    }

    pub fn statement_address(&self, index: usize) -> u64 {
        self.plan.layout.statement_address(self.function.index, index)
    }

    /// Adds a slot, and returns its index.
    pub fn slot(&mut self, suspicion: Suspicion, check: &Check) -> usize {
        self.slots.push(Slot { suspicion, check: check.clone() });
        self.slots.len() - 1
    }

    /// Returns the registers with 1 more than the slot of a deferred suspicion, and with its address.
    pub fn deferred_registers(suspicion: Suspicion) -> [String; 2] {
        ["slot", "address"].map(|part| format!("%warpdbg_{suspicion:?}_{part}"))
    }

    pub fn count_bad_access(&mut self, is_bad: &str) {
        emit!(self, "@{is_bad} add.u32 {BAD_ACCESSES}, {BAD_ACCESSES}, 1;");
        self.counts_bad_accesses = true;
    }

    /// Keeps a failure in registers if `failed` holds. A narrow address goes in the lower half.
    pub fn defer(
        &mut self,
        suspicion: Suspicion,
        check: &Check,
        failed: &str,
        address: Option<(&str, Width)>,
    ) {
        let (slot, [slot_register, address_register]) =
            (self.slot(suspicion, check), Self::deferred_registers(suspicion));
        self.deferred.insert(suspicion);
        emit!(self, "selp.b32 {slot_register}, {}, {slot_register}, {failed};", slot + 1);
        if suspicion == Suspicion::BadAccess {
            self.count_bad_access(failed);
        }
        let halves = match address {
            Some((address, Width::Wide)) => {
                let (low, high) = (self.register(Width::Word), self.register(Width::Word));
                emit!(self, "mov.b64 {{{low}, {high}}}, {address};");
                vec![low, high]
            }
            narrow => Vec::from_iter(narrow.map(|(address, _)| address.to_owned())),
        };
        for (index, half) in halves.iter().enumerate() {
            emit!(
                self,
                "selp.b32 {address_register}{index}, {half}, {address_register}{index}, {failed};"
            );
        }
    }

    /// Writes code that runs only under a condition.
    pub fn only_if(&mut self, condition: &Condition, write: impl FnOnce(&mut Self)) {
        let Some(predicate) = condition else { return write(self) };
        (self.labels, self.has_branched) = (self.labels + 1, true);
        let label = format!("$warpdbg_skip_{}", self.labels);
        let opposite = predicate.strip_prefix('!').map_or(format!("!{predicate}"), str::to_owned);
        emit!(self, "@{opposite} bra {label};");
        write(self);
        emit!(self, "{label}:");
    }

    /// Calls a function of `library.ptx`, which gives a word if there is a `result` register.
    pub fn call(
        &mut self,
        name: &str,
        arguments: &[(Width, &dyn std::fmt::Display)],
        result: Option<&str>,
    ) {
        self.has_branched = true;
        self.line("{");
        for (index, (width, value)) in arguments.iter().enumerate() {
            emit!(
                self,
                ".param .{0} warpdbg_in{index}; st.param.{0} [warpdbg_in{index}], {value};",
                width.name()
            );
        }
        let names = Vec::from_iter((0..arguments.len()).map(|index| format!("warpdbg_in{index}")))
            .join(", ");
        match result {
            Some(result) => emit!(
                self,
                ".param .b32 warpdbg_out; call (warpdbg_out), {name}, ({names}); ld.param.b32 {result}, [warpdbg_out];"
            ),
            None => emit!(self, "call {name}, ({names});"),
        }
        self.line("}");
    }

    /// Reports a suspect at once, if `failed` holds.
    pub fn report(
        &mut self,
        failed: &str,
        slot: &dyn std::fmt::Display,
        address: &str,
        detail: &str,
    ) {
        self.only_if(&Some(failed.to_owned()), |writer| {
            let arguments = [(Width::Word, slot), (Width::Wide, &address), (Width::Word, &detail)];
            writer.call("warpdbg_report", &arguments, None);
        });
    }
}
