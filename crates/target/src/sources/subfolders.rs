//! Finds files by name, anywhere below some folders.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use walkdir::{DirEntry, WalkDir};

/// How many entries are searched at most. The folder may be a whole home directory.
const MAX_ENTRIES: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct Subfolders {
    /// The folders to search, each ending in `**`.
    trees: Vec<PathBuf>,
    files: OnceLock<Vec<PathBuf>>,
}

impl Subfolders {
    pub fn new(trees: Vec<PathBuf>) -> Self {
        Self { trees, files: OnceLock::new() }
    }

    /// Returns the files with a path's name, the shallowest first, since a build makes its copies
    /// further down.
    pub fn named_like(&self, path: &Path) -> Vec<PathBuf> {
        let is_searched = |entry: &DirEntry| {
            let name = entry.file_name().as_encoded_bytes();
            let is_cache =
                || entry.file_type().is_dir() && entry.path().join("CACHEDIR.TAG").exists();
            entry.depth() == 0 || !(name.starts_with(b".") || name == b"node_modules" || is_cache())
        };
        let walk = |tree: &PathBuf| {
            let all =
                WalkDir::new(Path::new(".").join(tree).with_file_name("")).same_file_system(true);
            let entries = all.into_iter().filter_entry(is_searched).take(MAX_ENTRIES);
            entries.flatten().map(DirEntry::into_path)
        };
        let files = self.files.get_or_init(|| self.trees.iter().flat_map(walk).collect());
        let mut found = Vec::from_iter(
            files.iter().filter(|file| file.file_name() == path.file_name()).cloned(),
        );
        found.sort_by_key(|file| (file.iter().count(), file.clone()));
        found
    }
}
