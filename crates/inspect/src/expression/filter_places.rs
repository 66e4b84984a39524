//! How a guard reads a variable. It reads only what the host would show without a doubt, and only
//! where no lane can fault.

use super::bound::{Bound, Coordinates, Number, Term};
use super::filter::{Lowered, Lowering, Unfiltered, kind_of, supported};
use crate::number::is_signed;
use crate::value::Storage;
use warpdbg_cuda::{Place, Register, Space};
use warpdbg_dwarf::{Address, Assignment, Piece, UnassignedArguments, Variable, VariableLocation};
use warpdbg_guard::{Filter, Memory, NumberType, Operation, Relation, Special, Value};
use warpdbg_source::types::{Kind as TypeKind, Member, Type};

/// Where a guard finds the first byte of a value.
struct GuardPlace {
    base: Base,
    offset: u64,
    /// The name of the variable that the value is part of.
    name: String,
}

enum Base {
    Pieces(Vec<Piece>),
    Constant(u64),
    Coordinates(Coordinates),
    /// The offset is counted from this address, which is a multiple of 4.
    Memory(Memory, Value),
    /// The offset is counted from this stack pointer, and the frame address lies so far above it.
    Stack(u8, i64),
}

impl Lowering<'_> {
    pub fn read(&mut self, bound: &Bound) -> Lowered<Value> {
        if matches!(bound.term, Term::LaneId) {
            return Ok(Value::special(Special::LaneId));
        }
        let (kind, size, place) = (kind_of(&bound.ty)?, bound.ty.size, self.place(bound)?);
        self.require_assigned(&place, size)?;
        if place.offset % size.min(4) != 0 {
            return Err(Unfiltered::Unsupported);
        }
        let (word, shift) = place.word_at(place.offset, size.min(4))?;
        supported(match size {
            8 if shift == 0 => {
                Value::join(word, place.word_at(place.offset + 4, 4)?.0).bits_as(kind)
            }
            4 if shift == 0 => word.bits_as(kind),
            1 | 2 => widened(word, shift, &bound.ty),
            _ => None,
        })
    }

    fn place(&mut self, bound: &Bound) -> Lowered<GuardPlace> {
        let at = |base, offset| Ok(GuardPlace { base, offset, name: String::new() });
        match &bound.term {
            Term::Local(variable) | Term::Global(variable) => self.variable(variable),
            Term::Coordinates(which) => at(Base::Coordinates(*which), 0),
            Term::Fixed(value) => match value.storage {
                Storage::Memory(space, address) if value.doubt.is_none() => {
                    at(self.fixed(space)?, address)
                }
                _ => Err(Unfiltered::Unsupported),
            },
            Term::Member(whole, path) => {
                let is_indirect = |member: &Member| {
                    member.is_virtual || matches!(member.ty.kind, TypeKind::Reference(_))
                };
                if path.iter().any(|member| member.bits.is_some() || is_indirect(member)) {
                    return Err(Unfiltered::Unsupported);
                }
                let whole = self.place(whole)?;
                let offset = path
                    .iter()
                    .try_fold(whole.offset, |sum, member| sum.checked_add(member.offset));
                Ok(GuardPlace { offset: supported(offset)?, ..whole })
            }
            Term::Element { base, index, .. } => self.element(base, index),
            Term::Deref(_) => Err(Unfiltered::Memory),
            _ => Err(Unfiltered::Unsupported),
        }
    }

    fn fixed(&self, space: Space) -> Lowered<Base> {
        let is_kernel = self.frame.code().is_some_and(|code| code.function.is_kernel);
        match space {
            Space::Parameter if is_kernel => Ok(Base::Memory(Memory::Parameters, Value::word(0))),
            Space::Shared => Ok(Base::Memory(Memory::Shared, Value::word(0))),
            _ => Err(Unfiltered::Memory),
        }
    }

    fn variable(&self, variable: &Variable) -> Lowered<GuardPlace> {
        let uncertain = || Unfiltered::Uncertain(variable.name.clone());
        let located = self.frame.locate(variable);
        let code = self.frame.code().filter(|_| located.doubt.is_none()).ok_or_else(uncertain)?;
        let (base, offset) = match &located.location {
            VariableLocation::Dead { .. } | VariableLocation::Unsupported => {
                return Err(uncertain());
            }
            _ if matches!(variable.ty.kind, TypeKind::Reference(_)) => {
                return Err(Unfiltered::Memory);
            }
            VariableLocation::Held { pieces } => (Base::Pieces(pieces.clone()), 0),
            VariableLocation::Constant(bits) => (Base::Constant(*bits), 0),
            // A kernel has only the shared variables that it uses, so a global may be another's.
            VariableLocation::InMemory(Address::Static(space, address))
                if self.frame.declares(variable) =>
            {
                (self.fixed(*space)?, *address)
            }
            VariableLocation::InMemory(Address::Frame(offset)) => {
                let row = code.function.unwind_row(code.offset).ok_or_else(uncertain)?;
                let Register::General(base) = row.cfa_register else { return Err(uncertain()) };
                let offset =
                    row.cfa_offset.checked_add(*offset).and_then(|sum| sum.try_into().ok());
                (Base::Stack(base, row.cfa_offset), offset.ok_or_else(uncertain)?)
            }
            VariableLocation::InMemory(_) => return Err(Unfiltered::Memory),
        };
        Ok(GuardPlace { base, offset, name: variable.name.clone() })
    }

    fn element(&mut self, base: &Bound, index: &Number) -> Lowered<GuardPlace> {
        let TypeKind::Array { element, count: Some(count @ 1..) } = &base.ty.kind else {
            return Err(Unfiltered::Memory);
        };
        let array = self.place(base)?;
        if let Some(known) = self.constant(index) {
            let index = known.number.ok().and_then(|n| u64::try_from(n.as_integer()?).ok());
            let index = supported(index.filter(|index| index < count))?;
            let offset =
                index.checked_mul(element.size).and_then(|at| at.checked_add(array.offset));
            return Ok(GuardPlace { offset: supported(offset)?, ..array });
        }
        self.require_assigned(&array, base.ty.size)?;
        let (memory, start) = match array.base {
            _ if element.size % 4 != 0 || base.ty.size > u32::MAX.into() => {
                return Err(Unfiltered::Unsupported);
            }
            Base::Memory(memory, start) => (memory, start),
            Base::Stack(base, _) => (Memory::Local, Value::register(base)),
            _ => return Err(Unfiltered::Unsupported),
        };
        // As an unsigned number, a negative index is outside too.
        let index = self.number(index)?;
        let kind = if index.kind().bits() == 64 { NumberType::U64 } else { NumberType::U32 };
        let (index, last) = (supported(index.bits_as(kind))?, count - 1);
        let is_outside =
            Filter::compare(Relation::GREATER, index.clone(), Value::constant(kind, last));
        self.undecided.push(is_outside);
        let index = supported(index.converted(NumberType::U32))?;
        let inside = supported(index.apply(Operation::Minimum, Value::word(last as u32)))?;
        let distance = inside.apply(Operation::Multiply, Value::word(element.size as u32));
        let address = supported(supported(distance)?.apply(Operation::Add, start))?;
        Ok(GuardPlace { base: Base::Memory(memory, address), ..array })
    }

    fn require_assigned(&self, place: &GuardPlace, size: u64) -> Lowered<()> {
        let (Base::Stack(_, frame), Some(code)) = (&place.base, self.frame.code()) else {
            return Ok(());
        };
        let bit = |byte: u64| (byte as i64).wrapping_sub(*frame).wrapping_mul(8);
        let bits = bit(place.offset)..bit(place.offset.wrapping_add(size));
        match code.function.stack_assignment(code.offset, &bits, UnassignedArguments::NONE) {
            Some(Assignment::Always) => Ok(()),
            _ => Err(Unfiltered::Uncertain(place.name.clone())),
        }
    }
}

