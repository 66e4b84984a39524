//! Asks of a file all that a user could, since most of it is only decoded on first use.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use warpdbg_cuda::INSTRUCTION_BYTES;
use warpdbg_debugger::command::Command;
use warpdbg_debugger::report::Report;
use warpdbg_debugger::target::Sources;
use warpdbg_debugger::target::{Event, Interrupt};
use warpdbg_debugger::{Debuggee, Options, Result, Session};
use warpdbg_dwarf::{Function, Module, Step, UnassignedArguments, VariableLocation};
use warpdbg_source::types::Kind;

/// How many instructions of each function are looked at.
const PROBES: u32 = 6;

pub const LOOKING: &[&str] = &[
    "backtrace",
    "locals",
    "explain",
    "threads",
    "registers",
    "list",
    "lanes threadIdx.x",
    "ranges",
    "up",
    "locals",
];
pub const REPLAYING: &[&str] =
    &["next", "step", "locals", "finish", "reverse-next", "continue", "backtrace", "back"];

fn source_folders() -> Vec<PathBuf> {
    ["kernels/samples", "tests/kernels"].map(|folder| crate::root().join(folder)).into()
}

/// Decodes every function, and gives the number of verdicts. `phase` picks the instructions.
pub fn cubin(bytes: &[u8], phase: u32) -> warpdbg_dwarf::Result<usize> {
    let module = Module::parse(bytes, Sources::new(source_folders()).reader())?;
    module.source_files();
    for global in module.globals() {
        VariableLocation::of_static(global);
    }
    let functions = module.symbols().filter_map(|(_, start)| module.function_at(start));
    Ok(functions.map(|found| function(&found, phase)).sum())
}

fn function(function: &Function, phase: u32) -> usize {
    let count = function.code.size() / INSTRUCTION_BYTES;
    let stride = count.div_ceil(PROBES).max(1);
    let mut verdicts = 0;
    for index in (phase % stride..count).step_by(stride as usize) {
        let offset = index * INSTRUCTION_BYTES;
        let frames = function.frames(offset);
        assert!(!frames.is_empty());
        function.unwind_row(offset);
        function.stack_assignment(offset, &(-64..-32), UnassignedArguments::NONE);
        function.passed_at(offset, UnassignedArguments::NONE);
        function.code.pending_barrier(offset);
        function.is_relocated(offset);
        function.code.at(offset).unwrap().access();
        let plan = function.plan_step(Step::Over, &frames, offset);
        assert!(plan.stops.iter().all(|&stop| function.code.at(stop).is_some()));
        for variable in frames.iter().flat_map(|frame| &frame.variables) {
            if let VariableLocation::Held { pieces } = &function.locate(variable, offset).location {
                assert!(pieces.iter().all(|piece| (1..=4).contains(&piece.size)));
            }
            verdicts += 1;
        }
    }
    for variable in function.variables() {
        function.assignment_lines(variable);
        if let Kind::Pointer(pointer) = &variable.ty.kind {
            pointer.target();
        }
    }
    verdicts
}

/// A session on bytes, which keeps its reports.
pub struct Probe {
    session: Session,
    reports: Arc<Mutex<Vec<Report>>>,
    _file: tempfile::NamedTempFile,
}

impl Probe {
    /// Opens a session on these bytes. `target` is `Debuggee::Dump` or `Debuggee::Recording`.
    pub fn open(target: fn(PathBuf) -> Debuggee, bytes: &[u8]) -> Result<Self> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let reports = Arc::new(Mutex::new(Vec::new()));
        let kept = reports.clone();
        let listener = Arc::new(move |event| {
            if let Event::Report(report) = event {
                report.text();
                assert!(!report.json().contains('\n'), "a report is one line of JSON");
                kept.lock().unwrap().push(*report);
            }
        });
        let target = target(file.path().to_owned());
        let options = Options { source_folders: source_folders(), ..Options::default() };
        let session = Session::open(target, options, listener, Interrupt::default())?;
        Ok(Self { session, reports, _file: file })
    }

    /// The reports since the last call.
    pub fn reports(&self) -> Vec<Report> {
        std::mem::take(&mut self.reports.lock().unwrap())
    }

    pub fn run(&mut self, line: &str) -> Result<()> {
        self.session.execute(&Command::parse(line)?)
    }

    /// Runs commands, and returns how many succeeded. The rest must blame the input, and not the
    /// debugger.
    pub fn run_all(&mut self, lines: &[impl AsRef<str>]) -> usize {
        let results = lines.iter().map(|line| self.run(line.as_ref()));
        let blames_input = |result: &Result<()>| {
            assert!(!result.as_ref().is_err_and(|error| error.is_debugger_failure()), "{result:?}");
        };
        results.inspect(blames_input).filter(Result::is_ok).count()
    }

    /// Runs the commands that look, and then some on a variable. `pick` says which.
    pub fn look(&mut self, pick: usize) -> usize {
        let succeeded = self.run_all(LOOKING);
        let names = self.session.names();
        if let Some(name) = names.get(pick % names.len().max(1)) {
            let commands = ["why ", "print *", "print/x ", "array ", "lanes ", "print 1 + "];
            self.run_all(&commands.map(|command| format!("{command}{name}")));
        }
        succeeded
    }
}
