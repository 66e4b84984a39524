//! What the loaded modules know of their source files: their names, and what was in them.

use crate::Image;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use warpdbg_source::SourceFile;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Each module, with the time at which its own file was written if it has one.
#[derive(Debug, Default, Clone)]
pub(super) struct Compiled(Vec<(Weak<Image>, Option<SystemTime>)>);

/// How a file on disk compares with the one that was compiled. The best comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// The file has the recorded place, size and time. Where none were recorded, it is older than the build.
    Original,
    /// A copy that has kept the recorded time too.
    Preserved,
    /// The file has the size and the declarations, so only an edit that keeps those can have been made.
    Copy,
    /// Nothing was recorded of the file, and it has been written to since the build.
    Newer,
    Changed,
}

/// Returns how many parts two paths have in common at their ends.
pub(super) fn shared_tail(a: &Path, b: &Path) -> usize {
    a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}

/// Returns the times that a stamp in whole seconds since 1970 stands for.
fn second_of(stamp: u64) -> Option<Range<SystemTime>> {
    let start = UNIX_EPOCH.checked_add(Duration::from_secs(stamp))?;
    Some(start..start.checked_add(Duration::from_secs(1))?)
}

impl Compiled {
    pub fn add(&mut self, image: &Arc<Image>, written: Option<SystemTime>) {
        self.0.retain(|(known, _)| known.strong_count() > 0);
        self.0.push((Arc::downgrade(image), written));
    }

    fn images(&self) -> impl Iterator<Item = (Arc<Image>, Option<SystemTime>)> {
        self.0.iter().filter_map(|(image, written)| Some((image.upgrade()?, *written)))
    }

    /// Returns the other files of this one's name.
    pub fn namesakes(&self, file: &SourceFile) -> Vec<Arc<SourceFile>> {
        let all = self.images().flat_map(|(image, _)| image.module.named_files());
        all.filter(|other| {
            other.path != file.path && other.path.file_name() == file.path.file_name()
        })
        .collect()
    }

    /// Judges a file of which the compiler recorded nothing, such as a header that holds only
    /// macros. A build is no older than the newest source that it does record.
    fn age(&self, modified: SystemTime) -> Likeness {
        let of_one_build = |(image, written): (Arc<Image>, Option<SystemTime>)| {
            let files = image.module.named_files();
            files.iter().find(|file| !file.is_system_header())?;
            let stamps = files.iter().filter_map(|file| image.module.source_modified(file));
            let is_among_sources =
                stamps.max().and_then(second_of).is_some_and(|newest| modified < newest.end);
            Some(match written {
                Some(built) if modified > built => Likeness::Newer,
                Some(_) => Likeness::Original,
                None if is_among_sources => Likeness::Original,
                None => Likeness::Copy,
            })
        };
        self.images().filter_map(of_one_build).max().unwrap_or(Likeness::Copy)
    }

    pub fn likeness(&self, file: &SourceFile, path: &Path, bytes: &[u8]) -> Likeness {
        let modified = path.metadata().and_then(|found| found.modified()).ok();
        let is_in_place = path
            .canonicalize()
            .ok()
            .is_some_and(|path| Some(path) == file.path.canonicalize().ok());
        let Some(size) = file.size else {
            return modified.filter(|_| is_in_place).map_or(Likeness::Copy, |time| self.age(time));
        };
        let count = |ending: &[u8]| bytes.windows(ending.len()).filter(|w| *w == ending).count();
        let (pairs, mark) =
            (count(b"\r\n"), if bytes.starts_with(BYTE_ORDER_MARK) { 3 } else { 0 });
        let (has_size, plain) = (bytes.len() as u64 == size, bytes.len() - pairs - mark);
        // Line ends may have been converted either way, but only a conversion that shows explains
        // why the original itself is newer.
        let is_converted = !has_size
            && (plain as u64 == size || (!is_in_place && (plain + count(b"\n")) as u64 == size));
        let text = String::from_utf8_lossy(bytes);
        let mut likeness =
            if has_size || is_converted { Likeness::Copy } else { Likeness::Changed };
        for (image, written) in self.images() {
            let stamp = image.module.source_modified(file);
            let (mut is_later, mut has_time) = (false, false);
            if let Some((second, time)) =
                stamp.and_then(second_of).zip(modified).filter(|_| has_size)
            {
                // The stamp has whole seconds, and a build can take less than one.
                let follows_build = written.is_some_and(|at| second.contains(&at) && time > at);
                is_later = time >= second.end || follows_build;
                has_time = second.contains(&time) && !is_later;
            }
            if is_in_place && is_later {
                return Likeness::Changed;
            } else if is_in_place && has_time {
                likeness = Likeness::Original;
            } else if likeness == Likeness::Copy
                && image.module.source_mismatch(file, &text).is_some()
            {
                return Likeness::Changed;
            } else if has_time {
                likeness = Likeness::Preserved;
            }
        }
        likeness
    }
}
