//! Opens large input files without copying them.

use crate::{Error, Result};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

/// The most that a compressed dump may unpack to: more than any GPU's memory.
const MAX_UNPACKED_BYTES: u64 = 512 << 30;

/// The bytes of a file, mapped or in memory.
pub type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

pub fn map(path: &Path) -> Result<Bytes> {
    let file = File::open(path).map_err(Error::file("open", path))?;
    map_file(&file).map_err(Error::file("read", path))
}

fn map_file(file: &File) -> io::Result<Bytes> {
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if metadata.len() == 0 {
        return Ok(Box::new([]));
    }
    // SAFETY: the map is only read. If another process shortens the file meanwhile, we get SIGBUS
    // rather than wrong data.
    Ok(Box::new(unsafe { memmap2::Mmap::map(file)? }))
}

/// Unpacks gzip or zstd data into `into`. False if it is neither.
fn unpack(bytes: &[u8], into: &mut File) -> io::Result<bool> {
    let decoder: Box<dyn Read> = match bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(bytes).map_err(io::Error::other)?)
        }
        _ => return Ok(false),
    };
    let mut limited = BufReader::with_capacity(1 << 20, decoder.take(MAX_UNPACKED_BYTES));
    match io::copy(&mut limited, into)? {
        MAX_UNPACKED_BYTES => Err(io::Error::other("it unpacks to more than 512 GiB")),
        _ => Ok(true),
    }
}

/// The bytes themselves or, if they are compressed, what they unpack to.
pub(crate) fn unpacked(bytes: Bytes) -> io::Result<Bytes> {
    if (*bytes).as_ref().starts_with(b"\x7fELF") {
        return Ok(bytes);
    }
    let mut file = tempfile::tempfile()?;
    if unpack((*bytes).as_ref(), &mut file)? { map_file(&file) } else { Ok(bytes) }
}

/// A temporary folder that only this user can enter. It goes when it is dropped.
pub fn private_folder() -> Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("warpdbg-").permissions(private).tempdir();
    folder.map_err(Error::file("create a folder in", std::env::temp_dir()))
}
