//! What the source says of a function. The debug information has only those that the compiler has
//! kept, and the others still decide what a call means.

use crate::Unit;
use crate::declarations::{class_name, namespaces};
use crate::syntax::Node;
use crate::types::Type;

/// One declaration of a function.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FunctionDeclaration {
    /// The class that the function lies in, or the class or namespace that qualifies its name. Otherwise empty.
    pub class: String,
    /// The namespaces around the function, outermost first.
    pub namespaces: Vec<String>,
    pub has_body: bool,
    /// The words of each parameter.
    pub parameters: Vec<Vec<String>>,
    /// Whether the function is a `const` method.
    pub is_const: bool,
}

impl FunctionDeclaration {
    /// Returns the declaration of which `name` is the name, if that is one of a function.
    pub(crate) fn named_by(unit: &Unit, name: Node<'_>) -> Option<Self> {
        let declarator = name.ancestors().find(|node| node.kind() == "function_declarator")?;
        declarator
            .child("declarator")
            .filter(|full| full.tokens().contains(&name.tokens().start))?;
        let whole = declarator.ancestors().find(|node| !node.kind().ends_with("_declarator"))?;
        let words = |node: Node<'_>| {
            Vec::from_iter(unit.tokens[node.tokens()].iter().map(|token| token.text.to_string()))
        };
        let list = declarator.child("parameters")?;
        let mut parameters = Vec::from_iter(list.children().map(words));
        parameters.retain(|parameter| *parameter != ["void"]);
        let is_friend = whole.ancestors().any(|node| node.kind() == "friend_declaration");
        let body =
            whole.ancestors().find(|node| node.kind() == "field_declaration_list" && !is_friend);
        let qualifier = name.ancestors().find_map(|node| node.child("scope"));
        let class = qualifier.or_else(|| body?.parent()?.child("name"));
        let qualifiers = unit.tokens.get(list.tokens().end..declarator.tokens().end)?;
        Some(Self {
            class: class.map_or_else(String::new, |name| class_name(unit, name)),
            namespaces: namespaces(unit, whole),
            has_body: whole.kind() == "function_definition",
            parameters,
            is_const: qualifiers.first().is_some_and(|token| token.is("const")),
        })
    }

    pub fn is_method_of(&self, class: &Type) -> bool {
        self.class == class.class_name()
    }

    /// Returns whether any parameter has this word.
    pub fn mentions(&self, word: &str) -> bool {
        self.parameters.iter().flatten().any(|known| known == word)
    }

    /// Returns whether a parameter is a pointer or a reference through which the function could write.
    pub fn takes_mutable(&self) -> bool {
        let has = |parameter: &[String], words: &[&str]| {
            parameter.iter().any(|it| words.contains(&&**it))
        };
        self.parameters.iter().any(|it| has(it, &["&", "&&", "*", "["]) && it[0] != "const")
    }
}
