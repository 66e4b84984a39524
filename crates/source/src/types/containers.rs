//! Recognises the containers of libcu++ and libstdc++, and finds their contents.
//!
//! nvcc gives types no namespaces. So a class is recognised by its name together with the names of
//! its members, which are reserved for the libraries. A class that differs from every known layout
//! in any part that would be read is no container.

use super::{Kind, Member, Type};
use crate::names;
use std::sync::Arc;

/// The value of `std::dynamic_extent`.
const DYNAMIC_EXTENT: u64 = u64::MAX;
/// A limit above the members of any real `mdspan`, since damaged input can double them at each level.
const MAX_PARTS: usize = 256;

/// Where a standard container has its contents. Each member's offset counts from the container's
/// start, however deeply it is nested.
#[derive(Debug, Clone)]
pub enum Container {
    Array(Member),
    /// A `span` or an `mdspan`.
    View(View),
    Optional {
        is_engaged: Member,
        value: Member,
    },
    Variant {
        index: Member,
        alternatives: Vec<Member>,
    },
    /// The elements of a tuple, with their indices. nvcc leaves out those that hold no data.
    Tuple(Vec<(u64, Member)>),
    Complex {
        real: Member,
        imaginary: Member,
    },
    Atomic(Member),
}

/// An array that lies behind a pointer.
#[derive(Debug, Clone)]
pub struct View {
    pub data: Member,
    pub element: Arc<Type>,
    /// The length of each dimension. There is at least one.
    pub extents: Vec<Extent>,
    pub order: Order,
    /// The type in which lengths are given.
    pub index_type: Arc<Type>,
}

/// The length of one dimension of a [`View`].
#[derive(Debug, Clone)]
pub enum Extent {
    Fixed(u64),
    Stored(Member),
}

/// How the elements of a [`View`] lie in memory.
#[derive(Debug, Clone)]
pub enum Order {
    RowMajor,
    ColumnMajor,
    /// These members hold each dimension's stride, in elements.
    Strided(Vec<Member>),
}

impl Type {
    /// Returns the layout of the contents, if this is a standard container that is recognised.
    pub fn container(self: &Arc<Self>) -> Option<Container> {
        let arguments = || names::template_arguments(self.declared_name());
        let object = || Member::new("", self.clone(), 0);
        match Some(self).filter(|ty| !ty.members().is_empty())?.class_name() {
            "array" => array(&object(), &arguments()),
            "span" => span(&object(), &arguments()),
            "mdspan" => mdspan(&object(), &arguments()),
            "optional" => optional(&object()),
            "variant" => variant(&object()),
            "tuple" => tuple(&object()),
            "complex" => complex(&object()),
            "atomic" => atomic(&object(), &arguments()),
            _ => None,
        }
    }
}

impl Member {
    /// Returns the members of this member, with offsets from the same start as its own.
    fn parts(&self) -> impl DoubleEndedIterator<Item = Self> {
        let fixed = self.ty.members().iter().filter(|part| !part.is_virtual && part.bits.is_none());
        fixed.map(|part| Self { offset: self.offset.wrapping_add(part.offset), ..part.clone() })
    }

    /// Lists this member and what lies in it, in the order of declaration. It looks into those
    /// parts that `opens` accepts.
    fn walk(&self, opens: impl Fn(&Self) -> bool) -> Vec<Self> {
        let (mut all, mut pending) = (vec![self.clone()], Vec::from_iter(self.parts().rev()));
        while let Some(part) = pending.pop().filter(|_| all.len() < MAX_PARTS) {
            pending.extend(part.parts().rev().filter(|_| opens(&part)));
            all.push(part);
        }
        all
    }

    /// Finds a member with one of these names, which may be inherited or in an anonymous union.
    /// Releases of libcu++ differ in whether a name ends in `_`.
    fn field(&self, names: &[&str]) -> Option<Self> {
        let mut reachable =
            self.walk(|part| part.is_base || part.name.is_empty()).into_iter().skip(1);
        reachable.find(|part| !part.is_base && names.contains(&part.name.trim_end_matches('_')))
    }

