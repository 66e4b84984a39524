//! Decodes type entries, each once.

use crate::info::{Entry, EntryId, Info, RawLocation};
use crate::types::{
    BitField, FloatFormat, Kind, Member, Pointee, Pointer, Type, TypeLookup, spelling,
};
use crate::{Space, location, names};
use gimli::constants as dw;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The deepest nesting by value that is decoded. This also ends a cycle in damaged input.
const MAX_NESTING: u32 = 100;
/// The prefix of the members as which nvcc writes base classes.
const BASE_PREFIX: &str = "__b_";
const VIRTUAL_BASE_PREFIX: &str = "__v_";
/// The prefix of nvcc's name for a class as a base, which lacks virtual bases and tail padding.
const SUBOBJECT_PREFIX: &str = "__SO__";

/// The types of one file's debug information.
pub(crate) struct TypeTable {
    pub info: Info,
    decoded: Mutex<HashMap<EntryId, Arc<Type>>>,
}

impl TypeLookup for TypeTable {
    fn type_at(self: Arc<Self>, id: usize) -> Arc<Type> {
        self.get(Some(EntryId(id)))
    }
}

impl TypeTable {
    pub fn new(info: Info) -> Arc<Self> {
        Arc::new(Self { info, decoded: Mutex::default() })
    }

    /// Returns the type that an entry describes, or `void` for no entry.
    pub fn get(self: &Arc<Self>, id: Option<EntryId>) -> Arc<Type> {
        self.nested(id, &[])
    }

    /// Returns whether a type is `const` or a reference, so that a variable of it never changes.
    pub fn is_const(&self, id: Option<EntryId>) -> bool {
        let entry = |id: Option<EntryId>| self.info.entry(id?);
        let mut chain =
            std::iter::successors(entry(id), |outer| entry(outer.ty)).take(MAX_NESTING as usize);
        let transparent = [dw::DW_TAG_typedef, dw::DW_TAG_volatile_type, dw::DW_TAG_restrict_type];
        let fixed =
            [dw::DW_TAG_const_type, dw::DW_TAG_reference_type, dw::DW_TAG_rvalue_reference_type];
        let outermost = chain.find(|found| !transparent.iter().any(|&tag| found.is(tag)));
        outermost.is_some_and(|entry| fixed.iter().any(|&tag| entry.is(tag)))
    }

    fn decoded(&self) -> MutexGuard<'_, HashMap<EntryId, Arc<Type>>> {
        self.decoded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Decodes a type that the types in `outer` hold by value.
    fn nested(self: &Arc<Self>, id: Option<EntryId>, outer: &[EntryId]) -> Arc<Type> {
        let Some(id) = id else { return Type::void() };
        if let Some(known) = self.decoded().get(&id) {
            return known.clone();
        }
        // Unrolling a type that holds itself twice would double its members at each level.
        let is_sound = outer.len() < MAX_NESTING as usize && !outer.contains(&id);
        let entry = self.info.tree(id).filter(|_| is_sound);
        let ty = entry.and_then(|entry| self.decode(&entry, &[outer, &[id]].concat()));
        let ty = ty.unwrap_or_else(|| {
            tracing::debug!(?id, is_sound, "unknown: the type is damaged or nests too deeply");
            Type::new("?", 0, Kind::Unsupported)
        });
        self.decoded().insert(id, ty.clone());
        ty
    }

