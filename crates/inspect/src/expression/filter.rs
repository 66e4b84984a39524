//! Turns a condition into a test for the GPU. That passes wherever the host would find the
//! condition true, or could not decide it.

use super::Expression;
use super::arithmetic::Operand;
use super::bind::Binder;
use super::bound::{Bound, Number, Term};
use super::operators::{Operator, Rule};
use crate::Frame;
use crate::number::{encode, is_signed};
use crate::value::Storage;
use std::sync::Arc;
use warpdbg_guard::{Filter, NumberType, Operation, Relation, Value};
use warpdbg_source::types::{FloatFormat, Kind as TypeKind, Type};

/// Why a part of a condition is left to the host.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unfiltered {
    #[error("{0} has no certain value there")]
    Uncertain(String),
    #[error("its condition reads memory other than the stack, shared arrays and parameters")]
    Memory,
    #[error("its condition has a type, an operator or a function that only the host knows")]
    Unsupported,
    #[error("its condition cannot be evaluated there")]
    Invalid,
}

pub(super) type Lowered<T> = Result<T, Unfiltered>;

pub(super) fn supported<T>(found: Option<T>) -> Lowered<T> {
    found.ok_or(Unfiltered::Unsupported)
}

/// Translates a bound condition into a guard's [`Filter`].
pub(super) struct Lowering<'a> {
    pub frame: &'a Frame<'a>,
    /// The tests for an index outside its array, which leaves the current comparison undecided.
    pub undecided: Vec<Filter>,
    first_omission: Option<Unfiltered>,
}

impl Frame<'_> {
    /// Translates a condition for a guard. Also returns why the first part was left out, if one
    /// was.
    pub fn filter(&self, condition: &Expression) -> (Filter, Option<Unfiltered>) {
        let Ok(number) = Binder::new(self).number(&condition.root) else {
            return (Filter::Pass, Some(Unfiltered::Invalid));
        };
        let mut lowering = Lowering { frame: self, undecided: Vec::new(), first_omission: None };
        (lowering.may_be(true, &number), lowering.first_omission)
    }
}

/// Returns the type in which a guard computes with a value of this type.
pub(super) fn kind_of(ty: &Type) -> Lowered<NumberType> {
    let is_integer = matches!(ty.kind, TypeKind::Integer { .. } | TypeKind::Enum { .. });
    Ok(match (&ty.kind, ty.size, is_signed(ty)) {
        (TypeKind::Float(FloatFormat::Single), ..) => NumberType::F32,
        (TypeKind::Float(FloatFormat::Double), ..) => NumberType::F64,
        (TypeKind::Pointer(_), 8, _) => NumberType::U64,
        (TypeKind::Bool, 1 | 2, _) => NumberType::I32,
        _ if !is_integer => return Err(Unfiltered::Unsupported),
        (_, 1 | 2, _) | (_, 4, true) => NumberType::I32,
        (_, 4, false) => NumberType::U32,
        (_, 8, true) => NumberType::I64,
        (_, 8, false) => NumberType::U64,
        _ => return Err(Unfiltered::Unsupported),
    })
}

