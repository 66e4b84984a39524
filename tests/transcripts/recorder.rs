//! Makes a transcript. The recorder stands between warpdbg and the real cuda-gdb, so that it can
//! copy the cubins and the agent's log while the program is stopped.

use crate::place::{AGENT_FOLDER, AGENT_LOG, CHILD_WAITS, CUBIN_FOLDER, LOG, Place, cubin_folder};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;
use warpdbg_agent::protocol::{INVITATION_FILE, LOG_EXTENSION};
use warpdbg_dwarf::elf::Elf;

/// The folder in the temporary one that becomes the transcript.
const RECORDED: &str = "recorded";

fn listed(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

struct Recorder {
    place: Place,
    /// Where this cuda-gdb's part of the transcript grows.
    files: PathBuf,
    log: File,
    cubins: PathBuf,
}

impl Recorder {
    fn note(&self, line: &str) {
        (&self.log).write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Copies the cubins that have line information, which leaves out those of the driver.
    fn copy_cubins(&self) {
        for path in listed(self.cubins.clone()).flat_map(listed).filter(|path| path.is_file()) {
            let bytes = fs::read(&path).unwrap_or_default();
            if Elf::parse(&bytes).is_ok_and(|elf| !elf.named(".debug_line").is_empty()) {
                let copy = self.files.join(path.strip_prefix(&self.cubins).unwrap());
                fs::create_dir_all(copy.parent().unwrap()).unwrap();
                fs::write(copy, bytes).unwrap();
            }
        }
    }

    fn watch_for_a_child(&self) {
        let Some(folder) = &self.place.agent_folder else { return };
        let is_accepted = |path: PathBuf| {
            path.file_stem().unwrap() == INVITATION_FILE && path.extension().is_some()
        };
        while !listed(folder.clone()).any(is_accepted) {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.note(CHILD_WAITS);
    }

    /// Passes cuda-gdb's output on. The log gets all but the banner and the machine's libraries.
    fn relay_output(&self, output: impl BufRead) {
        let (mut pid, mut is_past_banner) = (String::new(), false);
        for (index, line) in output.lines().map(Result::unwrap).enumerate() {
            if line.starts_with("=thread-group-started") {
                pid = line.split('"').nth(3).unwrap().into();
            }
            if line.starts_with("*stopped") || line.contains(" in section ") {
                self.copy_cubins();
            }
            let mut steady = line
                .replace(self.cubins.to_str().unwrap(), CUBIN_FOLDER)
                .replace(&format!("pid=\"{pid}\""), &format!("pid=\"{}\"", self.place.pid));
            if let Some(folder) = &self.place.agent_folder {
                steady = steady.replace(folder.to_str().unwrap(), AGENT_FOLDER);
                let (log, copy) =
                    (format!("{pid}.{LOG_EXTENSION}"), format!("{index}.{LOG_EXTENSION}"));
                if line.starts_with("*stopped")
                    && fs::copy(folder.join(log), self.files.join(&copy)).is_ok()
                {
                    self.note(&format!("{AGENT_LOG}{copy}"));
                }
            }
            is_past_banner |= line.starts_with("1^");
            let is_version = line.contains("cuda-gdb ") || line.contains("release");
            let is_banner = !is_past_banner && line.starts_with('~') && !is_version;
            if !is_banner && !line.starts_with("=library") && !line.starts_with("(gdb)") {
                self.note(&format!("< {steady}"));
            }
            println!("{line}");
        }
    }
}

/// Runs the real cuda-gdb with this process's arguments, and records all that passes.
pub fn record(cuda_gdb: &Path) -> ExitCode {
    let path =
        format!("{}:{}", std::env::var("PATH").unwrap(), cuda_gdb.parent().unwrap().display());
    let mut gdb = Command::new(cuda_gdb);
    gdb.args(std::env::args_os().skip(1)).env("PATH", path);
    let mut gdb = gdb.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // warpdbg looks for the cubins under the number of the process that it has started.
    let cubins = cubin_folder(gdb.id());
    fs::create_dir_all(cubins.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(&cubins, cubin_folder(std::process::id())).unwrap();
    let place = Place::of_this_process();
    let files = std::env::temp_dir().join(RECORDED).join(place.part);
    fs::create_dir_all(&files).unwrap();
    let log = File::options().create_new(true).append(true).open(files.join(LOG));
    let log = log.expect("a transcript holds one run, and at most one child");
    let recorder = Arc::new(Recorder { place, files, log, cubins });
    let (listener, watcher, mut input) =
        (recorder.clone(), recorder.clone(), gdb.stdin.take().unwrap());
    std::thread::spawn(move || {
        std::io::stdin().lines().try_for_each(|command| {
            let command = command?;
            listener.note(&format!("> {}", listener.place.logged(&command)));
            writeln!(input, "{command}")
        })
    });
    if recorder.place.part.is_empty() {
        std::thread::spawn(move || watcher.watch_for_a_child());
    }
    recorder.relay_output(BufReader::new(gdb.stdout.take().unwrap()));
    gdb.wait().unwrap();
    ExitCode::SUCCESS
}

/// Packs what the recorders have left in this temporary folder.
pub fn pack(temporary: &Path, transcript: &Path) {
    let options = lzma_rust2::XzOptions::with_preset(9);
    let packer = lzma_rust2::XzWriter::new(File::create(transcript).unwrap(), options);
    let mut archive = tar::Builder::new(packer.unwrap());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    archive.append_dir_all("", temporary.join(RECORDED)).unwrap();
    archive.into_inner().unwrap().finish().unwrap();
}
