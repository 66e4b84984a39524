//! The host's threads, frames and values. Unlike the GPU's, these come from gdb's evaluator.

use super::Gdb;
use super::state::evaluate;
use crate::mi::{self, Answer, Value};
use crate::{Error, Result};
use std::path::PathBuf;
use warpdbg_cuda::Pc;

const MAX_FRAMES: usize = 200;
/// How many elements of a value gdb prints, unless more are asked for.
pub(crate) const USUAL_ELEMENTS: u64 = 200;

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
    pub is_argument: bool,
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

    /// Runs a command that reads host values. It fails where it would take device memory for zeros.
    fn read_host(&self, scope: HostScope, command: String, elements: u64) -> Result<Answer> {
        self.select_host(scope)?;
        let reserved = self.reserved_ranges().into_iter();
        let mut commands: Vec<_> =
            reserved.map(|at| format!("mem {:#x} {:#x} wo", at.start, at.end)).collect();
        commands.push(format!("set print elements {elements}"));
        let undo = ["delete mem".to_owned(), format!("set print elements {USUAL_ELEMENTS}")];
        let console = |line: &String| mi::console(line);
        let all: Vec<_> =
            commands.iter().map(console).chain([command]).chain(undo.iter().map(console)).collect();
        self.connection.borrow_mut().ask_all(&all)?.swap_remove(commands.len())
    }

    pub fn host_variables(&self, scope: HostScope) -> Result<Vec<HostValue>> {
        let types = self.ask_host(scope, "-stack-list-variables --simple-values".to_owned())?;
        let values =
            self.read_host(scope, "-stack-list-variables --all-values".to_owned(), USUAL_ELEMENTS)?;
        let text = |row: &Value, name| row.text(name).unwrap_or_default().to_owned();
        let pairs =
            types.fields.get("variables").items().zip(values.fields.get("variables").items());
        let value = |(typed, valued)| HostValue {
            name: text(typed, "name"),
            type_name: text(typed, "type"),
            printed: text(valued, "value"),
            is_argument: Value::text(typed, "arg").is_some(),
        };
        Ok(pairs.map(value).collect())
    }

    pub fn host_value(
        &self,
        scope: HostScope,
        expression: &str,
        elements: u64,
    ) -> Result<HostValue> {
        let answer = self.read_host(scope, evaluate(expression), elements)?;
        Ok(HostValue {
            name: expression.to_owned(),
            type_name: self.host_type(expression).unwrap_or_default().replace("@global ", ""),
            printed: answer.fields.text("value").unwrap_or_default().to_owned(),
            is_argument: false,
        })
    }

    /// What gdb prints for it with a format letter.
    pub fn host_formatted(
        &self,
        scope: HostScope,
        expression: &str,
        letter: &str,
        elements: u64,
    ) -> Result<String> {
        let command = mi::console(&format!("output/{letter} {}", expression.replace('\n', " ")));
        Ok(self.read_host(scope, command, elements)?.printed)
    }

    /// The file and line of a location in host code.
    pub fn host_source(&self, location: &str) -> Result<Option<(PathBuf, u32)>> {
        self.console(&format!("with listsize 1 -- list {location}"))?;
        let found = self.ask("-file-list-exec-source-file")?.fields;
        Ok(found
            .text("fullname")
            .map(PathBuf::from)
            .zip(found.number("line").map(|line| line as u32)))
    }

    pub fn host_type(&self, expression: &str) -> Result<String> {
        let described = self.console(&format!("whatis {}", expression.replace('\n', " ")))?;
        Ok(described.trim().trim_start_matches("type = ").to_owned())
    }

    pub fn host_number(&self, scope: HostScope, expression: &str) -> Option<u64> {
        let command = evaluate(&format!("(unsigned long)({expression})"));
        self.ask_host(scope, command).ok()?.fields.number("value")
    }

    /// An expression that reads the same place from the GPU, if it lies in device memory.
    pub fn on_device(&self, scope: HostScope, place: String) -> Result<String> {
        let is_reserved = |at: &u64| self.reserved_ranges().iter().any(|range| range.contains(at));
        let command = evaluate(&format!("(unsigned long)&{place}"));
        let answer = self.read_host(scope, command, USUAL_ELEMENTS).ok();
        let Some(address) = answer.and_then(|a| a.fields.number("value")).filter(is_reserved)
        else {
            return Ok(place);
        };
        // Without a context, cuda-gdb would read the host's zeros after all.
        if self.ask("-cuda-info-contexts")?.fields.rows().next().is_none() {
            return Ok(place);
        }
        // The qualifier would bind to a pointer's target, and a member of the result loses it.
        let ty = self.host_type(&place)?.replace("@global ", "");
        let (element, bounds) = ty.split_at(ty.find('[').unwrap_or(ty.len()));
        match (element.contains('*'), bounds) {
            (false, "") => Ok(format!("(*(@global {element}*){address:#x})")),
            (false, _) => Ok(format!("(*(@global {element}(*){bounds}){address:#x})")),
            (true, "") => Ok(format!("(({element})*(@global unsigned long*){address:#x})")),
            (true, _) => {
                Err(Error::Type(format!("a {ty} in device memory cannot be read from here")))
            }
        }
    }

    /// Many bytes, of the host's memory or the GPU's, whichever has these addresses.
    pub fn read_from_host(&self, scope: HostScope, bytes: std::ops::Range<u64>) -> Result<Vec<u8>> {
        let (size, unreadable) = (bytes.end - bytes.start, || {
            Error::Type(format!("the memory at {:#x} cannot be read", bytes.start))
        });
        let place = format!("(*(unsigned char(*)[{size}]){:#x})", bytes.start);
        let place = self.on_device(scope, place)?;
        // gdb would give zeros for them.
        let is_reserved =
            self.reserved_ranges().iter().any(|own| own.start < bytes.end && bytes.start < own.end);
        if is_reserved && !place.contains("@global") {
            return Err(unreadable());
        }
        self.dump_value(&place, size).map_err(|error| match error {
            Error::GdbRefused(_) => unreadable(),
            other => other,
        })
    }

    /// The executable or library that holds an address, and the symbol there.
    pub fn host_symbol(&self, address: u64) -> Option<(PathBuf, String)> {
        self.host_symbol_offset(address).map(|(file, symbol, _)| (file, symbol))
    }

    /// The same, and how far the address lies in that symbol.
    pub fn host_symbol_offset(&self, address: u64) -> Option<(PathBuf, String, u64)> {
        let answer =
            self.console(&format!("with print demangle off -- info symbol {address:#x}")).ok()?;
        let (symbol, section) = answer.trim_end().split_once(" in section ")?;
        let file = match section.split_once(" of ") {
            Some((_, file)) => file.into(),
            None => std::fs::read_link(format!("/proc/{}/exe", self.pid()?)).ok()?,
        };
        let (symbol, offset) = symbol.split_once(" + ").unwrap_or((symbol, "0"));
        Some((file, symbol.to_owned(), offset.parse().ok()?))
    }
}
