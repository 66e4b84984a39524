//! Reads constants and operands.

use super::Operand;
use super::lexer::Token;
use super::parser::Parser;
use crate::Result;

/// How deep brackets may nest.
const MAX_DEPTH: u32 = 32;

/// Finds what a name means in the current scope.
pub(super) type Names<'n> = dyn FnMut(&str) -> Operand + 'n;

fn literal(text: &str) -> Option<Operand> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.trim_end_matches('U'), radix).ok().map(|n| n as i64)
    };
    let (prefix, digits) = text.split_at(text.len().min(2));
    match prefix {
        "0f" | "0F" => u32::from_str_radix(digits, 16).ok().map(Operand::Single),
        "0d" | "0D" => u64::from_str_radix(digits, 16).ok().map(Operand::Double),
        "0x" | "0X" => integer(digits, 16).map(Operand::Integer),
        "0b" | "0B" => integer(digits, 2).map(Operand::Integer),
        _ if text.contains(['.', 'e', 'E']) => {
            text.parse().ok().map(|value: f64| Operand::Double(value.to_bits()))
        }
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }).map(Operand::Integer),
    }
}

fn precedence(mark: u8) -> Option<u32> {
    let levels: [&[u8]; 6] = [b"|", b"^", b"&", b"<>", b"+-", b"*/%"];
    levels.iter().position(|level| level.contains(&mark)).map(|level| level as u32)
}

impl Parser<'_> {
    pub(super) fn number(&mut self) -> Result<u64> {
        let found = if let Token::Number(text) = self.token { literal(text) } else { None };
        let Some(Operand::Integer(number)) = found else { return self.expected("a number") };
        self.advance().map(|_| number as u64)
    }

    pub(super) fn constant(&mut self) -> Result<Operand> {
        self.expression(0, 0)
    }

    /// Parses the offset after a base, as in `+8` or `+-8`. Returns 0 if there is none.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if !matches!(self.token, Token::Mark(b'+' | b'-')) {
            return Ok(0);
        }
        match self.constant()? {
            Operand::Integer(offset) => Ok(offset),
            _ => self.fail("an offset must be an integer"),
        }
    }

    fn expression(&mut self, least: u32, depth: u32) -> Result<Operand> {
        let mut left = self.term(depth)?;
        while let Token::Mark(mark) = self.token
            && let Some(level) = precedence(mark).filter(|&level| level >= least)
        {
            self.advance()?;
            if b"<>".contains(&mark) {
                self.expect(mark)?;
            }
            let right = self.expression(level + 1, depth + 1)?;
            let (Operand::Integer(a), Operand::Integer(b)) = (left, right) else {
                return self.fail("only integers can be combined");
            };
            let value = match mark {
                b'|' => Some(a | b),
                b'^' => Some(a ^ b),
                b'&' => Some(a & b),
                b'<' => a.checked_shl(b as u32),
                b'>' => a.checked_shr(b as u32),
                b'+' => Some(a.wrapping_add(b)),
                b'-' => Some(a.wrapping_sub(b)),
                b'*' => Some(a.wrapping_mul(b)),
                b'/' => a.checked_div(b),
                _ => a.checked_rem(b),
            };
            let Some(value) = value else { return self.fail("the constant has no value") };
            left = Operand::Integer(value);
        }
        Ok(left)
    }

    fn term(&mut self, depth: u32) -> Result<Operand> {
        match self.token {
            _ if depth > MAX_DEPTH => self.fail("the constant is nested too deeply"),
            Token::Number(text) => match literal(text) {
                Some(value) => self.advance().map(|_| value),
                None => self.expected("a number"),
            },
            Token::Word("WARP_SZ") => self.advance().map(|_| Operand::Integer(32)),
            Token::Mark(b'(') => {
                self.advance()?;
                let inner = self.expression(0, depth + 1)?;
                self.expect(b')').map(|()| inner)
            }
            Token::Mark(mark @ (b'+' | b'-' | b'~')) => {
                self.advance()?;
                Ok(match (mark, self.term(depth + 1)?) {
                    (b'+', same) => same,
                    (b'-', Operand::Integer(value)) => Operand::Integer(value.wrapping_neg()),
                    (b'-', Operand::Single(bits)) => Operand::Single(bits ^ 1 << 31),
                    (b'-', Operand::Double(bits)) => Operand::Double(bits ^ 1 << 63),
                    (_, Operand::Integer(value)) => Operand::Integer(!value),
                    _ => return self.fail("only an integer has a complement"),
                })
            }
            _ => self.expected("an operand"),
        }
    }

    /// Parses an operand. In a call, parentheses hold a list and not a constant.
    pub(super) fn operand(&mut self, is_call: bool, names: &mut Names<'_>) -> Result<Operand> {
        if is_call && self.eat(b'(')? {
            return self.items(b')', names);
        }
        if self.eat(b'[')? {
            let (mut base, offset) = (self.atom(names)?, self.offset()?);
            // A texture or a tensor is followed by its coordinates.
            if self.eat(b',')? {
                let rest = self.list(|parser| parser.vector(names))?;
                base = Operand::List([vec![base], rest].concat());
            }
            return self.expect(b']').map(|()| Operand::Address(Box::new(base), offset));
        }
        let first = self.vector(names)?;
        if self.eat(b'|')? {
            return Ok(Operand::List([first.items(), &[self.atom(names)?]].concat()));
        }
        Ok(match self.offset()? {
            0 => first,
            offset => Operand::Sum(Box::new(first), offset),
        })
    }

    fn vector(&mut self, names: &mut Names<'_>) -> Result<Operand> {
        if self.eat(b'{')? { self.items(b'}', names) } else { self.atom(names) }
    }

    fn items(&mut self, close: u8, names: &mut Names<'_>) -> Result<Operand> {
        let is_empty = self.token == Token::Mark(close);
        let items = if is_empty { Vec::new() } else { self.list(|parser| parser.atom(names))? };
        self.expect(close).map(|()| Operand::List(items))
    }

    fn atom(&mut self, names: &mut Names<'_>) -> Result<Operand> {
        if self.eat(b'!')? {
            let Operand::Register(register) = names(self.word()?) else {
                return self.fail("only a predicate register can be negated");
            };
            return Ok(Operand::Not(register));
        }
        match self.token {
            Token::Word(name) if name != "WARP_SZ" => self.advance().map(|_| names(name)),
            _ => self.constant(),
        }
    }
}
