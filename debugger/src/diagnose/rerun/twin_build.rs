//! Compiles a twin's device code with nvcc, and keeps the result for the next time.

use super::refusal;
use crate::events::Event;
use crate::{Error, Result, Session, files, tools};
use serde::{Deserialize, Serialize};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

/// The flags that shape device code. The others are for the host, the linker or the optimiser.
const WITH_VALUE: [&str; 14] = [
    "-I",
    "-D",
    "-U",
    "-isystem",
    "-include",
    "-std",
    "--std",
    "-ccbin",
    "--options-file",
    "-optf",
    "-ftz",
    "-fmad",
    "-prec-div",
    "-prec-sqrt",
];
const ALONE: [&str; 6] = [
    "--use_fast_math",
    "-use_fast_math",
    "--expt-relaxed-constexpr",
    "--expt-extended-lambda",
    "--extended-lambda",
    "-forward-unknown-to-host-compiler",
];
const SHOWN_ERROR_LINES: usize = 6;

/// An entry of `compile_commands.json`.
#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    file: PathBuf,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

/// A cache, so another release simply builds it again.
#[derive(Serialize, Deserialize)]
struct Built {
    inputs: Vec<(PathBuf, Option<(u64, SystemTime)>)>,
    ptx: Vec<u8>,
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    path.metadata().ok().and_then(|found| Some((found.len(), found.modified().ok()?)))
}

fn device_flags(words: &[String]) -> Vec<String> {
    let (mut kept, mut words) = (Vec::new(), words.iter());
    while let Some(word) = words.next() {
        let is_long = ["--ftz", "--fmad", "--prec-", "--include-path", "--define-macro"]
            .iter()
            .any(|own| word.starts_with(own));
        if WITH_VALUE.contains(&word.as_str()) {
            kept.extend([word].into_iter().chain(words.next()).cloned());
        } else if is_long
            || ALONE.contains(&word.as_str())
            || WITH_VALUE.iter().any(|own| word.starts_with(own))
        {
            kept.push(word.clone());
        }
    }
    kept
}

/// The folder to compile in and the flags, from the nearest database that lists the file.
fn recorded_flags(source: &Path) -> Result<Option<(PathBuf, Vec<String>)>> {
    let here = std::env::current_dir().ok();
    let folders = source.ancestors().skip(1).chain(here.as_deref());
    let databases = folders
        .flat_map(|own| [own.to_owned(), own.join("build")])
        .map(|own| own.join("compile_commands.json"));
    for path in databases.filter(|path| path.is_file()) {
        let text = std::fs::read_to_string(&path).map_err(Error::file("read", &path))?;
        let entries: Vec<Entry> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|why| refusal(format!("{}: {why}", path.display())))?;
        let is_it = |own: &Entry| {
            own.directory.join(&own.file).canonicalize().is_ok_and(|file| file == source)
        };
        if let Some(entry) = entries.into_iter().find(is_it) {
            let words = entry.arguments.or_else(|| shlex::split(&entry.command?));
            return Ok(Some((entry.directory, device_flags(&words.unwrap_or_default()))));
        }
    }
    Ok(None)
}

fn cache_file(key: impl Hash) -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let folder =
        named.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("warpdbg/twins");
    std::fs::create_dir_all(&folder).ok()?;
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    Some(folder.join(format!("{:016x}", hasher.finish())))
}

/// The PTX of a `-G` build for `target`, such as `sm_90`.
pub(super) fn compiled(session: &Session, source: &Path, target: &str) -> Result<Vec<u8>> {
    let source = source.canonicalize().map_err(Error::file("open", source))?;
    let nvcc = tools::toolkit_program("nvcc", session.options.cuda_gdb.as_deref())?;
    let (folder, flags) = recorded_flags(&source)?.unwrap_or((".".into(), Vec::new()));
    let cache = cache_file((&source, &nvcc, stamp(&nvcc), &folder, &flags, target));
    let kept = cache
        .as_ref()
        .and_then(|path| postcard::from_bytes::<Built>(&std::fs::read(path).ok()?).ok());
    if let Some(built) =
        kept.filter(|own| own.inputs.iter().all(|(path, then)| stamp(path) == *then))
    {
        return Ok(built.ptx);
    }
    session.notify(Event::Progress(format!("compiling {}", source.display())));
    let (private, mut command) = (files::private_folder()?, Command::new(&nvcc));
    let (ptx, rule) = (private.path().join("twin.ptx"), private.path().join("twin.d"));
    command.current_dir(&folder).args(flags).args([
        "-w",
        "-G",
        "-ptx",
        "-x",
        "cu",
        &format!("-arch={target}"),
    ]);
    command.args(["-MD", "-MT", "twin", "-MF"]).arg(&rule).arg("-o").arg(&ptx).arg(&source);
    let done = command.output().map_err(Error::file("start", &nvcc))?;
    if !done.status.success() {
        let said = String::from_utf8_lossy(&done.stderr);
        let said = Vec::from_iter(said.lines().take(SHOWN_ERROR_LINES)).join("\n");
        return Err(refusal(format!(
            "nvcc cannot compile it. A compile_commands.json gives it the build's flags, or name a -G build\n{said}"
        )));
    }
    let rule = std::fs::read_to_string(&rule).map_err(Error::file("read", &rule))?;
    let named = shlex::split(&rule.replace("\\\n", " ")).unwrap_or_default();
    let inputs =
        named.iter().map(|name| folder.join(name)).chain([source]).filter(|path| path.is_file());
    let inputs = inputs.map(|path| (path.clone(), stamp(&path))).collect();
    let built = Built { inputs, ptx: std::fs::read(&ptx).map_err(Error::file("read", &ptx))? };
    if let Some((path, bytes)) = cache.zip(postcard::to_stdvec(&built).ok()) {
        // Without a cache it is only slower.
        files::replace(&path, |file| file.write_all(&bytes)).ok();
    }
    Ok(built.ptx)
}
