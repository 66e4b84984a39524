//! Resolves an expression at a frame's place in the code. It reads no value, so an error is found
//! even where there is nothing to read.

use super::bound::{Bound, Number, Term};
use super::operators::{Operator, choice_type, is_float};
use super::{ExprResult, Node, TypeName, bases};
use crate::Frame;
use crate::number::encode;
use crate::value::Value;
use std::cell::Cell;
use std::sync::Arc;
use warpdbg_cuda::{Register, Space};
use warpdbg_report::{ExpressionError, Scalar};
use warpdbg_source::types::{Container, Kind, Type};
use warpdbg_source::{SourceLine, TypeDeclaration, names};

/// Turns a syntax tree into a [`Bound`] expression, for one frame.
pub(super) struct Binder<'a> {
    pub frame: &'a Frame<'a>,
    /// Whether a name was looked up among the kernel's arguments, which ties the result to it.
    pub asked_kernel: Cell<bool>,
}

impl<'a> Binder<'a> {
    pub fn new(frame: &'a Frame<'a>) -> Self {
        Self { frame, asked_kernel: Cell::new(false) }
    }

    pub fn bind(&self, node: &Node) -> ExprResult<Bound> {
        match node {
            Node::Number(number, ty) => literal(number, ty),
            Node::Name(name) => self.lookup(name),
            Node::Register(name) if name.chars().all(|c| matches!(c, '0'..='9' | '$' | '_')) => {
                Err(ExpressionError::NumberedValue)
            }
            Node::Register(_) if self.frame.thread.is_stand_in() => {
                Err(ExpressionError::NoRegistersAfterEnd)
            }
            Node::Register(name) => match self.frame.ptx_register(name) {
                Some((register, ty)) => Ok(Bound { ty, term: Term::PtxRegister(register) }),
                None if self.frame.is_recomputed() && name != "pc" && name != "laneid" => {
                    Err(ExpressionError::NoSuchPtxRegister(name.clone()))
                }
                None => register(name),
            },
            Node::Unary(operator @ ("*" | "->"), pointer) => {
                self.dereference(pointer, *operator == "->")
            }
            Node::Unary("&", place) => Ok(Bound::address(match &**place {
                Node::Index(base, index) => self.subscript(base, index, false)?,
                other => self.bind(other)?,
            })),
            Node::Unary("sizeof", operand) => self.size_of(operand),
            Node::SizeOfType(name) => Ok(size_of(&*self.resolve_type(name)?)),
            Node::Unary(operator, operand) => {
                let operands = [self.bind(operand)?];
                let overloaded = self.overloaded(operator, &operands)?;
                let [operand] = operands;
                overloaded.map_or_else(|| unary(operator, as_number(operand)?), Ok)
            }
            Node::Binary("@", first, count) => self.repeat(first, count),
            Node::Binary(operator, left, right) => {
                let operands = [self.bind(left)?, self.bind(right)?];
                let overloaded = self.overloaded(operator, &operands)?;
                let [left, right] = operands;
                overloaded.map_or_else(|| binary(operator, as_number(left)?, as_number(right)?), Ok)
            }
            Node::Choice(parts) => {
                let [condition, yes, no] = parts.each_ref().map(|part| self.number(part));
                let (condition, [yes, no]) = (condition?, bases::with_common_base(yes?, no?)?);
                let ty = choice_type(yes.ty(), no.ty());
                Ok(Bound { ty, term: Term::Choice([condition, yes, no].into()) })
            }
            Node::Member(whole, name) => self.member(self.bind(whole)?.followed(), name),
            Node::Index(base, index) => self.subscript(base, index, true),
            Node::Slice(parts) => {
                let [base, start, end] = &**parts;
                self.slice(base, start, end)
            }
            Node::Window(parts) => self.window(parts),
            Node::Get(object, index) => self.bind(object)?.get(*index),
            Node::Method(object, name, arguments) => {
                self.method(self.bind(object)?.followed(), name, arguments)
            }
            Node::Cast(name, operand) => {
                let (operand, ty) = (self.number(operand)?, self.resolve_type(name)?);
                bits_of(&Scalar::Signed(0), &ty)?;
                bases::converted(operand, ty)
            }
            Node::BitCast(name, operand) => {
                let (operand, ty) = (self.bind(operand)?, self.resolve_type(name)?);
                Ok(Bound { ty, term: Term::BitCast(operand.into()) })
            }
            Node::Call(name, arguments) => self.call(name, arguments),
        }
    }

    pub fn number(&self, node: &Node) -> ExprResult<Number> {
        as_number(self.bind(node)?)
    }

    /// Binds `sizeof(name)`. The parser cannot tell the name of a type from that of a variable.
    fn size_of(&self, operand: &Node) -> ExprResult<Bound> {
        match (self.bind(operand), operand) {
            (Ok(bound), _) => {
                Ok(Bound { ty: Type::integer(8, false), term: Term::SizeOf(bound.into()) })
            }
            (Err(error), Node::Name(base)) => match self.resolve_type(&TypeName::plain(base)) {
                Err(ExpressionError::NoSuchType(_)) => Err(error),
                found => Ok(size_of(&*found?)),
            },
            (Err(error), _) => Err(error),
        }
    }

    fn resolve_type(&self, name: &TypeName) -> ExprResult<Arc<Type>> {
        let base = Type::builtin(&name.base).map_or_else(|| self.declared_type(&name.base), Ok)?;
        let base = if name.is_const { base.as_const() } else { base };
        let target = name.bounds.iter().rfold(base, |row, &count| Type::array_of(row, Some(count)));
        Ok((0..name.stars).fold(target, |inner, _| Type::pointer_to(inner, name.space)))
    }