impl Lowering<'_> {
    /// Returns a filter that passes unless the number is certain not to have this truth value.
    fn may_be(&mut self, wanted: bool, number: &Number) -> Filter {
        if let Term::Binary(operator, sides) = &number.value.term {
            if matches!(operator.rule, Rule::Logical) {
                let parts = sides.iter().map(|side| self.may_be(wanted, side)).collect();
                let needs_all = (operator.symbol == "&&") == wanted;
                return if needs_all { Filter::All(parts) } else { Filter::Any(parts) };
            }
            // The binder turns `!x` into `x == 0`.
            let right = self.constant(&sides[1]).and_then(|right| right.number.ok());
            if operator.symbol == "==" && right.is_some_and(|right| !right.is_true()) {
                return self.may_be(!wanted, &sides[0]);
            }
        }
        let test = self.comparison(wanted, number);
        let undecided = std::mem::take(&mut self.undecided);
        match test {
            Ok(test) => Filter::Any([test].into_iter().chain(undecided).collect()),
            Err(why) => {
                self.first_omission.get_or_insert(why);
                Filter::Pass
            }
        }
    }

    fn comparison(&mut self, wanted: bool, number: &Number) -> Lowered<Filter> {
        let (relation, left, right) = match &number.value.term {
            Term::Binary(Operator { symbol, rule: Rule::Comparison(ty), .. }, sides) => {
                (relation(symbol), self.converted(&sides[0], ty)?, self.converted(&sides[1], ty)?)
            }
            Term::Call(function, arguments) if function.name.starts_with("is") => {
                let value = self.number(supported(arguments.first())?)?;
                let infinity = Value::constant(
                    value.kind(),
                    match value.kind() {
                        NumberType::F32 => f32::INFINITY.to_bits().into(),
                        NumberType::F64 => f64::INFINITY.to_bits(),
                        _ => return Err(Unfiltered::Unsupported),
                    },
                );
                match &*function.name {
                    "isnan" => (Relation::UNORDERED, value.clone(), value),
                    "isinf" => (Relation::EQUAL, magnitude(value)?, infinity),
                    "isfinite" => (Relation::LESS, magnitude(value)?, infinity),
                    _ => return Err(Unfiltered::Unsupported),
                }
            }
            _ => {
                let value = self.number(number)?;
                let zero = Value::constant(value.kind(), 0);
                (Relation::EQUAL.negated(), value, zero)
            }
        };
        Ok(Filter::compare(if wanted { relation } else { relation.negated() }, left, right))
    }

    /// Evaluates a term on the host, if it is the same in every thread.
    pub fn constant(&self, number: &Number) -> Option<Operand> {
        let operand = is_constant(&number.value).then(|| self.frame.operand(number).ok())??;
        operand.doubt.is_none().then_some(operand)
    }

    fn converted(&mut self, number: &Number, ty: &Arc<Type>) -> Lowered<Value> {
        let kind = kind_of(ty)?;
        match self.constant(number) {
            Some(known) => {
                let bits =
                    known.converted(ty.clone()).number.ok().and_then(|value| encode(ty, &value));
                Ok(Value::constant(kind, supported(bits)? as u64))
            }
            None if ty.size < 4 => Err(Unfiltered::Unsupported),
            None => supported(self.number(number)?.converted(kind)),
        }
    }

    pub fn number(&mut self, number: &Number) -> Lowered<Value> {
        let ty = number.ty();
        if self.constant(number).is_some() {
            return self.converted(number, ty);
        }
        match &number.value.term {
            Term::Cast(operand, 0) => self.converted(operand, ty),
            Term::Binary(operator, sides) => self.arithmetic(operator, sides),
            Term::Call(function, arguments) => match (&*function.name, &arguments[..]) {
                ("abs" | "fabs" | "fabsf", [x]) => magnitude(self.converted(x, ty)?),
                _ => Err(Unfiltered::Unsupported),
            },
            _ => self.read(&number.value),
        }
    }

    fn arithmetic(&mut self, operator: &Operator, [left, right]: &[Number; 2]) -> Lowered<Value> {
        let (Rule::Arithmetic | Rule::Shift, ty) = (&operator.rule, &operator.ty) else {
            return Err(Unfiltered::Unsupported);
        };
        let left = self.converted(left, ty)?;
        let known =
            |ty: &Arc<Type>| self.constant(right)?.converted(ty.clone()).number.ok()?.as_integer();
        let count = || i32::try_from(known(right.ty())?).ok().filter(|count| *count >= 0);
        let divisor = || u64::try_from(known(ty)?).ok().filter(|divisor| *divisor > 0);
        let operation = match operator.symbol {
            "<<" => return supported(count().and_then(|count| left.shifted(count))),
            ">>" => return supported(count().and_then(|count| left.shifted(-count))),
            "/" => return supported(divisor().and_then(|divisor| left.divided(divisor))),
            "%" => return supported(divisor().and_then(|divisor| left.remainder(divisor))),
            "+" => Operation::Add,
            "-" => Operation::Subtract,
            "*" => Operation::Multiply,
            "&" => Operation::And,
            "|" => Operation::Or,
            "^" => Operation::Xor,
            _ => return Err(Unfiltered::Unsupported),
        };
        supported(left.apply(operation, self.converted(right, ty)?))
    }
}

pub(super) fn is_constant(bound: &Bound) -> bool {
    match &bound.term {
        Term::Fixed(value) => matches!(value.storage, Storage::Computed(_)),
        Term::Cast(operand, _) => is_constant(&operand.value),
        Term::Binary(_, sides) => sides.iter().all(|side| is_constant(&side.value)),
        Term::Call(_, arguments) => arguments.iter().all(|argument| is_constant(&argument.value)),
        _ => false,
    }
}

fn relation(symbol: &str) -> Relation {
    match symbol {
        "<" => Relation::LESS,
        "<=" => Relation::LESS.or(Relation::EQUAL),
        ">" => Relation::GREATER,
        ">=" => Relation::GREATER.or(Relation::EQUAL),
        "==" => Relation::EQUAL,
        _ => Relation::EQUAL.negated(),
    }
}

/// Returns the absolute value of a float.
fn magnitude(value: Value) -> Lowered<Value> {
    let kind = supported(Some(value.kind()).filter(|kind| kind.is_float()))?;
    let bits = if kind == NumberType::F64 { NumberType::U64 } else { NumberType::U32 };
    let mask = Value::constant(bits, u64::MAX >> (65 - kind.bits()));
    supported(value.bits_as(bits).and_then(|bits| bits.apply(Operation::And, mask)?.bits_as(kind)))
}
