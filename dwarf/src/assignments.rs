//! Finds the places where C++ source text assigns to a plain name.

use std::collections::HashMap;
use std::ops::RangeInclusive;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Site {
    pub line: u32,
    /// The lines of the whole statement.
    pub lines: RangeInclusive<u32>,
    pub is_declaration: bool,
    /// The line of the brace that closes its block.
    pub block_end: u32,
}

/// Longest first, so that the first match is the right one.
const OPERATORS: [&str; 21] = [
    "<<=", ">>=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "++", "--", "==", "!=", "<=",
    ">=", "->", "::", "&&", "||", "=",
];
const ASSIGNING: [&str; 11] = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];

pub(crate) fn find(source: &str) -> HashMap<String, Vec<Site>> {
    let tokens = tokens(source);
    let mut sites = HashMap::<_, Vec<_>>::new();
    let statements: Vec<_> =
        tokens.split_inclusive(|(token, _)| matches!(*token, ";" | "{" | "}")).collect();
    // Backwards, so that the end of each block is known before its statements.
    let mut block_ends = Vec::new();
    for statement in statements.into_iter().rev() {
        match statement[statement.len() - 1] {
            ("}", line) => block_ends.push(line),
            ("{", _) => drop(block_ends.pop()),
            _ => {}
        }
        let block_end = block_ends.last().copied().unwrap_or(u32::MAX);
        let lines = statement[0].1..=statement[statement.len() - 1].1;
        for (index, &(name, line)) in statement.iter().enumerate().filter(|(_, (t, _))| is_name(t))
        {
            let token = |at: Option<usize>| at.and_then(|at| statement.get(at)).map_or("", |t| t.0);
            let (before, after) = (token(index.checked_sub(1)), token(Some(index + 1)));
            let assigns = match (before, after) {
                ("." | "->" | "::", _) => false,
                (_, "++" | "--") => true,
                ("++" | "--", _) => !matches!(after, "[" | "." | "->" | "("),
                ("*" | "&", _) => false,
                _ => ASSIGNING.contains(&after),
            };
            if assigns {
                let is_declaration = is_name(before) && !matches!(before, "else" | "do" | "return");
                let site = Site { line, lines: lines.clone(), is_declaration, block_end };
                sites.entry(name.to_owned()).or_default().push(site);
            }
        }
    }
    sites
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

/// The tokens with their lines, without comments, literals and preprocessor lines.
fn tokens(mut rest: &str) -> Vec<(&str, u32)> {
    let (mut found, mut line) = (Vec::new(), 1);
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !(c.is_alphanumeric() || c == '_')).unwrap_or(rest.len());
        let (length, keep) = match first {
            '/' if rest.starts_with("/*") => {
                (rest[2..].find("*/").map_or(rest.len(), |at| at + 4), false)
            }
            '/' if rest.starts_with("//") => (until_unescaped(rest, '\n'), false),
            '#' => (until_unescaped(rest, '\n'), false),
            '"' | '\'' => (until_unescaped(rest, first), false),
            _ if word > 0 => (word, true),
            _ => {
                let operator = OPERATORS.iter().find(|operator| rest.starts_with(**operator));
                (operator.map_or(first.len_utf8(), |found| found.len()), !first.is_whitespace())
            }
        };
        let token;
        (token, rest) = rest.split_at(length);
        if keep {
            found.push((token, line));
        }
        line += token.matches('\n').count() as u32;
    }
    found
}

/// The length up to and with `end` or a line end, skipping the first character.
fn until_unescaped(text: &str, end: char) -> usize {
    let mut escaped = false;
    for (at, character) in text.char_indices().skip(1) {
        if !escaped && (character == end || character == '\n') {
            return at + 1;
        }
        escaped = (character == '\\' && !escaped) || (character == '\r' && escaped);
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_assignments_to_the_name_itself_count() {
        let source = "int a = 1;\n*a = 2; s.a = 3; a[0] = 4; ++a[1]; a == 5; // a = 6\n\
                      #define M a = 7\nf(\"a = 8\"); /* a++\n*/ *a++ = 9;\nif (x)\n  a <<=\n 2;";
        let site =
            |line, lines, is_declaration| Site { line, lines, is_declaration, block_end: u32::MAX };
        let expected = [site(7, 6..=8, false), site(5, 5..=5, false), site(1, 1..=1, true)];
        assert_eq!(find(source)["a"], expected);
    }
}
