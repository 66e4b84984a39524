//! The machine interface of cuda-gdb. Nothing outside `mi` and `target::gdb` knows its syntax.

mod connection;
mod record;

pub use connection::{Answer, Connection};
pub use record::{Record, Value, parse_line};

/// Quotes an argument, so that whatever it holds stays one argument on one line.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            control if control.is_ascii_control() => quoted += &format!("\\{:03o}", control as u8),
            plain => quoted.push(plain),
        }
    }
    quoted + "\""
}

/// Returns the command that runs one line of gdb's own language.
pub fn console(line: &str) -> String {
    format!("-interpreter-exec console {}", quote(line))
}
