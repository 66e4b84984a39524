//! Colours CUDA C++.

use super::theme::{DIM, Theme};
use ratatui::prelude::*;
use warpdbg_source::scanner::{LexemeKind, scan};

/// Returns the coloured spans of each line. A comment or a string can go on over several lines.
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
    match word {
        "if" | "else" | "for" | "while" | "do" | "switch" | "case" | "default" | "break"
        | "continue" | "return" | "goto" | "struct" | "class" | "union" | "enum" | "namespace"
        | "template" | "typename" | "using" | "typedef" | "const" | "constexpr" | "static"
        | "extern" | "volatile" | "inline" | "sizeof" | "true" | "false" => {
            theme.tint(Color::Magenta)
        }
        _ if word.starts_with("__") => theme.tint(Color::Magenta),
        "void" | "bool" | "char" | "short" | "int" | "long" | "float" | "double" | "signed"
        | "unsigned" | "auto" | "size_t" | "threadIdx" | "blockIdx" | "blockDim" | "gridDim" => {
            theme.tint(Color::Cyan)
        }
        _ => Style::new(),
    }
}
