//! C's operators and conversions. What needs a missing operand is missing, and doubt carries.

use crate::inspect::number::{decode, encode, is_out_of_range};
use crate::inspect::value::{Gap, Storage, Value};
use crate::report::{Scalar, UnknownReason};
use crate::{Error, Result};
use std::cmp::Ordering;
use std::sync::Arc;
use warpdbg_dwarf::Doubt;
use warpdbg_dwarf::types::{FloatFormat, Kind, Type};

type Number = std::result::Result<Scalar, Gap>;

const UNDEFINED: Gap = Gap::Unknown(UnknownReason::Undefined);

#[derive(Debug, Clone)]
pub(super) struct Operand {
    pub ty: Arc<Type>,
    pub number: Number,
    pub doubt: Doubt,
}

impl Operand {
    pub fn known(ty: Arc<Type>, number: Scalar) -> Self {
        Self { ty, number: Ok(number), doubt: Doubt::NONE }
    }

    pub fn into_value(self) -> Result<Value> {
        let cannot = || Error::Type(format!("a number cannot be converted to {}", self.ty.name));
        let value = match &self.number {
            Ok(number) => {
                Value::computed(self.ty.clone(), encode(&self.ty, number).ok_or_else(cannot)?)
            }
            Err(gap) => Value::new(self.ty, Storage::Missing(*gap)),
        };
        Ok(Value { doubt: self.doubt, ..value })
    }

    /// Wraps or rounds as the type does.
    pub fn converted(self, ty: Arc<Type>) -> Self {
        let convert = |number: Scalar| {
            if is_out_of_range(&ty, &number) {
                return Err(UNDEFINED);
            }
            let bytes = encode(&ty, &number).map(u128::to_le_bytes);
            Ok(bytes
                .and_then(|bytes| decode(&ty, bytes.get(..ty.size as usize)?))
                .unwrap_or(number))
        };
        Self { number: self.number.and_then(convert), ty, doubt: self.doubt }
    }

    fn is_float(&self) -> bool {
        matches!(self.ty.kind, Kind::Float(_))
    }

    fn stride(&self) -> Option<i128> {
        let Kind::Pointer(pointer) = &self.ty.kind else { return None };
        Some(pointer.target().size.max(1).into())
    }
}

fn combined(
    ty: Arc<Type>,
    left: &Operand,
    right: &Operand,
    operate: impl Fn(&Scalar, &Scalar) -> Option<Scalar>,
) -> Operand {
    let number = match (&left.number, &right.number) {
        (Ok(left), Ok(right)) => operate(left, right).ok_or(UNDEFINED),
        (Err(gap), _) | (_, Err(gap)) => Err(*gap),
    };
    Operand { ty, number, doubt: left.doubt | right.doubt }
}

/// The usual arithmetic conversions.
fn common_type(left: &Type, right: &Type) -> Arc<Type> {
    let promoted = |ty: &Type| match ty.kind {
        _ if ty.size < 4 => (4, false),
        Kind::Integer { signed } | Kind::Enum { signed, .. } => (ty.size, !signed),
        _ => (ty.size, true),
    };
    match (&left.kind, &right.kind) {
        (Kind::Float(FloatFormat::Double), _) | (_, Kind::Float(FloatFormat::Double)) => {
            Type::double()
        }
        (Kind::Float(_), _) | (_, Kind::Float(_)) => Type::float(),
        _ => {
            let (size, unsigned) = promoted(left).max(promoted(right));
            Type::integer(size, !unsigned)
        }
    }
}

fn needs_integers<T>(operator: &str) -> Result<T> {
    Err(Error::Type(format!("'{operator}' needs integers")))
}

pub(super) fn unary(operator: &str, operand: Operand) -> Result<Operand> {
    let constant = |value| Operand::known(Type::integer(4, true), Scalar::Signed(value));
    match operator {
        "!" => binary("==", operand, constant(0)),
        "~" if operand.is_float() => needs_integers(operator),
        "~" => binary("^", operand, constant(-1)),
        "-" => binary("*", operand, constant(-1)),
        _ => binary("*", operand, constant(1)),
    }
}

pub(super) fn binary(operator: &str, left: Operand, right: Operand) -> Result<Operand> {
    if let Some(result) = pointer_arithmetic(operator, &left, &right) {
        return Ok(result);
    }
    let is_shift = matches!(operator, "<<" | ">>");
    if (left.is_float() || right.is_float())
        && (is_shift || matches!(operator, "%" | "&" | "|" | "^"))
    {
        return needs_integers(operator);
    }
    let ty = common_type(&left.ty, if is_shift { &left.ty } else { &right.ty });
    let (left, right) =
        (left.converted(ty.clone()), if is_shift { right } else { right.converted(ty.clone()) });
    let holds = |order: Option<Ordering>| match operator {
        "==" => Some(order == Some(Ordering::Equal)),
        "!=" => Some(order != Some(Ordering::Equal)),
        "<" => Some(order.is_some_and(Ordering::is_lt)),
        ">" => Some(order.is_some_and(Ordering::is_gt)),
        "<=" => Some(order.is_some_and(Ordering::is_le)),
        ">=" => Some(order.is_some_and(Ordering::is_ge)),
        _ => None,
    };
    if holds(None).is_some() {
        return Ok(combined(Type::bool(), &left, &right, |a, b| {
            holds(a.compare(b)).map(Scalar::Bool)
        }));
    }
    let (is_float, bits) = (left.is_float(), ty.size as i128 * 8);
    let result = combined(ty.clone(), &left, &right, |a, b| match is_float {
        true => real(operator, a.as_f64()?, b.as_f64()?).map(Scalar::Double),
        false => integer(operator, a.as_integer()?, b.as_integer()?, bits).map(Scalar::Signed),
    });
    Ok(result.converted(ty))
}

