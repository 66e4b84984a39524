//! Recognises what the compiler and its maths library make of common source.

use super::LineLookup;
use rustc_hash::FxHashMap;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Body, Family, Opcode, Operand, Space, Statement, Synchronisation};

/// The most statements that lie between the parts of one idiom.
const IDIOM_REACH: usize = 12;
/// The fewest terms of a library polynomial. `expf` has fewer, and is recognised separately.
const POLYNOMIAL_TERMS: usize = 5;

pub(super) fn constant(body: &Body, operand: &Operand) -> Option<f64> {
    match operand {
        Operand::Single(bits) => Some(f32::from_bits(*bits).into()),
        Operand::Double(bits) => Some(f64::from_bits(*bits)),
        Operand::Register(register) => {
            let (_, definition) = body.only_definition(*register)?;
            let source =
                definition.sources().first().filter(|source| source.register().is_none())?;
            constant(body, source).filter(|_| definition.opcode() == Opcode::Mov)
        }
        _ => None,
    }
}

/// Returns whether a statement ends the library's logarithm, which gives `x * ∞ + ∞` for a bad
/// argument and then chooses -∞ if that was 0.
pub(super) fn ends_logarithm(body: &Body, index: usize) -> bool {
    let (is, all) =
        (|operand: &Operand, value| constant(body, operand) == Some(value), &body.statements);
    let is_special_case = |it: &Statement| match (it.opcode(), it.sources()) {
        (Opcode::Fma, [_, a, b]) => is(a, f64::INFINITY) && is(b, f64::INFINITY),
        _ => false,
    };
    // A -G build chooses with a branch.
    let is_choice = match all[index].opcode() {
        Opcode::Mov => {
            body.starts_block(index) && all.get(index + 2).is_some_and(Statement::ends_block)
        }
        opcode => opcode == Opcode::Selp,
    };
    let chooses =
        |it: &Statement| it.sources().first().is_some_and(|value| is(value, f64::NEG_INFINITY));
    let mut earlier = all[..index].iter().rev().take(IDIOM_REACH);
    is_choice
        && chooses(&all[index])
        && earlier.find(|it| chooses(it) || is_special_case(it)).is_some_and(is_special_case)
}

/// Returns the argument of the library's `expf`, if `product` is its final scaling of a power of
/// two.
pub(super) fn expf_argument<'a>(body: &'a Body, product: &Statement) -> Option<&'a Operand> {
    const LOW_PART_OF_LOG2_E: f64 = f32::from_bits(0x32a5_7060) as f64;
    let maker = |operand: &Operand, opcode| {
        Some(body.only_definition(operand.register()?)?.1).filter(|it| it.opcode() == opcode)
    };
    let power = product.sources().iter().find_map(|source| maker(source, Opcode::Ex2))?;
    let [argument, factor, _] = maker(power.sources().first()?, Opcode::Fma)?.sources() else {
        return None;
    };
    (product.opcode() == Opcode::Mul && constant(body, factor) == Some(LOW_PART_OF_LOG2_E))
        .then_some(argument)
}

/// Returns whether a load lies in a loop that only reads memory, and so waits for another thread.
pub(super) fn is_polled(body: &Body, index: usize) -> bool {
    let changes = |it: &Statement| {
        it.opcode().family() == Family::Barrier
            || (it.opcode() == Opcode::St && !matches!(it.space(), Space::Parameter | Space::Local))
    };
    let later = body.statements[index..].iter().take_while(|it| !changes(it));
    let mut starts = later.flat_map(|it| &it.targets).filter(|&&start| start <= index);
    starts.any(|&start| !body.statements[start..index].iter().any(changes))
}

/// Returns whether a load's value is stored or computed with, and a barrier follows, before the next
/// relaxed store. The load is then complete in all threads when that store raises a flag.
pub(super) fn is_used_before_flag(body: &Body, index: usize) -> bool {
    let (mut copies, mut is_used) = (body.statements[index].defines.to_vec(), false);
    let raises_flag = |it: &Statement| it.opcode() == Opcode::St && it.has("relaxed");
    for later in body.statements[index + 1..].iter().take_while(|it| !raises_flag(it)) {
        if copies.iter().any(|register| later.reads(*register)) {
            is_used |= later.opcode() != Opcode::Mov;
            copies.extend(&later.defines);
        }
        if is_used && later.effects().sync == Synchronisation::Block {
            return true;
        }
    }
    false
}

