//! The names that a function's definition gives to its parameters.

use super::lexer::{self, Token};
use crate::types::Type;

/// Those of `function`, whose definition starts at or after `line`, or else is a kernel's that
/// holds it.
pub fn parameter_names(text: &str, line: u32, function: &str) -> Option<Vec<Option<String>>> {
    let tokens: Vec<_> = lexer::code(text).collect();
    let named_from = |start: usize| {
        let mut head = (start..tokens.len()).take_while(|&at| !tokens[at].is("{"));
        head.find(|&at| tokens[at].is(function))
    };
    let start = tokens.partition_point(|token| token.line < line);
    let enclosing = || named_from(tokens[..start].iter().rposition(|own| own.is("__global__"))?);
    let name = named_from(start).or_else(enclosing)?;
    let list = tokens[name + 1..].split_first().filter(|(open, _)| open.is("("))?.1;
    declarators(list)
}

/// Those of a Triton kernel that are not `constexpr`. Its `def` is at or after `line`.
pub fn triton_parameter_names(text: &str, line: u32, function: &str) -> Option<Vec<String>> {
    let lines = text.lines().skip(line.saturating_sub(1) as usize);
    let code = Vec::from_iter(lines.filter_map(|own| own.split('#').next())).join(" ");
    let list = code.split_once(&format!("def {function}("))?.1.split_once(')')?.0;
    let own = list.split(',').filter(|item| !item.contains("constexpr") && !item.trim().is_empty());
    own.map(|item| Some(item.split([':', '=']).next()?.trim().to_owned())).collect()
}

/// Those of the function template that is defined on `line`, with `None` for one without a name.
pub(crate) fn template_parameters(text: &str, line: u32) -> Option<Vec<Option<String>>> {
    let tokens: Vec<_> = lexer::code(text).collect();
    let start = tokens.partition_point(|token| token.line < line);
    let is_boundary = |token: &Token| [";", "{", "}"].contains(&&*token.text);
    let first = tokens[..start].iter().rposition(is_boundary).map_or(0, |at| at + 1);
    let head = tokens[first..].split(is_boundary).next()?;
    // A member of a class template has two lists, and a pack has no one position.
    let lists = head.iter().filter(|token| token.is("template")).count();
    let is_plain = lists == 1 && head[0].is("template") && !head.iter().any(|t| t.is("..."));
    declarators(head.get(2..).filter(|_| is_plain)?)
}

/// The name in each item of a list, up to the bracket that ends it.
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
}
