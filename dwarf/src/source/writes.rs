//! Every place in the source that may write one variable.
//!
//! It is only asked about variables in registers. One whose address is taken or that is bound to a
//! reference is kept in memory, so a real function cannot write it, but a macro can.

use super::Unit;
use super::lexer::{Token, is_name, opener, partner};
use super::outline::{Outline, Simple};
use crate::types::Type;
use std::ops::{Range, RangeInclusive};

type Lines = RangeInclusive<u32>;

/// A variable, as the debug information has it.
pub(crate) struct Declaration<'a> {
    pub name: &'a str,
    pub line: u32,
    pub is_parameter: bool,
    /// The lines that declare other variables of this name.
    pub namesakes: &'a [u32],
    /// Whether the compiled code has a function, type or variable of some name.
    pub is_known: &'a dyn Fn(&str) -> bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Write {
    pub line: u32,
    /// The lines of its whole statement.
    pub statement: Lines,
    /// It is a name that may be a macro, and not an assignment that can be seen.
    pub is_guess: bool,
    /// The lines that can be reached only through it. Empty unless it is sure to write.
    pub dominates: Range<u32>,
    /// The loops around it.
    pub loops: Vec<Lines>,
    /// The `else` branches of the `if`s around it.
    pub excluded: Vec<Range<u32>>,
}

impl Write {
    /// Whether it can have run by the time that `line` does, with no code outside `within` run
    /// between. `begun` says that some code of its own statement has run.
    pub fn reaches(&self, line: u32, begun: bool, within: &Range<u32>) -> bool {
        let is_earlier = self.line < line || (begun && self.statement.contains(&line));
        let repeats = |lines: &Lines| lines.contains(&line) && within.contains(lines.start());
        within.contains(&self.line)
            && ((is_earlier && !self.excluded.iter().any(|lines| lines.contains(&line)))
                || self.loops.iter().any(repeats))
    }
}

const ASSIGNING: [&str; 11] = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];

/// Words that an expression can follow, where any other word would be a type.
pub(super) fn starts_expression(word: &str) -> bool {
    "return else do case sizeof delete throw goto not and or xor compl bitand bitor"
        .split(' ')
        .any(|known| known == word)
}

/// Keywords, and the names of CUDA and the C library that have no debug information.
fn is_standard(name: &str) -> bool {
    const WORDS: &str = "if for while switch default break continue try catch const constexpr consteval \
        volatile static extern register inline auto typedef typename using struct class enum union \
        template this true false nullptr new operator decltype alignas alignof noexcept mutable asm \
        static_assert static_cast const_cast reinterpret_cast dynamic_cast threadIdx blockIdx \
        blockDim gridDim warpSize printf assert memcpy memset malloc free NULL NAN INFINITY";
    let is_reserved =
        name.strip_prefix('_').is_some_and(|rest| !rest.starts_with(char::is_lowercase));
    let families = ["FLT_", "DBL_", "INT", "UINT", "LLONG_", "ULLONG_", "M_", "CUDART_"];
    is_reserved
        || starts_expression(name)
        || WORDS.split(' ').any(|word| word == name)
        || (families.iter().any(|prefix| name.starts_with(prefix)) && name.contains('_'))
        || Type::builtin(name).is_some()
}

/// The writes, with the lines of the block that was searched. `None` if the declaration is not
/// found, or its block cannot be followed.
pub(crate) fn writes(unit: &Unit, variable: &Declaration<'_>) -> Option<(Vec<Write>, Lines)> {
    let tokens = &unit.tokens[..];
    let from = tokens.partition_point(|token| token.line < variable.line);
    let mut on_line = (from..tokens.len()).take_while(|&at| tokens[at].line == variable.line);
    let declared = on_line.find(|&at| tokens[at].is(variable.name))?;
    let open = match variable.is_parameter {
        true => body_after(tokens, declared)?,
        false => std::iter::successors(opener(tokens, declared), |&at| opener(tokens, at))
            .find(|&at| tokens[at].is("{"))?,
    };
    let close = partner(tokens, open)?;
    let lines = variable.line.min(tokens[open].line)..=tokens[close].line;
    if unit.gaps.iter().any(|gap| lines.contains(gap)) {
        return None;
    }
    let block = open + 1..close;
    let search =
        Search { unit, tokens, variable, outline: Outline::new(tokens, block.clone())?, block };
    Some((search.run(declared), lines))
}

