//! A syntax tree over preprocessed tokens, from tree-sitter's CUDA grammar.
//!
//! The grammar does not know which names are types, so it can mistake `(a) * b` for a cast and
//! `T a(b)` for a function. Text that it cannot parse leaves error nodes, and the rest is kept.

use crate::lexer::{Token, partner};
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;
use tree_sitter::{Language, ParseOptions, Parser};

static CUDA: LazyLock<Language> = LazyLock::new(|| tree_sitter_cuda::LANGUAGE.into());

/// Words that the grammar lacks and that mean nothing here. Each is left out with its parentheses.
const IGNORED_CALLS: [&str; 3] = ["_Pragma", "__pragma", "__align__"];
/// Attributes of the toolkit's own declarations, which the grammar lacks too.
const IGNORED_WORDS: [&str; 2] = ["__device_builtin__", "__cudart_builtin__"];
/// Operators that the lexer cuts in two, and that the grammar wants whole.
const SPLIT_OPERATORS: [(&str, &str); 7] =
    [(">", ">"), ("<<", "<"), (".", "*"), ("->", "*"), ("<=", ">"), ("(", ")"), ("[", "]")];
/// The parser reports its progress after each 100 steps. It gets this many reports, and one more
/// for each token, since recovery from errors can take quadratic time.
const PROGRESS_ALLOWANCE: usize = 1000;

#[derive(Debug)]
struct NodeData {
    kind: u16,
    field: Option<u16>,
    parent: Option<usize>,
    tokens: Range<usize>,
    has_error: bool,
}

/// The named nodes of a stretch of tokens, each before its children.
#[derive(Debug)]
pub(crate) struct SyntaxTree {
    nodes: Vec<NodeData>,
}

/// A named node of a [`SyntaxTree`].
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    tree: &'a SyntaxTree,
    index: usize,
}

impl SyntaxTree {
    /// Parses `prefix` and then `tokens[range]`. Returns `None` if that takes too long.
    pub fn parse(prefix: &str, tokens: &[Token], range: Range<usize>) -> Option<Self> {
        let (text, starts) = spell(prefix, tokens, range.clone());
        let mut parser = Parser::new();
        parser.set_language(&CUDA).ok()?;
        let mut reports = 0..PROGRESS_ALLOWANCE + range.len();
        let mut on_progress = |_: &_| match reports.next() {
            Some(_) => ControlFlow::Continue(()),
            None => {
                tracing::debug!(tokens = range.len(), "parsing takes too long");
                ControlFlow::Break(())
            }
        };
        let parsed = parser.parse_with_options(
            &mut |offset, _| text.as_bytes().get(offset..).unwrap_or_default(),
            None,
            Some(ParseOptions::new().progress_callback(&mut on_progress)),
        )?;

        let token_from = |byte| range.start + starts.partition_point(|&start| start < byte);
        let (mut nodes, mut parents, mut cursor) = (Vec::new(), Vec::new(), parsed.walk());
        loop {
            let node = cursor.node();
            if node.is_named() {
                nodes.push(NodeData {
                    kind: node.kind_id(),
                    field: cursor.field_id().map(|field| field.get()),
                    parent: parents.last().copied(),
                    tokens: token_from(node.start_byte())..token_from(node.end_byte()),
                    has_error: node.has_error(),
                });
            }
            if cursor.goto_first_child() {
                parents.push(nodes.len().checked_sub(1)?);
                continue;
            }
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return Some(Self { nodes });
                }
                parents.pop();
            }
        }
    }

    pub fn has_error(&self) -> bool {
        self.nodes.first().is_none_or(|root| root.has_error)
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.nodes.len()).map(|index| Node { tree: self, index })
    }

    /// Returns the innermost node that holds a token.
    pub fn node_at(&self, token: usize) -> Option<Node<'_>> {
        let after = self.nodes.partition_point(|node| node.tokens.start <= token);
        let last_begun = Node { tree: self, index: after.checked_sub(1)? };
        last_begun.ancestors().find(|node| node.tokens().contains(&token))
    }
}

