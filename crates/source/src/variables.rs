//! The type that the source gives a shared, constant or global variable.

use crate::constants::Constants;
use crate::lexer::{self, Token};
use crate::names;
use crate::signature::{literal, template_parameters_in};
use crate::types::Type;
use std::collections::HashMap;
use std::sync::Arc;

const SPACES: [&str; 4] = ["__shared__", "__device__", "__constant__", "__managed__"];

/// Returns the element type of a variable of `size` bytes, and its inner bounds if they are known.
/// Returns `None` if the element is not built in, or the declarations in `text` disagree.
pub fn variable_type(text: &str, symbol: &str, size: u64) -> Option<(Arc<Type>, Option<Vec<u64>>)> {
    let (name, owner) = (names::plain_name(symbol), names::owning_function(symbol));
    let (tokens, constants) = (Vec::from_iter(lexer::code(text)), Constants::of(text));
    let has = |tokens: &[Token], word| tokens.iter().any(|token| token.is(word));
    // What stands before each open brace.
    let (mut heads, mut found) = (Vec::<&[Token]>::new(), Vec::new());
    for statement in tokens.split_inclusive(Token::is_boundary) {
        let (end, statement) = statement.split_last()?;
        if SPACES.iter().any(|space| has(statement, space)) {
            let function = heads.iter().find(|head| has(head, "("));
            // The variable may be a header's, and this one only its namesake.
            let (is_meant, arguments) =
                match (function.filter(|_| !has(statement, "extern")), &owner) {
                    (Some(head), Some(owner)) => {
                        (has(head, names::last_word(owner)), template_arguments(head, owner))
                    }
                    (None, None) => (is_in_namespaces(symbol, &heads), Some(HashMap::new())),
                    _ => (false, None),
                };
            if let Some(variable) = declared(statement, &name).filter(|_| is_meant) {
                let argument = arguments.as_ref().and_then(|all| all.get(&variable.element));
                let element = argument.copied().unwrap_or(&variable.element);
                let bounds = Type::builtin(element).and_then(|ty| {
                    variable.inner_bounds(
                        &constants,
                        arguments.as_ref(),
                        size.checked_div(ty.size)?,
                    )
                });
                found.push((element.to_owned(), bounds));
            }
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

/// Maps the template parameters in `head` to the arguments in the name `function`. Returns `None`
/// if they cannot be matched, as for a member of a class template.
fn template_arguments<'a>(head: &[Token], function: &'a str) -> Option<HashMap<String, &'a str>> {
    match function.split_once('<') {
        None => return Some(HashMap::new()),
        Some((name, _)) if names::last_word(name) != names::last_word(function) => return None,
        Some(_) => {}
    }
    let (parameters, arguments) =
        (template_parameters_in(head)?, names::template_arguments(function));
    let is_whole = parameters.len() == arguments.len();
    let named =
        parameters.into_iter().zip(arguments).filter_map(|(name, value)| Some((name?, value)));
    is_whole.then(|| named.collect())
}

struct Declared<'a> {
    /// The element type as it is written, or an empty string for a pointer.
    element: String,
    /// The tokens in each pair of brackets.
    bounds: Vec<&'a [Token]>,
}

impl Declared<'_> {
    /// Evaluates all bounds but the first. The compiler has made room for `count` elements.
    fn inner_bounds(
        &self,
        constants: &Constants,
        arguments: Option<&HashMap<String, &str>>,
        count: u64,
    ) -> Option<Vec<u64>> {
        let argument = |name: &str| literal(arguments?.get(name)?)?.1.try_into().ok();
        let value = |bound: &&[Token]| constants.value(bound, &argument);
        let inner = self.bounds.iter().skip(1);
        // A name may have meant something else to the compiler, so the size must bear it out.
        let is_plain = !inner.clone().any(|bound| bound.iter().any(Token::is_name));
        let whole =
            || self.bounds.iter().try_fold(1_u64, |all, bound| all.checked_mul(value(bound)?));
        (is_plain || (arguments.is_some() && whole() == Some(count)))
            .then(|| inner.map(value).collect())?
    }
}

/// Returns whether the namespaces that `heads` open are the symbol's.
fn is_in_namespaces(symbol: &str, heads: &[&[Token]]) -> bool {
    let written = heads
        .iter()
        .flat_map(|head| head.iter().skip_while(|token| !token.is("namespace")).skip(1));
    let full = names::short_name(symbol);
    let written = Vec::from_iter(written.filter(|word| word.is_name()).map(|word| &*word.text));
    names::scopes(&full).split_last().map_or(&[][..], |(_, namespaces)| namespaces) == written
}

fn declared<'a>(statement: &'a [Token], name: &str) -> Option<Declared<'a>> {
    const QUALIFIERS: [&str; 6] = ["const", "extern", "static", "volatile", "alignas", "__align__"];
    let is_qualifier = |token: &Token| QUALIFIERS.iter().chain(&SPACES).any(|word| token.is(word));
    let statement = statement.split(|token| token.is("=")).next()?;
    let mut depth = 0;
    let mut outer = Vec::from_iter(statement.iter().enumerate().filter(|(_, token)| {
        depth += token.nesting();
        depth == 0 && token.nesting() == 0 && !is_qualifier(token)
    }));
    let is_function = |at: usize| statement.get(at + 1).is_some_and(|next| next.is("("));
    let (at, _) = *outer.iter().find(|(at, token)| token.is(name) && !is_function(*at))?;
    let has_pointers = outer.iter().any(|(_, token)| token.is("*"));
    // The type ends before the first name that is declared.
    let first_comma = outer.iter().position(|(_, token)| token.is(","));
    outer.truncate(first_comma.unwrap_or(outer.len()).checked_sub(1)?);
    let element = Vec::from_iter(outer.iter().map(|(_, token)| &*token.text)).join(" ");
    let bounds = statement[at + 1..].split(|token| token.is(",")).next()?;
    let inside = |bound: &'a [Token]| bound.get(1..bound.len() - 1).unwrap_or_default();
    let bounds = bounds.split_inclusive(|token| token.is("]")).map(inside).collect();
    Some(Declared { element: if has_pointers { String::new() } else { element }, bounds })
}

