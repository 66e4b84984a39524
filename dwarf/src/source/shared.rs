//! The type that the source gives a `__shared__` variable.

use super::lexer::{self, Token};
use crate::types::Type;
use std::sync::Arc;

/// Its element, and its inner bounds if they are all written as numbers. `None` for an element that
/// is not built in, and where the file gives the name several types.
pub fn shared_type(text: &str, name: &str) -> Option<(Arc<Type>, Vec<u64>)> {
    let tokens = Vec::from_iter(lexer::code(text));
    let statements = tokens.split(|own| [";", "{", "}"].contains(&&*own.text));
    let declarations = statements.filter(|own| own.iter().any(|token| token.is("__shared__")));
    let mut found = Vec::from_iter(declarations.filter_map(|own| declared(own, name)));
    found.dedup();
    let [(element, bounds)] = &found[..] else { return None };
    Some((Type::builtin(element)?, bounds.clone()))
}

fn declared(statement: &[Token], name: &str) -> Option<(String, Vec<u64>)> {
    const QUALIFIERS: [&str; 7] =
        ["__shared__", "__device__", "extern", "static", "volatile", "alignas", "__align__"];
    let mut depth = 0;
    let mut outer = Vec::from_iter(statement.iter().enumerate().filter(|(_, own)| {
        depth += own.nesting();
        depth == 0 && own.nesting() == 0 && !QUALIFIERS.contains(&&*own.text)
    }));
    let (at, _) = *outer.iter().find(|(_, own)| own.is(name))?;
    let has_pointers = outer.iter().any(|(_, own)| own.is("*"));
    // The type ends before the first name that is declared.
    outer.truncate(
        outer.iter().position(|(_, own)| own.is(",")).unwrap_or(outer.len()).checked_sub(1)?,
    );
    let element = Vec::from_iter(outer.iter().map(|(_, own)| &*own.text)).join(" ");
    let bounds = statement[at + 1..].split(|own| own.is(",")).next()?;
    let number =
        |bound: &[Token]| if let [_, only, _] = bound { only.text.parse().ok() } else { None };
    let inner =
        bounds.split_inclusive(|own| own.is("]")).skip(1).map(number).collect::<Option<_>>();
    Some((if has_pointers { String::new() } else { element }, inner.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plain_type_is_taken() {
        let text = "{ __shared__ alignas(16) unsigned int a[N][33], b[2][N]; __shared__ T c[4];
                      __shared__ float d, *e; __shared__ int f; } { __shared__ float f; }";
        let of =
            |name| super::shared_type(text, name).map(|(ty, bounds)| (ty.name.clone(), bounds));
        assert_eq!(of("a"), Some(("unsigned int".into(), vec![33])));
        assert_eq!(of("b"), Some(("unsigned int".into(), vec![])));
        assert_eq!(["c", "e", "f", "N"].map(of), [None, None, None, None]);
    }
}
