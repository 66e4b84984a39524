//! The value of a bound expression in one thread. Only what depends on values can go wrong here.

use super::arithmetic::Operand;
use super::bound::{Bound, Coordinates, Number, Term};
use super::conversions::Argument;
use super::{ExprResult, arithmetic};
use crate::value::{Storage, Value};
use crate::{Frame, number};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_report::{ExpressionError, NoValue, Scalar};
use warpdbg_source::types::{Kind, Type};

impl Frame<'_> {
    pub(super) fn evaluate(&self, bound: &Bound) -> ExprResult<Value> {
        let ty = || bound.ty.clone();
        Ok(match &bound.term {
            Term::Fixed(value) => value.clone(),
            Term::Local(variable) | Term::Global(variable) => self.value_of(variable),
            // The expression may have been bound when the variable had another of its types.
            Term::Tile(tile) => Some(self.tile_value(tile))
                .filter(|value| value.ty.name == bound.ty.name)
                .unwrap_or_else(|| Value::missing(ty(), NoValue::Unsupported)),
            Term::Coordinates(which) => Value::new(ty(), self.coordinates(*which)),
            Term::Pc => Value::computed(ty(), self.call.pc.0.into()),
            Term::LaneId => Value::computed(ty(), self.thread.lane.thread.lane().into()),
            Term::Register(register) => match self.thread.register(self.depth, *register) {
                Ok(word) => Value::computed(ty(), word.into()),
                Err(why) => Value::missing(ty(), why),
            },
            Term::PtxRegister(register) => self.register_value(*register, ty()),
            Term::Member(whole, path) => {
                let member_of = |whole, member| self.member_of(&whole, member);
                self.referent(path.iter().fold(self.evaluate(whole)?, member_of))
            }
            Term::Deref(base) => {
                let first = self.start_of_elements(&self.evaluate(base)?);
                first.element(&first.ty, 0)
            }
            Term::Element { base, index, is_checked } => {
                let (base, index) = (self.evaluate(base)?, self.operand(index)?);
                let known = index.number.as_ref().ok().and_then(Scalar::as_integer);
                let element = self.element(&base, index)?;
                match known.filter(|_| *is_checked).and_then(|index| outside(&base, index)) {
                    Some(why) => Value::missing(element.ty, why),
                    None => element,
                }
            }
            Term::Slice(base, bounds) => self.slice(&self.evaluate(base)?, bounds)?,
            Term::Window(base, bounds) => self.window(&self.evaluate(base)?, bounds)?,
            Term::Repeat(first, count) => self.repeat(&self.evaluate(first)?, count)?,
            Term::Elements(object, view) => self.elements_of(&self.evaluate(object)?, view),
            Term::Alternative { object, members, index } => {
                let (object, [selector, member]) = (self.evaluate(object)?, &**members);
                match self.selector(&object, selector) {
                    Ok((held, doubt)) if held == *index => {
                        self.referent(Value { doubt, ..object.member(member) })
                    }
                    Ok(_) => Value::missing(ty(), NoValue::NotHeld),
                    Err(why) => Value::missing(ty(), why),
                }
            }
            Term::AddressOf(place) => {
                self.address_of(&self.evaluate(place)?).ok_or(ExpressionError::NoAddress)?
            }
            Term::SizeOf(operand) => match self.evaluate(operand)?.ty {
                array if array.is_open_array() => {
                    return Err(ExpressionError::UnknownSize(array.name.clone()));
                }
                whole => Value::computed(ty(), whole.size.into()),
            },
            Term::Cast(operand, distance) => {
                let mut result = self.operand(operand)?.converted(ty());
                if let Ok(Scalar::Address(address @ 1..)) = &mut result.number {
                    *address = address.wrapping_add_signed(*distance);
                }
                result.into_value()
            }
            Term::VirtualCast(operand) => self.virtual_cast(operand, ty())?,
            Term::BitCast(operand) => {
                let (value, ty) = (self.evaluate(operand)?, ty());
                // In memory, the bytes that follow can be read too.
                let fits = ty.size <= value.ty.size || matches!(value.storage, Storage::Memory(..));
                if !fits || value.bits.is_some() {
                    let (from, to) = (value.ty.name.clone(), ty.name.clone());
                    return Err(ExpressionError::BadBitCast { from, to });
                }
                Value { may_be_base: true, ..value.part(ty, 0) }
            }
            Term::Binary(operator, sides) => {
                operator.apply(self.operand(&sides[0])?, self.operand(&sides[1])?).into_value()
            }
            Term::Choice(parts) => {
                let [condition, yes, no] = parts.each_ref().map(|part| self.operand(part));
                arithmetic::choose(&bound.ty, condition?, yes?, no?).into_value()
            }
            Term::DeviceCall(call) => {
                let evaluate = |it: &Argument| Ok((self.evaluate(&it.value)?, it.is_reference));
                let arguments: Vec<_> =
                    call.arguments.iter().map(evaluate).collect::<ExprResult<_>>()?;
                let object = call.polymorphic.as_ref().map(|it| self.evaluate(it)).transpose()?;
                (object.map_or(Ok(()), |object| self.require_complete(&object)))
                    .and_then(|()| self.call(call.function.start, &arguments, &call.result))
                    .unwrap_or_else(|why| Value::missing(ty(), why))
            }
            Term::Call(function, arguments) => {
                let arguments: ExprResult<Vec<_>> =
                    arguments.iter().map(|argument| self.operand(argument)).collect();
                function.apply(&arguments?).into_value()
            }
        })
    }

    pub(super) fn operand(&self, number: &Number) -> ExprResult<Operand> {
        let value = self.evaluate(&number.value)?;
        let is_decoded = !matches!(value.ty.kind, Kind::Unsupported);
        let loaded = if is_decoded { self.load(&value) } else { Err(NoValue::Unsupported) };
        let doubt = loaded.as_ref().map(|loaded| loaded.doubt).unwrap_or_default();
        let decoded = |bytes: &[u8]| number::decode(&value.ty, bytes).ok_or(NoValue::Unsupported);
        let result = loaded.and_then(|loaded| decoded(&loaded.bytes));
        Ok(Operand { ty: number.promoted.clone().unwrap_or(value.ty), number: result, doubt })
    }

    fn virtual_cast(&self, operand: &Number, ty: Arc<Type>) -> ExprResult<Value> {
        let mut result = self.operand(operand)?.converted(ty.clone());
        let object = self.follow(&self.evaluate(&operand.value)?);
        if let (Ok(Scalar::Address(1..)), Some(object), Kind::Pointer(to)) =
            (&result.number, object, &ty.kind)
        {
            let related = self.related_object(&object, &to.target());
            result.doubt |= related.doubt;
            result.number = match related.storage {
                Storage::Memory(_, address) => Ok(Scalar::Address(address)),
                Storage::Missing(why) => Err(why),
                _ => Err(NoValue::Unsupported),
            };
        }
        Ok(result.into_value())
    }

    fn coordinates(&self, which: Coordinates) -> Storage {
        let id = self.thread.lane.thread;
        let axes = match which {
            Coordinates::ThreadIdx => id.thread(),
            Coordinates::BlockIdx => id.block,
            Coordinates::BlockDim => id.grid.threads,
            Coordinates::GridDim if self.thread.machine.knows_size_of(id.grid) => id.grid.blocks,
            Coordinates::GridDim => return Storage::Missing(NoValue::NotInDump),
        };
        Storage::Computed(axes.0.iter().flat_map(|axis| axis.to_le_bytes()).collect())
    }

    /// Returns the first element of an array or behind a pointer, from which others can be counted.
    pub(super) fn start_of_elements(&self, base: &Value) -> Value {
        let unsupported = || Value::missing(Type::void(), NoValue::Unsupported);
        match &base.ty.kind {
            Kind::Array { element, .. } => Value { ty: element.clone(), ..base.clone() },
            _ => self.follow(base).unwrap_or_else(unsupported),
        }
    }

    fn element(&self, base: &Value, index: Operand) -> ExprResult<Value> {
        let first = self.start_of_elements(base);
        let mut element = match index.number.map(|number| number.as_integer()) {
            Ok(Some(index)) => first.element(&first.ty, index as u64),
            Ok(None) => return Err(ExpressionError::BadIndex),
            Err(why) => Value::missing(first.ty, why),
        };
        element.doubt |= index.doubt;
        Ok(element)
    }

    /// Returns the address of a value, or `None` if it is not in memory. The address is generic
    /// where possible, so that it compares equal with the program's pointers.
    pub(crate) fn address_of(&self, place: &Value) -> Option<Value> {
        let pointer = |space| Type::pointer_to(place.ty.clone(), space);
        let address = match place.storage {
            Storage::Missing(why) => Value::missing(pointer(Space::Generic), why),
            Storage::Memory(space, address) if place.bits.is_none() => {
                let base = self.thread.machine.windows(self.thread.lane.thread).base(space);
                let space = if base.is_some() { Space::Generic } else { space };
                Value::computed(pointer(space), base.unwrap_or(0).wrapping_add(address).into())
            }
            _ => return None,
        };
        Some(Value { doubt: place.doubt, ..address })
    }
}

/// Returns why an index has no element, if it lies outside an array.
pub(super) fn outside(array: &Value, index: i128) -> Option<NoValue> {
    let Kind::Array { count: Some(length), .. } = array.ty.kind else { return None };
    let shown = index.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    (!(0..length.into()).contains(&index)).then_some(NoValue::Outside { index: shown, length })
}
