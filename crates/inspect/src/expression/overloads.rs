//! Chooses the device function that a call means.
//!
//! The compiler keeps only functions that are called and not inlined, so the overload that C++ would
//! choose may be missing. The source shows those *rivals*. A function that has none may convert its
//! arguments. Any other must fit so well that no rival could fit better, or the call is refused.

use super::ExprResult;
use super::bind::Binder;
use super::bound::{Bound, Term};
use super::conversions::{Argument, Fit, constness, is_same_type, only_base};
use std::sync::Arc;
use warpdbg_dwarf::{Function, Signature};
use warpdbg_report::{ExpressionError, abridged};
use warpdbg_source::types::{Kind, Subobject, Type};
use warpdbg_source::{FunctionDeclaration, names};

/// A call of a device function.
#[derive(Clone)]
pub(super) struct DeviceCall {
    pub function: Arc<Function>,
    pub result: Arc<Type>,
    /// The arguments, after any object.
    pub arguments: Vec<Argument>,
    /// The object, if a class that is derived from its type may override the method.
    pub polymorphic: Option<Bound>,
}

/// A function of the kernel's code that has the wanted name and class.
struct Kept {
    function: Arc<Function>,
    signature: Signature,
    /// The object, as one of the method's class.
    receiver: Option<Bound>,
}

impl Kept {
    /// Returns the name of the class or namespace that the function lies in, or else "".
    fn owner(&self) -> &str {
        names::owner(&self.function.name).last().map_or("", |scope| names::last_word(scope))
    }

    fn template_arguments(&self) -> Vec<&str> {
        let mut all = names::template_arguments(names::without_qualifiers(&self.function.name));
        all.retain(|argument| !argument.is_empty());
        all
    }

    /// Returns whether the function takes its object or an argument by a reference that tells temporaries apart.
    fn has_rvalue_reference(&self) -> bool {
        let parameters = names::parameter_types(&self.function.symbol).unwrap_or_default();
        self.function.name.ends_with('&') || parameters.iter().any(|ty| ty.ends_with("&&"))
    }

    fn is_in_toolkit(&self) -> bool {
        let frames = self.function.frames(self.function.body_start());
        frames
            .first()
            .and_then(|frame| frame.line.as_ref())
            .is_some_and(|at| at.file.is_system_header())
    }

    fn spelled(&self) -> String {
        let types = Vec::from_iter(self.signature.parameters.iter().map(|ty| abridged(&ty.name)));
        let name = names::without_qualifiers(&self.function.name);
        format!("{}({}){}", abridged(name), types.join(", "), &self.function.name[name.len()..])
    }
}

