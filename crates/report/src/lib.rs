//! What warpdbg tells its users: reports, errors and advice, as text, JSON or CSV.
//!
//! The serialised form of these types is the JSON interface, which the manual promises. Add fields
//! and kinds freely, but never rename or remove one.

mod advice;
mod buffers;
mod check;
pub mod csv;
mod descriptors;
mod diagnosis;
mod error;
mod launches;
mod memory;
mod no_value;
mod note;
mod origin;
mod refusal;
pub mod sarif;
mod scalar;
mod text;
mod threads;
mod value_error;
mod variable;
mod waits;

pub use advice::*;
pub use buffers::*;
pub use check::*;
pub use descriptors::*;
pub use diagnosis::*;
pub use error::*;
pub use launches::*;
pub use memory::*;
pub use no_value::*;
pub use note::*;
pub use origin::*;
pub use refusal::*;
pub use scalar::*;
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;
pub use text::{abridged, printable, sparkline};
pub use text::{line_ranges, ordinal, plural};
pub use threads::*;
pub use value_error::*;
pub use variable::*;
pub use waits::*;
use warpdbg_cuda::{Coordinates, Dim3};
pub use warpdbg_dwarf::DeadReason;
use warpdbg_source::SourceFile;

/// One result of a command, or one event of the program. In JSON, `kind` names the variant.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Report {
    Stopped(Stop),
    Exited(Exit),
    Breakpoint(BreakpointInfo),
    Breakpoints {
        breakpoints: Vec<BreakpointInfo>,
    },
    Focus(Place),
    Frame(Frame),
    Backtrace {
        frames: Vec<Frame>,
    },
    Locals(Locals),
    Print(Printed),
    Why(Why),
    Lanes(Lanes),
    Threads(Threads),
    Stats(Box<Stats>),
    Array(Table),
    Memory(Examined),
    Diff(Box<BufferDifference>),
    Map(Box<HeatMap>),
    Access(Box<WatchedAccess>),
    Launches(Launches),
    Origin(Origin),
    Check(Box<CheckReport>),
    Trace(Trace),
    Expect {
        holds: bool,
        #[serde(flatten)]
        printed: Printed,
    },
    History {
        expression: String,
        changes: Vec<Change>,
    },
    Explain(Box<Diagnosis>),
    Compare(Comparison),
    Ranges(Ranges),
    Source {
        file: String,
        current: Option<u32>,
        lines: Vec<(u32, String)>,
    },
    Disassembly(Disassembly),
    Registers {
        registers: Vec<Variable>,
    },
    Message {
        message: String,
    },
    Warning {
        message: Message,
    },
    Error {
        message: String,
    },
}

impl Report {
    /// Returns the report as one line of JSON, with no line end and no raw control character.
    pub fn json(&self) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        let escaped =
            |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
        if json.contains(char::is_control) { json.chars().map(escaped).collect() } else { json }
    }

    pub fn message(message: impl Into<String>) -> Self {
        Self::Message { message: message.into() }
    }

    pub fn warning(message: impl Into<Message>) -> Self {
        Self::Warning { message: message.into() }
    }

    pub fn error(error: &impl ToString) -> Self {
        Self::Error { message: error.to_string() }
    }
}

/// A line of a function.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Site {
    pub function: String,
    /// The file's name, without its folder.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The line of a barrier that the thread stands just after, as one that waits there does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub barrier_line: Option<u32>,
    #[serde(skip)]
    pub source: Option<Arc<SourceFile>>,
}

impl Site {
    pub fn is_python(&self) -> bool {
        self.file.as_ref().is_some_and(|name| name.ends_with(".py"))
    }

    /// Returns a site in host code, whose debug information gives no size for a file.
    pub fn on_host(function: &str, source: Option<(PathBuf, u32)>) -> Self {
        let (path, line) = source.unzip();
        let source = path.map(|path| Arc::new(SourceFile { path, size: None }));
        let file = source.as_ref().map(|file| file.name());
        Self { function: function.to_owned(), file, line, barrier_line: None, source }
    }
}

/// A thread, and where it stands.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Place {
    #[serde(flatten)]
    pub gpu: Option<GpuThread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_thread: Option<u32>,
    #[serde(flatten)]
    pub site: Site,
    /// The text of that line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// A thread's coordinates, and its place on the GPU.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct GpuThread {
    #[serde(flatten)]
    pub coordinates: Coordinates,
    /// The warp, counted within its block.
    pub warp: u32,
    pub lane: u32,
    pub kernel: String,
    pub grid_dim: Dim3,
    pub block_dim: Dim3,
}

/// A stop of the program.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Stop {
    pub reason: StopReason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breakpoint: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(flatten)]
    pub place: Place,
}

