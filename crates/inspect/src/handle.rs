//! The tree of variables that the screen and the editor both show.

use crate::path::Step;
use crate::{Inspector, OrLog, ValuePath, Viewpoint};
use std::collections::HashMap;
use std::ops::Range;
use warpdbg_cuda::Space;
use warpdbg_report::{Lanes, Result, Scalar, Variable};
use warpdbg_target::Focus;

/// A value of the GPU or the host, which a front end can open, page through, set and follow across
/// the warp. It is good until the program moves.
#[derive(Debug, Clone)]
pub struct ValueHandle {
    variable: Variable,
    /// Where the value was read, and how to read it again. A detached handle has neither.
    origin: Option<(Viewpoint, ValuePath)>,
}

/// Where a pointer leads, or an array lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryAddress {
    Host(u64),
    Gpu(Space, u64),
}

impl ValueHandle {
    /// Wraps a value that was read at this viewpoint.
    pub fn new(variable: Variable, at: Viewpoint) -> Self {
        Self { origin: Some((at, ValuePath::of(&variable))), variable }
    }

    /// Wraps a value that cannot be read again. Its children are those that it came with.
    pub fn detached(variable: Variable) -> Self {
        Self { variable, origin: None }
    }

    /// Wraps the variables of a frame, innermost first. One that another hides is detached, and
    /// named `x (outer 1)`, so that no two share a name.
    pub fn all_in_frame(variables: Vec<Variable>, at: Viewpoint) -> Vec<Self> {
        let mut seen = HashMap::<String, usize>::new();
        let handle = |mut variable: Variable| {
            let depth = *seen.entry(variable.name.clone()).and_modify(|n| *n += 1).or_default();
            if depth == 0 {
                return Self::new(variable, at);
            }
            variable.name += &format!(" (outer {depth})");
            Self::detached(variable)
        };
        variables.into_iter().map(handle).collect()
    }

    pub fn variable(&self) -> &Variable {
        &self.variable
    }

    /// Returns where the value was read, unless the handle is detached.
    pub fn viewpoint(&self) -> Option<Viewpoint> {
        Some(self.origin.as_ref()?.0)
    }

    /// Returns the way to read the value again, unless the handle is detached.
    pub fn path(&self) -> Option<&ValuePath> {
        Some(&self.origin.as_ref()?.1)
    }

    fn is_on_gpu(&self) -> bool {
        self.viewpoint().is_some_and(|at| at.focus.gpu().is_some())
    }

    /// Returns whether the value is a pointer that can be followed.
    pub fn is_pointer(&self) -> bool {
        let contents = self.variable.reading.contents().filter(|_| self.origin.is_some());
        contents.is_some_and(|contents| match self.is_on_gpu() {
            true => contents.points_to_data,
            false => matches!(contents.value, Some(Scalar::Address(1..))),
        })
    }

    /// Returns the number of elements that [`Self::children`] can give, if the value is an array.
    pub fn length(&self) -> Option<u64> {
        let listed = self.variable.reading.children().len() as u64;
        self.variable.reading.length().map(|length| if self.is_on_gpu() { length } else { listed })
    }

    /// Returns the index of the first element. That of a slice is its index in the whole array.
    pub fn first_index(&self) -> i64 {
        self.variable.reading.contents().map_or(0, |contents| contents.first_index)
    }

    pub fn has_children(&self) -> bool {
        let is_aggregate = self.variable.reading.contents().is_some_and(|all| {
            all.value.is_none() && (all.display.is_none() || !all.children.is_empty())
        });
        self.length().map_or(is_aggregate || self.is_pointer(), |length| length > 0)
    }

    /// Returns the members or elements that came with the value. Two members of one name are
    /// detached, since that name is no way to either.
    pub fn listed_children(&self) -> Vec<Self> {
        let (children, mut counts) = (self.variable.reading.children(), HashMap::new());
        children.iter().for_each(|child| *counts.entry(&child.name).or_insert(0) += 1);
        let handle = |(position, child): (u64, &Variable)| {
            let parent = self.origin.as_ref().filter(|_| counts[&child.name] == 1);
            let origin = parent.map(|(at, path)| (*at, path.child(position, child)));
            Self { variable: child.clone(), origin }
        };
        (0..).zip(children).map(handle).collect()
    }

