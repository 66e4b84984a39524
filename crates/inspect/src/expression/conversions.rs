//! Passes an argument to a parameter of a device function, and says how well it fits.

use super::bases;
use super::bind::as_number;
use super::bound::{Bound, Term};
use crate::value::Storage;
use std::sync::Arc;
use warpdbg_source::types::{Kind, Subobject, Type};

/// How well an argument fits a parameter, the worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Converted,
    /// The types read alike, but C++ may tell them apart, as it does `long` and `long long`.
    Alike,
    /// The parameter refers to `const`, and the argument does not.
    AddsConst,
    Exact,
}

/// An argument, in the form that its parameter takes.
#[derive(Clone)]
pub(super) struct Argument {
    pub value: Bound,
    pub is_reference: bool,
    pub fit: Fit,
}

/// Returns whether two types read alike, apart from typedefs and qualifiers. Classes must be one.
pub(super) fn is_same_type(left: &Type, right: &Type) -> bool {
    let mut pair = [left.clone(), right.clone()];
    // Damaged debug information can make a pointer its own target.
    for _ in 0..8 {
        pair = match [&pair[0].kind, &pair[1].kind] {
            [Kind::Struct(left), Kind::Struct(right)] => return Arc::ptr_eq(left, right),
            [Kind::Pointer(left), Kind::Pointer(right)] => {
                [left, right].map(|it| Type::clone(&it.target()))
            }
            [Kind::Array { element: left, .. }, Kind::Array { element: right, .. }]
                if pair[0].size == pair[1].size =>
            {
                [left, right].map(|it| Type::clone(it))
            }
            _ => return pair[0].has_layout_of(&pair[1]),
        };
    }
    false
}

/// Returns the one base of a class that is `base`, if there is just one.
pub(super) fn only_base(class: &Arc<Type>, base: &Type) -> Option<Subobject> {
    let full_name = |ty: &Type| ty.declared_name().replace(' ', "");
    let mut bases = bases::bases_like(class, base);
    bases.retain(|part| !part.path.is_empty() && full_name(&part.ty) == full_name(base));
    <[Subobject; 1]>::try_from(bases).ok().map(|[only]| only)
}

/// Compares the constness of what a pointer or a reference leads to. `None` if `const` would be lost.
pub(super) fn constness(given: &Type, wanted: &Type) -> Option<Fit> {
    match (given.is_const, wanted.is_const) {
        (true, false) => None,
        (false, true) => Some(Fit::AddsConst),
        _ => Some(Fit::Exact),
    }
}

/// Returns how surely two types that read alike are one. Integers of 1 and of 8 bytes come in
/// several types, which only their names tell apart.
fn identity(given: &Type, wanted: &Type) -> Fit {
    let has_several_types = matches!((&given.kind, given.size), (Kind::Integer { .. }, 1 | 8));
    let [left, right] = [given, wanted].map(|ty| ty.name.trim_start_matches("const "));
    match (&given.kind, &wanted.kind) {
        (Kind::Pointer(_), _) if left != right => Fit::Alike,
        _ if has_several_types && left != right => Fit::Alike,
        _ => Fit::Exact,
    }
}

impl Bound {
    /// Returns whether a term names an object, and is no temporary.
    fn is_place(&self) -> bool {
        match &self.term {
            Term::Local(_) | Term::Global(_) | Term::Tile(_) => true,
            Term::Deref(_) | Term::Element { .. } => true,
            Term::Member(whole, _) | Term::Alternative { object: whole, .. } => whole.is_place(),
            Term::DeviceCall(call) => matches!(call.result.kind, Kind::Reference(_)),
            _ => false,
        }
    }

    /// Returns whether C++ gives a term just the type that we do. We compute with fewer types.
    fn has_exact_type(&self) -> bool {
        match &self.term {
            Term::Choice(_) | Term::Call(..) => false,
            Term::Binary(..) | Term::Fixed(_) | Term::SizeOf(_) => {
                !matches!((&self.ty.kind, self.ty.size), (Kind::Integer { .. }, 8))
            }
            _ => true,
        }
    }

    fn is_zero(&self) -> bool {
        let Term::Fixed(value) = &self.term else { return false };
        matches!((&value.ty.kind, &value.storage), (Kind::Integer { .. }, Storage::Computed(bytes)) if bytes.iter().all(|byte| *byte == 0))
    }
}

impl Argument {
    /// Returns `None` if C++ would not convert the argument, or we cannot.
    pub fn new(given: &Bound, parameter: &Arc<Type>) -> Option<Self> {
        let (wanted, is_reference) = match &parameter.kind {
            Kind::Reference(to) => (to.target(), true),
            _ => (parameter.clone(), false),
        };
        let (value, mut fit) = convert(given, &wanted)?;
        if is_reference {
            // A temporary prefers an rvalue reference, which the debug information does not tell.
            let binding = if given.is_place() { Fit::Exact } else { Fit::AddsConst };
            fit = fit.min(binding).min(constness(&given.ty, &wanted)?);
        }
        let fit = if given.has_exact_type() { fit } else { fit.min(Fit::Alike) };
        Some(Self { value, is_reference, fit })
    }
}

fn convert(given: &Bound, wanted: &Arc<Type>) -> Option<(Bound, Fit)> {
    if wanted.is_aggregate() && is_same_type(&given.ty, wanted) {
        return Some((given.clone(), Fit::Exact));
    } else if wanted.is_aggregate() {
        return Some((given.clone().member(only_base(&given.ty, wanted)?.path), Fit::Converted));
    }
    let number = as_number(given.clone()).ok()?;
    let ty = number.value.ty.clone();
    let is_arithmetic =
        |ty: &Type| matches!(ty.kind, Kind::Bool | Kind::Integer { .. } | Kind::Float(_));
    let fit = match (&ty.kind, &wanted.kind) {
        (Kind::Pointer(from), Kind::Pointer(to)) => {
            let (from, to) = (from.target(), to.target());
            let converts = || matches!(to.kind, Kind::Void) || only_base(&from, &to).is_some();
            let fit = if is_same_type(&from, &to) {
                identity(&from, &to)
            } else {
                converts().then_some(Fit::Converted)?
            };
            fit.min(constness(&from, &to)?)
        }
        (_, Kind::Pointer(_)) if given.is_zero() => Fit::Converted,
        _ if is_same_type(&ty, wanted) => identity(&ty, wanted),
        (Kind::Enum { .. }, _) if is_arithmetic(wanted) => Fit::Converted,
        _ if is_arithmetic(&ty) && is_arithmetic(wanted) => Fit::Converted,
        _ => return None,
    };
    // A place of the right type stays a place, so that a reference can be bound to it.
    let value = if fit > Fit::Converted {
        number.value
    } else {
        bases::converted(number, wanted.clone()).ok()?
    };
    Some((value, fit))
}
