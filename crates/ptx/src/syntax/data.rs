//! The bytes of an initialiser or a debug section.

use super::Type;
use super::lexer::Token;
use super::parser::Parser;
use crate::Result;

/// The contents of a variable's initialiser or of a debug section.
#[derive(Debug, Clone, Default)]
pub struct Data {
    /// The contents, with zeros where a relocation goes.
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
    /// The name and offset of each label.
    pub labels: Vec<(String, usize)>,
}

/// A place in [`Data`] that receives the address of a symbol.
#[derive(Debug, Clone, Default)]
pub struct Relocation {
    pub offset: usize,
    pub size: usize,
    pub symbol: String,
    /// The symbol whose address is subtracted.
    pub minus: Option<String>,
    pub addend: i64,
    /// How far the address is shifted right. A packed structure takes it byte by byte.
    pub shift: u32,
}

impl Data {
    /// Returns the bytes with each address filled in, or the first symbol that has no address.
    pub fn resolve(
        &self,
        address: impl Fn(&str) -> Option<u64>,
    ) -> std::result::Result<Vec<u8>, &str> {
        let mut bytes = self.bytes.clone();
        for Relocation { offset, size, symbol, minus, addend, shift } in &self.relocations {
            let base = minus.as_deref().map_or(Ok(0), |name| address(name).ok_or(name))?;
            let value = address(symbol).ok_or(symbol.as_str())?.wrapping_sub(base);
            let value = value.wrapping_add_signed(*addend) >> shift;
            bytes[*offset..offset + size].copy_from_slice(&value.to_le_bytes()[..*size]);
        }
        Ok(bytes)
    }
}

impl Parser<'_> {
    pub(super) fn section(&mut self, data: &mut Data) -> Result<()> {
        self.expect(b'{')?;
        while !self.eat(b'}')? {
            if let Token::Directive(name) = self.token
                && let Some(ty) = Type::parse(name)
            {
                self.advance()?;
                self.list(|parser| parser.element(ty, data))?;
            } else {
                data.labels.push((self.word()?.to_owned(), data.bytes.len()));
                self.expect(b':')?;
            }
        }
        Ok(())
    }

    pub(super) fn initialiser(&mut self, ty: Option<Type>, lengths: &[u64]) -> Result<Data> {
        let Some(ty) = ty else { return self.fail("a texture's settings cannot be read") };
        let (mut data, mut open) = (Data::default(), Vec::new());
        loop {
            while self.eat(b'{')? {
                open.push(data.bytes.len());
            }
            self.element(ty, &mut data)?;
            while let Some(&start) = open.last()
                && self.eat(b'}')?
            {
                open.pop();
                let inner = lengths.get(open.len()..).filter(|_| !open.is_empty());
                let row = inner.filter(|inner| !inner.is_empty()).map(|inner| {
                    inner.iter().fold(ty.bytes(), |size, &length| size.saturating_mul(length))
                });
                if row.is_some_and(|row| row != (data.bytes.len() - start) as u64) {
                    return self.fail("a row of initial values is not whole");
                }
            }
            if open.is_empty() {
                return Ok(data);
            }
            self.expect(b',')?;
        }
    }

    fn element(&mut self, ty: Type, data: &mut Data) -> Result<()> {
        let (offset, size) = (data.bytes.len(), ty.bytes() as usize);
        let is_masked =
            matches!(self.token, Token::Number(_)) && self.second_token()? == Token::Mark(b'(');
        let bits = match self.token {
            _ if size > 8 => return self.fail("an initial value has at most 64 bits"),
            _ if is_masked => {
                let shift = self.number()?.trailing_zeros() % 64;
                self.expect(b'(')?;
                data.relocations.push(Relocation { offset, size, shift, ..self.reference()? });
                self.expect(b')').map(|()| 0)?
            }
            Token::Word(_) | Token::Directive(_) => {
                data.relocations.push(Relocation { offset, size, ..self.reference()? });
                0
            }
            _ => match self.constant()?.bits_as(ty) {
                Some(bits) => bits,
                None => return self.fail("the value does not fit its type"),
            },
        };
        data.bytes.extend(&bits.to_le_bytes()[..size]);
        Ok(())
    }

    /// Parses a symbol reference: `name`, `generic(name)+4`, `.section+4` or `end-start`.
    fn reference(&mut self) -> Result<Relocation> {
        let mut symbol = match self.token {
            Token::Directive(section) => self.advance().map(|_| format!(".{section}"))?,
            _ => self.word()?.to_owned(),
        };
        // Only global and constant variables can be named, and those have one address.
        if symbol == "generic" && self.eat(b'(')? {
            symbol = self.word()?.to_owned();
            self.expect(b')')?;
        }
        let mut minus = None;
        if self.token == Token::Mark(b'-') && matches!(self.second_token()?, Token::Word(_)) {
            self.advance()?;
            minus = Some(self.word()?.to_owned());
        }
        Ok(Relocation { symbol, minus, addend: self.offset()?, ..Relocation::default() })
    }
}
