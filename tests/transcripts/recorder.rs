//! Makes a transcript: the MI of one run, and our own cubins as cuda-gdb fetched them.

use crate::player::{FOLDER, LOG};
use crate::support::Run;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use warpdbg_dwarf::elf::Elf;

/// Above the largest that Linux gives, so that it names no process where it is played.
const NO_PROCESS: &str = "99999999";

fn listed(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Leaves out times, the banner and the libraries of the machine.
fn tidied(log: &str, folder: &str) -> String {
    let pid =
        log.split("thread-group-started").nth(1).and_then(|rest| rest.split('"').nth(3)).unwrap();
    let (mut tidy, mut has_run) = (String::new(), false);
    for line in log.lines() {
        let line = match line.get(6..9) {
            Some(" < " | " > ") => line[7..].to_owned(),
            _ => format!("> {line}"),
        };
        has_run |= line.contains("-exec-run");
        let is_banner = !has_run
            && line.starts_with("< ~")
            && !line.contains("cuda-gdb ")
            && !line.contains("release");
        if !is_banner && !line.starts_with("< =library") {
            tidy += &(line + "\n");
        }
    }
    tidy.replace(folder, FOLDER)
        .replace(&format!("pid=\"{pid}\""), &format!("pid=\"{NO_PROCESS}\""))
}

pub fn record(mut command: Command, temporary: &Path, transcript: &Path) -> Run {
    command.env("WARPDBG_MI_LOG", temporary.join(LOG)).env("CUDA_MODULE_LOADING", "EAGER");
    let (running, mut files, mut folder) =
        (std::thread::spawn(move || Run::of(&mut command)), BTreeMap::new(), PathBuf::new());
    // cuda-gdb removes them as the program ends.
    while !running.is_finished() {
        for own in listed(temporary.join("cuda-dbg")) {
            for path in listed(own.clone()).flat_map(listed).filter(|path| path.is_file()) {
                let bytes = std::fs::read(&path).unwrap_or_default();
                if Elf::parse(&bytes).is_ok_and(|elf| !elf.named(".debug_line").is_empty()) {
                    files.insert(path.strip_prefix(&own).unwrap().to_owned(), bytes);
                    folder.clone_from(&own);
                }
            }
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let log = std::fs::read_to_string(temporary.join(LOG)).unwrap();
    files.insert(LOG.into(), tidied(&log, folder.to_str().unwrap()).into_bytes());
    let file = std::fs::File::create(transcript).unwrap();
    let mut archive = tar::Builder::new(
        lzma_rust2::XzWriter::new(file, lzma_rust2::XzOptions::with_preset(9)).unwrap(),
    );
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap();
    running.join().unwrap()
}