impl Binder<'_> {
    /// Binds a call of a function, or of a method of `object`. Returns `None` if the kernel's code has
    /// nothing of this name for it. `least_fit` is for a call that has rivals of another sort.
    pub(super) fn device_call(
        &self,
        object: Option<&Bound>,
        name: &str,
        arguments: &[Bound],
        least_fit: Fit,
    ) -> ExprResult<Option<Bound>> {
        let declared = self.functions_in_source(name);
        let functions = self.frame.code().map(|code| code.image.module.functions_named(name));
        let functions = functions.into_iter().flatten().filter(|function| !function.is_kernel);
        let kept =
            Vec::from_iter(functions.filter_map(|it| self.in_reach(it, object, name, &declared)));
        if kept.is_empty() {
            return Ok(None);
        } else if !self.frame.is_recomputed() {
            return Err(ExpressionError::CallOnGpu(name.to_owned()));
        }
        let fitting = Vec::from_iter(
            kept.iter().filter(|it| it.signature.parameters.len() == arguments.len()),
        );
        let candidate = |&callee: &&Kept| {
            let pairs = arguments.iter().zip(&callee.signature.parameters);
            let mut passed: Vec<_> =
                pairs.map(|(given, wanted)| Argument::new(given, wanted)).collect::<Option<_>>()?;
            let fit = passed.iter().map(|argument| argument.fit).min().unwrap_or(Fit::Exact);
            let mut object_fit = Fit::Exact;
            if let (Some(value), Some(class)) = (callee.receiver.clone(), &callee.signature.object)
            {
                object_fit = constness(&value.ty, class)?;
                passed.insert(0, Argument { value, is_reference: true, fit: object_fit });
            }
            let rivals = rivals(callee, &declared, arguments.len());
            let is_sure = is_sure(callee, name, [fit, object_fit], &rivals, fitting.len());
            let is_overridden = declared.iter().any(|other| other.class != callee.owner());
            let polymorphic = object.filter(|it| it.ty.has_virtual_table() && !name.contains("::"));
            let polymorphic = polymorphic.filter(|_| is_overridden || rivals.is_empty()).cloned();
            let (function, result) = (callee.function.clone(), callee.signature.result.clone());
            (is_sure && fit >= least_fit).then_some(DeviceCall {
                function,
                result,
                arguments: passed,
                polymorphic,
            })
        };
        let calls = Vec::from_iter(fitting.iter().filter_map(candidate));
        // As in C++, the best must fit at least as well as each other one in every argument.
        let is_best = |call: &&DeviceCall| {
            let beats = |other: &DeviceCall| {
                call.arguments.iter().zip(&other.arguments).all(|(a, b)| a.fit >= b.fit)
            };
            calls.iter().all(beats)
        };
        match Vec::from_iter(calls.iter().filter(is_best))[..] {
            [call] if matches!(call.result.kind, Kind::Void) => {
                Err(ExpressionError::NoResult(name.to_owned()))
            }
            [call] => {
                Ok(Some(Bound::declared(&call.result, Term::DeviceCall(call.clone().into()))))
            }
            _ => Err(ExpressionError::NoOverload(kept.iter().map(Kept::spelled).collect())),
        }
    }

    /// Returns the functions of this name that the unchanged source declares.
    pub(super) fn functions_in_source(&self, name: &str) -> Vec<FunctionDeclaration> {
        let (scope, operator) = names::split_operator(name);
        let word = if operator.is_empty() { names::last_word(scope) } else { operator };
        self.declarations_of(word).map(|all| all.functions.clone()).unwrap_or_default()
    }

    /// Returns a function if the name can mean it: a method of the object's class or of a base in which
    /// nothing hides it, or a function that no other namespace's could be taken for.
    fn in_reach(
        &self,
        function: Arc<Function>,
        object: Option<&Bound>,
        name: &str,
        declared: &[FunctionDeclaration],
    ) -> Option<Kept> {
        let mut kept = Kept { signature: function.signature()?.clone(), function, receiver: None };
        let defines = |class: &Type| declared.iter().any(|it| it.is_method_of(class));
        let is_qualified = name.contains("::");
        match (object, &kept.signature.object) {
            (Some(object), Some(class)) if is_same_type(&object.ty, class) => {
                kept.receiver = Some(object.clone())
            }
            (Some(object), Some(class)) => {
                let base = only_base(&object.ty, class)?;
                let hides = |part: &Subobject| !base.contains(part) && defines(&part.ty);
                let is_visible = defines(class) && !object.ty.subobjects().iter().any(hides);
                kept.receiver =
                    Some((is_qualified || is_visible).then(|| object.clone().member(base.path))?);
            }
            // A static method of a class template could be that of another instance.
            (Some(object), None)
                if names::owner(&kept.function.name).last() == Some(&object.ty.class_name()) => {}
            (None, None) => {
                let mut others = declared.iter().filter(|it| it.class.is_empty());
                let owner = names::owner(&kept.function.name);
                let is_only_home = !declared.is_empty() && others.all(|it| it.namespaces == owner);
                (is_qualified || is_only_home || self.depth_of(&owner).is_some()).then_some(())?
            }
            _ => return None,
        }
        Some(kept)
    }
}

/// Returns the definitions that could take a call of `callee` with so many arguments, its own included.
fn rivals<'a>(
    callee: &Kept,
    declared: &'a [FunctionDeclaration],
    count: usize,
) -> Vec<&'a FunctionDeclaration> {
    let has_defaults = declared.iter().any(|it| it.mentions("="));
    let is_rival = |other: &&FunctionDeclaration| {
        let is_near = other.class == callee.owner()
            || (other.class.is_empty() && callee.signature.object.is_none());
        let takes = other.parameters.len() == count
            || other.mentions("...")
            || (has_defaults && other.parameters.len() > count);
        other.has_body && is_near && takes
    };
    declared.iter().filter(is_rival).collect()
}

/// Returns whether C++ would surely prefer `callee` to any rival that is not among the `kept_count`
/// that the kernel's code has. `fit` is that of its worst argument, and `object_fit` that of its object.
fn is_sure(
    callee: &Kept,
    name: &str,
    [fit, object_fit]: [Fit; 2],
    rivals: &[&FunctionDeclaration],
    kept_count: usize,
) -> bool {
    let parameters = names::parameter_types(&callee.function.symbol).unwrap_or_default().concat();
    let arguments = callee.template_arguments();
    // Arguments that are neither written nor deduced have defaults, which this instance may not have.
    let is_deduced = name.ends_with('>') || arguments.iter().all(|it| parameters.contains(it));
    match rivals {
        _ if rivals.len() == 1 || names::is_closure(callee.owner()) => {
            arguments.is_empty() || (is_deduced && fit >= Fit::Alike)
        }
        // The toolkit's headers are not read. Their overloads for the same types mean the same.
        [] => callee.is_in_toolkit() && is_deduced && fit >= Fit::Alike,
        _ if !arguments.is_empty() || callee.has_rvalue_reference() => false,
        _ => {
            let are_all_kept = kept_count == rivals.len();
            let least =
                |may_lose| if may_lose && !are_all_kept { Fit::Exact } else { Fit::AddsConst };
            fit >= least(rivals.iter().any(|it| it.takes_mutable()))
                && object_fit >= least(rivals.iter().any(|it| !it.is_const))
        }
    }
}
