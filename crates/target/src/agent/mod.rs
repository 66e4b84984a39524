//! Our side of the agent: the folder that it shares with us, and the logs in that.

mod dumps;
mod log;
mod sources;
mod stacks;
mod twins;

use crate::{Launch, Options};
pub use dumps::*;
pub(crate) use log::LogCache;
pub use log::{Log, is_cuda_call, is_pooled, is_pooling_library, read_description};
pub use sources::LoggedSources;
pub(crate) use stacks::Symbols;
use std::cell::Cell;
use std::fs;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
pub use twins::compile_twin;
use warpdbg_agent::protocol::*;
use warpdbg_report::{Error, Result};
use warpdbg_system::files;

/// A variable that keeps the agent out, if it is not empty in our environment or a launch's.
const NO_AGENT_VARIABLE: &str = "WARPDBG_NO_AGENT";
/// A variable that keeps guards out, if it is not empty in our environment or a launch's.
const NO_GUARDS_VARIABLE: &str = "WARPDBG_NO_GUARDS";

const LIBRARY_FILE: &str = "agent.so";
const PYTHON_FOLDER: &str = "python";

/// The agent of one run, and the private folder through which we talk to it.
pub struct Agent {
    folder: tempfile::TempDir,
    pub(crate) installs_guards: bool,
    /// The process that was started, once it has run.
    pub(crate) first_pid: Cell<Option<u32>>,
    logs: LogCache,
}

/// Makes a launch preload a library, with a variable that tells the library where to find us. The
/// user's own libraries stay first.
pub(crate) fn preload(launch: &mut Launch, library: &Path, (variable, path): (&str, PathBuf)) {
    let appended = |name: &str, addition: String| {
        Vec::from_iter(launch.variable(name).into_iter().chain([addition])).join(":")
    };
    let variables = [
        ("LD_PRELOAD", appended("LD_PRELOAD", library.display().to_string())),
        // AddressSanitizer would refuse to start behind a preloaded library.
        ("ASAN_OPTIONS", appended("ASAN_OPTIONS", "verify_asan_link_order=0".to_owned())),
        (variable, path.display().to_string()),
    ];
    launch.environment.extend(variables.map(|(name, value)| (name.to_owned(), Some(value))));
}

impl Agent {
    /// Prepares an agent. Returns `None` if the user wants none, or if it cannot be loaded; then
    /// `warn` is told why.
    pub fn install(
        launch: &Launch,
        options: &Options,
        warn: impl FnOnce(String),
    ) -> Result<Option<Self>> {
        if options.no_agent || launch.variable(NO_AGENT_VARIABLE).is_some() {
            return Ok(None);
        }
        let installs_guards = !options.no_guards && launch.variable(NO_GUARDS_VARIABLE).is_none();
        let (first_pid, logs) = Default::default();
        let agent = Self { folder: files::private_folder()?, installs_guards, first_pid, logs };
        let flags = nix::sys::statvfs::statvfs(agent.folder()).map(|found| found.flags());
        let is_unusable = flags.is_ok_and(|f| f.contains(nix::sys::statvfs::FsFlags::ST_NOEXEC))
            || agent.folder().to_str().is_none_or(|path| path.contains([' ', ':', '\n']));
        if is_unusable {
            warn(format!(
                "the agent is left out: {} is mounted noexec, or LD_PRELOAD cannot hold its name; set TMPDIR to another folder",
                std::env::temp_dir().display()
            ));
            return Ok(None);
        }
        agent.write(LIBRARY_FILE, warpdbg_agent::LIBRARY)?;
        let package = agent.folder().join(PYTHON_FOLDER).join("_warpdbg");
        fs::create_dir_all(&package).map_err(Error::file("create", package))?;
        for (path, text) in warpdbg_agent::PYTHON_FILES {
            agent.write(&format!("{PYTHON_FOLDER}/{path}"), text.as_bytes())?;
        }
        agent.write(STOPS_FILE, &[0; MAX_STOPS * 8])?;
        fs::create_dir(agent.pipes()).map_err(Error::file("create", agent.pipes()))?;
        Ok(Some(agent))
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.folder().join(name);
        fs::write(&path, bytes).map_err(Error::file("write", path))
    }

