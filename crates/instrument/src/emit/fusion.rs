//! Keeps a kernel's rounding as it was.
//!
//! The assembler fuses a product into a sum only within a basic block, and our branches cut those.
//! So where one comes between the two, the fusion is written out. A `-G` build fuses nothing, but is
//! optimised once it has checks, so its arithmetic is given a rounding mode, which forbids fusing.

use super::writer::{Width, Writer, when};
use std::collections::BTreeMap;
use warpdbg_ptx::syntax::{Mnemonic, Opcode, Statement, Type};

fn float_type(statement: &Statement) -> Option<&str> {
    statement
        .mnemonic
        .modifiers()
        .next_back()
        .filter(|name| Type::parse(name).is_some_and(|it| it.format().is_some()))
}

/// Returns a product or a sum of floats with a rounding mode, if it had none.
pub(super) fn with_rounding(statement: &Statement) -> Option<Mnemonic> {
    let is_fusable = matches!(statement.opcode(), Opcode::Add | Opcode::Sub | Opcode::Mul)
        && float_type(statement).is_some()
        && !["rn", "rz", "rm", "rp"].iter().any(|mode| statement.has(mode));
    is_fusable.then(|| Mnemonic::parse(&statement.mnemonic.to_string().replacen('.', ".rn.", 1)))
}

/// What is written for a statement of a fusion that a branch has cut.
pub(super) enum Pinned {
    /// Code that saves the factors, before the product.
    Factors(String),
    /// Code that replaces the sum.
    Sum(String),
}

impl Writer<'_> {
    /// Writes out the fusions that a branch cuts. `has_branch` tells the statements that have one.
    pub fn pin_fusions(&mut self, has_branch: &[bool]) -> Vec<(usize, Pinned)> {
        let (body, mut pinned, mut saved) = (self.body, Vec::new(), BTreeMap::new());
        let fusions = self.plan.layout.fusions(self.function.index, body);
        let is_cut = |product: usize| {
            let mut sums = fusions.iter().filter(|(_, fusion)| fusion.product == product);
            sums.any(|(sum, _)| has_branch[product.min(*sum)..=product.max(*sum)].contains(&true))
        };
        for (index, fusion) in fusions.iter().filter(|(_, fusion)| is_cut(fusion.product)) {
            let (sum, product) = (&body.statements[*index], &body.statements[fusion.product]);
            let (Some(ty), Some(result)) = (float_type(sum), sum.operands.first()) else {
                continue;
            };
            let width = Width::of_bits(Type::parse(ty).map_or(32, Type::width));
            let factors: &Vec<String> = saved.entry(fusion.product).or_insert_with(|| {
                let copy =
                    format!("mov.{}", if ["f32", "f64"].contains(&ty) { ty } else { width.name() });
                let factors = product
                    .sources()
                    .iter()
                    .map(|it| self.compute(width, &copy, &[&body.operand_as_text(it)]));
                let factors = factors.collect();
                pinned.push((fusion.product, Pinned::Factors(std::mem::take(&mut self.text))));
                factors
            });
            let is_subtracted = |operand| sum.opcode() == Opcode::Sub && operand == 1;
            let mut signed = |value: String, is_negative: bool| {
                if is_negative {
                    self.compute(width, &format!("neg.{ty}"), &[&value])
                } else {
                    value
                }
            };
            let first =
                signed(factors[0].clone(), fusion.is_negated != is_subtracted(fusion.operand));
            let addend = signed(
                body.operand_as_text(&sum.sources()[1 - fusion.operand]),
                is_subtracted(1 - fusion.operand),
            );
            let modifiers = Vec::from_iter(sum.mnemonic.modifiers()).join(".");
            let (guard, result) = (when(&self.guard(sum)), body.operand_as_text(result));
            emit!(self, "{guard}fma.rn.{modifiers} {result}, {first}, {}, {addend};", factors[1]);
            pinned.push((*index, Pinned::Sum(std::mem::take(&mut self.text))));
        }
        pinned
    }
}
