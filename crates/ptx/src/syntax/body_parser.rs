//! Reads a function's body, and resolves the names of its scopes.

use super::lexer::Token;
use super::parser::Parser;
use super::{Body, Guard, Label, Loc, Operand, Position, Register, Statement};
use super::{ControlFlow, Mnemonic, Opcode, RegisterId, Type, Variable, parse_space};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use std::ops::Range;

const MAX_SCOPE_DEPTH: usize = 256;

#[derive(Default)]
struct Scope<'a> {
    parent: Option<usize>,
    /// The declared registers. `%r<26>` is kept as `%r`, with its count.
    declared: FxHashMap<&'a str, (Type, Option<u64>)>,
    known: FxHashMap<String, Operand>,
    labels: FxHashMap<&'a str, usize>,
    jump_tables: FxHashMap<&'a str, Vec<&'a str>>,
}

struct Builder<'a> {
    body: Body,
    scopes: Vec<Scope<'a>>,
    open: Vec<usize>,
    /// The index and scope of each jump. They are resolved last, since labels may come later.
    jumps: Vec<(usize, usize)>,
}

impl<'a> Builder<'a> {
    fn scope(&mut self) -> &mut Scope<'a> {
        &mut self.scopes[self.open.last().copied().unwrap_or(0)]
    }

    fn declare(&mut self, variable: Variable) {
        let operand = Operand::Variable(variable.name.clone(), self.body.variables.len());
        self.scope().known.insert(variable.name.clone(), operand);
        self.body.variables.push(variable);
    }

    fn resolve(&mut self, name: &str) -> Operand {
        let digits = name.len() - name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        for &index in self.open.iter().rev() {
            let scope = &mut self.scopes[index];
            if let Some(known) = scope.known.get(name) {
                return known.clone();
            }
            let declares = |split: usize| {
                let (stem, number) = name.split_at(name.len() - split);
                let &(ty, count) = scope.declared.get(stem)?;
                let fits = |count| number.parse().is_ok_and(|number: u64| number < count);
                count.map_or(split == 0, fits).then_some(ty)
            };
            if let Some(ty) = (0..=digits.min(10)).find_map(declares) {
                let register = RegisterId(self.body.registers.len());
                self.body.registers.push(Register { name: name.to_owned(), ty });
                self.body.definitions.push(Vec::new());
                self.body.by_name.entry(name.to_owned()).or_insert(register);
                scope.known.insert(name.to_owned(), Operand::Register(register));
                return Operand::Register(register);
            }
        }
        Operand::Name(name.to_owned())
    }

    fn push(&mut self, mut statement: Statement) {
        let index = self.body.statements.len();
        if statement.effects().has_result
            && let Some(first) = statement.operands.first()
        {
            statement.defines = first.items().iter().filter_map(Operand::register).collect();
        }
        statement.defines.iter().for_each(|register| self.body.definitions[register.0].push(index));
        if statement.effects().control == ControlFlow::Jump {
            self.jumps.push((index, self.open.last().copied().unwrap_or(0)));
        }
        self.body.statements.push(statement);
    }

    fn finish(mut self, line: u32, end: usize) -> Result<Body> {
        for &(index, scope) in &self.jumps {
            let statement = &mut self.body.statements[index];
            let outwards = std::iter::successors(self.scopes.get(scope), |inner| {
                self.scopes.get(inner.parent?)
            });
            let name = statement.operands.last().and_then(Operand::name).unwrap_or_default();
            let labels = match statement.opcode() {
                Opcode::Brx => {
                    outwards.clone().find_map(|scope| scope.jump_tables.get(name).cloned())
                }
                _ => Some(vec![name]),
            };
            let find = |label| outwards.clone().find_map(|scope| scope.labels.get(label).copied());
            let targets = labels.and_then(|labels| labels.into_iter().map(find).collect());
            let problem = || format!("the jump to '{name:.40}' leads to no label");
            statement.targets =
                targets.ok_or_else(|| Error { line: statement.line, problem: problem() })?;
        }
        // A function that runs off its end returns.
        let count = self.body.statements.len();
        let runs_on = self.body.statements.last().is_none_or(|s| s.is_guarded() || !s.ends_block());
        if runs_on || self.body.statements.iter().any(|jump| jump.targets.contains(&count)) {
            self.push(statement((line, end..end), None, Mnemonic::parse("ret"), Vec::new()));
        }
        self.body.find_blocks();
        Ok(self.body)
    }
}

