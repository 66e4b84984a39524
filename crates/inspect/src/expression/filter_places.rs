//! How a guard reads a variable. It reads only what the host would show without a doubt, and only
//! where no lane can fault.

use super::bound::{Bound, Coordinates, Number, Term};
use super::filter::{Lowered, Lowering, Unfiltered, kind_of, supported};
use crate::value::Storage;
use warpdbg_cuda::{Place, Register, Space};
use warpdbg_dwarf::{Address, Assignment, Piece, UnassignedArguments, Variable, VariableLocation};
use warpdbg_guard::{Filter, Memory, NumberType, Operation, Relation, Special, Value};
use warpdbg_source::types::{Kind as TypeKind, Member, Type};

/// Where a value starts.
struct Spot {
    holder: Holder,
    offset: u64,
    /// Of the variable that it is part of.
    name: String,
}

enum Holder {
    Pieces(Vec<Piece>),
    Constant(u64),
    Coordinates(Coordinates),
    /// The offset is counted from this address, which is a multiple of 4.
    Memory(Memory, Value),
    /// The offset is counted from the stack pointer, and the frame address lies so far above that.
    Stack(u8, i64),
}

impl Lowering<'_> {
    pub fn read(&mut self, bound: &Bound) -> Lowered<Value> {
        if matches!(bound.term, Term::LaneId) {
            return Ok(Value::special(Special::LaneId));
        }
        let (kind, size, spot) = (kind_of(&bound.ty)?, bound.ty.size, self.spot(bound)?);
        self.require_assigned(&spot, size)?;
        if spot.offset % size.min(4) != 0 {
            return Err(Unfiltered::Unsupported);
        }
        let (word, shift) = spot.word_at(spot.offset, size.min(4))?;
        supported(match size {
            8 if shift == 0 => Value::join(word, spot.word_at(spot.offset + 4, 4)?.0).bits_as(kind),
            4 if shift == 0 => word.bits_as(kind),
            1 | 2 => widened(word, shift, &bound.ty),
            _ => None,
        })
    }

    fn spot(&mut self, bound: &Bound) -> Lowered<Spot> {
        let at = |holder, offset| Ok(Spot { holder, offset, name: String::new() });
        match &bound.term {
            Term::Local(variable) | Term::Global(variable) => self.variable(variable),
            Term::Coordinates(which) => at(Holder::Coordinates(*which), 0),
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
                let whole = self.spot(whole)?;
                let offset =
                    path.iter().try_fold(whole.offset, |sum, own| sum.checked_add(own.offset));
                Ok(Spot { offset: supported(offset)?, ..whole })
            }
            Term::Element { base, index, .. } => self.element(base, index),
            Term::Debuggee(_) => Err(Unfiltered::Memory),
            _ => Err(Unfiltered::Unsupported),
        }
    }

    fn fixed(&self, space: Space) -> Lowered<Holder> {
        let is_kernel = self.frame.code().is_some_and(|code| code.function.is_kernel);
        match space {
            Space::Parameter if is_kernel => Ok(Holder::Memory(Memory::Parameters, Value::word(0))),
            Space::Shared => Ok(Holder::Memory(Memory::Shared, Value::word(0))),
            _ => Err(Unfiltered::Memory),
        }
    }

    fn variable(&self, variable: &Variable) -> Lowered<Spot> {
        let uncertain = || Unfiltered::Uncertain(variable.name.clone());
        let code = self
            .frame
            .code()
            .filter(|code| code.function.locate(variable, code.offset).doubt.is_none());
        let code = code.ok_or_else(uncertain)?;
        let (holder, offset) = match &*self.frame.verdict(variable) {
            VariableLocation::Dead { .. } | VariableLocation::Unsupported => {
                return Err(uncertain());
            }
            _ if matches!(variable.ty.kind, TypeKind::Reference(_)) => {
                return Err(Unfiltered::Memory);
            }
            VariableLocation::Held { pieces } => (Holder::Pieces(pieces.clone()), 0),
            VariableLocation::Constant(bits) => (Holder::Constant(*bits), 0),
            // A kernel has only the shared variables that it uses, and one outside it may be another's.
            VariableLocation::InMemory(Address::Static(space, address))
                if self.is_local(variable) =>
            {
                (self.fixed(*space)?, *address)
            }
            VariableLocation::InMemory(Address::Frame(offset)) => {
                let row = code.function.unwind_row(code.offset).ok_or_else(uncertain)?;
                let Register::General(base) = row.cfa_register else { return Err(uncertain()) };
                let offset =
                    row.cfa_offset.checked_add(*offset).and_then(|own| own.try_into().ok());
                (Holder::Stack(base, row.cfa_offset), offset.ok_or_else(uncertain)?)
            }
            VariableLocation::InMemory(_) => return Err(Unfiltered::Memory),
        };
        Ok(Spot { holder, offset, name: variable.name.clone() })
    }

    fn is_local(&self, variable: &Variable) -> bool {
        self.frame.source().variables.iter().any(|own| std::ptr::eq(&**own, variable))
    }

    fn element(&mut self, base: &Bound, index: &Number) -> Lowered<Spot> {
        let TypeKind::Array { element, count: Some(count @ 1..) } = &base.ty.kind else {
            return Err(Unfiltered::Memory);
        };
        let array = self.spot(base)?;
        if let Some(known) = self.constant(index) {
            let index = known.number.ok().and_then(|own| u64::try_from(own.as_integer()?).ok());
            let offset = index
                .filter(|own| own < count)
                .and_then(|own| own.checked_mul(element.size)?.checked_add(array.offset));
            return Ok(Spot { offset: supported(offset)?, ..array });
        }
        self.require_assigned(&array, base.ty.size)?;
        let (memory, start) = match array.holder {
            _ if element.size % 4 != 0 || base.ty.size > u32::MAX.into() => {
                return Err(Unfiltered::Unsupported);
            }
            Holder::Memory(memory, start) => (memory, start),
            Holder::Stack(base, _) => (Memory::Local, Value::register(base)),
            _ => return Err(Unfiltered::Unsupported),
        };
        // As an unsigned number, a negative index is outside too.
        let index = self.number(index)?;
        let kind = if index.kind().bits() == 64 { NumberType::U64 } else { NumberType::U32 };
        let (index, last) = (supported(index.bits_as(kind))?, count - 1);
        self.undecided.push(Filter::compare(
            Relation::GREATER,
            index.clone(),
            Value::constant(kind, last),
        ));
        let inside = index
            .converted(NumberType::U32)
            .and_then(|own| own.apply(Operation::Minimum, Value::word(last as u32)));
        let distance =
            inside.and_then(|own| own.apply(Operation::Multiply, Value::word(element.size as u32)));
        let address = supported(distance.and_then(|own| own.apply(Operation::Add, start)))?;
        Ok(Spot { holder: Holder::Memory(memory, address), ..array })
    }

    fn require_assigned(&self, spot: &Spot, size: u64) -> Lowered<()> {
        let (Holder::Stack(_, frame), Some(code)) = (&spot.holder, self.frame.code()) else {
            return Ok(());
        };
        let bit = |byte: u64| (byte as i64).wrapping_sub(*frame).wrapping_mul(8);
        let bits = bit(spot.offset)..bit(spot.offset.wrapping_add(size));
        match code.function.stack_assignment(code.offset, &bits, UnassignedArguments::NONE) {
            Some(Assignment::Always) => Ok(()),
            _ => Err(Unfiltered::Uncertain(spot.name.clone())),
        }
    }
}