/// Returns whether the function around `line` may have declared another `name` by then. It errs
/// towards yes.
pub fn may_be_hidden(text: &str, line: u32, name: &str) -> bool {
    let tokens = Vec::from_iter(lexer::code(text).take_while(|token| token.line <= line));
    let (mut depth, mut start) = (0, 0);
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.line < line) {
        depth += token.nesting();
        if depth == 0 && (token.is(";") || token.is("}")) {
            start = at + 1;
        }
    }
    let statements = tokens[start..].split_inclusive(Token::is_boundary);
    let is_type = |token: &Token| {
        token.is(">") || token.is_name() && !token.is_any(&["return", "else", "case"])
    };
    statements.filter(|words| !words.iter().any(|token| token.is("__shared__"))).any(|statement| {
        (1..statement.len()).filter(|&at| statement[at].is(name)).any(|at| {
            let is_before = |text| statement.get(at + 1).is_some_and(|next| next.is(text));
            let is_indexed = is_before("[");
            let is_outermost = statement[..at].iter().map(Token::nesting).sum::<i32>() == 0;
            match &statement[..at] {
                [.., comma] if comma.is(",") => {
                    is_outermost
                        && statement.iter().take(2).all(|word| word.is_name() || word.is("*"))
                }
                // An argument, as in `init(&name, 1)`.
                [.., open, sigil] if open.is("(") && sigil.is("&") && is_before(",") => false,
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
        let text = "int f(int *a) {\n return a[1]; }\nvoid k() { __shared__ int a[2], b[2], c[2];\n int x = g(&c, a, 2) * b[1];\n{ int b[2], c;\n} }";
        let hidden = |line| ["a", "b", "c"].map(|name| super::may_be_hidden(text, line, name));
        assert_eq!([2, 4, 5].map(hidden), [[true, false, false], [false; 3], [false, true, true]]);
    }

    #[test]
    fn only_a_plain_type_is_taken() {
        let text = "{ __shared__ alignas(16) unsigned int a[N][33], b[2][N]; __shared__ T c[4];
                      __shared__ float d, *e; __shared__ int f; } { __shared__ float f; }";
        let of = |name| {
            super::variable_type(text, name, 64).map(|(ty, bounds)| (ty.name.clone(), bounds))
        };
        assert_eq!(of("a"), Some(("unsigned int".into(), Some(vec![33]))));
        assert_eq!(of("b"), Some(("unsigned int".into(), None)));
        assert_eq!(["c", "e", "f", "N"].map(of), [None, None, None, None]);
    }

    #[test]
    fn named_bounds_must_give_its_size() {
        let text = "#define PAD 1\ntemplate <class T, unsigned N> void k() { __shared__ T a[N][N + PAD]; }";
        let of = |size| super::variable_type(text, "_ZZ1kIsLj4EEvvE1a", size).unwrap();
        assert_eq!(of(2 * 4 * 5).0.name, "short");
        assert_eq!([2 * 4 * 5, 2 * 8 * 5].map(|size| of(size).1), [Some(vec![5]), None]);
        // The class's parameter hides the constant.
        let text = "const int N = 4; template <int N> struct C { void k() { __shared__ int a[16 / N][N]; } };";
        assert_eq!(super::variable_type(text, "_ZZN1CILi2EE1kEvE1a", 64).unwrap().1, None);
    }

    #[test]
    fn only_its_own_function_declares_it() {
        let text = "namespace n { void f(int x) { if (g(x)) { __shared__ int a[4]; } }
                    void h() { __shared__ float a[4]; extern __shared__ char b[]; } }";
        let of = |symbol| super::variable_type(text, symbol, 64).map(|(ty, _)| ty.name.clone());
        let known =
            ["_ZZN1n1fEiE1a", "_ZZN1n1hEvE1a", "_ZN1n1bE"].map(|symbol| of(symbol).unwrap());
        assert_eq!(known, ["int", "float", "char"]);
        assert_eq!(["_ZZ1giE1a", "a", "_ZZN1n1hEvE1b"].map(of), [None, None, None]);
    }

    #[test]
    fn only_its_own_namespace_declares_it() {
        let text = "__constant__ short t[2][3] = {{1, 2}}; __device__ int f(float u) { int v; }
                    namespace a::b { namespace { static __device__ const float t[4]; } }";
        let of = |symbol| {
            super::variable_type(text, symbol, 64).map(|(ty, rows)| (ty.name.clone(), rows))
        };
        assert_eq!(of("t"), Some(("short".into(), Some(vec![3]))));
        assert_eq!(of("_ZN1a1b12_GLOBAL__N_11tE"), Some(("float".into(), Some(vec![]))));
        assert_eq!(["_ZN1b1tE", "f", "u", "v"].map(of), [None, None, None, None]);
    }
}
