//! Gives each statement the user's line, so that a dump of the checked kernel has that.
//!
//! The original's own directives will not do, since PTX that is taken from a cubin has none.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Returns the file and the line of the statement at an address.
pub type LineOf<'a> = &'a dyn Fn(u64) -> Option<(PathBuf, u32)>;

pub(super) struct Lines<'a> {
    line_of: LineOf<'a>,
    files: Vec<PathBuf>,
}

/// Returns text from between two statements, without its `.loc` directives.
pub(super) fn without_lines(gap: &str) -> String {
    let is_directive = |line: &str| line.split_whitespace().next() == Some(".loc");
    gap.split_inclusive('\n').filter(|line| !is_directive(line)).collect()
}

impl<'a> Lines<'a> {
    pub fn new(line_of: LineOf<'a>) -> Self {
        Self { line_of, files: Vec::new() }
    }

    /// Returns the `.loc` directive for a statement, or nothing if it has no line.
    pub fn directive(&mut self, statement: u64) -> String {
        let Some((file, line)) = (self.line_of)(statement) else { return String::new() };
        let index = self.files.iter().position(|known| *known == file).unwrap_or_else(|| {
            self.files.push(file);
            self.files.len() - 1
        });
        format!("\n.loc {} {line} 0\n", index + 1)
    }

    /// Returns the `.file` directives that the others refer to.
    pub fn files(&self) -> String {
        let mut text = String::new();
        for (number, path) in (1..).zip(&self.files) {
            let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
                b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            });
            writeln!(text, ".file {number} \"{}\"", String::from_iter(escaped)).ok();
        }
        text
    }
}
