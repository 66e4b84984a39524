//! The statements of a block, and how control can pass between them. All ranges are of tokens.

use super::lexer::{Token, partner};
use std::ops::Range;

const MAX_NESTING: u32 = 256;

/// A statement with no others in it, or a part of the head of an `if` or a loop.
#[derive(Debug, Clone)]
pub(super) struct Simple {
    pub tokens: Range<usize>,
    /// The tokens whose lines its code may be credited to.
    pub credited: Range<usize>,
    /// Where a name that it declares goes out of scope.
    pub scope_end: usize,
    /// From its end to here, all code runs only after it.
    pub dominates_until: usize,
}

#[derive(Debug, Default)]
pub(super) struct Outline {
    /// In order.
    pub statements: Vec<Simple>,
    pub loops: Vec<Range<usize>>,
    /// The two branches of each `if` that has an `else`.
    pub alternatives: Vec<[Range<usize>; 2]>,
}

impl Outline {
    /// `block` has no braces of its own. `None` if it is not the C++ that we know.
    pub fn new(tokens: &[Token], block: Range<usize>) -> Option<Self> {
        let mut parser = Parser { tokens, outline: Self::default(), labels: Vec::new(), depth: 0 };
        parser.sequence(block.clone())?;
        let mut outline = parser.outline;
        if tokens[block.clone()].iter().any(|token| token.is("goto")) {
            outline.loops.push(block);
            outline.statements.iter_mut().for_each(|found| found.dominates_until = 0);
        }
        Some(outline)
    }

    pub fn statement_at(&self, token: usize) -> Option<&Simple> {
        let after = self.statements.partition_point(|found| found.tokens.start <= token);
        self.statements.get(after.checked_sub(1)?).filter(|found| found.tokens.contains(&token))
    }
}

struct Parser<'a> {
    tokens: &'a [Token],
    outline: Outline,
    /// Those that no `switch` has claimed yet.
    labels: Vec<usize>,
    depth: u32,
}

impl Parser<'_> {
    fn text(&self, at: usize) -> &str {
        self.tokens.get(at).map_or("", |token| &token.text)
    }

    fn sequence(&mut self, block: Range<usize>) -> Option<()> {
        let (mut at, mut direct) = (block.start, Vec::new());
        while at < block.end {
            let (first, start) = (self.outline.statements.len(), at);
            at = self.statement(at, block.end)?;
            let is_direct = |found: &Simple| found.tokens == (start..at);
            direct
                .extend(self.outline.statements.get(first).filter(|s| is_direct(s)).map(|_| first));
        }
        for index in direct {
            let statement = &mut self.outline.statements[index];
            let label = self.labels.iter().find(|&&label| label >= statement.tokens.end);
            statement.scope_end = block.end;
            statement.dominates_until = label.copied().unwrap_or(block.end);
        }
        Some(())
    }

    /// Gives the token after the statement.
    fn statement(&mut self, at: usize, end: usize) -> Option<usize> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_NESTING && at < end)?;
        let next = match self.text(at) {
            "{" => {
                let close = partner(self.tokens, at)?;
                self.sequence(at + 1..close)?;
                close + 1
            }
            "if" | "switch" | "while" | "for" => self.headed(at, end)?,
            "do" => {
                let tail =
                    self.statement(at + 1, end).filter(|&tail| self.text(tail) == "while")?;
                let close = partner(self.tokens, tail + 1)?;
                self.add(tail..close + 1, tail..close + 1);
                self.outline.loops.push(at..close + 1);
                close + 1 + usize::from(self.text(close + 1) == ";")
            }
            // An `#if` can leave two of these for one `if`.
            "else" => self.statement(at + 1, end)?,
            word if word == "case" || (self.tokens[at].is_name() && self.text(at + 1) == ":") => {
                self.labels.push(at);
                (at..end).find(|&colon| self.text(colon) == ":")? + 1
            }
            _ => self.simple(at, end)?,
        };
        self.depth -= 1;
        Some(next).filter(|&next| next <= end)
    }

    fn headed(&mut self, at: usize, end: usize) -> Option<usize> {
        let open = at + 1 + usize::from(self.text(at + 1) == "constexpr");
        let close = partner(self.tokens, open).filter(|&close| close > open)?;
        let is_for = self.text(at) == "for";
        let repeated =
            (open..close).find(|&at| is_for && self.text(at) == ";").map_or(open, |end| end) + 1;
        let (head, labels) = (self.outline.statements.len(), self.labels.len());
        self.add(open + 1..repeated, at..close + 1);
        self.add(repeated..close, at..close + 1);
        let mut next = self.statement(close + 1, end)?;
        match self.text(at) {
            "if" if self.text(next) == "else" && next < end => {
                let first = close + 1..next;
                next = self.statement(first.end + 1, end)?;
                self.outline.alternatives.push([first.clone(), first.end..next]);
            }
            "switch" => self.labels.truncate(labels),
            "for" | "while" => self.outline.loops.push(repeated..next),
            _ => {}
        }
        self.outline.statements[head..head + 2].iter_mut().for_each(|part| part.scope_end = next);
        self.outline.statements[head].dominates_until = next;
        Some(next)
    }

    /// It may hold braces, as of a lambda. It ends early at a keyword, after a macro that we do
    /// not know.
    fn simple(&mut self, start: usize, end: usize) -> Option<usize> {
        let mut at = start;
        while at < end {
            match self.text(at) {
                "if" | "switch" | "while" | "for" | "do" | "else" => break,
                ";" => {
                    at += 1;
                    break;
                }
                "(" | "[" | "{" => at = partner(self.tokens, at)? + 1,
                _ => at += 1,
            }
        }
        self.add(start..at, start..at);
        Some(at)
    }

    fn add(&mut self, tokens: Range<usize>, credited: Range<usize>) {
        let statement = Simple { scope_end: tokens.end, dominates_until: 0, tokens, credited };
        self.outline.statements.push(statement);
    }
}
