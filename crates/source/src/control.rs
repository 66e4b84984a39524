//! How control can pass between a token's statement and the rest of its block.

use crate::lexer::Token;
use crate::syntax::{Node, SyntaxTree};
use crate::uses::holds_statements;
use std::ops::Range;

/// Where one token stands in the control flow. All ranges are of tokens.
pub(crate) struct Position {
    /// The tokens on whose lines the compiler may put the code of the token's statement.
    pub statement: Range<usize>,
    /// The end of the code that can be reached only through the token's statement. It is `None`
    /// unless the token is evaluated whenever that statement runs.
    pub dominates_until: Option<usize>,
    /// The repeated part of each loop around the token.
    pub loops: Vec<Range<usize>>,
    /// The `else` branch of each `if` in whose first branch the token lies.
    pub excluded: Vec<Range<usize>>,
}

/// The control flow of one block.
pub(crate) struct Control<'a> {
    tokens: &'a [Token],
    tree: &'a SyntaxTree,
    block: Range<usize>,
    /// False if the block has a `goto`, label or syntax error, so that statements run in any order.
    is_structured: bool,
}

impl<'a> Control<'a> {
    pub fn new(tokens: &'a [Token], tree: &'a SyntaxTree, block: Range<usize>) -> Self {
        let is_jump = |node: Node<'_>| {
            ["goto_statement", "labeled_statement", "try_statement"].contains(&node.kind())
        };
        Self { tokens, tree, block, is_structured: !tree.has_error() && !tree.nodes().any(is_jump) }
    }

    pub fn position(&self, token: usize) -> Position {
        let path = Vec::from_iter(self.tree.node_at(token).into_iter().flat_map(Node::ancestors));
        // The outermost simple statement or head, which may hold a lambda with statements in it.
        let depth = path.iter().rposition(|node| {
            !holds_statements(*node) && !["translation_unit", "ERROR"].contains(&node.kind())
        });
        let statement = depth.map_or(token..token + 1, |depth| credited(path[depth]));
        let Some(depth) = depth.filter(|_| self.is_structured) else {
            let loops = vec![self.block.clone()];
            return Position { statement, dominates_until: None, loops, excluded: Vec::new() };
        };
        let is_always_evaluated = !path[..depth].iter().any(|node| self.may_be_skipped(*node));
        let first_branches = path.iter().filter(|node| {
            node.field() == "consequence"
                && node.parent().is_some_and(|parent| parent.kind() == "if_statement")
        });
        Position {
            statement,
            dominates_until: dominated_end(path[depth]).filter(|_| is_always_evaluated),
            loops: path.iter().filter_map(|node| repeated_part(*node, token)).collect(),
            excluded: first_branches
                .filter_map(|branch| Some(branch.parent()?.child("alternative")?.tokens()))
                .collect(),
        }
    }

    /// Returns whether a node may be skipped when its parent runs, as in an `assert` macro.
    fn may_be_skipped(&self, node: Node<'_>) -> bool {
        match (node.parent().map_or("", Node::kind), node.field()) {
            ("binary_expression", "right") => {
                let operator = self.tokens.get(node.tokens().start.wrapping_sub(1));
                operator.is_none_or(|token| token.is_any(&["&&", "||", "and", "or"]))
            }
            ("conditional_expression", field) => field != "condition",
            (parent, _) => {
                !parent.ends_with("declarator")
                    && ![
                        "expression_statement",
                        "declaration",
                        "assignment_expression",
                        "update_expression",
                        "binary_expression",
                        "unary_expression",
                        "pointer_expression",
                        "parenthesized_expression",
                        "comma_expression",
                        "cast_expression",
                        "field_expression",
                        "subscript_expression",
                        "subscript_argument_list",
                    ]
                    .contains(&parent)
            }
        }
    }
}

/// Returns the tokens on whose lines a statement's code may be put: all of a loop's or `if`'s head.
fn credited(statement: Node<'_>) -> Range<usize> {
    let Some(parent) = statement.parent() else { return statement.tokens() };
    let body = parent.child("body").or_else(|| parent.child("consequence"));
    match body.map(Node::tokens).filter(|body| *body != statement.tokens()) {
        Some(body) if parent.kind() == "do_statement" => body.end..parent.tokens().end,
        Some(body) if parent.kind() != "function_definition" => parent.tokens().start..body.start,
        _ => statement.tokens(),
    }
}

/// Returns the token at which the code ends that can be reached only through `statement`.
fn dominated_end(statement: Node<'_>) -> Option<usize> {
    let parent = statement.parent()?;
    let end = match (parent.kind(), statement.field()) {
        ("compound_statement", _) => parent.tokens().end - 1,
        ("case_statement", "") | ("for_statement", "initializer") => parent.tokens().end,
        _ => return None,
    };
    let after = statement.tokens().end;
    let is_entrance = |node: &Node<'_>| {
        node.kind() == "case_statement" && node.tokens().start >= after && {
            let switch = node.ancestors().find(|outer| outer.kind() == "switch_statement");
            switch.is_none_or(|switch| switch.tokens().start < after)
        }
    };
    Some(parent.descendants().find(is_entrance).map_or(end, |label| label.tokens().start))
}

/// If `node` is a loop that repeats `token`, returns all that it repeats.
fn repeated_part(node: Node<'_>, token: usize) -> Option<Range<usize>> {
    let start = match node.kind() {
        "for_statement" => {
            node.child("initializer").map_or(node.tokens().start, |first| first.tokens().end)
        }
        "for_range_loop" | "while_statement" | "do_statement" => node.tokens().start,
        _ => return None,
    };
    Some(start..node.tokens().end).filter(|part| part.contains(&token))
}
