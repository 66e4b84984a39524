//! Builds an expression's tree, by precedence climbing.

use super::containers::CALL_OPERATOR;
use super::operators::is_float;
use super::tokens::Token::{Number, Symbol};
use super::tokens::{Token, tokens};
use super::{Node, TypeName};
use warpdbg_cuda::Space;
use warpdbg_report::{Error, Result, Scalar};
use warpdbg_source::names;
use warpdbg_source::types::Type;

/// The most tokens in an expression. This bounds the depth of the tree, and of recursion over it.
const MAX_TOKENS: usize = 256;

const NAMED_CASTS: [&str; 5] =
    ["static_cast", "reinterpret_cast", "const_cast", "bit_cast", "std::bit_cast"];

/// The binary operators by precedence, loosest first.
const LEVELS: [&[&str]; 11] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["@"],
    &["+", "-"],
    &["*", "/", "%"],
];

pub(super) fn parse(text: &str) -> Result<Node> {
    let tokens = tokens(text)?;
    if tokens.len() > MAX_TOKENS {
        return Err(Error::syntax(format!("an expression may have at most {MAX_TOKENS} parts")));
    }
    let mut parser = Parser { text, tokens: &tokens };
    let root = parser.choice()?;
    if parser.tokens.is_empty() { Ok(root) } else { Err(parser.expected("an operator")) }
}

