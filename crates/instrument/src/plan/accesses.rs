//! The loads, stores, atomics and copies of a function whose bytes are known from their operands.

use warpdbg_cuda::Usage;
use warpdbg_ptx::syntax::{Body, Family, MemoryEffect, Opcode, Operand, Space, Statement};

/// The bytes that one statement uses through one operand.
#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub space: Space,
    pub base: Operand,
    /// The offset from `base` of the first byte that matters, and of the operand's address.
    pub offset: i64,
    pub operand_offset: i64,
    pub size: u64,
    pub alignment: u64,
    pub usage: Usage,
    /// Whether the old contents matter.
    pub needs_value: bool,
    /// For `cp.async`, an operand with the number of bytes to read, or a predicate to read none.
    pub source_size: Option<Operand>,
}

/// Returns whether an access is meant to meet others of its kind.
pub(super) fn is_strong(statement: &Statement) -> bool {
    statement.opcode().family() == Family::Atomic
        || ["volatile", "relaxed", "acquire", "release"].iter().any(|name| statement.has(name))
}

/// Returns whether a statement uses global memory in a way that [`accesses`] does not describe.
pub(super) fn is_unfollowed(statement: &Statement) -> bool {
    let is_global = statement.mnemonic.spaces().any(|space| space == Space::Global);
    let may_be_global = is_global || statement.space() == Space::Generic;
    let has_effect = statement.effects().memory != MemoryEffect::None;
    let is_access = has_effect && statement.addresses().next().is_some();
    match statement.opcode() {
        Opcode::Cp => is_access && is_global && statement.has("bulk"),
        Opcode::Wmma | Opcode::Unknown | Opcode::Tensormap => is_access && may_be_global,
        _ => false,
    }
}

/// Returns a statement's accesses. `is_read` tells the registers whose values are used.
pub(super) fn accesses(body: &Body, statement: &Statement, is_read: &[bool]) -> Vec<Access> {
    let whole = |operand: &Operand, space, size: u64, is_write| {
        let Operand::Address(base, offset) = operand else { return None };
        Some(Access {
            space,
            base: (**base).clone(),
            offset: *offset,
            operand_offset: *offset,
            size,
            alignment: size,
            usage: Usage { is_write, is_atomic: is_strong(statement), is_system_wide: false },
            needs_value: !is_write,
            source_size: None,
        })
    };
    let is_remote = statement.mnemonic.modifiers().any(|name| name == "shared::cluster");
    match (statement.opcode().family(), &statement.operands[..]) {
        _ if is_remote || statement.has("bulk") => Vec::new(),
        (Family::AsyncCopy, [to, from, Operand::Integer(size), rest @ ..]) => {
            let is_policy =
                |operand: &&Operand| statement.has("cache_hint") && rest.last() == Some(operand);
            let source_size = rest.first().filter(|it| rest.len() > 1 || !is_policy(it)).cloned();
            let from = whole(from, Space::Global, *size as u64, false);
            let from = from.map(|access| Access { source_size, ..access });
            from.into_iter().chain(whole(to, Space::Shared, *size as u64, true)).collect()
        }
        (family @ (Family::Load | Family::Store | Family::Atomic), [first, ..])
            if statement.space() != Space::Parameter && !statement.has("async") =>
        {
            let mut counts = statement
                .mnemonic
                .modifiers()
                .filter_map(|name| name.strip_prefix('v')?.parse().ok());
            let (count, element) =
                (counts.next().unwrap_or(1), statement.element_size().unwrap_or(1));
            let address = statement.addresses().next();
            let access = address.and_then(|it| {
                whole(it, statement.space(), count * element, family != Family::Load)
            });
            let narrowed = access.map(|access| match family {
                Family::Load if count > 1 => used_part(access, first, element, is_read),
                Family::Atomic => {
                    let is_used = statement.defines.iter().any(|register| is_read[register.0]);
                    Access { needs_value: is_used || !statement.has("exch"), ..access }
                }
                _ => access,
            });
            let is_typed = |_: &Access| {
                statement.defines.iter().all(|it| body.registers[it.0].ty.width() >= 8)
            };
            narrowed.into_iter().filter(is_typed).collect()
        }
        _ => Vec::new(),
    }
}

/// Narrows the load of a vector to the elements that are used, since compilers widen loads.
fn used_part(access: Access, results: &Operand, element: u64, is_read: &[bool]) -> Access {
    let is_used = |result: &Operand| result.register().is_some_and(|register| is_read[register.0]);
    let items = results.items();
    let Some((first, last)) = items.iter().position(is_used).zip(items.iter().rposition(is_used))
    else {
        return access;
    };
    let offset = access.offset.wrapping_add((first as u64 * element) as i64);
    Access { offset, size: (last - first + 1) as u64 * element, ..access }
}

/// Returns for each register whether any statement reads it.
pub(super) fn read_registers(body: &Body) -> Vec<bool> {
    let mut is_read = vec![false; body.registers.len()];
    let operands = body.statements.iter().flat_map(Statement::sources).flat_map(Operand::leaves);
    operands.filter_map(Operand::register).for_each(|register| is_read[register.0] = true);
    is_read
}
