//! cuda-gdb, with a program or a dump. It moves the GPU and reads raw state.

mod arrivals;
mod breakpoints;
mod cache;
mod cubins;
mod detours;
mod execution;
mod focus;
mod guards;
mod host;
mod mappings;
mod memory;
mod overlay;
mod process;
mod program;
mod python;
mod state;
mod stepping;
mod target;
mod terminal;
mod trace_buffer;

use crate::Process;
use crate::Program;
use crate::debuggee::change_variable;
use crate::dump::Dump;
use crate::mi::{Answer, Connection};
use crate::{Agent, Binding, BreakpointId, Context, Launch, mi};
pub(crate) use execution::Meanwhile;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
pub use terminal::{ProgramInput, Terminal};
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_report::{Error, Result};
use warpdbg_runtime::Server;
use warpdbg_system::{files, tools};

/// What a cuda-gdb is started on.
pub(crate) enum Subject<'a> {
    Program(&'a Launch),
    /// The host code of a program whose CUDA calls this server takes. Plain gdb will do for that.
    Host(&'a Launch, Rc<RefCell<Server>>),
    Process(u32),
    /// A child of a program that we started, so it is ours to kill.
    Child(u32),
    Dump(&'a Path),
}

/// One cuda-gdb, with its program or its dump.
pub(crate) struct Gdb {
    connection: RefCell<Connection>,
    context: Rc<Context>,
    terminal: Option<Terminal>,
    cubins: RefCell<cubins::Cubins>,
    cache: RefCell<cache::Cache>,
    launches: RefCell<cache::Launches>,
    register_numbers: RefCell<HashMap<String, usize>>,
    /// The GPU thread that cuda-gdb has in focus, if we know.
    selected: Cell<Option<ThreadId>>,
    /// The host thread that the last stop was reported in.
    host_thread: Cell<u32>,
    bindings: RefCell<HashMap<BreakpointId, Binding>>,
    companions: RefCell<Vec<breakpoints::Companion>>,
    visits: arrivals::Visits,
    guards: guards::GuardState,
    /// The functions that cuda-gdb has disassembled, by their address.
    disassembled: RefCell<HashSet<Pc>>,
    /// For each host thread, what the levels of its stack were to gdb when it was last listed.
    native_levels: RefCell<std::collections::HashMap<u32, Vec<python::NativeLevel>>>,
    /// The program's process, while there is one.
    pid: Cell<Option<u32>>,
    /// The program's process, also after it has ended.
    last_pid: Cell<Option<u32>>,
    agent: Option<Rc<Agent>>,
    /// The runtime of a program on the CPU, which has its device memory.
    server: Option<Rc<RefCell<Server>>>,
    /// A child that accepts the agent's invitation ends the wait for a stop.
    follows_children: Cell<bool>,
    /// Our breakpoint at the entry of `__assert_fail`.
    assert_entry: Cell<Option<BreakpointId>>,
    /// Our breakpoint in the agent, which has waited for the GPU by then.
    before_launch: Cell<Option<BreakpointId>>,
    /// Our own reading of the dump, if cuda-gdb has one open.
    dump: Option<Dump>,
    attached: bool,
    is_child: bool,
    temporary_folder: PathBuf,
}

/// What each cuda-gdb is told first. Errors are ignored, since not every version has every setting.
const SETTINGS: [&str; 18] = [
    "set mi-async on",
    "set confirm off",
    "set width 0",
    "set height 0",
    "set debuginfod enabled off",
    "set auto-load off",
    "set print frame-arguments none",
    "set print thread-events off",
    "set print repeats unlimited",
    "set print symbol off",
    "set max-value-size 268435456",
    "set mem inaccessible-by-default off",
    "unset environment LINES",
    "unset environment COLUMNS",
    "set cuda ptx_cache off",
    // Otherwise a step single-steps the other lanes for as long as ours waits for them.
    "set cuda step_divergent_lanes off",
    "set cuda api_failures hide",
    "maint set cuda preserve_tmp_data on",
];

/// Returns whether a variable would change cuda-gdb itself, so that only the program may get it.
fn is_for_program_only(name: &str) -> bool {
    ["SHELL", "ASAN_OPTIONS"].contains(&name)
        || name.starts_with("LD_")
        || name.starts_with("PYTHON")
}

impl Gdb {
    pub fn start(
        subject: &Subject<'_>,
        agent: Option<Rc<Agent>>,
        context: &Rc<Context>,
    ) -> Result<Self> {
        let server =
            if let Subject::Host(_, server) = subject { Some(server.clone()) } else { None };
        let find = if server.is_some() { tools::host_debugger } else { tools::cuda_gdb };
        let cuda_gdb = find(context.options.cuda_gdb.as_deref())?;
        let mut command = Command::new(&cuda_gdb);
        command.args(["--nx", "--quiet", "--interpreter=mi3"]);
        command.args(SETTINGS.iter().flat_map(|setting| ["-iex", setting]));
        // cuda-gdb runs nvdisasm and cuobjdump, which are installed beside it.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).chain(cuda_gdb.parent().map(Path::to_owned));
        command.env("PATH", std::env::join_paths(folders).unwrap_or(path));
        let (mut setup, mut terminal, mut temporary) = (Vec::new(), None, std::env::temp_dir());
        match subject {
            Subject::Program(launch) | Subject::Host(launch, _) => {
                let tty = match &launch.terminal {
                    Some(tty) => tty.clone(),
                    None => terminal.insert(Terminal::open(context)?).path.clone(),
                };
                setup.push(format!("-inferior-tty-set {}", mi::quote(&tty.to_string_lossy())));
                setup.extend(prepare_launch(&mut command, launch));
            }
            // `-target-attach` crashes cuda-gdb 13.0. The driver in the process finds its debugger
            // through files in the process's own temporary folder.
            Subject::Process(pid) | Subject::Child(pid) => {
                temporary = temporary_folder_of(*pid)?;
                command.env("TMPDIR", &temporary).arg("-p").arg(pid.to_string());
            }
            Subject::Dump(path) => {
                setup.push(mi::console(&format!("target cudacore {}", path.display())))
            }
        }
        let connection =
            Connection::spawn(command, context.interrupt.clone(), context.options.deadline)?;
        let gdb = Self {
            temporary_folder: temporary,
            connection: RefCell::new(connection),
            context: context.clone(),
            terminal,
            cubins: RefCell::default(),
            cache: RefCell::default(),
            launches: RefCell::default(),
            register_numbers: RefCell::default(),
            selected: Cell::new(None),
            host_thread: Cell::new(1),
            bindings: RefCell::default(),
            companions: RefCell::default(),
            visits: arrivals::Visits::default(),
            guards: guards::GuardState::default(),
            disassembled: RefCell::default(),
            native_levels: RefCell::default(),
            pid: Cell::new(None),
            last_pid: Cell::new(None),
            agent,
            server,
            follows_children: Cell::default(),
            assert_entry: Cell::default(),
            before_launch: Cell::default(),
            dump: None,
            attached: !matches!(subject, Subject::Program(_) | Subject::Host(..)),
            is_child: matches!(subject, Subject::Child(_)),
        };
        if gdb.server.is_none() {
            tools::check_cuda_gdb_version(&gdb.ask("-gdb-version")?.printed)?;
        }
        for answer in gdb.connection.borrow_mut().ask_all(&setup)? {
            answer?;
        }
        gdb.absorb_notices();
        if matches!(subject, Subject::Process(_) | Subject::Child(_)) && !gdb.is_running() {
            let complaint = gdb.take_messages().into_iter().find(|line| line.contains("ptrace"));
            let hint =
                "it may be traced already, or /proc/sys/kernel/yama/ptrace_scope may forbid it";
            let message = format!("cannot attach: {}", complaint.as_deref().unwrap_or(hint));
            return Err(Error::ToolFailed { tool: "cuda-gdb", message: message.into() });
        }
        Ok(gdb)
    }

    pub fn ask(&self, command: impl Into<String>) -> Result<Answer> {
        self.connection.borrow_mut().ask(command)
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid.get()
    }

    /// Returns the program's process, also after it has ended.
    pub fn last_pid(&self) -> Option<u32> {
        self.last_pid.get()
    }

    /// Forgets all state, after something that may have changed any of it.
    pub fn invalidate(&self) {
        self.launches.take();
        self.forget_stop();
    }

    fn forget_stop(&self) {
        self.cache.take();
        self.selected.set(None);
        self.cubins.borrow_mut().may_have_changed();
    }
}

/// Returns what a script's `#!` line runs it with, since gdb loads only executables.
fn interpreter(program: &Path) -> Option<Vec<OsString>> {
    const MAX_LINE_BYTES: usize = 256;
    let file = files::map(program).ok()?;
    let rest = (*file).as_ref().strip_prefix(b"#!")?;
    let line =
        rest[..rest.len().min(MAX_LINE_BYTES)].split(|&byte| byte == b'\n').next()?.trim_ascii();
    // The system gives all that follows the name as one argument.
    let words = line.splitn(2, u8::is_ascii_whitespace);
    Some(words.map(|word| OsStr::from_bytes(word.trim_ascii()).to_owned()).collect())
}

/// Returns the commands that finish the job.
fn prepare_launch(command: &mut Command, launch: &Launch) -> Vec<String> {
    let shell = std::env::var("SHELL").ok().map(|shell| ("SHELL".to_owned(), Some(shell)));
    let variables = shell.iter().chain(&launch.environment);
    let (late, early): (Vec<_>, Vec<_>) =
        variables.partition(|(name, _)| is_for_program_only(name));
    // gdb quotes the arguments for a POSIX shell, which the user's own may not be.
    command.env("SHELL", "/bin/sh");
    early.into_iter().for_each(|change| change_variable(command, change));
    if let Some(folder) = &launch.folder {
        command.current_dir(folder);
    }
    command.arg("--args").args(interpreter(&launch.program).unwrap_or_default());
    command.arg(&launch.program).args(&launch.arguments);
    let setting = |(name, value): &(String, Option<String>)| match value {
        Some(value) => format!("set environment {name}={value}"),
        None => format!("unset environment {name}"),
    };
    let lines = late.into_iter().map(setting).filter(|line| !line.contains('\n'));
    lines.map(|line| mi::console(&line)).collect()
}

fn temporary_folder_of(pid: u32) -> Result<PathBuf> {
    if !Path::new(&format!("/proc/{pid}")).exists() {
        return Err(Error::no_such("process", pid));
    }
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let named =
        environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(b"TMPDIR="));
    Ok(String::from_utf8_lossy(named.unwrap_or(b"/tmp")).into_owned().into())
}

impl Drop for Gdb {
    fn drop(&mut self) {
        if self.is_child && self.is_running() {
            self.release(true).ok();
        }
        let connection = self.connection.get_mut();
        let orphan =
            self.pid.get().filter(|_| self.is_child || (!self.attached && connection.is_lost()));
        connection.close();
        if let Some(pid) = orphan {
            kill(Pid::from_raw(pid as i32), Signal::SIGKILL).ok();
        }
        // cuda-gdb leaves these behind if it is killed, or was told to keep its cubins.
        let pid = connection.pid().to_string();
        std::fs::remove_dir_all(self.temporary_folder.join("cuda-dbg").join(&pid)).ok();
        let agent = self.temporary_folder.join(&pid);
        if agent.join("session1").is_dir() {
            std::fs::remove_dir_all(agent).ok();
        }
    }
}
