//! Every place in the source that may write one variable.

use crate::Unit;
use crate::control::Control;
use crate::lexer::{Token, is_name, opener, partner};
use crate::syntax::{Node, SyntaxTree};
use crate::types::Type;
use crate::uses::{Effect, Uses};
use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use tracing::debug;

type Lines = RangeInclusive<u32>;

/// A variable, as the debug information has it.
pub struct Declaration<'a> {
    pub name: &'a str,
    pub line: u32,
    pub is_parameter: bool,
    /// The lines that declare other variables of this name.
    pub namesakes: &'a [u32],
    /// Each name in the compiled code, and whether a function or a variable has it, or only a type.
    pub names: &'a HashMap<String, bool>,
}

/// One place in the source that may write a variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    pub line: u32,
    /// The lines of the whole statement that writes.
    pub statement: Lines,
    /// Whether this is only a name that may be a macro, and no visible assignment.
    pub is_guess: bool,
    /// The lines that can be reached only through this write. Empty unless it surely writes.
    pub dominates: Range<u32>,
    /// The lines of each loop around the write.
    pub loops: Vec<Lines>,
    /// The `else` branches of the `if`s around the write.
    pub excluded: Vec<Range<u32>>,
}

impl Write {
    /// Returns whether this write can have run before `line`, with no code outside `within` between
    /// them. `begun` says that some code of the write's own statement has run.
    pub fn reaches(&self, line: u32, begun: bool, within: &Range<u32>) -> bool {
        // The lines on either side of `within` can hold some of its code too.
        let within = within.start.saturating_sub(1)..=within.end;
        let is_earlier = self.line < line || (begun && self.statement.contains(&line));
        let repeats = |lines: &Lines| lines.contains(&line) && within.contains(lines.start());
        within.contains(&self.line)
            && ((is_earlier && !self.excluded.iter().any(|lines| lines.contains(&line)))
                || self.loops.iter().any(repeats))
    }
}

/// Returns whether an expression can follow `word`, where any other word would be a type.
pub(crate) fn starts_expression(word: &str) -> bool {
    "return else do case sizeof delete throw goto not and or xor compl bitand bitor"
        .split(' ')
        .any(|known| known == word)
}

/// Returns whether `name` is a keyword, or a name of CUDA or C that has no debug information.
fn is_standard(name: &str, is_called: bool) -> bool {
    const WORDS: &str = "if for while switch default break continue try catch const constexpr consteval \
        volatile static extern register inline auto typedef typename using struct class enum union \
        template this true false nullptr new operator decltype alignas alignof noexcept mutable asm \
        static_assert static_cast const_cast reinterpret_cast dynamic_cast threadIdx blockIdx \
        blockDim gridDim warpSize printf assert memcpy memset malloc free NULL NAN INFINITY \
        INT32_C INT64_C UINT32_C UINT64_C";
    let is_reserved =
        name.strip_prefix('_').is_some_and(|rest| !rest.starts_with(char::is_lowercase));
    let constants = ["FLT_", "DBL_", "INT", "UINT", "LLONG_", "ULLONG_", "M_", "CUDART_"];
    let is_constant = constants.iter().any(|prefix| name.starts_with(prefix)) && name.contains('_');
    is_reserved
        || starts_expression(name)
        || WORDS.split(' ').any(|word| word == name)
        || (is_constant && !is_called)
        || Type::builtin(name).is_some()
}