    /// Follows members with these names for as long as there is one.
    fn innermost(&self, names: &[&str]) -> Option<Self> {
        std::iter::successors(self.field(names), |outer| outer.field(names)).last()
    }

    /// Returns the elements of an array, or else the member itself.
    fn elements(self) -> Vec<Self> {
        let Kind::Array { element, count } = &self.ty.kind else { return vec![self] };
        let at = |index: u64| self.offset.wrapping_add(index.wrapping_mul(element.size));
        let indices = (0..count.unwrap_or(0)).take(MAX_PARTS);
        indices.map(|index| Self::new(&self.name, element.clone(), at(index))).collect()
    }

    /// Returns every number and pointer in this member, in the order of declaration.
    fn scalars(&self) -> Vec<Self> {
        let leaves = self.walk(|_| true).into_iter();
        leaves
            .filter(|part| !matches!(part.ty.kind, Kind::Struct(_)))
            .flat_map(Self::elements)
            .collect()
    }

    fn is_integer(&self) -> bool {
        matches!(self.ty.kind, Kind::Integer { .. })
    }

    fn class_arguments(&self) -> Vec<&str> {
        names::template_arguments(self.ty.declared_name())
    }
}

/// Reads a template argument such as `4UL` or `(unsigned long)4`.
fn number(argument: &str) -> Option<u64> {
    argument.rsplit(')').next()?.trim_end_matches(['u', 'U', 'l', 'L']).parse().ok()
}

fn array(object: &Member, arguments: &[&str]) -> Option<Container> {
    let elements = object.field(&["__elems", "_M_elems"])?;
    // An array of no elements has padding in their place.
    let length = number(arguments.get(1)?)?;
    let is_whole = matches!(elements.ty.kind, Kind::Array { count, .. } if count == Some(length));
    is_whole.then_some(Container::Array(elements))
}

fn view(
    data: Member,
    extents: Vec<Extent>,
    order: Order,
    index_type: Arc<Type>,
) -> Option<Container> {
    let Kind::Pointer(pointer) = &data.ty.kind else { return None };
    let element = Some(pointer.target()).filter(|ty| ty.size > 0 && !extents.is_empty())?;
    Some(Container::View(View { data, element, extents, order, index_type }))
}

fn span(object: &Member, arguments: &[&str]) -> Option<Container> {
    let extent = match number(arguments.get(1)?)? {
        DYNAMIC_EXTENT => {
            let size = object.innermost(&["__size", "_M_extent", "_M_extent_value"]);
            Extent::Stored(size.filter(Member::is_integer)?)
        }
        length => Extent::Fixed(length),
    };
    view(
        object.field(&["__data", "_M_ptr"])?,
        vec![extent],
        Order::RowMajor,
        Type::integer(8, false),
    )
}

/// An `mdspan` holds a pointer, then its dynamic extents, and then any strides. Releases of libcu++
/// wrap these in different helpers.
fn mdspan(object: &Member, arguments: &[&str]) -> Option<Container> {
    let [_, extents_name, layout, accessor] = arguments else { return None };
    let parts = object.walk(|_| true);
    let is_helper =
        |part: &Member| part.name == "__members" || part.ty.class_name() == "__mdspan_ebco";
    if !parts.iter().any(is_helper) || names::last_word(accessor) != "default_accessor" {
        return None;
    }
    // nvcc may spell a template argument by a typedef, and leaves out extents that hold no data.
    let stored = parts.iter().find(|part| part.ty.class_name() == "extents");
    let lengths = match stored.map(Member::class_arguments).filter(|list| list.len() > 1) {
        Some(lengths) => lengths,
        None if names::last_word(extents_name) == "extents" => {
            names::template_arguments(extents_name)
        }
        None => return None,
    };
    let mut scalars = object.scalars().into_iter();
    let data = scalars.next()?;
    let mut integers = Some(scalars).filter(|rest| rest.clone().all(|part| part.is_integer()))?;
    let index_type =
        integers.clone().next().map(|stored| stored.ty).or_else(|| Type::builtin(lengths.first()?));
    let extent = |length: &&str| match number(length)? {
        DYNAMIC_EXTENT => integers.next().map(Extent::Stored),
        length => Some(Extent::Fixed(length)),
    };
    let extents: Vec<_> = lengths.iter().skip(1).map(extent).collect::<Option<_>>()?;
    let order = match (names::last_word(layout), integers.len()) {
        ("layout_right", 0) => Order::RowMajor,
        ("layout_left", 0) => Order::ColumnMajor,
        ("layout_stride", count) if count == extents.len() => Order::Strided(integers.collect()),
        _ => return None,
    };
    view(data, extents, order, index_type?)
}

