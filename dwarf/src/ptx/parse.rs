//! Reads the text in `.nv_debug_ptx_txt`, where each line ends in a NUL.

use super::{Block, Body, Operand, Statement, Virtual};
use crate::cubin::Cubin;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A linked module has one such section for each unit, with a number appended.
const SECTION_PREFIX: &str = ".nv_debug_ptx_txt";
/// Operations whose first operand is a register that they read.
const NO_RESULT: [&str; 6] = ["bar", "barrier", "brx", "call", "nanosleep", "stackrestore"];

#[derive(Debug)]
struct Start {
    section: Arc<str>,
    byte: usize,
    line: u32,
}

/// Where each function's text starts.
pub(crate) struct PtxIndex {
    cubin: Arc<Cubin>,
    functions: HashMap<String, Vec<Start>>,
}

impl PtxIndex {
    pub fn new(cubin: Arc<Cubin>) -> Self {
        let mut functions = HashMap::<_, Vec<_>>::new();
        let mut sections: Vec<_> = cubin.section_names().collect();
        sections.sort_unstable();
        for section in sections.into_iter().filter(|name| name.starts_with(SECTION_PREFIX)) {
            let (mut byte, mut open) = (0, None);
            let name: Arc<str> = section.into();
            for (line, raw) in (1..).zip(cubin.section(section).split(|&byte| byte == 0)) {
                let text = code_of(raw);
                if let Some(function) = function_name(text) {
                    open = Some((function.to_owned(), Start { section: name.clone(), byte, line }));
                }
                if text.ends_with(';') {
                    open = None; // It was only a declaration.
                } else if text.contains('{')
                    && let Some((function, start)) = open.take()
                {
                    functions.entry(function).or_default().push(start);
                }
                byte += raw.len() + 1;
            }
        }
        Self { cubin, functions }
    }

    /// Several units may define one weak function; `section` names the one that was linked.
    pub fn body(&self, function: &str, section: Option<&str>) -> Option<Body> {
        let starts = self.functions.get(function)?;
        let start = starts.iter().find(|start| section.is_none_or(|s| *start.section == *s))?;
        let text = &self.cubin.section(&start.section)[start.byte..];
        Parser::default().parse((start.line..).zip(text.split(|&byte| byte == 0).map(code_of)))
    }
}

fn code_of(line: &[u8]) -> &str {
    let line = std::str::from_utf8(line).unwrap_or_default();
    line.split("//").next().unwrap_or_default().trim()
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_$%.".contains(character)
}

fn function_name(line: &str) -> Option<&str> {
    if !line.starts_with('.') {
        return None;
    }
    let (_, rest) = line.split_once(".entry ").or_else(|| line.split_once(".func "))?;
    let rest = rest.trim_start();
    let rest = if rest.starts_with('(') { rest.split_once(')')?.1.trim_start() } else { rest };
    rest.split(|c| !is_name_character(c)).next()
}

#[derive(Default)]
struct Parser {
    body: Body,
    /// Registers that inline assembly declares without a `%`.
    declared: HashSet<String>,
    /// Inline assembly can repeat a label in separate scopes.
    labels: HashMap<String, Vec<usize>>,
    jump_tables: HashMap<String, Vec<String>>,
    last_label: String,
}

