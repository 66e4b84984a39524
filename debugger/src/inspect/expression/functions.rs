//! The functions that an expression can call.

use super::arithmetic::{Operand, choose, combined};
use super::mistake::{Checked, mistake};
use super::operators::{Operator, choice_type, is_float};
use crate::inspect::value::Gap;
use crate::report::{Scalar, UnknownReason};
use std::sync::Arc;
use warpdbg_dwarf::types::Type;

/// A function, for the types of its arguments.
pub(super) struct Function {
    /// That of the result.
    pub ty: Arc<Type>,
    body: Body,
}

enum Body {
    OfReal(fn(f64) -> Scalar),
    IntegerAbs { less: Operator, times: Operator },
    Min { less: Operator },
    Max { less: Operator },
}

impl Function {
    pub fn resolve(name: &str, arguments: &[&Arc<Type>]) -> Checked<Self> {
        let (ty, body) = match (name, arguments) {
            ("isnan", [_]) => (Type::bool(), Body::OfReal(|x| Scalar::Bool(x.is_nan()))),
            ("isinf", [_]) => (Type::bool(), Body::OfReal(|x| Scalar::Bool(x.is_infinite()))),
            ("isfinite", [_]) => (Type::bool(), Body::OfReal(|x| Scalar::Bool(x.is_finite()))),
            ("sqrt", [_]) => (Type::double(), Body::OfReal(|x| Scalar::Double(x.sqrt()))),
            ("abs" | "fabs" | "fabsf", &[x]) if is_float(x) => {
                (x.clone(), Body::OfReal(|x| Scalar::Double(x.abs())))
            }
            ("abs" | "fabs", [x]) => {
                let int = Type::integer(4, true);
                let (less, times) =
                    (Operator::resolve("<", x, &int)?, Operator::resolve("*", x, &int)?);
                (choice_type(&times.ty, x), Body::IntegerAbs { less, times })
            }
            ("min", [a, b]) => {
                (choice_type(b, a), Body::Min { less: Operator::resolve("<", b, a)? })
            }
            ("max", [a, b]) => {
                (choice_type(b, a), Body::Max { less: Operator::resolve("<", a, b)? })
            }
            _ => {
                return mistake(format!(
                    "cannot call {name}; the functions are isnan(x), isinf(x), isfinite(x), abs(x), sqrt(x), min(a, b) and max(a, b)"
                ));
            }
        };
        Ok(Self { ty, body })
    }

    pub fn apply(&self, arguments: &[Operand]) -> Operand {
        let (ty, int) = (&self.ty, |n| Operand::known(Type::integer(4, true), Scalar::Signed(n)));
        match (&self.body, arguments) {
            (Body::OfReal(apply), [x]) => combined(ty.clone(), x, x, |x, _| x.as_f64().map(apply)),
            (Body::IntegerAbs { less, times }, [x]) => {
                let negated = times.apply(x.clone(), int(-1));
                choose(ty, less.apply(x.clone(), int(0)), negated, x.clone())
            }
            (Body::Min { less }, [a, b]) => {
                choose(ty, less.apply(b.clone(), a.clone()), b.clone(), a.clone())
            }
            (Body::Max { less }, [a, b]) => {
                choose(ty, less.apply(a.clone(), b.clone()), b.clone(), a.clone())
            }
            _ => Operand {
                ty: ty.clone(),
                number: Err(Gap::Unknown(UnknownReason::Unsupported)),
                ..int(0)
            },
        }
    }
}