impl Spot {
    /// The word that has these bytes, and the bit at which they start in it.
    fn word_at(&self, offset: u64, size: u64) -> Lowered<(Value, u32)> {
        let (start, shift) = (supported(u32::try_from(offset & !3).ok())?, offset as u32 % 4 * 8);
        let word = match &self.holder {
            Holder::Pieces(pieces) => return self.piece_at(pieces, offset, size),
            Holder::Constant(bits) => {
                Value::word(supported(bits.checked_shr(start.saturating_mul(8)))? as u32)
            }
            Holder::Memory(memory, base) => Value::load(*memory, base.clone(), start),
            Holder::Stack(base, _) => Value::load(Memory::Local, Value::register(*base), start),
            Holder::Coordinates(which) => Value::special(match which {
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

/// A `bool`, `char` or `short` out of its word, as an `int`.
fn widened(word: Value, shift: u32, ty: &Type) -> Option<Value> {
    let unused = 32 - 8 * ty.size as i32;
    let is_signed =
        matches!(ty.kind, TypeKind::Integer { signed: true } | TypeKind::Enum { signed: true, .. });
    let top = word.shifted(unused - shift as i32)?.bits_as(if is_signed {
        NumberType::I32
    } else {
        NumberType::U32
    })?;
    let mut whole = top.shifted(-unused)?;
    // Any byte but 0 is true.
    if matches!(ty.kind, TypeKind::Bool) {
        whole = whole.apply(Operation::Add, Value::word(255))?.shifted(-8)?;
    }
    whole.bits_as(NumberType::I32)
}