impl Parser {
    fn parse<'a>(mut self, lines: impl Iterator<Item = (u32, &'a str)>) -> Option<Body> {
        let (mut depth, mut pending, mut pending_line) = (0_u32, String::new(), 0);
        for (line, mut text) in lines {
            if depth == 0 {
                if text.starts_with(".param") {
                    let name = text.split(' ').next_back()?.split(|c| !is_name_character(c)).next();
                    self.body.parameters.push(name?.to_owned());
                }
                depth += u32::from(text.contains('{'));
                continue;
            }
            while let Some(first) = text.chars().next() {
                if pending.is_empty() {
                    pending_line = line;
                    if first == '{' || first == '}' {
                        depth = if first == '{' { depth + 1 } else { depth - 1 };
                        if depth == 0 {
                            return self.finish();
                        }
                        text = text[1..].trim_start();
                        continue;
                    }
                    if let Some(rest) = self.take_label(text) {
                        text = rest;
                        continue;
                    }
                    if text.starts_with(".loc ") || text.starts_with(".loc\t") {
                        break;
                    }
                }
                let (part, rest) = text.split_once(';').map_or((text, None), |(a, b)| (a, Some(b)));
                pending.extend([part, " "]);
                if rest.is_some() {
                    self.statement(pending_line, std::mem::take(&mut pending).trim());
                }
                text = rest.unwrap_or_default().trim_start();
            }
        }
        None
    }

    fn take_label<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let (label, rest) = text.split_once(':')?;
        let label = label.trim_end();
        if rest.starts_with(':') || !label.chars().all(is_name_character) {
            return None;
        }
        self.labels.entry(label.to_owned()).or_default().push(self.body.statements.len());
        self.last_label = label.to_owned();
        Some(rest.trim_start())
    }

    fn statement(&mut self, line: u32, text: &str) {
        let split = |text: &'_ str| {
            let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            (word.to_owned(), rest.trim().to_owned())
        };
        let guarded = text.starts_with('@');
        let (opcode, rest) = if guarded { split(&split(text).1) } else { split(text) };
        if opcode.is_empty() || opcode.starts_with('.') {
            return self.directive(&opcode, &rest);
        }
        let operands = split_operands(&rest).into_iter().map(|text| self.operand(text)).collect();
        let mut statement = Statement { line, guarded, opcode, operands, defines: Vec::new() };
        if (!NO_RESULT.contains(&statement.operation()) || statement.has("red"))
            && let Some(first) = statement.operands.first()
        {
            statement.defines = first.items().iter().filter_map(Operand::register).collect();
        }
        for register in &statement.defines {
            self.body.definitions[register.0].push(self.body.statements.len());
        }
        self.body.statements.push(statement);
    }

    fn directive(&mut self, directive: &str, rest: &str) {
        let mut words =
            rest.split([' ', '\t', ',']).filter(|w| !w.is_empty() && !w.starts_with('.'));
        if directive.starts_with(".reg") {
            self.declared.extend(words.map(str::to_owned));
        } else if directive == ".branchtargets" {
            self.jump_tables.insert(self.last_label.clone(), words.map(str::to_owned).collect());
        } else if directive == ".local"
            && let Some((name, size)) = words.next_back().and_then(|word| word.split_once('['))
            && name.starts_with("__local_depot")
        {
            let size = size.trim_end_matches(']').parse::<u32>().ok();
            self.body.depot = size.map(|size| (name.to_owned(), size.into()));
        }
    }

    fn operand(&mut self, text: &str) -> Operand {
        let inside = text.trim_matches(['[', ']', '{', '}', '(', ')', ' ']);
        if text.starts_with('[') {
            let (base, offset) = inside.split_once('+').unwrap_or((inside, "0"));
            return Operand::Address(
                Box::new(self.simple(base)),
                integer(offset.trim()).unwrap_or(0),
            );
        }
        if text.starts_with(['{', '(']) || text.contains('|') {
            let items = inside.split([',', '|']).filter(|item| !item.trim().is_empty());
            return Operand::List(items.map(|item| self.simple(item)).collect());
        }
        self.simple(text)
    }

    fn simple(&mut self, text: &str) -> Operand {
        let text = text.trim().trim_start_matches('!');
        if let Some(value) = integer(text) {
            return Operand::Integer(value);
        }
        if !(self.declared.contains(text) || self.is_numbered_register(text)) {
            return Operand::Name(text.to_owned());
        }
        let body = &mut self.body;
        Operand::Register(*body.registers.entry(text.to_owned()).or_insert_with(|| {
            body.register_names.push(text.to_owned());
            body.definitions.push(Vec::new());
            Virtual(body.definitions.len() - 1)
        }))
    }

    /// `%r12` is a register; `%tid.x`, `%clock64` and `%envreg1` are not.
    fn is_numbered_register(&self, text: &str) -> bool {
        let class = text.trim_end_matches(|c: char| c.is_ascii_digit());
        class.len() < text.len() && class.starts_with('%') && class.len() <= 3 && class != "%pm"
    }

    fn targets(&self, index: usize) -> Option<Vec<usize>> {
        let statement = &self.body.statements[index];
        let nearest = |label: &str| {
            self.labels.get(label)?.iter().copied().min_by_key(|at| at.abs_diff(index))
        };
        let label = || statement.operands.last()?.name();
        match statement.operation() {
            "bra" => Some(vec![nearest(label()?)?]),
            "brx" => self.jump_tables.get(label()?)?.iter().map(|label| nearest(label)).collect(),
            _ => Some(Vec::new()),
        }
    }

    fn finish(mut self) -> Option<Body> {
        let count = Some(self.body.statements.len()).filter(|&count| count > 0)?;
        let mut edges: Vec<_> =
            (0..count).map(|index| self.targets(index)).collect::<Option<_>>()?;
        let mut leaders = vec![0, count];
        for (index, statement) in self.body.statements.iter().enumerate() {
            leaders.extend(&edges[index]);
            if statement.ends_block() {
                leaders.push(index + 1);
            }
            if statement.guarded || !statement.ends_block() {
                edges[index].push(index + 1);
            }
        }
        leaders.sort_unstable();
        leaders.dedup();
        let block = |pair: &[usize]| {
            let targets = edges[pair[1] - 1].iter().filter(|&&target| target < count);
            let successors = targets.filter_map(|at| leaders.binary_search(at).ok()).collect();
            Block { statements: pair[0]..pair[1], successors }
        };
        self.body.blocks = leaders.windows(2).map(block).collect();
        Some(self.body)
    }
}

