//! Chooses the device function that a call means.
//!
//! The compiler keeps only functions that are called and not inlined, so the overload that C++ would
//! choose may be missing. A kept one is taken if the arguments have exactly its parameters' types. It
//! is taken with conversions, or from a base class, only if the source shows that it has no rival.

use super::bind::{Binder, as_number};
use super::bound::{Bound, Term};
use super::{ExprResult, bases};
use std::sync::Arc;
use warpdbg_dwarf::{Function, Signature};
use warpdbg_report::{ExpressionError, abridged};
use warpdbg_source::names;
use warpdbg_source::types::{Kind, Type};

/// A call of a device function.
#[derive(Clone)]
pub(super) struct DeviceCall {
    pub function: Arc<Function>,
    pub result: Arc<Type>,
    /// The arguments, after any object, each with whether it is passed by reference.
    pub arguments: Vec<(Bound, bool)>,
    /// The object, if it has virtual functions, which a class derived from its type may override.
    pub polymorphic: Option<Bound>,
}

/// A function that can take the arguments.
struct Candidate {
    call: DeviceCall,
    is_exact: bool,
    /// Whether the method is `const` just as its object is.
    has_objects_constness: bool,
}

fn is_const(ty: &Type) -> bool {
    ty.name.starts_with("const ")
}

/// Returns whether two types are one, apart from typedefs and qualifiers.
fn is_same_type(left: &Type, right: &Type) -> bool {
    let mut pair = [Type::clone(left), Type::clone(right)];
    // Damaged debug information can make a pointer its own target.
    for _ in 0..8 {
        pair = match [&pair[0].kind, &pair[1].kind] {
            [Kind::Struct(left), Kind::Struct(right)] => return Arc::ptr_eq(left, right),
            [Kind::Pointer(left), Kind::Pointer(right)] => {
                [left, right].map(|it| Type::clone(&it.target()))
            }
            [Kind::Array { element: left, .. }, Kind::Array { element: right, .. }]
                if pair[0].size == pair[1].size =>
            {
                [left, right].map(|it| Type::clone(it))
            }
            _ => return pair[0].has_layout_of(&pair[1]),
        };
    }
    false
}

/// Returns an argument as its parameter takes it, whether that is by reference, and whether it has
/// that type already. Returns `None` if C++ would not convert it, or we cannot.
fn convert(argument: &Bound, parameter: &Arc<Type>) -> Option<(Bound, bool, bool)> {
    let (wanted, is_reference) = match &parameter.kind {
        Kind::Reference(to) => (to.target(), true),
        _ => (parameter.clone(), false),
    };
    if is_same_type(&argument.ty, &wanted) {
        return Some((argument.clone(), is_reference, true));
    }
    let number = as_number(argument.clone()).ok()?;
    let is_exact = is_same_type(&number.value.ty, &wanted);
    let is_arithmetic =
        |ty: &Type| matches!(ty.kind, Kind::Bool | Kind::Integer { .. } | Kind::Float(_));
    let is_enumerator = matches!(number.ty().kind, Kind::Enum { .. });
    let converts = is_arithmetic(&wanted) && (is_enumerator || is_arithmetic(number.ty()));
    let converted = (is_exact || converts).then(|| bases::converted(number, wanted).ok())??;
    Some((converted, is_reference, is_exact))
}

