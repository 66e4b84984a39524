//! The names that a function's definition gives to its parameters.

use crate::lexer::{self, Item, Token};
use crate::names;
use crate::types::Type;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

/// Returns the parameter names of `function`, which is defined at or after `line`, or is a kernel
/// around that line. Returns `None` if the text leaves a choice, as between overloads.
pub fn parameter_names(text: &str, line: u32, function: &str) -> Option<Vec<Option<String>>> {
    let tokens: Vec<_> = lexer::code(text).collect();
    let list = parameter_list(&tokens, line, function)?;
    let lines = tokens[list.start].line..tokens[list.end - 1].line;
    declarators(&tokens[list.start + 1..]).filter(|_| !has_directive(text, lines, "el"))
}

/// Returns the type of each parameter that [`parameter_names`] names, for [`Type::spelled`]. A type
/// is `None` unless it is built in or points to one that is, and if the file may redefine its
/// words.
pub fn parameter_types(text: &str, line: u32, function: &str) -> Option<Vec<Option<String>>> {
    const QUALIFIERS: [&str; 4] = ["__restrict__", "__restrict", "__grid_constant__", "volatile"];
    let tokens: Vec<_> = lexer::code(text).collect();
    let list = parameter_list(&tokens, line, function)?;
    let lines = tokens[list.start].line..tokens[list.end - 1].line;
    let names = parameter_names(text, line, function)?;
    let items = Vec::from_iter(tokens[list.start + 1..list.end - 1].split(|token| token.is(",")));
    if items.len() != names.len() || has_directive(text, lines, "if") {
        return Some(vec![None; names.len()]);
    }
    let redefined = redefined_words(text, &tokens);
    let spell = |(item, name): (&[Token], &Option<String>)| {
        let declarator = item.split(|token| token.is("=")).next()?;
        let words = &declarator[..declarator.len().checked_sub(name.is_some().into())?];
        let words =
            words.iter().map(|token| &*token.text).filter(|word| !QUALIFIERS.contains(word));
        let words = Vec::from_iter(words);
        let base =
            Vec::from_iter(words.iter().copied().filter(|word| !["const", "*"].contains(word)));
        Type::builtin(&base.join(" "))?;
        (!base.iter().any(|word| redefined.contains(*word))).then(|| words.join(" "))
    };
    Some(items.into_iter().zip(&names).map(spell).collect())
}

/// Returns the names that a file gives to macros, types and template parameters.
fn redefined_words(text: &str, tokens: &[Token]) -> HashSet<String> {
    let macros = lexer::items(text).into_iter().filter_map(|item| match item {
        Item::Directive(words) if words.first()?.is("define") => Some(words.get(1)?.clone()),
        _ => None,
    });
    let introduced =
        tokens.windows(2).filter(|pair| pair[0].is_any(&["using", "class", "typename", "struct"]));
    let statements = tokens.split(|token| token.is(";"));
    let typedefs = statements.filter(|statement| statement.iter().any(|token| token.is("typedef")));
    let types = introduced.map(|pair| &pair[1]).chain(typedefs.filter_map(<[Token]>::last));
    macros.chain(types.cloned()).map(|token| token.text.to_string()).collect()
}

/// Returns the tokens of a function's parameters, with their parentheses.
fn parameter_list(tokens: &[Token], line: u32, function: &str) -> Option<Range<usize>> {
    let named_from = |start: usize| {
        let mut head = (start..tokens.len()).take_while(|&at| !tokens[at].is_any(&["{", "}"]));
        head.find(|&at| tokens[at].is(function))
    };
    let start = tokens.partition_point(|token| token.line < line);
    let enclosing = || {
        let head = tokens[..start].iter().rposition(|token| token.is("__global__"))?;
        let body = (head..tokens.len()).find(|&at| tokens[at].is("{"))?;
        named_from(head).filter(|_| lexer::partner(tokens, body).is_none_or(|end| end >= start))
    };
    let on_line = (start..tokens.len()).take_while(|&at| tokens[at].line == line);
    let is_head = |&at: &usize| {
        tokens[at].is(function) && tokens.get(at + 1).is_some_and(|next| next.is("("))
    };
    let name = match Vec::from_iter(on_line.filter(is_head))[..] {
        [] => named_from(start).or_else(enclosing).filter(is_head)?,
        [only] => only,
        _ => return None,
    };
    Some(name + 1..lexer::partner(tokens, name + 1)? + 1)
}

/// Returns whether one of these lines has a directive whose name starts with `start`.
fn has_directive(text: &str, lines: Range<u32>, start: &str) -> bool {
    let is_wanted = |word: &Token| word.text.starts_with(start) && lines.contains(&word.line);
    let mut items = lexer::items(text).into_iter();
    items.any(|item| matches!(item, Item::Directive(words) if words.first().is_some_and(is_wanted)))
}

/// Returns the parameters, other than `constexpr`, of the Triton kernel whose definition is nearest
/// to `line`. That can be a decorator's line, or one in the body.
pub fn triton_parameter_names(text: &str, line: u32, function: &str) -> Option<Vec<String>> {
    let head = format!("def {function}(");
    let heads = text.lines().enumerate().filter(|(_, code)| code.contains(&head));
    let (first, _) = heads.min_by_key(|(index, _)| (index + 1).abs_diff(line as usize))?;
    let lines = text.lines().skip(first);
    let code = Vec::from_iter(lines.filter_map(|line| line.split('#').next())).join(" ");
    let list = code.split_once(&head)?.1.split_once(')')?.0;
    let kept =
        list.split(',').filter(|item| !item.contains("constexpr") && !item.trim().is_empty());
    kept.map(|item| Some(item.split([':', '=']).next()?.trim().to_owned())).collect()
}

