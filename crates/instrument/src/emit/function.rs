//! Rewrites one function, a statement at a time.

use super::bounds::{Group, Tested, groups};
use super::fusion::{Pinned, with_rounding};
use super::kinds::HASH;
use super::lines::{Lines, without_lines};
use super::table::companion;
use super::tracking::TAG;
use super::writer::{BAD_ACCESSES, Condition, Width, Writer, when};
use super::{RANKS, Tracking, Variant, part};
use crate::Refusal;
use crate::context::{EPOCH, SHADOW, root_field};
use crate::plan::origins::Origin;
use crate::plan::{FunctionPlan, Plan, needs_table};
use crate::results::{Place, Slot};
use crate::shadow::{BLOCK_MODULUS, BLOCK_SHIFT, THREAD_MODULUS};
use warpdbg_ptx::syntax::{Opcode, Operand, RegisterId, Space, Statement};

/// A thread in a loop ends once it has skipped so many accesses. The fault that they would have
/// caused may be the only thing that ends the loop.
const MAX_BAD_ACCESSES: u32 = 1024;
const BEGIN: &str = "$warpdbg_begin";
const GIVE_UP: &str = "$warpdbg_give_up";

/// What takes the place of one statement.
#[derive(Default)]
struct Replacement {
    before: String,
    /// The statement, if it has changed.
    statement: Option<String>,
    after: String,
}

/// Returns the checked body of a function, with its braces.
pub(super) fn rewrite(
    plan: &Plan,
    function: &FunctionPlan,
    variant: &Variant,
    text: &str,
    slots: &mut Vec<Slot>,
    lines: &mut Lines<'_>,
) -> Result<String, Refusal> {
    let body = plan.layout.body(function.index).ok_or(Refusal::Text)?;
    let writer = &mut Writer::new(plan, function, body, variant, slots);
    let (mut replacements, has_branch) = writer.check_statements();
    for (index, pinned) in writer.pin_fusions(&has_branch) {
        match pinned {
            Pinned::Factors(code) => replacements[index].before += &code,
            Pinned::Sum(code) => replacements[index].statement = Some(code),
        }
    }
    for (statement, replacement) in body.statements.iter().zip(&mut replacements) {
        if matches!(statement.opcode(), Opcode::Ret | Opcode::Exit) {
            writer.only_if(&writer.guard(statement), Writer::write_epilogue);
            replacement.before += &std::mem::take(&mut writer.text);
        }
    }
    let (span, way_out) = (&plan.layout.module().functions[function.index].tail, writer.way_out());
    let (mut output, mut position) =
        (format!("{{\n{}{way_out}", writer.prologue()), span.start + 1);
    for (index, (statement, Replacement { before, statement: changed, after })) in
        body.statements.iter().zip(&replacements).enumerate()
    {
        let (gap, original) =
            (part(text, &(position..statement.span.start))?, part(text, &statement.span)?);
        output.extend([
            &*without_lines(gap),
            &lines.directive(writer.statement_address(index)),
            before,
            changed.as_deref().unwrap_or(original),
            if after.is_empty() { "" } else { "\n" },
            after,
        ]);
        position = statement.span.end;
    }
    Ok(output + &without_lines(part(text, &(position..span.end - 1))?) + "}")
}

impl<'a> Writer<'a> {
    /// Returns what replaces each statement, and whether that has a branch.
    fn check_statements(&mut self) -> (Vec<Replacement>, Vec<bool>) {
        let (body, groups) = (self.body, groups(self));
        let mut memberships = vec![Vec::new(); body.statements.len()];
        for (number, group) in groups.iter().enumerate() {
            group
                .members
                .iter()
                .enumerate()
                .for_each(|(member, (at, _))| memberships[*at].push((number, member)));
        }
        let (mut tests, mut is_marked, mut loads) = (vec![None; groups.len()], false, Vec::new());
        let replace = |(index, statement): (usize, &'a Statement)| {
            is_marked &= !body.starts_block(index);
            let (guard, mut is_bad) = (self.guard(statement), None::<String>);
            let (mut runs, mut safe_base) = (guard.clone(), None);
            for &(number, member) in &memberships[index] {
                let group = &groups[number];
                if member == 0 {
                    tests[number] = self.test_group(group, &guard, &mut is_marked);
                }
                let Some((tested, shadow)) = &tests[number] else { continue };
                self.track_member(group, member, tested, shadow.as_deref());
                if tested.safe_base.is_some() {
                    safe_base.clone_from(&tested.safe_base);
                    continue;
                }
                // Only a plain test says whether the statement runs, and not just that it is not bad.
                let is_exact = shadow.is_none()
                    && memberships[index].len() == 1
                    && group.first().source_size.is_none();
                runs = Some(if is_exact {
                    tested.is_good.clone()
                } else {
                    self.both(&format!("!{}", tested.is_bad), &runs)
                });
                is_bad = Some(tested.is_bad.clone());
            }
            if memberships[index].is_empty() {
                self.hash_statement(statement, &mut is_marked);
            }
            if body.successors(index).any(|next| next <= index) {
                self.end_if_lost();
            }
            self.test_stored_floats(index, statement, &runs);
            self.pass_on_entry(statement);
            is_bad.inspect(|is_bad| self.zero_results(statement, is_bad));
            let changed = self.changed_statement(statement, &runs, safe_base);
            let before = std::mem::take(&mut self.text);
            // Nothing may come between a call and the loads of its results.
            loads.push(statement);
            let is_parameter =
                |it: &Statement| it.opcode() == Opcode::Ld && it.space() == Space::Parameter;
            let next = body.statements.get(index + 1).filter(|_| !body.starts_block(index + 1));
            if !(is_parameter(statement) && next.is_some_and(is_parameter)) {
                loads.drain(..).for_each(|load| self.look_up_results(load));
            }
            let after = std::mem::take(&mut self.text);
            (
                Replacement { before, statement: changed, after },
                std::mem::take(&mut self.has_branched),
            )
        };
        body.statements.iter().enumerate().map(replace).unzip()
    }

