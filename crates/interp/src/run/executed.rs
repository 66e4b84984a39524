//! A statement that a thread has run: what its operands held, and which bytes it wrote.

use super::history::Visit;
use super::trace::{Definition, OperandValue};
use super::{Bits, ThreadIndex};
use crate::Geometry;
use crate::machine::{resolve, split_shared};
use warpdbg_ptx::syntax::{Family, Opcode, Operand, Space, Statement, Type};

/// A statement that one thread has run, with the values of its operands.
#[derive(Clone, Copy)]
pub(super) struct Executed<'a> {
    pub thread: ThreadIndex,
    pub visit: &'a Visit,
    pub statement: &'a Statement,
    pub geometry: &'a Geometry,
}

/// The place that a memory operand names.
pub(super) struct Target {
    /// The operand's base, before the statement's own offset is added.
    pub pointer: OperandValue,
    pub space: Space,
    pub address: u64,
    /// For shared memory, the rank of the block that it belongs to.
    pub block: u64,
}

/// The loaded bytes whose writer is sought, and what they held.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub space: Space,
    pub address: u64,
    /// For shared memory, the rank of the block that it belongs to.
    pub block: u64,
    pub bits: u64,
    pub ty: Type,
}

/// Resolves an address that a block uses. Also returns the block whose shared memory it is in.
pub(super) fn locate(
    geometry: &Geometry,
    block: u64,
    space: Space,
    address: u64,
) -> (Space, u64, u64) {
    match resolve(space, address) {
        (Space::Shared, address) if let (Some(member), offset) = split_shared(address) => {
            (Space::Shared, offset, geometry.member(geometry.cluster_of(block), member))
        }
        (space, address) => (space, address, block),
    }
}

impl Executed<'_> {
    /// Returns the value of a register, constant or name in the statement, unless it was unset.
    pub fn operand(&self, operand: &Operand, ty: Type) -> Option<OperandValue> {
        let Bits { value, unset } = match operand.bits_as(ty) {
            Some(value) => Bits { value, unset: 0 },
            None => self.visit.value(self.statement, operand)?,
        };
        (unset & ty.mask() == 0).then(|| self.reading(operand, value, ty))
    }

    pub fn reading(&self, operand: &Operand, bits: u64, ty: Type) -> OperandValue {
        let (thread, &Visit { time, address, .. }) = (self.thread, self.visit);
        let (operand, callers) = (operand.clone(), self.visit.callers.clone());
        OperandValue {
            thread,
            time,
            address,
            operand,
            bits,
            ty,
            skipped: 0,
            in_shared: None,
            copied: None,
            callers,
        }
    }

    pub fn target(&self, operand: &Operand, space: Space) -> Option<Target> {
        let Operand::Address(base, offset) = operand else { return None };
        let narrow = matches!(space, Space::Shared | Space::Local);
        let pointer = self.operand(base, if narrow { Type::B32 } else { Type::B64 })?;
        let address = pointer.bits.wrapping_add_signed(*offset);
        let (space, address, block) = locate(self.geometry, self.thread.block, space, address);
        Some(Target { pointer, space, address, block })
    }

    /// Returns the offset of the wanted bytes in what the statement writes, if it writes any.
    pub fn overlap(&self, wanted: &Wanted) -> Option<i64> {
        let (operand, space) = self.statement.destination()?;
        let Target { space, address: start, block, .. } = self.target(operand, space)?;
        let size = match (self.statement.opcode(), &self.statement.operands[..]) {
            (Opcode::Stmatrix, _) => self.stored_row_bytes()?,
            (Opcode::St, [_, values, ..]) | (_, [.., values]) => {
                self.statement.element_size()? * values.items().len() as u64
            }
            _ => return None,
        };
        let offset = wanted.address.wrapping_sub(start) as i64;
        let is_same_memory =
            space == wanted.space && (space != Space::Shared || block == wanted.block);
        (is_same_memory && offset < size as i64 && offset > -(wanted.ty.bytes() as i64))
            .then_some(offset)
    }

    /// Returns the operands that a value was computed from. If the value is one of a pair of
    /// elements, as `f16x2` has, so are they.
    pub fn computed(&self, made: &OperandValue) -> Option<Definition> {
        let (mnemonic, mut sources) = (self.statement.mnemonic.clone(), self.statement.sources());
        let (result, last) = (mnemonic.types().next()?, mnemonic.types().next_back()?);
        let half = (result.is_pair && made.ty.bits == result.bits)
            .then(|| made.skipped * 8 / u64::from(result.bits));
        (made.skipped == 0 || half.is_some()).then_some(())?;
        // A conversion to a pair takes the upper element first.
        if let Some(half) = half.filter(|_| !last.is_pair) {
            sources = std::slice::from_ref(sources.iter().nth_back(half as usize)?);
        }
        let operand = |(index, source): (usize, &Operand)| {
            let ty = match (mnemonic.opcode, index, last) {
                (Opcode::Shl | Opcode::Shr, 1, _) => Type::B32,
                (Opcode::Mad, 2, ty) if mnemonic.has("wide") => Type { bits: 2 * ty.bits, ..ty },
                (.., ty) => ty,
            };
            let whole = self.operand(source, ty)?;
            let Some(half) = half.filter(|_| ty.is_pair) else { return Some(whole) };
            let (ty, skipped) = (Type { is_pair: false, ..ty }, half * u64::from(ty.bits) / 8);
            Some(OperandValue { bits: whole.bits >> (8 * skipped), ty, skipped, ..whole })
        };
        let operands = sources.iter().enumerate().map(operand).collect::<Option<_>>()?;
        Some(Definition::Computed { mnemonic, operands })
    }

    /// Returns the definition of the wanted bytes, if the statement is an atomic.
    pub fn atomic(&self, Wanted { space, address, ty, .. }: Wanted) -> Option<Definition> {
        let is_atomic = self.statement.opcode().family() == Family::Atomic;
        let (operand, named) = self.statement.destination().filter(|_| is_atomic)?;
        let pointer = self.target(operand, named)?.pointer;
        let atomic = Some(Box::new(pointer.clone()));
        Some(Definition::Loaded {
            pointer,
            space,
            address,
            size: ty.bytes(),
            stored: None,
            atomic,
            tensor: None,
        })
    }

    /// Returns the part of a store's value at this offset, if it covers all the wanted bytes.
    pub fn stored(&self, offset: i64, wanted: &Wanted) -> Option<OperandValue> {
        if self.statement.opcode() == Opcode::Stmatrix {
            return self.stored_tile(offset.try_into().ok()?, wanted);
        }
        let (Opcode::St, [_, values, ..]) = (self.statement.opcode(), &self.statement.operands[..])
        else {
            return None;
        };
        let (ty, offset) =
            (self.statement.mnemonic.types().next_back()?, u64::try_from(offset).ok()?);
        let (value, skipped) =
            (values.items().get((offset / ty.bytes()) as usize)?, offset % ty.bytes());
        let whole = self.operand(value, ty).or_else(|| {
            // The padding beside it may be unset.
            Some(self.reading(value, self.visit.value(self.statement, value)?.value, ty))
        })?;
        let bits = whole.bits >> (8 * skipped);
        (skipped + wanted.ty.bytes() <= ty.bytes() && (bits ^ wanted.bits) & wanted.ty.mask() == 0)
            .then_some(OperandValue { bits: wanted.bits, ty: wanted.ty, skipped, ..whole })
    }
}