    /// Returns the id of the process that was started, once it has run.
    pub fn first_pid(&self) -> Option<u32> {
        self.first_pid.get()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Returns where processes without a debugger listen for the request to write a dump.
    pub fn pipes(&self) -> PathBuf {
        self.folder().join("pipes")
    }

    /// Changes a launch's environment so that it loads the agent.
    pub fn add_to(&self, launch: &mut Launch) {
        preload(launch, &self.folder().join(LIBRARY_FILE), (FOLDER_VARIABLE, self.folder().into()));
        let python = self.folder().join(PYTHON_FOLDER).display().to_string();
        let search_path = [python].into_iter().chain(launch.variable("PYTHONPATH"));
        let twins = twins::folder().map(|folder| folder.display().to_string());
        launch.environment.extend([
            ("PYTHONPATH".to_owned(), Some(Vec::from_iter(search_path).join(":"))),
            (TWIN_FOLDER_VARIABLE.to_owned(), twins),
        ]);
    }

    pub(crate) fn file_of(&self, pid: u32, extension: &str) -> PathBuf {
        self.folder().join(format!("{pid}.{extension}"))
    }

    /// Returns a process's log, or `None` if it has not used CUDA.
    pub fn log(&self, pid: u32) -> Result<Option<Rc<Log>>> {
        self.logs.read(&self.file_of(pid, LOG_EXTENSION))
    }

    /// Returns the processes that have used CUDA.
    pub fn processes(&self) -> Vec<u32> {
        self.numbered(|name| name.strip_suffix(LOG_EXTENSION)?.strip_suffix('.'))
    }

    /// Returns the file in which each process has reported on PyTorch's operators.
    pub fn operator_reports(&self) -> Vec<PathBuf> {
        let pids = self.numbered(|name| name.strip_suffix(OPERATORS_EXTENSION)?.strip_suffix('.'));
        pids.into_iter().map(|pid| self.file_of(pid, OPERATORS_EXTENSION)).collect()
    }

    fn numbered(&self, number: impl Fn(&str) -> Option<&str>) -> Vec<u32> {
        let entries = self.folder().read_dir().into_iter().flatten().flatten();
        let mut all: Vec<_> =
            entries.filter_map(|entry| number(entry.file_name().to_str()?)?.parse().ok()).collect();
        all.sort();
        all
    }

    /// Returns whether the process has given NVRTC new text since this was last asked.
    pub fn has_new_sources(&self, pid: u32) -> bool {
        fs::remove_file(self.file_of(pid, SOURCES_EXTENSION)).is_ok()
    }

    /// Makes the program stop before each launch with one of these numbers.
    pub(crate) fn stop_before(&self, numbers: &[u64]) -> Result<()> {
        if numbers.len() > MAX_STOPS {
            let most = MAX_STOPS / 2 - 3;
            return Err(Error::syntax(format!("at most {most} launches can be waited for")));
        }
        let mut bytes: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        bytes.resize(MAX_STOPS * 8, 0);
        // The program has it mapped, so it must not be cut short.
        let path = self.folder().join(STOPS_FILE);
        let written =
            File::options().write(true).open(&path).and_then(|f| f.write_all_at(&bytes, 0));
        written.map_err(Error::file("write", path))
    }

    /// Makes the next child to use CUDA wait for a debugger, unless the program itself comes first.
    /// None waits while the child `after` lives, since that may need it.
    pub(crate) fn invite(&self, after: Option<u32>) -> Result<()> {
        let text = format!("{} {}", std::process::id(), after.unwrap_or(0));
        self.write(INVITATION_FILE, text.as_bytes())
    }

    pub(crate) fn waiting_child(&self) -> Option<u32> {
        self.numbered(|name| name.strip_prefix(INVITATION_FILE)?.strip_prefix('.')).pop()
    }

    pub(crate) fn let_child_go_on(&self, pid: u32) {
        fs::remove_file(self.folder().join(format!("{INVITATION_FILE}.{pid}"))).ok();
    }
}
