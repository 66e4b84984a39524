//! One launch of one kernel, written down so that a [`Target`] can name it.

use crate::{Error, Launch, Result, Target};
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// It lives as long as its private folder, so its format is not kept from release to release.
const FILE_NAME: &str = "kernel.warpdbg-launch";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelLaunch {
    /// PTX, a cubin, or anything with a fatbin.
    pub code: PathBuf,
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: Vec<KernelArgument>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelArgument {
    pub name: String,
    /// It holds the argument's bytes, or those of the buffer that the argument points to.
    pub file: PathBuf,
    pub is_buffer: bool,
    /// The files that get the buffer when the kernel ends, each with the bytes that come first.
    pub saves: Vec<(PathBuf, Vec<u8>)>,
}

impl KernelLaunch {
    /// Gives the target that runs it on the CPU.
    pub fn write(&self, folder: &Path) -> Result<Target> {
        let program = folder.join(FILE_NAME);
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other);
        bytes
            .and_then(|bytes| std::fs::write(&program, bytes))
            .map_err(Error::file("write", &program))?;
        Ok(Target::Program(Launch { program, ..Launch::default() }))
    }

    /// The one that was written to this folder, if one was.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let read = || postcard::from_bytes(&std::fs::read(&path)?).map_err(io::Error::other);
        path.exists().then(read).transpose().map_err(Error::file("read", &path))
    }

    pub(crate) fn of(target: &Target) -> Result<Option<Self>> {
        let folder = target.file().filter(|path| path.ends_with(FILE_NAME)).and_then(Path::parent);
        folder.map_or(Ok(None), Self::read)
    }
}

impl KernelArgument {
    pub fn save(&self, buffer: &[u8]) -> Result<()> {
        self.saves.iter().try_for_each(|(path, header)| {
            crate::files::replace(path, |file| {
                file.write_all(header).and_then(|()| file.write_all(buffer))
            })
        })
    }
}

impl Target {
    /// It has no host program of the user's.
    pub(crate) fn is_lone_kernel(&self) -> bool {
        let is_launcher =
            |launch: &Launch| launch.arguments.first().is_some_and(|own| own == "__launch");
        self.is_on_cpu() || matches!(self, Self::Program(launch) if is_launcher(launch))
    }

    /// It is a kernel that the interpreter runs: a capture, or from [`KernelLaunch::write`].
    pub fn is_on_cpu(&self) -> bool {
        matches!(self, Self::Program(launch) if launch.program.ends_with(FILE_NAME))
            || self.is_capture()
    }
}
