//! One launch of one kernel, with its arguments, for the interpreter or for our launcher on a GPU.

use serde::{Deserialize, Serialize};
use std::io;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use warpdbg_interp::Bits;
use warpdbg_report::{Error, Result};
use warpdbg_system::files;

/// The launch's file. It lives only as long as its private folder, so its format is free to change.
const FILE_NAME: &str = "kernel.warpdbg-launch";
/// How much of a buffer is read at a time to save it.
const CHUNK_BYTES: usize = 1 << 20;

/// One kernel with its geometry and its arguments.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KernelLaunch {
    /// PTX, a cubin, or anything with a fatbin.
    pub code: PathBuf,
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: Vec<KernelArgument>,
    /// The variables that are set before the launch, by their mangled names.
    pub symbols: Vec<(String, Contents)>,
}

/// One argument of a kernel, or a buffer that a pointer inside an argument leads to.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KernelArgument {
    pub name: String,
    /// The argument's own bytes, or those of the buffer that it points to.
    pub contents: Contents,
    /// Set if the argument points to a buffer.
    pub buffer: Option<BufferFormat>,
    /// The files that get the buffer when the kernel ends.
    pub saves: Vec<PathBuf>,
}

/// Bytes that wait in the launch's private folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// The file holds the first bytes. The rest are zeros.
    pub file: PathBuf,
    pub size: u64,
    /// The pointers among the bytes: the offset of each, and the buffer whose address goes there.
    pub pointers: Vec<(usize, KernelArgument)>,
}

/// Gives a buffer with these bytes a place in a device's memory, and returns its address.
type Allocator<'a, E> = &'a mut dyn FnMut(&KernelArgument, Vec<u8>) -> Result<u64, E>;

/// How a buffer is saved.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BufferFormat {
    /// The header of its `.npy` file.
    pub header: Vec<u8>,
    /// A mask of the bits of one element that are no padding, and so must have a value.
    pub value_bits: Vec<u8>,
}

/// Fails unless `needed` bytes can be had for buffers of `size` bytes. Zeroed memory costs nothing
/// until it is used, but the process aborts if asking for it fails, so this asks first.
fn check_room(needed: u64, size: u64) -> Result<()> {
    let room = Vec::<u8>::new().try_reserve_exact(needed as usize);
    room.map_err(|_| Error::OutOfMemory { mebibytes: size.div_ceil(1 << 20) })
}

impl Contents {
    fn stored_size(&self) -> u64 {
        self.file.metadata().map_or(self.size, |file| file.len().min(self.size))
    }

    pub fn new(file: PathBuf, size: u64) -> Self {
        Self { file, size, pointers: Vec::new() }
    }

    /// Returns the bytes as a kernel gets them. The buffer behind each pointer is given to
    /// `allocate`, innermost first, and its address is filled in.
    pub fn link<E: From<Error>>(&self, allocate: Allocator<'_, E>) -> Result<Vec<u8>, E> {
        let mut bytes = self.read()?;
        for (offset, buffer) in &self.pointers {
            let contents = buffer.contents.link(allocate)?;
            let address = allocate(buffer, contents)?.to_le_bytes();
            bytes.iter_mut().skip(*offset).zip(address).for_each(|(byte, value)| *byte = value);
        }
        Ok(bytes)
    }

    /// Returns all the bytes, with null pointers, or an error if there is no room for them.
    pub fn read(&self) -> Result<Vec<u8>> {
        check_room(self.size, self.size)?;
        let mut bytes = vec![0; self.size as usize];
        let stored = &mut bytes[..self.stored_size() as usize];
        let read = std::fs::File::open(&self.file).and_then(|mut file| file.read_exact(stored));
        read.map(|()| bytes).map_err(Error::file("read", &self.file))
    }
}

