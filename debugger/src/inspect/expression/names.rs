//! What a name means in a frame. Where two things could be meant, neither is taken.

use crate::error::closest;
use crate::inspect::arguments::argument_value;
use crate::inspect::frame::Frame;
use crate::inspect::value::{Storage, Value};
use crate::{Error, Result};
use std::sync::Arc;
use warpdbg_dwarf::Variable;
use warpdbg_dwarf::types::Type;

/// Whether `full` is `name`, or `name` in some namespace.
fn ends_in(full: &str, name: &str) -> bool {
    full.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"))
}

fn ambiguous(name: &str, meanings: impl Iterator<Item = String>) -> Error {
    Error::Type(format!("'{name}' could be {}", meanings.collect::<Vec<_>>().join(" or ")))
}

impl Frame<'_> {
    pub(super) fn lookup(&self, name: &str) -> Result<Value> {
        let own_member = || {
            let this = self.follow(&self.value_of(self.local("this")?))?;
            self.member_named(&this, name)
        };
        let nearby = self.local(name).map(|variable| self.value_of(variable));
        let nearby =
            nearby.or_else(|| self.built_in(name)).or_else(|| self.template_parameter(name));
        if let Some(value) = nearby.or_else(own_member) {
            return Ok(value);
        }
        if let Some(variable) = self.global(name)? {
            return Ok(self.value_of(variable));
        }
        if let Some(value) = self.enumerator(name)? {
            return Ok(value);
        }
        if !self.has_debug_info() {
            return argument_value(self.thread, name)
                .ok_or_else(|| Error::NoDebugInfo(self.site().function));
        }
        let known = self.source().variables.iter().chain(self.globals());
        let known = known.map(|variable| variable.name.as_str());
        let known = known.chain(["threadIdx", "blockIdx", "blockDim", "gridDim"]);
        Err(Error::NoSuchVariable { name: name.to_owned(), suggestion: closest(name, known) })
    }

    /// As in C++, the function's own namespaces are searched from the inside out. Failing that,
    /// any namespace will do.
    fn global(&self, name: &str) -> Result<Option<&Arc<Variable>>> {
        let mut found: Vec<_> = self.globals().iter().filter(|g| ends_in(&g.name, name)).collect();
        let closeness = |global: &Variable| {
            let namespace = &global.name[..global.name.len() - name.len()];
            let file = |at: &Option<warpdbg_dwarf::SourceLine>| Some(at.as_ref()?.file.clone());
            // Two files can each have a static variable of one name.
            let is_here = file(&global.declared) == file(&self.source().line);
            self.source().function.starts_with(namespace).then_some((namespace.len(), is_here))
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

    fn template_parameter(&self, name: &str) -> Option<Value> {
        let code = self.code()?;
        let (ty, value) = code.function.template_value(code.offset, self.inline_depth, name)?;
        Some(Value::computed(ty, value as u128))
    }

    fn enumerator(&self, name: &str) -> Result<Option<Value>> {
        let (Some(code), (scope, plain)) =
            (self.code(), name.rsplit_once("::").unwrap_or(("", name)))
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

    fn built_in(&self, name: &str) -> Option<Value> {
        let id = self.thread.lane.thread;
        let (ty, axes) = match name {
            "threadIdx" => ("uint3", id.thread()),
            "blockIdx" => ("uint3", id.block),
            "blockDim" => ("dim3", id.grid.threads),
            "gridDim" => ("dim3", id.grid.blocks),
            "warpSize" => return Some(Value::computed(Type::integer(4, true), 32)),
            _ => return None,
        };
        let bytes = axes.0.iter().flat_map(|axis| axis.to_le_bytes()).collect();
        Some(Value::new(Type::builtin(ty)?, Storage::Computed(bytes)))
    }
}
