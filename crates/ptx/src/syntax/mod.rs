//! The syntax tree of a PTX module, and its parser. Comments and spacing are not kept.

mod body;
mod body_parser;
mod data;
mod lexer;
mod opcode;
mod operands;
mod parser;
mod statement;

mod types;

pub use body::{Block, Body, Label, Loc, Position, Register};
pub use data::{Data, Relocation};
pub use opcode::{ControlFlow, Effects, Family, MemoryEffect, Mnemonic, Opcode, Synchronisation};
pub use statement::{Guard, Operand, RegisterId, Statement};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
pub use types::{Class, Format, Type, parse_space};
pub use warpdbg_cuda::Space;

/// A parsed PTX file.
#[derive(Debug, Default)]
pub struct Module {
    pub version: String,
    /// The words of the `.target` directive, such as `sm_90` and `debug`.
    pub target: Vec<String>,
    pub address_bits: Option<u64>,
    pub variables: Vec<Variable>,
    /// Declarations and definitions, in the order of the text.
    pub functions: Vec<Function>,
    /// Each alias, with the function that it stands for.
    pub aliases: Vec<(String, String)>,
    /// The source files, by the numbers that [`Loc`] uses.
    pub files: BTreeMap<u32, File>,
    /// Debug information, by the section's name.
    pub sections: BTreeMap<String, Data>,
}

#[derive(Debug, Clone)]
pub struct File {
    pub path: String,
    /// The time of the file's last change, in seconds since 1970.
    pub modified: Option<u64>,
    pub size: Option<u64>,
}

/// A kernel or a device function. A declaration has no body.
#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub line: u32,
    /// The bytes of the text from after the linkage up to the body, and those of the body.
    pub head: Range<usize>,
    pub tail: Range<usize>,
    pub is_kernel: bool,
    /// The linkage directives, such as `visible` or `weak`.
    pub linkage: Vec<String>,
    pub parameters: Vec<Variable>,
    pub results: Vec<Variable>,
    /// The tuning directives, such as `maxntid`, each with its numbers.
    pub directives: Vec<(String, Vec<u64>)>,
    pub body: Option<Arc<Body>>,
}

/// A variable or a parameter.
#[derive(Debug, Clone)]
pub struct Variable {
    pub name: String,
    /// The state space. A `.reg` parameter has no address, and counts as [`Space::Generic`].
    pub space: Space,
    /// The element type, or `None` for a texture, a sampler or a surface.
    pub ty: Option<Type>,
    /// The other words of the declaration, such as `extern`, `ptr` or `v2`.
    pub attributes: Vec<String>,
    pub alignment: u64,
    /// The size in bytes, which is 0 for an array without a length.
    pub size: u64,
    pub initial: Data,
    /// The bytes of the text that declare the variable, without its linkage. Empty for a parameter.
    pub span: Range<usize>,
}

impl Variable {
    pub fn has(&self, attribute: &str) -> bool {
        self.attributes.iter().any(|known| known == attribute)
    }
}

impl Module {
    /// Parses a module. Lines may end in a NUL, as they do inside a cubin.
    pub fn parse(text: &[u8]) -> crate::Result<Self> {
        Self::parse_units([(text, 1)])
    }

    /// Parses the texts from [`crate::link`] as one module, which has the first one's version and
    /// target. Each text comes with the number of its first line. Spans count as if the texts
    /// were joined.
    pub fn parse_units<'a>(
        units: impl IntoIterator<Item = (&'a [u8], u32)>,
    ) -> crate::Result<Self> {
        let (mut module, mut header, mut offset) = (Self::default(), None, 0);
        for (text, line) in units {
            parser::Parser::new(text, line, offset)?.module(&mut module)?;
            offset += text.len();
            header.get_or_insert_with(|| (module.version.clone(), module.target.clone()));
        }
        (module.version, module.target) = header.unwrap_or_default();
        Ok(module)
    }

    /// Returns the number of the target architecture: 90 for `sm_90a`.
    pub fn sm(&self) -> Option<u32> {
        let name = self.target.iter().find_map(|word| word.strip_prefix("sm_"))?;
        name.trim_end_matches(char::is_alphabetic).parse().ok()
    }

    /// Returns whether the module was compiled with `-G`.
    pub fn is_debug_build(&self) -> bool {
        self.target.iter().any(|word| word == "debug")
    }

    /// Returns the functions that have code, each with its index.
    pub fn definitions(&self) -> impl Iterator<Item = (usize, &Function, &Body)> {
        let all = self.functions.iter().enumerate();
        all.filter_map(|(index, function)| Some((index, function, function.body.as_deref()?)))
    }
}

impl Function {
    /// Parses the function at the start of `text`, whose first line has the number `line`.
    pub fn parse(text: &[u8], line: u32) -> crate::Result<Self> {
        let mut parser = parser::Parser::new(text, line, 0)?;
        let linkage = parser.linkage()?;
        parser.function(linkage)
    }

    pub fn directive(&self, name: &str) -> Option<&[u64]> {
        self.directives.iter().find(|(known, _)| known == name).map(|(_, numbers)| &numbers[..])
    }

    /// Returns the three sides that a directive such as `reqntid` gives. Missing ones are 1.
    pub fn sides(&self, directive: &str) -> Option<[u32; 3]> {
        let sides = self.directive(directive)?;
        let side =
            |axis| sides.get(axis).map_or(1, |side| u32::try_from(*side).unwrap_or(u32::MAX));
        Some([0, 1, 2].map(side))
    }
}
