//! Compiles a `.cu` file for debugging with nvcc, with the flags of the user's own build.
//!
//! Twins, lone kernels and whole programs are all built here, and share one cache.

mod cache;
mod database;
mod flags;
mod invocation;

use crate::{files, tools};
use cache::{CacheEntry, Inputs};
use invocation::Invocation;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use tracing::debug;
use warpdbg_report::{Error, Note};

/// The architecture that code is compiled for when the CPU is to run it.
pub const INTERPRETED_ARCH: &str = "sm_90";

/// The kind of file that nvcc is to produce. Each has debug information for its device code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Product {
    Ptx,
    Cubin,
    Executable,
}

/// One source file, and what to make of it.
#[derive(Debug, Clone, Copy, Hash)]
pub struct Compilation<'a> {
    pub source: &'a Path,
    pub product: Product,
    /// The value of `-arch`, such as `sm_90` or `native`.
    pub arch: &'a str,
    /// The user's options for nvcc, which follow those of a `compile_commands.json`.
    pub options: &'a [String],
    /// Code to compile as if it stood at the end of the file.
    pub epilogue: Option<&'a str>,
}

/// The front end that waits for a compilation.
pub trait Monitor {
    /// Tells the user what the wait is for.
    fn show_progress(&self, text: String);

    /// Returns whether the user has asked to stop waiting.
    fn is_cancelled(&self) -> bool;
}

/// A file that nvcc has produced.
#[derive(Debug)]
pub struct Artifact {
    pub source: PathBuf,
    pub path: PathBuf,
    /// Tells the user which `compile_commands.json` was used or passed over.
    pub notes: Vec<Note>,
    inputs: Inputs,
    /// Holds the file if the cache cannot.
    _folder: Option<TempDir>,
}

/// Why nvcc has produced nothing.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// nvcc has run, and found fault with the source or the flags.
    #[error("{errors}")]
    Rejected { errors: String, notes: Vec<Note> },
    #[error(transparent)]
    Other(#[from] Error),
}

/// Returns whether a program's name is that of a CUDA source file, which must first be compiled.
pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"))
}

/// Finds nvcc. The one beside cuda-gdb is preferred.
pub fn find(cuda_gdb_flag: Option<&Path>) -> Result<PathBuf, Error> {
    tools::toolkit_program("nvcc", cuda_gdb_flag).map_err(|_| Error::MissingTool {
        tool: "nvcc".to_owned(),
        hint: "; put the CUDA toolkit on PATH, or get nvcc with `conda install -c conda-forge cuda-nvcc`, which needs no GPU".into(),
    })
}

impl Artifact {
    /// Returns whether the source or one of its headers has changed since it was compiled.
    pub fn is_stale(&self) -> bool {
        !self.inputs.are_unchanged()
    }
}

impl Compilation<'_> {
    /// Returns the compiled file, from the cache if none of its inputs has changed.
    ///
    /// nvcc writes to a private folder, and only a whole result enters the cache. Where there is no
    /// usable cache, the result stays in that folder for as long as the [`Artifact`] lives. Every
    /// file that nvcc has read is listed as an input, so that no output replaces it.
    pub fn build(&self, nvcc: &Path, monitor: &dyn Monitor) -> Result<Artifact, BuildError> {
        let source = self.source.canonicalize().map_err(Error::file("open", self.source))?;
        let recipe = database::recipe_for(&source)?;
        let compilation = Compilation { source: &source, ..*self };
        let invocation = Invocation { nvcc, compilation, recipe: &recipe };
        let entry = CacheEntry::new(invocation.cache_key(), &invocation.output_name());
        let (path, inputs, folder) = match entry.as_ref().and_then(CacheEntry::load) {
            Some((path, inputs)) => (path, inputs, None),
            None => {
                debug!(?source, product = ?self.product, "the cache has no current build");
                monitor.show_progress(format!("compiling {}", self.source.display()));
                let folder = files::private_folder()?;
                let (output, inputs) = invocation.run(folder.path(), monitor)?;
                match entry.and_then(|entry| entry.store(&output, &inputs)) {
                    Some(cached) => (cached, inputs, None),
                    None => (output, inputs, Some(folder)),
                }
            }
        };
        inputs.paths().for_each(files::note_input);
        Ok(Artifact { source, path, notes: recipe.notes, inputs, _folder: folder })
    }
}
