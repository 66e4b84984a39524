//! What a name means in a frame. Where two things could be meant, neither is taken.

use super::ExprResult;
use super::bind::Binder;
use super::bound::{Bound, Coordinates, Term};
use super::hiding::OuterName;
use crate::arguments::argument_value;
use crate::locals::{Local, Role};
use crate::value::Value;
use std::sync::Arc;
use warpdbg_dwarf::Variable;
use warpdbg_report::{ExpressionError, closest};
use warpdbg_source::types::{Kind, Type};
use warpdbg_source::{SourceLine, names};

/// Damaged debug information can make a lambda capture itself.
const MAX_NESTED_LAMBDAS: usize = 16;

/// If `full` is `name` in some scope, returns that scope. `::name` must be the whole of `full`.
fn scope_of<'a>(full: &'a str, name: &str) -> Option<Vec<&'a str>> {
    let (words, wanted) = (names::scopes(full), names::scopes(name));
    let (scope, end) = words.split_at(words.len().checked_sub(wanted.len())?);
    (end == wanted && (scope.is_empty() || !name.starts_with("::"))).then(|| scope.to_vec())
}

impl Binder<'_> {
    /// Finds a name among locals, built-ins, template parameters, members of `*this`, globals and
    /// enumerators, in that order. Without debug information, arguments and shared arrays follow.
    pub(super) fn lookup(&self, name: &str) -> ExprResult<Bound> {
        let frame = self.frame;
        if frame.thread.is_stand_in() {
            return self.lookup_after_end(name);
        }
        if name == "this"
            && let Some(object) = self.this()
        {
            return Ok(object);
        }
        let mut tiles = frame.tiles();
        if let Some(tile) =
            tiles.as_mut().and_then(|all| all.extract_if(.., |it| it.name == name).next())
        {
            return Ok(Bound { ty: frame.tile_value(&tile).ty, term: Term::Tile(Arc::new(tile)) });
        }
        let nearby = self.local(name).or_else(|| built_in(name));
        if let Some(bound) = nearby.or_else(|| self.template_parameter(name)) {
            return Ok(bound);
        }
        if let Some(bound) = self.implicit_member(name)? {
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
            let undescribed = || match &tiles {
                Some(known) => {
                    let suggestion = closest(name, known.iter().map(|tile| tile.name.as_str()));
                    ExpressionError::NoSuchVariable { name: name.to_owned(), suggestion }
                }
                None => frame.lack_of_variables(),
            };
            return found.ok_or_else(undescribed)?.map(Bound::fixed);
        }
        let known = frame.source().variables.iter().chain(frame.globals());
        let known = known.map(|variable| variable.name.as_str());
        let known = known.chain(["threadIdx", "blockIdx", "blockDim", "gridDim"]);
        let suggestion = closest(name, known);
        Err(ExpressionError::NoSuchVariable { name: name.to_owned(), suggestion })
    }

    /// Looks a name up in a kernel that has ended, where nothing of a thread or a block is left.
    fn lookup_after_end(&self, name: &str) -> ExprResult<Bound> {
        if let Some(argument) = argument_value(self.frame.thread, name) {
            return Ok(Bound::fixed(argument));
        }
        let launch_wide = built_in(name).filter(|_| !name.ends_with("Idx"));
        if let Some(bound) = launch_wide.or_else(|| self.template_parameter(name)) {
            return Ok(bound);
        }
        if let Some(variable) = self.global(name)? {
            return Ok(Bound::declared(&variable.ty, Term::Global(variable.clone())));
        }
        match self.enumerator(name)? {
            Some(value) => Ok(Bound::fixed(value)),
            None => Err(ExpressionError::GoneWithKernel(name.to_owned())),
        }
    }

    fn local(&self, name: &str) -> Option<Bound> {
        let Local { declared, role } = self.frame.find_local(name)?;
        let variable = Bound::declared(&declared.ty, Term::Local(declared.clone()));
        Some(if let Role::Binding(part) = role { variable.member(vec![part]) } else { variable })
    }

    /// Binds the source's `this`. In a lambda, the debug information's `this` is the closure, and
    /// the source's is the one that the closure has captured, if any.
    fn this(&self) -> Option<Bound> {
        let mut this = self.local("this")?;
        for _ in 0..MAX_NESTED_LAMBDAS {
            let Kind::Pointer(to) = &this.ty.kind else { break };
            let closure = to.target();
            let Some(captured) = closure.members().iter().find(|member| member.name == "this")
            else {
                break;
            };
            this = this.followed().member(vec![captured.clone()]);
            if this.ty.is_aggregate() {
                this = this.address();
            }
        }
        Some(this)
    }

    /// Looks among a lambda's captures, and then among the members of `*this`.
    fn implicit_member(&self, name: &str) -> ExprResult<Option<Bound>> {
        let objects = [self.local("this"), self.this()].into_iter().flatten();
        for object in objects.map(Bound::followed).filter(|_| !name.starts_with("::")) {
            if let Some(path) = self.member_path(&object.ty, name)? {
                if !object.ty.is_closure() {
                    self.require_no_local(name)?;
                }
                return Ok(Some(self.named_member(object, path)));
            }
            let bases = object.ty.subobjects();
            if let Some(base) = bases.iter().find(|base| matches!(base.ty.kind, Kind::Unsupported))
                && !name.contains("::")
            {
                let (name, base) = (name.to_owned(), base.ty.name.clone());
                return Err(ExpressionError::UndecodedBase { name, base });
            }
        }
        Ok(None)
    }

    /// Finds a variable outside functions. As in C++, the function's own namespaces are searched
    /// from the inside out. Failing that, any namespace will do.
    fn global(&self, name: &str) -> ExprResult<Option<&Arc<Variable>>> {
        let plain = names::last_word(name);
        let globals = self.frame.globals().iter().filter(|global| global.name.ends_with(plain));
        let mut found = Vec::from_iter(
            globals.filter_map(|global| Some((global, scope_of(&global.name, name)?))),
        );
        let closeness = |(global, scope): &(&Arc<Variable>, Vec<&str>)| {
            let file = |at: &Option<SourceLine>| Some(at.as_ref()?.file.clone());
            // Two files can each have a static variable of one name.
            let is_here = file(&global.declared) == file(&self.frame.source().line);
            Some((self.depth_of(scope)?, is_here))
        };
        let best = found.iter().map(closeness).max();
        found.retain(|candidate| Some(closeness(candidate)) == best);
        // A constant is described again in each unit that uses it.
        found.dedup_by_key(|(global, _)| (&global.name, &global.declared));
        let describe = |(global, _): &(&Arc<Variable>, _)| match &global.declared {
            Some(at) => format!("{} ({}:{})", global.name, at.file.name(), at.line),
            None => global.name.clone(),
        };
        if found.len() > 1 {
            return Err(ambiguous(name, found.iter().map(describe)));
        }
        let Some((global, scope)) = found.pop() else { return Ok(None) };
        if name == plain {
            self.require_unhidden(name, &OuterName { scope, declared: global.declared.as_ref() })?;
        }
        Ok(Some(global))
    }

    fn template_parameter(&self, name: &str) -> Option<Bound> {
        let code = self.frame.code()?;
        let (ty, value) =
            code.function.template_value(code.offset, self.frame.inline_depth, name)?;
        Some(Bound::fixed(Value::computed(ty, value as u128)))
    }

    fn enumerator(&self, name: &str) -> ExprResult<Option<Value>> {
        let (Some(code), plain) = (self.frame.code(), names::last_word(name)) else {
            return Ok(None);
        };
        let around =
            |ty: &Type| ty.name.rsplit_once("::").map_or("", |(scope, _)| scope).to_owned();
        let mut found = code.image.module.enumerators_named(plain);
        found.retain(|(ty, _)| {
            let spellings = [ty.name.clone(), around(ty)].map(|scope| format!("{scope}::{plain}"));
            spellings.iter().any(|full| scope_of(full, name).is_some())
        });
        found.dedup_by_key(|(_, value)| *value);
        if found.len() > 1 {
            let meanings = found.iter().map(|(ty, _)| format!("{}::{plain}", ty.name));
            return Err(ambiguous(name, meanings));
        }
        let Some((ty, value)) = found.pop() else { return Ok(None) };
        if name == plain {
            let scope = around(&ty);
            let outer = OuterName { scope: names::scopes(&scope), declared: None };
            self.require_unhidden(name, &outer)?;
        }
        Ok(Some(Value::computed(ty, value as u128)))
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

pub(super) fn ambiguous(name: &str, meanings: impl Iterator<Item = String>) -> ExpressionError {
    ExpressionError::Ambiguous { name: name.to_owned(), meanings: meanings.collect() }
}
