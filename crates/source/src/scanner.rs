//! Cuts C++ text into words, numbers, literals, comments and operators. Any text will do, and the
//! pieces add up to it.

/// One piece of scanned text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lexeme<'a> {
    pub kind: LexemeKind,
    pub text: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LexemeKind {
    /// One character of white space, or a line continuation.
    Space,
    Comment,
    /// A string or a character.
    Quoted,
    Number,
    /// A name or a keyword.
    Word,
    /// An operator or any other character. `>>` is two, as it may close two templates.
    Operator,
}

/// The operators of several characters, longest first so that the first match is right.
const OPERATORS: [&str; 23] = [
    "<<=", ">>=", "...", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "++", "--", "==", "!=",
    "<=", ">=", "->", "::", "&&", "||", "##", "<<",
];

pub fn scan(mut rest: &str) -> impl Iterator<Item = Lexeme<'_>> {
    std::iter::from_fn(move || {
        let (kind, length) = measure(rest, rest.chars().next()?);
        let text;
        (text, rest) = rest.split_at(length);
        Some(Lexeme { kind, text })
    })
}

impl Lexeme<'_> {
    /// Returns whether this lexeme is neither space nor a comment.
    pub fn is_code(&self) -> bool {
        !matches!(self.kind, LexemeKind::Space | LexemeKind::Comment)
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

/// Returns the kind and length of what `rest` starts with.
fn measure(rest: &str, first: char) -> (LexemeKind, usize) {
    match (first, rest.as_bytes()) {
        (_, [b'/', b'*', ..]) => {
            (LexemeKind::Comment, rest[2..].find("*/").map_or(rest.len(), |at| at + 4))
        }
        (_, [b'/', b'/', ..]) => (LexemeKind::Comment, until(rest, '\n')),
        (_, [b'\\', b'\n', ..]) => (LexemeKind::Space, 2),
        (_, [b'\\', b'\r', b'\n', ..]) => (LexemeKind::Space, 3),
        ('"' | '\'', _) => (LexemeKind::Quoted, until(rest, first)),
        ('0'..='9', _) | (_, [b'.', b'0'..=b'9', ..]) => (LexemeKind::Number, number(rest)),
        _ if is_in_word(first) => {
            let word = rest.find(|next| !is_in_word(next)).unwrap_or(rest.len());
            raw_string(rest, word).map_or((LexemeKind::Word, word), |all| (LexemeKind::Quoted, all))
        }
        _ if first.is_whitespace() || first == '\u{feff}' => (LexemeKind::Space, first.len_utf8()),
        _ => {
            let operator = OPERATORS.iter().find(|operator| rest.starts_with(**operator));
            (LexemeKind::Operator, operator.map_or(first.len_utf8(), |found| found.len()))
        }
    }
}

/// Measures a number such as `1'000u` or `1.5e-3f`. It stops before the dots of `0..4`.
fn number(text: &str) -> usize {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let exponent = if is_hex { ['p', 'P'] } else { ['e', 'E'] };
    let ends = |&(at, character): &(usize, char)| match character {
        '.' => text[at..].starts_with(".."),
        '+' | '-' => !text[..at].ends_with(exponent),
        '\'' => false,
        other => !is_in_word(other),
    };
    text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
}

/// Measures a raw string `R"tag( … )tag"`, given the length of the word before its quote.
fn raw_string(text: &str, prefix: usize) -> Option<usize> {
    let body = text[prefix..].strip_prefix('"').filter(|_| text[..prefix].ends_with('R'))?;
    let ending = format!("){}\"", body.split_once('(')?.0);
    Some(prefix + 1 + body.find(&ending)? + ending.len())
}

/// Measures text up to a line end or through `end`, which does not count as first character.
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
    fn a_number_is_whole_and_ends_before_a_range_or_a_sum() {
        let pieces: Vec<_> = super::scan("1.5e-3f+.5[0..4]0xe+1é/*").map(|l| l.text).collect();
        assert_eq!(pieces.join(" "), "1.5e-3f + .5 [ 0 . .4 ] 0xe + 1é /*");
    }
}
