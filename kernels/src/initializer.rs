//! Encodes a value in braces, such as `{4, zeros:32}`, as the struct or array that it initialises.

use crate::Argument;
use crate::arguments::{Checked, Encoded, encode_buffer, encode_value, scalar};
use crate::parameters::{NO_MEMBERS, Parameter};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use warpdbg_debugger::report::plural;
use warpdbg_debugger::target::KernelArgument;
use warpdbg_source::types::{BitField, Kind, Member, Type};

/// How deep braces may nest.
const MAX_NESTING: usize = 32;
/// The largest value that braces may give. It is put together in memory.
const MAX_BYTES: u64 = 1 << 30;

/// Splits the text between two braces at its own commas. Returns `None` if its braces do not pair.
pub(crate) fn split(text: &str) -> Option<Vec<&str>> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, character) in text.char_indices() {
        match character {
            '{' if depth == MAX_NESTING => return None,
            '{' => depth += 1,
            '}' => depth = depth.checked_sub(1)?,
            ',' if depth == 0 => {
                items.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    items.extend(Some(text[start..].trim()).filter(|last| !last.is_empty()));
    (depth == 0).then_some(items)
}

/// Encodes `value` as a `ty` into `file`. Each buffer inside it gets a file beside that one.
pub(crate) fn encode(
    name: &str,
    ty: &Arc<Type>,
    value: &Argument,
    file: PathBuf,
) -> Checked<Encoded> {
    if ty.size > MAX_BYTES {
        return Err("is too large to be given in braces".into());
    }
    let (bytes, pointers, warnings) = (vec![0; ty.size as usize], Vec::new(), Vec::new());
    let mut writer = Writer { root: name, file: &file, bytes, pointers, warnings };
    writer.write(name, ty, 0, value)?;
    let Writer { bytes, pointers, warnings, .. } = writer;
    let mut encoded = encode_value(&bytes, file)?;
    (encoded.contents.pointers, encoded.warnings) = (pointers, warnings);
    Ok(encoded)
}

/// Returns the members that braces give values to, in order. As in C++, a base comes first, and a
/// union takes only its first member. An empty base takes no value.
fn initialized_members(members: &[Member]) -> Vec<&Member> {
    let is_empty_base = |member: &Member| member.is_base && member.ty.members().is_empty();
    let mut members = Vec::from_iter(members.iter().filter(|member| !is_empty_base(member)));
    members.sort_by_key(|member| !member.is_base);
    let is_at_start = |member: &&Member| {
        member.offset == 0 && !member.is_base && member.bits.is_none_or(|bits| bits.shift == 0)
    };
    if members.iter().all(is_at_start) {
        members.truncate(1);
    }
    members
}

/// Puts together the bytes of one value. Padding, and the elements that a list leaves out, are zero.
struct Writer<'a> {
    /// The name of the whole value.
    root: &'a str,
    file: &'a Path,
    bytes: Vec<u8>,
    pointers: Vec<(usize, KernelArgument)>,
    warnings: Vec<String>,
}

impl Writer<'_> {
    /// Words a problem with the part `name`, to follow "the argument for `Row row` …".
    fn blame(&self, name: &str, problem: impl Into<String>) -> String {
        let problem = problem.into();
        if name == self.root { problem } else { format!("has a value for {name} that {problem}") }
    }

    fn bytes_at(&mut self, offset: u64, size: usize) -> Checked<&mut [u8]> {
        let rest = self.bytes.get_mut(offset as usize..);
        rest.and_then(|rest| rest.get_mut(..size)).ok_or(NO_MEMBERS.into())
    }

    /// Writes the part `name`, which has the type `ty` and starts at `offset`.
    fn write(&mut self, name: &str, ty: &Arc<Type>, offset: u64, value: &Argument) -> Checked<()> {
        match (&ty.kind, value) {
            (Kind::Unsupported | Kind::Void, _) => Err(self.blame(name, NO_MEMBERS)),
            (Kind::Struct(members), _) => self.write_struct(name, members, offset, value),
            (Kind::Array { element, count }, Argument::List(items)) => {
                let count = count.unwrap_or(0);
                if items.len() as u64 > count {
                    let problem = format!("has {} elements, and room for {count}", items.len());
                    return Err(self.blame(name, problem));
                }
                (0..).zip(items).try_for_each(|(index, item)| {
                    let start = offset.saturating_add(element.size.saturating_mul(index));
                    self.write(&format!("{name}[{index}]"), element, start, item)
                })
            }
            (Kind::Array { element, .. }, _) => {
                let contents = self.encode_elements(name, element, offset, value)?.contents;
                if contents.size > ty.size {
                    let problem = format!("has {} bytes, and room for {}", contents.size, ty.size);
                    return Err(self.blame(name, problem));
                }
                let bytes = contents.read().map_err(|error| format!("is lost: {error}"))?;
                self.bytes_at(offset, bytes.len()).map(|place| place.copy_from_slice(&bytes))
            }
            (Kind::Pointer(_), Argument::Scalar(text)) if text == "0" => Ok(()),
            (Kind::Pointer(pointer) | Kind::Reference(pointer), _) => {
                let buffer = self.encode_elements(name, &pointer.target(), offset, value)?;
                self.pointers.push((offset as usize, buffer));
                Ok(())
            }
            (_, Argument::Scalar(text)) => {
                let bytes = scalar(ty, text).map_err(|problem| self.blame(name, problem))?;
                self.bytes_at(offset, bytes.len()).map(|place| place.copy_from_slice(&bytes))
            }
            _ => Err(self.blame(name, "must be a number")),
        }
    }

    /// Encodes the elements of the array or the buffer `name` into a file of their own.
    fn encode_elements(
        &mut self,
        name: &str,
        element: &Arc<Type>,
        offset: u64,
        value: &Argument,
    ) -> Checked<KernelArgument> {
        let mut file = self.file.as_os_str().to_owned();
        file.push(format!("-{offset}"));
        let encoded = encode_buffer(&Parameter::member(name, element), element, value, file.into());
        let Encoded { contents, buffer, warnings } =
            encoded.map_err(|problem| self.blame(name, problem))?;
        self.warnings.extend(warnings);
        Ok(KernelArgument { name: name.to_owned(), contents, buffer, saves: Vec::new() })
    }

    /// Writes a struct, which needs a value for each member, or `{}` for all zeros.
    fn write_struct(
        &mut self,
        name: &str,
        members: &[Member],
        offset: u64,
        value: &Argument,
    ) -> Checked<()> {
        if members.iter().any(|member| member.is_virtual || member.name.contains("_vptr")) {
            return Err(self.blame(name, "is of a class with a vtable, which only code can make"));
        }
        let members = initialized_members(members);
        let items = match value {
            Argument::List(items) if items.is_empty() || items.len() == members.len() => items,
            _ => {
                let declare = |member: &&Member| match member.is_base {
                    true => member.ty.name.clone(),
                    false => member.ty.declaration(&member.name),
                };
                let count = plural(members.len() as u64, "value");
                let list = Vec::from_iter(members.iter().map(declare)).join(", ");
                return Err(self.blame(name, format!("must be {count} in braces: {{{list}}}")));
            }
        };
        for (member, item) in members.into_iter().zip(items) {
            let is_unnamed = member.is_base || member.name.is_empty();
            let name = if is_unnamed { name.to_owned() } else { format!("{name}.{}", member.name) };
            let start = offset.saturating_add(member.offset);
            match member.bits {
                Some(field) => self.write_bit_field(&name, &member.ty, start, field, item)?,
                None => self.write(&name, &member.ty, start, item)?,
            }
        }
        Ok(())
    }

    fn write_bit_field(
        &mut self,
        name: &str,
        ty: &Type,
        offset: u64,
        BitField { shift, width }: BitField,
        value: &Argument,
    ) -> Checked<()> {
        let is_signed =
            matches!(ty.kind, Kind::Integer { signed: true } | Kind::Enum { signed: true, .. });
        let text = if let Argument::Scalar(text) = value { text } else { "" };
        let number = text.parse().ok().or(text.parse::<bool>().ok().map(i128::from));
        let width = width.min(64);
        let count = 1_i128 << width;
        let range = if is_signed { -count / 2..count / 2 } else { 0..count };
        let Some(number) = number.filter(|number| range.contains(number)) else {
            let problem = format!("must be a number from {} to {}", range.start, range.end - 1);
            return Err(self.blame(name, problem));
        };
        for bit in (0..width).filter(|bit| number >> bit & 1 == 1) {
            let position = u64::from(shift) + u64::from(bit);
            self.bytes_at(offset.saturating_add(position / 8), 1)?[0] |= 1 << (position % 8);
        }
        Ok(())
    }
}
