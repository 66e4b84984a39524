//! Where the user asks for a breakpoint.

use crate::Sources;
use std::fmt;
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_dwarf::{Function, Module};
use warpdbg_report::{Error, Result};
use warpdbg_source::SourceLine;

/// A place in the code, as the user names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// An empty `file` is the one in the selected frame.
    Line {
        file: String,
        line: u32,
    },
    Function(String),
    Address(Pc),
    /// The first line of every kernel.
    Launch,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        let problem = |what: &str| Error::syntax(format!("'{}' {what}", text.escape_debug()));
        if text.is_empty() || text.contains(char::is_control) {
            return Err(problem("is no location; give FILE:LINE, a function, or `launch`"));
        }
        if let Some(address) = text.strip_prefix('*') {
            let address =
                address.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
            return address
                .map(|at| Self::Address(Pc(at)))
                .ok_or_else(|| problem("is no address; write *0x…"));
        }
        let (file, line) = text.rsplit_once(':').unwrap_or(("", text));
        match line.parse() {
            Ok(line @ 1..) => {
                Ok(Self::Line { file: file.trim_matches(['"', '\'']).to_owned(), line })
            }
            _ if text == "launch" => Ok(Self::Launch),
            Err(_) if file.is_empty() || file.ends_with(':') => Ok(Self::Function(text.to_owned())),
            _ => Err(problem("needs a line number, from 1 on, after its colon")),
        }
    }

    pub fn is_line(&self, source: &SourceLine, sources: &Sources) -> bool {
        matches!(self, Self::Line { file, line } if *line == source.line && sources.is_named(&source.file, file))
    }

    /// Returns the functions that have code here, each with the first offset of that code.
    pub fn resolve(&self, module: &Module, sources: &Sources) -> Vec<(Arc<Function>, u32)> {
        match self {
            Self::Function(name) => module
                .functions_named(name)
                .into_iter()
                .map(|f| (f.clone(), f.body_start()))
                .collect(),
            Self::Line { .. } => {
                let starts = module.addresses_of(|source| self.is_line(source, sources));
                let place = |pc| {
                    module.function_at(pc).map(|f| (f.clone(), f.offset(pc).max(f.body_start())))
                };
                starts.into_iter().filter_map(place).collect()
            }
            Self::Address(_) | Self::Launch => Vec::new(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(f, "{file}:{line}"),
            Self::Function(name) => f.write_str(name),
            Self::Address(pc) => write!(f, "*{pc}"),
            Self::Launch => f.write_str("launch"),
        }
    }
}