    fn end_if_lost(&mut self) {
        if self.counts_bad_accesses {
            let is_lost = self.test("gt.u32", &BAD_ACCESSES, &MAX_BAD_ACCESSES, &None);
            emit!(self, "@{is_lost} bra {GIVE_UP};");
            self.can_give_up = true;
        }
    }

    /// Returns the code that [`Self::end_if_lost`] goes to, with a branch around it.
    fn way_out(&mut self) -> String {
        if self.can_give_up {
            emit!(self, "bra.uni {BEGIN};\n{GIVE_UP}:");
            self.write_epilogue();
            emit!(self, "exit;\n{BEGIN}:");
        }
        std::mem::take(&mut self.text)
    }

    /// Writes a group's test, if it can have one. One through the table also gives its shadow.
    fn test_group(
        &mut self,
        group: &Group<'a>,
        runs: &Condition,
        is_marked: &mut bool,
    ) -> Option<(Tested, Option<String>)> {
        let access = group.first();
        let windows = &self.function.origins.windows;
        if access.space == Space::Shared
            || matches!(group.origin, Origin::Window { index, .. } if windows[index].space == Space::Shared)
        {
            let base = self.value(&access.base, Width::Word);
            self.hash(&base, runs);
            *is_marked |= runs.is_none();
        }
        match group.origin {
            Origin::Root(root) if matches!(access.space, Space::Global | Space::Generic) => {
                let tested = self.test_root(group, root, runs);
                if self.variant.has_extents {
                    self.note_extent(group, root, &tested);
                }
                Some((tested, None))
            }
            Origin::Window { index, is_generic } => {
                Some((self.test_window(group, index, is_generic, runs)?, None))
            }
            origin if needs_table(access, origin) => {
                let (tested, shadow) = self.test_in_table(group, runs);
                Some((tested, Some(shadow)))
            }
            _ => None,
        }
    }

    fn track_member(
        &mut self,
        group: &Group<'a>,
        member: usize,
        tested: &Tested,
        shadow: Option<&str>,
    ) {
        match (group.origin, shadow) {
            (_, Some(shadow)) => {
                let is_good = self.test("ne.u64", &shadow, &0, &Some(tested.is_good.clone()));
                let tracked = self.tracked(
                    group,
                    member,
                    &Tested { is_good, ..tested.clone() },
                    shadow,
                    Place::Table,
                );
                self.track(&tracked, Tracking::Full);
            }
            (Origin::Root(root), _) if self.variant.tracking[root] != Tracking::None => {
                let shadow = self.context(Width::Wide, root_field(root, SHADOW));
                let tracked = self.tracked(group, member, tested, &shadow, Place::Root(root));
                self.track(&tracked, self.variant.tracking[root]);
            }
            _ => {}
        }
    }

    /// Makes a load that is skipped give zeros.
    fn zero_results(&mut self, statement: &Statement, is_bad: &str) {
        for register in &statement.defines {
            let (held, is_needed) = (
                &self.body.registers[register.0],
                statement.is_guarded() || statement.reads(*register),
            );
            let guard = if is_needed { format!("@{is_bad} ") } else { String::new() };
            match held.ty.width() {
                128 => {
                    let zero = self.wide("mov.b64", &[&0]);
                    emit!(self, "{guard}mov.b128 {}, {{{zero}, {zero}}};", held.name);
                }
                8 => emit!(self, "{guard}cvt.u8.u32 {}, 0;", held.name),
                bits => emit!(self, "{guard}mov.b{bits} {}, 0;", held.name),
            }
        }
    }

