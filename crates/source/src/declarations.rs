//! Every declaration of one name in a file. nvcc leaves constants, static members and
//! using-declarations out of the debug information, yet they hide other things of their name.

use crate::lexer::{self, Token};
use crate::syntax::Node;
use crate::{FunctionDeclaration, TypeDeclaration, Unit};
use std::ops::RangeInclusive;

/// The scope that a name is declared in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DeclarationScope {
    /// A block, a function or a template, with the lines on which the name is visible.
    Local(RangeInclusive<u32>),
    /// The class of this name, without namespaces or template arguments.
    Class(String),
    /// These namespaces, outermost first. Unnamed and inline ones are left out.
    Namespace(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeclarationKind {
    /// A variable, a constant, a parameter or a static member.
    Variable,
    /// A member that each object has.
    Field,
    /// A member that can change in a `const` object.
    MutableField,
    Enumerator,
    /// `extern int name;`
    Extern,
    /// `using other::name;`
    Using,
}

/// One declaration of a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameDeclaration {
    /// The file's name, without its folder.
    pub file: String,
    pub line: u32,
    pub scope: DeclarationScope,
    pub kind: DeclarationKind,
}

/// What a file and its headers say of one name.
#[derive(Debug, Default)]
pub struct NameDeclarations {
    pub all: Vec<NameDeclaration>,
    /// The last word of each `using namespace`.
    pub opened_namespaces: Vec<String>,
    pub functions: Vec<FunctionDeclaration>,
    pub types: Vec<TypeDeclaration>,
}

impl NameDeclarations {
    /// Adds the declarations of `name` in one file. Returns `None` if parsing takes too long.
    pub fn add(&mut self, unit: &Unit, file: &str, name: &str) -> Option<()> {
        let tokens = &unit.tokens;
        let statements = tokens.split(Token::is_boundary);
        self.opened_namespaces.extend(statements.filter_map(|statement| match statement {
            [using, namespace, .., last] if using.is("using") && namespace.is("namespace") => {
                Some(last.text.to_string())
            }
            _ => None,
        }));
        // The name of an operator has several tokens.
        let words = Vec::from_iter(lexer::code(name));
        let is_here = |&at: &usize| {
            (at..).zip(&words).all(|(at, word)| tokens.get(at).is_some_and(|it| it.is(&word.text)))
        };
        for at in (0..tokens.len()).filter(is_here) {
            let tree = unit.whole_file()?;
            let Some(node) = tree.node_at(at) else { continue };
            self.functions.extend(FunctionDeclaration::named_by(unit, node));
            self.types.extend(TypeDeclaration::named_by(unit, file, node));
            let declared = declared_by(unit, node);
            let (file, line) = (file.to_owned(), tokens[at].line);
            self.all.extend(declared.map(|(kind, scope)| NameDeclaration {
                file,
                line,
                scope,
                kind,
            }));
        }
        Some(())
    }
}

/// Returns `Box` for a node that spells `ns::Box<T>`.
pub(crate) fn class_name(unit: &Unit, name: Node<'_>) -> String {
    let innermost = std::iter::successors(Some(name), |node| node.child("name")).last();
    let word = innermost.and_then(|word| unit.tokens.get(word.tokens().start));
    word.map_or_else(String::new, |word| word.text.to_string())
}

fn declared_by(unit: &Unit, name: Node<'_>) -> Option<(DeclarationKind, DeclarationScope)> {
    let tokens = &unit.tokens;
    let has_word_before = |declaration: Node<'_>, word: &str| {
        let head = &tokens[declaration.tokens().start..name.tokens().start];
        head.iter().take_while(|token| !token.is("{")).any(|token| token.is(word))
    };
    let parent = name.parent()?;
    let using = || {
        let outer = name.ancestors().skip(1).find(|node| node.kind() != "qualified_identifier")?;
        let is_last_word = outer.tokens().end == name.tokens().end + 1;
        (outer.kind() == "using_declaration" && is_last_word).then_some(outer)
    };
    let (kind, declaration) = if parent.kind() == "enumerator" && name.field() == "name" {
        let enumeration = parent.ancestors().find(|node| node.kind() == "enum_specifier")?;
        let is_scoped = ["class", "struct"].iter().any(|word| has_word_before(enumeration, word));
        (DeclarationKind::Enumerator, Some(enumeration).filter(|_| !is_scoped)?)
    } else if let Some(using) = using() {
        (DeclarationKind::Using, Some(using).filter(|&using| !has_word_before(using, "namespace"))?)
    } else {
        let declaration = name.declaration()?;
        let kind = match declaration.kind() {
            _ if has_word_before(declaration, "extern") => DeclarationKind::Extern,
            "field_declaration" if has_word_before(declaration, "mutable") => {
                DeclarationKind::MutableField
            }
            "field_declaration" if !has_word_before(declaration, "static") => {
                DeclarationKind::Field
            }
            _ => DeclarationKind::Variable,
        };
        (kind, declaration)
    };
    let scope = declaration.scope()?;
    let scope = match scope.kind() {
        "field_declaration_list" => {
            let name = scope.parent()?.child("name");
            DeclarationScope::Class(name.map_or_else(String::new, |name| class_name(unit, name)))
        }
        "declaration_list" | "translation_unit" => {
            DeclarationScope::Namespace(namespaces(unit, scope))
        }
        "parameter_list" => return None,
        _ => {
            let last = tokens.get(scope.tokens().end.checked_sub(1)?)?;
            DeclarationScope::Local(tokens[name.tokens().start].line..=last.line)
        }
    };
    Some((kind, scope))
}

/// Returns the namespaces around a node, outermost first.
pub(crate) fn namespaces(unit: &Unit, scope: Node<'_>) -> Vec<String> {
    let mut definitions = Vec::from_iter(scope.ancestors().filter(|node| {
        node.kind() == "namespace_definition" && !unit.tokens[node.tokens().start].is("inline")
    }));
    definitions.reverse();
    let names = definitions.into_iter().filter_map(|definition| definition.child("name"));
    let words = names.flat_map(|name| &unit.tokens[name.tokens()]).filter(|word| word.is_name());
    words.map(|word| word.text.to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::DeclarationKind::*;
    use super::DeclarationScope::*;
    use super::*;
    use std::path::Path;

    #[test]
    fn each_declaration_has_its_scope_and_kind() {
        let text = "#define CONSTANT(name) static constexpr int name = 1;
            extern int n; void prototype(int n); enum class Scoped { n };
            namespace a::b { inline namespace v1 { namespace { constexpr int n = 2; } } }
            template <class T> struct Box<T *> { CONSTANT(n) }; struct Plain { int m, *n; };
            template <int n> struct Sized {
                enum { n }; };
            void f() { g(n); using namespace a::b;
                { using a::b::n; } }";
        let unit = Unit::new(Path::new("a.cu"), text, &[], &|_, _| None).unwrap();
        let mut found = NameDeclarations::default();
        found.add(&unit, "a.cu", "n").unwrap();
        assert_eq!(
            Vec::from_iter(found.all.into_iter().map(|one| (one.line, one.kind, one.scope))),
            [
                (2, Extern, Namespace(Vec::new())),
                (3, Variable, Namespace(vec!["a".into(), "b".into()])),
                (4, Variable, Class("Box".into())),
                (4, Field, Class("Plain".into())),
                (5, Variable, Local(5..=6)),
                (6, Enumerator, Class("Sized".into())),
                (8, Using, Local(8..=8)),
            ]
        );
        assert_eq!(found.opened_namespaces, ["b"]);
    }
}
