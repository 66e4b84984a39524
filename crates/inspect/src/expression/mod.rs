//! C expressions. We evaluate them ourselves, so that a value's state carries through.
//!
//! Text is parsed once, bound once for each place in the code, and evaluated once for each thread.

mod arithmetic;
mod bases;
mod bind;
mod bindings;
mod bound;
mod calls;
mod containers;
mod conversions;
mod evaluate;
mod filter;
mod filter_places;
mod format;
mod functions;
mod hiding;
mod host;
mod host_vectors;
mod inputs;
mod members;
mod names;
mod operators;
mod overloads;
mod parse;
mod slices;
mod tokens;
mod warp_test;

use crate::Frame;
use crate::arrays::unusable;
use crate::containers::without_wrappers;
use crate::reader::ReadLimits;
use crate::survey::MaybeNumber;
use crate::value::{Storage, Value};
use bind::Binder;
pub use bindings::Bindings;
use bound::{Bound, Term};
pub use filter::Unfiltered;
pub use format::Format;
pub(crate) use host_vectors::{HostVectors, VectorKind};
pub use inputs::{PlainNumber, inputs_of};
pub(super) use members::base_name;
use std::sync::Arc;
pub use tokens::unquoted;
use warpdbg_cuda::Space;
use warpdbg_report::{ExpressionError, Reading, Result, Scalar, Variable};
use warpdbg_source::scanner::scan;
use warpdbg_source::types::Type;

type ExprResult<T> = Result<T, ExpressionError>;

/// A parsed C expression, with its display format.
#[derive(Debug, Clone, PartialEq)]
pub struct Expression {
    /// The expression as it was typed, without its format.
    pub text: String,
    pub format: Option<Format>,
    root: Node,
}

