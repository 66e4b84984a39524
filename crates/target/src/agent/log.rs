//! One process's log, with names for what it holds.

use super::stacks::{Symbols, site};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_agent::log::{Allocation, Frame, Journal, Launch};
use warpdbg_agent::protocol::LOG_EXTENSION;
use warpdbg_cuda::{Dim3, LaunchDescription};
use warpdbg_report::{Error, LaunchInfo, Result, Site, is_users};
use warpdbg_source::names;
use warpdbg_system::files;

/// Parts of the paths of libraries that always cut their arrays from larger allocations.
const POOLING_LIBRARIES: [&str; 5] =
    ["/cupy/", "xla_cuda", "/jaxlib/", "/libtensorflow", "/librmm"];

/// One process's launches, allocations and failed calls, with names for the frames of their stacks.
pub struct Log {
    pub journal: Journal,
    symbols: Rc<Symbols>,
}

/// Returns whether the library at a path cuts its arrays from larger allocations. PyTorch's does
/// unless it `has_no_caching`.
pub fn is_pooling_library(path: &str, has_no_caching: bool) -> bool {
    (path.contains("/libc10_cuda") && !has_no_caching)
        || POOLING_LIBRARIES.iter().any(|name| path.contains(name))
}

/// Returns whether a framework cuts its arrays from what is allocated with this stack.
pub fn is_pooled(frames: &[Frame], has_no_caching: bool) -> bool {
    frames.iter().any(|frame| is_pooling_library(&frame.object, has_no_caching))
}

/// Reads what the agent's Python code has said of a launch.
pub fn read_description(json: &str) -> Option<Arc<LaunchDescription>> {
    let read = serde_json::from_str(json);
    read.inspect_err(|error| tracing::debug!(%error, "a launch's description is left out")).ok()
}

fn is_python_library(site: &Site) -> bool {
    let parts = ["/site-packages/", "/dist-packages/", "/lib/python3", "<frozen "];
    site.source.iter().any(|file| parts.iter().any(|p| file.path.to_string_lossy().contains(p)))
}

/// Keeps the logs that have been parsed, and the symbols of the files that their stacks lie in.
#[derive(Default)]
pub(crate) struct LogCache {
    parsed: RefCell<HashMap<PathBuf, ParsedLog>>,
    symbols: Rc<Symbols>,
}

/// A log with the bytes that it was parsed from.
type ParsedLog = (Vec<u8>, Rc<Log>);

impl LogCache {
    /// Returns the log in a file, or `None` if there is no such file. The agent writes through a
    /// mapping, so only the bytes themselves tell whether it must be parsed again.
    pub fn read(&self, path: &Path) -> Result<Option<Rc<Log>>> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::file("read", path))?,
        };
        let mut parsed = self.parsed.borrow_mut();
        if let Some((_, log)) = parsed.get(path).filter(|(known, _)| *known == bytes) {
            return Ok(Some(log.clone()));
        }
        let journal = Journal::read(&bytes).map_err(io::Error::other);
        let journal = journal.map_err(Error::file("read", path))?;
        let log = Rc::new(Log { journal, symbols: self.symbols.clone() });
        parsed.insert(path.to_owned(), (bytes, log.clone()));
        Ok(Some(log))
    }
}

impl Log {
    pub(crate) fn new(journal: Journal, symbols: Rc<Symbols>) -> Self {
        Self { journal, symbols }
    }

    /// Returns a log that only names the frames of these stacks.
    pub fn of_stacks(stacks: HashMap<u64, Vec<Frame>>) -> Self {
        let mut journal = Journal::default();
        journal.stacks = stacks;
        Self { journal, symbols: Rc::default() }
    }

    /// Reads the log that is kept beside a dump, if there is one.
    pub fn of_dump(dump: &Path) -> Result<Option<Rc<Self>>> {
        LogCache::default().read(&Self::path_beside(dump))
    }

    /// Returns where the log of a dump's process is kept.
    pub fn path_beside(dump: &Path) -> PathBuf {
        let is_packed = dump.extension().is_some_and(|end| end == "gz" || end == "zst");
        let plain = if is_packed { dump.with_extension("") } else { dump.to_owned() };
        plain.with_extension(LOG_EXTENSION)
    }

    /// Writes the log with its frames named, so that it needs none of the program's files again.
    pub fn store(&self, path: &Path) -> Result<()> {
        let mut journal = self.journal.clone();
        for frames in journal.stacks.values_mut() {
            *frames = frames.iter().flat_map(|frame| self.symbols.named(frame)).collect();
        }
        files::replace(path, |file| io::Write::write_all(file, &journal.write()))
    }

    /// Returns the executables and libraries on a stack.
    pub fn objects(&self, stack: u64) -> Vec<PathBuf> {
        let frames = self.journal.stacks.get(&stack).into_iter().flatten();
        let mut all: Vec<_> =
            frames.filter(|f| !f.object.is_empty()).map(|f| PathBuf::from(&f.object)).collect();
        all.dedup();
        all
    }

