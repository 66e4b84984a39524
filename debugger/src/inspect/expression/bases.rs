//! A pointer moves when it is converted between a class and one of its bases.

use super::bound::{Bound, Number, Term};
use super::mistake::{Checked, mistake};
use std::sync::Arc;
use warpdbg_dwarf::types::{Kind, Type};

fn plain_name(ty: &Type) -> &str {
    ty.name.trim_start_matches("const ").trim_start_matches("volatile ")
}

/// A typedef has another name, but shares the list of members.
fn is_same(a: &Type, b: &Type) -> bool {
    plain_name(a) == plain_name(b)
        || matches!((&a.kind, &b.kind), (Kind::Struct(a), Kind::Struct(b)) if Arc::ptr_eq(a, b))
}

/// Each place where `base` lies in `derived`. That of a virtual base is not known.
fn offsets(derived: &Type, base: &Type) -> Vec<Option<u64>> {
    let Kind::Struct(members) = &derived.kind else { return Vec::new() };
    let within = |own: &warpdbg_dwarf::types::Member| match &own.ty.kind {
        Kind::Unsupported => vec![None],
        _ if is_same(&own.ty, base) => vec![Some(own.offset)],
        _ => {
            offsets(&own.ty, base).into_iter().map(|inner| inner?.checked_add(own.offset)).collect()
        }
    };
    // nvcc writes a virtual base as a member, at the place that it has if nothing derives further.
    let virtuals = members.iter().filter(|own| own.name.starts_with("__v_")).flat_map(within);
    members
        .iter()
        .filter(|own| own.is_base)
        .flat_map(within)
        .chain(virtuals.map(|_| None))
        .collect()
}

/// The bytes by which a pointer moves. 0 between types that are no kin.
fn distance(from: &Type, to: &Type) -> Checked<i64> {
    let (Kind::Pointer(from), Kind::Pointer(to)) = (&from.kind, &to.kind) else { return Ok(0) };
    let (from, to) = (from.target(), to.target());
    if is_same(&from, &to) || !(from.is_aggregate() && to.is_aggregate()) {
        return Ok(0);
    }
    let (up, down) = (offsets(&from, &to), offsets(&to, &from));
    let known = |all: &[Option<u64>]| Vec::from_iter(all.iter().flatten().map(|&own| own as i64));
    match (&known(&up)[..], &known(&down)[..]) {
        ([offset], []) => Ok(*offset),
        ([], [offset]) => Ok(-offset),
        _ if up.is_empty() && down.is_empty() => Ok(0),
        _ => mistake(format!(
            "the way from {} to {} may lead through a virtual or repeated base; reinterpret_cast keeps the address",
            from.name, to.name
        )),
    }
}

pub(super) fn converted(operand: Number, ty: Arc<Type>) -> Checked<Bound> {
    let distance = distance(operand.ty(), &ty)?;
    Ok(Bound { ty, term: Term::Cast(operand.into(), distance) })
}

/// The right side of a comparison, as a pointer of the left side's type.
pub(super) fn comparable(left: &Number, right: Number) -> Checked<Number> {
    match distance(right.ty(), left.ty())? {
        0 => Ok(right),
        _ => Ok(Number { value: converted(right, left.ty().clone())?, promoted: None }),
    }
}
