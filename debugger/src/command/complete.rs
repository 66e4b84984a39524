//! Completes the last word of a command line.

use super::info::{CUDA_TOPICS, TOPICS};
use super::{find, specs};
use crate::Session;
use warpdbg_inspect::Viewpoint;

/// Returns where the last word starts, and what it may become. `names` are from [`Session::names`].
pub fn completions(line: &str, names: &[String]) -> (usize, Vec<String>) {
    let start = line.trim_end_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c)).len();
    let command = line[..start].split_whitespace().next();
    let candidates: Vec<&str> = match command.map(|name| find(name).map(|spec| spec.names[0])) {
        None | Some(Ok("help")) => specs().map(|spec| spec.names[0]).collect(),
        Some(Ok("focus")) => vec!["block", "thread", "warp", "lane", "grid", "host"],
        Some(Ok("info")) if line[..start].split_whitespace().count() == 1 => TOPICS.into(),
        Some(Ok("info")) => CUDA_TOPICS.into(),
        Some(Ok("threads")) if line[..start].split_whitespace().count() == 1 => vec!["where"],
        Some(Ok("break" | "tbreak" | "trace")) => names
            .iter()
            .map(String::as_str)
            .chain(["launch", "block", "thread", "limit", "if", "print"])
            .collect(),
        _ => names.iter().map(String::as_str).collect(),
    };
    let mut found: Vec<_> = candidates
        .into_iter()
        .filter(|word| word.starts_with(&line[start..]))
        .map(str::to_owned)
        .collect();
    found.sort();
    found.dedup();
    (start, found)
}

impl Session {
    /// Returns the variables, members, functions and files that a command could name here.
    pub fn names(&self) -> Vec<String> {
        self.names_at(self.inspect().viewpoint().ok())
    }

    /// Returns the names that a command could use in the frame `at`, or outside any frame.
    pub fn names_at(&self, at: Option<Viewpoint>) -> Vec<String> {
        let mut names: Vec<_> =
            ["threadIdx", "blockIdx", "blockDim", "gridDim"].map(str::to_owned).into();
        if let Some(locals) = at.and_then(|at| self.inspect().locals(at).ok()) {
            let members = locals.variables.iter().flat_map(|variable| variable.reading.children());
            let all =
                locals.variables.iter().chain(members).map(|variable| variable.expression.clone());
            names.extend(all.filter(|name| !name.contains('[')).chain(locals.place.site.file));
        }
        for image in self.control.known_modules().0.iter().filter(|image| image.module.has_lines())
        {
            let symbols = image
                .module
                .symbols()
                .filter(|(symbol, _)| !symbol.starts_with("__"))
                .take(MAX_FUNCTIONS);
            names.extend(symbols.map(|(symbol, _)| warpdbg_source::names::short_name(symbol)));
            let globals =
                image.module.globals().iter().filter(|global| !global.name.starts_with("__"));
            names.extend(globals.map(|global| global.name.to_string()));
            names.extend(image.module.source_files().iter().map(|file| file.name()));
        }
        names
    }
}

/// Demangling every function of a large library would keep the prompt waiting.
const MAX_FUNCTIONS: usize = 2000;
