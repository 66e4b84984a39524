//! What one mention of a variable does to it. A mention may write unless it is proved to read.
//!
//! This is asked only about variables in registers. With `-G`, a variable stays in memory once a
//! reference or a pointer to it is stored or passed to a function. So being an argument or an
//! initialiser proves a read. What the compiler sees through at once proves nothing: a cast, a
//! comma, `?:`, `*&x` and `std::forward` hand the variable on to whatever surrounds them.

use crate::lexer::Token;
use crate::syntax::Node;
use std::collections::HashMap;

/// Calls that a compiler may replace with their argument.
const FORWARDING: [&str; 5] = ["move", "forward", "forward_like", "move_if_noexcept", "as_const"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The mention assigns to the variable whenever it is evaluated.
    Writes,
    MayWrite,
}

/// What the surrounding node does with an expression that stands for the variable.
enum Use {
    Reads,
    Assigns,
    /// The surrounding expression is the variable itself.
    Same,
    /// The surrounding expression may be the variable, or a part of it.
    HandsOn,
    Unknown,
}

/// Classifies the mentions of a variable as reads or writes.
pub(crate) struct Uses<'a> {
    pub tokens: &'a [Token],
    /// Each name in the compiled code, and whether a function or a variable has it, or only a type.
    pub names: &'a HashMap<String, bool>,
}

