//! Finds the names of structured bindings, which nvcc leaves out of the debug information.

use crate::Unit;
use crate::lexer::{Token, partner};

/// What may stand between `auto` and the `[` of a structured binding.
const QUALIFIERS: [&str; 4] = ["const", "volatile", "&", "&&"];

/// Returns the names of each structured binding that opens on a line, from left to right.
pub fn structured_bindings(unit: &Unit, line: u32) -> Vec<Vec<String>> {
    let tokens = &unit.tokens;
    let names = |open: usize| {
        let before = tokens[..open].iter().rfind(|token| !token.is_any(&QUALIFIERS))?;
        let inside = tokens.get(open + 1..partner(tokens, open)?).filter(|_| before.is("auto"))?;
        let name = |words: &[Token]| match words {
            [name] if name.is_name() => Some(name.text.to_string()),
            _ => None,
        };
        inside.split(|token| token.is(",")).map(name).collect()
    };
    let opens = |&at: &usize| tokens[at].line == line && tokens[at].is("[");
    (0..tokens.len()).filter(opens).filter_map(names).collect()
}
