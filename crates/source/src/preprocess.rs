//! Expands the macros of one file. The compiler's `-D` flags are not known, so every branch of an
//! `#if` is kept, and a macro with several definitions expands to all of them.

use crate::lexer::{self, Item, Token, partner};
use crate::syntax::SyntaxTree;
use crate::types::Type;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

const MAX_HEADERS: usize = 100;
const MAX_MACRO_DEPTH: usize = 64;
/// How many tokens the macros of one file may add.
const MAX_EXPANDED_TOKENS: usize = 2 << 20;

/// Finds a header by its name and the file that includes it.
pub type Headers<'a> = &'a dyn Fn(&str, &Path) -> Option<(PathBuf, Arc<str>)>;

/// One file, after preprocessing.
pub struct Unit {
    /// The file's tokens. Those from a macro have the line on which the macro is used.
    pub(crate) tokens: Vec<Token>,
    /// The names that the file and its headers declare, and which are therefore no macros.
    pub(crate) declared: HashSet<Arc<str>>,
    /// Lines at which the text may not be what the compiler read: an `#include`, or a branch of an
    /// `#if` whose brackets do not pair up.
    pub(crate) gaps: Vec<u32>,
    /// Lines that use a macro with code in it which `-D` can replace, as it is under `#ifndef`.
    pub(crate) replaceable_macros: Vec<u32>,
    /// The headers that were found, with their text.
    pub headers: Vec<(PathBuf, Arc<str>)>,
    trees: Mutex<HashMap<Range<usize>, Option<Arc<SyntaxTree>>>>,
}

#[derive(Debug, PartialEq)]
struct Macro {
    /// The macro's parameters, or `None` if it takes no parentheses.
    parameters: Option<Vec<Arc<str>>>,
    is_variadic: bool,
    body: Vec<Token>,
    /// The macro is defined only if its name is no macro yet.
    is_default: bool,
}

/// An `#if` that is open.
#[derive(Default)]
struct Branch {
    /// Whether this branch is compiled, which is known only if its condition is a plain 0 or 1.
    taken: Option<bool>,
    /// Whether an earlier branch of the same `#if` was surely compiled.
    is_settled: bool,
    nesting: i32,
    number: u32,
    /// The name that an `#ifndef` tests.
    undefined: Option<Arc<str>>,
}

struct Reader<'a> {
    headers: Headers<'a>,
    visited: HashSet<PathBuf>,
    macros: HashMap<Arc<str>, Vec<Macro>>,
    declared: HashSet<Arc<str>>,
    found_headers: Vec<(PathBuf, Arc<str>)>,
    /// How many branch numbers have been given out.
    branches: u32,
}

impl Unit {
    /// Preprocesses a file, with the macros of the `includers` too. Returns `None` if the expansion
    /// is too large or too deep.
    pub fn new(
        path: &Path,
        text: &str,
        includers: &[PathBuf],
        headers: Headers<'_>,
    ) -> Option<Self> {
        let mut reader = Reader {
            headers,
            visited: HashSet::from([path.to_owned()]),
            macros: HashMap::new(),
            declared: HashSet::new(),
            found_headers: Vec::new(),
            branches: 0,
        };
        let (written, gaps) = reader.read(path, text);
        includers.iter().for_each(|includer| reader.include(&includer.to_string_lossy(), path));
        let mut expander = Expander {
            macros: &reader.macros,
            open: Vec::new(),
            left: MAX_EXPANDED_TOKENS,
            branches: reader.branches,
            replaceable_macros: Vec::new(),
        };
        let tokens = expander.expand(&written, 0);
        tracing::debug!(?path, is_expanded = tokens.is_some(), ?gaps, "preprocessed");
        Some(Self {
            tokens: tokens?,
            replaceable_macros: expander.replaceable_macros,
            declared: reader.declared,
            gaps,
            headers: reader.found_headers,
            trees: Mutex::default(),
        })
    }

    pub(crate) fn whole_file(&self) -> Option<Arc<SyntaxTree>> {
        self.tree("", 0..self.tokens.len())
    }

    /// Parses a block, with any constructor's initialisers before it, as the body of a function.
    pub(crate) fn body(&self, block: Range<usize>) -> Option<Arc<SyntaxTree>> {
        let prefix = if self.tokens[block.start].is(":") { "S::S()" } else { "void f()" };
        self.tree(prefix, block)
    }

    fn tree(&self, prefix: &str, range: Range<usize>) -> Option<Arc<SyntaxTree>> {
        let mut trees = self.trees.lock().unwrap_or_else(PoisonError::into_inner);
        let parse = || SyntaxTree::parse(prefix, &self.tokens, range.clone()).map(Arc::new);
        trees.entry(range.clone()).or_insert_with(parse).clone()
    }
}

