//! Reads from a cubin which products and sums the assembler has fused.

use crate::sass::{Instruction, Opcode::*};
use crate::{INSTRUCTION_BYTES, Module};
use std::collections::HashMap;
use warpdbg_ptx::{Layout, Lowering, syntax};

/// A pair of ones in `half`, and in `bfloat16`.
const PAIRS_OF_ONES: [u32; 2] = [0x3c00_3c00, 0x3f80_3f80];

/// Returns the kind of float arithmetic that a machine instruction does for a PTX statement.
fn arithmetic(instruction: Instruction, statement: &syntax::Statement) -> Option<Lowering> {
    match instruction.opcode {
        Fmul | Fadd | Dmul | Dadd | Hadd2 | Hmul2 => Some(Lowering::Separate),
        Ffma | Dfma => Some(Lowering::Fused),
        // Halves are also multiplied as `a * b + 0`, and added as `a * 1 + b`.
        Hfma2 | Hfma2Mma
            if statement.mnemonic.types().any(|ty| ty.format().is_some() && ty.bits == 16) =>
        {
            let is_plain = statement.opcode() == syntax::Opcode::Mul
                || PAIRS_OF_ONES.contains(&((instruction.word >> 32) as u32));
            Some(if is_plain { Lowering::Separate } else { Lowering::Fused })
        }
        _ => None,
    }
}

/// Makes `layout` fuse as `cubin` does. `embedded` is the cubin's own copy of the PTX.
pub(super) fn follow(layout: &mut Layout, cubin: &Module, embedded: &syntax::Module) {
    let (data, reached) = (&cubin.data, layout.reached_functions().to_vec());
    let bodies: HashMap<_, _> =
        embedded.definitions().map(|(_, function, body)| (&function.name, body)).collect();
    // An optimised kernel holds the code of the functions that it calls.
    let mut by_line = HashMap::<u32, Vec<Instruction>>::new();
    for symbol in &data.cubin.functions {
        if !layout.function(&symbol.name).is_some_and(|index| reached.contains(&index)) {
            continue;
        }
        let rows = data.ptx_lines().rows(&symbol.addresses());
        let addresses = symbol.addresses().step_by(INSTRUCTION_BYTES as usize);
        for (address, word) in addresses.zip(data.cubin.code(symbol).as_chunks().0) {
            if let Some(row) = rows[..rows.partition_point(|row| row.address <= address)].last() {
                let instruction = Instruction::new(u128::from_le_bytes(*word), data.cubin.arch);
                by_line.entry(row.line).or_default().push(instruction);
            }
        }
    }
    let assembled = |(index, statement): (usize, &syntax::Statement)| {
        let instructions = by_line.get(&statement.line)?.iter();
        let mut kinds = instructions.filter_map(|&instruction| arithmetic(instruction, statement));
        let first = kinds.next()?;
        kinds.all(|kind| kind == first).then_some((index, first))
    };
    let module = layout.module().clone();
    for index in reached {
        let function = &module.functions[index];
        if let (Some(interpreted), Some(body)) = (&function.body, bodies.get(&function.name))
            && interpreted.statements.len() == body.statements.len()
        {
            let assembly = body.statements.iter().enumerate().filter_map(assembled).collect();
            layout.set_lowerings(index, assembly);
        }
    }
}
