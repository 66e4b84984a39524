//! The value of a bound expression in one thread. Only what depends on values can go wrong here.

use super::arithmetic;
use super::arithmetic::Operand;
use super::bound::{Bound, Coordinates, NO_BOUND, NO_INDEX, Number, Term};
use super::mistake::{Checked, Mistake, mistake};
use crate::value::{Gap, Storage, Value};
use crate::{Frame, number};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_report::{Scalar, UnknownReason};
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::Unavailable;

const UNSUPPORTED: Gap = Gap::Unknown(UnknownReason::Unsupported);

impl Frame<'_> {
    pub(super) fn evaluate(&self, bound: &Bound) -> Checked<Value> {
        let ty = || bound.ty.clone();
        Ok(match &bound.term {
            Term::Fixed(value) => value.clone(),
            Term::Local(variable) | Term::Global(variable) => self.value_of(variable),
            Term::Coordinates(which) => Value::new(ty(), self.coordinates(*which)),
            Term::Pc => Value::computed(ty(), self.call.pc.0.into()),
            Term::LaneId => Value::computed(ty(), self.thread.lane.thread.lane().into()),
            Term::Register(register) => match self.thread.register(self.depth, *register) {
                Ok(word) => Value::computed(ty(), word.into()),
                Err(gap) => Value::new(ty(), Storage::Missing(gap)),
            },
            Term::PtxRegister(register) => self.register_value(*register, ty()),
            Term::Member(whole, path) => {
                let whole = self.evaluate(whole)?;
                self.referent(
                    path.iter().fold(whole, |whole, member| self.member_of(&whole, member)),
                )
            }
            Term::Debuggee(base) => self.first_element(&self.evaluate(base)?),
            Term::Element { base, index, is_checked } => {
                let (base, index) = (self.evaluate(base)?, self.operand(index)?);
                let known = index.number.as_ref().ok().and_then(Scalar::as_integer);
                let element = self.element(&base, index)?;
                match known.filter(|_| *is_checked).and_then(|index| outside(&base, index)) {
                    Some(gap) => Value::new(element.ty, Storage::Missing(gap)),
                    None => element,
                }
            }
            Term::Slice(base, bounds) => self.slice(&self.evaluate(base)?, bounds)?,
            Term::Repeat(first, count) => {
                array_from(&self.evaluate(first)?, known_integer(&self.operand(count)?)?)?
            }
            Term::AddressOf(place) => {
                let nowhere =
                    || Mistake::Type("that is not in memory, so it has no address".to_owned());
                self.address_of(&self.evaluate(place)?).ok_or_else(nowhere)?
            }
            Term::SizeOf(operand) => match self.evaluate(operand)?.ty {
                array if array.is_open_array() => {
                    return mistake(format!("the length of this {} is not known", array.name));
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
                    return mistake(format!(
                        "this {} does not have the bytes of a {}",
                        value.ty.name, ty.name
                    ));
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
            Term::Call(function, arguments) => {
                let arguments: Checked<Vec<_>> =
                    arguments.iter().map(|argument| self.operand(argument)).collect();
                function.apply(&arguments?).into_value()
            }
        })
    }

    pub(super) fn operand(&self, number: &Number) -> Checked<Operand> {
        let value = self.evaluate(&number.value)?;
        let loaded = match value.ty.kind {
            Kind::Unsupported => Err(UNSUPPORTED),
            _ => self.load(&value),
        };
        Ok(Operand {
            doubt: loaded.as_ref().map(|loaded| loaded.doubt).unwrap_or_default(),
            number: loaded
                .and_then(|loaded| number::decode(&value.ty, &loaded.bytes).ok_or(UNSUPPORTED)),
            ty: number.promoted.clone().unwrap_or(value.ty),
        })
    }

    fn virtual_cast(&self, operand: &Number, ty: Arc<Type>) -> Checked<Value> {
        let mut result = self.operand(operand)?.converted(ty.clone());
        let object = self.follow(&self.evaluate(&operand.value)?);
        if let (Ok(Scalar::Address(1..)), Some(object), Kind::Pointer(to)) =
            (&result.number, object, &ty.kind)
        {
            let related = self.related_object(&object, &to.target());
            result.doubt |= related.doubt;
            result.number = match related.storage {
                Storage::Memory(_, address) => Ok(Scalar::Address(address)),
                Storage::Missing(gap) => Err(gap),
                _ => Err(UNSUPPORTED),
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
            Coordinates::GridDim => {
                return Storage::Missing(Unavailable::NotCaptured.into());
            }
        };
        Storage::Computed(axes.0.iter().flat_map(|axis| axis.to_le_bytes()).collect())
    }

    fn first_element(&self, base: &Value) -> Value {
        match &base.ty.kind {
            Kind::Array { element, .. } => base.element(element, 0),
            _ => self
                .follow(base)
                .unwrap_or_else(|| Value::new(Type::void(), Storage::Missing(UNSUPPORTED))),
        }
    }

    fn element(&self, base: &Value, index: Operand) -> Checked<Value> {
        let first = self.first_element(base);
        let mut element = match index.number.map(|number| number.as_integer()) {
            Ok(Some(index)) => first.element(&first.ty, index as u64),
            Ok(None) => return mistake(NO_INDEX),
            Err(gap) => Value::new(first.ty, Storage::Missing(gap)),
        };
        element.doubt |= index.doubt;
        Ok(element)
    }

    fn slice(&self, base: &Value, [from, to]: &[Number; 2]) -> Checked<Value> {
        let (from, to) = (self.operand(from)?, self.operand(to)?);
        let (start, end) = (known_integer(&from)?, known_integer(&to)?);
        let mut first = self.element(base, from)?;
        first.doubt |= to.doubt;
        let mut ends = [start, end.saturating_sub(1)].into_iter().filter(|_| start < end);
        if let Some(Gap::Outside { index, length }) = ends.find_map(|at| outside(base, at)) {
            return mistake(format!("index {index} is outside an array of {length}"));
        }
        array_from(&first, end.saturating_sub(start))
    }

    /// Where a slice starts in its array. `None` for anything else.
    pub(super) fn slice_start(&self, bound: &Bound) -> Option<i64> {
        let Term::Slice(_, bounds) = &bound.term else { return None };
        Some(known_integer(&self.operand(&bounds[0]).ok()?).ok()? as i64)
    }

    /// A generic address where possible, so that it compares equal with the program's pointers.
    /// `None` for what is not in memory.
    pub(crate) fn address_of(&self, place: &Value) -> Option<Value> {
        let pointer = |space| Type::pointer_to(place.ty.clone(), space);
        let address = match place.storage {
            Storage::Missing(gap) => Value::new(pointer(Space::Generic), Storage::Missing(gap)),
            Storage::Memory(space, address) if place.bits.is_none() => {
                match self.thread.machine.windows(self.thread.lane.thread).base(space) {
                    Some(base) => {
                        Value::computed(pointer(Space::Generic), base.wrapping_add(address).into())
                    }
                    None => Value::computed(pointer(space), address.into()),
                }
            }
            _ => return None,
        };
        Some(Value { doubt: place.doubt, ..address })
    }
}

/// For the bounds of a slice, which decide its length.
fn known_integer(bound: &Operand) -> Checked<i128> {
    match bound.number.as_ref().map(Scalar::as_integer) {
        Ok(Some(integer)) => Ok(integer),
        Ok(None) => mistake(NO_BOUND),
        Err(_) => mistake("a bound of the slice has no value here"),
    }
}

fn array_from(first: &Value, count: i128) -> Checked<Value> {
    let Ok(count) = u64::try_from(count) else {
        return mistake("the slice ends before it starts");
    };
    if matches!(first.storage, Storage::Computed(_)) {
        return mistake("only what is in memory can be read as an array, as in *p@16");
    }
    let array = first.part(Type::array_of(first.ty.clone(), Some(count)), 0);
    Ok(Value { may_be_base: first.may_be_base, ..array })
}

fn outside(array: &Value, index: i128) -> Option<Gap> {
    let Kind::Array { count: Some(length), .. } = array.ty.kind else { return None };
    let shown = index.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    (!(0..length.into()).contains(&index)).then_some(Gap::Outside { index: shown, length })
}