/// Finds all that may write a variable, and returns it with the lines of the variable's block.
///
/// The block is parsed, and each mention counts as a write unless it is proved to be a read. An
/// unknown name may be a macro, and counts as a guess. Returns `None` unless the variable's line
/// has exactly one declaration of its name, in a block that can be followed.
pub fn writes(unit: &Unit, variable: &Declaration<'_>) -> Option<(Vec<Write>, Lines)> {
    let tokens = &unit.tokens[..];
    let from = tokens.partition_point(|token| token.line < variable.line);
    let on_line = (from..tokens.len()).take_while(|&at| tokens[at].line == variable.line);
    let mentions = Vec::from_iter(
        on_line.filter(|&at| tokens[at].is(variable.name) && is_unqualified(tokens, at)),
    );
    let (&first, &last) = mentions.first().zip(mentions.last())?;
    let (start, open) = match variable.is_parameter {
        true => body_after(tokens, first)?,
        false => std::iter::successors(opener(tokens, first), |&at| opener(tokens, at))
            .find(|&at| tokens[at].is("{"))
            .map(|open| (open, open))?,
    };
    let close = partner(tokens, open).filter(|&close| last < close)?;
    let lines = variable.line.min(tokens[start].line)..=tokens[close].line;
    if unit.gaps.iter().any(|gap| lines.contains(gap)) {
        debug!(?lines, "the block has an #include, or an #if whose brackets do not pair up");
        return None;
    }
    let block = start..close + 1;
    let tree = unit.body(block.clone())?;
    let control = Control::new(tokens, &tree, block.clone());
    let search = Search { unit, tokens, variable, tree: &tree, control, block };
    let declarators =
        Vec::from_iter(mentions.iter().filter_map(|&at| Some((at, search.scope_of(at)?))));
    let found = match (&declarators[..], variable.is_parameter) {
        ([], true) if mentions.iter().filter(|&&at| at < start).count() == 1 => {
            search.writes_in(search.block.clone())
        }
        ([(name, scope)], false) => {
            let later = search.writes_in(name + 1..scope.end);
            search.initialisation(*name).into_iter().chain(later).collect()
        }
        _ => {
            debug!(variable.line, "the line has no single declaration of the variable");
            return None;
        }
    };
    Some((found, lines))
}

/// Returns whether a name can be that of a local variable, being no member and in no namespace.
fn is_unqualified(tokens: &[Token], name: usize) -> bool {
    let is_at = |at: usize, text| tokens.get(at).is_some_and(|token| token.is(text));
    ![".", "->", "::"].iter().any(|text| is_at(name.wrapping_sub(1), text))
        && !is_at(name + 1, "::")
}

/// For the function whose parameter this is, returns the token at which its code starts, and the
/// brace that opens its body. The two differ if it has a constructor's initialisers.
fn body_after(tokens: &[Token], parameter: usize) -> Option<(usize, usize)> {
    let mut at = partner(tokens, opener(tokens, parameter)?)? + 1;
    let mut colon = None;
    loop {
        match &*tokens.get(at)?.text {
            ";" => return None,
            ":" => colon = colon.or(Some(at)),
            "{" if !(colon.is_some() && (tokens[at - 1].is_name() || tokens[at - 1].is(">"))) => {
                return Some((colon.unwrap_or(at), at));
            }
            "(" | "{" => at = partner(tokens, at)?,
            _ => {}
        }
        at += 1;
    }
}

struct Search<'a> {
    unit: &'a Unit,
    tokens: &'a [Token],
    variable: &'a Declaration<'a>,
    /// The block around the variable, with its braces.
    block: Range<usize>,
    tree: &'a SyntaxTree,
    control: Control<'a>,
}

