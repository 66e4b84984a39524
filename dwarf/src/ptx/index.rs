//! Finds one function in `.nv_debug_ptx_txt`, where each line ends in a NUL, without parsing the rest.

use super::Body;
use crate::cubin::Cubin;
use std::collections::HashMap;
use std::sync::Arc;

/// The name of the section with the PTX. A linked module has one for each unit, with a number
/// added.
pub(crate) const SECTION_PREFIX: &str = ".nv_debug_ptx_txt";

#[derive(Debug)]
struct Start {
    section: Arc<str>,
    byte: usize,
    line: u32,
}

/// The place at which each function's text starts in a cubin's PTX sections.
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

    /// Parses a function. Several units may define a weak one; `section` names the one that was
    /// linked.
    pub fn body(&self, function: &str, section: Option<&str>) -> Option<Arc<Body>> {
        let starts = self.functions.get(function)?;
        let start = starts.iter().find(|start| section.is_none_or(|s| *start.section == *s))?;
        let text = &self.cubin.section(&start.section)[start.byte..];
        let parsed = warpdbg_ptx::syntax::Function::parse(text, start.line);
        parsed.inspect_err(|error| tracing::debug!(function, %error, "cannot parse PTX")).ok()?.body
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

/// Parses the lines between a function's braces.
#[cfg(test)]
pub(crate) fn body_of(text: &str) -> Arc<Body> {
    let text =
        format!(".func f() {{ .reg .pred %p<10>; .reg .b32 %r<10>; .reg .b64 %rd<10>; {text} }}");
    warpdbg_ptx::syntax::Function::parse(text.as_bytes(), 1).unwrap().body.unwrap()
}
