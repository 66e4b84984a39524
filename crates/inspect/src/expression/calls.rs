//! Decides what `f(x)`, `a.f(x)`, `a(x)` and `a[x]` mean.
//!
//! What warpdbg can work out itself comes first, since it needs no code and works on a GPU too. The
//! program's own functions follow.

use super::bind::{Binder, as_number, element};
use super::bound::{Bound, Number, Term};
use super::containers::CALL_OPERATOR;
use super::functions::Function;
use super::{ExprResult, Node};
use warpdbg_report::ExpressionError;
use warpdbg_source::types::Kind;

impl Binder<'_> {
    /// Binds `name(arguments)`: an object's `operator()`, a method of `*this`, or a function.
    pub(super) fn call(&self, name: &str, arguments: &[Node]) -> ExprResult<Bound> {
        let object = self.frame.has_debug_info().then(|| self.lookup(name).ok()).flatten();
        if let Some(object) = object.as_ref().filter(|object| object.ty.is_aggregate()) {
            return self.method(object.clone(), CALL_OPERATOR, arguments);
        }
        let arguments = self.bind_all(arguments)?;
        if let Some(bound) = built_in(name, &arguments) {
            return Ok(bound);
        }
        let missing = || ExpressionError::NoSuchFunction(name.to_owned());
        let this = self.frame.local("this").and_then(|_| self.lookup("this").ok());
        if let Some(this) = this.map(Bound::followed) {
            if let Some(bound) = self.device_call(Some(&this), name, &arguments)? {
                return Ok(bound);
            }
            // A method hides a function of its name, even if the compiler has not kept it.
            if this.ty.subobjects().iter().any(|part| self.defines(&part.ty, name)) {
                return Err(missing());
            }
        }
        self.device_call(None, name, &arguments)?.filter(|_| object.is_none()).ok_or_else(missing)
    }

    /// Binds `object.name(arguments)`.
    pub(super) fn method(
        &self,
        object: Bound,
        name: &str,
        arguments: &[Node],
    ) -> ExprResult<Bound> {
        if let Some(bound) = self.container_method(&object, name, arguments)? {
            return Ok(bound);
        }
        // In `p.grid(1, 2)`, `grid` may be a data member that is called.
        if let Some(path) = self.member_path(&object.ty, name)? {
            return self.method(object.member(path), CALL_OPERATOR, arguments);
        }
        let found = self.device_call(Some(&object), name, &self.bind_all(arguments)?)?;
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
            object if matches!(object.ty.kind, Kind::Struct(_)) => {
                self.method(object, "operator[]", std::slice::from_ref(index))
            }
            array => element(array, self.number(index)?, is_checked),
        }
    }

    fn bind_all(&self, nodes: &[Node]) -> ExprResult<Vec<Bound>> {
        nodes.iter().map(|node| self.bind(node)).collect()
    }
}

/// Binds a function that warpdbg has itself, if one takes these arguments.
fn built_in(name: &str, arguments: &[Bound]) -> Option<Bound> {
    let numbers: Vec<_> =
        arguments.iter().cloned().map(as_number).collect::<Result<_, _>>().ok()?;
    let function = Function::resolve(name, &Vec::from_iter(numbers.iter().map(Number::ty)))?;
    Some(Bound { ty: function.ty.clone(), term: Term::Call(function, numbers) })
}
