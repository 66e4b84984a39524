//! Finds a virtual base, whose place depends on the class of the complete object.
//!
//! nvcc gives only the place that it has if nothing derives further, and does not say which slot of
//! the virtual table holds the true one. So the table is identified by its symbol. That names the
//! complete class, whose layout is in the debug information. This fails for an object that was made
//! on the host or in another module, and while a base's constructor or destructor runs.

use crate::Frame;
use crate::value::Value;
use std::collections::BTreeSet;
use std::sync::Arc;
use tracing::debug;
use warpdbg_cuda::Space;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_report::NoValue;
use warpdbg_source::types::{Member, Subobject, Type};

/// How far before a table pointer's target the Itanium ABI keeps the offset to the complete object.
const OFFSET_TO_TOP: u64 = 16;

impl Frame<'_> {
    /// Returns a member or a direct base of an object.
    pub(crate) fn member_of(&self, object: &Value, member: &Member) -> Value {
        // A virtual base at offset 0 holds only the table pointer, which is there in any case.
        if member.is_virtual && member.offset != 0 && object.may_be_base {
            return self.related_object(object, &member.ty);
        }
        object.member(member)
    }

    /// Returns the object of `class` within the complete object that `object` is a part of.
    pub(crate) fn related_object(&self, object: &Value, class: &Arc<Type>) -> Value {
        let found = self.find_related(object, class).unwrap_or_else(|why| {
            debug!(class = class.name, %why, "a virtual base cannot be found");
            Value::missing(class.clone(), why)
        });
        Value { may_be_base: true, ..found }
    }

    /// Fails unless an object with virtual functions is exactly of its type, and not a base of another.
    pub(crate) fn require_complete(&self, object: &Value) -> Result<(), NoValue> {
        if !object.may_be_base {
            return Ok(());
        }
        let table = little_endian(&self.load(&object.part(Type::integer(8, false), 0))?.bytes);
        let classes = self.code().map(|code| code.image.module.classes_with_table(table));
        let is_complete =
            classes.is_some_and(|all| all.iter().any(|found| found.is_same_class(&object.ty)));
        if is_complete { Ok(()) } else { Err(NoValue::MayBeOverridden) }
    }

    fn find_related(&self, object: &Value, class: &Arc<Type>) -> Result<Value, NoValue> {
        let pointer = self.load(&object.part(Type::integer(8, false), 0))?;
        let table = little_endian(&pointer.bytes);
        let module = &self.code().ok_or(NoValue::UnknownClass)?.image.module;
        let mut distances = BTreeSet::new();
        for complete in module.classes_with_table(table) {
            let all = complete.subobjects();
            let offsets_of = |wanted: &Type| {
                let matching = all.iter().filter(|part| part.ty.is_same_class(wanted));
                Vec::from_iter(matching.map(Subobject::offset))
            };
            let mut starts = offsets_of(&object.ty);
            if starts.len() > 1 {
                let slot =
                    self.thread.memory(Space::Global, table.wrapping_sub(OFFSET_TO_TOP), 8)?;
                starts.retain(|start| start.wrapping_neg() == little_endian(&slot));
            }
            for start in starts {
                distances.extend(offsets_of(class).iter().map(|end| end.wrapping_sub(start)));
            }
        }
        let [distance] = Vec::from_iter(distances)[..] else { return Err(NoValue::UnknownClass) };
        Ok(Value { doubt: pointer.doubt, ..object.part(class.clone(), distance) })
    }
}