/// Returns the text to parse, and the byte at which each token starts in it.
fn spell(prefix: &str, tokens: &[Token], range: Range<usize>) -> (String, Vec<usize>) {
    let (mut text, mut starts, mut ignored_until) = (prefix.to_owned(), Vec::new(), 0);
    for index in range {
        let token = &tokens[index];
        if token.is_any(&IGNORED_CALLS) {
            ignored_until = partner(tokens, index + 1).map_or(0, |close| close + 1);
        }
        let previous = index.checked_sub(1).map_or("", |before| &*tokens[before].text);
        let is_prefixed_literal = !token.spaced && token.text.starts_with(['"', '\'']);
        if !is_prefixed_literal && !SPLIT_OPERATORS.contains(&(previous, &token.text)) {
            text.push(' ');
        }
        starts.push(text.len());
        if index >= ignored_until && !token.is_any(&IGNORED_WORDS) {
            text.push_str(&token.text);
        }
    }
    (text, starts)
}

impl<'a> Node<'a> {
    fn data(self) -> &'a NodeData {
        &self.tree.nodes[self.index]
    }

    /// Returns the grammar's name for the node, such as `if_statement`.
    pub fn kind(self) -> &'static str {
        CUDA.node_kind_for_id(self.data().kind).unwrap_or("ERROR")
    }

    /// Returns the node's role in its parent, such as `condition`, or else an empty string.
    pub fn field(self) -> &'static str {
        self.data().field.and_then(|field| CUDA.field_name_for_id(field)).unwrap_or("")
    }

    pub fn tokens(self) -> Range<usize> {
        self.data().tokens.clone()
    }

    /// Returns whether the node, or any below it, could not be parsed.
    pub fn has_error(self) -> bool {
        self.data().has_error
    }

    pub fn parent(self) -> Option<Self> {
        Some(Self { index: self.data().parent?, ..self })
    }

    /// Returns the node itself, then each node around it.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |node| node.parent())
    }

    /// Returns every node below this one, in order.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        let later =
            (self.index + 1..self.tree.nodes.len()).map(move |index| Self { index, ..self });
        later.take_while(move |node| node.data().parent >= Some(self.index))
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.descendants().filter(move |node| node.data().parent == Some(self.index))
    }

    pub fn child(self, field: &str) -> Option<Self> {
        self.children().find(|child| child.field() == field)
    }

    /// If the node is the name that a variable, parameter or member is given, returns the
    /// declaration. `f(x) = 1` does not count as a declaration of `x`.
    pub fn declaration(self) -> Option<Self> {
        let mut inner = self;
        for outer in self.ancestors().skip(1) {
            let is_declarator = inner.field() == "declarator";
            match outer.kind() {
                "parenthesized_declarator" if inner.index == self.index => return None,
                "parenthesized_declarator"
                | "reference_declarator"
                | "structured_binding_declarator"
                | "attributed_declarator"
                | "variadic_declarator" => {}
                "init_declarator"
                | "pointer_declarator"
                | "array_declarator"
                | "function_declarator"
                    if is_declarator => {}
                "declaration"
                | "field_declaration"
                | "for_range_loop"
                | "parameter_declaration"
                | "optional_parameter_declaration"
                | "variadic_parameter_declaration"
                    if is_declarator =>
                {
                    return Some(outer);
                }
                _ => return None,
            }
            inner = outer;
        }
        None
    }

    /// For a declaration, returns the node at whose end its names go out of scope.
    pub fn scope(self) -> Option<Self> {
        const SCOPES: [&str; 9] = [
            "compound_statement",
            "for_statement",
            "for_range_loop",
            "if_statement",
            "while_statement",
            "switch_statement",
            "field_declaration_list",
            "declaration_list",
            "translation_unit",
        ];
        if !self.kind().ends_with("parameter_declaration") {
            return self.ancestors().find(|node| SCOPES.contains(&node.kind()));
        }
        let list = self.parent()?;
        let owner = list.ancestors().skip(1).find(|node| !node.kind().ends_with("_declarator"))?;
        let has_body = ["lambda_expression", "function_definition", "template_declaration"];
        Some(if has_body.contains(&owner.kind()) { owner } else { list })
    }
}