impl Search<'_> {
    fn text(&self, at: usize) -> &str {
        self.tokens.get(at).map_or("", |token| &token.text)
    }

    /// If a token is the name in a declaration, returns the tokens in which that name is in scope.
    fn scope_of(&self, name: usize) -> Option<Range<usize>> {
        let declaration = self.tree.node_at(name)?.declaration()?;
        let body = declaration.child("body").map(|body| body.tokens().start);
        Some(body.unwrap_or(name)..declaration.scope()?.tokens().end)
    }

    fn initialisation(&self, name: usize) -> Option<Write> {
        let declaration = self.tree.node_at(name)?.declaration()?;
        let mut declarators = self.tree.node_at(name)?.ancestors();
        let is_initialised = ["=", "(", "{", ":"].contains(&self.text(name + 1))
            || declarators.any(|node| {
                node.kind() == "init_declarator" && node.tokens().start > declaration.tokens().start
            });
        is_initialised.then(|| self.write(name, false, true))
    }

    fn writes_in(&self, scope: Range<usize>) -> Vec<Write> {
        let uses = Uses { tokens: self.tokens, names: self.variable.names };
        let names = scope.clone().filter(|&at| self.tokens[at].is_name());
        // Where the name surely means another variable, and where it may.
        let (mut hidden, mut maybe_hidden) = (Vec::<Range<usize>>::new(), Vec::new());
        let (mut found, mut local_names) = (Vec::new(), HashSet::new());
        for at in self.block.start..scope.start {
            local_names.extend(self.scope_of(at).map(|_| self.text(at)));
        }
        for at in names.filter(|&at| is_unqualified(self.tokens, at)) {
            let token = &self.tokens[at];
            let covers = |scopes: &[Range<usize>]| scopes.iter().any(|scope| scope.contains(&at));
            let declared = self.scope_of(at);
            if !token.is(self.variable.name) {
                local_names.extend(declared.map(|_| &*token.text));
                let is_guess = !local_names.contains(&*token.text) && self.may_be_macro(at);
                found.extend(is_guess.then(|| self.write(at, true, false)));
                continue;
            }
            let node = self.tree.node_at(at);
            let is_misread = node.and_then(Node::declaration).is_some_and(Node::has_error);
            match declared {
                _ if covers(&hidden) => {}
                Some(scope) if self.variable.namesakes.contains(&token.line) => hidden.push(scope),
                Some(scope) if !token.uncertain && !is_misread => hidden.push(scope),
                Some(scope) => {
                    maybe_hidden.push(scope);
                    found.push(self.write(at, false, false));
                }
                None => {
                    let is_surely_meant = !token.uncertain && !covers(&maybe_hidden);
                    let effects = node.map_or(vec![Effect::MayWrite], |node| uses.effects(node));
                    found.extend(effects.into_iter().map(|effect| {
                        self.write(at, false, effect == Effect::Writes && is_surely_meant)
                    }));
                }
            }
        }
        let replaced = self.unit.replaceable_macros.iter().filter_map(|line| {
            let at = self.tokens.partition_point(|token| token.line < *line);
            scope.contains(&at).then(|| Write { line: *line, ..self.write(at, true, false) })
        });
        found.extend(replaced);
        found
    }

    /// Returns whether a name may be an unseen macro, which can write anything.
    fn may_be_macro(&self, at: usize) -> bool {
        const WITHOUT_CODE: [&str; 7] = [
            "using_declaration",
            "alias_declaration",
            "type_definition",
            "namespace_alias_definition",
            "static_assert_declaration",
            "statement_identifier",
            "attribute_declaration",
        ];
        let (name, next) = (self.text(at), self.text(at + 1));
        let is_type = is_name(next) && !self.tokens[at].looks_like_macro();
        let has_no_code = |node: Node<'_>| {
            let is_label = node.parent().is_some_and(|parent| parent.kind() == "case_statement");
            WITHOUT_CODE.contains(&node.kind()) || (is_label && node.field() == "value")
        };
        !(is_type
            || self.unit.declared.contains(name)
            || is_standard(name, next == "(")
            || self.variable.names.contains_key(name)
            || self.tree.node_at(at).is_some_and(|node| node.ancestors().any(has_no_code)))
    }

    fn write(&self, at: usize, is_guess: bool, is_sure: bool) -> Write {
        let line = |at: usize| self.tokens[at.min(self.block.end - 1)].line;
        let lines = |tokens: &Range<usize>| line(tokens.start)..=line(tokens.end.saturating_sub(1));
        let position = self.control.position(at);
        // A line that the stretch shares with other code does not count.
        let dominated = |end: usize| {
            let is_jump = |token: &Token| token.is_any(&["return", "break", "continue"]);
            let ends_block = end == self.block.end - 1
                && line(end - 1) < line(end)
                && !self.tokens[self.block.start..at].iter().any(is_jump);
            let first = lines(&position.statement).end().saturating_add(1);
            first..line(end).saturating_add(ends_block.into())
        };
        let inner_lines =
            |branch: &Range<usize>| lines(branch).start().saturating_add(1)..*lines(branch).end();
        Write {
            line: line(at),
            statement: lines(&position.statement),
            is_guess,
            dominates: position.dominates_until.filter(|_| is_sure).map_or(0..0, dominated),
            loops: position.loops.iter().map(lines).collect(),
            excluded: position.excluded.iter().map(inner_lines).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;

    /// Returns the writes to the parameter `x` of a function whose body starts on line 2.
    fn found(body: &str) -> Option<Vec<Write>> {
        let text = format!("void f(int x, int y) {{\n{body}\n\n}}");
        let unit = Unit::new(Path::new("a.cu"), &text, &[], &|_, _| None)?;
        let names = &["g", "y", "s", "T"].map(|name| (name.to_owned(), name != "T")).into();
        let x = Declaration { name: "x", line: 1, is_parameter: true, namesakes: &[], names };
        Some(writes(&unit, &x)?.0)
    }

    #[test]
    fn reads_are_no_writes() {
        let body = "*x = 2; s.x = 3; x[0] = 4; ++x[1]; y = x == 5; g(x, \"x = 8\"); /* x++ */ \
                    *(T *)x = 1; *(T *)(x) = 1; *static_cast<T *>(x) = 1; s[0](x) = 1; \
                    if (x) ++y; asm(\"\" :: \"r\"(x)); { int x = 1; x++; } \
                    for (T x = 0; x < 2; ++x) x--;\n#if 0\nx = 9;\n#endif";
        assert_eq!(found(body), Some(Vec::new()));
        for body in [
            "y = (x) * (x) + (x) - 1 + ((y) & x);",
            "y = x < 2 || y > 3 ? (T)x : -x >> 1;",
            "T a(x), b{x}, c[2] = {x, sizeof(x)};",
            "g(x) = 1; s.f(x)++; g(static_cast<T>(x));",
            "switch (x) { case UNSEEN: return x; }",
            "do { _Pragma(\"unroll\") while (x) g(); } while (x);",
            "{ bool y = true, x = false; x = true; }",
            "g([x](int x) { x++; });",
            "auto [a, b] = s; y = a + b;",
            "asm volatile(\"\" : \"=r\"(y) : \"r\"(x) : \"memory\");",
            "#if A\n#define N 4\n#else\n#define N 8\n#endif\ny = x * N;",
        ] {
            assert_eq!(found(body), Some(Vec::new()), "{body}");
        }
    }

    #[test]
    fn only_a_plain_write_is_sure() {
        for body in ["x = 1;", "(x) += 5;", "--x;", "s[x++] = 1;", "y = x <<= 2;"] {
            assert_eq!(found(body).unwrap()[0].dominates, 3..5, "{body}");
        }
        for body in [
            "if (y) x = 1;",
            "y && x++;",
            "(T &)x = 1;",
            "asm(\"mov %0, 1;\" : \"=r\"(x));",
            "UNSEEN(x);",
            "y = unseen;",
            "#define BUMP x++\nBUMP;",
            "#ifdef A\nx = 1;\n#endif",
            "x = 1; goto y;",
            "(true ? x : y) += 1;",
            "(y, x) = 1;",
            "*&x = 1;",
            "(*(T)&x)++;",
            "static_cast<int &>(x) = 1;",
            "T(x) += 1;",
            "std::forward<int &>(x) = 1;",
            "y = y ? UNSEEN : 0;",
            "UNSEEN = 1;",
            "_UNSEEN(x);",
            "x @ 1;",
            "#ifdef A\n*\n#endif\nx = 1;",
            "#ifdef A\nx\n#else\ny\n#endif\n= 1;",
            "#ifndef HOOK\n#define HOOK\n#endif\nHOOK;",
        ] {
            let writes = found(body).unwrap();
            assert!(!writes.is_empty() && writes.iter().all(|w| w.dominates.is_empty()), "{body}");
        }
    }

    #[test]
    fn a_write_reaches_what_follows_and_what_shares_its_loop() {
        let body =
            "g();\nwhile (y) {\n  g();\n  if (y) {\n    x++;\n  } else {\n    g();\n  }\n}\ng();";
        let write = &found(body).unwrap()[0];
        let reached =
            |within| (2..12).filter(|&l| write.reaches(l, false, &within)).collect::<Vec<_>>();
        assert_eq!(reached(0..99), [3, 4, 5, 6, 7, 8, 9, 10, 11]);
        assert_eq!(reached(5..99), [7, 9, 10, 11]);
    }

    #[test]
    fn a_loop_may_start_on_the_line_of_an_earlier_write() {
        let writes = found("x = 1; while (y) {\n  g();\n  x++;\n}").unwrap();
        assert!(writes[1].reaches(3, false, &writes[0].dominates));
    }

    #[test]
    fn a_result_that_is_written_again_counts_twice() {
        assert_eq!(found("y = (x += 1)++;").unwrap().len(), 2);
    }

    #[test]
    fn a_label_ends_what_a_write_dominates() {
        let body = "switch (y) {\ncase 0:\n  x = 1;\n  g();\ncase 1:\n  g();\n}";
        assert_eq!(found(body).unwrap()[0].dominates, 5..6);
    }

    #[test]
    fn what_cannot_be_followed_proves_nothing() {
        assert_eq!(found("#include \"body.inc\""), None);
        assert_eq!(found("#if A\nif (y) {\n#else\nif (!y) {\n#endif\n}\n}"), None);
    }
}
