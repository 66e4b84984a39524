//! The bugs of `planted.cu`, as its comments name them.

use super::source;

pub const SOURCE: &str = "planted.cu";

pub struct Bug {
    /// The argument that plants it, which is also its kernel's name.
    pub name: String,
    /// The kind and the line of the right finding.
    pub what: String,
    pub line: usize,
}

pub fn bugs() -> Vec<Bug> {
    let code = std::fs::read_to_string(source(SOURCE)).unwrap();
    let bug = |(line, text): (usize, &str)| {
        let (name, what) = text.split_once(";  // ")?.1.split_once(": ")?;
        Some(Bug { name: name.to_owned(), what: what.to_owned(), line })
    };
    (1..).zip(code.lines()).filter_map(bug).collect()
}
