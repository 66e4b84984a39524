//! Splits an expression into words, numbers and operators.

use warpdbg_report::{Error, Result, Scalar};
use warpdbg_source::scanner::{Lexeme, LexemeKind, scan};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    /// A literal, with the name of its type.
    Number(Scalar, &'static str),
    Word(String),
    Symbol(&'static str),
}

/// The symbols, longest first. They are not quite C++'s: `..` and `@` are ours, and none assigns.
const SYMBOLS: [&str; 31] = [
    "->", "..", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+", "-", "*", "/", "%", "&", "|",
    "^", "~", "!", "<", ">", "?", ":", "(", ")", "[", "]", ".", ",", "@",
];

const ESCAPE_LETTERS: &str = "abefnrtv\\'\"?";
const ESCAPED_BYTES: &[u8] = b"\x07\x08\x1b\x0c\n\r\t\x0b\\'\"?";

pub(super) fn tokens(mut rest: &str) -> Result<Vec<Token>> {
    let (mut tokens, refuse) = (Vec::new(), |problem: &str| Err(Error::syntax(problem.to_owned())));
    loop {
        rest = rest.trim_start();
        let (Some(first), Some(lexeme)) = (rest.chars().next(), scan(rest).next()) else {
            return Ok(tokens);
        };
        let (length, token) = if lexeme.kind == LexemeKind::Number {
            let problem = || Error::syntax(format!("'{}' is not a number", lexeme.text));
            (lexeme.text.len(), number(&lexeme.text.to_ascii_lowercase()).ok_or_else(problem)?)
        } else if lexeme.kind == LexemeKind::Word || lexeme.text == "::" {
            let length = qualified_length(rest);
            (length, Token::Word(rest[..length].to_owned()))
        } else if first == '\'' {
            let Some(&[code]) = unquoted(lexeme.text, '\'').as_deref() else {
                return refuse(&format!("{} is not one character", lexeme.text));
            };
            (lexeme.text.len(), Token::Number(Scalar::Signed((code as i8).into()), "char"))
        } else if let Some(step) = ["++", "--"].iter().find(|step| rest.starts_with(**step)) {
            return refuse(&format!("'{step}' would change a variable; assign with `set var`"));
        } else if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            (symbol.len(), Token::Symbol(symbol))
        } else if first == '=' {
            return refuse("'=' does not belong here; compare with ==, or assign with `set var`");
        } else {
            return refuse(&format!("'{first}' does not belong in an expression"));
        };
        tokens.push(token);
        rest = &rest[length..];
    }
}

/// Returns the bytes of a C string or character, or `None` if a quote or an escape is wrong.
pub fn unquoted(literal: &str, quote: char) -> Option<Vec<u8>> {
    let (mut rest, mut bytes) = (literal.strip_prefix(quote)?.strip_suffix(quote)?, Vec::new());
    while let Some((plain, escape)) = rest.split_once('\\') {
        let (digits, radix, most) =
            escape.strip_prefix('x').map_or((escape, 8, 3), |hex| (hex, 16, 2));
        let length = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let code;
        let named = || Some(ESCAPED_BYTES[ESCAPE_LETTERS.find(escape.chars().next()?)?]);
        (code, rest) = match length {
            0 => (named()?, &escape[1..]),
            _ => (u8::from_str_radix(&digits[..length], radix).ok()?, &digits[length..]),
        };
        bytes.extend(plain.bytes().chain([code]));
    }
    Some([&bytes, rest.as_bytes()].concat())
}

/// Returns the length of the name at the start of `text`, which goes on through `::`.
fn qualified_length(text: &str) -> usize {
    let in_name = |lexeme: &Lexeme<'_>| lexeme.kind == LexemeKind::Word || lexeme.text == "::";
    scan(text).take_while(in_name).map(|lexeme| lexeme.text.len()).sum()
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