fn statement(
    (line, span): (u32, Range<usize>),
    guard: Option<Guard>,
    name: Mnemonic,
    operands: Vec<Operand>,
) -> Statement {
    Statement {
        line,
        span,
        guard,
        mnemonic: name,
        operands,
        defines: Vec::new(),
        targets: Vec::new(),
    }
}

impl<'a> Parser<'a> {
    pub(super) fn body(&mut self, parameters: &[Variable], results: &[Variable]) -> Result<Body> {
        self.expect(b'{')?;
        let body = Body { parameter_count: parameters.len(), ..Body::default() };
        let mut builder =
            Builder { body, scopes: vec![Scope::default()], open: vec![0], jumps: Vec::new() };
        parameters.iter().chain(results).for_each(|variable| builder.declare(variable.clone()));
        loop {
            match self.token {
                Token::Mark(b'{') if builder.open.len() < MAX_SCOPE_DEPTH => {
                    let parent = builder.open.last().copied();
                    builder.open.push(builder.scopes.len());
                    builder.scopes.push(Scope { parent, ..Scope::default() });
                    self.advance()?;
                }
                Token::Mark(b'}') => {
                    let (line, end) = (self.line(), self.position_in_text());
                    self.advance()?;
                    if builder.open.pop() == Some(0) {
                        return builder.finish(line, end);
                    }
                }
                Token::Mark(b';') => drop(self.advance()?),
                Token::Directive(name) => self.directive(name, &mut builder)?,
                Token::Word(name) if self.second_token()? == Token::Mark(b':') => {
                    self.label(name, &mut builder)?;
                }
                Token::Word(_) | Token::Mark(b'@') => self.instruction(&mut builder)?,
                _ => return self.expected("an instruction or '}'"),
            }
        }
    }

    fn label(&mut self, name: &'a str, builder: &mut Builder<'a>) -> Result<()> {
        self.advance()?;
        self.advance()?;
        match self.token {
            Token::Directive("branchtargets") => {
                self.advance()?;
                builder.scope().jump_tables.insert(name, self.list(Self::word)?);
            }
            // These only describe a call, whose operands give the same information.
            Token::Directive("callprototype" | "calltargets") => self.skip_statement()?,
            _ => {
                let statement = builder.body.statements.len();
                builder.scope().labels.insert(name, statement);
                builder.body.labels.push(Label { name: name.to_owned(), statement });
            }
        }
        Ok(())
    }

    fn directive(&mut self, name: &str, builder: &mut Builder<'a>) -> Result<()> {
        match name {
            "loc" => {
                self.advance()?;
                builder.body.locs.push(self.loc(builder.body.statements.len())?);
            }
            "pragma" => self.skip_statement()?,
            "reg" => {
                let kind = self.kind_of_variable(&[])?;
                let Some(ty) = kind.ty else { return self.expected("a register's type") };
                let names = self.list(|parser| {
                    let name = parser.word()?;
                    let count = parser.eat(b'<')?.then(|| parser.number()).transpose()?;
                    count.map(|_| parser.expect(b'>')).transpose()?;
                    Ok((name, (ty, count)))
                })?;
                // A vector's parts stay names, which no instruction takes for a register.
                if kind.size == ty.bytes() {
                    builder.scope().declared.extend(names);
                }
                self.expect(b';')?;
            }
            _ if name == "extern" || parse_space(name).is_some() => {
                let linkage = self.linkage()?;
                self.declaration(&linkage)?.into_iter().for_each(|new| builder.declare(new));
            }
            _ => return self.fail(format!("unknown directive .{name:.40}")),
        }
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        let mut next = || self.number().map(|number| number as u32);
        Ok(Position { file: next()?, line: next()?, column: next()? })
    }

