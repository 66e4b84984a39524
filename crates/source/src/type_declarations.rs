//! Where the source declares a type. nvcc leaves a type's namespaces out of the debug information.

use crate::Unit;
use crate::declarations::{class_name, namespaces};
use crate::syntax::Node;

const SPECIFIERS: [&str; 4] =
    ["struct_specifier", "class_specifier", "union_specifier", "enum_specifier"];

/// The definition of a class or an enumeration, or a typedef or an alias.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeDeclaration {
    /// The file's name, without its folder.
    pub file: String,
    /// The line of the type's name.
    pub line: u32,
    /// The namespaces and classes around the type, outermost first.
    pub scope: Vec<String>,
}

impl TypeDeclaration {
    /// Returns the declaration of which `name` is the name, if that is one of a type.
    pub(crate) fn named_by(unit: &Unit, file: &str, name: Node<'_>) -> Option<Self> {
        let declaration = name.parent()?;
        let is_declared = match (declaration.kind(), name.field()) {
            ("alias_declaration", "name") | ("type_definition", "declarator") => true,
            (kind, "name") => SPECIFIERS.contains(&kind) && declaration.child("body").is_some(),
            _ => false,
        };
        is_declared.then(|| {
            let classes =
                declaration.ancestors().skip(1).filter(|it| SPECIFIERS.contains(&it.kind()));
            let classes = Vec::from_iter(classes.filter_map(|class| class.child("name")));
            let mut scope = namespaces(unit, declaration);
            scope.extend(classes.into_iter().rev().map(|class| class_name(unit, class)));
            Self { file: file.to_owned(), line: unit.tokens[name.tokens().start].line, scope }
        })
    }
}