impl Reader<'_> {
    /// Reads a file's directives. Returns its unexpanded tokens and its [gaps](Unit::gaps).
    fn read(&mut self, path: &Path, text: &str) -> (Vec<Token>, Vec<u32>) {
        let (mut tokens, mut gaps, mut open) = (Vec::new(), Vec::new(), Vec::<Branch>::new());
        for item in lexer::items(text) {
            let is_skipped = open.iter().any(|branch| branch.taken == Some(false));
            let words = match item {
                Item::Directive(words) => words,
                Item::Code(_) if is_skipped => continue,
                Item::Code(token) => {
                    let unsure = open.iter_mut().filter(|branch| branch.taken.is_none());
                    let uncertain = unsure.map(|branch| branch.nesting += token.nesting()).count();
                    let branch = open.last().map_or(0, |branch| branch.number);
                    tokens.push(Token { uncertain: uncertain > 0, branch, ..token });
                    continue;
                }
            };
            let Some((directive, rest)) = words.split_first() else { continue };
            let literal = match rest {
                [only] if only.is("0") || only.is("1") => Some(only.is("1")),
                _ => None,
            };
            self.branches += 1;
            let number = self.branches;
            match &*directive.text {
                "if" | "ifdef" | "ifndef" => {
                    let is_negated = directive.is("ifndef") || rest.iter().any(|word| word.is("!"));
                    let tested = rest.iter().rfind(|word| word.is_name() && is_negated);
                    let undefined = tested.map(|name| name.text.clone());
                    open.push(Branch { taken: literal, number, undefined, ..Branch::default() })
                }
                "elif" | "elifdef" | "elifndef" | "else" | "endif" => {
                    let Some(ended) = open.pop() else { continue };
                    gaps.extend((ended.nesting != 0).then_some(directive.line));
                    let is_settled = ended.is_settled || ended.taken == Some(true);
                    let taken = is_settled.then_some(false).or(literal.filter(|holds| !holds));
                    if !directive.is("endif") {
                        open.push(Branch { taken, is_settled, number, ..Branch::default() });
                    }
                }
                "define" if !is_skipped => self.define(rest, &open),
                "include" | "line" if !is_skipped => {
                    gaps.push(directive.line);
                    let name: String = rest.iter().map(|word| &*word.text).collect();
                    self.include(name.trim_matches(['"', '<', '>']), path);
                }
                _ => {}
            }
        }
        self.note_declarations(&tokens);
        (tokens, gaps)
    }

    fn include(&mut self, name: &str, from: &Path) {
        if self.visited.len() < MAX_HEADERS
            && let Some((path, text)) = (self.headers)(name, from)
            && self.visited.insert(path.clone())
        {
            self.read(&path, &text);
            self.found_headers.push((path, text));
        }
    }

    fn define(&mut self, words: &[Token], open: &[Branch]) {
        let Some((name, rest)) = words.split_first() else { return };
        let has_parameters = rest.first().is_some_and(|first| first.is("(") && !first.spaced);
        let close = has_parameters.then(|| partner(rest, 0)).flatten();
        let (list, body) = rest.split_at(close.map_or(0, |close| close + 1));
        let mut parameters: Vec<_> =
            list.iter().filter(|word| word.is_name()).map(|word| word.text.clone()).collect();
        let dots = list.iter().position(|word| word.is("..."));
        if dots.is_some_and(|dots| !list[dots - 1].is_name()) {
            parameters.push("__VA_ARGS__".into());
        }
        let body = body.iter().map(|word| Token { line: 0, spaced: true, ..word.clone() });
        let new = Macro {
            parameters: close.map(|_| parameters),
            is_variadic: dots.is_some(),
            body: body.collect(),
            is_default: open.iter().any(|branch| branch.undefined.as_ref() == Some(&name.text)),
        };
        let known = self.macros.entry(name.text.clone()).or_default();
        // Which of several numbers or types it stands for changes nothing, and two in a row would
        // be a syntax error.
        let is_redundant = new.is_constant() && known.iter().any(Macro::is_constant);
        if !is_redundant && !known.contains(&new) {
            known.push(new);
        }
    }

    /// Notes the names that follow a type or have an initialiser, and all that an `enum` lists.
    fn note_declarations(&mut self, tokens: &[Token]) {
        let mut in_enum = false;
        for three in tokens.windows(3) {
            let [before, name, after] = three else { continue };
            in_enum = (in_enum || before.is("enum")) && !before.is(";");
            let follows_type = before.is_name() && !super::writes::starts_expression(&before.text);
            let is_initialised = after.is("=") && before.is_any(&[",", "*", "&", ">"]);
            if name.is_name() && (follows_type || in_enum || is_initialised) {
                self.declared.insert(name.text.clone());
            }
        }
    }
}

struct Expander<'a> {
    macros: &'a HashMap<Arc<str>, Vec<Macro>>,
    /// The macros that are being expanded, which cannot expand again inside themselves.
    open: Vec<Arc<str>>,
    left: usize,
    /// How many branch numbers have been given out.
    branches: u32,
    replaceable_macros: Vec<u32>,
}