    /// Finds a type by name. nvcc gives a type no namespace, so two of one name are an error. A
    /// qualified name means only a type that the source declares in just one such scope.
    fn declared_type(&self, name: &str) -> ExprResult<Arc<Type>> {
        let (plain, written) = (names::last_word(name), names::owner(name));
        let in_source = (plain != name).then(|| self.declarations_of(plain)).flatten();
        let is_meant = |declaration: &&TypeDeclaration| {
            let scope = Vec::from_iter(declaration.scope.iter().map(String::as_str));
            if name.starts_with("::") { scope == written } else { scope.ends_with(&written) }
        };
        let meant = Vec::from_iter(in_source.iter().flat_map(|all| &all.types).filter(is_meant));
        let is_wanted = |declared: Option<SourceLine>| match (&meant[..], declared) {
            _ if plain == name => true,
            ([only], Some(at)) => {
                let mut on_line = in_source
                    .iter()
                    .flat_map(|all| &all.types)
                    .filter(|it| it.line == at.line && it.file == at.file.name());
                on_line.next() == Some(only) && on_line.next().is_none()
            }
            _ => false,
        };
        let found = self.frame.code().map(|code| code.image.module.types_named(plain, is_wanted));
        match &found.unwrap_or_default()[..] {
            [] => Err(ExpressionError::NoSuchType(name.to_owned())),
            [only] => Ok(only.clone()),
            all => Err(ExpressionError::AmbiguousType { name: name.into(), count: all.len() }),
        }
    }
}

fn bits_of(number: &Scalar, ty: &Type) -> ExprResult<u128> {
    encode(ty, number).ok_or_else(|| ExpressionError::BadNumberCast(ty.name.clone()))
}

fn literal(number: &Scalar, type_name: &str) -> ExprResult<Bound> {
    let ty = Type::builtin(type_name).unwrap_or_else(Type::void);
    let bits = bits_of(number, &ty)?;
    Ok(Bound::fixed(Value::computed(ty, bits)))
}

fn register(name: &str) -> ExprResult<Bound> {
    let word = Type::integer(4, false);
    let (ty, term) = match (name, Register::parse(&name.to_uppercase())) {
        ("pc", _) => (Type::pointer_to(Type::void(), Space::Generic), Term::Pc),
        ("laneid", _) => (word, Term::LaneId),
        (_, Some(register)) => (word, Term::Register(register)),
        _ => return Err(ExpressionError::NoSuchRegister(name.to_owned())),
    };
    Ok(Bound { ty, term })
}

/// Prepares a term for arithmetic. An array stands for the address of its first element.
pub(super) fn as_number(mut value: Bound) -> ExprResult<Number> {
    match value.ty.container() {
        Some(Container::Atomic(_)) => value = value.contents(),
        Some(Container::Optional { .. }) => return Err(ExpressionError::OptionalAsNumber),
        _ => {}
    }
    if let Kind::Array { element, .. } = &value.ty.kind {
        value = Bound::address(Bound { ty: element.clone(), term: Term::Deref(value.into()) });
    }
    if value.ty.is_aggregate() || matches!(value.ty.kind, Kind::Void) {
        return Err(ExpressionError::NotNumber(value.ty.name.clone()));
    }
    let member = if let Term::Member(_, path) = &value.term { path.last() } else { None };
    // A bit field that an int can hold takes part in arithmetic as one.
    let promoted = match (&value.ty.kind, member.and_then(|member| member.bits).map(|b| b.width)) {
        (Kind::Integer { signed }, Some(width @ ..=32)) => {
            Some(Type::integer(4, *signed || width < 32))
        }
        _ => None,
    };
    Ok(Number { value, promoted })
}

/// Binds a unary operator as a binary operator with a constant.
fn unary(operator: &'static str, operand: Number) -> ExprResult<Bound> {
    let (operator, constant) = match operator {
        "!" => ("==", 0),
        "~" if is_float(operand.ty()) => return Err(ExpressionError::NeedsIntegers(operator)),
        "~" => ("^", -1),
        "-" => ("*", -1),
        _ => ("*", 1),
    };
    binary(operator, operand, as_number(literal(&Scalar::Signed(constant), "int")?)?)
}

pub(super) fn binary(symbol: &'static str, left: Number, right: Number) -> ExprResult<Bound> {
    let compares = ["==", "!=", "<", ">", "<=", ">="].contains(&symbol);
    let [left, right] =
        if compares { bases::with_common_base(left, right)? } else { [left, right] };
    let operator = Operator::resolve(symbol, left.ty(), right.ty())?;
    Ok(Bound { ty: operator.ty.clone(), term: Term::Binary(operator, [left, right].into()) })
}

fn size_of(ty: &Type) -> Bound {
    Bound::fixed(Value::computed(Type::integer(8, false), ty.size.into()))
}

/// Binds `base[index]`. With `is_checked`, an index outside an array gives no value.
pub(super) fn element(base: Bound, index: Number, is_checked: bool) -> ExprResult<Bound> {
    let base = base.contents();
    let ty = element_type(&base.ty)?;
    if is_float(index.ty()) {
        return Err(ExpressionError::BadIndex);
    }
    Ok(Bound { ty, term: Term::Element { base: base.into(), index: index.into(), is_checked } })
}

pub(super) fn element_type(base: &Type) -> ExprResult<Arc<Type>> {
    let element = match &base.kind {
        Kind::Array { element, .. } => element.clone(),
        Kind::Pointer(to) | Kind::Reference(to) => to.target(),
        _ => return Err(ExpressionError::NotIndexable(base.name.clone())),
    };
    if matches!(element.kind, Kind::Void) { Err(ExpressionError::VoidPointer) } else { Ok(element) }
}

pub(super) fn whole_number(node: &Node) -> Option<i128> {
    if let Node::Number(number, _) = node { number.as_integer() } else { None }
}
