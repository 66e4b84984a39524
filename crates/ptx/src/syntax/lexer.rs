//! Splits PTX into tokens, on demand.

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    /// A name, or an opcode with its modifiers.
    Word(&'a str),
    /// A directive or a detached modifier, without its dot.
    Directive(&'a str),
    Number(&'a str),
    Text(&'a [u8]),
    Mark(u8),
    End,
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    rest: &'a [u8],
    /// The line of the token that was returned last.
    pub line: u32,
    /// The offset at which the text ends, and those at which the last token starts and the one
    /// before it ends.
    end: usize,
    pub token_start: usize,
    pub previous_end: usize,
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(&byte)
}

fn ends_line(byte: u8) -> bool {
    byte == b'\n' || byte == 0
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8], line: u32, offset: usize) -> Self {
        let rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        Self { rest, line, end: offset + text.len(), token_start: offset, previous_end: offset }
    }

    pub fn next(&mut self) -> Result<Token<'a>> {
        self.previous_end = self.end - self.rest.len();
        self.skip_space()?;
        self.token_start = self.end - self.rest.len();
        Ok(match *self.rest {
            [] => Token::End,
            [b'.', next, ..] if is_name(next) => Token::Directive(&self.word(false)[1..]),
            [first, ..] if first.is_ascii_digit() => Token::Number(self.number()),
            [first, ..] if is_name(first) => Token::Word(self.word(true)),
            [b'%', next, ..] if is_name(next) => Token::Word(self.word(true)),
            [b'"', ..] => Token::Text(self.text()?),
            [mark, ..] if mark.is_ascii_punctuation() => Token::Mark(self.take(1)[0]),
            [other, ..] => return Err(self.error(format!("unexpected byte {other:#04x}"))),
        })
    }

    fn error(&self, problem: impl Into<String>) -> Error {
        Error { line: self.line, problem: problem.into() }
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn skip_space(&mut self) -> Result<()> {
        loop {
            let length = match self.rest {
                [b'/', b'/', ..] => {
                    self.rest.iter().position(|&byte| ends_line(byte)).unwrap_or(self.rest.len())
                }
                [b'/', b'*', inside @ ..] => {
                    let end = inside.windows(2).position(|pair| pair == b"*/");
                    end.ok_or_else(|| self.error("a comment is not closed"))? + 4
                }
                [byte, ..] if byte.is_ascii_whitespace() || *byte == 0 => 1,
                _ => return Ok(()),
            };
            let lines = self.take(length).iter().filter(|&&byte| ends_line(byte)).count();
            self.line = self.line.saturating_add(lines as u32);
        }
    }

    fn ascii(&mut self, length: usize) -> &'a str {
        std::str::from_utf8(self.take(length)).unwrap_or_default()
    }

    fn word(&mut self, with_dots: bool) -> &'a str {
        let mut length = 1;
        loop {
            length += match self.rest[length..] {
                [byte, ..] if is_name(byte) => 1,
                [b'.', next, ..] if with_dots && is_name(next) => 2,
                [b':', b':', next, ..] if is_name(next) => 3,
                _ => return self.ascii(length),
            };
        }
    }

    fn number(&mut self) -> &'a str {
        let is_decimal = !self.rest.get(1).is_some_and(|second| b"xXfFdD".contains(second));
        let continues = |pair: &&[u8]| {
            let is_exponent = is_decimal && b"eE".contains(&pair[0]) && b"+-".contains(&pair[1]);
            pair[1].is_ascii_alphanumeric() || (is_decimal && pair[1] == b'.') || is_exponent
        };
        self.ascii(1 + self.rest.windows(2).take_while(continues).count())
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        let mut length = 1;
        loop {
            length += match self.rest[length..] {
                [b'"', ..] => return Ok(&self.take(length + 1)[1..length]),
                [b'\\', next, ..] if !ends_line(next) => 2,
                [byte, ..] if !ends_line(byte) => 1,
                _ => return Err(self.error("a string is not closed")),
            };
        }
    }
}
