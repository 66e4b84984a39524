//! A caller's register is read from where its callee has kept it. `.debug_frame` can name another place.

use crate::support::needs::{Need, build, other_cubins};
use std::sync::Arc;
use warpdbg_cuda::{Register, Space};
use warpdbg_dwarf::{Function, Module, Saved};
use warpdbg_sass::{AccessKind, Control, Instruction};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc")]; a_callers_register_is_where_the_prologue_put_it]
}

/// Returns the slot that an instruction stores a register in or loads it from, counted from the
/// stack pointer.
fn slot_of(instruction: Instruction, kind: AccessKind, register: u8) -> Option<i64> {
    let access = instruction
        .access()
        .filter(|access| access.space == Space::Local && access.kind == kind)?;
    let first = (instruction.word >> if kind == AccessKind::Load { 16 } else { 32 }) as u8;
    let word = u32::from(register.checked_sub(first)?);
    (access.base == [Register::STACK_POINTER] && 4 * word < access.size)
        .then_some(access.offset + 4 * i64::from(word))
}

/// Goes along every path, and knows whether the register still or again has its first value, and
/// which slot has. Gives how many claims were right, or the offset of a wrong one.
fn follow(function: &Function, register: u8) -> Result<usize, u32> {
    let (mut pending, mut seen) = (vec![(0, true, None)], std::collections::HashSet::new());
    let mut right = 0;
    while let Some((offset, mut is_intact, mut slot)) = pending.pop() {
        let (Some(instruction), Some(row)) =
            (function.code.at(offset), function.unwind_row(offset))
        else {
            continue;
        };
        match row.saved(Register::General(register)) {
            Saved::Lost => {}
            Saved::In(_) if is_intact => right += 1,
            Saved::OnStack(at) if slot == Some(row.cfa_offset + at) => right += 1,
            _ => return Err(offset),
        }
        slot = slot.or(slot_of(instruction, AccessKind::Store, register).filter(|_| is_intact));
        let is_written =
            instruction.written_registers().is_some_and(|all| all.contains(&register.into()));
        if is_written && instruction.control(offset) != Control::Call {
            is_intact = slot.is_some() && slot_of(instruction, AccessKind::Load, register) == slot;
        }
        let next = function.code.successors(offset).map(|next| (next, is_intact, slot));
        pending.extend(next.filter(|state| seen.insert(*state)));
    }
    Ok(right)
}

fn a_callers_register_is_where_the_prologue_put_it() {
    let builds = ["-G -cubin -arch=sm_90", "-G -maxrregcount=24 -cubin -arch=sm_90"];
    let ours =
        ["spills.cu", "net.cu", "types.cu"].map(|name| builds.map(|flags| build(name, flags)));
    let (mut right, mut wrong) = (0, Vec::new());
    for path in ours.into_iter().flatten().chain(other_cubins()) {
        let module = Module::parse(&std::fs::read(&path).unwrap(), Arc::new(|_| None)).unwrap();
        let functions = module.symbols().filter_map(|(_, start)| module.function_at(start));
        for function in functions.filter(|function| !function.is_kernel) {
            for register in (0..64).filter(|&register| register != 1) {
                match follow(&function, register) {
                    Ok(count) => right += count,
                    Err(at) => {
                        wrong.push(format!("{path}: R{register} at {at:#x} of {}", function.symbol))
                    }
                }
            }
        }
    }
    println!("{right} claims are right");
    assert!(
        wrong.is_empty() && right > 1000,
        "{} are wrong: {:#?}",
        wrong.len(),
        &wrong[..wrong.len().min(20)]
    );
}
