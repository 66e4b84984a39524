//! The attributes of `launch` and `attach`. Those that Nsight has too carry its names.

use crate::error::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use warpdbg_debugger::{Debuggee, Launch, Options, files};
use warpdbg_kernels::{Argument, Geometry, Request, Run, RunError, Save, Symbol};

/// The attributes of a `launch` or `attach` request.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    /// Whether the request was `attach`.
    #[serde(skip)]
    pub attaches: bool,
    program: PathBuf,
    core_file: PathBuf,
    recording: PathBuf,
    capture: PathBuf,
    twin: PathBuf,
    /// A lone kernel to run. `program` is then the file that holds it, and `args` are the kernel's.
    pub kernel: String,
    grid: Option<Size>,
    block: Option<Size>,
    shared: u32,
    cpu: bool,
    nvrtc: Vec<String>,
    save: Vec<String>,
    symbols: Vec<String>,
    process_id: Value,
    args: Option<Arguments>,
    cwd: PathBuf,
    environment: Vec<Setting>,
    env: BTreeMap<String, String>,
    env_file: PathBuf,
    debugger_path: PathBuf,
    /// Another name for `debuggerPath`, which Nsight takes too.
    mi_debugger_path: PathBuf,
    via_cuda_gdb: bool,
    source_dirs: Vec<PathBuf>,
    pub init_commands: Vec<String>,
    pub stop_at_entry: bool,
    pub break_on_launch: bool,
    #[serde(rename = "onAPIError")]
    pub on_api_error: OnApiError,
    pub console: Console,
    pub no_debug: bool,
    pub job: Job,
    /// The finding that a check opens, as the command `finding` takes it.
    finding: Option<String>,
}

/// What a session does first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Job {
    #[default]
    Debug,
    Check,
    Explain,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "`args` is a string or a list of strings")]
enum Arguments {
    Line(String),
    Words(Vec<String>),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "`grid` and `block` are a number, or a list of up to three")]
enum Size {
    Number(u32),
    One([u32; 1]),
    Two([u32; 2]),
    Three([u32; 3]),
}

