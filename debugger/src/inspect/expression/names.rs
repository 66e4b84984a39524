//! What a name means in a frame. Where two things could be meant, neither is taken.

use super::bind::Binder;
use super::bound::{Bound, Coordinates, Term};
use super::mistake::{Checked, Mistake};
use crate::error::closest;
use crate::inspect::arguments::argument_value;
use crate::inspect::value::Value;
use std::sync::Arc;
use warpdbg_dwarf::Variable;
use warpdbg_dwarf::types::Type;

/// Whether `full` is `name`, or `name` in some namespace.
fn ends_in(full: &str, name: &str) -> bool {
    full.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"))
}

fn ambiguous(name: &str, meanings: impl Iterator<Item = String>) -> Mistake {
    Mistake::Type(format!("'{name}' could be {}", meanings.collect::<Vec<_>>().join(" or ")))
}

impl Binder<'_> {
    pub(super) fn lookup(&self, name: &str) -> Checked<Bound> {
        let frame = self.frame;
        let own_member = || self.local("this")?.followed().member(name);
        let nearby = self.local(name).or_else(|| built_in(name));
        if let Some(bound) = nearby.or_else(|| self.template_parameter(name)).or_else(own_member) {
            return Ok(bound);
        }
        if let Some(variable) = self.global(name)? {
            return Ok(Bound::declared(&variable.ty, Term::Global(variable.clone())));
        }
        if let Some(value) = self.enumerator(name)? {
            return Ok(Bound::fixed(value));
        }
        if !frame.has_debug_info() {
            self.asked_kernel.set(true);
            let found =
                argument_value(frame.thread, name).map(Ok).or_else(|| frame.shared_array(name));
            let found =
                found.ok_or_else(|| Mistake::NoDebugInfo { function: frame.site().function })?;
            return found.map(Bound::fixed).map_err(Mistake::Type);
        }
        let known = frame.source().variables.iter().chain(frame.globals());
        let known = known.map(|variable| variable.name.as_str());
        let known = known.chain(["threadIdx", "blockIdx", "blockDim", "gridDim"]);
        Err(Mistake::NoSuchVariable { name: name.to_owned(), suggestion: closest(name, known) })
    }

    fn local(&self, name: &str) -> Option<Bound> {
        let variable = self.frame.local(name)?;
        Some(Bound::declared(&variable.ty, Term::Local(variable.clone())))
    }

    /// As in C++, the function's own namespaces are searched from the inside out. Failing that,
    /// any namespace will do.
    fn global(&self, name: &str) -> Checked<Option<&Arc<Variable>>> {
        let mut found: Vec<_> =
            self.frame.globals().iter().filter(|g| ends_in(&g.name, name)).collect();
        let closeness = |global: &Variable| {
            let namespace = &global.name[..global.name.len() - name.len()];
            let file = |at: &Option<warpdbg_dwarf::SourceLine>| Some(at.as_ref()?.file.clone());
            // Two files can each have a static variable of one name.
            let is_here = file(&global.declared) == file(&self.frame.source().line);
            self.frame
                .source()
                .function
                .starts_with(namespace)
                .then_some((namespace.len(), is_here))
        };
        let best = found.iter().map(|global| closeness(global)).max();
        found.retain(|global| Some(closeness(global)) == best);
        // A constant is described again in each unit that uses it.
        found.dedup_by_key(|global| (&global.name, &global.declared));
        let describe = |global: &&Arc<Variable>| match &global.declared {
            Some(at) => format!("{} ({}:{})", global.name, at.file.name(), at.line),
            None => global.name.clone(),
        };
        match found.as_slice() {
            [_, _, ..] => Err(ambiguous(name, found.iter().map(describe))),
            _ => Ok(found.pop()),
        }
    }

    fn template_parameter(&self, name: &str) -> Option<Bound> {
        let code = self.frame.code()?;
        let (ty, value) =
            code.function.template_value(code.offset, self.frame.inline_depth, name)?;
        Some(Bound::fixed(Value::computed(ty, value as u128)))
    }

    fn enumerator(&self, name: &str) -> Checked<Option<Value>> {
        let (Some(code), (scope, plain)) =
            (self.frame.code(), name.rsplit_once("::").unwrap_or(("", name)))
        else {
            return Ok(None);
        };
        let mut found = code.image.module.enumerators_named(plain);
        found.retain(|(ty, _)| {
            let around = ty.name.rsplit_once("::").map_or("", |(around, _)| around);
            scope.is_empty() || ends_in(&ty.name, scope) || ends_in(around, scope)
        });
        found.dedup_by_key(|(_, value)| *value);
        match found.as_slice() {
            [_, _, ..] => {
                Err(ambiguous(name, found.iter().map(|(ty, _)| format!("{}::{plain}", ty.name))))
            }
            _ => Ok(found.pop().map(|(ty, value)| Value::computed(ty, value as u128))),
        }
    }
}

fn built_in(name: &str) -> Option<Bound> {
    let (ty, which) = match name {
        "threadIdx" => ("uint3", Coordinates::ThreadIdx),
        "blockIdx" => ("uint3", Coordinates::BlockIdx),
        "blockDim" => ("dim3", Coordinates::BlockDim),
        "gridDim" => ("dim3", Coordinates::GridDim),
        "warpSize" => return Some(Bound::fixed(Value::computed(Type::integer(4, true), 32))),
        _ => return None,
    };
    Some(Bound { ty: Type::builtin(ty)?, term: Term::Coordinates(which) })
}
