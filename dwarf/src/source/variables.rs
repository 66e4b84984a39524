//! The type that the source gives a shared, constant or global variable.

use super::lexer::{self, Token};
use crate::names;
use crate::types::Type;
use std::sync::Arc;

const SPACES: [&str; 4] = ["__shared__", "__device__", "__constant__", "__managed__"];

/// Its element, and its inner bounds if they are all written as numbers. `None` for an element that
/// is not built in, and where its function or namespace gives the name several types.
pub fn variable_type(text: &str, symbol: &str) -> Option<(Arc<Type>, Option<Vec<u64>>)> {
    let (name, owner) = (names::plain_name(symbol), names::owning_function(symbol));
    let tokens = Vec::from_iter(lexer::code(text));
    let has = |tokens: &[Token], word| tokens.iter().any(|own| own.is(word));
    // What stands before each open brace.
    let (mut heads, mut found) = (Vec::<&[Token]>::new(), Vec::new());
    for statement in tokens.split_inclusive(|own| [";", "{", "}"].contains(&&*own.text)) {
        let (end, statement) = statement.split_last()?;
        if SPACES.iter().any(|space| has(statement, space)) {
            let function = heads.iter().find(|head| has(head, "("));
            // The variable may be a header's, and this one only its namesake.
            let is_meant = match (function.filter(|_| !has(statement, "extern")), &owner) {
                (Some(head), Some(owner)) => has(head, owner),
                (None, None) => is_in_namespaces(symbol, &heads),
                _ => false,
            };
            found.extend(declared(statement, &name).filter(|_| is_meant));
        }
        if end.is("{") {
            heads.push(statement);
        } else if end.is("}") {
            heads.pop();
        }
    }
    found.dedup();
    let [(element, bounds)] = &found[..] else { return None };
    Some((Type::builtin(element)?, bounds.clone()))
}

/// Whether the namespaces that `heads` open are the symbol's.
fn is_in_namespaces(symbol: &str, heads: &[&[Token]]) -> bool {
    let written =
        heads.iter().flat_map(|head| head.iter().skip_while(|own| !own.is("namespace")).skip(1));
    // The compiler adds its own around a static variable.
    let is_written =
        |own: &&str| !["_INTERNAL_", "(anonymous"].iter().any(|start| own.starts_with(start));
    let full = names::short_name(symbol);
    let namespaces = full.rsplit("::").skip(1).filter(is_written);
    Vec::from_iter(written.filter(|own| own.is_name()).map(|own| &*own.text))
        .into_iter()
        .rev()
        .eq(namespaces)
}

fn declared(statement: &[Token], name: &str) -> Option<(String, Option<Vec<u64>>)> {
    const QUALIFIERS: [&str; 6] = ["const", "extern", "static", "volatile", "alignas", "__align__"];
    let is_qualifier = |own: &Token| QUALIFIERS.iter().chain(&SPACES).any(|word| own.is(word));
    let statement = statement.split(|own| own.is("=")).next()?;
    let mut depth = 0;
    let mut outer = Vec::from_iter(statement.iter().enumerate().filter(|(_, own)| {
        depth += own.nesting();
        depth == 0 && own.nesting() == 0 && !is_qualifier(own)
    }));
    let is_function = |at: usize| statement.get(at + 1).is_some_and(|next| next.is("("));
    let (at, _) = *outer.iter().find(|(at, own)| own.is(name) && !is_function(*at))?;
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
    Some((if has_pointers { String::new() } else { element }, inner))
}

/// Whether the function around `line` may have declared something else of this name by then. It
/// errs towards yes.
pub fn may_be_hidden(text: &str, line: u32, name: &str) -> bool {
    let tokens = Vec::from_iter(lexer::code(text).take_while(|own| own.line <= line));
    let (mut depth, mut start) = (0, 0);
    for (at, own) in tokens.iter().enumerate().filter(|(_, own)| own.line < line) {
        depth += own.nesting();
        if depth == 0 && (own.is(";") || own.is("}")) {
            start = at + 1;
        }
    }
    let statements = tokens[start..].split_inclusive(|own| [";", "{", "}"].contains(&&*own.text));
    let is_type = |own: &Token| {
        own.is(">") || own.is_name() && !["return", "else", "case"].contains(&&*own.text)
    };
    statements.filter(|own| !own.iter().any(|token| token.is("__shared__"))).any(|statement| {
        (1..statement.len()).filter(|&at| statement[at].is(name)).any(|at| {
            let is_indexed = statement.get(at + 1).is_some_and(|next| next.is("["));
            let is_outermost = statement[..at].iter().map(Token::nesting).sum::<i32>() == 0;
            match &statement[..at] {
                [.., comma] if comma.is(",") => {
                    is_outermost && statement.iter().take(2).all(|own| own.is_name() || own.is("*"))
                }
                [.., sigil] if sigil.is("*") || sigil.is("&") => !is_indexed,
                [.., before] => is_type(before) && !(before.is(">") && is_indexed && !is_outermost),
                [] => false,
            }
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_parameter_or_a_local_may_hide_it() {
        let text = "int f(int *a) {\n return a[1]; }\nvoid k() { __shared__ int a[2], b[2], c[2];\n int x = g(a, 2) * b[1];\n{ int b[2], c;\n} }";
        let hidden = |line| ["a", "b", "c"].map(|name| super::may_be_hidden(text, line, name));
        assert_eq!([2, 4, 5].map(hidden), [[true, false, false], [false; 3], [false, true, true]]);
    }

    #[test]
    fn only_a_plain_type_is_taken() {
        let text = "{ __shared__ alignas(16) unsigned int a[N][33], b[2][N]; __shared__ T c[4];
                      __shared__ float d, *e; __shared__ int f; } { __shared__ float f; }";
        let of =
            |name| super::variable_type(text, name).map(|(ty, bounds)| (ty.name.clone(), bounds));
        assert_eq!(of("a"), Some(("unsigned int".into(), Some(vec![33]))));
        assert_eq!(of("b"), Some(("unsigned int".into(), None)));
        assert_eq!(["c", "e", "f", "N"].map(of), [None, None, None, None]);
    }

    #[test]
    fn only_its_own_function_declares_it() {
        let text = "namespace n { void f(int x) { if (g(x)) { __shared__ int a[4]; } }
                    void h() { __shared__ float a[4]; extern __shared__ char b[]; } }";
        let of = |symbol| super::variable_type(text, symbol).map(|(ty, _)| ty.name.clone());
        let known = ["_ZZN1n1fEiE1a", "_ZZN1n1hEvE1a", "_ZN1n1bE"].map(|own| of(own).unwrap());
        assert_eq!(known, ["int", "float", "char"]);
        assert_eq!(["_ZZ1giE1a", "a", "_ZZN1n1hEvE1b"].map(of), [None, None, None]);
    }

    #[test]
    fn only_its_own_namespace_declares_it() {
        let text = "__constant__ short t[2][3] = {{1, 2}}; __device__ int f(float u) { int v; }
                    namespace a::b { namespace { static __device__ const float t[4]; } }";
        let of =
            |symbol| super::variable_type(text, symbol).map(|(ty, rows)| (ty.name.clone(), rows));
        assert_eq!(of("t"), Some(("short".into(), Some(vec![3]))));
        assert_eq!(of("_ZN1a1b12_GLOBAL__N_11tE"), Some(("float".into(), Some(vec![]))));
        assert_eq!(["_ZN1b1tE", "f", "u", "v"].map(of), [None, None, None, None]);
    }
}
