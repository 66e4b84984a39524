//! Keeps what nvcc has built for the next time. An entry that is stale or damaged is built again.
//!
//! Each entry is a folder with the built file and a manifest. The entries that were used longest
//! ago are removed when the cache outgrows its limit.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::NamedTempFile;
use tracing::debug;

/// The size at which old entries are removed. The newest entry stays, whatever its size.
const MAX_CACHE_BYTES: u64 = 512 << 20;
const MANIFEST_NAME: &str = ".manifest";

/// The size of a file and the time of its last change.
type Stamp = Option<(u64, SystemTime)>;

pub(super) fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().and_then(|file| Some((file.len(), file.modified().ok()?)))
}

/// The files that a build has read, each as it was then.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Inputs(Vec<(PathBuf, Stamp)>);

impl Inputs {
    /// Records the files of a build that began at `start`. A file that was saved during the build
    /// gets no stamp, since nvcc may have read either version.
    pub fn read_since(start: SystemTime, paths: impl Iterator<Item = PathBuf>) -> Self {
        let during_build = start..=SystemTime::now();
        let record = |path: PathBuf| {
            let stamp = stamp(&path).filter(|(_, modified)| !during_build.contains(modified));
            (path, stamp)
        };
        Self(paths.map(record).collect())
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().map(|(path, _)| path)
    }

    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, recorded)| recorded.is_some() && stamp(path) == *recorded)
    }
}

/// Describes the built file of an entry.
#[derive(Serialize, Deserialize)]
struct Manifest {
    inputs: Inputs,
    checksum: u64,
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The place of one build in the cache.
pub(super) struct CacheEntry {
    cache: PathBuf,
    folder: PathBuf,
    file: PathBuf,
}

impl CacheEntry {
    /// Returns the entry for a file named `name`, or `None` if this user has no cache folder. `key`
    /// must hold all that decides the file's contents, apart from those of its sources.
    pub fn new(key: impl Hash, name: &Path) -> Option<Self> {
        let cache = crate::files::cache_folder("builds")?;
        let folder = cache.join(format!("{:016x}", hash_of(key)));
        Some(Self { cache, file: folder.join(name), folder })
    }

    /// Returns the stored file and its inputs, if it is whole and none of those has changed.
    pub fn load(&self) -> Option<(PathBuf, Inputs)> {
        let manifest = fs::read(self.folder.join(MANIFEST_NAME)).ok()?;
        let Manifest { inputs, checksum } = postcard::from_bytes(&manifest).ok()?;
        if !inputs.are_unchanged() || hash_of(fs::read(&self.file).ok()?) != checksum {
            return None;
        }
        // The folder's time says when the entry was last used.
        let touched = File::open(&self.folder).and_then(|it| it.set_modified(SystemTime::now()));
        touched.unwrap_or_else(|error| debug!(%error, "the cache entry keeps its age"));
        Some((self.file.clone(), inputs))
    }

    /// Copies a built file into the cache, and returns its path there. A failure only makes the
    /// next run slower.
    pub fn store(&self, built: &Path, inputs: &Inputs) -> Option<PathBuf> {
        self.write(built, inputs).inspect_err(|error| debug!(%error, "not cached")).ok()?;
        evict(&self.cache, &self.folder, MAX_CACHE_BYTES);
        Some(self.file.clone())
    }

    /// Replaces each file by a rename, so that a program that runs from the entry is not disturbed.
    fn write(&self, built: &Path, inputs: &Inputs) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let contents = fs::read(built)?;
        let manifest = Manifest { inputs: inputs.clone(), checksum: hash_of(&contents) };
        let manifest = postcard::to_stdvec(&manifest).map_err(io::Error::other)?;
        let permissions = built.metadata()?.permissions();
        for (path, bytes) in [(&self.file, contents), (&self.folder.join(MANIFEST_NAME), manifest)]
        {
            let temporary = NamedTempFile::new_in(&self.folder)?.into_temp_path();
            fs::write(&temporary, bytes)?;
            fs::set_permissions(&temporary, permissions.clone())?;
            temporary.persist(path)?;
        }
        Ok(())
    }
}

/// Removes the least recently used entries other than `kept`, until the rest fit in `limit` bytes.
fn evict(cache: &Path, kept: &Path, limit: u64) {
    let children = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut entries = Vec::from_iter(children(cache));
    entries.sort_by_cached_key(|entry| Reverse(stamp(entry).map(|(_, last_use)| last_use)));
    let mut total = 0;
    for entry in entries {
        total += children(&entry).filter_map(|file| Some(stamp(&file)?.0)).sum::<u64>();
        if total > limit && entry != kept {
            fs::remove_dir_all(&entry).unwrap_or_else(|error| debug!(%error, "not evicted"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn the_entries_used_longest_ago_are_removed() {
        let cache = tempfile::tempdir().unwrap();
        let ages = [("new", 1), ("old", 3), ("recent", 2), ("kept", 4)];
        for (name, hours) in ages {
            let entry = cache.path().join(name);
            fs::create_dir(&entry).unwrap();
            fs::write(entry.join("app"), [0; 100]).unwrap();
            let last_use = SystemTime::now() - Duration::from_secs(hours * 3600);
            File::open(entry).unwrap().set_modified(last_use).unwrap();
        }
        evict(cache.path(), &cache.path().join("kept"), 250);
        assert_eq!(
            ages.map(|(name, _)| cache.path().join(name).exists()),
            [true, false, true, true]
        );
    }

    #[test]
    fn a_file_saved_during_a_build_counts_as_changed() {
        let file = NamedTempFile::new().unwrap();
        let inputs = |start| Inputs::read_since(start, [file.path().to_owned()].into_iter());
        let saved = SystemTime::now() - Duration::from_secs(60);
        file.as_file().set_modified(saved).unwrap();
        assert!(inputs(saved + Duration::from_secs(10)).are_unchanged());
        assert!(!inputs(saved - Duration::from_secs(10)).are_unchanged());
    }
}
