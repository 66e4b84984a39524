//! The twins of Triton's kernels, which the agent's Python code leaves in the user's cache.

use serde::Deserialize;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use warpdbg_report::{Error, Refusal, Result};
use warpdbg_system::files;

const CACHE_FOLDER: &str = "triton";
/// The most files that stay from earlier runs.
const KEPT_FILES: usize = 512;

/// The part of a twin's file that says how to compile it.
#[derive(Deserialize)]
struct Recipe {
    python: PathBuf,
}

/// Returns the folder of the twins, which is made when the first is written.
pub(super) fn folder() -> Option<PathBuf> {
    files::cache_folder(CACHE_FOLDER).inspect(|folder| files::keep_newest(folder, KEPT_FILES))
}

/// Returns the PTX of the twin with this key. The Triton that has made the kernel compiles it.
pub fn compile_twin(key: &str) -> Result<String> {
    let missing = |why: &str| Error::from(Refusal::NoTritonTwin(why.to_owned()));
    // A key can come from a stranger's log, and must not lead out of the cache.
    let folder =
        files::cache_folder(CACHE_FOLDER).filter(|_| key.chars().all(|it| it.is_ascii_hexdigit()));
    let path = folder.map(|folder| folder.join(key).with_extension("json"));
    let path = path.filter(|it| it.exists()).ok_or_else(|| missing("it is not in this cache"))?;
    if let Ok(ptx) = std::fs::read_to_string(path.with_extension("ptx")) {
        return Ok(ptx);
    }
    let recipe = files::read(&path).map_err(Error::file("read", &path))?;
    let Recipe { python } =
        serde_json::from_slice(&recipe).map_err(|_| missing("its file is damaged"))?;
    let mut command = Command::new(&python);
    // Isolated, Python imports nothing from the current folder.
    command.args(["-I", "-c", warpdbg_agent::TWIN_COMPILER]).arg(&path).stdin(Stdio::null());
    let output = command.output().map_err(Error::file("start", &python))?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let last = errors.lines().last().unwrap_or_default();
        return Err(missing(&format!("Triton cannot compile it ({last})")));
    }
    files::replace(&path.with_extension("ptx"), |file| {
        std::io::Write::write_all(file, &output.stdout)
    })?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
