//! Names, members, elements and addresses. A missing value keeps its type, so a mistake in an
//! expression is found even where there is nothing to read.

use super::arithmetic::{self, Operand};
use super::{Node, TypeName};
use crate::inspect::frame::Frame;
use crate::inspect::number;
use crate::inspect::value::{Gap, Storage, Value};
use crate::report::{Scalar, UnknownReason};
use crate::{Error, Result};
use std::sync::Arc;
use warpdbg_dwarf::types::{Kind, Type};
use warpdbg_dwarf::{Register, Space};

fn mistake<T>(message: String) -> Result<T> {
    Err(Error::Type(message))
}

impl Frame<'_> {
    pub(super) fn evaluate(&self, node: &Node) -> Result<Value> {
        match node {
            Node::Number(number, ty) => {
                Operand::known(Type::builtin(ty).unwrap_or_else(Type::void), number.clone())
                    .into_value()
            }
            Node::Name(name) => self.lookup(name),
            Node::Register(name) => self.hardware_register(name),
            Node::Unary("*", pointer) => self.element(&self.evaluate(pointer)?, Operand::zero()),
            // An address may lie outside the array, as its end does.
            Node::Unary("&", place) => self.address_of(&match &**place {
                Node::Index(base, index) => {
                    self.element(&self.evaluate(base)?, self.operand(index)?)?
                }
                other => self.evaluate(other)?,
            }),
            Node::Unary("sizeof", operand) => self.size_of(operand),
            Node::SizeOfType(name) => Ok(size(self.resolve_type(name)?.size)),
            Node::Unary(operator, operand) => {
                arithmetic::unary(operator, self.operand(operand)?)?.into_value()
            }
            Node::Binary("@", first, count) => {
                self.array_from(&self.evaluate(first)?, self.known_integer(count)?)
            }
            Node::Binary(operator @ ("&&" | "||"), left, right) => {
                arithmetic::logical(*operator == "||", self.operand(left)?, self.operand(right)?)
                    .into_value()
            }
            Node::Binary(operator, left, right) => {
                arithmetic::binary(operator, self.operand(left)?, self.operand(right)?)?
                    .into_value()
            }
            Node::Choice(parts) => {
                let [condition, yes, no] = parts.each_ref().map(|part| self.operand(part));
                arithmetic::choose(condition?, yes?, no?).into_value()
            }
            Node::Member(whole, name) => {
                let whole = self.evaluate(whole)?;
                let whole = self.follow(&whole).unwrap_or(whole);
                self.member_named(&whole, name).ok_or_else(|| no_member(&whole.ty, name))
            }
            Node::Index(base, index) => {
                let (base, index) = (self.evaluate(base)?, self.operand(index)?);
                let known = index.number.as_ref().ok().and_then(Scalar::as_integer);
                let element = self.element(&base, index)?;
                Ok(match known.and_then(|index| outside(&base, index)) {
                    Some(gap) => Value::new(element.ty, Storage::Missing(gap)),
                    None => element,
                })
            }
            Node::Slice(parts) => {
                let (base, start) = (self.evaluate(&parts[0])?, self.known_integer(&parts[1])?);
                let (end, last) = (self.known_integer(&parts[2])?, self.operand(&parts[2])?);
                let mut first = self.element(&base, self.operand(&parts[1])?)?;
                first.doubt |= last.doubt;
                let mut ends = [start, end.saturating_sub(1)].into_iter().filter(|_| start < end);
                if let Some(Gap::Outside { index, length }) = ends.find_map(|at| outside(&base, at))
                {
                    return mistake(format!("index {index} is outside an array of {length}"));
                }
                self.array_from(&first, end.saturating_sub(start))
            }
            Node::Cast(name, operand) => {
                self.operand(operand)?.converted(self.resolve_type(name)?).into_value()
            }
            Node::Call(function, arguments) => {
                let arguments: Result<Vec<_>> =
                    arguments.iter().map(|argument| self.operand(argument)).collect();
                arithmetic::call(function, &arguments?)?.into_value()
            }
        }
    }

    pub(super) fn operand(&self, node: &Node) -> Result<Operand> {
        let mut value = self.evaluate(node)?;
        if let Kind::Array { element, .. } = &value.ty.kind {
            value = self.address_of(&value.part(element.clone(), 0))?;
        }
        if value.ty.is_aggregate() || matches!(value.ty.kind, Kind::Void) {
            return mistake(format!(
                "a {} is not a number; name one of its members",
                value.ty.name
            ));
        }
        let loaded = match value.ty.kind {
            Kind::Unsupported => Err(Gap::Unknown(UnknownReason::Unsupported)),
            _ => self.load(&value),
        };
        let doubt = loaded.as_ref().map(|loaded| loaded.doubt).unwrap_or_default();
        let decode = |bytes: &[u8]| {
            number::decode(&value.ty, bytes).ok_or(Gap::Unknown(UnknownReason::Unsupported))
        };
        let number = loaded.and_then(|loaded| decode(&loaded.bytes));
        // A bit field that an int can hold takes part in arithmetic as one.
        let ty = match (&value.ty.kind, value.bits) {
            (Kind::Integer { signed }, Some(bits)) if bits.width <= 32 => {
                Type::integer(4, *signed || bits.width < 32)
            }
            _ => value.ty,
        };
        Ok(Operand { number, doubt, ty })
    }

    /// For the bounds of a slice, which decide its type.
    pub(super) fn known_integer(&self, node: &Node) -> Result<i128> {
        match self.operand(node)?.number.map(|number| number.as_integer()) {
            Ok(Some(integer)) => Ok(integer),
            Ok(None) => mistake("the bounds of a slice must be integers".to_owned()),
            Err(_) => mistake("a bound of the slice has no value here".to_owned()),
        }
    }

    fn hardware_register(&self, name: &str) -> Result<Value> {
        let (ty, id) = (Type::integer(4, false), self.thread.lane.thread);
        let word = match (name, Register::parse(&name.to_uppercase())) {
            ("pc", _) => {
                return Ok(Value::computed(
                    Type::pointer_to(Type::void(), Space::Generic),
                    self.call.pc.0.into(),
                ));
            }
            ("laneid", _) => Ok(id.lane()),
            (_, Some(register)) => self.thread.register(self.depth, register),
            _ => {
                return mistake(format!(
                    "there is no register ${name}; try $R5, $P0, $UR4, $pc or $laneid"
                ));
            }
        };
        Ok(word.map_or_else(
            |gap| Value::new(ty.clone(), Storage::Missing(gap)),
            |w| Value::computed(ty.clone(), w.into()),
        ))
    }

    pub(super) fn member_named(&self, whole: &Value, name: &str) -> Option<Value> {
        let Kind::Struct(members) = &whole.ty.kind else { return None };
        if let Some(member) = members.iter().find(|member| member.name == name) {
            return Some(self.referent(whole.member(member)));
        }
        let mut inner = members.iter().filter(|member| member.is_base || member.name.is_empty());
        inner.find_map(|member| self.member_named(&whole.member(member), name))
    }

    fn element(&self, base: &Value, index: Operand) -> Result<Value> {
        let first = match &base.ty.kind {
            Kind::Array { element, .. } => Some(base.part(element.clone(), 0)),
            _ => self.follow(base),
        };
        let Some(first) = first else {
            return mistake(format!("a {} is no array or pointer", base.ty.name));
        };
        if matches!(first.ty.kind, Kind::Void) {
            return mistake("a void pointer must be cast first, as in *(float *)p".to_owned());
        }
        let mut element = match index.number.map(|number| number.as_integer()) {
            Ok(Some(index)) => {
                first.part(first.ty.clone(), (index as u64).wrapping_mul(first.ty.size))
            }
            Ok(None) => return mistake("an index must be an integer".to_owned()),
            Err(gap) => Value::new(first.ty, Storage::Missing(gap)),
        };
        element.doubt |= index.doubt;
        Ok(element)
    }

    fn array_from(&self, first: &Value, count: i128) -> Result<Value> {
        let Ok(count) = u64::try_from(count) else {
            return mistake("the slice ends before it starts".to_owned());
        };
        if matches!(first.storage, Storage::Computed(_)) {
            return mistake(
                "only what is in memory can be read as an array, as in *p@16".to_owned(),
            );
        }
        Ok(first.part(Type::array_of(first.ty.clone(), Some(count)), 0))
    }

    /// A generic address where possible, so that it compares equal with the program's pointers.
    pub(in crate::inspect) fn address_of(&self, place: &Value) -> Result<Value> {
        let pointer = |space| Type::pointer_to(place.ty.clone(), space);
        let mut address = match place.storage {
            Storage::Missing(gap) => Value::new(pointer(Space::Generic), Storage::Missing(gap)),
            Storage::Memory(space, address) if place.bits.is_none() => {
                match self.thread.machine.windows(self.thread.lane.thread).base(space) {
                    Some(base) => {
                        Value::computed(pointer(Space::Generic), base.wrapping_add(address).into())
                    }
                    None => Value::computed(pointer(space), address.into()),
                }
            }
            _ => return mistake("that is not in memory, so it has no address".to_owned()),
        };
        address.doubt = place.doubt;
        Ok(address)
    }

    fn size_of(&self, operand: &Node) -> Result<Value> {
        let as_type = |error| match operand {
            Node::Name(base) => self
                .resolve_type(&TypeName { base: base.clone(), stars: 0, space: Space::Generic })
                .or(Err(error)),
            _ => Err(error),
        };
        Ok(size(self.evaluate(operand).map(|value| value.ty).or_else(as_type)?.size))
    }

    fn resolve_type(&self, name: &TypeName) -> Result<Arc<Type>> {
        let declared = || self.code()?.image.module.type_named(&name.base);
        let base = Type::builtin(&name.base)
            .or_else(declared)
            .ok_or_else(|| Error::no_such("type", &name.base))?;
        Ok((0..name.stars).fold(base, |inner, _| Type::pointer_to(inner, name.space)))
    }
}

fn outside(array: &Value, index: i128) -> Option<Gap> {
    let Kind::Array { count: Some(length), .. } = array.ty.kind else { return None };
    let shown = index.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    (!(0..length.into()).contains(&index)).then_some(Gap::Outside { index: shown, length })
}

fn size(bytes: u64) -> Value {
    Value::computed(Type::integer(8, false), bytes.into())
}

fn no_member(ty: &Type, name: &str) -> Error {
    let names = match &ty.kind {
        Kind::Struct(members) => members.iter().map(|member| member.name.as_str()).collect(),
        _ => Vec::new(),
    };
    let known =
        if names.is_empty() { String::new() } else { format!("; it has {}", names.join(", ")) };
    Error::Type(format!("{} has no member '{name}'{known}", ty.name))
}

impl Operand {
    fn zero() -> Self {
        Self::known(Type::integer(4, true), Scalar::Signed(0))
    }
}
