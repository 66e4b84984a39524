//! Compiles a twin's device code with nvcc, with the flags of the user's own build.

mod cache;
mod database;
mod flags;

use cache::{Build, CacheEntry, stamp};
use database::Recipe;
use itertools::Itertools;
use std::path::Path;
use std::process::Command;
use warpdbg_report::{Error, Note, Refusal, Result};
use warpdbg_system::{files, tools};
use warpdbg_target::Context;

const SHOWN_ERROR_LINES: usize = 6;

/// The environment variables that change what nvcc compiles.
const COMPILER_VARIABLES: [&str; 5] =
    ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"];

/// Returns the PTX of a `-G` build for `target`, such as `sm_90`, and notes for the user on where
/// its flags came from.
pub fn compiled(context: &Context, source: &Path, target: &str) -> Result<(Vec<u8>, Vec<Note>)> {
    let source = source.canonicalize().map_err(Error::file("open", source))?;
    let nvcc = tools::toolkit_program("nvcc", context.options.cuda_gdb.as_deref())?;
    let recipe = database::recipe_for(&source)?;
    let environment = COMPILER_VARIABLES.map(std::env::var_os);
    let compiler = (&nvcc, stamp(&nvcc), environment);
    let entry = CacheEntry::new((&source, compiler, &recipe.folder, &recipe.flags, target));
    let build = match entry.as_ref().and_then(CacheEntry::load) {
        Some(build) => build,
        None => {
            tracing::debug!(?source, "the cache has no current twin");
            context.progress(format!("compiling {}", source.display()));
            let build = run_nvcc(&nvcc, &source, &recipe, target)?;
            entry.iter().for_each(|entry| entry.store(&build));
            build
        }
    };
    build.inputs.iter().for_each(|(path, _)| files::note_input(path));
    Ok((build.ptx, recipe.notes))
}

fn run_nvcc(nvcc: &Path, source: &Path, recipe: &Recipe, target: &str) -> Result<Build> {
    let (private, mut command) = (files::private_folder()?, Command::new(nvcc));
    let (ptx, rule) = (private.path().join("twin.ptx"), private.path().join("twin.d"));
    command.current_dir(&recipe.folder).args(&recipe.flags);
    command.args(["-w", "-G", "-ptx", "-x", "cu", &format!("-arch={target}")]);
    command.args(["-MD", "-MT", "twin", "-MF"]).arg(&rule).arg("-o").arg(&ptx).arg(source);
    let output = command.output().map_err(Error::file("start", nvcc))?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let errors = Vec::from_iter(errors.lines().take(SHOWN_ERROR_LINES)).join("\n");
        let advice = match &recipe.notes[..] {
            [] => "A compile_commands.json gives it the build's flags, or name a -G build".into(),
            notes => notes.iter().join(" "),
        };
        return Err(Refusal::TwinDoesNotCompile { advice, errors }.into());
    }
    let rule = std::fs::read_to_string(&rule).map_err(Error::file("read", &rule))?;
    let names = shlex::split(&rule.replace("\\\n", " ")).unwrap_or_default();
    let inputs = names.iter().map(|name| recipe.folder.join(name)).chain([source.to_owned()]);
    let inputs = inputs.filter(|path| path.is_file()).map(|path| (path.clone(), stamp(&path)));
    let ptx = std::fs::read(&ptx).map_err(Error::file("read", &ptx))?;
    Ok(Build { inputs: inputs.collect(), ptx })
}
