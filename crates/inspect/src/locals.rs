//! A frame's variables under the names that the source gives them.
//!
//! nvcc describes a lambda's captures as members of `this`, and a structured binding as one object
//! with a name such as `__T9`. Each capture and each bound name is listed as a variable of its own.

use crate::Frame;
use std::collections::HashSet;
use std::sync::Arc;
use warpdbg_dwarf::Variable as Declared;
use warpdbg_report::Variable;
use warpdbg_source::types::{Kind, Member, Type};

/// One variable of a frame, as the source has it.
pub(crate) struct Local<'a> {
    /// The variable that the debug information has, which is this one or holds it.
    pub declared: &'a Arc<Declared>,
    pub role: Role,
}

/// How a [`Local`] relates to its variable in the debug information.
pub(crate) enum Role {
    Itself,
    /// A member of the closure that `this` points to.
    Capture(Member),
    /// One name of a structured binding. The member has that name.
    Binding(Member),
    /// The object of a structured binding whose names are not known, with its line.
    Unnamed(u32),
}

/// Returns whether nvcc has made up a variable, for a structured binding or a range-based loop.
fn is_generated(variable: &Declared) -> bool {
    variable.name.strip_prefix("__T").is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Returns what a structured binding names in an array or in a class that has no `get`.
fn bound_parts(ty: &Arc<Type>, count: usize) -> Option<Vec<Member>> {
    let parts = match &ty.kind {
        Kind::Reference(to) => {
            return bound_parts(&Some(to.target()).filter(|ty| ty.is_aggregate())?, count);
        }
        Kind::Array { element, count: Some(length) } if *length == count as u64 => {
            let at =
                |index: u64| Member::new("", element.clone(), index.wrapping_mul(element.size));
            (0..*length).map(at).collect()
        }
        // C++ demands that one class, which may be a base, declares all the members.
        _ => ty.subobjects().iter().filter(|part| !part.is_virtual()).find_map(|part| {
            let fields = part.ty.members().iter().filter(|it| !it.is_base && it.name != "__vptr");
            let moved = |it: &Member| Member {
                offset: it.offset.wrapping_add(part.offset()),
                ..it.clone()
            };
            Some(Vec::from_iter(fields.map(moved))).filter(|fields| !fields.is_empty())
        })?,
    };
    Some(parts).filter(|parts| parts.len() == count)
}

impl Frame<'_> {
    /// Reads every variable in the frame, innermost scope first.
    pub fn locals(&self) -> Vec<Variable> {
        self.list_locals().iter().map(|local| self.read_local(local)).collect()
    }

    /// Lists every variable in the frame, innermost scope first.
    pub(crate) fn list_locals(&self) -> Vec<Local<'_>> {
        let all = self.source().variables.iter().map(|declared| (declared, self.roles(declared)));
        all.flat_map(|(declared, roles)| {
            roles.into_iter().map(move |role| Local { declared, role })
        })
        .collect()
    }

    /// Finds the innermost variable or structured binding of this name. A capture is no such thing.
    pub(crate) fn find_local(&self, name: &str) -> Option<Local<'_>> {
        self.source().variables.iter().find_map(|declared| {
            let is_wanted = |role: &Role| matches!(role, Role::Binding(part) if part.name == name);
            let role = match declared.name == name {
                true => Role::Itself,
                false if is_generated(declared) => {
                    self.roles(declared).into_iter().find(is_wanted)?
                }
                false => return None,
            };
            Some(Local { declared, role })
        })
    }

    /// Returns the variable that a name means, if the debug information has it under that name.
    pub(crate) fn local(&self, name: &str) -> Option<&Arc<Declared>> {
        let Local { declared, role } = self.find_local(name)?;
        matches!(role, Role::Itself).then_some(declared)
    }

    pub(crate) fn read_local(&self, Local { declared, role }: &Local<'_>) -> Variable {
        let (object, part) = match role {
            Role::Itself => return self.reader().variable(declared),
            Role::Unnamed(line) => {
                let name = format!("[bound on line {line}]");
                return Variable { name, ..self.reader().variable(declared) };
            }
            Role::Capture(part) => (self.follow(&self.value_of(declared)), part),
            Role::Binding(part) => (Some(self.value_of(declared)), part),
        };
        let mut value =
            self.referent(object.unwrap_or_else(|| self.value_of(declared)).member(part));
        // A lambda that captures `*this` has a copy of the object, and `this` is its address.
        if part.name == "this" && value.ty.is_aggregate() {
            value = self.address_of(&value).unwrap_or(value);
        }
        self.reader().named(&part.name, &value)
    }

    fn roles(&self, variable: &Declared) -> Vec<Role> {
        match (&variable.ty.kind, &variable.declared) {
            (_, None) if is_generated(variable) => Vec::new(),
            (_, Some(at)) if is_generated(variable) => {
                self.bindings(variable).unwrap_or_else(|| vec![Role::Unnamed(at.line)])
            }
            (Kind::Pointer(to), _) if variable.name == "this" && to.target().is_closure() => {
                // After a copy of `*this`, nvcc keeps the original's address, which the source cannot name.
                let (closure, mut names) = (to.target(), HashSet::new());
                let captures =
                    closure.members().iter().filter(|capture| names.insert(&capture.name));
                captures.cloned().map(Role::Capture).collect()
            }
            _ => vec![Role::Itself],
        }
    }

    /// Returns the names that a generated variable is bound to, if the source tells them for sure.
    fn bindings(&self, object: &Declared) -> Option<Vec<Role>> {
        let at = object.declared.as_ref()?;
        let declarations = self.code()?.image.module.structured_bindings(at)?;
        let on_line = || self.source().variables.iter().filter(|it| it.declared == object.declared);
        let objects = Vec::from_iter(on_line().filter(|variable| is_generated(variable)));
        // Within one scope they keep the order of the source.
        let is_matched = objects.len() == declarations.len()
            && objects.iter().all(|other| other.scope() == object.scope());
        let position = objects.iter().position(|other| other.name == object.name);
        let names = &declarations[position.filter(|_| is_matched)?];
        // For a class with `get`, such as a tuple, each name is a variable of its own.
        if on_line().any(|variable| names.contains(&variable.name)) {
            return Some(Vec::new());
        }
        let named =
            |(part, name): (Member, &String)| Role::Binding(Member { name: name.clone(), ..part });
        Some(bound_parts(&object.ty, names.len())?.into_iter().zip(names).map(named).collect())
    }
}
