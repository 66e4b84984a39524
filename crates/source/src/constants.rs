//! The whole numbers that a file's array bounds stand for.

use crate::lexer::{self, Item, Token};
use std::collections::HashMap;
use std::sync::Arc;

/// A limit on the expansion of one expression, since a macro may stand for itself.
const MAX_TOKENS: usize = 256;

/// The binary operators by precedence, loosest first.
const LEVELS: [&[&str]; 3] = [&["<<", ">>"], &["+", "-"], &["*", "/", "%"]];

/// The tokens that each constant stands for, or `None` if a flag or a scope could change that.
pub(crate) struct Constants(HashMap<Arc<str>, Option<Vec<Token>>>);

impl Constants {
    pub fn of(text: &str) -> Self {
        let (mut all, mut open, mut statement) = (Self(HashMap::new()), 0_u32, Vec::new());
        for item in lexer::items(text) {
            match item {
                Item::Directive(words) => match &words[..] {
                    [word, ..] if word.text.starts_with("if") => open += 1,
                    [word, ..] if word.is("endif") => open = open.saturating_sub(1),
                    [word, name, body @ ..] if word.is("define") || word.is("undef") => {
                        all.note(name, (open == 0).then(|| body.to_vec()))
                    }
                    _ => {}
                },
                Item::Code(token) if token.is_boundary() => {
                    all.note_statement(&std::mem::take(&mut statement), open == 0)
                }
                Item::Code(token) => statement.push(token),
            }
        }
        all
    }

    fn note_statement(&mut self, statement: &[Token], is_certain: bool) {
        let is_constant = statement.iter().any(|token| token.is("const") || token.is("constexpr"));
        for part in statement.split(|token| token.is(",")) {
            let at = part.iter().position(|token| token.is("=")).unwrap_or(0);
            if let ([.., name], [equals, value @ ..]) = part.split_at(at) {
                let bracket = |text: &str| [Token { text: text.into(), ..equals.clone() }];
                let value = [&bracket("("), value, &bracket(")")].concat();
                self.note(name, (is_constant && is_certain).then_some(value));
            }
        }
    }

    fn note(&mut self, name: &Token, value: Option<Vec<Token>>) {
        let texts = |all: &[Token]| Vec::from_iter(all.iter().map(|token| token.text.clone()));
        let known = self.0.entry(name.text.clone()).or_insert_with(|| value.clone());
        known.take_if(|known| Some(texts(known)) != value.as_deref().map(texts));
    }

    /// Evaluates an expression. `argument` looks up template arguments, which hide other names.
    pub fn value(&self, tokens: &[Token], argument: &dyn Fn(&str) -> Option<u64>) -> Option<u64> {
        let (mut pending, mut words) = (Vec::from_iter(tokens.iter().rev()), Vec::new());
        for _ in 0..MAX_TOKENS {
            let Some(token) = pending.pop() else { return arithmetic(&words) };
            match argument(&token.text) {
                Some(number) => words.push(number.to_string()),
                None if token.is_name() => {
                    pending.extend(self.0.get(&token.text)?.as_ref()?.iter().rev())
                }
                None => words.push(token.text.to_string()),
            }
        }
        None
    }
}

fn arithmetic(words: &[String]) -> Option<u64> {
    let last_among = |operators: &&[&str]| {
        let mut depth = 0;
        words.iter().rposition(|word| {
            depth += i32::from(word == ")") - i32::from(word == "(");
            depth == 0 && operators.contains(&&**word)
        })
    };
    let Some(at) = LEVELS.iter().find_map(last_among) else {
        return match words {
            [open, inner @ .., close] if open == "(" && close == ")" => arithmetic(inner),
            // A leading 0 would make it octal.
            [only] if only == "0" || !only.starts_with('0') => {
                only.trim_end_matches(['u', 'U', 'l', 'L']).parse().ok()
            }
            _ => None,
        };
    };
    let (left, right) = (arithmetic(&words[..at])?, arithmetic(&words[at + 1..])?);
    match &*words[at] {
        "<<" => left.checked_mul(1_u64.checked_shl(right.try_into().ok()?)?),
        ">>" => left.checked_shr(right.try_into().ok()?),
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "/" => left.checked_div(right),
        _ => left.checked_rem(right),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_with_one_meaning_has_a_value() {
        let constants = Constants::of(
            "#define A 2 + 1\n#ifndef D\n#define D 4\n#endif\n#define LOOP LOOP\n#define U 1\n#undef U
             constexpr int B = A * 2, C = 1u << B; void f() { const int two = 1; int plain = 3; }
             void g() { const int two = 2; }",
        );
        let argument = |name: &str| (name == "N").then_some(20);
        let of = |text| constants.value(&Vec::from_iter(lexer::code(text)), &argument);
        assert_eq!(
            ["A * 3", "B * 3", "C", "(N - 2 - 3) / (1 + 1)"].map(of),
            [5, 12, 16, 7].map(Some)
        );
        assert_eq!(
            ["D", "LOOP", "U", "two", "plain", "010", "1 / 0", "1 - 2", ""].map(of),
            [None; 9]
        );
    }
}
