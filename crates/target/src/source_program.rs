//! Finds the executable that a user's program name stands for, and builds it if that is a `.cu` file.

use crate::{Context, Launch, Options};
use std::path::Path;
use std::sync::Arc;
use warpdbg_dwarf::elf::Elf;
use warpdbg_report::{Error, FileProblem, Result};
use warpdbg_system::nvcc::{self, Artifact, BuildError, Compilation, Monitor, Product};
use warpdbg_system::{files, tools};

/// How many lines of nvcc's errors are shown. The first errors are the ones to mend.
const SHOWN_ERROR_LINES: usize = 40;

impl Monitor for Context {
    fn show_progress(&self, text: String) {
        self.progress(text);
    }

    fn is_cancelled(&self) -> bool {
        self.interrupt.take()
    }
}

impl Context {
    /// Compiles with this session's nvcc. The front end shows the wait, and can cancel it.
    pub fn compile(&self, compilation: &Compilation<'_>) -> Result<Artifact, BuildError> {
        compilation.build(&nvcc::find(self.options.cuda_gdb.as_deref())?, self)
    }
}

impl Launch {
    /// Returns this launch with the absolute path of an executable as its program. A `.cu` file is
    /// compiled, and one that was compiled before is compiled again if it has changed.
    pub fn resolved(&self, context: &Context) -> Result<Self> {
        let source = self.build.as_ref().map_or(&self.program, |build| &build.source);
        if self.build.is_none() && !nvcc::is_source(source) {
            return Ok(Self { program: tools::program(source.as_os_str())?, ..self.clone() });
        }
        let build = build_program(source, context)?;
        build.notes.iter().for_each(|note| context.warn_once(note.to_string()));
        Ok(Self { program: build.path.clone(), build: Some(Arc::new(build)), ..self.clone() })
    }

    /// Returns whether the program's kernels run in the interpreter: if the user asks for that, or if
    /// this machine has no GPU and the executable has kernels.
    pub fn runs_on_cpu(&self, options: &Options) -> bool {
        let has_kernels = || {
            let file = files::map(&tools::program(self.program.as_os_str()).ok()?).ok()?;
            Some(!Elf::parse((*file).as_ref()).ok()?.named(".nvFatBinSegment").is_empty())
        };
        options.on_cpu
            || !tools::has_gpu() && (nvcc::is_source(&self.program) || has_kernels() == Some(true))
    }

    /// Returns whether the program was compiled from a `.cu` file that has changed since.
    pub fn needs_rebuild(&self) -> bool {
        self.build.as_ref().is_some_and(|build| build.is_stale())
    }
}

fn build_program(source: &Path, context: &Context) -> Result<Artifact> {
    source.metadata().map_err(Error::file("open", source))?;
    let arch =
        if tools::has_gpu() && !context.options.on_cpu { "native" } else { nvcc::INTERPRETED_ARCH };
    let compilation =
        Compilation { source, product: Product::Executable, arch, options: &[], epilogue: None };
    context.compile(&compilation).map_err(|error| match error {
        BuildError::Rejected { errors, notes } => {
            notes.iter().for_each(|note| context.warn_once(note.to_string()));
            Error::bad_file(source, explain_rejection(&errors))
        }
        BuildError::Other(error) => error,
    })
}

/// Tells a missing `main` and other missing symbols from errors in the source, by the linker's words.
fn explain_rejection(errors: &str) -> FileProblem {
    let is_undefined =
        |line: &&str| line.contains("undefined reference") || line.contains("undefined symbol");
    let undefined = Vec::from_iter(errors.lines().filter(is_undefined));
    let shown = Vec::from_iter(errors.lines().take(SHOWN_ERROR_LINES)).join("\n");
    if undefined.iter().any(|line| line.ends_with("`main'") || line.ends_with(": main")) {
        FileProblem::NoMain
    } else if undefined.is_empty() {
        FileProblem::DoesNotCompile(shown)
    } else {
        FileProblem::DoesNotLink(shown)
    }
}
