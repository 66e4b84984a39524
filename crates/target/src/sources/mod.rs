//! Finds source files, and notices when they are not the ones that were compiled.

mod compiled;
mod subfolders;

use crate::Image;
use compiled::{Compiled, Likeness, shared_tail};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;
use warpdbg_dwarf::SourceReader;
use warpdbg_report::{Advice, Message, is_users_file};
use warpdbg_source::SourceFile;
use warpdbg_system::files;

/// A larger file is not source code that a person steps through.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// The text of one source file.
#[derive(Debug)]
pub struct Source {
    /// Where the file was found; `None` if it came with a recording.
    pub path: Option<PathBuf>,
    pub text: Arc<str>,
    /// The file is not what the compiler saw, or has been written to since.
    pub changed: bool,
    /// The file's time shows that it is what the compiler saw, or the user has named its folder. Any other
    /// file is only shown, and no value rests on it.
    pub is_trusted: bool,
}

impl Source {
    pub fn line(&self, number: u32) -> Option<&str> {
        self.text.lines().nth(number.checked_sub(1)? as usize)
    }
}

#[derive(Debug, Default)]
struct Known {
    embedded: HashMap<PathBuf, Arc<Source>>,
    /// Text from NVRTC, for the kernel in focus. Other kernels may give the same name to other
    /// text, so it is only shown, and no verdict rests on it.
    shown: Vec<(PathBuf, Arc<Source>)>,
    /// What was found for each path and compiled size. Host code names the same files without a
    /// size.
    searched: HashMap<(PathBuf, Option<u64>), Option<Arc<Source>>>,
    compiled: Compiled,
}

/// Finds source files, and tells whether they are the ones that were compiled.
#[derive(Debug, Default)]
pub struct Sources {
    folders: Vec<PathBuf>,
    subfolders: subfolders::Subfolders,
    known: Mutex<Known>,
    mentioned: Mutex<HashSet<PathBuf>>,
}