impl KernelLaunch {
    /// Writes the launch to a folder, for the process that runs it on a GPU.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let (path, bytes) = (folder.join(FILE_NAME), postcard::to_stdvec(self));
        let written =
            bytes.map_err(io::Error::other).and_then(|bytes| std::fs::write(&path, bytes));
        written.map_err(Error::file("write", &path))
    }

    /// Reads the launch that was written to this folder, if one was.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let read = || postcard::from_bytes(&std::fs::read(&path)?).map_err(io::Error::other);
        path.exists().then(read).transpose().map_err(Error::file("read", &path))
    }

    /// Returns the arguments, and all the buffers that pointers in arguments and variables lead to.
    fn arguments_and_buffers(&self) -> Vec<&KernelArgument> {
        let in_symbols = self.symbols.iter().flat_map(|(_, contents)| &contents.pointers);
        let mut all = Vec::from_iter(self.arguments.iter().chain(in_symbols.map(|(_, it)| it)));
        let mut visited = 0;
        while let Some(&argument) = all.get(visited) {
            all.extend(argument.contents.pointers.iter().map(|(_, buffer)| buffer));
            visited += 1;
        }
        all
    }

    /// Returns whether any buffer is to be saved when the kernel ends.
    pub(crate) fn has_saves(&self) -> bool {
        self.arguments_and_buffers().iter().any(|argument| !argument.saves.is_empty())
    }

    /// Fails unless all arguments fit in memory, with the interpreter's copy of what is not zero.
    pub(crate) fn check_room_on_cpu(&self) -> Result<()> {
        let all = || self.arguments_and_buffers().into_iter().map(|argument| &argument.contents);
        let size = all().map(|contents| contents.size).sum();
        check_room(size + all().map(Contents::stored_size).sum::<u64>(), size)
    }

    /// Returns the files that were to get a buffer, and have not.
    pub fn unsaved(&self) -> Vec<PathBuf> {
        let all = self.arguments_and_buffers().into_iter();
        let unsaved = all.filter(|argument| !argument.saved_mark().exists());
        unsaved.flat_map(|argument| argument.saves.clone()).collect()
    }
}

impl KernelArgument {
    /// Returns this argument, or the buffer inside it, that has a name such as `row.cells`.
    pub fn find_mut(&mut self, name: &str) -> Option<&mut Self> {
        if self.name == name {
            return Some(self);
        }
        self.contents.pointers.iter_mut().find_map(|(_, buffer)| buffer.find_mut(name))
    }

    /// Returns the file that says that the buffer has been saved. On a GPU, another process does that.
    fn saved_mark(&self) -> PathBuf {
        self.contents.file.with_extension("saved")
    }

    /// Writes the buffer to its files, unless some of it has no value. `read` gives a part of it.
    pub fn save(&self, read: impl Fn(Range<usize>) -> Option<Bits<Vec<u8>>>) -> Result<()> {
        let Some(BufferFormat { header, value_bits }) = &self.buffer else { return Ok(()) };
        let size = self.contents.size as usize;
        let write = |file: &mut std::fs::File| {
            file.write_all(header)?;
            for start in (0..size).step_by(CHUNK_BYTES) {
                let chunk = read(start..size.min(start + CHUNK_BYTES));
                let Bits { value, unset } = chunk.ok_or(io::ErrorKind::UnexpectedEof)?;
                let lacks_value = |(offset, unset): &(usize, u8)| {
                    *unset != 0 && unset & value_bits[offset % value_bits.len()] != 0
                };
                if let Some((offset, _)) = (start..).zip(unset).find(lacks_value) {
                    return Err(io::Error::other(self.no_value_at(offset, value_bits.len())));
                }
                file.write_all(&value)?;
            }
            Ok(())
        };
        for path in &self.saves {
            files::replace(path, write)?;
        }
        std::fs::write(self.saved_mark(), []).map_err(Error::file("write", self.saved_mark()))
    }

    fn no_value_at(&self, offset: usize, element_size: usize) -> String {
        let place = match element_size {
            1 => format!("byte {offset} of {}", self.name),
            _ => format!("{}[{}]", self.name, offset / element_size),
        };
        format!(
            "{place} has no value, as the kernel has stored something unassigned or a clock there; `check` says where"
        )
    }
}
