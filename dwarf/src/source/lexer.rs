//! Splits source text into tokens and preprocessor directives.

use std::sync::Arc;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Token {
    pub text: Arc<str>,
    pub line: u32,
    /// White space comes before it.
    pub spaced: bool,
    /// The compiler may have seen something else: it is from a macro, or under an `#if`.
    pub uncertain: bool,
}

impl Token {
    pub fn is(&self, text: &str) -> bool {
        *self.text == *text
    }

    pub fn is_name(&self) -> bool {
        is_name(&self.text)
    }

    /// By convention only.
    pub fn looks_like_macro(&self) -> bool {
        self.is_name() && self.text.len() > 1 && !self.text.contains(char::is_lowercase)
    }

    /// 1 for an opening bracket, and -1 for a closing one.
    pub fn nesting(&self) -> i32 {
        match &*self.text {
            "(" | "[" | "{" => 1,
            ")" | "]" | "}" => -1,
            _ => 0,
        }
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_') && !text.contains('"')
}

/// The index of the bracket that pairs with the one at `at`, in either direction.
pub(super) fn partner(tokens: &[Token], at: usize) -> Option<usize> {
    let mut depth = 0;
    let balances = |&index: &usize| {
        depth += tokens[index].nesting();
        depth == 0
    };
    match tokens.get(at)?.nesting() {
        1 => (at..tokens.len()).find(balances),
        -1 => (0..=at).rev().find(balances),
        _ => None,
    }
}

/// The index of the innermost bracket that is open at `at`.
pub(super) fn opener(tokens: &[Token], at: usize) -> Option<usize> {
    let mut depth = 0;
    (0..at).rev().find(|&index| {
        depth += tokens[index].nesting();
        depth > 0
    })
}

#[derive(Debug)]
pub(super) enum Item {
    Code(Token),
    /// What follows the `#`.
    Directive(Vec<Token>),
}

/// Longest first, so that the first match is the right one.
const OPERATORS: [&str; 23] = [
    "<<=", ">>=", "...", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "++", "--", "==", "!=",
    "<=", ">=", "->", "::", "&&", "||", "##", "<<",
];

/// The tokens outside directives, as they are written.
pub(super) fn code(text: &str) -> impl Iterator<Item = Token> {
    items(text).into_iter().filter_map(|item| match item {
        Item::Code(token) => Some(token),
        Item::Directive(_) => None,
    })
}

pub(super) fn items(text: &str) -> Vec<Item> {
    let (mut items, mut directive) = (Vec::new(), None::<Vec<Token>>);
    let (mut rest, mut line, mut spaced) = (text, 1_u32, true);
    while let Some(first) = rest.chars().next() {
        let (length, is_token) = measure(rest, first);
        let piece;
        (piece, rest) = rest.split_at(length);
        let token = || Token { text: piece.into(), line, spaced, uncertain: false };
        match &mut directive {
            _ if piece == "\n" => items.extend(directive.take().map(Item::Directive)),
            _ if !is_token => {}
            Some(tokens) => tokens.push(token()),
            None if piece == "#" => directive = Some(Vec::new()),
            None => items.push(Item::Code(token())),
        }
        spaced = !is_token;
        line = line.saturating_add(piece.matches('\n').count() as u32);
    }
    items.extend(directive.map(Item::Directive));
    items
}

/// The length of the token, comment or space that `rest` starts with, and whether it is a token.
fn measure(rest: &str, first: char) -> (usize, bool) {
    let word = |also: char| {
        rest.find(|c: char| !(c.is_alphanumeric() || c == '_' || c == also)).unwrap_or(rest.len())
    };
    match first {
        '/' if rest.starts_with("/*") => {
            (rest[2..].find("*/").map_or(rest.len(), |at| at + 4), false)
        }
        '/' if rest.starts_with("//") => (until(rest, '\n'), false),
        '\\' if rest.starts_with("\\\n") => (2, false),
        '\\' if rest.starts_with("\\\r\n") => (3, false),
        '"' | '\'' => (until(rest, first), true),
        // As in 1'000'000.
        '0'..='9' => (word('\''), true),
        _ if word('_') > 0 => (raw_string(rest, word('_')).unwrap_or(word('_')), true),
        _ => {
            let operator = OPERATORS.iter().find(|operator| rest.starts_with(**operator));
            let is_space = first.is_whitespace() || first == '\u{feff}';
            (operator.map_or(first.len_utf8(), |found| found.len()), !is_space)
        }
    }
}

/// The length of `R"tag( … )tag"`, whose prefix has this length.
fn raw_string(text: &str, prefix: usize) -> Option<usize> {
    let body = text[prefix..].strip_prefix('"').filter(|_| text[..prefix].ends_with('R'))?;
    let ending = format!("){}\"", body.split_once('(')?.0);
    Some(prefix + 1 + body.find(&ending)? + ending.len())
}

/// The length up to a line end, or up to and with `end`. The first character is skipped.
fn until(text: &str, end: char) -> usize {
    let mut escaped = false;
    for (at, character) in text.char_indices().skip(1) {
        match character {
            '\n' if !escaped => return at,
            _ if character == end && !escaped => return at + 1,
            _ => escaped = (character == '\\' && !escaped) || (character == '\r' && escaped),
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_literals_and_directives_hide_their_braces() {
        let text =
            "a /* }\n*/ '}' // } \\\n }\n#define M \\\r\n }\n1'0 R\"x()\" })x\" \"\\\"}\" b<<=";
        let tokens: Vec<_> = super::code(text).map(|t| format!("{}@{}", t.text, t.line)).collect();
        let expected = r#"a@1 '}'@2 1'0@6 R"x()" })x"@6 "\"}"@6 b@6 <<=@6"#;
        assert_eq!(tokens.join(" "), expected);
    }
}
