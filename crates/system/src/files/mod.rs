//! Reads and writes the user's files, so that no output replaces an input.

mod ledger;
mod output;

pub use ledger::note_input;
pub use output::{OutputFile, replace};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use std::fs::File;
use std::io;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use warpdbg_report::{Error, Result};

/// The most that a compressed dump may unpack to: more than any GPU's memory.
const MAX_UNPACKED_BYTES: u64 = 512 << 30;

/// The name under which build systems record how they compile each file.
pub const COMPILATION_DATABASE: &str = "compile_commands.json";

/// The bytes of a file, mapped or in memory.
pub type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

/// Reads a whole file, and lists it as an input.
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    note_input(&path);
    std::fs::read(path)
}

/// Opens a large file without copying it, and lists it as an input.
pub fn map(path: &Path) -> Result<Bytes> {
    note_input(path);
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

/// A reader of all frames of zstd data. Parallel compressors write many, and ruzstd's own reads
/// one.
struct ZstdFrames<'a> {
    rest: &'a [u8],
    frame: Option<StreamingDecoder<&'a [u8], FrameDecoder>>,
}

impl Read for ZstdFrames<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(frame) = &mut self.frame {
                match frame.read(buffer)? {
                    0 if !buffer.is_empty() => self.rest = frame.get_ref(),
                    count => return Ok(count),
                }
            }
            self.frame = None;
            match *self.rest {
                [] => return Ok(0),
                // A skippable frame.
                [0x50..=0x5f, 0x2a, 0x4d, 0x18, a, b, c, d, ref rest @ ..] => {
                    let length = u32::from_le_bytes([a, b, c, d]) as usize;
                    self.rest = rest.get(length..).ok_or(io::ErrorKind::UnexpectedEof)?;
                }
                _ => self.frame = Some(StreamingDecoder::new(self.rest).map_err(io::Error::other)?),
            }
        }
    }
}

/// Returns a reader that unpacks gzip or zstd data, or `None` for anything else.
fn decoder(bytes: &[u8]) -> Option<Box<dyn Read + '_>> {
    Some(match bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(ZstdFrames { rest: bytes, frame: None })
        }
        _ => return None,
    })
}

/// Returns the files in a folder that may be ELF files, packed or not, in order. They are not listed
/// as inputs.
pub fn elf_files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().map_err(Error::file("read", folder))?.flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.retain(|path| path.is_file() && may_be_elf(path));
    paths.sort();
    Ok(paths)
}

fn may_be_elf(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
    read.is_err() || start == b"\x7fELF" || decoder(&start).is_some()
}

/// Returns the bytes themselves or, if they are compressed, what they unpack to.
pub fn unpacked(bytes: Bytes) -> io::Result<Bytes> {
    let unpacked = decoder((*bytes).as_ref()).map(unpack).transpose()?;
    Ok(unpacked.unwrap_or(bytes))
}

fn unpack(decoder: impl Read) -> io::Result<Bytes> {
    let mut file = tempfile::tempfile()?;
    let mut limited = BufReader::with_capacity(1 << 20, decoder.take(MAX_UNPACKED_BYTES));
    match io::copy(&mut limited, &mut file)? {
        MAX_UNPACKED_BYTES => Err(io::Error::other("it unpacks to more than 512 GiB")),
        _ => map_file(&file),
    }
}

/// Creates a temporary folder that only this user can enter. It is removed when it is dropped.
pub fn private_folder() -> Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("warpdbg-").permissions(private).tempdir();
    folder.map_err(Error::file("create a folder in", std::env::temp_dir()))
}

/// Returns the path of one of warpdbg's folders in the user's cache, if the user has one.
pub fn cache_folder(name: &str) -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").filter(|name| !name.is_empty());
    let home = named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    std::path::absolute(home.join("warpdbg").join(name)).ok()
}

/// Returns a folder in the user's cache, from which all but the newest `kept` files have been removed.
pub fn room_in_cache(name: &str, kept: usize) -> Option<PathBuf> {
    use std::os::unix::fs::DirBuilderExt;
    let folder = cache_folder(name)?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    keep_newest(&folder, kept);
    Some(folder)
}

/// Removes all but the newest `kept` files of a folder, if that exists.
pub fn keep_newest(folder: &Path, kept: usize) {
    let mut files = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten());
    files.sort_by_cached_key(|file| {
        std::cmp::Reverse(file.metadata().and_then(|it| it.modified()).ok())
    });
    files.iter().skip(kept).for_each(|file| _ = std::fs::remove_file(file.path()));
}
