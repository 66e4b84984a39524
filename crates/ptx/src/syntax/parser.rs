//! Reads a module's declarations.

use super::lexer::{Lexer, Token};
use super::{Data, File, Function, Module, Space, Type, Variable, parse_space};
use crate::{Error, Result};
use std::ops::Range;

/// No state space holds a larger variable.
const MAX_VARIABLE_BYTES: u64 = 1 << 35;
const MAX_ALIGNMENT: u64 = 1 << 16;

/// A recursive-descent parser with one token of lookahead.
pub(super) struct Parser<'a> {
    lexer: Lexer<'a>,
    pub token: Token<'a>,
}

impl<'a> Parser<'a> {
    /// Starts to read a text whose first byte has this line and offset.
    pub fn new(text: &'a [u8], line: u32, offset: usize) -> Result<Self> {
        let mut lexer = Lexer::new(text, line, offset);
        Ok(Self { token: lexer.next()?, lexer })
    }

    pub fn line(&self) -> u32 {
        self.lexer.line
    }

    /// Returns the offset at which the current token starts.
    pub fn position_in_text(&self) -> usize {
        self.lexer.token_start
    }

    /// Returns the bytes from an offset up to the end of the last token that was passed.
    pub fn span_from(&self, start: usize) -> Range<usize> {
        start..self.lexer.previous_end
    }

