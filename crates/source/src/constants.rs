//! The whole numbers that a file's array bounds stand for.

use crate::lexer::{self, Item, Token};
use std::collections::HashMap;
use std::sync::Arc;

/// Names may stand for names, and macros for themselves.
const MAX_TOKENS: usize = 256;

/// Loosest first.
const LEVELS: [&[&str]; 3] = [&["<<", ">>"], &["+", "-"], &["*", "/", "%"]];

/// What each name stands for. `None` if a build's flags or a scope could make it something else.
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
                Item::Code(own) if [";", "{", "}"].contains(&&*own.text) => {
                    all.note_statement(&std::mem::take(&mut statement), open == 0)
                }
                Item::Code(own) => statement.push(own),
            }
        }
        all
    }

    fn note_statement(&mut self, statement: &[Token], is_certain: bool) {
        let is_constant = statement.iter().any(|own| own.is("const") || own.is("constexpr"));
        for part in statement.split(|own| own.is(",")) {
            let at = part.iter().position(|own| own.is("=")).unwrap_or(0);
            if let ([.., name], [equals, value @ ..]) = part.split_at(at) {
                let bracket = |text: &str| [Token { text: text.into(), ..equals.clone() }];
                let value = [&bracket("("), value, &bracket(")")].concat();
                self.note(name, (is_constant && is_certain).then_some(value));
            }
        }
    }

    fn note(&mut self, name: &Token, value: Option<Vec<Token>>) {
        let texts = |all: &[Token]| Vec::from_iter(all.iter().map(|own| own.text.clone()));
        let known = self.0.entry(name.text.clone()).or_insert_with(|| value.clone());
        known.take_if(|known| Some(texts(known)) != value.as_deref().map(texts));
    }

    /// `argument` gives the template's argument for a name, which hides any other.
    pub fn value(&self, tokens: &[Token], argument: &dyn Fn(&str) -> Option<u64>) -> Option<u64> {
        let (mut pending, mut words) = (Vec::from_iter(tokens.iter().rev()), Vec::new());
        for _ in 0..MAX_TOKENS {
            let Some(own) = pending.pop() else { return arithmetic(&words) };
            match argument(&own.text) {
                Some(number) => words.push(number.to_string()),
                None if own.is_name() => {
                    pending.extend(self.0.get(&own.text)?.as_ref()?.iter().rev())
                }
                None => words.push(own.text.to_string()),
            }
        }
        None
    }
}

fn arithmetic(words: &[String]) -> Option<u64> {
    let last_among = |operators: &&[&str]| {
        let mut depth = 0;
        words.iter().rposition(|own| {
            depth += i32::from(own == ")") - i32::from(own == "(");
            depth == 0 && operators.contains(&&**own)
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
