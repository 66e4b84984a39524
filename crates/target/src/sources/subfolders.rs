//! Finds files by name, anywhere below some folders.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use walkdir::{DirEntry, WalkDir};

/// The folder may be a whole home directory.
const MAX_ENTRIES: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct Subfolders {
    /// Each ends in `**`.
    trees: Vec<PathBuf>,
    files: OnceLock<Vec<PathBuf>>,
}

impl Subfolders {
    pub fn new(trees: Vec<PathBuf>) -> Self {
        Self { trees, files: OnceLock::new() }
    }

    /// The shallowest first, since a build makes its copies further down.
    pub fn named_like(&self, path: &Path) -> Vec<PathBuf> {
        let is_searched = |own: &DirEntry| {
            let name = own.file_name().as_encoded_bytes();
            let is_cache = || own.file_type().is_dir() && own.path().join("CACHEDIR.TAG").exists();
            own.depth() == 0 || !(name.starts_with(b".") || name == b"node_modules" || is_cache())
        };
        let walk = |tree: &PathBuf| {
            let all =
                WalkDir::new(Path::new(".").join(tree).with_file_name("")).same_file_system(true);
            all.into_iter()
                .filter_entry(is_searched)
                .take(MAX_ENTRIES)
                .flatten()
                .map(DirEntry::into_path)
        };
        let files = self.files.get_or_init(|| self.trees.iter().flat_map(walk).collect());
        let mut found =
            Vec::from_iter(files.iter().filter(|own| own.file_name() == path.file_name()).cloned());
        found.sort_by_key(|own| (own.iter().count(), own.clone()));
        found
    }
}