/// Why the program has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    Breakpoint,
    Step,
    /// The thread that was being stepped has ended, and another is in focus.
    ThreadExited,
    Interrupt,
    Timeout,
    Fault,
    ApiError,
    /// A program on the CPU needs something that only a GPU has.
    Unsupported,
    Signal,
    Attached,
    Dump,
    /// An earlier stop, or a step of a recording.
    Replay,
}

/// How the program has ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Exit {
    pub status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
}

/// A breakpoint, as `info breakpoints` lists it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct BreakpointInfo {
    pub number: u32,
    /// The command that would set it again.
    pub command: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Whether the breakpoint waits for its code to be loaded.
    pub pending: bool,
    pub enabled: bool,
    pub hits: u64,
}

/// One frame of a backtrace.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Frame {
    pub level: usize,
    #[serde(flatten)]
    pub site: Site,
    pub pc: Scalar,
    pub inlined: bool,
    #[serde(skip)]
    pub selected: bool,
}

/// The variables of a frame.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Locals {
    #[serde(flatten)]
    pub place: Place,
    pub variables: Vec<Variable>,
    /// Why there are no variables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// A value, and where it was read.
#[derive(Debug, Clone, Serialize)]
pub struct Printed {
    #[serde(flatten)]
    pub coordinates: Option<Coordinates>,
    #[serde(flatten)]
    pub site: Site,
    pub variable: Variable,
}

/// The answer of `why`.
#[derive(Debug, Clone, Serialize)]
pub struct Why {
    pub variable: Variable,
    pub explanation: String,
    pub assigned_on: Vec<u32>,
    pub readable_on: Vec<u32>,
}

/// One hit of a trace, with the values that it prints.
#[derive(Debug, Clone, Serialize)]
pub struct Trace {
    pub breakpoint: u32,
    pub hit: u64,
    #[serde(flatten)]
    pub coordinates: Option<Coordinates>,
    #[serde(flatten)]
    pub site: Site,
    pub variables: Vec<Variable>,
}

/// A value at one of the earlier stops.
#[derive(Debug, Clone, Serialize)]
pub struct Change {
    /// The stop, counted from 1.
    pub stop: usize,
    pub line: Option<u32>,
    #[serde(flatten)]
    pub reading: Reading,
}

/// An array laid out in rows.
#[derive(Debug, Clone, Serialize)]
pub struct Table {
    pub expression: String,
    pub length: u64,
    pub rows: Vec<Vec<Reading>>,
    /// The index of the first cell in the array that was sliced, where that is known.
    #[serde(skip)]
    pub first_index: Option<i128>,
}

impl Table {
    /// Returns what stands before the cell at this position: its index in the array that was
    /// sliced, or `+8` where only its distance from the first cell is known.
    pub fn label(&self, position: usize) -> String {
        match self.first_index {
            Some(first) => format!("[{}]", first + position as i128),
            None => format!("+{position}"),
        }
    }

    /// Returns the cells, each named by its position, counted through all rows.
    pub fn cells(&self) -> impl Iterator<Item = (String, &Reading)> {
        let cells = self.rows.iter().flatten().enumerate();
        cells.map(|(index, cell)| (format!("{}[{index}]", self.expression), cell))
    }
}

/// Where each variable of a function lives, line by line.
#[derive(Debug, Clone, Serialize)]
pub struct Ranges {
    pub function: String,
    pub architecture: String,
    pub file: Option<String>,
    pub variables: Vec<VariableRanges>,
    /// The lines that have code, each with its text if the source was found.
    #[serde(skip)]
    pub lines: Vec<(u32, String)>,
}

/// Where one variable lives.
#[derive(Debug, Clone, Serialize)]
pub struct VariableRanges {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The variable's state at the start of each line in its scope.
    pub lines: Vec<LineState>,
}

/// A variable's state at the start of one line.
#[derive(Debug, Clone, Serialize)]
pub struct LineState {
    pub line: u32,
    #[serde(flatten)]
    pub reading: Reading,
}

/// Machine code around a place.
#[derive(Debug, Clone, Serialize)]
pub struct Disassembly {
    pub function: String,
    pub instructions: Vec<Instruction>,
}

/// One machine instruction.
#[derive(Debug, Clone, Serialize)]
pub struct Instruction {
    pub address: Scalar,
    pub offset: u32,
    pub text: String,
    pub line: Option<u32>,
    pub current: bool,
    /// Registers and spill slots in the text, each with the variable that it holds.
    pub variables: Vec<(String, String)>,
}

/// Returns whether `site` is in the user's own code, and not in a header of the toolkit or system.
pub fn is_users(site: &Site) -> bool {
    site.source.as_deref().is_some_and(is_users_file)
}

pub fn is_users_file(file: &SourceFile) -> bool {
    !file.is_system_header()
}
