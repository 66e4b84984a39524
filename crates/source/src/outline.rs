//! The kernels of a file, for choosing one to run. Macros are not expanded.

use crate::lexer::{self, Token};
use itertools::Itertools;

/// What a CUDA source file offers to run.
#[derive(Debug, PartialEq, Eq)]
pub struct Outline {
    pub has_main: bool,
    pub kernels: Vec<KernelHead>,
}

/// The head of a `__global__` function's definition.
#[derive(Debug, PartialEq, Eq)]
pub struct KernelHead {
    /// The name, with the namespaces around it.
    pub name: String,
    pub lines: std::ops::RangeInclusive<u32>,
    pub is_template: bool,
    /// The text of each parameter.
    pub parameters: Vec<String>,
}

fn spelled(tokens: &[Token]) -> String {
    let words = tokens.iter().map(|it| format!("{}{}", if it.spaced { " " } else { "" }, it.text));
    String::from_iter(words).trim_start().to_owned()
}

/// Splits the tokens between a function's parentheses at the commas that no bracket holds.
fn parameters(tokens: &[Token]) -> Vec<String> {
    let mut depth = 0;
    let items = tokens.split(|token| {
        depth += match &*token.text {
            "<" => 1,
            ">" => -1,
            ">>" => -2,
            _ => token.nesting(),
        };
        depth == 0 && token.is(",")
    });
    items.map(spelled).filter(|text| !text.is_empty() && text != "void").collect()
}

/// Returns the names of the namespaces that are open at a token.
fn namespaces(tokens: &[Token], at: usize) -> impl Iterator<Item = String> {
    let starts = tokens[..at].iter().positions(|token| token.is("namespace"));
    starts.filter_map(move |start| {
        let open = (start..at).find(|&index| tokens[index].is_any(&["{", ";"]))?;
        let is_open = tokens[open].is("{") && lexer::partner(tokens, open)? > at;
        Some(spelled(&tokens[start + 1..open])).filter(|name| is_open && !name.is_empty())
    })
}

fn kernel_at(tokens: &[Token], keyword: usize) -> Option<KernelHead> {
    let body = (keyword..tokens.len()).find(|&at| tokens[at].is_any(&["{", ";"]))?;
    // An attribute, such as `__launch_bounds__(256)`, can come before the name.
    let is_attribute = |token: &Token| token.text.starts_with("__") && token.text.ends_with("__");
    let mut open = keyword;
    loop {
        open = (open + 1..body).find(|&at| tokens[at].is("("))?;
        if !is_attribute(&tokens[open - 1]) {
            break;
        }
        open = lexer::partner(tokens, open)?;
    }
    let end = lexer::partner(tokens, body).filter(|_| tokens[body].is("{"))?;
    let mut head = tokens[..keyword].iter().rev().take_while(|it| !it.is_any(&["{", "}", ";"]));
    Some(KernelHead {
        name: namespaces(tokens, keyword).chain([tokens[open - 1].text.to_string()]).join("::"),
        lines: tokens[keyword].line..=tokens[end].line,
        is_template: head.any(|token| token.is("template")),
        parameters: parameters(&tokens[open + 1..lexer::partner(tokens, open)?]),
    })
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let tokens = Vec::from_iter(lexer::code(text));
        let keywords = tokens.iter().positions(|token| token.is("__global__"));
        let is_main =
            |three: &[Token]| three[0].is_name() && three[1].is("main") && three[2].is("(");
        Self {
            has_main: tokens.windows(3).any(is_main),
            kernels: keywords.filter_map(|at| kernel_at(&tokens, at)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_are_listed_with_their_parameters() {
        let outline = Outline::of(
            "// int main() {}
            __global__ void declared(int);
            namespace maths { template <class T, int N>
            __global__ void __launch_bounds__(64, 2) sum(const T *in, Pair<T, N> pair) {
            } }
            extern \"C\" __global__ void nothing(void) {}",
        );
        let head = |name: &str, lines, is_template, parameters: &[&str]| {
            let parameters = parameters.iter().map(|it| it.to_string()).collect();
            KernelHead { name: name.into(), lines, is_template, parameters }
        };
        let sum = head("maths::sum", 4..=5, true, &["const T *in", "Pair<T, N> pair"]);
        assert_eq!(
            outline,
            Outline { has_main: false, kernels: vec![sum, head("nothing", 6..=6, false, &[])] }
        );
        assert!(Outline::of("int main(int, char **) {}").has_main);
    }
}
