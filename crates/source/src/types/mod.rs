//! C++ types, as far as reading a value needs them.

mod builtin;
mod classes;
mod containers;
pub mod spelling;

pub use classes::Subobject;
pub use containers::{Container, Extent, Order, View};
use std::sync::{Arc, Weak};
use warpdbg_cuda::Space;

/// A C++ type: its name as it is shown, its size in bytes, and how its bytes are read.
#[derive(Debug, Clone)]
pub struct Type {
    pub name: String,
    pub size: u64,
    pub kind: Kind,
    /// Whether the type is `const`, which a typedef's name does not show.
    pub is_const: bool,
}

/// What sort of type a [`Type`] is. Typedefs and qualifiers have the kind of what they name.
#[derive(Debug, Clone)]
pub enum Kind {
    Void,
    Bool,
    Integer {
        signed: bool,
    },
    Float(FloatFormat),
    Enum {
        signed: bool,
        values: Arc<[(String, i64)]>,
    },
    Pointer(Pointer),
    Reference(Pointer),
    /// An array. `count` is `None` if the length is unknown, as for `extern __shared__`.
    Array {
        element: Arc<Type>,
        count: Option<u64>,
    },
    Struct(Arc<[Member]>),
    Unsupported,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FloatFormat {
    Double,
    Single,
    Half,
    Bfloat16,
    Fp8E4m3,
    Fp8E5m2,
}

/// A data member or a base of a class.
#[derive(Debug, Clone)]
pub struct Member {
    /// The member's name, which is empty for an anonymous struct or union.
    pub name: String,
    pub ty: Arc<Type>,
    /// The offset in bytes. For a virtual base, it holds only in a complete object.
    pub offset: u64,
    pub bits: Option<BitField>,
    pub is_base: bool,
    /// The member is a virtual base.
    pub is_virtual: bool,
    /// The declaring class's name, which a typedef does not change. It may be empty.
    pub class: Arc<str>,
}

impl Member {
    /// Makes a data member that is no bit field.
    pub fn new(name: &str, ty: Arc<Type>, offset: u64) -> Self {
        let (name, class) = (name.to_owned(), Arc::default());
        Self { name, ty, offset, bits: None, is_base: false, is_virtual: false, class }
    }
}

/// The bits of a bit field, counted from the lowest bit of the byte at the member's offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BitField {
    pub shift: u32,
    pub width: u32,
}

#[derive(Debug, Clone)]
pub struct Pointer {
    pub space: Space,
    pub pointee: Pointee,
}

/// The type that a pointer leads to. It can be decoded late, since types can be cyclic.
#[derive(Debug, Clone)]
pub enum Pointee {
    Known(Arc<Type>),
    /// The type with this id in a table. It reads as `void` once the table is dropped.
    Pending(Weak<dyn TypeLookup>, usize),
}

/// A table of types, such as a module's debug information, that decodes each on demand.
pub trait TypeLookup: Send + Sync {
    fn type_at(self: Arc<Self>, id: usize) -> Arc<Type>;
}

impl Pointer {
    pub fn target(&self) -> Arc<Type> {
        match &self.pointee {
            Pointee::Known(ty) => ty.clone(),
            Pointee::Pending(table, id) => {
                table.upgrade().map_or_else(Type::void, |table| table.type_at(*id))
            }
        }
    }
}

impl Type {
    pub fn new(name: impl Into<String>, size: u64, kind: Kind) -> Arc<Self> {
        Arc::new(Self { name: name.into(), size, kind, is_const: false })
    }

    /// Returns this type as `const`, under the same name. The elements of an array are so too.
    pub fn as_const(&self) -> Arc<Self> {
        let kind = match &self.kind {
            Kind::Array { element, count } => {
                Kind::Array { element: element.as_const(), count: *count }
            }
            other => other.clone(),
        };
        Arc::new(Self { name: self.name.clone(), size: self.size, kind, is_const: true })
    }

    pub fn pointer_to(target: Arc<Self>, space: Space) -> Arc<Self> {
        let name = spelling::pointer(&target.name, '*');
        Self::new(name, 8, Kind::Pointer(Pointer { space, pointee: Pointee::Known(target) }))
    }

    pub fn array_of(element: Arc<Self>, count: Option<u64>) -> Arc<Self> {
        let name = spelling::array(&element.name, count);
        let size = element.size.saturating_mul(count.unwrap_or(0));
        Self::new(name, size, Kind::Array { element, count })
    }

    /// Makes an array of unknown length, in a space with room for `capacity` elements.
    pub fn open_array(element: Arc<Self>, capacity: Option<u64>) -> Arc<Self> {
        let name = spelling::array(&element.name, None);
        Arc::new(Self { name, ..Self::clone(&Self::array_of(element, capacity)) })
    }

    /// Returns whether this is an array of unknown length, whose `count` is only its capacity.
    pub fn is_open_array(&self) -> bool {
        matches!(&self.kind, Kind::Array { element, .. } if self.name == spelling::array(&element.name, None))
    }

    /// Spells a declaration of `name` with this type, such as `float (*name)[4]`.
    pub fn declaration(&self, name: &str) -> String {
        spelling::declaration(&self.name, name)
    }

    /// Returns whether the same bytes read alike as either type, as for copies in two units.
    pub fn has_layout_of(&self, other: &Self) -> bool {
        self.size == other.size
            && match (&self.kind, &other.kind) {
                (Kind::Struct(_), Kind::Struct(_)) => self.is_same_class(other),
                (Kind::Integer { signed: a }, Kind::Integer { signed: b }) => a == b,
                (Kind::Float(a), Kind::Float(b)) => a == b,
                (Kind::Enum { values: a, .. }, Kind::Enum { values: b, .. }) => a == b,
                (Kind::Array { element: a, .. }, Kind::Array { element: b, .. }) => {
                    a.has_layout_of(b)
                }
                (Kind::Pointer(a), Kind::Pointer(b)) | (Kind::Reference(a), Kind::Reference(b)) => {
                    a.target().name == b.target().name
                }
                (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
            }
    }

    /// Returns the innermost element of an array, and the length of each dimension. An unknown length
    /// counts as 0. Any other type is its own element, and has no dimensions.
    pub fn shape(self: &Arc<Self>) -> (Arc<Self>, Vec<u64>) {
        let (mut ty, mut lengths) = (self, Vec::new());
        while let Kind::Array { element, count } = &ty.kind {
            lengths.push(count.unwrap_or(0));
            ty = element;
        }
        (ty.clone(), lengths)
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.kind, Kind::Array { .. } | Kind::Struct(_))
    }
}
