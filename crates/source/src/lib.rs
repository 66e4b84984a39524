//! What warpdbg knows of C++: symbol names, types, whose code a file is, and source text.
//!
//! This is no compiler. It expands macros and parses with tree-sitter, and what it cannot follow it
//! reports as uncertain. It does no I/O.

mod bindings;
mod constants;
mod control;
mod declarations;
mod files;
mod functions;
mod lexer;
pub mod names;
mod outline;
mod preprocess;
pub mod scanner;
mod signature;
mod syntax;
mod type_declarations;
pub mod types;
mod uses;
mod variables;
mod writes;

pub use bindings::structured_bindings;
pub use declarations::{DeclarationKind, DeclarationScope, NameDeclaration, NameDeclarations};
pub use files::{SourceFile, SourceLine};
pub use functions::FunctionDeclaration;
pub use outline::{KernelHead, Outline};
pub use preprocess::Unit;
pub use signature::{parameter_names, parameter_types, template_value, triton_parameter_names};
use std::ops::Range;
pub use type_declarations::TypeDeclaration;
pub use variables::{may_be_hidden, variable_type};
pub use writes::{Declaration, Write, writes};

/// Returns whether a block ends on one of these lines.
pub fn closes_block(text: &str, lines: Range<u32>) -> bool {
    lexer::code(text).any(|token| token.is("}") && lines.contains(&token.line))
}

/// Returns the line of the first declaration whose name `text` does not have on that line.
pub fn first_missing(text: &str, declarations: &[(&str, u32)]) -> Option<u32> {
    if declarations.is_empty() {
        return None;
    }
    let tokens: Vec<_> = lexer::code(text).collect();
    let is_missing = |&&(name, line): &&(&str, u32)| {
        let first = tokens.partition_point(|token| token.line < line);
        let on_line = &tokens[first..tokens.partition_point(|token| token.line <= line)];
        // A macro can declare any name.
        let is_call = matches!(on_line, [first, open, ..] if first.is_name() && open.is("("));
        !is_call && !on_line.iter().any(|token| token.is(name) || token.looks_like_macro())
    };
    declarations.iter().find(is_missing).map(|(_, line)| *line)
}