impl Expander<'_> {
    fn expand(&mut self, tokens: &[Token], depth: usize) -> Option<Vec<Token>> {
        let (mut result, mut at) = (Vec::new(), 0);
        while let Some(name) = tokens.get(at) {
            at += 1;
            let definitions =
                self.macros.get(&name.text).filter(|_| !self.open.contains(&name.text));
            let definitions = definitions.map_or(&[][..], Vec::as_slice);
            let takes_arguments = definitions.iter().any(|found| found.parameters.is_some());
            let is_call = takes_arguments && tokens.get(at).is_some_and(|next| next.is("("));
            let close = is_call.then(|| partner(tokens, at)).flatten();
            if definitions.is_empty() || takes_arguments && close.is_none() {
                result.push(name.clone());
                continue;
            }
            let deeper = Some(depth + 1).filter(|&deeper| deeper < MAX_MACRO_DEPTH)?;
            let mut arguments = Vec::new();
            if let Some(close) = close {
                arguments = self.expand(&tokens[at + 1..close], deeper)?;
                at = close + 1;
            }
            self.open.push(name.text.clone());
            for definition in definitions {
                let body = definition.apply(name, &arguments);
                self.left = self.left.checked_sub(body.len() + 1)?;
                let mut expanded = self.expand(&body, deeper)?;
                if definitions.len() > 1 {
                    self.set_apart(&mut expanded);
                }
                if definition.is_default && !definition.is_constant() {
                    self.replaceable_macros.push(name.line);
                }
                result.extend(expanded);
            }
            self.open.pop();
        }
        Some(result)
    }

    /// Gives the tokens of one definition new branch numbers. Tokens that differed still differ.
    fn set_apart(&mut self, tokens: &mut [Token]) {
        let mut renumbered = HashMap::new();
        for token in tokens {
            token.branch = *renumbered.entry(token.branch).or_insert_with(|| {
                self.branches += 1;
                self.branches
            });
        }
    }
}

impl Macro {
    /// Returns whether this macro stands for a number, arithmetic on numbers, or a built-in type.
    fn is_constant(&self) -> bool {
        let is_operand = |token: &Token| {
            token.text.starts_with(|first: char| first.is_ascii_digit())
                || token.is_any(&["true", "false", ")"])
                || Type::builtin(&token.text).is_some()
        };
        let is_operator = |token: &Token| token.is_any(&["(", "+", "-", "*", "/", "<<", ">"]);
        self.parameters.is_none()
            && self.body.last().is_some_and(is_operand)
            && self.body.iter().all(|token| is_operand(token) || is_operator(token))
    }

    /// Returns this macro's body with the arguments filled in, placed where `name` stands.
    fn apply(&self, name: &Token, arguments: &[Token]) -> Vec<Token> {
        let (parameters, mut depth) = (self.parameters.as_deref().unwrap_or_default(), 0);
        let most = if self.is_variadic { parameters.len() } else { usize::MAX };
        let separates = |token: &Token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0 && token.is(",")
        };
        let arguments: Vec<_> = arguments.splitn(most, separates).collect();
        let mut result = Vec::<Token>::new();
        for (index, word) in self.body.iter().enumerate() {
            let word = &Token { branch: name.branch, ..word.clone() };
            let follows = |sign| index > 0 && self.body[index - 1].is(sign);
            let mut tokens = match parameters.iter().position(|name| *name == word.text) {
                _ if word.is("#") || word.is("##") => continue,
                _ if follows("#") => vec![Token { text: "\"\"".into(), ..word.clone() }],
                Some(position) => {
                    arguments.get(position).map_or(Vec::new(), |given| given.to_vec())
                }
                None => vec![word.clone()],
            };
            if follows("##")
                && !tokens.is_empty()
                && let Some(left) = result.last_mut().filter(|left| !left.is(","))
            {
                left.text = format!("{}{}", left.text, tokens.remove(0).text).into();
            }
            result.extend(tokens);
        }
        let placed = |token| Token { line: name.line, uncertain: true, ..token };
        result.into_iter().map(placed).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Option<String> {
        let header = |name: &str, _: &Path| Some((name.into(), "#define FAR(v) v--".into()));
        let tokens = Unit::new(Path::new("a.cu"), text, &[], &header)?.tokens;
        Some(tokens.iter().map(|token| &*token.text).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn macros_nest_paste_and_come_from_headers() {
        let text = "#include <far.h>\n#define SET(n, ...) v##n = f(#n, __VA_ARGS__)\n\
                    #define f (f)\nSET(1, FAR(a), b) FAR";
        assert_eq!(expanded(text).unwrap(), "v1 = ( f ) ( \"\" , a -- , b ) FAR");
    }

    #[test]
    fn only_a_plain_zero_or_one_settles_an_if() {
        let text = "#if 0\na\n#elif X\nb\n#else\nc\n#endif\n#if 1\nd\n#else\ne\n#endif";
        assert_eq!(expanded(text).unwrap(), "b c d");
    }

    #[test]
    fn a_macro_that_explodes_is_given_up() {
        let doubling: String =
            (0..40).map(|n| format!("#define M{n} M{0} M{0}\n", n + 1)).collect();
        assert_eq!(expanded(&format!("{doubling}M0")), None);
    }
}
