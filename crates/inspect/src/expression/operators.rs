//! The types that C's operators take and give.

use super::ExprResult;
use std::sync::Arc;
use warpdbg_report::ExpressionError;
use warpdbg_source::types::{FloatFormat, Kind, Type};

/// A binary operator, resolved for the types of its operands.
#[derive(Clone)]
pub(super) struct Operator {
    pub symbol: &'static str,
    pub rule: Rule,
    /// The type of the result.
    pub ty: Arc<Type>,
}

/// How an operator treats its operands.
#[derive(Clone)]
pub(super) enum Rule {
    /// `&&` or `||`
    Logical,
    /// Both sides are converted to this type first.
    Comparison(Arc<Type>),
    Arithmetic,
    Shift,
    PointerAndCount,
    CountAndPointer,
    Distance,
}

impl Operator {
    pub fn resolve(symbol: &'static str, left: &Arc<Type>, right: &Arc<Type>) -> ExprResult<Self> {
        let (rule, ty) = match (symbol, is_pointer(left), is_pointer(right)) {
            ("&&" | "||", ..) => (Rule::Logical, Type::bool()),
            ("+" | "-", true, false) => (Rule::PointerAndCount, left.clone()),
            ("+", false, true) => (Rule::CountAndPointer, right.clone()),
            ("-", true, true) => (Rule::Distance, Type::integer(8, true)),
            ("<<" | ">>" | "%" | "&" | "|" | "^", ..) if is_float(left) || is_float(right) => {
                return Err(ExpressionError::NeedsIntegers(symbol));
            }
            ("<<" | ">>", ..) => (Rule::Shift, common_type(left, left)),
            ("==" | "!=" | "<" | ">" | "<=" | ">=", ..) => {
                (Rule::Comparison(common_type(left, right)), Type::bool())
            }
            // CUDA's operators for two 16-bit floats round to that type.
            _ if is_float(left) && left.size == 2 && left.has_layout_of(right) => {
                let name = left.name.trim_start_matches("const ");
                (Rule::Arithmetic, Type::new(name, left.size, left.kind.clone()))
            }
            _ => (Rule::Arithmetic, common_type(left, right)),
        };
        Ok(Self { symbol, rule, ty })
    }
}

/// Returns the type of `… ? yes : no`.
pub(super) fn choice_type(yes: &Arc<Type>, no: &Type) -> Arc<Type> {
    if is_pointer(yes) { yes.clone() } else { common_type(yes, no) }
}

pub(super) fn is_float(ty: &Type) -> bool {
    matches!(ty.kind, Kind::Float(_))
}

pub(super) fn is_pointer(ty: &Type) -> bool {
    matches!(ty.kind, Kind::Pointer(_))
}

/// Returns the type that C's usual arithmetic conversions give.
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
