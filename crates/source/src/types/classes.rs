//! The base classes within an object.

use super::{Kind, Member, Type};
use crate::names;
use std::sync::Arc;

/// A limit above any real class's bases, since damaged input can double them at each level.
const MAX_SUBOBJECTS: usize = 4096;

/// An object of some class, or one of the bases in it.
#[derive(Debug, Clone)]
pub struct Subobject {
    pub ty: Arc<Type>,
    /// The bases that lead to this subobject. Empty for the object itself.
    pub path: Vec<Member>,
}

impl Subobject {
    /// Returns where this subobject starts, provided that the object is no base of a larger one.
    pub fn offset(&self) -> u64 {
        self.path.iter().fold(0, |sum, base| sum.wrapping_add(base.offset))
    }

    /// Returns whether the path to this subobject leads through a virtual base.
    pub fn is_virtual(&self) -> bool {
        self.path.iter().any(|base| base.is_virtual)
    }

    /// Returns whether `other` is this subobject, or lies within its bytes.
    pub fn contains(&self, other: &Self) -> bool {
        let is_same_step = |(a, b): (&Member, &Member)| a.offset == b.offset && a.name == b.name;
        self.path.len() <= other.path.len() && self.path.iter().zip(&other.path).all(is_same_step)
    }
}

impl Type {
    /// Returns the members and bases of a struct, class or union. Empty for any other type.
    pub fn members(&self) -> &[Member] {
        if let Kind::Struct(members) = &self.kind { members } else { &[] }
    }

    /// Returns a class's name with its template arguments, which no typedef changes. It is empty for a
    /// class with no members.
    pub fn declared_name(&self) -> &str {
        self.members().first().map_or("", |member| &member.class)
    }

    /// Returns a class's name, without typedefs, qualifiers, namespaces and template arguments.
    pub fn class_name(&self) -> &str {
        let name = Some(self.declared_name()).filter(|name| !name.is_empty()).unwrap_or(&self.name);
        names::last_word(name.trim_start_matches("const ").trim_start_matches("volatile "))
    }

    /// Returns whether two classes have the same name and members. Virtual bases do not count,
    /// since nvcc describes a class again without them where it is a base. nvcc gives no
    /// namespaces.
    pub fn is_same_class(&self, other: &Self) -> bool {
        fn layout(class: &Type) -> impl Iterator<Item = (&str, u64, &str)> {
            let members = class.members().iter().filter(|member| !member.is_virtual);
            members.map(|member| (&*member.name, member.offset, &*member.ty.name))
        }
        self.class_name() == other.class_name() && layout(self).eq(layout(other))
    }

    /// Returns whether this is a class that holds no data, such as a plain functor.
    pub fn is_empty_class(&self) -> bool {
        let mut pending = vec![self];
        for _ in 0..MAX_SUBOBJECTS {
            let Some(ty) = pending.pop() else { return true };
            match &ty.kind {
                Kind::Struct(members) if ty.size <= 1 || !members.is_empty() => {
                    pending.extend(members.iter().map(|member| &*member.ty));
                }
                _ => break,
            }
        }
        false
    }

    /// Returns whether this is the type of a lambda, whose members are the captures.
    pub fn is_closure(&self) -> bool {
        // A lambda that captures nothing has no members to tell by.
        [self.declared_name(), self.name.trim_start_matches("const ")]
            .into_iter()
            .any(names::is_closure)
    }

    /// Returns whether objects of this type start with a pointer to a virtual table.
    pub fn has_virtual_table(&self) -> bool {
        match self.members().iter().find(|member| member.offset == 0) {
            Some(base) if base.is_base => base.ty.has_virtual_table(),
            first => first.is_some_and(|member| member.name == "__vptr"),
        }
    }

    /// Returns the object itself, then its direct and indirect bases. nvcc leaves out empty bases.
    pub fn subobjects(self: &Arc<Self>) -> Vec<Subobject> {
        let (mut all, mut next) = (vec![Subobject { ty: self.clone(), path: Vec::new() }], 0);
        // A virtual base that shares a table pointer is listed again in each class that has it.
        let is_listed_again = |base: &Member| {
            let mut direct = self.members().iter().filter(|member| member.is_virtual);
            base.is_virtual && direct.any(|member| member.ty.is_same_class(&base.ty))
        };
        while let Some(outer) = all.get(next).filter(|_| all.len() < MAX_SUBOBJECTS).cloned() {
            let bases = outer.ty.members().iter().filter(|member| member.is_base);
            all.extend(bases.filter(|base| next == 0 || !is_listed_again(base)).map(|base| {
                let path = outer.path.iter().chain([base]).cloned().collect();
                Subobject { ty: base.ty.clone(), path }
            }));
            next += 1;
        }
        all
    }
}
