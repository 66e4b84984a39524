//! The one list of the files that this process reads, will read, or writes.
//!
//! It keeps names, and compares the files behind them only when something is about to be written.
//! So a link counts as its file, and a name that has since been deleted protects nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

/// The extensions of files that always count as inputs. A program's sources become known only as
/// its modules load, which can be long after an output is opened, and warpdbg writes none of these
/// kinds.
const SOURCE_EXTENSIONS: [&str; 22] = [
    "c", "c++", "cc", "cpp", "cu", "cuf", "cuh", "cxx", "f90", "h", "hh", "hpp", "hxx", "inc",
    "inl", "ipp", "ptx", "py", "rs", "tcc", "tpp", "ttgir",
];

struct Ledger {
    inputs: BTreeSet<PathBuf>,
    /// The outputs that are open now, with their links resolved.
    reserved: BTreeSet<PathBuf>,
    /// The files that this process has written, each with the time that it had afterwards.
    written: BTreeMap<PathBuf, SystemTime>,
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    inputs: BTreeSet::new(),
    reserved: BTreeSet::new(),
    written: BTreeMap::new(),
});

fn ledger() -> MutexGuard<'static, Ledger> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why a file may not be written.
#[derive(Debug, thiserror::Error)]
enum Conflict {
    #[error("it is also an input; write to another file")]
    Input,
    #[error("it is source code or a program, and so also an input; write to another file")]
    Code,
    #[error("another output goes there too; give each its own file")]
    Output,
}

impl From<Conflict> for io::Error {
    fn from(conflict: Conflict) -> Self {
        Self::other(conflict)
    }
}

/// Lists a file that has been read or will be, so that no output replaces it.
pub fn note_input(path: impl AsRef<Path>) {
    ledger().inputs.extend(std::path::absolute(path));
}

/// Returns whether two descriptions are of the same file, under whatever names.
pub(super) fn is_same_file(first: &Metadata, second: &Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

fn is_code(path: &Path) -> bool {
    let is_source = path.extension().is_some_and(|extension| {
        SOURCE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
    });
    let mut magic = [0; 4];
    is_source
        || path.ends_with(super::COMPILATION_DATABASE)
        || File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == *b"\x7fELF"
}

/// Fails if writing to `target` would destroy an input.
///
/// A file that this process has made may be written again, even if it has been read meanwhile.
pub(super) fn check_not_input(target: &Path) -> io::Result<()> {
    let Some(existing) = target.metadata().ok().filter(Metadata::is_file) else { return Ok(()) };
    let ledger = ledger();
    let is_target = |input: &PathBuf| input.metadata().is_ok_and(|it| is_same_file(&it, &existing));
    if ledger.written.get(target).is_some_and(|time| existing.modified().ok() == Some(*time)) {
        Ok(())
    } else if ledger.inputs.iter().any(is_target) {
        Err(Conflict::Input.into())
    } else if is_code(target) {
        Err(Conflict::Code.into())
    } else {
        Ok(())
    }
}

/// One output's claim to a regular file. No other output gets that file until this is dropped.
pub(super) struct Reservation(PathBuf);

impl Reservation {
    /// Reserves a file for one output. `target` must have no links in it.
    pub fn new(target: PathBuf) -> io::Result<Self> {
        let is_new = ledger().reserved.insert(target.clone());
        if is_new { Ok(Self(target)) } else { Err(Conflict::Output.into()) }
    }

    /// Records that the file now holds only what this process has written.
    pub fn note_written(&self) -> io::Result<()> {
        let modified = self.0.metadata()?.modified()?;
        ledger().written.insert(self.0.clone(), modified);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        ledger().reserved.remove(&self.0);
    }
}