fn integer(text: &str) -> Option<i64> {
    let text = text.trim_end_matches('U');
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok().map(|value| value as i64),
        None => text.parse::<i128>().ok().map(|value| value as i64),
    }
}

/// Splits at the commas that are outside all brackets.
fn split_operands(text: &str) -> Vec<&str> {
    let mut depth = 0_i32;
    let operands = text.split(|character| {
        match character {
            '[' | '{' | '(' => depth += 1,
            ']' | '}' | ')' => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0
    });
    operands.map(str::trim).filter(|operand| !operand.is_empty()).collect()
}

#[cfg(test)]
impl Body {
    /// Parses the lines between a function's braces.
    pub fn from_text(text: &str) -> Self {
        let lines = ["{"].into_iter().chain(text.lines().map(str::trim)).chain(["}"]);
        Parser::default().parse((0..).zip(lines)).expect("the test's PTX is whole")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_span_lines_and_assembly_shares_them() {
        let body = Body::from_text(
            "{ .reg .pred p; setp.eq.s32 p|%p2, %r1, -1; @p bra DONE; }
             call.uni (retval0),
             _Z1fi,
             (
             param0
             );
             ld.shared::cta.v2.u32 {%r2, %r3}, [%rd1+-8];
             DONE: ret;",
        );
        let lines: Vec<_> = body.statements.iter().map(|statement| statement.line).collect();
        assert_eq!(lines, [1, 1, 2, 7, 8]);
        assert_eq!(body.statements[0].defines.len(), 2);
        let argument = [Operand::Name("param0".into())];
        assert_eq!(body.statements[2].call(), Some((Some("_Z1fi"), &argument[..])));
        assert!(matches!(body.statements[3].sources(), [Operand::Address(_, -8)]));
        let edges: Vec<_> = body.blocks.iter().map(|block| block.successors.clone()).collect();
        assert_eq!(edges, [vec![2, 1], vec![2], vec![]]);
    }
}
