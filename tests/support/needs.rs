//! Tests that need a GPU or the toolkit. Without it they are listed as ignored, never as passed.

use super::{Run, source, succeed, text};
use libtest_mimic::{Arguments, Trial};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use warpdbg_debugger::tools;

/// Something that a test needs of the machine.
#[derive(Clone, Copy)]
pub enum Need {
    Gpu,
    /// A program of the toolkit, or on `PATH`.
    Tool(&'static str),
    /// A program of the toolkit whose `--version` names this release.
    Release(&'static str, &'static str),
    /// A path in this environment variable.
    Named(&'static str),
    /// A package that `python3` can import.
    Python(&'static str),
}

pub fn tool(name: &str) -> PathBuf {
    tools::toolkit_program(name, None).unwrap()
}

pub fn find_tool(name: &str) -> Option<PathBuf> {
    tools::toolkit_program(name, None).ok()
}

pub fn named_path(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap().into()
}

impl Need {
    fn is_met(self) -> bool {
        // With this set, a test whose tool is missing runs and fails.
        let required = std::env::var_os("WARPDBG_REQUIRE_TOOLKIT").is_some();
        match self {
            Self::Gpu => tools::has_gpu(),
            Self::Tool(name) => required || tools::toolkit_program(name, None).is_ok(),
            Self::Release(name, release) => {
                let version = |path| Run::of(Command::new(path).arg("--version")).stdout;
                required
                    || find_tool(name)
                        .map(version)
                        .is_some_and(|text| text.contains(&format!(" {release}")))
            }
            Self::Named(variable) => required || std::env::var_os(variable).is_some(),
            Self::Python(package) => {
                let find =
                    format!("import importlib.util as u; exit(not u.find_spec('{package}'))");
                let status = Command::new("python3").args(["-c", &find]).status();
                required || status.is_ok_and(|status| status.success())
            }
        }
    }
}

pub fn trial(
    name: impl Into<String>,
    needs: &[Need],
    test: impl FnOnce() + Send + 'static,
) -> Trial {
    let run = move || {
        test();
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(!needs.iter().all(|need| need.is_met()))
}

/// A trial for each of these functions.
#[macro_export]
macro_rules! trials {
    ($needs:expr; $($test:path),* $(,)?) => {
        vec![$($crate::support::needs::trial(stringify!($test), $needs, $test)),*]
    };
}

static SCRATCH: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

/// A folder that lasts as long as the tests.
pub fn scratch() -> &'static Path {
    SCRATCH.path()
}

/// Writes a file, and any folders on the way to it.
pub fn write_file(path: &Path, bytes: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

/// Writes a file into a new folder within the scratch folder, and returns its path.
pub fn written(name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = tempfile::tempdir_in(scratch()).unwrap().keep().join(name);
    write_file(&path, bytes);
    path
}

pub fn run_trials(arguments: &Arguments, trials: Vec<Trial>) -> ExitCode {
    let conclusion = libtest_mimic::run(arguments, trials);
    std::fs::remove_dir_all(scratch()).ok();
    conclusion.exit_code()
}

pub const DEBUG: &str = "-g -G";
pub const SPILL: &str = "-g -G -maxrregcount=24";
pub const OPTIMISED: &str = "-g -O3 -lineinfo";

/// Builds a sample with nvcc, once for each set of flags. `WARPDBG_BUILDS` names a folder that keeps
/// them from run to run.
pub fn build(name: &str, flags: &str) -> String {
    static BUILT: LazyLock<Mutex<HashMap<String, Arc<OnceLock<String>>>>> =
        LazyLock::new(Mutex::default);
    let key = format!("{name}{flags}").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let slot = BUILT.lock().unwrap().entry(key.clone()).or_default().clone();
    let compile = || {
        let kept = std::env::var_os("WARPDBG_BUILDS").map(PathBuf::from);
        let output = kept.as_deref().unwrap_or(scratch()).join(&key);
        if output.exists() {
            return output.display().to_string();
        }
        let architecture = if tools::has_gpu() { "-arch=native" } else { "-arch=sm_90" };
        let mut nvcc = Command::new(tool("nvcc"));
        nvcc.arg("-w").args(Some(architecture).filter(|_| !flags.contains("-arch")));
        // Test programs that run side by side may share the folder.
        let partial = output.with_extension(std::process::id().to_string());
        succeed(nvcc.args(flags.split_whitespace()).arg(source(name)).arg("-o").arg(&partial));
        std::fs::rename(partial, &output).unwrap();
        output.display().to_string()
    };
    slot.get_or_init(compile).clone()
}

/// Compiles a C sample to a path in the scratch folder, and returns that. Its libraries are found
/// beside it, unless `LD_LIBRARY_PATH` has them.
pub fn compile_c(name: &str, output: &str, flags: &[&str]) -> String {
    let output = scratch().join(output);
    std::fs::create_dir_all(output.parent().unwrap()).unwrap();
    let mut cc = Command::new("cc");
    cc.arg("-g").arg(source(name)).args(flags).arg("-Wl,--enable-new-dtags,-rpath,$ORIGIN");
    succeed(cc.args(["-ldl", "-o"]).arg(&output));
    text(&output).to_owned()
}

/// The flags that make a C sample a stand-in for the driver.
pub const DRIVER_FLAGS: &[&str] =
    &["-shared", "-fPIC", "-Wl,-Bsymbolic-functions,-soname,libcuda.so.1"];

/// The path of `fake_client.c`, linked with a driver that only counts what it is given.
pub static FAKE_CLIENT: LazyLock<String> = LazyLock::new(|| {
    let driver = compile_c("fake_driver.c", "libcuda.so.1", DRIVER_FLAGS);
    compile_c("fake_client.c", "fake_client", &[&driver, "-pthread"])
});

/// The sm_90 cubins in the folder that `WARPDBG_CUBINS` names, for a trial on other people's code.
pub fn other_cubins() -> impl Iterator<Item = String> {
    let folder = std::env::var_os("WARPDBG_CUBINS");
    let files = folder.into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    files.map(|file| file.unwrap().path().display().to_string())
}
