//! Finds the products and sums that the assembler turns into one fused multiply-add.
//!
//! PTX lets the assembler fuse a `mul` and an `add` or `sub` that name no rounding mode. The product
//! is then not rounded, which can change the sign of a small difference, and so make a NaN.
//!
//! Where the cubin is at hand, it says which sums were fused. Otherwise we follow the rule that ptxas
//! 13.0 shows on random code. A product can be fused if only such sums use it, all in its basic block,
//! and none of them has taken another product. A sum prefers a product that no other sum uses, and then
//! its first operand. Sums choose in the order of the text, but for 32 and 64 bits, those with such a
//! product of their own choose before the rest. A `-G` build fuses nothing.

use crate::syntax::{Body, Opcode, Operand, RegisterId, Statement, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// The float arithmetic that the assembler has made of one PTX statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lowering {
    /// The statement became a multiply-add.
    Fused,
    /// The statement became a plain product or a plain sum.
    Separate,
}

/// What a cubin shows of one function's float arithmetic, by statement index. A statement is
/// missing if it has no arithmetic instruction there, or has both kinds.
pub type Lowerings = FxHashMap<usize, Lowering>;

/// A sum that takes one of its operands from an unrounded product.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fusion {
    /// The index of the `mul` statement.
    pub product: usize,
    /// Which of the sum's two sources the product is.
    pub operand: usize,
    /// Whether a `neg` lies between the product and the sum.
    pub is_negated: bool,
}

/// The fused sums of a function, by the index of the statement.
pub type Fusions = BTreeMap<usize, Fusion>;

/// Returns the type and the `.ftz` flag of a float statement that names no rounding mode.
fn fusable_form(statement: &Statement, opcodes: &[Opcode]) -> Option<(Type, bool)> {
    let ty = Type::parse(statement.mnemonic.modifiers().next_back()?)?;
    let names_rounding = ["rn", "rz", "rm", "rp"].iter().any(|mode| statement.has(mode));
    let is_fusable = opcodes.contains(&statement.opcode())
        && ty.format().is_some()
        && statement.mnemonic.types().count() == 1
        && statement.sources().len() == 2
        && !names_rounding;
    is_fusable.then_some((ty, statement.has("ftz")))
}

fn product_form(statement: &Statement) -> Option<(Type, bool)> {
    fusable_form(statement, &[Opcode::Mul])
        .filter(|_| !statement.has("sat") && !statement.is_guarded())
}

fn registers_read(statement: &Statement) -> impl Iterator<Item = RegisterId> {
    statement.sources().iter().flat_map(Operand::leaves).filter_map(Operand::register)
}

/// Returns the registers that some basic block reads before it has written them.
fn carried_registers(body: &Body) -> FxHashSet<RegisterId> {
    let mut carried = FxHashSet::default();
    for block in &body.blocks {
        let mut written = FxHashSet::default();
        for statement in &body.statements[block.statements.clone()] {
            carried.extend(registers_read(statement).filter(|read| !written.contains(read)));
            if !statement.is_guarded() {
                written.extend(statement.defines.iter().copied());
            }
        }
    }
    carried
}

/// How the products of a function are used.
#[derive(Default)]
struct Uses {
    /// Each sum that could be fused, with one way to fuse it, in the order of the text.
    candidates: Vec<(usize, Fusion)>,
    /// The products that ptxas keeps, since something other than a sum in their block uses them.
    rounded: FxHashSet<usize>,
}

impl Uses {
    fn of(body: &Body) -> Self {
        let (mut uses, carried) = (Self::default(), carried_registers(body));
        for block in &body.blocks {
            // The product that each register holds, and whether it is negated.
            let mut held = FxHashMap::<RegisterId, (usize, bool)>::default();
            for index in block.statements.clone() {
                let statement = &body.statements[index];
                let result = uses.note(body, index, &held);
                for register in &statement.defines {
                    let replaced = held.remove(register).filter(|_| statement.is_guarded());
                    uses.rounded.extend(replaced.map(|(product, _)| product));
                    held.extend(result.map(|product| (*register, product)));
                }
            }
            let leaving = held.iter().filter(|(register, _)| carried.contains(register));
            uses.rounded.extend(leaving.map(|(_, (product, _))| *product));
        }
        uses
    }

