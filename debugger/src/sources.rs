//! Finds source files, and notices when they are not the ones that were compiled.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use warpdbg_dwarf::{SourceFile, SourceReader};

/// A larger file is not source code that a person steps through.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct Source {
    /// Where it was found; `None` if it came with a recording.
    pub path: Option<PathBuf>,
    pub text: Arc<str>,
    /// Its size is not the one that the compiler saw.
    pub changed: bool,
}

impl Source {
    pub fn line(&self, number: u32) -> Option<&str> {
        self.text.lines().nth(number.checked_sub(1)? as usize)
    }
}

#[derive(Debug, Default)]
struct Known {
    embedded: HashMap<PathBuf, Arc<Source>>,
    /// By path and compiled size. Host code names the same files without a size.
    searched: HashMap<(PathBuf, Option<u64>), Option<Arc<Source>>>,
}

#[derive(Debug, Default)]
pub struct Sources {
    folders: Vec<PathBuf>,
    known: Mutex<Known>,
    mentioned: Mutex<HashSet<PathBuf>>,
}

impl Sources {
    /// `folders` are searched before the path that the compiler recorded.
    pub fn new(folders: Vec<PathBuf>) -> Arc<Self> {
        Arc::new(Self { folders, ..Self::default() })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn embed(&self, path: PathBuf, text: &str) {
        let source = Source { path: None, text: text.into(), changed: false };
        self.known().embedded.insert(path, Arc::new(source));
    }

    /// After a rebuild, files must be read again.
    pub(crate) fn forget_files(&self) {
        self.known().searched.clear();
    }

    pub fn find(&self, file: &SourceFile) -> Option<Arc<Source>> {
        let mut known = self.known();
        known.embedded.get(&file.path).cloned().or_else(|| {
            known
                .searched
                .entry((file.path.clone(), file.size))
                .or_insert_with(|| self.search(file))
                .clone()
        })
    }

    /// What is wrong with a file, if it is missing or has changed.
    pub fn problem(&self, file: &SourceFile) -> Option<String> {
        let path = file.path.display();
        let problem = match self.find(file) {
            None => "was not found; name its folder",
            Some(found) if found.changed => {
                "has changed since it was compiled; rebuild, or name the right copy's folder"
            }
            Some(_) => return None,
        };
        Some(format!(
            "{path} {problem} with --source-dir. Without it, a variable whose last assignment is never read may show its earlier value"
        ))
    }

    /// As `problem`, but only the first time.
    pub(crate) fn new_problem(&self, file: &SourceFile) -> Option<String> {
        let is_new =
            |_: &String| self.mentioned.lock().is_ok_and(|mut all| all.insert(file.path.clone()));
        self.problem(file).filter(is_new)
    }

    fn search(&self, file: &SourceFile) -> Option<Arc<Source>> {
        let parts: Vec<_> = file.path.iter().skip(usize::from(file.path.has_root())).collect();
        let tails: Vec<PathBuf> =
            (0..parts.len()).map(|skip| parts[skip..].iter().collect()).collect();
        let under = |folder: &Path| tails.iter().map(|tail| folder.join(tail)).collect::<Vec<_>>();
        let mut candidates: Vec<_> = self.folders.iter().flat_map(|folder| under(folder)).collect();
        candidates.push(file.path.clone());
        let size = |path: &Path| Some(path.metadata().ok().filter(|found| found.is_file())?.len());
        let unchanged = |path: &Path| file.size.is_none_or(|expected| size(path) == Some(expected));
        // A namesake in the current folder is taken only if its size is right.
        candidates.extend(under(Path::new(".")).into_iter().filter(|path| unchanged(path)));
        candidates.retain(|path| size(path).is_some_and(|size| size <= MAX_SOURCE_BYTES));
        let path = candidates.iter().find(|path| unchanged(path)).or(candidates.first())?;
        Some(Arc::new(Source {
            text: String::from_utf8_lossy(&std::fs::read(path).ok()?).into(),
            changed: !unchanged(path),
            path: std::path::absolute(path).ok(),
        }))
    }

    pub fn reader(self: &Arc<Self>) -> SourceReader {
        let sources = self.clone();
        Arc::new(move |file| {
            sources.find(file).filter(|found| !found.changed).map(|found| found.text.clone())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_from_host_code_does_not_hide_a_change() {
        let (sources, edited) = (Sources::default(), tempfile::NamedTempFile::new().unwrap());
        let changed =
            |size| sources.find(&SourceFile { path: edited.path().into(), size }).unwrap().changed;
        assert_eq!([changed(None), changed(Some(9)), changed(Some(0))], [false, true, false]);
    }
}
