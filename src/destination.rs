//! A file that results go to. What it held stays until there is something to replace it with.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use warpdbg_debugger::{Error, files};

/// Where launchers put a process's rank: torchrun, Open MPI, MPICH, PMIx, MVAPICH and Slurm.
const RANK_VARIABLES: [&str; 6] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
];

/// Fills in `{rank}` and `{pid}`.
pub fn file_name(pattern: &str) -> String {
    let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    pattern
        .replace("{rank}", &rank.unwrap_or(0).to_string())
        .replace("{pid}", &std::process::id().to_string())
}

pub struct Destination {
    file: File,
    has_begun: bool,
    /// Its name, if it was made for this run.
    created: Option<PathBuf>,
}

impl Destination {
    /// It is opened at once, so that a bad name shows before a long run.
    pub fn open(pattern: &str, inputs: &[&Path]) -> Result<Self, Error> {
        let path = PathBuf::from(file_name(pattern));
        files::check_not_input(&path, inputs.iter().copied())?;
        let created = path.symlink_metadata().is_err().then(|| path.clone());
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        Ok(Self { file: file.map_err(Error::file("create", &path))?, has_begun: false, created })
    }

    fn begin(&mut self) -> io::Result<()> {
        // A pipe or a device has nothing to empty.
        if !std::mem::replace(&mut self.has_begun, true) && self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        Ok(())
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.begin()?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.begin()
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some(path) = self.created.as_ref().filter(|_| !self.has_begun) {
            std::fs::remove_file(path).ok();
        }
    }
}
