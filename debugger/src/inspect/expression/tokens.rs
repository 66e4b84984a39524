//! Splits an expression into words, numbers and operators.

use crate::report::Scalar;
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    /// With the name of its type.
    Number(Scalar, &'static str),
    Word(String),
    Symbol(&'static str),
}

/// Longest first.
const SYMBOLS: [&str; 31] = [
    "->", "..", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+", "-", "*", "/", "%", "&", "|",
    "^", "~", "!", "<", ">", "?", ":", "(", ")", "[", "]", ".", ",", "@",
];

pub(super) fn tokens(mut rest: &str) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let Some(first) = rest.chars().next() else { return Ok(tokens) };
        let is_fraction = first == '.' && rest[1..].starts_with(|next: char| next.is_ascii_digit());
        let (length, token) = if first.is_ascii_digit() || is_fraction {
            let length = number_length(rest);
            let problem = || Error::Syntax(format!("'{}' is not a number", &rest[..length]));
            (length, number(&rest[..length].to_ascii_lowercase()).ok_or_else(problem)?)
        } else if first.is_alphabetic() || first == '_' || first == '$' {
            let length = word_length(rest);
            (length, Token::Word(rest[..length].to_owned()))
        } else if let [b'\'', code @ ..=127, b'\'', ..] = *rest.as_bytes() {
            (3, Token::Number(Scalar::Signed(code.into()), "char"))
        } else if let Some(step) = ["++", "--"].iter().find(|step| rest.starts_with(**step)) {
            return Err(Error::Syntax(format!(
                "'{step}' would change a variable; assign with `set var`"
            )));
        } else if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            (symbol.len(), Token::Symbol(symbol))
        } else if first == '=' {
            return Err(Error::Syntax(
                "'=' does not belong here; compare with ==, or assign with `set var`".into(),
            ));
        } else {
            return Err(Error::Syntax(format!("'{first}' does not belong in an expression")));
        };
        tokens.push(token);
        rest = &rest[length..];
    }
}

fn word_length(text: &str) -> usize {
    let mut length = 0;
    loop {
        let rest = &text[length..];
        length += rest
            .find(|c: char| !(c.is_alphanumeric() || c == '_' || c == '$'))
            .unwrap_or(rest.len());
        if !text[length..].starts_with("::") {
            return length;
        }
        length += 2;
    }
}

fn number_length(text: &str) -> usize {
    let (bytes, is_hex) = (text.as_bytes(), text.starts_with("0x"));
    let continues = |at: &usize| match bytes[*at] {
        b'.' => bytes.get(at + 1) != Some(&b'.'),
        b'+' | b'-' => !is_hex && matches!(bytes[at - 1], b'e' | b'E'),
        other => other.is_ascii_alphanumeric(),
    };
    (0..bytes.len()).take_while(continues).count()
}

fn number(text: &str) -> Option<Token> {
    if !text.starts_with("0x") && text.contains(['.', 'e', 'f']) {
        return Some(match text.strip_suffix('f') {
            Some(single) => Token::Number(Scalar::Single(single.parse().ok()?), "float"),
            None => Token::Number(Scalar::Double(text.parse().ok()?), "double"),
        });
    }
    let digits = text.trim_end_matches(['u', 'l']);
    let suffix = &text[digits.len()..];
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', b'b', ..] => (2, &digits[2..]),
        [b'0', _, ..] => (8, digits),
        _ => (10, digits),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    let (unsigned, long) = (suffix.contains('u'), suffix.contains('l'));
    let ty = match value {
        ..=0x7fff_ffff if !long && !unsigned => "int",
        ..=0xffff_ffff if !long && (unsigned || radix != 10) => "unsigned int",
        ..=0x7fff_ffff_ffff_ffff if !unsigned => "long long",
        _ => "unsigned long long",
    };
    Some(Token::Number(Scalar::Unsigned(value.into()), ty))
}