    /// Replaces the original module's variables in an operand with their addresses, and its kernels
    /// with their indices.
    fn relocate(&mut self, operand: &Operand) -> Operand {
        let children = &self.plan.children.symbols;
        match operand {
            Operand::Name(name) if let Some(index) = children.iter().position(|it| it == name) => {
                Operand::Integer(index as i64)
            }
            Operand::Name(name) if self.variable_root(name).is_some() => {
                Operand::Name(self.value(operand, Width::Wide))
            }
            Operand::Sum(base, offset) => match self.relocate(base) {
                Operand::Name(moved) if base.name() != Some(&moved) => {
                    Operand::Name(self.wide("add.s64", &[&moved, offset]))
                }
                _ => operand.clone(),
            },
            Operand::Address(base, offset) => Operand::Address(self.relocate(base).into(), *offset),
            Operand::List(items) => {
                Operand::List(items.iter().map(|it| self.relocate(it)).collect())
            }
            _ => operand.clone(),
        }
    }

    /// Returns whether a statement calls a function that traps at once, as `__trap` does with `-G`.
    fn calls_trap(&self, statement: &Statement) -> bool {
        let layout = &self.plan.layout;
        let callee = statement.call().and_then(|(name, _)| layout.body(layout.function(name?)?));
        let first = callee.and_then(|body| body.statements.first());
        first.is_some_and(|it| it.opcode() == Opcode::Trap && !it.is_guarded())
    }

    /// Returns the text of a statement that runs only under `runs`, and goes through any other `base`.
    /// Returns `None` if that is as it was.
    fn changed_statement(
        &mut self,
        statement: &Statement,
        runs: &Condition,
        base: Option<String>,
    ) -> Option<String> {
        // The driver's dump has the line of a trap, but not that of its caller.
        if self.calls_trap(statement) {
            return Some(format!("{}trap;", when(runs)));
        }
        let operands =
            Vec::from_iter(statement.operands.iter().map(|operand| match (operand, &base) {
                (Operand::Address(_, offset), Some(base)) => {
                    Operand::Address(Operand::Name(base.clone()).into(), *offset)
                }
                _ => self.relocate(operand),
            }));
        let rounded =
            with_rounding(statement).filter(|_| self.plan.layout.module().is_debug_build());
        (*runs != self.guard(statement) || operands != statement.operands || rounded.is_some())
            .then(|| {
                let mnemonic = rounded.unwrap_or_else(|| statement.mnemonic.clone());
                let changed = Statement { guard: None, mnemonic, operands, ..statement.clone() };
                format!("{}{};", when(runs), self.body.text(&changed))
            })
    }

    /// Writes what a thread does as it leaves the function.
    fn write_epilogue(&mut self) {
        if self.hashes > 0 {
            self.flush_hash();
        }
        self.flush_extents();
        for suspicion in self.deferred.clone() {
            let [slot, address] = Self::deferred_registers(suspicion);
            let (has_failed, slot) =
                (self.test("ne.u32", &slot, &0, &None), self.word("sub.u32", &[&slot, &1]));
            let address = self.wide("mov.b64", &[&format!("{{{address}0, {address}1}}")]);
            self.report(&has_failed, &slot, &address, "0");
        }
    }

    /// Returns the declarations of our registers, and the code that gives them their first values.
    fn prologue(&mut self) -> String {
        self.line(RANKS);
        let (block, thread) = (
            self.word("rem.u32", &[&"%warpdbg_block", &BLOCK_MODULUS]),
            self.word("rem.u32", &[&"%warpdbg_rank", &THREAD_MODULUS]),
        );
        let (owner, epoch) = (
            self.word("mad.lo.u32", &[&block, &(1 << BLOCK_SHIFT), &thread]),
            self.context(Width::Word, EPOCH),
        );
        emit!(self, "or.b32 {TAG}, {owner}, {epoch};\nmov.b32 {HASH}, 1;");
        let deferred = self.deferred.iter().map(|it| Self::deferred_registers(*it));
        let mut named = Vec::from_iter(
            deferred
                .flat_map(|[slot, address]| [slot, format!("{address}0"), format!("{address}1")]),
        );
        named.push(BAD_ACCESSES.to_owned());
        let has_companion = self.function.has_companion.iter().enumerate().filter(|(_, has)| **has);
        named.extend(has_companion.map(|(register, _)| companion(RegisterId(register))));
        let counters = self.extents.values().flatten().chain(self.written_words.values());
        for register in named.iter().chain(&Vec::from_iter(counters.cloned())) {
            emit!(self, "mov.b32 {register}, 0;");
        }
        named.extend(
            [TAG, HASH, "%warpdbg_block", "%warpdbg_rank", "%warpdbg_a", "%warpdbg_b"]
                .map(str::to_owned),
        );
        let numbered = Width::ALL.map(|it| {
            format!(".reg .{0} %warpdbg_{0}_<{1}>;\n", it.name(), self.registers[it as usize] + 1)
        });
        format!(
            "{}.reg .b32 {};\n{}",
            numbered.concat(),
            named.join(", "),
            std::mem::take(&mut self.text)
        )
    }
}