    fn loc(&mut self, statement: usize) -> Result<Loc> {
        let mut loc = Loc { statement, position: self.position()?, inlined: None };
        if self.eat(b',')? {
            self.word()?;
            let name = self.word()?.to_owned();
            self.offset()?;
            self.expect(b',')?;
            self.word()?;
            loc.inlined = Some((name, self.position()?));
        }
        Ok(loc)
    }

    fn instruction(&mut self, builder: &mut Builder<'a>) -> Result<()> {
        let (line, start, mut guard) = (self.line(), self.position_in_text(), None);
        if self.eat(b'@')? {
            let is_negated = self.eat(b'!')?;
            let Operand::Register(register) = builder.resolve(self.word()?) else {
                return self.fail("the guard is no declared register");
            };
            guard = Some(Guard { register, is_negated });
        }
        let mut text = self.word()?.to_owned();
        while let Token::Directive(modifier) = self.token {
            text.extend([".", modifier]);
            self.advance()?;
        }
        let mnemonic = Mnemonic::parse(&text);
        let is_call = mnemonic.opcode == Opcode::Call;
        let operands = match self.token {
            Token::Mark(b';') => Vec::new(),
            _ => self.list(|parser| parser.operand(is_call, &mut |name| builder.resolve(name)))?,
        };
        self.expect(b';')?;
        builder.push(statement((line, self.span_from(start)), guard, mnemonic, operands));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::syntax::{Function, Module, Operand};

    #[test]
    fn calls_span_lines_and_assembly_shares_them() {
        let text = b".func f() { .reg .pred %p<3>; .reg .b32 %r<4>; .reg .b64 %rd<2>;
             { .reg .pred p; setp.eq.s32 p|%p2, %r1, -(1 << 2); @!p bra DONE; }
             call.uni (retval0),
             _Z1fi,
             (param0);
             ld.shared::cta.v2.u32 {%r2, %r3}, [%rd1+-8];
             DONE: ret; }";
        let body = Function::parse(text, 1).unwrap().body.unwrap();
        let read: Vec<_> = body.statements.iter().map(|s| (s.line, body.text(s))).collect();
        let expected = [
            (2, "setp.eq.s32 p|%p2, %r1, -4"),
            (2, "@!p bra DONE"),
            (3, "call.uni (retval0), _Z1fi, (param0)"),
            (6, "ld.shared::cta.v2.u32 {%r2, %r3}, [%rd1+-8]"),
            (7, "ret"),
        ];
        assert_eq!(read, expected.map(|(line, text)| (line, text.to_owned())));
        let argument = [Operand::Name("param0".into())];
        assert_eq!(body.statements[2].call(), Some((Some("_Z1fi"), &argument[..])));
        let edges: Vec<_> = body.blocks.iter().map(|block| block.successors.clone()).collect();
        assert_eq!(edges, [vec![2, 1], vec![2], vec![]]);
    }

    #[test]
    fn an_unknown_opcode_parses_and_is_assumed_to_write() {
        let text = b".func f() { .reg .b64 a; novel.global.b32 [a], 1; ld.global.b64 a, [a]; }";
        let body = Function::parse(text, 1).unwrap().body.unwrap();
        assert_eq!(body.text(&body.statements[0]), "novel.global.b32 [a], 1");
        let writes = body.statements.iter().map(|statement| statement.destination().is_some());
        assert_eq!(Vec::from_iter(writes), [true, false, false]);
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let cases = [
            ("\nint main() {}", "line 2: expected .version"),
            (".version 8.0\n.entry k() {\nbra NOWHERE;\n}", "line 3: the jump to 'NOWHERE'"),
            (".version 8.0\n.entry k() {\nret;", "line 3: expected an instruction or '}'"),
            (".version 8.0\n\n.global .u8 a[1] = {1, 2};", "line 3: too many"),
            (".version 8.0\r\n.global .u8 a[99999999999];", "line 2: a is too large"),
        ];
        for (text, expected) in cases {
            let error = Module::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
