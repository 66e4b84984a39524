//! Binds the methods and operators of standard containers, by their layouts. No code is run, so
//! they work where the compiler has kept none.

use super::bind::{Binder, as_number, binary, element, whole_number};
use super::bound::{Bound, Term};
use super::{ExprResult, Node, bases};
use crate::containers::array_type;
use crate::value::Value;
use warpdbg_report::ExpressionError;
use warpdbg_source::types::{Container, Extent, Kind, Member, Type};

/// The name under which `object(…)` is bound.
pub(super) const CALL_OPERATOR: &str = "operator()";

fn constant(number: u64) -> Bound {
    Bound::fixed(Value::computed(Type::integer(8, false), number.into()))
}

fn apply(symbol: &'static str, left: Bound, right: Bound) -> ExprResult<Bound> {
    binary(symbol, as_number(left)?, as_number(right)?)
}

impl Bound {
    /// Returns the array or the value that a container stands for, and any other term as it is.
    pub fn contents(self) -> Self {
        match self.ty.container() {
            Some(Container::Array(inner) | Container::Atomic(inner)) => self.member(vec![inner]),
            Some(Container::View(view)) => {
                Self { ty: array_type(&view), term: Term::Elements(self.into(), view.into()) }
            }
            _ => self,
        }
    }

    /// Returns the value of an optional, for `*` and `->`. Returns `None` for any other term.
    pub fn optional_value(&self) -> Option<Self> {
        let Container::Optional { is_engaged, value } = self.ty.container()? else { return None };
        Some(self.clone().alternative(is_engaged, 1, value))
    }

    fn alternative(self, selector: Member, index: u64, member: Member) -> Self {
        let ty = if self.ty.is_const { member.ty.as_const() } else { member.ty.clone() };
        let members = [selector, member].into();
        Self::declared(&ty, Term::Alternative { object: self.into(), members, index })
    }

    /// Binds `get<index>(self)`.
    pub fn get(self, index: u64) -> ExprResult<Self> {
        let missing = ExpressionError::NoSuchElement { ty: self.ty.name.clone(), index };
        match self.ty.container() {
            Some(Container::Array(_)) => element(self, as_number(constant(index))?, true),
            Some(Container::Tuple(elements)) => {
                let (_, member) =
                    elements.into_iter().find(|(at, _)| *at == index).ok_or(missing)?;
                Ok(self.member(vec![member]))
            }
            Some(Container::Variant { index: selector, alternatives }) => {
                let member = alternatives.into_iter().nth(index as usize).ok_or(missing)?;
                Ok(self.alternative(selector, index, member))
            }
            _ => Err(missing),
        }
    }
}

impl Binder<'_> {
    /// Binds a method of a standard container. Returns `None` for any other class or method.
    pub(super) fn container_method(
        &self,
        object: &Bound,
        name: &str,
        arguments: &[Node],
    ) -> ExprResult<Option<Bound>> {
        let Some(container) = object.ty.container() else { return Ok(None) };
        let member = |member: &Member| Ok(object.clone().member(vec![member.clone()]));
        let extents = match &container {
            Container::View(view) => view.extents.clone(),
            Container::Array(Member { ty, .. }) if let Kind::Array { count, .. } = ty.kind => {
                vec![Extent::Fixed(count.unwrap_or(0))]
            }
            _ => Vec::new(),
        };
        let length = |extent: &Extent| match extent {
            Extent::Fixed(length) => Ok(constant(*length)),
            Extent::Stored(stored) => member(stored),
        };
        let index_type = match &container {
            Container::View(view) => view.index_type.clone(),
            _ => Type::integer(8, false),
        };
        let cast = |number: Bound, ty| bases::converted(as_number(number)?, ty);
        let size =
            || extents.iter().try_fold(constant(1), |all, one| apply("*", all, length(one)?));
        let at = |index: Bound| element(object.clone(), as_number(index)?, true);
        let bound = match (&container, name, arguments) {
            (Container::Array(_) | Container::View(_), "size", []) => {
                cast(size()?, Type::integer(index_type.size, false))
            }
            (Container::Array(_) | Container::View(_), "empty", []) => {
                apply("==", size()?, constant(0))
            }
            (_, "front", []) if extents.len() == 1 => at(constant(0)),
            (_, "back", []) if extents.len() == 1 => at(apply("-", size()?, constant(1))?),
            (_, "at", [index]) if extents.len() == 1 => at(self.bind(index)?),
            (Container::Array(elements), "data", []) => Ok(as_number(member(elements)?)?.value),
            (Container::View(view), "data" | "data_handle", []) => member(&view.data),
            (Container::View(_), "rank", []) => Ok(constant(extents.len() as u64)),
            (Container::View(_), "extent", [axis]) => {
                let axis =
                    whole_number(axis).and_then(|axis| extents.get(usize::try_from(axis).ok()?));
                cast(length(axis.ok_or(ExpressionError::BadAxis(extents.len()))?)?, index_type)
            }
            (Container::View(_), CALL_OPERATOR, _) if arguments.len() == extents.len() => {
                let index = |array, index| element(array, self.number(index)?, true);
                arguments.iter().try_fold(object.clone(), index)
            }
            (Container::Optional { is_engaged, .. }, "has_value", []) => member(is_engaged),
            (Container::Optional { .. }, "value", []) => return Ok(object.optional_value()),
            (Container::Variant { index, .. }, "index", []) => {
                apply("+", member(index)?, constant(0))
            }
            (Container::Complex { real: part, .. }, "real", [])
            | (Container::Complex { imaginary: part, .. }, "imag", [])
            | (Container::Atomic(part), "load", []) => member(part),
            _ => return Ok(None),
        };
        bound.map(Some)
    }
}