#[derive(Debug, Clone, PartialEq)]
enum Node {
    /// A literal, with the name of its type.
    Number(Scalar, &'static str),
    Name(String),
    Register(String),
    /// An operator with one operand. `->` counts as one, and is followed by a member.
    Unary(&'static str, Box<Node>),
    Binary(&'static str, Box<Node>, Box<Node>),
    Choice(Box<[Node; 3]>),
    /// A member, after `.` or `->`.
    Member(Box<Node>, String),
    Index(Box<Node>, Box<Node>),
    /// `base[start..end]`
    Slice(Box<[Node; 3]>),
    /// `base[top..bottom][left..right]`
    Window(Box<[Node; 5]>),
    Cast(TypeName, Box<Node>),
    /// The same bytes, read as another type.
    BitCast(TypeName, Box<Node>),
    SizeOfType(TypeName),
    Call(String, Vec<Node>),
    /// `object.name(…)`, or `object(…)` under the name `operator()`.
    Method(Box<Node>, String, Vec<Node>),
    /// `get<index>(object)`
    Get(Box<Node>, u64),
}

#[derive(Debug, Clone, PartialEq)]
struct TypeName {
    base: String,
    /// The bounds of the array that the type points to, as in `float (*)[32][33]`.
    bounds: Vec<u64>,
    stars: usize,
    is_const: bool,
    /// The address space, from a qualifier such as `@shared`.
    space: Space,
}

impl TypeName {
    fn plain(base: &str) -> Self {
        Self {
            base: base.to_owned(),
            bounds: Vec::new(),
            stars: 0,
            is_const: false,
            space: Space::Generic,
        }
    }
}

impl Expression {
    /// Parses an expression. It may start with a format, as in `/x flags`.
    pub fn parse(text: &str) -> Result<Self> {
        let (format, text) = match text.trim().strip_prefix('/') {
            Some(rest) => {
                let (letter, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                ((letter != "s").then(|| Format::parse(letter)).transpose()?, rest.trim())
            }
            None => (None, text.trim()),
        };
        Ok(Self { text: text.to_owned(), format, root: parse::parse(text)? })
    }

    /// Parses a list of expressions with commas between them, such as `a, f(b, c)`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        let mut depth = 0_i32;
        let lexemes = Vec::from_iter(scan(text).map(|lexeme| lexeme.text));
        let parts = lexemes.split(|&text| {
            depth += i32::from(matches!(text, "(" | "[")) - i32::from(matches!(text, ")" | "]"));
            text == "," && depth == 0
        });
        parts.map(|part| Self::parse(&part.concat())).collect()
    }

    /// Returns the variable's name, if the expression is nothing more than a name.
    pub(crate) fn as_name(&self) -> Option<&str> {
        if let Node::Name(name) = &self.root { Some(name) } else { None }
    }

    /// Returns whether the expression may read a general register or a predicate by its name.
    pub fn names_register(&self) -> bool {
        self.text.split('$').skip(1).any(|rest| !rest.starts_with("laneid"))
    }

    /// Returns whether an index can follow the expression with no parentheses.
    pub(crate) fn is_postfix(&self) -> bool {
        use Node::{Get, Index, Member, Method, Name};
        matches!(self.root, Name(_) | Member(..) | Index(..) | Method(..) | Get(..))
    }

    /// Returns the bounds of a slice, if they are written as numbers.
    pub(crate) fn literal_bounds(&self) -> Option<std::ops::Range<i128>> {
        let Node::Slice(parts) = &self.root else { return None };
        Some(bind::whole_number(&parts[1])?..bind::whole_number(&parts[2])?)
    }

    /// Returns whether the expression ends in a range of indices.
    pub(crate) fn has_bounds(&self) -> bool {
        matches!(self.root, Node::Slice(_) | Node::Window(_))
    }

    pub(crate) fn is_slice(&self) -> bool {
        self.has_bounds() || matches!(self.root, Node::Binary("@", ..))
    }
}

/// These methods bind the expression anew at each call. For many threads, use [`Bindings`].
impl Frame<'_> {
    /// Finds an expression's value. A standard array, span or atomic stands for its contents.
    pub fn value(&self, expression: &Expression) -> Result<Value> {
        let bound = Binder::new(self).bind(&expression.root)?.contents();
        let value = self.evaluate(&bound)?;
        if let (Term::Elements(..), Storage::Missing(why)) = (&bound.term, &value.storage) {
            return Err(unusable(&expression.text, &Reading::from(*why)));
        }
        Ok(Value { ty: without_wrappers(&value.ty), ..value })
    }

    /// Returns the type of an expression, without reading any value.
    pub fn type_of(&self, expression: &Expression) -> Result<Arc<Type>> {
        Ok(match Binder::new(self).bind(&expression.root)? {
            Bound { term: Term::Local(variable), .. } => variable.ty.clone(),
            bound => bound.ty,
        })
    }

    pub fn read(&self, expression: &Expression) -> Result<Variable> {
        self.read_bound(expression, &Binder::new(self).bind(&expression.root)?)
    }

    /// Returns the index at which a slice starts in its array. Anything else, a window included,
    /// counts from 0.
    pub(crate) fn first_index(&self, expression: &Expression) -> i64 {
        let bound = Binder::new(self).bind(&expression.root);
        match bound.map(|bound| self.first_indices(&bound)).unwrap_or_default()[..] {
            [start] => start,
            _ => 0,
        }
    }

    /// Returns how many numbers come before a slice in its array, counting row after row. `array` is
    /// the expression's value.
    pub(crate) fn first_number_index(&self, expression: &Expression, array: &Value) -> i64 {
        let (start, (_, lengths)) = (self.first_index(expression), array.ty.shape());
        lengths.iter().skip(1).fold(start, |first, &length| first.wrapping_mul(length as i64))
    }

    /// Returns the number to assign to a variable of type `ty`, if there is one, and whether it is
    /// in doubt. A pointer to a derived class moves to the base that `ty` points to.
    pub(crate) fn number_for(&self, source: &Expression, ty: &Arc<Type>) -> Result<MaybeNumber> {
        let number = bases::adjusted(Binder::new(self).number(&source.root)?, ty)?;
        Ok(self.operand(&number)?.into_number())
    }

    /// Returns whether a global's unqualified name means that global in this frame.
    pub(super) fn sees_global(&self, global: &Arc<warpdbg_dwarf::Variable>) -> bool {
        let term = Binder::new(self).lookup(&global.name).map(|bound| bound.term);
        matches!(term, Ok(Term::Global(found)) if Arc::ptr_eq(&found, global))
    }

    fn read_bound(&self, expression: &Expression, bound: &Bound) -> Result<Variable> {
        let page = if expression.is_slice() { ReadLimits::LARGE } else { ReadLimits::NORMAL };
        let reader = self.reader_with(expression.format, page);
        if let Term::Local(variable) = &bound.term {
            return Ok(reader.variable(variable));
        }
        let mut variable = reader.named(&expression.text, &self.evaluate(bound)?);
        variable.reading.number_from(&self.first_indices(bound));
        Ok(variable)
    }
}