impl Binder<'_> {
    /// Binds a call of a function, or of a method of `object`. Returns `None` if the kernel's code has
    /// nothing of this name for it.
    pub(super) fn device_call(
        &self,
        object: Option<&Bound>,
        name: &str,
        arguments: &[Bound],
    ) -> ExprResult<Option<Bound>> {
        let mut functions = self
            .frame
            .code()
            .map(|code| code.image.module.functions_named(name))
            .unwrap_or_default();
        functions.retain(|function| !function.is_kernel);
        let receiver = |function: Arc<Function>| {
            let signature = function.signature()?.clone();
            let receiver = match (object, &signature.object) {
                (Some(object), Some(class)) => Some(self.as_class(object, class, name)?),
                (None, None) if self.is_visible(&function, &signature, name) => None,
                _ => return None,
            };
            Some((function, signature, receiver))
        };
        let kept = Vec::from_iter(functions.into_iter().filter_map(receiver));
        if kept.is_empty() {
            return Ok(None);
        } else if !self.frame.is_recomputed() {
            return Err(ExpressionError::CallOnGpu(name.to_owned()));
        }
        let candidate =
            |(function, signature, receiver): &(Arc<Function>, Signature, Option<Bound>)| {
                let pairs = arguments.iter().zip(&signature.parameters);
                let converted: Vec<_> =
                    pairs.map(|(given, wanted)| convert(given, wanted)).collect::<Option<_>>()?;
                let is_exact = converted.iter().all(|(.., is_exact)| *is_exact);
                let passed =
                    converted.into_iter().map(|(bound, is_reference, _)| (bound, is_reference));
                let call = DeviceCall {
                    function: function.clone(),
                    result: signature.result.clone(),
                    arguments: receiver
                        .iter()
                        .map(|object| (object.clone(), true))
                        .chain(passed)
                        .collect(),
                    polymorphic: object.filter(|object| object.ty.has_virtual_table()).cloned(),
                };
                let constness = object.zip(signature.object.as_ref());
                let has_objects_constness =
                    constness.is_none_or(|(object, class)| is_const(&object.ty) == is_const(class));
                let fits = arguments.len() == signature.parameters.len()
                    && (is_exact || self.has_no_overloads(function, signature, name));
                fits.then_some(Candidate { call, is_exact, has_objects_constness })
            };
        let mut candidates = Vec::from_iter(kept.iter().filter_map(candidate));
        let rank = |candidate: &Candidate| (candidate.is_exact, candidate.has_objects_constness);
        let best = candidates.iter().map(rank).max();
        candidates.retain(|candidate| Some(rank(candidate)) == best);
        let spelled = |(function, signature, _): &(Arc<Function>, Signature, _)| {
            let types = Vec::from_iter(signature.parameters.iter().map(|ty| abridged(&ty.name)));
            format!("{}({})", abridged(names::without_qualifiers(&function.name)), types.join(", "))
        };
        match <[Candidate; 1]>::try_from(candidates) {
            Ok([Candidate { call, .. }]) if matches!(call.result.kind, Kind::Void) => {
                Err(ExpressionError::NoResult(name.to_owned()))
            }
            Ok([Candidate { call, .. }]) => {
                Ok(Some(Bound::declared(&call.result.clone(), Term::DeviceCall(call.into()))))
            }
            Err(_) => Err(ExpressionError::NoOverload(kept.iter().map(spelled).collect())),
        }
    }

    /// Returns an object as one of the class that defines a method: itself, or else the one base
    /// whose method nothing in the source hides.
    fn as_class(&self, object: &Bound, class: &Type, name: &str) -> Option<Bound> {
        if is_same_type(&object.ty, class) {
            return Some(object.clone());
        }
        let is_wanted = |ty: &Type| {
            let full_name =
                |ty: &Type| ty.members().first().map(|member| member.class.replace(' ', ""));
            is_same_type(ty, class)
                || (ty.is_same_class(class) && full_name(ty) == full_name(class))
        };
        let (bases, others): (Vec<_>, Vec<_>) = object
            .ty
            .subobjects()
            .into_iter()
            .partition(|part| !part.path.is_empty() && is_wanted(&part.ty));
        let [base] = &bases[..] else { return None };
        let name = names::last_word(name);
        let is_hidden =
            others.iter().any(|part| !base.contains(part) && self.defines(&part.ty, name));
        (self.defines(class, name) && !is_hidden).then(|| object.clone().member(base.path.clone()))
    }

    /// Returns whether the source shows that a class has a method of this name.
    pub(super) fn defines(&self, class: &Type, name: &str) -> bool {
        let declarations = self.declarations_of(name);
        declarations
            .is_some_and(|all| all.function_classes.iter().any(|it| it == class.class_name()))
    }

    /// Returns whether a name surely means a function that is no method, and not one of another
    /// namespace.
    fn is_visible(&self, function: &Function, signature: &Signature, name: &str) -> bool {
        let mut scope = names::scopes(&function.name);
        scope.pop();
        name.contains("::")
            || self.depth_of(&scope).is_some()
            || self.has_no_overloads(function, signature, name)
    }

    /// Returns whether the source defines just one function that a call could mean, and no template.
    fn has_no_overloads(&self, function: &Function, signature: &Signature, name: &str) -> bool {
        let Some(declarations) = self.declarations_of(names::last_word(name)) else { return false };
        let is_rival = |class: &&String| {
            signature.object.as_ref().is_none_or(|own| own.class_name() == *class)
        };
        let full_name = names::without_qualifiers(&function.name);
        declarations.function_classes.iter().filter(is_rival).count() == 1
            && names::without_arguments(full_name) == full_name
    }
}