/// The brace that opens the body of the function whose parameter this is.
fn body_after(tokens: &[Token], parameter: usize) -> Option<usize> {
    let mut at = partner(tokens, opener(tokens, parameter)?)? + 1;
    let mut in_initialisers = false;
    loop {
        match &*tokens.get(at)?.text {
            ";" => return None,
            ":" => in_initialisers = true,
            "{" if !(in_initialisers && (tokens[at - 1].is_name() || tokens[at - 1].is(">"))) => {
                return Some(at);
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
    /// The inside of the braces around the variable.
    block: Range<usize>,
    outline: Outline,
}

impl Search<'_> {
    fn text(&self, at: usize) -> &str {
        self.tokens.get(at).map_or("", |token| &token.text)
    }

    fn before(&self, at: usize) -> &str {
        self.text(at.wrapping_sub(1))
    }

    fn run(&self, declared: usize) -> Vec<Write> {
        let (mut found, mut end) = (Vec::new(), self.block.end);
        if !self.variable.is_parameter {
            end = self.outline.statement_at(declared).map_or(end, |own| own.scope_end);
            if ["=", "(", "{", ":"].contains(&self.text(declared + 1)) {
                found.push(self.write(declared, false, true));
            }
        }
        // Up to these tokens, the name surely means another variable, or may.
        let (mut hidden_until, mut unsure_until) = (0, 0);
        for at in (declared + 1..end).filter(|&at| self.tokens[at].is_name()) {
            if [".", "->", "::"].contains(&self.before(at)) || self.text(at + 1) == "::" {
                continue;
            }
            if !self.tokens[at].is(self.variable.name) {
                found.extend(self.may_be_macro(at).then(|| self.write(at, true, false)));
            } else if at >= hidden_until {
                let scope_end = self.outline.statement_at(at).map_or(at, |statement| {
                    let is_nested = opener(self.tokens, at) >= Some(statement.tokens.start);
                    if is_nested { statement.tokens.end } else { statement.scope_end }
                });
                if !self.is_declarator(at) {
                    // As in `bool a = true, b = false`, which may have no debug information.
                    if self.before(at) == "," {
                        unsure_until = unsure_until.max(scope_end);
                    }
                    let is_sure = at >= unsure_until && self.is_unconditional(at);
                    found.extend(
                        self.is_written(at).map(|surely| self.write(at, false, surely && is_sure)),
                    );
                } else if self.tokens[at].uncertain && !self.is_namesake(at) {
                    unsure_until = unsure_until.max(scope_end);
                } else {
                    hidden_until = scope_end;
                }
            }
        }
        found
    }

    fn is_namesake(&self, at: usize) -> bool {
        self.variable.namesakes.contains(&self.tokens[at].line)
    }

    fn is_declarator(&self, at: usize) -> bool {
        let is_type = |word| is_name(word) && !starts_expression(word);
        let follows_marks = || match self.before(at) {
            "*" | "&" => {
                is_type(self.before(at - 1)) || ["*", ">", ","].contains(&self.before(at - 1))
            }
            other => [">", ","].contains(&other),
        };
        is_type(self.before(at))
            || (self.is_namesake(at)
                && follows_marks()
                && ["=", ";", ",", "[", "(", "{", ":"].contains(&self.text(at + 1)))
    }

    /// `Some(true)` if it is written, and `Some(false)` if it may be.
    fn is_written(&self, at: usize) -> Option<bool> {
        let start = self.outline.statement_at(at).map_or(0, |statement| statement.tokens.start);
        let before = |at: usize| if at > start { self.before(at) } else { "" };
        // Through a cast to a reference, anything can happen.
        let through_cast = |end: usize| (self.before(end) == "&").then_some(false);
        let (mut first, mut last) = (at, at);
        while before(first) == "(" && self.text(last + 1) == ")" {
            match before(first - 1) {
                // An operand of `asm`.
                kind if kind.starts_with('"') => return kind.contains(['=', '+']).then_some(false),
                ">" => return through_cast(first - 2),
                callee if callee == "]" || (is_name(callee) && !starts_expression(callee)) => {
                    return None;
                }
                _ => (first, last) = (first - 1, last + 1),
            }
        }
        match (before(first), self.text(last + 1)) {
            (")", "++" | "--") => Some(first == at),
            (_, "++" | "--") => Some(true),
            ("++" | "--", after) => (!["[", "->", "("].contains(&after)).then_some(true),
            (")", _) => through_cast(first - 1),
            ("*", _) => None,
            (_, after) => ASSIGNING.contains(&after).then_some(true),
        }
    }

    /// A macro from a header that was not found, or from the command line, can write anything.
    fn may_be_macro(&self, at: usize) -> bool {
        let (name, after) = (self.text(at), self.text(at + 1));
        let is_type = is_name(after) && !self.tokens[at].looks_like_macro();
        let first = self.outline.statement_at(at).map_or("", |found| self.text(found.tokens.start));
        !(is_type
            || ["namespace", "using", "typedef", "extern", "static_assert"].contains(&first)
            || after == ":"
            || self.unit.declared.contains(name)
            || is_standard(name)
            || (self.variable.is_known)(name))
    }

    fn is_unconditional(&self, at: usize) -> bool {
        let Some(statement) = self.outline.statement_at(at) else { return false };
        let may_skip = |index: usize| match self.text(index) {
            "?" | "&&" | "||" | "{" => true,
            "(" => is_name(self.before(index)),
            _ => false,
        };
        !self.tokens[at].uncertain && !(statement.tokens.start..at).any(may_skip)
    }

    fn write(&self, at: usize, is_guess: bool, is_sure: bool) -> Write {
        let line = |at: usize| self.tokens[at].line;
        let lines = |tokens: &Range<usize>| line(tokens.start)..=line(tokens.end - 1);
        let statement = self.outline.statement_at(at);
        // A line that the stretch shares with other code does not count.
        let dominated = |Simple { credited, dominates_until: end, .. }: &Simple| {
            let is_jump = |token: &Token| ["return", "break", "continue"].contains(&&*token.text);
            let ends_block = *end == self.block.end
                && line(end - 1) < line(*end)
                && !self.tokens[self.block.start..at].iter().any(is_jump);
            line(credited.end - 1).saturating_add(1)..line(*end).saturating_add(ends_block.into())
        };
        let loops = self.outline.loops.iter().filter(|tokens| tokens.contains(&at));
        let alternatives = self.outline.alternatives.iter().filter(|[own, _]| own.contains(&at));
        Write {
            line: line(at),
            statement: statement.map_or(line(at)..=line(at), |found| lines(&found.credited)),
            is_guess,
            dominates: statement.filter(|_| is_sure).map_or(0..0, dominated),
            loops: loops.map(lines).collect(),
            excluded: alternatives
                .map(|[_, other]| line(other.start).saturating_add(1)..line(other.end - 1))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;

    /// The writes to the parameter `x` of a function whose body starts on line 2.
    fn found(body: &str) -> Option<Vec<Write>> {
        let text = format!("void f(int x, int y) {{\n{body}\n\n}}");
        let unit = Unit::new(Path::new("a.cu"), &text, &[], &|_, _| None)?;
        let is_known = |name: &str| ["g", "y", "s", "T"].contains(&name);
        let x = Declaration {
            name: "x",
            line: 1,
            is_parameter: true,
            namesakes: &[],
            is_known: &is_known,
        };
        Some(writes(&unit, &x)?.0)
    }

    #[test]
    fn reads_are_no_writes() {
        let body = "*x = 2; s.x = 3; x[0] = 4; ++x[1]; y = x == 5; g(x, \"x = 8\"); /* x++ */ \
                    *(T *)x = 1; *(T *)(x) = 1; *static_cast<T *>(x) = 1; s[0](x) = 1; \
                    if (x) ++y; asm(\"\" :: \"r\"(x)); { int x = 1; x++; } \
                    for (T x = 0; x < 2; ++x) x--;\n#if 0\nx = 9;\n#endif";
        assert_eq!(found(body), Some(Vec::new()));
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
            "bool y = true, x = false; x = true;",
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
        assert_eq!(reached(4..99), [7, 9, 10, 11]);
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
