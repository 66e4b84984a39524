//! Colours CUDA C++, one line at a time.

use super::theme::{DIM, Theme};
use ratatui::style::{Color, Style};
use ratatui::text::Span;

const KEYWORDS: [&str; 30] = [
    "if",
    "else",
    "for",
    "while",
    "do",
    "switch",
    "case",
    "default",
    "break",
    "continue",
    "return",
    "goto",
    "struct",
    "class",
    "union",
    "enum",
    "namespace",
    "template",
    "typename",
    "using",
    "typedef",
    "const",
    "constexpr",
    "static",
    "extern",
    "volatile",
    "inline",
    "sizeof",
    "true",
    "false",
];
const TYPES: [&str; 12] = [
    "void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned",
    "auto", "size_t",
];
const BUILT_INS: [&str; 4] = ["threadIdx", "blockIdx", "blockDim", "gridDim"];

/// `in_comment` says whether a `/* */` comment is open, and is carried from line to line.
pub fn highlight(mut rest: &str, in_comment: &mut bool, theme: Theme) -> Vec<Span<'static>> {
    let mut spans = Vec::new();
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !(c.is_alphanumeric() || c == '_')).unwrap_or(rest.len());
        let (length, style) = if *in_comment || rest.starts_with("/*") {
            let end = rest.find("*/");
            *in_comment = end.is_none();
            (end.map_or(rest.len(), |at| at + 2), DIM)
        } else if rest.starts_with("//") {
            (rest.len(), DIM)
        } else if first == '"' || first == '\'' {
            (rest[1..].find(first).map_or(rest.len(), |at| at + 2), theme.tint(Color::Green))
        } else if word > 0 {
            (word, word_style(&rest[..word], theme))
        } else {
            (first.len_utf8(), Style::new())
        };
        spans.push(Span::styled(rest[..length].to_owned(), style));
        rest = &rest[length..];
    }
    spans
}

fn word_style(word: &str, theme: Theme) -> Style {
    if KEYWORDS.contains(&word) || word.starts_with("__") {
        theme.tint(Color::Magenta)
    } else if TYPES.contains(&word) || BUILT_INS.contains(&word) {
        theme.tint(Color::Cyan)
    } else if word.starts_with(|first: char| first.is_ascii_digit()) {
        theme.tint(Color::Green)
    } else {
        Style::new()
    }
}
