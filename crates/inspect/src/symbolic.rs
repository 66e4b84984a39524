//! Writes a number as the source would: an enumerator, a character, a string or a function.

use crate::Frame;
use crate::examine::read_string;
use crate::reader::RAW_BYTE;
use crate::value::Value;
use std::convert::Infallible;
use warpdbg_cuda::Pc;
use warpdbg_report::{Scalar, abridged};
use warpdbg_source::types::{Kind, Type};

/// Returns an enumerator's name, the names of some flags, or a character beside its code.
pub(crate) fn name_of_number(ty: &Type, number: &Scalar) -> Option<String> {
    let integer = number.as_integer()?;
    match &ty.kind {
        Kind::Enum { values, .. } => {
            let mask = u64::MAX >> (64 - 8 * ty.size.clamp(1, 8));
            let named =
                Vec::from_iter(values.iter().map(|(name, it)| (&**name, *it as u64 & mask)));
            let bits = integer as u64 & mask;
            let exact = named.iter().find(|(_, known)| *known == bits);
            exact.map(|(name, _)| (*name).to_owned()).or_else(|| flags(&named, bits))
        }
        Kind::Integer { .. } if ty.name == RAW_BYTE => Some(format!("{integer:#04x}")),
        Kind::Integer { .. } if matches!(&*ty.name, "char" | "const char") => {
            let character =
                u8::try_from(integer).ok().filter(|code| (b' '..=b'~').contains(code))?;
            Some(format!("{integer} '{}'", char::from(character)))
        }
        _ => None,
    }
}

/// Returns `North | West`, if the enumerators are flags and some of them make up exactly `bits`.
///
/// They are taken for flags if each is a union of those with one bit, and they do not simply count
/// up. So a stray value of an ordinary enumeration stays a number.
fn flags(enumerators: &[(&str, u64)], bits: u64) -> Option<String> {
    let mut singles = Vec::from_iter(enumerators.iter().filter(|(_, it)| it.is_power_of_two()));
    singles.sort_by_key(|(_, bit)| *bit);
    singles.dedup_by_key(|(_, bit)| *bit);
    let all = singles.iter().fold(0, |all, (_, bit)| all | bit);
    let unions = enumerators.iter().filter(|(_, value)| value.count_ones() > 1);
    let are_flags = all > 3
        && unions.clone().all(|(_, value)| value & !all == 0)
        && unions.clone().count() < singles.len()
        && unions.clone().all(|(_, value)| *value != 3 || all > 7);
    let names = Vec::from_iter(singles.iter().filter(|(_, bit)| bits & bit != 0).map(|it| it.0));
    (are_flags && bits != 0 && bits & !all == 0).then(|| names.join(" | "))
}

impl Frame<'_> {
    /// Returns a pointer with the text or the function that it points to, if it is to either.
    pub(crate) fn pointer_text(&self, pointer: &Value, number: &Scalar) -> Option<String> {
        let (Kind::Pointer(to), &Scalar::Address(address @ 1..)) = (&pointer.ty.kind, number)
        else {
            return None;
        };
        let target = to.target();
        if target.name == "const char" {
            let (first, byte) = (self.follow(pointer)?, Type::integer(1, false));
            let Ok((text, _)) = read_string(address, |offsets| {
                let read = |offset| self.reader().scalar(&first.element(&byte, offset));
                Ok::<_, Infallible>(offsets.map(read).collect())
            });
            // The pointer's own doubt is marked after the text.
            let is_shown = text.doubt().is_none() || !first.doubt.is_none();
            return Some(format!(
                "{number} {}",
                text.contents().filter(|_| is_shown)?.display.as_ref()?
            ));
        }
        let is_code = matches!(target.kind, Kind::Unsupported) && target.size == 0;
        let image = is_code.then(|| self.thread.machine.image_at(Pc(address)))??;
        let function =
            image.module.function_at(Pc(address)).filter(|it| it.pc(0) == Pc(address))?;
        Some(format!("{number} <{}>", abridged(&function.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_are_named_in_combination() {
        let named = |values: &[u64], bits| {
            flags(
                &Vec::from_iter(
                    "abcdefghij".split_terminator("").skip(1).zip(values.iter().copied()),
                ),
                bits,
            )
        };
        assert_eq!(named(&[1, 2, 4, 8], 9).as_deref(), Some("a | d"));
        assert_eq!(named(&[0, 1, 2, 4, 7], 6).as_deref(), Some("c | d"));
        assert_eq!(named(&[1, 2, 3, 4, 8], 12).as_deref(), Some("d | e"));
        assert_eq!(named(&[1, 2, 4, 8], 17), None);
        for last in 2..10 {
            assert_eq!(named(&Vec::from_iter(0..=last), last + 1), None, "0 to {last}");
        }
    }
}
