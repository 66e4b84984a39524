//! Checks that a `.npy` file holds what the kernel will read from it.

use crate::usage::Usage;
use std::sync::Arc;
use warpdbg_source::types::{FloatFormat, Kind, Type};

/// Returns `float` for a `float4`, and for any struct or array whose parts are all alike.
pub(crate) fn innermost(ty: &Arc<Type>) -> Arc<Type> {
    match &ty.kind {
        Kind::Array { element, .. } => innermost(element),
        Kind::Struct(members)
            if !members.is_empty() && members.iter().all(|m| m.ty.name == members[0].ty.name) =>
        {
            innermost(&members[0].ty)
        }
        _ => ty.clone(),
    }
}

/// Returns the dtypes that hold this type, or none if it has no counterpart. NumPy has no bfloat16
/// or fp8, so those come as integers or records of their size.
pub(crate) fn dtypes(target: &Arc<Type>) -> Vec<String> {
    let element = innermost(target);
    let dtype = |letter, size| format!("{}{letter}{size}", if size == 1 { '|' } else { '<' });
    let letters: &[char] = match element.kind {
        Kind::Bool => &['b'],
        Kind::Integer { signed: true } => &['i'],
        Kind::Integer { signed: false } => &['u'],
        Kind::Enum { .. } => &['i', 'u'],
        Kind::Float(FloatFormat::Double | FloatFormat::Single | FloatFormat::Half) => &['f'],
        Kind::Float(_) => &['u', 'i', 'V'],
        _ => &[],
    };
    let mut all: Vec<_> = letters.iter().map(|&letter| dtype(letter, element.size)).collect();
    if letters == ['f'] && element.size >= 4 && target.size == 2 * element.size {
        all.push(dtype('c', target.size));
    }
    all
}

/// Returns a mask of the bits of one `ty` that belong to a member, and so are no padding.
pub(crate) fn value_bits(ty: &Type) -> Vec<u8> {
    /// A larger element is taken to have no padding.
    const MAX_BYTES: u64 = 1 << 20;
    fn mark(ty: &Type, mask: &mut [u8]) {
        match &ty.kind {
            Kind::Array { element, .. } => {
                let parts = mask.chunks_mut(element.size.max(1) as usize);
                parts.for_each(|part| mark(element, part));
            }
            Kind::Struct(members) => {
                for member in members.iter() {
                    let Some(rest) = mask.get_mut(member.offset as usize..) else { continue };
                    let size = rest.len().min(member.ty.size as usize);
                    let Some(field) = member.bits else {
                        mark(&member.ty, &mut rest[..size]);
                        continue;
                    };
                    let bits = (field.shift..).take(field.width.min(128) as usize);
                    for bit in bits.map(|bit| bit as usize) {
                        rest.get_mut(bit / 8).into_iter().for_each(|byte| *byte |= 1 << (bit % 8));
                    }
                }
            }
            _ => mask.fill(0xff),
        }
    }
    if !(1..=MAX_BYTES).contains(&ty.size) {
        return vec![0xff];
    }
    let mut mask = vec![0; ty.size as usize];
    mark(ty, &mut mask);
    mask
}

/// Checks a file's `dtype`, as Python writes it, against the type that the kernel declares or,
/// where that says nothing, against the `usages` in its code.
///
/// Returns a warning if neither can tell, and the dtype is one that NumPy picks by default.
pub(crate) fn check_dtype(
    dtype: &str,
    target: &Arc<Type>,
    usages: &[Usage],
) -> Result<Option<String>, String> {
    let (found, wanted) = (dtype.replace('\'', ""), dtypes(target));
    let is_alike = |dtype: &String| {
        *dtype == found || (dtype.contains('V') && found.get(1..) == dtype.get(1..))
    };
    match wanted.first() {
        Some(_) if wanted.iter().any(is_alike) => Ok(None),
        Some(first) if wanted.iter().any(|dtype| dtype.contains('V')) => Err(format!(
            "its dtype is {found} and not {first}; convert it to {}, and save .view('{first}')",
            innermost(target).name.trim_start_matches("const ")
        )),
        Some(first) => {
            Err(format!("its dtype is {found} and not {first}; convert it with .astype('{first}')"))
        }
        None if dtype.contains("'>") => Err(format!(
            "its dtype is {found}, which is big-endian; convert it with .astype(array.dtype.newbyteorder('<'))"
        )),
        None => check_against_code(&found, usages),
    }
}

fn check_against_code(dtype: &str, usages: &[Usage]) -> Result<Option<String>, String> {
    let size = dtype.get(2..).and_then(|rest| rest.split('[').next()?.parse::<u64>().ok());
    let (letter, size) = match (dtype.chars().nth(1), size) {
        // Complex numbers, booleans, characters and times, by what they are stored as.
        (Some('c'), Some(size)) => ('f', size / 2),
        (Some('b'), Some(size)) => ('u', size),
        (Some('U'), Some(_)) => ('u', 4),
        (Some('M' | 'm'), Some(size)) => ('i', size),
        (Some(letter @ ('f' | 'i' | 'u')), Some(size)) if dtype != "|u1" => (letter, size),
        // Bytes and records say nothing of what the kernel should find in them.
        _ => return Ok(None),
    };
    if usages.iter().any(|usage| usage.accepts(letter, size)) {
        return Ok(None);
    }
    if usages.is_empty() {
        return Ok((size == 8).then(|| {
            format!("the kernel's code does not show that it reads 8-byte elements, as its dtype {dtype} has")
        }));
    }
    let used_as = Vec::from_iter(usages.iter().map(Usage::to_string)).join(" and ");
    Err(format!(
        "its dtype is {dtype}, and the kernel uses it as {used_as}; convert it with .astype, or save .view('u1') to pass its bytes as they are"
    ))
}