    fn decode(self: &Arc<Self>, entry: &Entry, outer: &[EntryId]) -> Option<Arc<Type>> {
        let name = self.name(entry, 0);
        let size = entry.number(dw::DW_AT_byte_size).unwrap_or(0);
        Some(match entry.tag? {
            dw::DW_TAG_base_type => {
                let kind = base_kind(entry, &name, size);
                Type::new(name, size, kind)
            }
            dw::DW_TAG_unspecified_type => Type::new(name, 0, Kind::Void),
            dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type => {
                let inner = self.nested(entry.ty, outer);
                let unnamed_array =
                    entry.name.is_none() && matches!(inner.kind, Kind::Array { .. });
                let is_const = inner.is_const || entry.is(dw::DW_TAG_const_type);
                let ty = if unnamed_array {
                    inner
                } else {
                    Type::new(name, inner.size, inner.kind.clone())
                };
                if is_const { ty.as_const() } else { ty }
            }
            dw::DW_TAG_pointer_type => Type::new(name, 8, Kind::Pointer(self.pointer(entry))),
            dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                Type::new(name, 8, Kind::Reference(self.pointer(entry)))
            }
            dw::DW_TAG_array_type => {
                lengths(entry).rev().fold(self.nested(entry.ty, outer), Type::array_of)
            }
            dw::DW_TAG_enumeration_type => Type::new(name, size, self.enumeration(entry, outer)),
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                let kind = match FloatFormat::named(&name) {
                    Some((format, expected)) if expected == size => Kind::Float(format),
                    _ if entry.number(dw::DW_AT_declaration).is_some() => Kind::Unsupported,
                    _ => {
                        let class = Arc::from(&*name);
                        let members =
                            entry.children.iter().filter_map(|c| self.member(c, &class, outer));
                        let packed = packed_floats(&name, size);
                        Kind::Struct(
                            packed
                                .iter()
                                .flat_map(|ty| ty.members())
                                .cloned()
                                .chain(members)
                                .collect(),
                        )
                    }
                };
                Type::new(name, size, kind)
            }
            _ => Type::new(name, size, Kind::Unsupported),
        })
    }

    fn name(&self, entry: &Entry, depth: u32) -> String {
        let inner = || match entry.ty {
            None => "void".to_owned(),
            Some(id) => match self.info.entry(id).filter(|_| depth < MAX_NESTING) {
                // An array's bounds are its children.
                Some(inner) if inner.is(dw::DW_TAG_array_type) => {
                    self.name(&self.info.tree(id).unwrap_or(inner), depth + 1)
                }
                Some(inner) => self.name(&inner, depth + 1),
                None => "?".to_owned(),
            },
        };
        match (entry.tag, &entry.name) {
            (Some(dw::DW_TAG_pointer_type), _) => spelling::pointer(&inner(), '*'),
            (_, Some(name)) => match name.strip_prefix(SUBOBJECT_PREFIX) {
                Some(mangled) => names::type_name(mangled),
                None => names::short_name(name),
            },
            (Some(dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type), _) => {
                spelling::pointer(&inner(), '&')
            }
            (Some(dw::DW_TAG_const_type), _) => spelling::qualified(&inner(), "const"),
            (Some(dw::DW_TAG_volatile_type), _) => spelling::qualified(&inner(), "volatile"),
            (Some(dw::DW_TAG_restrict_type), _) => inner(),
            (Some(dw::DW_TAG_array_type), _) => {
                lengths(entry).rev().fold(inner(), |row, count| spelling::array(&row, count))
            }
            (Some(dw::DW_TAG_subroutine_type), _) => {
                spelling::suffixed(&inner(), spelling::PARAMETERS)
            }
            _ => "(anonymous)".to_owned(),
        }
    }

    fn pointer(self: &Arc<Self>, entry: &Entry) -> Pointer {
        let space = entry.number(dw::DW_AT_address_class).and_then(location::address_space);
        let pointee = match entry.ty {
            Some(id) => Pointee::Pending(Arc::<Self>::downgrade(self), id.0),
            None => Pointee::Known(Type::void()),
        };
        Pointer { space: space.unwrap_or(Space::Generic), pointee }
    }

    fn enumeration(self: &Arc<Self>, entry: &Entry, outer: &[EntryId]) -> Kind {
        let value = |child: &Entry| {
            let name = names::short_name(child.name.as_ref()?).rsplit("::").next()?.to_owned();
            Some((name, child.number(dw::DW_AT_const_value)? as i64))
        };
        let values: Arc<[_]> = entry.children.iter().filter_map(value).collect();
        let signed = match self.nested(entry.ty, outer).kind {
            Kind::Integer { signed } => signed,
            _ => values.iter().any(|(_, value)| *value < 0),
        };
        Kind::Enum { signed, values }
    }

    fn member(
        self: &Arc<Self>,
        entry: &Entry,
        class: &Arc<str>,
        outer: &[EntryId],
    ) -> Option<Member> {
        let inherited = entry.is(dw::DW_TAG_inheritance);
        let is_static = entry.number(dw::DW_AT_declaration).is_some();
        if is_static || !(inherited || entry.is(dw::DW_TAG_member)) {
            return None;
        }
        let mut ty = self.nested(entry.ty, outer);
        let mut offset = entry.number(dw::DW_AT_data_member_location).unwrap_or(0);
        if let Some(RawLocation::Expression(expression)) = &entry.location {
            match location::member_offset(expression) {
                Some(fixed) => offset = fixed,
                // A virtual base lies at an offset that only the vtable knows.
                None => ty = Type::new(&ty.name, ty.size, Kind::Unsupported),
            }
        }
        let mut bits = None;
        if let Some(width) = entry.number(dw::DW_AT_bit_size) {
            let first = first_bit(entry, offset, &ty, width).filter(|_| width <= 64)?;
            offset = first / 8;
            bits = Some(BitField { shift: (first % 8) as u32, width: width as u32 });
        }
        // A lambda's `this` is its one capture without a name.
        let unnamed = if names::is_closure(class) { "this" } else { "" };
        let name = entry.name.as_deref().unwrap_or(unnamed).to_owned();
        let is_virtual = name.starts_with(VIRTUAL_BASE_PREFIX)
            || entry.number(dw::DW_AT_virtuality).is_some_and(|virtuality| virtuality != 0);
        let is_base = inherited || is_virtual || name.starts_with(BASE_PREFIX);
        let name = if is_base { ty.name.clone() } else { name };
        Some(Member { name, ty, offset, bits, is_base, is_virtual, class: class.clone() })
    }
}

