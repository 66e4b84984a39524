//! Finds how a source file was compiled, in a `compile_commands.json`.

use super::flags::{device_flags, expand_options_files};
use crate::files::{self, COMPILATION_DATABASE};
use serde::Deserialize;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use warpdbg_report::{Error, Note, Refusal, Result};

#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    file: PathBuf,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

/// Where and with which flags to compile a source file.
pub(super) struct Recipe {
    pub folder: PathBuf,
    pub flags: Vec<String>,
    /// The databases that were used or passed over, for the user.
    pub notes: Vec<Note>,
}

/// Returns the text of a file of compiler flags, or `None` if another user owns it. Flags can name
/// any program as the compiler, so whoever writes them can run code as this user. Root can already.
fn read_if_trusted(path: &Path) -> Result<Option<String>> {
    files::note_input(path);
    let is_trusted = |owner: u32| owner == 0 || owner == nix::unistd::geteuid().as_raw();
    let read = || {
        if !is_trusted(path.metadata()?.uid()) {
            return Ok(None);
        }
        // The name may have been given to another file meanwhile.
        let file = File::open(path)?;
        is_trusted(file.metadata()?.uid()).then(|| std::io::read_to_string(file)).transpose()
    };
    let text = read().map_err(Error::file("read", path))?;
    Ok(text.map(|text| text.trim_start_matches('\u{feff}').to_owned()))
}

/// Returns the recipe from the nearest database that lists `source`, which must be canonical.
/// Without one, the file is compiled in the current folder with no flags.
pub(super) fn recipe_for(source: &Path) -> Result<Recipe> {
    let current = std::env::current_dir().unwrap_or_else(|_| source.with_file_name(""));
    let elsewhere = Some(&*current).filter(|folder| !source.starts_with(folder));
    let folders = source.ancestors().skip(1).chain(elsewhere);
    let mut notes = Vec::new();
    for folder in folders.flat_map(|folder| [folder.to_owned(), folder.join("build")]) {
        let path = folder.join(COMPILATION_DATABASE);
        if !path.is_file() {
            continue;
        }
        let Some(text) = read_if_trusted(&path)? else {
            notes.push(Note::UntrustedDatabase(path));
            continue;
        };
        let entries: Vec<Entry> = serde_json::from_str(&text)
            .map_err(|why| Refusal::BadDatabase(why.into()).in_file(&path))?;
        // A relative `directory` starts where the database really is, which a link may hide.
        let real_path = path.canonicalize().map_err(Error::file("open", &path))?;
        let working_folder = |entry: &Entry| real_path.with_file_name("").join(&entry.directory);
        let is_for_source = |entry: &Entry| {
            working_folder(entry).join(&entry.file).canonicalize().is_ok_and(|file| file == source)
        };
        if let Some(entry) = entries.into_iter().find(is_for_source) {
            let folder = working_folder(&entry);
            let flags =
                flags_of(entry, &folder).map_err(|why| Refusal::from(why).in_file(&path))?;
            notes.push(Note::BuildFlags(path));
            return Ok(Recipe { folder, flags, notes });
        }
    }
    Ok(Recipe { folder: current, flags: Vec::new(), notes })
}

fn flags_of(entry: Entry, folder: &Path) -> Result<Vec<String>> {
    folder.metadata().map_err(Error::file("enter", folder))?;
    let words =
        entry.arguments.or_else(|| shlex::split(&entry.command?)).ok_or(Refusal::BadCommand)?;

    let read = |name: &Path| {
        let path = folder.join(name);
        Ok(read_if_trusted(&path)?.ok_or(Refusal::UntrustedOptions(path))?)
    };
    Ok(device_flags(expand_options_files(words, &read, 0)?))
}
