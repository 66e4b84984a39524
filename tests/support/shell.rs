//! Runs command lines as a user would type them in a checkout.

use super::needs::find_tool;
use super::{binary, root};
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

/// A temporary folder with links to the checkout's `kernels` and `tests`, and an environment in
/// which `warpdbg` is the program under test.
pub struct Shell {
    folder: tempfile::TempDir,
    variables: Vec<(&'static str, OsString)>,
}

impl Shell {
    /// Returns a shell that has this machine's toolkit and GPU, if it has any.
    pub fn new() -> Self {
        let mut shell = Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() };
        let folder = shell.folder().to_owned();
        std::fs::create_dir(folder.join("bin")).unwrap();
        shell.link("bin/warpdbg", binary().canonicalize().unwrap());
        for name in ["kernels", "tests"] {
            shell.link(name, root().join(name));
        }
        let toolkit = find_tool("nvcc").map(|nvcc| nvcc.with_file_name(""));
        let path = std::env::var_os("PATH").unwrap();
        let folders =
            [folder.join("bin")].into_iter().chain(std::env::split_paths(&path)).chain(toolkit);
        shell.set("PATH", std::env::join_paths(folders).unwrap());
        shell.set("SHELL", "/bin/sh");
        shell.set("TMPDIR", &folder);
        shell.set("XDG_CACHE_HOME", folder.join("cache"));
        shell
    }

    /// Returns a shell that sees no GPU, and whose cuda-gdb and nvdisasm fail. warpdbg therefore
    /// answers alike on every machine.
    pub fn without_toolkit() -> Self {
        let mut shell = Self::new();
        for tool in ["bin/cuda-gdb", "bin/nvdisasm"] {
            shell.link(tool, "/bin/false");
        }
        shell.set("WARPDBG_CUDA_GDB", shell.folder().join("bin/cuda-gdb"));
        shell.set("CUDA_VISIBLE_DEVICES", "-1");
        shell
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Makes a file appear in the shell's folder under this name.
    pub fn link(&self, name: &str, file: impl AsRef<Path>) {
        symlink(file, self.folder().join(name)).unwrap();
    }

    /// Sets an environment variable for all later commands.
    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    /// Prepares `sh` to run a line. Arguments that are added to the command become `"$@"`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line, "sh"]).envs(self.variables.clone());
        command.current_dir(self.folder()).stdin(Stdio::null());
        command
    }
}