impl Sources {
    /// Returns a finder that searches `folders` before the path that the compiler recorded. One
    /// that ends in `**` stands for all folders below it, and is the last resort.
    pub fn new(folders: Vec<PathBuf>) -> Arc<Self> {
        let (trees, folders) = folders.into_iter().partition(|folder| folder.ends_with("**"));
        Arc::new(Self {
            folders,
            subfolders: subfolders::Subfolders::new(trees),
            ..Self::default()
        })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn embed(&self, path: PathBuf, text: &str) {
        let source = Source { path: None, text: text.into(), changed: false, is_trusted: true };
        self.known().embedded.insert(path, Arc::new(source));
    }

    pub(crate) fn show_only<'a>(&self, texts: impl Iterator<Item = (PathBuf, &'a str)>) {
        let source = |text: &str| {
            Arc::new(Source { path: None, text: text.into(), changed: false, is_trusted: true })
        };
        self.known().shown = texts.map(|(name, text)| (name, source(text))).collect();
    }

    /// Has all files read again, as they must be after a rebuild.
    pub fn forget_files(&self) {
        self.known().searched.clear();
    }

    /// Requires the files that are found from now on to be the ones that this module was built
    /// from.
    pub fn check_against(&self, image: &Arc<Image>, written: Option<SystemTime>) {
        self.known().compiled.add(image, written);
    }

    /// Returns whether a user who writes `name` means this file. An absolute path may be that of a
    /// copy, so it means the file whose path ends most like it.
    pub fn is_named(&self, file: &SourceFile, name: &str) -> bool {
        let name = Path::new(name.trim_start_matches("./"));
        if name.is_relative() {
            return file.path.ends_with(name);
        }
        let shared = shared_tail(&file.path, name);
        let is_closer = |other: &Arc<SourceFile>| shared_tail(&other.path, name) > shared;
        shared > 0 && !self.known().compiled.namesakes(file).iter().any(is_closer)
    }

    /// Returns the shortest end of a file's path that no other file has.
    pub fn short_name(&self, file: &SourceFile) -> String {
        let namesakes = self.known().compiled.namesakes(file);
        let shared = namesakes.iter().map(|other| shared_tail(&other.path, &file.path)).max();
        let skipped = file.path.iter().count().saturating_sub(shared.unwrap_or(0) + 1);
        file.path.iter().skip(skipped).collect::<PathBuf>().to_string_lossy().into_owned()
    }

    pub fn find(&self, file: &SourceFile) -> Option<Arc<Source>> {
        let shown = self.known().shown.iter().find(|(name, _)| file.path.ends_with(name)).cloned();
        shown.map(|(_, source)| source).or_else(|| self.find_compiled(file))
    }

    fn find_compiled(&self, file: &SourceFile) -> Option<Arc<Source>> {
        let Known { embedded, searched, compiled, .. } = &mut *self.known();
        embedded.get(&file.path).cloned().or_else(|| {
            let key = (file.path.clone(), file.size);
            searched.entry(key).or_insert_with(|| self.search(file, compiled)).clone()
        })
    }

    /// Returns whether the file at `path` is as `file` was when it was compiled. `None` if it is
    /// not there.
    pub fn is_copy_of(&self, file: &SourceFile, path: &Path) -> Option<bool> {
        Some(
            self.known().compiled.likeness(file, path, &files::read(path).ok()?)
                != Likeness::Changed,
        )
    }

    /// Finds a file, unless it has changed, since its lines may then be others.
    pub fn find_unchanged(&self, file: &SourceFile) -> Option<Arc<Source>> {
        self.find(file).filter(|source| !source.changed)
    }

    /// Finds a file that values may rest on, and so one that may be stored with a recording.
    pub fn find_trusted(&self, file: &SourceFile) -> Option<Arc<Source>> {
        self.find(file).filter(|source| source.is_trusted)
    }

    pub fn line_text(&self, file: &SourceFile, line: u32) -> Option<String> {
        Some(self.find_unchanged(file)?.line(line)?.to_owned())
    }

    /// Returns what is wrong with a file, if it is missing or has changed.
    pub fn problem(&self, file: &SourceFile) -> Option<Message> {
        let path = file.path.display();
        let problem = match self.find(file) {
            None => "was not found; name its folder",
            Some(found) if found.changed => {
                "has changed since it was compiled; rebuild, or name the right copy's folder"
            }
            Some(found) if !found.is_trusted && file.size.is_some() && !file.is_system_header() => {
                "was found only with another time than it was compiled with; if that copy is unchanged, name its folder"
            }
            Some(_) => return None,
        };
        let consequence =
            ". Without it, variables that are not read again are marked as maybe stale";
        let problem = Message::from(format!("{path} {problem} "));
        Some(problem.then(Advice::InSourceFolders).then(consequence))
    }

    /// Returns [`Self::problem`], but only the first time for each file.
    pub fn new_problem(&self, file: &SourceFile) -> Option<Message> {
        let is_new =
            |_: &Message| self.mentioned.lock().is_ok_and(|mut all| all.insert(file.path.clone()));
        self.problem(file).filter(is_new)
    }

    fn search(&self, file: &SourceFile, compiled: &Compiled) -> Option<Arc<Source>> {
        let parts: Vec<_> = file.path.iter().skip(usize::from(file.path.has_root())).collect();
        let tails: Vec<PathBuf> =
            (0..parts.len()).map(|skip| parts[skip..].iter().collect()).collect();
        let under = |folder: &Path| tails.iter().map(|tail| folder.join(tail)).collect::<Vec<_>>();
        let read = |path: PathBuf| {
            path.metadata()
                .ok()
                .filter(|found| found.is_file() && found.len() <= MAX_SOURCE_BYTES)?;
            let (path, bytes) = (std::path::absolute(&path).ok()?, files::read(&path).ok()?);
            let shared = shared_tail(&path, &file.path);
            let is_closer = |other: &Arc<SourceFile>| shared_tail(&path, &other.path) > shared;
            if compiled.namesakes(file).iter().any(is_closer) {
                return None;
            }
            let likeness = compiled.likeness(file, &path, &bytes);
            let text = String::from_utf8_lossy(&bytes).into();
            let (changed, is_trusted) =
                (likeness == Likeness::Changed, likeness <= Likeness::Preserved);
            Some((likeness, Source { text, changed, is_trusted, path: Some(path) }))
        };
        let named = self.folders.iter().flat_map(|folder| under(folder));
        let mut found: Vec<_> = named.filter_map(read).collect();
        for (likeness, source) in &mut found {
            source.is_trusted = *likeness <= Likeness::Copy;
        }
        found.extend(read(file.path.clone()));
        // A namesake in the current folder is taken only if it fits.
        found
            .extend(under(Path::new(".")).into_iter().filter_map(read).filter(|(_, s)| !s.changed));
        if found.is_empty() && is_users_file(file) {
            let below = self.subfolders.named_like(&file.path).into_iter().filter_map(read);
            found.extend(below.filter(|(_, source)| !source.changed));
            // Namesakes that differ, and all seem to fit, cannot be told apart.
            if found.iter().any(|(_, source)| source.text != found[0].1.text) {
                return None;
            }
        }
        // The original, where there is one, shows up a copy that was edited.
        let best = found.iter().min_by_key(|(likeness, _)| *likeness)?.1.text.clone();
        let plain = |text: &str| text.replace(['\r', '\u{feff}'], "");
        let is_alike =
            |(_, source): &(_, Source)| !source.changed && plain(&source.text) == plain(&best);
        let chosen = found.iter().position(is_alike).unwrap_or(0);
        let is_trusted = found.iter().any(|other| is_alike(other) && other.1.is_trusted);
        Some(Arc::new(Source { is_trusted, ..found.swap_remove(chosen).1 }))
    }

    pub fn reader(self: &Arc<Self>) -> SourceReader {
        let sources = self.clone();
        Arc::new(move |file| {
            let found = sources.find_compiled(file)?;
            found.is_trusted.then(|| found.text.clone())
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