fn optional(object: &Member) -> Option<Container> {
    let outer = object.field(&["_M_payload"]).unwrap_or(object.clone());
    let union = outer.field(&["__storage", "_M_payload"]).unwrap_or(outer.clone());
    let is_engaged = outer.field(&["__engaged", "_M_engaged"]);
    Some(Container::Optional {
        is_engaged: is_engaged.filter(|flag| matches!(flag.ty.kind, Kind::Bool))?,
        value: union.field(&["__val", "_M_value"])?,
    })
}

fn variant(object: &Member) -> Option<Container> {
    let outer = object.field(&["__impl"]).unwrap_or(object.clone());
    let first = Some(outer.field(&["__data", "_M_u"])?);
    let unions = std::iter::successors(first, |union| union.field(&["__tail", "_M_rest"]));
    let alternative = |head: Member| {
        // libstdc++ may keep a class with a destructor as bytes.
        head.field(&["__value", "_M_storage"])
            .filter(|value| value.ty.class_name() != "__aligned_membuf")
    };
    let heads = unions.map_while(|union| union.field(&["__head", "_M_first"]));
    let alternatives = heads.map(alternative).collect::<Option<_>>()?;
    let index = outer.field(&["__index", "_M_index"]).filter(Member::is_integer)?;
    Some(Container::Variant { index, alternatives })
}

fn tuple(object: &Member) -> Option<Container> {
    let bases = object.field(&["__base"]).unwrap_or(object.clone()).walk(|part| part.is_base);
    let is_leaf = |part: &&Member| {
        part.is_base && ["__tuple_leaf", "_Head_base"].contains(&part.ty.class_name())
    };
    let element = |leaf: &Member| {
        Some((number(leaf.class_arguments().first()?)?, leaf.field(&["__value", "_M_head_impl"])?))
    };
    let leaves = bases.iter().filter(is_leaf).filter(|leaf| !leaf.ty.is_empty_class());
    let mut elements: Vec<_> = leaves.map(element).collect::<Option<_>>()?;
    elements.sort_by_key(|(index, _)| *index);
    (!elements.is_empty() && bases.len() < MAX_PARTS).then_some(Container::Tuple(elements))
}

fn complex(object: &Member) -> Option<Container> {
    let [real, imaginary] = match object.field(&["_M_value", "__repr"]) {
        Some(pair) => pair.scalars().try_into().ok()?,
        None => [object.field(&["__re"])?, object.field(&["__im"])?],
    };
    Some(Container::Complex { real, imaginary })
}

fn atomic(object: &Member, arguments: &[&str]) -> Option<Container> {
    let mut value = object.innermost(&["__a", "__a_value", "_M_b", "_M_i", "_M_p", "_M_fp"])?;
    // libcu++ keeps a type of one or two bytes in the low bytes of a word.
    let wrappers = object.walk(|part| part.ty.name != value.ty.name);
    let is_widening = |part: &Member| {
        ["__atomic_small_storage", "__cxx_atomic_base_small_impl"].contains(&part.ty.class_name())
    };
    if wrappers.iter().any(is_widening) {
        let is_whole_number = |ty: &Arc<Type>| matches!(ty.kind, Kind::Integer { .. } | Kind::Bool);
        value.ty = Type::builtin(arguments.first()?).filter(is_whole_number)?;
    }
    Some(Container::Atomic(value))
}