    /// Notes how a statement uses products, and returns the product that its result is.
    fn note(
        &mut self,
        body: &Body,
        index: usize,
        held: &FxHashMap<RegisterId, (usize, bool)>,
    ) -> Option<(usize, bool)> {
        let statement = &body.statements[index];
        let product_in = |operand: &Operand| {
            let register = operand.register()?;
            let from_another_block = || {
                let (product, definition) = body.only_definition(register)?;
                product_form(definition).map(|_| (product, false))
            };
            held.get(&register).copied().or_else(from_another_block)
        };
        if let (opcode @ (Opcode::Mov | Opcode::Neg), [source], [_]) =
            (statement.opcode(), statement.sources(), &statement.defines[..])
            && let Some((product, is_negated)) = product_in(source)
            && !statement.is_guarded()
            && (opcode == Opcode::Mov || statement.mnemonic.types().any(|ty| ty.format().is_some()))
        {
            return Some((product, is_negated != (opcode == Opcode::Neg)));
        }
        let sum = fusable_form(statement, &[Opcode::Add, Opcode::Sub]);
        for (operand, source) in statement.sources().iter().enumerate() {
            for (product, is_negated) in source.leaves().into_iter().filter_map(product_in) {
                if sum == product_form(&body.statements[product]) {
                    self.candidates.push((index, Fusion { product, operand, is_negated }));
                } else {
                    self.rounded.insert(product);
                }
            }
        }
        product_form(statement).map(|_| (index, false))
    }

    /// Returns the ways to fuse each sum, grouped by sum.
    fn ways_by_sum(&self) -> impl Iterator<Item = &[(usize, Fusion)]> {
        self.candidates.chunk_by(|a, b| a.0 == b.0)
    }

    fn fused_by_rule(&self, body: &Body) -> Fusions {
        let mut sums_of = FxHashMap::<usize, Vec<usize>>::default();
        for (sum, way) in &self.candidates {
            sums_of.entry(way.product).or_default().push(*sum);
        }
        let mut fusions = Fusions::new();
        for is_first_round in [true, false] {
            for ways in self.ways_by_sum() {
                let is_shared = |(_, way): &(usize, Fusion)| sums_of[&way.product].len() > 1;
                let is_open = |candidate @ (sum, Fusion { product, .. }): &(usize, Fusion)| {
                    let sums = &sums_of[product];
                    let is_half = product_form(&body.statements[*product])
                        .is_some_and(|(ty, _)| ty.bits == 16);
                    let has_taken_another = |sum| {
                        fusions.get(sum).is_some_and(|taken: &Fusion| taken.product != *product)
                    };
                    !(fusions.contains_key(sum)
                        || self.rounded.contains(product)
                        || (is_first_round && (is_half || is_shared(candidate)))
                        || sums.windows(2).any(|pair| pair[0] == pair[1])
                        || sums.iter().any(has_taken_another))
                };
                let chosen = ways.iter().copied().filter(is_open).min_by_key(is_shared);
                fusions.extend(chosen);
            }
        }
        fusions
    }
}

pub(crate) fn fusions(body: &Body, is_debug_build: bool, lowerings: Option<&Lowerings>) -> Fusions {
    let has_products = body.statements.iter().any(|statement| product_form(statement).is_some());
    if is_debug_build || !has_products {
        return Fusions::new();
    }
    let uses = Uses::of(body);
    let mut fusions = uses.fused_by_rule(body);
    let Some(lowerings) = lowerings else { return fusions };
    let is_separate = |statement: usize| lowerings.get(&statement) == Some(&Lowering::Separate);
    for ways in uses.ways_by_sum() {
        let (sum, by_rule) = (ways[0].0, fusions.get(&ways[0].0).copied());
        // Of two products, the fused one has no multiplication of its own.
        let merit = |way: &Fusion| (is_separate(way.product), Some(*way) != by_rule);
        match lowerings.get(&sum) {
            Some(Lowering::Separate) => drop(fusions.remove(&sum)),
            Some(Lowering::Fused) => {
                let best = ways.iter().map(|(_, way)| *way).min_by_key(merit);
                fusions.extend(best.map(|fusion| (sum, fusion)));
            }
            None => {}
        }
    }
    fusions
}