fn real(operator: &str, left: f64, right: f64) -> Option<f64> {
    Some(match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left / right,
        _ => return None,
    })
}

/// `None` where C leaves the result undefined.
fn integer(operator: &str, left: i128, right: i128, bits: i128) -> Option<i128> {
    Some(match operator {
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        "%" => left.checked_rem(right)?,
        "&" => left & right,
        "|" => left | right,
        "^" => left ^ right,
        "<<" if (0..bits.min(128)).contains(&right) => left << right,
        ">>" if (0..bits.min(128)).contains(&right) => left >> right,
        _ => return None,
    })
}

fn pointer_arithmetic(operator: &str, left: &Operand, right: &Operand) -> Option<Operand> {
    let moved = |pointer: &Operand, count: &Operand, stride: i128| {
        combined(pointer.ty.clone(), pointer, count, |base, count| {
            Some(Scalar::Address(
                base.as_integer()?.wrapping_add(count.as_integer()?.wrapping_mul(stride)) as u64,
            ))
        })
    };
    match (operator, left.stride(), right.stride()) {
        ("+", Some(stride), None) => Some(moved(left, right, stride)),
        ("+", None, Some(stride)) => Some(moved(right, left, stride)),
        ("-", Some(stride), None) => Some(moved(left, right, -stride)),
        ("-", Some(stride), Some(_)) => {
            Some(combined(Type::integer(8, true), left, right, |a, b| {
                Some(Scalar::Signed((a.as_integer()? - b.as_integer()?) / stride))
            }))
        }
        _ => None,
    }
}

/// `decisive` is the value that settles it: true for `||`, false for `&&`. Either side may do
/// so, whatever the state of the other, since expressions have no side effects.
pub(super) fn logical(decisive: bool, left: Operand, right: Operand) -> Operand {
    let settles =
        |side: &&Operand| side.number.as_ref().is_ok_and(|number| number.is_true() == decisive);
    match [&left, &right].into_iter().filter(settles).min_by_key(|side| !side.doubt.is_none()) {
        Some(side) => {
            Operand { doubt: side.doubt, ..Operand::known(Type::bool(), Scalar::Bool(decisive)) }
        }
        None => combined(Type::bool(), &left, &right, |_, _| Some(Scalar::Bool(!decisive))),
    }
}

pub(super) fn choose(condition: Operand, yes: Operand, no: Operand) -> Operand {
    let ty = if yes.stride().is_some() { yes.ty.clone() } else { common_type(&yes.ty, &no.ty) };
    let chosen = if condition.number.as_ref().is_ok_and(Scalar::is_true) { yes } else { no };
    combined(ty.clone(), &condition, &chosen, |_, chosen| Some(chosen.clone())).converted(ty)
}

pub(super) fn call(function: &str, arguments: &[Operand]) -> Result<Operand> {
    let of = |ty: Arc<Type>, operand: &Operand, apply: &dyn Fn(f64) -> Scalar| {
        Ok(combined(ty, operand, operand, |number, _| number.as_f64().map(apply)))
    };
    match (function, arguments) {
        ("isnan", [x]) => of(Type::bool(), x, &|x| Scalar::Bool(x.is_nan())),
        ("isinf", [x]) => of(Type::bool(), x, &|x| Scalar::Bool(x.is_infinite())),
        ("isfinite", [x]) => of(Type::bool(), x, &|x| Scalar::Bool(x.is_finite())),
        ("sqrt", [x]) => of(Type::double(), x, &|x| Scalar::Double(x.sqrt())),
        ("abs" | "fabs" | "fabsf", [x]) if x.is_float() => {
            of(x.ty.clone(), x, &|x| Scalar::Double(x.abs()))
        }
        ("abs" | "fabs", [x]) => {
            let negative =
                binary("<", x.clone(), Operand::known(Type::integer(4, true), Scalar::Signed(0)))?;
            Ok(choose(negative, unary("-", x.clone())?, x.clone()))
        }
        ("min", [a, b]) => Ok(choose(binary("<", b.clone(), a.clone())?, b.clone(), a.clone())),
        ("max", [a, b]) => Ok(choose(binary("<", a.clone(), b.clone())?, b.clone(), a.clone())),
        _ => Err(Error::Type(format!(
            "cannot call {function}; the functions are isnan(x), isinf(x), isfinite(x), abs(x), sqrt(x), min(a, b) and max(a, b)"
        ))),
    }
}
