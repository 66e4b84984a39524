//! Looks a name up in a class and its bases, by the rules of C++.

use super::ExprResult;
use super::bind::Binder;
use super::bound::{Bound, Term};
use super::names::ambiguous;
use std::sync::Arc;
use warpdbg_report::ExpressionError;
use warpdbg_source::types::{Member, Subobject, Type};
use warpdbg_source::{DeclarationKind, DeclarationScope, names};

/// Returns the path to a member that `class` itself declares, through any anonymous unions.
fn declared_in(class: &Type, name: &str) -> Option<Vec<Member>> {
    class.members().iter().filter(|member| !member.is_base).find_map(|member| {
        let inner = match member.name.as_str() {
            "" => declared_in(&member.ty, name)?,
            other => (other == name).then(Vec::new)?,
        };
        Some([member.clone()].into_iter().chain(inner).collect())
    })
}

/// Returns the shortest name that means this base alone, such as `Top` or `Left::Top`.
pub(crate) fn base_name(all: &[Subobject], path: &[Member]) -> String {
    let names = Vec::from_iter(path.iter().map(|base| base.ty.class_name()));
    let namesakes = all.iter().filter(|other| Some(&other.ty.class_name()) == names.last());
    match names.last() {
        Some(name) if namesakes.count() == 1 => (*name).to_owned(),
        _ => names.join("::"),
    }
}

impl Binder<'_> {
    /// Returns the members that lead to `name`, or `None` if `class` has none of that name. It may
    /// be qualified, as in `Base::x`.
    pub(super) fn member_path(
        &self,
        class: &Arc<Type>,
        name: &str,
    ) -> ExprResult<Option<Vec<Member>>> {
        let (qualifiers, plain) = name.rsplit_once("::").unwrap_or(("", name));
        let all = class.subobjects();
        let Some(start) = qualified_base(&all, qualifiers)? else { return Ok(None) };
        let searched = Vec::from_iter(all.iter().filter(|part| self.derives_from(start, part)));
        let found = Vec::from_iter(
            searched.iter().filter_map(|&part| Some((part, declared_in(&part.ty, plain)?))),
        );
        let is_hidden = |part: &Subobject| {
            let mut classes = found.iter().map(|(other, _)| *other);
            classes.any(|other| !std::ptr::eq(other, part) && self.derives_from(other, part))
        };
        match &Vec::from_iter(found.iter().filter(|(part, _)| !is_hidden(part)))[..] {
            // A base itself can be named like a member.
            [] => Ok(qualified_base(&all, name)?
                .filter(|base| !base.path.is_empty())
                .map(|base| base.path.clone())),
            [(part, path)] => {
                if !std::ptr::eq(*part, start) {
                    self.require_no_static_member(&searched, part, plain, found.len() > 1)?;
                }
                Ok(Some([&part.path[..], path].concat()))
            }
            several => {
                let spelled = |(part, _): &&(&Subobject, _)| {
                    format!("{}::{plain}", base_name(&all, &part.path))
                };
                Err(ambiguous(name, several.iter().map(spelled)))
            }
        }
    }

    pub(super) fn member(&self, object: Bound, name: &str) -> ExprResult<Bound> {
        let path =
            self.member_path(&object.ty, name)?.ok_or_else(|| no_member(&object.ty, name))?;
        Ok(self.named_member(object, path))
    }

    /// Binds a member that the user has named. That of a `const` object is `const` too, unless the
    /// source says `mutable`. Only a call, which needs the interpreter, depends on this.
    pub(super) fn named_member(&self, mut object: Bound, path: Vec<Member>) -> Bound {
        let is_mutable = |member: &Member| {
            let class = DeclarationScope::Class(names::last_word(&member.class).to_owned());
            let declarations = self.declarations_of(&member.name);
            let mut all = declarations.iter().flat_map(|declarations| &declarations.all);
            all.any(|it| it.kind == DeclarationKind::MutableField && it.scope == class)
        };
        if object.ty.is_const && self.frame.is_recomputed() && path.last().is_some_and(is_mutable) {
            object.ty = Arc::new(Type { is_const: false, ..Type::clone(&object.ty) });
        }
        object.member(path)
    }

    /// Returns whether `base` is `derived` or one of its bases. A virtual base lies outside the
    /// bytes of the classes that have it, and only their complete types tell which those are.
    fn derives_from(&self, derived: &Subobject, base: &Subobject) -> bool {
        let has_virtual_base = |shared: &Member| {
            let Some(code) = self.frame.code() else { return false };
            let classes = code.image.module.classes_named(derived.ty.class_name());
            let same = classes.iter().filter(|class| class.is_same_class(&derived.ty));
            let mut members = same.flat_map(|class| class.members());
            members.any(|member| member.is_virtual && member.ty.is_same_class(&shared.ty))
        };
        derived.contains(base)
            || base.path.first().filter(|first| first.is_virtual).is_some_and(has_virtual_base)
    }

    /// Checks that nothing which the debug information leaves out hides an inherited member.
    fn require_no_static_member(
        &self,
        searched: &[&Subobject],
        owner: &Subobject,
        name: &str,
        has_namesakes: bool,
    ) -> ExprResult<()> {
        let Some(declarations) = self.declarations_of(name) else { return Ok(()) };
        let others = || searched.iter().filter(|part| !self.derives_from(owner, part));
        for declaration in &declarations.all {
            let DeclarationScope::Class(class) = &declaration.scope else { continue };
            let hides = match declaration.kind {
                DeclarationKind::Field | DeclarationKind::MutableField => false,
                DeclarationKind::Using => has_namesakes,
                _ => true,
            };
            if hides && others().any(|part| part.ty.class_name() == class) {
                let rival = format!("{class}::{name} ({}:{})", declaration.file, declaration.line);
                let owner = owner.ty.class_name().to_owned();
                return Err(ExpressionError::HiddenMember { name: name.to_owned(), rival, owner });
            }
        }
        Ok(())
    }
}

impl Bound {
    pub fn member(self, path: Vec<Member>) -> Self {
        let ty = path.last().map_or(&self.ty, |member| &member.ty).clone();
        let ty = if self.ty.is_const { ty.as_const() } else { ty };
        Self::declared(&ty, Term::Member(self.into(), path))
    }
}

/// Returns the subobject that `Left::Top` means, or the whole object if there are no qualifiers.
/// Words before the last that name no base are taken for namespaces.
fn qualified_base<'a>(all: &'a [Subobject], qualifiers: &str) -> ExprResult<Option<&'a Subobject>> {
    let mut words = qualifiers.rsplit("::").filter(|word| !word.is_empty());
    let Some(last) = words.next() else { return Ok(all.first()) };
    let mut found = Vec::from_iter(all.iter().filter(|part| part.ty.class_name() == last));
    for word in words {
        let outer = Vec::from_iter(all.iter().filter(|part| part.ty.class_name() == word));
        let is_within = |part: &&Subobject| outer.iter().any(|outer| outer.contains(part));
        if found.iter().any(is_within) {
            found.retain(is_within);
        }
    }
    let meanings = found.iter().map(|part| base_name(all, &part.path));
    if found.len() > 1 { Err(ambiguous(qualifiers, meanings)) } else { Ok(found.pop()) }
}

fn no_member(ty: &Type, name: &str) -> ExpressionError {
    let known = ty.members().iter().map(|member| member.name.clone()).collect();
    ExpressionError::NoSuchMember { ty: ty.name.clone(), name: name.to_owned(), known }
}
