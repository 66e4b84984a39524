//! Checks that a name which the debug information has is not hidden by one that it lacks.
//!
//! nvcc describes no static members, no constants outside functions and no using-declarations, so
//! only the source can show them.

use super::ExprResult;
use super::bind::Binder;
use std::sync::Arc;
use warpdbg_report::ExpressionError;
use warpdbg_source::{DeclarationKind, DeclarationScope, NameDeclaration, NameDeclarations};
use warpdbg_source::{SourceLine, names};

/// A variable outside functions, or an enumerator, that a plain name was found to mean.
pub(super) struct OuterName<'a> {
    /// The namespaces and classes around it, outermost first.
    pub scope: Vec<&'a str>,
    /// The variable's declaration, or `None` for an enumerator.
    pub declared: Option<&'a SourceLine>,
}

impl Binder<'_> {
    /// Returns the source's declarations of a name, or `None` without the unchanged source.
    pub(super) fn declarations_of(&self, name: &str) -> Option<Arc<NameDeclarations>> {
        let here = self.frame.source().line.as_ref()?;
        self.frame.code()?.image.module.declarations_of(&here.file, name)
    }

    /// Returns how many scopes deep `scope` is, if the frame's function lies in it or is it.
    pub(super) fn depth_of(&self, scope: &[&str]) -> Option<usize> {
        names::scopes(&self.frame.source().function).starts_with(scope).then_some(scope.len())
    }

    /// Fails if the source declares something of this name that may be nearer than `found`.
    pub(super) fn require_unhidden(&self, name: &str, found: &OuterName<'_>) -> ExprResult<()> {
        let full_name = format!("::{}", [&found.scope[..], &[name]].concat().join("::"));
        let function = &self.frame.source().function;
        let mut around = names::scopes(function);
        around.pop();
        let depth = self.depth_of(&found.scope);
        let Some(declarations) = self.declarations_of(name) else {
            if !self.frame.has_debug_info() || around.len() <= depth.unwrap_or(0) {
                return Ok(());
            }
            return Err(ExpressionError::NeedsSource { function: function.to_string(), full_name });
        };
        let enumerators =
            declarations.all.iter().filter(|other| other.kind == DeclarationKind::Enumerator);
        let has_one_enumerator = enumerators.count() == 1;
        let is_itself = |other: &NameDeclaration| match found.declared {
            Some(at) => at.line == other.line && at.file.name() == other.file,
            None => other.kind == DeclarationKind::Enumerator && has_one_enumerator,
        };
        let is_in_source = found.declared.is_none() || declarations.all.iter().any(is_itself);
        let hides = |other: &&NameDeclaration| match &other.scope {
            _ if is_itself(other) => false,
            DeclarationScope::Local(_) => self.is_visible_local(other),
            DeclarationScope::Class(class) if found.scope.last() == Some(&&**class) => false,
            // Empty bases are not described, so any class may be a base of the function's.
            DeclarationScope::Class(class) => match other.kind {
                DeclarationKind::Field | DeclarationKind::MutableField | DeclarationKind::Using => {
                    around.iter().any(|scope| names::last_word(scope) == class)
                }
                _ => !around.is_empty(),
            },
            DeclarationScope::Namespace(scope) if *scope == found.scope => {
                !is_in_source && other.kind == DeclarationKind::Variable
            }
            DeclarationScope::Namespace(scope) => {
                let is_opened = |last| declarations.opened_namespaces.contains(last);
                let words = Vec::from_iter(scope.iter().map(String::as_str));
                self.depth_of(&words) > depth || scope.last().is_some_and(is_opened)
            }
        };
        // With no other candidate, a using-declaration can only name the one that was found.
        let has_rival = declarations.all.iter().any(|other| {
            !is_itself(other)
                && !matches!(other.scope, DeclarationScope::Local(_))
                && matches!(other.kind, DeclarationKind::Variable | DeclarationKind::Enumerator)
        });
        let mut hiding = declarations.all.iter().filter(hides);
        let rival = hiding.find(|other| other.kind != DeclarationKind::Using || has_rival);
        rival.map_or(Ok(()), |rival| hidden_by(name, rival, &full_name))
    }

    /// Checks that no undescribed local hides a member that was named without `this->`.
    pub(super) fn require_no_local(&self, name: &str) -> ExprResult<()> {
        let declarations = self.declarations_of(name);
        let mut all = declarations.iter().flat_map(|declarations| &declarations.all);
        let local = all.find(|other| self.is_visible_local(other));
        local.map_or(Ok(()), |local| hidden_by(name, local, &format!("this->{name}")))
    }

    fn is_visible_local(&self, declaration: &NameDeclaration) -> bool {
        let (DeclarationScope::Local(lines), Some(here)) =
            (&declaration.scope, &self.frame.source().line)
        else {
            return false;
        };
        declaration.kind != DeclarationKind::Extern
            && declaration.file == here.file.name()
            && lines.contains(&here.line)
    }
}

fn hidden_by(name: &str, declaration: &NameDeclaration, unambiguous: &str) -> ExprResult<()> {
    let line = format!("{}:{}", declaration.file, declaration.line);
    Err(ExpressionError::Hidden { name: name.into(), line, qualified: unambiguous.into() })
}
