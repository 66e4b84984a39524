//! Sorts scanned text into tokens and preprocessor directives.

use crate::scanner::scan;
use std::sync::Arc;

/// A word, literal or operator of C++ text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Token {
    pub text: Arc<str>,
    pub line: u32,
    /// Whether white space comes before the token.
    pub spaced: bool,
    /// Whether the compiler may have seen something else, because of a macro or an `#if`.
    pub uncertain: bool,
    /// A number for the `#if` branch or macro definition that the token is from. Tokens with
    /// different numbers may not have been compiled together.
    pub branch: u32,
}

impl Token {
    pub fn is(&self, text: &str) -> bool {
        *self.text == *text
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.contains(&&*self.text)
    }

    /// Returns whether this token ends a statement, or opens or closes a block.
    pub fn is_boundary(&self) -> bool {
        self.is_any(&[";", "{", "}"])
    }

    pub fn is_name(&self) -> bool {
        is_name(&self.text)
    }

    /// Returns whether this token is a name in capitals, as macros have by convention.
    pub fn looks_like_macro(&self) -> bool {
        self.is_name() && self.text.len() > 1 && !self.text.contains(char::is_lowercase)
    }

    /// Returns 1 for an opening bracket, -1 for a closing one, and otherwise 0.
    pub fn nesting(&self) -> i32 {
        match &*self.text {
            "(" | "[" | "{" => 1,
            ")" | "]" | "}" => -1,
            _ => 0,
        }
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_') && !text.contains('"')
}

/// Returns the index of the bracket that pairs with the one at `at`, in either direction.
pub(crate) fn partner(tokens: &[Token], at: usize) -> Option<usize> {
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

/// Returns the index of the innermost bracket that is open at `at`.
pub(crate) fn opener(tokens: &[Token], at: usize) -> Option<usize> {
    let mut depth = 0;
    (0..at).rev().find(|&index| {
        depth += tokens[index].nesting();
        depth > 0
    })
}

#[derive(Debug)]
pub(crate) enum Item {
    Code(Token),
    /// The tokens of a preprocessor directive, after its `#`.
    Directive(Vec<Token>),
}

/// Returns the tokens outside directives, as they are written.
pub(crate) fn code(text: &str) -> impl Iterator<Item = Token> {
    items(text).into_iter().filter_map(|item| match item {
        Item::Code(token) => Some(token),
        Item::Directive(_) => None,
    })
}

pub(crate) fn items(text: &str) -> Vec<Item> {
    let (mut items, mut directive) = (Vec::new(), None::<Vec<Token>>);
    let (mut line, mut spaced) = (1_u32, true);
    for lexeme in scan(text) {
        let (piece, is_token) = (lexeme.text, lexeme.is_code());
        let token = || Token { text: piece.into(), line, spaced, uncertain: false, branch: 0 };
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
