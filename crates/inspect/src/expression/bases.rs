//! A pointer moves when it is converted between a class and one of its bases.

use super::ExprResult;
use super::bound::{Bound, Number, Term};
use std::sync::Arc;
use warpdbg_report::ExpressionError;
use warpdbg_source::types::{Kind, Subobject, Type};

enum Conversion {
    /// The pointer moves by this many bytes.
    Fixed(i64),
    /// The way leads through a virtual base, so the object's table decides.
    Virtual,
}

/// Returns the classes that two pointers point to, if those differ.
fn pointees(from: &Type, to: &Type) -> Option<[Arc<Type>; 2]> {
    let (Kind::Pointer(from), Kind::Pointer(to)) = (&from.kind, &to.kind) else { return None };
    let both = [from.target(), to.target()];
    let are_classes = both.iter().all(|ty| matches!(ty.kind, Kind::Struct(_)));
    (are_classes && !both[0].is_same_class(&both[1])).then_some(both)
}

pub(super) fn bases_like(derived: &Arc<Type>, base: &Type) -> Vec<Subobject> {
    derived.subobjects().into_iter().filter(|part| part.ty.is_same_class(base)).collect()
}

/// Returns whether `base` may lie in `derived` at a place that the debug information does not give.
fn may_be_undescribed_base(derived: &Arc<Type>, base: &Type) -> bool {
    let is_unplaced = |part: &Subobject| base.members().is_empty() && part.offset() != 0;
    let parts = derived.subobjects();
    parts.iter().any(|part| matches!(part.ty.kind, Kind::Unsupported) || is_unplaced(part))
}

/// Finds how a cast moves a pointer. Between types that are not related, it keeps its address.
fn conversion(from: &Type, to: &Type) -> ExprResult<Conversion> {
    let Some([from, to]) = pointees(from, to) else { return Ok(Conversion::Fixed(0)) };
    let refuse = |why| {
        Err(ExpressionError::BadClassCast { from: from.name.clone(), to: to.name.clone(), why })
    };
    match (&bases_like(&from, &to)[..], &bases_like(&to, &from)[..]) {
        ([base], []) if !base.is_virtual() => Ok(Conversion::Fixed(base.offset() as i64)),
        ([], [base]) if !base.is_virtual() => {
            Ok(Conversion::Fixed(base.offset().wrapping_neg() as i64))
        }
        ([_], []) | ([], [_]) if from.has_virtual_table() => Ok(Conversion::Virtual),
        ([_], []) | ([], [_]) => refuse("nothing says where the virtual base lies in its object"),
        ([], []) if may_be_undescribed_base(&from, &to) || may_be_undescribed_base(&to, &from) => {
            refuse("the debug information does not place every base")
        }
        ([], []) => Ok(Conversion::Fixed(0)),
        _ => refuse("the base is ambiguous"),
    }
}

pub(super) fn converted(operand: Number, ty: Arc<Type>) -> ExprResult<Bound> {
    let term = match conversion(operand.ty(), &ty)? {
        Conversion::Fixed(distance) => Term::Cast(operand.into(), distance),
        Conversion::Virtual => Term::VirtualCast(operand.into()),
    };
    Ok(Bound { ty, term })
}

/// Converts a pointer to a class into one of type `ty`. Any other number stays as it is.
pub(super) fn adjusted(number: Number, ty: &Arc<Type>) -> ExprResult<Number> {
    match pointees(number.ty(), ty) {
        Some(_) => Ok(Number { value: converted(number, ty.clone())?, promoted: None }),
        None => Ok(number),
    }
}

/// Gives the sides of a comparison or of `?:` one type: a derived pointer becomes one to the base.
pub(super) fn with_common_base(left: Number, right: Number) -> ExprResult<[Number; 2]> {
    let Some([left_class, right_class]) = pointees(left.ty(), right.ty()) else {
        return Ok([left, right]);
    };
    if bases_like(&left_class, &right_class).is_empty() {
        let right = adjusted(right, left.ty())?;
        Ok([left, right])
    } else {
        Ok([adjusted(left, right.ty())?, right])
    }
}
