//! The host's threads, frames and values. Unlike the GPU's, these come from gdb's evaluator.

use super::Gdb;
use crate::Result;
use crate::mi::{Answer, Value, quote};
use std::path::PathBuf;
use warpdbg_dwarf::Pc;

const MAX_FRAMES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HostScope {
    pub thread: u32,
    pub frame: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct HostFrame {
    pub pc: Pc,
    pub function: String,
    pub source: Option<(PathBuf, u32)>,
}

/// A value as gdb prints it.
#[derive(Debug, Clone)]
pub(crate) struct HostValue {
    pub name: String,
    pub type_name: String,
    pub printed: String,
}

impl Gdb {
    /// Takes the focus off the GPU.
    pub fn select_host(&self, scope: HostScope) -> Result<()> {
        self.selected.set(None);
        self.console(&format!("thread {}", scope.thread))?;
        self.ask(format!("-stack-select-frame {}", scope.frame)).map(drop)
    }

    fn ask_host(&self, scope: HostScope, command: String) -> Result<Answer> {
        self.select_host(scope)?;
        self.ask(command)
    }

    pub fn host_threads(&self) -> Result<Vec<(u32, String)>> {
        let thread = |row: &Value| {
            Some((row.number("id")? as u32, row.text("name").unwrap_or("thread").to_owned()))
        };
        Ok(self.ask("-thread-info")?.fields.get("threads").items().filter_map(thread).collect())
    }

    pub fn host_frames(&self, thread: u32) -> Result<Vec<HostFrame>> {
        let answer = self.ask_host(
            HostScope { thread, frame: 0 },
            format!("-stack-list-frames 0 {MAX_FRAMES}"),
        )?;
        let frame = |row: &Value| HostFrame {
            pc: Pc(row.number("addr").unwrap_or(0)),
            function: row.text("func").unwrap_or("??").to_owned(),
            source: row
                .text("fullname")
                .map(PathBuf::from)
                .zip(row.number("line").map(|line| line as u32)),
        };
        Ok(answer.fields.get("stack").items().map(frame).collect())
    }

    pub fn host_variables(&self, scope: HostScope) -> Result<Vec<HostValue>> {
        let types = self.ask_host(scope, "-stack-list-variables --simple-values".to_owned())?;
        let values = self.ask("-stack-list-variables --all-values")?;
        let text = |row: &Value, name| row.text(name).unwrap_or_default().to_owned();
        let pairs =
            types.fields.get("variables").items().zip(values.fields.get("variables").items());
        let value = |(typed, valued)| HostValue {
            name: text(typed, "name"),
            type_name: text(typed, "type"),
            printed: text(valued, "value"),
        };
        Ok(pairs.map(value).collect())
    }

    pub fn host_value(&self, scope: HostScope, expression: &str) -> Result<HostValue> {
        let answer =
            self.ask_host(scope, format!("-data-evaluate-expression {}", quote(expression)))?;
        let described =
            self.console(&format!("whatis {}", expression.replace('\n', " "))).unwrap_or_default();
        Ok(HostValue {
            name: expression.to_owned(),
            type_name: described.trim().trim_start_matches("type = ").to_owned(),
            printed: answer.fields.text("value").unwrap_or_default().to_owned(),
        })
    }

    pub fn host_number(&self, scope: HostScope, expression: &str) -> Option<u64> {
        let command = format!(
            "-data-evaluate-expression {}",
            quote(&format!("(unsigned long)({expression})"))
        );
        self.ask_host(scope, command).ok()?.fields.number("value")
    }

    /// The executable or library that holds an address, and the symbol there.
    pub fn host_symbol(&self, address: u64) -> Option<(PathBuf, String)> {
        let answer =
            self.console(&format!("with print demangle off -- info symbol {address:#x}")).ok()?;
        let (symbol, section) = answer.trim_end().split_once(" in section ")?;
        let file = match section.split_once(" of ") {
            Some((_, file)) => file.into(),
            None => std::fs::read_link(format!("/proc/{}/exe", self.pid()?)).ok()?,
        };
        Some((file, symbol.split(" + ").next()?.to_owned()))
    }
}
