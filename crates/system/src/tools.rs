//! Finds the CUDA toolkit's programs, and the user's.

use nix::sys::termios;
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use warpdbg_report::{Advice, Error, FileProblem, Message, Result};

/// Names cuda-gdb when no flag does.
pub const CUDA_GDB_VARIABLE: &str = "WARPDBG_CUDA_GDB";

/// The oldest cuda-gdb that is known to work. 12.4 cannot tell how many registers a thread has.
const OLDEST_CUDA_GDB: (u32, u32) = (12, 9);

/// Finds cuda-gdb by flag, by environment, on `PATH`, and then in the usual CUDA folders.
pub fn cuda_gdb(flag: Option<&Path>) -> Result<PathBuf> {
    let variable = [CUDA_GDB_VARIABLE, "CUDA_GDB"].into_iter().find_map(env::var_os);
    let named = flag.map(Path::to_owned).or(variable.filter(|v| !v.is_empty()).map(PathBuf::from));
    let missing = |tool, hint| Error::MissingTool { tool, hint };
    match named {
        Some(path) => program(path.as_os_str()).map_err(|_| {
            let hint =
                Message::from("; ").then(Advice::CheckCudaGdbPath).then(" and WARPDBG_CUDA_GDB");
            missing(format!("cuda-gdb at {}", path.display()), hint)
        }),
        None => in_toolkit("cuda-gdb", None).ok_or_else(|| {
            let hint =
                " on PATH or in the usual CUDA folders; install the CUDA toolkit, or name it ";
            missing(
                "cuda-gdb".to_owned(),
                Message::from(hint).then(Advice::InCudaGdbPath).then(" or WARPDBG_CUDA_GDB"),
            )
        }),
    }
}

/// Finds cuda-gdb or else plain gdb, for a program that has only its host code to be debugged.
pub fn host_debugger(flag: Option<&Path>) -> Result<PathBuf> {
    let is_named =
        flag.is_some() || env::var_os(CUDA_GDB_VARIABLE).is_some_and(|it| !it.is_empty());
    match cuda_gdb(flag) {
        Err(_) if !is_named => program("gdb".as_ref()).map_err(|_| Error::MissingTool {
            tool: "gdb or cuda-gdb".to_owned(),
            hint: ", which runs the host code of a program on the CPU; install gdb".into(),
        }),
        found => found,
    }
}

/// Refuses a cuda-gdb that is too old, going by what it prints for `--version`.
pub fn check_cuda_gdb_version(banner: &str) -> Result<()> {
    let version = |word: &str| {
        let (major, minor) = word.split_once('.')?;
        major.parse::<u32>().ok().zip(minor.parse::<u32>().ok())
    };
    let nvidia_part = banner.split_once("NVIDIA (R)").map_or("", |(_, rest)| rest);
    match nvidia_part.split_whitespace().take(4).find_map(version) {
        Some(found @ (major, minor)) if found < OLDEST_CUDA_GDB => {
            let (oldest_major, oldest_minor) = OLDEST_CUDA_GDB;
            let problem = format!(
                "version {major}.{minor} is too old, and warpdbg needs {oldest_major}.{oldest_minor} or later. A newer one debugs older programs too; name it "
            );
            Err(Error::ToolFailed {
                tool: "cuda-gdb",
                message: Message::from(problem).then(Advice::InCudaGdbPath),
            })
        }
        _ => Ok(()),
    }
}

/// Finds another program of the toolkit. The one beside cuda-gdb is preferred.
pub fn toolkit_program(name: &str, cuda_gdb_flag: Option<&Path>) -> Result<PathBuf> {
    let gdb = cuda_gdb(cuda_gdb_flag).ok();
    in_toolkit(name, gdb.as_deref().and_then(Path::parent)).ok_or_else(|| Error::MissingTool {
        tool: name.to_owned(),
        hint: "; it is part of the CUDA toolkit, so put that on PATH".into(),
    })
}

fn in_toolkit(name: &str, first: Option<&Path>) -> Option<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let mut roots: Vec<_> = named.map(PathBuf::from).collect();
    roots.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    let local = std::fs::read_dir("/usr/local").into_iter().flatten().flatten();
    let versioned = local.filter(|entry| entry.file_name().to_string_lossy().starts_with("cuda-"));
    let mut versioned: Vec<_> = versioned.map(|entry| entry.path()).collect();
    versioned.sort();
    roots.extend(versioned.into_iter().rev());
    let folders = first.map(Path::to_owned).into_iter().chain(search_path());
    let folders = folders.chain(roots.iter().map(|root| root.join("bin")));
    folders.map(|folder| folder.join(name)).find(|path| is_executable(path))
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// Returns the absolute path of a program, given as a path or as a name on `PATH`.
pub fn program(name: &OsStr) -> Result<PathBuf> {
    let given = Path::new(name);
    let on_path =
        || search_path().iter().map(|folder| folder.join(name)).find(|p| is_executable(p));
    let found = match (is_executable(given), given.components().count()) {
        (true, _) => Some(given.to_owned()),
        (false, 1) => on_path(),
        _ => None,
    };
    match found {
        Some(path) => std::path::absolute(&path).map_err(Error::file("find", path)),
        None if given.exists() => Err(Error::bad_file(given, FileProblem::NotExecutable)),
        None => Err(Error::NoSuchProgram(given.display().to_string())),
    }
}

/// Returns whether this machine has an NVIDIA GPU with its driver loaded.
pub fn has_gpu() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists())
}

/// Returns whether this process may read its terminal.
pub fn is_in_foreground() -> bool {
    nix::unistd::tcgetpgrp(std::io::stdin()) == Ok(nix::unistd::getpgrp())
}

/// Returns the folder of the toolkit that nvcc belongs to, or else cuda-gdb.
pub fn toolkit(cuda_gdb_flag: Option<&Path>) -> Option<PathBuf> {
    let program = in_toolkit("nvcc", None).or_else(|| cuda_gdb(cuda_gdb_flag).ok())?;
    Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

/// Puts our terminal's modes back when it is dropped.
pub struct TerminalModes(Option<termios::Termios>);

impl TerminalModes {
    pub fn keep() -> Self {
        Self(termios::tcgetattr(std::io::stdin()).ok())
    }
}

impl Drop for TerminalModes {
    fn drop(&mut self) {
        if let Some(modes) = &self.0 {
            termios::tcsetattr(std::io::stdin(), termios::SetArg::TCSANOW, modes).ok();
        }
    }
}