    /// Returns what a pointer opens to: the members of a struct, or else its one target.
    ///
    /// `read` supplies the value at a path. It may ask an [`Inspector`], or, on a thread that must
    /// not wait, look among values that have been read before.
    pub fn pointer_children<E>(&self, read: impl ReadPath<E>) -> Result<Vec<Self>, E> {
        let Some(target) = self.follow(Step::Deref, read)? else { return Ok(Vec::new()) };
        let reading = &target.variable.reading;
        let is_struct = reading.length().is_none() && !reading.children().is_empty();
        Ok(if is_struct { target.listed_children() } else { vec![target] })
    }

    /// Returns some elements of an array as one value, unless the handle is detached.
    pub fn page<E>(&self, page: Range<u64>, read: impl ReadPath<E>) -> Result<Option<Self>, E> {
        self.follow(Step::Slice { start: page.start, end: page.end }, read)
    }

    /// Reads the value that lies one step further on, and names it.
    fn follow<E>(&self, step: Step, read: impl ReadPath<E>) -> Result<Option<Self>, E> {
        let Some((at, parent)) = &self.origin else { return Ok(None) };
        let path = parent.clone().then(step.clone());
        let mut variable = read(*at, &path)?;
        let index = |position| self.first_index().wrapping_add_unsigned(position);
        variable.name = match step {
            Step::Deref if parent.is_postfix() => format!("*{}", self.variable.name),
            Step::Deref => path.to_string(),
            Step::Element(position) => format!("[{}]", index(position)),
            Step::Slice { start, end } => {
                variable.reading.number_from(&[index(start)]);
                format!("[{}..{}]", index(start), index(end))
            }
        };
        Ok(Some(Self { variable, origin: Some((*at, path)) }))
    }

    /// Reads the value's elements, its members, or what it points to, as they are now. `page`
    /// counts elements; members come all at once.
    pub fn children(&self, inspector: &Inspector<'_>, page: Range<u64>) -> Result<Vec<Self>> {
        let read = |at, path: &ValuePath| inspector.value_at(at, path);
        match self.length().map(|length| page.start.min(length)..page.end.min(length)) {
            Some(page) if page.is_empty() => Ok(Vec::new()),
            _ if self.is_pointer() => self.pointer_children(read),
            Some(page) if self.is_on_gpu() => {
                let slice = self.page(page.clone(), read)?;
                let mut elements = slice.map(|slice| slice.listed_children()).unwrap_or_default();
                // A slice in which nothing has a value comes without elements.
                for position in page.skip(elements.len()) {
                    elements.extend(self.follow(Step::Element(position), read)?);
                }
                Ok(elements)
            }
            page => {
                // The value may have been set since, or cut short as part of a larger one.
                let again = self.origin.as_ref().and_then(|(at, path)| {
                    Some(Self::new(read(*at, path).or_log("old children are listed")?, *at))
                });
                let all = again.as_ref().unwrap_or(self).listed_children().into_iter();
                let page = page.unwrap_or(0..u64::MAX);
                Ok(all.take(page.end as usize).skip(page.start as usize).collect())
            }
        }
    }

    /// Returns the address that a pointer leads to, or at which an array lies.
    pub fn address(&self, inspector: &Inspector<'_>) -> Option<MemoryAddress> {
        let ((at, path), reading) = (self.origin.as_ref()?, &self.variable.reading);
        match (at.focus, reading.value(), reading.length()) {
            (Focus::Host(_), Some(Scalar::Address(to @ 1..)), _) => Some(MemoryAddress::Host(*to)),
            (Focus::Gpu(_), Some(Scalar::Address(_)), _) | (Focus::Gpu(_), _, Some(_)) => {
                let (space, address) = inspector.memory_behind(*at, &path.expression().ok()?)?;
                Some(MemoryAddress::Gpu(space, address))
            }
            _ => None,
        }
    }

    /// Reads the value in each lane of its own warp, wherever the focus is, if a path names it.
    pub fn lanes(&self, inspector: &Inspector<'_>) -> Option<Result<Lanes>> {
        let (at, path) = self.origin.as_ref()?;
        Some(inspector.lanes(*at, &path.expression().ok()?))
    }
}

/// A function that supplies the value at a path, or fails with `E`.
pub trait ReadPath<E>: FnOnce(Viewpoint, &ValuePath) -> Result<Variable, E> {}
impl<E, F: FnOnce(Viewpoint, &ValuePath) -> Result<Variable, E>> ReadPath<E> for F {}

impl Inspector<'_> {
    pub fn value_at(&self, at: Viewpoint, path: &ValuePath) -> Result<Variable> {
        self.evaluate_text(at, &path.to_string())
    }
}
