//! The one writer of the files that a user names.

use super::ledger::{Reservation, check_not_input, is_same_file};
use nix::unistd::{AccessFlags, access};
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use warpdbg_report::{Error, Result};

/// A place that results go to. What it held stays until there is something to replace it with.
///
/// The file is never an input, nor the file of another output. A symbolic link is followed, a file keeps
/// its mode, owner and hard links, and a device or a pipe is written into.
///
/// Through [`Write`], bytes arrive as they come. [`replace`] writes a whole file or nothing.
pub struct OutputFile {
    /// The name with its links resolved, or as it was given for a device or a pipe.
    target: PathBuf,
    /// The claim to a regular file. Only such a file is emptied first.
    reservation: Option<Reservation>,
    /// The open file, once writing has begun, or from the start for our own standard output or
    /// error.
    file: Option<File>,
}

impl OutputFile {
    /// Checks that `path` may be written, so that a bad name shows before a long run. It does not
    /// touch the file.
    pub fn reserve(path: &Path) -> Result<Self> {
        Self::examine(path).map_err(Error::file("write", path))
    }

    fn examine(path: &Path) -> io::Result<Self> {
        let existing = match path.metadata() {
            Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            found => found.ok(),
        };
        let standard_stream = existing.as_ref().and_then(standard_stream_to);
        if standard_stream.is_some() || existing.as_ref().is_some_and(|found| !found.is_file()) {
            check_not_input(path)?;
            return Ok(Self { target: path.to_owned(), reservation: None, file: standard_stream });
        }
        let target = resolve_links(path)?;
        check_not_input(&target)?;
        access(
            if existing.is_some() { target.as_path() } else { folder_of(&target) },
            AccessFlags::W_OK,
        )?;
        Ok(Self { reservation: Some(Reservation::new(target.clone())?), target, file: None })
    }

    /// Returns the open file, which is emptied the first time.
    fn begin(&mut self) -> io::Result<&mut File> {
        match &mut self.file {
            Some(file) => Ok(file),
            unopened => {
                // More inputs may have become known since the name was reserved.
                check_not_input(&self.target)?;
                Ok(unopened.insert(File::create(&self.target)?))
            }
        }
    }

    fn replace(&mut self, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        if self.reservation.is_none() {
            return write(self.begin()?);
        }
        let existing = self.target.metadata().ok();
        let mut builder = tempfile::Builder::new();
        // It must not be more open, even for a moment, than the file that it replaces.
        let mode = if existing.is_some() { 0o600 } else { 0o666 };
        builder.prefix(".warpdbg-").permissions(Permissions::from_mode(mode));
        let mut draft =
            builder.tempfile_in(folder_of(&self.target)).or_else(|_| builder.tempfile())?;
        write(draft.as_file_mut())?;
        // Renaming is atomic, but it would lose hard links, and an owner that we cannot give.
        let can_rename = existing.is_none_or(|old| {
            old.nlink() == 1
                && fchown(draft.as_file(), Some(old.uid()), Some(old.gid())).is_ok()
                && draft.as_file().set_permissions(old.permissions()).is_ok()
        });
        let unrenamed = match can_rename {
            true => draft.persist(&self.target).err().map(|failure| failure.file),
            false => Some(draft),
        };
        if let Some(mut draft) = unrenamed {
            draft.rewind()?;
            io::copy(draft.as_file_mut(), self.begin()?)?;
        }
        self.reservation.iter().try_for_each(Reservation::note_written)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.begin()?.write(bytes)
    }

    /// Empties the file if nothing has been written yet.
    fn flush(&mut self) -> io::Result<()> {
        self.begin()?.flush()
    }
}

/// Writes a whole file through an [`OutputFile`]. If `write` fails, a regular file stays as it was.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    OutputFile::reserve(path)?.replace(write).map_err(Error::file("write", path))
}

/// Returns our standard output or error if it goes to this file, as it does for `/dev/stdout`.
/// Writing through that keeps what the shell or we have put there already.
fn standard_stream_to(file: &Metadata) -> Option<File> {
    let streams = [io::stdout().as_fd(), io::stderr().as_fd()].map(|fd| fd.try_clone_to_owned());
    let is_it = |stream: &File| stream.metadata().is_ok_and(|found| is_same_file(&found, file));
    streams.into_iter().flatten().map(File::from).find(is_it)
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

/// As `canonicalize`, but the file at the end of the links need not exist yet. The links must not
/// form a loop.
fn resolve_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(next) = path.read_link() else { break };
        path = folder_of(&path).join(next);
    }
    let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let name = path.file_name().filter(|_| !names_folder).ok_or(io::ErrorKind::IsADirectory)?;
    Ok(folder_of(&path).canonicalize()?.join(name))
}
