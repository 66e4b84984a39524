//! Has the driver write dumps of processes that no debugger watches.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

pub const DUMP_EXTENSION: &str = "nvcudmp";
pub const POLL: Duration = Duration::from_millis(20);
/// How long the driver may take over a dump that we asked for.
pub const DUMP_PATIENCE: Duration = Duration::from_secs(120);

/// Returns the environment that makes the driver write a dump, at a fault or when asked. Global
/// memory is left out of it, since that can be huge.
pub fn dump_variables(file: &Path, pipes: &Path) -> [(&'static str, OsString); 5] {
    // Asked for constant banks without global memory, driver 580 leaves the dump unfinished. With
    // skip_abort, the program is not told of its error.
    let flags = "skip_nonrelocated_elf_images,skip_global_memory,skip_constbank_memory";
    [
        ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1".into()),
        ("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1".into()),
        ("CUDA_COREDUMP_FILE", file.into()),
        ("CUDA_COREDUMP_PIPE", pipes.join("%p").into()),
        ("CUDA_COREDUMP_GENERATION_FLAGS", flags.into()),
    ]
}

/// Asks each listening process for a dump, and returns their ids.
pub fn ask_for_dumps(pipes: &Path) -> Vec<u32> {
    let open =
        |path| std::fs::File::options().write(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
    let all = pipes.read_dir().into_iter().flatten().flatten();
    let asked =
        all.filter(|pipe| open(pipe.path()).and_then(|mut pipe| pipe.write_all(b"1")).is_ok());
    asked.filter_map(|pipe| pipe.file_name().to_str()?.parse().ok()).collect()
}

/// Returns whether a process still runs. A zombie does not, since it has no executable.
pub fn is_alive(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}/exe")).exists()
}

/// Has each process that listens write a dump, and waits for it to end, as it then does.
pub fn collect_dumps(pipes: &Path) {
    let (asked, started) = (ask_for_dumps(pipes), Instant::now());
    while asked.iter().copied().any(is_alive) && started.elapsed() < DUMP_PATIENCE {
        std::thread::sleep(POLL);
    }
}
