//! Keeps a twin's PTX for the next time. An entry that is stale or damaged is simply built again.

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tracing::debug;
use warpdbg_system::files;

/// The size of a file and the time of its last change.
type Stamp = Option<(u64, SystemTime)>;

pub(super) fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().and_then(|found| Some((found.len(), found.modified().ok()?)))
}

/// A twin's PTX, with the files that it was compiled from.
#[derive(Serialize, Deserialize)]
pub(super) struct Build {
    pub inputs: Vec<(PathBuf, Stamp)>,
    pub ptx: Vec<u8>,
}

/// The place of one build in the cache. It is stored as gzip, whose checksum shows any damage.
pub(super) struct CacheEntry(PathBuf);

impl CacheEntry {
    /// `key` must hold all that decides the result, apart from the contents of the source files.
    pub fn new(key: impl Hash) -> Option<Self> {
        let named = std::env::var_os("XDG_CACHE_HOME").filter(|name| !name.is_empty());
        let home =
            named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
        let folder = home.join("warpdbg/twins");
        std::fs::create_dir_all(&folder).inspect_err(|error| debug!(%error, "no cache")).ok()?;
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Some(Self(folder.join(format!("{:016x}", hasher.finish()))))
    }

    /// Returns the stored build, if it is whole and none of its files has changed.
    pub fn load(&self) -> Option<Build> {
        let mut bytes = Vec::new();
        GzDecoder::new(std::fs::File::open(&self.0).ok()?).read_to_end(&mut bytes).ok()?;
        let build: Build = postcard::from_bytes(&bytes).ok()?;
        build.inputs.iter().all(|(path, then)| stamp(path) == *then).then_some(build)
    }

    /// A failure is ignored, since it only makes the next run slower.
    pub fn store(&self, build: &Build) {
        let stored = files::replace(&self.0, |file| {
            let mut encoder = GzEncoder::new(file, Compression::fast());
            encoder.write_all(&postcard::to_stdvec(build).map_err(io::Error::other)?)?;
            encoder.try_finish()
        });
        stored.unwrap_or_else(|error| debug!(%error, "the twin is not cached"));
    }
}
