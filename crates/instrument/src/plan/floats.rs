//! Finds the registers that hold computed floats, whatever type they are moved and stored as.

use warpdbg_ptx::syntax::{Body, Family, Format, Opcode, Operand, Statement};

/// Returns the format of the floats that a statement computes.
fn computed_format(statement: &Statement) -> Option<Format> {
    let mut types = statement.mnemonic.types();
    let ty = match (statement.opcode().family(), statement.opcode()) {
        (_, Opcode::Testp) => None,
        (Family::Arithmetic | Family::Float | Family::Convert, _) | (_, Opcode::Mma) => {
            types.next()
        }
        (_, Opcode::Wmma) if statement.has("mma") => types.next(),
        (_, Opcode::Wgmma) => types.next(),
        _ => None,
    };
    ty?.format()
}

/// Returns for each register the format of the computed floats that it can hold.
pub(super) fn computed_floats(body: &Body) -> Vec<Option<Format>> {
    let mut formats = vec![None; body.registers.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for statement in &body.statements {
            let moved = match (statement.opcode(), statement.sources()) {
                (Opcode::Mov | Opcode::Shfl, [source, ..]) => source.items(),
                (Opcode::Selp | Opcode::Prmt | Opcode::Or, sources) => {
                    sources.get(..2).unwrap_or_default()
                }
                _ => &[],
            };
            let inherited = moved.iter().filter_map(Operand::register).find_map(|it| formats[it.0]);
            let Some(format) = computed_format(statement).or(inherited) else { continue };
            for register in &statement.defines {
                has_changed |= formats[register.0].is_none();
                formats[register.0].get_or_insert(format);
            }
        }
    }
    formats
}