impl Uses<'_> {
    /// Returns one effect for each write: none for a read, and two for `++(x += 1)`.
    pub fn effects(&self, mention: Node<'_>) -> Vec<Effect> {
        let mut statement = mention.ancestors().take_while(|node| !holds_statements(*node));
        if mention.tokens().len() != 1 || statement.any(Node::has_error) {
            return vec![Effect::MayWrite];
        }
        let (mut effects, mut assignment) = (Vec::new(), Effect::Writes);
        for (inner, outer) in mention.ancestors().zip(mention.ancestors().skip(1)) {
            match self.use_in(outer, inner) {
                Use::Reads if self.is_compiled_together(outer, inner) => return effects,
                Use::Reads | Use::Unknown => break,
                Use::Assigns => effects.push(assignment),
                Use::Same => {}
                Use::HandsOn => assignment = Effect::MayWrite,
            }
        }
        if effects.is_empty() {
            effects.push(Effect::MayWrite);
        }
        effects
    }

    /// Returns whether `inner` and its neighbours come from the same branch of every `#if`.
    fn is_compiled_together(&self, outer: Node<'_>, inner: Node<'_>) -> bool {
        let (all, part) = (outer.tokens(), inner.tokens());
        let neighbours = part.start.saturating_sub(1).max(all.start)..(part.end + 1).min(all.end);
        self.tokens[neighbours].windows(2).all(|pair| pair[0].branch == pair[1].branch)
    }

    fn is_value(&self, name: &Token) -> bool {
        self.names.get(&*name.text) == Some(&true)
    }

    fn text(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| &token.text)
    }

    fn use_in(&self, outer: Node<'_>, inner: Node<'_>) -> Use {
        let first_token = self.text(outer.tokens().start);
        match (outer.kind(), inner.field()) {
            // C++ cannot have `(T &)x = 1` assign before it casts, so the grammar is mistaken.
            ("assignment_expression", "left") if outer.parent().is_some_and(binds_tighter) => {
                Use::Unknown
            }
            ("assignment_expression", "left") | ("update_expression", _) => Use::Assigns,
            ("parenthesized_expression" | "extension_expression", _) => Use::Same,
            ("conditional_expression", "condition") | ("comma_expression", "left") => Use::Reads,
            ("conditional_expression" | "comma_expression", _) => Use::HandsOn,
            ("cast_expression", "value") | ("parameter_pack_expansion", _) => Use::HandsOn,
            ("field_expression", "argument") if self.text(inner.tokens().end) == "->" => Use::Reads,
            ("field_expression", "argument") => Use::HandsOn,
            ("pointer_expression", _) if first_token == "*" => Use::Reads,
            ("binary_expression", "right") if self.may_follow_cast(inner) => Use::Unknown,
            ("argument_list", _) => self.argument_use(outer),
            // The argument list that `argument_use` handed on.
            ("call_expression", "arguments") => Use::HandsOn,
            ("type_descriptor", "type") => self.misread_type_use(outer),
            ("parameter_declaration", "type") if outer.tokens() == inner.tokens() => Use::Reads,
            ("array_declarator" | "abstract_array_declarator", "size")
            | ("init_declarator" | "declaration" | "initializer_pair", "value")
            | ("assignment_expression" | "for_range_loop" | "lambda_capture_initializer", "right")
            | ("call_expression", "function")
            // `x < a || b > c` can be taken for a template.
            | ("template_function", "name")
            | ("for_statement", "initializer" | "condition" | "update")
            | ("do_statement" | "switch_statement", "condition")
            | ("case_statement" | "gnu_asm_input_operand", "value")
            | (
                "binary_expression"
                | "unary_expression"
                | "subscript_expression"
                | "subscript_argument_list"
                | "initializer_list"
                | "condition_clause"
                | "expression_statement"
                | "return_statement"
                | "sizeof_expression"
                | "decltype"
                | "template_argument_list"
                | "lambda_capture_specifier"
                | "kernel_call_syntax"
                | "new_declarator"
                | "delete_expression",
                _,
            ) => Use::Reads,
            _ => Use::Unknown,
        }
    }

    /// Returns whether the right side of `(T) & x` may have its address taken.
    fn may_follow_cast(&self, right: Node<'_>) -> bool {
        let before = |distance| self.text(right.tokens().start.wrapping_sub(distance));
        let left = right.parent().map_or(&[][..], |both| {
            &self.tokens[both.tokens().start..right.tokens().start.saturating_sub(2)]
        });
        let inside = left.iter().rev().take_while(|token| !token.is("("));
        before(1) == "&"
            && before(2) == ")"
            && left.last().is_some_and(|last| last.is_name() || last.is(">"))
            && !inside.filter(|token| token.is_name()).any(|name| self.is_value(name))
    }

    fn argument_use(&self, arguments: Node<'_>) -> Use {
        let call = arguments.parent().filter(|parent| parent.kind() == "call_expression");
        let Some(mut callee) = call.and_then(|call| call.child("function")) else {
            return Use::Reads;
        };
        while let Some(name) = callee.child("name") {
            callee = name;
        }
        let Some(name) = self.tokens.get(callee.tokens().start) else { return Use::Unknown };
        match callee.kind() {
            "field_expression" | "subscript_expression" | "lambda_expression" => Use::Reads,
            "identifier" if name.is_any(&FORWARDING) => Use::HandsOn,
            "identifier" if self.is_value(name) => Use::Reads,
            // Other macros that were not found are reported wherever they stand.
            "identifier" if name.looks_like_macro() && name.text.starts_with('_') => Use::Unknown,
            // It may be a cast, which has one operand.
            _ if arguments.children().count() == 1 => Use::HandsOn,
            _ => Use::Reads,
        }
    }

    /// Classifies a mention that was parsed as a type, as in `(x) * 2`, `sizeof(x)` or `a < x > b`.
    fn misread_type_use(&self, descriptor: Node<'_>) -> Use {
        let next_operator = self.text(descriptor.tokens().end + 1);
        match descriptor.parent().map(Node::kind) {
            Some("cast_expression") if ["+", "-", "*", "&"].contains(&next_operator) => Use::Reads,
            Some("sizeof_expression" | "template_argument_list") => Use::Reads,
            _ => Use::Unknown,
        }
    }
}

/// Returns whether the node's operator binds tighter than an assignment.
fn binds_tighter(node: Node<'_>) -> bool {
    ["cast_expression", "pointer_expression", "unary_expression", "binary_expression"]
        .contains(&node.kind())
}

/// Returns whether whole statements lie directly in this node.
pub(crate) fn holds_statements(node: Node<'_>) -> bool {
    [
        "compound_statement",
        "case_statement",
        "labeled_statement",
        "attributed_statement",
        "if_statement",
        "else_clause",
        "switch_statement",
        "for_statement",
        "for_range_loop",
        "while_statement",
        "do_statement",
        "function_definition",
    ]
    .contains(&node.kind())
}