    /// Returns whether a framework cuts its arrays from an allocation.
    pub fn is_pooled(&self, allocation: &Allocation) -> bool {
        let frames = self.journal.stacks.get(&allocation.stack);
        frames.is_some_and(|frames| is_pooled(frames, self.journal.process.has_no_caching))
    }

    /// Returns whether the buffer that holds `first` reaches up to `last`, if that is known.
    pub fn is_one_buffer(&self, first: u64, last: u64) -> Option<bool> {
        let allocation =
            self.journal.live.values().find(|allocation| allocation.contains(first))?;
        Some(allocation.contains(last))
            .filter(|&is_inside| !is_inside || !self.is_pooled(allocation))
    }

    /// Returns the native frames of a stack, innermost first. Naming them reads the files they lie
    /// in.
    pub fn native_frames(&self, stack: u64) -> impl Iterator<Item = Site> {
        let frames = self.journal.stacks.get(&stack).into_iter().flatten();
        let native = frames.filter(|frame| !frame.object.is_empty());
        native.flat_map(|frame| self.symbols.named(frame)).map(|frame| site(&frame))
    }

    fn python_frames(&self, stack: u64) -> Vec<Site> {
        let frames = self.journal.stacks.get(&stack).into_iter().flatten();
        // Python puts frames of its own, with no line, between its calls from C.
        frames.filter(|frame| frame.object.is_empty() && frame.line > 0).map(site).collect()
    }

    /// Returns the user's own line on a stack, and its callers. `kernel` names the stubs to leave
    /// out.
    pub fn callers(&self, stack: u64, kernel: Option<&str>) -> Vec<Site> {
        let mut python = self.python_frames(stack);
        if python.iter().any(|site| !is_python_library(site)) {
            python.retain(|site| !is_python_library(site));
        }
        if !python.is_empty() {
            return python;
        }
        let mut native: Vec<_> = self.native_frames(stack).collect();
        let stub = kernel.map(names::short_name);
        let is_glue = |site: &Site| {
            let name = names::last_word(&site.function);
            is_cuda_call(name)
                || name.contains("__device_stub_")
                || stub.as_ref().is_some_and(|stub| names::last_word(stub) == name)
        };
        // A host function can share its kernel's name, but it does not follow the stub at once.
        let glue = native.iter().position(is_glue).map_or(0, |first| {
            let run = &native[first..];
            let is_own = |site: &Site| {
                is_glue(site) && is_users(site) && !is_cuda_call(names::last_word(&site.function))
            };
            let count = run.iter().take_while(|site| is_glue(site)).count();
            first + run[..count].iter().position(is_own).map_or(count, |position| position + 1)
        });
        native.drain(..glue);
        native.drain(..native.iter().position(is_users).unwrap_or(0));
        native.truncate(
            native.iter().position(|s| s.function == "main").map_or(usize::MAX, |at| at + 1),
        );
        native
    }

    pub fn caller(&self, stack: u64) -> Site {
        self.callers(stack, None).into_iter().next().unwrap_or_default()
    }

    /// Returns the launches that the program has not waited for, oldest first.
    pub fn unfinished(&self) -> impl DoubleEndedIterator<Item = &Launch> {
        self.journal.launches.iter().filter(|launch| !self.journal.has_finished(launch))
    }

    /// Returns whether any kernel is not known to have finished.
    pub fn may_be_busy(&self) -> bool {
        self.unfinished().next().is_some() || self.journal.unfinished_hidden_launches().is_some()
    }

    /// Returns what a Python framework has said of a launch.
    pub fn description(&self, launch: &Launch) -> Option<Arc<LaunchDescription>> {
        let found = self.journal.descriptions.iter().rfind(|it| it.clock == launch.clock)?;
        read_description(&found.json)
    }

    pub fn symbol(&self, launch: &Launch) -> &str {
        self.journal.kernels.get(&launch.kernel).map_or("", |kernel| &kernel.symbol)
    }

    pub fn describe(&self, launch: &Launch) -> LaunchInfo {
        let symbol = self.symbol(launch);
        LaunchInfo {
            kernel: names::short_name(symbol),
            number: launch.number,
            grid_dim: Dim3(launch.grid),
            block_dim: Dim3(launch.block),
            shared_bytes: launch.shared_bytes,
            stream: launch.stream,
            from_graph: launch.is_from_graph,
            frames: self.callers(launch.stack, Some(symbol)),
        }
    }

    /// Returns the process's name for messages, as in `process 7 (./worker 3)`.
    pub fn process(&self) -> String {
        format!("process {} ({})", self.journal.process.pid, self.journal.process.command)
    }
}

/// Returns whether a name is that of a function of the CUDA runtime's API.
pub fn is_cuda_call(name: &str) -> bool {
    let rest = name.trim_start_matches('_').strip_prefix("cuda");
    rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
}
