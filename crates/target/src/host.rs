//! The host's threads, frames and values. Unlike the GPU's, these come from gdb's evaluator.

use std::ops::Range;
use std::path::PathBuf;
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_report::Result;

/// How many elements of a value gdb prints, unless more are asked for.
pub const USUAL_ELEMENTS: u64 = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostScope {
    pub thread: u32,
    pub frame: usize,
}

#[derive(Debug, Clone)]
pub struct HostFrame {
    pub pc: Pc,
    pub function: String,
    pub source: Option<(PathBuf, u32)>,
}

/// A value as gdb prints it.
#[derive(Debug, Clone)]
pub struct HostValue {
    pub name: String,
    pub type_name: String,
    pub printed: String,
    pub is_argument: bool,
}

/// What an expression does with a place in memory, which tells how much of it is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlaceUse<'a> {
    /// The place is the expression's result.
    Result,
    /// A number or a pointer is read. An array or a struct only lends its address.
    Operand,
    /// The place is the first element of a slice, whose length is this expression.
    Slice(&'a str),
}

/// Host code under gdb. Expressions are in gdb's own syntax.
pub trait Host {
    /// Returns the number and the name of each thread.
    fn threads(&self) -> Result<Vec<(u32, String)>>;

    /// Returns a thread's stack, innermost frame first.
    fn frames(&self, thread: u32) -> Result<Vec<HostFrame>>;

    /// Makes a host frame the one that steps and commands apply to.
    fn select_frame(&self, scope: HostScope) -> Result<()>;

    fn variables(&self, scope: HostScope) -> Result<Vec<HostValue>>;

    /// Evaluates an expression, with at most so many elements of each array. It fails where it would
    /// take device memory for zeros.
    fn value(&self, scope: HostScope, expression: &str, elements: u64) -> Result<HostValue>;

    /// Returns what gdb prints for an expression with a format letter.
    fn formatted(
        &self,
        scope: HostScope,
        expression: &str,
        letter: &str,
        elements: u64,
    ) -> Result<String>;

    fn number(&self, scope: HostScope, expression: &str) -> Option<u64>;

    fn type_of(&self, expression: &str) -> Result<String>;

    /// Returns an expression that reads the same place from the GPU, if it lies in device memory.
    fn on_device(&self, scope: HostScope, place: String, used: PlaceUse<'_>) -> Result<String>;

    /// Reads many bytes of the host's memory or the GPU's, whichever has these addresses.
    fn read_anywhere(&self, scope: HostScope, bytes: Range<u64>) -> Result<Vec<u8>>;

    /// Reads the host's own memory, in the frame that was selected last.
    fn read_bytes(&self, address: u64, size: usize) -> Option<Vec<u8>>;

    /// Returns the file and line of a location in host code.
    fn source_of(&self, location: &str) -> Result<Option<(PathBuf, u32)>>;

    /// Returns the executable or library that holds an address, the symbol there, and the offset
    /// in that symbol.
    fn symbol_at(&self, address: u64) -> Option<(PathBuf, String, u64)>;

    /// Returns the program's executable and its libraries.
    fn code_files(&self) -> Vec<PathBuf>;

    /// Returns whether an address lies in the host's heap, stack or files, which the GPU lacks.
    fn is_host_only(&self, address: u64) -> bool;

    /// Returns the name of the host's mapping at an address: a path, a name such as `[stack]`, or none.
    fn mapping_at(&self, address: u64) -> Option<String>;

    /// Returns whether the program handles or ignores a signal.
    fn provides_for(&self, signal: &str) -> bool;

    /// Runs a line of gdb's own language that changes nothing, and returns what it printed.
    fn console(&self, line: &str) -> Result<String>;

    /// Runs any line of the user's, with a GPU thread in focus if one is given. All that has been
    /// read is forgotten, since the line may have changed it.
    fn run_user_command(&self, line: &str, thread: Option<ThreadId>) -> Result<String>;
}