/// Returns the type and value of a template parameter that is a whole number or a `bool`.
///
/// `function` is the demangled name of an instance, which has the arguments. Only the source has
/// the parameters' names, at the template's definition on `line`.
pub fn template_value(
    text: &str,
    line: u32,
    function: &str,
    name: &str,
) -> Option<(Arc<Type>, i128)> {
    let (parameters, arguments) =
        (template_parameters(text, line)?, names::template_arguments(function));
    let position = parameters.iter().position(|known| known.as_deref() == Some(name))?;
    literal(arguments.get(position).filter(|_| arguments.len() == parameters.len())?)
}

/// Parses a template argument as the demangler writes it: `64`, `true` or `(unsigned int)8`.
pub(crate) fn literal(text: &str) -> Option<(Arc<Type>, i128)> {
    if let Ok(truth) = text.parse::<bool>() {
        return Some((Type::bool(), truth.into()));
    }
    let cast = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let (type_name, digits) = cast.unwrap_or(("int", text));
    Some((Type::builtin(type_name)?, digits.parse().ok()?))
}

/// Returns the parameter names of the function template that is defined on `line`.
fn template_parameters(text: &str, line: u32) -> Option<Vec<Option<String>>> {
    let tokens: Vec<_> = lexer::code(text).collect();
    let start = tokens.partition_point(|token| token.line < line);

    let first = tokens[..start].iter().rposition(Token::is_boundary).map_or(0, |at| at + 1);
    template_parameters_in(tokens[first..].split(Token::is_boundary).next()?)
}

/// Returns the template parameter names in `head`, the tokens before a function's body.
pub(crate) fn template_parameters_in(head: &[Token]) -> Option<Vec<Option<String>>> {
    // A member of a class template has two lists, and a pack has no one position.
    let lists = head.iter().filter(|token| token.is("template")).count();
    let is_plain = lists == 1 && head[0].is("template") && !head.iter().any(|t| t.is("..."));
    declarators(head.get(2..).filter(|_| is_plain)?)
}

/// Returns the name in each item of a list, up to the bracket that ends it.
fn declarators(list: &[Token]) -> Option<Vec<Option<String>>> {
    let (mut names, mut outermost, mut depth) = (Vec::new(), Vec::<&Token>::new(), 0);
    for token in list {
        let step = token.nesting() + i32::from(token.is("<")) - i32::from(token.is(">"));
        if depth == 0 && (step < 0 || token.is(",")) {
            let declarator = outermost.split(|token| token.is("=")).next()?;
            names.push(match declarator {
                [.., before, name]
                    if name.is_name()
                        && !before.is("::")
                        && !(before.is("const") && declarator.len() == 2)
                        && Type::builtin(&name.text).is_none() =>
                {
                    Some(name.text.to_string())
                }
                _ => None,
            });
            outermost.clear();
            if step < 0 {
                return Some(names);
            }
        } else if depth == 0 && step == 0 {
            outermost.push(token);
        }
        depth += step;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_from_the_end_of_each_declarator() {
        let text = "int a;\ntemplate <class T, int = 2,\n bool Fast = (1 < 2 > 0)>\n\
                    __global__ void k (const float *__restrict__ in, /* ) */ Pair<int, int> p,\n\
                    int v[4], int n = f(1, 2)) {}";
        assert_eq!(
            parameter_names(text, 4, "k").unwrap(),
            ["in", "p", "v", "n"].map(|name| Some(name.into()))
        );
        let names = template_parameters(text, 4).unwrap();
        assert_eq!(names, [Some("T".into()), None, Some("Fast".into())]);
        assert_eq!(template_parameters(text, 1), None);
    }

    #[test]
    fn only_a_built_in_type_is_spelled() {
        let text = "typedef short half; \n#define double float\n\
                    void k(const float *__restrict__ in, unsigned n = 2, T *t, half *h, double d, int v[4]) {}";
        let known = [Some("const float *".into()), Some("unsigned".into())];
        assert_eq!(
            parameter_types(text, 3, "k").unwrap(),
            [&known[..], &[const { None }; 4]].concat()
        );
    }

    #[test]
    fn a_kernel_does_not_take_the_names_of_its_namesake() {
        let text = "namespace a { __global__ void k(int in) { f(); } }
                    namespace b { __global__ void k(int out) {
                        f(); } }
                    __global__ void k(int next) {}
                    namespace c { __global__ void
                    k(int far) {} }
                    __global__ void k(int one) {} __global__ void k(float other) {}
                    __global__ void k(
                    #if A
                        int mask
                    #else
                        int data
                    #endif
                    ) {}";
        let first = |line| parameter_names(text, line, "k").and_then(|all| all[0].clone());
        let known = [1, 2, 3, 4, 6].map(|line| first(line).unwrap());
        assert_eq!(known, ["in", "out", "out", "next", "far"]);
        assert_eq!([5, 7, 8].map(first), [None, None, None]);
    }
}
