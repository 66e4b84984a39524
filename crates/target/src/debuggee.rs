//! What the user asks to debug.

use crate::{KernelLaunch, Log};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use warpdbg_system::{files, nvcc, tools};

/// A program, a process or a file, as the user has named it.
#[derive(Debug, Clone)]
pub enum Debuggee {
    Program(Launch),
    /// A running process to attach to, by its id.
    Process(u32),
    /// One kernel, which the interpreter runs.
    Kernel(Box<KernelLaunch>),
    /// A file from `warpdbg capture`, which the interpreter runs.
    Capture(PathBuf),
    Dump(PathBuf),
    Recording(PathBuf),
    /// A recording that is built into warpdbg.
    Bundled(&'static [u8]),
}

impl Debuggee {
    /// Returns whether the interpreter runs it, so that it has no host program.
    pub(crate) fn is_on_cpu(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Capture(_))
    }

    /// Returns whether `run` starts it from its beginning.
    pub fn can_start(&self) -> bool {
        self.is_on_cpu() || matches!(self, Self::Program(_))
    }

    /// Lists the files that debugging this will read, so that no output replaces one.
    pub fn note_inputs(&self) {
        match self {
            Self::Capture(path) | Self::Recording(path) => files::note_input(path),
            Self::Dump(path) => {
                for dump in files::elf_files_in(path).iter().flatten().chain([path]) {
                    files::note_input(dump);
                    files::note_input(Log::path_beside(dump));
                }
            }
            Self::Program(launch) => {
                files::note_input(&launch.program);
                tools::program(launch.program.as_os_str()).into_iter().for_each(files::note_input);
                // Any argument may name a file that the program reads, alone or as in `--in=FILE`.
                let folder = launch.folder.clone().unwrap_or_default();
                for argument in &launch.arguments {
                    let value = argument.to_str().and_then(|text| Some(text.split_once('=')?.1));
                    files::note_input(folder.join(argument));
                    value.into_iter().for_each(|name| files::note_input(folder.join(name)));
                }
            }
            Self::Process(_) | Self::Kernel(_) | Self::Bundled(_) => {}
        }
    }
}

/// How to start a program.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub folder: Option<PathBuf>,
    /// Changes to our own environment, in order. `None` removes a variable.
    pub environment: Vec<(String, Option<String>)>,
    /// A terminal to run it in. Without one, its output comes as events.
    pub terminal: Option<PathBuf>,
    /// The program is our own launcher of one kernel, and so has no `main` of the user's.
    pub is_lone_kernel: bool,
    /// Set once a `.cu` file has been compiled, and `program` is the result.
    pub build: Option<Arc<nvcc::Artifact>>,
}

impl Launch {
    /// Returns the value that the program would get for a variable, unless that is empty.
    pub fn variable(&self, name: &str) -> Option<String> {
        let change = self.environment.iter().rfind(|(known, _)| known == name);
        let value = change.map_or(std::env::var(name).ok(), |(_, value)| value.clone());
        value.filter(|value| !value.is_empty())
    }

    /// Returns whether the user has PyTorch give each tensor an allocation of its own.
    pub fn has_no_caching(&self) -> bool {
        self.variable("PYTORCH_NO_CUDA_MEMORY_CACHING").is_some_and(|value| value != "0")
    }

    /// Returns a command that starts the program with no debugger.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        self.environment.iter().for_each(|change| change_variable(&mut command, change));
        self.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        command
    }
}

pub(crate) fn change_variable(command: &mut Command, (name, value): &(String, Option<String>)) {
    match value {
        Some(value) => command.env(name, value),
        None => command.env_remove(name),
    };
}