    /// Returns the current token, and moves to the next.
    pub fn advance(&mut self) -> Result<Token<'a>> {
        Ok(std::mem::replace(&mut self.token, self.lexer.next()?))
    }

    pub fn second_token(&self) -> Result<Token<'a>> {
        self.lexer.clone().next()
    }

    pub fn fail<T>(&self, problem: impl Into<String>) -> Result<T> {
        Err(Error { line: self.line(), problem: problem.into() })
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.token {
            Token::Word(text) | Token::Number(text) => format!("'{text:.40}'"),
            Token::Directive(name) => format!("'.{name:.40}'"),
            Token::Mark(mark) => format!("'{}'", char::from(mark)),
            Token::Text(_) => "a string".to_owned(),
            Token::End => "the end of the text".to_owned(),
        };
        self.fail(format!("expected {what}, but found {found}"))
    }

    pub fn eat(&mut self, mark: u8) -> Result<bool> {
        let is_there = self.token == Token::Mark(mark);
        if is_there {
            self.advance()?;
        }
        Ok(is_there)
    }

    pub fn expect(&mut self, mark: u8) -> Result<()> {
        if self.eat(mark)? { Ok(()) } else { self.expected(&format!("'{}'", char::from(mark))) }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return self.expected("a name") };
        self.advance().map(|_| word)
    }

    /// Parses one or more items that are separated by commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(b',')? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Skips past the next `;`.
    pub fn skip_statement(&mut self) -> Result<()> {
        while !matches!(self.token, Token::Mark(b';') | Token::End) {
            self.advance()?;
        }
        self.expect(b';')
    }

    /// Adds all that the text declares to a module.
    pub fn module(mut self, module: &mut Module) -> Result<()> {
        if self.token != Token::Directive("version") {
            return self.expected(".version, with which PTX starts");
        }
        while self.token != Token::End {
            let linkage = self.linkage()?;
            match self.token {
                Token::Directive("entry" | "func") => {
                    module.functions.push(self.function(linkage)?)
                }
                Token::Directive(name) if name == "reg" || parse_space(name).is_some() => {
                    module.variables.extend(self.declaration(&linkage)?);
                }
                Token::Directive(name) => self.module_directive(name, module)?,
                Token::Mark(b';') => drop(self.advance()?),
                _ => return self.expected("a directive"),
            }
        }
        Ok(())
    }

    fn module_directive(&mut self, name: &str, module: &mut Module) -> Result<()> {
        let line = self.line();
        self.advance()?;
        match name {
            "version" => {
                let Token::Number(version) = self.token else { return self.expected("a version") };
                module.version = version.to_owned();
                self.advance()?;
            }
            "target" => module.target = self.list(|parser| Ok(parser.word()?.to_owned()))?,
            "address_size" => module.address_bits = Some(self.number()?),
            "file" => {
                let number = self.number()? as u32;
                module.files.insert(number, self.file()?);
            }
            "section" => {
                let Token::Directive(section) = self.token else { return self.expected("a name") };
                self.advance()?;
                self.section(module.sections.entry(format!(".{section}")).or_default())?;
            }
            "alias" => {
                let alias = self.word()?.to_owned();
                self.expect(b',')?;
                module.aliases.push((alias, self.word()?.to_owned()));
            }
            "pragma" => self.skip_statement()?,
            _ => return Err(Error { line, problem: format!("unknown directive .{name:.40}") }),
        }
        Ok(())
    }

    fn file(&mut self) -> Result<File> {
        let mut parts = Vec::new();
        while let Token::Text(text) = self.token {
            parts.push(String::from_utf8_lossy(&unescape(text)).into_owned());
            self.advance()?;
        }
        if parts.is_empty() {
            return self.expected("a file's name");
        }
        let mut number = || Ok(if self.eat(b',')? { self.number()? } else { 0 });
        let [modified, size] = [number()?, number()?].map(|n| Some(n).filter(|&n| n != 0));
        Ok(File { path: parts.join("/"), modified, size })
    }

    pub fn linkage(&mut self) -> Result<Vec<String>> {
        let mut linkage = Vec::new();
        while let Token::Directive(word @ ("visible" | "extern" | "weak" | "common")) = self.token {
            linkage.push(word.to_owned());
            self.advance()?;
        }
        Ok(linkage)
    }

    pub fn function(&mut self, linkage: Vec<String>) -> Result<Function> {
        let (line, start) = (self.line(), self.position_in_text());
        let Token::Directive(kind @ ("entry" | "func")) = self.token else {
            return self.expected(".entry or .func");
        };
        self.advance()?;
        let (results, name) = (self.parameters()?, self.word()?.to_owned());
        let (parameters, mut directives) = (self.parameters()?, Vec::new());
        while let Token::Directive(name) = self.token {
            self.advance()?;
            let numbers = match self.token {
                Token::Number(_) => self.list(Self::number)?,
                Token::Text(_) => self.skip_statement().map(|()| Vec::new())?,
                _ => Vec::new(),
            };
            directives.push((name.to_owned(), numbers));
        }
        let (head, body_start) = (self.span_from(start), self.position_in_text());
        let body =
            if self.eat(b';')? { None } else { Some(self.body(&parameters, &results)?.into()) };
        let is_kernel = kind == "entry";
        let tail = self.span_from(body_start);
        Ok(Function {
            name,
            line,
            head,
            tail,
            is_kernel,
            linkage,
            parameters,
            results,
            directives,
            body,
        })
    }

    fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.eat(b'(')? || self.eat(b')')? {
            return Ok(Vec::new());
        }
        let parameters = self.list(|parser| {
            let kind = parser.kind_of_variable(&[])?;
            parser.variable(&kind)
        })?;
        self.expect(b')').map(|()| parameters)
    }

    pub fn declaration(&mut self, linkage: &[String]) -> Result<Vec<Variable>> {
        let (start, kind) = (self.position_in_text(), self.kind_of_variable(linkage)?);
        let mut variables = self.list(|parser| parser.variable(&kind))?;
        self.expect(b';')?;
        variables.iter_mut().for_each(|variable| variable.span = self.span_from(start));
        Ok(variables)
    }

    /// Parses the part of a declaration before the name. Returns it as a nameless variable.
    pub fn kind_of_variable(&mut self, linkage: &[String]) -> Result<Variable> {
        let space = match self.token {
            Token::Directive("reg") => Some(Space::Generic),
            Token::Directive(name) => parse_space(name),
            _ => None,
        };
        let Some(space) = space else { return self.expected("a state space") };
        self.advance()?;
        let (mut ty, mut alignment, mut attributes) = (None, 1, linkage.to_vec());
        while let Token::Directive(word) = self.token {
            self.advance()?;
            match word {
                // After `.ptr`, the alignment is that of the pointer's target.
                "align" if attributes.iter().any(|known| known == "ptr") => drop(self.number()?),
                "align" => alignment = self.number()?,
                "attribute" => while !matches!(self.advance()?, Token::Mark(b')') | Token::End) {},
                _ if Type::parse(word).is_some() => ty = Type::parse(word),
                _ => attributes.push(word.to_owned()),
            }
        }
        if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
            return self.fail(format!("{alignment} is no alignment"));
        }
        if ty.is_none() && !attributes.iter().any(|word| word.ends_with("ref")) {
            return self.expected("a type");
        }
        let count = attributes.iter().find_map(|word| word.strip_prefix('v')?.parse::<u8>().ok());
        let size = ty.map_or(8, Type::bytes) * u64::from(count.unwrap_or(1));
        let (name, alignment) = (String::new(), alignment.max(size));
        Ok(Variable {
            name,
            space,
            ty,
            attributes,
            alignment,
            size,
            initial: Data::default(),
            span: 0..0,
        })
    }

    fn variable(&mut self, kind: &Variable) -> Result<Variable> {
        let mut variable = Variable { name: self.word()?.to_owned(), ..kind.clone() };
        let mut lengths = Vec::new();
        while self.eat(b'[')? {
            lengths.push(if self.token == Token::Mark(b']') { 0 } else { self.number()? });
            self.expect(b']')?;
        }
        variable.size = lengths.iter().fold(kind.size, |size, &length| size.saturating_mul(length));
        if variable.size > MAX_VARIABLE_BYTES {
            return self.fail(format!("{} is too large", variable.name));
        }
        if self.eat(b'=')? {
            variable.initial = self.initialiser(kind.ty, &lengths)?;
            let given = variable.initial.bytes.len() as u64;
            match variable.size {
                0 => variable.size = given,
                size if given > size => return self.fail("too many initial values"),
                _ => {}
            }
        }
        Ok(variable)
    }
}

fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest)
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        text = rest;
    }
}