impl GuardPlace {
    /// Returns the word that has these bytes, and the bit at which they start in it.
    fn word_at(&self, offset: u64, size: u64) -> Lowered<(Value, u32)> {
        let (start, shift) = (supported(u32::try_from(offset & !3).ok())?, offset as u32 % 4 * 8);
        let word = match &self.base {
            Base::Pieces(pieces) => return self.piece_at(pieces, offset, size),
            Base::Constant(bits) => {
                Value::word(supported(bits.checked_shr(start.saturating_mul(8)))? as u32)
            }
            Base::Memory(memory, base) => Value::load(*memory, base.clone(), start),
            Base::Stack(base, _) => Value::load(Memory::Local, Value::register(*base), start),
            Base::Coordinates(which) => Value::special(match which {
                Coordinates::ThreadIdx => Special::ThreadIdx,
                Coordinates::BlockIdx => Special::BlockIdx,
                Coordinates::BlockDim => Special::BlockDim,
                Coordinates::GridDim => Special::GridDim,
            }((start / 4) as u8)),
        };
        Ok((word, shift))
    }

    fn piece_at(&self, pieces: &[Piece], mut offset: u64, size: u64) -> Lowered<(Value, u32)> {
        let holds_it = |piece: &&Piece| {
            offset.checked_sub(piece.size.into()).map(|rest| offset = rest).is_none()
        };
        let piece = pieces.iter().find(holds_it);
        let piece = supported(piece.filter(|piece| offset + size <= piece.size.into()))?;
        let places = piece.places.as_ref().map_err(|_| Unfiltered::Uncertain(self.name.clone()))?;
        let shift = offset as u32 * 8;
        Ok(match *supported(places.first())? {
            Place::Register(Register::General(number)) => (Value::register(number), shift),
            Place::UpperHalf(Register::General(number)) if size <= 2 => {
                (Value::register(number), shift + 16)
            }
            Place::Register(Register::Predicate(number)) => (Value::predicate(number), shift),
            Place::Slot { base, offset } if u64::from(offset) % size == 0 => (
                Value::load(Memory::Local, Value::register(base), offset & !3),
                shift + offset % 4 * 8,
            ),
            _ => return Err(Unfiltered::Unsupported),
        })
    }
}

/// Extracts a `bool`, `char` or `short` from its word, as an `int`.
fn widened(word: Value, shift: u32, ty: &Type) -> Option<Value> {
    let unused = 32 - 8 * ty.size as i32;
    let kind = if is_signed(ty) { NumberType::I32 } else { NumberType::U32 };
    let top = word.shifted(unused - shift as i32)?.bits_as(kind)?;
    let mut whole = top.shifted(-unused)?;
    // Any byte but 0 is true.
    if matches!(ty.kind, TypeKind::Bool) {
        whole = whole.apply(Operation::Add, Value::word(255))?.shifted(-8)?;
    }
    whole.bits_as(NumberType::I32)
}