/// Builds a call, or one of the casts that are written as calls: `float(x)`, `__float_as_int(x)`.
fn call(name: &str, mut arguments: Vec<Node>) -> Node {
    let named = TypeName::plain;
    let from_and_to = match name {
        "__int_as_float" => Some(("int", "float")),
        "__uint_as_float" => Some(("unsigned int", "float")),
        "__float_as_int" => Some(("float", "int")),
        "__float_as_uint" => Some(("float", "unsigned int")),
        "__longlong_as_double" => Some(("long long", "double")),
        "__double_as_longlong" => Some(("double", "long long")),
        _ => None,
    };
    let is_widening = ["__half2float", "__bfloat162float"].contains(&name);
    match (from_and_to, arguments.len()) {
        (_, 1) if is_widening => Node::Cast(named("float"), arguments.remove(0).into()),
        // As in any call, the argument is first converted to the parameter's type.
        (Some((from, to)), 1) => {
            Node::BitCast(named(to), Node::Cast(named(from), arguments.remove(0).into()).into())
        }
        (_, 1) if Type::builtin(name).is_some() => {
            Node::Cast(named(name), arguments.remove(0).into())
        }
        _ => Node::Call(name.to_owned(), arguments),
    }
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    text: &'a str,
    tokens: &'a [Token],
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        let found = match self.tokens.first() {
            None => "at the end".to_owned(),
            Some(Token::Number(number, _)) => format!("before '{number}'"),
            Some(Token::Word(word)) => format!("before '{word}'"),
            Some(Token::Symbol(symbol)) => format!("before '{symbol}'"),
        };
        Error::syntax(format!("expected {what} {found} of '{}'", self.text))
    }

    fn symbol(&mut self, among: &[&str]) -> Option<&'static str> {
        let [Token::Symbol(symbol), rest @ ..] = self.tokens else { return None };
        among.contains(symbol).then(|| {
            self.tokens = rest;
            *symbol
        })
    }

    fn require(&mut self, symbol: &str) -> Result<()> {
        self.symbol(&[symbol]).map(drop).ok_or_else(|| self.expected(&format!("'{symbol}'")))
    }

    fn word(&mut self) -> Option<&'a str> {
        let [Token::Word(word), rest @ ..] = self.tokens else { return None };
        self.tokens = rest;
        Some(word)
    }

    fn choice(&mut self) -> Result<Node> {
        let condition = self.binary(0)?;
        if self.symbol(&["?"]).is_none() {
            return Ok(condition);
        }
        let yes = self.choice()?;
        self.require(":")?;
        Ok(Node::Choice(Box::new([condition, yes, self.choice()?])))
    }

    fn binary(&mut self, loosest: usize) -> Result<Node> {
        let mut left = self.unary()?;
        while let Some((level, operator)) =
            (loosest..LEVELS.len()).find_map(|level| Some((level, self.symbol(LEVELS[level])?)))
        {
            left = Node::Binary(operator, Box::new(left), Box::new(self.binary(level + 1)?));
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Node> {
        if let Some(operator) = self.symbol(&["-", "+", "!", "~", "*", "&"]) {
            return Ok(Node::Unary(operator, Box::new(self.unary()?)));
        }
        let mut ahead = *self;
        if ahead.word() == Some("sizeof") {
            *self = ahead;
            return Ok(match self.type_in_parentheses() {
                Some(name) => Node::SizeOfType(name),
                None => Node::Unary("sizeof", Box::new(self.unary()?)),
            });
        }
        let Some(name) = self.type_in_parentheses() else { return self.postfix() };
        Ok(Node::Cast(name, Box::new(self.unary()?)))
    }

    /// Takes `(unsigned int)` or `(Link *)`, and `(Link)` only where an operand follows.
    fn type_in_parentheses(&mut self) -> Option<TypeName> {
        let mut ahead = *self;
        ahead.symbol(&["("])?;
        let name = ahead.type_name()?;
        ahead.symbol(&[")"])?;
        // `half` and `size_t` may as well be variables.
        let is_keyword = Type::builtin(&name.base).is_some() && name.base != "half";
        let operand_follows =
            matches!(ahead.tokens, [Token::Word(_) | Token::Number(..) | Token::Symbol("("), ..]);
        (name.stars > 0 || is_keyword || operand_follows).then(|| {
            *self = ahead;
            name
        })
    }

    fn type_name(&mut self) -> Option<TypeName> {
        let space = match self.symbol(&["@"]).and_then(|_| self.word()) {
            None | Some("generic") => Space::Generic,
            Some("global") => Space::Global,
            Some("shared") => Space::Shared,
            Some("local") => Space::Local,
            Some("parameter") => Space::Parameter,
            Some(_) => return None,
        };
        let is_name =
            |word: &&str| !["const", "volatile", "struct", "class", "union", "enum"].contains(word);
        let mut words = Vec::from_iter(std::iter::from_fn(|| self.word()));
        let is_const = words.contains(&"const");
        words.retain(is_name);
        let (bounds, stars) = match self.array_pointer() {
            Some(bounds) => (bounds, 1),
            None => (Vec::new(), std::iter::from_fn(|| self.symbol(&["*"])).count()),
        };
        (!words.is_empty()).then(|| TypeName {
            base: words.join(" "),
            bounds,
            stars,
            is_const,
            space,
        })
    }

    /// Takes `(*)[32][33]`, and gives its bounds.
    fn array_pointer(&mut self) -> Option<Vec<u64>> {
        let mut rest = self.tokens.strip_prefix(&[Symbol("("), Symbol("*"), Symbol(")")])?;
        let mut bounds = Vec::new();
        while let [Symbol("["), Number(count, _), Symbol("]"), after @ ..] = rest {
            bounds.push(u64::try_from(count.as_integer()?).ok().filter(|&count| count > 0)?);
            rest = after;
        }
        (!bounds.is_empty()).then(|| {
            self.tokens = rest;
            bounds
        })
    }

    /// Parses what follows `static_cast` or another of [`NAMED_CASTS`].
    fn named_cast(&mut self, keyword: &str) -> Result<Node> {
        self.require("<")?;
        let name = self.type_name().ok_or_else(|| self.expected("a type"))?;
        let is_reference = self.symbol(&["&"]).is_some();
        self.require(">")?;
        self.require("(")?;
        let operand = Box::new(self.choice()?);
        self.require(")")?;
        Ok(match keyword {
            "reinterpret_cast" if is_reference => Node::BitCast(name, operand),
            "bit_cast" | "std::bit_cast" => Node::BitCast(name, operand),
            // The cast goes by way of `void *`, so that no base class moves the address.
            "reinterpret_cast" if name.stars > 0 => {
                let void = TypeName { stars: 1, ..TypeName::plain("void") };
                Node::Cast(name, Node::Cast(void, operand).into())
            }
            "reinterpret_cast" if Type::builtin(&name.base).is_some_and(|ty| is_float(&ty)) => {
                let advice = format!("std::bit_cast<{}>(x) reads the bits", name.base);
                return Err(Error::syntax(advice));
            }
            _ if is_reference => {
                let pointer = TypeName { stars: name.stars + 1, ..name };
                Node::Unary("*", Node::Cast(pointer, Node::Unary("&", operand).into()).into())
            }
            _ => Node::Cast(name, operand),
        })
    }

    fn postfix(&mut self) -> Result<Node> {
        let mut node = self.primary()?;
        while let Some(symbol) = self.symbol(&[".", "->", "[", "("]) {
            node = match symbol {
                "[" => self.subscript(node)?,
                "(" => Node::Method(node.into(), CALL_OPERATOR.to_owned(), self.arguments()?),
                _ => {
                    let name = self.word().ok_or_else(|| self.expected("a member's name"))?;
                    let object = if symbol == "->" { Node::Unary("->", node.into()) } else { node };
                    match self.symbol(&["("]) {
                        Some(_) => Node::Method(object.into(), name.to_owned(), self.arguments()?),
                        None => Node::Member(object.into(), name.to_owned()),
                    }
                }
            };
        }
        Ok(node)
    }

    /// Parses what follows `base[`: an index, a range, or two ranges.
    fn subscript(&mut self, base: Node) -> Result<Node> {
        let (start, end) = match self.range()? {
            (index, None) => return Ok(Node::Index(base.into(), index.into())),
            (start, Some(end)) => (start, end),
        };
        let mut ahead = *self;
        if ahead.symbol(&["["]).is_some()
            && let (left, Some(right)) = ahead.range()?
        {
            *self = ahead;
            return Ok(Node::Window([base, start, end, left, right].into()));
        }
        Ok(Node::Slice([base, start, end].into()))
    }

    /// Parses `index]`, `start..end]` or `..end]`.
    fn range(&mut self) -> Result<(Node, Option<Node>)> {
        let from_start = matches!(self.tokens.first(), Some(Token::Symbol("..")));
        let start =
            if from_start { Node::Number(Scalar::Signed(0), "int") } else { self.choice()? };
        let end = self.symbol(&[".."]).map(|_| self.choice()).transpose()?;
        self.require("]").map(|()| (start, end))
    }

    /// Takes `<float, 3>(`, with one word or number for each argument, and gives the list.
    fn template_arguments(&mut self) -> Option<String> {
        let (mut ahead, mut list) = (*self, Vec::new());
        while ahead.symbol(if list.is_empty() { &["<"] } else { &[","] }).is_some() {
            let (argument, rest) = ahead.tokens.split_first()?;
            list.push(match argument {
                Token::Word(word) => word.clone(),
                Number(number, _) => number.to_string(),
                Symbol(_) => return None,
            });
            ahead.tokens = rest;
        }
        self.tokens =
            ahead.tokens.strip_prefix(&[Symbol(">"), Symbol("(")]).filter(|_| !list.is_empty())?;
        Some(list.join(", "))
    }

    /// Parses a call's arguments and its closing parenthesis.
    fn arguments(&mut self) -> Result<Vec<Node>> {
        let mut arguments = Vec::new();
        while self.symbol(&[")"]).is_none() {
            if !arguments.is_empty() && self.symbol(&[","]).is_none() {
                return Err(self.expected("')'"));
            }
            arguments.push(self.choice()?);
        }
        Ok(arguments)
    }

    fn primary(&mut self) -> Result<Node> {
        if let [Token::Number(number, ty), rest @ ..] = self.tokens {
            self.tokens = rest;
            return Ok(Node::Number(number.clone(), ty));
        }
        if self.symbol(&["("]).is_some() {
            let inner = self.choice()?;
            return self.require(")").map(|()| inner);
        }
        let word = self.word().ok_or_else(|| self.expected("a value"))?;
        if NAMED_CASTS.contains(&word) {
            return self.named_cast(word);
        }
        if let Some(list) = self.template_arguments() {
            let mut arguments = self.arguments()?;
            return Ok(match (names::last_word(word), list.parse(), arguments.len()) {
                ("get", Ok(index), 1) => Node::Get(arguments.remove(0).into(), index),
                _ => Node::Call(format!("{word}<{list}>"), arguments),
            });
        }
        if self.symbol(&["("]).is_some() {
            return Ok(call(word, self.arguments()?));
        }
        Ok(match word {
            "true" | "false" => Node::Number(Scalar::Bool(word == "true"), "bool"),
            "nullptr" | "NULL" => Node::Number(Scalar::Signed(0), "long long"),
            _ if let Some(name) = word.strip_prefix('$') => Node::Register(name.to_owned()),
            _ => Node::Name(word.to_owned()),
        })
    }
}
