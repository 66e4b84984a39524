//! The types of the variables that a kernel's PTX names.

use crate::parts::Part;
use crate::{Frame, Region};
use std::sync::Arc;
use warpdbg_ptx::Layout;
use warpdbg_source::types::Type;
use warpdbg_source::{self as source, names};
use warpdbg_target::{Image, Source};

/// Finds the types of one kernel's global and shared variables.
pub struct Declarations {
    image: Arc<Image>,
    /// The kernel's file, for code without debug information.
    source: Option<Arc<Source>>,
}

/// What the source tells of a variable.
pub(crate) enum Shape {
    Scalar(Arc<Type>),
    /// An array, by the type that its first index gives.
    Rows(Arc<Type>),
    /// An array whose inner bounds are not known, by its innermost type.
    Elements(Arc<Type>),
}

impl Shape {
    /// Returns the type of such a variable of `size` bytes. `Elements` make a flat array.
    pub fn sized(self, size: Option<u64>) -> Arc<Type> {
        match self {
            Self::Scalar(ty) => ty,
            Self::Rows(ty) | Self::Elements(ty) => {
                Type::array_of(ty.clone(), size.map(|it| it / ty.size))
            }
        }
    }
}

impl Frame<'_> {
    pub fn declarations(&self) -> Option<Declarations> {
        let kernel = self.thread.kernel()?;
        let source = self.source_at(kernel.function.frames(0)[0].line.as_ref());
        Some(Declarations { image: kernel.image.clone(), source })
    }
}

impl Declarations {
    /// Returns what the source declares for a variable, whose `size` is 0 for `extern __shared__`.
    pub(crate) fn shape(&self, symbol: &str, size: u64) -> Option<Shape> {
        let fits = |ty: &Type| ty.size > 0 && size.is_multiple_of(ty.size);
        let (element, bounds) = source::variable_type(&self.source.as_ref()?.text, symbol, size)
            .filter(|(element, _)| fits(element))?;
        if bounds.as_ref().is_some_and(Vec::is_empty) && element.size == size {
            return Some(Shape::Scalar(element));
        }
        let nest = |inner, bound| Type::array_of(inner, Some(bound));
        let row = bounds.map(|bounds| bounds.into_iter().rfold(element.clone(), nest));
        Some(row.filter(|row| fits(row)).map_or(Shape::Elements(element), Shape::Rows))
    }

    /// Names `size` bytes at an offset in a variable that has `whole` bytes.
    pub(crate) fn part_at(&self, symbol: &str, whole: u64, offset: u64, size: u64) -> Option<Part> {
        let shaped = self.shape(symbol, whole).filter(|shape| !matches!(shape, Shape::Elements(_)));
        let ty = shaped.map(|shape| shape.sized(Some(whole)));
        Region::variable(names::variable_name(symbol), 0, Some(whole), ty).part(offset as i64, size)
    }

    /// Returns the variable that a kernel's PTX has at an address. Its type comes from the debug
    /// information, or else from the source, where an array of unknown shape is flat.
    pub fn variable(&self, layout: &Layout, symbol: &str, address: u64) -> Region {
        let size = layout.variable_size(symbol);
        let in_source = || Some(self.shape(symbol, size?)?.sized(size.filter(|&size| size > 0)));
        let ty = self.image.module.variable_type(layout, symbol, address).or_else(in_source);
        Region::variable(names::variable_name(symbol), address, size, ty)
    }
}
