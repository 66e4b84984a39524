//! What a called function copies, rather than computes. A copy is only as assigned as its source.

use super::effects::bits;
use super::pointers::{Pointers, Region, Target};
use crate::ptx::{Body, Opcode, Operand, PtxIndex, Statement};
use std::collections::HashMap;
use std::ops::Range;

/// A pointer argument: its position, and how many bytes it can reach.
pub(super) type Pointee = (usize, u64);

/// Bits behind one pointer that may be copied from bits behind another.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Copied {
    pub to: Range<u64>,
    pub from: Range<u64>,
}

/// Returns the bits that a function copies from behind one pointer argument to behind another.
/// `depth` says how many calls deep to look.
pub(super) fn copies(
    index: &PtxIndex,
    function: &str,
    [to, from]: [Pointee; 2],
    depth: u32,
) -> Option<Vec<Copied>> {
    let body = index.body(function, None)?;
    let region = |(position, size): Pointee| {
        Some(Region::Pointee { parameter: &body.parameters().get(position)?.name, size })
    };
    let regions = [region(to)?, region(from)?];
    let [targets, sources] = regions.each_ref().map(|region| Pointers::new(&body, region));
    let (mut found, mut arguments) = (Vec::new(), HashMap::new());
    for statement in &body.statements {
        if let Some((Some(callee), passed)) = statement.call().filter(|_| depth > 0) {
            let pointing = |pointers: &Pointers<'_>| {
                let target =
                    |argument: &Operand| pointers.of(arguments.get(argument.name()?).copied()?);
                let all = passed.iter().map(target).enumerate();
                all.filter_map(|(position, target)| Some((position, target?))).collect::<Vec<_>>()
            };
            for to in pointing(&targets) {
                for from in pointing(&sources).into_iter().filter(|from| from.0 != to.0) {
                    let pointees =
                        [&to, &from].map(|(position, target)| (*position, target.size_ahead()));
                    let inner = copies(index, callee, pointees, depth - 1).unwrap_or_default();
                    found.extend(inner.iter().map(|copied| copied.placed(&to.1, &from.1)));
                }
            }
        }
        let (Opcode::St, [address @ Operand::Address(base, _), value]) =
            (statement.opcode(), statement.operands.as_slice())
        else {
            continue;
        };
        arguments.extend(base.name().map(|name| (name, value)));
        let Some(target) = targets.of(address) else { continue };
        for (element, value) in (0..).zip(value.items()) {
            let Some((load, loaded)) = load_of(&body, value) else { continue };
            let [address] = load.sources() else { continue };
            let from = match sources.of(address) {
                Some(source) => accessed(load, &source, loaded),
                // The value may have come by way of one of the function's own variables.
                None if is_on_stack(&body, address) => bits(&(0..from.1)),
                None => continue,
            };
            found.push(Copied { to: accessed(statement, &target, element), from });
        }
    }
    Some(found)
}

impl Copied {
    /// Returns this copy as the caller sees it, who passed these pointers.
    pub fn placed(&self, to: &Target, from: &Target) -> Self {
        Self { to: to.place(&self.to), from: from.place(&self.from) }
    }
}

/// Returns the load that a value is a plain copy of, and which of its elements the value is.
pub(super) fn load_of<'a>(body: &'a Body, value: &Operand) -> Option<(&'a Statement, u64)> {
    let source = |&register: &_| Some(body.only_definition(register)?.1.copy()?.1);
    let register = std::iter::successors(value.register(), source).take(8).last()?;
    let (_, load) =
        body.only_definition(register).filter(|(_, found)| found.opcode() == Opcode::Ld)?;
    Some((load, load.defines.iter().position(|&found| found == register)? as u64))
}

fn accessed(statement: &Statement, target: &Target, element: u64) -> Range<u64> {
    let size = statement.element_size().unwrap_or(0);
    target.place(&bits(&(element * size..(element + 1) * size)))
}

fn is_on_stack(body: &Body, address: &Operand) -> bool {
    matches!(address, Operand::Address(base, _) if base.register().is_some() && base.register() == body.register("%SP"))
}
