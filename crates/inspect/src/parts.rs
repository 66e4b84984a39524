//! Names the member or element of a value that some bytes belong to.

use crate::reader::RAW_BYTE;
use std::sync::Arc;
use warpdbg_source::types::{Kind, Member, Type};

/// The name of some bytes of a value, and their type if they are a whole member or element.
pub(crate) type Part = (String, Option<Arc<Type>>);

/// Returns the member or element that starts at `offset` and that `size` bytes cover. Other bytes
/// are named by their offset. Returns `None` outside the value.
pub(crate) fn part_at(name: String, ty: &Arc<Type>, offset: u64, size: u64) -> Option<Part> {
    let (mut name, mut ty, mut at) = (name, ty.clone(), offset);
    loop {
        (name, ty, at) = match &ty.kind {
            _ if at >= ty.size => return None,
            Kind::Array { element, .. } if element.name != RAW_BYTE => {
                let index = at.checked_div(element.size)?;
                (format!("{name}[{index}]"), element.clone(), at % element.size)
            }
            Kind::Struct(members) => {
                let holds =
                    |it: &&Member| at.checked_sub(it.offset).is_some_and(|at| at < it.ty.size);
                let member = members.iter().find(holds)?;
                if member.bits.is_some() {
                    break;
                }
                let is_unnamed = member.is_base || member.name.is_empty();
                let name = if is_unnamed { name } else { format!("{name}.{}", member.name) };
                (name, member.ty.clone(), at - member.offset)
            }
            _ if !ty.is_aggregate() && at == 0 && size >= ty.size => return Some((name, Some(ty))),
            _ => break,
        };
    }
    Some((format!("{name}.<byte {at}>"), None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_named_by_the_declared_type() {
        let members =
            [Member::new("sum", Type::double(), 0), Member::new("ready", Type::float(), 8)];
        let slot = Type::new("Slot", 16, Kind::Struct(members.into()));
        let slots = Type::array_of(Type::array_of(slot, Some(3)), Some(2));
        let part = |offset, size| {
            part_at("slots".into(), &slots, offset, size)
                .map(|(name, ty)| (name, ty.map(|ty| ty.name.clone())))
        };
        assert_eq!(part(4 * 16 + 8, 4), Some(("slots[1][1].ready".into(), Some("float".into()))));
        assert_eq!(part(16 + 4, 4), Some(("slots[0][1].sum.<byte 4>".into(), None)));
        assert_eq!(part(12, 4), None);
        assert_eq!(part(6 * 16, 4), None);
    }
}