/// Returns a vector of the floats in a type such as `__nv_fp8x4_e4m3`, which has only an integer.
fn packed_floats(name: &str, size: u64) -> Option<Arc<Type>> {
    let format = name.strip_prefix(&format!("__nv_fp8x{size}_"))?;
    Some(Type::vector(name, &Type::builtin(&format!("__nv_fp8_{format}"))?, size as usize))
}

/// Returns a bit field's lowest bit, from the start of its struct. DWARF 2 counts from the top.
fn first_bit(entry: &Entry, offset: u64, ty: &Type, width: u64) -> Option<u64> {
    let Some(from_top) = entry.number(dw::DW_AT_bit_offset) else {
        return entry.number(dw::DW_AT_data_bit_offset);
    };
    let unit = entry.number(dw::DW_AT_byte_size).unwrap_or(ty.size);
    let top = offset.checked_add(unit)?.checked_mul(8)?;
    top.wrapping_sub(from_top).checked_sub(width)
}

/// Returns an array's bounds, the outermost first.
fn lengths(array: &Entry) -> impl DoubleEndedIterator<Item = Option<u64>> {
    array.children.iter().filter(|child| child.is(dw::DW_TAG_subrange_type)).map(|bound| {
        let from_last = || bound.number(dw::DW_AT_upper_bound)?.checked_add(1);
        bound.number(dw::DW_AT_count).or_else(from_last).filter(|&count| count > 0)
    })
}

fn base_kind(entry: &Entry, name: &str, size: u64) -> Kind {
    let encoding = gimli::DwAte(entry.number(dw::DW_AT_encoding).unwrap_or(0) as u8);
    match (encoding, size) {
        (dw::DW_ATE_boolean, 1..=8) => Kind::Bool,
        (dw::DW_ATE_signed | dw::DW_ATE_signed_char, 1..=16) => Kind::Integer { signed: true },
        (dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF, 1..=16) => {
            Kind::Integer { signed: false }
        }
        (dw::DW_ATE_float, 8) => Kind::Float(FloatFormat::Double),
        (dw::DW_ATE_float, 4) => Kind::Float(FloatFormat::Single),
        (dw::DW_ATE_float, 2) => match FloatFormat::named(name) {
            Some((format, 2)) => Kind::Float(format),
            _ => Kind::Unsupported,
        },
        _ => Kind::Unsupported,
    }
}
