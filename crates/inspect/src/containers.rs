//! Reads standard containers as their contents. [`Container`] says where those are.

use crate::strided::Axis;
use crate::value::{Storage, Value};
use crate::{Frame, number};
use std::sync::Arc;
use warpdbg_dwarf::Doubt;
use warpdbg_report::NoValue;
use warpdbg_source::types::{Container, Extent, Kind, Member, Order, Type, View};

/// What a container holds, in the form in which it is shown.
pub(crate) enum Held {
    /// An array or a number that stands for the container.
    Whole(Value),
    /// An array that lies behind the container's pointer.
    Behind(Value),
    Parts(Vec<(Accessor, Value)>),
    /// An optional or a variant holds nothing, with this doubt.
    Nothing(Doubt),
}

/// How C++ names one part of a container.
#[derive(Clone, Copy)]
pub(crate) enum Accessor {
    Get(u64),
    Method(&'static str),
}

impl Accessor {
    pub fn label(self) -> String {
        match self {
            Self::Get(index) => format!("get<{index}>"),
            Self::Method(name) => name.to_owned(),
        }
    }

    pub fn applied_to(self, object: &str) -> String {
        match self {
            Self::Get(index) => format!("get<{index}>({object})"),
            Self::Method(name) => format!("{object}.{name}()"),
        }
    }
}

/// Returns the type that has the same bytes, with built-in arrays in place of standard arrays, and
/// values in place of atomics.
pub(crate) fn without_wrappers(ty: &Arc<Type>) -> Arc<Type> {
    match (&ty.kind, ty.container()) {
        (_, Some(Container::Array(inner) | Container::Atomic(inner)))
            if inner.ty.size == ty.size =>
        {
            without_wrappers(&inner.ty)
        }
        (Kind::Array { element, count }, _) => match without_wrappers(element) {
            same if Arc::ptr_eq(&same, element) => ty.clone(),
            plain if ty.is_open_array() => Type::open_array(plain, *count),
            plain => Type::array_of(plain, *count),
        },
        _ => ty.clone(),
    }
}

/// Returns the type of a view's elements as an array, with the lengths that its type gives.
pub(crate) fn array_type(view: &View) -> Arc<Type> {
    view.extents.iter().rfold(view.element.clone(), |row, extent| match extent {
        Extent::Fixed(length) => Type::array_of(row, Some(*length)),
        Extent::Stored(_) => Type::array_of(row, None),
    })
}

impl Frame<'_> {
    /// Returns what a container holds. Returns `None` for any other value, and for a container whose
    /// own fields are missing or make no sense, since its members then say more.
    pub(crate) fn held_by(&self, object: &Value) -> Option<Held> {
        let part = |accessor, member: &Member| (accessor, object.member(member));
        let chosen = |accessor, member: &Member, doubt| {
            Held::Parts(vec![(accessor, Value { doubt, ..object.member(member) })])
        };
        Some(match object.ty.container()? {
            Container::Array(inner) | Container::Atomic(inner) => {
                Held::Whole(object.member(&inner))
            }
            Container::View(view) => match self.elements_of(object, &view) {
                Value { storage: Storage::Missing(_), .. } => return None,
                elements => Held::Behind(elements),
            },
            Container::Optional { is_engaged, value } => {
                match self.selector(object, &is_engaged).ok()? {
                    (0, doubt) => Held::Nothing(doubt),
                    (1, doubt) => chosen(Accessor::Method("value"), &value, doubt),
                    _ => return None,
                }
            }
            Container::Variant { index, alternatives } => {
                let (index, doubt) = self.selector(object, &index).ok()?;
                chosen(Accessor::Get(index), alternatives.get(index as usize)?, doubt)
            }
            Container::Tuple(elements) => Held::Parts(
                elements
                    .iter()
                    .map(|(index, member)| part(Accessor::Get(*index), member))
                    .collect(),
            ),
            Container::Complex { real, imaginary } => Held::Parts(vec![
                part(Accessor::Method("real"), &real),
                part(Accessor::Method("imag"), &imaginary),
            ]),
        })
    }

    /// Reads the member that says which alternative an optional or a variant holds.
    pub(crate) fn selector(
        &self,
        object: &Value,
        member: &Member,
    ) -> Result<(u64, Doubt), NoValue> {
        let loaded = self.load(&object.member(member))?;
        Ok((number::bits_of(&loaded.bytes) as u64, loaded.doubt))
    }

    /// Returns the elements of a `span` or an `mdspan`, as an array.
    pub(crate) fn elements_of(&self, object: &Value, view: &View) -> Value {
        self.find_elements(object, view).unwrap_or_else(|why| Value::missing(array_type(view), why))
    }

    fn find_elements(&self, object: &Value, view: &View) -> Result<Value, NoValue> {
        let mut first = self.follow(&object.member(&view.data)).ok_or(NoValue::Unsupported)?;
        let mut count = |member: &Member| {
            let loaded = self.load(&object.member(member))?;
            first.doubt |= loaded.doubt;
            let integer = number::decode(&member.ty, &loaded.bytes).and_then(|n| n.as_integer());
            integer.and_then(|integer| u64::try_from(integer).ok()).ok_or(NoValue::Undefined)
        };
        let length = |extent: &Extent| match extent {
            Extent::Fixed(length) => Ok(*length),
            Extent::Stored(member) => count(member),
        };
        let lengths: Vec<u64> = view.extents.iter().map(length).collect::<Result<_, _>>()?;
        let product = |lengths: &[u64]| lengths.iter().fold(1_u64, |all, n| all.wrapping_mul(*n));
        let axis = |(index, &length): (usize, &u64)| {
            let stride = match &view.order {
                Order::RowMajor => product(&lengths[index + 1..]),
                Order::ColumnMajor => product(&lengths[..index]),
                Order::Strided(strides) => count(&strides[index])?,
            };
            Ok(Axis { length, stride: stride.wrapping_mul(view.element.size) })
        };
        let axes = lengths.iter().enumerate().map(axis).collect::<Result<_, NoValue>>()?;
        first.spread_over(axes).ok_or(NoValue::Undefined)
    }
}
