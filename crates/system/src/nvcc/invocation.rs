//! One run of nvcc: its command line, its errors, and the files that it has read.

use super::cache::{Inputs, stamp};
use super::database::Recipe;
use super::{BuildError, Compilation, Monitor, Product};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::hash::Hash;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, SystemTime};
use warpdbg_report::Error;

/// How often a running nvcc is checked on.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The environment variables that change what nvcc produces.
const COMPILER_VARIABLES: [&str; 6] = [
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
];

/// A compilation with its compiler and its flags.
pub(super) struct Invocation<'a> {
    pub nvcc: &'a Path,
    /// The compilation, whose source has a canonical path.
    pub compilation: Compilation<'a>,
    pub recipe: &'a Recipe,
}

/// Describes what `-arch=native` depends on, since machines with other GPUs can share one cache.
fn native_gpus() -> impl Hash {
    let gpus = fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let descriptions =
        Vec::from_iter(gpus.flat_map(|gpu| fs::read(gpu.path().join("information"))));
    let host_name = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    (descriptions, host_name, std::env::var_os("CUDA_VISIBLE_DEVICES"))
}

/// Waits for nvcc. If the user cancels, it is killed with all the tools that it has started.
fn wait(mut nvcc: Child, monitor: &dyn Monitor) -> Result<ExitStatus, Error> {
    loop {
        if let Some(status) = nvcc.try_wait().map_err(Error::file("wait for", "nvcc"))? {
            return Ok(status);
        }
        if monitor.is_cancelled() {
            // Either call fails only if nvcc has ended by itself.
            killpg(Pid::from_raw(nvcc.id() as i32), Signal::SIGKILL).ok();
            nvcc.wait().ok();
            return Err(Error::Cancelled);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

impl Invocation<'_> {
    /// Returns all that decides the result, apart from the contents of the source files.
    pub fn cache_key(&self) -> impl Hash {
        let compiler = (self.nvcc, stamp(self.nvcc), COMPILER_VARIABLES.map(std::env::var_os));
        let gpus = (self.compilation.arch == "native").then(native_gpus);
        (self.compilation, compiler, gpus, &self.recipe.folder, &self.recipe.flags)
    }

    /// Returns the name of the result. A program sees it in `argv[0]`, so it is the source's.
    pub fn output_name(&self) -> PathBuf {
        let source_name = Path::new(self.compilation.source.file_name().unwrap_or_default());
        source_name.with_extension(match self.compilation.product {
            Product::Ptx => "ptx",
            Product::Cubin => "cubin",
            Product::Executable => "",
        })
    }

    /// Returns the file to give to nvcc: the source, or one in `folder` that adds the epilogue.
    fn main_file(&self, folder: &Path) -> Result<PathBuf, Error> {
        let Compilation { source, epilogue, .. } = self.compilation;
        let Some(epilogue) = epilogue else { return Ok(source.to_owned()) };
        let path = folder.join("with_epilogue.cu");
        let name = source.as_os_str().as_encoded_bytes();
        let text = [b"#include \"", name, b"\"\n", epilogue.as_bytes(), b"\n"].concat();
        fs::write(&path, text).map_err(Error::file("write", &path)).map(|()| path)
    }

    fn command(&self) -> Command {
        let Compilation { product, arch, options, .. } = self.compilation;
        let mut command = Command::new(self.nvcc);
        command.current_dir(&self.recipe.folder).args(&self.recipe.flags);
        command.args(["-w", "-G", "-x", "cu", &format!("-arch={arch}")]);
        command.args(match product {
            Product::Ptx => &["-ptx"][..],
            // The driver cannot load a cubin that is yet to be linked.
            Product::Cubin => &["-cubin", "-rdc=false"],
            Product::Executable => &["-g"],
        });
        command.args(options);
        command
    }

    /// Runs nvcc, and returns its result and the files that it has read. The result and all of
    /// nvcc's temporary files go to `folder`.
    pub fn run(
        &self,
        folder: &Path,
        monitor: &dyn Monitor,
    ) -> Result<(PathBuf, Inputs), BuildError> {
        let scratch = tempfile::tempdir_in(folder).map_err(Error::file("write in", folder))?;
        let (output, scratch) = (folder.join(self.output_name()), scratch.path());
        let (rule_path, log_path) = (scratch.join("dependencies"), scratch.join("log"));
        let log = File::create(&log_path).and_then(|log| Ok((log.try_clone()?, log)));
        let (stdout, stderr) = log.map_err(Error::file("write", &log_path))?;

        let mut command = self.command();
        command.args(["-MD", "-MT", "output", "-MF"]).arg(&rule_path).arg("-o").arg(&output);
        command.arg(self.main_file(scratch)?).env("TMPDIR", scratch).process_group(0);
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        let start = SystemTime::now();
        let status = wait(command.spawn().map_err(Error::file("start", self.nvcc))?, monitor)?;
        if !status.success() {
            let log = fs::read(&log_path).map_err(Error::file("read", &log_path))?;
            let errors = match String::from_utf8_lossy(&log).trim() {
                "" => format!("nvcc ended with {status}"),
                errors => errors.to_owned(),
            };
            return Err(BuildError::Rejected { errors, notes: self.recipe.notes.clone() });
        }

        let rule = fs::read(&rule_path).map_err(Error::file("read", &rule_path))?;
        let paths = prerequisites(&String::from_utf8_lossy(&rule));
        let paths = paths.iter().map(|name| self.recipe.folder.join(name));
        let paths = paths.chain([self.compilation.source.to_owned()]);
        let paths = paths.filter(|path| path.is_file() && !path.starts_with(folder));
        Ok((output, Inputs::read_since(start, paths)))
    }
}

/// Returns the words of a Makefile rule. Quotes mean nothing there, and `\ ` is a space in a name.
fn prerequisites(rule: &str) -> Vec<String> {
    let rule = rule.replace("\\\n", " ").replace("\\ ", "\0");
    rule.split_ascii_whitespace().map(|word| word.replace('\0', " ")).collect()
}