/// Returns whether a loaded value goes straight back to the same place, as in `+=`.
pub(super) fn is_written_back(body: &Body, index: usize) -> bool {
    let load = &body.statements[index];
    let mut derived = load.defines.to_vec();
    for later in body.statements[index + 1..].iter().take_while(|it| !it.ends_block()) {
        if derived.iter().any(|register| later.reads(*register)) {
            if later.opcode() == Opcode::St && later.operands.first() == load.sources().first() {
                return true;
            }
            derived.extend(&later.defines);
        }
    }
    false
}

/// Returns for each statement whether it seems to belong to the maths library. In a -G build the
/// library has no lines. Once inlined, it is a polynomial whose terms all have the line of the
/// call.
pub(super) fn library_code(layout: &Layout, function: usize, lines: &LineLookup) -> Vec<bool> {
    let lines_of = |function: usize| {
        let count = layout.body(function).map_or(0, |body| body.statements.len());
        (0..count).map(move |index| lines(layout.statement_address(function, index)))
    };
    let all = Vec::from_iter(lines_of(function));
    let Some(body) = layout.body(function) else { return Vec::new() };
    if all.iter().all(Option::is_none) {
        return vec![lines_of(layout.kernel()).any(|line| line.is_some()); all.len()];
    }
    let position = |index: usize| all[index];
    let mut terms = FxHashMap::<_, usize>::default();
    for (index, statement) in body.statements.iter().enumerate() {
        if statement.opcode() == Opcode::Fma
            && statement.sources().iter().any(|it| constant(body, it).is_some())
        {
            *terms.entry(position(index)).or_default() += 1;
        }
    }
    // The assignments that join the library's branches have no line.
    let mut is_inside = false;
    let check_against = |index| {
        if let line @ Some(_) = position(index) {
            is_inside = terms.get(&line).is_some_and(|count| *count >= POLYNOMIAL_TERMS);
        }
        is_inside
    };
    (0..body.statements.len()).map(check_against).collect()
}

/// Returns whether a statement masks a word that is then stored back, as for a bit field.
pub(super) fn sets_field(body: &Body, index: usize) -> bool {
    let (opcode, [word, mask]) =
        (body.statements[index].opcode(), body.statements[index].sources())
    else {
        return false;
    };
    let load = word.register().and_then(|word| body.only_definition(word));
    let Some((_, load)) = load.filter(|(_, it)| it.opcode() == Opcode::Ld) else { return false };
    let mut later = body.statements[index..].iter().take(IDIOM_REACH * load.defines.len());
    let stores_back =
        |it: &Statement| it.opcode() == Opcode::St && it.operands.first() == load.sources().first();
    matches!(opcode, Opcode::And | Opcode::Or)
        && mask.register().is_none()
        && later.any(stores_back)
}

/// Returns whether a statement is an `or` that is only compared with 0, as in `a == 0 && b == 0`.
pub(super) fn joins_zero_tests(body: &Body, index: usize) -> bool {
    let statement = &body.statements[index];
    let (Opcode::Or, &[result]) = (statement.opcode(), &statement.defines[..]) else {
        return false;
    };
    let later = (index + 1..body.blocks[body.block_of(index)].statements.end).take(IDIOM_REACH);
    let mut readers = later.filter(|at| body.statements[*at].reads(result)).peekable();
    let is_test = |at: usize| {
        let reader = &body.statements[at];
        let is_equality = reader.opcode() == Opcode::Setp && (reader.has("eq") || reader.has("ne"));
        (is_equality && reader.sources().contains(&Operand::Integer(0)))
            || joins_zero_tests(body, at)
    };
    readers.peek().is_some() && readers.all(is_test)
}