impl Size {
    fn sides(&self) -> [u32; 3] {
        match *self {
            Self::Number(x) | Self::One([x]) => [x, 1, 1],
            Self::Two([x, y]) => [x, y, 1],
            Self::Three(sides) => sides,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
struct Setting {
    name: String,
    value: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnApiError {
    Stop,
    #[default]
    #[serde(alias = "hide")]
    Ignore,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum Console {
    #[default]
    #[serde(rename = "internalConsole")]
    Internal,
    #[serde(rename = "integratedTerminal")]
    Integrated,
    #[serde(rename = "externalTerminal")]
    External,
}

impl Configuration {
    /// Resolves a path attribute against `cwd`. Templates leave unused attributes empty.
    fn path(&self, path: &Path) -> Option<PathBuf> {
        (!path.as_os_str().is_empty()).then(|| self.cwd.join(path))
    }

    pub fn target(&self) -> Result<Debuggee> {
        if self.attaches {
            // A process picker gives its answer as a string.
            let id = &self.process_id;
            let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
            return id.trim().parse().map(Debuggee::Process).map_err(|_| Error::ProcessId(id));
        }
        if let Some(capture) = self.path(&self.capture) {
            return Ok(Debuggee::Capture(capture));
        }
        match (self.path(&self.core_file), self.path(&self.recording), self.path(&self.program)) {
            (Some(dump), None, _) => Ok(Debuggee::Dump(dump)),
            (None, Some(recording), _) => Ok(Debuggee::Recording(recording)),
            (None, None, Some(program)) => self.launch(program).map(Debuggee::Program),
            _ => Err(Error::NoTarget),
        }
    }

    fn arguments(&self) -> Result<Vec<String>> {
        match &self.args {
            Some(Arguments::Line(line)) => shlex::split(line).ok_or(Error::UnclosedQuote),
            Some(Arguments::Words(words)) => Ok(words.clone()),
            None => Ok(Vec::new()),
        }
    }

    pub fn twin(&self) -> Option<PathBuf> {
        self.path(&self.twin)
    }

    pub fn finding(&self) -> &str {
        self.finding.as_deref().unwrap_or("1")
    }

    /// Returns the folder that relative paths start at.
    pub fn folder(&self) -> &Path {
        &self.cwd
    }

    pub fn is_kernel(&self) -> bool {
        !self.kernel.is_empty() && !self.attaches
    }

    /// Returns the run of a lone kernel, as `warpdbg kernel` would make it.
    pub fn kernel_run(&self) -> Result<Run> {
        let argument = |text: &String| {
            Ok(text.parse::<Argument>().map_err(RunError::Kernel)?.within(&self.cwd))
        };
        let request = Request {
            source: self.path(&self.program).ok_or(Error::NoTarget)?,
            kernel: self.kernel.clone(),
            arguments: self.arguments()?.iter().map(argument).collect::<Result<_>>()?,
            options: self.nvrtc.clone(),
        };
        let grid = self.grid.as_ref().map_or([1; 3], Size::sides);
        let block = self.block.as_ref().map_or([32, 1, 1], Size::sides);
        let mut run = Run::new(request, Geometry { grid, block, shared_bytes: self.shared });
        let save = |text: &String| Ok(text.parse::<Save>()?.within(&self.cwd));
        (run.on_cpu, run.saves) = (self.cpu, self.save.iter().map(save).collect::<Result<_>>()?);
        let symbol = |text: &String| Ok(text.parse::<Symbol>()?.within(&self.cwd));
        run.symbols = self.symbols.iter().map(symbol).collect::<Result<_>>()?;
        Ok(run)
    }

    fn launch(&self, program: PathBuf) -> Result<Launch> {
        let folder = Some(self.cwd.clone()).filter(|folder| !folder.as_os_str().is_empty());
        if folder.as_ref().is_some_and(|folder| !folder.is_dir()) {
            return Err(Error::NoFolder(self.cwd.clone()));
        }
        let from_file = self.path(&self.env_file).map(|path| read_environment(&path));
        let mut environment = from_file.transpose()?.unwrap_or_default();
        environment.extend(self.environment.iter().cloned().map(|set| (set.name, Some(set.value))));
        environment.extend(self.env.clone().into_iter().map(|(name, value)| (name, Some(value))));
        Ok(Launch {
            // A bare name, such as `python3`, may be on PATH.
            program: if program.exists() { program } else { self.program.clone() },
            arguments: self.arguments()?.into_iter().map(Into::into).collect(),
            folder,
            environment,
            ..Launch::default()
        })
    }

    /// Adds the attributes to the options that the command line has set.
    pub fn options(&self, mut options: Options) -> Options {
        let mut named = [&self.debugger_path, &self.mi_debugger_path].into_iter();
        let cuda_gdb = named.find(|path| !path.as_os_str().is_empty());
        options.cuda_gdb = cuda_gdb.cloned().or(options.cuda_gdb);
        options.via_cuda_gdb |= self.via_cuda_gdb;
        options.on_cpu |= self.cpu;
        options.source_folders.extend(self.source_dirs.iter().filter_map(|path| self.path(path)));
        // An editor starts us in its workspace.
        options.source_folders.push("**".into());
        options.executable =
            self.path(&self.core_file).and(self.path(&self.program)).or(options.executable);
        options
    }
}

fn read_environment(path: &Path) -> Result<Vec<(String, Option<String>)>> {
    files::note_input(path);
    let text = std::fs::read_to_string(path).map_err(Error::file("read", path))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let setting = |(line, text): (usize, &str)| {
        if let Some(name) = text.strip_prefix("unset ") {
            return Ok((name.trim().to_owned(), None));
        }
        let parts = text.strip_prefix("export ").unwrap_or(text).split_once('=');
        let (name, value) = parts.ok_or(Error::EnvironmentFile { path: path.into(), line })?;
        let within = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
        let value = within('"').or(within('\'')).unwrap_or(value.trim());
        Ok((name.trim().to_owned(), Some(value.to_owned())))
    };
    lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#')).map(setting).collect()
}
