//! Colours CUDA C++.

use super::theme::{DIM, Theme};
use ratatui::style::{Color, Style};
use ratatui::text::Span;
use warpdbg_source::scanner::{LexemeKind, scan};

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

/// The spans of each line. A comment or a string can go on over several.
pub fn highlight(text: &str, theme: Theme) -> Vec<Vec<Span<'static>>> {
    let (mut lines, mut line) = (Vec::new(), Vec::new());
    for lexeme in scan(text) {
        let style = match lexeme.kind {
            LexemeKind::Comment => DIM,
            LexemeKind::Quoted | LexemeKind::Number => theme.tint(Color::Green),
            LexemeKind::Word => word_style(lexeme.text, theme),
            _ => Style::new(),
        };
        for (index, part) in lexeme.text.split('\n').enumerate() {
            if index > 0 {
                lines.push(std::mem::take(&mut line));
            }
            line.push(Span::styled(part.to_owned(), style));
        }
    }
    lines.push(line);
    lines
}

fn word_style(word: &str, theme: Theme) -> Style {
    if KEYWORDS.contains(&word) || word.starts_with("__") {
        theme.tint(Color::Magenta)
    } else if TYPES.contains(&word) || BUILT_INS.contains(&word) {
        theme.tint(Color::Cyan)
    } else {
        Style::new()
    }
}
