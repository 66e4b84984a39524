//! Decides what a call or an operator means: something that warpdbg works out itself, which needs no
//! code and works on a GPU too, or one of the program's functions.

use super::bind::{Binder, as_number, element, element_type};
use super::bound::{Bound, Number, Term};
use super::containers::CALL_OPERATOR;
use super::conversions::Fit;
use super::functions::Function;
use super::operators::is_pointer;
use super::{ExprResult, Node};
use warpdbg_report::ExpressionError;
use warpdbg_source::types::{Container, Kind, Type};
use warpdbg_source::{FunctionDeclaration, names};

/// The longest chain of `operator->` that is followed.
const MAX_ARROWS: usize = 8;

/// Returns whether a type is a class whose operators only its own code can give.
fn is_plain_class(ty: &std::sync::Arc<Type>) -> bool {
    let is_known =
        |container| matches!(container, Container::Atomic(_) | Container::Optional { .. });
    matches!(ty.kind, Kind::Struct(_)) && !ty.container().is_some_and(is_known)
}

impl Binder<'_> {
    /// Binds `name(arguments)`: an object's `operator()`, a method of `*this`, or a function.
    pub(super) fn call(&self, name: &str, arguments: &[Node]) -> ExprResult<Bound> {
        let variable = self.frame.has_debug_info().then(|| self.lookup(name).ok()).flatten();
        match variable {
            Some(object) if matches!(object.ty.kind, Kind::Struct(_)) => {
                return self.method(object, CALL_OPERATOR, arguments);
            }
            Some(pointer) if is_pointer(&pointer.ty) => {
                return Err(ExpressionError::CallThroughPointer);
            }
            _ => {}
        }
        let (arguments, declared) = (self.bind_all(arguments)?, self.functions_in_source(name));
        let missing = || ExpressionError::NoSuchFunction(name.to_owned());
        let this = self.frame.local("this").and_then(|_| self.lookup("this").ok());
        // A nearer function hides a farther one of its name, even if the compiler has not kept it.
        let is_plain = !name.contains("::");
        let is_method_of = |this: &Bound| {
            let mut classes = this.ty.subobjects().into_iter();
            classes.any(|part| declared.iter().any(|it| it.is_method_of(&part.ty)))
        };
        if let Some(this) = this.map(Bound::followed).filter(|this| is_plain && is_method_of(this))
        {
            return self
                .device_call(Some(&this), name, &arguments, Fit::Converted)?
                .ok_or_else(missing);
        }
        let is_in_enclosing_namespace = |function: &FunctionDeclaration| {
            let scope = Vec::from_iter(function.namespaces.iter().map(String::as_str));
            function.class.is_empty() && self.depth_of(&scope).is_some_and(|depth| depth > 0)
        };
        let is_hidden = is_plain && declared.iter().any(is_in_enclosing_namespace);
        match built_in(name, &arguments).filter(|_| !is_hidden) {
            Some(bound) => Ok(bound),
            None => self.device_call(None, name, &arguments, Fit::Converted)?.ok_or_else(missing),
        }
    }

    /// Binds `object.name(arguments)`.
    pub(super) fn method(
        &self,
        object: Bound,
        name: &str,
        arguments: &[Node],
    ) -> ExprResult<Bound> {
        if let Some(accessor) = self.container_method(&object, name, arguments)? {
            // The program's own class may have copied a container's layout, and not its methods.
            let is_in_source = self.frame.is_recomputed()
                && self.functions_in_source(name).iter().any(|it| it.is_method_of(&object.ty));
            let programs_method =
                is_in_source.then(|| self.device_method(&object, name, arguments).ok());
            return Ok(programs_method.flatten().unwrap_or(accessor));
        } else if !object.ty.is_aggregate() && name == CALL_OPERATOR {
            return Err(ExpressionError::CallThroughPointer);
        }
        // In `p.grid(1, 2)`, `grid` may be a data member that is called.
        if let Some(path) = self.member_path(&object.ty, name)? {
            return self.method(self.named_member(object, path), CALL_OPERATOR, arguments);
        }
        self.device_method(&object, name, arguments)
    }

    /// Binds a method that the kernel's code has.
    fn device_method(&self, object: &Bound, name: &str, arguments: &[Node]) -> ExprResult<Bound> {
        let found =
            self.device_call(Some(object), name, &self.bind_all(arguments)?, Fit::Converted)?;
        let full_name = format!("{}::{name}", object.ty.class_name());
        found.ok_or(match object.ty.has_virtual_table() {
            true => ExpressionError::NoSuchVirtualMethod(full_name),
            false => ExpressionError::NoSuchFunction(full_name),
        })
    }

    /// Binds `base[index]`. With `is_checked`, an index outside an array gives no value.
    pub(super) fn subscript(
        &self,
        base: &Node,
        index: &Node,
        is_checked: bool,
    ) -> ExprResult<Bound> {
        match self.bind(base)?.contents() {
            object if is_plain_class(&object.ty) => {
                self.method(object, "operator[]", std::slice::from_ref(index))
            }
            array => element(array, self.number(index)?, is_checked),
        }
    }

    /// Binds `*pointer`, or with `is_arrow` the object whose member `pointer->` names.
    pub(super) fn dereference(&self, pointer: &Node, is_arrow: bool) -> ExprResult<Bound> {
        let mut pointer = self.bind(pointer)?.contents();
        if let Some(value) = pointer.optional_value() {
            return Ok(value);
        } else if is_plain_class(&pointer.ty) && !is_arrow {
            return self.method(pointer, "operator*", &[]);
        }
        for _ in 0..MAX_ARROWS {
            if is_plain_class(&pointer.ty) {
                pointer = self.method(pointer, "operator->", &[])?;
            }
        }
        Ok(Bound { ty: element_type(&pointer.ty)?, term: Term::Deref(pointer.into()) })
    }

    /// Binds an operator that the source defines for one of its operands, which is then a class or an
    /// enumeration. Returns `None` where the operator is C's own.
    pub(super) fn overloaded(&self, symbol: &str, operands: &[Bound]) -> ExprResult<Option<Bound>> {
        let can_overload = |operand: &&Bound| {
            is_plain_class(&operand.ty) || matches!(operand.ty.kind, Kind::Enum { .. })
        };
        let type_names =
            Vec::from_iter(operands.iter().filter(can_overload).map(|it| it.ty.class_name()));
        let ([first, rest @ ..], false) = (operands, type_names.is_empty()) else {
            return Ok(None);
        };
        let name = format!("operator{symbol}");
        let declared = self.functions_in_source(&name);
        let is_function = declared.iter().any(|it| {
            it.class.is_empty()
                && it.parameters.len() == operands.len()
                && type_names.iter().any(|ty| it.mentions(names::last_word(ty)))
        });
        let is_method = first.ty.subobjects().iter().any(|part| {
            declared.iter().any(|it| it.is_method_of(&part.ty) && it.parameters.len() == rest.len())
        });
        // A method and a function compete.
        let least_fit = if is_function && is_method { Fit::AddsConst } else { Fit::Converted };
        let method = is_method.then(|| self.device_call(Some(first), &name, rest, least_fit));
        let found = match method {
            Some(found @ Ok(Some(_))) => found,
            _ if is_function => self.device_call(None, &name, operands, least_fit),
            Some(failure) => failure,
            None => return Ok(None),
        };
        found?.ok_or(ExpressionError::NoSuchFunction(name)).map(Some)
    }

    fn bind_all(&self, nodes: &[Node]) -> ExprResult<Vec<Bound>> {
        nodes.iter().map(|node| self.bind(node)).collect()
    }
}

/// Binds a function that warpdbg has itself, if one takes these arguments.
fn built_in(name: &str, arguments: &[Bound]) -> Option<Bound> {
    let numbers: Vec<_> =
        arguments.iter().cloned().map(as_number).collect::<Result<_, _>>().ok()?;
    let types = Vec::from_iter(numbers.iter().map(Number::ty));
    let function = Function::resolve(name.trim_start_matches("::"), &types)?;
    Some(Bound { ty: function.ty.clone(), term: Term::Call(function, numbers) })
}
