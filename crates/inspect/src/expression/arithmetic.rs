//! C's operators and conversions. A result inherits its operands' doubt, and their absence.

use super::operators::{Operator, Rule, is_float, is_pointer};
use crate::number::{decode, encode, is_out_of_range};
use crate::value::Value;
use std::cmp::Ordering;
use std::sync::Arc;
use warpdbg_dwarf::Doubt;
use warpdbg_report::{NoValue, Scalar};
use warpdbg_source::types::{Kind, Type};

type Number = Result<Scalar, NoValue>;

/// A number that takes part in arithmetic, or the reason why there is none.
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

    pub fn into_value(self) -> Value {
        let encoded = |number| encode(&self.ty, &number).ok_or(NoValue::Unsupported);
        let value = match self.number.and_then(encoded) {
            Ok(bits) => Value::computed(self.ty, bits),
            Err(why) => Value::missing(self.ty, why),
        };
        Value { doubt: self.doubt, ..value }
    }

    /// Returns the number, if there is one, and whether it is in doubt.
    pub fn into_number(self) -> Option<(Scalar, bool)> {
        self.number.ok().map(|number| (number, !self.doubt.is_none()))
    }

    /// Converts the number to another type, wrapping or rounding as C does.
    pub fn converted(self, ty: Arc<Type>) -> Self {
        let convert = |number: Scalar| {
            if is_out_of_range(&ty, &number) {
                return Err(NoValue::Undefined);
            }
            let bytes = encode(&ty, &number).map(u128::to_le_bytes);
            let wrapped = bytes.and_then(|bytes| decode(&ty, bytes.get(..ty.size as usize)?));
            Ok(wrapped.unwrap_or(number))
        };
        Self { number: self.number.and_then(convert), ty, doubt: self.doubt }
    }

    /// Returns the size of a pointer's target. For a slice, only the evaluated type has that.
    fn stride(&self) -> i128 {
        let Kind::Pointer(pointer) = &self.ty.kind else { return 1 };
        pointer.target().size.max(1).into()
    }
}

/// Applies `operate` to two operands. If it gives `None`, C leaves the result undefined.
pub(super) fn combined(
    ty: Arc<Type>,
    left: &Operand,
    right: &Operand,
    operate: impl Fn(&Scalar, &Scalar) -> Option<Scalar>,
) -> Operand {
    let number = match (&left.number, &right.number) {
        (Ok(left), Ok(right)) => operate(left, right).ok_or(NoValue::Undefined),
        (Err(why), _) | (_, Err(why)) => Err(*why),
    };
    Operand { ty, number, doubt: left.doubt | right.doubt }
}

impl Operator {
    pub fn apply(&self, left: Operand, right: Operand) -> Operand {
        let (symbol, ty) = (self.symbol, || self.ty.clone());
        match &self.rule {
            Rule::Logical => logical(symbol == "||", left, right),
            Rule::Comparison(common) => {
                let [left, right] = [left, right].map(|side| side.converted(common.clone()));
                let compare = |a: &Scalar, b: &_| Some(Scalar::Bool(holds(symbol, a.compare(b))));
                combined(ty(), &left, &right, compare)
            }
            Rule::Arithmetic => self.compute(&left.converted(ty()), &right.converted(ty())),
            Rule::Shift => self.compute(&left.converted(ty()), &right),
            Rule::PointerAndCount => moved(&left, &right, if symbol == "-" { -1 } else { 1 }),
            Rule::CountAndPointer => moved(&right, &left, 1),
            Rule::Distance => combined(ty(), &left, &right, |a, b| {
                Some(Scalar::Signed((a.as_integer()? - b.as_integer()?) / left.stride()))
            }),
        }
    }

    fn compute(&self, left: &Operand, right: &Operand) -> Operand {
        let (symbol, bits) = (self.symbol, self.ty.size as i128 * 8);
        let result = combined(self.ty.clone(), left, right, |a, b| match is_float(&self.ty) {
            true => real(symbol, a.as_f64()?, b.as_f64()?).map(Scalar::Double),
            false => integer(symbol, a.as_integer()?, b.as_integer()?, bits).map(Scalar::Signed),
        });
        result.converted(self.ty.clone())
    }
}

fn holds(comparison: &str, order: Option<Ordering>) -> bool {
    match comparison {
        "==" => order == Some(Ordering::Equal),
        "!=" => order != Some(Ordering::Equal),
        "<" => order.is_some_and(Ordering::is_lt),
        ">" => order.is_some_and(Ordering::is_gt),
        "<=" => order.is_some_and(Ordering::is_le),
        _ => order.is_some_and(Ordering::is_ge),
    }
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

/// Applies an integer operator. Returns `None` where C leaves the result undefined.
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

fn moved(pointer: &Operand, count: &Operand, direction: i128) -> Operand {
    let stride = direction * pointer.stride();
    combined(pointer.ty.clone(), pointer, count, |base, count| {
        let distance = count.as_integer()?.wrapping_mul(stride);
        Some(Scalar::Address(base.as_integer()?.wrapping_add(distance) as u64))
    })
}

/// Applies `||` if `decisive` is true, and `&&` if it is false. Either side may settle the result,
/// whatever the state of the other, since expressions have no side effects.
fn logical(decisive: bool, left: Operand, right: Operand) -> Operand {
    let settles =
        |side: &&Operand| side.number.as_ref().is_ok_and(|number| number.is_true() == decisive);
    let Some(side) =
        [&left, &right].into_iter().filter(settles).min_by_key(|side| !side.doubt.is_none())
    else {
        return combined(Type::bool(), &left, &right, |_, _| Some(Scalar::Bool(!decisive)));
    };
    Operand { doubt: side.doubt, ..Operand::known(Type::bool(), Scalar::Bool(decisive)) }
}

pub(super) fn choose(ty: &Arc<Type>, condition: Operand, yes: Operand, no: Operand) -> Operand {
    // Only the evaluated type has the space of an address.
    let ty = if is_pointer(ty) { yes.ty.clone() } else { ty.clone() };
    let chosen = if condition.number.as_ref().is_ok_and(Scalar::is_true) { yes } else { no };
    combined(ty.clone(), &condition, &chosen, |_, chosen| Some(chosen.clone())).converted(ty)
}
