//! The functions that warpdbg has itself, so that an expression can call them without the program's code.

use super::arithmetic::{Operand, choose, combined};
use super::operators::{Operator, choice_type, is_float};
use std::sync::Arc;
use warpdbg_report::{NoValue, Scalar};
use warpdbg_source::types::Type;

type RealFunction = fn(f64, f64) -> f64;

/// A built-in function, resolved for the types of its arguments.
#[derive(Clone)]
pub(super) struct Function {
    /// The type of the result.
    pub ty: Arc<Type>,
    /// The name, without `std::`.
    pub name: String,
    body: Body,
}

#[derive(Clone)]
enum Body {
    OfReal(fn(f64) -> Scalar),
    /// A function of math.h, which works in the type of its result.
    Maths(RealFunction),
    OfWord(fn(u32) -> u32),
    IntegerAbs {
        less: Operator,
        times: Operator,
    },
    /// The lesser of two integers, by this `<`.
    Min(Operator),
    Max(Operator),
}

/// Finds a function of math.h by its name for doubles, and the number of its arguments.
fn maths(name: &str, count: usize) -> Option<RealFunction> {
    Some(match (name, count) {
        ("sqrt", 1) => |x, _| x.sqrt(),
        ("rsqrt", 1) => |x, _| x.sqrt().recip(),
        ("cbrt", 1) => |x, _| x.cbrt(),
        ("exp", 1) => |x, _| x.exp(),
        ("exp2", 1) => |x, _| x.exp2(),
        ("expm1", 1) => |x, _| x.exp_m1(),
        ("log", 1) => |x, _| x.ln(),
        ("log2", 1) => |x, _| x.log2(),
        ("log10", 1) => |x, _| x.log10(),
        ("log1p", 1) => |x, _| x.ln_1p(),
        ("sin", 1) => |x, _| x.sin(),
        ("cos", 1) => |x, _| x.cos(),
        ("tan", 1) => |x, _| x.tan(),
        ("asin", 1) => |x, _| x.asin(),
        ("acos", 1) => |x, _| x.acos(),
        ("atan", 1) => |x, _| x.atan(),
        ("tanh", 1) => |x, _| x.tanh(),
        ("floor", 1) => |x, _| x.floor(),
        ("ceil", 1) => |x, _| x.ceil(),
        ("trunc", 1) => |x, _| x.trunc(),
        ("round", 1) => |x, _| x.round(),
        ("rint", 1) => |x, _| x.round_ties_even(),
        ("fabs", 1) => |x, _| x.abs(),
        ("pow", 2) => f64::powf,
        ("atan2", 2) => f64::atan2,
        ("hypot", 2) => f64::hypot,
        ("fmod", 2) => |x, y| x % y,
        ("fmin", 2) => f64::min,
        ("fmax", 2) => f64::max,
        ("copysign", 2) => f64::copysign,
        _ => return None,
    })
}

impl Function {
    pub fn resolve(name: &str, arguments: &[&Arc<Type>]) -> Option<Self> {
        let name = name.trim_start_matches("std::");
        let takes_floats = arguments.iter().all(|ty| is_float(ty) && ty.size <= 4);
        let single = name.strip_suffix('f').or(takes_floats.then_some(name));
        let single = single.and_then(|name| maths(name, arguments.len()));
        let int = Type::integer(4, true);
        let (ty, body) = match (name, arguments) {
            ("isnan", [_]) => (Type::bool(), Body::OfReal(|x| Scalar::Bool(x.is_nan()))),
            ("isinf", [_]) => (Type::bool(), Body::OfReal(|x| Scalar::Bool(x.is_infinite()))),
            ("isfinite", [_]) => (Type::bool(), Body::OfReal(|x| Scalar::Bool(x.is_finite()))),
            ("signbit", [_]) => {
                (Type::bool(), Body::OfReal(|x| Scalar::Bool(x.is_sign_negative())))
            }
            ("__popc", [_]) => (int, Body::OfWord(u32::count_ones)),
            ("__clz", [_]) => (int, Body::OfWord(u32::leading_zeros)),
            ("__ffs", [_]) => (int, Body::OfWord(|x| (x.trailing_zeros() + 1) % 33)),
            ("abs" | "fabs", &[x]) if is_float(x) => {
                (x.clone(), Body::OfReal(|x| Scalar::Double(x.abs())))
            }
            ("abs", [x]) => {
                let (less, times) =
                    (Operator::resolve("<", x, &int).ok()?, Operator::resolve("*", x, &int).ok()?);
                (choice_type(&times.ty, x), Body::IntegerAbs { less, times })
            }
            // As in CUDA, they pass over a NaN.
            ("min" | "max", [a, b]) if is_float(a) || is_float(b) => {
                (choice_type(b, a), Body::Maths(if name == "min" { f64::min } else { f64::max }))
            }
            ("min", [a, b]) => (choice_type(b, a), Body::Min(Operator::resolve("<", b, a).ok()?)),
            ("max", [a, b]) => (choice_type(b, a), Body::Max(Operator::resolve("<", a, b).ok()?)),
            _ if let Some(apply) = single => (Type::float(), Body::Maths(apply)),
            _ if let Some(apply) = maths(name, arguments.len()) => {
                (Type::double(), Body::Maths(apply))
            }
            _ => return None,
        };
        Some(Self { ty, name: name.to_owned(), body })
    }

    /// Returns this function as one of doubles, with the type to which its arguments are first rounded.
    pub fn as_real(&self) -> Option<(RealFunction, Option<&Type>)> {
        let exact: RealFunction = match (&self.body, &*self.name) {
            (Body::Maths(apply), _) => return Some((*apply, Some(&self.ty))),
            (Body::OfReal(_), "isnan") => |x, _| x.is_nan().into(),
            (Body::OfReal(_), "isinf") => |x, _| x.is_infinite().into(),
            (Body::OfReal(_), "isfinite") => |x, _| x.is_finite().into(),
            (Body::OfReal(_), "abs" | "fabs") => |x, _| x.abs(),
            _ => return None,
        };
        Some((exact, None))
    }

    pub fn apply(&self, arguments: &[Operand]) -> Operand {
        let (ty, int) = (&self.ty, |n| Operand::known(Type::integer(4, true), Scalar::Signed(n)));
        match (&self.body, arguments) {
            (Body::OfReal(apply), [x]) => combined(ty.clone(), x, x, |x, _| x.as_f64().map(apply)),
            (Body::Maths(apply), [x @ y] | [x, y]) => {
                let [x, y] = [x, y].map(|operand| operand.clone().converted(ty.clone()));
                combined(ty.clone(), &x, &y, |x, y| {
                    Some(Scalar::Double(apply(x.as_f64()?, y.as_f64()?)))
                })
            }
            (Body::OfWord(apply), [x]) => combined(ty.clone(), x, x, |x, _| {
                Some(Scalar::Signed(apply(x.as_integer()? as u32).into()))
            }),
            (Body::IntegerAbs { less, times }, [x]) => {
                let negated = times.apply(x.clone(), int(-1));
                choose(ty, less.apply(x.clone(), int(0)), negated, x.clone())
            }
            (Body::Min(less), [a, b]) => {
                choose(ty, less.apply(b.clone(), a.clone()), b.clone(), a.clone())
            }
            (Body::Max(less), [a, b]) => {
                choose(ty, less.apply(a.clone(), b.clone()), b.clone(), a.clone())
            }
            _ => Operand { ty: ty.clone(), number: Err(NoValue::Unsupported), ..int(0) },
        }
    }
}
