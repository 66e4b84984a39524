//! An expression of host code, in gdb's own syntax.

use super::{Expression, Node};
use warpdbg_report::{ExpressionError, Result};
use warpdbg_target::PlaceUse;

/// Rewrites an expression that reads memory, so that gdb reads it from the right space.
type Relocate<'a> = &'a dyn Fn(String, PlaceUse<'_>) -> Result<String>;

/// Leaves a place in the host's own memory.
fn on_host(place: String, _: PlaceUse<'_>) -> Result<String> {
    Ok(place)
}

impl Expression {
    /// Returns whether the expression has syntax that gdb lacks: a slice, or one of CUDA's casts.
    pub(crate) fn has_own_syntax(&self) -> bool {
        self.text.contains("..") || matches!(self.root, Node::BitCast(..))
    }

    /// Returns whether the expression starts with a cast.
    pub(crate) fn is_cast(&self) -> bool {
        let mut first = &self.root;
        while let Node::Binary(_, left, _) = first {
            first = left;
        }
        matches!(first, Node::Cast(..))
    }

    /// Writes the expression in gdb's syntax.
    pub(crate) fn for_gdb(&self) -> Result<String> {
        write_plain(&self.root)
    }

    /// Writes the expression in gdb's syntax, and passes each place that it reads to `relocate`.
    pub(crate) fn relocated(&self, relocate: Relocate<'_>) -> Result<String> {
        write(&self.root, Some(PlaceUse::Result), relocate)
    }

    /// Returns the names of the variables whose values the expression needs.
    pub fn names(&self) -> Vec<&str> {
        let (mut pending, mut names) = (vec![&self.root], Vec::new());
        while let Some(node) = pending.pop() {
            match node {
                Node::Name(name) => names.push(name.as_str()),
                Node::Unary("sizeof", _) => {}
                Node::Unary("&", place) if matches!(**place, Node::Name(_)) => {}
                Node::Unary(_, inner) | Node::Member(inner, _) | Node::Get(inner, _) => {
                    pending.push(inner)
                }
                Node::Cast(_, inner) | Node::BitCast(_, inner) => pending.push(inner),
                Node::Binary(_, left, right) | Node::Index(left, right) => {
                    pending.extend([&**left, right])
                }
                Node::Choice(parts) | Node::Slice(parts) => pending.extend(parts.iter()),
                Node::Window(parts) => pending.extend(parts.iter()),
                Node::Call(_, arguments) => pending.extend(arguments),
                Node::Method(object, _, arguments) => {
                    pending.extend(arguments.iter().chain([&**object]))
                }
                Node::Number(..) | Node::Register(_) | Node::SizeOfType(_) => {}
            }
        }
        names
    }

    /// Returns gdb's expressions for an array's first element and, for a slice, for its length.
    pub(crate) fn host_parts(&self) -> Result<(String, Option<String>)> {
        let Node::Slice(parts) = &self.root else {
            return Ok((format!("({})[0]", self.text), None));
        };
        let [base, start, end] = [0, 1, 2].map(|index| write_plain(&parts[index]));
        let start = start?;
        Ok((format!("{}[{start}]", base?), Some(format!("{} - {start}", end?))))
    }

    /// Returns what is sliced, if the expression is a slice.
    pub(crate) fn slice_base(&self) -> Option<Self> {
        self.slice_part(0)
    }

    /// Returns the text that an index follows, to name one of the expression's elements.
    pub(crate) fn indexed(&self) -> Option<String> {
        match self.slice_base() {
            Some(base) => Some(base.text),
            None if self.is_postfix() => Some(self.text.clone()),
            None => (!self.is_slice()).then(|| format!("({})", self.text)),
        }
    }

    /// Returns the first index, if the expression is a slice.
    pub(crate) fn slice_start(&self) -> Option<Self> {
        self.slice_part(1)
    }

    fn slice_part(&self, index: usize) -> Option<Self> {
        let Node::Slice(parts) = &self.root else { return None };
        let root = parts[index].clone();
        Some(Self { text: write_plain(&root).ok()?, format: None, root })
    }
}

fn type_name(name: &super::TypeName, more_stars: usize) -> String {
    let stars = "*".repeat(name.stars + more_stars);
    match String::from_iter(name.bounds.iter().map(|count| format!("[{count}]"))) {
        bounds if bounds.is_empty() => format!("{}{stars}", name.base),
        bounds => format!("{} ({stars}){bounds}", name.base),
    }
}

pub(super) fn write_plain(node: &Node) -> Result<String> {
    write(node, None, &on_host)
}

/// Writes a node in gdb's syntax. `used` is `None` where only the node's address is taken.
fn write(node: &Node, used: Option<PlaceUse<'_>>, relocate: Relocate<'_>) -> Result<String> {
    let inner = |node: &Node| write(node, Some(PlaceUse::Operand), relocate);
    let read = |place: String| match used {
        Some(used) => relocate(place, used),
        None => Ok(place),
    };
    let slice = |first: String, length: String| -> Result<String> {
        let is_read = used == Some(PlaceUse::Result);
        let first = if is_read { relocate(first, PlaceUse::Slice(&length))? } else { first };
        Ok(format!("({first}@{length})"))
    };
    let list = |nodes: &[Node]| -> Result<String> {
        let written: Result<Vec<_>> = nodes.iter().map(inner).collect();
        Ok(written?.join(", "))
    };
    Ok(match node {
        Node::Number(number, "int" | "bool") => number.to_string(),
        Node::Number(number, ty) => format!("(({ty}){number})"),
        Node::Name(name) => name.clone(),
        Node::Register(name) => format!("${name}"),
        Node::Unary("*", pointer) => read(format!("(*{})", inner(pointer)?))?,
        Node::Unary("&", place) => format!("(& {})", write(place, None, relocate)?),
        // gdb follows a pointer before `.` too.
        Node::Unary("->", pointer) => inner(pointer)?,
        Node::Unary(operator, operand) => format!("({operator} {})", inner(operand)?),
        Node::Binary("@", first, length) => slice(write(first, None, relocate)?, inner(length)?)?,
        Node::Binary(operator, left, right) => {
            format!("({} {operator} {})", inner(left)?, inner(right)?)
        }
        Node::Choice(parts) => {
            let branch = |node| write(node, used, relocate);
            format!("({} ? {} : {})", inner(&parts[0])?, branch(&parts[1])?, branch(&parts[2])?)
        }
        Node::Member(whole, name) => read(format!("{}.{name}", inner(whole)?))?,
        // gdb would read the whole slice to take one element of it.
        Node::Index(base, index) if let Node::Slice(parts) = &**base => {
            read(format!("{}[{} + {}]", inner(&parts[0])?, inner(&parts[1])?, inner(index)?))?
        }
        Node::Index(base, index) => read(format!("{}[{}]", inner(base)?, inner(index)?))?,
        Node::Slice(parts) => {
            let (start, end) = (inner(&parts[1])?, inner(&parts[2])?);
            slice(format!("{}[{start}]", inner(&parts[0])?), format!("({end} - {start})"))?
        }
        Node::Cast(name, operand) => format!("(({}){})", type_name(name, 0), inner(operand)?),
        Node::BitCast(name, operand) => {
            read(format!("(*({})&{})", type_name(name, 1), write(operand, None, relocate)?))?
        }
        Node::SizeOfType(name) => format!("sizeof({})", type_name(name, 0)),
        Node::Window(_) => return Err(ExpressionError::WindowOnHost.into()),
        Node::Call(function, arguments) => format!("{function}({})", list(arguments)?),
        Node::Method(object, name, arguments) => {
            format!("{}.{name}({})", inner(object)?, list(arguments)?)
        }
        Node::Get(object, index) => format!("std::get<{index}>({})", inner(object)?),
    })
}
