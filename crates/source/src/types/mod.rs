//! C++ types, as far as reading a value needs them.

mod builtin;
mod classes;
pub mod spelling;

pub use classes::Subobject;
use std::sync::{Arc, Weak};
use warpdbg_cuda::Space;

#[derive(Debug, Clone)]
pub struct Type {
    pub name: String,
    pub size: u64,
    pub kind: Kind,
}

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
    /// `count` is `None` for an array of unknown length, such as `extern __shared__`.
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

#[derive(Debug, Clone)]
pub struct Member {
    /// Empty for an anonymous struct or union.
    pub name: String,
    pub ty: Arc<Type>,
    /// For a virtual base, this holds only in an object that is no base of a larger one.
    pub offset: u64,
    pub bits: Option<BitField>,
    pub is_base: bool,
    /// The member is a virtual base.
    pub is_virtual: bool,
    /// The name of the class that declares it, which a typedef does not change. It may be empty.
    pub class: Arc<str>,
}

impl Member {
    /// A data member that is no bit field.
    pub fn new(name: &str, ty: Arc<Type>, offset: u64) -> Self {
        let (name, class) = (name.to_owned(), Arc::default());
        Self { name, ty, offset, bits: None, is_base: false, is_virtual: false, class }
    }
}

/// Counted from the lowest bit of the byte at the member's offset.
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

/// Pointees are decoded late, since types can be cyclic.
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
        Arc::new(Self { name: name.into(), size, kind })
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

    /// An array whose length is not known, in a space with room for `capacity` elements.
    pub fn open_array(element: Arc<Self>, capacity: Option<u64>) -> Arc<Self> {
        let name = spelling::array(&element.name, None);
        Arc::new(Self { name, ..Self::clone(&Self::array_of(element, capacity)) })
    }

    /// Whether it is an array whose `count`, if it has one, is only how many elements can be read.
    pub fn is_open_array(&self) -> bool {
        matches!(&self.kind, Kind::Array { element, .. } if self.name == spelling::array(&element.name, None))
    }

    /// As in `float (*name)[4]`.
    pub fn declaration(&self, name: &str) -> String {
        spelling::declaration(&self.name, name)
    }

    /// Whether the same bytes read alike as either type. Each unit describes its types again.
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

    pub fn is_aggregate(&self) -> bool {
        matches!(self.kind, Kind::Array { .. } | Kind::Struct(_))
    }
}
